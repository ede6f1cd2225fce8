/* The rank that posts, and holds the clock. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "harness/bench/side.h"
#include "os/clock.h"
#include "os/memory.h"
#include "util/bytes.h"

enum {
    WARM_UP_ITERATIONS = 16,
    /* As in perftest, small operations share a completion and large ones do not. */
    SMALL_SIZE_MAX = 8192,
    SMALL_PER_COMPLETION = 16,
};

static int drain(struct bench_side *side)
{
    return bench_side_await(side, &side->completed, side->posted);
}

static int post_and_drain(struct bench_side *side, enum ferry_op op, uint32_t size)
{
    const int status = bench_side_post(side, op, size, 0);

    return status ? status : drain(side);
}

static int exchange(struct bench_side *side, uint32_t size)
{
    const enum ferry_op op = side->plan->op;
    const uint64_t arrivals = side->arrivals;
    const uint8_t old = side->inbox[size - 1];

    if (!bench_is_ping_pong(side->plan))
        return post_and_drain(side, op, size);
    if (op == FERRY_OP_WRITE)
        side->outbox[size - 1] = (uint8_t)(old + 1);
    int status = bench_side_post(side, op, size, 0);
    if (!status)
        status = op == FERRY_OP_WRITE ? bench_side_watch(side, size, old)
                                      : bench_side_await(side, &side->arrivals, arrivals + 1);
    return status ? status : drain(side);
}

static int measure_latency(struct bench_side *side, struct bench_extent extent,
                           struct ferry_bench_row *row)
{
    uint64_t *samples = NULL;
    uint32_t capacity = 0;
    uint32_t count = 0;
    int status = 0;

    row->elapsed_ns = 0;
    do {
        uint64_t *grown = ferry_array_grow(samples, sizeof(*samples), count, &capacity);

        if (!grown) {
            free(samples);
            return ferry_fail(side->error, -ENOMEM, "no memory for the samples");
        }
        samples = grown;
        const uint64_t started_ns = ferry_clock_ns();
        status = exchange(side, row->size);
        samples[count] = ferry_clock_ns() - started_ns;
        row->elapsed_ns += samples[count++];
    } while (!status && count < extent.iterations && count < FERRY_BENCH_ITERATIONS_MAX &&
             (row->elapsed_ns < extent.duration_ns || count < extent.least_samples));
    row->iterations = count;
    row->latency = ferry_bench_summarise(samples, count, bench_is_ping_pong(side->plan) ? 0.5 : 1);
    free(samples);
    return status;
}

static int post_batch(struct bench_side *side, uint32_t size, uint64_t count)
{
    int status = 0;

    for (uint64_t i = 1; !status && i <= count; i++) {
        const bool shares = size <= SMALL_SIZE_MAX && i % SMALL_PER_COMPLETION != 0;

        status = bench_side_post(side, side->plan->op, size,
                                 i == count ? 0 : FERRY_MORE | (shares ? FERRY_UNSIGNALLED : 0));
    }
    return status;
}

static int measure_bandwidth(struct bench_side *side, struct bench_extent extent,
                             struct ferry_bench_row *row)
{
    const uint64_t started_ns = ferry_clock_ns();
    int status = 0;

    row->iterations = 0;
    do {
        const uint64_t room = side->plan->window - (side->posted - side->completed);
        const uint64_t count = ferry_min64(room, extent.iterations - row->iterations);

        status = count ? post_batch(side, row->size, count) : bench_side_wait(side);
        row->iterations += count;
    } while (!status && row->iterations < extent.iterations &&
             ferry_clock_ns() - started_ns < extent.duration_ns);
    if (!status)
        status = drain(side);
    /* With eager_completion, only this says that the bytes have arrived. */
    if (!status)
        status = post_and_drain(side, FERRY_OP_FLUSH, 0);
    row->elapsed_ns = ferry_clock_ns() - started_ns;
    return status;
}

static int announce(struct bench_side *side, uint32_t size)
{
    const uint64_t announcements = side->announcements;
    int status = bench_side_announce(side, size);

    if (!status)
        status = bench_side_await(side, &side->announcements, announcements + 1);
    return status ? status : drain(side);
}

/* Both inboxes start as zeros, and the outbox has none. */
static int prepare(struct bench_side *side, uint32_t size)
{
    memset(side->inbox, 0, size);
    for (uint32_t i = 0; i < size; i++)
        side->outbox[i] = (uint8_t)(1 + (i + side->announcements) % 251);
    int status = announce(side, size);
    if (!status && side->plan->op == FERRY_OP_READ)
        status = post_and_drain(side, FERRY_OP_WRITE, size);
    return status;
}

/* A figure counts only if the work was done. */
static int verify(struct bench_side *side, uint32_t size, uint64_t operations)
{
    const enum ferry_op op = side->plan->op;
    /* The echo of this comes after every byte of the last answer. */
    int status = announce(side, 0);

    if (status)
        return status;
    if (op == FERRY_OP_FETCH_ADD) {
        status = post_and_drain(side, op, size);
        if (!status && side->old_value != operations)
            return ferry_fail(side->error, -EBADMSG, "%" PRIu64 " atomics added up to %" PRIu64,
                              operations, side->old_value);
        return status;
    }
    for (uint32_t box = 0; !status && box < bench_box_count(side->plan); box++) {
        if (op != FERRY_OP_READ) {
            memset(side->inbox, 0, size);
            status = post_and_drain(side, FERRY_OP_READ, size);
        }
        if (!status && memcmp(side->inbox, side->outbox, size) != 0)
            return ferry_fail(side->error, -EBADMSG, "wrong bytes arrived, at size %u", size);
    }
    return status;
}

static int measure(struct bench_side *side, struct bench_extent extent, struct ferry_bench_row *row)
{
    return side->plan->test == FERRY_BENCH_LATENCY ? measure_latency(side, extent, row)
                                                   : measure_bandwidth(side, extent, row);
}

int bench_run_row(struct bench_side *side, struct bench_extent timed, struct ferry_bench_row *row)
{
    const struct bench_extent warm_up = {0, WARM_UP_ITERATIONS, side->plan->duration_ns};
    struct ferry_bench_row discarded = *row;

    int status = prepare(side, row->size);
    if (!status)
        status = measure(side, warm_up, &discarded);
    if (!status)
        status = measure(side, timed, row);
    return status ? status : verify(side, row->size, discarded.iterations + row->iterations);
}

int bench_run_source(struct bench_side *side, struct ferry_bench_row *rows)
{
    const struct ferry_bench_plan *plan = side->plan;
    const struct bench_extent timed = {0, plan->iterations ? plan->iterations : UINT64_MAX,
                                       plan->iterations ? UINT64_MAX : plan->duration_ns};
    int status = 0;

    for (uint32_t i = 0; !status && i < plan->size_count; i++) {
        rows[i] = (struct ferry_bench_row){.size = plan->sizes[i]};
        status = bench_run_row(side, timed, &rows[i]);
    }
    return status ? status : bench_side_leave(side);
}
