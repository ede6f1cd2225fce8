/* Posts a connection's operations, and judges their completions. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "harness/workload/state.h"

enum bad_key {
    BAD_KEY_GARBLED,
    BAD_KEY_NO_RIGHT,
    BAD_KEY_PAST_THE_END,
    BAD_KEY_ABSURD, /* An offset that wraps round; for an atomic, one that is not aligned. */
    BAD_KEY_COUNT
};

static bool has_buffers(const struct step *step)
{
    return step->operation.op <= FERRY_OP_READ || step->operation.op == FERRY_OP_MESSAGE_SEND;
}

static bool is_my_turn(const struct ferry_workload *workload, const struct exchange *exchange,
                       const struct ferry_operation *operation)
{
    uint64_t arrived = 0;

    for (struct exchange *other = workload_first_exchange(workload, exchange->peer); other;
         other = workload_next_exchange(workload, other))
        arrived += other->in.stream.landed;
    return arrived >=
           operation->id / workload->plan->round_count + (operation->from > operation->to);
}

struct step *workload_source_next(struct ferry_workload *workload, struct exchange *exchange)
{
    struct source *out = &exchange->out;
    struct stream *stream = &out->stream;

    if (out->posted == stream->ready || out->posted - out->completed >= workload->window)
        return NULL;
    if (out->posted != stream->drawn)
        return stream_step(stream, out->posted);
    if (!stream->has_next ||
        (workload->takes_turns && !is_my_turn(workload, exchange, stream_next(stream))))
        return NULL;
    struct step *step = workload_stream_draw(workload->directory, stream);

    if (has_buffers(step) && step->operation.op != FERRY_OP_READ)
        workload_slot_fill(stream, step);
    return step;
}

void workload_source_posted(struct ferry_workload *workload, struct exchange *exchange,
                            struct step *step)
{
    step->sequence = exchange->out.sequence++;
    exchange->out.posted++;
    workload->status.tally.posted++;
    workload->status.progress++;
    workload_observe(workload, FERRY_WORKLOAD_POSTED, step, FERRY_OK);
}

static void aim_atomic(const struct source *out, struct step *step, struct ferry_work *work)
{
    const bool adds = step->operation.op == FERRY_OP_FETCH_ADD;

    if (step->depth) {
        work->operand = step->operation.bits;
        work->compare = step->after == step->before ? ~step->before : step->before;
        return;
    }
    /* The counter only grows. A swap guesses that nobody else has touched it. */
    step->before = out->stream.extras->counter_floor;
    work->offset = COUNTER_OFFSET;
    work->compare = step->before;
    work->operand = workload_atomic_operand(step) + (adds ? 0 : step->before);
}

static void aim_badly(const struct greeting *peer, const struct step *step,
                      struct ferry_key *garbled, struct ferry_work *work)
{
    switch (choose(step->operation.bits, CHOICE_VARIANT, BAD_KEY_COUNT)) {
    case BAD_KEY_GARBLED:
        for (size_t i = 0; i < sizeof(garbled->bytes); i++)
            garbled->bytes[i] = peer->key.bytes[i] ^ 0x5a;
        work->key = garbled;
        break;
    case BAD_KEY_NO_RIGHT:
        work->key = &peer->closed_key;
        work->offset = 0;
        break;
    case BAD_KEY_PAST_THE_END:
        work->offset = peer->region_size;
        if (!is_atomic(step))
            work->offset -= ferry_min32(step->operation.size - 1, FERRY_GUARD_SIZE);
        break;
    default:
        work->offset = is_atomic(step) ? work->offset + 4 : UINT64_MAX - step->operation.size / 2;
        break;
    }
}

/* False if the operation has to wait for its borrowed region. */
__attribute__((noinline)) static bool
arrange_fault(struct ferry_workload *workload, struct exchange *exchange, const struct step *step,
              struct ferry_key *garbled, struct ferry_work *work, struct ferry_region **region)
{
    struct borrowed *borrowed = &exchange->out.stream.extras->borrowed;

    if (step->operation.fault == FERRY_OPERATION_BAD_KEY) {
        aim_badly(exchange->greeting, step, garbled, work);
    } else if (target_lends(step)) {
        work->key = &exchange->out.stream.extras->borrowed_key;
        work->offset = 0;
    } else if (step->operation.fault == FERRY_OPERATION_DEREGISTER) {
        if (borrowed->state == BORROWED_NONE) {
            borrowed->state = BORROWED_WANTED;
            borrowed->index = exchange->out.posted;
            borrowed->due_ns = 0;
            workload_borrowed_advance(workload, exchange, END_SOURCE);
        }
        *region = borrowed->region;
        return borrowed->state == BORROWED_HELD;
    }
    return true;
}

