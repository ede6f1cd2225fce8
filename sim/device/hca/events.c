#include <errno.h>

#include "sim/device/hca/verbs.h"

struct hca_event {
    struct ferry_list link;
    const struct hca_object *object; /* May be NULL. */
    enum ferry_hca_event_kind kind;
};

const char *const ferry_hca_object_names[HCA_OBJECT_KINDS] = {
    [HCA_QP] = "queue pair",        [HCA_AH] = "address handle",
    [HCA_MR] = "memory region",     [HCA_SRQ] = "shared receive queue",
    [HCA_CQ] = "completion queue",  [HCA_CHANNEL] = "completion channel",
    [HCA_PD] = "protection domain",
};

void *ferry_hca_object_find(struct hca_verbs *verbs, uint32_t handle, enum hca_object_kind kind)
{
    struct hca_object *object = hca_object_at(verbs, handle);

    if (object && object->kind == kind)
        return object;
    ferry_sim_misuse(verbs->context.process, FERRY_HCA_RULE_STALE_HANDLE,
                     "named a%s %s that it has destroyed, or never made", kind == HCA_AH ? "n" : "",
                     ferry_hca_object_names[kind]);
    return NULL;
}

static void tell_readable(struct hca_verbs *verbs, const struct hca_events *events, bool readable)
{
    const struct hca_object *channel = events->channel;

    verbs->user->readable(verbs->user, channel ? channel->handle : 0, channel ? channel->cookie : 0,
                          readable);
}

static void event_add(struct hca_verbs *verbs, struct hca_events *events,
                      const struct hca_object *object, enum ferry_hca_event_kind kind)
{
    const bool was_empty = ferry_list_empty(&events->list);
    struct hca_event *event;

    if (verbs->context.hca->severed)
        return;
    event = ferry_sim_allocate(verbs->context.machine, sizeof(*event));
    event->object = object;
    event->kind = kind;
    ferry_list_append(&events->list, &event->link);
    if (was_empty)
        tell_readable(verbs, events, true);
}

static void event_remove(struct hca_verbs *verbs, struct hca_events *events,
                         struct hca_event *event)
{
    ferry_list_remove(&event->link);
    ferry_sim_free(verbs->context.machine, event, sizeof(*event));
    if (ferry_list_empty(&events->list))
        tell_readable(verbs, events, false);
}

int ferry_hca_event_get(struct hca_verbs *verbs, struct hca_events *events,
                        struct ferry_hca_call *call)
{
    struct hca_event *event = FERRY_CONTAINER(events->list.next, struct hca_event, link);

    if (ferry_list_empty(&events->list))
        return -EAGAIN;
    call->with.event = event->kind;
    call->handle = event->object ? event->object->handle : 0;
    call->cookie = event->object ? event->object->cookie : 0;
    event_remove(verbs, events, event);
    return 0;
}

void ferry_hca_events_forget(struct hca_verbs *verbs, struct hca_events *events,
                             const struct hca_object *object)
{
    FERRY_LIST_EACH(node, &events->list) {
        struct hca_event *event = FERRY_CONTAINER(node, struct hca_event, link);

        if (!object || event->object == object)
            event_remove(verbs, events, event);
    }
}

static void qp_event(struct hca_qp *qp, enum ferry_hca_event_kind kind)
{
    struct hca_verbs *verbs = hca_verbs_of(qp->context);

    event_add(verbs, &verbs->events, &FERRY_CONTAINER(qp, struct hca_verbs_qp, qp)->object, kind);
}

static void limit_reached(struct hca_receives *receives)
{
    struct hca_verbs_srq *srq = FERRY_CONTAINER(receives, struct hca_verbs_srq, receives);

    event_add(srq->verbs, &srq->verbs->events, &srq->object, FERRY_HCA_SRQ_LIMIT);
}

static void lost(struct ferry_hca_context *context)
{
    struct hca_verbs *verbs = hca_verbs_of(context);

    event_add(verbs, &verbs->events, NULL, FERRY_HCA_DEVICE_FATAL);
}

const struct hca_listener ferry_hca_verbs_listener = {qp_event, limit_reached, lost};

static void tell_pollable(struct hca_verbs_cq *cq, bool pollable)
{
    struct ferry_hca_user *user = cq->verbs->user;

    if (user->pollable)
        user->pollable(user, cq->object.handle, cq->object.cookie, pollable);
}

