#include "events.h"

#include <limits.h>
#include <stdlib.h>

#include "connect.h"
#include "pages.h"
#include "stream.h"
#include "system.h"

/* Returns the endpoint's events now. Else `wait` and `wake_ns` say when they may have changed. */
static int endpoint_events(const struct shim_call *call, int wanted, struct pollfd *wait,
                           uint64_t *wake_ns)
{
    struct shim_endpoint *endpoint = call->endpoint;

    pthread_mutex_lock(&endpoint->lock);
    const int connection = shim_connection_state(call);
    const enum shim_state state = endpoint->state;
    const bool uncollected = endpoint->uncollected;
    if (state == SHIM_CONNECTING)
        *wake_ns = shim_min(*wake_ns, endpoint->connect_deadline_ns);
    pthread_mutex_unlock(&endpoint->lock);

    wait->events = POLLIN;
    if (uncollected && (wanted & POLLOUT))
        return state == SHIM_CONNECTING ? 0 : POLLOUT;
    if (state == SHIM_CONNECTED) {
        const int events = shim_stream_events(call) & wanted;

        wait->events = (short)(wanted & (POLLIN | POLLOUT));
        return connection == 0 ? events : POLLHUP | (events & POLLIN);
    }
    if (state != SHIM_LISTENING || !(wanted & POLLIN))
        return POLLERR;
    if (endpoint->refuses_all)
        wait->fd = -1;
    return shim_wait(wait->fd, POLLIN, 0, false) > 0 ? POLLIN : 0;
}

static int gather(struct scif_pollepd *entries, struct pollfd *waits, unsigned count,
                  uint64_t *wake_ns)
{
    int ready = 0;

    for (unsigned i = 0; i < count; i++) {
        struct shim_call call;
        int events;

        waits[i] = (struct pollfd){entries[i].epd, entries[i].events, 0};
        if (shim_call_begin(&call, entries[i].epd, false) == 0) {
            events = endpoint_events(&call, entries[i].events, &waits[i], wake_ns);
            shim_call_end(&call);
        } else {
            events = poll(&waits[i], 1, 0) > 0 ? waits[i].revents : 0;
        }
        entries[i].revents = (short)events;
        ready += events != 0;
    }
    return ready;
}

int shim_poll(struct scif_pollepd *entries, unsigned count, long timeout_ms)
{
    const uint64_t deadline_ns =
        timeout_ms < 0 ? SHIM_NEVER
                       : shim_now_ns() + shim_min((uint64_t)timeout_ms, INT_MAX) * SHIM_MILLISECOND;
    int result;

    if (count > (unsigned long)sysconf(_SC_OPEN_MAX))
        return -EINVAL;
    if (count > 0 && !shim_pages_accessible(entries, count * sizeof(*entries), true))
        return -EFAULT;
    struct pollfd *waits = calloc(count + 1, sizeof(*waits));
    if (waits == NULL)
        return -ENOMEM;
    for (;;) {
        uint64_t wake_ns = deadline_ns;
        int cancel_state;

        /* A thread may be cancelled in poll(2), but not while it holds the shim's locks. */
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
        result = gather(entries, waits, count, &wake_ns);
        pthread_setcancelstate(cancel_state, NULL);
        const uint64_t now_ns = shim_now_ns();
        if (result > 0 || now_ns >= deadline_ns)
            break;
        const uint64_t wait_ms = (wake_ns - shim_min(wake_ns, now_ns)) / SHIM_MILLISECOND + 1;
        if (poll(waits, count, (int)shim_min(wait_ms, INT_MAX)) < 0) {
            result = -errno;
            break;
        }
    }
    free(waits);
    return result;
}
