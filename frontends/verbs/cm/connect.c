/* Resolving, connecting and disconnecting. */
#include <string.h>

#include "frontends/verbs/cm/id.h"

/* The private data that each message has room for. Its receiver is given all of that room. */
enum {
    REQUEST_ROOM = 56,
    RESPONSE_ROOM = 196,
    REJECTION_ROOM = 148,
    DATAGRAM_REQUEST_ROOM = 180,
    DATAGRAM_RESPONSE_ROOM = 136,
};

enum {
    RETRIES_MAX = 7
};

static int echo(const char *name, struct cm_id *id, enum rdma_cm_event_type event, int status)
{
    struct ferry_verbs_message message = {.cm = {.event = event, .status = status}};

    return cm_call(name, id, FERRY_VERBS_CM_ECHO, &message) ? -1 : cm_complete(id);
}

FERRY_EXPORT int rdma_resolve_addr(struct rdma_cm_id *base, struct sockaddr *source,
                                   struct sockaddr *destination, int timeout_ms)
{
    struct cm_id *id = cm_id_of(base);
    struct rdma_addr *ends = &base->route.addr;
    union ferry_verbs_address peer = {.v6 = {0}};

    (void)timeout_ms;
    if (!destination || !cm_address_size(destination) || id->peer_device)
        return ferry_verbs_minus_one(EINVAL);
    memcpy(&peer, destination, cm_address_size(destination));

    union ferry_verbs_address any = {.v6.sin6_family = destination->sa_family};
    if (!id->bound && rdma_bind_addr(base, source && source->sa_family ? source : &any.any))
        return -1;
    if (cm_address_is_any(destination) && destination->sa_family == AF_INET)
        peer.v4.sin_addr.s_addr = htobe32(INADDR_LOOPBACK);
    else if (cm_address_is_any(destination))
        peer.v6.sin6_addr = in6addr_loopback;

