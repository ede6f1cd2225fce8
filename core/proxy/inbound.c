#include "core/proxy/inbound.h"

#include <errno.h>

#include "core/link/lifecycle.h"
#include "core/proxy/connect.h"
#include "core/proxy/region.h"
#include "core/proxy/reports.h"

/* Whether it is still to be carried out. */
static bool is_live(struct ferry_arrival *arrival)
{
    if (!arrival->channel)
        return false;
    arrival->discarded |= arrival->channel->state != FERRY_CHANNEL_OPEN;
    return !arrival->discarded && !arrival->status;
}

static bool has_source(const struct ferry_arrival *arrival)
{
    return arrival->entry.length && !(arrival->entry.flags & FERRY_ENTRY_INLINE);
}

static bool reads_are_over(const struct ferry_inbound *in, const struct ferry_arrival *arrival)
{
    return ferry_reached(in->mux->link.queue.done, arrival->wr_end);
}

static void fail_link(struct ferry_inbound *in)
{
    FERRY_MARK(in->mux->core, bad_entry);
    ferry_link_fail_protocol(&in->mux->link);
}

static bool may_read(const struct ferry_mux *mux)
{
    if (ferry_link_reads_pending(&mux->link) < mux->core->config.max_reads)
        return true;
    FERRY_MARK(mux->core, read_limit_reached);
    return false;
}

static bool add_read(struct ferry_mux *mux, struct ferry_arrival *arrival, uint32_t skip,
                     uint8_t *into, uint32_t length, const struct ferry_memory *memory)
{
    struct ferry_wr *wr =
        may_read(mux) ? ferry_link_add(&mux->link, FERRY_WR_READ, into, length, memory) : NULL;

    if (!wr)
        return false;
    wr->remote_address = arrival->entry.source + skip;
    wr->remote_key = arrival->entry.key;
    arrival->wr_end = mux->link.queue.added;
    arrival->reads = true;
    FERRY_COUNT(mux->core, fabric_reads);
    return true;
}

/* DMA is fast only between equal offsets within 64 bytes, so the bytes start at their target's. */
static uint8_t skew_of(const struct ferry_arrival *arrival, uint64_t pool_size)
{
    uint8_t skew = arrival->skew; /* Of a write, whose region has been found already. */

    if (arrival->entry.kind != FERRY_ENTRY_WRITE) {
        const struct ferry_span piece =
            ferry_spans_piece(arrival->spans, arrival->entry.position, 1);
        const struct ferry_region_record *region =
            ferry_region_find(arrival->channel->rank, &piece, 0);

        skew = region ? (region->window + piece.offset) % FERRY_SLICE_ALIGNMENT : 0;
    }
    return skew + arrival->entry.length <= pool_size ? skew : 0;
}

/* The slice comes before room on the queue pair, so that a turn at the pool is never wasted. */
FERRY_FLATTEN static bool read_into_slice(struct ferry_inbound *in, struct ferry_arrival *arrival)
{
    struct ferry_mux *mux = in->mux;
    const struct ferry_job_pool *pool = &mux->job->pools[FERRY_POOL_IN];
    const struct ferry_channel *channel = arrival->channel;

    if (arrival->slice == FERRY_NO_SLICE &&
        (ferry_list_linked(&in->pool_waiter.node) || may_read(mux))) {
        arrival->skew = skew_of(arrival, pool->ring.size);

        const struct ferry_slice_use use = {arrival->skew + arrival->entry.length, channel->id,
                                            arrival->entry.operation - channel->first_number};

        arrival->slice = ferry_slice_take(mux->job, FERRY_POOL_IN, &in->pool_waiter, &use);
    }
    return arrival->slice != FERRY_NO_SLICE &&
           add_read(mux, arrival, 0,
                    pool->bytes + pool->ring.slices[arrival->slice].offset + arrival->skew,
                    arrival->entry.length, pool->memory);
}

static bool uses_slices(const struct ferry_link *link)
{
    return !link->local && !link->transport->embedded;
}

