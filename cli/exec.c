/* ferry exec */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "cli/commands.h"
#include "harness/output/json.h"
#include "harness/scenario_keys.h"
#include "os/file.h"
#include "os/memory.h"
#include "tools/exec/exec.h"

enum {
    FORMAT = 1,
    DEFAULT_SEED = 1,
};

/* What came of all the runs. */
struct tally {
    struct ferry_exec_outcome shown; /* The first finding; else the first failure; else the last. */
    uint64_t seed;                   /* Of that run. */
    uint64_t runs;
    uint64_t findings;
    uint64_t recurrences; /* Findings of the same rule, at the same place, as the first. */
    uint64_t failures;    /* Runs with no finding, in which the command failed. */
    json_t *seeds;        /* Of the findings. */
};

static int set_fault(const char *assignment, struct ferry_faults *faults, struct ferry_error *error)
{
    static const char section[] = "faults.";
    static const char *const keys[] = {"delay",        "post_fail",          "datagram_loss",
                                       "link_breaks",  "datagram_duplicate", "registration_fail",
                                       "device_losses"};
    const char *value = strchr(assignment, '=');
    char name[FERRY_NAME_SIZE];
    struct ferry_nearest nearest = {.typed = name};

    if (!value || strncasecmp(assignment, section, strlen(section)) != 0)
        return ferry_fail(error, -EINVAL, "expected faults.KEY=VALUE");
    assignment += strlen(section);
    snprintf(name, sizeof(name), "%.*s", (int)strcspn(assignment, " ="), assignment);
    for (size_t i = 0; i < FERRY_COUNT_OF(keys); i++) {
        if (strcasecmp(name, keys[i]) == 0)
            return ferry_field_parse(
                ferry_field_find(ferry_section_keys(FERRY_SECTION_FAULTS), keys[i], NULL),
                value + 1, faults, error);
        ferry_nearest_offer(&nearest, keys[i]);
    }
    ferry_nearest_fail(&nearest, "fault", "`ferry exec --help` lists those of an adapter", error);
    return -EINVAL;
}

static int allow_rule(const char *rule, struct ferry_text *allowed, struct ferry_error *error)
{
    struct ferry_text known = {0};

    for (size_t i = 0; ferry_exec_rules[i]; i++) {
        if (strcasecmp(rule, ferry_exec_rules[i]) == 0) {
            ferry_text_printf(allowed, "%s,", rule);
            ferry_text_free(&known);
            return 0;
        }
        ferry_text_printf(&known, "%s'%s'", i ? ", " : "", ferry_exec_rules[i]);
    }
    ferry_fail(error, -EINVAL, "the rules are %s", ferry_text_string(&known));
    ferry_text_free(&known);
    return -EINVAL;
}

static int choose_profile(const struct ferry_arguments *arguments,
                          struct ferry_hca_profile *profile, struct ferry_error *error)
{
    const struct ferry_hca_profile *strict = ferry_hca_profile_find("strict");
    const char *name = ferry_argument_text(arguments, "profile");
    const struct ferry_hca_profile *found = name ? ferry_hca_profile_find(name) : strict;

    if (!found)
        return ferry_fail(error, -EINVAL,
                          "--profile %.80s: expected strict, mlx4, mlx5, qib or roce", name);
    *profile = *found;
    if (!ferry_argument_given(arguments, "tail-first"))
        return 0;
    profile->habits |= FERRY_HCA_TAIL_FIRST;
    return found == strict ? 0
                           : ferry_fail(error, -EINVAL, "--tail-first goes with --profile strict");
}

static int read_options(const struct ferry_arguments *arguments, struct ferry_exec_options *options,
                        struct ferry_text *allowed, struct ferry_error *error)
{
    const char *out = ferry_argument_text(arguments, "out");

    *options = (struct ferry_exec_options){
        .command = arguments->operands,
        .adapters = (uint32_t)ferry_argument_number(arguments, "adapters", 1),
        .seed = ferry_argument_number(arguments, "seed", DEFAULT_SEED),
        .timeout_ns = ferry_argument_number(arguments, "timeout", 0),
        .all_leaks = ferry_argument_given(arguments, "all-leaks")};
    for (uint32_t i = 0; i < arguments->given_count; i++) {
        const char *name = arguments->given[i].option->name;
        const char *text = arguments->given[i].text;

        if ((strcmp(name, "set") == 0 && set_fault(text, &options->faults, error)) ||
            (strcmp(name, "allow") == 0 && allow_rule(text, allowed, error)))
            return ferry_fail_within(error, -EINVAL, "--%s %.80s", name, text);
    }
    options->allowed = ferry_text_string(allowed);
    if (out && ferry_file_check_writable(out, error))
        return ferry_fail_within(error, -EINVAL, "--out");
    return choose_profile(arguments, &options->profile, error);
}

