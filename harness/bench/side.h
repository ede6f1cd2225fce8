/* One rank of a benchmark. Its region is an inbox, where the peer's bytes land, then an outbox.
 * Functions that can fail return a negative errno, with the cause in `error`; wrong data is
 * -EBADMSG. */
#ifndef FERRY_HARNESS_BENCH_SIDE_H
#define FERRY_HARNESS_BENCH_SIDE_H

#include "harness/bench/bench.h"

/* An immediate with this bit announces a row, and has its size in the rest. The target echoes it.
 */
#define BENCH_ANNOUNCE 0x80000000u
/* Announced in place of a size, and not echoed: the two change parts. */
#define BENCH_SWAP 0x7fffffffu

struct bench_side {
    const struct ferry_bench_plan *plan;
    struct ferry_error *error;
    bool crowded; /* There are more processes than cores. */
    /* May be NULL. Called after each wait, which is then short. An error ends the run. */
    int (*attend)(struct bench_side *side, bool moved);

    struct ferry_context *context;
    struct ferry_region *region;
    struct ferry_connection *connection;
    struct ferry_key peer_key;
    uint8_t *inbox;
    uint8_t *outbox;
    size_t box_size;
    size_t region_size;

    bool connected;
    bool ended;
    uint64_t posted; /* Also the id of the last operation. */
    uint64_t completed;
    uint64_t bytes;
    uint64_t arrivals;      /* Immediates and receives, but for */
    uint64_t announcements; /* these. */
    uint64_t answered;      /* How many of the arrivals, */
    uint64_t echoed;        /* and of the announcements, a target has dealt with. */
    uint32_t size;          /* The last one announced. */
    uint64_t old_value;     /* That the last atomic returned. */
};

/* The first four fields are set, and the rest zeroed. It listens from now on. Close it even if this
 * fails. */
int bench_side_open(struct bench_side *side, const struct ferry_settings *settings,
                    struct ferry_options options);
void bench_side_close(struct bench_side *side);
/* Waits until the connection is made; with no `peer`, until one has been accepted. */
int bench_side_connect(struct bench_side *side, const struct ferry_address *peer);
/* Ends the connection, and waits until it has. */
int bench_side_leave(struct bench_side *side);

/* From the outbox to the peer's inbox; a read goes from the peer's inbox to this one. */
int bench_side_post(struct bench_side *side, enum ferry_op op, uint32_t size, uint32_t flags);
int bench_side_announce(struct bench_side *side, uint32_t size);
/* Waits for events, and counts them. */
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

/* The inbox has so many boxes, which operations take in turn. */
static inline uint32_t bench_box_count(const struct ferry_bench_plan *plan)
{
    return plan->spread ? plan->window : 1;
}

/* Whichever of the last two comes first ends a row. */
struct bench_extent {
    uint64_t least_samples; /* Of latency, however long they take. */
    uint64_t iterations;
    uint64_t duration_ns;
};

/* Warms up, measures at the size that `row` has, and checks what arrived. */
int bench_run_row(struct bench_side *side, struct bench_extent timed, struct ferry_bench_row *row);
/* Each takes a connected side, and returns once the connection has ended; the target also at
 * BENCH_SWAP. */
int bench_run_source(struct bench_side *side, struct ferry_bench_row *rows);
int bench_run_target(struct bench_side *side);
/* For a source between rows, which must then run as the target. */
int bench_swap(struct bench_side *side);

#endif
