/* The sending half of tagged messages. */
#include "core/proxy/message_queue.h"

#include "core/proxy/region.h"

static void offer_next(struct ferry_peer *peer)
{
    peer->out.offer_due = !ferry_list_empty(&peer->out.queued);
    peer->out.offer_ticks = 0;
    ferry_peer_wake(peer);
}

void ferry_outgoing_post(struct ferry_peer *peer, struct ferry_message *message)
{
    const bool first = ferry_list_empty(&peer->out.queued);

    message->length = message->capacity;
    message->sequence = peer->out.next_sequence++;
    ferry_list_append(&peer->out.queued, &message->node);
    if (first)
        offer_next(peer);
}

/* Takes it out of whichever stage it is in. */
static void detach(struct ferry_peer *peer, struct ferry_message *message)
{
    const bool was_offered = message == ferry_first_message(&peer->out.queued);

    ferry_list_remove(&message->node);
    if (message == peer->out.active)
        peer->out.active = NULL;
    if (!was_offered)
        return;
    peer->out.offered_ns = 0;
    peer->out.doubted = false;
    offer_next(peer);
}

void ferry_outgoing_finish(struct ferry_peer *peer, struct ferry_message *message,
                           enum ferry_status status)
{
    struct ferry_datagram cancel = {.type = FERRY_DATAGRAM_CANCEL, .sequence = message->sequence};

    FERRY_ADD(ferry_peer_core(peer), messages_sent, status == FERRY_OK);
    /* If this is lost, the next GO gets the same answer. */
    if (status == FERRY_LOCAL_ACCESS)
        ferry_peer_send(peer, &cancel);
    /* Others may have been taken with it, or have had their GO put off. */
    if (message != ferry_first_message(&peer->out.queued))
        peer->out.parked_poll_due = true;
    ferry_peer_wake(peer);
    detach(peer, message);
    ferry_message_finish(peer->message_queue, message, status);
}

void ferry_outgoing_fail(struct ferry_peer *peer, enum ferry_status status)
{
    struct ferry_outgoing *out = &peer->out;
    struct ferry_message *message;

    while ((message = out->active) || (message = ferry_first_message(&out->parked)) ||
           (message = ferry_first_message(&out->queued)))
        ferry_outgoing_finish(peer, message, status);
}

/* Fetches the payload straight into the packet. */
static enum ferry_emission emit_with_bytes(struct ferry_peer *peer, struct ferry_message *message,
                                           struct ferry_datagram *datagram, uint32_t header_size,
                                           uint32_t position)
{
    struct ferry_rank *rank = peer->message_queue->rank;
    uint8_t *space =
        ferry_datagram_space(&rank->core->transport, header_size + datagram->payload.length);

    if (!space)
        return FERRY_NO_ROOM;
    if (!ferry_spans_get(rank, message->spans, position, space + header_size,
                         datagram->payload.length)) {
        ferry_outgoing_finish(peer, message, FERRY_LOCAL_ACCESS);
        return FERRY_NOTHING_DUE;
    }
    datagram->sequence = message->sequence;
    ferry_peer_address(peer, datagram);
    return ferry_datagram_send_from(&rank->core->transport, peer->path, datagram, space)
               ? FERRY_EMITTED
               : FERRY_NO_ROOM;
}

static enum ferry_emission emit_offer(struct ferry_peer *peer, struct ferry_message *message)
{
    struct ferry_datagram offer = {
        .type = FERRY_DATAGRAM_OFFER,
        .tag = message->tag,
        .token = peer->out.token,
        .depth = (uint16_t)peer->message_queue->rank->message_depth,
        .length = message->length,
        .chunk_size = ferry_chunk_size(ferry_peer_core(peer)),
        .payload.length = (uint16_t)(message->length <= FERRY_EAGER_SIZE ? message->length : 0),
    };
    const enum ferry_emission emission =
        emit_with_bytes(peer, message, &offer, FERRY_OFFER_HEADER_SIZE, 0);

    if (emission != FERRY_EMITTED)
        return emission;
    peer->out.offer_due = false;
    if (peer->out.token && !peer->out.offered_ns)
        peer->out.offered_ns = ferry_peer_core(peer)->transport.now_ns;
    return emission;
}

