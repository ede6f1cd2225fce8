#include "cli/command.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/manual.h"
#include "os/build.h"
#include "os/clock.h"
#include "settings/value.h"

static const struct ferry_option implied_options[] = {
    {.name = "help", .letter = 'h'},
    {.name = "help-man"},
    {.name = "version"},
    {0},
};

static const struct ferry_argument *find_argument(const struct ferry_arguments *arguments,
                                                  const char *name)
{
    for (uint32_t i = arguments->given_count; i > 0; i--) {
        if (strcmp(arguments->given[i - 1].option->name, name) == 0)
            return &arguments->given[i - 1];
    }
    return NULL;
}

bool ferry_argument_given(const struct ferry_arguments *arguments, const char *name)
{
    return find_argument(arguments, name) != NULL;
}

const char *ferry_argument_text(const struct ferry_arguments *arguments, const char *name)
{
    const struct ferry_argument *argument = find_argument(arguments, name);

    return argument ? argument->text : NULL;
}

uint64_t ferry_argument_number(const struct ferry_arguments *arguments, const char *name,
                               uint64_t otherwise)
{
    const struct ferry_argument *argument = find_argument(arguments, name);

    return argument ? argument->number : otherwise;
}

enum ferry_exit ferry_command_fail(const struct ferry_arguments *arguments, enum ferry_exit status,
                                   const char *format, ...)
{
    va_list values;

    fprintf(stderr, "%s: ", arguments->command->name);
    va_start(values, format);
    vfprintf(stderr, format, values);
    va_end(values);
    fputc('\n', stderr);
    return status;
}

void ferry_command_note(const struct ferry_arguments *arguments, const struct ferry_text *notes)
{
    for (const char *line = ferry_text_string(notes); *line;) {
        const size_t length = strcspn(line, "\n");
        fprintf(stderr, "%s: note: %.*s\n", arguments->command->name, (int)length, line);
        line += length + (line[length] == '\n');
    }
}

/* By its name, or if that is NULL by its letter. Unlike getopt_long it takes no abbreviations,
 * which a later option could make ambiguous in somebody's script. */
static const struct ferry_option *find_option(const struct ferry_cli_command *command,
                                              const char *name, char letter,
                                              struct ferry_nearest *nearest)
{
    const struct ferry_option *const lists[] = {command->options, implied_options};

    for (size_t i = 0; i < 2; i++) {
        for (const struct ferry_option *option = lists[i]; option && option->name; option++) {
            if (name ? strcmp(option->name, name) == 0 : option->letter == letter)
                return option;
            ferry_nearest_offer(nearest, option->name);
        }
    }
    return NULL;
}

static int parse_number(struct ferry_argument *argument, struct ferry_error *error)
{
    const struct ferry_option *option = argument->option;
    const bool duration = option->kind == FERRY_OPTION_DURATION;
    enum ferry_quantity quantity = duration ? FERRY_QUANTITY_DURATION : FERRY_QUANTITY_COUNT;

    if (option->kind == FERRY_OPTION_SIZE)
        quantity = FERRY_QUANTITY_SIZE;
    if (ferry_quantity_parse_in(quantity, duration ? FERRY_SECOND : 1, argument->text,
                                &argument->number, error))
        return -EINVAL;

    const bool low = argument->number < option->least;
    if (!low && (!option->most || argument->number <= option->most))
        return 0;
    const struct ferry_quantity_text limit =
        ferry_quantity_format(quantity, low ? option->least : option->most);
    return ferry_fail(error, -EINVAL, "must be at %s %s", low ? "least" : "most", limit.text);
}

static int add_argument(struct ferry_arguments *arguments, const struct ferry_option *option,
                        const char *text, struct ferry_error *error)
{
    struct ferry_argument *argument = &arguments->given[arguments->given_count++];

    *argument = (struct ferry_argument){.option = option, .text = text ? text : ""};

    if (option->kind == FERRY_OPTION_FLAG && text)
        return ferry_fail(error, -EINVAL, "--%s takes no value", option->name);
    if (option->kind != FERRY_OPTION_FLAG && !text)
        return ferry_fail(error, -EINVAL, "--%s needs a value: %s", option->name, option->value);
    if (option->kind >= FERRY_OPTION_COUNT && option->kind <= FERRY_OPTION_DURATION &&
        parse_number(argument, error))
        return ferry_fail_within(error, -EINVAL, "--%s %.80s", option->name, argument->text);
    return 0;
}

/* Takes the next word as a value, unless it is another option: then the value was forgotten. */
static const char *take_value(char ***rest)
{
    return **rest && strncmp(**rest, "--", 2) != 0 ? *(*rest)++ : NULL;
}

static int parse_long(struct ferry_arguments *arguments, const char *word, char ***rest,
                      struct ferry_error *error)
{
    const char *equals = strchr(word, '=');
    char name[64];
    struct ferry_nearest nearest = {.typed = name};

