#include "core/client/local_bus.h"

#include <errno.h>

#include "util/bytes.h"
#include "util/list.h"

static struct ferry_local_end *end_of(struct ferry_bus *bus)
{
    return FERRY_CONTAINER(bus, struct ferry_local_end, bus);
}

static uint8_t *address_of(uint64_t offset)
{
    return (uint8_t *)(uintptr_t)offset; // NOLINT(performance-no-int-to-ptr)
}

static int local_send(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint,
                      const uint8_t *message, uint32_t length)
{
    struct ferry_local_end *end = end_of(bus);
    struct ferry_local_queue *queue = &end->peer->inbox;

    (void)endpoint;
    if (end->peer->disconnected)
        return -ECONNRESET;
    if (queue->head + sizeof(uint16_t) + length > sizeof(queue->bytes)) {
        end->wants_room = true;
        return -EAGAIN;
    }
    ferry_store16(queue->bytes + queue->head, (uint16_t)length);
    memcpy(queue->bytes + queue->head + sizeof(uint16_t), message, length);
    queue->head += (uint32_t)sizeof(uint16_t) + length;
    end->peer->events |= 1U << FERRY_BUS_READABLE;
    return 0;
}

static int local_receive(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint,
                         uint8_t *message)
{
    struct ferry_local_end *end = end_of(bus);
    struct ferry_local_queue *queue = &end->inbox;

    (void)endpoint;
    if (!queue->head)
        return end->peer->disconnected ? -ECONNRESET : -EAGAIN;

    const uint16_t length = ferry_load16(queue->bytes + queue->tail);

    memcpy(message, queue->bytes + queue->tail + sizeof(length), length);
    queue->tail += (uint32_t)sizeof(length) + length;
    if (queue->tail == queue->head) {
        queue->head = queue->tail = 0;
        end->peer->events |= (uint32_t)end->peer->wants_room << FERRY_BUS_WRITABLE;
        end->peer->wants_room = false;
    }
    return length;
}

static int local_put(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint, uint64_t offset,
                     const uint8_t *bytes, uint32_t length)
{
    (void)bus;
    (void)endpoint;
    memcpy(address_of(offset), bytes, length);
    return 0;
}

static int local_get(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint, uint64_t offset,
                     uint8_t *bytes, uint32_t length)
{
    (void)bus;
    (void)endpoint;
    memcpy(bytes, address_of(offset), length);
    return 0;
}

static void local_disconnect(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint)
{
    struct ferry_local_end *end = end_of(bus);

    (void)endpoint;
    end->disconnected = true;
    end->peer->events |= 1U << FERRY_BUS_READABLE;
}

static uint32_t local_poll(struct ferry_bus *bus, struct ferry_bus_event *events, uint32_t capacity)
{
    struct ferry_local_end *end = end_of(bus);
    uint32_t count = 0;

    if (end->disconnected)
        end->events = 0;
    for (; end->events && count < capacity; end->events &= end->events - 1)
        events[count++] = (struct ferry_bus_event){
            (enum ferry_bus_event_kind)__builtin_ctz(end->events), &end->endpoint};
    return count;
}

static void local_arm(struct ferry_bus *bus)
{
    (void)bus; /* Neither end sleeps while the other runs. */
}

static void init_end(struct ferry_local_end *end, struct ferry_local_end *peer)
{
    static const struct ferry_bus_ops ops = {
        .send = local_send,
        .receive = local_receive,
        .put = local_put,
        .get = local_get,
        .disconnect = local_disconnect,
        .poll = local_poll,
        .arm = local_arm,
    };

    end->bus =
        (struct ferry_bus){.ops = &ops, .in_process = true, .descriptor = -1, .name = "local"};
    end->peer = peer;
}

void ferry_local_bus_init(struct ferry_local_bus *bus)
{
    init_end(&bus->rank, &bus->core);
    init_end(&bus->core, &bus->rank);
    bus->core.events = 1U << FERRY_BUS_ACCEPTED;
}