static uint32_t window_end(const struct ferry_outgoing *out)
{
    return ferry_min32(out->map.base + FERRY_CHUNK_WINDOW, ferry_message_chunks(out->active));
}

static uint32_t next_missing(const struct ferry_outgoing *out, uint32_t chunk)
{
    const uint32_t end = window_end(out);

    for (chunk = ferry_max32(chunk, out->map.base);
         chunk < end && ferry_chunk_map_has(&out->map, chunk);)
        chunk++;
    return chunk;
}

/* The cursor sweeps the whole window before it returns to a gap, which gives a chunk that was only
 * overtaken the time to arrive. */
static enum ferry_emission emit_chunk(struct ferry_peer *peer)
{
    struct ferry_outgoing *out = &peer->out;
    struct ferry_message *message = out->active;
    uint32_t chunk = next_missing(out, out->cursor);

    if (chunk >= window_end(out)) {
        FERRY_MARK(ferry_peer_core(peer), chunks_resent);
        chunk = out->map.base;
    }

    const bool ends_burst = out->burst_left == 1 || next_missing(out, chunk + 1) >= window_end(out);
    struct ferry_datagram datagram = {
        .type = FERRY_DATAGRAM_CHUNK,
        .chunk = chunk,
        .round = out->round,
        .burst = ends_burst,
        .payload.length = (uint16_t)ferry_chunk_length(message, chunk),
    };
    const enum ferry_emission emission = emit_with_bytes(
        peer, message, &datagram, FERRY_CHUNK_HEADER_SIZE, chunk * message->chunk_size);

    if (emission == FERRY_EMITTED) {
        out->cursor = chunk + 1;
        out->burst_left = ends_burst ? 0 : out->burst_left - 1;
        out->active_ticks = 0;
    }
    return emission;
}

static enum ferry_emission emit_poll(struct ferry_peer *peer, const struct ferry_message *message,
                                     bool *due)
{
    struct ferry_datagram poll = {
        .type = FERRY_DATAGRAM_POLL,
        .sequence = message->sequence,
        .round = message == peer->out.active ? peer->out.round : 0,
    };

    *due = !ferry_peer_send(peer, &poll);
    return *due ? FERRY_NO_ROOM : FERRY_EMITTED;
}

enum ferry_emission ferry_outgoing_emit(struct ferry_peer *peer)
{
    struct ferry_outgoing *out = &peer->out;
    struct ferry_message *offered = ferry_first_message(&out->queued);
    const struct ferry_message *parked = ferry_first_message(&out->parked);

    if (offered && out->offer_due)
        return emit_offer(peer, offered);
    if (parked && out->parked_poll_due)
        return emit_poll(peer, parked, &out->parked_poll_due);
    if (out->active && out->burst_left)
        return emit_chunk(peer);
    if (out->active && out->active_poll_due)
        return emit_poll(peer, out->active, &out->active_poll_due);
    return FERRY_NOTHING_DUE;
}

bool ferry_outgoing_tick(struct ferry_peer *peer)
{
    struct ferry_outgoing *out = &peer->out;
    const bool offering = !ferry_list_empty(&out->queued);
    const bool parking = !ferry_list_empty(&out->parked);

    if (offering && ferry_peer_retry_due(peer, ++out->offer_ticks, FERRY_DATAGRAM_OFFER)) {
        FERRY_COUNT(ferry_peer_core(peer), datagrams_resent);
        out->offer_due = true;
    }
    if (out->active && ferry_peer_retry_due(peer, ++out->active_ticks, FERRY_DATAGRAM_POLL))
        out->active_poll_due = true;
    /* Each in turn: the word that one of them was taken may have been lost. */
    if (parking && ++out->parked_ticks % 8 == 0) {
        if (!out->go_deferred)
            ferry_list_append(&out->parked, ferry_list_pop(&out->parked));
        out->go_deferred = false;
        out->parked_poll_due = true;
    }
    return offering || parking || out->active;
}

static struct ferry_message *find(const struct ferry_outgoing *out, uint32_t sequence)
{
    struct ferry_message *offered = ferry_first_message(&out->queued);

