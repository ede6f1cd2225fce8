/* One connection of the SCIF bus: its rings, windows and transfers. Private to this backend. */
#ifndef FERRY_BACKENDS_SCIF_ENDPOINT_H
#define FERRY_BACKENDS_SCIF_ENDPOINT_H

#include "backends/scif/scif_library.h"
#include "backends/scif/scif_ring.h"
#include "core/api/bus.h"
#include "util/list.h"

/* A window of each side's own. The peer can reach it too, so nothing in it is trusted. */
struct ferry_scif_scratch {
    uint8_t copy[FERRY_BUS_COPY_MAX]; /* For put and get: nothing has to be pinned for them. */
    volatile uint64_t fence;
} __attribute__((aligned(FERRY_BUS_PAGE_SIZE)));

struct ferry_scif_endpoint {
    struct ferry_bus_endpoint base;
    const struct ferry_scif_library *scif;
    scif_epd_t descriptor;
    struct ferry_list link; /* In the bus's endpoints. */
    struct ferry_list windows;

    struct ferry_scif_rings *rings;
    bool owns_rings;
    struct ferry_scif_ring ring;
    struct ferry_scif_scratch *scratch;
    off_t scratch_offset;
    uint64_t fence_issued;
    uint64_t fence_passed;

    bool announced;
    bool reported; /* READABLE was raised, and receive has not returned -EAGAIN since. */
    bool gone;
    bool broken; /* The peer broke the framing. */
};

/* Both take a connected `descriptor` over, even if they fail. A proxy's side makes the rings and
 * greets the rank; a rank's side, once greeted, maps them. */
int ferry_scif_endpoint_serve(const struct ferry_scif_library *scif, scif_epd_t descriptor,
                              struct ferry_scif_endpoint **endpoint);
int ferry_scif_endpoint_join(const struct ferry_scif_library *scif, scif_epd_t descriptor,
                             struct ferry_scif_endpoint **endpoint);
/* In place of serving: tells the rank that the proxy is short of descriptors, and hangs up. */
void ferry_scif_endpoint_refuse(const struct ferry_scif_library *scif, scif_epd_t descriptor);
void ferry_scif_endpoint_close(struct ferry_scif_endpoint *endpoint);
void ferry_scif_endpoint_clear_doorbells(struct ferry_scif_endpoint *endpoint);

/* The bus's ops of the same names. */
int ferry_scif_send(struct ferry_bus *bus, struct ferry_bus_endpoint *base, const uint8_t *message,
                    uint32_t length);
int ferry_scif_receive(struct ferry_bus *bus, struct ferry_bus_endpoint *base, uint8_t *message);
int ferry_scif_window_open(struct ferry_bus *bus, struct ferry_bus_endpoint *base, uint8_t *start,
                           uint64_t length, bool writable, struct ferry_bus_window **opened);
void ferry_scif_window_close(struct ferry_bus *bus, struct ferry_bus_endpoint *base,
                             struct ferry_bus_window *opened);
int ferry_scif_dma(struct ferry_bus *bus, struct ferry_bus_endpoint *base,
                   enum ferry_bus_direction direction, uint64_t local_offset, uint64_t peer_offset,
                   uint32_t length);
int ferry_scif_fence(struct ferry_bus *bus, struct ferry_bus_endpoint *base, uint64_t ticket);
uint64_t ferry_scif_fenced(struct ferry_bus *bus, struct ferry_bus_endpoint *base);
int ferry_scif_put(struct ferry_bus *bus, struct ferry_bus_endpoint *base, uint64_t peer_offset,
                   const uint8_t *bytes, uint32_t length);
int ferry_scif_get(struct ferry_bus *bus, struct ferry_bus_endpoint *base, uint64_t peer_offset,
                   uint8_t *bytes, uint32_t length);

#endif
