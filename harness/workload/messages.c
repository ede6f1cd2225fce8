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

static bool accepted(struct ferry_workload *workload, struct link *link, const struct step *step,
                     int error)
{
    if (error == -ENOMEM)
        workload_report(workload, VERDICT_SETUP_FAILURE, "post refused", link, step,
                        "there was no memory for it");
    if (error == -EAGAIN || error == -ENOMEM)
        workload_watch(workload, link, error == -ENOMEM ? workload->now_ns : FERRY_NEVER);
    else if (error && error != -ECONNRESET)
        workload_report(workload, VERDICT_COMPLETION, "post refused", link, step,
                        "sound work was refused: %s", strerror(-error));
    return !error;
}

static uint32_t gather(const struct lane *lane, const struct step *step, enum end end,
                       const struct holding *holding, struct ferry_buffer *buffers)
{
    const uint32_t count = workload_slot_buffers(lane, step, end, buffers);

    for (uint32_t i = 0; i < count; i++)
        buffers[i].region = holding->region;
    return count;
}

uint32_t ferry_workload_stranded(const struct ferry_workload *workload)
{
    uint32_t count = 0;

    for (uint32_t i = 0; workload->has_stopped_peer && i < workload->link_count; i++)
        count += workload->links[i].stopped ? workload->links[i].out.sends : 0;
    return count;
}

static void post_sends(struct ferry_workload *workload, struct link *link)
{
    struct source *out = &link->out;
    struct step *step;

    while ((step = workload_source_next(workload, link))) {
        struct ferry_buffer buffers[FERRY_BUFFERS_MAX];
        const uint32_t count = gather(&out->lane, step, END_SOURCE, &workload->own, buffers);

        if (!accepted(workload, link, step,
                      ferry_client_message_send(workload->client, &link->address, tag_of(step),
                                                buffers, count,
                                                work_id(link, WORK_OPERATION, out->posted))))
            return;
        workload->message_sends++;
        out->sends++;
        workload_source_posted(workload, link, step);
    }
}

static bool post_receive(struct ferry_workload *workload, struct link *link, uint32_t index)
{
    struct step *step = lane_step(&link->in.lane, index);
    struct ferry_buffer buffers[FERRY_BUFFERS_MAX];
    const uint32_t count = gather(&link->in.lane, step, END_TARGET, &workload->exposed, buffers);
    const enum match match = link->in.failed ? MATCH_ANY_TAG : match_of(step);
    /* Garbage may forge a tag or an addressee, and such a receive would rightly take it. */
    const bool any_origin =
        !workload->meets_garbage &&
        (match == MATCH_ANY_ORIGIN || (match == MATCH_ANY_TAG && workload->message_origins == 1));

    if (!accepted(
            workload, link, step,
            ferry_client_message_receive(workload->client, any_origin ? NULL : &link->address,
                                         match == MATCH_ANY_TAG ? FERRY_ANY_TAG : tag_of(step),
                                         buffers, count, work_id(link, WORK_RECEIVE, index))))
        return false;
    step->flags |= STEP_POSTED;
    link->in.receives++;
    workload->message_receives++;
    return true;
}

static void post_receives(struct ferry_workload *workload, struct link *link, uint32_t end)
{
    struct target *in = &link->in;

    if (in->draining) {
        if (in->receives)
            return;
        in->draining = false;
        in->receiving = in->retired;
    }
    for (in->receiving = ferry_max32(in->receiving, in->retired); in->receiving < end;
         in->receiving++) {
        const struct step *step = lane_step(&in->lane, in->receiving);

        if (!(step->flags & STEP_DONE) && (!workload_receive_is_due(workload, link, step) ||
                                           !post_receive(workload, link, in->receiving)))
            return;
    }
}

/* Cancelling takes every link's receives, so the others post theirs again, in order. */
static void cancel_receives(struct ferry_workload *workload)
{
    for (uint32_t number = 0; number < workload->link_count; number++) {
        struct target *in = &workload->links[number].in;

        in->draining |= in->lane.messages && in->receives;
    }
    ferry_client_message_cancel(workload->client);
}