static void fetch(struct ferry_inbound *in)
{
    struct ferry_mux *mux = in->mux;
    const uint32_t start = in->fetched;

    while (in->fetched != in->rings->arrived && mux->link.state == FERRY_LINK_OPEN) {
        struct ferry_arrival *arrival = ferry_arrival_at(in, in->fetched);
        const bool was_paused = in->examined;
        const int error = was_paused ? 0 : ferry_inbound_examine(in, arrival);

        if (error == -EPROTO)
            fail_link(in);
        if (error)
            break;
        in->examined = true;
        if (has_source(arrival) && uses_slices(&mux->link) && is_live(arrival) &&
            !read_into_slice(in, arrival)) {
            FERRY_ADD(mux->core, reads_paused, !was_paused);
            break;
        }
        if (was_paused) {
            FERRY_MARK(mux->core, read_resumed);
            ferry_slice_leave_line(mux->job, FERRY_POOL_IN, &in->pool_waiter);
        }
        in->examined = false;
        in->fetched++;
    }
    if (in->fetched != start)
        ferry_job_note(mux->job, mux->id, FERRY_HISTORY_ENTRIES_ARRIVED, in->side,
                       start - in->rings->first, in->fetched - start);
}

/* DMA is unordered, so bytes that an earlier transfer may still write have to wait for it. */
static bool is_hazard(struct ferry_inbound *in, struct ferry_channel *channel, uint64_t start,
                      uint32_t length)
{
    if (!channel->hazard_end)
        return false;
    if (channel->last_ticket <= channel->rank->fenced &&
        ferry_reached(in->mux->link.queue.done, channel->hazard_wr_end)) {
        channel->hazard_end = 0;
        return false;
    }
    if (channel->hazard_start >= start + length || channel->hazard_end <= start)
        return false;
    ferry_rank_fenced(channel->rank, channel->last_ticket, &in->hazard_waiter);
    FERRY_MARK(in->mux->core, same_bytes_wait);
    return true;
}

static void add_hazard(const struct ferry_arrival *arrival, uint64_t start, uint32_t length)
{
    struct ferry_channel *channel = arrival->channel;

    channel->hazard_start = channel->hazard_end ? ferry_min64(channel->hazard_start, start) : start;
    channel->hazard_end = ferry_max64(channel->hazard_end, start + length);
    channel->hazard_wr_end = arrival->wr_end;
}

static int forward(struct ferry_inbound *in, struct ferry_arrival *arrival, uint64_t to,
                   uint32_t length)
{
    const struct ferry_entry *entry = &arrival->entry;
    struct ferry_rank *rank = arrival->channel->rank;
    const struct ferry_pool *pool = &rank->job->pools[FERRY_POOL_IN].ring;
    const uint64_t from = in->mux->link.local
                              ? rank->pool_windows[FERRY_POOL_OUT] + entry->source
                              : rank->pool_windows[FERRY_POOL_IN] +
                                    pool->slices[arrival->slice].offset + arrival->skew;
    const int error =
        ferry_rank_dma(rank, FERRY_BUS_TO_PEER, from + in->placed, to, length, &arrival->ticket);

    if (!error)
        arrival->channel->last_ticket = arrival->ticket;
    else if (error == -EAGAIN)
        ferry_link_retry(&in->mux->link);
    return error;
}

