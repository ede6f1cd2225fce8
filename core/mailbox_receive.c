/* The receiving half of tagged messages. */
#include "core/mailbox.h"

#include "core/names.h"
#include "core/region.h"

enum {
    BURST_MAX = 64
};

/* Has the state of a message told. If too many wait, the sender will ask again. */
static void tell(struct ferry_peer *peer, uint32_t sequence)
{
    struct ferry_message_intake *in = &peer->in;
    uint32_t i = 0;

    while (i < in->question_count && in->questions[i] != sequence)
        i++;
    if (i == in->question_count && i < FERRY_QUESTIONS_MAX)
        in->questions[in->question_count++] = sequence;
    ferry_peer_wake(peer);
}

/* Reports the receives that are done, in order, and starts the transfer of the next. */
static void move_on(struct ferry_peer *peer)
{
    struct ferry_message_intake *in = &peer->in;
    struct ferry_message *message;

    while ((message = ferry_first_message(&in->matched)) && message->done)
        ferry_message_finish(peer->mailbox, message, message->status);
    if (!message)
        return;
    in->map = (struct ferry_chunk_map){0};
    in->round = 0;
    in->ticks = 0;
    tell(peer, message->sequence);
}

static void end_transfer(struct ferry_peer *peer, struct ferry_message *message,
                         enum ferry_status status)
{
    message->done = true;
    message->status = status;
    tell(peer, message->sequence);
    move_on(peer);
}

static bool matches(const struct ferry_message *message, const struct ferry_offer *offer)
{
    return (message->tag == FERRY_ANY_TAG || message->tag == offer->tag) &&
           (message->any_origin || ferry_address_equal(&message->peer, &offer->peer->address));
}

static void match(struct ferry_message *message, const struct ferry_offer *offer)
{
    struct ferry_peer *peer = offer->peer;
    struct ferry_rank *rank = peer->mailbox->rank;
    const bool first = ferry_list_empty(&peer->in.matched);

    FERRY_COUNT(rank->core, messages_received);
    message->matched = true;
    message->peer = peer->address;
    message->tag = offer->tag;
    message->sequence = offer->sequence;
    message->length = offer->length;
    message->chunk_size = (uint16_t)ferry_min32(offer->chunk_size, ferry_chunk_size(rank->core));
    if (offer->length > message->capacity)
        message->status = FERRY_TOO_LONG;
    else if (!ferry_spans_valid(rank, message->spans, message->span_count,
                                FERRY_ACCESS_LOCAL_WRITE) ||
             (offer->bytes &&
              !ferry_spans_put(rank, message->spans, 0, offer->bytes, offer->length)))
        message->status = FERRY_LOCAL_ACCESS;
    message->done = message->status || offer->bytes;
    if (message->done && !offer->bytes)
        tell(peer, offer->sequence);
    ferry_list_remove(&message->node);
    ferry_list_append(&peer->in.matched, &message->node);
    if (first)
        move_on(peer);
}

void ferry_intake_post(struct ferry_mailbox *mailbox, struct ferry_message *message)
{
    FERRY_LIST_EACH(node, &mailbox->turned_away) {
        struct ferry_peer *peer = FERRY_CONTAINER(node, struct ferry_peer, in.turned_away_node);

        ferry_list_remove(node);
        tell(peer, peer->in.turned_away);
    }
    FERRY_LIST_EACH(node, &mailbox->unexpected) {
        const struct ferry_offer *offer = FERRY_CONTAINER(node, struct ferry_offer, node);

        if (matches(message, offer)) {
            match(message, offer);
            if (offer->packet)
                ferry_packet_release_kept(mailbox->rank->core, offer->packet);
            ferry_list_remove(node);
            ferry_list_append(&mailbox->free_offers, node);
            mailbox->unexpected_count--;
            return;
        }
    }
    ferry_list_append(&mailbox->unmatched, &message->node);
}

/* Returns false if there is no room to hold it. Without a packet to spare only the header is held,
 * and the bytes are asked for later. */
