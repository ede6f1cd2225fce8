/* The calls of libibverbs, turned into those of the simulated adapter. Each has the arguments and
 * results of its namesake. Only classic verbs are used.
 *
 * What needs an operating system is left to the caller: the list of devices, descriptors, waiting,
 * locks, and the count of acknowledged events. */
#ifndef FERRY_SIM_IBV_IBV_H
#define FERRY_SIM_IBV_IBV_H

#include <infiniband/verbs.h>
#include <stddef.h>

#include "sim/device/hca/calls.h"
#include "util/allocator.h"

/* The way to one context of an adapter. Embed it. The four functions are those of
 * sim/device/hca/hca.h; tags reach them as 0, for them to fill in. */
struct ferry_ibv_transport {
    int (*call)(struct ferry_ibv_transport *transport, struct ferry_hca_call *call);
    int (*post_send)(struct ferry_ibv_transport *transport, uint32_t qp,
                     struct ferry_hca_send *send, const struct ferry_hca_piece *pieces,
                     const uint8_t *inline_bytes);
    int (*post_receive)(struct ferry_ibv_transport *transport, uint32_t queue,
                        struct ferry_hca_receive *receive, const struct ferry_hca_piece *pieces);
    int (*poll)(struct ferry_ibv_transport *transport, uint32_t cq,
                struct ferry_hca_completion *completions, uint32_t capacity);
    struct ferry_allocator *allocator;
    /* Zeroed bytes for the caller, after each struct ibv_qp, ibv_cq, ibv_srq or ferry_ibv_channel.
     * An object's cookie is its address. */
    size_t spare;
};

/* A struct verbs_context ends with its ibv_context, so the two may overlap. */
struct ferry_ibv_context {
    struct ibv_context verbs;
    struct ferry_ibv_transport *transport;
};

struct ferry_ibv_channel {
    struct ibv_comp_channel verbs;
    uint32_t handle;
};

/* Sets `transport`, `num_comp_vectors`, and the five calls of the data path in `verbs.ops`. */
void ferry_ibv_context_init(struct ferry_ibv_context *context,
                            struct ferry_ibv_transport *transport);
/* For the caller's own use of the transport. Returns 0 or a positive errno, which it also sets. */
int ferry_ibv_call(struct ibv_context *context, struct ferry_hca_call *call);

int ferry_ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes);
/* Writes up to `link_layer`, and then `flags` if the header has it. */
int ferry_ibv_query_port(struct ibv_context *context, uint8_t port,
                         struct ibv_port_attr *attributes);
int ferry_ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid);
int ferry_ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, uint16_t *pkey);

struct ibv_pd *ferry_ibv_alloc_pd(struct ibv_context *context);
int ferry_ibv_dealloc_pd(struct ibv_pd *pd);
/* As ibv_reg_mr_iova2. */
struct ibv_mr *ferry_ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
                                unsigned access);
int ferry_ibv_dereg_mr(struct ibv_mr *mr);
struct ibv_ah *ferry_ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *path);
int ferry_ibv_destroy_ah(struct ibv_ah *ah);

/* Its `fd` is -1. */
struct ibv_comp_channel *ferry_ibv_create_comp_channel(struct ibv_context *context);
int ferry_ibv_destroy_comp_channel(struct ibv_comp_channel *channel);
struct ibv_cq *ferry_ibv_create_cq(struct ibv_context *context, int depth, void *cq_context,
                                   struct ibv_comp_channel *channel, int vector);
int ferry_ibv_resize_cq(struct ibv_cq *cq, int depth);
int ferry_ibv_destroy_cq(struct ibv_cq *cq);

struct ibv_srq *ferry_ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *setup);
int ferry_ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attributes, int mask);
int ferry_ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attributes);
int ferry_ibv_destroy_srq(struct ibv_srq *srq);

struct ibv_qp *ferry_ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *setup);
int ferry_ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask);
int ferry_ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask,
                       struct ibv_qp_init_attr *setup);
int ferry_ibv_destroy_qp(struct ibv_qp *qp);

/* Neither waits: with no event they return -1, and errno is EAGAIN. */
int ferry_ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context);
int ferry_ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event);

/* The data path, which `verbs.ops` leads to. */
int ferry_ibv_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **refused);
int ferry_ibv_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused);
int ferry_ibv_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr,
                            struct ibv_recv_wr **refused);
int ferry_ibv_poll_cq(struct ibv_cq *cq, int capacity, struct ibv_wc *completions);
int ferry_ibv_req_notify_cq(struct ibv_cq *cq, int solicited_only);

#endif
