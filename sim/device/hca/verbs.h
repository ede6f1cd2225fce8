/* The verbs interface to the adapter (hca.h): its handles, and the rules of verbs.
 *
 *   events.c    completion queues, channels and asynchronous events
 *   requests.c  posting and polling
 *   modify.c    the states of a queue pair
 *   create.c    making and destroying objects
 *   calls.c     contexts, and the one switch */
#ifndef FERRY_SIM_DEVICE_HCA_VERBS_H
#define FERRY_SIM_DEVICE_HCA_VERBS_H

#include "sim/device/hca/objects.h"

enum hca_object_kind {
    HCA_QP, /* In an order in which they can be destroyed. */
    HCA_AH,
    HCA_MR,
    HCA_SRQ,
    HCA_CQ,
    HCA_CHANNEL,
    HCA_PD,
    HCA_OBJECT_KINDS,
};

/* Each of the structs below begins with this. */
struct hca_object {
    enum hca_object_kind kind;
    uint32_t handle;
    uint32_t users;
    uint64_t serial;
    uint64_t cookie;
    uint64_t tag; /* Of the call that made it. */
};

struct hca_events {
    struct ferry_list list;
    const struct hca_object *channel; /* NULL for the asynchronous ones. */
};

struct hca_verbs {
    struct ferry_hca_context context;
    struct ferry_hca_user *user;
    struct hca_table objects;
    uint64_t objects_made;
    uint32_t counts[HCA_OBJECT_KINDS];
    uint32_t lost_receives;
    struct hca_events events;
    struct hca_writes writes;
};

struct hca_verbs_pd {
    struct hca_object object;
    struct hca_domain domain;
};

struct hca_verbs_mr {
    struct hca_object object;
    struct hca_memory memory;
};

struct hca_verbs_ah {
    struct hca_object object;
    struct hca_domain *domain;
    struct hca_route route;
};

struct hca_verbs_channel {
    struct hca_object object;
    struct hca_events events;
};

struct hca_verbs_cq {
    struct hca_object object;
    struct hca_cq cq;
    struct hca_verbs *verbs;
    struct hca_verbs_channel *channel; /* May be NULL. */
    uint32_t depth;
    uint32_t count;
    enum {
        HCA_UNARMED,
        HCA_ARMED_FOR_SOLICITED,
        HCA_ARMED,
    } armed;
    bool overrun;
    struct ferry_sim_timer timer; /* Breaks its queue pairs after an overrun. */
};

struct hca_verbs_srq {
    struct hca_object object;
    struct hca_receives receives;
    struct hca_verbs *verbs;
    struct ferry_hca_queue granted;
};

struct hca_verbs_qp {
    struct hca_object object;
    struct hca_qp qp;
    struct hca_receives receives; /* Unless it has a shared queue. */
    struct ferry_hca_qp_setup granted;
    struct ferry_hca_qp_attributes attributes; /* Their state is the last that was asked for. */
};

static inline struct hca_verbs *hca_verbs_of(struct ferry_hca_context *context)
{
    return FERRY_CONTAINER(context, struct hca_verbs, context);
}

static inline struct hca_verbs_cq *hca_verbs_cq_of(struct hca_cq *cq)
{
    return FERRY_CONTAINER(cq, struct hca_verbs_cq, cq);
}

static inline struct hca_object *hca_object_at(const struct hca_verbs *verbs, uint32_t handle)
{
    struct hca_object *object =
        hca_table_find(&verbs->objects, (handle & ((1 << HCA_KEY_SLOT_BITS) - 1)) - 1);

    return object && object->handle == handle ? object : NULL;
}

/* events.c */
extern const struct hca_listener ferry_hca_verbs_listener;
extern const char *const ferry_hca_object_names[HCA_OBJECT_KINDS];
/* The struct of that kind, or NULL after reporting the misuse. */
void *ferry_hca_object_find(struct hca_verbs *verbs, uint32_t handle, enum hca_object_kind kind);
void ferry_hca_cq_init(struct hca_verbs *verbs, struct hca_verbs_cq *cq);
/* Takes out the oldest completion, of which there must be one. The caller gives it back. */
struct hca_completion *ferry_hca_cq_pop(struct hca_verbs_cq *cq);
/* Before a reset: removes its completions, or leaves them with no queue pair, as the habit is. */
void ferry_hca_completions_detach(struct hca_verbs *verbs, struct hca_qp *qp);
int ferry_hca_event_get(struct hca_verbs *verbs, struct hca_events *events,
                        struct ferry_hca_call *call);
/* Removes those of an object, or all for NULL. */
void ferry_hca_events_forget(struct hca_verbs *verbs, struct hca_events *events,
                             const struct hca_object *object);

/* modify.c */
int ferry_hca_qp_modify(struct hca_verbs *verbs, struct hca_verbs_qp *qp,
                        struct ferry_hca_call *call);
/* As ferry_hca_route_find, and reports a bad path. */
int ferry_hca_path_check(struct hca_verbs *verbs, const struct ferry_hca_path *path,
                         struct hca_route *route, uint64_t *blocked_ns);

/* create.c */
int ferry_hca_object_create(struct hca_verbs *verbs, struct ferry_hca_call *call);
/* Whether or not it is in use. */
void ferry_hca_object_destroy(struct hca_verbs *verbs, struct hca_object *object);
/* What a completion queue is granted, or 0 if that depth is refused. */
uint32_t ferry_hca_cq_depth(const struct ferry_hca *hca, uint32_t asked);

#endif
