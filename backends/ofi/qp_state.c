/* Notes what has become of a queue pair, for the next poll to act on and report. */
#include "backends/ofi/objects.h"

void ferry_ofi_qp_announce(struct ofi_qp *qp)
{
    if (qp->announced)
        return;
    qp->announced = true;
    qp->connected_due = true;
    ofi_qp_notify(qp);
}

void ferry_ofi_qp_report_broken(struct ofi_qp *qp)
{
    qp->broken_due = true;
    qp->looks_until_broken = 0;
    ofi_qp_notify(qp);
}

void ferry_ofi_qp_mark_failed(struct ofi_qp *qp, enum ferry_fabric_status failure)
{
    if (qp->state == OFI_QP_SEVERED)
        return;
    /* The cause and the mere loss of the connection come on different queues, in either order. */
    if (qp->failure == FERRY_FABRIC_UNREACHABLE)
        qp->failure = failure;
    ferry_list_append(&qp->domain->fabric->marked_failed, &qp->failed_node);
    ferry_wait_set_raise(&qp->domain->fabric->waits);
}
