/* Reliable connections. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "backends/verbs/objects.h"
#include "os/clock.h"
#include "util/bytes.h"

/* For a driver that never says that a queue pair has taken its last receive. */
#define STOPPING_NS FERRY_SECOND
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

static struct ibv_qp *create(const struct verbs_fabric *fabric, struct verbs_qp *qp,
                             uint32_t send_depth)
{
    struct ibv_qp_init_attr attributes = {
        .qp_context = qp,
        .send_cq = fabric->cq,
        .recv_cq = fabric->cq,
        .srq = fabric->srq,
        .cap = {.max_send_wr = send_depth,
                .max_send_sge = 1,
                .max_inline_data = fabric->base.limits.inline_size},
        .qp_type = IBV_QPT_RC,
    };

    return ibv_create_qp(qp->domain->pd, &attributes);
}

int ferry_verbs_qp_create(struct ferry_fabric *base, struct ferry_domain *domain,
                          uint32_t send_depth, struct ferry_qp **created)
{
    struct verbs_fabric *fabric = verbs_fabric_of(base);
    struct verbs_qp *qp;

    if (send_depth == 0 || send_depth > base->limits.send_depth)
        return -EINVAL;
    qp = calloc(1, sizeof(*qp));
    if (!qp)
        return -ENOMEM;
    qp->domain = verbs_domain_of(domain);
    qp->qp = create(fabric, qp, send_depth);
    if (!qp->qp && ferry_verbs_time_wait_end(fabric))
        qp->qp = create(fabric, qp, send_depth);
    if (!qp->qp) {
        const int result = verbs_pin_error("a queue pair");

        free(qp);
        return result;
    }
    qp->domain->references++;
    /* Against a packet that comes later than time_wait.c keeps its number. */
    qp->first_packet = ferry_random_below(&fabric->packet_numbers, PACKET_NUMBERS);
    qp->base.number = qp->qp->qp_num;
    ferry_verbs_address_write(&fabric->port, qp->base.number, qp->first_packet,
                              qp->base.address.bytes, sizeof(qp->base.address.bytes));
    *created = &qp->base;
    return 0;
}

static int make_ready(const struct ferry_verbs_port *port, struct verbs_qp *qp)
{
    const struct ferry_verbs_peer *peer = &qp->peer;
    const struct ferry_qp_path *path = &qp->path;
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
    qp->was_connected = qp->qp->state == IBV_QPS_RTR || qp->qp->state == IBV_QPS_RTS;
    /* Soft-RoCE has taken its last by the time it is in the error state, and gives no event. */
    qp->takes_receives = qp->was_connected && !port->soft_roce;
    return verbs_error(result);
}

static void answer_connect(struct verbs_fabric *fabric, struct verbs_qp *qp, bool connected)
{
    qp->connected_due = connected;
    qp->broken_due = !connected;
    qp->broken = !connected;
    ferry_list_append(&fabric->noticed, &qp->link);
    ferry_wait_set_raise(&fabric->waits);
}

void ferry_verbs_qps_resume(struct verbs_fabric *fabric, struct verbs_neighbour *neighbour)
{
    while (!ferry_list_empty(&neighbour->queue_pairs)) {
        struct verbs_qp *qp = verbs_qp_at(ferry_list_pop(&neighbour->queue_pairs));

        qp->awaits_neighbour = false;
        answer_connect(fabric, qp, neighbour->found_ns != 0 && make_ready(&fabric->port, qp) == 0);
    }
}

/* Sets `awaits_neighbour`, unless it can be connected now without waiting. */
static int await_neighbour(struct verbs_fabric *fabric, struct verbs_qp *qp)
{
    struct verbs_neighbour *neighbour;
    int result = ferry_verbs_neighbour_get(fabric, &qp->peer.path, &neighbour);

    if (result < 0)
        return result;
    if (!ferry_verbs_neighbour_is_fresh(neighbour)) {
        qp->awaits_neighbour = ferry_verbs_neighbour_look_up(fabric, neighbour);
        if (qp->awaits_neighbour)
            ferry_list_append(&neighbour->queue_pairs, &qp->link);
        else
            result = -ENOMEM;
    }
    ferry_verbs_neighbour_put(fabric, neighbour);
    return result;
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
    int result = ferry_verbs_address_read(&fabric->port, path->peer.bytes, sizeof(path->peer.bytes),
                                          &qp->peer);

    if (result < 0)
        return result;
    if (!path_is_legal(&base->limits, path))
        return -EINVAL;
    qp->path = *path;
    if (fabric->port.ethernet)
        result = await_neighbour(fabric, qp);
    if (result < 0 || qp->awaits_neighbour)
        return result;
    result = make_ready(&fabric->port, qp);
    if (result == 0)
        answer_connect(fabric, qp, true);
    return result;
}

static bool change_state(struct verbs_qp *qp, enum ibv_qp_state state)
{
    struct ibv_qp_attr attributes = {.qp_state = state};

    return ibv_modify_qp(qp->qp, &attributes, IBV_QP_STATE) == 0;
}

void ferry_verbs_qp_drain(struct verbs_fabric *fabric, struct verbs_qp *qp)
{
    qp->deadline_ns = ferry_clock_ns() + STOPPING_NS;
    ferry_list_append(qp->takes_receives ? &fabric->stopping : &fabric->flushing, &qp->link);
}

/* Draining goes: error state; wait until the adapter says that it has taken the last shared receive
 * for this queue pair; poll until empty, which accounts for them all; reset, which would remove
 * their completions; poll until empty again, for drivers that leave completions behind. */
void ferry_verbs_qp_fail(struct ferry_fabric *base, struct ferry_qp *qp_base)
{
    struct verbs_fabric *fabric = verbs_fabric_of(base);
    struct verbs_qp *qp = verbs_qp_of(qp_base);

    if (qp->awaits_neighbour)
        ferry_list_remove(&qp->link);
    qp->awaits_neighbour = false;
    if (qp->qp->state != IBV_QPS_RESET && !change_state(qp, IBV_QPS_ERR))
        qp->takes_receives = false;
    qp->failed = true;
    /* If it has notices to give, it moves on after them. */
    if (!ferry_list_linked(&qp->link))
        ferry_verbs_qp_drain(fabric, qp);
    ferry_wait_set_raise(&fabric->waits);
}

void ferry_verbs_qp_stop(struct verbs_qp *qp)
{
    if (qp->qp->state != IBV_QPS_RESET && !change_state(qp, IBV_QPS_RESET) &&
        ibv_destroy_qp(qp->qp) == 0)
        qp->qp = NULL;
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
