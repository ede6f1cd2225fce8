/* One rank of a benchmark. Its region is an inbox, where the peer's bytes land, then an outbox.
 * Functions that can fail return a negative errno, with the cause in `error`. */
#ifndef FERRY_HARNESS_BENCH_SIDE_H
#define FERRY_HARNESS_BENCH_SIDE_H

#include "harness/bench/bench.h"

enum {
    BENCH_SERVICE = 1,
};

/* An immediate with this bit announces a row, and has its size in the rest. The target echoes it.
 */
#define BENCH_ANNOUNCE 0x80000000u

struct bench_side {
    const struct ferry_bench_plan *plan;
    struct ferry_error *error;
    bool crowded; /* There are more processes than cores. */

    struct ferry_context *context;
    struct ferry_region *region;
    struct ferry_connection *connection;
    struct ferry_key peer_key;
    uint8_t *inbox;
    uint8_t *outbox;
    size_t box_size;

    bool connected;
    bool ended;
    uint64_t posted; /* Also the id of the last operation. */
    uint64_t completed;
    uint64_t arrivals;      /* Immediates and receives, but for */
    uint64_t announcements; /* these. */
    uint32_t size;          /* The last one announced. */
    uint64_t old_value;     /* That the last atomic returned. */
};

/* The first three fields are set, and the rest zeroed. Close it even if this fails. */
int bench_side_open(struct bench_side *side, const struct ferry_options *options);
void bench_side_close(struct bench_side *side);
/* Waits until the connection is made; with no `peer`, until one has been accepted. */
int bench_side_connect(struct bench_side *side, const struct ferry_address *peer);

/* From the outbox to the peer's inbox; a read goes from the peer's inbox to this one. */
int bench_side_post(struct bench_side *side, enum ferry_op op, uint32_t size, uint32_t flags);
int bench_side_announce(struct bench_side *side, uint32_t size);
/* Waits for at least one event, and counts it. */
int bench_side_wait(struct bench_side *side);
/* Waits until `*counter`, one of the side's, has reached `value`. */
int bench_side_await(struct bench_side *side, const uint64_t *counter, uint64_t value);
/* A plain write raises no event, so this spins until the inbox's byte `size - 1` is no longer
 * `old`, a row is announced or the connection ends. */
int bench_side_watch(struct bench_side *side, uint32_t size, uint8_t old);

/* True if the target answers each operation with one of its own. */
static inline bool bench_is_ping_pong(const struct ferry_bench_plan *plan)
{
    return plan->test == FERRY_BENCH_LATENCY && plan->op <= FERRY_OP_SEND;
}

/* Each takes a connected side, and returns once the connection has ended. */
int bench_run_source(struct bench_side *side, struct ferry_bench_row *rows);
int bench_run_target(struct bench_side *side);

#endif