    if (out->active && out->active->sequence == sequence)
        return out->active;
    if (offered && offered->sequence == sequence)
        return offered;
    FERRY_LIST_EACH(node, &out->parked) {
        struct ferry_message *message = FERRY_CONTAINER(node, struct ferry_message, node);

        if (message->sequence == sequence)
            return message;
    }
    return NULL;
}

static void take_go(struct ferry_peer *peer, struct ferry_message *message,
                    const struct ferry_datagram *go)
{
    struct ferry_outgoing *out = &peer->out;

    if (out->active && message != out->active) {
        /* It has overtaken the word that the active one is taken. */
        detach(peer, message);
        ferry_list_prepend(&out->parked, &message->node);
        out->go_deferred = true;
        return;
    }
    if (!out->active && message->length &&
        go->chunk_size <= ferry_chunk_size(ferry_peer_core(peer))) {
        detach(peer, message);
        message->chunk_size = go->chunk_size;
        out->active = message;
        out->go_deferred = false;
        out->map = (struct ferry_chunk_map){0};
        out->cursor = 0;
        out->burst_left = 0;
        out->round = go->round;
    }
    /* The receiver's map only grows, so a lower base is older news. */
    if (message != out->active || go->chunk < out->map.base ||
        go->chunk >= ferry_message_chunks(message))
        return;
    for (uint32_t i = 0; i < sizeof(out->map.bits); i++)
        out->map.bits[i] =
            (uint8_t)(go->payload.bytes[i] | (go->chunk == out->map.base ? out->map.bits[i] : 0));
    out->map.base = go->chunk;
    if (go->round != out->round || out->burst_left)
        return;
    out->round++;
    out->burst_left = go->burst;
    out->active_poll_due = false;
    ferry_peer_wake(peer);
}

/* The receiver has a new record of this rank. If it could have taken the offer before it forgot the
 * old one, the message fails rather than risk arriving twice. It is asked once more first, since
 * its answer may have waited here. */
static void take_token(struct ferry_peer *peer, const struct ferry_datagram *datagram)
{
    struct ferry_outgoing *out = &peer->out;
    const uint64_t age_ms = (ferry_peer_core(peer)->transport.now_ns - out->offered_ns) / 1000000;

    if (out->token && ferry_reached(out->token, datagram->token))
        return;
    if (out->offered_ns && age_ms >= datagram->memory_ms) {
        out->doubted = !out->doubted;
        if (out->doubted) {
            offer_next(peer);
            return;
        }
        ferry_outgoing_finish(peer, ferry_first_message(&out->queued), FERRY_TIMED_OUT);
    }
    out->token = datagram->token;
    out->offered_ns = 0;
    offer_next(peer);
}

void ferry_outgoing_datagram(struct ferry_peer *peer, const struct ferry_datagram *datagram)
{
    if (datagram->type == FERRY_DATAGRAM_STATE && datagram->state == FERRY_MESSAGE_TOKEN) {
        take_token(peer, datagram);
        return;
    }

    struct ferry_message *message = find(&peer->out, datagram->sequence);
    const bool is_offered = message == ferry_first_message(&peer->out.queued);

    if (!message) {
        struct ferry_datagram cancel = {.type = FERRY_DATAGRAM_CANCEL};

        FERRY_COUNT(ferry_peer_core(peer), datagrams_stale);
        if (datagram->type == FERRY_DATAGRAM_GO || datagram->state == FERRY_MESSAGE_PARKED)
            ferry_datagram_answer(&ferry_peer_core(peer)->transport, datagram, &cancel);
    } else if (datagram->type == FERRY_DATAGRAM_GO) {
        take_go(peer, message, datagram);
    } else if (datagram->state == FERRY_MESSAGE_TAKEN || datagram->state == FERRY_MESSAGE_LOST) {
        ferry_outgoing_finish(peer, message,
                              datagram->state == FERRY_MESSAGE_TAKEN ? FERRY_OK : FERRY_TIMED_OUT);
    } else if (is_offered && datagram->state == FERRY_MESSAGE_AGAIN) {
        offer_next(peer);
    } else if (is_offered && datagram->state == FERRY_MESSAGE_PARKED) {
        FERRY_MARK(ferry_peer_core(peer), message_parked);
        detach(peer, message);
        ferry_list_append(&peer->out.parked, &message->node);
    }
}
