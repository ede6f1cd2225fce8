/* The unreliable-datagram endpoint and its routes. */
#include <stdlib.h>

#include "backends/verbs/objects.h"
#include "core/bytes.h"

enum {
    QUEUE_KEY = 0x46455259 /* Keeps other programs' datagrams out. The top bit is privileged. */
};

struct verbs_route {
    struct ferry_route base;
    struct ibv_ah *handle;
    uint32_t qp_number;
};

static bool ids_create(struct verbs_id_queue *queue, uint32_t depth)
{
    const uint32_t size = ferry_power_of_two(depth);

    queue->ids = calloc(size, sizeof(queue->ids[0]));
    queue->mask = size - 1;
    queue->head = 0;
    queue->tail = 0;
    return queue->ids != NULL;
}

static int change_state(struct verbs_fabric *fabric, enum ibv_qp_state state, int fields)
{
    struct ibv_qp_attr attributes = {
        .qp_state = state,
        .pkey_index = fabric->port.pkey_index,
        .port_num = fabric->port.number,
        .qkey = QUEUE_KEY,
    };

    return verbs_error(ibv_modify_qp(fabric->datagram_qp, &attributes, IBV_QP_STATE | fields));
}

int ferry_verbs_datagrams_start(struct verbs_fabric *fabric, uint32_t depth)
{
    struct ibv_qp_init_attr attributes = {
        .send_cq = fabric->cq,
        .recv_cq = fabric->cq,
        .cap = {depth, depth, 1, 1, fabric->base.limits.inline_size},
        .qp_type = IBV_QPT_UD,
        .sq_sig_all = 1,
    };
    int result;

    fabric->datagram_depth = depth;
    if (!ids_create(&fabric->datagram_sends, depth) ||
        !ids_create(&fabric->datagram_receives, depth))
        return -ENOMEM;
    fabric->datagram_qp = ibv_create_qp(fabric->pd, &attributes);
    if (!fabric->datagram_qp)
        return ferry_verbs_pin_error("its datagram queues");
    result = change_state(fabric, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    if (result == 0)
        result = change_state(fabric, IBV_QPS_RTR, 0);
    return result == 0 ? change_state(fabric, IBV_QPS_RTS, IBV_QP_SQ_PSN) : result;
}

void ferry_verbs_datagrams_stop(struct verbs_fabric *fabric)
{
    if (fabric->datagram_qp)
        ibv_destroy_qp(fabric->datagram_qp);
    free(fabric->datagram_sends.ids);
    free(fabric->datagram_receives.ids);
    fabric->datagram_qp = NULL;
    fabric->datagram_sends.ids = NULL;
    fabric->datagram_receives.ids = NULL;
}

void ferry_verbs_datagram_done(struct verbs_fabric *fabric, const struct ibv_wc *completion,
                               struct ferry_fabric_event *event)
{
    const bool sent = completion->wr_id == VERBS_DATAGRAM_SEND_ID;
    struct verbs_id_queue *queue = sent ? &fabric->datagram_sends : &fabric->datagram_receives;

    event->kind = sent ? FERRY_FABRIC_DATAGRAM_SENT : FERRY_FABRIC_DATAGRAM_RECEIVED;
    event->id = queue->ids[queue->tail++ & queue->mask];
    if (completion->status == IBV_WC_SUCCESS) {
        if (!sent && completion->byte_len > VERBS_ROUTE_HEADER_SIZE)
            event->length = completion->byte_len - VERBS_ROUTE_HEADER_SIZE;
    } else if (!sent) {
        if (completion->status == IBV_WC_WR_FLUSH_ERR)
            fabric->lost = true;
    } else if (completion->status != IBV_WC_WR_FLUSH_ERR) {
        /* A failed send halts the send queue until it is told to go on. */
        if (change_state(fabric, IBV_QPS_RTS, 0) < 0)
            fabric->lost = true;
    }
}

int ferry_verbs_route_create(struct ferry_fabric *base, const struct ferry_fabric_address *address,
                             struct ferry_route **created)
{
    struct verbs_fabric *fabric = verbs_fabric_of(base);
    struct ferry_verbs_peer peer;
    struct verbs_route *route;
    int result =
        ferry_verbs_address_read(&fabric->port, address->bytes, sizeof(address->bytes), &peer);

    if (result < 0)
        return result;
    route = calloc(1, sizeof(*route));
    if (!route)
        return -ENOMEM;
    route->handle = ibv_create_ah(fabric->pd, &peer.path);
    if (!route->handle) {
        result = verbs_error(-1);
        free(route);
        return result;
    }
    route->base.address = *address;
    route->qp_number = peer.qp_number;
    *created = &route->base;
    return 0;
}

void ferry_verbs_route_destroy(struct ferry_fabric *base, struct ferry_route *route_base)
{
    struct verbs_route *route = FERRY_CONTAINER(route_base, struct verbs_route, base);

    (void)base;
    ibv_destroy_ah(route->handle);
    free(route);
}

int ferry_verbs_datagram_send(struct ferry_fabric *base, const struct ferry_route *route_base,
                              uint64_t id, const uint8_t *bytes, uint32_t length,
                              const struct ferry_memory *memory)
{
    struct verbs_fabric *fabric = verbs_fabric_of(base);
    const struct verbs_route *route = FERRY_CONTAINER(route_base, const struct verbs_route, base);
    struct verbs_id_queue *queue = &fabric->datagram_sends;
    struct ibv_sge piece = {(uintptr_t)bytes, length, memory ? verbs_local_key(memory) : 0};
    struct ibv_send_wr request = {
        .wr_id = VERBS_DATAGRAM_SEND_ID,
        .sg_list = &piece,
        .num_sge = length != 0,
        .opcode = IBV_WR_SEND,
        .send_flags = memory ? 0 : IBV_SEND_INLINE,
        .wr = {.ud = {route->handle, route->qp_number, QUEUE_KEY}},
    };
    struct ibv_send_wr *refused;
    int result;

    if (length > (memory ? base->limits.datagram_size : base->limits.inline_size))
        return -EMSGSIZE;
    if (queue->head - queue->tail == fabric->datagram_depth)
        return -EAGAIN;
    result = ibv_post_send(fabric->datagram_qp, &request, &refused);
    if (result != 0)
        return verbs_post_error(result);
    queue->ids[queue->head++ & queue->mask] = id;
    return 0;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the adapter writes to `buffer`. */
int ferry_verbs_datagram_receive(struct ferry_fabric *base, uint64_t id, uint8_t *buffer,
                                 uint32_t length, const struct ferry_memory *memory)
{
    struct verbs_fabric *fabric = verbs_fabric_of(base);
    struct verbs_id_queue *queue = &fabric->datagram_receives;
    struct ibv_sge piece = {(uintptr_t)buffer, length, verbs_local_key(memory)};
    struct ibv_recv_wr request = {VERBS_DATAGRAM_RECEIVE_ID, NULL, &piece, 1};
    struct ibv_recv_wr *refused;
    int result;

    if (queue->head - queue->tail == fabric->datagram_depth)
        return -EAGAIN;
    result = ibv_post_recv(fabric->datagram_qp, &request, &refused);
    if (result != 0)
        return verbs_post_error(result);
    queue->ids[queue->head++ & queue->mask] = id;
    return 0;
}
