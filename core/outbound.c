/* The later outbound steps: issuing staged segments in order, and retiring them. */
#include "core/outbound.h"

#include "core/channel.h"

static inline bool is_ready(struct ferry_channel *channel, uint32_t sequence)
{
    const struct ferry_outbound *out = &channel->out;

    return sequence != out->staged && !(out->unfilled && sequence == out->staged - 1) &&
           ferry_channel_fenced(channel, ferry_segment_at(channel, sequence)->ticket);
}

static uint32_t issue_direct(struct ferry_channel *channel, const struct ferry_segment *segment)
{
    const struct ferry_operation *operation =
        ferry_operation_at(&channel->operations, segment->operation);
    struct ferry_wr *wr =
        ferry_link_add(channel, FERRY_WR_WRITE, segment->source, segment->length, segment->memory);

    if (!wr)
        return 0;
    wr->remote_address = operation->operand + segment->position;
    wr->remote_key = operation->compare;
    FERRY_COUNT(channel->core, direct_writes);
    ferry_channel_note(channel, FERRY_HISTORY_DIRECT_WRITE,
                       operation->number - channel->first_sequence,
                       operation->offset + segment->position, segment->length);
    return 1;
}

/* All the entries that are ready go in one write. */
static uint32_t issue_entries(struct ferry_channel *channel)
{
    const uint32_t first = channel->out.issued;
    uint32_t end = first + 1;

    while (end - first < FERRY_ENTRIES_PER_WRITE && is_ready(channel, end) &&
           ferry_segment_at(channel, end)->entry_size)
        end++;
    return ferry_link_send_entries(channel, end - first,
                                   ferry_segment_at(channel, end - 1)->entry_size);
}

void ferry_outbound_issue(struct ferry_channel *channel)
{
    struct ferry_outbound *out = &channel->out;

    while (channel->state == FERRY_CHANNEL_OPEN && is_ready(channel, out->issued)) {
        const struct ferry_segment *segment = ferry_segment_at(channel, out->issued);
        uint32_t count =
            segment->entry_size ? issue_entries(channel) : issue_direct(channel, segment);

        if (!count)
            return;
        while (count--)
            ferry_segment_at(channel, out->issued++)->wr_end = channel->link.wrs_added;
    }
}

static void release(struct ferry_channel *channel, const struct ferry_segment *segment)
{
    if (segment->slice != FERRY_NO_SLICE)
        ferry_slice_release(channel, FERRY_POOL_OUT, segment->slice);
    channel->out.late_landers -= segment->lands_late;
    channel->out.retired++;
}

void ferry_outbound_retire(struct ferry_channel *channel)
{
    const struct ferry_link *link = &channel->link;

    while (channel->out.retired != channel->out.issued) {
        const struct ferry_segment *segment = ferry_segment_at(channel, channel->out.retired);
        const bool posted_work_is_over = ferry_reached(link->wrs_done, segment->wr_end);

        if (segment->entry_size ? !ferry_reached(link->acked, segment->entry_end)
                                : !posted_work_is_over)
            return;
        /* The tail can come back first, while the device still owns the staged entry. */
        if (!posted_work_is_over && !channel->drained) {
            FERRY_MARK(channel->core, tail_before_completion);
            return;
        }
        release(channel, segment);
    }
}

void ferry_outbound_discard(struct ferry_channel *channel)
{
    while (channel->out.retired != channel->out.staged)
        release(channel, ferry_segment_at(channel, channel->out.retired));
}

void ferry_outbound_blame_wr(struct ferry_channel *channel, uint32_t wr_end)
{
    for (uint32_t i = channel->out.retired; i != channel->out.issued; i++) {
        const struct ferry_segment *segment = ferry_segment_at(channel, i);

        if (segment->wr_end == wr_end && !segment->entry_size)
            ferry_channel_blame(channel, segment->operation, FERRY_REMOTE_ACCESS);
    }
}

bool ferry_outbound_uses_in_place(const struct ferry_channel *channel, uint32_t region)
{
    for (uint32_t i = channel->out.retired; i != channel->out.staged; i++) {
        const struct ferry_segment *segment = ferry_segment_at(channel, i);

        if (segment->in_place && segment->region == region)
            return true;
    }
    return false;
}
