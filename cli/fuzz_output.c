#include "cli/fuzz_output.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "harness/output/json.h"
#include "harness/output/junit.h"
#include "os/clock.h"
#include "tools/fuzz/marks.h"
#include "tools/run/finding.h"

enum {
    FUZZ_JSON_FORMAT = 1,
    MISSED_MARKS_NAMED = 12,
    LINE_WIDTH = 100,
};

static uint64_t count_findings(const struct ferry_record *record)
{
    uint64_t count = 0;

    for (uint32_t i = 0; i < record->group_count; i++)
        count += record->groups[i].count;
    return count;
}

static uint32_t count_reached(const struct ferry_record *record)
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < record->mark_count; i++)
        count += record->marks[i].count != 0;
    return count;
}

static double runs_a_second(const struct ferry_record *record)
{
    const double seconds = record->wall_s - record->shrink_s;

    return seconds > 0 ? (double)record->runs / seconds : 0;
}

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

void ferry_fuzz_output_clear(const struct ferry_fuzz_output *output)
{
    if (output->terminal)
        fputs("\r\033[K", stderr);
}

static void show_progress(struct ferry_campaign_listener *listener,
                          const struct ferry_record *record)
{
    struct ferry_fuzz_output *output = (struct ferry_fuzz_output *)listener;

    if (!output->begun && !output->json) {
        printf("Fuzzing %s on %s with seed %" PRIu64,
               record->scenario[0] ? record->scenario : "drawn scenarios", record->fabric,
               record->seed);
        if (record->shards > 1)
            printf(", shard %u/%u", record->shard, record->shards);
        if (record->runs)
            printf(", resuming after %" PRIu64 " runs", record->runs);
        puts(".");
        fflush(stdout);
    }
    output->begun = true;
    if (output->terminal) {
        fprintf(stderr,
                "\r%.0f s, %" PRIu64 " runs (%.0f/s), %u of %u marks, %" PRIu64 " found\033[K",
                record->wall_s, record->runs, runs_a_second(record), count_reached(record),
                record->mark_count, count_findings(record));
    }
}

static void show_kept(struct ferry_campaign_listener *listener,
                      const struct ferry_record_group *group,
                      const struct ferry_record_finding *finding, const char *story)
{
    const struct ferry_fuzz_output *output = (struct ferry_fuzz_output *)listener;

    if (output->json || finding != &group->kept[0])
        return;
    ferry_fuzz_output_clear(output);
    printf("\nFINDING %s (%s) in run %" PRIu64 ", after %.3f s; %" PRIu64 " operation%s",
           group->kind, group->checker, finding->run, finding->found_s, finding->ops,
           plural(finding->ops));
    if (finding->ops != finding->ops_drawn)
        printf(", shrunk from %" PRIu64, finding->ops_drawn);
    printf("\n%s", story);
    fflush(stdout);
}

void ferry_fuzz_output_init(struct ferry_fuzz_output *output,
                            const struct ferry_campaign_options *options, bool json)
{
    memset(output, 0, sizeof(*output));
    output->listener.progress = show_progress;
    output->listener.kept = show_kept;
    output->options = options;
    output->json = json;
    output->terminal = isatty(STDERR_FILENO);
}

/* Adds an item to a list that is wrapped between items. */
static void add_item(struct ferry_text *text, const char *heading, bool first, const char *item)
{
    const char *line = strrchr(ferry_text_string(text), '\n');
    const size_t column = line ? strlen(line + 1) : text->length;

    if (first)
        ferry_text_printf(text, "%s %s", heading, item);
    else
        ferry_text_printf(text, ";%s%s", column + strlen(item) + 3 > LINE_WIDTH ? "\n  " : " ",
                          item);
}

enum listing {
    HELD,
    RANGES,
    FAULTS,
};

static bool is_listed(const struct ferry_aim *aim, const struct ferry_explored_key *seen,
                      enum listing listing)
{
    const struct ferry_fuzz_key *key = ferry_fuzz_key_find(seen->name, NULL);
    const bool held = key && aim->held.has[key->index];