static bool place_offer(struct ferry_offer *offer, struct ferry_packet *packet)
{
    struct ferry_mailbox *mailbox = offer->peer->mailbox;
    struct ferry_core *core = mailbox->rank->core;

    FERRY_LIST_EACH(node, &mailbox->unmatched) {
        struct ferry_message *message = FERRY_CONTAINER(node, struct ferry_message, node);

        if (matches(message, offer)) {
            match(message, offer);
            return true;
        }
    }

    struct ferry_list *node = ferry_list_pop(&mailbox->free_offers);

    if (!node) {
        FERRY_MARK(core, unexpected_limit_reached);
        offer->peer->in.turned_away = offer->sequence;
        ferry_list_append(&mailbox->turned_away, &offer->peer->in.turned_away_node);
        return false;
    }
    FERRY_COUNT(core, messages_unexpected);
    if (offer->bytes && offer->length && ferry_packet_keep(core, packet))
        offer->packet = packet;
    else if (offer->length)
        offer->bytes = NULL;
    *FERRY_CONTAINER(node, struct ferry_offer, node) = *offer;
    ferry_list_append(&mailbox->unexpected, node);
    mailbox->unexpected_count++;
    return true;
}

/* A later number than expected means that the sender has given up on those between. */
static bool is_new(const struct ferry_message_intake *in, uint32_t sequence)
{
    return !in->started || ferry_reached(sequence, in->expected);
}

static bool take_offer(struct ferry_peer *peer, const struct ferry_datagram *datagram,
                       struct ferry_packet *packet)
{
    struct ferry_message_intake *in = &peer->in;
    struct ferry_offer offer = {
        .peer = peer,
        .bytes = datagram->length <= FERRY_EAGER_SIZE ? datagram->payload.bytes : NULL,
        .tag = datagram->tag,
        .sequence = datagram->sequence,
        .length = datagram->length,
        .chunk_size = datagram->chunk_size,
    };

    tell(peer, datagram->sequence);
    if (!is_new(in, datagram->sequence)) {
        FERRY_MARK(ferry_peer_core(peer), offer_duplicate);
    } else if (place_offer(&offer, packet)) {
        in->started = true;
        in->expected = datagram->sequence + 1;
        in->gave_up &= in->expected - in->gave_up_before < UINT32_MAX / 4;
    }
    return offer.packet != NULL;
}

static void take_chunk(struct ferry_peer *peer, struct ferry_message *message,
                       const struct ferry_datagram *datagram)
{
    struct ferry_rank *rank = peer->mailbox->rank;
    struct ferry_chunk_map *map = &peer->in.map;
    const uint32_t chunk = datagram->chunk;
    const uint32_t chunks = ferry_message_chunks(message);

    if (chunk - map->base >= FERRY_CHUNK_WINDOW || chunk >= chunks ||
        ferry_chunk_map_has(map, chunk) ||
        datagram->payload.length != ferry_chunk_length(message, chunk)) {
        FERRY_COUNT(rank->core, datagrams_stale);
        FERRY_MARK(rank->core, chunk_duplicate);
        return;
    }
    if (!ferry_spans_put(rank, message->spans, chunk * message->chunk_size, datagram->payload.bytes,
                         datagram->payload.length)) {
        end_transfer(peer, message, FERRY_LOCAL_ACCESS);
        return;
    }
    peer->in.ticks = 0;
    map->bits[chunk % FERRY_CHUNK_WINDOW / 8] |= (uint8_t)(1U << chunk % 8);
    for (; ferry_chunk_map_has(map, map->base); map->base++)
        map->bits[map->base % FERRY_CHUNK_WINDOW / 8] &= (uint8_t) ~(1U << map->base % 8);
    if (map->base == chunks)
        end_transfer(peer, message, FERRY_OK);
}

bool ferry_intake_datagram(struct ferry_peer *peer, const struct ferry_datagram *datagram,
                           struct ferry_packet *packet)
{
    struct ferry_message_intake *in = &peer->in;
    struct ferry_message *message = ferry_first_message(&in->matched);
    const bool is_active = message && message->sequence == datagram->sequence;

