/* ferry run */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/progress_line.h"
#include "harness/judge.h"
#include "harness/output/verdict.h"
#include "harness/scenario_file.h"
#include "os/build.h"
#include "os/clock.h"
#include "os/file.h"
#include "os/memory.h"
#include "settings/table.h"
#include "sim/sim.h"
#include "tools/report/report.h"
#include "tools/run/aim.h"
#include "tools/run/replay.h"
#include "tools/run/trial.h"

static bool changes_the_run(const struct ferry_option *option)
{
    return option->kind == FERRY_OPTION_SETTING || strcmp(option->name, "set") == 0 ||
           strcmp(option->name, "config") == 0;
}

static void describe_replay(const struct ferry_arguments *arguments,
                            const struct ferry_scenario *scenario,
                            const struct ferry_settings *settings, struct ferry_text *replay)
{
    const struct ferry_field_table table = ferry_settings_table();
    const char *path = arguments->operands[0];
    struct ferry_text word = {0};

    ferry_text_add(replay, path[0] == '-' ? "ferry run ./" : "ferry run ");
    ferry_text_add_shell_word(replay, path);
    ferry_text_printf(replay, " --seed %" PRIu64, scenario->run.seed);
    for (uint32_t i = 0; i < arguments->given_count; i++) {
        if (!changes_the_run(arguments->given[i].option))
            continue;
        ferry_text_printf(replay, " --%s ", arguments->given[i].option->name);
        ferry_text_add_shell_word(replay, arguments->given[i].text);
    }
    for (size_t i = 0; i < table.count; i++) {
        if (settings->origins[i].source != FERRY_FROM_ENVIRONMENT)
            continue;
        ferry_text_clear(&word);
        ferry_text_printf(&word, "%s=", table.fields[i].name);
        ferry_field_format(&table.fields[i], settings, &word);
        ferry_text_add(replay, " --set ");
        ferry_text_add_shell_word(replay, ferry_text_string(&word));
    }
    ferry_text_free(&word);
}

/* Replaces `recording`, if the options need one. */
static int simulate(const struct ferry_arguments *arguments, const struct ferry_scenario *scenario,
                    struct ferry_recording **recording, struct ferry_progress *progress,
                    struct ferry_result *result)
{
    const bool traced = ferry_argument_given(arguments, "trace");
    struct ferry_sim_options options = {.catch_signals = true, .progress = progress};

    if (traced || ferry_argument_given(arguments, "report")) {
        ferry_recording_close(*recording);
        *recording = ferry_recording_open(traced);
        if (!*recording)
            return -ENOMEM;
        options.observer = &(*recording)->observer;
    }
    return ferry_sim_run(scenario, &options, result);
}

static int execute(const struct ferry_arguments *arguments, struct ferry_scenario *scenario,
                   const struct ferry_settings *settings, struct ferry_recording **recording,
                   struct ferry_progress *progress, struct ferry_result *result,
                   struct ferry_error *error)
{
    if (settings->fabric != FERRY_USE_SIM)
        return ferry_replay_launch(settings, scenario, progress, result, error);

    int status = simulate(arguments, scenario, recording, progress, result);
    if (!status && ferry_result_passed(result) && scenario->finding.kind == FERRY_FINDING_NONE &&
        ferry_aim_faults(scenario, result))
        status = simulate(arguments, scenario, recording, progress, result);
    if (!status && ferry_result_passed(result))
        ferry_replay_judge(scenario, result);
    ferry_sim_release();
    if (status == -ENOSPC)
        return ferry_fail(error, -EINVAL, "the [device] is too small for a core to run on");
    if (status == -ENOSYS)
        return ferry_fail(error, status, FERRY_NO_PROFILES);
    return status ? ferry_fail(error, status, "the simulator ran out of memory") : 0;
}

