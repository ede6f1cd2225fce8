/* Reliable connections. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "backends/verbs/objects.h"
#include "core/bytes.h"

enum {
    PACKET_NUMBERS = 1 << 24,
    TIMER_CODE_MAX = 31,
    RETRIES_MAX = 7,
};

/* Code n waits 4.096 us * 2^n; 0 would wait for ever. */
static uint8_t encode_timeout(uint64_t timeout_ns)
{
    uint8_t code = 1;

    while (code < TIMER_CODE_MAX && (UINT64_C(4096) << code) < timeout_ns)
        code++;
    return code;
}

/* Codes 1 to 31 wait 10, 20, 30, 40, 60, 80, 120 us and so on; 0 is the longest, 655 ms. */
static uint8_t encode_rnr_delay(uint64_t delay_ns)
{
    if (delay_ns <= 10000)
        return 1;
    for (unsigned code = 2; code <= TIMER_CODE_MAX; code++)
        if ((UINT64_C(10000) * (2 + code % 2)) << (code / 2 - 1) >= delay_ns)
            return (uint8_t)code;
    return 0;
}

static enum ibv_mtu encode_mtu(uint32_t mtu)
{
    return (enum ibv_mtu)(IBV_MTU_256 + __builtin_ctz(mtu / 256));
}

/* No query gives this limit. */
int ferry_verbs_probe_inline_size(struct verbs_fabric *fabric, uint32_t wanted)
{
    struct ibv_cq *cq = ibv_create_cq(fabric->port.context, 2, NULL, NULL, 0);
    int result;

    if (!cq)
        return errno == EPERM || errno == EAGAIN ? -ENOMEM : verbs_error(-1);
    for (uint32_t size = wanted;; size = size * 3 / 4) {
        struct ibv_qp_init_attr attributes = {
            .send_cq = cq,
            .recv_cq = cq,
            .cap = {1, 1, 1, 1, size},
            .qp_type = IBV_QPT_RC,
        };
        struct ibv_qp *qp = ibv_create_qp(fabric->pd, &attributes);

        result = qp ? (int)size : verbs_error(-1);
        if (qp)
            ibv_destroy_qp(qp);
        if (qp || size == 0)
            break;
    }
    ibv_destroy_cq(cq);
    return result;
}

int ferry_verbs_qp_create(struct ferry_fabric *base, struct ferry_domain *domain,
                          uint32_t send_depth, struct ferry_qp **created)
{
    struct verbs_fabric *fabric = verbs_fabric_of(base);
    struct ibv_qp_init_attr attributes = {
        .send_cq = fabric->cq,
        .recv_cq = fabric->cq,
        .srq = fabric->srq,
        .cap = {.max_send_wr = send_depth,
                .max_send_sge = 1,
                .max_inline_data = base->limits.inline_size},
        .qp_type = IBV_QPT_RC,
    };
    struct verbs_qp *qp;

    if (send_depth == 0 || send_depth > base->limits.send_depth)
        return -EINVAL;
    qp = calloc(1, sizeof(*qp));
    if (!qp)
        return -ENOMEM;
    attributes.qp_context = qp;
    qp->qp = ibv_create_qp(verbs_pd_of(domain), &attributes);
    if (!qp->qp) {
        const int result = ferry_verbs_pin_error("a queue pair");

        free(qp);
        return result;
    }
    /* A late packet for an earlier holder of this number must not pass for one of ours. */
    qp->first_packet = ferry_random_below(&fabric->packet_numbers, PACKET_NUMBERS);
    qp->base.number = qp->qp->qp_num;
    ferry_verbs_address_write(&fabric->port, qp->base.number, qp->first_packet,
                              qp->base.address.bytes, sizeof(qp->base.address.bytes));
    *created = &qp->base;
    return 0;
}

