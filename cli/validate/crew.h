/* Runs a scenario across a fleet. Its host H is on node `nodes[H % count]`. */
#ifndef FERRY_CLI_VALIDATE_CREW_H
#define FERRY_CLI_VALIDATE_CREW_H

#include "cli/validate/fleet.h"
#include "harness/launch/conductor.h"

struct ferry_lineup {
    uint32_t nodes[FERRY_NODES_MAX];
    uint32_t count;
};

/* As ferry_conduct. With --hold, a finding leaves its processes stopped and in the report. */
int ferry_fleet_run(struct ferry_fleet *fleet, const struct ferry_lineup *lineup,
                    const struct ferry_scenario *scenario,
                    const struct ferry_conduct_options *options, struct ferry_result *result,
                    struct ferry_error *error);

#endif
