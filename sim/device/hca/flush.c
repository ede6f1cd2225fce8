#include "sim/device/hca/objects.h"

enum {
    FLUSH_NS = 5000
};

void ferry_hca_qp_unlink(struct hca_qp *qp)
{
    if (qp->peer)
        qp->peer->source = NULL;
    if (qp->source)
        qp->source->peer = NULL;
    qp->peer = NULL;
    qp->source = NULL;
}

void ferry_hca_work_flush(struct hca_qp *qp, bool report)
{
    for (struct hca_work *work = qp->to_report; work; work = work->next) {
        if (qp->datagrams && hca_request_of(work)->packet) {
            ferry_sim_stock_give(&qp->machine->packets, hca_request_of(work)->packet);
            hca_request_of(work)->packet = NULL;
            hca_qp_tell(qp, FERRY_SIM_DATAGRAM_DROPPED, NULL);
        }
        if (!work->over)
            hca_work_finish(qp, work, FERRY_HCA_FLUSHED);
        work->status = FERRY_HCA_FLUSHED;
        if (report)
            hca_work_report(qp, work, qp->datagrams ? HCA_DATAGRAM_SENT : HCA_WORK_DONE);
    }
    qp->to_report = NULL;
    qp->overtaken = NULL;
    qp->to_run = NULL;
    ferry_sim_timer_cancel(&qp->machine->scheduler, &qp->timer);
}

static void flush_all(struct hca_qp *qp)
{
    ferry_hca_work_flush(qp, true);
    while (qp->receiving || (!qp->receives->shared && qp->receives->first)) {
        if (!qp->receiving)
            ferry_hca_receive_take(qp);
        hca_cq_add(qp->receive_cq, ferry_hca_receive_end(qp, FERRY_HCA_FLUSHED));
    }
}

static void settle(struct ferry_sim_timer *timer)
{
    struct hca_qp *qp = FERRY_CONTAINER(timer, struct hca_qp, timer);

    flush_all(qp);
    if (qp->receives->shared && !hca_has(qp->context->hca, FERRY_HCA_NO_LAST_RECEIVE))
        qp->context->listener->qp_event(qp, FERRY_HCA_LAST_RECEIVE);
}

void ferry_hca_qp_flush(struct hca_qp *qp)
{
    if (!ferry_sim_timer_pending(&qp->timer))
        flush_all(qp);
}

static bool message_is_under_way(const struct hca_qp *sender)
{
    for (struct hca_work *work = sender->to_run; work; work = work->next) {
        const uint32_t opcode = hca_request_of(work)->send.opcode;

        if (opcode >= FERRY_HCA_WRITE_IMMEDIATE && opcode <= FERRY_HCA_SEND_IMMEDIATE)
            return true;
    }
    return false;
}

void ferry_hca_qp_break(struct hca_qp *qp, const enum ferry_hca_event_kind *event)
{
    const bool late = hca_has(qp->context->hca, FERRY_HCA_FLUSHES_LATE);
    const uint64_t due_ns = ferry_sim_now(qp->machine) + FLUSH_NS;

    if (qp->state == FERRY_HCA_ERROR)
        return;
    qp->state = FERRY_HCA_ERROR;
    if (late && !qp->receiving && qp->receives->posted && qp->source &&
        message_is_under_way(qp->source))
        ferry_hca_receive_take(qp);
    ferry_hca_qp_unlink(qp);
    if (event)
        qp->context->listener->qp_event(qp, *event);
    qp->timer.fire = settle;
    if (late)
        ferry_sim_timer_set(&qp->machine->scheduler, &qp->timer,
                            due_ns + ferry_sim_lateness(&qp->entity, FERRY_SIM_DO_DRAIN,
                                                        qp->context->process, due_ns));
    else
        settle(&qp->timer);
}

uint32_t ferry_hca_retire(struct hca_qp *qp, const struct hca_work *last)
{
    uint32_t count = 0;
    bool done = false;

    if (qp->plain)
        return hca_retire_plain(qp, last);
    for (; qp->oldest && !done; count++) {
        struct hca_request *request = hca_request_of(qp->oldest);

        done = qp->oldest == last;
        qp->oldest = qp->oldest->next;
        ferry_sim_free(qp->machine, request, hca_request_size(&request->send));
    }
    qp->taken -= count;
    return count;
}

void ferry_hca_qp_reset(struct hca_qp *qp)
{
    ferry_hca_qp_unlink(qp);
    ferry_hca_work_flush(qp, false);
    ferry_hca_retire(qp, NULL);
    if (qp->receiving) {
        ferry_hca_receive_free(qp->machine, qp->receiving);
        qp->receiving = NULL;
        qp->receives->taken--;
    }
    if (!qp->receives->shared)
        ferry_hca_receives_clear(qp->machine, qp->receives);
    qp->state = FERRY_HCA_RESET;
    qp->route.address = HCA_NOWHERE;
}