    snprintf(name, sizeof(name), "%.*s", (int)strcspn(word, "="), word);
    const struct ferry_option *option = find_option(arguments->command, name, 0, &nearest);
    if (!option && nearest.best)
        return ferry_fail(error, -EINVAL, "unknown option --%s; did you mean --%s?", name,
                          nearest.best);
    if (!option)
        return ferry_fail(error, -EINVAL, "unknown option --%s", name);
    if (equals || option->kind == FERRY_OPTION_FLAG)
        return add_argument(arguments, option, equals ? equals + 1 : NULL, error);
    return add_argument(arguments, option, take_value(rest), error);
}

static int parse_letters(struct ferry_arguments *arguments, const char *word, char ***rest,
                         struct ferry_error *error)
{
    struct ferry_nearest nearest = {.typed = word};

    for (const char *letter = word; *letter; letter++) {
        const struct ferry_option *option =
            find_option(arguments->command, NULL, *letter, &nearest);
        if (!option && nearest.best)
            return ferry_fail(error, -EINVAL, "unknown option -%.80s; did you mean --%s?", word,
                              nearest.best);
        if (!option)
            return ferry_fail(error, -EINVAL, "unknown option -%.80s", word);
        if (option->kind != FERRY_OPTION_FLAG)
            return add_argument(arguments, option, letter[1] ? letter + 1 : take_value(rest),
                                error);
        add_argument(arguments, option, NULL, error);
    }
    return 0;
}

static bool is_own_word(const struct ferry_cli_command *command, const char *word)
{
    char name[64];
    struct ferry_nearest nearest = {.typed = name};

    if (strncmp(word, "--", 2) != 0)
        return false;
    snprintf(name, sizeof(name), "%.*s", (int)strcspn(word + 2, "="), word + 2);
    return !word[2] || find_option(command, name, 0, &nearest);
}

static int parse(struct ferry_arguments *arguments, char **rest, struct ferry_error *error)
{
    bool options_ended = false;
    int status = 0;

    while (*rest && !status) {
        char *word = *rest++;
        options_ended |= arguments->command->passes_on && !is_own_word(arguments->command, word);
        options_ended |= arguments->command->runs_command && arguments->operand_count;
        if (options_ended || word[0] != '-' || !word[1])
            arguments->operands[arguments->operand_count++] = word;
        else if (strcmp(word, "--") == 0)
            options_ended = true;
        else if (word[1] == '-')
            status = parse_long(arguments, word + 2, &rest, error);
        else
            status = parse_letters(arguments, word + 1, &rest, error);
    }
    return status;
}

static int check_operands(const struct ferry_arguments *arguments, struct ferry_error *error)
{
    const struct ferry_cli_command *command = arguments->command;

    if (arguments->operand_count < command->operands_least)
        return ferry_fail(error, -EINVAL, "expected %s", command->operands);
    if (arguments->operand_count > command->operands_most)
        return ferry_fail(error, -EINVAL, "unexpected argument '%.200s'",
                          arguments->operands[command->operands_most]);
    return 0;
}

static enum ferry_exit parse_and_run(struct ferry_arguments *arguments, char **argv)
{
    struct ferry_error error;
    const int status = parse(arguments, argv + 1, &error);

    const bool man = ferry_argument_given(arguments, "help-man");
    if (!status && (man || ferry_argument_given(arguments, "help"))) {
        struct ferry_page page = {.format = man ? FERRY_PAGE_MAN : FERRY_PAGE_TEXT};
        ferry_manual_command(&page, arguments->command);
        ferry_page_print(&page);
        return FERRY_EXIT_PASS;
    }
    if (!status && ferry_argument_given(arguments, "version")) {
        const char *name = arguments->command->name;
        printf("%.*s %s (build %s)\n", (int)strcspn(name, " "), name, ferry_build_version,
               ferry_build_id);
        return FERRY_EXIT_PASS;
    }
    if (status || check_operands(arguments, &error))
        return ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT, "%s\nTry '%s --help'.",
                                  error.message, arguments->command->name);
    return arguments->command->run(arguments);
}

enum ferry_exit ferry_command_main(const struct ferry_cli_command *command, int argc, char **argv)
{
    struct ferry_arguments arguments = {.command = command};
    enum ferry_exit status = FERRY_EXIT_UNAVAILABLE;
    size_t letters = 1;

    /* Every letter could be a flag. */
    for (int i = 1; i < argc; i++)
        letters += strlen(argv[i]);
    arguments.given = calloc(letters, sizeof(*arguments.given));
    arguments.operands = calloc((size_t)argc + 1, sizeof(*arguments.operands));
    if (arguments.given && arguments.operands)
        status = parse_and_run(&arguments, argv);
    else
        ferry_command_fail(&arguments, status, "out of memory");

    if (fflush(stdout) != 0 || ferror(stdout)) {
        ferry_command_fail(&arguments, status, "cannot write the output: %s", strerror(errno));
        status = status == FERRY_EXIT_PASS ? FERRY_EXIT_BAD_INPUT : status;
    }
    free(arguments.given);
    free(arguments.operands);
    return status;
}
