/* A simulated SCIF: core/api/bus.h, with DMA that is late, in pieces and in any order. As with the
 * adapter, handles stay readable after they are closed, and using one is reported as misuse. */
#ifndef FERRY_SIM_DEVICE_BUS_H
#define FERRY_SIM_DEVICE_BUS_H

#include "core/api/bus.h"
#include "sim/device/machine.h"

struct ferry_sim_bus;

enum {
    FERRY_SIM_CARDS_MAX = 8
};

/* What the cards of one listening bus have in common. */
struct ferry_sim_bus_model {
    uint64_t bandwidth; /* Of each card: bytes a second in each direction; 0 is unlimited. */
    uint64_t latency_ns;
    uint32_t queue; /* Messages that wait in one direction of an endpoint; from 1. */
};

struct ferry_sim_bus *ferry_sim_bus_listen(struct ferry_sim_process *process,
                                           const struct ferry_sim_bus_model *model);
/* Opens a bus on the card `node`, from 1 to FERRY_SIM_CARDS_MAX, with its one endpoint, which the
 * listener is told of. All on one card share its bandwidth. */
struct ferry_sim_bus *ferry_sim_bus_connect(struct ferry_sim_process *process,
                                            struct ferry_sim_bus *listener, uint16_t node,
                                            struct ferry_bus_endpoint **endpoint);
struct ferry_bus *ferry_sim_bus_interface(struct ferry_sim_bus *bus);
struct ferry_sim_bus *ferry_sim_bus_of(struct ferry_bus *interface);

/* Whether its descriptor would be readable. */
bool ferry_sim_bus_raised(const struct ferry_sim_bus *bus);
/* Whether a window is open on any of these bytes. */
bool ferry_sim_bus_holds(const struct ferry_sim_bus *bus, const uint8_t *start, uint64_t length);

/* If a fence is still to pass and every one that has passed has been seen, then polling can see
 * nothing new: returns true, and calls `passed` once when that changes. NULL withdraws it. */
bool ferry_sim_bus_await_fence(struct ferry_sim_bus *bus,
                               void (*passed)(struct ferry_sim_process *process));

/* Its process or card has died: every endpoint is reset at both ends, and DMA stops where it is.
 * What was sent before can still be read. It can still be taken apart. */
void ferry_sim_bus_sever(struct ferry_sim_bus *bus);

#endif
