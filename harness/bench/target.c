/* The rank that is written to. It answers announcements, and pings. */
#include <string.h>

#include "harness/bench/side.h"

/* Leaves room in the queue for one more. */
static int make_room(struct bench_side *side)
{
    struct ferry_capabilities capabilities;
    int status = 0;

    ferry_query(side->context, &capabilities);
    while (!status && !side->ended && side->posted - side->completed >= capabilities.queue_depth)
        status = bench_side_wait(side);
    return status;
}

int bench_run_target(struct bench_side *side)
{
    const bool answers = bench_is_ping_pong(side->plan);
    const bool watches = answers && side->plan->op == FERRY_OP_WRITE;
    uint8_t last = 0;
    int status = make_room(side);

    while (!status && !side->ended) {
        if (side->echoed < side->announcements) {
            if (side->size == BENCH_SWAP)
                return 0;
            side->echoed++;
            last = 0;
            memset(side->inbox, 0, side->size);
            status = bench_side_announce(side, side->size);
        } else if (answers && side->answered < side->arrivals) {
            side->answered++;
            status = bench_side_post(side, side->plan->op, side->size, 0);
        } else if (watches && side->size && side->inbox[side->size - 1] != last) {
            last = side->inbox[side->size - 1];
            side->outbox[side->size - 1] = last;
            status = bench_side_post(side, FERRY_OP_WRITE, side->size, 0);
        } else if (watches && side->size) {
            status = bench_side_watch(side, side->size, last);
        } else {
            status = bench_side_wait(side);
        }
        if (!status)
            status = make_room(side);
    }
    return status;
}

int bench_swap(struct bench_side *side)
{
    /* All that has come so far were answers. */
    side->echoed = side->announcements;
    side->answered = side->arrivals;
    return bench_side_announce(side, BENCH_SWAP);
}