    if (datagram->type == FERRY_DATAGRAM_OFFER)
        return take_offer(peer, datagram, packet);
    if (datagram->type == FERRY_DATAGRAM_POLL || datagram->burst) {
        if (is_active && (int16_t)(datagram->round - in->round) > 0)
            in->round = datagram->round;
        tell(peer, datagram->sequence);
    }
    if (is_active && datagram->type == FERRY_DATAGRAM_CHUNK)
        take_chunk(peer, message, datagram);
    else if (is_active && datagram->type == FERRY_DATAGRAM_CANCEL)
        end_transfer(peer, message, FERRY_FLUSHED);
    return false;
}

static enum ferry_message_state state_of(const struct ferry_peer *peer, uint32_t sequence)
{
    const struct ferry_message_intake *in = &peer->in;

    if (is_new(in, sequence))
        return ferry_list_linked(&in->turned_away_node) ? FERRY_MESSAGE_BUSY : FERRY_MESSAGE_AGAIN;
    FERRY_LIST_EACH(node, &in->matched) {
        const struct ferry_message *message = FERRY_CONTAINER(node, struct ferry_message, node);

        if (message->sequence == sequence)
            return message->done ? FERRY_MESSAGE_TAKEN : FERRY_MESSAGE_PARKED;
    }
    FERRY_LIST_EACH(node, &peer->mailbox->unexpected) {
        const struct ferry_offer *offer = FERRY_CONTAINER(node, struct ferry_offer, node);

        if (offer->peer == peer && offer->sequence == sequence)
            return offer->bytes ? FERRY_MESSAGE_TAKEN : FERRY_MESSAGE_PARKED;
    }
    return in->gave_up && !ferry_reached(sequence, in->gave_up_before) ? FERRY_MESSAGE_LOST
                                                                       : FERRY_MESSAGE_TAKEN;
}

enum ferry_emission ferry_intake_emit(struct ferry_peer *peer)
{
    struct ferry_message_intake *in = &peer->in;
    const struct ferry_message *active = ferry_first_message(&in->matched);

    if (!in->question_count)
        return FERRY_NOTHING_DUE;

    struct ferry_datagram datagram = {.type = FERRY_DATAGRAM_STATE, .sequence = in->questions[0]};

    if (active && active->sequence == datagram.sequence) {
        datagram.type = FERRY_DATAGRAM_GO;
        datagram.chunk = in->map.base;
        datagram.round = in->round;
        datagram.chunk_size = active->chunk_size;
        datagram.burst =
            (uint8_t)ferry_min32(ferry_peer_core(peer)->config.datagram_depth, BURST_MAX);
        datagram.payload = (struct ferry_blob){in->map.bits, sizeof(in->map.bits)};
    } else {
        datagram.state = (uint8_t)state_of(peer, datagram.sequence);
    }
    if (!ferry_peer_send(peer, &datagram))
        return FERRY_NO_ROOM;
    memmove(in->questions, in->questions + 1, --in->question_count * sizeof(*in->questions));
    return FERRY_EMITTED;
}

bool ferry_intake_tick(struct ferry_peer *peer)
{
    const struct ferry_message *active = ferry_first_message(&peer->in.matched);

    /* Once chunks flow the sender asks; this only finds out if it has given up. */
    if (active && ferry_peer_retry_due(peer, ++peer->in.ticks, FERRY_DATAGRAM_GO) &&
        (!peer->in.round || peer->in.ticks >= 8))
        tell(peer, active->sequence);
    return active != NULL;
}

void ferry_intake_fail(struct ferry_peer *peer, enum ferry_status status)
{
    struct ferry_message_intake *in = &peer->in;
    struct ferry_message *message;

    while ((message = ferry_first_message(&in->matched))) {
        in->gave_up = true;
        in->gave_up_before = in->expected;
        ferry_message_finish(peer->mailbox, message, message->done ? message->status : status);
    }
}
