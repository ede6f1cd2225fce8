/* What the files of the drop-in librdmacm share. `ferry exec` keeps the ports and carries the
 * messages; the library drives the queue pair, as the real one does. Functions here that can fail
 * return 0, or -1 with errno. */
#ifndef FERRY_FRONTENDS_VERBS_CM_ID_H
#define FERRY_FRONTENDS_VERBS_CM_ID_H

#include <rdma/rdma_cma.h>

#include "frontends/verbs/call.h"

/* An adapter. It stays open once any id has needed one. */
struct cm_device {
    struct ibv_context *context;
    struct ibv_pd *pd; /* For ids that bring none, while any id is bound to it. */
    uint32_t users;
    uint32_t index;
    struct ibv_port_attr port;
    union ibv_gid gid;
    uint8_t gid_index;
    uint8_t responder_resources_max;
    uint8_t initiator_depth_max;
};

struct cm_channel {
    struct rdma_event_channel base;
    uint32_t handle;
    bool destroyed; /* It is never freed: another thread may be about to wait on it. */
    struct cm_channel *next_destroyed;
};

struct cm_id {
    struct rdma_cm_id base;
    uint32_t handle;
    bool synchronous; /* Its channel is its own. */
    bool shares_port;
    bool bound;
    bool requested; /* A peer's request made it. */
    bool peer_known;
    struct cm_device *device;
    const struct cm_device *peer_device;
    struct ibv_sa_path_rec path;
    struct ibv_qp_init_attr *request_qp; /* Of a listening endpoint. */

    uint32_t psn;
    uint32_t peer_psn;
    uint32_t peer_qp_number;
    uint8_t responder_resources;
    uint8_t initiator_depth;
    uint8_t retry_count;
    uint8_t rnr_retry_count;
    uint8_t ack_timeout;
    uint8_t traffic_class;
};

static inline struct cm_id *cm_id_of(struct rdma_cm_id *base)
{
    return (struct cm_id *)base;
}

static inline int cm_call(const char *name, const struct cm_id *id, enum ferry_verbs_call call,
                          struct ferry_verbs_message *message)
{
    message->call = call;
    message->handle = id->handle;
    return ferry_verbs_minus_one(ferry_verbs_call(name, message, NULL));
}

/* device.c */
/* NULL, with ENODEV, if there is no such adapter. */
struct cm_device *cm_device_at(uint32_t index);
/* The adapter that has this address, or NULL if it is not of this machine. */
struct cm_device *cm_device_of(const struct sockaddr *address);
int cm_device_attach(struct cm_id *id, struct cm_device *device);
void cm_device_detach(struct cm_id *id);
/* Sets the path from the id's adapter to its peer's. */
void cm_set_route(struct cm_id *id);
struct ibv_ah_attr cm_address_vector(const struct cm_id *id);

/* address.c */
/* 0 for a family other than IPv4 and IPv6. */
socklen_t cm_address_size(const struct sockaddr *address);
bool cm_address_is_any(const struct sockaddr *address);

/* id.c: an id with no handle yet, or NULL. */
struct cm_id *cm_id_new(struct rdma_event_channel *channel, void *context,
                        enum rdma_port_space space);

/* queue_pair.c: both do nothing if the id has no queue pair. */
int cm_qp_make_ready(struct cm_id *id);
int cm_qp_fail(struct cm_id *id);

/* events.c: for a synchronous id, waits for the outcome of what it began. */
int cm_complete(struct cm_id *id);

#endif
