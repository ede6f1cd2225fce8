/* Tagged messages. Receives are posted in the order of the sends, with only such wildcards as leave
 * each one message to match. A direction ends at its first failure, since the message that failed
 * may still turn up. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "harness/workload/state.h"

enum match {
    MATCH_EXACT,
    MATCH_SHARED_TAG, /* Others, of this origin too, have the same tag. */
    MATCH_ANY_ORIGIN,
    MATCH_ANY_TAG, /* And any origin, if there is only one. */
    MATCH_COUNT
};

static enum match match_of(const struct step *step)
{
    return choose(step->operation.bits, CHOICE_VARIANT, MATCH_COUNT);
}

static uint64_t tag_of(const struct step *step)
{
    if (match_of(step) == MATCH_SHARED_TAG)
        return step->operation.bits & 1;
    return UINT64_C(1) << 63 | step->operation.id;
}

static bool accepted(struct ferry_workload *workload, struct exchange *exchange,
                     const struct step *step, int error)
{
    if (error == -ENOMEM)
        workload_report(workload, VERDICT_SETUP_FAILURE, "post refused", exchange, step,
                        "there was no memory for it");
    if (error == -ENOMEM)
        workload_watch(workload, exchange, workload->now_ns);
    else if (error == -EAGAIN)
        workload_await_room(workload, exchange);
    else if (error && error != -ECONNRESET)
        workload_report(workload, VERDICT_COMPLETION, "post refused", exchange, step,
                        "sound work was refused: %s", strerror(-error));
    return !error;
}

static uint32_t gather(const struct stream *stream, const struct step *step, enum end end,
                       const struct holding *holding, struct ferry_buffer *buffers)
{
    const uint32_t count = workload_slot_buffers(stream, step, end, buffers);

    for (uint32_t i = 0; i < count; i++)
        buffers[i].region = holding->region;
    return count;
}

uint32_t ferry_workload_stranded(const struct ferry_workload *workload)
{
    return workload->calls ? ferry_calls_stranded(workload->calls) : workload->stranded;
}

static void post_sends(struct ferry_workload *workload, struct exchange *exchange)
{
    struct source *out = &exchange->out;
    struct step *step;

    while ((step = workload_source_next(workload, exchange))) {
        struct ferry_buffer buffers[FERRY_BUFFERS_MAX];
        const uint32_t count = gather(&out->stream, step, END_SOURCE, &workload->own, buffers);

        if (!accepted(workload, exchange, step,
                      ferry_client_message_send(workload->client, &exchange->greeting->address,
                                                tag_of(step), buffers, count,
                                                work_id(exchange, WORK_OPERATION, out->posted))))
            return;
        workload->message_sends++;
        workload->stranded += exchange->stopped;
        out->sends++;
        workload_source_posted(workload, exchange, step);
    }
}

static bool post_receive(struct ferry_workload *workload, struct exchange *exchange, uint32_t index)
{
    struct step *step = stream_step(&exchange->in.stream, index);
    struct ferry_buffer buffers[FERRY_BUFFERS_MAX];
    const uint32_t count =
        gather(&exchange->in.stream, step, END_TARGET, &workload->exposed, buffers);
    const enum match match = exchange->in.failed ? MATCH_ANY_TAG : match_of(step);
    /* Garbage may forge a tag or an addressee, and such a receive would rightly take it. */
    const bool any_origin =
        !workload->meets_garbage &&
        (match == MATCH_ANY_ORIGIN || (match == MATCH_ANY_TAG && workload->message_origins == 1));

    if (!accepted(workload, exchange, step,
                  ferry_client_message_receive(
                      workload->client, any_origin ? NULL : &exchange->greeting->address,
                      match == MATCH_ANY_TAG ? FERRY_ANY_TAG : tag_of(step), buffers, count,
                      work_id(exchange, WORK_RECEIVE, index))))
        return false;
    step->flags |= STEP_POSTED;
    exchange->in.receives++;
    workload->message_receives++;
    return true;
}

static void post_receives(struct ferry_workload *workload, struct exchange *exchange, uint32_t end)
{
    struct target *in = &exchange->in;

    if (in->draining) {
        if (in->receives)
            return;
        in->draining = false;
        in->receiving = in->retired;
    }
    for (in->receiving = ferry_max32(in->receiving, in->retired); in->receiving < end;
         in->receiving++) {
        const struct step *step = stream_step(&in->stream, in->receiving);

        if (!(step->flags & STEP_DONE) && (!workload_receive_is_due(workload, exchange, step) ||
                                           !post_receive(workload, exchange, in->receiving)))
            return;
    }
}

