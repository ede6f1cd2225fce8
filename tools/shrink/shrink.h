/* Shrinking: fewer ranks, operations and faults, simpler sizes, and fewer departures from in-order
 * scheduling, for as long as the finding stays: the same checker, in the same words. Real processes
 * have other checkers than the simulator, so for them it is the same kind. */
#ifndef FERRY_TOOLS_SHRINK_SHRINK_H
#define FERRY_TOOLS_SHRINK_SHRINK_H

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

#include "harness/scenario.h"
#include "os/error.h"
#include "os/text.h"
#include "tools/run/trial.h"

struct ferry_shrink_options {
    /* Where the scenario failed. Shrinking itself always happens in the simulator; the result
     * replaces a finding from real processes only if it fails among them too. */
    const struct ferry_runner *runner;
    uint64_t
        time_ns; /* Processor time. Unless it runs out, the result is a function of the scenario. */
    const volatile sig_atomic_t *interrupted; /* May be NULL. Acts as the end of the time. */
};

struct ferry_shrink_outcome {
    bool repeated; /* If not, the scenario passed, or failed in another way, and is unchanged. */
    bool complete; /* It ran out of ideas, not of time. */
    uint64_t runs;
    struct ferry_text explanation; /* Of the result's finding. The caller frees it in any case. */
};

/* Replaces the scenario with the smallest one found, with its finding set. One that has no finding
 * set is shrunk for whatever it gives. Returns 0, -ENOMEM, or the runner's error. */
int ferry_shrink(struct ferry_scenario *scenario, const struct ferry_shrink_options *options,
                 struct ferry_shrink_outcome *outcome, struct ferry_error *error);

#endif