static bool found(const struct ferry_exec_outcome *outcome)
{
    return outcome->finding.kind != FERRY_FINDING_NONE;
}

static void count_run(struct tally *tally, const struct ferry_exec_outcome *outcome, uint64_t seed)
{
    if (found(outcome) ? !tally->findings : !tally->findings && !tally->failures) {
        tally->shown = *outcome;
        tally->seed = seed;
    }
    tally->runs++;
    tally->failures += !found(outcome) && outcome->status;
    if (!found(outcome))
        return;
    tally->findings++;
    tally->recurrences += strcmp(outcome->finding.checker, tally->shown.finding.checker) == 0 &&
                          strcmp(outcome->place, tally->shown.place) == 0;
    json_array_append_new(tally->seeds, ferry_json_number(seed));
}

static void note_unstruck(const char *key, uint32_t asked, uint32_t struck)
{
    if (struck < asked)
        fprintf(stderr,
                "ferry exec: note: only %u of %u %s struck: too little was posted for the rest\n",
                struck, asked, key);
}

static void summarise(const struct tally *tally)
{
    const struct ferry_exec_outcome *shown = &tally->shown;

    if (tally->runs > 1)
        fprintf(stderr,
                "ferry exec: %" PRIu64 " runs: %" PRIu64 " with a finding, and %" PRIu64
                " more in which the command failed\n",
                tally->runs, tally->findings, tally->failures);
    if (tally->runs > 1 && found(shown))
        fprintf(stderr, "ferry exec: the first (%s) came in %" PRIu64 " of %" PRIu64 " runs\n",
                shown->finding.checker, tally->recurrences, tally->runs);
    if (found(shown) || (tally->runs > 1 && tally->failures))
        fprintf(stderr,
                "ferry exec: --seed %" PRIu64 " makes the same decisions again, but real processes "
                "do not interleave the same way twice\n",
                tally->seed);
}

static json_t *describe_finding(const struct ferry_exec_outcome *outcome)
{
    json_t *finding = json_pack(
        "{s:s, s:s, s:o}", "kind", ferry_finding_kind_names[outcome->finding.kind], "rule",
        outcome->finding.checker, "message", ferry_json_string(outcome->finding.message));

    if (outcome->pid)
        json_object_update_new(finding, json_pack("{s:o, s:i, s:o, s:o}", "process",
                                                  ferry_json_string(outcome->program), "pid",
                                                  (int)outcome->pid, "call",
                                                  ferry_json_string(outcome->call), "place",
                                                  ferry_json_string(outcome->place)));
    return finding;
}

static int write_result(const char *path, const struct ferry_exec_options *options,
                        const struct tally *tally, struct ferry_error *error)
{
    const struct ferry_exec_outcome *shown = &tally->shown;
    struct ferry_text text = {0};
    /* clang-format off */
    json_t *result = json_pack(
        "{s:i, s:s, s:o, s:o, s:s, s:i, s:i, s:o, s:{s:i, s:i}, s:o, s:o, s:o, s:O}",
        "format", FORMAT,
        "verdict", found(shown) ? "finding" : "pass",
        "seed", ferry_json_number(tally->seed),
        "finding", found(shown) ? describe_finding(shown) : json_null(),
        "profile", options->profile.name,
        "status", shown->status,
        "processes", (int)shown->processes,
        "posted", ferry_json_number(shown->posted),
        "struck", "link_breaks", (int)shown->struck.link_breaks,
                  "device_losses", (int)shown->struck.device_losses,
        "runs", ferry_json_number(tally->runs),
        "recurrences", ferry_json_number(tally->recurrences),
        "failures", ferry_json_number(tally->failures),
        "finding_seeds", tally->seeds);
    /* clang-format on */

    text.failed |= ferry_json_write(result, &text) != 0;

    const int status = ferry_file_write(path, &text, error);
    ferry_text_free(&text);
    return status;
}

static enum ferry_exit run_seeds(const struct ferry_arguments *arguments,
                                 struct ferry_exec_options *options, struct tally *tally)
{
    const uint64_t runs = ferry_argument_number(arguments, "runs", 1);
    const char *out = ferry_argument_text(arguments, "out");
    struct ferry_exec_outcome outcome = {.pid = 0};
    struct ferry_error error;

