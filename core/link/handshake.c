#include "core/link/handshake.h"

#include "core/link/keepalive.h"
#include "core/link/lifecycle.h"
#include "core/link/params.h"
#include "core/link/send_queue.h"
#include "core/protocol/names.h"
#include "util/assert.h"

static uint64_t peer_key(const struct ferry_share *share, const struct ferry_address *peer)
{
    return ferry_hash_mix(ferry_address_hash(peer), share->key_node.key);
}

/* By epoch first, which unlike the rest of an address is for a core's driver to choose. */
static int compare_with(const struct ferry_share *share, const struct ferry_address *peer)
{
    const struct ferry_address *own = &share->transport->address;

    if (ferry_address_epoch(own) != ferry_address_epoch(peer))
        return ferry_address_epoch(own) < ferry_address_epoch(peer) ? -1 : 1;
    return memcmp(own->bytes, peer->bytes, sizeof(peer->bytes));
}

/* The one with that number, or with 0 the one that is not ending. A core's link to itself has both
 * its ends here, and `active` tells them apart. */
static struct ferry_link *find(const struct ferry_share *share, const struct ferry_address *peer,
                               bool active, uint32_t number)
{
    const uint64_t key = peer_key(share, peer);
    struct ferry_hash_node *node = NULL;

    while ((node = ferry_hash_find(&share->transport->links_by_peer, key, node))) {
        struct ferry_link *link = FERRY_CONTAINER(node, struct ferry_link, peer_node);

        if (link->share == share && link->active == active &&
            ferry_address_equal(&link->peer, peer) &&
            (number ? link->number == number : link->state < FERRY_LINK_CLOSING))
            return link;
    }
    return NULL;
}

struct ferry_link *ferry_link_find(const struct ferry_share *share,
                                   const struct ferry_address *rank)
{
    const struct ferry_address peer = ferry_address_of_core(rank);

    return find(share, &peer, compare_with(share, &peer) <= 0, 0);
}

static void open_link(struct ferry_link *link)
{
    link->state = FERRY_LINK_OPEN;
    link->short_of_resources = false;
    ferry_timer_stop(&link->timer);
    if (!link->opened && !link->local)
        ferry_keepalive_start(link);
    FERRY_ADD(link->transport, links_opened, !link->opened);
    link->opened = true;
    ferry_link_wake(link);
}

/* Says what is due in its state, if it has what that promises. */
static void offer(struct ferry_link *link)
{
    if (link->state == FERRY_LINK_JOINING) {
        if (!link->active)
            ferry_link_say(link, FERRY_DATAGRAM_REPLY);
        return;
    }
    if (!ferry_link_allocate(link))
        return;
    if (link->local) {
        FERRY_MARK(link->transport, same_host_route);
        ferry_link_agree(link, &link->params);
        open_link(link);
    } else {
        ferry_link_say(link, FERRY_DATAGRAM_REQUEST);
    }
}

/* Users have deadlines of their own. They should hear of a shortage before those run out. */
static bool gives_up(struct ferry_link *link)
{
    const uint32_t timeout = link->transport->timeout_ticks;

    if (link->opened)
        return false;
    if (link->short_of_resources && link->ticks >= timeout / 2) {
        ferry_link_fail(link, FERRY_NO_RESOURCES);
    } else if (!link->users && link->ticks >= timeout) {
        FERRY_MARK(link->transport, handshake_timed_out);
        ferry_link_fail(link, FERRY_TIMED_OUT);
    }
    return link->state >= FERRY_LINK_CLOSING;
}

static void tick(struct ferry_timer *timer)
{
    struct ferry_link *link = FERRY_CONTAINER(timer, struct ferry_link, timer);
    struct ferry_transport *transport = link->transport;
    /* A peer that computes for hours need not be called several times a second. */
    const bool slowly = ++link->ticks > transport->timeout_ticks && link->opened;

    link->answered_stale = false;
    if (gives_up(link))
        return;
    ferry_timer_start(timer, slowly ? &transport->keepalive_timers : &transport->retry_timers,
                      transport->now_ns, tick);
    if (slowly || ferry_retry_due(link->ticks, link->peer_node.key + link->active)) {
        FERRY_COUNT(transport, datagrams_resent);
        offer(link);
    }
}

