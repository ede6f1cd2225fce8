/* What a device, a port or a queue says of itself. */
#include <arpa/inet.h>
#include <endian.h>
#include <errno.h>
#include <string.h>

#include "sim/ibv/internal.h"

#define SAME(ours, theirs) ((int)FERRY_HCA_##ours == (int)IBV_##theirs)

/* The last of each run of constants, since the adapter's are passed on as they are. */
typedef char constants_agree
    [SAME(REMOTE_ATOMIC, ACCESS_REMOTE_ATOMIC) && SAME(RC, QPT_RC) && SAME(UD, QPT_UD) &&
             SAME(ERROR, QPS_ERR) && SAME(QP_DEST_QPN, QP_DEST_QPN) &&
             SAME(QP_PATH_MIG_STATE, QP_PATH_MIG_STATE) &&
             SAME(FETCH_ADD, WR_ATOMIC_FETCH_AND_ADD) && SAME(INLINE, SEND_INLINE) &&
             SAME(FLUSHED, WC_WR_FLUSH_ERR) && SAME(RNR_RETRIES_EXCEEDED, WC_RNR_RETRY_EXC_ERR) &&
             SAME(GENERAL_ERROR, WC_GENERAL_ERR) && SAME(ADDED, WC_FETCH_ADD) &&
             SAME(RECEIVED_WRITE, WC_RECV_RDMA_WITH_IMM) && SAME(WITH_IMMEDIATE, WC_WITH_IMM) &&
             SAME(ESTABLISHED, EVENT_COMM_EST) && SAME(DEVICE_FATAL, EVENT_DEVICE_FATAL) &&
             SAME(LAST_RECEIVE, EVENT_QP_LAST_WQE_REACHED)
         ? 1
         : -1];

enum {
    LINK_UP = 5,
    FOUR_LANES = 2,
    FOURTEEN_GIGABITS = 16,
};

static int check_port(uint8_t port)
{
    if (port == FERRY_HCA_PORT)
        return 0;
    return errno = EINVAL;
}

int ferry_ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes)
{
    struct ferry_hca_call call = {.verb = FERRY_HCA_QUERY_DEVICE};
    const struct ferry_hca_device *device = &call.with.device;
    const struct ferry_hca_limits *limits = &device->limits;
    const int error = ferry_ibv_call(context, &call);

    if (error)
        return error;
    *attributes = (struct ibv_device_attr){
        .fw_ver = "simulated",
        .node_guid = htobe64(device->guid),
        .sys_image_guid = htobe64(device->guid),
        .max_mr_size = UINT64_MAX,
        .page_size_cap = ~UINT64_C(0xfff),
        .vendor_id = device->vendor,
        .vendor_part_id = device->part,
        .max_qp = (int)limits->max_qp,
        .max_qp_wr = (int)limits->max_qp_wr,
        .device_cap_flags =
            IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN,
        .max_sge = (int)limits->max_sge,
        .max_sge_rd = (int)limits->max_sge,
        .max_cq = (int)limits->max_cq,
        .max_cqe = (int)limits->max_cqe,
        .max_mr = (int)limits->max_mr,
        .max_pd = (int)limits->max_pd,
        .max_qp_rd_atom = (int)limits->max_qp_rd_atom,
        .max_res_rd_atom = (int)(limits->max_qp_rd_atom * limits->max_qp),
        .max_qp_init_rd_atom = (int)limits->max_qp_init_rd_atom,
        .atomic_cap = IBV_ATOMIC_HCA,
        .max_ah = (int)limits->max_ah,
        .max_srq = (int)limits->max_srq,
        .max_srq_wr = (int)limits->max_srq_wr,
        .max_srq_sge = (int)limits->max_srq_sge,
        .max_pkeys = (uint16_t)device->pkey_count,
        .local_ca_ack_delay = 15,
        .phys_port_cnt = 1,
    };
    return 0;
}

int ferry_ibv_query_port(struct ibv_context *context, uint8_t port,
                         struct ibv_port_attr *attributes)
{
    struct ferry_hca_call call = {.verb = FERRY_HCA_QUERY_DEVICE};
    const struct ferry_hca_device *device = &call.with.device;
    const int error = check_port(port) ? EINVAL : ferry_ibv_call(context, &call);

