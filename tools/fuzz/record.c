#include "tools/fuzz/record.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness/output/json.h"
#include "harness/scenario_file.h"
#include "os/file.h"
#include "os/memory.h"

#define RECORD_TYPE "ferry campaign"

enum {
    RECORD_SIZE_MAX = 4 << 20
};

const char *const ferry_run_size_names[FERRY_RUN_SIZES] = {"small", "medium", "large"};

enum field_type {
    TEXT,
    OPTIONAL_TEXT,
    COUNT,
    OPTIONAL_COUNT,
    SMALL_COUNT,
    WORD, /* All 64 bits, and so a string: JSON readers round large numbers. */
    SECONDS,
    OPTIONAL_SECONDS,
    FLAG,
};

struct field {
    const char *name;
    enum field_type type;
    size_t offset;
    size_t size;
};

/* clang-format off */
#define FIELD(owner, name, type) \
    {#name, type, offsetof(struct owner, name), sizeof(((struct owner *)NULL)->name)}
/* clang-format on */

static const struct field record_fields[] = {
    FIELD(ferry_record, build, TEXT),
    FIELD(ferry_record, fabric, TEXT),
    FIELD(ferry_record, scenario, TEXT),
    FIELD(ferry_record, seed, WORD),
    FIELD(ferry_record, shard, SMALL_COUNT),
    FIELD(ferry_record, shards, SMALL_COUNT),
    FIELD(ferry_record, finished, FLAG),
    FIELD(ferry_record, runs, COUNT),
    FIELD(ferry_record, runs_repeated, COUNT),
    FIELD(ferry_record, runs_cut_short, OPTIONAL_COUNT),
    FIELD(ferry_record, ops, COUNT),
    FIELD(ferry_record, wall_s, SECONDS),
    FIELD(ferry_record, shrink_s, SECONDS),
    FIELD(ferry_record, cpu_s, OPTIONAL_SECONDS),
    FIELD(ferry_record, untested, OPTIONAL_TEXT),
    FIELD(ferry_record, scenario_digest, WORD),
    FIELD(ferry_record, next_index, COUNT),
    FIELD(ferry_record, runs_before, COUNT),
    FIELD(ferry_record, wall_before_s, SECONDS),
    {NULL, TEXT, 0, 0},
};

static const struct field group_fields[] = {
    FIELD(ferry_record_group, kind, TEXT),
    FIELD(ferry_record_group, checker, TEXT),
    FIELD(ferry_record_group, cause, OPTIONAL_TEXT),
    FIELD(ferry_record_group, needs, OPTIONAL_TEXT),
    FIELD(ferry_record_group, count, COUNT),
    {NULL, TEXT, 0, 0},
};

static const struct field finding_fields[] = {
    FIELD(ferry_record_finding, name, TEXT),       FIELD(ferry_record_finding, summary, TEXT),
    FIELD(ferry_record_finding, seed, WORD),       FIELD(ferry_record_finding, ops, COUNT),
    FIELD(ferry_record_finding, ops_drawn, COUNT), FIELD(ferry_record_finding, run, COUNT),
    FIELD(ferry_record_finding, found_s, SECONDS), FIELD(ferry_record_finding, shrink_s, SECONDS),
    FIELD(ferry_record_finding, pending, FLAG),    {NULL, TEXT, 0, 0},
};

static json_t *field_to_json(const struct field *field, const void *place)
{
    char digits[24];

    switch (field->type) {
    case TEXT:
    case OPTIONAL_TEXT:
        return ferry_json_string(place);
    case COUNT:
    case OPTIONAL_COUNT:
        return json_integer((json_int_t) * (const uint64_t *)place);
    case SMALL_COUNT:
        return json_integer(*(const uint32_t *)place);
    case WORD:
        snprintf(digits, sizeof(digits), "%" PRIu64, *(const uint64_t *)place);
        return json_string(digits);
    case SECONDS:
    case OPTIONAL_SECONDS:
        return json_real(*(const double *)place);
    case FLAG:
        return json_boolean(*(const bool *)place);
    }
    return NULL;
}

static bool word_from_json(const json_t *json, uint64_t *word)
{
    const char *digits = json_string_value(json);

    if (!digits || !digits[0] || digits[strspn(digits, "0123456789")])
        return false;
    errno = 0;
    *word = strtoull(digits, NULL, 10);
    return errno == 0;
}

static bool field_from_json(const struct field *field, const json_t *json, void *place)
{
    const json_int_t integer = json_is_integer(json) ? json_integer_value(json) : -1;

    switch (field->type) {
    case TEXT:
    case OPTIONAL_TEXT:
        if (json_is_string(json))
            ferry_string_copy(place, field->size, json_string_value(json));
        return json_is_string(json) || (!json && field->type == OPTIONAL_TEXT);
    case COUNT:
    case OPTIONAL_COUNT:
        *(uint64_t *)place = json ? (uint64_t)integer : 0;
        return integer >= 0 || (!json && field->type == OPTIONAL_COUNT);
    case SMALL_COUNT:
        *(uint32_t *)place = (uint32_t)integer;
        return integer >= 0 && integer <= UINT32_MAX;
    case WORD:
        return word_from_json(json, place);
    case SECONDS:
    case OPTIONAL_SECONDS:
        *(double *)place = json_number_value(json);
        return (json_is_number(json) && *(double *)place >= 0 && *(double *)place < 1e10) ||
               (!json && field->type == OPTIONAL_SECONDS);
    case FLAG:
        *(bool *)place = json_is_true(json);
        return json_is_boolean(json);
    }
    return false;
}

/* Jansson's setters take NULL for any argument, and fail: `*failed` gathers that. */
static json_t *add_fields(json_t *object, const struct field *field, const void *owner, int *failed)
{
    for (; field->name; field++) {
        *failed |= json_object_set_new(object, field->name,
                                       field_to_json(field, (const char *)owner + field->offset));
    }
    return object;
}

/* Returns the name of the first field that is missing or wrong, or NULL. */
static const char *take_fields(const json_t *object, const struct field *field, void *owner)
{
    for (; field->name; field++) {
        if (!field_from_json(field, json_object_get(object, field->name),
                             (char *)owner + field->offset))
            return field->name;
    }
    return NULL;
}

static json_t *group_to_json(const struct ferry_record_group *group, int *failed)
{
    json_t *object = add_fields(json_object(), group_fields, group, failed);
    json_t *kept = json_array();

    for (uint32_t i = 0; i < group->kept_count; i++) {
        json_t *finding = add_fields(json_object(), finding_fields, &group->kept[i], failed);
        *failed |= json_array_append_new(kept, finding);
    }
    *failed |= json_object_set_new(object, "kept", kept);
    return object;
}

int ferry_record_save(const char *path, const struct ferry_record *record,
                      struct ferry_error *error)
{
    json_t *root = json_pack("{s:i, s:s}", "format", FERRY_RECORD_FORMAT, "type", RECORD_TYPE);
    json_t *groups = json_array();
    json_t *marks = json_object();
    struct ferry_text text = {0};
    int failed = 0;

    add_fields(root, record_fields, record, &failed);
    for (uint32_t i = 0; i < record->group_count; i++) {
        json_t *group = group_to_json(&record->groups[i], &failed);
        failed |= json_array_append_new(groups, group);
    }
    for (uint32_t i = 0; i < record->mark_count; i++) {
        failed |= json_object_set_new(marks, record->marks[i].name,
                                      json_integer((json_int_t)record->marks[i].count));
    }
    failed |= json_object_set_new(root, "groups", groups);
    failed |= json_object_set_new(root, "marks", marks);
    failed |= json_object_set_new(root, "explored", ferry_explored_store(&record->explored));

    char *dump = failed ? NULL : json_dumps(root, JSON_INDENT(2) | JSON_PRESERVE_ORDER);
    if (dump)
        ferry_text_printf(&text, "%s\n", dump);
    else
        text.failed = true;
    const int status = ferry_file_write(path, &text, error);
    free(dump);
    ferry_text_free(&text);
    json_decref(root);
    return status;
}

static const char *group_from_json(const json_t *object, struct ferry_record_group *group)
{
    const json_t *kept = json_object_get(object, "kept");
    const char *wrong = take_fields(object, group_fields, group);

    if (wrong)
        return wrong;
    if (!json_is_array(kept) || json_array_size(kept) > FERRY_RECORD_KEPT_MAX ||
        json_array_size(kept) > group->count)
        return "kept";
    while (!wrong && group->kept_count < json_array_size(kept)) {
        struct ferry_record_finding *finding = &group->kept[group->kept_count];

        wrong = take_fields(json_array_get(kept, group->kept_count++), finding_fields, finding);
        if (!wrong && (strchr(finding->name, '/') || fnmatch("?*.ini", finding->name, 0) != 0))
            wrong = "name";
    }
    return wrong;
}

static const char *record_from_json(const json_t *root, struct ferry_record *record)
{
    const json_t *groups = json_object_get(root, "groups");
    json_t *marks = json_object_get(root, "marks");
    const char *wrong = take_fields(root, record_fields, record);
    const char *name;
    json_t *count;

    if (wrong)
        return wrong;
    if (record->shard >= record->shards || record->shards > FERRY_RECORD_SHARDS_MAX)
        return "shard";
    if (record->runs_before > record->runs || record->wall_before_s > record->wall_s)
        return "runs_before";
    if (!json_is_object(marks))
        return "marks";
    json_object_foreach(marks, name, count)
    {
        struct ferry_record_mark *mark = ferry_record_mark(record, name);

        if (!mark || !json_is_integer(count) || json_integer_value(count) < 0)
            return "marks";
        mark->count = (uint64_t)json_integer_value(count);
    }
    if (!ferry_explored_read(json_object_get(root, "explored"), &record->explored))
        return "explored";
    if (!json_is_array(groups) || json_array_size(groups) > FERRY_RECORD_GROUPS_MAX)
        return "groups";
    for (; !wrong && record->group_count < json_array_size(groups); record->group_count++) {
        wrong = group_from_json(json_array_get(groups, record->group_count),
                                &record->groups[record->group_count]);
    }
    return wrong;
}

static int parse_record(const json_t *root, struct ferry_record *record, struct ferry_error *error)
{
    const char *type = json_string_value(json_object_get(root, "type"));
    const json_int_t format = json_integer_value(json_object_get(root, "format"));

    if (!type || strcmp(type, RECORD_TYPE) != 0 || format < 1)
        return ferry_fail(error, -EINVAL, "not the record of a campaign");
    if (format > FERRY_RECORD_FORMAT) {
        return ferry_fail(error, -EINVAL, "its format is %lld, and this ferry reads up to %d",
                          (long long)format, FERRY_RECORD_FORMAT);
    }
    memset(record, 0, sizeof(*record));
    const char *wrong = record_from_json(root, record);
    return wrong ? ferry_fail(error, -EINVAL, "damaged: \"%s\" is missing or wrong", wrong) : 0;
}

int ferry_record_load(const char *path, struct ferry_record *record, struct ferry_error *error)
{
    struct ferry_text text = {0};
    int status = ferry_file_read(path, RECORD_SIZE_MAX, &text, error);

    if (!status) {
        json_error_t why;
        json_t *root =
            json_loadb(ferry_text_string(&text), text.length, JSON_REJECT_DUPLICATES, &why);

        if (!root) {
            status = ferry_fail(error, -EINVAL, "%s:%d: truncated, or not JSON: %s", path, why.line,
                                why.text);
        } else if (parse_record(root, record, error)) {
            status = ferry_fail_within(error, -EINVAL, "%s", path);
        }
        json_decref(root);
    }
    ferry_text_free(&text);
    return status == -EFBIG ? -EINVAL : status;
}

const char *ferry_record_gap(const struct ferry_record *record)
{
    if (!record->finished)
        return "it has not finished";
    if (!record->runs)
        return "it made no run";
    if (record->untested[0])
        return record->untested;
    return record->ops ? NULL : "no operation was posted";
}

struct ferry_record_group *ferry_record_group(struct ferry_record *record,
                                              const struct ferry_record_group *like)
{
    struct ferry_record_group *group = record->groups;

    for (; group < record->groups + record->group_count; group++) {
        if (strcmp(group->kind, like->kind) == 0 && strcmp(group->checker, like->checker) == 0 &&
            strcmp(group->cause, like->cause) == 0 && strcmp(group->needs, like->needs) == 0)
            return group;
    }
    if (record->group_count == FERRY_RECORD_GROUPS_MAX)
        return NULL;
    record->group_count++;
    *group = *like;
    group->count = group->kept_count = 0;
    return group;
}

void ferry_record_name_group(const struct ferry_record_group *group, struct ferry_text *text)
{
    ferry_text_printf(text, "%s (%s)%s%s%s%s", group->kind, group->checker,
                      group->cause[0] ? ": " : "", group->cause,
                      group->needs[0] ? "; it needs " : "", group->needs);
}

struct ferry_record_mark *ferry_record_mark(struct ferry_record *record, const char *name)
{
    struct ferry_record_mark *mark = record->marks;

    for (; mark < record->marks + record->mark_count; mark++) {
        if (strcmp(mark->name, name) == 0)
            return mark;
    }
    if (record->mark_count == FERRY_RECORD_MARKS_MAX || strlen(name) >= sizeof(mark->name))
        return NULL;
    record->mark_count++;
    ferry_string_copy(mark->name, sizeof(mark->name), name);
    mark->count = 0;
    return mark;
}

/* The state of one ferry_record_read_directory. */
struct survey {
    const char *directory;
    struct ferry_record_reader *reader;
    struct dirent **entries;
    int entry_count;
    bool *known; /* For each entry: it has been accounted for. */
    struct ferry_record record;
};

static void survey_finding(struct survey *survey, const char *name)
{
    char path[PATH_MAX];
    struct ferry_scenario scenario;
    struct ferry_text text = {0};
    struct ferry_error why;
    int status = 0;

    for (int i = 0; i < survey->entry_count; i++)
        survey->known[i] |= strcmp(survey->entries[i]->d_name, name) == 0;
    snprintf(path, sizeof(path), "%s/%s", survey->directory, name);
    if (!ferry_file_is_regular(path))
        status = ferry_fail(&why, -ENOENT, "%s: this finding is missing", path);
    if (!status)
        status = ferry_file_read(path, FERRY_SCENARIO_SIZE_MAX, &text, &why);
    if (!status)
        status = ferry_scenario_parse(path, &text, NULL, &scenario, &why);
    if (!status) {
        if (scenario.finding.kind == FERRY_FINDING_NONE)
            status = ferry_fail(&why, -EINVAL, "%s: truncated: it has no [finding]", path);
        ferry_scenario_free(&scenario);
    }
    if (status)
        survey->reader->skipped(survey->reader, why.message);
    ferry_text_free(&text);
}

static bool survey_record(struct survey *survey, int entry)
{
    const char *name = survey->entries[entry]->d_name;
    const struct ferry_record *record = &survey->record;
    char path[PATH_MAX];
    struct ferry_error why;

    snprintf(path, sizeof(path), "%s/%s", survey->directory, name);
    if (fnmatch("*.json", name, 0) != 0 || !ferry_file_is_regular(path))
        return false;
    survey->known[entry] = true;
    if (ferry_record_load(path, &survey->record, &why)) {
        survey->reader->records_lost += fnmatch("campaign*", name, 0) == 0;
        survey->reader->skipped(survey->reader, why.message);
        return false;
    }
    survey->reader->record(survey->reader, survey->directory, record);
    for (uint32_t group = 0; group < record->group_count; group++) {
        for (uint32_t i = 0; i < record->groups[group].kept_count; i++)
            survey_finding(survey, record->groups[group].kept[i].name);
    }
    return true;
}

static int survey_entries(struct survey *survey)
{
    struct ferry_error why;
    int records = 0;

    for (int i = 0; i < survey->entry_count; i++)
        records += survey_record(survey, i);
    for (int i = 0; i < survey->entry_count; i++) {
        if (survey->known[i])
            continue;
        ferry_fail(&why, 0, "%s/%s: no part of a campaign", survey->directory,
                   survey->entries[i]->d_name);
        survey->reader->skipped(survey->reader, why.message);
    }
    return records;
}

/* Locks are the only hidden files that a campaign makes. */
static int is_result(const struct dirent *entry)
{
    return entry->d_name[0] != '.' && strcmp(entry->d_name, FERRY_CORPUS_DIRECTORY) != 0 &&
           strcmp(entry->d_name, FERRY_EARLIER_DIRECTORY) != 0;
}

int ferry_record_read_directory(const char *directory, struct ferry_record_reader *reader,
                                struct ferry_error *error)
{
    struct dirent **entries;
    const int count = scandir(directory, &entries, is_result, versionsort);
    if (count < 0)
        return ferry_fail_errno(error, "%s: cannot read the directory", directory);

    struct survey *survey = calloc(1, sizeof(*survey));
    bool *known = calloc((size_t)count + 1, sizeof(*known));
    int records;

    if (survey && known) {
        survey->directory = directory;
        survey->reader = reader;
        survey->entries = entries;
        survey->entry_count = count;
        survey->known = known;
        records = survey_entries(survey);
    } else {
        records = ferry_fail(error, -ENOMEM, "%s: out of memory", directory);
    }
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free((void *)entries);
    free(known);
    free(survey);
    return records;
}
