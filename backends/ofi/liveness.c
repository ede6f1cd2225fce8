/* Notices that a peer's host has gone while bytes wait for it.
 *
 * TCP's keepalive covers only an idle socket; with bytes queued, the kernel tries for a quarter of
 * an hour. So a timer looks at the sockets once a second, for as long as any has such bytes. A
 * live host sends something every few seconds, be it only its own keepalive, also when the process
 * is stopped and its buffer full. Looks are counted and not time, since this process may have been
 * stopped too. */
#include <sys/timerfd.h>
#include <unistd.h>

#include "backends/ofi/objects.h"
#include "os/descriptors.h"

/* Returns whether it needs another look. */
static bool look_at(struct ofi_qp *qp)
{
    struct ofi_stream_state state;
    bool heard;

    if (qp->looks_until_broken > 0) {
        if (--qp->looks_until_broken == 0)
            ferry_ofi_qp_report_broken(qp);
        return qp->looks_until_broken > 0;
    }
    state = ferry_ofi_stream_state(qp->socket);
    heard = state.packets ? state.packets != qp->packets_seen : !state.overdue;
    qp->packets_seen = state.packets;
    qp->silent_looks = heard || state.unread || !state.waiting ? 0 : qp->silent_looks + 1;
    if (qp->silent_looks == OFI_SILENCE_MAX_S) {
        qp->broken_due = true;
        ferry_ofi_qp_mark_failed(qp, FERRY_FABRIC_UNREACHABLE);
    }
    return state.waiting;
}

static void timer_ready(struct ferry_wait_source *source)
{
    struct ofi_fabric *fabric = FERRY_CONTAINER(source, struct ofi_fabric, timer_source);
    bool again = !ferry_list_empty(&fabric->busy_domains);
    uint64_t expirations;

    if (read(fabric->timer, &expirations, sizeof(expirations)) < 0)
        return;
    fabric->timer_running = false;
    for (uint32_t number = 0; number < fabric->qp_capacity; number++)
        if (fabric->qps[number] && look_at(fabric->qps[number]))
            again = true;
    if (again)
        ferry_ofi_liveness_schedule(fabric);
}

void ferry_ofi_liveness_schedule(struct ofi_fabric *fabric)
{
    static const struct itimerspec second = {.it_value = {1, 0}};

    if (!fabric->timer_running && fabric->timer >= 0)
        fabric->timer_running = timerfd_settime(fabric->timer, 0, &second, NULL) == 0;
}

int ferry_ofi_liveness_start(struct ofi_fabric *fabric)
{
    int result;

    fabric->timer_source.ready = timer_ready;
    fabric->timer_running = false;
    fabric->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    result = fabric->timer < 0 ? -errno : ferry_descriptor_make_private(fabric->timer);
    return result ? result
                  : ferry_wait_set_add(&fabric->waits, fabric->timer, &fabric->timer_source);
}

void ferry_ofi_liveness_stop(struct ofi_fabric *fabric)
{
    ferry_descriptor_forget(fabric->timer);
    if (fabric->timer >= 0)
        close(fabric->timer);
    fabric->timer = -1;
}