static void begin(struct ferry_link *link)
{
    link->state = FERRY_LINK_CONNECTING;
    link->peer_ready = false;
    link->answered_stale = false;
    link->ticks = 0;
    ferry_link_start_ticks(link, tick);
}

static enum ferry_status create(struct ferry_share *share, const struct ferry_address *peer,
                                bool active, struct ferry_link **created,
                                enum ferry_resource *lacking)
{
    struct ferry_transport *transport = share->transport;
    struct ferry_link *link = ferry_allocate_array(transport->allocator, 1, transport->link_size);

    *lacking = FERRY_RESOURCE_MEMORY;

    const enum ferry_status status =
        link ? ferry_path_hold(transport, peer, &link->path, lacking) : FERRY_NO_RESOURCES;

    if (status) {
        ferry_release_array(transport->allocator, link, 1, transport->link_size);
        return status;
    }
    link->transport = transport;
    link->share = share;
    link->peer = *peer;
    link->active = active;
    link->restartable = transport->embedded;
    link->number = ferry_transport_number(transport);
    link->queue.added = link->queue.done = transport->config->first_sequence;
    link->queue.reads_added = link->queue.reads_done = transport->config->first_sequence;
    ferry_list_append(&share->links, &link->node);
    ferry_hash_add(&transport->links_by_peer, transport->allocator, &link->peer_node,
                   peer_key(share, peer));
    begin(link);
    *created = link;
    return FERRY_OK;
}

enum ferry_status ferry_link_get(struct ferry_share *share, const struct ferry_address *rank,
                                 struct ferry_link **link, enum ferry_resource *lacking)
{
    const struct ferry_transport *transport = share->transport;
    const struct ferry_address peer = ferry_address_of_core(rank);
    const int order = compare_with(share, &peer);

    if (transport->device_lost)
        return FERRY_LINK_LOST;
    *link = find(share, &peer, order <= 0, 0);
    if (*link)
        return FERRY_OK;

    const enum ferry_status status = create(share, &peer, order <= 0, link, lacking);

    if (status)
        return status;
    (*link)->local = !order && transport->config->same_host_shortcut && !transport->embedded;
    offer(*link);
    return FERRY_OK;
}

void ferry_link_resume(struct ferry_link *link)
{
    FERRY_ASSERT(link->state == FERRY_LINK_PAUSED);
    ferry_send_queue_reset(link);
    begin(link);
    offer(link);
    ferry_keepalive_watch(link);
}

static void open_if_ready(struct ferry_link *link)
{
    if (link->state != FERRY_LINK_JOINING || !link->peer_ready || !link->work.connected ||
        (link->restartable && !link->keepalive.connected))
        return;
    if (link->active)
        ferry_link_say(link, FERRY_DATAGRAM_READY);
    open_link(link);
}

void ferry_link_qp_connected(struct ferry_link_qp *end)
{
    end->connected = true;
    open_if_ready(end->link);
}

void ferry_link_peer_ready(struct ferry_link *link)
{
    link->peer_ready = true;
    open_if_ready(link);
}

static bool rejoin(struct ferry_link *link, const struct ferry_datagram *datagram)
{
    for (enum ferry_side side = FERRY_INITIATING; side < FERRY_SIDES; side++) {
        struct ferry_rings *rings = &link->rings[side];
        const enum ferry_side theirs = ferry_other_side(side);

        if (!ferry_rings_rejoin(rings, rings->first + datagram->heads[theirs],
                                rings->first + datagram->tails[theirs]))
            return false;
    }
    return true;
}

