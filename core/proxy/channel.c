#include "core/proxy/channel.h"

#include <errno.h>

#include "core/link/lifecycle.h"
#include "core/proxy/notice.h"
#include "util/assert.h"

size_t ferry_channel_size(const struct ferry_core *core, bool initiator)
{
    return initiator
               ? sizeof(struct ferry_initiator) + ferry_operation_size(core->config.inline_size)
               : sizeof(struct ferry_target) + FERRY_ANSWER_SIZE;
}

struct ferry_channel *ferry_channel_create(struct ferry_job *job, bool initiator)
{
    struct ferry_core *core = job->core;
    struct ferry_channel *channel =
        ferry_allocate_array(core->allocator, 1, ferry_channel_size(core, initiator));

    if (!channel)
        return NULL;
    channel->job = job;
    channel->initiator = initiator;
    channel->greeting = FERRY_NEW(core->allocator, struct ferry_greeting);
    if (!channel->greeting) {
        ferry_channel_destroy(channel);
        return NULL;
    }
    channel->id = ++core->last_id;
    channel->state = initiator ? FERRY_CHANNEL_CONNECTING : FERRY_CHANNEL_REQUESTED;
    return channel;
}

void ferry_channel_drop_greeting(struct ferry_channel *channel)
{
    FERRY_DELETE(channel->job->core->allocator, channel->greeting);
    channel->greeting = NULL;
}

void ferry_channel_destroy(struct ferry_channel *channel)
{
    struct ferry_core *core = channel->job->core;

    FERRY_ASSERT(!channel->rank && !channel->mux);
    ferry_channel_drop_greeting(channel);
    ferry_list_remove(&channel->ready_node);
    ferry_release_array(core->allocator, channel, 1, ferry_channel_size(core, channel->initiator));
}

struct ferry_mux *ferry_mux_of(struct ferry_link *link)
{
    struct ferry_mux *mux = FERRY_CONTAINER(link, struct ferry_mux, link);

    if (mux->job)
        return mux;
    mux->job = ferry_job_of(link->share);
    mux->core = mux->job->core;
    mux->id = ++mux->core->last_id;
    ferry_list_init(&mux->channels);
    for (enum ferry_side side = FERRY_INITIATING; side < FERRY_SIDES; side++) {
        struct ferry_outbound *out = &mux->out[side];
        struct ferry_inbound *in = &mux->in[side];

        out->mux = in->mux = mux;
        out->rings = in->rings = &link->rings[side];
        out->side = in->side = side;
        mux->ends[side].first_generation = mux->core->config.first_sequence;
        out->pool_waiter.link = out->fence_waiter.link = link;
        in->pool_waiter.link = in->hazard_waiter.link = in->fence_waiter.link = link;
        ferry_list_init(&out->ready);
        ferry_list_init(&out->bulk);
    }
    return mux;
}

int ferry_channel_join_link(struct ferry_channel *channel, struct ferry_mux *mux, uint32_t handle)
{
    struct ferry_table *table = &mux->ends[ferry_channel_side(channel)];
    int error;

    FERRY_ASSERT(!channel->mux);
    if (channel->initiator) {
        handle = ferry_table_add(table, mux->core->allocator, channel);
        error = handle ? 0 : -ENOMEM;
    } else {
        error = ferry_table_place(table, mux->core->allocator, handle, channel);
    }
    if (error)
        return error;
    channel->mux = mux;
    channel->handle = handle;
    ferry_list_append(&mux->channels, &channel->mux_node);
    mux->link.users++;
    if (mux->out[ferry_channel_side(channel)].channels++)
        FERRY_MARK(mux->core, link_shared);
    return 0;
}

static void drop_answers(struct ferry_channel *channel)
{
    while (channel->first)
        ferry_channel_pop(channel);
    channel->staging = NULL;
}

