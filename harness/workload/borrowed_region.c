/* Deregistration with work in flight. One end registers an operation's buffer as a region of its
 * own, and deregisters it soon after the post. From then on nobody may touch it. */
#include <errno.h>
#include <string.h>

#include "harness/workload/state.h"

enum {
    RETRY_NS = 100000,
};

static void report_refusal(struct ferry_workload *workload, struct borrowed *borrowed, int error)
{
    workload_report(workload, VERDICT_SETUP_FAILURE, "registration", NULL, NULL,
                    "registering memory failed: %s", strerror(-error));
    borrowed->due_ns = workload->now_ns + RETRY_NS;
}

static void begin(struct ferry_workload *workload, struct stream *stream, enum end end)
{
    struct borrowed *borrowed = &stream->extras->borrowed;
    const struct ferry_buffer span =
        workload_slot_span(stream, stream_step(stream, borrowed->index), end);
    const int error = ferry_client_register(workload->client, span.address, span.length,
                                            FERRY_ACCESS_ALL, &borrowed->region);

    if (error)
        report_refusal(workload, borrowed, error);
    else
        borrowed->state = BORROWED_REGISTERING;
}

static void settle(struct ferry_workload *workload, struct exchange *exchange,
                   struct borrowed *borrowed, enum end end)
{
    const int state = ferry_region_state(borrowed->region);

    if (state == -EINPROGRESS)
        return;
    if (state) {
        report_refusal(workload, borrowed, state);
        ferry_client_deregister(workload->client, borrowed->region);
        borrowed->state = BORROWED_REFUSED;
        return;
    }
    borrowed->state = BORROWED_HELD;
    if (end == END_TARGET && exchange->state == EXCHANGE_OPEN) {
        workload_control(workload, exchange, CONTROL_BORROWED, 0);
        workload_target_progress(workload, exchange);
    }
}

/* Notes whether the bytes had arrived, and wipes them, so that any later touch shows. */
static void reclaim(struct ferry_workload *workload, struct exchange *exchange,
                    struct stream *stream, enum end end)
{
    struct borrowed *borrowed = &stream->extras->borrowed;
    struct step *step = stream_step(stream, borrowed->index);

    if (!exchange->muted && (end == END_TARGET || (borrowed->index >= exchange->out.completed &&
                                                   borrowed->index < exchange->out.posted))) {
        if (workload_slot_holds(stream, borrowed->index, end))
            step->flags |= STEP_WHOLE;
        workload_slot_wipe(stream, step, end);
        step->flags |= STEP_UNTOUCHED;
    }
    borrowed->state = end == END_SOURCE ? BORROWED_NONE : BORROWED_RETURNED;
    if (end == END_TARGET)
        workload_target_progress(workload, exchange);
}

static bool is_over(const struct ferry_workload *workload, const struct exchange *exchange,
                    struct stream *stream, enum end end)
{
    struct borrowed *borrowed = &stream->extras->borrowed;
    const struct step *step = stream_step(stream, borrowed->index);

    if (exchange->state != EXCHANGE_OPEN)
        return true;
    if (borrowed->state != BORROWED_USED ||
        (end == END_TARGET && step->operation.op == FERRY_OP_SEND &&
         exchange->in.receiving <= borrowed->index))
        return false;
    if (borrowed->due_ns == FERRY_NEVER)
        borrowed->due_ns = workload_delay(workload, step);
    return workload->now_ns >= borrowed->due_ns;
}

void workload_borrowed_advance(struct ferry_workload *workload, struct exchange *exchange,
                               enum end end)
{
    struct stream *stream = end == END_SOURCE ? &exchange->out.stream : &exchange->in.stream;
    struct borrowed *borrowed = &stream->extras->borrowed;

    if (borrowed->state == BORROWED_WANTED && exchange->state == EXCHANGE_OPEN &&
        workload->now_ns >= borrowed->due_ns)
        begin(workload, stream, end);
    if (borrowed->state == BORROWED_REGISTERING)
        settle(workload, exchange, borrowed, end);
    if ((borrowed->state == BORROWED_HELD || borrowed->state == BORROWED_USED) &&
        is_over(workload, exchange, stream, end)) {
        ferry_client_deregister(workload->client, borrowed->region);
        borrowed->state = BORROWED_RETURNING;
    }
    if ((borrowed->state == BORROWED_REFUSED || borrowed->state == BORROWED_RETURNING) &&
        ferry_region_state(borrowed->region) == -ENOENT) {
        ferry_client_forget(workload->client, borrowed->region);
        borrowed->region = NULL;
        if (borrowed->state == BORROWED_REFUSED)
            borrowed->state = BORROWED_WANTED;
        else
            reclaim(workload, exchange, stream, end);
        workload_schedule(workload, exchange);
    }
    if (borrowed->state == BORROWED_WANTED && exchange->state == EXCHANGE_OPEN)
        workload_watch(workload, exchange, borrowed->due_ns);
    else if (borrowed->region)
        workload_watch(workload, exchange,
                       borrowed->state == BORROWED_USED ? borrowed->due_ns : FERRY_NEVER);
}
