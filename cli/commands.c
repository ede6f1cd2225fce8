/* The table of commands, and `ferry help`, which is in it and describes it. */
#include "cli/commands.h"

#include <stdio.h>
#include <string.h>

#include "cli/manual.h"
#include "cli/reference.h"
#include "settings/value.h"

/* clang-format off */
const struct ferry_cli_command *const ferry_commands[] = {
    &ferry_run_command,
    &ferry_doctor_command,
    &ferry_validate_command,
    &ferry_mpirun_command,
    &ferry_fuzz_command,
    &ferry_shrink_command,
    &ferry_report_command,
    &ferry_exec_command,
    &ferry_bench_command,
    &ferry_config_command,
    &ferry_stat_command,
    &ferry_help_command,
    NULL,
};
/* clang-format on */

const char *ferry_command_word(const struct ferry_cli_command *command)
{
    return command->name + strlen("ferry ");
}

const struct ferry_cli_command *ferry_command_find(const char *word, struct ferry_error *error)
{
    struct ferry_nearest nearest = {.typed = word};

    for (size_t i = 0; ferry_commands[i]; i++) {
        if (strcmp(ferry_command_word(ferry_commands[i]), word) == 0)
            return ferry_commands[i];
        ferry_nearest_offer(&nearest, ferry_command_word(ferry_commands[i]));
    }
    ferry_nearest_fail(&nearest, "command", "`ferry --help` lists them", error);
    return NULL;
}

static const struct ferry_cli_command whole_program = {
    .name = "ferry",
    .operands = "COMMAND",
    .summary = "test, check and watch the RDMA proxy for coprocessor cards",
    .description = "ferry runs the proxy's own code in a deterministic simulator, on soft-RoCE, on "
                   "libfabric and on hardware, and checks every promise that it makes to a rank. "
                   "ferryd is the proxy as a daemon.\n"
                   "`ferry COMMAND --help` describes a command, `ferry help scenario` the keys of "
                   "a scenario, and `ferry help settings` the settings.",
    .examples = "ferry run scenarios/alltoall.ini\n"
                "ferry fuzz --time 30s\n"
                "ferry config /etc/mpxyd.conf",
};

static void describe_program(struct ferry_page *page)
{
    static const char *const columns[] = {"Command", "Does", NULL};

    ferry_manual_begin(page, &whole_program);
    ferry_page_heading(page, "Commands");
    ferry_page_table(page, columns);
    for (size_t i = 0; ferry_commands[i]; i++)
        ferry_page_row(page, (const char *[]){ferry_command_word(ferry_commands[i]),
                                              ferry_commands[i]->summary});
    ferry_manual_end(page, &whole_program);
}

static enum ferry_exit help(const struct ferry_arguments *arguments)
{
    const char *topic = arguments->operand_count ? arguments->operands[0] : NULL;
    struct ferry_page page = {.format = FERRY_PAGE_TEXT};
    struct ferry_error error;

    if (ferry_argument_given(arguments, "markdown"))
        page.format = FERRY_PAGE_MARKDOWN;
    if (ferry_argument_given(arguments, "man"))
        page.format = FERRY_PAGE_MAN;

    if (!topic) {
        describe_program(&page);
    } else if (strcmp(topic, "commands") == 0) {
        for (size_t i = 0; ferry_commands[i]; i++)
            puts(ferry_command_word(ferry_commands[i]));
    } else if (strcmp(topic, "settings") == 0) {
        ferry_reference_settings(&page);
    } else if (strcmp(topic, "scenario") == 0 || strcmp(topic, "scenarios") == 0) {
        ferry_reference_scenario(&page);
    } else {
        const struct ferry_cli_command *command = ferry_command_find(topic, &error);
        if (!command)
            return ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT, "%s", error.message);
        ferry_manual_command(&page, command);
    }
    ferry_page_print(&page);
    return FERRY_EXIT_PASS;
}

static const struct ferry_option options[] = {
    {.name = "markdown", .help = "write Markdown"},
    {.name = "man", .help = "write a manual page"},
    {0},
};

const struct ferry_cli_command ferry_help_command = {
    .name = "ferry help",
    .operands = "[TOPIC]",
    .summary = "describe a command, the scenario keys or the settings",
    .description = "TOPIC is a command; scenario, for the keys of a scenario; settings; or "
                   "commands, for their bare names.",
    .examples = "ferry help run\n"
                "ferry help settings --man | man -l -",
    .options = options,
    .operands_most = 1,
    .run = help,
};
