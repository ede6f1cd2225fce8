#include "cli/validate_mpi.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/clock.h"
#include "os/memory.h"
#include "tools/mpirun/trial.h"
#include "tools/validate/control.h"
#include "tools/validate/launcher.h"

#define PATIENCE_NS (600 * FERRY_SECOND)

enum {
    RANKS_DEFAULT = 4
};

static bool is_listed(const char *word, const char *const *list)
{
    while (*list && strcmp(*list, word) != 0)
        list++;
    return *list != NULL;
}

static enum ferry_exit check_options(const struct ferry_arguments *arguments, bool launched)
{
    static const char *const usable[] = {"mpi",      "ranks", "launcher", "use-ferryd",
                                         "patience", "set",   "meet",     "only",
                                         "config",   "json",  NULL};
    static const char *const parts[] = {"sizes",    "unexpected", "remapped", "collectives",
                                        "alltoall", "one-sided",  NULL};
    const char *only = ferry_argument_text(arguments, "only");

    for (uint32_t i = 0; i < arguments->given_count; i++) {
        const struct ferry_argument *given = &arguments->given[i];

        if (given->option->kind != FERRY_OPTION_SETTING && !is_listed(given->option->name, usable))
            return ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT,
                                      "--%s does not go with --mpi", given->option->name);
    }
    if (only && !is_listed(only, parts))
        return ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT,
                                  "with --mpi, --only takes one of sizes, unexpected, remapped, "
                                  "collectives, alltoall and one-sided");
    if ((arguments->operand_count > 0) + ferry_argument_given(arguments, "ranks") + launched > 1)
        return ferry_command_fail(
            arguments, FERRY_EXIT_BAD_INPUT,
            "give --ranks, or the launcher's arguments, or run under a launcher");
    return FERRY_EXIT_PASS;
}

static void print_json(enum ferry_exit status, const struct ferry_mpi_outcome *outcome,
                       const struct ferry_error *error)
{
    const char *verdict = status == FERRY_EXIT_FINDING ? "finding" : "untested";
    struct ferry_text reason = {0};

    ferry_text_add_utf8(&reason, error->message);
    json_t *object = json_pack("{si ss ss*}", "format", 1, "verdict", status ? verdict : "pass",
                               "reason", status ? ferry_text_string(&reason) : NULL);
    if (outcome->bus[0])
        json_object_update_new(object,
                               json_pack("{ss ss sI}", "fabric", outcome->fabric, "bus",
                                         outcome->bus, "bytes", (json_int_t)outcome->bytes));
    json_dumpf(object, stdout, 0);
    putchar('\n');
    json_decref(object);
    ferry_text_free(&reason);
}

static void print_pass(const struct ferry_mpi_outcome *outcome)
{
    printf("pass: every byte arrived through ferry, under %s\n", outcome->mpi.version);
    if (outcome->bus[0])
        printf("two ferryds on this machine delivered %" PRIu64 " bytes; fabric %s, bus %s\n",
               outcome->bytes, outcome->fabric, outcome->bus);
}

enum ferry_exit ferry_validate_mpi(const struct ferry_arguments *arguments,
                                   const struct ferry_settings *settings)
{
    const char *launcher = ferry_argument_text(arguments, "launcher");
    const char *shared = ferry_argument_text(arguments, "meet");
    const char *temporary = getenv("TMPDIR");
    struct ferry_mpi_trial trial = {
        .settings = settings,
        .launcher = launcher ? launcher : "mpirun",
        .ranks = (uint32_t)ferry_argument_number(arguments, "ranks", RANKS_DEFAULT),
        .directory = temporary && temporary[0] ? temporary : "/tmp",
        .interruption = &ferry_interruption,
        .part = ferry_argument_text(arguments, "only"),
        .patience_ns = ferry_argument_number(arguments, "patience", PATIENCE_NS),
    };
    char count[16];
    char *on_this_machine[] = {"-n", count, NULL};
    struct ferry_mpi_outcome outcome;
    struct ferry_error error;
    struct ferry_seat seat;
    /* It is an error that there are more processes than a cluster may have nodes. */
    const bool launched =
        ferry_seat_find(NULL, &seat, NULL) < 0 || strcmp(seat.launcher, "none") != 0;
    enum ferry_exit status = check_options(arguments, launched);

    if (status != FERRY_EXIT_PASS)
        return status;
    if (launched) {
        ferry_mpi_trial_join(&trial, &error);
        return ferry_command_fail(arguments, FERRY_EXIT_UNAVAILABLE, "%s", error.message);
    }
    snprintf(count, sizeof(count), "%u", trial.ranks);
    if (arguments->operand_count > 0) {
        trial.arguments = arguments->operands;
        trial.directory = shared ? shared : ".";
    } else if (ferry_argument_given(arguments, "use-ferryd")) {
        trial.arguments = on_this_machine;
    }
    ferry_catch_interruptions();
    status = ferry_mpi_trial_run(&trial, &outcome, &error);
    if (ferry_argument_given(arguments, "json"))
        print_json(status, &outcome, &error);
    else if (status == FERRY_EXIT_PASS)
        print_pass(&outcome);
    else if (status == FERRY_EXIT_FINDING)
        printf("finding: %s\n", error.message);
    return status <= FERRY_EXIT_FINDING
               ? status
               : ferry_command_fail(arguments, status, "%s", error.message);
}