void ferry_channel_leave_link(struct ferry_channel *channel)
{
    struct ferry_mux *mux = channel->mux;
    struct ferry_table *table = &mux->ends[ferry_channel_side(channel)];

    if (channel->initiator) {
        mux->answers_awaited -= ferry_initiator_of(channel)->answers_awaited;
        mux->shared_answers -= ferry_initiator_of(channel)->shared_answers;
        ferry_table_remove(table, channel->handle);
    } else {
        drop_answers(channel);
        if (ferry_table_find(table, channel->handle) == channel)
            ferry_table_clear(table, channel->handle);
    }
    mux->closing -= channel->state >= FERRY_CHANNEL_CLOSING;
    mux->out[ferry_channel_side(channel)].channels--;
    ferry_list_remove(&channel->line_node);
    ferry_list_remove(&channel->mux_node);
    channel->mux = NULL;
    channel->due = 0;
    mux->link.users--;
    if (!mux->closing)
        ferry_link_wake(&mux->link);
}

void ferry_channel_join_rank(struct ferry_channel *channel, struct ferry_rank *rank)
{
    channel->rank = rank;
    ferry_list_append(&rank->channels, &channel->rank_node);
    rank->channel_count++;
}

void ferry_channel_leave_rank(struct ferry_channel *channel)
{
    struct ferry_rank *rank = channel->rank;

    while (channel->initiator && channel->first)
        ferry_channel_pop(channel);
    while (!channel->initiator && ferry_target_of(channel)->receives)
        ferry_target_pop_receive(ferry_target_of(channel));
    if (channel->has_slot) {
        ferry_table_clear(&rank->slots, channel->slot);
        ferry_store_leave(channel->initiator ? &rank->operations : &rank->receives);
    } else if (channel->slot) {
        ferry_table_remove(&rank->requests, channel->slot);
    }
    ferry_list_remove(&channel->rank_node);
    channel->staging = NULL;
    channel->has_slot = false;
    channel->rank = NULL;
    if (!--rank->channel_count && rank->broken)
        ferry_rank_wake(rank);
}

void ferry_channel_send_control(struct ferry_channel *channel, enum ferry_entry_kind kind)
{
    FERRY_ASSERT(ferry_entry_is_control(kind));
    /* Out of the line for a source, if it is in that: the peer may be waiting for this entry. */
    if (!channel->due)
        ferry_list_remove(&channel->line_node);
    channel->due |= (uint16_t)(1U << kind);
    ferry_channel_schedule(channel);
    ferry_link_wake(&channel->mux->link);
}

void ferry_channel_fail(struct ferry_channel *channel, enum ferry_status status)
{
    struct ferry_mux *mux = channel->mux;

    FERRY_ASSERT(status != FERRY_OK);
    if (channel->state >= FERRY_CHANNEL_CLOSING)
        return;
    if (status != FERRY_DISCONNECTED)
        FERRY_COUNT(channel->job->core, channels_failed);
    if (mux)
        ferry_notice_channel_end(channel, &mux->link, status);
    ferry_channel_note(channel, FERRY_HISTORY_FAILED, channel->first_number, status, 0);
    if (channel->state == FERRY_CHANNEL_REQUESTED)
        channel->owes_rank_news = false;
    channel->status = (uint8_t)status;
    channel->state = FERRY_CHANNEL_CLOSING;
    ferry_channel_wake(channel);
    if (!mux)
        return;
    mux->closing++;
    if (channel->due & 1U << FERRY_ENTRY_CONNECT) {
        ferry_channel_leave_link(channel); /* The peer has never heard of it. */
        return;
    }
    channel->due &= (uint16_t) ~(1U << FERRY_ENTRY_ADVERT);
    ferry_channel_send_control(channel, FERRY_ENTRY_CLOSE);
    ferry_link_restart_if_silent(&mux->link);
}

void ferry_channel_fail_for_want(struct ferry_channel *channel, enum ferry_resource resource)
{
    ferry_count_shortage(&channel->job->core->transport, resource);
    FERRY_MARK(channel->job->core, channel_refused);
    channel->resource = (uint8_t)resource;
    ferry_channel_fail(channel, FERRY_NO_RESOURCES);
}

