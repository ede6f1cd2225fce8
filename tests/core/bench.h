/* A proxy, a far rank and a host rank on simulated devices, driven by hand. Each rank has one
 * region, and the host rank listens on BENCH_SERVICE. */
#ifndef FERRY_TESTS_CORE_BENCH_H
#define FERRY_TESTS_CORE_BENCH_H

#include "../check.h"
#include "client/client.h"
#include "core/counters.h"
#include "sim/rig/rig.h"

enum {
    BENCH_JOB = 42,
    BENCH_SERVICE = 7,
    BENCH_DEPTH = 4,
    BENCH_MEMORY = 8192,
    BENCH_EVENTS = 32,
};

struct bench_rank {
    struct ferry_client *client;
    struct ferry_address address;
    struct ferry_region *region;
    struct ferry_key key;
    struct ferry_connection *connection;
    struct ferry_event events[BENCH_EVENTS];
    uint32_t polled;
    uint32_t taken;
    uint8_t memory[BENCH_MEMORY] __attribute__((aligned(4096)));
};

struct bench {
    struct bench_rank far;
    struct bench_rank host;
    struct ferry_core *proxy;
    struct ferry_bus *proxy_bus;
    struct ferry_bus *far_bus;
    struct ferry_fabric *fabrics[2];
    struct ferry_sim_rig sim;
};

extern struct bench bench;

int bench_open(void **state);
/* Fails the test if a device's rule was broken. */
int bench_close(void **state);
#define BENCH_TEST(test) cmocka_unit_test_setup_teardown(test, bench_open, bench_close)

/* Runs everything for a while of virtual time, long enough for any exchange without a timeout. */
void bench_settle(void);
/* Runs until the rank has an event, which must be of this kind and status. */
const struct ferry_event *bench_expect(struct bench_rank *rank, enum ferry_event_kind kind,
                                       enum ferry_status status);
/* Connects the far rank to the host rank. */
void bench_connect(void);
/* Posts from the start of the rank's region, to the start of the other's. */
int bench_post(struct bench_rank *rank, enum ferry_op op, size_t length);
uint64_t bench_counter_of(const struct ferry_core *core, uint32_t counter);
/* The proxy's. */
uint64_t bench_counter(uint32_t counter);

#endif
