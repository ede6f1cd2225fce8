#include "runtime/idle.h"

#include <sched.h>
#include <time.h>

#include "os/clock.h"
#include "util/assert.h"
#include "util/bytes.h"

/* A sleep overshoots by the kernel's timer slack, which is about this. */
#define SHORTEST_SLEEP_NS (50 * FERRY_MICROSECOND)

void ferry_idle_init(struct ferry_idle *idle, uint64_t spin_ns)
{
    *idle = (struct ferry_idle){.spin_ns = spin_ns, .patience_ns = spin_ns};
}

void ferry_idle_watch(struct ferry_idle *idle, int descriptor)
{
    if (descriptor < 0)
        return;
    for (uint32_t i = 0; i < idle->count; i++) {
        if (idle->descriptors[i].fd == descriptor)
            return;
    }
    FERRY_ASSERT(idle->count < FERRY_IDLE_DESCRIPTORS_MAX);
    idle->descriptors[idle->count++] = (struct pollfd){descriptor, POLLIN, 0};
}

void ferry_idle_reset(struct ferry_idle *idle, uint64_t now_ns)
{
    idle->active_ns = now_ns;
    idle->worked = true;
}

bool ferry_idle_should_arm(struct ferry_idle *idle, uint64_t now_ns)
{
    idle->armed = now_ns - idle->active_ns >= idle->patience_ns;
    return idle->armed;
}

void ferry_idle_woken(struct ferry_idle *idle, uint64_t now_ns)
{
    const uint64_t longest_ns = idle->spin_ns * FERRY_IDLE_STRETCH_MAX;

    idle->patience_ns = now_ns - idle->active_ns < longest_ns
                            ? ferry_min64(2 * idle->patience_ns, longest_ns)
                            : idle->spin_ns;
    idle->active_ns = now_ns;
}

void ferry_idle_wait(struct ferry_idle *idle, uint64_t now_ns, uint64_t deadline_ns)
{
    const bool worked = idle->worked;
    const bool armed = idle->armed;

    idle->worked = false;
    idle->armed = false;
    if (worked || deadline_ns <= now_ns)
        return;
    const uint64_t left_ns = deadline_ns - now_ns;
    if (!armed || left_ns < SHORTEST_SLEEP_NS) {
        sched_yield();
        return;
    }
    const struct timespec timeout = {(time_t)(left_ns / FERRY_SECOND),
                                     (long)(left_ns % FERRY_SECOND)};
    const struct timespec *limit = deadline_ns == UINT64_MAX ? NULL : &timeout;
    if (ppoll(idle->descriptors, idle->count, limit, NULL) > 0)
        ferry_idle_woken(idle, ferry_clock_ns());
    else
        idle->patience_ns = idle->spin_ns;
}
