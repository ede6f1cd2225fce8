/* The bus between a rank and the core that it embeds: two message queues in one thread. Offsets are
 * addresses, so there are no windows, and the core uses no DMA. */
#ifndef FERRY_CORE_CLIENT_LOCAL_BUS_H
#define FERRY_CORE_CLIENT_LOCAL_BUS_H

#include "core/api/bus.h"

enum {
    FERRY_LOCAL_QUEUE_SIZE = 4096
};

struct ferry_local_queue {
    uint32_t head; /* Bytes used, by messages that each follow their length. */
    uint32_t tail;
    uint8_t bytes[FERRY_LOCAL_QUEUE_SIZE];
};

struct ferry_local_end {
    struct ferry_bus bus;
    struct ferry_bus_endpoint endpoint;
    struct ferry_local_end *peer;
    struct ferry_local_queue inbox;
    uint32_t events; /* A bit for each kind that waits to be polled. */
    bool wants_room;
    bool disconnected;
};

struct ferry_local_bus {
    struct ferry_local_end rank;
    struct ferry_local_end core;
};

/* `bus` is zeroed, and must not move afterwards. It holds nothing that needs closing. */
void ferry_local_bus_init(struct ferry_local_bus *bus);

#endif