/* Other links may be waiting for these places. */
static void give_up_reservations(struct ferry_workload *workload, struct link *link)
{
    if (link->in.reserved)
        workload->wake_ns = 0;
    workload->message_reserved -= link->in.reserved;
    link->in.reserved = 0;
}

static void close_link(struct ferry_workload *workload, struct link *link)
{
    workload_target_clear(workload, link);
    give_up_reservations(workload, link);
    workload_link_close(workload, link);
}

static void end_sending(struct ferry_workload *workload, struct link *link)
{
    if (link->state == LINK_ENDED)
        return;
    if (link->out.failed)
        workload_stop_taking_turns(workload, link);
    workload_source_end(workload, link, true);
    workload_note_landed(workload, link);
    link->state = LINK_ENDED;
    workload_note(workload, link, NOTE_DOWN, link->out.posted);
}

void workload_messages_sever(struct ferry_workload *workload, struct link *link)
{
    workload_stop_taking_turns(workload, link);
    link->out.failed = true;
    end_sending(workload, link);
    workload_note(workload, link, NOTE_DEAF, 0);
    link->in.posted = link->in.lane.drawn;
    link->in.receives = 0;
    close_link(workload, link);
}

void workload_messages_advance(struct ferry_workload *workload, struct link *link)
{
    struct source *out = &link->out;
    struct target *in = &link->in;

    if (link->muted || (link->stopped && workload_only_stopped_left(workload))) {
        link->muted = true;
        if (in->receives)
            cancel_receives(workload);
        workload_messages_sever(workload, link);
        return;
    }
    out->failed |=
        link->gone || ferry_workload_stranded(workload) == workload->capabilities.message_depth;
    if (link->peer_greeted && !out->failed)
        post_sends(workload, link);
    if (out->completed == out->posted &&
        (out->failed || (!out->lane.has_next && out->posted == out->lane.drawn)))
        end_sending(workload, link);

    const bool no_more = link->peer_down || link->gone;

    workload_target_progress(workload, link);
    /* After a failure, other receives may have taken the messages that these wait for. */
    if (!no_more || !in->failed) {
        post_receives(workload, link, no_more ? in->lane.landed : in->lane.ready);
        if (!no_more || in->retired != in->lane.landed)
            return;
    }
    if (in->lane.has_next || in->retired != in->lane.drawn)
        workload_stop_taking_turns(workload, link);
    if (in->receives && !in->draining)
        cancel_receives(workload);
    if (!in->receives)
        give_up_reservations(workload, link);
    if (!in->receives && link->state == LINK_ENDED)
        close_link(workload, link);
}

static void complete_send(struct ferry_workload *workload, struct link *link, uint32_t index,
                          const struct ferry_event *event)
{
    struct source *out = &link->out;
    const struct step *step = lane_step(&out->lane, index);

    if (event->status != FERRY_OK) {
        out->failed = true;
        workload_report(workload, VERDICT_FAILURE, "failed operation", link, step,
                        "it failed as %s", workload_status_name(event->status));
    } else if (event->length != step->operation.size) {
        workload_report(workload, VERDICT_COMPLETION, "completion length", link, step,
                        "its completion reports %" PRIu64 " bytes", event->length);
    }
    workload_source_settle(workload, link, index, event->status);
    for (; out->completed != out->posted; out->completed++) {
        step = lane_step(&out->lane, out->completed);
        if (!(step->flags & STEP_DONE))
            break;
        if (out->lane.landed == out->completed && !(step->flags & STEP_FAILED))
            out->lane.landed++;
    }
}

static bool describes(const struct ferry_event *event, const struct step *step)
{
    return event->length == step->operation.size &&
           (event->status == FERRY_TOO_LONG || event->value == tag_of(step));
}

