#include "core/mailbox.h"

#include "core/names.h"
#include "core/region.h"

static uint32_t offer_count(const struct ferry_core *core)
{
    return ferry_max32(1, core->config.unexpected_limit);
}

void ferry_mailbox_destroy(struct ferry_rank *rank)
{
    struct ferry_core *core = rank->core;
    struct ferry_mailbox *mailbox = rank->mailbox;

    if (!mailbox)
        return;
    FERRY_LIST_EACH(node, &mailbox->unexpected) {
        const struct ferry_offer *offer = FERRY_CONTAINER(node, struct ferry_offer, node);

        if (offer->packet)
            ferry_packet_release_kept(core, offer->packet);
    }
    FERRY_LIST_EACH(node, &mailbox->peers) {
        struct ferry_peer *peer = FERRY_CONTAINER(node, struct ferry_peer, node);

        ferry_list_remove(&peer->sender.node);
        ferry_timer_stop(&peer->timer);
        ferry_path_release(core, peer->path);
        FERRY_DELETE(core->allocator, peer);
    }
    ferry_hash_free(&mailbox->peers_by_address, core->allocator);
    ferry_release_array(core->allocator, mailbox->messages, 2 * (size_t)rank->message_depth,
                        sizeof(*mailbox->messages));
    ferry_release_array(core->allocator, mailbox->offers, offer_count(core),
                        sizeof(*mailbox->offers));
    FERRY_DELETE(core->allocator, mailbox);
    rank->mailbox = NULL;
}

/* Most ranks never use messages, so it is set up with the first. NULL if resources are short. */
static struct ferry_mailbox *mailbox_of(struct ferry_rank *rank)
{
    struct ferry_core *core = rank->core;
    struct ferry_mailbox *mailbox = rank->mailbox;

    if (mailbox)
        return mailbox;
    mailbox = FERRY_NEW(core->allocator, struct ferry_mailbox);
    if (!mailbox)
        return NULL;
    rank->mailbox = mailbox;
    mailbox->rank = rank;
    ferry_list_init(&mailbox->free_offers);
    ferry_list_init(&mailbox->unexpected);
    ferry_list_init(&mailbox->unmatched);
    ferry_list_init(&mailbox->turned_away);
    ferry_list_init(&mailbox->finished);
    ferry_list_init(&mailbox->peers);
    mailbox->messages = ferry_allocate_array(core->allocator, 2 * (size_t)rank->message_depth,
                                             sizeof(*mailbox->messages));
    mailbox->offers =
        ferry_allocate_array(core->allocator, offer_count(core), sizeof(*mailbox->offers));
    if (!mailbox->messages || !mailbox->offers) {
        ferry_mailbox_destroy(rank);
        return NULL;
    }
    for (uint32_t i = 0; i < core->config.unexpected_limit; i++)
        ferry_list_append(&mailbox->free_offers, &mailbox->offers[i].node);
    return mailbox;
}

bool ferry_peer_send(struct ferry_peer *peer, struct ferry_datagram *datagram)
{
    const struct ferry_rank *rank = peer->mailbox->rank;

    ferry_rank_address_datagram(rank, &peer->address, datagram);
    return ferry_datagram_send(rank->core, peer->path, datagram);
}

/* Answers go first: they are what lets the peer go on. */
static bool send_due(struct ferry_sender *sender)
{
    struct ferry_peer *peer = FERRY_CONTAINER(sender, struct ferry_peer, sender);
    enum ferry_emission emission = ferry_intake_emit(peer);

    if (emission == FERRY_NOTHING_DUE)
        emission = ferry_flow_emit(peer);
    if (emission == FERRY_EMITTED)
        ferry_peer_wake(peer);
    return emission != FERRY_NO_ROOM;
}

static void fail_peer(struct ferry_peer *peer, enum ferry_status status)
{
    ferry_flow_fail(peer, status);
    ferry_intake_fail(peer, status);
}

static void tick(struct ferry_timer *timer)
{
    struct ferry_peer *peer = FERRY_CONTAINER(timer, struct ferry_peer, timer);
    const bool sending = ferry_flow_tick(peer);
    const bool receiving = ferry_intake_tick(peer);

    if ((sending || receiving) && ++peer->silent_ticks < FERRY_RETRY_TICKS) {
        ferry_peer_wake(peer);
        return;
    }
    if (sending || receiving) {
        FERRY_MARK(peer->mailbox->rank->core, message_timed_out);
        fail_peer(peer, FERRY_TIMED_OUT);
    }
    peer->silent_ticks = 0;
}

void ferry_peer_wake(struct ferry_peer *peer)
{
    struct ferry_core *core = peer->mailbox->rank->core;

    ferry_sender_wake(core, &peer->sender);
    if (!ferry_list_linked(&peer->timer.node))
        ferry_timer_start(&peer->timer, &core->retry_timers, core->now_ns, tick);
}

static struct ferry_peer *find_peer(const struct ferry_mailbox *mailbox,
                                    const struct ferry_address *address)
{
    const uint64_t key = ferry_address_hash(address);
    struct ferry_hash_node *node = NULL;

    while (mailbox && (node = ferry_hash_find(&mailbox->peers_by_address, key, node))) {
        struct ferry_peer *peer = FERRY_CONTAINER(node, struct ferry_peer, hash_node);

        if (ferry_address_equal(&peer->address, address))
            return peer;
    }
    return NULL;
}

