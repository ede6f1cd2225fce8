#include "tools/run/trial.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "harness/plan.h"
#include "os/clock.h"

/* Instrumented code runs several times slower. */
#if defined(__SANITIZE_ADDRESS__) || !defined(__OPTIMIZE__)
#define SLOWDOWN 10
#else
#define SLOWDOWN 1
#endif

static int run_simulated(const struct ferry_runner *runner, const struct ferry_scenario *scenario,
                         const struct ferry_sim_options *options, struct ferry_result *result,
                         struct ferry_error *error)
{
    const int status = ferry_sim_run(scenario, options, result);

    (void)runner;
    if (status == -ENOSPC)
        return ferry_fail(error, status, "the [device] is too small for a core to run on");
    if (status == -ENOSYS)
        return ferry_fail(error, status, FERRY_NO_PROFILES);
    return status ? ferry_fail(error, status, "cannot simulate: %s", strerror(-status)) : 0;
}

const struct ferry_runner ferry_sim_runner = {run_simulated, false, "sim", ""};

static double bytes_moved(const struct ferry_scenario *scenario, uint64_t operations)
{
    double bytes = 0;

    if (!scenario->listed)
        return (double)operations * (double)scenario->workload.size.most;
    for (uint32_t i = 0; i < scenario->operation_count; i++)
        bytes += scenario->operations[i].size;
    return bytes;
}

uint64_t ferry_trial_cpu_limit(const struct ferry_scenario *scenario)
{
    const double ranks = ferry_scenario_ranks(scenario);
    uint32_t segment_size = scenario->proxy.segment_size;
    struct ferry_plan plan;

    ferry_plan_init(&plan, scenario);
    for (uint32_t i = 0; i < scenario->override_count; i++) {
        if (scenario->overrides[i].proxy.segment_size < segment_size)
            segment_size = scenario->overrides[i].proxy.segment_size;
    }
    const double bytes = bytes_moved(scenario, plan.count);
    const double steps = (double)plan.count + bytes / segment_size + 10 * ranks * ranks;
    const double limit_ns = SLOWDOWN * ((double)FERRY_SECOND + steps * 200e3 + bytes * 100);
    return limit_ns < 1e17 ? (uint64_t)limit_ns : 0;
}

static void note_departure(struct ferry_sim_observer *observer, const char *name, uint64_t number)
{
    struct ferry_fuzz_trial *trial = (struct ferry_fuzz_trial *)observer;

    if (trial->departure_count < FERRY_TRIAL_DEPARTURES_MAX) {
        struct ferry_departure *departure = &trial->departures[trial->departure_count];

        ferry_string_copy(departure->name, sizeof(departure->name), name);
        departure->number = number;
    }
    trial->departure_count++;
}

struct ferry_sim_observer *ferry_trial_observer(struct ferry_fuzz_trial *trial)
{
    trial->observer.departure = note_departure;
    trial->departure_count = 0;
    return &trial->observer;
}

static void execute(const struct ferry_runner *runner, const struct ferry_scenario *scenario,
                    struct ferry_fuzz_trial *trial)
{
    const struct ferry_sim_options options = {.observer = ferry_trial_observer(trial)};
    struct ferry_result result;

    memset(&result, 0, sizeof(result));
    trial->status = runner->run(runner, scenario, &options, &result, &trial->error);
    trial->finding = result.finding;
    ferry_string_copy(trial->explanation, sizeof(trial->explanation),
                      ferry_text_string(&result.explanation));
}

int ferry_trial_run(const struct ferry_runner *runner, const struct ferry_scenario *scenario,
                    uint64_t cpu_limit_ns, struct ferry_fuzz_trial *trial,
                    struct ferry_error *error)
{
    struct ferry_child child;

    trial->status = 0;

    const int status = ferry_child_fork(&child, error);
    if (status)
        return status;
    if (child.pid == 0) {
        ferry_child_limit(cpu_limit_ns);
        execute(runner, scenario, trial);
        _exit(0);
    }
    while (ferry_child_listen(&child))
        continue;
    if (ferry_child_reap(&child, &trial->finding))
        ferry_string_copy(trial->explanation, sizeof(trial->explanation), child.output);
    return trial->status ? ferry_fail(error, trial->status, "%s", trial->error.message) : 0;
}
