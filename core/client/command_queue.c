/* Sending to a core, and noting what its bus reports. */
#include <errno.h>

#include "core/client/state.h"

enum {
    BUS_EVENTS_PER_POLL = 4
};

void ferry_command_queue_add(struct ferry_command_queue *queue, struct ferry_task *task)
{
    if (queue->endpoint)
        ferry_list_append(&queue->tasks, &task->node);
}

bool ferry_command_queue_send_bytes(struct ferry_command_queue *queue, const uint8_t *bytes,
                                    uint32_t length)
{
    if (queue->full)
        return false;

    const int error = queue->bus->ops->send(queue->bus, queue->endpoint, bytes, length);

    /* If the core is gone, reading finds that out, after the reports that it left. */
    queue->full = error != 0;
    queue->readable |= error && error != -EAGAIN;
    return !error;
}

bool ferry_command_queue_send(struct ferry_command_queue *queue, struct ferry_command *command)
{
    uint8_t bytes[FERRY_BUS_MESSAGE_MAX];

    return ferry_command_queue_send_bytes(queue, bytes, ferry_command_encode(command, bytes));
}

void ferry_command_queue_poll(struct ferry_command_queue *queue)
{
    struct ferry_bus_event events[BUS_EVENTS_PER_POLL];
    const uint32_t count =
        queue->endpoint ? queue->bus->ops->poll(queue->bus, events, BUS_EVENTS_PER_POLL) : 0;

    for (uint32_t i = 0; i < count; i++) {
        queue->readable |= events[i].kind == FERRY_BUS_READABLE;
        queue->full &= events[i].kind != FERRY_BUS_WRITABLE;
    }
}

void ferry_client_hear_core(struct ferry_client *client, uint64_t deadline_ns)
{
    client->core_deadline_ns = deadline_ns;
    ferry_command_queue_poll(&client->queues[FERRY_OWN_QUEUE]);
}

void ferry_client_hand_over(struct ferry_client *client, const struct ferry_command *post)
{
    ferry_client_hear_core(
        client, ferry_core_take_post(client->core, &client->local_bus->core.endpoint, post));
}
