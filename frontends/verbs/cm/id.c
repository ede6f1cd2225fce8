/* Channels and ids: making them, their options and their addresses. */
#include "frontends/verbs/cm/id.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    ACK_TIMEOUT = 17, /* About half a second. */
    ACK_TIMEOUT_MAX = 31,
    PSN_MASK = 0xffffff,
};

FERRY_EXPORT struct rdma_event_channel *rdma_create_event_channel(void)
{
    struct ferry_verbs_message message = {.call = FERRY_VERBS_CM_CREATE_CHANNEL};
    struct ferry_verbs_extra extra = {0};
    struct cm_channel *channel = cm_device_at(0) ? malloc(sizeof(*channel)) : NULL;

    if (!channel || ferry_verbs_call(__func__, &message, &extra)) {
        free(channel);
        return NULL;
    }
    *channel = (struct cm_channel){.base = {extra.descriptor}, .handle = message.handle};
    return &channel->base;
}

static uint32_t handle_of(const struct rdma_event_channel *channel)
{
    return ((const struct cm_channel *)channel)->handle;
}

FERRY_EXPORT void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
    static struct cm_channel *destroyed;
    struct cm_channel *own = (struct cm_channel *)channel;
    struct ferry_verbs_message message = {.call = FERRY_VERBS_CM_DESTROY_CHANNEL,
                                          .handle = own->handle};

    __atomic_store_n(&own->destroyed, true, __ATOMIC_SEQ_CST);
    ferry_verbs_call(__func__, &message, NULL);
    close(channel->fd);
    own->next_destroyed = __atomic_exchange_n(&destroyed, own, __ATOMIC_RELAXED);
}

struct cm_id *cm_id_new(struct rdma_event_channel *channel, void *context,
                        enum rdma_port_space space)
{
    static uint32_t made;
    struct cm_id *id = calloc(1, sizeof(*id));

    if (!id)
        return NULL;
    id->base = (struct rdma_cm_id){
        .channel = channel,
        .context = context,
        .ps = space,
        .qp_type = space == RDMA_PS_UDP || space == RDMA_PS_IPOIB ? IBV_QPT_UD : IBV_QPT_RC};
    id->ack_timeout = ACK_TIMEOUT;
    id->psn = __atomic_add_fetch(&made, 0x9e3779, __ATOMIC_RELAXED) & PSN_MASK;
    return id;
}

FERRY_EXPORT int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **created,
                                void *context, enum rdma_port_space space)
{
    struct rdma_event_channel *own = channel ? NULL : rdma_create_event_channel();
    struct cm_id *id = channel || own ? cm_id_new(channel ? channel : own, context, space) : NULL;
    struct ferry_verbs_message message = {.call = FERRY_VERBS_CM_CREATE_ID,
                                          .handle = id ? handle_of(id->base.channel) : 0,
                                          .number = space,
                                          .cm.cookie = (uintptr_t)id};

    if (!id || ferry_verbs_call(__func__, &message, NULL)) {
        if (own)
            rdma_destroy_event_channel(own);
        free(id);
        return -1;
    }
    id->handle = message.handle;
    id->synchronous = own != NULL;
    *created = &id->base;
    return 0;
}

FERRY_EXPORT int rdma_destroy_id(struct rdma_cm_id *base)
{
    struct cm_id *id = cm_id_of(base);
    struct ferry_verbs_message message = {0};

    if (cm_call(__func__, id, FERRY_VERBS_CM_DESTROY_ID, &message))
        return -1;
    cm_device_detach(id);
    if (id->synchronous)
        rdma_destroy_event_channel(base->channel);
    free(base->event);
    free(id->request_qp);
    free(id);
    return 0;
}

FERRY_EXPORT int rdma_migrate_id(struct rdma_cm_id *base, struct rdma_event_channel *channel)
{
    struct cm_id *id = cm_id_of(base);

    if (id->synchronous && !channel)
        return ferry_verbs_minus_one(EINVAL);

    struct rdma_event_channel *next = channel ? channel : rdma_create_event_channel();
    if (!next)
        return -1;
    struct ferry_verbs_message message = {.number = handle_of(next)};
    if (cm_call(__func__, id, FERRY_VERBS_CM_MIGRATE, &message)) {
        if (!channel)
            rdma_destroy_event_channel(next);
        return -1;
    }
    if (id->synchronous) {
        free(base->event);
        base->event = NULL;
        rdma_destroy_event_channel(base->channel);
    }
    id->synchronous = !channel;
    base->channel = next;
    return 0;
}

FERRY_EXPORT int rdma_set_option(struct rdma_cm_id *base, int level, int option, void *value,
                                 size_t size)
{
    struct cm_id *id = cm_id_of(base);
    const bool is_byte = option == RDMA_OPTION_ID_TOS || option == RDMA_OPTION_ID_ACK_TIMEOUT;

    if (level != RDMA_OPTION_ID || option < 0 || option > RDMA_OPTION_ID_ACK_TIMEOUT) {
        ferry_verbs_unsupported(__func__, "a path, or an option that is not known");
        return ferry_verbs_minus_one(ENOSYS);
    }
    if (size != (is_byte ? sizeof(uint8_t) : sizeof(int)))
        return ferry_verbs_minus_one(EINVAL);
    if (option == RDMA_OPTION_ID_TOS)
        id->traffic_class = *(uint8_t *)value;
    if (option == RDMA_OPTION_ID_ACK_TIMEOUT)
        id->ack_timeout = *(uint8_t *)value & ACK_TIMEOUT_MAX;
    if (option == RDMA_OPTION_ID_REUSEADDR)
        id->shares_port = *(int *)value;
    return 0;
}

FERRY_EXPORT int rdma_bind_addr(struct rdma_cm_id *base, struct sockaddr *address)
{
    struct cm_id *id = cm_id_of(base);
    struct ferry_verbs_message message = {.number = id->shares_port,
                                          .cm.adapter = FERRY_VERBS_ANY_ADAPTER};
    struct cm_device *device = NULL;

    if (!cm_address_size(address))
        return ferry_verbs_minus_one(EAFNOSUPPORT);
    if (!cm_address_is_any(address)) {
        device = cm_device_of(address);
        if (!device)
            return ferry_verbs_minus_one(EADDRNOTAVAIL);
        message.cm.adapter = device->index;
    }
    memcpy(&message.cm.source, address, cm_address_size(address));
    if (cm_call(__func__, id, FERRY_VERBS_CM_BIND, &message))
        return -1;
    id->bound = true;
    base->route.addr.src_sin6 = message.cm.source.v6;
    return device ? cm_device_attach(id, device) : 0;
}

FERRY_EXPORT int rdma_listen(struct rdma_cm_id *base, int backlog)
{
    struct ferry_verbs_message message = {0};
    struct sockaddr_in any = {.sin_family = AF_INET};

    (void)backlog;
    if (!cm_id_of(base)->bound && rdma_bind_addr(base, (struct sockaddr *)&any))
        return -1;
    return cm_call(__func__, cm_id_of(base), FERRY_VERBS_CM_LISTEN, &message);
}

FERRY_EXPORT __be16 rdma_get_src_port(struct rdma_cm_id *id)
{
    return id->route.addr.src_sin.sin_port;
}

FERRY_EXPORT __be16 rdma_get_dst_port(struct rdma_cm_id *id)
{
    return id->route.addr.dst_sin.sin_port;
}
