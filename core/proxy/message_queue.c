#include "core/proxy/message_queue.h"

#include "core/link/handshake.h"
#include "core/protocol/names.h"
#include "core/proxy/notice.h"
#include "core/proxy/region.h"

static uint32_t offer_count(const struct ferry_core *core)
{
    return ferry_max32(1, core->config.unexpected_limit);
}

static void free_peer(struct ferry_peer *peer)
{
    struct ferry_core *core = ferry_peer_core(peer);

    ferry_list_remove(&peer->node);
    ferry_list_remove(&peer->sender.node);
    ferry_list_remove(&peer->in.turned_away_node);
    ferry_hash_remove(&peer->message_queue->peers_by_address, &peer->hash_node);
    ferry_timer_stop(&peer->timer);
    ferry_path_release(&core->transport, peer->path);
    ferry_release_array(core->allocator, peer->in.headers, peer->in.header_count,
                        sizeof(*peer->in.headers));
    FERRY_DELETE(core->allocator, peer);
}

void ferry_message_queue_destroy(struct ferry_rank *rank)
{
    struct ferry_core *core = rank->core;
    struct ferry_message_queue *message_queue = rank->message_queue;

    if (!message_queue)
        return;
    FERRY_LIST_EACH(node, &message_queue->unexpected) {
        const struct ferry_offer *offer = FERRY_CONTAINER(node, struct ferry_offer, node);

        if (offer->packet)
            ferry_packet_release_kept(&rank->job->share, offer->packet);
    }
    FERRY_LIST_EACH(node, &message_queue->peers)
        free_peer(FERRY_CONTAINER(node, struct ferry_peer, node));
    ferry_hash_free(&message_queue->peers_by_address, core->allocator);
    ferry_release_array(core->allocator, message_queue->messages, 2 * (size_t)rank->message_depth,
                        sizeof(*message_queue->messages));
    ferry_release_array(core->allocator, message_queue->offers, offer_count(core),
                        sizeof(*message_queue->offers));
    FERRY_DELETE(core->allocator, message_queue);
    rank->message_queue = NULL;
}

/* Most ranks never use messages, so it is set up with the first. NULL if resources are short. */
static struct ferry_message_queue *message_queue_of(struct ferry_rank *rank)
{
    struct ferry_core *core = rank->core;
    struct ferry_message_queue *message_queue = rank->message_queue;

    if (message_queue)
        return message_queue;
    message_queue = FERRY_NEW(core->allocator, struct ferry_message_queue);
    if (!message_queue)
        return NULL;
    rank->message_queue = message_queue;
    message_queue->rank = rank;
    message_queue->next_sequence = core->config.first_sequence;
    ferry_list_init(&message_queue->free_offers);
    ferry_list_init(&message_queue->unexpected);
    ferry_list_init(&message_queue->unmatched);
    ferry_list_init(&message_queue->turned_away);
    ferry_list_init(&message_queue->finished);
    ferry_list_init(&message_queue->peers);
    message_queue->messages = ferry_allocate_array(core->allocator, 2 * (size_t)rank->message_depth,
                                                   sizeof(*message_queue->messages));
    message_queue->offers =
        ferry_allocate_array(core->allocator, offer_count(core), sizeof(*message_queue->offers));
    if (!message_queue->messages || !message_queue->offers) {
        ferry_message_queue_destroy(rank);
        return NULL;
    }
    for (uint32_t i = 0; i < core->config.unexpected_limit; i++)
        ferry_list_append(&message_queue->free_offers, &message_queue->offers[i].node);
    return message_queue;
}

/* Answers go first: they are what lets the peer go on. */
static bool send_due(struct ferry_sender *sender)
{
    struct ferry_peer *peer = FERRY_CONTAINER(sender, struct ferry_peer, sender);
    enum ferry_emission emission = ferry_incoming_emit(peer);

    if (emission == FERRY_NOTHING_DUE)
        emission = ferry_outgoing_emit(peer);
    if (emission == FERRY_EMITTED)
        ferry_peer_wake(peer);
    return emission != FERRY_NO_ROOM;
}