static void join(struct ferry_link *link, const struct ferry_datagram *datagram)
{
    link->state = FERRY_LINK_JOINING;
    link->peer_ready = link->active;
    link->short_of_resources = false;
    link->ticks = 0;
    ferry_link_start_ticks(link, tick);
    if (!link->opened) {
        ferry_link_agree(link, &datagram->params);
    } else if (!rejoin(link, datagram)) {
        ferry_link_fail_protocol(link);
        return;
    }
    if (ferry_link_connect_qps(link, &datagram->params))
        offer(link);
    else
        ferry_link_qp_broken(&link->work);
}

/* REQUEST or REPLY, of this generation, while it is connecting. */
static void take_params(struct ferry_link *link, const struct ferry_datagram *datagram)
{
    const uint32_t flags = datagram->params.flags;

    if (!link->opened) {
        link->peer_number = datagram->from_link;
        link->peer_host = ferry_name_of_blob(&datagram->payload);
        link->peer_embedded = flags & FERRY_PARAMS_EMBEDDED;
        link->restartable |= link->peer_embedded;
    }

    /* A proxy makes its second queue pair only once it knows that the peer is embedded. */
    const bool complete = link->restartable == ((flags & FERRY_PARAMS_KEEPALIVE) != 0);
    const bool wanted = link->active == (datagram->type == FERRY_DATAGRAM_REPLY);

    if (complete && wanted && ferry_link_allocate(link)) {
        join(link, datagram);
        return;
    }
    if (ferry_link_allocate(link)) {
        offer(link);
    } else if (!link->opened) {
        struct ferry_datagram answer = {.type = FERRY_DATAGRAM_CLOSED,
                                        .status = FERRY_NO_RESOURCES,
                                        .resource = (uint8_t)link->resource};

        ferry_datagram_answer(link->transport, datagram, &answer);
    }
}

static void note_stale(struct ferry_link *link)
{
    FERRY_COUNT(link->transport, datagrams_stale);
    FERRY_MARK(link->transport, handshake_duplicate);
}

static void take_handshake(struct ferry_link *link, const struct ferry_datagram *datagram)
{
    const int32_t ahead = (int32_t)(datagram->generation - link->generation);

    /* Only an end that has opened restarts, so this stands for a READY that was lost. */
    if (ahead > 0 && !link->opened && link->state == FERRY_LINK_JOINING) {
        ferry_link_peer_ready(link);
        if (!link->opened)
            return;
    }
    if (ahead > 0 && !link->opened) {
        /* The peer restarts what never got its parameters here. */
        link->may_retry = true;
        ferry_link_fail(link, FERRY_LINK_LOST);
    } else if (ahead > 0 && !link->restartable) {
        ferry_link_fail_protocol(link);
    } else if (ahead > 0 && (link->state == FERRY_LINK_JOINING || link->state == FERRY_LINK_OPEN)) {
        ferry_link_restart(link, datagram->generation);
    } else if (ahead >= 0 && link->state == FERRY_LINK_CONNECTING &&
               datagram->type != FERRY_DATAGRAM_READY) {
        link->generation = datagram->generation;
        take_params(link, datagram);
    } else if (!ahead && datagram->type == FERRY_DATAGRAM_REPLY && link->active &&
               link->state == FERRY_LINK_OPEN) {
        FERRY_MARK(link->transport, ready_repeated);
        ferry_link_say(link, FERRY_DATAGRAM_READY);
    } else if (!ahead && datagram->type == FERRY_DATAGRAM_READY &&
               link->state == FERRY_LINK_JOINING) {
        ferry_link_peer_ready(link);
    } else if (!ahead && datagram->type == FERRY_DATAGRAM_REQUEST && !link->active &&
               link->state == FERRY_LINK_JOINING) {
        /* Its REPLY may be lost, and the peer's timeout may be far shorter than its own ticks. */
        note_stale(link);
        offer(link);
    } else if (ahead < 0 && link->state == FERRY_LINK_CONNECTING && !link->answered_stale) {
        /* Once a tick. Each answer is answered, so a backlog of them would feed itself. */
        link->answered_stale = true;
        offer(link);
    } else {
        note_stale(link);
    }
}