    struct cm_device *peer_device = cm_device_of(&peer.any);
    if (!peer_device)
        return echo(__func__, id, RDMA_CM_EVENT_ADDR_ERROR, -EHOSTUNREACH);
    /* As the kernel routes to an address of its own: from that same address. */
    if (!id->device) {
        const __be16 port = rdma_get_src_port(base);

        ends->src_sin6 = peer.v6;
        ends->src_sin6.sin6_port = port;
        if (cm_device_attach(id, peer_device))
            return -1;
    }
    id->peer_device = peer_device;
    ends->dst_sin6 = peer.v6;
    ends->addr.ibaddr.dgid = peer_device->gid;
    return echo(__func__, id, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
}

FERRY_EXPORT int rdma_resolve_route(struct rdma_cm_id *base, int timeout_ms)
{
    struct cm_id *id = cm_id_of(base);

    (void)timeout_ms;
    if (!id->peer_device)
        return ferry_verbs_minus_one(EINVAL);
    cm_set_route(id);
    return echo(__func__, id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
}

static int add_private_data(struct ferry_verbs_cm *cm, const void *data, uint8_t length,
                            uint8_t room)
{
    if (data && length > room)
        return ferry_verbs_minus_one(EINVAL);
    if (data)
        memcpy(cm->private_data, data, length);
    cm->private_data_length = room;
    return 0;
}

/* `usual` stands for "as many as there can be". */
static int choose(uint8_t asked, uint8_t usual, uint8_t most, uint8_t *chosen)
{
    *chosen = asked == RDMA_MAX_RESP_RES ? usual : asked;
    return ferry_verbs_minus_one(*chosen > most ? EINVAL : 0);
}

/* What a request and a response have in common. */
static int offer(struct cm_id *id, const struct rdma_conn_param *given, uint8_t room,
                 struct ferry_verbs_cm *cm)
{
    static const struct rdma_conn_param usual = {.responder_resources = RDMA_MAX_RESP_RES,
                                                 .initiator_depth = RDMA_MAX_INIT_DEPTH,
                                                 .retry_count = RETRIES_MAX,
                                                 .rnr_retry_count = RETRIES_MAX};
    const struct rdma_conn_param *asked = given ? given : &usual;
    const struct ibv_qp *qp = id->base.qp;

    if (!id->base.route.num_paths)
        return ferry_verbs_minus_one(EINVAL);

    const uint8_t responder_max = id->device->responder_resources_max;
    const uint8_t initiator_max = id->device->initiator_depth_max;
    *cm = (struct ferry_verbs_cm){
        .source.v6 = id->base.route.addr.src_sin6,
        .destination.v6 = id->base.route.addr.dst_sin6,
        .adapter = id->device->index,
        .destination_adapter = id->peer_device->index,
        .qp_number = qp ? qp->qp_num : asked->qp_num,
        .psn = id->psn,
        .flow_control = asked->flow_control,
        .retry_count = asked->retry_count < RETRIES_MAX ? asked->retry_count : RETRIES_MAX,
        .rnr_retry_count =
            asked->rnr_retry_count < RETRIES_MAX ? asked->rnr_retry_count : RETRIES_MAX,
        .srq = qp ? qp->srq != NULL : asked->srq};
    if (id->base.qp_type != IBV_QPT_UD &&
        (choose(asked->responder_resources, id->requested ? id->responder_resources : responder_max,
                responder_max, &cm->responder_resources) ||
         choose(asked->initiator_depth, id->requested ? id->initiator_depth : initiator_max,
                initiator_max, &cm->initiator_depth)))
        return -1;
    return add_private_data(cm, asked->private_data, asked->private_data_len, room);
}

FERRY_EXPORT int rdma_connect(struct rdma_cm_id *base, struct rdma_conn_param *parameters)
{
    struct cm_id *id = cm_id_of(base);
    struct ferry_verbs_message message = {0};

    if (offer(id, parameters, base->qp_type == IBV_QPT_UD ? DATAGRAM_REQUEST_ROOM : REQUEST_ROOM,
              &message.cm))
        return -1;
    id->retry_count = message.cm.retry_count;
    return cm_call(__func__, id, FERRY_VERBS_CM_CONNECT, &message) ? -1 : cm_complete(id);
}

FERRY_EXPORT int rdma_accept(struct rdma_cm_id *base, struct rdma_conn_param *parameters)
{
    struct cm_id *id = cm_id_of(base);
    const bool datagrams = base->qp_type == IBV_QPT_UD;
    struct ferry_verbs_message message = {0};

    if (!id->requested)
        return ferry_verbs_minus_one(EINVAL);
    if (offer(id, parameters, datagrams ? DATAGRAM_RESPONSE_ROOM : RESPONSE_ROOM, &message.cm))
        return -1;
    id->responder_resources = message.cm.responder_resources;
    id->initiator_depth = message.cm.initiator_depth;
    if (!datagrams && cm_qp_make_ready(id))
        return -1;
    if (cm_call(__func__, id, FERRY_VERBS_CM_ACCEPT, &message)) {
        cm_qp_fail(id);
        return -1;
    }
    return datagrams ? 0 : cm_complete(id);
}

FERRY_EXPORT int rdma_reject(struct rdma_cm_id *id, const void *data, uint8_t length)
{
    struct ferry_verbs_message message = {0};

    if (add_private_data(&message.cm, data, length,
                         id->qp_type == IBV_QPT_UD ? DATAGRAM_RESPONSE_ROOM : REJECTION_ROOM))
        return -1;
    return cm_call(__func__, cm_id_of(id), FERRY_VERBS_CM_REJECT, &message);
}

FERRY_EXPORT int rdma_reject_ece(struct rdma_cm_id *id, const void *data, uint8_t length)
{
    return rdma_reject(id, data, length);
}

FERRY_EXPORT int rdma_establish(struct rdma_cm_id *id)
{
    struct ferry_verbs_message message = {0};

    if (id->qp)
        return ferry_verbs_minus_one(EINVAL);
    return cm_call(__func__, cm_id_of(id), FERRY_VERBS_CM_ESTABLISH, &message);
}

/* It stands in for a message that was lost, and here none is. */
FERRY_EXPORT int rdma_notify(struct rdma_cm_id *id, enum ibv_event_type event)
{
    return ferry_verbs_minus_one(cm_id_of(id)->peer_known && event == IBV_EVENT_COMM_EST ? 0
                                                                                         : EINVAL);
}

FERRY_EXPORT int rdma_disconnect(struct rdma_cm_id *base)
{
    struct cm_id *id = cm_id_of(base);
    struct ferry_verbs_message message = {0};

    if (cm_qp_fail(id) || cm_call(__func__, id, FERRY_VERBS_CM_DISCONNECT, &message))
        return -1;
    return cm_complete(id);
}