static void fail_peer(struct ferry_peer *peer, enum ferry_status status)
{
    if (peer->out.active || !ferry_list_empty(&peer->out.parked) ||
        !ferry_list_empty(&peer->out.queued) || !ferry_list_empty(&peer->in.matched))
        ferry_notice_failure(peer->message_queue->rank, FERRY_NOTICE_MESSAGES_FAILED,
                             &peer->address, status, FERRY_RESOURCE_MEMORY);
    ferry_outgoing_fail(peer, status);
    ferry_incoming_fail(peer, status);
}

/* A rank that is computing answers nothing, but a link to it shows that it lives. */
static bool has_timed_out(struct ferry_peer *peer)
{
    const struct ferry_rank *rank = peer->message_queue->rank;

    if (++peer->silent_ticks * rank->core->transport.retry_timers.interval_ns <
        rank->connect_timeout_ns)
        return false;

    const struct ferry_link *link = ferry_link_find(&rank->job->share, &peer->address);

    peer->silent_ticks = 0;
    return !link || !link->opened || !link->peer_embedded;
}

static void rest(struct ferry_peer *peer)
{
    struct ferry_message_queue *message_queue = peer->message_queue;
    struct ferry_transport *transport = &ferry_peer_core(peer)->transport;

    peer->silent_ticks = 0;
    peer->idle = true;
    if (peer->in.offers_held || ferry_list_linked(&peer->sender.node) ||
        transport->now_ns - peer->heard_ns < 2 * message_queue->rank->connect_timeout_ns) {
        ferry_timer_start(&peer->timer, &transport->keepalive_timers, transport->now_ns,
                          peer->timer.expire);
        return;
    }
    FERRY_MARK(transport, message_peer_forgotten);
    if (peer->in.started)
        message_queue->forgotten_ns = ferry_max64(message_queue->forgotten_ns, peer->heard_ns);
    free_peer(peer);
}

static void tick(struct ferry_timer *timer)
{
    struct ferry_peer *peer = FERRY_CONTAINER(timer, struct ferry_peer, timer);
    const bool sending = ferry_outgoing_tick(peer);
    const bool receiving = ferry_incoming_tick(peer);

    if (!sending && !receiving) {
        rest(peer);
        return;
    }
    if (has_timed_out(peer)) {
        FERRY_MARK(ferry_peer_core(peer), message_timed_out);
        fail_peer(peer, FERRY_TIMED_OUT);
    }
    ferry_peer_wake(peer);
}

static struct ferry_peer *find_peer(const struct ferry_message_queue *message_queue,
                                    const struct ferry_address *address)
{
    const uint64_t key = ferry_address_hash(address);
    struct ferry_hash_node *node = NULL;

    while (message_queue && (node = ferry_hash_find(&message_queue->peers_by_address, key, node))) {
        struct ferry_peer *peer = FERRY_CONTAINER(node, struct ferry_peer, hash_node);

        if (ferry_address_equal(&peer->address, address))
            return peer;
    }
    return NULL;
}

/* Finds the peer or sets it up. Returns as ferry_path_hold does. */
static enum ferry_status meet_peer(struct ferry_message_queue *message_queue,
                                   const struct ferry_address *address, struct ferry_peer **met,
                                   enum ferry_resource *lacking)
{
    struct ferry_core *core = message_queue->rank->core;

    *met = find_peer(message_queue, address);
    if (*met)
        return FERRY_OK;

    const bool full = message_queue->peers_by_address.count >= core->config.connection_limit;
    struct ferry_peer *peer = full ? NULL : FERRY_NEW(core->allocator, struct ferry_peer);

    *lacking = full ? FERRY_RESOURCE_CONNECTIONS : FERRY_RESOURCE_MEMORY;

