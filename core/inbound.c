#include "core/inbound.h"

#include <errno.h>

#include "core/channel.h"
#include "core/region.h"

static struct ferry_arrival *arrival_at(const struct ferry_channel *channel, uint32_t sequence)
{
    return &channel->in.arrivals[sequence & channel->link.mask];
}

static bool is_pulled(const struct ferry_arrival *arrival)
{
    return arrival->entry.length && !(arrival->entry.flags & FERRY_ENTRY_INLINE) &&
           !arrival->status;
}

static bool may_read(struct ferry_channel *channel)
{
    if (ferry_link_reads_pending(&channel->link) < channel->core->config.max_reads)
        return true;
    FERRY_MARK(channel->core, read_limit_reached);
    return false;
}

static bool add_read(struct ferry_channel *channel, struct ferry_arrival *arrival, uint32_t skip,
                     uint8_t *into, uint32_t length, const struct ferry_memory *memory)
{
    struct ferry_wr *wr = ferry_link_add(channel, FERRY_WR_READ, into, length, memory);

    if (!wr)
        return false;
    wr->remote_address = arrival->entry.source + skip;
    wr->remote_key = arrival->entry.key;
    arrival->wr_end = channel->link.wrs_added;
    FERRY_COUNT(channel->core, fabric_reads);
    return true;
}

/* The slice comes before room on the queue pair, so that a turn at the pool is never wasted. */
static bool read_into_slice(struct ferry_channel *channel, struct ferry_arrival *arrival)
{
    const struct ferry_job_pool *pool = &channel->job->pools[FERRY_POOL_IN];
    const uint32_t length = arrival->entry.length;

    if (arrival->slice == FERRY_NO_SLICE && may_read(channel))
        arrival->slice = ferry_slice_take(channel, FERRY_POOL_IN, length, arrival->entry.operation);
    return arrival->slice != FERRY_NO_SLICE &&
           add_read(channel, arrival, 0, pool->bytes + pool->ring.slices[arrival->slice].offset,
                    length, pool->memory);
}

static void fetch(struct ferry_channel *channel)
{
    struct ferry_inbound *in = &channel->in;
    const bool uses_slices = !channel->twin && !channel->core->bus->in_process;

    while (in->fetched != channel->link.arrived && !in->closed) {
        struct ferry_arrival *arrival = arrival_at(channel, in->fetched);
        const bool was_paused = in->examined;

        if (!was_paused && !ferry_inbound_examine(channel, arrival)) {
            FERRY_MARK(channel->core, bad_entry);
            ferry_channel_fail_protocol(channel);
            return;
        }
        in->examined = true;
        if (uses_slices && is_pulled(arrival) && !read_into_slice(channel, arrival)) {
            FERRY_ADD(channel->core, reads_paused, !was_paused);
            return;
        }
        if (was_paused)
            FERRY_MARK(channel->core, read_resumed);
        in->examined = false;
        in->closed = arrival->status != FERRY_OK;
        in->fetched++;
    }
}

/* DMA is unordered, so bytes that an earlier transfer may still write have to wait for it. */
static bool is_hazard(struct ferry_channel *channel, uint64_t start, uint32_t length)
{
    struct ferry_inbound *in = &channel->in;

    if (in->hazard_start >= start + length || in->hazard_end <= start)
        return false;
    if (ferry_channel_fenced(channel, in->hazard_ticket) &&
        ferry_reached(channel->link.wrs_done, in->hazard_wr_end)) {
        in->hazard_end = 0;
        return false;
    }
    FERRY_MARK(channel->core, same_bytes_wait);
    return true;
}

static void add_hazard(struct ferry_channel *channel, const struct ferry_arrival *arrival,
                       uint64_t start, uint32_t length)
{
    struct ferry_inbound *in = &channel->in;

    in->hazard_start = in->hazard_end ? ferry_min64(in->hazard_start, start) : start;
    in->hazard_end = ferry_max64(in->hazard_end, start + length);
    in->hazard_ticket = arrival->ticket;
    in->hazard_wr_end = arrival->wr_end;
}

static int forward(struct ferry_channel *channel, struct ferry_arrival *arrival, uint64_t to,
                   uint32_t length)
{
    const struct ferry_entry *entry = &arrival->entry;
    const struct ferry_job_pool *pool = &channel->job->pools[FERRY_POOL_IN];
    const uint64_t *windows = channel->rank->pool_windows;

    if (channel->twin && !ferry_within(entry->source, entry->length, pool->ring.size))
        return -ENXIO;

    const uint64_t from = channel->twin
                              ? windows[FERRY_POOL_OUT] + entry->source
                              : windows[FERRY_POOL_IN] + pool->ring.slices[arrival->slice].offset;
    const int error =
        ferry_channel_dma(channel, FERRY_BUS_TO_PEER, from + channel->in.placed, to, length);

    if (!error)
        arrival->ticket = channel->last_ticket;
    return error;
}

