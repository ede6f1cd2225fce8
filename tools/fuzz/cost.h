/* What a run in the simulator takes, in rough nanoseconds of a processor. No clock is read, so that
 * a campaign which shares its time out by these is the same on every machine. */
#ifndef FERRY_TOOLS_FUZZ_COST_H
#define FERRY_TOOLS_FUZZ_COST_H

#include <stdint.h>

#include "harness/result.h"
#include "harness/scenario.h"

enum {
    FERRY_COST_RETRY_TICKS = 512, /* In a connect_timeout. */
    FERRY_COST_DELAY_NS = 250000, /* The longest by which the simulator holds something back. */
};

/* The worst that any host has of each, and what the workload asks of them. */
struct ferry_demand {
    double operations;
    double flows;      /* Ordered pairs of ranks of which the first posts to the second. */
    double peers;      /* Of the busiest rank. */
    double links;      /* Of the busiest core. */
    double size;       /* Of an operation, on average. */
    double pieces;     /* Its segments or datagrams. */
    double hop_ns;     /* For one of those to cross the bus and the fabric. */
    double backlog_ns; /* For all that may be in flight to do so. */
    double failures;   /* Injected faults after which something may time out. */
};

/* These need a scenario of 2 to FERRY_RANKS_MAX ranks, each of whose keys is within its range. */
struct ferry_demand ferry_cost_demand(const struct ferry_scenario *scenario);
struct ferry_memory_need ferry_cost_memory(const struct ferry_scenario *scenario);
double ferry_cost_expected(const struct ferry_scenario *scenario);
uint64_t ferry_cost_spent(const struct ferry_scenario *scenario, const struct ferry_result *result);

#endif