    const enum ferry_status status =
        peer ? ferry_path_hold(&core->transport, address, &peer->path, lacking)
             : FERRY_NO_RESOURCES;

    if (status == FERRY_NO_RESOURCES)
        ferry_count_shortage(&core->transport, *lacking);
    if (status) {
        ferry_notice_failure(message_queue->rank, FERRY_NOTICE_MESSAGES_FAILED, address, status,
                             *lacking);
        FERRY_DELETE(core->allocator, peer);
        return status;
    }
    peer->message_queue = message_queue;
    peer->address = *address;
    peer->sender.send = send_due;
    peer->timer.expire = tick;
    peer->heard_ns = core->transport.now_ns;
    peer->out.next_sequence = message_queue->next_sequence;
    peer->in.token = ferry_transport_number(&core->transport);
    ferry_list_init(&peer->out.queued);
    ferry_list_init(&peer->out.parked);
    ferry_list_init(&peer->in.matched);
    ferry_list_init(&peer->in.free_headers);
    ferry_list_append(&message_queue->peers, &peer->node);
    ferry_hash_add(&message_queue->peers_by_address, core->allocator, &peer->hash_node,
                   ferry_address_hash(address));
    *met = peer;
    return FERRY_OK;
}

static uint8_t report_type(bool is_receive)
{
    return is_receive ? FERRY_REPORT_MESSAGE_RECEIVED : FERRY_REPORT_MESSAGE_SENT;
}

void ferry_message_queue_report(struct ferry_message_queue *message_queue)
{
    struct ferry_message *message;

    while ((message = ferry_first_message(&message_queue->finished))) {
        struct ferry_report report = {
            .type = report_type(message->is_receive),
            .status = (uint8_t)message->status,
            .handle = message->handle,
            .length = message->length,
            .value = message->tag,
            .address = message->peer,
        };

        if (!ferry_rank_report(message_queue->rank, &report))
            return;
        ferry_list_remove(&message->node);
        message->posted = false;
        message_queue->posted--;
    }
}

void ferry_message_queue_region_gone(struct ferry_message_queue *message_queue)
{
    for (uint32_t i = 0; i < 2 * message_queue->rank->message_depth; i++) {
        struct ferry_message *message = &message_queue->messages[i];

        if (!message->posted || message->done ||
            ferry_spans_valid(message_queue->rank, message->spans, message->span_count, 0))
            continue;
        if (message->matched)
            ferry_incoming_end(find_peer(message_queue, &message->peer), message,
                               FERRY_LOCAL_ACCESS);
        else if (message->is_receive)
            ferry_message_finish(message_queue, message, FERRY_LOCAL_ACCESS);
        else
            ferry_outgoing_finish(find_peer(message_queue, &message->peer), message,
                                  FERRY_LOCAL_ACCESS);
    }
}

static void cancel_receives(struct ferry_message_queue *message_queue)
{
    struct ferry_message *message;

    while (message_queue && (message = ferry_first_message(&message_queue->unmatched)))
        ferry_message_finish(message_queue, message, FERRY_FLUSHED);
}

static void post(struct ferry_message_queue *message_queue, struct ferry_message *message,
                 const struct ferry_command *command)
{
    *message = (struct ferry_message){
        .peer = command->peer,
        .tag = command->tag,
        .handle = command->handle,
        .capacity = command->total,
        .posted = true,
        .is_receive = command->type == FERRY_COMMAND_MESSAGE_RECEIVE,
        .any_origin = command->flags & FERRY_COMMAND_ANY_ORIGIN,
        .span_count = command->span_count,
    };
    memcpy(message->spans, command->spans, command->span_count * sizeof(*message->spans));
    message_queue->posted++;
    if (message->is_receive) {
        ferry_incoming_post(message_queue, message);
        return;
    }

    struct ferry_peer *peer;
    enum ferry_resource lacking;
    const enum ferry_status status = meet_peer(message_queue, &command->peer, &peer, &lacking);

    if (status) {
        message->tag = lacking;
        ferry_message_finish(message_queue, message, status);
        return;
    }
    message_queue->next_sequence++;
    ferry_outgoing_post(peer, message);
}