    if (listing == HELD)
        return held && !aim->given;
    if (ferry_explored_is_fault(seen))
        return listing == FAULTS && seen->runs;
    return listing == RANGES && !held && (key || !aim->given) &&
           (seen->runs || seen->least <= seen->most);
}

static void add_keys(struct ferry_text *text, const struct ferry_aim *aim,
                     const struct ferry_explored *explored, enum listing listing)
{
    static const char *const headings[] = {"Held:", "Ran:", "Faults:"};
    struct ferry_text item = {0};
    bool first = true;

    for (uint32_t i = 0; i < explored->count; i++) {
        /* The ranks come last, and matter most. */
        const struct ferry_explored_key *seen =
            &explored->keys[(i + explored->count - 1) % explored->count];

        if (!is_listed(aim, seen, listing))
            continue;
        ferry_text_clear(&item);
        ferry_text_printf(&item, "%s ",
                          seen->name + strcspn(seen->name, ".") + !!strchr(seen->name, '.'));
        ferry_explored_describe(seen, &item);
        add_item(text, headings[listing], first, ferry_text_string(&item));
        first = false;
    }
    ferry_text_add(text, first ? "" : ".\n");
    ferry_text_free(&item);
}

static void add_reach(struct ferry_text *text, const struct ferry_record *record)
{
    const uint32_t missed = record->mark_count - count_reached(record);
    uint32_t named = 0;

    ferry_text_printf(text, "Reached %u of %u marks", count_reached(record), record->mark_count);
    if (record->explored.edge_count)
        ferry_text_printf(text, ", and %u of %u edges of the core and the client",
                          ferry_explored_edges(&record->explored), record->explored.edge_count);
    ferry_text_add(text, missed ? ". In no run:\n" : ".\n");
    for (uint32_t i = 0; i < record->mark_count && named < MISSED_MARKS_NAMED; i++) {
        if (record->marks[i].count)
            continue;
        ferry_text_printf(text, "  %-28s %s\n", record->marks[i].name,
                          ferry_mark_sentence(record->marks[i].name));
        named++;
    }
    if (named < missed)
        ferry_text_printf(text, "  and %u more, which --json lists\n", missed - named);
}

static void add_verdict(struct ferry_text *text, const char *directory,
                        const struct ferry_record *record)
{
    const uint64_t findings = count_findings(record);

    if (findings)
        ferry_text_printf(text, "%" PRIu64 " finding%s:\n", findings, plural(findings));
    else if (ferry_record_gap(record))
        ferry_text_printf(text, "Untested: %s.\n", ferry_record_gap(record));
    else
        ferry_text_add(text, "No findings.\n");
    for (uint32_t i = 0; i < record->group_count; i++) {
        const struct ferry_record_group *group = &record->groups[i];

        ferry_text_printf(text, "%8" PRIu64 " %s (%s): %s\n", group->count, group->kind,
                          group->checker, group->cause);
        if (group->needs[0])
            ferry_text_printf(text, "           It needs: %s.\n", group->needs);
        for (uint32_t k = 0; k < group->kept_count; k++) {
            const struct ferry_record_finding *kept = &group->kept[k];

            ferry_text_printf(text, "           %s/%s, %" PRIu64 " operation%s%s\n", directory,
                              kept->name, kept->ops, plural(kept->ops),
                              kept->pending ? ", not shrunk" : "");
        }
    }
}

static void summarise(const struct ferry_fuzz_output *output, const struct ferry_record *record,
                      struct ferry_text *text)
{
    ferry_text_printf(
        text, "%" PRIu64 " run%s of %" PRIu64 " operations in %.1f s, %.*f runs a second%s.\n",
        record->runs, plural(record->runs), record->ops, record->wall_s,
        runs_a_second(record) < 10 ? 2 : 0, runs_a_second(record),
        record->finished ? "" : "; interrupted");
    if (record->runs_cut_short)
        ferry_text_printf(text, "Cut short for being slow: %" PRIu64 " run%s.\n",
                          record->runs_cut_short, plural(record->runs_cut_short));
    for (enum listing listing = HELD; listing <= FAULTS; listing++)
        add_keys(text, &output->options->aim, &record->explored, listing);
    add_reach(text, record);
    add_verdict(text, output->options->directory, record);
}

