/* The first of the outbound steps: cutting operations into segments, and finding each its source.
 */
#include "core/outbound.h"

#include <errno.h>

#include "core/channel.h"
#include "core/region.h"

enum {
    BYTES_PER_TURN = 256 << 10,
    SHORT_TURN_BYTES = 32 << 10,
    TURNS_PER_RING = 4,
};

void ferry_outbound_halt(struct ferry_channel *channel)
{
    channel->out.halted = true;
    ferry_slice_leave_line(channel, FERRY_POOL_OUT);
}

static uint32_t room(const struct ferry_channel *channel)
{
    return channel->link.depth - (channel->out.staged - channel->out.retired);
}

/* The next segment, cleared. It counts once it is committed. */
static struct ferry_segment *next_segment(struct ferry_channel *channel)
{
    struct ferry_segment *segment = ferry_segment_at(channel, channel->out.staged);

    *segment = (struct ferry_segment){
        .operation = channel->operations.started,
        .position = channel->out.position,
        .slice = FERRY_NO_SLICE,
    };
    return segment;
}

static uint8_t *next_entry(struct ferry_channel *channel)
{
    return ferry_link_entry(&channel->link, channel->link.staging, channel->out.entries_staged);
}

static void commit_entry(struct ferry_channel *channel, struct ferry_segment *segment,
                         struct ferry_entry *entry)
{
    struct ferry_outbound *out = &channel->out;

    entry->version = FERRY_WIRE_VERSION;
    entry->sequence = out->entries_staged;
    ferry_entry_encode(entry, next_entry(channel));
    segment->entry_size = (uint16_t)(FERRY_ENTRY_HEADER_SIZE +
                                     (entry->flags & FERRY_ENTRY_INLINE ? entry->length : 0));
    segment->entry_end = ++out->entries_staged;
    out->staged++;
}

/* Queues the DMA of the newest segment. Returns false if some of it has to wait. */
static bool fill(struct ferry_channel *channel)
{
    struct ferry_outbound *out = &channel->out;
    struct ferry_segment *segment = ferry_segment_at(channel, out->staged - 1);
    const struct ferry_operation *operation =
        ferry_operation_at(&channel->operations, segment->operation);
    const uint64_t window = channel->rank->pool_windows[FERRY_POOL_OUT] +
                            channel->job->pools[FERRY_POOL_OUT].ring.slices[segment->slice].offset;

    while (out->unfilled) {
        const uint32_t done = segment->length - out->unfilled;
        const struct ferry_span piece =
            ferry_spans_piece(operation->spans, segment->position + done, out->unfilled);
        const struct ferry_region_record *region = ferry_region_find(channel->rank, &piece, 0);
        const int error = region ? ferry_channel_dma(channel, FERRY_BUS_FROM_PEER, window + done,
                                                     region->window + piece.offset, piece.length)
                                 : -ENXIO;

        /* Waiting for earlier operations would pin the pool that they may need. */
        if (error && error != -EAGAIN)
            ferry_channel_fail_operation(channel, segment->operation, FERRY_LOCAL_ACCESS);
        if (error)
            return false;
        segment->ticket = channel->last_ticket;
        out->unfilled -= piece.length;
    }
    return true;
}

static void refuse(struct ferry_channel *channel, const struct ferry_operation *operation,
                   enum ferry_status status)
{
    if (channel->initiator) {
        FERRY_MARK(channel->core, operation_refused_locally);
        ferry_channel_blame(channel, operation->number, status);
        return;
    }
    channel->out.error = FERRY_REMOTE_ACCESS;
    channel->out.error_operation = operation->number;
}

enum source {
    SOURCE_FOUND,
    SOURCE_WAITS,
    SOURCE_BAD,
};

static enum source source_inline(struct ferry_channel *channel,
                                 const struct ferry_operation *operation, struct ferry_entry *entry)
{
    uint8_t *payload = next_entry(channel) + FERRY_ENTRY_HEADER_SIZE;

    FERRY_COUNT(channel->core, inline_segments);
    entry->flags |= FERRY_ENTRY_INLINE;
    if (operation->inlined)
        memcpy(payload, ferry_channel_payload(channel, operation->number), operation->length);
    else if (!ferry_spans_get(channel->rank, operation->spans, 0, payload, operation->length))
        return SOURCE_BAD;
    return SOURCE_FOUND;
}

