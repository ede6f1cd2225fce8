/* The queue pair and shared receive queue of an id. */
#include <rdma/rdma_verbs.h>
#include <string.h>

#include "frontends/verbs/cm/id.h"

FERRY_EXPORT int rdma_init_qp_attr(struct rdma_cm_id *base, struct ibv_qp_attr *attr, int *mask)
{
    const struct cm_id *id = cm_id_of(base);
    const bool datagrams = base->qp_type == IBV_QPT_UD;
    const enum ibv_qp_state state = attr->qp_state;

    if (!id->device || state < IBV_QPS_INIT || state > IBV_QPS_RTS ||
        (state != IBV_QPS_INIT && !datagrams && !id->peer_known))
        return ferry_verbs_minus_one(EINVAL);
    *attr = (struct ibv_qp_attr){.qp_state = state, .port_num = FERRY_HCA_PORT};
    *mask = IBV_QP_STATE;
    if (state == IBV_QPS_INIT) {
        attr->qkey = RDMA_UDP_QKEY;
        attr->qp_access_flags =
            IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
        *mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | (datagrams ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    } else if (state == IBV_QPS_RTR && !datagrams) {
        attr->ah_attr = cm_address_vector(id);
        attr->path_mtu = id->path.mtu;
        attr->dest_qp_num = id->peer_qp_number;
        attr->rq_psn = id->peer_psn;
        attr->max_dest_rd_atomic = id->responder_resources;
        /* min_rnr_timer stays 0, which means 655 ms: that is what the kernel gives. */
        *mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    } else if (state == IBV_QPS_RTS) {
        attr->sq_psn = id->psn;
        attr->timeout = id->ack_timeout;
        attr->retry_cnt = id->retry_count;
        attr->rnr_retry = id->rnr_retry_count;
        attr->max_rd_atomic = id->initiator_depth;
        *mask |= IBV_QP_SQ_PSN;
        if (!datagrams)
            *mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    }
    return 0;
}

static int move_to(struct rdma_cm_id *id, enum ibv_qp_state state)
{
    struct ibv_qp_attr attr = {.qp_state = state};
    int mask;

    if (rdma_init_qp_attr(id, &attr, &mask))
        return -1;
    return ferry_verbs_minus_one(ibv_modify_qp(id->qp, &attr, mask));
}

int cm_qp_make_ready(struct cm_id *id)
{
    if (!id->base.qp)
        return 0;
    return move_to(&id->base, IBV_QPS_RTR) ? -1 : move_to(&id->base, IBV_QPS_RTS);
}

int cm_qp_fail(struct cm_id *id)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_ERR};

    return id->base.qp ? ferry_verbs_minus_one(ibv_modify_qp(id->base.qp, &attr, IBV_QP_STATE)) : 0;
}

/* Gives the id a queue of its own, unless the caller brought one. */
static bool provide_cq(struct rdma_cm_id *id, struct ibv_cq **given, uint32_t depth,
                       struct ibv_comp_channel **channel, struct ibv_cq **own)
{
    if (*given)
        return true;
    if (!*own && depth) {
        *channel = ibv_create_comp_channel(id->verbs);
        *own = *channel ? ibv_create_cq(id->verbs, (int)depth, id, *channel, 0) : NULL;
    }
    *given = *own;
    return *own || !depth;
}

static void drop_cq(struct ibv_comp_channel **channel, struct ibv_cq **own)
{
    if (*own)
        ibv_destroy_cq(*own);
    if (*channel)
        ibv_destroy_comp_channel(*channel);
    *own = NULL;
    *channel = NULL;
}

FERRY_EXPORT void rdma_destroy_qp(struct rdma_cm_id *id)
{
    const int errno_before = errno;

    if (id->qp)
        ibv_destroy_qp(id->qp);
    id->qp = NULL;
    drop_cq(&id->recv_cq_channel, &id->recv_cq);
    drop_cq(&id->send_cq_channel, &id->send_cq);
    errno = errno_before;
}

FERRY_EXPORT int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *init)
{
    if (!(init->comp_mask & IBV_QP_INIT_ATTR_PD) || !init->pd) {
        init->comp_mask |= IBV_QP_INIT_ATTR_PD;
        init->pd = id->pd;
    }
    if (id->qp || !id->verbs || init->pd->context != id->verbs)
        return ferry_verbs_minus_one(EINVAL);
    if (!init->srq)
        init->srq = id->srq;
    if (provide_cq(id, &init->send_cq, init->cap.max_send_wr, &id->send_cq_channel, &id->send_cq) &&
        provide_cq(id, &init->recv_cq, init->cap.max_recv_wr, &id->recv_cq_channel, &id->recv_cq))
        id->qp = ibv_create_qp_ex(id->verbs, init);
    if (!id->qp || move_to(id, IBV_QPS_INIT) ||
        (id->qp_type == IBV_QPT_UD && cm_qp_make_ready(cm_id_of(id)))) {
        rdma_destroy_qp(id);
        return -1;
    }
    id->pd = init->pd;
    return 0;
}

FERRY_EXPORT int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd,
                                struct ibv_qp_init_attr *init)
{
    struct ibv_qp_init_attr_ex extended = {.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd};
    const size_t shared = offsetof(struct ibv_qp_init_attr_ex, comp_mask);

    memcpy(&extended, init, shared);

    const int status = rdma_create_qp_ex(id, &extended);
    if (!status)
        memcpy(init, &extended, shared);
    return status;
}

FERRY_EXPORT int rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *init)
{
    if (!(init->comp_mask & IBV_SRQ_INIT_ATTR_PD) || !init->pd) {
        init->comp_mask |= IBV_SRQ_INIT_ATTR_PD;
        init->pd = id->pd;
    }
    if (id->srq || !id->verbs)
        return ferry_verbs_minus_one(EINVAL);
    id->srq = ibv_create_srq_ex(id->verbs, init);
    return id->srq ? 0 : -1;
}

FERRY_EXPORT int rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd,
                                 struct ibv_srq_init_attr *init)
{
    struct ibv_srq_init_attr_ex extended = {.srq_context = init->srq_context,
                                            .attr = init->attr,
                                            .comp_mask = IBV_SRQ_INIT_ATTR_PD,
                                            .pd = pd};
    const int status = rdma_create_srq_ex(id, &extended);

    init->attr = extended.attr;
    return status;
}

FERRY_EXPORT void rdma_destroy_srq(struct rdma_cm_id *id)
{
    ibv_destroy_srq(id->srq);
    id->srq = NULL;
}