static void follow_fault(struct ferry_workload *workload, struct exchange *exchange,
                         const struct step *step)
{
    struct source *out = &exchange->out;

    exchange->must_fail++;
    if (target_lends(step)) {
        workload_control(workload, exchange, CONTROL_BORROWED_USED, 0);
    } else if (step->operation.fault == FERRY_OPERATION_DEREGISTER) {
        out->stream.extras->borrowed.state = BORROWED_USED;
        out->stream.extras->borrowed.due_ns = workload_delay(workload, step);
        workload_watch(workload, exchange, out->stream.extras->borrowed.due_ns);
    } else if (step->operation.fault == FERRY_OPERATION_DISCONNECT && !out->disconnecting) {
        out->disconnecting = true;
        out->stream.extras->due_ns = workload_delay(workload, step);
    }
}

static bool submit(struct ferry_workload *workload, struct exchange *exchange,
                   const struct step *step, const struct ferry_work *work)
{
    const int error = ferry_client_post(workload->client, exchange->connection, work);

    if (error == -EAGAIN)
        workload_await_room(workload, exchange);
    else if (error == -ENOTCONN || error == -ECONNRESET)
        exchange->may_post = false; /* Its last event will say why. */
    else if (error)
        workload_report(workload, VERDICT_COMPLETION, "post refused", exchange, step,
                        "sound work was refused: %s", strerror(-error));
    return !error;
}

static uint32_t queue_room(const struct ferry_workload *workload, const struct source *out)
{
    return workload->capabilities.queue_depth - (out->posted - out->completed + out->flush_pending);
}

static bool post(struct ferry_workload *workload, struct exchange *exchange, struct step *step)
{
    const struct ferry_operation *operation = &step->operation;
    struct source *out = &exchange->out;
    struct ferry_region *region = workload->own.region;
    struct ferry_buffer buffers[FERRY_BUFFERS_MAX];
    struct ferry_key garbled;
    /* A queue full of unsignalled work would have no room for the flush that reports it. */
    const bool signalled = !operation->unsignalled || queue_room(workload, out) == 1;
    struct ferry_work work = {
        .id = work_id(exchange, WORK_OPERATION, out->posted),
        .op = operation->op,
        .fence = operation->fence,
        .flags = (signalled ? 0 : FERRY_UNSIGNALLED) | (operation->bits & 2 ? FERRY_MORE : 0),
        .buffers = buffers,
        .key = &exchange->greeting->key,
        .offset =
            out->target_offset + stream_slot_offset(&out->stream, step->target_slot) + step->start,
        .immediate = immediate_of(step),
    };

    if (has_buffers(step))
        work.buffer_count = workload_slot_buffers(&out->stream, step, END_SOURCE, buffers);
    else if (is_atomic(step))
        aim_atomic(out, step, &work);
    if (operation->fault && !arrange_fault(workload, exchange, step, &garbled, &work, &region))
        return false;
    for (uint32_t i = 0; i < work.buffer_count; i++)
        buffers[i].region = region;
    if (!submit(workload, exchange, step, &work))
        return false;
    workload_source_posted(workload, exchange, step);
    if (signalled) {
        step->flags |= STEP_SIGNALLED;
        if (!workload->capabilities.eager_completion || operation->op == FERRY_OP_FLUSH)
            out->settling = out->posted;
    }
    if (operation->fault)
        follow_fault(workload, exchange, step);
    return true;
}

/* Unsignalled and eagerly completed work is known to have landed only through a later flush. */
static void flush_if_needed(struct ferry_workload *workload, struct exchange *exchange)
{
    struct source *out = &exchange->out;

    if (out->settling != out->stream.landed || out->posted == out->settling || out->flush_pending ||
        !queue_room(workload, out) || !exchange->may_post)
        return;
    const struct ferry_work work = {.id = work_id(exchange, WORK_FLUSH, out->posted),
                                    .op = FERRY_OP_FLUSH};

    if (!submit(workload, exchange, NULL, &work))
        return;
    out->sequence++;
    out->flush_pending = true;
    out->flush_at = out->posted;
    out->settling = out->posted;
}

