/* Events: fetching them, and what the library does about each before the program sees it. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "frontends/verbs/cm/id.h"

struct cm_event {
    struct rdma_cm_event base;
    uint8_t private_data[FERRY_VERBS_PRIVATE_DATA_MAX];
};

static uint8_t smaller(uint8_t left, uint8_t right)
{
    return left < right ? left : right;
}

/* What the peer may start, this end must answer, and the other way round. */
static void learn_peer(struct cm_id *id, const struct ferry_verbs_cm *heard)
{
    id->peer_known = true;
    id->peer_qp_number = heard->qp_number;
    id->peer_psn = heard->psn;
    id->responder_resources = smaller(heard->initiator_depth, id->device->responder_resources_max);
    id->initiator_depth = smaller(heard->responder_resources, id->device->initiator_depth_max);
    id->rnr_retry_count = heard->rnr_retry_count;
}

static struct cm_id *take_request(const struct cm_id *listener, const struct ferry_verbs_cm *heard)
{
    struct cm_id *id = cm_id_new(listener->base.channel, listener->base.context, listener->base.ps);
    struct ferry_verbs_message message = {.cm.cookie = (uintptr_t)id};

    if (!id)
        return NULL;
    id->handle = heard->new_id;
    id->bound = true;
    id->requested = true;
    id->base.qp_type = listener->base.qp_type;
    id->base.route.addr.src_sin6 = heard->destination.v6;
    id->base.route.addr.dst_sin6 = heard->source.v6;
    id->peer_device = cm_device_at(heard->adapter);
    id->retry_count = heard->retry_count;
    if (cm_call("rdma_get_cm_event", id, FERRY_VERBS_CM_ADOPT, &message) ||
        cm_device_attach(id, cm_device_at(heard->destination_adapter)) ||
        (listener->synchronous && rdma_migrate_id(&id->base, NULL))) {
        rdma_destroy_id(&id->base);
        return NULL;
    }
    cm_set_route(id);
    learn_peer(id, heard);
    return id;
}

/* If the program keeps the queue pair to itself, it gets the response, and calls rdma_establish. */
static void take_response(struct cm_id *id, const struct ferry_verbs_cm *heard,
                          struct rdma_cm_event *event)
{
    struct ferry_verbs_message message = {0};

    learn_peer(id, heard);
    if (!id->base.qp)
        return;
    event->event = RDMA_CM_EVENT_ESTABLISHED;
    if (cm_qp_make_ready(id) ||
        cm_call("rdma_get_cm_event", id, FERRY_VERBS_CM_ESTABLISH, &message)) {
        event->event = RDMA_CM_EVENT_CONNECT_ERROR;
        event->status = -errno;
        cm_qp_fail(id);
    }
}

static void describe(const struct cm_id *id, const struct ferry_verbs_cm *heard,
                     struct cm_event *event)
{
    const uint8_t *data = heard->private_data_length ? event->private_data : NULL;

    memcpy(event->private_data, heard->private_data, sizeof(event->private_data));
    if (id->base.qp_type != IBV_QPT_UD) {
        event->base.param.conn =
            (struct rdma_conn_param){.private_data = data,
                                     .private_data_len = heard->private_data_length,
                                     .responder_resources = heard->initiator_depth,
                                     .initiator_depth = heard->responder_resources,
                                     .flow_control = heard->flow_control,
                                     .retry_count = heard->retry_count,
                                     .rnr_retry_count = heard->rnr_retry_count,
                                     .srq = heard->srq,
                                     .qp_num = heard->qp_number};
        return;
    }
    event->base.param.ud = (struct rdma_ud_param){.private_data = data,
                                                  .private_data_len = heard->private_data_length,
                                                  .qp_num = heard->qp_number,
                                                  .qkey = RDMA_UDP_QKEY};
    if (heard->event == RDMA_CM_EVENT_ESTABLISHED)
        event->base.param.ud.ah_attr = cm_address_vector(id);
}

/* A real wait is one system call, and never notices that another thread destroys its channel. */
static int await_event(const struct cm_channel *channel, struct ferry_verbs_message *message)
{
    int status = EAGAIN;

    while (status == EAGAIN && !__atomic_load_n(&channel->destroyed, __ATOMIC_SEQ_CST)) {
        *message = (struct ferry_verbs_message){.call = FERRY_VERBS_CM_GET_EVENT,
                                                .handle = channel->handle};
        status = ferry_verbs_await(channel->base.fd)
                     ? -1
                     : ferry_verbs_call("rdma_get_cm_event", message, NULL);
    }
    return status && __atomic_load_n(&channel->destroyed, __ATOMIC_SEQ_CST) ? pause() : status;
}

FERRY_EXPORT int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **taken)
{
    struct ferry_verbs_message message = {0};
    const int status = await_event((const struct cm_channel *)channel, &message);
    struct cm_event *event = status ? NULL : calloc(1, sizeof(*event));

    if (!event)
        return -1;
    const struct ferry_verbs_cm *heard = &message.cm;
    struct cm_id *id = (struct cm_id *)(uintptr_t)heard->cookie;
    event->base.event = heard->event;
    event->base.status = heard->status;
    if (heard->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
        event->base.listen_id = &id->base;
        id = take_request(id, heard);
    } else if (heard->event == RDMA_CM_EVENT_CONNECT_RESPONSE) {
        take_response(id, heard, &event->base);
    } else if (heard->event == RDMA_CM_EVENT_REJECTED) {
        cm_qp_fail(id);
    }
    if (!id) {
        free(event);
        return -1;
    }
    event->base.id = &id->base;
    describe(id, heard, event);
    *taken = &event->base;
    return 0;
}

FERRY_EXPORT int rdma_ack_cm_event(struct rdma_cm_event *event)
{
    free(event);
    return ferry_verbs_minus_one(event ? 0 : EINVAL);
}

int cm_complete(struct cm_id *id)
{
    if (!id->synchronous)
        return 0;
    free(id->base.event);
    id->base.event = NULL;
    if (rdma_get_cm_event(id->base.channel, &id->base.event))
        return -1;

    const struct rdma_cm_event *event = id->base.event;
    if (event->event == RDMA_CM_EVENT_REJECTED)
        return ferry_verbs_minus_one(ECONNREFUSED);
    return ferry_verbs_minus_one(abs(event->status));
}

FERRY_EXPORT const char *rdma_event_str(enum rdma_cm_event_type event)
{
#define NAME(word) [RDMA_CM_EVENT_##word] = "RDMA_CM_EVENT_" #word
    static const char *const names[] = {
        NAME(ADDR_RESOLVED),   NAME(ADDR_ERROR),       NAME(ROUTE_RESOLVED), NAME(ROUTE_ERROR),
        NAME(CONNECT_REQUEST), NAME(CONNECT_RESPONSE), NAME(CONNECT_ERROR),  NAME(UNREACHABLE),
        NAME(REJECTED),        NAME(ESTABLISHED),      NAME(DISCONNECTED),   NAME(DEVICE_REMOVAL),
        NAME(MULTICAST_JOIN),  NAME(MULTICAST_ERROR),  NAME(ADDR_CHANGE),    NAME(TIMEWAIT_EXIT),
    };
#undef NAME

    return (unsigned)event <= RDMA_CM_EVENT_TIMEWAIT_EXIT ? names[event] : "UNKNOWN EVENT";
}
