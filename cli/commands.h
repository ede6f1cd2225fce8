/* The commands of `ferry`. */
#ifndef FERRY_CLI_COMMANDS_H
#define FERRY_CLI_COMMANDS_H

#include "cli/command.h"

extern const struct ferry_cli_command ferry_run_command;
extern const struct ferry_cli_command ferry_doctor_command;
extern const struct ferry_cli_command ferry_validate_command;
extern const struct ferry_cli_command ferry_mpirun_command;
extern const struct ferry_cli_command ferry_fuzz_command;
extern const struct ferry_cli_command ferry_shrink_command;
extern const struct ferry_cli_command ferry_report_command;
extern const struct ferry_cli_command ferry_exec_command;
extern const struct ferry_cli_command ferry_bench_command;
extern const struct ferry_cli_command ferry_config_command;
extern const struct ferry_cli_command ferry_stat_command;
extern const struct ferry_cli_command ferry_help_command;

/* In the order of --help; ends with NULL. */
extern const struct ferry_cli_command *const ferry_commands[];

/* "run" for "ferry run". */
const char *ferry_command_word(const struct ferry_cli_command *command);
/* NULL, with the nearest name in `error`, if there is none. */
const struct ferry_cli_command *ferry_command_find(const char *word, struct ferry_error *error);

#endif
