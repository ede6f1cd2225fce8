/* Checks an arriving entry against the state of its channel, and finds where its bytes go. */
#include "core/proxy/inbound.h"

#include <errno.h>

#include "core/protocol/names.h"
#include "core/proxy/region.h"

static void aim_at_region(const struct ferry_channel *channel, struct ferry_arrival *arrival,
                          uint32_t access)
{
    struct ferry_entry *entry = &arrival->entry;
    const struct ferry_region_record *named =
        entry->offset >= FERRY_BY_ADDRESS ? ferry_table_find(&channel->rank->regions, entry->region)
                                          : NULL;

    if (named)
        entry->offset -= FERRY_BY_ADDRESS + named->start;
    arrival->target = (struct ferry_span){entry->region, entry->total, entry->offset};
    arrival->spans = &arrival->target;
    arrival->span_count = 1;

    const struct ferry_region_record *region =
        ferry_region_find(channel->rank, &arrival->target, access);

    if (!region || entry->check != (named ? region->secret : region->check) ||
        (access == FERRY_ACCESS_REMOTE_ATOMIC &&
         (region->start + entry->offset) % sizeof(uint64_t)))
        arrival->status = FERRY_REMOTE_ACCESS;
    else
        arrival->skew = (region->window + entry->offset + entry->position) % FERRY_SLICE_ALIGNMENT;
}

static int aim_at_receive(struct ferry_target *target, struct ferry_arrival *arrival)
{
    struct ferry_receive *receive = target->unmatched;
    const struct ferry_rank *rank = target->channel.rank;

    if (!receive)
        return -EPROTO;
    if (ferry_entry_is_last(&arrival->entry))
        target->unmatched = receive->next;
    arrival->receive = receive;
    arrival->spans = receive->spans;
    arrival->span_count = receive->span_count;
    if (arrival->entry.total > receive->length) {
        FERRY_MARK(rank->core, receive_too_small);
        arrival->status = FERRY_TOO_LONG;
    } else if (!ferry_spans_valid(rank, receive->spans, receive->span_count,
                                  FERRY_ACCESS_LOCAL_WRITE)) {
        arrival->status = FERRY_LOCAL_ACCESS;
    }
    return 0;
}

/* The record comes first, so that an atomic that has been applied can always be answered. */
static int aim_for_answer(struct ferry_target *target, struct ferry_arrival *arrival)
{
    const struct ferry_entry *entry = &arrival->entry;
    const bool is_read = entry->kind == FERRY_ENTRY_READ;

    if (!is_read && (!ferry_entry_is_atomic(entry->kind) || entry->total != sizeof(uint64_t)))
        return -EPROTO;
    aim_at_region(&target->channel, arrival,
                  is_read ? FERRY_ACCESS_REMOTE_READ : FERRY_ACCESS_REMOTE_ATOMIC);
    if (arrival->status)
        return 0;
    arrival->operation = ferry_answer_take(target, entry->flags & FERRY_ENTRY_SHARED);
    return arrival->operation ? 0 : -EAGAIN;
}

static int examine_request(struct ferry_target *target, struct ferry_arrival *arrival)
{
    const struct ferry_entry *entry = &arrival->entry;
    int error = 0;

    if (target->refusing || ferry_channel_is_blamed(&target->channel, entry->operation))
        arrival->discarded = true;
    else if (entry->kind == FERRY_ENTRY_SEND)
        error = aim_at_receive(target, arrival);
    else if (entry->kind != FERRY_ENTRY_WRITE)
        error = aim_for_answer(target, arrival);
    else if (!(entry->flags & FERRY_ENTRY_PLACED))
        aim_at_region(&target->channel, arrival, FERRY_ACCESS_REMOTE_WRITE);
    target->refusing |= arrival->status != FERRY_OK;
    return error;
}

/* Answers come in the order of their requests. */
static int examine_answer(struct ferry_initiator *initiator, struct ferry_arrival *arrival)
{
    const struct ferry_channel *channel = &initiator->channel;
    const struct ferry_entry *entry = &arrival->entry;
    struct ferry_queued_op *operation =
        initiator->answering ? initiator->answering : channel->first;

    while (operation != channel->staging &&
           (!ferry_entry_awaits_answer(operation->kind) || operation->answer_seen))
        operation = operation->next;
    if (operation == channel->staging || entry->operation != operation->number ||
        entry->total != operation->length ||
        entry->kind !=
            (operation->kind == FERRY_ENTRY_READ ? FERRY_ENTRY_ANSWER : FERRY_ENTRY_RESULT))
        return -EPROTO;
    initiator->answering = operation;
    operation->answer_seen = entry->kind == FERRY_ENTRY_RESULT || ferry_entry_is_last(entry);
    arrival->operation = operation;
    arrival->spans = operation->spans;
    arrival->span_count = operation->span_count;
    return 0;
}

int ferry_inbound_examine(struct ferry_inbound *in, struct ferry_arrival *arrival)
{
    const struct ferry_link *link = &in->mux->link;
    const struct ferry_entry *entry = &arrival->entry;
    int error = 0;

    memset(&arrival->channel, 0, sizeof(*arrival) - offsetof(struct ferry_arrival, channel));
    arrival->slice = FERRY_NO_SLICE;
    arrival->wr_end = link->queue.done;
    if (!ferry_entry_decode(ferry_rings_arrival(in->rings, in->fetched), &arrival->entry) ||
        entry->sequence != in->fetched)
        return -EPROTO;
    if (ferry_entry_is_control(entry->kind))
        return 0;

    struct ferry_channel *channel = ferry_table_find(&in->mux->ends[in->side], entry->channel);

    if (!channel || channel->state < FERRY_CHANNEL_OPEN ||
        entry->length >
            (entry->flags & FERRY_ENTRY_INLINE ? link->inline_size : link->segment_size))
        return -EPROTO;
    if (channel->state != FERRY_CHANNEL_OPEN)
        arrival->discarded = true;
    else if (channel->initiator)
        error = examine_answer(ferry_initiator_of(channel), arrival);
    else
        error = examine_request(ferry_target_of(channel), arrival);
    if (error)
        return error;
    arrival->channel = channel;
    channel->uses++;
    channel->transfers++;
    return 0;
}

void ferry_inbound_unexamine(const struct ferry_arrival *arrival)
{
    struct ferry_channel *channel = arrival->channel;

    if (!channel)
        return;
    if (!channel->initiator) {
        struct ferry_target *target = ferry_target_of(channel);

        if (arrival->operation)
            ferry_answer_give(target, arrival->operation);
        if (arrival->receive)
            target->unmatched = arrival->receive;
        if (arrival->status)
            target->refusing = false;
    } else if (arrival->operation && channel->state == FERRY_CHANNEL_OPEN) {
        arrival->operation->answer_seen = false;
        ferry_initiator_of(channel)->answering = NULL;
    }
    ferry_channel_put(channel, true);
}