/* Finds the peer or sets it up. NULL if resources are short. */
static struct ferry_peer *meet_peer(struct ferry_mailbox *mailbox,
                                    const struct ferry_address *address)
{
    struct ferry_peer *peer = find_peer(mailbox, address);

    if (peer || !mailbox)
        return peer;

    struct ferry_core *core = mailbox->rank->core;

    if (mailbox->peers_by_address.count < core->config.connection_limit)
        peer = FERRY_NEW(core->allocator, struct ferry_peer);
    if (peer)
        peer->path = ferry_path_hold(core, address);
    if (!peer || !peer->path) {
        FERRY_DELETE(core->allocator, peer);
        return NULL;
    }
    peer->mailbox = mailbox;
    peer->address = *address;
    peer->sender.send = send_due;
    peer->out.next_sequence = core->config.first_sequence;
    ferry_list_init(&peer->out.queued);
    ferry_list_init(&peer->out.parked);
    ferry_list_init(&peer->in.matched);
    ferry_list_append(&mailbox->peers, &peer->node);
    ferry_hash_add(&mailbox->peers_by_address, core->allocator, &peer->hash_node,
                   ferry_address_hash(address));
    return peer;
}

void ferry_message_finish(struct ferry_mailbox *mailbox, struct ferry_message *message,
                          enum ferry_status status)
{
    message->done = true;
    message->status = status;
    ferry_list_remove(&message->node);
    ferry_list_append(&mailbox->finished, &message->node);
    ferry_rank_wake(mailbox->rank);
}

static uint8_t report_type(bool is_receive)
{
    return is_receive ? FERRY_REPORT_MESSAGE_RECEIVED : FERRY_REPORT_MESSAGE_SENT;
}

void ferry_mailbox_report(struct ferry_mailbox *mailbox)
{
    struct ferry_message *message;

    while ((message = ferry_first_message(&mailbox->finished))) {
        struct ferry_report report = {
            .type = report_type(message->is_receive),
            .status = (uint8_t)message->status,
            .handle = message->handle,
            .length = message->length,
            .value = message->tag,
            .address = message->peer,
        };

        if (!ferry_rank_report(mailbox->rank, &report))
            return;
        ferry_list_remove(&message->node);
        message->posted = false;
        mailbox->posted--;
    }
}

void ferry_mailbox_region_gone(struct ferry_mailbox *mailbox)
{
    for (uint32_t i = 0; i < 2 * mailbox->rank->message_depth; i++) {
        struct ferry_message *message = &mailbox->messages[i];

        /* A matched receive fails with its next chunk. */
        if (!message->posted || message->done || message->matched ||
            ferry_spans_valid(mailbox->rank, message->spans, message->span_count, 0))
            continue;
        if (message->is_receive)
            ferry_message_finish(mailbox, message, FERRY_LOCAL_ACCESS);
        else
            ferry_flow_finish(find_peer(mailbox, &message->peer), message, FERRY_LOCAL_ACCESS);
    }
}

static void cancel_receives(struct ferry_mailbox *mailbox)
{
    struct ferry_message *message;

    while (mailbox && (message = ferry_first_message(&mailbox->unmatched)))
        ferry_message_finish(mailbox, message, FERRY_FLUSHED);
}

static void post(struct ferry_mailbox *mailbox, struct ferry_message *message,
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
    mailbox->posted++;
    if (message->is_receive) {
        ferry_intake_post(mailbox, message);
        return;
    }

    struct ferry_peer *peer = meet_peer(mailbox, &command->peer);

    if (peer)
        ferry_flow_post(peer, message);
    else
        ferry_message_finish(mailbox, message, FERRY_NO_RESOURCES);
}

bool ferry_mailbox_command(struct ferry_rank *rank, const struct ferry_command *command)
{
    const bool is_receive = command->type == FERRY_COMMAND_MESSAGE_RECEIVE;

    if (command->type == FERRY_COMMAND_MESSAGE_CANCEL) {
        cancel_receives(rank->mailbox);
        return true;
    }
    if (command->handle >= rank->message_depth)
        return false;

    struct ferry_mailbox *mailbox = mailbox_of(rank);

    if (!mailbox) {
        const struct ferry_report report = {.type = report_type(is_receive),
                                            .status = FERRY_NO_RESOURCES,
                                            .handle = command->handle};

        ferry_rank_answer(rank, &report);
        return true;
    }

    struct ferry_message *message =
        &mailbox->messages[command->handle + (is_receive ? rank->message_depth : 0)];

    if (message->posted)
        return false;
    post(mailbox, message, command);
    return true;
}

bool ferry_mailbox_datagram(struct ferry_core *core, struct ferry_rank *rank,
                            const struct ferry_datagram *datagram, struct ferry_packet *packet)
{
    if (!rank || !rank->endpoint) {
        struct ferry_datagram answer = {.type = FERRY_DATAGRAM_GONE};

        FERRY_COUNT(core, datagrams_stale);
        if (datagram->type != FERRY_DATAGRAM_GONE)
            ferry_datagram_answer(core, datagram, &answer);
        return false;
    }

    /* An offer that finds resources short will be repeated. */
    struct ferry_peer *peer = datagram->type == FERRY_DATAGRAM_OFFER
                                  ? meet_peer(mailbox_of(rank), &datagram->from)
                                  : find_peer(rank->mailbox, &datagram->from);

    if (!peer)
        return false;
    peer->silent_ticks = 0;
    if (datagram->type <= FERRY_DATAGRAM_CANCEL)
        return ferry_intake_datagram(peer, datagram, packet);
    if (datagram->type == FERRY_DATAGRAM_GONE) {
        FERRY_MARK(core, message_peer_gone);
        fail_peer(peer, FERRY_UNREACHABLE);
    } else {
        ferry_flow_datagram(peer, datagram);
    }
    return false;
}
