/* What a coordinator tells a process before it starts. Settings and keys travel by name, so the two
 * may be built for different machines, and the process needs no INI library. */
#ifndef FERRY_HARNESS_LAUNCH_RUN_CONFIG_H
#define FERRY_HARNESS_LAUNCH_RUN_CONFIG_H

#include "harness/launch/channel.h"
#include "harness/scenario.h"
#include "settings/settings.h"

struct ferry_cue {
    uint32_t number;   /* The rank, or the proxy's host. */
    uint64_t secret;   /* Mixed into job keys, so that runs with the same seed do not meet. */
    uint64_t seed;     /* Of the process's faults. */
    uint64_t meter_ns; /* As in ferry_coordinate_options. */
};

void ferry_run_config_send(struct ferry_control_channel *channel,
                           const struct ferry_settings *settings,
                           const struct ferry_scenario *scenario, const struct ferry_cue *cue);

/* Waits for it. The scenario lacks its [host N], [device] and [order] sections; the caller frees it
 * in any case. */
int ferry_run_config_await(struct ferry_control_channel *channel, struct ferry_settings *settings,
                           struct ferry_scenario *scenario, struct ferry_cue *cue,
                           struct ferry_error *error);

#endif
