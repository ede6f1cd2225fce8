/* The SCIF bus itself, as its two ways of opening share it. Private to this backend. */
#ifndef FERRY_BACKENDS_SCIF_STATE_H
#define FERRY_BACKENDS_SCIF_STATE_H

#include "backends/scif/scif_endpoint.h"

struct ferry_scif_bus {
    struct ferry_bus base; /* Its descriptor is an epoll set of all that follow. */
    const struct ferry_scif_library *scif;
    struct ferry_list endpoints;
    uint32_t endpoint_count;
    uint64_t next_check_ns;

    scif_epd_t door; /* A proxy's listener; a rank's endpoint until it is attached; or -1. */
    uint16_t port;
    bool requests_waiting;
    bool connecting; /* A request is under way. */
    bool connected;
    uint8_t greeting[FERRY_SCIF_GREETING_SIZE];
    uint32_t greeting_length;
};

static inline struct ferry_scif_bus *ferry_scif_bus_of(struct ferry_bus *base)
{
    return FERRY_CONTAINER(base, struct ferry_scif_bus, base);
}

/* With `door` open and unbound. NULL on failure, with the error in `*result`. */
struct ferry_scif_bus *ferry_scif_bus_create(enum ferry_scif_choice choice, int *result,
                                             struct ferry_error *error);
/* Closes the endpoint if it fails. */
int ferry_scif_bus_add(struct ferry_scif_bus *bus, struct ferry_scif_endpoint *endpoint);

#endif