/* Cancelling takes every exchange's receives, so the others post theirs again, in order. */
static void cancel_receives(struct ferry_workload *workload)
{
    for (uint32_t number = 0; number < workload->exchange_count; number++) {
        struct target *in = &workload->exchanges[number].in;

        in->draining |= in->stream.messages && in->receives;
    }
    ferry_client_message_cancel(workload->client);
}

/* Other exchanges may be waiting for these places. */
static void give_up_reservations(struct ferry_workload *workload, struct exchange *exchange)
{
    if (exchange->in.reserved)
        workload->wake_ns = 0;
    workload->message_reserved -= exchange->in.reserved;
    exchange->in.reserved = 0;
}

static void close_exchange(struct ferry_workload *workload, struct exchange *exchange)
{
    workload_target_clear(workload, exchange);
    give_up_reservations(workload, exchange);
    workload_exchange_close(workload, exchange);
}

static void end_sending(struct ferry_workload *workload, struct exchange *exchange)
{
    if (exchange->state == EXCHANGE_ENDED)
        return;
    if (exchange->out.failed)
        workload_stop_taking_turns(workload, exchange);
    workload_source_end(workload, exchange, true);
    workload_control_landed(workload, exchange);
    exchange->state = EXCHANGE_ENDED;
    workload_control(workload, exchange, CONTROL_DOWN, exchange->out.posted);
}

void workload_messages_sever(struct ferry_workload *workload, struct exchange *exchange)
{
    workload_stop_taking_turns(workload, exchange);
    exchange->out.failed = true;
    end_sending(workload, exchange);
    workload_control(workload, exchange, CONTROL_DEAF, 0);
    exchange->in.posted = exchange->in.stream.drawn;
    exchange->in.receives = 0;
    close_exchange(workload, exchange);
}

/* A receive that a stopped peer's message has matched keeps its place while that peer lives. */
static bool stopped_peers_hold_every_receive(const struct ferry_workload *workload)
{
    uint32_t held = 0;

    for (uint32_t i = 0; workload->stopped_exchanges && i < workload->exchange_count; i++)
        held += workload->exchanges[i].stopped ? workload->exchanges[i].in.reserved : 0;
    return held >= workload->capabilities.message_depth;
}

void workload_messages_advance(struct ferry_workload *workload, struct exchange *exchange)
{
    struct source *out = &exchange->out;
    struct target *in = &exchange->in;

    if (exchange->muted || (exchange->stopped && workload_only_stopped_left(workload))) {
        exchange->muted = true;
        if (in->receives)
            cancel_receives(workload);
        workload_messages_sever(workload, exchange);
        return;
    }
    out->failed |=
        exchange->gone || ferry_workload_stranded(workload) == workload->capabilities.message_depth;
    if (exchange->peer_greeted && !out->failed)
        post_sends(workload, exchange);
    if (out->completed == out->posted &&
        (out->failed || (!out->stream.has_next && out->posted == out->stream.drawn)))
        end_sending(workload, exchange);

    const bool no_more = exchange->peer_down || exchange->gone;

    workload_target_progress(workload, exchange);
    if (!no_more && in->stream.has_next && stopped_peers_hold_every_receive(workload))
        workload_control(workload, exchange, CONTROL_DEAF, 0);
    /* After a failure, other receives may have taken the messages that these wait for. */
    if (!no_more || !in->failed) {
        post_receives(workload, exchange, no_more ? in->stream.landed : in->stream.ready);
        if (!no_more || in->retired != in->stream.landed)
            return;
    }
    if (in->stream.has_next || in->retired != in->stream.drawn)
        workload_stop_taking_turns(workload, exchange);
    if (in->receives && !in->draining)
        cancel_receives(workload);
    if (!in->receives)
        give_up_reservations(workload, exchange);
    if (!in->receives && exchange->state == EXCHANGE_ENDED)
        close_exchange(workload, exchange);
}

static void complete_send(struct ferry_workload *workload, struct exchange *exchange,
                          uint32_t index, const struct ferry_event *event)
{
    struct source *out = &exchange->out;
    const struct step *step = stream_step(&out->stream, index);

    if (event->status != FERRY_OK) {
        out->failed = true;
        workload_report(workload, VERDICT_FAILURE, "failed operation", exchange, step,
                        "it failed as %s", workload_status_name(event->status));
    } else if (event->length != step->operation.size) {
        workload_report(workload, VERDICT_COMPLETION, "completion length", exchange, step,
                        "its completion reports %" PRIu64 " bytes", event->length);
    }
    workload_source_settle(workload, exchange, index, event->status);
    for (; out->completed != out->posted; out->completed++) {
        step = stream_step(&out->stream, out->completed);
        if (!(step->flags & STEP_DONE))
            break;
        if (out->stream.landed == out->completed && !(step->flags & STEP_FAILED))
            out->stream.landed++;
    }
}