void workload_source_advance(struct ferry_workload *workload, struct exchange *exchange)
{
    struct source *out = &exchange->out;

    if (out->stream.extras->borrowed.state != BORROWED_NONE)
        workload_borrowed_advance(workload, exchange, END_SOURCE);
    if (exchange->may_post && exchange->peer_greeted && !out->failed) {
        struct step *step;

        while (queue_room(workload, out) && (step = workload_source_next(workload, exchange)) &&
               post(workload, exchange, step))
            continue;
        flush_if_needed(workload, exchange);
    }
    if (out->disconnecting && !exchange->disconnected) {
        if (workload->now_ns >= out->stream.extras->due_ns)
            workload_exchange_disconnect(workload, exchange);
        else
            workload_watch(workload, exchange, out->stream.extras->due_ns);
    }
}

void workload_source_settle(struct ferry_workload *workload, struct exchange *exchange,
                            uint32_t index, enum ferry_status status)
{
    struct step *step = stream_step(&exchange->out.stream, index);

    if (status == FERRY_OK) {
        workload->status.tally.completed++;
        workload->status.tally.bytes += step->operation.size;
    } else {
        workload->status.tally.failed++;
        step->flags |= STEP_FAILED;
        exchange->out.counter_unsure |= is_contended(step);
    }
    step->flags |= STEP_DONE;
    workload_observe(workload, FERRY_WORKLOAD_COMPLETED, step, status);
    if (has_buffers(step) && !exchange->muted)
        workload_slot_take(workload, exchange, index, END_SOURCE);
}

/* Each atomic takes the counter from one value to another. If they are atomic, those steps join up
 * into one path, so the sum of hash(to) - hash(from) over all ranks is hash(last) - hash(first). */
void workload_counter_check(struct ferry_workload *workload)
{
    uint64_t last;

    memcpy(&last, workload->exposed.start + COUNTER_OFFSET, sizeof(last));
    if (!workload->counter_unsure &&
        workload->counter_balance != ferry_random_mix(last) - ferry_random_mix(COUNTER_START))
        workload_report(workload, VERDICT_CORRUPTION, "atomicity", NULL, NULL,
                        "its counter went from 0x%" PRIx64 " to 0x%" PRIx64
                        ", but no order of the atomics on it gives the values that they returned",
                        COUNTER_START, last);
}

static void judge_atomic(struct ferry_workload *workload, struct exchange *exchange,
                         const struct step *step, uint64_t found)
{
    struct source *out = &exchange->out;

    if (step->depth) {
        if (found != step->before)
            workload_report(workload, VERDICT_CORRUPTION, "order of effects", exchange, step,
                            "it found 0x%" PRIx64 " where earlier operations had left 0x%" PRIx64,
                            found, step->before);
        return;
    }
    const bool changed = step->operation.op == FERRY_OP_FETCH_ADD || found == step->before;
    const uint64_t left = found + (changed ? workload_atomic_operand(step) : 0);

    if (found < out->stream.extras->counter_floor ||
        found - COUNTER_START > workload->plan->count * ADDEND_MAX)
        workload_report(workload, VERDICT_CORRUPTION, "atomicity", exchange, step,
                        "it found 0x%" PRIx64 " in a counter that grows in small steps, and was at "
                        "least 0x%" PRIx64 " before",
                        found, out->stream.extras->counter_floor);
    out->stream.extras->counter_floor = left;
    out->stream.extras->counter_balance += ferry_random_mix(left) - ferry_random_mix(found);
}

static void judge_success(struct ferry_workload *workload, struct exchange *exchange,
                          const struct step *step, const struct ferry_event *event)
{
    const bool eager =
        workload->capabilities.eager_completion && step->operation.op < FERRY_OP_READ;

    if (exchange->out.failed)
        workload_report(workload, VERDICT_COMPLETION, "flush after error", exchange, step,
                        "it succeeded after an earlier operation had failed");
    else if (step->operation.fault == FERRY_OPERATION_BAD_KEY && !eager)
        workload_report(workload, VERDICT_COMPLETION, "bad access allowed", exchange, step,
                        "it succeeded, though its key, range, right or alignment was wrong");
    else if (!event)
        return;
    else if (!(step->flags & STEP_SIGNALLED))
        workload_report(workload, VERDICT_COMPLETION, "unsignalled success", exchange, step,
                        "it raised an event, though it was unsignalled and succeeded");
    else if (event->length != step->operation.size)
        workload_report(workload, VERDICT_COMPLETION, "completion length", exchange, step,
                        "its completion reports %" PRIu64 " bytes", event->length);
    else if (is_atomic(step))
        judge_atomic(workload, exchange, step, event->value);
}

