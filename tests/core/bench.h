/* Two hosts on simulated devices, driven by hand. Each rank has one region, and listens on
 * BENCH_SERVICE. bench_open starts with a proxy and a far rank on host 0, and a host rank on host
 * 1; bench_open_empty starts with nothing. */
#ifndef FERRY_TESTS_CORE_BENCH_H
#define FERRY_TESTS_CORE_BENCH_H

#include "../check.h"
#include "core/api/counters.h"
#include "core/api/view.h"
#include "core/client/client.h"
#include "sim/rig/rig.h"

enum {
    BENCH_JOB = 42,
    BENCH_SERVICE = 7,
    BENCH_DEPTH = 4,
    BENCH_MEMORY = 8192,
    BENCH_EVENTS = 256, /* That a rank has polled, and the test has not taken. */
    BENCH_RANKS = 8,
};

struct bench_rank {
    struct ferry_client *client;
    bool stopped; /* It computes: time passes, and it makes no call. */
    struct ferry_sim_process process;
    struct ferry_bus *bus;
    struct ferry_fabric *fabric;
    struct ferry_address address;
    struct ferry_region *region;
    struct ferry_key key;
    struct ferry_connection *connection;
    struct ferry_event events[BENCH_EVENTS];
    uint32_t polled;
    uint32_t taken;
    uint8_t memory[BENCH_MEMORY] __attribute__((aligned(4096)));
};

struct bench_proxy {
    struct ferry_core *core;
    struct ferry_bus *bus;
    struct ferry_fabric *fabric;
    bool stopped;
};

struct bench {
    struct ferry_config config; /* For whatever is added next. */
    uint64_t job_key;
    struct bench_proxy proxies[2];
    struct bench_rank far;
    struct bench_rank host;
    struct bench_rank others[BENCH_RANKS];
    uint32_t other_count;
    uint32_t adapter_count;
    struct ferry_sim_rig sim;
};

extern struct bench bench;

int bench_open(void **state);
int bench_open_empty(void **state);
/* Fails the test if a device's rule was broken. */
int bench_close(void **state);
#define BENCH_TEST(test) cmocka_unit_test_setup_teardown(test, bench_open, bench_close)

#define EMPTY_BENCH_TEST(test) cmocka_unit_test_setup_teardown(test, bench_open_empty, bench_close)

/* Adds the host's proxy too, if the role needs one and there is none. */
struct bench_rank *bench_add(uint32_t host, enum ferry_role role);
/* As when its process is killed. Its place is used again only if it was the last to be added. */
void bench_kill(struct bench_rank *rank);

uint64_t bench_now_ns(void);
/* Runs everything for a while of virtual time, long enough for any exchange without a timeout. */
void bench_settle(void);
void bench_run_for(uint64_t duration_ns);
/* Runs until the rank has an event, which must be of this kind and status. */
const struct ferry_event *bench_expect(struct bench_rank *rank, enum ferry_event_kind kind,
                                       enum ferry_status status);
/* Sets the `connection` of both. */
void bench_join(struct bench_rank *from, struct bench_rank *to);
/* Connects the far rank to the host rank. */
void bench_connect(void);
/* Posts on the rank's `connection`, from the start of its region to the start of the key's. */
int bench_post_to(struct bench_rank *rank, const struct ferry_key *key, enum ferry_op op,
                  size_t length);
/* The same between the far rank and the host rank. */
int bench_post(struct bench_rank *rank, enum ferry_op op, size_t length);
struct ferry_device_view bench_device(const struct ferry_core *core);
uint64_t bench_counter_of(const struct ferry_core *core, uint32_t counter);
/* Of host 0's proxy. */
uint64_t bench_counter(uint32_t counter);

#endif
