/* Putting work on a reliable connection: its decision, and its place on the link. Inline, because
 * plain work is most of what a simulated cluster does. */
#ifndef FERRY_SIM_DEVICE_HCA_POST_H
#define FERRY_SIM_DEVICE_HCA_POST_H

#include "sim/device/hca/objects.h"
#include "util/bytes.h"

enum {
    HCA_PACKET_OVERHEAD = 32 /* Bytes of headers on the link, for each work request. */
};

/* Draws its decision, and sets what `odd` covers. False if it is refused. */
bool ferry_hca_work_decide(struct hca_qp *qp, struct hca_work *work, uint32_t *late);

/* When the bytes would be in place, if nothing departed from the nominal course. */
static inline uint64_t hca_book(struct hca_qp *qp, const struct ferry_sim_copy *copy)
{
    const bool read = copy->kind == FERRY_SIM_COPY_READ;
    struct ferry_sim_port *source = read ? qp->peer_port : qp->port;
    struct ferry_sim_port *sink = read ? qp->port : qp->peer_port;
    const uint64_t latency_ns = qp->port->latency_ns;
    const uint32_t length = copy->length + HCA_PACKET_OVERHEAD;
    uint64_t start_ns = copy->posted_ns;

    if (read) {
        start_ns += latency_ns;
        if (qp->reads_left_in_turn-- == 0) {
            qp->reads_left_in_turn = qp->reads - 1U;
            qp->turn_ns = ferry_max64(start_ns, qp->turn_ns + 2 * latency_ns);
        }
        start_ns = ferry_max64(start_ns, qp->turn_ns);
    } else if (copy->immediate && length <= qp->mtu) {
        /* An adapter interleaves packets, so a lone one does not wait for all the bulk data. */
        ferry_sim_wire_book(&source->out, start_ns, length);
        return start_ns + latency_ns;
    }
    return ferry_max64(ferry_sim_wire_book(&source->out, start_ns, length),
                       ferry_sim_wire_book(&sink->in, start_ns, length)) +
           latency_ns;
}

/* The caller counts it in `taken`. */
static inline void hca_enqueue(struct hca_qp *qp, struct hca_work *work)
{
    work->next = NULL;
    if (qp->oldest)
        qp->newest->next = work;
    else
        qp->oldest = work;
    qp->newest = work;
    if (!qp->to_run) {
        qp->to_run = work;
        if (!qp->to_report)
            qp->to_report = work;
    }
}

/* Books and queues work that has its decision, and tells the watcher of its local bytes. */
static inline void hca_work_accept(struct hca_qp *qp, struct hca_work *work, uint32_t late)
{
    const struct ferry_sim_copy *copy = &work->copy;
    const bool read = hca_work_is_read(work);

    work->due_ns = hca_book(qp, copy) + late;
    hca_enqueue(qp, work);
    if (copy->local.area)
        qp->machine->watcher.begin(copy->local.area, copy->local.bytes, copy->length, copy->kind,
                                   read);
    if (read && ++qp->reads_pending > qp->context->read_limit)
        hca_qp_tell(qp, FERRY_SIM_TOO_MANY_READS, ferry_hca_counterpart(qp));
}

/* After a post to a queue pair that is ready to send, and had nothing to run. An early piece moves,
 * and an overtaken read steps aside, as soon as the work is first in line. */
static inline void hca_qp_kick(struct hca_qp *qp)
{
    const struct hca_work *work = qp->to_run;
    const bool at_once =
        work->odd && !work->tried && (work->pieces.early_length || work->overtaken);

    ferry_sim_timer_hasten(&qp->machine->scheduler, &qp->timer, at_once ? 0 : work->due_ns);
}

#endif
