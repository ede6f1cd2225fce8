/* Reports what has been noted, and prepares for sleep. */

#include "backends/ofi/objects.h"
#include "core/api/fabric_events.h"
#include "os/clock.h"
#include "util/bytes.h"

enum {
    POLLS_PER_LOOK = 8,
    POLLS_UNTIL_UNWATCHED = 32,
    ARM_TRIES = 3,
};

static void report_if_due(const struct ofi_qp *qp, bool *due, enum ferry_fabric_event_kind kind,
                          struct ferry_fabric_events *output)
{
    if (*due && ferry_events_have_room(output)) {
        *due = false;
        ferry_events_add(output, kind, qp->base.number);
    }
}

static void report_work(struct ofi_qp *qp, struct ferry_fabric_events *output)
{
    while (qp->reported != qp->posted && ferry_events_have_room(output)) {
        const struct ofi_work *work = &qp->sends[qp->reported & qp->send_mask];
        const bool good = work->succeeded && !qp->flushing;

        if (!good && qp->state != OFI_QP_SEVERED)
            return;
        if (!good || work->signalled) {
            struct ferry_fabric_event *event =
                ferry_events_add(output, FERRY_FABRIC_WORK_DONE, qp->base.number);

            event->id = work->id;
            if (!good)
                event->status = qp->flushing ? FERRY_FABRIC_FLUSHED : qp->failure;
            qp->flushing = !good;
        }
        qp->reported++;
        qp->domain->sends--;
    }
}

static void report_immediates(struct ofi_fabric *fabric, struct ofi_qp *qp,
                              struct ferry_fabric_events *output)
{
    while (qp->immediates_reported != qp->immediates_arrived && fabric->receives > 0 &&
           ferry_events_have_room(output)) {
        ferry_events_add(output, FERRY_FABRIC_IMMEDIATE, qp->base.number)->immediate =
            qp->immediates[qp->immediates_reported++ & (qp->immediate_capacity - 1)];
        fabric->receives--;
        if (qp->receives && qp->endpoint && ferry_ofi_post_endpoint_receive(qp) != 0)
            ferry_ofi_qp_mark_failed(qp, FERRY_FABRIC_FAILED);
    }
}

/* A queue pair that filled the output goes to the back, so that none starves the others. */
static void report_qp(struct ofi_fabric *fabric, struct ofi_qp *qp,
                      struct ferry_fabric_events *output)
{
    report_if_due(qp, &qp->connected_due, FERRY_FABRIC_QP_CONNECTED, output);
    if (qp->failed) {
        const bool due = qp->drained_due;

        report_if_due(qp, &qp->drained_due, FERRY_FABRIC_QP_DRAINED, output);
        if (due && qp->drained_due)
            ofi_qp_wake(qp);
        return;
    }
    report_immediates(fabric, qp, output);
    report_work(qp, output);
    if (qp->broken_due && !qp->broken_given && qp->state == OFI_QP_SEVERED &&
        ferry_events_have_room(output)) {
        qp->broken_given = true;
        ferry_events_add(output, FERRY_FABRIC_QP_BROKEN, qp->base.number);
    }
    if (!ferry_events_have_room(output))
        ofi_qp_wake(qp);
    else if (qp->immediates_reported != qp->immediates_arrived)
        ferry_list_append(&fabric->starved, &qp->report_link);
}

static void report_datagrams(struct ofi_datagram_queue *queue, enum ferry_fabric_event_kind kind,
                             struct ferry_fabric_events *output)
{
    while (queue->reported != queue->done && ferry_events_have_room(output)) {
        const struct ofi_datagram_slot *slot = &queue->slots[queue->reported++ & queue->mask];
        struct ferry_fabric_event *event = ferry_events_add(output, kind, 0);

        event->id = slot->id;
        event->status = slot->status;
        event->length = slot->length;
    }
}

static bool is_watched(const struct ofi_domain *domain)
{
    return domain->busy_polls < POLLS_UNTIL_UNWATCHED;
}

/* The kernel tells every set that watches a socket of each packet, whether or not anybody sleeps.
 */
