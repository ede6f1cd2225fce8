/* Runs a scenario in the simulator, to learn the order that real processes must be held to. */
#ifndef FERRY_TOOLS_RUN_REHEARSAL_H
#define FERRY_TOOLS_RUN_REHEARSAL_H

#include "harness/order/script.h"
#include "harness/scenario.h"
#include "os/error.h"

/* Fills `script`, which must lie in memory from ferry_shared_allocate, up to the run's finding or
 * its end. If it has to stop sooner, `*obstacle` is a static phrase that says at what.
 * Otherwise that is NULL, and keepalives are put off in `scenario`: real time would decide where
 * in the order they fell. Returns 0 or a negative errno. */
int ferry_rehearse(struct ferry_scenario *scenario, struct ferry_script *script,
                   const char **obstacle, struct ferry_error *error);

#endif