void ferry_channel_blame(struct ferry_channel *channel, uint32_t number, enum ferry_status status)
{
    if (channel->state != FERRY_CHANNEL_OPEN || ferry_channel_is_blamed(channel, number))
        return;
    channel->blame = (uint8_t)status;
    channel->blamed = number;
    if (channel->initiator)
        ferry_channel_wake(channel);
    else
        ferry_channel_send_control(channel, FERRY_ENTRY_ERROR);
}

void ferry_channel_fail_transfer(struct ferry_channel *channel, uint32_t number, int error)
{
    const enum ferry_status status = error == -ECONNRESET ? FERRY_LINK_LOST : FERRY_LOCAL_ACCESS;

    if (channel->initiator)
        ferry_channel_blame(channel, number, status);
    ferry_channel_fail(channel, status);
}

/* A peer that ends may be gone before it has returned the tail, so its CLOSE says how far it got.
 */
static void take_last_word(struct ferry_initiator *initiator)
{
    struct ferry_channel *channel = &initiator->channel;

    for (struct ferry_queued_op *operation = channel->first;
         initiator->refused && operation != channel->staging &&
         !ferry_reached(operation->number, initiator->refused_from);
         operation = operation->next)
        operation->taken = true;
}

void ferry_channel_quiesce(struct ferry_channel *channel)
{
    struct ferry_rank *rank = channel->rank;

    FERRY_ASSERT(channel->state == FERRY_CHANNEL_CLOSING);
    if (rank && channel->mux && channel->mux->exposed &&
        (!channel->peer_closed || channel->transfers))
        return;
    if (rank && channel->last_ticket > rank->fenced) {
        ferry_list_append(&rank->fencing_channels, &channel->ready_node);
        return;
    }
    if (channel->initiator)
        take_last_word(ferry_initiator_of(channel));
    else
        drop_answers(channel);
    channel->state = FERRY_CHANNEL_CLOSED;
    ferry_channel_note(channel, FERRY_HISTORY_CLOSED, channel->first_number, channel->status, 0);
}

void ferry_channel_append(struct ferry_channel *channel, struct ferry_queued_op *operation)
{
    operation->next = NULL;
    if (channel->first)
        channel->last->next = operation;
    else
        channel->first = operation;
    channel->last = operation;
    if (!channel->staging)
        channel->staging = operation;
    ferry_channel_schedule(channel);
}

void ferry_channel_pop(struct ferry_channel *channel)
{
    struct ferry_queued_op *operation = channel->first;

    channel->first = operation->next;
    if (!channel->initiator) {
        ferry_answer_give(ferry_target_of(channel), operation);
        return;
    }
    if (ferry_initiator_of(channel)->answering == operation)
        ferry_initiator_of(channel)->answering = NULL;
    if (operation->shared)
        ferry_store_give(&channel->rank->operations, operation);
    else
        channel->own_record_taken = false;
}

struct ferry_queued_op *ferry_answer_take(struct ferry_target *target, bool shared)
{
    struct ferry_mux *mux = target->channel.mux;
    struct ferry_queued_op *answer =
        shared ? mux->free_answers : (struct ferry_queued_op *)(target + 1);

    if (shared ? !answer : target->own_answer_taken)
        return NULL;
    if (shared)
        mux->free_answers = answer->next;
    else
        target->own_answer_taken = true;
    memset(answer, 0, sizeof(*answer));
    answer->shared = shared;
    return answer;
}

void ferry_answer_give(struct ferry_target *target, struct ferry_queued_op *answer)
{
    struct ferry_mux *mux = target->channel.mux;

    if (answer->shared) {
        answer->next = mux->free_answers;
        mux->free_answers = answer;
    } else {
        target->own_answer_taken = false;
    }
    if (mux->in[FERRY_ANSWERING].fetched != mux->link.rings[FERRY_ANSWERING].arrived)
        ferry_link_wake(&mux->link);
}

void ferry_target_pop_receive(struct ferry_target *target)
{
    struct ferry_receive *receive = target->receives;

    target->receives = receive->next;
    target->receive_count--;
    if (receive->shared)
        ferry_store_give(&target->channel.rank->receives, receive);
    else
        target->channel.own_record_taken = false;
}
