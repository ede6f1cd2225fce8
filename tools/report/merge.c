#include "tools/report/merge.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "os/memory.h"
#include "util/list.h"

enum {
    GAPS_NAMED = 32
};

static int compare_numbers(uint64_t left, uint64_t right)
{
    return (left > right) - (left < right);
}

static int compare_campaigns(const struct ferry_merged_shard *left,
                             const struct ferry_merged_shard *right)
{
    int order = compare_numbers(left->seed, right->seed);

    if (!order)
        order = compare_numbers(left->shards, right->shards);
    if (!order)
        order = compare_numbers(left->scenario_digest, right->scenario_digest);
    return order ? order : strcmp(left->fabric, right->fabric);
}

static int compare_shards(const void *left, const void *right)
{
    const struct ferry_merged_shard *shards[] = {left, right};
    int order = compare_campaigns(shards[0], shards[1]);

    if (!order)
        order = compare_numbers(shards[0]->shard, shards[1]->shard);
    return order ? order : strcmp(shards[0]->build, shards[1]->build);
}

static void keep_finding(struct ferry_merge *merge, struct ferry_record_group *group,
                         const char *directory, const struct ferry_record_finding *finding)
{
    char **paths = merge->paths[group - merge->total.groups];
    struct ferry_text path = {0};
    uint32_t place = group->kept_count;

    if (place < FERRY_RECORD_KEPT_MAX) {
        group->kept_count++;
    } else if (finding->ops < group->kept[--place].ops) {
        free(paths[place]);
    } else {
        return;
    }
    for (; place && finding->ops < group->kept[place - 1].ops; place--) {
        group->kept[place] = group->kept[place - 1];
        paths[place] = paths[place - 1];
    }
    ferry_text_printf(&path, "%s%s%s%s", directory[0] == '-' ? "./" : "", directory,
                      directory[strlen(directory) - 1] == '/' ? "" : "/", finding->name);
    merge->failed |= path.failed;
    group->kept[place] = *finding;
    paths[place] = path.bytes;
}

static void add_up(struct ferry_merge *merge, struct ferry_merged_shard *shard,
                   const struct ferry_record *record)
{
    struct ferry_record *total = &merge->total;
    bool full = false;

    total->runs += record->runs;
    total->ops += record->ops;
    total->wall_s += record->wall_s;
    ferry_explored_add(&total->explored, &record->explored);
    for (uint32_t i = 0; i < record->mark_count; i++) {
        struct ferry_record_mark *mark = ferry_record_mark(total, record->marks[i].name);
        full |= !mark;
        if (!mark)
            continue;
        merge->marks_reached += !mark->count && record->marks[i].count;
        mark->count += record->marks[i].count;
    }
    for (uint32_t i = 0; i < record->group_count; i++) {
        const struct ferry_record_group *found = &record->groups[i];
        struct ferry_record_group *group = ferry_record_group(total, found);

        shard->findings += found->count;
        full |= !group;
        if (!group)
            continue;
        group->count += found->count;
        for (uint32_t j = 0; j < found->kept_count; j++)
            keep_finding(merge, group, shard->directory, &found->kept[j]);
    }
    merge->findings += shard->findings;
    if (full)
        ferry_text_printf(&merge->warnings, "Some marks or groups of %s are too many to list.\n",
                          shard->directory);
}

static void on_record(struct ferry_record_reader *reader, const char *directory,
                      const struct ferry_record *record)
{
    struct ferry_merge *merge = FERRY_CONTAINER(reader, struct ferry_merge, reader);
    struct ferry_merged_shard shard = {
        .seed = record->seed,
        .scenario_digest = record->scenario_digest,
        .shard = record->shard,
        .shards = record->shards,
        .runs = record->runs,
        .wall_s = record->wall_s,
        .finished = record->finished,
    };

    ferry_string_copy(shard.build, sizeof(shard.build), record->build);
    ferry_string_copy(shard.fabric, sizeof(shard.fabric), record->fabric);
    for (uint32_t i = 0; i < merge->shard_count; i++) {
        if (compare_shards(&merge->shards[i], &shard) != 0 || merge->shards[i].runs != shard.runs)
            continue;
        ferry_text_printf(&merge->warnings,
                          "Shard %u/%u in %s repeats the one in %s, and is counted once.\n",
                          shard.shard, shard.shards, directory, merge->shards[i].directory);
        return;
    }

    struct ferry_merged_shard *shards =
        ferry_array_grow(merge->shards, sizeof(shard), merge->shard_count, &merge->shard_capacity);
    if (shards) {
        merge->shards = shards;
        shard.directory = strdup(directory);
    }
    if (!shard.directory) {
        merge->failed = true;
        return;
    }
    if (record->finished && ferry_record_gap(record)) {
        ferry_text_printf(&merge->warnings, "Shard %u/%u in %s is untested: %s.\n", shard.shard,
                          shard.shards, directory, ferry_record_gap(record));
        merge->gap = "a shard tested nothing";
    }
    add_up(merge, &shard, record);
    merge->shards[merge->shard_count++] = shard;
}

static void on_skipped(struct ferry_record_reader *reader, const char *why)
{
    struct ferry_merge *merge = FERRY_CONTAINER(reader, struct ferry_merge, reader);

    ferry_text_printf(&merge->warnings, "Skipped: %s\n", why);
}

