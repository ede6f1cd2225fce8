#include "core/operations.h"

#include "core/channel.h"
#include "core/names.h"

static struct ferry_operation *add(struct ferry_channel *channel)
{
    struct ferry_operations *operations = &channel->operations;
    struct ferry_operation *operation = ferry_operation_at(operations, operations->posted);

    memset(operation, 0, offsetof(struct ferry_operation, spans));
    operation->number = operations->posted++;
    operation->posted_ns = channel->core->now_ns;
    return operation;
}

struct ferry_operation *ferry_operations_add_answer(struct ferry_channel *channel)
{
    const struct ferry_operations *operations = &channel->operations;

    return operations->posted - operations->finished < operations->depth ? add(channel) : NULL;
}

static void copy_spans(struct ferry_span *spans, const struct ferry_command *command)
{
    for (uint32_t i = 0; i < command->span_count; i++)
        spans[i] = command->spans[i];
}

static bool post_receive(struct ferry_channel *channel, const struct ferry_command *command)
{
    struct ferry_inbound *in = &channel->in;

    if (in->receives_posted - in->receives_reported == channel->rank->queue_depth)
        return false;

    struct ferry_receive *receive = &in->receives[in->receives_posted++ & in->receive_mask];

    receive->capacity = command->total;
    receive->span_count = command->span_count;
    copy_spans(receive->spans, command);
    return true;
}

/* A write that the key does not cover takes the staged route, where the target says what is wrong.
 */
static void aim(const struct ferry_channel *channel, struct ferry_operation *operation,
                const struct ferry_command *command)
{
    const uint8_t *key = command->key.bytes;

    operation->region = ferry_load32(key + FERRY_KEY_REGION_AT);
    operation->check = ferry_load32(key + FERRY_KEY_CHECK_AT);
    operation->bad_key = operation->check != ferry_key_check(&command->key, channel->peer_hash);
    operation->offset = command->offset;
    if (ferry_op_is_atomic(command->op)) {
        operation->length = sizeof(uint64_t);
        operation->operand = command->operand;
        operation->compare = command->compare;
    } else if (channel->direct && operation->kind == FERRY_ENTRY_WRITE && operation->length &&
               ferry_within(operation->offset, operation->length,
                            ferry_load64(key + FERRY_KEY_DIRECT_LENGTH_AT))) {
        operation->direct = true;
        operation->operand = ferry_load64(key + FERRY_KEY_FABRIC_BASE_AT) + operation->offset;
        operation->compare = ferry_load64(key + FERRY_KEY_FABRIC_KEY_AT);
    }
}

static bool post_operation(struct ferry_channel *channel, const struct ferry_command *command)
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
    struct ferry_core *core = channel->core;
    const struct ferry_operations *operations = &channel->operations;
    const bool inlined = command->flags & FERRY_COMMAND_INLINE;

    if (operations->posted - operations->reported_finished == operations->depth ||
        (inlined && command->total > core->config.inline_size))
        return false;

    struct ferry_operation *operation = add(channel);

    operation->kind = kinds[command->op];
    operation->fence = command->fence;
    operation->notifies = command->op == FERRY_OP_WRITE_IMM;
    operation->inlined = inlined;
    operation->length = command->total;
    operation->immediate = command->immediate;
    operation->span_count = command->span_count;
    copy_spans(operation->spans, command);
    if (inlined)
        memcpy(ferry_channel_payload(channel, operation->number), command->payload.bytes,
               command->total);
    if (ferry_op_has_key(command->op))
        aim(channel, operation, command);
    FERRY_COUNT(core, operations);
    FERRY_ADD(core, flushes, command->op == FERRY_OP_FLUSH);
    FERRY_ADD(core, fences, command->fence != FERRY_FENCE_NONE);
    ferry_channel_note(channel, FERRY_HISTORY_POSTED, operation->number - channel->first_sequence,
                       operation->offset, operation->length);
    return true;
}

bool ferry_operations_post(struct ferry_rank *rank, const struct ferry_command *command)
{
    struct ferry_channel *channel = ferry_table_find(&rank->slots, command->handle);

    /* The rank flushes what it posted before it heard of the channel's end. */
    if (!channel || channel->state > FERRY_CHANNEL_OPEN)
        return true;
    if (channel->state != FERRY_CHANNEL_OPEN ||
        channel->initiator == (command->op == FERRY_OP_RECEIVE))
        return false;
    ferry_channel_wake(channel);
    return channel->initiator ? post_operation(channel, command) : post_receive(channel, command);
}

/* Whether the rank may have the source back: the bytes are in the core's own memory. */
static bool source_is_free(const struct ferry_channel *channel,
                           const struct ferry_operation *operation)
{
    return (operation->kind == FERRY_ENTRY_WRITE || operation->kind == FERRY_ENTRY_SEND) &&
           (operation->inlined || !channel->core->bus->in_process) &&
           ferry_reached(channel->out.issued, operation->segments_end);
}

static void complete_eagerly(struct ferry_channel *channel)
{
    struct ferry_operations *operations = &channel->operations;

    if (channel->state != FERRY_CHANNEL_OPEN || channel->out.halted)
        return;
    while (operations->completed != operations->started &&
           source_is_free(channel, ferry_operation_at(operations, operations->completed))) {
        FERRY_MARK(channel->core, completed_eagerly);
        operations->completed++;
    }
}

void ferry_operations_finish(struct ferry_channel *channel)
{
    struct ferry_operations *operations = &channel->operations;
    bool unanswered = false;

    while (operations->finished != operations->started &&
           !(channel->blames && operations->finished == channel->blamed)) {
        const struct ferry_operation *operation =
            ferry_operation_at(operations, operations->finished);

        unanswered = ferry_operation_awaits_answer(operation) && !operation->answered;
        if (unanswered || !ferry_reached(channel->out.retired, operation->segments_end))
            break;
        ferry_channel_note(channel, FERRY_HISTORY_COMPLETED,
                           operation->number - channel->first_sequence, 0, operation->length);
        operations->completed += operations->completed == operations->finished;
        operations->finished++;
    }
    if (channel->core->config.eager_completion)
        complete_eagerly(channel);
    /* No answer follows the peer's error. */
    if (channel->blames &&
        (operations->finished == channel->blamed || (unanswered && channel->in.halted)))
        ferry_channel_fail(channel, channel->blame_status);
}

bool ferry_operations_report(struct ferry_channel *channel)
{
    struct ferry_operations *operations = &channel->operations;

    while (operations->reported_completed != operations->completed ||
           operations->reported_finished != operations->finished) {
        struct ferry_report report;
        uint32_t end = operations->reported_completed;

        report.value = 0;
        while (end != operations->completed) {
            const struct ferry_operation *operation = ferry_operation_at(operations, end++);

            if (ferry_entry_is_atomic(operation->kind)) {
                report.value = operation->operand;
                break;
            }
        }

        const uint32_t finished =
            ferry_reached(end, operations->finished) ? operations->finished : end;

        report.type = FERRY_REPORT_DONE;
        report.status = FERRY_OK;
        report.completed = end - operations->reported_completed;
        report.finished = finished - operations->reported_finished;
        if (!ferry_channel_report(channel, &report))
            return false;
        operations->reported_completed = end;
        operations->reported_finished = finished;
    }
    return true;
}
