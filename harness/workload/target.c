/* Prepares for a peer's operations, posts their receives, and judges what arrives. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "harness/workload/state.h"

static bool notifies(const struct step *step)
{
    return step->operation.op == FERRY_OP_WRITE_IMM || step->operation.op == FERRY_OP_SEND ||
           step->operation.op == FERRY_OP_MESSAGE_SEND;
}

static bool uses_slot(const struct step *step)
{
    return step->operation.op != FERRY_OP_FLUSH && !is_contended(step);
}

static bool is_lent(const struct stream *stream, uint32_t index)
{
    return stream->extras->borrowed.state != BORROWED_NONE &&
           stream->extras->borrowed.index == index;
}

/* Retires the oldest chain, if all of it is over. */
static bool retire(struct ferry_workload *workload, struct exchange *exchange)
{
    struct target *in = &exchange->in;
    struct stream *stream = &in->stream;
    uint32_t last = in->retired;

    for (;; last++) {
        const struct step *step = stream_step(stream, last);

        if (last == stream->landed || (notifies(step) && !(step->flags & STEP_DONE)))
            return false;
        if (last + 1 != stream->drawn) {
            if (stream_step(stream, last + 1)->depth == 0)
                break;
        } else if (workload_stream_chain_grows(stream)) {
            return false;
        } else {
            break;
        }
    }
    if (is_lent(stream, last)) {
        if (stream->extras->borrowed.state != BORROWED_RETURNED)
            return false;
        stream->extras->borrowed.state = BORROWED_NONE;
    }
    if (uses_slot(stream_step(stream, last)) &&
        !workload_slot_take(workload, exchange, last, END_TARGET))
        return false;
    in->retired = last + 1;
    return true;
}

/* Judges the bytes of all steps before `end`. */
static void verify(struct ferry_workload *workload, struct exchange *exchange, uint32_t end,
                   const char *occasion)
{
    struct target *in = &exchange->in;

    for (in->verified = ferry_max32(in->verified, in->retired); in->verified < end;
         in->verified++) {
        const struct step *step = stream_step(&in->stream, in->verified);

        if (uses_slot(step) && step->operation.op != FERRY_OP_READ &&
            !workload_slot_verify(workload, exchange, in->verified, END_TARGET, occasion))
            return;
    }
}

/* For anything but a sound write. */
static void prepare_step(struct ferry_workload *workload, struct exchange *exchange,
                         const struct step *step)
{
    struct stream *stream = &exchange->in.stream;
    const struct ferry_operation *operation = &step->operation;

    if (operation->op == FERRY_OP_READ && step->depth == 0)
        ferry_payload_fill(workload_slot_span(stream, step, END_TARGET).address, operation->size,
                           operation->bits, 0);
    exchange->in.counted |= is_contended(step);
    exchange->in.has_sends |= operation->op == FERRY_OP_SEND;
    exchange->must_fail += operation->fault != FERRY_OPERATION_SOUND && !stream->messages;
    workload->end_undefined |= operation->fault == FERRY_OPERATION_BAD_KEY;
    if (stream->messages) {
        exchange->in.reserved++;
        workload->message_reserved++;
    }
    if (target_lends(step)) {
        stream->extras->borrowed.state = BORROWED_WANTED;
        stream->extras->borrowed.index = stream->drawn - 1;
        stream->extras->borrowed.due_ns = 0;
    }
    if (stream->messages || operation->op == FERRY_OP_SEND || target_lends(step))
        workload_schedule(workload, exchange);
}

static bool may_prepare(struct ferry_workload *workload, struct exchange *exchange)
{
    const struct stream *stream = &exchange->in.stream;

    if (!stream->has_next || stream->drawn - exchange->in.retired == stream->slots)
        return false;
    /* A message goes only when its receive is sure of a place, or ranks could wait in a circle. */
    if (stream->messages && workload->message_reserved >= workload->capabilities.message_depth) {
        workload_await_room(workload, exchange);
        return false;
    }
    return stream->extras->borrowed.state == BORROWED_NONE ||
           (stream->extras->borrowed.state >= BORROWED_HELD &&
            stream_next(stream)->fault != FERRY_OPERATION_DEREGISTER);
}

