/* Making, changing and destroying objects. */
#include <errno.h>
#include <string.h>

#include "sim/ibv/internal.h"

static size_t with_spare(struct ibv_context *context, size_t size)
{
    return size + ibv_transport_of(context)->spare;
}

/* The zeroed struct for what `call` makes, or NULL with errno set. */
static void *create(struct ibv_context *context, size_t size, struct ferry_hca_call *call)
{
    struct ferry_allocator *allocator = ibv_transport_of(context)->allocator;
    void *object = ferry_allocate_array(allocator, 1, size);
    int error = ENOMEM;

    call->cookie = (uintptr_t)object;
    if (object && (error = ferry_ibv_call(context, call)) == 0)
        return object;
    ferry_release_array(allocator, object, 1, size);
    errno = error;
    return NULL;
}

static int destroy(struct ibv_context *context, uint32_t handle, void *object, size_t size)
{
    struct ferry_hca_call call = {.verb = FERRY_HCA_DESTROY, .handle = handle};
    const int error = ferry_ibv_call(context, &call);

    if (!error)
        ferry_release_array(ibv_transport_of(context)->allocator, object, 1, size);
    return error;
}

struct ibv_pd *ferry_ibv_alloc_pd(struct ibv_context *context)
{
    struct ferry_hca_call call = {.verb = FERRY_HCA_CREATE_PD};
    struct ibv_pd *pd = create(context, sizeof(*pd), &call);

    if (pd)
        *pd = (struct ibv_pd){context, call.handle};
    return pd;
}

int ferry_ibv_dealloc_pd(struct ibv_pd *pd)
{
    return destroy(pd->context, pd->handle, pd, sizeof(*pd));
}

struct ibv_mr *ferry_ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
                                unsigned access)
{
    struct ferry_hca_call call = {.verb = FERRY_HCA_CREATE_MR, .handle = pd->handle};
    struct ferry_hca_registration *registration = &call.with.registration;
    struct ibv_mr *mr;

    *registration = (struct ferry_hca_registration){(uintptr_t)address, length, iova, access, 0, 0};
    mr = create(pd->context, sizeof(*mr), &call);
    if (mr)
        *mr = (struct ibv_mr){pd->context,
                              pd,
                              address,
                              length,
                              call.handle,
                              registration->local_key,
                              registration->remote_key};
    return mr;
}

int ferry_ibv_dereg_mr(struct ibv_mr *mr)
{
    return destroy(mr->context, mr->handle, mr, sizeof(*mr));
}

static struct ferry_hca_path path_of(const struct ibv_ah_attr *path)
{
    struct ferry_hca_path converted = {.dlid = path->dlid,
                                       .sl = path->sl,
                                       .is_global = path->is_global,
                                       .port_num = path->port_num};

    if (path->is_global) {
        memcpy(converted.dgid, path->grh.dgid.raw, sizeof(converted.dgid));
        converted.flow_label = path->grh.flow_label;
        converted.sgid_index = path->grh.sgid_index;
        converted.hop_limit = path->grh.hop_limit;
        converted.traffic_class = path->grh.traffic_class;
    }
    return converted;
}

struct ibv_ah *ferry_ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *path)
{
    struct ferry_hca_call call = {.verb = FERRY_HCA_CREATE_AH, .handle = pd->handle};
    struct ibv_ah *ah;

    call.with.path = path_of(path);
    ah = create(pd->context, sizeof(*ah), &call);
    if (ah)
        *ah = (struct ibv_ah){pd->context, pd, call.handle};
    return ah;
}

int ferry_ibv_destroy_ah(struct ibv_ah *ah)
{
    return destroy(ah->context, ah->handle, ah, sizeof(*ah));
}

struct ibv_comp_channel *ferry_ibv_create_comp_channel(struct ibv_context *context)
{
    struct ferry_hca_call call = {.verb = FERRY_HCA_CREATE_CHANNEL};
    struct ferry_ibv_channel *channel =
        create(context, with_spare(context, sizeof(*channel)), &call);

    if (!channel)
        return NULL;
    channel->verbs.context = context;
    channel->verbs.fd = -1;
    channel->handle = call.handle;
    return &channel->verbs;
}

int ferry_ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    return destroy(channel->context, ibv_channel_handle(channel), channel,
                   with_spare(channel->context, sizeof(struct ferry_ibv_channel)));
}

struct ibv_cq *ferry_ibv_create_cq(struct ibv_context *context, int depth, void *cq_context,
                                   struct ibv_comp_channel *channel, int vector)
{
    struct ferry_hca_call call = {.verb = FERRY_HCA_CREATE_CQ,
                                  .handle = ibv_channel_handle(channel)};
    struct ibv_cq *cq;

    /* A depth of 0 gets the EINVAL that a bad vector should. */
    call.with.queue.depth = vector >= 0 && vector < context->num_comp_vectors ? (uint32_t)depth : 0;
    cq = create(context, with_spare(context, sizeof(*cq)), &call);
    if (!cq)
        return NULL;
    cq->context = context;
    cq->channel = channel;
    cq->cq_context = cq_context;
    cq->handle = call.handle;
    cq->cqe = (int)call.with.queue.depth;
    return cq;
}