bool ferry_message_queue_command(struct ferry_rank *rank, const struct ferry_command *command)
{
    const bool is_receive = command->type == FERRY_COMMAND_MESSAGE_RECEIVE;

    if (command->type == FERRY_COMMAND_MESSAGE_CANCEL) {
        cancel_receives(rank->message_queue);
        return true;
    }
    if (command->handle >= rank->message_depth)
        return false;

    struct ferry_message_queue *message_queue = message_queue_of(rank);

    if (!message_queue) {
        const struct ferry_report report = {.type = report_type(is_receive),
                                            .status = FERRY_NO_RESOURCES,
                                            .handle = command->handle};

        ferry_count_shortage(&rank->core->transport, FERRY_RESOURCE_MEMORY);
        ferry_notice_failure(rank, FERRY_NOTICE_MESSAGES_FAILED, NULL, FERRY_NO_RESOURCES,
                             FERRY_RESOURCE_MEMORY);
        ferry_rank_answer(rank, &report);
        return true;
    }

    struct ferry_message *message =
        &message_queue->messages[command->handle + (is_receive ? rank->message_depth : 0)];

    if (message->posted)
        return false;
    post(message_queue, message, command);
    return true;
}

/* A peer that was stopped may ask about a message long after it was given up here. While a link
 * shows that this rank lives, it would ask for ever. */
static void answer_forgotten(struct ferry_core *core, const struct ferry_datagram *datagram)
{
    struct ferry_datagram lost = {.type = FERRY_DATAGRAM_STATE, .state = FERRY_MESSAGE_LOST};
    struct ferry_datagram cancel = {.type = FERRY_DATAGRAM_CANCEL};

    if (datagram->type == FERRY_DATAGRAM_POLL)
        ferry_datagram_answer(&core->transport, datagram, &lost);
    else if (datagram->type == FERRY_DATAGRAM_GO)
        ferry_datagram_answer(&core->transport, datagram, &cancel);
}

bool ferry_message_queue_datagram(struct ferry_core *core, struct ferry_rank *rank,
                                  const struct ferry_datagram *datagram,
                                  struct ferry_packet *packet)
{
    if (!rank || !rank->endpoint) {
        struct ferry_datagram answer = {.type = FERRY_DATAGRAM_GONE};

        FERRY_COUNT(core, datagrams_stale);
        if (datagram->type != FERRY_DATAGRAM_GONE)
            ferry_datagram_answer(&core->transport, datagram, &answer);
        return false;
    }

    struct ferry_peer *peer = find_peer(rank->message_queue, &datagram->from);

    /* Short of resources, it has the sender wait and offer again. */
    if (!peer && datagram->type == FERRY_DATAGRAM_OFFER &&
        (!message_queue_of(rank) ||
         meet_peer(rank->message_queue, &datagram->from, &peer, &(enum ferry_resource){0}))) {
        struct ferry_datagram answer = {.type = FERRY_DATAGRAM_STATE, .state = FERRY_MESSAGE_BUSY};

        ferry_datagram_answer(&core->transport, datagram, &answer);
    }
    if (!peer) {
        answer_forgotten(core, datagram);
        return false;
    }
    peer->silent_ticks = 0;
    peer->heard_ns = core->transport.now_ns;
    if (datagram->type <= FERRY_DATAGRAM_CANCEL)
        return ferry_incoming_datagram(peer, datagram, packet);
    if (datagram->type == FERRY_DATAGRAM_GONE) {
        FERRY_MARK(core, message_peer_gone);
        fail_peer(peer, FERRY_UNREACHABLE);
    } else {
        ferry_outgoing_datagram(peer, datagram);
    }
    return false;
}