static void prepare(struct ferry_workload *workload, struct exchange *exchange)
{
    struct stream *stream = &exchange->in.stream;

    while (may_prepare(workload, exchange)) {
        const struct step *step = workload_stream_draw(workload->directory, stream);

        if (step->operation.op > FERRY_OP_WRITE_IMM || step->operation.fault)
            prepare_step(workload, exchange, step);
    }
    const bool awaits_key = stream->extras->borrowed.state != BORROWED_NONE &&
                            stream->extras->borrowed.state < BORROWED_HELD;

    if (stream->ready != stream->drawn - awaits_key) {
        stream->ready = stream->drawn - awaits_key;
        workload_control(workload, exchange, CONTROL_READY, stream->ready);
    }
}

void workload_target_progress(struct ferry_workload *workload, struct exchange *exchange)
{
    struct target *in = &exchange->in;

    if (exchange->muted || exchange->state == EXCHANGE_IDLE || exchange->state == EXCHANGE_CLOSED)
        return;
    while (in->retired != in->stream.landed && retire(workload, exchange))
        continue;
    if (in->retired != in->stream.landed && !in->stream.messages && !workload->halted)
        verify(workload, exchange, in->stream.landed, "it had completed");
    if (workload->halted || exchange->peer_down || exchange->gone)
        return;
    if (in->stream.messages ? exchange->peer_greeted : exchange->state == EXCHANGE_OPEN)
        prepare(workload, exchange);
}

bool workload_receive_is_due(struct ferry_workload *workload, struct exchange *exchange,
                             const struct step *step)
{
    struct target *in = &exchange->in;

    if (!step->operation.late_receive)
        return true;
    if (!in->stream.extras->due_ns)
        in->stream.extras->due_ns = workload_delay(workload, step) + 1;
    if (workload->now_ns < in->stream.extras->due_ns) {
        workload_watch(workload, exchange, in->stream.extras->due_ns);
        return false;
    }
    in->stream.extras->due_ns = 0;
    return true;
}

static bool post_receive(struct ferry_workload *workload, struct exchange *exchange, uint32_t index)
{
    const struct stream *stream = &exchange->in.stream;
    const struct step *step = stream_step(stream, index);
    struct ferry_buffer buffers[FERRY_BUFFERS_MAX];
    const struct ferry_work work = {
        .id = work_id(exchange, WORK_RECEIVE, index),
        .op = FERRY_OP_RECEIVE,
        .buffer_count = workload_slot_buffers(stream, step, END_TARGET, buffers),
        .buffers = buffers,
    };

    for (uint32_t i = 0; i < work.buffer_count; i++)
        buffers[i].region =
            is_lent(stream, index) ? stream->extras->borrowed.region : workload->exposed.region;
    const int error = ferry_client_post(workload->client, exchange->connection, &work);

    if (!error)
        exchange->in.receives++;
    else if (error == -EAGAIN)
        workload_await_room(workload, exchange);
    else if (error != -ENOTCONN && error != -ECONNRESET)
        workload_report(workload, VERDICT_COMPLETION, "post refused", exchange, step,
                        "its receive was refused: %s", strerror(-error));
    return !error;
}

void workload_target_advance(struct ferry_workload *workload, struct exchange *exchange)
{
    struct target *in = &exchange->in;

    if (!exchange->may_post || in->failed || !in->has_sends)
        return;
    for (in->receiving = ferry_max32(in->receiving, in->retired); in->receiving != in->stream.ready;
         in->receiving++) {
        const struct step *step = stream_step(&in->stream, in->receiving);

        if (step->operation.op == FERRY_OP_SEND &&
            (in->receives == workload->capabilities.queue_depth ||
             !workload_receive_is_due(workload, exchange, step) ||
             !post_receive(workload, exchange, in->receiving)))
            return;
    }
}

void workload_receive_was_short(struct ferry_workload *workload, struct exchange *exchange,
                                struct step *step, const struct ferry_event *event)
{
    step->flags |= STEP_UNTOUCHED;
    if (event->status == FERRY_OK)
        workload_report(workload, VERDICT_COMPLETION, "short receive", exchange, step,
                        "its receive succeeded, though it was too small");
    else if (event->length != step->operation.size)
        workload_report(workload, VERDICT_COMPLETION, "notification length", exchange, step,
                        "its receive was too small, and reports that %" PRIu64 " bytes were sent",
                        event->length);
}

