/* One listening bus, shared by the cores of several adapters. Each core gets a branch, which is a
 * bus with the endpoints of that adapter's cards.
 *
 * The first branch that is open arms and polls the bus for all. So in each round the branches must
 * be polled in order, and a round that found any event must be followed by another before a sleep.
 */
#ifndef FERRY_RUNTIME_FERRYD_BUS_SPLIT_H
#define FERRY_RUNTIME_FERRYD_BUS_SPLIT_H

#include "runtime/adapter_plan.h"

enum {
    FERRY_BRANCH_EVENTS_MAX = 64
};

struct ferry_bus_branch {
    struct ferry_bus bus;
    struct ferry_bus_split *split;
    bool takes_ranks; /* Its owner clears this to send new ranks elsewhere. */
    bool open;        /* Until its `close`, after which only disconnect may be called. */
    uint32_t event_count;
    struct ferry_bus_event events[FERRY_BRANCH_EVENTS_MAX];
};

struct ferry_bus_split {
    struct ferry_bus *bus;
    const struct ferry_adapter_plan *plan;
    struct ferry_bus_branch branches[FERRY_PROXY_CORES_MAX];
};

/* Opens a branch for each adapter of the plan. It borrows the bus and the plan. */
void ferry_bus_split_init(struct ferry_bus_split *split, struct ferry_bus *bus,
                          const struct ferry_adapter_plan *plan);

#endif
