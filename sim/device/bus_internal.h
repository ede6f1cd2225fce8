/* The parts of a simulated bus: bus.c has endpoints and messages, bus_dma.c windows and DMA. */
#ifndef FERRY_SIM_DEVICE_BUS_INTERNAL_H
#define FERRY_SIM_DEVICE_BUS_INTERNAL_H

#include "sim/device/bus.h"

struct sim_message {
    struct sim_message *next;
    uint64_t posted_ns;
    uint64_t due_ns;
    uint32_t length;
    bool is_long;
    uint8_t bytes[];
};

struct sim_window {
    struct ferry_bus_window base;
    struct sim_endpoint *endpoint; /* NULL once closed. */
    struct ferry_sim_area *area;
    uint8_t *start;
    uint64_t length;
    uint64_t writable_length; /* That, or 0. */
    uint32_t lead;            /* Bytes of its first page that lie before `start`. */
};

struct sim_endpoint {
    struct ferry_bus_endpoint base;
    struct ferry_sim_bus *bus;
    struct sim_endpoint *peer;
    struct ferry_sim_process *connector;
    struct ferry_list link;       /* Among the bus's endpoints. */
    struct ferry_list event_link; /* Among those that have `events`. */
    uint32_t events;              /* A bit for each enum ferry_bus_event_kind. */
    bool closed;
    bool reset;         /* The other end is gone. */
    bool listening;     /* A new message raises READABLE. */
    bool wants_to_send; /* New room raises WRITABLE. */

    /* Messages on their way here. Those before `in_transit` have arrived. */
    struct sim_message *oldest;
    struct sim_message *newest;
    struct sim_message *in_transit;
    uint32_t queued;
    struct ferry_sim_timer arrival;

    struct sim_window **windows; /* By slot; NULL where one is free. */
    uint32_t window_capacity;
    uint32_t first_free_window;

    struct ferry_sim_wire *wires[2]; /* The card's, away from here and towards here. */
    struct ferry_list dmas; /* Those not yet over, and the fences among them, oldest first. */
    uint64_t last_ticket;
    uint64_t fenced;
    uint64_t fenced_seen;

    struct ferry_sim_entity entity;
    struct ferry_sim_gate dma_gate;
    struct ferry_sim_gate fence_gate;
};

struct ferry_sim_bus {
    struct ferry_bus base;
    struct ferry_sim_machine *machine;
    struct ferry_sim_process *process;
    struct ferry_sim_bus *listener; /* Itself, if it is one. */
    struct ferry_sim_bus_model model;
    struct ferry_sim_wire (*cards)[2]; /* A listener's: towards each card, and from it. */
    struct ferry_list endpoints;
    struct ferry_list eventful;
    bool armed;
    bool raised;
    bool severed;
    uint32_t fences_pending;
    uint32_t fences_unseen; /* Endpoints where one has passed since `fenced` was last called. */
    void (*fence_passed)(struct ferry_sim_process *process);
};

static inline struct ferry_sim_bus *sim_bus(struct ferry_bus *bus)
{
    return FERRY_CONTAINER(bus, struct ferry_sim_bus, base);
}

/* The endpoint behind a handle, or NULL after reporting the misuse. */
static inline struct sim_endpoint *sim_endpoint(struct ferry_bus *bus,
                                                struct ferry_bus_endpoint *handle, const char *call)
{
    struct sim_endpoint *endpoint = FERRY_CONTAINER(handle, struct sim_endpoint, base);

    if (!endpoint->closed && endpoint->bus == sim_bus(bus))
        return endpoint;
    ferry_sim_misuse(sim_bus(bus)->process, "stale handle", "called %s on a closed endpoint", call);
    return NULL;
}

/* bus_dma.c */
int ferry_sim_window_open(struct ferry_bus *bus, struct ferry_bus_endpoint *handle, uint8_t *start,
                          uint64_t length, bool writable, struct ferry_bus_window **opened);
void ferry_sim_window_close(struct ferry_bus *bus, struct ferry_bus_endpoint *handle,
                            struct ferry_bus_window *opened);
int ferry_sim_dma(struct ferry_bus *bus, struct ferry_bus_endpoint *handle,
                  enum ferry_bus_direction direction, uint64_t local_offset, uint64_t peer_offset,
                  uint32_t length);
int ferry_sim_fence(struct ferry_bus *bus, struct ferry_bus_endpoint *handle, uint64_t ticket);
uint64_t ferry_sim_fenced(struct ferry_bus *bus, struct ferry_bus_endpoint *handle);
int ferry_sim_put(struct ferry_bus *bus, struct ferry_bus_endpoint *handle, uint64_t peer_offset,
                  const uint8_t *bytes, uint32_t length);
int ferry_sim_get(struct ferry_bus *bus, struct ferry_bus_endpoint *handle, uint64_t peer_offset,
                  uint8_t *bytes, uint32_t length);
/* Stops its DMA where it is; its fences never pass. */
void ferry_sim_dma_abort(struct sim_endpoint *endpoint);
void ferry_sim_windows_close(struct sim_endpoint *endpoint);

#endif
