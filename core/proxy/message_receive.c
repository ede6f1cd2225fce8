/* The receiving half of tagged messages. */
#include "core/proxy/message_queue.h"

#include "core/protocol/names.h"
#include "core/proxy/region.h"

enum {
    BURST_MAX = 64
};

static bool will_tell(const struct ferry_incoming *in, uint32_t sequence)
{
    for (uint32_t i = 0; i < in->question_count; i++) {
        if (in->questions[i] == sequence)
            return true;
    }
    return false;
}

/* Has the state of a message told. Those that wait go out of turn to make room, since a burst of
 * receives takes many at once. If they cannot, the sender will ask again. */
static void tell(struct ferry_peer *peer, uint32_t sequence)
{
    struct ferry_incoming *in = &peer->in;

    ferry_peer_wake(peer);
    if (will_tell(in, sequence))
        return;
    while (in->question_count == FERRY_QUESTIONS_MAX) {
        if (ferry_incoming_emit(peer) != FERRY_EMITTED)
            return;
    }
    in->questions[in->question_count++] = sequence;
}

/* Reports the receives that are done, in order, and starts the transfer of the next. */
static void move_on(struct ferry_peer *peer)
{
    struct ferry_incoming *in = &peer->in;
    struct ferry_message *message;

    while ((message = ferry_first_message(&in->matched)) && message->done)
        ferry_message_finish(peer->message_queue, message, message->status);
    if (!message)
        return;
    in->map = (struct ferry_chunk_map){0};
    in->round = 0;
    in->ticks = 0;
    tell(peer, message->sequence);
}

void ferry_incoming_end(struct ferry_peer *peer, struct ferry_message *message,
                        enum ferry_status status)
{
    message->done = true;
    message->status = status;
    tell(peer, message->sequence);
    if (message == ferry_first_message(&peer->in.matched))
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
    struct ferry_rank *rank = peer->message_queue->rank;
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
    message->done = message->status || offer->bytes || !offer->length;
    if (message->done && !offer->bytes)
        tell(peer, offer->sequence);
    ferry_list_remove(&message->node);
    ferry_list_append(&peer->in.matched, &message->node);
    if (first)
        move_on(peer);
}

static void let_go(struct ferry_offer *offer)
{
    struct ferry_peer *peer = offer->peer;
    struct ferry_message_queue *message_queue = peer->message_queue;

    if (offer->packet)
        ferry_packet_release_kept(&message_queue->rank->job->share, offer->packet);
    ferry_list_remove(&offer->node);
    ferry_list_append(offer->overflow ? &peer->in.free_headers : &message_queue->free_offers,
                      &offer->node);
    peer->in.offers_held--;
    message_queue->unexpected_count--;
}

static void invite_again(struct ferry_peer *peer)
{
    ferry_list_remove(&peer->in.turned_away_node);
    tell(peer, peer->in.turned_away);
}

void ferry_incoming_post(struct ferry_message_queue *message_queue, struct ferry_message *message)
{
    FERRY_LIST_EACH(node, &message_queue->turned_away)
        invite_again(FERRY_CONTAINER(node, struct ferry_peer, in.turned_away_node));
    FERRY_LIST_EACH(node, &message_queue->unexpected) {
        struct ferry_offer *offer = FERRY_CONTAINER(node, struct ferry_offer, node);

        if (matches(message, offer)) {
            match(message, offer);
            let_go(offer);
            return;
        }
    }
    ferry_list_append(&message_queue->unmatched, &message->node);
}

/* A sender has no more pending than it has headers here. If none is free it has given up on some,
 * and cancels those when it hears that they are parked. */
static void ask_about_headers(struct ferry_peer *peer)
{
    FERRY_LIST_EACH(node, &peer->message_queue->unexpected) {
        const struct ferry_offer *offer = FERRY_CONTAINER(node, struct ferry_offer, node);

        if (offer->peer == peer && offer->overflow)
            tell(peer, offer->sequence);
    }
}

static void cancel_parked(struct ferry_peer *peer, uint32_t sequence)
{
    FERRY_LIST_EACH(node, &peer->message_queue->unexpected) {
        struct ferry_offer *offer = FERRY_CONTAINER(node, struct ferry_offer, node);

        if (offer->peer != peer || offer->sequence != sequence || offer->bytes)
            continue;
        let_go(offer);
        if (ferry_list_linked(&peer->in.turned_away_node))
            invite_again(peer);
        return;
    }
}