static int print(const struct ferry_arguments *arguments, const struct ferry_result *result,
                 const char *replay, struct ferry_error *error)
{
    struct ferry_text text = {0};
    bool failed = false;

    if (ferry_argument_given(arguments, "json"))
        failed = ferry_json_write(ferry_verdict_json(result, arguments->operands[0], replay),
                                  &text) != 0;
    else
        ferry_verdict_text(result, arguments->operands[0], replay, &text);
    failed = failed || text.failed;
    fputs(ferry_text_string(&text), stdout);
    fflush(stdout);
    ferry_text_free(&text);
    return failed ? ferry_fail(error, -ENOMEM, "out of memory") : 0;
}

static int write_files(const struct ferry_arguments *arguments, struct ferry_scenario *scenario,
                       const struct ferry_result *result, const char *replay,
                       struct ferry_error *error)
{
    const char *junit_path = ferry_argument_text(arguments, "junit");
    const char *save_path = ferry_argument_text(arguments, "save");
    int status = 0;

    if (save_path) {
        ferry_scenario_set_finding(scenario, &result->finding);
        status = ferry_scenario_save(scenario, save_path, error);
    }
    if (junit_path && !status) {
        struct ferry_junit junit = {.name = "ferry run"};
        ferry_junit_add_property(&junit, "build", ferry_build_id);
        ferry_verdict_junit(result, arguments->operands[0], replay, &junit);
        status = ferry_junit_save(&junit, junit_path, error);
    }
    return status;
}

static int write_story(const struct ferry_arguments *arguments, const struct ferry_run_story *story,
                       struct ferry_error *error)
{
    const char *report_path = ferry_argument_text(arguments, "report");
    const char *trace_path = ferry_argument_text(arguments, "trace");
    struct ferry_text note = {0};
    const int status = report_path ? ferry_report_run(story, report_path, error) : 0;

    if (status || !trace_path)
        return status;
    if (!story->recording)
        ferry_text_add(&note, "on a real fabric, a trace holds only the run as a whole\n");
    else if (story->recording->all.count > FERRY_TRACE_STEPS)
        ferry_text_printf(&note, "the trace holds the last %d of %" PRIu64 " steps\n",
                          FERRY_TRACE_STEPS, story->recording->all.count);
    ferry_command_note(arguments, &note);
    ferry_text_free(&note);
    return ferry_report_trace(story, trace_path, error);
}

static enum ferry_exit run_scenario(const struct ferry_arguments *arguments,
                                    struct ferry_scenario *scenario,
                                    const struct ferry_settings *settings,
                                    struct ferry_recording **recording, struct ferry_result *result)
{
    const uint64_t started_ns = ferry_clock_ns();
    struct ferry_text replay = {0};
    struct ferry_progress_line line;
    struct ferry_error error;

    const int status = execute(arguments, scenario, settings, recording,
                               ferry_progress_line_open(&line), result, &error);
    /* The simulator is always there: what it cannot run is the scenario's fault. */
    const bool simulated = settings->fabric == FERRY_USE_SIM && status != -ENOSYS;

    ferry_progress_line_close(&line);
    if (status)
        return ferry_command_fail(arguments,
                                  simulated ? FERRY_EXIT_BAD_INPUT : FERRY_EXIT_UNAVAILABLE, "%s",
                                  error.message);
    ferry_judge_run(scenario, result);
    /* --save makes it a finding or not by this run. */
    const bool blames_input = simulated && scenario->finding.kind == FERRY_FINDING_NONE;
    result->seed = scenario->run.seed;
    if (!result->wall_ns)
        result->wall_ns = ferry_clock_ns() - started_ns;

    describe_replay(arguments, scenario, settings, &replay);
    const struct ferry_run_story story = {arguments->operands[0], ferry_text_string(&replay),
                                          scenario, result, *recording};
    const bool unwritten =
        print(arguments, result, ferry_text_string(&replay), &error) ||
        write_files(arguments, scenario, result, ferry_text_string(&replay), &error) ||
        write_story(arguments, &story, &error);
    ferry_text_free(&replay);
    if (unwritten)
        ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT, "%s", error.message);
    if (!ferry_result_passed(result))
        return FERRY_EXIT_FINDING;
    if (result->untested[0])
        return blames_input ? FERRY_EXIT_BAD_INPUT : FERRY_EXIT_UNAVAILABLE;
    return unwritten ? FERRY_EXIT_BAD_INPUT : FERRY_EXIT_PASS;
}