static void poll_busy_domain(struct ofi_domain *domain)
{
    if (is_watched(domain) && ++domain->busy_polls == POLLS_UNTIL_UNWATCHED)
        ferry_wait_set_remove(&domain->fabric->waits, domain->descriptor);
    ferry_ofi_read_completions(domain, OFI_READ_QUICKLY);
}

static void gather(struct ofi_fabric *fabric)
{
    if (fabric->delay.held)
        ferry_ofi_delay_expire(&fabric->delay, ferry_clock_ns());
    /* While a domain is busy, most polls spend their one system call on it. */
    if (ferry_list_empty(&fabric->busy_domains) || ++fabric->polls % POLLS_PER_LOOK == 0 ||
        ferry_wait_set_ticked(&fabric->waits))
        ferry_wait_set_dispatch(&fabric->waits);
    FERRY_LIST_EACH(link, &fabric->busy_domains)
        poll_busy_domain(FERRY_CONTAINER(link, struct ofi_domain, busy_link));
    while (!ferry_list_empty(&fabric->marked_failed)) {
        struct ofi_qp *qp = FERRY_CONTAINER(fabric->marked_failed.next, struct ofi_qp, failed_node);

        ferry_ofi_read_completions(qp->domain, OFI_READ_TO_THE_END);
        ferry_ofi_qp_sever(qp);
    }
}

uint32_t ferry_ofi_poll(struct ferry_fabric *base, struct ferry_fabric_event *events,
                        uint32_t capacity)
{
    struct ofi_fabric *fabric = ofi_fabric_of(base);
    struct ferry_fabric_events output = {events, 0, capacity};

    ferry_ofi_delay_lock(&fabric->delay);
    gather(fabric);
    ferry_ofi_delay_unlock(&fabric->delay);
    report_datagrams(&fabric->datagrams.sends, FERRY_FABRIC_DATAGRAM_SENT, &output);
    report_datagrams(&fabric->datagrams.receives, FERRY_FABRIC_DATAGRAM_RECEIVED, &output);
    while (ferry_events_have_room(&output) && !ferry_list_empty(&fabric->ready))
        report_qp(fabric,
                  FERRY_CONTAINER(ferry_list_pop(&fabric->ready), struct ofi_qp, report_link),
                  &output);
    return output.count;
}

int ferry_ofi_post_receives(struct ferry_fabric *base, uint32_t count)
{
    struct ofi_fabric *fabric = ofi_fabric_of(base);
    const uint32_t taken = ferry_min32(count, fabric->receives_max - fabric->receives);

    fabric->receives += taken;
    while (!ferry_list_empty(&fabric->starved)) {
        ferry_list_append(&fabric->ready, ferry_list_pop(&fabric->starved));
        ferry_wait_set_raise(&fabric->waits);
    }
    return (int)taken;
}

/* Returns whether the domain's descriptor now covers all that can happen in it. */
static bool quieten(struct ofi_domain *domain)
{
    struct fid *queue = &domain->cq->fid;

    if (!is_watched(domain) &&
        ferry_wait_set_add(&domain->fabric->waits, domain->descriptor, &domain->source) < 0)
        return false;
    domain->busy_polls = 0;
    for (int tries = 0; tries < ARM_TRIES; tries++) {
        if (fi_trywait(domain->fabric->fabric, &queue, 1) == 0)
            return true;
        ferry_ofi_read_completions(domain, OFI_READ_TO_THE_END);
    }
    return false;
}

void ferry_ofi_arm(struct ferry_fabric *base)
{
    struct ofi_fabric *fabric = ofi_fabric_of(base);

    ferry_ofi_delay_end(&fabric->delay);
    fabric->waits.armed = false;
    ferry_wait_set_dispatch(&fabric->waits);
    FERRY_LIST_EACH(link, &fabric->busy_domains)
        if (quieten(FERRY_CONTAINER(link, struct ofi_domain, busy_link)))
            ferry_list_remove(link);
    ferry_wait_set_arm(&fabric->waits);
    if (!ferry_list_empty(&fabric->busy_domains))
        ferry_wait_set_raise(&fabric->waits);
}
