/* What the cases of the bus suite stand on. Every helper fails the case if it cannot do its job. */
#ifndef FERRY_HARNESS_CONFORMANCE_BUS_FIXTURE_H
#define FERRY_HARNESS_CONFORMANCE_BUS_FIXTURE_H

#include "harness/conformance/bus_suite.h"

enum {
    FERRY_BUS_FIXTURE_RANKS = 2,
    FERRY_BUS_FIXTURE_MEMORY = 64 * FERRY_BUS_PAGE_SIZE,
};

/* One end of a connection. The counts are of the events polled so far. */
struct ferry_bus_side {
    struct ferry_bus *bus;
    struct ferry_bus_endpoint *endpoint; /* NULL once disconnected. */
    uint8_t *memory;                     /* Whole pages, zeroed. */
    uint32_t readable;
    uint32_t writable;
    uint64_t ticket;
};

/* Rank 0 is attached when a case begins. */
struct ferry_bus_fixture {
    struct ferry_trial trial;
    struct ferry_bus_rig *rig;
    struct ferry_bus *proxy_bus;
    struct ferry_bus_side proxy[FERRY_BUS_FIXTURE_RANKS];
    struct ferry_bus_side rank[FERRY_BUS_FIXTURE_RANKS];
    uint32_t accepted;
    uint64_t deadline_ns;
};

void ferry_bus_fixture_open(struct ferry_trial *trial);
void ferry_bus_fixture_close(struct ferry_trial *trial);
void ferry_bus_fixture_attach(struct ferry_bus_fixture *fixture, uint32_t index);
void ferry_bus_fixture_disconnect(struct ferry_bus_side *side);

/* Polls `bus` one event at a time until it has no more, and counts them. */
void ferry_bus_fixture_poll(struct ferry_bus_fixture *fixture, struct ferry_bus *bus);
/* Lets time pass; past the case's deadline, fails it for want of `what`. */
void ferry_bus_fixture_pause(struct ferry_bus_fixture *fixture, const char *what);
/* Lets pass enough time for anything under way to arrive. */
void ferry_bus_fixture_settle(struct ferry_bus_fixture *fixture);

/* Pauses until the condition holds. */
#define FERRY_BUS_AWAIT(fixture, condition) \
    while (!(condition))                    \
    ferry_bus_fixture_pause(fixture, #condition)

#endif
