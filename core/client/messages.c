/* Tagged messages: the sends and receives that a rank has posted. */
#include <errno.h>

#include "core/client/state.h"

enum {
    MESSAGE_COMMAND_MAX = 64 + FERRY_BUFFERS_MAX * FERRY_SPAN_SIZE
};

struct ferry_posted_message {
    struct ferry_task task; /* Its node also links the free ones. */
    uint64_t id;
    uint32_t length;
    uint32_t command_length;
    bool posted;
    bool sent;
    uint8_t command[MESSAGE_COMMAND_MAX];
};

struct ferry_posted_messages {
    struct ferry_task cancel;
    struct ferry_list free[2]; /* Sends, receives. */
    uint32_t depth;
    uint32_t pending;
    struct ferry_posted_message all[];
};

static size_t size_of(uint32_t depth)
{
    return sizeof(struct ferry_posted_messages) +
           2 * (size_t)depth * sizeof(struct ferry_posted_message);
}

static bool run_message(struct ferry_task *task, struct ferry_command_queue *queue)
{
    struct ferry_posted_message *message = FERRY_CONTAINER(task, struct ferry_posted_message, task);

    message->sent =
        ferry_command_queue_send_bytes(queue, message->command, message->command_length);
    return message->sent;
}

static bool run_cancel(struct ferry_task *task, struct ferry_command_queue *queue)
{
    struct ferry_command command = {.type = FERRY_COMMAND_MESSAGE_CANCEL};

    (void)task;
    return ferry_command_queue_send(queue, &command);
}

static struct ferry_posted_messages *messages_of(struct ferry_client *client)
{
    const uint32_t depth = client->in->welcome.message_depth;
    struct ferry_posted_messages *messages = client->messages;

    if (messages)
        return messages;
    messages = client->messages = ferry_allocate_array(client->allocator, 1, size_of(depth));
    if (!messages)
        return NULL;
    messages->depth = depth;
    messages->cancel.run = run_cancel;
    ferry_list_init(&messages->free[0]);
    ferry_list_init(&messages->free[1]);
    for (uint32_t i = 0; i < 2 * depth; i++) {
        messages->all[i].task.run = run_message;
        ferry_list_append(&messages->free[i / depth], &messages->all[i].task.node);
    }
    return messages;
}

static int post(struct ferry_client *client, struct ferry_command *command,
                const struct ferry_buffer *buffers, uint32_t buffer_count, uint64_t id)
{
    const bool is_receive = command->type == FERRY_COMMAND_MESSAGE_RECEIVE;
    const int error =
        client->state ? client->state
                      : ferry_buffers_to_spans(client, buffers, buffer_count, is_receive, command);

    if (error)
        return error;

    struct ferry_posted_messages *messages = messages_of(client);
    struct ferry_list *node = messages ? ferry_list_pop(&messages->free[is_receive]) : NULL;

    if (!node)
        return messages ? -EAGAIN : -ENOMEM;

    struct ferry_posted_message *message =
        FERRY_CONTAINER(node, struct ferry_posted_message, task.node);

    command->handle = (uint32_t)(message - messages->all) % messages->depth;
    message->id = id;
    message->length = command->total;
    message->posted = true;
    message->command_length = ferry_command_encode(command, message->command);
    messages->pending++;
    ferry_command_queue_add(client->in, &message->task);
    return 0;
}

int ferry_client_message_send(struct ferry_client *client, const struct ferry_address *peer,
                              uint64_t tag, const struct ferry_buffer *buffers,
                              uint32_t buffer_count, uint64_t id)
{
    struct ferry_command command = {.type = FERRY_COMMAND_MESSAGE_SEND, .tag = tag};

    if (!peer || tag == FERRY_ANY_TAG)
        return -EINVAL;
    command.peer = *peer;
    return post(client, &command, buffers, buffer_count, id);
}

int ferry_client_message_receive(struct ferry_client *client, const struct ferry_address *origin,
                                 uint64_t tag, const struct ferry_buffer *buffers,
                                 uint32_t buffer_count, uint64_t id)
{
    struct ferry_command command = {.type = FERRY_COMMAND_MESSAGE_RECEIVE, .tag = tag};

    if (origin)
        command.peer = *origin;
    else
        command.flags = FERRY_COMMAND_ANY_ORIGIN;
    return post(client, &command, buffers, buffer_count, id);
}

void ferry_client_message_cancel(struct ferry_client *client)
{
    if (!client->messages)
        return;
    ferry_list_remove(&client->messages->cancel.node); /* It has to follow every receive so far. */
    ferry_command_queue_add(client->in, &client->messages->cancel);
}

static void complete(struct ferry_posted_messages *messages, struct ferry_posted_message *message,
                     enum ferry_status status, struct ferry_event *event)
{
    const bool is_receive = message >= messages->all + messages->depth;

    *event = (struct ferry_event){
        .kind = FERRY_EVENT_COMPLETION,
        .status = status,
        .op = is_receive ? FERRY_OP_MESSAGE_RECEIVE : FERRY_OP_MESSAGE_SEND,
        .id = message->id,
        .length = status ? 0 : message->length,
    };
    message->posted = false;
    message->sent = false;
    messages->pending--;
    ferry_list_append(&messages->free[is_receive], &message->task.node);
}

bool ferry_messages_take_report(struct ferry_client *client, const struct ferry_report *report,
                                struct ferry_event *event, bool *told)
{
    struct ferry_posted_messages *messages = client->messages;
    const bool is_receive = report->type == FERRY_REPORT_MESSAGE_RECEIVED;

    if (!messages || report->handle >= messages->depth)
        return false;

    struct ferry_posted_message *message =
        &messages->all[report->handle + (is_receive ? messages->depth : 0)];

    if (!message->sent)
        return false;
    complete(messages, message, (enum ferry_status)report->status, event);
    if (report->status == FERRY_NO_RESOURCES)
        event->value = report->value;
    if (is_receive) {
        event->length = report->length;
        event->value = report->value;
        event->origin = report->address;
    }
    *told = true;
    return true;
}

bool ferry_messages_flush_one(struct ferry_client *client, struct ferry_event *event)
{
    struct ferry_posted_messages *messages = client->messages;

    for (uint32_t i = 0; ferry_messages_pending(client); i++) {
        if (messages->all[i].posted) {
            complete(messages, &messages->all[i], FERRY_PROXY_LOST, event);
            return true;
        }
    }
    return false;
}

uint32_t ferry_messages_pending(const struct ferry_client *client)
{
    return client->messages ? client->messages->pending : 0;
}

void ferry_messages_free(struct ferry_client *client)
{
    if (client->messages)
        ferry_release_array(client->allocator, client->messages, 1,
                            size_of(client->messages->depth));
}