static void break_users(struct ferry_sim_timer *timer)
{
    static const enum ferry_hca_event_kind fatal = FERRY_HCA_QP_FATAL;
    struct hca_verbs_cq *cq = FERRY_CONTAINER(timer, struct hca_verbs_cq, timer);
    const struct hca_table *qps = &cq->verbs->context.hca->qps;

    for (uint32_t slot = 0; slot < qps->count; slot++) {
        struct hca_qp *qp = hca_table_find(qps, slot);

        if (qp && qp->state != FERRY_HCA_RESET &&
            (qp->send_cq == &cq->cq || qp->receive_cq == &cq->cq))
            ferry_hca_qp_break(qp, &fatal);
    }
}

static void overrun(struct hca_verbs_cq *cq)
{
    struct hca_verbs *verbs = cq->verbs;

    cq->overrun = true;
    event_add(verbs, &verbs->events, &cq->object, FERRY_HCA_CQ_ERROR);
    ferry_sim_timer_set(&verbs->context.machine->scheduler, &cq->timer, 0);
    ferry_sim_misuse(hca_blame(&verbs->context, cq->object.tag), FERRY_HCA_RULE_CQ_OVERRUN,
                     "let %u completions wait in a queue that holds %u", cq->count, cq->depth);
}

static void completion_added(struct hca_cq *base, struct hca_completion *completion)
{
    struct hca_verbs_cq *cq = hca_verbs_cq_of(base);
    struct ferry_hca_completion *entry = &completion->entry;

    if (completion->kind == HCA_WORK_DONE || completion->kind == HCA_DATAGRAM_SENT) {
        static const uint8_t opcodes[] = {FERRY_HCA_WRITTEN, FERRY_HCA_WRITTEN,  FERRY_HCA_SENT,
                                          FERRY_HCA_SENT,    FERRY_HCA_WAS_READ, FERRY_HCA_SWAPPED,
                                          FERRY_HCA_ADDED};

        *entry = (struct ferry_hca_completion){
            .id = entry->id,
            .opcode = opcodes[hca_request_of(completion->work)->send.opcode],
            .status = entry->status,
            .qp_number = entry->qp_number,
            .length = completion->work->copy.length};
        completion->solicited = false;
    } else {
        completion->work = NULL;
    }
    if (++cq->count == 1)
        tell_pollable(cq, true);
    if (cq->count > cq->depth && !cq->overrun)
        overrun(cq);
    if (cq->armed == HCA_ARMED || (cq->armed == HCA_ARMED_FOR_SOLICITED &&
                                   (completion->solicited || entry->status != FERRY_HCA_SUCCESS))) {
        cq->armed = HCA_UNARMED;
        if (cq->channel)
            event_add(cq->verbs, &cq->channel->events, &cq->object, FERRY_HCA_COMPLETION);
    }
}

void ferry_hca_cq_init(struct hca_verbs *verbs, struct hca_verbs_cq *cq)
{
    cq->verbs = verbs;
    cq->cq.added = completion_added;
    cq->timer.fire = break_users;
}

static void count_one_less(struct hca_verbs_cq *cq)
{
    if (--cq->count == 0 && !cq->overrun)
        tell_pollable(cq, false);
}

struct hca_completion *ferry_hca_cq_pop(struct hca_verbs_cq *cq)
{
    struct hca_completion *completion = cq->cq.first;

    cq->cq.first = completion->next;
    count_one_less(cq);
    return completion;
}

static void detach(struct hca_verbs *verbs, struct hca_qp *qp, struct hca_cq *cq)
{
    const bool purge = hca_has(verbs->context.hca, FERRY_HCA_RESET_PURGES);
    struct hca_completion **link = &cq->first;

    while (*link) {
        struct hca_completion *completion = *link;

        if (completion->qp == qp) {
            completion->qp = NULL;
            qp->receives->taken -= !completion->work;
            if (purge) {
                verbs->lost_receives += !completion->work && qp->receives->shared;
                *link = completion->next;
                ferry_sim_stock_give(&qp->machine->completions, completion);
                count_one_less(hca_verbs_cq_of(cq));
                continue;
            }
        }
        cq->last = completion;
        link = &completion->next;
    }
}

void ferry_hca_completions_detach(struct hca_verbs *verbs, struct hca_qp *qp)
{
    verbs->lost_receives += qp->receiving && qp->receives->shared;
    detach(verbs, qp, qp->send_cq);
    if (qp->receive_cq != qp->send_cq)
        detach(verbs, qp, qp->receive_cq);
}