static json_t *seconds_json(double seconds)
{
    return ferry_json_seconds((uint64_t)(seconds * (double)FERRY_SECOND));
}

static json_t *finding_json(const struct ferry_fuzz_output *output,
                            const struct ferry_record_group *group,
                            const struct ferry_record_finding *kept)
{
    struct ferry_text path = {0};
    struct ferry_text message = {0};

    ferry_text_printf(&path, "%s/%s", output->options->directory, kept->name);
    ferry_text_printf(&message, "%s\nReplay it with: ", kept->summary);
    ferry_finding_add_command(&message, ferry_text_string(&path), output->options->runner);

    json_t *json = json_pack(
        "{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:b, s:o}", "kind",
        ferry_json_string(group->kind), "checker", ferry_json_string(group->checker), "seed",
        ferry_json_number(kept->seed), "file", ferry_json_string(ferry_text_string(&path)), "name",
        ferry_json_string(kept->name), "ops", ferry_json_number(kept->ops), "ops_drawn",
        ferry_json_number(kept->ops_drawn), "run", ferry_json_number(kept->run), "found_s",
        seconds_json(kept->found_s), "shrink_s", seconds_json(kept->shrink_s), "shrunk",
        !kept->pending, "message", ferry_json_string(ferry_text_string(&message)));
    ferry_text_free(&path);
    ferry_text_free(&message);
    return json;
}

static int add_findings(const struct ferry_fuzz_output *output, const struct ferry_record *record,
                        bool pending, json_t *findings)
{
    int failed = 0;

    for (uint32_t i = 0; i < record->group_count; i++) {
        const struct ferry_record_group *group = &record->groups[i];

        for (uint32_t k = 0; k < group->kept_count; k++) {
            if (group->kept[k].pending == pending)
                failed |=
                    json_array_append_new(findings, finding_json(output, group, &group->kept[k]));
        }
    }
    return failed;
}

static json_t *sizes_json(const struct ferry_record *record)
{
    json_t *sizes = json_object();

    for (enum ferry_run_size size = 0; size < FERRY_RUN_SIZES; size++) {
        json_object_set_new(sizes, ferry_run_size_names[size],
                            json_pack("{s:o, s:o}", "runs",
                                      ferry_json_number(record->sizes[size].runs), "cpu_s",
                                      ferry_json_seconds(record->sizes[size].cpu_ns)));
    }
    return sizes;
}

static int print_json(const struct ferry_fuzz_output *output, const struct ferry_record *record)
{
    json_t *marks = json_object();
    json_t *meanings = json_object();
    json_t *groups = json_array();
    json_t *findings = json_array();
    int failed = add_findings(output, record, false, findings);

    failed |= add_findings(output, record, true, findings);
    for (uint32_t i = 0; i < record->mark_count; i++) {
        const struct ferry_record_mark *mark = &record->marks[i];

        failed |= json_object_set_new(marks, mark->name, ferry_json_number(mark->count));
        failed |=
            json_object_set_new(meanings, mark->name, json_string(ferry_mark_sentence(mark->name)));
    }
    for (uint32_t i = 0; i < record->group_count; i++) {
        const struct ferry_record_group *group = &record->groups[i];

        failed |= json_array_append_new(
            groups,
            json_pack("{s:o, s:o, s:o, s:o, s:o}", "needs", ferry_json_string(group->needs), "kind",
                      ferry_json_string(group->kind), "checker", ferry_json_string(group->checker),
                      "cause", ferry_json_string(group->cause), "count",
                      ferry_json_number(group->count)));
    }
    json_t *root = json_pack(
        "{s:i, s:s, s:s, s:o, s:i, s:i, s:i, s:b, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}",
        "format", FUZZ_JSON_FORMAT, "build", record->build, "fabric", record->fabric, "seed",
        ferry_json_number(record->seed), "shard", (int)record->shard, "shards", (int)record->shards,
        "jobs", (int)output->options->jobs, "finished", record->finished, "runs",
        ferry_json_number(record->runs), "runs_repeated", ferry_json_number(record->runs_repeated),
        "runs_cut_short", ferry_json_number(record->runs_cut_short), "ops",
        ferry_json_number(record->ops), "wall_s", seconds_json(record->wall_s), "shrink_s",
        seconds_json(record->shrink_s), "marks", marks, "groups", groups, "findings", findings);
    const char *gap = record->group_count ? NULL : ferry_record_gap(record);
    const char *clean = gap ? "untested" : "pass";

    failed |=
        json_object_set_new(root, "verdict", json_string(record->group_count ? "finding" : clean));
    failed |= json_object_set_new(root, "cpu_s", seconds_json(record->cpu_s));
    failed |= json_object_set_new(root, "mark_meanings", meanings);
    failed |= json_object_set_new(root, "sizes", sizes_json(record));
    failed |= ferry_explored_publish(&record->explored, root);
    if (gap)
        failed |= json_object_set_new(root, "reason", ferry_json_string(gap));
    if (failed) {
        json_decref(root);
        root = NULL;
    }
    return ferry_json_print(root);
}

