/* The later outbound steps: issuing staged segments in order, and retiring them. */
#include "core/proxy/outbound.h"

#include "core/proxy/connect.h"
#include "util/assert.h"

static bool is_filled(struct ferry_outbound *out, const struct ferry_segment *segment)
{
    return ferry_rank_fenced(segment->channel->rank, segment->ticket, &out->fence_waiter);
}

/* Its place in the ring is taken, so an entry goes all the same, and is passed over. */
static void cancel(struct ferry_outbound *out, struct ferry_segment *segment)
{
    struct ferry_entry entry = {.kind = FERRY_ENTRY_SKIP,
                                .version = FERRY_WIRE_VERSION,
                                .sequence = segment->entry_end - 1};

    FERRY_MARK(out->mux->core, segment_cancelled);
    segment->cancelled = true;
    if (!segment->entry_size)
        return;
    segment->entry_size = FERRY_ENTRY_HEADER_SIZE;
    ferry_entry_encode(&entry, ferry_rings_staged(out->rings, entry.sequence));
}

static inline bool is_ready(struct ferry_outbound *out, uint32_t sequence)
{
    struct ferry_segment *segment = ferry_segment_at(out, sequence);

    if (sequence == out->staged || (out->unfilled && sequence == out->staged - 1) ||
        !is_filled(out, segment))
        return false;
    if (segment->channel->state != FERRY_CHANNEL_OPEN && !ferry_entry_is_control(segment->kind) &&
        !segment->cancelled)
        cancel(out, segment);
    return true;
}

static uint32_t issue_direct(struct ferry_outbound *out, const struct ferry_segment *segment)
{
    const struct ferry_queued_op *operation = segment->operation;

    if (segment->cancelled)
        return 1;

    struct ferry_wr *wr = ferry_link_add(&out->mux->link, FERRY_WR_WRITE, segment->source,
                                         segment->length, segment->memory);

    if (!wr)
        return 0;
    wr->remote_address = operation->operand + segment->position;
    wr->remote_key = operation->compare;
    FERRY_COUNT(out->mux->core, direct_writes);
    ferry_channel_note(segment->channel, FERRY_HISTORY_DIRECT_WRITE, operation->number,
                       operation->offset + segment->position, segment->length);
    return 1;
}

/* All the entries that are ready go in one write. */
static uint32_t issue_entries(struct ferry_outbound *out)
{
    struct ferry_mux *mux = out->mux;
    const uint32_t head = out->rings->sent - out->rings->first;
    uint32_t end = out->issued + 1;

    while (end - out->issued < FERRY_ENTRIES_PER_WRITE && is_ready(out, end) &&
           ferry_segment_at(out, end)->entry_size)
        end++;

    const uint32_t count = ferry_link_send_entries(&mux->link, out->side, end - out->issued,
                                                   ferry_segment_at(out, end - 1)->entry_size);

    if (count)
        ferry_job_note(mux->job, mux->id, FERRY_HISTORY_ENTRIES_SENT, out->side, head, count);
    return count;
}

/* Not on a link that can restart, which may need the source again. */
static void free_source(const struct ferry_link *link, const struct ferry_segment *segment)
{
    struct ferry_channel *channel = segment->channel;

    if (segment->last && channel->state == FERRY_CHANNEL_OPEN && channel->rank->eager_completion &&
        !link->restartable &&
        (segment->kind == FERRY_ENTRY_WRITE || segment->kind == FERRY_ENTRY_SEND)) {
        segment->operation->source_free = true;
        ferry_channel_wake(channel);
    }
}

FERRY_FLATTEN void ferry_outbound_issue(struct ferry_outbound *out)
{
    const struct ferry_link *link = &out->mux->link;

    while (link->state == FERRY_LINK_OPEN && is_ready(out, out->issued)) {
        struct ferry_segment *segment = ferry_segment_at(out, out->issued);
        uint32_t count = segment->entry_size ? issue_entries(out) : issue_direct(out, segment);

        if (!count)
            return;
        if (segment->cancelled)
            ferry_link_wake(&out->mux->link); /* No completion need follow. */
        while (count--) {
            segment = ferry_segment_at(out, out->issued++);
            segment->wr_end = link->queue.added;
            free_source(link, segment);
        }
    }
}

static void release_source(struct ferry_outbound *out, struct ferry_segment *segment,
                           bool forwarded)
{
    if (segment->slice != FERRY_NO_SLICE)
        ferry_slice_release(out->mux->job, FERRY_POOL_OUT, segment->slice, forwarded);
    if (segment->bulk)
        out->bulk_bytes -= segment->length;
    segment->slice = FERRY_NO_SLICE;
    segment->bulk = false;
    segment->in_place = false;
}

static void forget(const struct ferry_segment *segment)
{
    struct ferry_channel *channel = segment->channel;
    struct ferry_initiator *initiator = ferry_initiator_of(channel);
    const bool transfer = !ferry_entry_is_control(segment->kind);

    if (transfer && channel->initiator) {
        initiator->segments--;
        initiator->late_landers = (uint16_t)(initiator->late_landers - segment->lands_late);
    }
    ferry_channel_put(channel, transfer);
}

/* The tail also passes what the target did not carry out, but only once the target has said so. */
static void take_success(const struct ferry_segment *segment)
{
    struct ferry_channel *channel = segment->channel;
    const struct ferry_initiator *initiator = ferry_initiator_of(channel);

    if (!channel->initiator) {
        if (segment->last)
            ferry_channel_pop(channel);
        return;
    }
    if (channel->staging)
        ferry_channel_schedule(channel);
    if (!segment->last || (segment->entry_size && initiator->refused &&
                           ferry_reached(segment->operation->number, initiator->refused_from)))
        return;
    segment->operation->taken = true;
    ferry_channel_wake(channel);
}

