/* The first of the outbound steps: choosing whose turn it is, cutting operations into segments, and
 * finding each its source. */
#include "core/proxy/outbound.h"

#include <errno.h>

#include "core/proxy/connect.h"
#include "core/proxy/region.h"

enum {
    BYTES_PER_TURN = 256 << 10,
    SHORT_TURN_BYTES = 32 << 10,
    TURNS_PER_RING = 4,
    /* Where channels share a ring, its payload is held to a window, since all that follows has to
     * wait for it. One segment for each of the two buses, the link and the tail keeps them busy. */
    WINDOW_SEGMENTS = 4,
    WINDOW_BYTES_MIN = 256 << 10,
};

enum outcome {
    STAGED,
    IDLE,  /* It has nothing that may go. Whatever changes that schedules it. */
    WAITS, /* For the window, or a slice. */
};

static uint32_t room(const struct ferry_outbound *out)
{
    return out->rings->depth - (out->staged - out->retired);
}

/* The next segment, cleared. It counts once it is committed. */
static struct ferry_segment *next_segment(struct ferry_outbound *out, struct ferry_channel *channel)
{
    struct ferry_segment *segment = ferry_segment_at(out, out->staged);

    *segment = (struct ferry_segment){.channel = channel, .slice = FERRY_NO_SLICE};
    return segment;
}

static uint8_t *next_payload(const struct ferry_outbound *out)
{
    return ferry_rings_staged(out->rings, out->entries_staged) + FERRY_ENTRY_HEADER_SIZE;
}

/* `entry` is NULL for a direct write. */
static void commit(struct ferry_outbound *out, struct ferry_segment *segment,
                   struct ferry_entry *entry)
{
    out->staged++;
    segment->channel->uses++;
    if (!entry)
        return;
    entry->version = FERRY_WIRE_VERSION;
    entry->sequence = out->entries_staged;
    entry->channel = segment->channel->handle;
    ferry_entry_encode(entry, ferry_rings_staged(out->rings, out->entries_staged));
    segment->entry_size = (uint16_t)(FERRY_ENTRY_HEADER_SIZE +
                                     (entry->flags & FERRY_ENTRY_INLINE ? entry->length : 0));
    segment->entry_end = ++out->entries_staged;
}

static void stage_control(struct ferry_outbound *out, struct ferry_channel *channel)
{
    struct ferry_segment *segment = next_segment(out, channel);
    struct ferry_entry entry;

    ferry_control_compose(channel, &entry, next_payload(out));
    segment->kind = entry.kind;
    segment->position = entry.total;
    segment->length = entry.immediate;
    commit(out, segment, &entry);
}

/* Queues the DMA of the newest segment. Returns false if some of it has to wait. */
static bool fill(struct ferry_outbound *out)
{
    struct ferry_segment *segment = ferry_segment_at(out, out->staged - 1);
    struct ferry_channel *channel = segment->channel;

    while (out->unfilled && channel->state == FERRY_CHANNEL_OPEN) {
        struct ferry_rank *rank = channel->rank;
        const uint32_t done = segment->length - out->unfilled;
        const uint64_t into = rank->pool_windows[FERRY_POOL_OUT] + done +
                              (uint64_t)(segment->source - rank->job->pools[FERRY_POOL_OUT].bytes);
        const struct ferry_span piece =
            ferry_spans_piece(segment->operation->spans, segment->position + done, out->unfilled);
        const struct ferry_region_record *region = ferry_region_find(rank, &piece, 0);
        const int error =
            region ? ferry_rank_dma(rank, FERRY_BUS_FROM_PEER, into, region->window + piece.offset,
                                    piece.length, &segment->ticket)
                   : -ENXIO;

        if (error == -EAGAIN) {
            ferry_link_retry(&out->mux->link);
            return false;
        }
        if (error) {
            ferry_channel_fail_transfer(channel, segment->operation->number, error);
            break;
        }
        channel->last_ticket = segment->ticket;
        out->unfilled -= piece.length;
    }
    out->unfilled = 0;
    return true;
}

static void refuse(struct ferry_channel *channel, enum ferry_status status)
{
    if (channel->initiator)
        FERRY_MARK(channel->job->core, operation_refused_locally);
    ferry_channel_blame(channel, channel->staging->number, status);
}

static enum outcome source_inline(struct ferry_outbound *out, const struct ferry_segment *segment,
                                  struct ferry_entry *entry)
{
    const struct ferry_queued_op *operation = segment->operation;

