#include "core/link/lifecycle.h"

#include "core/link/params.h"
#include "core/link/send_queue.h"
#include "core/protocol/names.h"
#include "util/assert.h"

enum {
    CLOSE_TICKS = 64, /* A CLOSE goes at every second one. */
    SILENT_TICKS = 4, /* Of silence. Twice as many after each restart that moved no entry. */
    DOUBLINGS_MAX = 8,
    FUTILE_RESTARTS_MAX = 8,
};

static struct ferry_link *timer_link(struct ferry_timer *timer)
{
    return FERRY_CONTAINER(timer, struct ferry_link, timer);
}

static void fill_datagram(const struct ferry_link *link, struct ferry_datagram *datagram)
{
    datagram->job_key = link->share->key_node.key;
    datagram->from = link->transport->address;
    datagram->to_core = ferry_address_core_id(&link->peer);
    datagram->to_link = link->peer_number;
    datagram->from_link = link->number;
    datagram->generation = link->generation;
    datagram->active = link->active;
    datagram->working = ferry_link_is_working(link);
    datagram->params = link->params;
    if (datagram->type <= FERRY_DATAGRAM_REPLY)
        datagram->payload = ferry_blob_of_text(link->transport->host.text);
    datagram->status = (uint8_t)link->status;
    datagram->resource = (uint8_t)link->resource;
    for (uint32_t side = 0; side < FERRY_SIDES; side++) {
        const struct ferry_rings *rings = &link->rings[side];

        datagram->heads[side] = rings->arrived - rings->first;
        datagram->tails[side] =
            (link->state < FERRY_LINK_CLOSING ? rings->returned : rings->consumed) - rings->first;
    }
}

static bool send_due(struct ferry_sender *sender)
{
    struct ferry_link *link = FERRY_CONTAINER(sender, struct ferry_link, sender);
    struct ferry_transport *transport = link->transport;
    struct ferry_datagram datagram = {.type = (uint8_t)__builtin_ctz(link->datagrams_due)};

    /* Parameters promise receives, which have to be posted first. */
    if (datagram.type <= FERRY_DATAGRAM_REPLY && ferry_receives_owed(transport) &&
        !transport->device_lost)
        return false;
    fill_datagram(link, &datagram);
    if (!ferry_datagram_send(transport, link->path, &datagram))
        return false;
    link->datagrams_due &= link->datagrams_due - 1;
    if (link->datagrams_due)
        ferry_sender_wake(link->share, sender);
    else if (link->state == FERRY_LINK_RELEASED)
        ferry_link_wake(link);
    return true;
}

void ferry_link_say(struct ferry_link *link, enum ferry_datagram_type type)
{
    FERRY_ASSERT(!link->local);
    link->datagrams_due |= 1U << type;
    link->sender.send = send_due;
    ferry_sender_wake(link->share, &link->sender);
}

static void fall_silent(struct ferry_link *link)
{
    link->datagrams_due = 0;
    link->ticks = 0;
    ferry_list_remove(&link->sender.node);
    ferry_timer_stop(&link->timer);
}

static void stop_watching(struct ferry_link *link)
{
    ferry_timer_stop(&link->keepalive_timer);
    ferry_timer_stop(&link->probe_timer);
    ferry_list_remove(&link->keepalive_node);
}

static void fail_qp(struct ferry_link_qp *end)
{
    if (!end->qp || end->failing)
        return;
    end->failing = true;
    end->link->transport->fabric->ops->qp_fail(end->link->transport->fabric, end->qp);
}

/* Only now: until the queue pair was drained, immediates could return the same entries. */
static void end_if_drained(struct ferry_link *link)
{
    if (link->state != FERRY_LINK_FAILED || link->work.qp || link->keepalive.qp)
        return;
    for (uint32_t side = 0; link->has_last_tails && side < FERRY_SIDES; side++)
        ferry_rings_take_tail(&link->rings[side], link->rings[side].first + link->last_tails[side]);
    link->state = FERRY_LINK_ENDED;
    ferry_link_wake(link);
}

