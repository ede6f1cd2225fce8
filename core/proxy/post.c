#include "core/proxy/post.h"

#include "core/protocol/names.h"
#include "core/proxy/channel.h"

/* NULL if the rank has miscounted. */
static void *take_record(struct ferry_channel *channel, struct ferry_store *store, void *own,
                         bool shared)
{
    if (shared) {
        FERRY_MARK(channel->job->core, store_shared);
        return ferry_store_take(store);
    }
    if (channel->own_record_taken)
        return NULL;
    channel->own_record_taken = true;
    return own;
}

static void copy_spans(struct ferry_span *spans, const struct ferry_command *command)
{
    for (uint32_t i = 0; i < command->span_count; i++)
        spans[i] = command->spans[i];
}

static bool post_receive(struct ferry_target *target, const struct ferry_command *command)
{
    struct ferry_channel *channel = &target->channel;
    const bool shared = command->flags & FERRY_COMMAND_SHARED;
    struct ferry_receive *receive =
        target->receive_count < channel->rank->queue_depth
            ? take_record(channel, &channel->rank->receives, &target->own_receive, shared)
            : NULL;

    if (!receive)
        return false;
    receive->next = NULL;
    receive->shared = shared;
    receive->length = command->total;
    receive->span_count = command->span_count;
    copy_spans(receive->spans, command);
    if (target->receives)
        target->last_receive->next = receive;
    else
        target->receives = receive;
    target->last_receive = receive;
    if (!target->unfilled)
        target->unfilled = receive;
    if (!target->unmatched)
        target->unmatched = receive;
    target->receive_count++;
    target->receives_to_advertise++;
    ferry_channel_send_control(channel, FERRY_ENTRY_ADVERT);
    return true;
}

/* Where the target's core has to run anyway, small writes are cheaper as entries, which share a
 * work request. */
static bool gains_by_going_direct(const struct ferry_link *link, uint32_t length)
{
    return link->peer_embedded &&
           length > (link->transport->fabric->limits.in_software ? link->inline_size : 0);
}

/* A write that the key does not cover takes the staged route, where the target says what is wrong.
 */
static void aim(const struct ferry_initiator *initiator, struct ferry_queued_op *operation,
                const struct ferry_command *command)
{
    const uint8_t *key = command->key.bytes;

    operation->region = ferry_load32(key + FERRY_KEY_REGION_AT);
    operation->check = ferry_load32(key + FERRY_KEY_CHECK_AT);
    operation->bad_key = operation->check != ferry_key_check(&command->key, initiator->peer_hash);
    operation->offset = command->offset;
    if (ferry_key_is_short(&command->key)) {
        operation->bad_key = command->offset >= FERRY_BY_ADDRESS;
        operation->offset |= FERRY_BY_ADDRESS;
    }
    if (ferry_op_is_atomic(command->op)) {
        operation->length = sizeof(uint64_t);
        operation->operand = command->operand;
        operation->compare = command->compare;
    } else if (operation->kind == FERRY_ENTRY_WRITE &&
               gains_by_going_direct(&initiator->channel.mux->link, operation->length) &&
               ferry_within(operation->offset, operation->length,
                            ferry_load64(key + FERRY_KEY_DIRECT_LENGTH_AT))) {
        operation->direct = true;
        operation->operand = ferry_load64(key + FERRY_KEY_FABRIC_BASE_AT) + operation->offset;
        operation->compare = ferry_load64(key + FERRY_KEY_FABRIC_KEY_AT);
    }
}

FERRY_FLATTEN static bool post_operation(struct ferry_initiator *initiator,
                                         const struct ferry_command *command)
{
    static const uint8_t kinds[] = {
        [FERRY_OP_WRITE] = FERRY_ENTRY_WRITE,
        [FERRY_OP_WRITE_IMM] = FERRY_ENTRY_WRITE,
        [FERRY_OP_SEND] = FERRY_ENTRY_SEND,
        [FERRY_OP_READ] = FERRY_ENTRY_READ,
        [FERRY_OP_FETCH_ADD] = FERRY_ENTRY_FETCH_ADD,
        [FERRY_OP_COMPARE_SWAP] = FERRY_ENTRY_COMPARE_SWAP,
        [FERRY_OP_FLUSH] = FERRY_OPERATION_FLUSH,
    };
    struct ferry_channel *channel = &initiator->channel;
    struct ferry_rank *rank = channel->rank;
    struct ferry_core *core = rank->core;
    const bool inlined = command->flags & FERRY_COMMAND_INLINE;
    const bool shared = command->flags & FERRY_COMMAND_SHARED;

    if (initiator->posted - initiator->finished == rank->queue_depth ||
        (inlined && command->total > core->config.inline_size))
        return false;

    struct ferry_queued_op *operation =
        take_record(channel, &rank->operations, initiator + 1, shared);

    if (!operation)
        return false;
    *operation = (struct ferry_queued_op){
        .kind = kinds[command->op],
        .fence = command->fence,
        .span_count = inlined ? 0 : command->span_count,
        .shared = shared,
        .notifies = command->op == FERRY_OP_WRITE_IMM,
        .inlined = inlined,
        .number = initiator->posted++,
        .length = command->total,
        .immediate = command->immediate,
        .posted_ns = core->transport.now_ns,
    };
    if (inlined)
        memcpy(operation->spans, command->payload.bytes, command->total);
    else
        copy_spans(operation->spans, command);
    if (ferry_op_has_key(command->op))
        aim(initiator, operation, command);
    if (!initiator->uncompleted)
        initiator->uncompleted = operation;
    ferry_channel_append(channel, operation);
    ferry_link_wake(&channel->mux->link);
    FERRY_COUNT(core, operations);
    channel->job->traffic.operations++;
    channel->job->traffic.bytes_posted += operation->length;
    if (command->op == FERRY_OP_FLUSH)
        FERRY_COUNT(core, flushes);
    if (command->fence != FERRY_FENCE_NONE)
        FERRY_COUNT(core, fences);
    ferry_channel_note(channel, FERRY_HISTORY_POSTED, operation->number, operation->offset,
                       operation->length);
    return true;
}

bool ferry_post_command(struct ferry_rank *rank, const struct ferry_command *command)
{
    struct ferry_channel *channel = ferry_table_find(&rank->slots, command->handle);

    /* The rank flushes what it posted before it heard of the channel's end. */
    if (!channel || channel->state > FERRY_CHANNEL_OPEN)
        return true;
    if (channel->state != FERRY_CHANNEL_OPEN ||
        channel->initiator == (command->op == FERRY_OP_RECEIVE))
        return false;
    return channel->initiator ? post_operation(ferry_initiator_of(channel), command)
                              : post_receive(ferry_target_of(channel), command);
}
