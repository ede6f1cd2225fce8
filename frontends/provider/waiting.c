/* Several queues, and several threads, wait on the one descriptor of a context. */
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "frontends/provider/objects.h"
#include "util/bytes.h"

enum {
    LOOK_AGAIN_NS = 1000000,
    POLLS_BEFORE_YIELD = 64, /* Unless another process is waiting for the processor. */
    POLLS_BETWEEN_NAPS = 32,
    YIELD_TAKEN_NS = 3000,   /* A yield that lasts this long ran another process. */
    YIELD_DEAR_NS = 1000000, /* And this long, one that does not yield back. */
    NAPS_FOR_YIELDS = 256,
    NAP_MS_MAX = 10,
    IDLE_PER_NAP = 4, /* A nap is at most this part of the idle time so far. */
};

/* 0 stops it. Either way it is not readable until it next runs out. */
static void set_timer(const struct provider_waiter *waiter, long delay_ns)
{
    const struct itimerspec timer = {.it_value = {0, delay_ns}};

    timerfd_settime(waiter->timer, 0, &timer, NULL);
}

static void set_disturbed(struct provider_fabric *fabric, bool disturbed)
{
    FERRY_LIST_EACH(node, &fabric->waiters) {
        struct provider_waiter *waiter = FERRY_CONTAINER(node, struct provider_waiter, node);

        if (waiter->disturbed != disturbed)
            set_timer(waiter, disturbed ? LOOK_AGAIN_NS : 0);
        waiter->disturbed = disturbed;
    }
}

void provider_lock(struct provider_fabric *fabric)
{
    pthread_mutex_lock(&fabric->lock);
}

void provider_unlock(struct provider_fabric *fabric)
{
    set_disturbed(fabric, true);
    pthread_mutex_unlock(&fabric->lock);
}

int provider_waiter_open(const struct provider_fabric *fabric, enum fi_wait_obj kind,
                         struct provider_waiter *waiter)
{
    struct epoll_event interest = {EPOLLIN, {0}};

    waiter->descriptor = waiter->timer = -1;
    if (kind == FI_WAIT_NONE)
        return 0;
    if (kind != FI_WAIT_UNSPEC && kind != FI_WAIT_FD)
        return -FI_ENOSYS;
    waiter->descriptor = epoll_create1(EPOLL_CLOEXEC);
    waiter->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (waiter->descriptor >= 0 && waiter->timer >= 0 &&
        epoll_ctl(waiter->descriptor, EPOLL_CTL_ADD, waiter->timer, &interest) == 0 &&
        epoll_ctl(waiter->descriptor, EPOLL_CTL_ADD, ferry_descriptor(fabric->context),
                  &interest) == 0)
        return 0;
    const int error = -errno;
    provider_waiter_close(waiter);
    return error;
}

void provider_waiter_close(struct provider_waiter *waiter)
{
    ferry_list_remove(&waiter->node);
    if (waiter->descriptor >= 0)
        close(waiter->descriptor);
    if (waiter->timer >= 0)
        close(waiter->timer);
}

int provider_waiter_control(const struct provider_waiter *waiter, int command, void *argument)
{
    if (command == FI_GETWAITOBJ) {
        *(enum fi_wait_obj *)argument = waiter->descriptor < 0 ? FI_WAIT_NONE : FI_WAIT_FD;
        return 0;
    }
    if (command != FI_GETWAIT)
        return -FI_ENOSYS;
    if (waiter->descriptor < 0)
        return -FI_ENODATA;
    *(int *)argument = waiter->descriptor;
    return 0;
}

void provider_waiter_wake(struct provider_waiter *waiter)
{
    if (!ferry_list_linked(&waiter->node))
        return;
    ferry_list_remove(&waiter->node);
    set_timer(waiter, 1);
}

static bool arm_context(struct provider_fabric *fabric)
{
    const bool armed = ferry_list_empty(&fabric->due) && ferry_arm(fabric->context) == 0;

    set_disturbed(fabric, !armed);
    return armed;
}

