/* The operations and receives of a connection, from post to completion. */
#include <errno.h>

#include "core/client/connection.h"
#include "util/assert.h"

enum {
    BLOCK_POSTED_OPS_MIN = 16
};

struct ferry_posted_op_block {
    struct ferry_posted_op_block *next;
    struct ferry_posted_op_block *next_fresh;
    uint64_t used; /* Posted operations follow. Those never used cost no resident memory. */
};

static bool is_initiator(const struct ferry_direction *direction)
{
    return direction == &direction->connection->out;
}

static uint32_t depth_of(const struct ferry_direction *direction)
{
    return direction->queue->welcome.queue_depth;
}

static size_t block_size(const struct ferry_posted_op_store *store)
{
    return sizeof(struct ferry_posted_op_block) + (size_t)store->block_posted_ops * store->stride;
}

static bool add_block(struct ferry_client *client)
{
    struct ferry_posted_op_store *store = &client->posted_ops;
    const uint32_t body =
        ferry_max32(FERRY_BUFFERS_MAX * FERRY_SPAN_SIZE, client->out->welcome.inline_size);

    store->stride = (uint32_t)ferry_round_up(
        sizeof(struct ferry_posted_op) + FERRY_POST_HEADER_MAX + body, sizeof(uint64_t));
    store->block_posted_ops = ferry_max32(
        client->out->welcome.queue_depth + client->in->welcome.queue_depth, BLOCK_POSTED_OPS_MIN);

    struct ferry_posted_op_block *block =
        ferry_allocate_array(client->allocator, 1, block_size(store));

    if (!block)
        return false;
    block->next = store->blocks;
    block->next_fresh = store->fresh;
    store->blocks = store->fresh = block;
    store->block_count++;
    return true;
}

bool ferry_posted_ops_provide(struct ferry_client *client)
{
    return client->posted_ops.block_count >
               ferry_min32(client->live_connections, FERRY_STORE_QUEUES - 1) ||
           add_block(client);
}

void ferry_posted_ops_free(struct ferry_client *client)
{
    struct ferry_posted_op_store *store = &client->posted_ops;

    while (store->blocks) {
        struct ferry_posted_op_block *block = store->blocks;

        store->blocks = block->next;
        ferry_release_array(client->allocator, block, 1, block_size(store));
    }
}

static struct ferry_posted_op *take_posted(struct ferry_client *client)
{
    struct ferry_posted_op_store *store = &client->posted_ops;
    struct ferry_posted_op *posted = store->free_list;

    if (posted) {
        store->free_list = posted->next;
        return posted;
    }
    if (!store->fresh && !add_block(client))
        return NULL;

    struct ferry_posted_op_block *block = store->fresh;

    posted = (void *)((uint8_t *)(block + 1) + block->used * store->stride);
    if (++block->used == store->block_posted_ops)
        store->fresh = block->next_fresh;
    return posted;
}

/* Takes the oldest out of its queue. It stays readable until the next post. */
static const struct ferry_posted_op *pop_posted(struct ferry_direction *direction)
{
    struct ferry_posted_op_store *store = &direction->connection->client->posted_ops;
    struct ferry_posted_op *posted = direction->first;

    FERRY_ASSERT(direction->told != direction->posted);
    direction->told++;
    direction->first = posted->next;
    posted->next = store->free_list;
    store->free_list = posted;
    return posted;
}

void ferry_direction_free(struct ferry_direction *direction)
{
    ferry_list_remove(&direction->task.node);
    while (direction->first)
        pop_posted(direction);
}

static uint32_t *queue_shared(const struct ferry_direction *direction)
{
    return &direction->queue->shared[!is_initiator(direction)];
}

void ferry_direction_leave_store(struct ferry_direction *direction)
{
    *queue_shared(direction) -= direction->shared;
    direction->shared = 0;
}

/* With eager completion the core holds an operation for longer than the rank does. A channel takes
 * no more of the store than is left free, so those that are stuck leave room for the rest. */