static bool describes(const struct ferry_event *event, const struct step *step)
{
    return event->length == step->operation.size &&
           (event->status == FERRY_TOO_LONG || event->value == tag_of(step));
}

/* Whether the receive got a later message of its peer's, as it may if its own one failed. */
static bool was_skipped(const struct stream *stream, uint32_t index,
                        const struct ferry_event *event)
{
    if (index < stream->landed)
        return false;
    while (++index != stream->ready) {
        if (describes(event, stream_step(stream, index)))
            return true;
    }
    return false;
}

static void judge_arrival(struct ferry_workload *workload, struct exchange *exchange,
                          uint32_t index, const struct ferry_event *event)
{
    const struct stream *stream = &exchange->in.stream;
    struct step *step = stream_step(stream, index);
    const bool is_short = step->operation.fault == FERRY_OPERATION_SHORT_RECEIVE;
    const bool as_sent = describes(event, step) && (event->status == FERRY_TOO_LONG) == is_short;

    if ((!as_sent || (!is_short && !workload_slot_holds(stream, index, END_TARGET))) &&
        was_skipped(stream, index, event)) {
        exchange->in.failed = true;
        workload_report(workload, VERDICT_FAILURE, "message order", exchange, step,
                        "its receive got a later message");
    } else if (is_short) {
        workload_receive_was_short(workload, exchange, step, event);
        step->flags |= STEP_FAILED;
    } else if (!as_sent || memcmp(&event->origin, &exchange->greeting->address,
                                  sizeof(exchange->greeting->address)) != 0) {
        workload_report(workload, VERDICT_COMPLETION, "message matching", exchange, step,
                        "its receive, for tag 0x%" PRIx64 ", ended as %s with %" PRIu64
                        " bytes and tag 0x%" PRIx64 "%s",
                        tag_of(step), workload_status_name(event->status), event->length,
                        event->value, as_sent ? ", from another origin" : "");
    } else {
        workload_slot_verify(workload, exchange, index, END_TARGET, "its receive completed");
    }
}

static void complete_receive(struct ferry_workload *workload, struct exchange *exchange,
                             uint32_t index, const struct ferry_event *event)
{
    struct target *in = &exchange->in;
    struct step *step = stream_step(&in->stream, index);

    step->flags &= (uint8_t)~STEP_POSTED;
    in->receives--;
    if (event->status == FERRY_FLUSHED && in->draining)
        return;
    /* Its send would wait for ever, so post it again. Later ones may have taken its message. */
    if (event->status == FERRY_NO_RESOURCES) {
        workload_report(workload, VERDICT_SETUP_FAILURE, "failed operation", exchange, step,
                        "there was no memory for its receive");
        in->failed = in->draining = true;
        if (in->receives)
            cancel_receives(workload);
        return;
    }
    step->flags |= STEP_DONE;
    in->reserved--;
    workload->message_reserved--;
    workload_observe(workload, FERRY_WORKLOAD_NOTIFIED, step, event->status);
    if (event->status != FERRY_OK && event->status != FERRY_TOO_LONG) {
        in->failed = true;
        workload_report(workload, VERDICT_FAILURE, "failed operation", exchange, step,
                        "its receive failed as %s", workload_status_name(event->status));
    } else if (!in->failed) {
        judge_arrival(workload, exchange, index, event);
    }
    if (in->failed)
        step->flags |= STEP_FAILED;
}

void workload_messages_complete(struct ferry_workload *workload, struct exchange *exchange,
                                const struct ferry_event *event)
{
    const uint32_t index = (uint32_t)event->id;
    const struct source *out = &exchange->out;
    const struct target *in = &exchange->in;

    if (event->op == FERRY_OP_MESSAGE_SEND) {
        workload->message_sends--;
        workload->stranded -= exchange->stopped;
        exchange->out.sends--;
    } else {
        workload->message_receives--;
    }
    if (exchange->muted)
        return;
    if (event->op == FERRY_OP_MESSAGE_SEND &&
        event->id == work_id(exchange, WORK_OPERATION, index) && index >= out->completed &&
        index < out->posted && !(stream_step(&out->stream, index)->flags & STEP_DONE))
        complete_send(workload, exchange, index, event);
    else if (event->op == FERRY_OP_MESSAGE_RECEIVE &&
             event->id == work_id(exchange, WORK_RECEIVE, index) && index >= in->retired &&
             index < in->stream.ready && stream_step(&in->stream, index)->flags & STEP_POSTED)
        complete_receive(workload, exchange, index, event);
    else
        workload_report(workload, VERDICT_COMPLETION, "unknown completion", exchange, NULL,
                        "a %s completed as %s that was not pending: it came twice, or was never "
                        "posted",
                        ferry_op_name(event->op), workload_status_name(event->status));
}
