/* Runs a scenario across a node set. Its host H is on node `nodes[H % count]`. */
#ifndef FERRY_TOOLS_VALIDATE_SPAWNER_H
#define FERRY_TOOLS_VALIDATE_SPAWNER_H

#include "harness/launch/coordinator.h"
#include "tools/validate/node_set.h"

struct ferry_placement {
    uint32_t nodes[FERRY_NODES_MAX];
    uint32_t count;
};

/* As ferry_coordinate. With --hold, a finding leaves its processes stopped and in the report. */
int ferry_node_set_run(struct ferry_node_set *node_set, const struct ferry_placement *placement,
                       const struct ferry_scenario *scenario,
                       const struct ferry_coordinate_options *options, struct ferry_result *result,
                       struct ferry_error *error);
/* The same for a run that measures speed. Each host has one rank, which is on `cards[H]`. */
int ferry_node_set_measure(struct ferry_node_set *node_set, const struct ferry_placement *placement,
                           const uint32_t *cards, const struct ferry_scenario *scenario,
                           const struct ferry_coordinate_options *options,
                           struct ferry_result *result, struct ferry_error *error);

#endif