/* `shards` are those of one campaign, in order. Returns whether any is missing. */
static bool name_missing(struct ferry_text *warnings, const struct ferry_merged_shard *shards,
                         uint32_t count)
{
    uint32_t next = 0;
    uint32_t gaps = 0;

    for (uint32_t i = 0; i <= count; i++) {
        const uint32_t present = i < count ? shards[i].shard : shards->shards;

        if (present > next && gaps++ < GAPS_NAMED) {
            ferry_text_printf(warnings, "%s%u", gaps == 1 ? "Missing shards: " : ", ", next);
            if (present - 1 > next)
                ferry_text_printf(warnings, "-%u", present - 1);
        }
        next = present + 1;
    }
    if (gaps)
        ferry_text_printf(warnings, "%s (of %u, from 0, with seed %" PRIu64 ").\n",
                          gaps > GAPS_NAMED ? " and more" : "", shards->shards, shards->seed);
    return gaps != 0;
}

static void name_builds(struct ferry_merge *merge)
{
    uint32_t builds = 1;

    for (uint32_t i = 1; i < merge->shard_count; i++) {
        uint32_t first = 0;

        while (strcmp(merge->shards[first].build, merge->shards[i].build) != 0)
            first++;
        if (first < i)
            continue;
        if (builds++ == 1)
            ferry_text_printf(&merge->warnings, "Mixed builds: %s", merge->shards[0].build);
        ferry_text_printf(&merge->warnings, ", %s", merge->shards[i].build);
    }
    if (builds > 1) {
        ferry_text_add(&merge->warnings, ".\n");
        merge->gap = "the shards are of mixed builds";
    }
}

static void review(struct ferry_merge *merge)
{
    const struct ferry_merged_shard *shards = merge->shards;
    uint32_t first = 0;

    qsort(merge->shards, merge->shard_count, sizeof(*shards), compare_shards);
    for (uint32_t i = 0; i < merge->shard_count; i++) {
        if (!shards[i].finished) {
            merge->gap = "a shard is unfinished";
            ferry_text_printf(&merge->warnings,
                              "Shard %u/%u in %s is unfinished: still running, or killed.\n",
                              shards[i].shard, shards[i].shards, shards[i].directory);
        }
        if (i && compare_shards(&shards[i - 1], &shards[i]) == 0)
            ferry_text_printf(
                &merge->warnings, "Shard %u/%u is in both %s and %s, so some runs count twice.\n",
                shards[i].shard, shards[i].shards, shards[i - 1].directory, shards[i].directory);
        if (i + 1 < merge->shard_count && compare_campaigns(&shards[i], &shards[i + 1]) == 0)
            continue;
        if (name_missing(&merge->warnings, &shards[first], i + 1 - first))
            merge->gap = "shards are missing";
        first = i + 1;
    }
    name_builds(merge);
}

int ferry_merge_read(struct ferry_merge *merge, char *const *directories, uint32_t count,
                     struct ferry_error *error)
{
    for (uint32_t i = 0; i < count; i++) {
        const int records = ferry_record_read_directory(directories[i], &merge->reader, error);
        if (records < 0)
            return records;
        if (!records) {
            ferry_text_printf(&merge->warnings, "%s holds no campaign.\n", directories[i]);
            merge->gap = "a directory holds no campaign";
        }
    }
    if (merge->reader.records_lost)
        merge->gap = "a shard's record cannot be read";
    if (merge->shard_count)
        review(merge);
    if (merge->failed || merge->warnings.failed)
        return ferry_fail(error, -ENOMEM, "out of memory");
    if (!merge->shard_count && merge->reader.records_lost)
        return ferry_fail(error, -EINVAL, "no campaign's record can be read; the notes say why");
    if (!merge->shard_count)
        return ferry_fail(error, -ENOENT,
                          "no campaign to report; `ferry fuzz --out DIR` makes one");
    return 0;
}

struct ferry_merge *ferry_merge_open(void)
{
    struct ferry_merge *merge = calloc(1, sizeof(*merge));

    if (merge)
        merge->reader = (struct ferry_record_reader){on_record, on_skipped, 0};
    return merge;
}

void ferry_merge_close(struct ferry_merge *merge)
{
    for (uint32_t i = 0; i < merge->total.group_count; i++) {
        for (uint32_t j = 0; j < merge->total.groups[i].kept_count; j++)
            free(merge->paths[i][j]);
    }
    for (uint32_t i = 0; i < merge->shard_count; i++)
        free(merge->shards[i].directory);
    free(merge->shards);
    ferry_text_free(&merge->warnings);
    free(merge);
}

void ferry_merge_verdict(const struct ferry_merge *merge, struct ferry_text *text)
{
    if (merge->findings)
        ferry_text_printf(text, "%" PRIu64 " finding%s", merge->findings,
                          merge->findings == 1 ? "" : "s");
    else if (merge->gap)
        ferry_text_printf(text, "Untested, since %s: nothing found", merge->gap);
    else
        ferry_text_add(text, "No findings");
    ferry_text_printf(text, " in %" PRIu64 " run%s by %u shard%s; %u of %u marks reached%s.",
                      merge->total.runs, merge->total.runs == 1 ? "" : "s", merge->shard_count,
                      merge->shard_count == 1 ? "" : "s", merge->marks_reached,
                      merge->total.mark_count, merge->warnings.length ? "; see the warnings" : "");
}
