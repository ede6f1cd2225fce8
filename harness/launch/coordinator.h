/* Coordinates a run of real processes, wherever they are. It gives each rank the scenario, passes
 * their control messages on, injects the faults that are counts, and reaches the verdict. All
 * that it needs of a process is a stream socket, on which harness/launch/channel.h is spoken. */
#ifndef FERRY_HARNESS_LAUNCH_COORDINATOR_H
#define FERRY_HARNESS_LAUNCH_COORDINATOR_H

#include <stdbool.h>
#include <stdint.h>

#include "harness/result.h"
#include "harness/scenario.h"
#include "os/error.h"
#include "settings/settings.h"

/* A process of the run. */
struct ferry_actor {
    bool proxy;
    uint32_t number; /* The proxy's host, or the rank. */
};

struct ferry_ends;

/* What starts and ends processes. Embed this in a struct of your own. */
struct ferry_spawner {
    /* Gives a socket that the coordinator closes. A proxy may be started again after it is reaped.
     * It may fit `settings`, which the process is then given, to the machine. */
    int (*start)(struct ferry_spawner *spawner, struct ferry_actor actor,
                 struct ferry_settings *settings, int *socket, struct ferry_error *error);
    void (*signal)(struct ferry_spawner *spawner, struct ferry_actor actor, int signal_number);
    /* Waits for a process that was killed or has closed its socket. Returns waitpid's status. */
    int (*reap)(struct ferry_spawner *spawner, struct ferry_actor actor);
    /* The ranks use a ferryd that is running already, at the settings' port. No proxy is started,
     * and none can be crashed. */
    bool borrows_proxies;
    /* May be NULL. Called several times a second; an error ends the run. */
    int (*watch)(struct ferry_spawner *spawner, struct ferry_error *error);
    /* May be NULL. After a finding, adds the ends that borrowed proxies hold, or says why not. */
    void (*survey)(struct ferry_spawner *spawner, struct ferry_ends *ends, struct ferry_text *text);
};

/* From one rank to the other. */
struct ferry_speed {
    uint64_t bandwidth;  /* Bytes a second. */
    uint64_t latency_ns; /* Half the median round trip of 8 bytes. */
};

struct ferry_coordinate_options {
    /* How long nothing may move before that is a stall. 0 works it out from the scenario. */
    uint64_t patience_ns;
    struct ferry_text *faults; /* NULL, or gets a line for each fault that struck. */
    /* Unless it is 0, the scenario's far ranks run no workload. Ranks 2N and 2N + 1 each measure
     * the way to the other for this long, with writes of the workload's largest size and its
     * window, and `speeds` gets a result for each rank. */
    uint64_t meter_ns;
    struct ferry_speed *speeds;
    struct ferry_progress *progress; /* May be NULL. */
};

/* 0, or -EOPNOTSUPP naming a fault that real processes cannot be given. */
int ferry_coordinate_check(const struct ferry_scenario *scenario, bool borrows_proxies,
                           struct ferry_error *error);

/* As ferry_launch. Every process that was started has been reaped when it returns. */
int ferry_coordinate(const struct ferry_settings *settings, const struct ferry_scenario *scenario,
                     struct ferry_spawner *spawner, const struct ferry_coordinate_options *options,
                     struct ferry_result *result, struct ferry_error *error);

#endif
