/* The simulator's own fabric, on the inside of the adapter. fabric.c has the device, its memory and
 * its events, queue_pair.c the states of a queue pair, post.c its work, datagram.c the datagrams,
 * and checks.c the rules that they share. */
#ifndef FERRY_SIM_DEVICE_FABRIC_OBJECTS_H
#define FERRY_SIM_DEVICE_FABRIC_OBJECTS_H

#include "sim/device/adapter.h"
#include "sim/device/hca/objects.h"

struct sim_fabric {
    struct ferry_sim_adapter base;
    struct ferry_hca_context context;
    struct hca_cq cq;
    struct hca_receives shared;
    struct ferry_fabric_queues queues;
    uint32_t promised; /* Completions that all posted work could yield. */
    uint32_t quirks;
    uint32_t domains;
    bool started;
    bool abandoned; /* A queue pair was destroyed undrained, so there may be no further poll. */
    struct ferry_sim_gate receive_gate;

    struct hca_qp datagram_qp; /* It has the adapter's first slot. */
    struct hca_receives datagram_receives;
    struct ferry_sim_stock datagrams;
    struct ferry_list old_routes;
    uint32_t old_route_count;
    struct ferry_hca_profile profile;
};

struct sim_domain {
    struct ferry_domain base;
    struct hca_domain domain;
    struct sim_fabric *fabric; /* NULL once destroyed. */
};

struct sim_memory {
    struct ferry_memory base;
    struct hca_memory memory;
};

struct sim_qp {
    struct ferry_qp base;
    uint32_t serial; /* Keeps apart two uses of a number, by way of the packet sequence numbers. */
    struct hca_qp qp;
    struct sim_qp *peer; /* NULL if the address named nothing. */
    struct ferry_sim_timer state_timer;
    bool connected; /* qp_connect has succeeded. It is ready to send once QP_CONNECTED is queued. */
    bool active;
    bool failing; /* qp_fail was called. */
    bool drained; /* QP_DRAINED has been polled. */
    bool gone;
};

static inline struct sim_fabric *sim_fabric_of(struct ferry_fabric *fabric)
{
    return FERRY_CONTAINER(fabric, struct sim_fabric, base.fabric);
}

static inline struct sim_fabric *sim_fabric_at(struct ferry_hca_context *context)
{
    return FERRY_CONTAINER(context, struct sim_fabric, context);
}

static inline struct sim_qp *sim_qp_at(struct hca_qp *qp)
{
    return FERRY_CONTAINER(qp, struct sim_qp, qp);
}

static inline struct hca_memory *sim_memory_at(const struct ferry_memory *handle)
{
    return &FERRY_CONTAINER(handle, struct sim_memory, base)->memory;
}

/* `handle` may be NULL. */
static inline struct hca_memory *sim_memory_of(const struct ferry_memory *handle)
{
    return handle ? sim_memory_at(handle) : NULL;
}

static inline void sim_notice(struct hca_qp *qp, enum ferry_fabric_event_kind kind)
{
    hca_cq_add(qp->send_cq, hca_completion_new(qp, kind, FERRY_HCA_SUCCESS));
}

/* checks.c: these three return 0, or the misuse. */
int ferry_sim_fabric_check_started(struct sim_fabric *fabric, const char *call);
int ferry_sim_fabric_overrun(struct sim_fabric *fabric, uint32_t count);
int ferry_sim_memory_check(struct sim_fabric *fabric, const struct hca_memory *memory,
                           const struct hca_domain *domain, const uint8_t *buffer, uint32_t length,
                           uint32_t access);

/* Books room in the completion queue. Returns 0, or the misuse. */
static inline int sim_promise(struct sim_fabric *fabric, uint32_t count)
{
    if (count > fabric->queues.completions - fabric->promised)
        return ferry_sim_fabric_overrun(fabric, count);
    fabric->promised += count;
    return 0;
}

/* queue_pair.c */
void ferry_sim_qp_event(struct hca_qp *qp, enum ferry_hca_event_kind kind);
int ferry_sim_qp_create(struct ferry_fabric *base, struct ferry_domain *handle, uint32_t send_depth,
                        struct ferry_qp **created);
int ferry_sim_qp_connect(struct ferry_fabric *base, struct ferry_qp *handle,
                         const struct ferry_qp_path *path);
void ferry_sim_qp_fail(struct ferry_fabric *base, struct ferry_qp *handle);
void ferry_sim_qp_destroy(struct ferry_fabric *base, struct ferry_qp *handle);

/* post.c */
int ferry_sim_post(struct ferry_fabric *base, struct ferry_qp *handle, const struct ferry_wr *wrs,
                   uint32_t count);
int ferry_sim_post_receives(struct ferry_fabric *base, uint32_t count);

/* datagram.c */
void ferry_sim_datagrams_open(struct sim_fabric *fabric);
void ferry_sim_datagrams_start(struct sim_fabric *fabric, struct ferry_fabric_address *self);
/* Frees what a send or a receive held, and sets the event's id and length. */
void ferry_sim_datagram_polled(struct sim_fabric *fabric, const struct hca_completion *completion,
                               struct ferry_fabric_event *event);
int ferry_sim_route_create(struct ferry_fabric *base, const struct ferry_fabric_address *address,
                           struct ferry_route **created);
void ferry_sim_route_destroy(struct ferry_fabric *base, struct ferry_route *handle);
int ferry_sim_datagram_send(struct ferry_fabric *base, const struct ferry_route *handle,
                            uint64_t id, const uint8_t *bytes, uint32_t length,
                            const struct ferry_memory *registered);
int ferry_sim_datagram_receive(struct ferry_fabric *base, uint64_t id, uint8_t *buffer,
                               uint32_t length, const struct ferry_memory *registered);

#endif
