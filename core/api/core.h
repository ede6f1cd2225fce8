/* The proxy core: serves the ranks on one bus over one fabric.
 *
 * One thread. It makes no system call and reads no clock: the caller passes the time in, in
 * nanoseconds that never go back, and is told when to come again. A driver loops:
 *
 *     ferry_core_arm(core);
 *     deadline = ferry_core_run(core, now);
 *     sleep until the bus's or the fabric's descriptor is readable, or until the deadline
 *
 * A driver that spins need not arm. */
#ifndef FERRY_CORE_API_CORE_H
#define FERRY_CORE_API_CORE_H

#include <stdbool.h>
#include <stdint.h>

#include "core/api/bus.h"
#include "core/api/config.h"
#include "core/api/fabric.h"
#include "util/allocator.h"

#define FERRY_NEVER UINT64_MAX

struct ferry_command;
struct ferry_core;
struct ferry_observer;

/* The config is copied. The rest is borrowed until the core is closed. */
struct ferry_core_setup {
    const struct ferry_config *config;
    struct ferry_allocator *allocator;
    struct ferry_fabric *fabric; /* Open and not started. */
    struct ferry_bus *bus;       /* Listening. */
    uint32_t epoch;              /* Differs from that of any earlier core at the same address. */
    const char *host;            /* This host's name, for its peers' logs; copied. May be NULL. */
    struct ferry_observer *observer; /* May be NULL. */
};

/* What was still held when a core or a client was closed. All zero after an orderly end. */
struct ferry_leftovers {
    uint32_t ranks;
    uint32_t regions;
    uint32_t channels;
    uint32_t slices;
    uint32_t receives_reserved; /* Credits. */
    uint32_t work_requests;
    uint32_t packets; /* Apart from posted receives and datagrams on their way out. */
};

/* Returns 0, -EINVAL for a bad config, -ENOSPC if the device is too small to run on, -ENOMEM, or
 * the fabric's error. On failure nothing is left allocated or started. */
int ferry_core_open(const struct ferry_core_setup *setup, struct ferry_core **opened);

/* Does a bounded amount of work. Returns when to run again if no event comes first: `now_ns` if
 * more can be done at once, FERRY_NEVER if only an event can make work. */
uint64_t ferry_core_run(struct ferry_core *core, uint64_t now_ns);
/* The same, but the fabric and the timers are left to the next run: the short way from a post to
 * the wire, for a caller that has just sent commands. */
uint64_t ferry_core_take_commands(struct ferry_core *core, uint64_t now_ns);
/* Shorter still, for a rank in this process that has no command unread: takes a POST as decoding
 * would have left it, at the time of the last run. */
uint64_t ferry_core_take_post(struct ferry_core *core, const struct ferry_bus_endpoint *endpoint,
                              const struct ferry_command *post);

/* Asks the fabric and the bus to signal their next event. Run once more before sleeping. */
void ferry_core_arm(struct ferry_core *core);

/* Grows whenever a run had something to do, timers aside: a hint for when to stop spinning. */
uint64_t ferry_core_activity(const struct ferry_core *core);

/* Drops every rank, tells their peers, and refuses new ranks. Keep running until idle. */
void ferry_core_shut_down(struct ferry_core *core);

/* True when no rank is attached, all that they had has been given back, and no link is left. */
bool ferry_core_idle(const struct ferry_core *core);

/* Frees everything at once, in any state, and stops the fabric. `leftovers` may be NULL. */
void ferry_core_close(struct ferry_core *core, struct ferry_leftovers *leftovers);

#endif
