/* Checks an arriving entry against the state of its channel, and finds where its bytes go. */
#include "core/inbound.h"

#include "core/channel.h"
#include "core/region.h"

/* The segments of an operation come in a row, and agree about it. */
static bool continues(struct ferry_inbound *in, const struct ferry_entry *entry)
{
    const struct ferry_entry *current = &in->current;

    if (!ferry_entry_has_data(entry->kind) || entry->flags & FERRY_ENTRY_PLACED)
        return in->position == 0;
    if (entry->position != in->position ||
        (in->position && (entry->kind != current->kind || entry->operation != current->operation ||
                          entry->total != current->total)))
        return false;
    if (!in->position && !ferry_entry_is_last(entry))
        in->current = *entry;
    in->position = ferry_entry_is_last(entry) ? 0 : in->position + entry->length;
    return true;
}

static void aim_at_region(const struct ferry_channel *channel, struct ferry_arrival *arrival,
                          uint32_t access)
{
    const struct ferry_entry *entry = &arrival->entry;

    arrival->target = (struct ferry_span){entry->region, entry->total, entry->offset};
    arrival->spans = &arrival->target;
    arrival->span_count = 1;

    const struct ferry_region_record *region =
        ferry_region_find(channel->rank, &arrival->target, access);

    if (!region || region->check != entry->check ||
        (access == FERRY_ACCESS_REMOTE_ATOMIC &&
         (region->start + entry->offset) % sizeof(uint64_t)))
        arrival->status = FERRY_REMOTE_ACCESS;
}

static bool aim_at_receive(struct ferry_channel *channel, struct ferry_arrival *arrival)
{
    struct ferry_inbound *in = &channel->in;
    const struct ferry_receive *receive = &in->receives[in->receives_matched & in->receive_mask];

    if (in->receives_matched == in->receives_advertised)
        return false;
    in->receives_matched += ferry_entry_is_last(&arrival->entry);
    arrival->spans = receive->spans;
    arrival->span_count = receive->span_count;
    if (arrival->entry.total > receive->capacity) {
        FERRY_MARK(channel->core, receive_too_small);
        arrival->status = FERRY_TOO_LONG;
    } else if (!ferry_spans_valid(channel->rank, receive->spans, receive->span_count,
                                  FERRY_ACCESS_LOCAL_WRITE)) {
        arrival->status = FERRY_LOCAL_ACCESS;
    }
    return true;
}

static bool examine_request(struct ferry_channel *channel, struct ferry_arrival *arrival)
{
    const struct ferry_entry *entry = &arrival->entry;

    switch (entry->kind) {
    case FERRY_ENTRY_WRITE:
        if (!(entry->flags & FERRY_ENTRY_PLACED))
            aim_at_region(channel, arrival, FERRY_ACCESS_REMOTE_WRITE);
        return true;
    case FERRY_ENTRY_SEND:
        return aim_at_receive(channel, arrival);
    case FERRY_ENTRY_READ:
        aim_at_region(channel, arrival, FERRY_ACCESS_REMOTE_READ);
        return true;
    default:
        aim_at_region(channel, arrival, FERRY_ACCESS_REMOTE_ATOMIC);
        return ferry_entry_is_atomic(entry->kind) && entry->total == sizeof(uint64_t);
    }
}

static bool examine_answer(struct ferry_channel *channel, struct ferry_arrival *arrival)
{
    const struct ferry_entry *entry = &arrival->entry;
    struct ferry_operation *operation = ferry_operation_at(&channel->operations, entry->operation);

    if (entry->operation - channel->operations.finished >=
            channel->operations.started - channel->operations.finished ||
        operation->answer_seen || entry->total != operation->length)
        return false;
    if (entry->kind == FERRY_ENTRY_RESULT) {
        operation->answer_seen = true;
        return ferry_entry_is_atomic(operation->kind);
    }
    operation->answer_seen = ferry_entry_is_last(entry);
    arrival->spans = operation->spans;
    arrival->span_count = operation->span_count;
    return entry->kind == FERRY_ENTRY_ANSWER && operation->kind == FERRY_ENTRY_READ;
}

bool ferry_inbound_examine(struct ferry_channel *channel, struct ferry_arrival *arrival)
{
    struct ferry_inbound *in = &channel->in;
    const struct ferry_link *link = &channel->link;
    const struct ferry_operations *operations = &channel->operations;
    const struct ferry_entry *entry = &arrival->entry;

    arrival->span_count = 0;
    arrival->ticket = 0;
    arrival->slice = FERRY_NO_SLICE;
    arrival->wr_end = link->wrs_done;
    arrival->status = FERRY_OK;
    if (!ferry_entry_decode(ferry_link_entry(link, link->ring, in->fetched), &arrival->entry) ||
        entry->sequence != in->fetched ||
        entry->length >
            (entry->flags & FERRY_ENTRY_INLINE ? channel->inline_size : channel->segment_size))
        return false;
    if (!channel->initiator)
        return continues(in, entry) && examine_request(channel, arrival);

    /* These two may come between the segments of an answer. */
    if (entry->kind == FERRY_ENTRY_ADVERT) {
        channel->out.adverts += entry->total;
        return entry->total <= FERRY_QUEUE_DEPTH_MAX &&
               channel->out.adverts <= FERRY_QUEUE_DEPTH_MAX;
    }
    if (entry->kind == FERRY_ENTRY_ERROR) {
        arrival->status = (enum ferry_status)entry->status;
        return entry->operation - operations->finished <
                   operations->posted - operations->finished &&
               ferry_reached(operations->started, entry->operation);
    }
    return continues(in, entry) && examine_answer(channel, arrival);
}
