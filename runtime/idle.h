/* How a driver of a core or a client waits: it spins while work is recent, yielding so that it
 * starves nobody, then arms its devices, runs once more, and sleeps.
 *
 *     for (;;) {
 *         if (ferry_idle_should_arm(&idle, now))
 *             arm;
 *         run;
 *         if (something happened)
 *             ferry_idle_reset(&idle, now);
 *         ferry_idle_wait(&idle, now, deadline);
 *     } */
#ifndef FERRY_RUNTIME_IDLE_H
#define FERRY_RUNTIME_IDLE_H

#include <poll.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    FERRY_IDLE_DESCRIPTORS_MAX = 10,
    FERRY_IDLE_STRETCH_MAX = 8,
};

struct ferry_idle {
    struct pollfd descriptors[FERRY_IDLE_DESCRIPTORS_MAX];
    uint32_t count;
    uint64_t spin_ns;
    uint64_t patience_ns; /* The spin in force. */
    uint64_t active_ns;
    bool armed;
    bool worked;
};

/* A `spin_ns` of UINT64_MAX never sleeps. */
void ferry_idle_init(struct ferry_idle *idle, uint64_t spin_ns);
/* Sleeps end when `descriptor` is readable. A negative one, or one seen before, is ignored. */
void ferry_idle_watch(struct ferry_idle *idle, int descriptor);
/* Notes that there was work: the next wait returns at once, and spinning starts anew. */
void ferry_idle_reset(struct ferry_idle *idle, uint64_t now_ns);
/* True if the next wait may sleep, in which case the caller must arm before it runs. */
bool ferry_idle_should_arm(struct ferry_idle *idle, uint64_t now_ns);
/* Notes that a descriptor ended a sleep. Spinning starts anew, since a provider may be woken for
 * part of a transfer, which no event shows. If a spin of up to FERRY_IDLE_STRETCH_MAX times the
 * usual would have saved the sleep, the next is twice as long, up to that; else it is the usual. */
void ferry_idle_woken(struct ferry_idle *idle, uint64_t now_ns);
/* Yields; or, if armed, sleeps until a descriptor is readable, a signal comes or `deadline_ns`
 * (UINT64_MAX: never). Times are those of the monotonic clock. */
void ferry_idle_wait(struct ferry_idle *idle, uint64_t now_ns, uint64_t deadline_ns);

#endif