    if (error)
        return error;
    memset(attributes, 0, offsetof(struct ibv_port_attr, link_layer));
    attributes->state = IBV_PORT_ACTIVE;
    attributes->active_mtu = (enum ibv_mtu)(IBV_MTU_256 + __builtin_ctz(device->mtu / 256));
    attributes->max_mtu = device->ethernet ? IBV_MTU_4096 : attributes->active_mtu;
    attributes->gid_tbl_len = (int)device->gid_count;
    attributes->max_msg_sz = device->max_message;
    attributes->pkey_tbl_len = (uint16_t)device->pkey_count;
    attributes->lid = device->lid;
    attributes->sm_lid = !device->ethernet;
    attributes->max_vl_num = 1;
    attributes->active_width = FOUR_LANES;
    attributes->active_speed = FOURTEEN_GIGABITS;
    attributes->phys_state = LINK_UP;
    attributes->link_layer = device->ethernet ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
#if HAVE_IBV_PORT_FLAGS
    attributes->flags = device->grh_required ? IBV_QPF_GRH_REQUIRED : 0;
#endif
    return 0;
}

static int query_entry(struct ibv_context *context, uint8_t port, int index,
                       struct ferry_hca_call *call)
{
    call->with.entry.index = (uint32_t)index;
    return check_port(port) || ferry_ibv_call(context, call) ? -1 : 0;
}

int ferry_ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
    struct ferry_hca_call call = {.verb = FERRY_HCA_QUERY_GID};

    if (query_entry(context, port, index, &call) != 0)
        return -1;
    memcpy(gid->raw, call.with.entry.gid, sizeof(gid->raw));
    return 0;
}

int ferry_ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, uint16_t *pkey)
{
    struct ferry_hca_call call = {.verb = FERRY_HCA_QUERY_PKEY};

    if (query_entry(context, port, index, &call) != 0)
        return -1;
    *pkey = htons(call.with.entry.pkey);
    return 0;
}

int ferry_ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attributes)
{
    struct ferry_hca_call call = {.verb = FERRY_HCA_QUERY_SRQ, .handle = srq->handle};
    const struct ferry_hca_queue *queue = &call.with.queue;
    const int error = ferry_ibv_call(srq->context, &call);

    if (!error)
        *attributes = (struct ibv_srq_attr){queue->depth, queue->max_sge, queue->limit};
    return error;
}

static struct ibv_ah_attr path_to_ibv(const struct ferry_hca_path *path)
{
    struct ibv_ah_attr converted = {
        .grh = {.flow_label = path->flow_label,
                .sgid_index = path->sgid_index,
                .hop_limit = path->hop_limit,
                .traffic_class = path->traffic_class},
        .dlid = path->dlid,
        .sl = path->sl,
        .is_global = path->is_global,
        .port_num = path->port_num,
    };

    memcpy(converted.grh.dgid.raw, path->dgid, sizeof(path->dgid));
    return converted;
}

int ferry_ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask,
                       struct ibv_qp_init_attr *setup)
{
    struct ferry_hca_call call = {.verb = FERRY_HCA_QUERY_QP, .handle = qp->handle};
    const struct ferry_hca_qp_attributes *all = &call.with.qp.attributes;
    const int error = ferry_ibv_call(qp->context, &call);

    if (error)
        return error;
    *attributes = (struct ibv_qp_attr){
        .qp_state = (enum ibv_qp_state)all->qp_state,
        .cur_qp_state = (enum ibv_qp_state)all->cur_qp_state,
        .path_mtu = (enum ibv_mtu)all->path_mtu,
        .qkey = all->qkey,
        .rq_psn = all->rq_psn,
        .sq_psn = all->sq_psn,
        .dest_qp_num = all->dest_qp_num,
        .qp_access_flags = (uint16_t)all->qp_access_flags,
        .cap = ibv_capacities_of(&call.with.qp.setup),
        .ah_attr = path_to_ibv(&all->path),
        .pkey_index = all->pkey_index,
        .max_rd_atomic = all->max_rd_atomic,
        .max_dest_rd_atomic = all->max_dest_rd_atomic,
        .min_rnr_timer = all->min_rnr_timer,
        .port_num = all->port_num,
        .timeout = all->timeout,
        .retry_cnt = all->retry_cnt,
        .rnr_retry = all->rnr_retry,
    };
    *setup = (struct ibv_qp_init_attr){
        .qp_context = qp->qp_context,
        .send_cq = qp->send_cq,
        .recv_cq = qp->recv_cq,
        .srq = qp->srq,
        .cap = attributes->cap,
        .qp_type = qp->qp_type,
        .sq_sig_all = (int)call.with.qp.setup.signal_all,
    };
    if (mask & IBV_QP_STATE)
        qp->state = attributes->qp_state;
    return 0;
}