int ferry_ibv_resize_cq(struct ibv_cq *cq, int depth)
{
    struct ferry_hca_call call = {.verb = FERRY_HCA_RESIZE_CQ, .handle = cq->handle};
    int error;

    call.with.queue.depth = (uint32_t)depth;
    error = ferry_ibv_call(cq->context, &call);
    if (!error)
        cq->cqe = (int)call.with.queue.depth;
    return error;
}

int ferry_ibv_destroy_cq(struct ibv_cq *cq)
{
    return destroy(cq->context, cq->handle, cq, with_spare(cq->context, sizeof(*cq)));
}

struct ibv_srq *ferry_ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *setup)
{
    struct ferry_hca_call call = {.verb = FERRY_HCA_CREATE_SRQ, .handle = pd->handle};
    struct ibv_srq *srq;

    call.with.queue = (struct ferry_hca_queue){setup->attr.max_wr, setup->attr.max_sge, 0};
    srq = create(pd->context, with_spare(pd->context, sizeof(*srq)), &call);
    if (!srq)
        return NULL;
    srq->context = pd->context;
    srq->srq_context = setup->srq_context;
    srq->pd = pd;
    srq->handle = call.handle;
    setup->attr.max_wr = call.with.queue.depth;
    setup->attr.max_sge = call.with.queue.max_sge;
    return srq;
}

int ferry_ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attributes, int mask)
{
    struct ferry_hca_call call = {.verb = FERRY_HCA_ARM_SRQ, .handle = srq->handle};

    if (mask & ~IBV_SRQ_LIMIT) /* It cannot be resized. */
        return errno = EINVAL;
    call.with.queue.limit = attributes->srq_limit;
    return mask ? ferry_ibv_call(srq->context, &call) : 0;
}

int ferry_ibv_destroy_srq(struct ibv_srq *srq)
{
    return destroy(srq->context, srq->handle, srq, with_spare(srq->context, sizeof(*srq)));
}

struct ibv_qp *ferry_ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *setup)
{
    struct ferry_hca_call call = {.verb = FERRY_HCA_CREATE_QP, .handle = pd->handle};
    struct ibv_qp *qp;

    call.with.qp.setup = (struct ferry_hca_qp_setup){
        .type = setup->qp_type,
        .send_cq = setup->send_cq ? setup->send_cq->handle : 0,
        .receive_cq = setup->recv_cq ? setup->recv_cq->handle : 0,
        .srq = setup->srq ? setup->srq->handle : 0,
        .max_send_wr = setup->cap.max_send_wr,
        .max_recv_wr = setup->cap.max_recv_wr,
        .max_send_sge = setup->cap.max_send_sge,
        .max_recv_sge = setup->cap.max_recv_sge,
        .max_inline_data = setup->cap.max_inline_data,
        .signal_all = setup->sq_sig_all != 0,
    };
    qp = create(pd->context, with_spare(pd->context, sizeof(*qp)), &call);
    if (!qp)
        return NULL;
    qp->context = pd->context;
    qp->qp_context = setup->qp_context;
    qp->pd = pd;
    qp->send_cq = setup->send_cq;
    qp->recv_cq = setup->recv_cq;
    qp->srq = setup->srq;
    qp->handle = call.handle;
    qp->qp_num = call.with.qp.setup.number;
    qp->state = IBV_QPS_RESET;
    qp->qp_type = setup->qp_type;
    setup->cap = ibv_capacities_of(&call.with.qp.setup);
    return qp;
}

int ferry_ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask)
{
    struct ferry_hca_call call = {.verb = FERRY_HCA_MODIFY_QP, .handle = qp->handle};
    int error;

    call.with.qp.attributes = (struct ferry_hca_qp_attributes){
        .mask = (uint32_t)mask,
        .qp_state = attributes->qp_state,
        .cur_qp_state = attributes->cur_qp_state,
        .path_mtu = attributes->path_mtu,
        .qkey = attributes->qkey,
        .rq_psn = attributes->rq_psn,
        .sq_psn = attributes->sq_psn,
        .dest_qp_num = attributes->dest_qp_num,
        .qp_access_flags = (uint32_t)attributes->qp_access_flags,
        .pkey_index = attributes->pkey_index,
        .max_rd_atomic = attributes->max_rd_atomic,
        .max_dest_rd_atomic = attributes->max_dest_rd_atomic,
        .min_rnr_timer = attributes->min_rnr_timer,
        .port_num = attributes->port_num,
        .timeout = attributes->timeout,
        .retry_cnt = attributes->retry_cnt,
        .rnr_retry = attributes->rnr_retry,
    };
    if (mask & IBV_QP_AV)
        call.with.qp.attributes.path = path_of(&attributes->ah_attr);
    error = ferry_ibv_call(qp->context, &call);
    if (!error && (mask & IBV_QP_STATE))
        qp->state = attributes->qp_state;
    return error;
}

int ferry_ibv_destroy_qp(struct ibv_qp *qp)
{
    return destroy(qp->context, qp->handle, qp, with_spare(qp->context, sizeof(*qp)));
}