static enum source source_in_place(struct ferry_channel *channel,
                                   const struct ferry_operation *operation,
                                   struct ferry_segment *segment, struct ferry_entry *entry)
{
    if (operation->inlined) {
        segment->source = ferry_channel_payload(channel, operation->number) + segment->position;
        segment->memory = channel->memory;
        entry->source = (uint64_t)(segment->source - channel->link.ring);
        return SOURCE_FOUND;
    }

    const struct ferry_span piece =
        ferry_spans_piece(operation->spans, segment->position, segment->length);
    const struct ferry_region_record *region = ferry_region_find(channel->rank, &piece, 0);

    segment->length = piece.length;
    segment->source = ferry_region_bytes(region, piece.offset);
    segment->memory = region->memory;
    segment->in_place = true;
    segment->region = piece.region;
    entry->source = piece.offset;
    return SOURCE_FOUND;
}

static enum source source_slice(struct ferry_channel *channel,
                                const struct ferry_operation *operation,
                                struct ferry_segment *segment, struct ferry_entry *entry)
{
    const struct ferry_job_pool *pool = &channel->job->pools[FERRY_POOL_OUT];

    segment->slice = ferry_slice_take(channel, FERRY_POOL_OUT, segment->length, operation->number);
    if (segment->slice == FERRY_NO_SLICE)
        return SOURCE_WAITS;
    entry->source = pool->ring.slices[segment->slice].offset;
    segment->source = pool->bytes + entry->source;
    segment->memory = pool->memory;
    channel->out.unfilled = segment->length;
    return SOURCE_FOUND;
}

static enum source find_source(struct ferry_channel *channel,
                               const struct ferry_operation *operation,
                               struct ferry_segment *segment, struct ferry_entry *entry)
{
    const struct ferry_core *core = channel->core;
    const bool in_place = operation->inlined || core->bus->in_process;
    const uint32_t most =
        in_place && operation->direct
            ? ferry_min32(core->fabric->limits.transfer_size, FERRY_SEGMENT_SIZE_MAX)
            : channel->segment_size;

    if (!ferry_spans_valid(channel->rank, operation->spans, operation->span_count, 0))
        return SOURCE_BAD;
    if (!operation->direct && operation->length <= channel->inline_size) {
        segment->length = operation->length;
        return source_inline(channel, operation, entry);
    }
    segment->length = ferry_min32(operation->length - segment->position, most);

    const enum source source = in_place ? source_in_place(channel, operation, segment, entry)
                                        : source_slice(channel, operation, segment, entry);

    if (source == SOURCE_FOUND && !channel->twin) {
        entry->source += segment->memory->remote_base;
        entry->key = segment->memory->remote_key;
    }
    return source;
}

static void advance(struct ferry_channel *channel, struct ferry_operation *operation,
                    uint32_t length)
{
    struct ferry_outbound *out = &channel->out;

    if (out->position == 0) {
        out->adverts -= operation->kind == FERRY_ENTRY_SEND;
        channel->operations.answers_awaited += ferry_operation_awaits_answer(operation);
    }
    out->position += length;
    /* On the direct route the immediate follows the data, in an entry of its own. */
    if (length && (out->position < operation->length || (operation->direct && operation->notifies)))
        return;
    operation->segments_end = out->staged;
    out->position = 0;
    channel->operations.started++;
}

/* Returns the segment, or NULL if it has to wait or the operation was refused. */
static const struct ferry_segment *stage_segment(struct ferry_channel *channel,
                                                 struct ferry_operation *operation)
{
    struct ferry_outbound *out = &channel->out;
    struct ferry_segment *segment = next_segment(channel);
    struct ferry_entry entry = {
        .kind = operation->kind,
        .flags = operation->notifies ? FERRY_ENTRY_NOTIFY : 0,
        .operation = operation->number,
        .total = operation->length,
        .position = out->position,
        .immediate = operation->immediate,
        .region = operation->region,
        .check = operation->check,
        .offset = operation->offset,
        .source = operation->operand,
        .key = operation->compare,
    };

    if (ferry_entry_has_data(operation->kind) && out->position < operation->length) {
        const enum source source = find_source(channel, operation, segment, &entry);

        if (source == SOURCE_BAD)
            refuse(channel, operation, FERRY_LOCAL_ACCESS);
        if (source != SOURCE_FOUND)
            return NULL;
    } else if (operation->direct) {
        entry.flags |= FERRY_ENTRY_PLACED;
    }
    FERRY_COUNT(channel->core, segments);
    entry.length = segment->length;
    if (operation->direct && segment->length) {
        out->staged++;
    } else {
        segment->lands_late = segment->length || ferry_entry_is_atomic(operation->kind);
        out->late_landers += segment->lands_late;
        commit_entry(channel, segment, &entry);
    }
    advance(channel, operation, segment->length);
    return segment;
}