static void take(struct ferry_link *link, const struct ferry_datagram *datagram)
{
    const uint32_t type = datagram->type;

    if (type == FERRY_DATAGRAM_CLOSED && datagram->status == FERRY_NO_RESOURCES &&
        link->state < FERRY_LINK_CLOSING) {
        /* The peer waits for it, and so does this end. */
        link->short_of_resources = link->state == FERRY_LINK_CONNECTING;
        link->resource = (enum ferry_resource)datagram->resource;
    } else if (type == FERRY_DATAGRAM_CLOSE || type == FERRY_DATAGRAM_CLOSED) {
        ferry_link_take_close(link, datagram);
    } else if (link->state >= FERRY_LINK_CLOSING) {
        if (type != FERRY_DATAGRAM_READY && type != FERRY_DATAGRAM_ALIVE && !link->sends_close)
            ferry_link_say(link, FERRY_DATAGRAM_CLOSED);
    } else if (type == FERRY_DATAGRAM_PROBE) {
        ferry_link_say(link, FERRY_DATAGRAM_ALIVE);
    } else if (type == FERRY_DATAGRAM_ALIVE) {
        FERRY_MARK(link->transport, probe_answered);
        if (datagram->working || ferry_link_is_working(link))
            link->silent_ns = 0;
    } else {
        take_handshake(link, datagram);
    }
}

/* For a REQUEST that does not know this end's number. NULL if it is stale, or has to wait. */
static struct ferry_link *find_or_create(struct ferry_share *share,
                                         const struct ferry_datagram *request)
{
    struct ferry_link *link = find(share, &request->from, !request->active, 0);

    if (link && (!link->peer_number || link->peer_number == request->from_link))
        return link;
    if (link && ferry_reached(link->peer_number, request->from_link))
        return NULL;

    /* Its connects move to the new one, and must still hear of a shortage in time. */
    const uint32_t ticks = link && link->short_of_resources && !link->opened ? link->ticks : 0;

    if (link) {
        FERRY_MARK(link->transport, link_replaced);
        link->may_retry = true;
        ferry_link_fail(link, FERRY_LINK_LOST);
    }
    if (create(share, &request->from, !request->active, &link, &(enum ferry_resource){0}))
        return NULL;
    link->ticks = ticks;
    return link;
}

static void answer_no_link(struct ferry_transport *transport, const struct ferry_datagram *datagram)
{
    struct ferry_datagram answer = {
        .type = FERRY_DATAGRAM_CLOSED,
        .status = datagram->to_link ? FERRY_LINK_LOST : FERRY_UNREACHABLE,
    };

    FERRY_COUNT(transport, datagrams_stale);
    FERRY_MARK(transport, datagram_for_no_channel);
    if (datagram->type != FERRY_DATAGRAM_CLOSED && datagram->type != FERRY_DATAGRAM_READY &&
        datagram->type != FERRY_DATAGRAM_ALIVE)
        ferry_datagram_answer(transport, datagram, &answer);
}

void ferry_link_datagram(struct ferry_share *share, const struct ferry_datagram *datagram,
                         bool welcome)
{
    struct ferry_transport *transport = share->transport;
    const int order = compare_with(share, &datagram->from);
    const bool for_us = datagram->to_core == ferry_address_core_id(&transport->address) &&
                        !ferry_address_rank(&datagram->from) &&
                        (!order || (order < 0) == !datagram->active);
    struct ferry_link *link = NULL;

    if (for_us && datagram->to_link) {
        link = find(share, &datagram->from, !datagram->active, datagram->to_link);
    } else if (for_us && welcome && datagram->type == FERRY_DATAGRAM_REQUEST &&
               !transport->device_lost) {
        link = find_or_create(share, datagram);
        if (!link)
            return;
    }
    /* It is not from this link's other end. */
    if (link && link->peer_number && link->peer_number != datagram->from_link)
        link = NULL;
    if (link && !link->local)
        take(link, datagram);
    else
        answer_no_link(transport, datagram);
}
