#include "core/link/transport.h"

#include "core/link/handshake.h"
#include "core/link/keepalive.h"
#include "core/link/lifecycle.h"
#include "core/link/send_queue.h"
#include "core/link/share.h"
#include "core/protocol/names.h"
#include "util/assert.h"

enum {
    RETRY_TICKS = 512, /* In one connect_timeout. */
    PROBES_PER_STALL = 64,
};

static uint32_t completions(const struct ferry_config *config)
{
    return config->send_budget + config->receive_depth + 2 * config->datagram_depth;
}

bool ferry_transport_fit(struct ferry_config *config, const struct ferry_fabric_limits *limits)
{
    config->send_depth = ferry_min32(config->send_depth, limits->send_depth);
    config->receive_depth = ferry_min32(
        ferry_max32(config->receive_depth, FERRY_RECEIVES_PER_CREDIT), limits->receives);
    config->datagram_depth = ferry_min32(config->datagram_depth, limits->datagram_depth);
    config->segment_size = ferry_min32(config->segment_size, limits->transfer_size);
    config->mtu = config->mtu ? ferry_min32(config->mtu, limits->mtu) : limits->mtu;
    while (completions(config) > limits->completions) {
        uint32_t *largest = config->receive_depth > config->send_budget ? &config->receive_depth
                                                                        : &config->send_budget;

        if (2 * config->datagram_depth > *largest)
            largest = &config->datagram_depth;
        *largest /= 2;
    }
    return config->send_budget && config->receive_depth >= FERRY_RECEIVES_PER_CREDIT &&
           config->datagram_depth && limits->datagram_size >= FERRY_DATAGRAM_SIZE_MIN;
}

int ferry_transport_open(struct ferry_transport *transport, uint32_t epoch)
{
    const struct ferry_config *config = transport->config;
    const struct ferry_fabric_queues queues = {
        .completions = completions(config),
        .receives = config->receive_depth,
        .datagram_depth = config->datagram_depth,
    };
    struct ferry_fabric_address address;
    int error = transport->fabric->ops->start(transport->fabric, &queues, &address);

    if (error)
        return error;
    memcpy(transport->address.bytes, address.bytes, sizeof(address.bytes));
    ferry_store32(transport->address.bytes + FERRY_ADDRESS_EPOCH_AT, epoch);
    transport->last_number = config->first_sequence;
    transport->budget = config->send_budget;
    ferry_list_init(&transport->shares);
    ferry_list_init(&transport->ready_shares);
    ferry_list_init(&transport->refused_links);
    ferry_list_init(&transport->budget_line);
    ferry_list_init(&transport->keepalive_line);
    ferry_timer_queue_init(&transport->retry_timers, config->connect_timeout_ns / RETRY_TICKS,
                           epoch);
    ferry_timer_queue_init(&transport->keepalive_timers, config->keepalive_ns, epoch);
    ferry_timer_queue_init(&transport->probe_timers, config->stall_timeout_ns / PROBES_PER_STALL,
                           epoch);
    transport->timeout_ticks =
        (uint32_t)(config->connect_timeout_ns / transport->retry_timers.interval_ns);
    error = ferry_packets_open(transport);
    if (error)
        ferry_transport_close(transport);
    return error;
}

void ferry_transport_close(struct ferry_transport *transport)
{
    FERRY_ASSERT(!transport->share_count);
    transport->fabric->ops->stop(transport->fabric);
    ferry_packets_close(transport);
    ferry_hash_free(&transport->shares_by_key, transport->allocator);
    ferry_hash_free(&transport->links_by_peer, transport->allocator);
    ferry_hash_free(&transport->links_by_qp, transport->allocator);
}

void ferry_transport_begin_run(struct ferry_transport *transport, uint64_t now_ns)
{
    struct ferry_list *node;

    FERRY_ASSERT(now_ns >= transport->now_ns);
    transport->now_ns = now_ns;
    transport->more = false;
    transport->refused = false;
    while ((node = ferry_list_pop(&transport->refused_links)))
        ferry_link_wake(FERRY_CONTAINER(node, struct ferry_link, ready_node));
}

static void work_done(struct ferry_link_qp *end, const struct ferry_fabric_event *event)
{
    struct ferry_link *link = end->link;
    const uint32_t count = (uint32_t)event->id + 1;

    if (end == &link->keepalive) {
        ferry_keepalive_done(link);
        return;
    }

    const uint32_t reads_done = link->queue.reads_done;
    const bool was_full =
        link->queue.added - link->queue.done == link->transport->config->send_depth;

    ferry_send_queue_done(link, event->id);
    /* A keepalive shows that the peer's adapter is there, not that the peer is. */
    if (!link->restartable && link->keepalive_out && ferry_reached(count, link->keepalive_end)) {
        link->keepalive_out = false;
        link->progress += count != link->keepalive_end;
    } else {
        link->progress++;
    }
    /* Most writes carry entries or tails, and nothing waits for them. */
    if (was_full || link->queue.reads_done != reads_done || link->awaits_writes)
        ferry_link_wake(link);
}