/* Returns 0, -EAGAIN if the channel will be woken to try again, or an error. */
static int place_piece(struct ferry_channel *channel, struct ferry_arrival *arrival,
                       const struct ferry_span *piece)
{
    struct ferry_bus *bus = channel->core->bus;
    const struct ferry_link *link = &channel->link;
    const struct ferry_region_record *region =
        ferry_region_find(channel->rank, piece,
                          arrival->entry.kind == FERRY_ENTRY_WRITE ? FERRY_ACCESS_REMOTE_WRITE
                                                                   : FERRY_ACCESS_LOCAL_WRITE);
    const uint32_t placed = channel->in.placed;
    int error;

    if (!region)
        return -ENXIO;

    const uint64_t start = region->start + piece->offset;
    const uint64_t window = region->window + piece->offset;

    if (is_pulled(arrival) && bus->in_process) {
        /* Reads on one queue pair are placed in order. */
        error = may_read(channel) && add_read(channel, arrival, placed,
                                              ferry_region_bytes(region, piece->offset),
                                              piece->length, region->memory)
                    ? 0
                    : -EAGAIN;
    } else if (is_hazard(channel, start, piece->length)) {
        return -EAGAIN;
    } else if (is_pulled(arrival)) {
        error = forward(channel, arrival, window, piece->length);
    } else {
        return bus->ops->put(bus, channel->rank->endpoint, window,
                             ferry_link_entry(link, link->ring, channel->in.delivered) +
                                 FERRY_ENTRY_HEADER_SIZE + placed,
                             piece->length);
    }
    if (!error)
        add_hazard(channel, arrival, start, piece->length);
    return error;
}

static int place(struct ferry_channel *channel, struct ferry_arrival *arrival)
{
    struct ferry_inbound *in = &channel->in;
    const struct ferry_entry *entry = &arrival->entry;

    while (in->placed < entry->length) {
        const struct ferry_span piece = ferry_spans_piece(
            arrival->spans, entry->position + in->placed, entry->length - in->placed);
        const int error = place_piece(channel, arrival, &piece);

        if (error)
            return error;
        in->placed += piece.length;
    }
    in->placed = 0;
    FERRY_ADD(channel->core, bytes_delivered, entry->length);
    ferry_channel_note(channel, FERRY_HISTORY_FORWARDED, entry->operation - channel->first_sequence,
                       entry->position, entry->length);
    return 0;
}

/* Both copies are over on return, so atomics cannot interleave: the core has one thread. */
static int apply_atomic(struct ferry_channel *channel, struct ferry_arrival *arrival)
{
    struct ferry_entry *entry = &arrival->entry;
    const struct ferry_region_record *region =
        ferry_region_find(channel->rank, &arrival->target, FERRY_ACCESS_REMOTE_ATOMIC);
    uint64_t old;

    if (region && is_hazard(channel, region->start + entry->offset, sizeof(old)))
        return -EAGAIN;
    if (!region || !ferry_spans_get(channel->rank, arrival->spans, 0, (uint8_t *)&old, sizeof(old)))
        return -ENXIO;

    const bool adds = entry->kind == FERRY_ENTRY_FETCH_ADD;
    const uint64_t updated = adds ? old + entry->source : entry->source;

    if ((adds || old == entry->key) &&
        !ferry_spans_put(channel->rank, arrival->spans, 0, (const uint8_t *)&updated, sizeof(old)))
        return -ENXIO;
    FERRY_COUNT(channel->core, atomics);
    entry->source = old;
    return 0;
}

static void deliver(struct ferry_channel *channel)
{
    struct ferry_inbound *in = &channel->in;

    while (in->delivered != in->fetched && channel->state == FERRY_CHANNEL_OPEN) {
        struct ferry_arrival *arrival = arrival_at(channel, in->delivered);
        int error = 0;

        if (arrival->slice != FERRY_NO_SLICE &&
            !ferry_reached(channel->link.wrs_done, arrival->wr_end))
            return;
        if (!arrival->status && arrival->entry.length)
            error = place(channel, arrival);
        else if (!arrival->status && ferry_entry_is_atomic(arrival->entry.kind))
            error = apply_atomic(channel, arrival);
        /* Refusing it in turn would hold slices that earlier answers may need. */
        if (error && error != -EAGAIN) {
            FERRY_MARK(channel->core, region_lost_in_flight);
            ferry_channel_fail_operation(channel, arrival->entry.operation, FERRY_LOCAL_ACCESS);
        }
        if (error)
            return;
        in->delivered++;
    }
}

static void release(struct ferry_channel *channel)
{
    const struct ferry_arrival *arrival = arrival_at(channel, channel->in.settled++);

    if (arrival->slice != FERRY_NO_SLICE)
        ferry_slice_release(channel, FERRY_POOL_IN, arrival->slice);
}