/* Returns 0, -EAGAIN if the link will be woken to try again, or an error. */
static int place_piece(struct ferry_inbound *in, struct ferry_arrival *arrival,
                       const struct ferry_span *piece)
{
    struct ferry_bus *bus = in->mux->core->bus;
    struct ferry_channel *channel = arrival->channel;
    const struct ferry_region_record *region =
        ferry_region_find(channel->rank, piece,
                          arrival->entry.kind == FERRY_ENTRY_WRITE ? FERRY_ACCESS_REMOTE_WRITE
                                                                   : FERRY_ACCESS_LOCAL_WRITE);
    int error;

    if (!region)
        return -ENXIO;

    const uint64_t start = region->start + piece->offset;
    const uint64_t window = region->window + piece->offset;

    if (has_source(arrival) && bus->in_process) {
        /* Reads on one queue pair are placed in order. */
        error = add_read(in->mux, arrival, in->placed, ferry_region_bytes(region, piece->offset),
                         piece->length, region->memory)
                    ? 0
                    : -EAGAIN;
    } else if (is_hazard(in, channel, start, piece->length)) {
        return -EAGAIN;
    } else if (has_source(arrival)) {
        error = forward(in, arrival, window, piece->length);
    } else {
        return bus->ops->put(bus, channel->rank->endpoint, window,
                             ferry_rings_arrival(in->rings, in->delivered) +
                                 FERRY_ENTRY_HEADER_SIZE + in->placed,
                             piece->length);
    }
    if (!error)
        add_hazard(arrival, start, piece->length);
    return error;
}

static int place(struct ferry_inbound *in, struct ferry_arrival *arrival)
{
    const struct ferry_entry *entry = &arrival->entry;

    while (in->placed < entry->length) {
        const struct ferry_span piece = ferry_spans_piece(
            arrival->spans, entry->position + in->placed, entry->length - in->placed);
        const int error = place_piece(in, arrival, &piece);

        if (error)
            return error;
        in->placed += piece.length;
    }
    FERRY_ADD(in->mux->core, bytes_delivered, entry->length);
    in->mux->job->traffic.bytes_delivered += entry->length;
    ferry_channel_note(arrival->channel, FERRY_HISTORY_FORWARDED, entry->operation, entry->position,
                       entry->length);
    return 0;
}

/* Both copies are over on return, so atomics cannot interleave: the core has one thread. */
static int apply_atomic(struct ferry_inbound *in, struct ferry_arrival *arrival)
{
    struct ferry_entry *entry = &arrival->entry;
    struct ferry_rank *rank = arrival->channel->rank;
    const struct ferry_region_record *region =
        ferry_region_find(rank, &arrival->target, FERRY_ACCESS_REMOTE_ATOMIC);
    uint64_t old;

    /* A restart brings again all that follows an unfinished read, and this must not happen twice.
     */
    if (!ferry_reached(in->mux->link.queue.done, in->reads_end) ||
        (region && is_hazard(in, arrival->channel, region->start + entry->offset, sizeof(old))))
        return -EAGAIN;
    if (!region || !ferry_spans_get(rank, arrival->spans, 0, (uint8_t *)&old, sizeof(old)))
        return rank->broken ? -ECONNRESET : -ENXIO;

    const bool adds = entry->kind == FERRY_ENTRY_FETCH_ADD;
    const uint64_t updated = adds ? old + entry->source : entry->source;

    if ((adds || old == entry->key) &&
        !ferry_spans_put(rank, arrival->spans, 0, (const uint8_t *)&updated, sizeof(old)))
        return rank->broken ? -ECONNRESET : -ENXIO;
    FERRY_COUNT(rank->core, atomics);
    entry->source = old;
    return 0;
}

static void deliver(struct ferry_inbound *in)
{
    if (in->settled == in->delivered)
        in->reads_end = in->mux->link.queue.done;
    while (in->delivered != in->fetched) {
        struct ferry_arrival *arrival = ferry_arrival_at(in, in->delivered);
        int error = 0;

        if (arrival->slice != FERRY_NO_SLICE && !reads_are_over(in, arrival))
            return;
        if (is_live(arrival) && arrival->entry.length)
            error = place(in, arrival);
        else if (is_live(arrival) && ferry_entry_is_atomic(arrival->entry.kind))
            error = apply_atomic(in, arrival);
        if (error == -EAGAIN)
            return;
        if (error) {
            FERRY_MARK(in->mux->core, region_lost_in_flight);
            ferry_channel_fail_transfer(arrival->channel, arrival->entry.operation, error);
            arrival->discarded = true;
        }
        if (arrival->reads)
            in->reads_end = arrival->wr_end;
        in->placed = 0;
        in->delivered++;
    }
}

