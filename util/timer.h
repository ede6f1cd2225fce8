/* Timers in queues of one interval each, so that starting and expiring are O(1).
 *
 * All timers of a queue expire together, on its beat, so a core wakes as seldom with many as with
 * one. Owners count expiries rather than read the clock: a core that was not run for a while, as an
 * embedded one may not be, sees one tick and does not blame its peers for the gap. */
#ifndef FERRY_UTIL_TIMER_H
#define FERRY_UTIL_TIMER_H

#include <stdbool.h>
#include <stdint.h>

#include "util/hash.h"
#include "util/list.h"

enum {
    FERRY_TICK_MIN_NS = 50000 /* A faster beat would leave a core no time to sleep. */
};

struct ferry_timer {
    struct ferry_list node;
    uint64_t due_ns;
    void (*expire)(struct ferry_timer *timer);
};

struct ferry_timer_queue {
    struct ferry_list timers;
    uint64_t interval_ns;
    uint64_t phase_ns;
};

/* `salt` keeps the beats of different cores apart. */
static inline void ferry_timer_queue_init(struct ferry_timer_queue *queue, uint64_t interval_ns,
                                          uint64_t salt)
{
    ferry_list_init(&queue->timers);
    queue->interval_ns = interval_ns > FERRY_TICK_MIN_NS ? interval_ns : FERRY_TICK_MIN_NS;
    queue->phase_ns = ferry_hash_mix(salt, 0) % queue->interval_ns;
}

/* It expires at the next beat. Restarts it if it is running, in this queue or another. */
static inline void ferry_timer_start(struct ferry_timer *timer, struct ferry_timer_queue *queue,
                                     uint64_t now_ns, void (*expire)(struct ferry_timer *timer))
{
    ferry_list_remove(&timer->node);
    timer->due_ns = now_ns + queue->interval_ns - (now_ns + queue->phase_ns) % queue->interval_ns;
    timer->expire = expire;
    ferry_list_append(&queue->timers, &timer->node);
}

static inline void ferry_timer_stop(struct ferry_timer *timer)
{
    ferry_list_remove(&timer->node);
}

static inline bool ferry_timer_running(const struct ferry_timer *timer)
{
    return ferry_list_linked(&timer->node);
}

static inline uint64_t ferry_timer_next(const struct ferry_timer_queue *queue)
{
    if (ferry_list_empty(&queue->timers))
        return UINT64_MAX;
    return FERRY_CONTAINER(queue->timers.next, struct ferry_timer, node)->due_ns;
}

static inline void ferry_timers_expire(struct ferry_timer_queue *queue, uint64_t now_ns)
{
    while (ferry_timer_next(queue) <= now_ns) {
        struct ferry_timer *timer =
            FERRY_CONTAINER(ferry_list_pop(&queue->timers), struct ferry_timer, node);

        timer->expire(timer);
    }
}

/* Whether to send again at this tick: 2, 4, and then one of every 8. Which one depends on `salt`:
 * retries in step would overflow a short receive queue every time. */
static inline bool ferry_retry_due(uint32_t ticks, uint64_t salt)
{
    return ticks < 8 ? ticks == 2 || ticks == 4
                     : ticks % 8 == ferry_hash_mix(salt, ticks / 8) >> 61;
}

#endif