static void retire_oldest(struct ferry_outbound *out)
{
    struct ferry_segment *segment = ferry_segment_at(out, out->retired++);
    const struct ferry_channel *channel = segment->channel;

    release_source(out, segment, channel->state == FERRY_CHANNEL_OPEN && !channel->blame);
    if (ferry_entry_is_control(segment->kind))
        ferry_control_taken(segment);
    else if (!segment->cancelled && channel->state != FERRY_CHANNEL_CLOSED)
        take_success(segment);
    forget(segment);
}

static bool has_arrived(const struct ferry_outbound *out, const struct ferry_segment *segment)
{
    return segment->entry_size
               ? ferry_reached(out->rings->acked, segment->entry_end)
               : !segment->revoked && ferry_reached(out->mux->link.queue.done, segment->wr_end);
}

FERRY_FLATTEN void ferry_outbound_retire(struct ferry_outbound *out)
{
    const uint32_t start = out->retired;

    while (out->retired != out->issued) {
        const struct ferry_segment *segment = ferry_segment_at(out, out->retired);

        if (!has_arrived(out, segment))
            break;
        /* The tail can come back first, while the device still owns the staged entry. */
        if (!ferry_reached(out->mux->link.queue.done, segment->wr_end)) {
            FERRY_MARK(out->mux->core, tail_before_completion);
            out->mux->link.awaits_writes = true;
            break;
        }
        retire_oldest(out);
    }
    if (out->retired != start)
        ferry_job_note(out->mux->job, out->mux->id, FERRY_HISTORY_TAIL_RETURNED, out->side,
                       out->rings->acked - out->rings->first, out->retired - start);
}

/* An entry that the peer has came after every direct write before it. */
static void confirm_before(struct ferry_outbound *out, uint32_t entry_end)
{
    bool confirmed = false;

    for (uint32_t i = out->issued; i != out->retired; i--) {
        struct ferry_segment *segment = ferry_segment_at(out, i - 1);

        confirmed |= segment->entry_size && ferry_reached(entry_end, segment->entry_end);
        if (confirmed) {
            segment->revoked = false;
            segment->wr_end = out->mux->link.queue.done;
        }
    }
}

bool ferry_outbound_revoke(struct ferry_outbound *out)
{
    out->unfilled = 0;
    confirm_before(out, out->rings->acked);
    ferry_outbound_retire(out);
    for (uint32_t i = out->retired; i != out->staged; i++) {
        struct ferry_segment *segment = ferry_segment_at(out, i);

        if (!is_filled(out, segment))
            return false;
        release_source(out, segment, false);
        segment->revoked = true;
    }
    return true;
}

static void unreserve_at_target(struct ferry_initiator *initiator,
                                struct ferry_queued_op *operation)
{
    if (operation->kind == FERRY_ENTRY_SEND)
        initiator->adverts++;
    if (operation->notifies)
        initiator->immediates++;
    if (ferry_entry_awaits_answer(operation->kind))
        ferry_initiator_end_wait(initiator, operation);
}

/* It may have been a stale key that broke the queue pair, so a direct write goes again by the
 * staged route, where the target checks it. */
static void unstage(const struct ferry_segment *segment)
{
    struct ferry_channel *channel = segment->channel;
    struct ferry_queued_op *operation = segment->operation;

    if (channel->state == FERRY_CHANNEL_CLOSED)
        return;
    /* A flush has no segment to take back, but has to be passed again. */
    for (struct ferry_queued_op *later = operation; later != channel->staging; later = later->next)
        later->taken = false;
    channel->staging = operation;
    channel->position = segment->position;
    operation->direct = false;
    if (channel->initiator && !segment->position)
        unreserve_at_target(ferry_initiator_of(channel), operation);
    ferry_channel_schedule(channel);
}

void ferry_outbound_rewind(struct ferry_outbound *out)
{
    confirm_before(out, out->rings->sent);
    while (out->staged != out->retired && ferry_segment_at(out, out->staged - 1)->revoked) {
        const struct ferry_segment *segment = ferry_segment_at(out, --out->staged);

        FERRY_MARK(out->mux->core, segments_rewound);
        if (ferry_entry_is_control(segment->kind))
            ferry_control_lost(segment);
        else
            unstage(segment);
        forget(segment);
    }
    out->issued = out->staged;
    out->entries_staged = out->rings->sent;
}

void ferry_outbound_discard(struct ferry_outbound *out)
{
    FERRY_ASSERT(!out->bulk_bytes);
    for (; out->retired != out->staged; out->retired++) {
        const struct ferry_segment *segment = ferry_segment_at(out, out->retired);

        /* The peer cannot have heard of it, so a new link may ask again. */
        if (segment->kind == FERRY_ENTRY_CONNECT && ferry_reached(out->retired, out->issued))
            ferry_control_lost(segment);
        forget(segment);
    }
}

bool ferry_outbound_uses_region(const struct ferry_outbound *out, uint32_t region)
{
    for (uint32_t i = out->retired; i != out->staged; i++) {
        const struct ferry_segment *segment = ferry_segment_at(out, i);

        if (segment->in_place && segment->region == region)
            return true;
    }
    return false;
}
