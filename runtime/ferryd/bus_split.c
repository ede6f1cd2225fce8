#include "runtime/ferryd/bus_split.h"

#include <string.h>

#include "util/bytes.h"
#include "util/list.h"

static struct ferry_bus_branch *branch_of(struct ferry_bus *bus)
{
    return FERRY_CONTAINER(bus, struct ferry_bus_branch, bus);
}

static struct ferry_bus *shared(struct ferry_bus *bus)
{
    return branch_of(bus)->split->bus;
}

static int branch_send(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint,
                       const uint8_t *message, uint32_t length)
{
    return shared(bus)->ops->send(shared(bus), endpoint, message, length);
}

static int branch_receive(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint,
                          uint8_t *message)
{
    return shared(bus)->ops->receive(shared(bus), endpoint, message);
}

static int branch_window_open(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint,
                              uint8_t *start, uint64_t length, bool writable,
                              struct ferry_bus_window **window)
{
    return shared(bus)->ops->window_open(shared(bus), endpoint, start, length, writable, window);
}

static void branch_window_close(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint,
                                struct ferry_bus_window *window)
{
    shared(bus)->ops->window_close(shared(bus), endpoint, window);
}

static int branch_dma(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint,
                      enum ferry_bus_direction direction, uint64_t local_offset,
                      uint64_t peer_offset, uint32_t length)
{
    return shared(bus)->ops->dma(shared(bus), endpoint, direction, local_offset, peer_offset,
                                 length);
}

static int branch_fence(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint, uint64_t ticket)
{
    return shared(bus)->ops->fence(shared(bus), endpoint, ticket);
}

static uint64_t branch_fenced(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint)
{
    return shared(bus)->ops->fenced(shared(bus), endpoint);
}

static int branch_put(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint,
                      uint64_t peer_offset, const uint8_t *bytes, uint32_t length)
{
    return shared(bus)->ops->put(shared(bus), endpoint, peer_offset, bytes, length);
}

static int branch_get(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint,
                      uint64_t peer_offset, uint8_t *bytes, uint32_t length)
{
    return shared(bus)->ops->get(shared(bus), endpoint, peer_offset, bytes, length);
}

static void branch_disconnect(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint)
{
    struct ferry_bus_branch *branch = branch_of(bus);
    uint32_t kept = 0;

    for (uint32_t i = 0; i < branch->event_count; i++) {
        if (branch->events[i].endpoint != endpoint)
            branch->events[kept++] = branch->events[i];
    }
    branch->event_count = kept;
    shared(bus)->ops->disconnect(shared(bus), endpoint);
}

static bool is_first(const struct ferry_bus_branch *branch)
{
    const struct ferry_bus_branch *first = branch->split->branches;

    while (!first->open)
        first++;
    return first == branch;
}

/* The card's own, or else any that takes ranks. If none does, `first` turns the rank away. */
static uint16_t branch_for(const struct ferry_bus_branch *first, uint16_t node)
{
    const struct ferry_bus_split *split = first->split;
    const uint32_t own = ferry_adapter_of_card(split->plan, node - 1U);

    if (split->branches[own].takes_ranks)
        return (uint16_t)own;
    for (uint16_t i = 0; i < split->plan->count; i++) {
        if (split->branches[i].takes_ranks)
            return i;
    }
    return (uint16_t)(first - split->branches);
}

static void poll_for_all(const struct ferry_bus_branch *first)
{
    struct ferry_bus_split *split = first->split;
    struct ferry_bus_event events[FERRY_BRANCH_EVENTS_MAX];
    uint32_t room = FERRY_BRANCH_EVENTS_MAX;

    for (uint32_t i = 0; i < split->plan->count; i++)
        room = ferry_min32(room, FERRY_BRANCH_EVENTS_MAX - split->branches[i].event_count);

    const uint32_t count = room ? split->bus->ops->poll(split->bus, events, room) : 0;

    for (uint32_t i = 0; i < count; i++) {
        struct ferry_bus_endpoint *endpoint = events[i].endpoint;

        if (events[i].kind == FERRY_BUS_ACCEPTED)
            endpoint->branch = branch_for(first, endpoint->peer_node);

        struct ferry_bus_branch *branch = &split->branches[endpoint->branch];

        branch->events[branch->event_count++] = events[i];
    }
}

static uint32_t branch_poll(struct ferry_bus *bus, struct ferry_bus_event *events,
                            uint32_t capacity)
{
    struct ferry_bus_branch *branch = branch_of(bus);

    if (is_first(branch))
        poll_for_all(branch);

    const uint32_t count = ferry_min32(capacity, branch->event_count);

    memcpy(events, branch->events, count * sizeof(*events));
    branch->event_count -= count;
    memmove(branch->events, branch->events + count, branch->event_count * sizeof(*events));
    return count;
}

/* Arming after the first branch has polled would clear the sign of what came in between. */
static void branch_arm(struct ferry_bus *bus)
{
    if (is_first(branch_of(bus)))
        shared(bus)->ops->arm(shared(bus));
}

static void branch_close(struct ferry_bus *bus)
{
    struct ferry_bus_branch *branch = branch_of(bus);

    /* Its core closes the endpoints that it has been told of. */
    for (uint32_t i = 0; i < branch->event_count; i++) {
        if (branch->events[i].kind == FERRY_BUS_ACCEPTED)
            shared(bus)->ops->disconnect(shared(bus), branch->events[i].endpoint);
    }
    branch->event_count = 0;
    branch->open = branch->takes_ranks = false;
}

static const struct ferry_bus_ops branch_ops = {
    .send = branch_send,
    .receive = branch_receive,
    .window_open = branch_window_open,
    .window_close = branch_window_close,
    .dma = branch_dma,
    .fence = branch_fence,
    .fenced = branch_fenced,
    .put = branch_put,
    .get = branch_get,
    .disconnect = branch_disconnect,
    .poll = branch_poll,
    .arm = branch_arm,
    .close = branch_close,
};

void ferry_bus_split_init(struct ferry_bus_split *split, struct ferry_bus *bus,
                          const struct ferry_adapter_plan *plan)
{
    *split = (struct ferry_bus_split){.bus = bus, .plan = plan};
    for (uint32_t i = 0; i < plan->count; i++) {
        struct ferry_bus_branch *branch = &split->branches[i];

        branch->bus = *bus;
        branch->bus.ops = &branch_ops;
        branch->split = split;
        branch->open = branch->takes_ranks = true;
    }
}
