/* The bus's calls on their way down. A DMA is over when the core sees a later fence pass. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "harness/faults/layer.h"
#include "os/clock.h"
#include "os/memory.h"
#include "util/bytes.h"

#define NO_TICKET UINT64_MAX

struct pool_window {
    const struct ferry_bus_window *window;
    const uint8_t *start;
    uint64_t length;
};

struct watched_dma {
    struct pool_use use;
    uint64_t ticket; /* Of the first fence after it. */
};

struct watched_endpoint {
    struct ferry_list node;
    const struct ferry_bus_endpoint *endpoint;
    struct pool_window *windows;
    uint32_t window_count;
    uint32_t window_capacity;
    struct watched_dma *dmas;
    uint32_t dma_count;
    uint32_t dma_capacity;
    uint64_t shown;  /* The last ticket that the core was given. */
    uint64_t held;   /* A later one, which it is given */
    uint64_t due_ns; /* at this time. */
};

static struct ferry_fault_layer *layer_of(struct ferry_bus *bus)
{
    return FERRY_CONTAINER(bus, struct ferry_fault_layer, bus);
}

static struct ferry_bus *beneath(struct ferry_bus *bus)
{
    return layer_of(bus)->inner.bus;
}

/* Makes the record when the endpoint is first used. */
static struct watched_endpoint *watch(struct ferry_bus *bus,
                                      const struct ferry_bus_endpoint *endpoint)
{
    struct ferry_list *bucket =
        &layer_of(bus)->endpoints[ferry_random_mix((uintptr_t)endpoint) % LAYER_BUCKETS];

    FERRY_LIST_EACH(node, bucket) {
        struct watched_endpoint *watched = FERRY_CONTAINER(node, struct watched_endpoint, node);

        if (watched->endpoint == endpoint)
            return watched;
    }
    struct watched_endpoint *watched = layer_needs(calloc(1, sizeof(*watched)));

    watched->endpoint = endpoint;
    ferry_list_append(bucket, &watched->node);
    return watched;
}

static int send_message(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint,
                        const uint8_t *message, uint32_t length)
{
    return beneath(bus)->ops->send(beneath(bus), endpoint, message, length);
}

static int receive_message(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint,
                           uint8_t *message)
{
    return beneath(bus)->ops->receive(beneath(bus), endpoint, message);
}

static int window_open(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint, uint8_t *start,
                       uint64_t length, bool writable, struct ferry_bus_window **window)
{
    if (layer_refuses_registration(layer_of(bus)))
        return -ENOMEM;
    const int error =
        beneath(bus)->ops->window_open(beneath(bus), endpoint, start, length, writable, window);

    if (error || !layer_find_pool(layer_of(bus), start))
        return error;
    struct watched_endpoint *watched = watch(bus, endpoint);

    watched->windows =
        layer_needs(ferry_array_grow(watched->windows, sizeof(*watched->windows),
                                     watched->window_count, &watched->window_capacity));
    watched->windows[watched->window_count++] = (struct pool_window){*window, start, length};
    return 0;
}

static void window_close(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint,
                         struct ferry_bus_window *window)
{
    struct watched_endpoint *watched = watch(bus, endpoint);

    for (uint32_t i = 0; i < watched->window_count; i++) {
        if (watched->windows[i].window == window)
            watched->windows[i] = watched->windows[--watched->window_count];
    }
    beneath(bus)->ops->window_close(beneath(bus), endpoint, window);
}

static int dma(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint,
               enum ferry_bus_direction direction, uint64_t local_offset, uint64_t peer_offset,
               uint32_t length)
{
    struct ferry_fault_layer *layer = layer_of(bus);

    if (layer_chance(layer, layer->faults.post_fail))
        return -EAGAIN;
    const int error = beneath(bus)->ops->dma(beneath(bus), endpoint, direction, local_offset,
                                             peer_offset, length);
    struct watched_endpoint *watched = watch(bus, endpoint);

    for (uint32_t i = 0; i < watched->window_count && !error; i++) {
        const struct pool_window *window = &watched->windows[i];
        const uint64_t offset = local_offset - window->window->offset;

        if (offset >= window->length)
            continue;
        watched->dmas = layer_needs(ferry_array_grow(watched->dmas, sizeof(*watched->dmas),
                                                     watched->dma_count, &watched->dma_capacity));
        watched->dmas[watched->dma_count].ticket = NO_TICKET;
        watched->dmas[watched->dma_count++].use =
            layer_use_begin(layer, window->start + offset, length, FERRY_OVERLAP_BUS_DMA,
                            direction == FERRY_BUS_FROM_PEER);
    }
    return error;
}

static int fence(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint, uint64_t ticket)
{
    if (layer_chance(layer_of(bus), layer_of(bus)->faults.post_fail))
        return -EAGAIN;
    const int error = beneath(bus)->ops->fence(beneath(bus), endpoint, ticket);
    struct watched_endpoint *watched = watch(bus, endpoint);

    for (uint32_t i = watched->dma_count; !error && i && watched->dmas[i - 1].ticket == NO_TICKET;
         i--)
        watched->dmas[i - 1].ticket = ticket;
    return error;
}

static void end_dmas(struct watched_endpoint *watched, uint64_t ticket, bool completed)
{
    uint32_t ended = 0;

    for (; ended < watched->dma_count && watched->dmas[ended].ticket <= ticket; ended++)
        layer_use_end(&watched->dmas[ended].use, completed);
    if (!ended)
        return;
    watched->dma_count -= ended;
    memmove(watched->dmas, watched->dmas + ended, watched->dma_count * sizeof(*watched->dmas));
}

static uint64_t fenced(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint)
{
    struct watched_endpoint *watched = watch(bus, endpoint);

    if (watched->held == watched->shown) {
        watched->held = beneath(bus)->ops->fenced(beneath(bus), endpoint);
        watched->due_ns = watched->held == watched->shown ? 0 : layer_delay(layer_of(bus));
    }
    if (!watched->due_ns || ferry_clock_ns() >= watched->due_ns) {
        watched->shown = watched->held;
        end_dmas(watched, watched->shown, true);
    }
    return watched->shown;
}

static int put(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint, uint64_t peer_offset,
               const uint8_t *bytes, uint32_t length)
{
    return beneath(bus)->ops->put(beneath(bus), endpoint, peer_offset, bytes, length);
}

static int get(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint, uint64_t peer_offset,
               uint8_t *bytes, uint32_t length)
{
    return beneath(bus)->ops->get(beneath(bus), endpoint, peer_offset, bytes, length);
}

static void disconnect(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint)
{
    struct watched_endpoint *watched = watch(bus, endpoint);

    beneath(bus)->ops->disconnect(beneath(bus), endpoint);
    end_dmas(watched, NO_TICKET, false);
    ferry_list_remove(&watched->node);
    free(watched->windows);
    free(watched->dmas);
    free(watched);
}

static uint32_t poll_bus(struct ferry_bus *bus, struct ferry_bus_event *events, uint32_t capacity)
{
    return beneath(bus)->ops->poll(beneath(bus), events, capacity);
}

static void arm(struct ferry_bus *bus)
{
    beneath(bus)->ops->arm(beneath(bus));
}

static void leave_open(struct ferry_bus *bus)
{
    (void)bus;
}

const struct ferry_bus_ops layer_bus_ops = {
    .send = send_message,
    .receive = receive_message,
    .window_open = window_open,
    .window_close = window_close,
    .dma = dma,
    .fence = fence,
    .fenced = fenced,
    .put = put,
    .get = get,
    .disconnect = disconnect,
    .poll = poll_bus,
    .arm = arm,
    .close = leave_open,
};