static void settle(struct ferry_channel *channel)
{
    struct ferry_inbound *in = &channel->in;

    while (in->settled != in->delivered) {
        const struct ferry_arrival *arrival = arrival_at(channel, in->settled);

        if (!ferry_channel_fenced(channel, arrival->ticket) ||
            !ferry_reached(channel->link.wrs_done, arrival->wr_end))
            return;
        release(channel);
    }
    if (!in->placed)
        in->hazard_end = 0;
}

static bool notify(struct ferry_channel *channel, const struct ferry_arrival *arrival)
{
    const struct ferry_entry *entry = &arrival->entry;
    const bool is_send = entry->kind == FERRY_ENTRY_SEND;
    struct ferry_report report;

    report.type = is_send ? FERRY_REPORT_RECEIVED : FERRY_REPORT_IMMEDIATE;
    report.status = (uint8_t)arrival->status;
    report.length = entry->total;
    report.immediate = entry->immediate;
    if (!ferry_channel_report(channel, &report))
        return false;
    channel->in.receives_reported += is_send;
    ferry_channel_note(channel, FERRY_HISTORY_NOTIFIED, entry->operation - channel->first_sequence,
                       0, entry->total);
    return true;
}

static bool queue_answer(struct ferry_channel *channel, const struct ferry_arrival *arrival)
{
    const struct ferry_entry *entry = &arrival->entry;
    struct ferry_operation *answer = ferry_operations_add_answer(channel);

    if (!answer)
        return false;
    answer->number = entry->operation;
    answer->length = entry->total;
    if (entry->kind == FERRY_ENTRY_READ) {
        answer->kind = FERRY_ENTRY_ANSWER;
        answer->spans[0] = arrival->target;
        answer->span_count = 1;
    } else {
        answer->kind = FERRY_ENTRY_RESULT;
        answer->operand = entry->source;
    }
    return true;
}

static void take_answer(struct ferry_channel *channel, const struct ferry_entry *entry)
{
    struct ferry_operation *operation = ferry_operation_at(&channel->operations, entry->operation);

    operation->operand = entry->source;
    operation->answered = true;
    channel->operations.answers_awaited--;
}

/* The tail never passes a refused request: that would report it as a success. */
static void refuse(struct ferry_channel *channel, const struct ferry_arrival *arrival)
{
    const uint32_t operation = arrival->entry.operation;

    if (arrival->entry.kind == FERRY_ENTRY_SEND && !notify(channel, arrival))
        return;
    channel->in.halted = true;
    if (channel->initiator) {
        FERRY_MARK(channel->core, operation_refused_by_peer);
        ferry_channel_blame(channel, operation, arrival->status);
    } else if (!channel->out.error) {
        channel->out.error =
            arrival->status == FERRY_TOO_LONG ? FERRY_TOO_LONG : FERRY_REMOTE_ACCESS;
        channel->out.error_operation = operation;
    }
}

/* Returns false if the entry has to stay. */
static bool consume(struct ferry_channel *channel, const struct ferry_arrival *arrival)
{
    const struct ferry_entry *entry = &arrival->entry;
    const bool last = ferry_entry_is_last(entry);

    if (arrival->status) {
        refuse(channel, arrival);
        return false;
    }
    switch (entry->kind) {
    case FERRY_ENTRY_WRITE:
        return !(last && entry->flags & FERRY_ENTRY_NOTIFY) || notify(channel, arrival);
    case FERRY_ENTRY_SEND:
        return !last || notify(channel, arrival);
    case FERRY_ENTRY_ANSWER:
    case FERRY_ENTRY_RESULT:
        if (last || entry->kind == FERRY_ENTRY_RESULT)
            take_answer(channel, entry);
        return true;
    case FERRY_ENTRY_ADVERT:
        return true;
    default:
        return queue_answer(channel, arrival);
    }
}

void ferry_inbound_advance(struct ferry_channel *channel)
{
    struct ferry_inbound *in = &channel->in;
    struct ferry_link *link = &channel->link;

    fetch(channel);
    deliver(channel);
    if (channel->state != FERRY_CHANNEL_OPEN)
        return;
    settle(channel);
    while (link->consumed != in->settled && !in->halted &&
           consume(channel, arrival_at(channel, link->consumed)))
        link->consumed++;
}

void ferry_inbound_discard(struct ferry_channel *channel)
{
    struct ferry_inbound *in = &channel->in;

    in->fetched += in->examined;
    in->examined = false;
    while (in->settled != in->fetched)
        release(channel);
}

bool ferry_inbound_uses_in_place(const struct ferry_channel *channel, uint32_t region)
{
    const struct ferry_inbound *in = &channel->in;

    for (uint32_t i = in->settled; i != in->delivered + (in->placed != 0); i++) {
        const struct ferry_arrival *arrival = arrival_at(channel, i);

        for (uint32_t span = 0; span < arrival->span_count; span++) {
            if (arrival->spans[span].region == region && is_pulled(arrival))
                return true;
        }
    }
    return false;
}
