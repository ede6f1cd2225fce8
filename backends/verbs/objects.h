/* The verbs backend's objects, and what its files share. The calls are those of core/api/fabric.h.
 */
#ifndef FERRY_BACKENDS_VERBS_OBJECTS_H
#define FERRY_BACKENDS_VERBS_OBJECTS_H

#include <errno.h>
#include <infiniband/verbs.h>

#include "backends/verbs/neighbour.h"
#include "backends/verbs/port.h"
#include "backends/verbs/system.h"
#include "core/api/fabric_events.h"
#include "os/locked_memory.h"
#include "os/mappings.h"
#include "os/random.h"
#include "os/wait_set.h"
#include "util/bytes.h"
#include "util/list.h"

/* A failed completion has no opcode, so its queue pair and id must say what it was. */
#define VERBS_SHARED_RECEIVE_ID UINT64_MAX
enum {
    VERBS_DATAGRAM_SEND_ID,
    VERBS_DATAGRAM_RECEIVE_ID,
    VERBS_HELD_DATAGRAM_ID,
};

enum {
    VERBS_BATCH = 32, /* Work requests or completions in one call. */
    VERBS_ROUTE_HEADER_SIZE = 40,
    VERBS_OWN_SENDS = 1, /* Slots of the datagram queue that are for held datagrams. */
};

struct verbs_datagram {
    uint64_t id; /* The user's. */
    bool over;
    enum ferry_fabric_status status;
};

/* The datagram sends or receives that have yet to be reported, in order of posting. */
struct verbs_datagram_queue {
    struct verbs_datagram *entries;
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
    bool fork_guarded; /* By ibv_fork_init. */

    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_srq *srq;
    struct ibv_qp *datagram_qp;
    uint32_t datagram_depth;
    struct verbs_datagram_queue datagram_sends;
    struct verbs_datagram_queue datagram_receives;
    uint32_t datagrams_completed; /* No send before this one is with the adapter. */

    struct ferry_hash neighbours;
    struct verbs_workers workers;
    struct ferry_list released; /* Held datagrams that may go now. */
    bool sending_released;      /* The first of them is with the adapter, */
    uint8_t *released_buffer;   /* in this copy. */
    struct ibv_mr *released_mr;

    struct ferry_wait_set waits;
    struct ferry_wait_source channel_source;
    struct ferry_wait_source async_source;
    struct verbs_timer timer; /* For the oldest in `stopping`. */
    uint64_t timer_ns;
    bool cq_armed;
    bool lost;
    bool loss_reported;

    /* A queue pair is in at most one of these, or waits in a neighbour's list. */
    struct ferry_list noticed;   /* With QP_CONNECTED or QP_BROKEN to report. */
    struct ferry_list stopping;  /* In the error state, and may still take shared receives. */
    struct ferry_list flushing;  /* In the error state, with all its completions in the queue. */
    struct ferry_list stopped;   /* Reset: drained when the completion queue is next empty. */
    struct ferry_list time_wait; /* Destroyed, as far as the user knows. */
    uint32_t time_wait_count;
};

struct verbs_domain {
    struct ferry_domain base;
    struct ibv_pd *pd;
    uint32_t references; /* The user's, and one for each queue pair. */
};

struct verbs_memory {
    struct ferry_memory base;
    struct ibv_mr *mr;
    uint32_t local_key;
};