/* The first time that a peer needs one, it gets as many as it can have messages pending. */
static struct ferry_list *take_header(struct ferry_peer *peer, uint32_t depth)
{
    struct ferry_incoming *in = &peer->in;

    if (!in->headers) {
        in->headers =
            ferry_allocate_array(ferry_peer_core(peer)->allocator, depth, sizeof(*in->headers));
        in->header_count = in->headers ? depth : 0;
        for (uint32_t i = 0; i < in->header_count; i++)
            ferry_list_append(&in->free_headers, &in->headers[i].node);
    }
    return ferry_list_pop(&in->free_headers);
}

/* Returns false if there is no room to hold it. Without a packet to spare only the header is held,
 * and the bytes are asked for later. */
static bool place_offer(struct ferry_offer *offer, struct ferry_packet *packet, uint32_t depth)
{
    struct ferry_message_queue *message_queue = offer->peer->message_queue;
    struct ferry_core *core = message_queue->rank->core;

    FERRY_LIST_EACH(node, &message_queue->unmatched) {
        struct ferry_message *message = FERRY_CONTAINER(node, struct ferry_message, node);

        if (matches(message, offer)) {
            match(message, offer);
            return true;
        }
    }

    struct ferry_list *node = ferry_list_pop(&message_queue->free_offers);

    if (!node) {
        FERRY_MARK(core, unexpected_limit_reached);
        offer->overflow = true;
        offer->bytes = NULL;
        node = take_header(offer->peer, depth);
    }
    if (!node) {
        offer->peer->in.turned_away = offer->sequence;
        ferry_list_append(&message_queue->turned_away, &offer->peer->in.turned_away_node);
        ask_about_headers(offer->peer);
        return false;
    }
    FERRY_COUNT(core, messages_unexpected);
    if (offer->bytes && offer->length &&
        ferry_packet_keep(&message_queue->rank->job->share, packet))
        offer->packet = packet;
    else if (offer->length)
        offer->bytes = NULL;
    *FERRY_CONTAINER(node, struct ferry_offer, node) = *offer;
    ferry_list_append(&message_queue->unexpected, node);
    message_queue->unexpected_count++;
    offer->peer->in.offers_held++;
    return true;
}

/* A later number than expected means that the sender has given up on those between. */
static bool is_new(const struct ferry_incoming *in, uint32_t sequence)
{
    return !in->started || ferry_reached(sequence, in->expected);
}

static bool take_offer(struct ferry_peer *peer, const struct ferry_datagram *datagram,
                       struct ferry_packet *packet)
{
    struct ferry_incoming *in = &peer->in;
    struct ferry_offer offer = {
        .peer = peer,
        .bytes = datagram->length <= FERRY_EAGER_SIZE ? datagram->payload.bytes : NULL,
        .tag = datagram->tag,
        .sequence = datagram->sequence,
        .length = datagram->length,
        .chunk_size = datagram->chunk_size,
    };

    if (datagram->token != in->token) {
        in->owes_token = true;
        ferry_peer_wake(peer);
        return false;
    }
    /* Offers come one at a time. Answers to earlier ones would crowd out that to the latest. */
    if (is_new(in, datagram->sequence + 1))
        tell(peer, datagram->sequence);
    if (!is_new(in, datagram->sequence)) {
        FERRY_MARK(ferry_peer_core(peer), offer_duplicate);
    } else if (place_offer(&offer, packet, datagram->depth)) {
        in->started = true;
        in->expected = datagram->sequence + 1;
        in->gave_up &= in->expected - in->gave_up_before < UINT32_MAX / 4;
    }
    return offer.packet != NULL;
}

static void take_chunk(struct ferry_peer *peer, struct ferry_message *message,
                       const struct ferry_datagram *datagram)
{
    struct ferry_rank *rank = peer->message_queue->rank;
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
        ferry_incoming_end(peer, message, FERRY_LOCAL_ACCESS);
        return;
    }
    peer->in.ticks = 0;
    map->bits[chunk % FERRY_CHUNK_WINDOW / 8] |= (uint8_t)(1U << chunk % 8);
    for (; ferry_chunk_map_has(map, map->base); map->base++)
        map->bits[map->base % FERRY_CHUNK_WINDOW / 8] &= (uint8_t) ~(1U << map->base % 8);
    if (map->base == chunks)
        ferry_incoming_end(peer, message, FERRY_OK);
}

