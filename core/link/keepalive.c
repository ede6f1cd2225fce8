#include "core/link/keepalive.h"

#include <errno.h>

#include "core/link/lifecycle.h"
#include "core/link/send_queue.h"
#include "util/assert.h"

/* Returns false if the device said to try again. */
static bool post_on_second_qp(struct ferry_link *link)
{
    struct ferry_fabric *fabric = link->transport->fabric;
    const struct ferry_wr wr = {
        .opcode = FERRY_WR_WRITE,
        .flags = FERRY_WR_SIGNALLED,
        .remote_address = link->rings->peer_ring,
        .remote_key = link->peer_key,
    };

    const bool has_budget = ferry_budget_take(link, true);

    FERRY_ASSERT(has_budget);

    const int result = fabric->ops->post(fabric, link->keepalive.qp, &wr, 1);

    link->keepalive_out = result > 0;
    if (link->keepalive_out) {
        FERRY_MARK(link->transport, keepalive);
        return true;
    }
    ferry_budget_give(link, 1);
    if (!result || result == -EAGAIN)
        return false;
    ferry_link_qp_broken(&link->keepalive);
    return true;
}

void ferry_keepalive_done(struct ferry_link *link)
{
    link->keepalive_out = false;
    ferry_budget_give(link, 1);
}

void ferry_keepalive_serve(struct ferry_transport *transport)
{
    while (!ferry_list_empty(&transport->keepalive_line) &&
           ferry_budget_keepalive_turn(transport)) {
        struct ferry_list *node = ferry_list_pop(&transport->keepalive_line);

        if (!post_on_second_qp(FERRY_CONTAINER(node, struct ferry_link, keepalive_node))) {
            ferry_list_append(&transport->keepalive_line, node);
            transport->refused = true;
            return;
        }
    }
}

void ferry_keepalive_post(struct ferry_link *link)
{
    if (link->queue.added != link->queue.done) {
        link->wants_keepalive = false;
    } else if (ferry_send_queue_add(link, FERRY_WR_WRITE, NULL, 0, NULL, false)) {
        FERRY_MARK(link->transport, keepalive);
        link->wants_keepalive = false;
        link->keepalive_out = true;
        link->keepalive_end = link->queue.added;
    }
}

static void keepalive_tick(struct ferry_timer *timer)
{
    struct ferry_link *link = FERRY_CONTAINER(timer, struct ferry_link, keepalive_timer);
    struct ferry_transport *transport = link->transport;
    const bool idle = link->progress == link->progress_at_keepalive;

    ferry_keepalive_start(link);
    if (!idle)
        return;
    if (!link->restartable) {
        link->wants_keepalive = true;
        ferry_link_wake(link);
        return;
    }
    /* Where the fabric is software, work for a peer that is not running holds its budget. */
    if (!ferry_list_empty(&transport->budget_line))
        ferry_link_restart_if_silent(link);
    /* All links tick at once, and there may be more of them than budget. */
    if (!link->keepalive_out)
        ferry_list_append(&transport->keepalive_line, &link->keepalive_node);
}

void ferry_keepalive_start(struct ferry_link *link)
{
    struct ferry_transport *transport = link->transport;

    link->progress_at_keepalive = link->progress;
    ferry_timer_start(&link->keepalive_timer, &transport->keepalive_timers, transport->now_ns,
                      keepalive_tick);
}

static bool waits(const struct ferry_link *link)
{
    return link->busy || link->state != FERRY_LINK_OPEN;
}

static void probe_tick(struct ferry_timer *timer)
{
    struct ferry_link *link = FERRY_CONTAINER(timer, struct ferry_link, probe_timer);
    struct ferry_transport *transport = link->transport;
    const uint64_t interval_ns = transport->probe_timers.interval_ns;

    if (!waits(link))
        return;
    link->silent_ns = link->progress == link->progress_at_probe ? link->silent_ns + interval_ns : 0;
    link->progress_at_probe = link->progress;
    /* The first tick may have come at once. */
    if (link->silent_ns >= transport->config->stall_timeout_ns + interval_ns) {
        FERRY_COUNT(transport, stall_timeouts);
        FERRY_MARK(transport, stall_timed_out);
        ferry_link_fail(link, FERRY_TIMED_OUT);
        return;
    }
    if (link->silent_ns > interval_ns)
        ferry_link_say(link, FERRY_DATAGRAM_PROBE);
    ferry_timer_start(timer, &transport->probe_timers, transport->now_ns, probe_tick);
}

void ferry_keepalive_watch(struct ferry_link *link)
{
    struct ferry_transport *transport = link->transport;

    if (ferry_timer_running(&link->probe_timer) || link->peer_embedded ||
        !transport->config->stall_timeout_ns || link->state >= FERRY_LINK_CLOSING || !waits(link))
        return;
    link->silent_ns = 0;
    link->progress_at_probe = link->progress;
    ferry_timer_start(&link->probe_timer, &transport->probe_timers, transport->now_ns, probe_tick);
}