    for (; tally->runs < runs && !outcome.interrupted; options->seed++) {
        const int status = ferry_exec_run(options, &outcome, &error);

        if (status)
            return ferry_command_fail(
                arguments, status == -ENOEXEC ? FERRY_EXIT_BAD_INPUT : FERRY_EXIT_UNAVAILABLE, "%s",
                error.message);
        note_unstruck("link_breaks", options->faults.link_breaks, outcome.struck.link_breaks);
        note_unstruck("device_losses", options->faults.device_losses, outcome.struck.device_losses);
        count_run(tally, &outcome, options->seed);
    }
    summarise(tally);
    if (out && write_result(out, options, tally, &error))
        return ferry_command_fail(arguments,
                                  tally->findings ? FERRY_EXIT_FINDING : FERRY_EXIT_BAD_INPUT, "%s",
                                  error.message);
    return tally->findings ? FERRY_EXIT_FINDING : (enum ferry_exit)tally->shown.status;
}

static enum ferry_exit run(const struct ferry_arguments *arguments)
{
    struct tally tally = {.seeds = json_array()};
    struct ferry_exec_options options;
    struct ferry_text allowed = {0};
    struct ferry_error error;
    const enum ferry_exit status =
        read_options(arguments, &options, &allowed, &error)
            ? ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT, "%s", error.message)
            : run_seeds(arguments, &options, &tally);

    json_decref(tally.seeds);
    ferry_text_free(&allowed);
    return status;
}

static const struct ferry_option options[] = {
    {.name = "profile",
     .value = "NAME",
     .kind = FERRY_OPTION_TEXT,
     .help = "the kind of adapter: strict (the default), mlx4, mlx5, qib or roce"},
    {.name = "adapters",
     .value = "N",
     .kind = FERRY_OPTION_COUNT,
     .least = 1,
     .most = FERRY_EXEC_ADAPTERS_MAX,
     .help = "how many, all on one switch; 1 by default"},
    {.name = "seed", .value = "N", .kind = FERRY_OPTION_COUNT, .help = "1 by default"},
    {.name = "runs",
     .value = "N",
     .kind = FERRY_OPTION_COUNT,
     .least = 1,
     .help = "run it with N seeds in turn, and say how often a finding recurs"},
    {.name = "timeout",
     .value = "TIME",
     .kind = FERRY_OPTION_DURATION,
     .least = 1,
     .help = "a run that takes longer is killed, and is a finding"},
    {.name = "set",
     .value = "faults.KEY=VALUE",
     .kind = FERRY_OPTION_LIST,
     .help = "inject a fault; may be repeated"},
    {.name = "tail-first", .help = "let the end of a write land before its start"},
    {.name = "allow",
     .value = "RULE",
     .kind = FERRY_OPTION_LIST,
     .help = "breaking this rule is only an error, not a finding; may be repeated"},
    {.name = "all-leaks",
     .help = "any object that is not destroyed by a close or an exit is a finding"},
    {.name = "out", .value = "FILE", .kind = FERRY_OPTION_TEXT, .help = "write the result as JSON"},
    {0},
};

const struct ferry_cli_command ferry_exec_command = {
    .name = "ferry exec",
    .operands = "-- COMMAND...",
    .summary = "run any verbs program on a simulated adapter",
    .description =
        "Runs a command, and all that it starts, with a libibverbs and a librdmacm that lead to "
        "simulated adapters. It needs no root, kernel module or hardware. Misuse of verbs is a "
        "finding, which names the rule, the process, the call and its place. The exit status is 1 "
        "for a finding, and otherwise the command's.\n"
        "A seed gives the same decision for the same operation, but real processes do not "
        "interleave the same way twice.\n"
        "The faults are the chances delay, post_fail, registration_fail, datagram_loss and "
        "datagram_duplicate, and the counts link_breaks and device_losses.",
    .examples =
        "ferry exec -- ibv_devinfo\n"
        "ferry exec --profile mlx5 -- sh -c 'ib_write_bw & sleep 1; ib_write_bw localhost'\n"
        "ferry exec --runs 20 --timeout 60s --set faults.delay=5% -- ctest",
    .options = options,
    .runs_command = true,
    .operands_least = 1,
    .operands_most = FERRY_OPERANDS_ANY,
    .run = run,
};
