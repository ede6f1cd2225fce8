/* The bodies of the processes that a coordinator directs. Each returns its exit status. */
#ifndef FERRY_HARNESS_LAUNCH_ACTOR_H
#define FERRY_HARNESS_LAUNCH_ACTOR_H

#include "core/api/core.h"
#include "harness/faults/fault_layer.h"
#include "harness/launch/coordinator.h"

/* Embed this in a struct of your own. Either callback may be NULL. */
struct ferry_actor_hooks {
    /* May put layers of its own beneath the fault layer, before a core or client opens. */
    void (*wrap)(struct ferry_actor_hooks *hooks, struct ferry_actor actor,
                 struct ferry_layer_devices *devices);
    /* Before every run of the core, or step of the rank. `core` is NULL for a far rank. It may
     * lower `*wake_ns`. */
    void (*turn)(struct ferry_actor_hooks *hooks, struct ferry_actor actor,
                 const struct ferry_core *core, uint64_t now_ns, uint64_t *wake_ns);
};

struct ferry_actor_setup {
    int input; /* From the coordinator, and to it. They may be the same, and are not closed. */
    int output;
    struct ferry_read_log *log;      /* May be NULL. */
    struct ferry_actor_hooks *hooks; /* May be NULL. */
    uint32_t writer;                 /* Its number in the log. */
};

/* Both learn all else from the coordinator, and end when it says so or is gone. */
int ferry_rank_main(const struct ferry_actor_setup *setup);
int ferry_proxy_main(const struct ferry_actor_setup *setup);

#endif