const char *ferry_outbound_obstacle(const struct ferry_channel *channel)
{
    const struct ferry_operations *operations = &channel->operations;
    const struct ferry_operation *operation = ferry_operation_at(operations, operations->started);

    if (!room(channel))
        return "room in the peer's ring";
    if (channel->out.position)
        return NULL;
    if (operation->fence == FERRY_FENCE_STRONG ? operations->finished != operations->started
                                               : operation->fence && operations->answers_awaited)
        return "earlier operations, at a fence";
    if (operation->kind == FERRY_ENTRY_SEND && !channel->out.adverts)
        return "a receive to be posted";
    /* The target always has room to queue an answer, so a read never blocks its request ring. */
    if (ferry_operation_awaits_answer(operation) &&
        operations->answers_awaited == channel->link.depth)
        return "answers to earlier reads and atomics";
    if (operation->direct && channel->out.late_landers)
        return "earlier staged operations, which a direct write would overtake";
    return NULL;
}

static void advertise(struct ferry_channel *channel)
{
    struct ferry_inbound *in = &channel->in;
    struct ferry_entry entry = {.kind = FERRY_ENTRY_ADVERT,
                                .total = in->receives_posted - in->receives_advertised};

    /* An answer that is in line for the pool must find a place when its turn comes. */
    if (room(channel) <= ferry_list_linked(&channel->pool_nodes[FERRY_POOL_OUT]))
        return;
    commit_entry(channel, next_segment(channel), &entry);
    in->receives_advertised = in->receives_posted;
}

/* Earlier answers go first, unless one waits for a pool: the refused request may be pinning it. */
static void send_error(struct ferry_channel *channel)
{
    struct ferry_entry entry = {.kind = FERRY_ENTRY_ERROR,
                                .status = (uint8_t)channel->out.error,
                                .operation = channel->out.error_operation};

    ferry_slice_leave_line(channel, FERRY_POOL_OUT);
    if (!room(channel))
        return;
    commit_entry(channel, next_segment(channel), &entry);
    ferry_outbound_halt(channel);
}

/* A turn's segments share a fence, and then travel together. So the ring has to hold several turns,
 * or the two buses and the link would take turns too. */
static bool turn_is_over(const struct ferry_channel *channel, uint32_t bytes, uint32_t segments)
{
    return bytes >= SHORT_TURN_BYTES &&
           (bytes >= BYTES_PER_TURN || segments >= channel->link.depth / TURNS_PER_RING);
}

/* Returns false if it stopped short of the end of the queue, but will go on unprompted by a pool.
 */
static bool stage_operations(struct ferry_channel *channel)
{
    struct ferry_operations *operations = &channel->operations;
    const uint32_t first = channel->out.staged;
    uint32_t bytes = 0;

    while (operations->started != operations->posted && !channel->out.halted) {
        struct ferry_operation *operation = ferry_operation_at(operations, operations->started);

        if (turn_is_over(channel, bytes, channel->out.staged - first)) {
            ferry_channel_wake(channel);
            return false;
        }
        if (operation->fence == FERRY_FENCE_STRONG)
            ferry_operations_finish(channel);
        if (ferry_outbound_obstacle(channel))
            return false;
        if (operation->bad_key) {
            refuse(channel, operation, FERRY_REMOTE_ACCESS);
        } else if (operation->kind == FERRY_OPERATION_FLUSH) {
            advance(channel, operation, 0);
        } else {
            const struct ferry_segment *segment = stage_segment(channel, operation);

            if (!segment)
                return true;
            if (channel->out.unfilled && !fill(channel))
                return false;
            bytes += segment->slice == FERRY_NO_SLICE ? 0 : segment->length;
        }
    }
    return true;
}

void ferry_outbound_stage(struct ferry_channel *channel)
{
    if (channel->state != FERRY_CHANNEL_OPEN || (channel->out.unfilled && !fill(channel)) ||
        channel->out.halted)
        return;
    if (channel->in.receives_advertised != channel->in.receives_posted)
        advertise(channel);
    if (stage_operations(channel) && channel->out.error)
        send_error(channel);
}
