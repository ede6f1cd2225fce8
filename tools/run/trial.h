/* A run in a process of its own, so that a signal, a sanitizer's report or an endless loop is a
 * finding like any other. */
#ifndef FERRY_TOOLS_RUN_TRIAL_H
#define FERRY_TOOLS_RUN_TRIAL_H

#include <stdbool.h>
#include <stdint.h>

#include "harness/result.h"
#include "harness/scenario.h"
#include "os/error.h"
#include "sim/sim.h"

#define FERRY_NO_PROFILES \
    "a profile needs the verbs backend; install libibverbs-dev and build again"
#include "tools/run/child.h"

enum {
    FERRY_TRIAL_EXPLANATION_SIZE = 64 << 10,
    FERRY_TRIAL_DEPARTURES_MAX = 1 << 16,
};

/* Where scenarios run. Embed this in a struct of your own. */
struct ferry_runner {
    /* As ferry_sim_run, with the cause of a failure in `error`. Only the simulator heeds `options`.
     */
    int (*run)(const struct ferry_runner *runner, const struct ferry_scenario *scenario,
               const struct ferry_sim_options *options, struct ferry_result *result,
               struct ferry_error *error);
    bool real; /* Real processes: slow to start, and no two runs are alike. */
    const char *fabric;
    const char *flags; /* What `ferry run` needs to run there; "" or beginning with a space. */
};

extern const struct ferry_runner ferry_sim_runner;

/* It must lie in memory from ferry_shared_allocate. */
struct ferry_fuzz_trial {
    struct ferry_sim_observer observer;
    int status;
    struct ferry_error error;
    struct ferry_finding finding;
    char explanation[FERRY_TRIAL_EXPLANATION_SIZE];
    uint32_t departure_count; /* If above the maximum, the rest are lost. */
    struct ferry_departure departures[FERRY_TRIAL_DEPARTURES_MAX];
};

/* Far more processor time than the simulator needs for the scenario. */
uint64_t ferry_trial_cpu_limit(const struct ferry_scenario *scenario);

/* Forgets the trial's departures, and returns the observer that notes those of the next run. */
struct ferry_sim_observer *ferry_trial_observer(struct ferry_fuzz_trial *trial);

/* Returns 0 with the verdict in `trial`, or the runner's error. */
int ferry_trial_run(const struct ferry_runner *runner, const struct ferry_scenario *scenario,
                    uint64_t cpu_limit_ns, struct ferry_fuzz_trial *trial,
                    struct ferry_error *error);

#endif