/* False unless it is the oldest pending receive, and succeeded. */
static bool judge_receive(struct ferry_workload *workload, struct exchange *exchange,
                          const struct ferry_event *event)
{
    struct target *in = &exchange->in;

    in->received = ferry_max32(in->received, in->retired);
    while (in->receives && stream_step(&in->stream, in->received)->operation.op != FERRY_OP_SEND)
        in->received++;
    struct step *step = stream_step(&in->stream, in->received);

    if (!in->receives || event->id != work_id(exchange, WORK_RECEIVE, in->received)) {
        workload_report(workload, VERDICT_COMPLETION, "receive order", exchange,
                        in->receives ? step : NULL,
                        "a receive completed as %s that was not the oldest pending one",
                        workload_status_name(event->status));
        return false;
    }
    in->received++;
    in->receives--;
    if (step->operation.fault == FERRY_OPERATION_SHORT_RECEIVE &&
        (event->status == FERRY_OK || event->status == FERRY_TOO_LONG))
        workload_receive_was_short(workload, exchange, step, event);
    if (event->status == FERRY_OK)
        return true;
    in->failed = true;
    workload_observe(workload, FERRY_WORKLOAD_NOTIFIED, step, event->status);
    workload_report(workload, exchange->connected ? VERDICT_FAILURE : VERDICT_SETUP_FAILURE,
                    "failed operation", exchange, step, "its receive failed as %s",
                    workload_status_name(event->status));
    return false;
}

void workload_target_notify(struct ferry_workload *workload, struct exchange *exchange,
                            const struct ferry_event *event)
{
    struct target *in = &exchange->in;
    const bool is_receive = event->kind == FERRY_EVENT_COMPLETION;

    if (is_receive && !judge_receive(workload, exchange, event))
        return;
    in->notified = ferry_max32(in->notified, in->retired);
    while (in->notified != in->stream.ready && !notifies(stream_step(&in->stream, in->notified)))
        in->notified++;
    struct step *step =
        in->notified == in->stream.ready ? NULL : stream_step(&in->stream, in->notified);

    if (!step || is_receive != (step->operation.op == FERRY_OP_SEND) ||
        event->immediate != immediate_of(step)) {
        workload_report(workload, VERDICT_COMPLETION, "notification order", exchange, step,
                        "%s came with immediate 0x%08x, when %s",
                        is_receive ? "a receive" : "a notification", event->immediate,
                        step ? "this operation's was due" : "none was due");
        return;
    }
    if (event->length != step->operation.size) {
        workload_report(workload, VERDICT_COMPLETION, "notification length", exchange, step,
                        "its notification reports %" PRIu64 " bytes", event->length);
        return;
    }
    workload_observe(workload, FERRY_WORKLOAD_NOTIFIED, step, FERRY_OK);
    verify(workload, exchange, in->notified, "a later operation's notification came");
    verify(workload, exchange, ++in->notified, "its notification came");
    step->flags |= STEP_DONE;
    workload_target_progress(workload, exchange);
}

void workload_target_clear(struct ferry_workload *workload, struct exchange *exchange)
{
    struct target *in = &exchange->in;
    const struct stream *stream = &in->stream;

    if (in->retired == stream->drawn || exchange->muted)
        return;
    for (uint32_t index = in->retired; index != stream->drawn; index++) {
        const struct step *step = stream_step(stream, index);
        const bool filled = step->operation.op == FERRY_OP_READ && step->depth == 0;
        /* Its sender may have died before it could say that it had posted it. */
        const bool received = stream->messages && step->flags & STEP_DONE;

        /* What was never posted, or has been wiped already, is left for the sweep to judge. */
        if (uses_slot(step) && !(step->flags & STEP_UNTOUCHED) &&
            (index < in->posted || filled || received))
            workload_slot_wipe(stream, step, END_TARGET);
    }
    workload_sweep_stream(workload, exchange, END_TARGET);
}