static void judge_failure(struct ferry_workload *workload, struct exchange *exchange,
                          const struct step *step, enum ferry_status status)
{
    /* A real device may report a bad key as a broken exchange. */
    const bool misreported = step && step->operation.fault == FERRY_OPERATION_BAD_KEY &&
                             !exchange->out.failed && exchange->must_fail == 1 &&
                             status != FERRY_REMOTE_ACCESS &&
                             !(workload->distant && status == FERRY_LINK_LOST);

    if (misreported) {
        exchange->must_fail = 0;
        workload_report(workload, exchange->connected ? VERDICT_FAILURE : VERDICT_SETUP_FAILURE,
                        "bad access status", exchange, step,
                        "its key, range, right or alignment was wrong, but it failed as %s",
                        workload_status_name(status));
    }
    exchange->out.failed = true;
    workload_report(workload, exchange->connected ? VERDICT_FAILURE : VERDICT_SETUP_FAILURE,
                    "failed operation", exchange, step, "%s failed as %s", step ? "it" : "a flush",
                    workload_status_name(status));
}

/* Counts the unsignalled operations before `index` as successes. */
static bool pass_unsignalled(struct ferry_workload *workload, struct exchange *exchange,
                             uint32_t index, const char *occasion)
{
    struct source *out = &exchange->out;

    for (; out->completed != index; out->completed++) {
        const struct step *step = stream_step(&out->stream, out->completed);

        if (step->flags & STEP_SIGNALLED || out->failed) {
            workload_report(workload, VERDICT_COMPLETION, "completion order", exchange, step,
                            "it had not completed when %s", occasion);
            return false;
        }
        judge_success(workload, exchange, step, NULL);
        workload_source_settle(workload, exchange, out->completed, FERRY_OK);
    }
    return true;
}

static void complete_flush(struct ferry_workload *workload, struct exchange *exchange,
                           const struct ferry_event *event)
{
    struct source *out = &exchange->out;

    if (!pass_unsignalled(workload, exchange, out->flush_at, "a later flush did"))
        return;
    out->flush_pending = false;
    if (event->status != FERRY_OK)
        judge_failure(workload, exchange, NULL, event->status);
    else if (out->failed)
        workload_report(workload, VERDICT_COMPLETION, "flush after error", exchange, NULL,
                        "a flush succeeded after an earlier operation had failed");
    else
        out->stream.landed = out->completed;
}

void workload_source_complete(struct ferry_workload *workload, struct exchange *exchange,
                              const struct ferry_event *event)
{
    struct source *out = &exchange->out;
    const uint32_t index = (uint32_t)event->id;
    const struct step *step = stream_step(&out->stream, index);

    if (out->flush_pending && event->id == work_id(exchange, WORK_FLUSH, out->flush_at)) {
        complete_flush(workload, exchange, event);
        return;
    }
    if (event->id != work_id(exchange, WORK_OPERATION, index) ||
        index - out->completed >= out->posted - out->completed || event->op != step->operation.op) {
        workload_report(workload, VERDICT_COMPLETION, "unknown completion", exchange, NULL,
                        "a %s completed as %s that was not pending: it came twice, or was never "
                        "posted",
                        ferry_op_name(event->op), workload_status_name(event->status));
        return;
    }
    if (out->flush_pending && index >= out->flush_at) {
        workload_report(workload, VERDICT_COMPLETION, "completion order", exchange, step,
                        "it completed before an earlier flush");
        return;
    }
    if (index != out->completed && !pass_unsignalled(workload, exchange, index, "a later one did"))
        return;
    if (event->status == FERRY_OK)
        judge_success(workload, exchange, step, event);
    else
        judge_failure(workload, exchange, step, event->status);
    workload_source_settle(workload, exchange, out->completed++, event->status);
    if (!out->failed && (!workload->capabilities.eager_completion || event->op == FERRY_OP_FLUSH))
        out->stream.landed = out->completed;
}

void workload_source_end(struct ferry_workload *workload, struct exchange *exchange, bool severed)
{
    struct source *out = &exchange->out;

    if (!severed && pass_unsignalled(workload, exchange, out->posted, "its connection ended") &&
        out->flush_pending)
        workload_report(workload, VERDICT_COMPLETION, "completion order", exchange, NULL,
                        "a flush had not completed when its connection ended");
    for (; out->completed != out->posted; out->completed++) {
        if (!(stream_step(&out->stream, out->completed)->flags & STEP_DONE))
            workload_source_settle(workload, exchange, out->completed, FERRY_FLUSHED);
    }
    out->flush_pending = false;
    out->failed = true;
    if (out->stream.drawn != out->posted && !exchange->muted)
        workload_slot_wipe(&out->stream, stream_step(&out->stream, out->posted), END_SOURCE);
}