struct verbs_qp {
    struct ferry_qp base;
    struct ibv_qp *qp; /* NULL if it had to be destroyed to stop it. */
    struct verbs_domain *domain;
    struct ferry_list link;
    uint32_t first_packet;
    struct ferry_verbs_peer peer;
    struct ferry_qp_path path;
    uint64_t deadline_ns; /* In `stopping` and `time_wait`. */
    bool awaits_neighbour;
    bool was_connected;
    bool takes_receives; /* From ready-to-receive until the adapter says that it took its last. */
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

static inline struct verbs_qp *verbs_qp_at(struct ferry_list *link)
{
    return FERRY_CONTAINER(link, struct verbs_qp, link);
}

static inline struct verbs_domain *verbs_domain_of(struct ferry_domain *domain)
{
    return FERRY_CONTAINER(domain, struct verbs_domain, base);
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
static inline int verbs_pin_error(const char *what)
{
    /* A limit of zero gives EPERM, and a queue that cannot be mapped EAGAIN. */
    if (errno != ENOMEM && errno != EPERM && errno != EAGAIN)
        return verbs_error(-1);
    ferry_locked_memory_warn(what);
    return -ENOMEM;
}

/* After ibv_fork_init the library calls madvise, which refuses a part of a huge page. */
static inline struct ibv_mr *verbs_pin(const struct verbs_fabric *fabric, struct ibv_pd *pd,
                                       uint8_t *first, uint64_t length, int rights)
{
    /* The parentheses avoid a macro that would need a recent library. */
    struct ibv_mr *mr = (ibv_reg_mr)(pd, first, length, rights);
    const uintptr_t lead = (uintptr_t)first % FERRY_HUGE_PAGE_SIZE;

    if (mr || errno != EINVAL || !fabric->fork_guarded)
        return mr;
    return (ibv_reg_mr)(pd, first - lead, ferry_round_up(lead + length, FERRY_HUGE_PAGE_SIZE),
                        rights);
}

/* limits.c */
/* Makes `pd` and fills in the limits, with up to `inline_size`. Errors as ferry_verbs_open. */
int ferry_verbs_measure(struct verbs_fabric *fabric, uint32_t inline_size,
                        struct ferry_error *error);

/* time_wait.c */
int ferry_verbs_domain_create(struct ferry_fabric *base, struct ferry_domain **created);
void ferry_verbs_domain_destroy(struct ferry_fabric *base, struct ferry_domain *domain);
void ferry_verbs_qp_destroy(struct ferry_fabric *base, struct ferry_qp *qp_base);
void ferry_verbs_time_wait_expire(struct verbs_fabric *fabric);
/* Frees them all now, for what they hold is needed. Returns whether there were any. */
bool ferry_verbs_time_wait_end(struct verbs_fabric *fabric);

/* queue_pair.c */
int ferry_verbs_qp_create(struct ferry_fabric *base, struct ferry_domain *domain,
                          uint32_t send_depth, struct ferry_qp **created);
int ferry_verbs_qp_connect(struct ferry_fabric *base, struct ferry_qp *qp_base,
                           const struct ferry_qp_path *path);
/* Connects the queue pairs that waited for its lookup, or breaks them if that failed. */
void ferry_verbs_qps_resume(struct verbs_fabric *fabric, struct verbs_neighbour *neighbour);
void ferry_verbs_qp_fail(struct ferry_fabric *base, struct ferry_qp *qp_base);
/* Starts to drain a failed queue pair that is in no list. */
void ferry_verbs_qp_drain(struct verbs_fabric *fabric, struct verbs_qp *qp);
/* Ends a failed queue pair's flushing: it adds no more completions. */
void ferry_verbs_qp_stop(struct verbs_qp *qp);
int ferry_verbs_post(struct ferry_fabric *base, struct ferry_qp *qp_base,
                     const struct ferry_wr *wrs, uint32_t count);
int ferry_verbs_post_receives(struct ferry_fabric *base, uint32_t count);

/* datagram.c */
/* ferry_verbs_datagrams_stop undoes it, even after a failure. */
int ferry_verbs_datagrams_start(struct verbs_fabric *fabric, uint32_t depth);
void ferry_verbs_datagrams_stop(struct verbs_fabric *fabric);
/* `output` has room for an event. */
void ferry_verbs_datagram_done(struct verbs_fabric *fabric, const struct ibv_wc *completion,
                               enum ferry_fabric_status status, struct ferry_fabric_events *output);
/* Reports the sends that are over, in order. */
void ferry_verbs_datagrams_report(struct verbs_fabric *fabric, struct ferry_fabric_events *output);
/* Sends the next held datagram that may go, unless one is with the adapter. */
void ferry_verbs_datagrams_release(struct verbs_fabric *fabric);
/* Sends the datagrams that waited for its lookup, or drops them if it has no handle. */
void ferry_verbs_datagrams_resume(struct verbs_fabric *fabric, struct verbs_neighbour *neighbour);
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
void ferry_verbs_events_stop(struct verbs_fabric *fabric);
uint32_t ferry_verbs_poll(struct ferry_fabric *base, struct ferry_fabric_event *events,
                          uint32_t capacity);
void ferry_verbs_arm(struct ferry_fabric *base);

#endif
