/* Replaying a scenario whose policy is `listed`, and saying whether its order was reached. A pass
 * proves a fix only if it was. Both fill in `result->order` only for a pass of such a scenario. */
#ifndef FERRY_SIM_FUZZ_REPLAY_H
#define FERRY_SIM_FUZZ_REPLAY_H

#include "harness/result.h"
#include "harness/scenario.h"
#include "os/error.h"
#include "settings/settings.h"

/* As ferry_launch, but holds the proxies to the order that the simulator gives the scenario. */
int ferry_replay_launch(const struct ferry_settings *settings,
                        const struct ferry_scenario *scenario, struct ferry_result *result,
                        struct ferry_error *error);

/* Replaces its faults with those that its [order] lists, as counts that real processes can take. */
void ferry_replay_take_faults(struct ferry_scenario *scenario);

/* For a run that has passed in the simulator: did each entry of [order] find its subject? */
void ferry_replay_judge(const struct ferry_scenario *scenario, struct ferry_result *result);

#endif
