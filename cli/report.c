/* ferry report */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/inputs.h"
#include "harness/output/json.h"
#include "os/file.h"
#include "tools/report/report.h"

enum {
    REPORT_FORMAT = 1
};

static void write_text(const struct ferry_merge *merge, const char *path, struct ferry_text *text)
{
    ferry_merge_verdict(merge, text);
    ferry_text_printf(text, "\n%s", ferry_text_string(&merge->warnings));
    for (uint32_t i = 0; i < merge->total.group_count; i++) {
        const struct ferry_record_group *group = &merge->total.groups[i];

        ferry_record_name_group(group, text);
        ferry_text_printf(text, " (%" PRIu64 " found)\n", group->count);
        for (uint32_t j = 0; j < group->kept_count; j++)
            ferry_text_printf(text, "  %s\n", merge->paths[i][j]);
    }
    ferry_text_printf(text, "The page is %s\n", path);
}

static json_t *warnings_json(const char *lines)
{
    json_t *warnings = json_array();
    struct ferry_text line = {0};

    while (*lines) {
        const size_t length = strcspn(lines, "\n");

        ferry_text_clear(&line);
        ferry_text_add_bytes(&line, lines, length);
        json_array_append_new(warnings, ferry_json_string(ferry_text_string(&line)));
        lines += length + (lines[length] != '\0');
    }
    ferry_text_free(&line);
    return warnings;
}

static json_t *merge_json(const struct ferry_merge *merge, const char *path)
{
    const struct ferry_record *total = &merge->total;
    json_t *marks = json_object();
    json_t *groups = json_array();

    for (uint32_t i = 0; i < total->mark_count; i++)
        json_object_set_new(marks, total->marks[i].name, ferry_json_number(total->marks[i].count));
    for (uint32_t i = 0; i < total->group_count; i++) {
        const struct ferry_record_group *group = &total->groups[i];
        json_t *files = json_array();

        for (uint32_t j = 0; j < group->kept_count; j++)
            json_array_append_new(files, ferry_json_string(merge->paths[i][j]));
        json_array_append_new(groups, json_pack("{so so so so so so}", "cause",
                                                ferry_json_string(group->cause), "needs",
                                                ferry_json_string(group->needs), "kind",
                                                ferry_json_string(group->kind), "checker",
                                                ferry_json_string(group->checker), "count",
                                                ferry_json_number(group->count), "files", files));
    }
    const char *clean = merge->gap ? "untested" : "pass";
    json_t *object = json_pack(
        "{si ss so so so so so so}", "format", REPORT_FORMAT, "verdict",
        merge->findings ? "finding" : clean, "page", ferry_json_string(path), "shards",
        ferry_json_number(merge->shard_count), "runs", ferry_json_number(total->runs), "warnings",
        warnings_json(ferry_text_string(&merge->warnings)), "groups", groups, "marks", marks);

    if (ferry_explored_publish(&total->explored, object)) {
        json_decref(object);
        return NULL;
    }
    if (merge->gap && !merge->findings)
        json_object_set_new(object, "reason", json_string(merge->gap));
    return object;
}

static enum ferry_exit report(const struct ferry_arguments *arguments, struct ferry_merge *merge)
{
    const char *out = ferry_argument_text(arguments, "out");
    const char *path = out ? out : "report.html";
    struct ferry_text text = {0};
    struct ferry_error error;

    if (ferry_file_check_writable(path, &error) ||
        ferry_merge_read(merge, arguments->operands, arguments->operand_count, &error) ||
        ferry_report_campaigns(merge, path, &error)) {
        ferry_command_note(arguments, &merge->warnings);
        return ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT, "%s", error.message);
    }
    if (!ferry_argument_given(arguments, "json"))
        write_text(merge, path, &text);
    else if (ferry_json_write(merge_json(merge, path), &text))
        text.failed = true;

    const bool failed = text.failed;
    fputs(ferry_text_string(&text), stdout);
    ferry_text_free(&text);
    if (failed)
        return ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT, "out of memory");
    if (merge->findings)
        return FERRY_EXIT_FINDING;
    return merge->gap ? FERRY_EXIT_BAD_INPUT : FERRY_EXIT_PASS;
}

static enum ferry_exit run(const struct ferry_arguments *arguments)
{
    struct ferry_merge *merge = ferry_merge_open();

    if (!merge)
        return ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT, "out of memory");
    const enum ferry_exit status = report(arguments, merge);
    ferry_merge_close(merge);
    return status;
}

static const struct ferry_option options[] = {
    {.name = "out",
     .value = "FILE",
     .kind = FERRY_OPTION_TEXT,
     .help = "where to write the page (default report.html)"},
    FERRY_JSON_OPTION,
    {0},
};

const struct ferry_cli_command ferry_report_command = {
    .name = "ferry report",
    .operands = "DIR...",
    .summary = "merge campaigns into one page",
    .description =
        "Merges the campaigns and shards in the directories into one self-contained HTML page, "
        "with their findings, the ranges that ran, the faults injected and the marks reached and "
        "missed. It names missing and unfinished "
        "shards, mixed builds, and files that it had to skip. A campaign may still be running.\n"
        "Exits 1 if the campaigns hold a finding. Otherwise it exits 2, as untested, if a shard is "
        "missing, unfinished or unreadable, or if the builds are mixed.",
    .examples = "ferry report campaign\n"
                "ferry report node-*/campaign --out night.html",
    .options = options,
    .operands_least = 1,
    .operands_most = FERRY_OPERANDS_ANY,
    .run = run,
};
