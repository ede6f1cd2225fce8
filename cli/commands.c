#include "cli/commands.h"

#include <string.h>

#include "settings/value.h"

/* clang-format off */
const struct ferry_command *const ferry_commands[] = {
    &ferry_run_command,
    &ferry_doctor_command,
    &ferry_validate_command,
    &ferry_fuzz_command,
    &ferry_shrink_command,
    &ferry_report_command,
    &ferry_bench_command,
    &ferry_config_command,
    &ferry_stat_command,
    &ferry_help_command,
    NULL,
};
/* clang-format on */

const char *ferry_command_word(const struct ferry_command *command)
{
    return command->name + strlen("ferry ");
}

const struct ferry_command *ferry_command_find(const char *word, struct ferry_error *error)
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