    entry->flags |= FERRY_ENTRY_INLINE;
    if (operation->inlined) {
        memcpy(next_payload(out), (const uint8_t *)operation->spans + segment->position,
               segment->length);
    } else if (!ferry_spans_get(segment->channel->rank, operation->spans, segment->position,
                                next_payload(out), segment->length)) {
        if (segment->channel->rank->broken)
            ferry_channel_fail_transfer(segment->channel, operation->number, -ECONNRESET);
        else
            refuse(segment->channel, FERRY_LOCAL_ACCESS);
        return IDLE;
    }
    FERRY_COUNT(out->mux->core, inline_segments);
    return STAGED;
}

/* For bytes that came in a command and cannot ride in an entry. */
static void source_copy(struct ferry_outbound *out, struct ferry_segment *segment,
                        struct ferry_entry *entry)
{
    const struct ferry_link *link = &out->mux->link;

    segment->source = link->payloads +
                      (size_t)(out->staged & out->rings->mask) * out->mux->core->config.inline_size;
    segment->memory = link->memory;
    memcpy(segment->source, (const uint8_t *)segment->operation->spans + segment->position,
           segment->length);
    entry->source = (uint64_t)(segment->source - link->buffers);
}

static void source_in_place(struct ferry_segment *segment, struct ferry_entry *entry,
                            const struct ferry_span *piece,
                            const struct ferry_region_record *region)
{
    segment->length = piece->length;
    segment->source = ferry_region_bytes(region, piece->offset);
    segment->memory = region->memory;
    segment->in_place = true;
    segment->region = piece->region;
    entry->source = piece->offset;
}

/* DMA is fast only between equal offsets within 64 bytes, so the bytes start at their source's. The
 * segment ends that much sooner, which aligns those that follow. */
FERRY_FLATTEN static bool source_slice(struct ferry_outbound *out, struct ferry_segment *segment,
                                       struct ferry_entry *entry, uint64_t bus_offset)
{
    const struct ferry_channel *channel = segment->channel;
    const struct ferry_job_pool *pool = &channel->job->pools[FERRY_POOL_OUT];
    const uint32_t skew = bus_offset % FERRY_SLICE_ALIGNMENT;

    segment->length = ferry_min32(segment->length, out->mux->link.segment_size - skew);

    const struct ferry_slice_use use = {skew + segment->length, channel->id,
                                        segment->operation->number - channel->first_number};

    segment->slice = ferry_slice_take(channel->job, FERRY_POOL_OUT, &out->pool_waiter, &use);
    if (segment->slice == FERRY_NO_SLICE)
        return false;
    entry->source = pool->ring.slices[segment->slice].offset + skew;
    segment->source = pool->bytes + entry->source;
    segment->memory = pool->memory;
    out->unfilled = segment->length;
    return true;
}

static bool window_is_full(struct ferry_outbound *out)
{
    if (out->channels == 1 ||
        out->bulk_bytes <
            ferry_max32(WINDOW_SEGMENTS * out->mux->link.segment_size, WINDOW_BYTES_MIN))
        return false;
    ferry_slice_leave_line(out->mux->job, FERRY_POOL_OUT, &out->pool_waiter);
    return true;
}

/* `region` is NULL unless the operation has only that one. */
static enum outcome source_bulk(struct ferry_outbound *out, struct ferry_segment *segment,
                                struct ferry_entry *entry, const struct ferry_region_record *region)
{
    const struct ferry_link *link = &out->mux->link;
    const struct ferry_queued_op *operation = segment->operation;
    const bool in_place = link->transport->embedded;
    const uint32_t most =
        in_place && operation->direct && out->channels == 1
            ? ferry_min32(link->transport->fabric->limits.transfer_size, FERRY_SEGMENT_SIZE_MAX)
            : link->segment_size;

    segment->length = ferry_min32(segment->length, most);

    const struct ferry_span piece =
        ferry_spans_piece(operation->spans, segment->position, segment->length);

    if (!region)
        region = ferry_region_find(segment->channel->rank, &piece, 0);
    if (window_is_full(out))
        return WAITS;
    if (in_place)
        source_in_place(segment, entry, &piece, region);
    else if (!source_slice(out, segment, entry, region->window + piece.offset))
        return WAITS;
    segment->bulk = true;
    out->bulk_bytes += segment->length;
    return STAGED;
}