static bool is_fenced(struct ferry_inbound *in, const struct ferry_arrival *arrival)
{
    return !arrival->ticket ||
           ferry_rank_fenced(arrival->channel->rank, arrival->ticket, &in->fence_waiter);
}

static void release_slice(struct ferry_inbound *in, struct ferry_arrival *arrival, bool forwarded)
{
    if (arrival->slice != FERRY_NO_SLICE)
        ferry_slice_release(in->mux->job, FERRY_POOL_IN, arrival->slice, forwarded);
    arrival->slice = FERRY_NO_SLICE;
}

static void settle(struct ferry_inbound *in)
{
    for (; in->settled != in->delivered; in->settled++) {
        struct ferry_arrival *arrival = ferry_arrival_at(in, in->settled);

        if (!is_fenced(in, arrival) || !reads_are_over(in, arrival))
            return;
        if (arrival->discarded && has_source(arrival))
            FERRY_COUNT(in->mux->core, segments_abandoned);
        release_slice(in, arrival, true);
    }
}

static void fill_receive(struct ferry_target *target, const struct ferry_arrival *arrival)
{
    struct ferry_receive *receive = arrival->receive;

    receive->status = arrival->status;
    receive->length = arrival->entry.total;
    receive->immediate = arrival->entry.immediate;
    receive->immediates_before = target->immediates_taken;
    target->unfilled = receive->next;
}

static void queue_answer(struct ferry_target *target, struct ferry_arrival *arrival)
{
    const struct ferry_entry *entry = &arrival->entry;
    struct ferry_queued_op *answer = arrival->operation;

    answer->number = entry->operation;
    answer->length = entry->total;
    answer->posted_ns = target->channel.job->core->transport.now_ns;
    if (entry->kind == FERRY_ENTRY_READ) {
        answer->kind = FERRY_ENTRY_ANSWER;
        answer->spans[0] = arrival->target;
        answer->span_count = 1;
    } else {
        answer->kind = FERRY_ENTRY_RESULT;
        answer->operand = entry->source;
    }
    ferry_channel_append(&target->channel, answer);
}

static void notify(struct ferry_target *target, const struct ferry_entry *entry)
{
    ferry_channel_note(&target->channel, FERRY_HISTORY_NOTIFIED, entry->operation, 0, entry->total);
    ferry_target_report(target);
}

/* To pass it sooner would report it as a success. */
static int pass_over(struct ferry_target *target, struct ferry_arrival *arrival)
{
    if (!arrival->discarded) {
        arrival->discarded = true;
        if (arrival->receive) {
            fill_receive(target, arrival);
            notify(target, &arrival->entry);
        }
        ferry_channel_blame(&target->channel, arrival->entry.operation,
                            (enum ferry_status)arrival->status);
    }
    if (!target->peer_knows)
        return -EAGAIN;
    FERRY_MARK(target->channel.job->core, entry_discarded);
    if (arrival->operation)
        ferry_answer_give(target, arrival->operation);
    return 0;
}

static int consume_request(struct ferry_target *target, struct ferry_arrival *arrival)
{
    const struct ferry_entry *entry = &arrival->entry;

    arrival->discarded |= ferry_channel_is_blamed(&target->channel, entry->operation);
    if (!is_live(arrival))
        return pass_over(target, arrival);
    if (!arrival->operation && !ferry_entry_is_last(entry))
        return 0;
    target->next_number = entry->operation + 1;
    if (arrival->operation) {
        queue_answer(target, arrival);
    } else if (arrival->receive) {
        fill_receive(target, arrival);
        notify(target, entry);
    } else if (entry->flags & FERRY_ENTRY_NOTIFY) {
        if (target->immediates_taken - target->immediates_reported == FERRY_IMMEDIATE_WINDOW)
            return -EPROTO;
        target->immediates[target->immediates_taken++ % FERRY_IMMEDIATE_WINDOW] =
            (struct ferry_immediate){entry->total, entry->immediate};
        notify(target, entry);
    }
    return 0;
}

