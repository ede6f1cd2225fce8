/* A command is data: its options drive parsing, --help and its manual page. To add one, define a
 * struct ferry_cli_command in a file of its own, and list it in commands.c and CMakeLists.txt. */
#ifndef FERRY_CLI_COMMAND_H
#define FERRY_CLI_COMMAND_H

#include <stdbool.h>
#include <stdint.h>

#include "os/error.h"
#include "os/text.h"

enum ferry_option_kind {
    FERRY_OPTION_FLAG, /* Takes no value. */
    FERRY_OPTION_TEXT,
    FERRY_OPTION_LIST,     /* Text, which may be given many times. */
    FERRY_OPTION_COUNT,    /* These three are checked against `least` and `most`. */
    FERRY_OPTION_SIZE,     /* Bytes. */
    FERRY_OPTION_DURATION, /* Nanoseconds. A number without a unit is seconds. */
    FERRY_OPTION_SETTING,  /* Text for the setting of the same name: see cli/inputs.h. */
};

struct ferry_option {
    const char *name;  /* Without its dashes. */
    const char *value; /* "N", "FILE" and so on, for help; NULL for a flag. */
    const char *help;  /* One short phrase. */
    enum ferry_option_kind kind;
    char letter; /* Of a short form, or 0. */
    uint64_t least;
    uint64_t most; /* 0 is no limit. */
};

struct ferry_arguments;

#define FERRY_OPERANDS_ANY UINT32_MAX

struct ferry_cli_command {
    const char *name;        /* As typed: "ferry run", "ferryd". */
    const char *operands;    /* For help: "SCENARIO", "[DIR...]"; or NULL. */
    const char *summary;     /* One phrase. */
    const char *description; /* Paragraphs, one to a line; help wraps them. May be NULL. */
    const char *examples;    /* Commands, one to a line. */
    const struct ferry_option
        *options; /* Ends with a zeroed one. --help and --version are implied. */
    uint32_t operands_least;
    uint32_t operands_most;
    bool passes_on;    /* Its options end at the first word that is not one of its long ones. */
    bool runs_command; /* Its options end at the first operand. */
    enum ferry_exit (*run)(const struct ferry_arguments *arguments);
};

struct ferry_argument {
    const struct ferry_option *option;
    const char *text; /* "" for a flag. */
    uint64_t number;
};

/* Checked against the command, and valid while it runs. */
struct ferry_arguments {
    const struct ferry_cli_command *command;
    struct ferry_argument *given; /* In the order of the command line. */
    uint32_t given_count;
    char **operands;
    uint32_t operand_count;
};

/* If an option comes twice, the last wins. One that the command lacks was not given. */
bool ferry_argument_given(const struct ferry_arguments *arguments, const char *name);
/* NULL if it was not given. */
const char *ferry_argument_text(const struct ferry_arguments *arguments, const char *name);
uint64_t ferry_argument_number(const struct ferry_arguments *arguments, const char *name,
                               uint64_t otherwise);

/* Parses argv[1] onwards; answers --help and --version; refuses bad arguments; or else runs the
 * command. Then makes sure that standard output was written. */
enum ferry_exit ferry_command_main(const struct ferry_cli_command *command, int argc, char **argv);

/* Prints "ferry run: MESSAGE" on standard error, and returns `status`. */
enum ferry_exit ferry_command_fail(const struct ferry_arguments *arguments, enum ferry_exit status,
                                   const char *format, ...) FERRY_PRINTF(3, 4);
/* Prints each line as "ferry run: note: LINE" on standard error. */
void ferry_command_note(const struct ferry_arguments *arguments, const struct ferry_text *notes);

#endif
