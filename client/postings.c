/* The operations and receives of a connection, from post to completion. */
#include <errno.h>

#include "client/connection.h"

static struct ferry_posting *posting_at(const struct ferry_half *half, uint32_t number)
{
    return (struct ferry_posting *)(void *)(half->postings +
                                            (size_t)(number & half->mask) * half->stride);
}

static bool is_initiator(const struct ferry_half *half)
{
    return half == &half->connection->out;
}

bool ferry_half_equip(struct ferry_half *half)
{
    const struct ferry_report *welcome = &half->lane->welcome;
    const uint32_t body = ferry_max32(FERRY_BUFFERS_MAX * FERRY_SPAN_SIZE,
                                      is_initiator(half) ? welcome->inline_size : 0);

    half->depth = welcome->queue_depth;
    half->mask = ferry_power_of_two(half->depth) - 1;
    half->stride = (uint32_t)ferry_round_up(
        sizeof(struct ferry_posting) + FERRY_POST_HEADER_MAX + body, sizeof(uint64_t));
    half->postings =
        ferry_allocate_array(half->connection->client->allocator, half->mask + 1, half->stride);
    return half->postings != NULL;
}

void ferry_half_free(struct ferry_half *half)
{
    ferry_list_remove(&half->errand.node);
    ferry_release_array(half->connection->client->allocator, half->postings, half->mask + 1,
                        half->stride);
}

static void gather(const struct ferry_work *work, uint8_t *bytes)
{
    for (uint32_t i = 0; i < work->buffer_count; i++) {
        if (work->buffers[i].length)
            memcpy(bytes, work->buffers[i].address, work->buffers[i].length);
        bytes += work->buffers[i].length;
    }
}

static int check(const struct ferry_client *client, const struct ferry_work *work,
                 struct ferry_command *command)
{
    if ((uint32_t)work->op > FERRY_OP_RECEIVE || (uint32_t)work->fence > FERRY_FENCE_AUTO ||
        work->flags & ~(uint32_t)(FERRY_UNSIGNALLED | FERRY_MORE) ||
        (ferry_op_has_key(work->op) && !work->key) ||
        (!ferry_op_has_buffers(work->op) && work->buffer_count))
        return -EINVAL;
    return ferry_buffers_to_spans(client, work->buffers, work->buffer_count,
                                  !ferry_op_pushes(work->op), command);
}

/* With eager completion the core holds an operation for longer than the rank does. */
static bool core_has_room(const struct ferry_half *half)
{
    return half->sent - half->finished < half->depth;
}

/* Whether the newest posting can skip the lane: it overtakes nothing, and none is to follow. */
static bool may_hand_over(const struct ferry_half *half, const struct ferry_work *work)
{
    return ferry_lane_is_clear(half->lane) && !(work->flags & FERRY_MORE) &&
           work->buffer_count <= 1 && half->state == FERRY_HALF_OPEN &&
           half->connection->connected && half->sent + 1 == half->posted && core_has_room(half);
}

static void hand_over(struct ferry_half *half, const struct ferry_work *work,
                      struct ferry_command *command)
{
    if (command->flags & FERRY_COMMAND_INLINE) {
        command->payload.bytes = work->buffers[0].address;
        command->span_count = 0;
    }
    half->sent++;
    ferry_client_hand_over(half->connection->client, command);
}

static void queue(struct ferry_half *half, struct ferry_posting *posting,
                  const struct ferry_work *work, struct ferry_command *command)
{
    uint8_t *bytes = (uint8_t *)(posting + 1);

    posting->command_length = (uint16_t)ferry_command_encode(command, bytes);
    if (command->flags & FERRY_COMMAND_INLINE)
        gather(work, bytes + posting->command_length - command->total);
    if (half->state == FERRY_HALF_OPEN)
        ferry_lane_queue(half->lane, &half->errand);
}