static bool core_has_room(const struct ferry_direction *direction)
{
    const uint32_t store = FERRY_STORE_QUEUES * (depth_of(direction) - 1);

    return direction->sent - direction->finished < depth_of(direction) &&
           (!direction->own_taken || direction->shared < store - *queue_shared(direction));
}

static void count_sent(struct ferry_direction *direction)
{
    direction->unsent = direction->unsent->next;
    direction->sent++;
    if (direction->own_taken) {
        direction->shared++;
        ++*queue_shared(direction);
    } else {
        direction->own_taken = true;
        direction->own_end = direction->sent;
    }
}

static void count_finished(struct ferry_direction *direction, uint32_t count)
{
    direction->finished += count;
    if (direction->own_taken && ferry_reached(direction->finished, direction->own_end)) {
        direction->own_taken = false;
        count--;
    }
    FERRY_ASSERT(count <= direction->shared);
    direction->shared = (uint16_t)(direction->shared - count);
    *queue_shared(direction) -= count;
    if (direction->unsent)
        ferry_command_queue_add(direction->queue, &direction->task);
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

/* Whether the newest post can skip the command queue: it overtakes nothing, and none is to
 * follow. */
static bool may_hand_over(const struct ferry_direction *direction, const struct ferry_work *work)
{
    return ferry_command_queue_is_clear(direction->queue) && !(work->flags & FERRY_MORE) &&
           work->buffer_count <= 1 && direction->state == FERRY_DIRECTION_OPEN &&
           direction->connection->connected && direction->sent + 1 == direction->posted &&
           core_has_room(direction);
}

static void hand_over(struct ferry_direction *direction, const struct ferry_work *work,
                      struct ferry_command *command)
{
    if (command->flags & FERRY_COMMAND_INLINE) {
        command->payload.bytes = work->buffers[0].address;
        command->span_count = 0;
    }
    if (direction->own_taken)
        command->flags |= FERRY_COMMAND_SHARED;
    count_sent(direction);
    ferry_client_hand_over(direction->connection->client, command);
}

static void queue(struct ferry_direction *direction, struct ferry_posted_op *posted,
                  const struct ferry_work *work, struct ferry_command *command)
{
    uint8_t *bytes = (uint8_t *)(posted + 1);

    posted->command_length = (uint16_t)ferry_command_encode(command, bytes);
    if (command->flags & FERRY_COMMAND_INLINE)
        gather(work, bytes + posted->command_length - command->total);
    if (direction->state == FERRY_DIRECTION_OPEN)
        ferry_command_queue_add(direction->queue, &direction->task);
}

int ferry_client_post(struct ferry_client *client, struct ferry_connection *connection,
                      const struct ferry_work *work)
{
    const bool is_receive = work->op == FERRY_OP_RECEIVE;
    struct ferry_direction *direction = is_receive ? &connection->in : &connection->out;
    struct ferry_command command;
    const int error = check(client, work, &command);

    if (error)
        return error;
    if (connection->ending)
        return -ENOTCONN;
    if (direction->posted - direction->told == depth_of(direction)) {
        direction->turned_away = true;
        return -EAGAIN;
    }

    struct ferry_posted_op *posted = take_posted(client);

    if (!posted) {
        client->made_room = true; /* Nothing will say when memory is to be had again. */
        return -EAGAIN;
    }

    const bool is_inline =
        ferry_op_pushes(work->op) && command.total - 1 < direction->queue->welcome.inline_size;

    command.type = FERRY_COMMAND_POST;
    command.handle = ferry_direction_slot(direction);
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
    *posted = (struct ferry_posted_op){
        .id = work->id,
        .length = ferry_op_is_atomic(work->op) ? sizeof(uint64_t) : command.total,
        .op = command.op,
        .signalled = !(work->flags & FERRY_UNSIGNALLED),
    };
    if (direction->first)
        direction->last->next = posted;
    else
        direction->first = posted;
    direction->last = posted;
    if (!direction->unsent)
        direction->unsent = posted;
    direction->posted++;
    client->unfinished += !is_receive;
    if (may_hand_over(direction, work))
        hand_over(direction, work, &command);
    else
        queue(direction, posted, work, &command);
    return 0;
}

bool ferry_direction_send_posted_ops(struct ferry_direction *direction)
{
    while (direction->unsent && core_has_room(direction)) {
        uint8_t *command = (uint8_t *)(direction->unsent + 1);

        ferry_post_set_shared(command, direction->own_taken);
        if (!ferry_command_queue_send_bytes(direction->queue, command,
                                            direction->unsent->command_length))
            return false;
        count_sent(direction);
    }
    return true;
}

static void describe(const struct ferry_direction *direction, const struct ferry_posted_op *posted,
                     enum ferry_status status, struct ferry_event *event)
{
    *event = (struct ferry_event){
        .kind = FERRY_EVENT_COMPLETION,
        .status = status,
        .op = (enum ferry_op)posted->op,
        .id = posted->id,
        .length = status ? 0 : posted->length,
        .value = status == FERRY_NO_RESOURCES ? direction->connection->resource : 0,
        .connection = direction->connection,
    };
}

void ferry_immediate_event(struct ferry_connection *connection, uint32_t length, uint32_t immediate,
                           struct ferry_event *event)
{
    *event = (struct ferry_event){.kind = FERRY_EVENT_IMMEDIATE,
                                  .op = FERRY_OP_WRITE_IMM,
                                  .immediate = immediate,
                                  .id = connection->id,
                                  .length = length,
                                  .connection = connection};
}

static bool take_done(struct ferry_direction *direction, const struct ferry_report *report)
{
    if (report->completed > direction->sent - direction->completed ||
        report->finished > direction->completed + report->completed - direction->finished)
        return false;
    direction->completed += report->completed;
    count_finished(direction, report->finished);
    direction->value = report->value;
    direction->connection->client->unfinished -= report->finished;
    ferry_connection_schedule(direction->connection);
    return true;
}

bool ferry_direction_take_report(struct ferry_direction *direction,
                                 const struct ferry_report *report, struct ferry_event *event,
                                 bool *told)
{
    if (is_initiator(direction) != (report->type == FERRY_REPORT_DONE))
        return false;
    if (report->type == FERRY_REPORT_DONE)
        return take_done(direction, report);
    if (report->type == FERRY_REPORT_IMMEDIATE) {
        ferry_immediate_event(direction->connection, report->length, report->immediate, event);
    } else if (direction->completed != direction->sent) {
        describe(direction, pop_posted(direction), (enum ferry_status)report->status, event);
        event->length = report->length;
        event->immediate = report->immediate;
        direction->completed++;
        count_finished(direction, 1);
    } else {
        return false;
    }
    *told = true;
    return true;
}

bool ferry_direction_next_completion(struct ferry_direction *direction, struct ferry_event *event)
{
    while (direction->told != direction->completed) {
        const struct ferry_posted_op *posted = pop_posted(direction);

        if (direction->turned_away) {
            direction->turned_away = false;
            direction->connection->client->made_room = true;
        }
        if (posted->signalled) {
            describe(direction, posted, FERRY_OK, event);
            event->value = ferry_op_is_atomic(posted->op) ? direction->value : 0;
            return true;
        }
    }
    if (direction->state != FERRY_DIRECTION_CLOSED)
        return false;

    const bool more = direction->told != direction->posted;

    if (more) {
        const bool at_fault = is_initiator(direction) && direction->told == direction->blamed &&
                              direction->status != FERRY_DISCONNECTED;

        describe(direction, pop_posted(direction),
                 at_fault ? (enum ferry_status)direction->status : FERRY_FLUSHED, event);
        direction->completed = direction->told;
    }
    if (is_initiator(direction))
        direction->connection->client->unfinished -= direction->told - direction->finished;
    direction->finished = direction->told;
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