static void consume_answer(struct ferry_initiator *initiator, struct ferry_arrival *arrival)
{
    struct ferry_queued_op *operation = arrival->operation;

    if (!is_live(arrival) ||
        (arrival->entry.kind == FERRY_ENTRY_ANSWER && !ferry_entry_is_last(&arrival->entry)))
        return;
    operation->operand = arrival->entry.source;
    operation->answered = true;
    ferry_initiator_end_wait(initiator, operation);
    if (initiator->channel.staging)
        ferry_channel_schedule(&initiator->channel);
    ferry_channel_wake(&initiator->channel);
}

/* Returns 0, -EPROTO, or an error after which the link is woken to try again. */
static int consume(struct ferry_inbound *in, struct ferry_arrival *arrival)
{
    struct ferry_channel *channel = arrival->channel;
    int error = 0;

    if (!channel)
        error = ferry_control_obey(in, &arrival->entry,
                                   ferry_rings_arrival(in->rings, in->rings->consumed) +
                                       FERRY_ENTRY_HEADER_SIZE);
    else if (channel->initiator)
        consume_answer(ferry_initiator_of(channel), arrival);
    else
        error = consume_request(ferry_target_of(channel), arrival);
    if (channel && !error)
        ferry_channel_put(channel, true);
    if (error == -ENOMEM) {
        ferry_count_shortage(in->mux->link.transport, FERRY_RESOURCE_MEMORY);
        ferry_link_retry(&in->mux->link);
    }
    return error;
}

void ferry_inbound_advance(struct ferry_inbound *in)
{
    int error = 0;

    fetch(in);
    deliver(in);
    settle(in);
    while (in->rings->consumed != in->settled && in->mux->link.state < FERRY_LINK_CLOSING &&
           !(error = consume(in, ferry_arrival_at(in, in->rings->consumed))))
        in->rings->consumed++;
    if (error == -EPROTO)
        fail_link(in);
}

/* Forgets the arrivals from `head` on, newest first. */
static void forget_from(struct ferry_inbound *in, uint32_t head)
{
    for (uint32_t i = in->fetched + in->examined; i != head; i--) {
        struct ferry_arrival *arrival = ferry_arrival_at(in, i - 1);

        release_slice(in, arrival, false);
        ferry_inbound_unexamine(arrival);
    }
    in->examined = false;
    in->fetched = head;
    if (ferry_reached(in->delivered, head)) {
        in->delivered = head;
        in->placed = 0;
    }
}

static bool has_its_bytes(const struct ferry_inbound *in, uint32_t sequence)
{
    const struct ferry_arrival *arrival = ferry_arrival_at(in, sequence);
    const bool reads_in_place = in->mux->link.transport->embedded && arrival->channel &&
                                has_source(arrival) && ferry_reached(sequence, in->delivered);

    return reads_are_over(in, arrival) && !reads_in_place;
}

void ferry_inbound_cut(struct ferry_inbound *in)
{
    uint32_t head = in->settled;

    while (head != in->fetched && has_its_bytes(in, head))
        head++;
    if (head != in->rings->arrived)
        FERRY_MARK(in->mux->core, entries_voided);
    forget_from(in, head);
    ferry_rings_cut(in->rings, head);
}

bool ferry_inbound_discard(struct ferry_inbound *in)
{
    for (uint32_t i = in->settled; i != in->fetched; i++) {
        if (!is_fenced(in, ferry_arrival_at(in, i)))
            return false;
    }
    forget_from(in, in->rings->consumed);
    in->settled = in->rings->consumed;
    return true;
}

bool ferry_inbound_uses_region(const struct ferry_inbound *in, uint32_t region)
{
    for (uint32_t i = in->settled; i != in->fetched; i++) {
        const struct ferry_arrival *arrival = ferry_arrival_at(in, i);

        for (uint32_t span = 0; !reads_are_over(in, arrival) && span < arrival->span_count;
             span++) {
            if (arrival->spans[span].region == region)
                return true;
        }
    }
    return false;
}