static void stop_sending_close(struct ferry_link *link)
{
    link->sends_close = false;
    fall_silent(link);
    ferry_link_wake(link);
}

static void fail_qps(struct ferry_link *link)
{
    if (link->state >= FERRY_LINK_FAILED)
        return;
    link->state = FERRY_LINK_FAILED;
    fail_qp(&link->work);
    fail_qp(&link->keepalive);
    end_if_drained(link);
}

static void close_tick(struct ferry_timer *timer)
{
    struct ferry_link *link = timer_link(timer);

    if (++link->ticks == CLOSE_TICKS) {
        FERRY_MARK(link->transport, farewell_unanswered);
        stop_sending_close(link);
        fail_qps(link);
        return;
    }
    ferry_link_start_ticks(link, close_tick);
    if (link->ticks % 2 == 0)
        ferry_link_say(link, FERRY_DATAGRAM_CLOSE);
}

void ferry_link_close(struct ferry_link *link, enum ferry_status status)
{
    if (link->state >= FERRY_LINK_CLOSING)
        return;
    link->status = status;
    link->state = FERRY_LINK_CLOSING;
    link->may_retry |= link->opened;
    if (link->users && status != FERRY_DISCONNECTED)
        FERRY_COUNT(link->transport, links_failed);
    fall_silent(link);
    stop_watching(link);
    ferry_send_queue_abandon(link);
    link->sends_close = link->peer_number && !link->transport->device_lost;
    if (!link->sends_close) {
        fail_qps(link);
        return;
    }
    ferry_link_say(link, FERRY_DATAGRAM_CLOSE);
    ferry_link_start_ticks(link, close_tick);
}

void ferry_link_fail(struct ferry_link *link, enum ferry_status status)
{
    ferry_link_close(link, status);
    fail_qps(link);
}

void ferry_link_fail_protocol(struct ferry_link *link)
{
    FERRY_COUNT(link->transport, protocol_errors);
    ferry_link_fail(link, FERRY_PROTOCOL);
}

/* The last tails come with it, since the queue pair may fail before they get through. */
void ferry_link_take_close(struct ferry_link *link, const struct ferry_datagram *datagram)
{
    if (link->state < FERRY_LINK_CLOSING) {
        link->closed_by_peer = true;
        link->resource = (enum ferry_resource)datagram->resource;
        link->may_retry = datagram->status != FERRY_UNREACHABLE &&
                          datagram->status != FERRY_PROTOCOL &&
                          datagram->status != FERRY_NO_RESOURCES;
    }
    if (link->opened && (datagram->tails[FERRY_INITIATING] || datagram->tails[FERRY_ANSWERING])) {
        link->has_last_tails = true;
        link->last_tails[FERRY_INITIATING] = datagram->tails[FERRY_ANSWERING];
        link->last_tails[FERRY_ANSWERING] = datagram->tails[FERRY_INITIATING];
    }
    ferry_link_fail(link, (enum ferry_status)datagram->status);
    stop_sending_close(link);
    if (datagram->type == FERRY_DATAGRAM_CLOSE)
        ferry_link_say(link, FERRY_DATAGRAM_CLOSED);
}

/* Completions do not count: what a restart sends again completes again. */
static uint32_t entries_moved(const struct ferry_link *link)
{
    const struct ferry_rings *rings = link->rings;

    return rings[FERRY_INITIATING].acked + rings[FERRY_INITIATING].consumed +
           rings[FERRY_ANSWERING].acked + rings[FERRY_ANSWERING].consumed;
}

