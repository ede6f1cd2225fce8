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

static bool is_lent(const struct lane *lane, uint32_t index)
{
    return lane->loan.state != LOAN_NONE && lane->loan.index == index;
}

/* Retires the oldest chain, if all of it is over. */
static bool retire(struct ferry_workload *workload, struct link *link)
{
    struct target *in = &link->in;
    struct lane *lane = &in->lane;
    uint32_t last = in->retired;

    for (;; last++) {
        const struct step *step = lane_step(lane, last);

        if (last == lane->landed || (notifies(step) && !(step->flags & STEP_DONE)))
            return false;
        if (last + 1 != lane->drawn) {
            if (lane_step(lane, last + 1)->depth == 0)
                break;
        } else if (workload_lane_chain_grows(lane)) {
            return false;
        } else {
            break;
        }
    }
    if (is_lent(lane, last)) {
        if (lane->loan.state != LOAN_RETURNED)
            return false;
        lane->loan.state = LOAN_NONE;
    }
    if (uses_slot(lane_step(lane, last)) && !workload_slot_take(workload, link, last, END_TARGET))
        return false;
    in->retired = last + 1;
    return true;
}

/* Judges the bytes of all steps before `end`. */
static void verify(struct ferry_workload *workload, struct link *link, uint32_t end,
                   const char *occasion)
{
    struct target *in = &link->in;

    for (in->verified = ferry_max32(in->verified, in->retired); in->verified < end;
         in->verified++) {
        const struct step *step = lane_step(&in->lane, in->verified);

        if (uses_slot(step) && step->operation.op != FERRY_OP_READ &&
            !workload_slot_verify(workload, link, in->verified, END_TARGET, occasion))
            return;
    }
}

/* For anything but a sound write. */
static void prepare_step(struct ferry_workload *workload, struct link *link,
                         const struct step *step)
{
    struct lane *lane = &link->in.lane;
    const struct ferry_operation *operation = &step->operation;

    if (operation->op == FERRY_OP_READ && step->depth == 0)
        ferry_payload_fill(workload_slot_span(lane, step, END_TARGET).address, operation->size,
                           operation->bits, 0);
    link->in.counted |= is_contended(step);
    link->in.has_sends |= operation->op == FERRY_OP_SEND;
    link->dooms += operation->fault != FERRY_OPERATION_SOUND && !lane->messages;
    workload->end_undefined |= operation->fault == FERRY_OPERATION_BAD_KEY;
    if (lane->messages) {
        link->in.reserved++;
        workload->message_reserved++;
    }
    if (target_lends(step)) {
        lane->loan.state = LOAN_WANTED;
        lane->loan.index = lane->drawn - 1;
        lane->loan.due_ns = 0;
    }
    if (lane->messages || operation->op == FERRY_OP_SEND || target_lends(step))
        workload_schedule(workload, link);
}

static bool may_prepare(struct ferry_workload *workload, struct link *link)
{
    const struct lane *lane = &link->in.lane;

    if (!lane->has_next || lane->drawn - link->in.retired == lane->slots)
        return false;
    /* A message goes only when its receive is sure of a place, or ranks could wait in a circle. */
    if (lane->messages && workload->message_reserved >= workload->capabilities.message_depth) {
        workload_watch(workload, link, FERRY_NEVER);
        return false;
    }
    return lane->loan.state == LOAN_NONE ||
           (lane->loan.state >= LOAN_HELD && lane->next.fault != FERRY_OPERATION_DEREGISTER);
}

static void prepare(struct ferry_workload *workload, struct link *link)
{
    struct lane *lane = &link->in.lane;

    while (may_prepare(workload, link)) {
        const struct step *step = workload_lane_draw(workload->plan, lane);

        if (step->operation.op > FERRY_OP_WRITE_IMM || step->operation.fault)
            prepare_step(workload, link, step);
    }
    const bool awaits_key = lane->loan.state != LOAN_NONE && lane->loan.state < LOAN_HELD;

    if (lane->ready != lane->drawn - awaits_key) {
        lane->ready = lane->drawn - awaits_key;
        workload_note(workload, link, NOTE_READY, lane->ready);
    }
}

void workload_target_progress(struct ferry_workload *workload, struct link *link)
{
    struct target *in = &link->in;

    if (link->muted || link->state == LINK_IDLE || link->state == LINK_CLOSED)
        return;
    while (in->retired != in->lane.landed && retire(workload, link))
        continue;
    if (in->retired != in->lane.landed && !in->lane.messages && !workload->halted)
        verify(workload, link, in->lane.landed, "it had completed");
    if (workload->halted || link->peer_down || link->gone)
        return;
    if (in->lane.messages ? link->peer_greeted : link->state == LINK_OPEN)
        prepare(workload, link);
}

bool workload_receive_is_due(struct ferry_workload *workload, struct link *link,
                             const struct step *step)
{
    struct target *in = &link->in;

    if (!step->operation.late_receive)
        return true;
    if (!in->due_ns)
        in->due_ns = workload_delay(workload, step) + 1;
    if (workload->now_ns < in->due_ns) {
        workload_watch(workload, link, in->due_ns);
        return false;
    }
    in->due_ns = 0;
    return true;
}

