/* The proxy's loop: runs a core over a given fabric and bus, in real time, until told to stop. It
 * spins briefly after work and then sleeps, but never past the time that the core asked for. */
#ifndef FERRY_RUNTIME_PROXY_H
#define FERRY_RUNTIME_PROXY_H

#include <stdint.h>

#include "core/api/core.h"
#include "os/error.h"

enum {
    FERRY_PROXY_CORES_MAX = 8
};

enum ferry_proxy_order {
    FERRY_PROXY_CARRY_ON,
    FERRY_PROXY_SHUT_DOWN, /* Drop the ranks, tell their peers, and return when idle. */
    FERRY_PROXY_ABANDON,   /* Return at once. */
};

/* The loop's owner. Embed this in a struct of your own. */
struct ferry_proxy_owner {
    /* Called before the first run of the core, which shows that the proxy is ready, and then before
     * every run, so it must be cheap and never block. It may lower `*wake_ns` to be called again by
     * that time. */
    enum ferry_proxy_order (*turn)(struct ferry_proxy_owner *owner, const struct ferry_core *core,
                                   uint64_t now_ns, uint64_t *wake_ns);
    /* May be NULL. Called last, just before the core is closed. */
    void (*closing)(struct ferry_proxy_owner *owner, const struct ferry_core *core);
    /* The loop does not sleep while this is readable; -1 for none. A signal handler that sets a
     * flag for `turn` must also make it readable, or the flag may be missed. */
    int descriptor;
};

/* All is borrowed for the call. */
struct ferry_proxy_setup {
    const struct ferry_config *config;
    struct ferry_allocator *allocator;
    struct ferry_fabric *fabric; /* Open and not started. */
    struct ferry_bus *bus;       /* Listening. */
    struct ferry_proxy_owner *owner;
    uint64_t spin_ns; /* How long to keep polling after work; UINT64_MAX never sleeps. */
    uint32_t epoch;   /* As in ferry_core_setup; 0 draws one. */
    struct ferry_observer *observer; /* May be NULL. */
};

/* Opens a core, runs it, and closes it; a shut-down that takes over two seconds is abandoned.
 * Returns 0, or the error of ferry_core_open with its cause. `leftovers` may be NULL. */
int ferry_proxy_run(const struct ferry_proxy_setup *setup, struct ferry_leftovers *leftovers,
                    struct ferry_error *error);
/* The same for one core to each setup, of up to FERRY_PROXY_CORES_MAX. They take turns in order,
 * each is closed when its own owner says so, and it returns after the last. They share one bus
 * descriptor, one owner's descriptor and the first's spin. `leftovers` has `count` places. */
int ferry_proxy_run_all(const struct ferry_proxy_setup *setups, uint32_t count,
                        struct ferry_leftovers *leftovers, struct ferry_error *error);

#endif