/* Only the channel that is `first` in line for a source may take one. */
static enum outcome find_source(struct ferry_outbound *out, struct ferry_segment *segment,
                                struct ferry_entry *entry, bool first)
{
    const struct ferry_link *link = &out->mux->link;
    const struct ferry_queued_op *operation = segment->operation;
    const struct ferry_rank *rank = segment->channel->rank;
    const struct ferry_region_record *region =
        operation->span_count == 1 ? ferry_region_find(rank, operation->spans, 0) : NULL;
    enum outcome outcome = STAGED;

    if (!region && !ferry_spans_valid(rank, operation->spans, operation->span_count, 0)) {
        refuse(segment->channel, FERRY_LOCAL_ACCESS);
        return IDLE;
    }
    segment->length = operation->length - segment->position;
    if (!operation->direct && operation->length <= link->inline_size)
        return source_inline(out, segment, entry);
    if (operation->inlined) {
        segment->length = ferry_min32(segment->length, link->segment_size);
        source_copy(out, segment, entry);
    } else {
        outcome = first ? source_bulk(out, segment, entry, region) : WAITS;
    }
    if (outcome == STAGED && !link->local) {
        entry->source += segment->memory->remote_base;
        entry->key = segment->memory->remote_key;
    }
    return outcome;
}

const char *ferry_outbound_obstacle(const struct ferry_initiator *initiator)
{
    const struct ferry_channel *channel = &initiator->channel;
    const struct ferry_queued_op *operation = channel->staging;
    const struct ferry_mux *mux = channel->mux;

    if (channel->position)
        return NULL;
    if (operation->fence && (initiator->answers_awaited ||
                             (operation->fence == FERRY_FENCE_STRONG && initiator->segments)))
        return "earlier operations, at a fence";
    if (operation->kind == FERRY_ENTRY_SEND && !initiator->adverts)
        return "a receive to be posted";
    if (operation->notifies && !initiator->immediates)
        return "the peer's rank to read its events";
    if (ferry_entry_awaits_answer(operation->kind) && initiator->own_answer_awaited &&
        mux->shared_answers == mux->link.rings->depth)
        return "answers to earlier reads and atomics";
    if (operation->direct && initiator->late_landers)
        return "earlier staged operations, which a direct write would overtake";
    return NULL;
}

/* Takes what the target will need to dispose of the operation without its rank. */
static void reserve_at_target(struct ferry_initiator *initiator, struct ferry_queued_op *operation)
{
    struct ferry_mux *mux = initiator->channel.mux;

    if (operation->kind == FERRY_ENTRY_SEND)
        initiator->adverts--;
    if (operation->notifies && !--initiator->immediates)
        FERRY_MARK(mux->core, out_of_immediates);
    if (!ferry_entry_awaits_answer(operation->kind))
        return;
    operation->shared_answer = initiator->own_answer_awaited;
    initiator->own_answer_awaited = true;
    initiator->answers_awaited++;
    initiator->shared_answers = (uint16_t)(initiator->shared_answers + operation->shared_answer);
    mux->answers_awaited++;
    mux->shared_answers += operation->shared_answer;
}

static void account(struct ferry_initiator *initiator, struct ferry_segment *segment,
                    struct ferry_entry *entry)
{
    struct ferry_queued_op *operation = segment->operation;

    if (!segment->position)
        reserve_at_target(initiator, operation);
    if (operation->shared_answer)
        entry->flags |= FERRY_ENTRY_SHARED;
    segment->lands_late =
        (segment->length && !operation->direct) || ferry_entry_is_atomic(operation->kind);
    initiator->late_landers = (uint16_t)(initiator->late_landers + segment->lands_late);
    initiator->segments++;
}