bool ferry_incoming_datagram(struct ferry_peer *peer, const struct ferry_datagram *datagram,
                             struct ferry_packet *packet)
{
    struct ferry_incoming *in = &peer->in;
    struct ferry_message *message = ferry_first_message(&in->matched);
    const bool is_active = message && message->sequence == datagram->sequence;

    if (datagram->type == FERRY_DATAGRAM_OFFER)
        return take_offer(peer, datagram, packet);
    if (datagram->type == FERRY_DATAGRAM_POLL && is_new(in, datagram->sequence)) {
        /* Only a record that has been forgotten can have known of it. */
        struct ferry_datagram answer = {.type = FERRY_DATAGRAM_STATE, .state = FERRY_MESSAGE_LOST};

        ferry_datagram_answer(&ferry_peer_core(peer)->transport, datagram, &answer);
    } else if (datagram->type == FERRY_DATAGRAM_POLL || datagram->burst) {
        if (is_active && (int16_t)(datagram->round - in->round) > 0)
            in->round = datagram->round;
        tell(peer, datagram->sequence);
    }
    if (is_active && datagram->type == FERRY_DATAGRAM_CHUNK)
        take_chunk(peer, message, datagram);
    else if (is_active && datagram->type == FERRY_DATAGRAM_CANCEL)
        ferry_incoming_end(peer, message, FERRY_FLUSHED);
    else if (datagram->type == FERRY_DATAGRAM_CANCEL)
        cancel_parked(peer, datagram->sequence);
    return false;
}

static enum ferry_message_state state_of(const struct ferry_peer *peer, uint32_t sequence)
{
    const struct ferry_incoming *in = &peer->in;

    if (is_new(in, sequence))
        return ferry_list_linked(&in->turned_away_node) ? FERRY_MESSAGE_BUSY : FERRY_MESSAGE_AGAIN;
    FERRY_LIST_EACH(node, &in->matched) {
        const struct ferry_message *message = FERRY_CONTAINER(node, struct ferry_message, node);

        if (message->sequence == sequence)
            return message->done ? FERRY_MESSAGE_TAKEN : FERRY_MESSAGE_PARKED;
    }
    FERRY_LIST_EACH(node, &peer->message_queue->unexpected) {
        const struct ferry_offer *offer = FERRY_CONTAINER(node, struct ferry_offer, node);

        if (offer->peer == peer && offer->sequence == sequence)
            return offer->bytes ? FERRY_MESSAGE_TAKEN : FERRY_MESSAGE_PARKED;
    }
    return in->gave_up && !ferry_reached(sequence, in->gave_up_before) ? FERRY_MESSAGE_LOST
                                                                       : FERRY_MESSAGE_TAKEN;
}

static enum ferry_emission emit_token(struct ferry_peer *peer)
{
    const uint64_t forgotten_ns = peer->message_queue->forgotten_ns;
    const uint64_t memory_ms = (ferry_peer_core(peer)->transport.now_ns - forgotten_ns) / 1000000;
    struct ferry_datagram datagram = {
        .type = FERRY_DATAGRAM_STATE,
        .state = FERRY_MESSAGE_TOKEN,
        .token = peer->in.token,
        .memory_ms = forgotten_ns ? (uint32_t)ferry_min64(memory_ms, UINT32_MAX) : UINT32_MAX,
    };

    peer->in.owes_token = !ferry_peer_send(peer, &datagram);
    return peer->in.owes_token ? FERRY_NO_ROOM : FERRY_EMITTED;
}

enum ferry_emission ferry_incoming_emit(struct ferry_peer *peer)
{
    struct ferry_incoming *in = &peer->in;
    const struct ferry_message *active = ferry_first_message(&in->matched);

    if (in->owes_token)
        return emit_token(peer);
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

bool ferry_incoming_tick(struct ferry_peer *peer)
{
    const struct ferry_message *active = ferry_first_message(&peer->in.matched);

    /* Once chunks flow the sender asks; this only finds out if it has given up. */
    if (active && ferry_peer_retry_due(peer, ++peer->in.ticks, FERRY_DATAGRAM_GO) &&
        (!peer->in.round || peer->in.ticks >= 8))
        tell(peer, active->sequence);
    return active != NULL;
}

void ferry_incoming_fail(struct ferry_peer *peer, enum ferry_status status)
{
    struct ferry_incoming *in = &peer->in;
    struct ferry_message *message;

    while ((message = ferry_first_message(&in->matched))) {
        in->gave_up = true;
        in->gave_up_before = in->expected;
        ferry_message_finish(peer->message_queue, message,
                             message->done ? message->status : status);
    }
}