int ferry_fuzz_output_summary(const struct ferry_fuzz_output *output,
                              const struct ferry_record *record)
{
    struct ferry_text text = {0};

    if (output->json)
        return print_json(output, record);
    summarise(output, record, &text);
    printf("%s%s", record->group_count ? "\n" : "", ferry_text_string(&text));

    const int status = text.failed ? -ENOMEM : 0;
    ferry_text_free(&text);
    return status;
}

static void add_group_case(struct ferry_junit *junit, const struct ferry_fuzz_output *output,
                           const struct ferry_record_group *group)
{
    struct ferry_text name = {0};
    struct ferry_text detail = {0};
    struct ferry_text path = {0};

    ferry_record_name_group(group, &name);
    ferry_text_printf(&detail, "Found %" PRIu64 " time%s.\n", group->count, plural(group->count));
    for (uint32_t i = 0; i < group->kept_count; i++) {
        ferry_text_clear(&path);
        ferry_text_printf(&path, "%s/%s", output->options->directory, group->kept[i].name);
        ferry_text_printf(&detail, "%s\nReplay it with: ", group->kept[i].summary);
        ferry_finding_add_command(&detail, ferry_text_string(&path), output->options->runner);
        ferry_text_add(&detail, "\n");
    }
    ferry_junit_add_case(junit, &(struct ferry_junit_case){.group = "ferry.fuzz",
                                                           .name = ferry_text_string(&name),
                                                           .failure = group->kind,
                                                           .message = group->kept[0].summary,
                                                           .detail = ferry_text_string(&detail)});
    ferry_text_free(&name);
    ferry_text_free(&detail);
    ferry_text_free(&path);
}

int ferry_fuzz_output_junit(const struct ferry_fuzz_output *output,
                            const struct ferry_record *record, const char *path,
                            struct ferry_error *error)
{
    struct ferry_junit junit = {.name = "ferry fuzz"};
    struct ferry_text summary = {0};
    char seed[24];

    snprintf(seed, sizeof(seed), "%" PRIu64, record->seed);
    ferry_junit_add_property(&junit, "build", record->build);
    ferry_junit_add_property(&junit, "fabric", record->fabric);
    ferry_junit_add_property(&junit, "seed", seed);
    summarise(output, record, &summary);
    ferry_junit_add_case(&junit,
                         &(struct ferry_junit_case){
                             .group = "ferry.fuzz",
                             .name = record->scenario[0] ? record->scenario : "drawn scenarios",
                             .wall_ns = (uint64_t)(record->wall_s * (double)FERRY_SECOND),
                             .skipped = record->group_count ? NULL : ferry_record_gap(record),
                             .detail = ferry_text_string(&summary)});
    ferry_text_free(&summary);
    for (uint32_t i = 0; i < record->group_count; i++)
        add_group_case(&junit, output, &record->groups[i]);
    return ferry_junit_save(&junit, path, error);
}