static enum ferry_exit check_outputs(const struct ferry_arguments *arguments)
{
    const size_t inputs = 2;
    const struct ferry_named_file files[] = {
        {"the scenario", arguments->operands[0]},
        {"the settings", ferry_argument_text(arguments, "config")},
        {"--junit", ferry_argument_text(arguments, "junit")},
        {"--save", ferry_argument_text(arguments, "save")},
        {"--trace", ferry_argument_text(arguments, "trace")},
        {"--report", ferry_argument_text(arguments, "report")},
    };
    struct ferry_error error;

    if (ferry_files_check_apart(files, FERRY_COUNT_OF(files), &error))
        return ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT, "%s", error.message);
    for (size_t i = inputs; i < FERRY_COUNT_OF(files); i++) {
        if (files[i].path && ferry_file_check_writable(files[i].path, &error))
            return ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT, "%s: %s", files[i].name,
                                      error.message);
    }
    return FERRY_EXIT_PASS;
}

static enum ferry_exit run(const struct ferry_arguments *arguments)
{
    struct ferry_scenario scenario;
    struct ferry_settings settings;
    struct ferry_result result = {.seed = 0};
    struct ferry_recording *recording = NULL;

    enum ferry_exit status =
        ferry_load_scenario(arguments, arguments->operands[0], &scenario, &settings);
    if (status != FERRY_EXIT_PASS)
        return status;
    scenario.run.seed = ferry_argument_number(arguments, "seed", scenario.run.seed);
    status = check_outputs(arguments);
    if (status == FERRY_EXIT_PASS)
        status = run_scenario(arguments, &scenario, &settings, &recording, &result);
    ferry_recording_close(recording);
    ferry_result_free(&result);
    ferry_scenario_free(&scenario);
    return status;
}

static const struct ferry_option options[] = {
    FERRY_BACKEND_OPTIONS,
    {.name = "seed",
     .value = "N",
     .kind = FERRY_OPTION_COUNT,
     .help = "in place of the scenario's"},
    FERRY_SET_KEY_OPTION,
    FERRY_CONFIG_OPTION,
    FERRY_JSON_OPTION,
    {.name = "junit", .value = "FILE", .kind = FERRY_OPTION_TEXT, .help = "write JUnit XML"},
    {.name = "trace",
     .value = "FILE",
     .kind = FERRY_OPTION_TEXT,
     .help = "write a Chrome trace, for Perfetto"},
    {.name = "report",
     .value = "FILE",
     .kind = FERRY_OPTION_TEXT,
     .help = "write one self-contained HTML page"},
    {.name = "save",
     .value = "FILE",
     .kind = FERRY_OPTION_TEXT,
     .help = "write the scenario as it ran, with every setting and any finding"},
    {0},
};

const struct ferry_cli_command ferry_run_command = {
    .name = "ferry run",
    .operands = "SCENARIO",
    .summary = "run a scenario, or replay a finding",
    .description =
        "Runs a scenario, or replays a finding, and checks every byte and completion. It runs in "
        "the "
        "simulator, where the same seed gives the same run, unless a real fabric is asked for: "
        "then each "
        "proxy and rank is a process of this machine.\n"
        "A run that finds nothing, but did not do what the scenario asks for, is untested and "
        "not a pass: it exits 2, or 3 for a finding or on a real fabric.\n"
        "Later sources win: the scenario, --config, the FERRY_* environment, --set. A finding "
        "ignores the proxy's settings in the environment. `ferry help scenario` lists the keys.",
    .examples = "ferry run scenarios/alltoall.ini\n"
                "ferry run scenarios/alltoall.ini --seed 7 --set proxy.pool_size=64K --json\n"
                "ferry run scenarios/incast.ini --fabric ofi --provider tcp",
    .options = options,
    .operands_least = 1,
    .operands_most = 1,
    .run = run,
};