static enum outcome stage_segment(struct ferry_outbound *out, struct ferry_channel *channel,
                                  bool first)
{
    struct ferry_queued_op *operation = channel->staging;
    struct ferry_segment *segment = next_segment(out, channel);
    struct ferry_entry entry = {
        .kind = operation->kind,
        .flags = operation->notifies ? FERRY_ENTRY_NOTIFY : 0,
        .operation = operation->number,
        .total = operation->length,
        .position = channel->position,
        .immediate = operation->immediate,
        .region = operation->region,
        .check = operation->check,
        .offset = operation->offset,
        .source = operation->operand,
        .key = operation->compare,
    };

    segment->operation = operation;
    segment->kind = operation->kind;
    segment->position = channel->position;
    if (ferry_entry_has_data(operation->kind) && channel->position < operation->length) {
        const enum outcome outcome = find_source(out, segment, &entry, first);

        if (outcome != STAGED)
            return outcome;
    } else if (channel->position) {
        entry.flags |= FERRY_ENTRY_PLACED;
    }
    FERRY_COUNT(out->mux->core, segments);
    entry.length = segment->length;
    channel->transfers++;
    if (channel->initiator)
        account(ferry_initiator_of(channel), segment, &entry);
    commit(out, segment, operation->direct && segment->length ? NULL : &entry);

    /* On the direct route the immediate follows the data, in an entry of its own. */
    channel->position += segment->length;
    segment->last = !segment->length || (channel->position == operation->length &&
                                         !(operation->direct && operation->notifies));
    if (segment->last) {
        channel->staging = operation->next;
        channel->position = 0;
    }
    return STAGED;
}

static enum outcome stage_next(struct ferry_outbound *out, struct ferry_channel *channel,
                               bool first)
{
    struct ferry_queued_op *operation = channel->staging;

    if (channel->due) {
        stage_control(out, channel);
        return STAGED;
    }
    if (channel->state != FERRY_CHANNEL_OPEN || !operation ||
        ferry_channel_is_blamed(channel, operation->number))
        return IDLE;
    if (channel->initiator && (ferry_initiator_of(channel)->wants_close ||
                               ferry_outbound_obstacle(ferry_initiator_of(channel))))
        return IDLE;
    if (operation->bad_key) {
        refuse(channel, FERRY_REMOTE_ACCESS);
        return IDLE;
    }
    if (operation->kind != FERRY_OPERATION_FLUSH)
        return stage_segment(out, channel, first);
    operation->taken = true;
    channel->staging = operation->next;
    ferry_channel_wake(channel);
    return STAGED;
}

/* A turn's segments share a fence, and then travel together. So the ring has to hold several turns,
 * or the two buses and the link would take turns too. */
static bool turn_is_over(const struct ferry_outbound *out, uint32_t bytes, uint32_t segments)
{
    return bytes >= SHORT_TURN_BYTES &&
           (bytes >= BYTES_PER_TURN || segments >= out->rings->depth / TURNS_PER_RING);
}

/* The two lines take turns. A place is kept for the channel that is in line for the pool, or it
 * would hold that line up. NULL if neither can go on. */
static struct ferry_list *next_line(struct ferry_outbound *out, bool bulk_waits)
{
    const bool bulk = !bulk_waits && !ferry_list_empty(&out->bulk) && room(out);
    const bool ready =
        !ferry_list_empty(&out->ready) && room(out) > ferry_list_linked(&out->pool_waiter.node);

    if (bulk && ready)
        out->bulk_next = !out->bulk_next;
    if (bulk && (!ready || out->bulk_next))
        return &out->bulk;
    return ready ? &out->ready : NULL;
}

/* Inlined, its frame would slow the many turns that have nothing to stage. */
__attribute__((noinline)) void ferry_outbound_stage(struct ferry_outbound *out)
{
    const uint32_t start = out->staged;
    struct ferry_list *line;
    uint32_t bytes = 0;
    bool bulk_waits = false;

    if (ferry_list_empty(&out->bulk))
        ferry_slice_leave_line(out->mux->job, FERRY_POOL_OUT, &out->pool_waiter);
    while ((!out->unfilled || fill(out)) && (line = next_line(out, bulk_waits))) {
        struct ferry_channel *channel =
            FERRY_CONTAINER(line->next, struct ferry_channel, line_node);
        const bool first = line == &out->bulk || ferry_list_empty(&out->bulk);

        if (turn_is_over(out, bytes, out->staged - start)) {
            ferry_link_wake(&out->mux->link);
            return;
        }

        const enum outcome outcome = stage_next(out, channel, first);

        bytes += out->unfilled;
        bulk_waits |= outcome == WAITS && first;
        if (outcome == WAITS && line == &out->bulk)
            continue;
        ferry_list_remove(&channel->line_node);
        if (outcome == WAITS)
            ferry_list_append(&out->bulk, &channel->line_node);
        else if (channel->due || (outcome == STAGED && channel->staging))
            ferry_channel_schedule(channel);
        if (ferry_list_empty(&out->bulk)) {
            ferry_slice_leave_line(out->mux->job, FERRY_POOL_OUT, &out->pool_waiter);
            bulk_waits = false;
        }
    }
}
