/* The verbs backend's objects, and what its files share. The calls are those of core/fabric.h. */
#ifndef FERRY_BACKENDS_VERBS_OBJECTS_H
#define FERRY_BACKENDS_VERBS_OBJECTS_H

#include <errno.h>
#include <infiniband/verbs.h>

#include "backends/verbs/port.h"
#include "core/fabric.h"
#include "core/list.h"
#include "os/random.h"
#include "os/wait_set.h"

/* A failed completion has no opcode, so its queue pair and id must say what it was. */
#define VERBS_SHARED_RECEIVE_ID UINT64_MAX
enum {
    VERBS_DATAGRAM_SEND_ID,
    VERBS_DATAGRAM_RECEIVE_ID
};

enum {
    VERBS_BATCH = 32, /* Work requests or completions in one call. */
    VERBS_ROUTE_HEADER_SIZE = 40,
};

/* The user's ids of the datagram sends or receives that are posted; they complete in order. */
struct verbs_id_queue {
    uint64_t *ids;
    uint32_t mask;
    uint32_t head;
    uint32_t tail;
};

struct verbs_fabric {
    struct ferry_fabric base;
    struct ferry_verbs_port port;
    struct ibv_pd *pd; /* Of the datagram endpoint and the shared receive queue. */
    struct ferry_random packet_numbers;
    uint32_t domains_made;

    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_srq *srq;
    struct ibv_qp *datagram_qp;
    uint32_t datagram_depth;
    struct verbs_id_queue datagram_sends;
    struct verbs_id_queue datagram_receives;

    struct ferry_wait_set waits;
    struct ferry_wait_source channel_source;
    struct ferry_wait_source async_source;
    bool cq_armed;
    bool lost;
    bool loss_reported;

    /* A queue pair is in at most one of these. */
    struct ferry_list noticed;  /* With QP_CONNECTED or QP_BROKEN to report. */
    struct ferry_list flushing; /* In the error state. */
    struct ferry_list stopped;  /* Reset: drained when the completion queue is next empty. */
};

struct verbs_domain {
    struct ferry_domain base;
    struct ibv_pd *pd;
};

struct verbs_memory {
    struct ferry_memory base;
    struct ibv_mr *mr;
    uint32_t local_key;
};

struct verbs_qp {
    struct ferry_qp base;
    struct ibv_qp *qp; /* NULL if it had to be destroyed to stop it. */
    struct ferry_list link;
    uint32_t first_packet;
    bool connected_due;
    bool broken_due;
    bool broken;
    bool failed;
};

static inline struct verbs_fabric *verbs_fabric_of(struct ferry_fabric *fabric)
{
    return FERRY_CONTAINER(fabric, struct verbs_fabric, base);
}

static inline struct verbs_qp *verbs_qp_of(struct ferry_qp *qp)
{
    return FERRY_CONTAINER(qp, struct verbs_qp, base);
}

static inline struct ibv_pd *verbs_pd_of(struct ferry_domain *domain)
{
    return FERRY_CONTAINER(domain, struct verbs_domain, base)->pd;
}

static inline uint32_t verbs_local_key(const struct ferry_memory *memory)
{
    return FERRY_CONTAINER(memory, const struct verbs_memory, base)->local_key;
}

/* Drivers return an errno, its negative, or -1 with errno set. */
static inline int verbs_error(int result)
{
    if (result == -1)
        return errno ? -errno : -EIO;
    return result > 0 ? -result : result;
}

/* A full queue is ENOMEM. */
static inline int verbs_post_error(int result)
{
    result = verbs_error(result);
    return result == -ENOMEM ? -EAGAIN : result;
}

/* The error of a call that returned NULL when asked to pin `what`. */
int ferry_verbs_pin_error(const char *what);

/* queue_pair.c */
/* The most inline bytes, up to `wanted`, that a queue pair can have; or a negative errno. */
int ferry_verbs_probe_inline_size(struct verbs_fabric *fabric, uint32_t wanted);
int ferry_verbs_qp_create(struct ferry_fabric *base, struct ferry_domain *domain,
                          uint32_t send_depth, struct ferry_qp **created);
int ferry_verbs_qp_connect(struct ferry_fabric *base, struct ferry_qp *qp_base,
                           const struct ferry_qp_path *path);
void ferry_verbs_qp_fail(struct ferry_fabric *base, struct ferry_qp *qp_base);
/* Ends a failed queue pair's flushing: it adds no more completions. */
void ferry_verbs_qp_stop(struct verbs_qp *qp);
void ferry_verbs_qp_destroy(struct ferry_fabric *base, struct ferry_qp *qp_base);
int ferry_verbs_post(struct ferry_fabric *base, struct ferry_qp *qp_base,
                     const struct ferry_wr *wrs, uint32_t count);
int ferry_verbs_post_receives(struct ferry_fabric *base, uint32_t count);

/* datagram.c */
/* ferry_verbs_datagrams_stop undoes it, even after a failure. */
int ferry_verbs_datagrams_start(struct verbs_fabric *fabric, uint32_t depth);
void ferry_verbs_datagrams_stop(struct verbs_fabric *fabric);
/* Fills in all of `event` but its status. */
void ferry_verbs_datagram_done(struct verbs_fabric *fabric, const struct ibv_wc *completion,
                               struct ferry_fabric_event *event);
int ferry_verbs_route_create(struct ferry_fabric *base, const struct ferry_fabric_address *address,
                             struct ferry_route **created);
void ferry_verbs_route_destroy(struct ferry_fabric *base, struct ferry_route *route_base);
int ferry_verbs_datagram_send(struct ferry_fabric *base, const struct ferry_route *route_base,
                              uint64_t id, const uint8_t *bytes, uint32_t length,
                              const struct ferry_memory *memory);
int ferry_verbs_datagram_receive(struct ferry_fabric *base, uint64_t id, uint8_t *buffer,
                                 uint32_t length, const struct ferry_memory *memory);

/* events.c */
int ferry_verbs_events_start(struct verbs_fabric *fabric);
uint32_t ferry_verbs_poll(struct ferry_fabric *base, struct ferry_fabric_event *events,
                          uint32_t capacity);
void ferry_verbs_arm(struct ferry_fabric *base);

#endif