int provider_waiter_arm(struct provider_fabric *fabric, struct provider_waiter *waiter)
{
    if (!arm_context(fabric))
        return -FI_EAGAIN;
    /* After a loss, someone has to come by and end the process. */
    set_timer(waiter, fabric->loss ? LOOK_AGAIN_NS : 0);
    waiter->disturbed = false;
    ferry_list_append(&fabric->waiters, &waiter->node);
    return 0;
}

static void sleep_on(struct provider_fabric *fabric, int descriptor, int timeout_ms)
{
    struct pollfd interest = {descriptor, POLLIN, 0};

    pthread_mutex_unlock(&fabric->lock);
    poll(&interest, 1, timeout_ms);
    pthread_mutex_lock(&fabric->lock);
}

uint64_t provider_deadline(int timeout_ms)
{
    return timeout_ms < 0 ? UINT64_MAX
                          : provider_clock_ns() + (uint64_t)timeout_ms * PROVIDER_MILLISECOND;
}

bool provider_waiter_sleep(struct provider_fabric *fabric, struct provider_waiter *waiter,
                           uint64_t deadline_ns)
{
    const uint64_t now_ns = provider_clock_ns();

    if (now_ns >= deadline_ns)
        return false;
    const uint64_t left_ms = (deadline_ns - now_ns - 1) / PROVIDER_MILLISECOND + 1;
    /* Without sleeping it still lets go of the lock, or no other thread would get it. */
    const bool armed = provider_waiter_arm(fabric, waiter) == 0;
    sleep_on(fabric, waiter->descriptor, armed ? (int)ferry_min64(left_ms, INT32_MAX) : 0);
    return true;
}

/* MPI waits by polling. A rank with a processor of its own never sleeps here. One that shares it,
 * with ferryd or with more ranks, gives way at once, and naps on the descriptor once it has been
 * idle for a while. Naps are short and apart, since the caller may have work that the provider
 * cannot see. Beside processes that compute, a nap that an event ends is cheaper than any yield. */
void provider_rest(struct provider_fabric *fabric)
{
    const uint32_t polls = ++fabric->empty_polls;

    if (polls == 1)
        fabric->idle_since_ns = 0;
    if (polls < (fabric->shares_processor ? 2 : POLLS_BEFORE_YIELD))
        return;
    const uint64_t before_ns = provider_clock_ns();

    if (fabric->idle_since_ns == 0)
        fabric->idle_since_ns = before_ns;
    const uint64_t nap_ms =
        (before_ns - fabric->idle_since_ns) / PROVIDER_MILLISECOND / IDLE_PER_NAP;

    const bool long_nap = fabric->shares_processor && nap_ms > 0 && polls % POLLS_BETWEEN_NAPS == 0;

    if (long_nap || fabric->naps_for_yields > 0) {
        fabric->naps_for_yields -= fabric->naps_for_yields > 0;
        if (arm_context(fabric))
            sleep_on(fabric, ferry_descriptor(fabric->context),
                     long_nap ? (int)ferry_min64(nap_ms, NAP_MS_MAX) : 1);
        return;
    }
    provider_unlock(fabric);
    sched_yield();
    const uint64_t away_ns = provider_clock_ns() - before_ns;
    provider_lock(fabric);
    /* One slow yield may be a daemon's doing. */
    if (away_ns >= YIELD_DEAR_NS && fabric->shares_processor)
        fabric->naps_for_yields = NAPS_FOR_YIELDS;
    fabric->shares_processor = away_ns >= YIELD_TAKEN_NS;
}

struct provider_event *provider_event_add(struct provider_eq *eq, uint32_t kind, fid_t fid,
                                          const void *data, size_t length)
{
    struct provider_event *event =
        provider_must_have(eq->fabric, calloc(1, sizeof(*event) + length));

    event->kind = kind;
    event->fid = fid;
    event->length = length;
    if (length > 0)
        memcpy(event->data, data, length);
    ferry_list_append(&eq->events, &event->node);
    provider_waiter_wake(&eq->waiter);
    return event;
}

void provider_events_drop(struct provider_eq *eq, const struct fid *fid)
{
    FERRY_LIST_EACH(node, &eq->events) {
        struct provider_event *event = FERRY_CONTAINER(node, struct provider_event, node);

        if (fid && event->fid != fid)
            continue;
        ferry_list_remove(node);
        provider_info_free(event->info);
        free(event);
    }
}
