#include <string.h>

#include "sim/device/hca/objects.h"

static size_t size_of(const struct ferry_hca_receive *posted)
{
    return sizeof(struct hca_receive) + posted->piece_count * sizeof(struct ferry_hca_piece);
}

void ferry_hca_receive_free(struct ferry_sim_machine *machine, struct hca_receive *receive)
{
    ferry_sim_free(machine, receive, size_of(&receive->posted));
}

void ferry_hca_receive_add(struct ferry_sim_machine *machine, struct hca_receives *receives,
                           const struct ferry_hca_receive *posted,
                           const struct ferry_hca_piece *pieces)
{
    struct hca_receive *last = receives->first ? receives->last : NULL;
    struct hca_receive *receive;

    receives->posted++;
    receives->taken++;
    if (last && !posted->piece_count && !last->posted.piece_count &&
        last->posted.id == posted->id && last->posted.tag == posted->tag) {
        last->copies++;
        return;
    }
    receive = ferry_sim_allocate(machine, size_of(posted));
    receive->posted = *posted;
    receive->copies = 1;
    if (posted->piece_count)
        memcpy(receive->pieces, pieces, posted->piece_count * sizeof(*pieces));
    *(last ? &last->next : &receives->first) = receive;
    receives->last = receive;
}

void ferry_hca_receive_take(struct hca_qp *qp)
{
    struct hca_receives *receives = qp->receives;
    struct hca_receive *receive = receives->first;

    if (receive->copies > 1) {
        receive->copies--;
        qp->receiving = ferry_sim_allocate(qp->machine, sizeof(*receive));
        qp->receiving->posted = receive->posted;
    } else {
        receives->first = receive->next;
        qp->receiving = receive;
    }
    if (--receives->posted < receives->limit) {
        receives->limit = 0;
        qp->context->listener->limit_reached(receives);
    }
}

struct hca_completion *ferry_hca_receive_end(struct hca_qp *qp, enum ferry_hca_status status)
{
    struct hca_completion *completion =
        hca_completion_new(qp, qp->datagrams ? HCA_DATAGRAM_RECEIVED : HCA_RECEIVE_DONE, status);
    const struct ferry_hca_completion entry = {.id = qp->receiving->posted.id,
                                               .opcode = FERRY_HCA_RECEIVED,
                                               .status = status,
                                               .qp_number = qp->number};

    completion->entry = entry;
    completion->solicited = false;
    ferry_hca_receive_free(qp->machine, qp->receiving);
    qp->receiving = NULL;
    return completion;
}

void ferry_hca_receives_clear(struct ferry_sim_machine *machine, struct hca_receives *receives)
{
    while (receives->first) {
        struct hca_receive *receive = receives->first;

        receives->first = receive->next;
        ferry_hca_receive_free(machine, receive);
    }
    receives->posted = 0;
    receives->taken = 0;
}