int ferry_client_post(struct ferry_client *client, struct ferry_connection *connection,
                      const struct ferry_work *work)
{
    const bool is_receive = work->op == FERRY_OP_RECEIVE;
    struct ferry_half *half = is_receive ? &connection->in : &connection->out;
    struct ferry_command command;
    const int error = check(client, work, &command);

    if (error)
        return error;
    if (connection->ending)
        return -ENOTCONN;
    if (half->posted - half->told == half->depth) {
        half->turned_away = true;
        return -EAGAIN;
    }

    struct ferry_posting *posting = posting_at(half, half->posted++);
    const bool is_inline =
        ferry_op_pushes(work->op) && command.total - 1 < half->lane->welcome.inline_size;

    command.type = FERRY_COMMAND_POST;
    command.handle = half->slot;
    command.op = (uint8_t)work->op;
    command.fence = (uint8_t)work->fence;
    command.flags = is_inline ? FERRY_COMMAND_INLINE : 0;
    command.immediate = work->immediate;
    command.offset = work->offset;
    command.operand = work->operand;
    command.compare = work->compare;
    command.payload = (struct ferry_blob){NULL, (uint16_t)command.total};
    if (ferry_op_has_key(work->op))
        command.key = *work->key;
    *posting = (struct ferry_posting){
        .id = work->id,
        .length = ferry_op_is_atomic(work->op) ? sizeof(uint64_t) : command.total,
        .op = command.op,
        .signalled = !(work->flags & FERRY_UNSIGNALLED),
    };
    client->unfinished += !is_receive;
    if (may_hand_over(half, work))
        hand_over(half, work, &command);
    else
        queue(half, posting, work, &command);
    return 0;
}

bool ferry_half_send_postings(struct ferry_half *half)
{
    while (half->sent != half->posted && core_has_room(half)) {
        const struct ferry_posting *posting = posting_at(half, half->sent);

        if (!ferry_lane_send_bytes(half->lane, (const uint8_t *)(posting + 1),
                                   posting->command_length))
            return false;
        half->sent++;
    }
    return true;
}

static void describe(const struct ferry_half *half, const struct ferry_posting *posting,
                     enum ferry_status status, struct ferry_event *event)
{
    *event = (struct ferry_event){
        .kind = FERRY_EVENT_COMPLETION,
        .status = status,
        .op = (enum ferry_op)posting->op,
        .id = posting->id,
        .length = status ? 0 : posting->length,
        .connection = half->connection,
    };
}

static bool take_done(struct ferry_half *half, const struct ferry_report *report)
{
    if (report->completed > half->sent - half->completed ||
        report->finished > half->completed + report->completed - half->finished)
        return false;
    half->completed += report->completed;
    half->finished += report->finished;
    half->value = report->value;
    half->connection->client->unfinished -= report->finished;
    ferry_connection_stir(half->connection);
    if (half->sent != half->posted)
        ferry_lane_queue(half->lane, &half->errand);
    return true;
}

bool ferry_half_take_report(struct ferry_half *half, const struct ferry_report *report,
                            struct ferry_event *event, bool *told)
{
    if (is_initiator(half) != (report->type == FERRY_REPORT_DONE))
        return false;
    if (report->type == FERRY_REPORT_DONE)
        return take_done(half, report);
    if (report->type == FERRY_REPORT_IMMEDIATE) {
        *event = (struct ferry_event){.kind = FERRY_EVENT_IMMEDIATE,
                                      .op = FERRY_OP_WRITE_IMM,
                                      .id = half->connection->id,
                                      .connection = half->connection};
    } else if (half->completed != half->sent) {
        describe(half, posting_at(half, half->completed), (enum ferry_status)report->status, event);
        half->told = half->finished = ++half->completed;
    } else {
        return false;
    }
    event->length = report->length;
    event->immediate = report->immediate;
    *told = true;
    return true;
}

bool ferry_half_next_completion(struct ferry_half *half, struct ferry_event *event)
{
    while (half->told != half->completed) {
        const struct ferry_posting *posting = posting_at(half, half->told++);

        if (half->turned_away) {
            half->turned_away = false;
            half->connection->client->made_room = true;
        }
        if (posting->signalled) {
            describe(half, posting, FERRY_OK, event);
            event->value = ferry_op_is_atomic(posting->op) ? half->value : 0;
            return true;
        }
    }
    if (half->state != FERRY_HALF_CLOSED)
        return false;

    const bool more = half->told != half->posted;

    if (more) {
        const bool at_fault =
            is_initiator(half) && half->told == half->blamed && half->status != FERRY_DISCONNECTED;

        describe(half, posting_at(half, half->told), at_fault ? half->status : FERRY_FLUSHED,
                 event);
        half->completed = ++half->told;
    }
    if (is_initiator(half))
        half->connection->client->unfinished -= half->told - half->finished;
    half->finished = half->told;
    return more;
}

bool ferry_client_take_room(struct ferry_client *client)
{
    const bool made_room = client->made_room;

    client->made_room = false;
    return made_room;
}

bool ferry_client_flushed(const struct ferry_client *client)
{
    return !client->unfinished && ferry_list_empty(&client->eventful);
}