static void immediate_arrived(struct ferry_link_qp *end, uint32_t immediate)
{
    struct ferry_link *link = end->link;
    const enum ferry_side theirs = (enum ferry_side)(immediate >> FERRY_IMMEDIATE_SIDE_SHIFT & 1);

    if (end != &link->work ||
        !ferry_rings_take_immediate(&link->rings[ferry_other_side(theirs)], immediate)) {
        FERRY_MARK(link->transport, bad_immediate);
        ferry_link_fail_protocol(link);
        return;
    }
    link->progress++;
    if (link->state == FERRY_LINK_JOINING) {
        FERRY_MARK(link->transport, data_overtook_handshake);
        ferry_link_peer_ready(link);
    }
    ferry_link_wake(link);
}

static void qp_event(struct ferry_transport *transport, const struct ferry_fabric_event *event)
{
    struct ferry_hash_node *node = ferry_hash_find(&transport->links_by_qp, event->qp_number, NULL);

    if (!node)
        return;

    struct ferry_link_qp *end = FERRY_CONTAINER(node, struct ferry_link_qp, node);

    if (event->status != FERRY_FABRIC_OK) {
        if (event->status == FERRY_FABRIC_REMOTE_ACCESS)
            FERRY_MARK(transport, fabric_refused_access);
        if (event->status != FERRY_FABRIC_FLUSHED)
            end->link->fabric_status = event->status;
    }
    if (event->kind == FERRY_FABRIC_QP_DRAINED)
        ferry_link_qp_drained(end);
    else if (event->kind == FERRY_FABRIC_QP_BROKEN || event->status != FERRY_FABRIC_OK)
        ferry_link_qp_broken(end);
    else if (event->kind == FERRY_FABRIC_WORK_DONE)
        work_done(end, event);
    else if (event->kind == FERRY_FABRIC_IMMEDIATE)
        immediate_arrived(end, event->immediate);
    else
        ferry_link_qp_connected(end);
}

static void lose_device(struct ferry_transport *transport)
{
    FERRY_MARK(transport, device_lost);
    transport->device_lost = true;
    FERRY_LIST_EACH(share, &transport->shares) {
        FERRY_LIST_EACH(node, &FERRY_CONTAINER(share, struct ferry_share, node)->links)
            ferry_link_fail(FERRY_CONTAINER(node, struct ferry_link, node), FERRY_LINK_LOST);
    }
}

void ferry_transport_event(struct ferry_transport *transport,
                           const struct ferry_fabric_event *event)
{
    FERRY_ASSERT(event->kind != FERRY_FABRIC_DATAGRAM_RECEIVED);
    if (event->kind == FERRY_FABRIC_DATAGRAM_SENT) {
        ferry_packets_sent(transport);
    } else if (event->kind == FERRY_FABRIC_DEVICE_LOST) {
        lose_device(transport);
    } else {
        FERRY_ADD(transport, completions, event->kind == FERRY_FABRIC_WORK_DONE);
        transport->receives_posted -= event->kind == FERRY_FABRIC_IMMEDIATE;
        qp_event(transport, event);
    }
}

void ferry_transport_refill(struct ferry_transport *transport)
{
    if (!ferry_receives_owed(transport) || transport->device_lost)
        return;

    const int taken = transport->fabric->ops->post_receives(
        transport->fabric, transport->receives_reserved - transport->receives_posted);

    transport->receives_posted += taken > 0 ? (uint32_t)taken : 0;
    if (ferry_receives_owed(transport)) {
        FERRY_MARK(transport, receive_refill_refused);
        transport->refused = true;
    }
}

void ferry_transport_tick(struct ferry_transport *transport)
{
    ferry_timers_expire(&transport->retry_timers, transport->now_ns);
    ferry_timers_expire(&transport->keepalive_timers, transport->now_ns);
    ferry_timers_expire(&transport->probe_timers, transport->now_ns);
    ferry_keepalive_serve(transport);
    ferry_transport_refill(transport);
}

uint64_t ferry_transport_end_run(struct ferry_transport *transport)
{
    if (!transport->refused)
        ferry_transport_refill(transport);
    ferry_packets_serve(transport);
    if (transport->more || !ferry_list_empty(&transport->ready_shares))
        return transport->now_ns;

    const uint64_t timer_ns =
        ferry_min64(ferry_timer_next(&transport->retry_timers),
                    ferry_min64(ferry_timer_next(&transport->keepalive_timers),
                                ferry_timer_next(&transport->probe_timers)));

    /* A device that has room again raises no event. */
    if (transport->refused)
        return ferry_min64(timer_ns, transport->now_ns + transport->config->poll_interval_ns);
    return timer_ns;
}
