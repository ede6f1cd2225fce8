/* Queue pairs and shared receive queues. */
#include <stdlib.h>

#include "frontends/verbs/context.h"

static const uint64_t supported_operations =
    IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_SEND |
    IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
    IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;

FERRY_EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
    dropin_enter(__func__);
    return ferry_ibv_create_srq(pd, init);
}

FERRY_EXPORT int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
{
    dropin_enter(__func__);
    return ferry_ibv_modify_srq(srq, attr, mask);
}

FERRY_EXPORT int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr)
{
    dropin_enter(__func__);
    return ferry_ibv_query_srq(srq, attr);
}

FERRY_EXPORT int ibv_destroy_srq(struct ibv_srq *srq)
{
    dropin_enter(__func__);
    dropin_events_hold(&srq->events_completed, NULL);

    const int status = ferry_ibv_destroy_srq(srq);
    dropin_events_release();
    return status;
}

FERRY_EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
    if (init->qp_type != IBV_QPT_RC && init->qp_type != IBV_QPT_UD) {
        ferry_verbs_unsupported(__func__, "a type other than RC and UD");
        return NULL;
    }
    dropin_enter(__func__);
    return ferry_ibv_create_qp(pd, init);
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *init)
{
    const bool extended = init->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    const uint32_t known =
        IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS | IBV_QP_INIT_ATTR_CREATE_FLAGS;

    if ((init->comp_mask & ~known) ||
        ((init->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) && init->create_flags) ||
        (extended && (init->send_ops_flags & ~supported_operations))) {
        ferry_verbs_unsupported("ibv_create_qp_ex",
                                "more than a domain and the classic operations");
        return NULL;
    }
    if (!(init->comp_mask & IBV_QP_INIT_ATTR_PD) || !init->pd || init->pd->context != context) {
        errno = EINVAL;
        return NULL;
    }

    /* The extended struct begins with the plain one. */
    struct ibv_qp *qp = ibv_create_qp(init->pd, (struct ibv_qp_init_attr *)init);
    if (qp && extended)
        dropin_batch_init((struct dropin_qp *)qp);
    return qp;
}

FERRY_EXPORT struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *base)
{
    struct dropin_qp *qp = (struct dropin_qp *)base;

    return qp->extended ? &qp->ex : NULL;
}

FERRY_EXPORT int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
    dropin_enter(__func__);
    return ferry_ibv_modify_qp(qp, attr, mask);
}

FERRY_EXPORT int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
                              struct ibv_qp_init_attr *init)
{
    dropin_enter(__func__);
    return ferry_ibv_query_qp(qp, attr, mask, init);
}

/* No order is promised, so that a program which asks does not poll on data. */
FERRY_EXPORT int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode opcode,
                                            uint32_t flags)
{
    (void)qp;
    (void)opcode;
    (void)flags;
    return 0;
}

FERRY_EXPORT int ibv_destroy_qp(struct ibv_qp *qp)
{
    struct dropin_request *requests = ((struct dropin_qp *)qp)->batch.requests;

    dropin_enter(__func__);
    dropin_events_hold(&qp->events_completed, NULL);

    const int status = ferry_ibv_destroy_qp(qp);
    dropin_events_release();
    if (!status)
        free(requests);
    return status;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **refused)
{
    dropin_enter("ibv_post_send");
    return ferry_ibv_post_send(qp, wr, refused);
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused)
{
    dropin_enter("ibv_post_recv");
    return ferry_ibv_post_recv(qp, wr, refused);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused)
{
    dropin_enter("ibv_post_srq_recv");
    return ferry_ibv_post_srq_recv(srq, wr, refused);
}

void dropin_queue_pair_operations(struct verbs_context *verbs)
{
    verbs->context.ops.post_send = post_send;
    verbs->context.ops.post_recv = post_recv;
    verbs->context.ops.post_srq_recv = post_srq_recv;
    verbs->create_qp_ex = create_qp_ex;
}