void ferry_link_restart(struct ferry_link *link, uint32_t generation)
{
    FERRY_ASSERT(link->restartable && link->opened && link->state <= FERRY_LINK_OPEN);
    FERRY_COUNT(link->transport, link_restarts);
    FERRY_MARK(link->transport, link_restarted);
    link->futile_restarts =
        link->progress == link->progress_at_restart ? link->futile_restarts + 1 : 0;
    link->progress_at_restart = link->progress;
    link->silence_doublings = entries_moved(link) == link->entries_at_restart
                                  ? ferry_min32(link->silence_doublings + 1, DOUBLINGS_MAX)
                                  : 0;
    link->entries_at_restart = entries_moved(link);
    link->generation = generation;
    link->state = FERRY_LINK_DRAINING;
    fall_silent(link);
    ferry_send_queue_abandon(link);
    fail_qp(&link->work);
}

void ferry_link_qp_broken(struct ferry_link_qp *end)
{
    struct ferry_link *link = end->link;

    if (end->failing)
        return;
    if (end == &link->work && link->restartable && link->opened && link->state <= FERRY_LINK_OPEN &&
        link->futile_restarts < FUTILE_RESTARTS_MAX) {
        ferry_link_restart(link, link->generation + 1);
        return;
    }
    /* The peer that was to hear of the close has gone, or has heard. */
    if (link->state == FERRY_LINK_CLOSING)
        stop_sending_close(link);
    link->broke |= link->state < FERRY_LINK_CLOSING;
    ferry_link_fail(link, FERRY_LINK_LOST);
}

void ferry_link_qp_drained(struct ferry_link_qp *end)
{
    struct ferry_link *link = end->link;

    ferry_link_qp_destroy(end);
    if (link->state == FERRY_LINK_DRAINING) {
        link->state = FERRY_LINK_PAUSED;
        ferry_link_wake(link);
    }
    end_if_drained(link);
}

static void silence_tick(struct ferry_timer *timer)
{
    struct ferry_link *link = timer_link(timer);

    if (!link->busy)
        return;

    /* With no work posted, it waits for other links and not for its peer. */
    const bool in_line =
        ferry_list_linked(&link->queue.budget_node) && link->queue.added == link->queue.done;

    link->ticks = link->progress == link->progress_at_silence && !in_line ? link->ticks + 1 : 0;
    link->progress_at_silence = link->progress;
    if (link->ticks >= (uint32_t)SILENT_TICKS << link->silence_doublings)
        ferry_link_restart(link, link->generation + 1);
    else
        ferry_link_start_ticks(link, silence_tick);
}

void ferry_link_restart_if_silent(struct ferry_link *link)
{
    if (!link->restartable || link->state != FERRY_LINK_OPEN)
        return;
    link->busy = true; /* The next tick may come before the owner's next turn says so. */
    if (ferry_timer_running(&link->timer))
        return;
    link->ticks = 0;
    link->progress_at_silence = link->progress;
    ferry_link_start_ticks(link, silence_tick);
    ferry_link_wake(link);
}

static void give_back(struct ferry_link *link)
{
    ferry_send_queue_abandon(link);
    ferry_budget_give(link, link->queue.budget);
    ferry_link_deallocate(link);
}

void ferry_link_release(struct ferry_link *link)
{
    FERRY_ASSERT(link->state >= FERRY_LINK_ENDED);
    link->state = FERRY_LINK_RELEASED;
    give_back(link);
    if (!link->sends_close && !link->datagrams_due)
        ferry_link_destroy(link);
}

void ferry_link_destroy(struct ferry_link *link)
{
    struct ferry_transport *transport = link->transport;

    ferry_link_qp_destroy(&link->work);
    ferry_link_qp_destroy(&link->keepalive);
    give_back(link);
    fall_silent(link);
    stop_watching(link);
    ferry_path_release(transport, link->path);
    ferry_hash_remove(&transport->links_by_peer, &link->peer_node);
    ferry_list_remove(&link->ready_node);
    ferry_list_remove(&link->node);
    ferry_release_array(transport->allocator, link, 1, transport->link_size);
}
