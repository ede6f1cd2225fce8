/* Replaying a scenario that has an [order] or the policy `listed`, and saying whether its order was
 * reached. These fill in `result->order` only if such a scenario ran with no finding. */
#ifndef FERRY_TOOLS_RUN_REPLAY_H
#define FERRY_TOOLS_RUN_REPLAY_H

#include "harness/result.h"
#include "harness/scenario.h"
#include "os/error.h"
#include "settings/settings.h"

/* As ferry_launch, but holds the proxies to the order that the simulator gives the scenario.
 * `progress` may be NULL. */
int ferry_replay_launch(const struct ferry_settings *settings,
                        const struct ferry_scenario *scenario, struct ferry_progress *progress,
                        struct ferry_result *result, struct ferry_error *error);

/* For a run on real processes that were not held to its order. `condition` says when they are. */
void ferry_replay_note_unforced(struct ferry_result *result, const char *condition);

/* Replaces its faults with those that its [order] lists, as counts that real processes can take. */
void ferry_replay_take_faults(struct ferry_scenario *scenario);

/* For a run that has passed in the simulator: did each entry of [order] find its subject? */
void ferry_replay_judge(const struct ferry_scenario *scenario, struct ferry_result *result);

#endif
