/* ferry shrink */
#include <inttypes.h>
#include <stdio.h>

#include "cli/commands.h"
#include "cli/hunt.h"
#include "cli/inputs.h"
#include "harness/output/json.h"
#include "os/file.h"
#include "tools/run/finding.h"
#include "tools/shrink/shrink.h"

struct job {
    const struct ferry_arguments *arguments;
    const char *path; /* To write; NULL for standard output. */
    struct ferry_chosen_runner chosen;
    struct ferry_scenario scenario;
    struct ferry_shrink_outcome outcome;
    uint64_t ops_before;
    uint64_t wall_ns;
};

static int print_json(const struct job *job, const char *text)
{
    const struct ferry_scenario *scenario = &job->scenario;

    return ferry_json_print(json_pack(
        "{s:i, s:s, s:o, s:o, s:o, s:o, s:o, s:i, s:i, s:o, s:o, s:b, s:o}", "format", 1, "kind",
        ferry_finding_kind_names[scenario->finding.kind], "checker",
        ferry_json_string(scenario->finding.checker), "seed", ferry_json_number(scenario->run.seed),
        "file", job->path ? ferry_json_string(job->path) : json_null(), "ops",
        ferry_json_number(ferry_finding_operations(scenario)), "ops_before",
        ferry_json_number(job->ops_before), "ranks", (int)ferry_scenario_ranks(scenario),
        "departures", (int)scenario->order_count, "runs", ferry_json_number(job->outcome.runs),
        "wall_s", ferry_json_seconds(job->wall_ns), "complete", job->outcome.complete, "scenario",
        ferry_json_string(text)));
}

static enum ferry_exit deliver(const struct job *job)
{
    const struct ferry_scenario *scenario = &job->scenario;
    const char *explanation = ferry_text_string(&job->outcome.explanation);
    const struct ferry_runner *runner = &job->chosen.runner;
    struct ferry_text text = {0};
    struct ferry_error error = {"out of memory"};

    ferry_finding_write(scenario, explanation, job->path ? job->path : "THIS-FILE", runner, &text);
    bool failed = job->path ? ferry_file_write(job->path, &text, &error) != 0 : text.failed;
    if (!failed && ferry_argument_given(job->arguments, "json")) {
        failed = print_json(job, ferry_text_string(&text)) != 0;
    } else if (!failed) {
        if (job->path) {
            ferry_text_clear(&text);
            ferry_finding_tell(&text, &scenario->finding, explanation, job->path, runner);
        }
        printf("%sShrunk from %" PRIu64 " operations to %" PRIu64 " in %" PRIu64 " runs%s.\n\n%s",
               job->path ? "" : "; ", job->ops_before, ferry_finding_operations(scenario),
               job->outcome.runs,
               job->outcome.complete ? "" : "; more --time may shrink it further",
               ferry_text_string(&text));
    }
    ferry_text_free(&text);
    return failed ? ferry_command_fail(job->arguments, FERRY_EXIT_BAD_INPUT, "%s", error.message)
                  : FERRY_EXIT_PASS;
}

static enum ferry_exit shrink(struct job *job)
{
    const struct ferry_arguments *arguments = job->arguments;
    const enum ferry_finding_kind kind = job->scenario.finding.kind;
    const struct ferry_shrink_options options = {
        .runner = &job->chosen.runner,
        .time_ns = ferry_argument_number(arguments, "time", FERRY_SHRINK_DEFAULT_NS),
        .interrupted = ferry_catch_interrupts(),
    };
    const uint64_t started_ns = ferry_clock_ns();
    struct ferry_error error;

    if (job->path && ferry_file_check_writable(job->path, &error))
        return ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT, "--out: %s", error.message);
    job->ops_before = ferry_finding_operations(&job->scenario);
    if (ferry_shrink(&job->scenario, &options, &job->outcome, &error))
        return ferry_command_fail(arguments, FERRY_EXIT_UNAVAILABLE, "%s", error.message);
    job->wall_ns = ferry_clock_ns() - started_ns;
    if (job->outcome.repeated)
        return deliver(job);
    return ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT,
                              "%s: nothing to shrink: this build gives no %s%sfinding with it",
                              arguments->operands[0], kind ? ferry_finding_kind_names[kind] : "",
                              kind ? " " : "");
}

static enum ferry_exit run(const struct ferry_arguments *arguments)
{
    struct job job = {.arguments = arguments, .path = ferry_argument_text(arguments, "out")};
    enum ferry_exit status =
        ferry_load_scenario(arguments, arguments->operands[0], &job.scenario, &job.chosen.settings);

    if (status != FERRY_EXIT_PASS)
        return status;
    job.scenario.run.seed = ferry_argument_number(arguments, "seed", job.scenario.run.seed);
    ferry_choose_runner(arguments, &job.chosen);
    status = shrink(&job);
    ferry_text_free(&job.outcome.explanation);
    ferry_text_free(&job.chosen.flags);
    ferry_scenario_free(&job.scenario);
    return status;
}

static const struct ferry_option options[] = {
    {.name = "out",
     .value = "FILE",
     .kind = FERRY_OPTION_TEXT,
     .letter = 'o',
     .help = "write the scenario here, and not to standard output"},
    {.name = "time",
     .value = "TIME",
     .kind = FERRY_OPTION_DURATION,
     .least = FERRY_MILLISECOND,
     .most = 86400 * FERRY_SECOND,
     .help = "settle for what it has after this much processor time (8s)"},
    {.name = "seed",
     .value = "N",
     .kind = FERRY_OPTION_COUNT,
     .help = "in place of the scenario's"},
    FERRY_SET_KEY_OPTION,
    FERRY_BACKEND_OPTIONS,
    FERRY_JSON_OPTION,
    {0},
};

const struct ferry_cli_command ferry_shrink_command = {
    .name = "ferry shrink",
    .operands = "FINDING",
    .summary = "make a failing scenario as small as it can",
    .description =
        "Writes the smallest scenario that it can find with the same finding: fewer ranks, "
        "operations and faults, simpler sizes, and only the departures from in-order scheduling "
        "that matter. Any scenario that fails will do; one that passes is bad input. It exits 0 "
        "once the result is written.\n"
        "Shrinking happens in the simulator. With a real fabric, the result is taken only if it "
        "fails there too.",
    .examples = "ferry shrink finding.ini --out small.ini\n"
                "ferry shrink scenarios/incast.ini --seed 812 --time 1m > small.ini",
    .options = options,
    .operands_least = 1,
    .operands_most = 1,
    .run = run,
};
