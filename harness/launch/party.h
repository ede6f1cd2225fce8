/* The bodies of the processes that a conductor directs. Each returns its exit status. */
#ifndef FERRY_HARNESS_LAUNCH_PARTY_H
#define FERRY_HARNESS_LAUNCH_PARTY_H

#include "core/core.h"
#include "harness/faults/fault_layer.h"
#include "harness/launch/conductor.h"

/* Embed this in a struct of your own. Either callback may be NULL. */
struct ferry_party_hooks {
    /* May put layers of its own beneath the fault layer, before a core or client opens. */
    void (*wrap)(struct ferry_party_hooks *hooks, struct ferry_party party,
                 struct ferry_layer_devices *devices);
    /* Before every run of the core, or step of the rank. `core` is NULL for a far rank. It may
     * lower `*wake_ns`. */
    void (*turn)(struct ferry_party_hooks *hooks, struct ferry_party party,
                 const struct ferry_core *core, uint64_t now_ns, uint64_t *wake_ns);
};

struct ferry_party_setup {
    int input; /* From the conductor, and to it. They may be the same, and are not closed. */
    int output;
    struct ferry_read_log *log;      /* May be NULL. Proxies have its first places, then ranks. */
    struct ferry_party_hooks *hooks; /* May be NULL. */
};

/* Both learn all else from the conductor, and end when it says so or is gone. */
int ferry_rank_main(const struct ferry_party_setup *setup);
int ferry_proxy_main(const struct ferry_party_setup *setup);

#endif
