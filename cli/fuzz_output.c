#include "cli/fuzz_output.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "harness/output/json.h"
#include "os/clock.h"
#include "sim/fuzz/finding.h"

enum {
    FUZZ_JSON_FORMAT = 1,
    MISSED_MARKS_NAMED = 12,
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

static void print_missed(const struct ferry_record *record)
{
    const uint32_t missed = record->mark_count - count_reached(record);
    uint32_t named = 0;

    for (uint32_t i = 0; i < record->mark_count && named < MISSED_MARKS_NAMED; i++) {
        if (record->marks[i].count == 0)
            printf("%s%s", named++ ? ", " : "; missed ", record->marks[i].name);
    }
    if (named < missed)
        printf(" and %u more", missed - named);
}

static void print_text(const struct ferry_fuzz_output *output, const struct ferry_record *record)
{
    const uint64_t findings = count_findings(record);

    printf("%s%" PRIu64 " run%s of %" PRIu64 " operations in %.1f s, %.*f runs a second%s.\n",
           findings ? "\n" : "", record->runs, plural(record->runs), record->ops, record->wall_s,
           runs_a_second(record) < 10 ? 2 : 0, runs_a_second(record),
           record->finished ? "" : "; interrupted");
    printf("Reached %u of %u marks", count_reached(record), record->mark_count);
    print_missed(record);
    if (findings == 0) {
        puts(".\nNo findings.");
        return;
    }
    printf(".\n%" PRIu64 " finding%s:\n", findings, plural(findings));
    for (uint32_t i = 0; i < record->group_count; i++) {
        const struct ferry_record_group *group = &record->groups[i];

        printf("%8" PRIu64 " %s (%s)\n", group->count, group->kind, group->checker);
        for (uint32_t k = 0; k < group->kept_count; k++) {
            const struct ferry_record_finding *kept = &group->kept[k];

            printf("           %s/%s, %" PRIu64 " operation%s%s\n", output->options->directory,
                   kept->name, kept->ops, plural(kept->ops), kept->pending ? ", not shrunk" : "");
        }
    }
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

static int print_json(const struct ferry_fuzz_output *output, const struct ferry_record *record)
{
    json_t *marks = json_object();
    json_t *groups = json_array();
    json_t *findings = json_array();
    int failed = add_findings(output, record, false, findings);

    failed |= add_findings(output, record, true, findings);
    for (uint32_t i = 0; i < record->mark_count; i++) {
        const struct ferry_record_mark *mark = &record->marks[i];

        failed |= json_object_set_new(marks, mark->name, ferry_json_number(mark->count));
    }
    for (uint32_t i = 0; i < record->group_count; i++) {
        const struct ferry_record_group *group = &record->groups[i];

        failed |= json_array_append_new(
            groups,
            json_pack("{s:o, s:o, s:o}", "kind", ferry_json_string(group->kind), "checker",
                      ferry_json_string(group->checker), "count", ferry_json_number(group->count)));
    }
    json_t *root = json_pack(
        "{s:i, s:s, s:s, s:o, s:i, s:i, s:i, s:b, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}",
        "format", FUZZ_JSON_FORMAT, "build", record->build, "fabric", record->fabric, "seed",
        ferry_json_number(record->seed), "shard", (int)record->shard, "shards", (int)record->shards,
        "jobs", (int)output->options->jobs, "finished", record->finished, "runs",
        ferry_json_number(record->runs), "runs_repeated", ferry_json_number(record->runs_repeated),
        "ops", ferry_json_number(record->ops), "wall_s", seconds_json(record->wall_s), "shrink_s",
        seconds_json(record->shrink_s), "marks", marks, "groups", groups, "findings", findings);
    if (failed) {
        json_decref(root);
        root = NULL;
    }
    return ferry_json_print(root);
}

int ferry_fuzz_output_summary(const struct ferry_fuzz_output *output,
                              const struct ferry_record *record)
{
    if (output->json)
        return print_json(output, record);
    print_text(output, record);
    return 0;
}