static int make_ready(const struct ferry_verbs_port *port, struct verbs_qp *qp,
                      const struct ferry_verbs_peer *peer, const struct ferry_qp_path *path)
{
    static const struct {
        enum ibv_qp_state state;
        int fields;
    } steps[] = {
        {IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
        {IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER},
        {IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                          IBV_QP_RNR_RETRY},
    };
    struct ibv_qp_attr attributes = {
        .pkey_index = port->pkey_index,
        .port_num = port->number,
        .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
        .ah_attr = peer->path,
        .path_mtu = encode_mtu(path->mtu),
        .dest_qp_num = peer->qp_number,
        .rq_psn = peer->first_packet,
        .max_dest_rd_atomic = (uint8_t)path->reads,
        .min_rnr_timer = encode_rnr_delay(path->rnr_delay_ns),
        .sq_psn = qp->first_packet,
        .max_rd_atomic = (uint8_t)path->reads,
        .timeout = encode_timeout(path->timeout_ns),
        /* Soft-RoCE takes 7 to mean for ever, so it would never find a peer gone. */
        .retry_cnt = (uint8_t)ferry_min32(path->retries, RETRIES_MAX - port->soft_roce),
        .rnr_retry = (uint8_t)path->rnr_retries,
    };
    int result = 0;

    for (size_t i = 0; i < sizeof(steps) / sizeof(steps[0]) && result == 0; i++) {
        attributes.qp_state = steps[i].state;
        result = ibv_modify_qp(qp->qp, &attributes, IBV_QP_STATE | steps[i].fields);
    }
    return verbs_error(result);
}

static bool path_is_legal(const struct ferry_fabric_limits *limits,
                          const struct ferry_qp_path *path)
{
    return path->mtu >= FERRY_DATAGRAM_SIZE_MIN && path->mtu <= limits->mtu &&
           path->mtu == ferry_power_of_two(path->mtu) && path->reads <= limits->reads &&
           path->retries <= RETRIES_MAX && path->rnr_retries <= RETRIES_MAX;
}

int ferry_verbs_qp_connect(struct ferry_fabric *base, struct ferry_qp *qp_base,
                           const struct ferry_qp_path *path)
{
    struct verbs_fabric *fabric = verbs_fabric_of(base);
    struct verbs_qp *qp = verbs_qp_of(qp_base);
    struct ferry_verbs_peer peer;
    int result =
        ferry_verbs_address_read(&fabric->port, path->peer.bytes, sizeof(path->peer.bytes), &peer);

    if (result < 0)
        return result;
    if (!path_is_legal(&base->limits, path))
        return -EINVAL;
    result = make_ready(&fabric->port, qp, &peer, path);
    if (result < 0)
        return result;
    qp->connected_due = true;
    ferry_list_append(&fabric->noticed, &qp->link);
    ferry_wait_set_raise(&fabric->waits);
    return 0;
}

static bool change_state(struct verbs_qp *qp, enum ibv_qp_state state)
{
    struct ibv_qp_attr attributes = {.qp_state = state};

    return ibv_modify_qp(qp->qp, &attributes, IBV_QP_STATE) == 0;
}

/* Draining waits for no marker and no last-request event, since drivers give neither in every
 * state. It goes: error state; poll until empty, which accounts for the shared receives that were
 * used; reset; poll until empty again, for drivers that leave completions behind. */
void ferry_verbs_qp_fail(struct ferry_fabric *base, struct ferry_qp *qp_base)
{
    struct verbs_fabric *fabric = verbs_fabric_of(base);
    struct verbs_qp *qp = verbs_qp_of(qp_base);

    if (qp->qp->state != IBV_QPS_RESET)
        change_state(qp, IBV_QPS_ERR);
    qp->failed = true;
    /* If it has notices to give, it moves on after them. */
    ferry_list_append(&fabric->flushing, &qp->link);
    ferry_wait_set_raise(&fabric->waits);
}

void ferry_verbs_qp_stop(struct verbs_qp *qp)
{
    if (qp->qp->state != IBV_QPS_RESET && !change_state(qp, IBV_QPS_RESET) &&
        ibv_destroy_qp(qp->qp) == 0)
        qp->qp = NULL;
}

void ferry_verbs_qp_destroy(struct ferry_fabric *base, struct ferry_qp *qp_base)
{
    struct verbs_qp *qp = verbs_qp_of(qp_base);

    (void)base;
    ferry_list_remove(&qp->link);
    /* On a lost device this can fail, and an event may still name the queue pair. */
    if (qp->qp && ibv_destroy_qp(qp->qp) != 0)
        qp->qp->qp_context = NULL;
    free(qp);
}

/* Sets every field that a read or write on a reliable connection has. */
static void translate(const struct ferry_wr *wr, struct ibv_send_wr *request, struct ibv_sge *piece)
{
    request->wr_id = wr->id;
    request->next = request + 1;
    request->sg_list = piece;
    request->num_sge = wr->length != 0;
    request->send_flags = wr->flags & FERRY_WR_SIGNALLED ? IBV_SEND_SIGNALED : 0;
    request->imm_data = htonl(wr->immediate);
    request->opcode =
        wr->opcode == FERRY_WR_WRITE_IMMEDIATE ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
    request->wr.rdma.remote_addr = 0;
    request->wr.rdma.rkey = 0;
    /* An empty read goes as an empty write: it means the same, and every device takes it. */
    if (wr->length == 0)
        return;
    request->wr.rdma.remote_addr = wr->remote_address;
    /* A key from the wire that is too wide must not be cut down to a good one. */
    request->wr.rdma.rkey = wr->remote_key > UINT32_MAX ? 0 : (uint32_t)wr->remote_key;
    piece->addr = (uintptr_t)wr->buffer;
    piece->length = wr->length;
    piece->lkey = wr->flags & FERRY_WR_INLINE ? 0 : verbs_local_key(wr->memory);
    if (wr->flags & FERRY_WR_INLINE)
        request->send_flags |= IBV_SEND_INLINE;
    else if (wr->opcode == FERRY_WR_READ)
        request->opcode = IBV_WR_RDMA_READ;
}

int ferry_verbs_post(struct ferry_fabric *base, struct ferry_qp *qp_base,
                     const struct ferry_wr *wrs, uint32_t count)
{
    struct ibv_send_wr requests[VERBS_BATCH];
    struct ibv_sge pieces[VERBS_BATCH];
    uint32_t taken = 0;

    (void)base;
    while (taken < count) {
        const uint32_t batch = ferry_min32(count - taken, VERBS_BATCH);
        struct ibv_send_wr *refused = NULL;
        int result;

        for (uint32_t i = 0; i < batch; i++)
            translate(&wrs[taken + i], &requests[i], &pieces[i]);
        requests[batch - 1].next = NULL;
        result = ibv_post_send(verbs_qp_of(qp_base)->qp, requests, &refused);
        if (result != 0) {
            taken += refused ? (uint32_t)(refused - requests) : 0;
            return taken ? (int)taken : verbs_post_error(result);
        }
        taken += batch;
    }
    return (int)taken;
}

int ferry_verbs_post_receives(struct ferry_fabric *base, uint32_t count)
{
    struct ibv_recv_wr requests[VERBS_BATCH];
    uint32_t taken = 0;

    while (taken < count) {
        const uint32_t batch = ferry_min32(count - taken, VERBS_BATCH);
        struct ibv_recv_wr *refused = NULL;
        struct ibv_sge nothing = {0, 0, 0};
        int result;

        for (uint32_t i = 0; i < batch; i++) {
            requests[i].wr_id = VERBS_SHARED_RECEIVE_ID;
            requests[i].next = i + 1 < batch ? &requests[i + 1] : NULL;
            requests[i].sg_list = &nothing;
            requests[i].num_sge = 0;
        }
        result = ibv_post_srq_recv(verbs_fabric_of(base)->srq, requests, &refused);
        if (result != 0) {
            taken += refused ? (uint32_t)(refused - requests) : 0;
            return taken ? (int)taken : verbs_post_error(result);
        }
        taken += batch;
    }
    return (int)taken;
}
