/* Timers on virtual time. Time moves in ticks of 64 ns, and a timer never fires early. Timers of
 * one tick fire in an order that depends only on when they were set.
 *
 * Near timers, which are nearly all, sit on a wheel and cost the same however many there are. Far
 * ones wait in a heap. */
#ifndef FERRY_SIM_DEVICE_SCHEDULER_H
#define FERRY_SIM_DEVICE_SCHEDULER_H

#include <stdbool.h>
#include <stdint.h>

#include "util/list.h"

enum {
    FERRY_SIM_TICK_SHIFT = 6,
    FERRY_SIM_WHEEL_SLOTS = 4096,
};

/* Zeroed but for `fire`, it is not set. */
struct ferry_sim_timer {
    struct ferry_list link; /* On the wheel. In the heap, `next` is the next sibling or NULL. */
    void (*fire)(struct ferry_sim_timer *timer);
    uint64_t tick;
    struct ferry_sim_timer *child;
    enum {
        FERRY_SIM_TIMER_IDLE,
        FERRY_SIM_TIMER_NEAR,
        FERRY_SIM_TIMER_FAR,
    } place;
};

struct ferry_sim_scheduler {
    uint64_t now_ns;
    uint64_t fired;
    uint32_t pending;
    struct ferry_sim_timer *heap;
    uint64_t summary; /* A bit for each word of `occupied` that is not 0. */
    uint64_t occupied[FERRY_SIM_WHEEL_SLOTS / 64];
    struct ferry_list slots[FERRY_SIM_WHEEL_SLOTS]; /* Valid only while occupied. */
};

void ferry_sim_scheduler_init(struct ferry_sim_scheduler *scheduler);

/* Replaces any earlier setting. A time that has passed means now. */
void ferry_sim_timer_set(struct ferry_sim_scheduler *scheduler, struct ferry_sim_timer *timer,
                         uint64_t due_ns);
void ferry_sim_timer_cancel(struct ferry_sim_scheduler *scheduler, struct ferry_sim_timer *timer);

static inline bool ferry_sim_timer_pending(const struct ferry_sim_timer *timer)
{
    return timer->place != FERRY_SIM_TIMER_IDLE;
}

static inline uint64_t ferry_sim_timer_due(const struct ferry_sim_timer *timer)
{
    return timer->tick << FERRY_SIM_TICK_SHIFT;
}

/* Sets it, unless it would fire no later as it is. */
static inline void ferry_sim_timer_hasten(struct ferry_sim_scheduler *scheduler,
                                          struct ferry_sim_timer *timer, uint64_t due_ns)
{
    if (!ferry_sim_timer_pending(timer) ||
        due_ns + (1 << FERRY_SIM_TICK_SHIFT) <= ferry_sim_timer_due(timer))
        ferry_sim_timer_set(scheduler, timer, due_ns);
}

/* When the next timer is due, or UINT64_MAX. */
uint64_t ferry_sim_scheduler_next(const struct ferry_sim_scheduler *scheduler);
/* Moves time on to the next timer and fires it. False if none is set. */
bool ferry_sim_scheduler_step(struct ferry_sim_scheduler *scheduler);
/* Fires all that are due by `until_ns`, and moves time on to it. */
void ferry_sim_scheduler_run(struct ferry_sim_scheduler *scheduler, uint64_t until_ns);

#endif
