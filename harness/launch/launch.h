/* Runs a scenario on a real fabric, as processes of this machine: a proxy for each host, on an
 * emulated SCIF machine of its own, and a process for each rank. They are forked, make no file, and
 * die with the caller, however it ends. */
#ifndef FERRY_HARNESS_LAUNCH_LAUNCH_H
#define FERRY_HARNESS_LAUNCH_LAUNCH_H

#include "harness/launch/actor.h"
#include "harness/launch/coordinator.h"

/* A zeroed struct gives the defaults. */
struct ferry_launch_options {
    struct ferry_coordinate_options conduct;
    /* A command and its arguments, ending with NULL, that starts ferry-rank. NULL forks the ranks,
     * which is quicker, and lets the checker see reads of an out pool. */
    char *const *rank_command;
    struct ferry_actor_hooks *hooks; /* Called in the forked processes. */
};

/* `settings` names the fabric, the bus and their devices; the scenario gives the cores' settings.
 * `options` may be NULL. The caller has one thread. Returns 0 with the verdict in `result`, which
 * starts zeroed. Otherwise a negative errno with cause and remedy in `error`, for exit status 3: a
 * backend is missing, a fault cannot be injected, or the machine has too little of something. */
int ferry_launch(const struct ferry_settings *settings, const struct ferry_scenario *scenario,
                 const struct ferry_launch_options *options, struct ferry_result *result,
                 struct ferry_error *error);

#endif