/* Whether the receive got a later message of its peer's, as it may if its own one failed. */
static bool was_skipped(const struct lane *lane, uint32_t index, const struct ferry_event *event)
{
    if (index < lane->landed)
        return false;
    while (++index != lane->ready) {
        if (describes(event, lane_step(lane, index)))
            return true;
    }
    return false;
}

static void judge_arrival(struct ferry_workload *workload, struct link *link, uint32_t index,
                          const struct ferry_event *event)
{
    const struct lane *lane = &link->in.lane;
    struct step *step = lane_step(lane, index);
    const bool is_short = step->operation.fault == FERRY_OPERATION_SHORT_RECEIVE;
    const bool as_sent = describes(event, step) && (event->status == FERRY_TOO_LONG) == is_short;

    if ((!as_sent || (!is_short && !workload_slot_holds(lane, index, END_TARGET))) &&
        was_skipped(lane, index, event)) {
        link->in.failed = true;
        workload_report(workload, VERDICT_FAILURE, "message order", link, step,
                        "its receive got a later message");
    } else if (is_short) {
        workload_receive_was_short(workload, link, step, event);
        step->flags |= STEP_FAILED;
    } else if (!as_sent || memcmp(&event->origin, &link->address, sizeof(link->address)) != 0) {
        workload_report(workload, VERDICT_COMPLETION, "message matching", link, step,
                        "its receive, for tag 0x%" PRIx64 ", ended as %s with %" PRIu64
                        " bytes and tag 0x%" PRIx64 "%s",
                        tag_of(step), workload_status_name(event->status), event->length,
                        event->value, as_sent ? ", from another origin" : "");
    } else {
        workload_slot_verify(workload, link, index, END_TARGET, "its receive completed");
    }
}

static void complete_receive(struct ferry_workload *workload, struct link *link, uint32_t index,
                             const struct ferry_event *event)
{
    struct target *in = &link->in;
    struct step *step = lane_step(&in->lane, index);

    step->flags &= (uint8_t)~STEP_POSTED;
    in->receives--;
    if (event->status == FERRY_FLUSHED && in->draining)
        return;
    /* Its send would wait for ever, so post it again. Later ones may have taken its message. */
    if (event->status == FERRY_NO_RESOURCES) {
        workload_report(workload, VERDICT_SETUP_FAILURE, "failed operation", link, step,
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
        workload_report(workload, VERDICT_FAILURE, "failed operation", link, step,
                        "its receive failed as %s", workload_status_name(event->status));
    } else if (!in->failed) {
        judge_arrival(workload, link, index, event);
    }
    if (in->failed)
        step->flags |= STEP_FAILED;
}

void workload_messages_complete(struct ferry_workload *workload, struct link *link,
                                const struct ferry_event *event)
{
    const uint32_t index = (uint32_t)event->id;
    const struct source *out = &link->out;
    const struct target *in = &link->in;

    if (event->op == FERRY_OP_MESSAGE_SEND) {
        workload->message_sends--;
        link->out.sends--;
    } else {
        workload->message_receives--;
    }
    if (link->muted)
        return;
    if (event->op == FERRY_OP_MESSAGE_SEND && event->id == work_id(link, WORK_OPERATION, index) &&
        index >= out->completed && index < out->posted &&
        !(lane_step(&out->lane, index)->flags & STEP_DONE))
        complete_send(workload, link, index, event);
    else if (event->op == FERRY_OP_MESSAGE_RECEIVE &&
             event->id == work_id(link, WORK_RECEIVE, index) && index >= in->retired &&
             index < in->lane.ready && lane_step(&in->lane, index)->flags & STEP_POSTED)
        complete_receive(workload, link, index, event);
    else
        workload_report(workload, VERDICT_COMPLETION, "unknown completion", link, NULL,
                        "a %s completed as %s that was not pending: it came twice, or was never "
                        "posted",
                        ferry_op_name(event->op), workload_status_name(event->status));
}
