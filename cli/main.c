#include <stdio.h>
#include <string.h>

#include "cli/commands.h"

int main(int argc, char **argv)
{
    struct ferry_error error;

    if (argc < 2) {
        fputs("ferry: expected a command:", stderr);
        for (size_t i = 0; ferry_commands[i]; i++)
            fprintf(stderr, "%s %s", i ? "," : "", ferry_command_word(ferry_commands[i]));
        fputs("\nTry 'ferry --help'.\n", stderr);
        return FERRY_EXIT_BAD_INPUT;
    }
    if (strcmp(argv[1], "--version") == 0)
        return (int)ferry_command_main(&ferry_help_command, argc, argv);

    const bool help = strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0;
    const struct ferry_cli_command *command = ferry_command_find(help ? "help" : argv[1], &error);
    if (!command) {
        fprintf(stderr, "ferry: %s\n", error.message);
        return FERRY_EXIT_BAD_INPUT;
    }
    return (int)ferry_command_main(command, argc - 1, argv + 1);
}