static bool post_receive(struct ferry_workload *workload, struct link *link, uint32_t index)
{
    const struct lane *lane = &link->in.lane;
    const struct step *step = lane_step(lane, index);
    struct ferry_buffer buffers[FERRY_BUFFERS_MAX];
    const struct ferry_work work = {
        .id = work_id(link, WORK_RECEIVE, index),
        .op = FERRY_OP_RECEIVE,
        .buffer_count = workload_slot_buffers(lane, step, END_TARGET, buffers),
        .buffers = buffers,
    };

    for (uint32_t i = 0; i < work.buffer_count; i++)
        buffers[i].region = is_lent(lane, index) ? lane->loan.region : workload->exposed.region;
    const int error = ferry_client_post(workload->client, link->connection, &work);

    if (!error)
        link->in.receives++;
    else if (error == -EAGAIN)
        workload_watch(workload, link, FERRY_NEVER);
    else if (error != -ENOTCONN && error != -ECONNRESET)
        workload_report(workload, VERDICT_COMPLETION, "post refused", link, step,
                        "its receive was refused: %s", strerror(-error));
    return !error;
}

void workload_target_advance(struct ferry_workload *workload, struct link *link)
{
    struct target *in = &link->in;

    if (in->lane.loan.state != LOAN_NONE)
        workload_loan_advance(workload, link, END_TARGET);
    if (!link->may_post || in->failed || !in->has_sends)
        return;
    for (in->receiving = ferry_max32(in->receiving, in->retired); in->receiving != in->lane.ready;
         in->receiving++) {
        const struct step *step = lane_step(&in->lane, in->receiving);

        if (step->operation.op == FERRY_OP_SEND &&
            (in->receives == workload->capabilities.queue_depth ||
             !workload_receive_is_due(workload, link, step) ||
             !post_receive(workload, link, in->receiving)))
            return;
    }
}

void workload_receive_was_short(struct ferry_workload *workload, struct link *link,
                                struct step *step, const struct ferry_event *event)
{
    step->flags |= STEP_UNTOUCHED;
    if (event->status == FERRY_OK)
        workload_report(workload, VERDICT_COMPLETION, "short receive", link, step,
                        "its receive succeeded, though it was too small");
    else if (event->length != step->operation.size)
        workload_report(workload, VERDICT_COMPLETION, "notification length", link, step,
                        "its receive was too small, and reports that %" PRIu64 " bytes were sent",
                        event->length);
}

/* False unless it is the oldest pending receive, and succeeded. */
static bool judge_receive(struct ferry_workload *workload, struct link *link,
                          const struct ferry_event *event)
{
    struct target *in = &link->in;

    in->received = ferry_max32(in->received, in->retired);
    while (in->receives && lane_step(&in->lane, in->received)->operation.op != FERRY_OP_SEND)
        in->received++;
    struct step *step = lane_step(&in->lane, in->received);

    if (!in->receives || event->id != work_id(link, WORK_RECEIVE, in->received)) {
        workload_report(workload, VERDICT_COMPLETION, "receive order", link,
                        in->receives ? step : NULL,
                        "a receive completed as %s that was not the oldest pending one",
                        workload_status_name(event->status));
        return false;
    }
    in->received++;
    in->receives--;
    if (step->operation.fault == FERRY_OPERATION_SHORT_RECEIVE &&
        (event->status == FERRY_OK || event->status == FERRY_TOO_LONG))
        workload_receive_was_short(workload, link, step, event);
    if (event->status == FERRY_OK)
        return true;
    in->failed = true;
    workload_observe(workload, FERRY_WORKLOAD_NOTIFIED, step, event->status);
    workload_report(workload, link->connected ? VERDICT_FAILURE : VERDICT_SETUP_FAILURE,
                    "failed operation", link, step, "its receive failed as %s",
                    workload_status_name(event->status));
    return false;
}

void workload_target_notify(struct ferry_workload *workload, struct link *link,
                            const struct ferry_event *event)
{
    struct target *in = &link->in;
    const bool is_receive = event->kind == FERRY_EVENT_COMPLETION;

    if (is_receive && !judge_receive(workload, link, event))
        return;
    in->notified = ferry_max32(in->notified, in->retired);
    while (in->notified != in->lane.ready && !notifies(lane_step(&in->lane, in->notified)))
        in->notified++;
    struct step *step = in->notified == in->lane.ready ? NULL : lane_step(&in->lane, in->notified);

    if (!step || is_receive != (step->operation.op == FERRY_OP_SEND) ||
        event->immediate != immediate_of(step)) {
        workload_report(workload, VERDICT_COMPLETION, "notification order", link, step,
                        "%s came with immediate 0x%08x, when %s",
                        is_receive ? "a receive" : "a notification", event->immediate,
                        step ? "this operation's was due" : "none was due");
        return;
    }
    if (event->length != step->operation.size) {
        workload_report(workload, VERDICT_COMPLETION, "notification length", link, step,
                        "its notification reports %" PRIu64 " bytes", event->length);
        return;
    }
    workload_observe(workload, FERRY_WORKLOAD_NOTIFIED, step, FERRY_OK);
    verify(workload, link, in->notified, "a later operation's notification came");
    verify(workload, link, ++in->notified, "its notification came");
    step->flags |= STEP_DONE;
    workload_target_progress(workload, link);
}

void workload_target_clear(struct ferry_workload *workload, struct link *link)
{
    struct target *in = &link->in;
    const struct lane *lane = &in->lane;

    if (in->retired == lane->drawn || link->muted)
        return;
    for (uint32_t index = in->retired; index != lane->drawn; index++) {
        const struct step *step = lane_step(lane, index);
        const bool filled = step->operation.op == FERRY_OP_READ && step->depth == 0;
        /* Its sender may have died before it could say that it had posted it. */
        const bool received = lane->messages && step->flags & STEP_DONE;

        /* What was never posted, or has been wiped already, is left for the sweep to judge. */
        if (uses_slot(step) && !(step->flags & STEP_UNTOUCHED) &&
            (index < in->posted || filled || received))
            workload_slot_wipe(lane, step, END_TARGET);
    }
    workload_sweep(workload, link, lane->area, lane_size(lane), "the peer's targets");
}
