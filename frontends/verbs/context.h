/* What the files of the drop-in libibverbs share. sim/ibv turns each verb into a call of the
 * adapter; these files carry that to `ferry exec`, and add what needs an operating system. */
#ifndef FERRY_FRONTENDS_VERBS_CONTEXT_H
#define FERRY_FRONTENDS_VERBS_CONTEXT_H

#include "frontends/verbs/call.h"
#include "sim/ibv/ibv.h"
#include "util/list.h"

/* verbs.h puts inline wrappers in front of the functions that are defined here. */
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

struct dropin_device {
    struct ibv_device base;
    /* libmlx5 and libefa look here to see whether a device is theirs. */
    const void *provider_operations;
    uint32_t index;
    uint64_t guid; /* Big-endian. */
};

struct dropin_context {
    struct ferry_ibv_transport transport;
    uint32_t handle;
    uint32_t generation;
    struct verbs_context verbs;
    struct ferry_ibv_transport *tail; /* With the end of the above, a struct ferry_ibv_context. */
};

struct dropin_cq {
    union {
        struct ibv_cq base;
        struct ibv_cq_ex ex;
    };
    uint32_t place; /* In the page. */
    struct ibv_wc current;
};

struct dropin_qp {
    struct ibv_qp_ex ex;
    bool extended;
    /* What the ibv_wr_* calls have gathered since ibv_wr_start. */
    struct dropin_batch {
        struct dropin_request *requests;
        uint32_t count;
        uint32_t capacity;
        int status;
    } batch;
};

/* What passes between an exported function and the transport, around sim/ibv. */
struct dropin_call {
    const char *name;
    uint32_t number; /* Of a control call's message, in and out. */
    int descriptor;  /* That came with its answer. */
};

extern __thread struct dropin_call dropin_call __attribute__((tls_model("initial-exec")));

/* Each exported function that may reach the adapter starts with this. */
static inline void dropin_enter(const char *name)
{
    dropin_call = (struct dropin_call){.name = name};
}

/* context.c: a context with the classic operations; or NULL, with errno. */
struct dropin_context *dropin_context_open(struct ibv_device *device);
int dropin_context_close(struct ibv_context *context);

/* events.c. Destroying an object waits until its events are acknowledged, and no event may be
 * fetched meanwhile: call the first before, and the second after. The counts in verbs' structs are
 * of the events that are not yet acknowledged. `more` may be NULL. */
void dropin_events_hold(const uint32_t *unacknowledged, const uint32_t *more);
void dropin_events_release(void);

/* Each file fills in the operations that verbs.h calls through a context. */
void dropin_completion_operations(struct verbs_context *verbs);
void dropin_queue_pair_operations(struct verbs_context *verbs);
void dropin_unsupported_operations(struct verbs_context *verbs);

/* batch.c */
void dropin_batch_init(struct dropin_qp *qp);

#endif
