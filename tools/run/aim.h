/* A drawn fault may miss: it picks a link that does not exist, or a time after the run has ended. A
 * campaign just goes on to the next seed, but a single run must get what it asked for. */
#ifndef FERRY_TOOLS_RUN_AIM_H
#define FERRY_TOOLS_RUN_AIM_H

#include "harness/result.h"
#include "harness/scenario.h"

/* `missed` is a simulated run of the scenario with no finding. Replaces each kind of counted fault
 * that never struck in it with an entry of [order] that does, and tries that in the simulator.
 * Returns false, and changes nothing, if none missed or no such entry is found. */
bool ferry_aim_faults(struct ferry_scenario *scenario, const struct ferry_result *missed);

#endif
