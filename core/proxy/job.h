/* A job: the ranks of one core that share a key, with their links and their two pools. An embedded
 * core's job has no pools, because the fabric reaches its rank's memory.
 *
 * It lasts until its last rank has gone and its links have ended. */
#ifndef FERRY_CORE_PROXY_JOB_H
#define FERRY_CORE_PROXY_JOB_H

#include "core/link/link.h"
#include "core/proxy/pool.h"
#include "core/proxy/state.h"

enum ferry_pool_side {
    FERRY_POOL_OUT,
    FERRY_POOL_IN,
    FERRY_POOL_SIDES,
};

/* A place in a line, for a pool or a fence, and the link to wake. */
struct ferry_waiter {
    struct ferry_list node;
    struct ferry_link *link;
};

struct ferry_job_pool {
    struct ferry_pool ring;
    struct ferry_link **holders; /* Of each slice. */
    uint8_t *bytes;
    struct ferry_memory *memory;
    struct ferry_list line;            /* Only the first may take a slice. */
    const struct ferry_waiter *served; /* The one that was last first in line, */
    uint32_t extras;                   /* and how many more slices it may take ahead of the line. */
};

struct ferry_job {
    struct ferry_share share;
    struct ferry_core *core;
    uint32_t number;
    uint32_t ranks;
    struct ferry_job_traffic traffic;
    struct ferry_list ready_ranks;
    struct ferry_list ready_channels;
    struct ferry_job_pool pools[FERRY_POOL_SIDES];
    struct ferry_name name; /* From the first of its ranks that gave one. */
};

static inline struct ferry_job *ferry_job_of(const struct ferry_share *share)
{
    return FERRY_CONTAINER(share, struct ferry_job, share);
}

/* Adds a rank to the job, which it makes if need be. NULL, with `*resource` set, if it cannot. */
struct ferry_job *ferry_job_join(struct ferry_core *core, uint64_t key, uint64_t label,
                                 enum ferry_resource *resource);
void ferry_job_leave(struct ferry_job *job);
/* Once it has no rank and no link. */
void ferry_job_destroy(struct ferry_job *job);

/* Bytes allocated for each pool: whole pages. */
uint64_t ferry_job_pool_bytes(const struct ferry_core *core);
/* The slices that each pool has records for. */
uint32_t ferry_job_slice_count(const struct ferry_core *core);

/* The link that has the oldest slice, or NULL. */
static inline struct ferry_link *ferry_pool_holder(const struct ferry_job_pool *pool)
{
    return ferry_pool_empty(&pool->ring) ? NULL
                                         : pool->holders[pool->ring.passed & pool->ring.slice_mask];
}

/* What a slice is for, for the view. */
struct ferry_slice_use {
    uint32_t length;
    uint32_t channel;
    uint32_t operation;
};

/* Returns a slice, or FERRY_NO_SLICE with `waiter` in line, to be woken at its turn. From then on
 * it must ask again whenever it is woken, or leave the line. */
uint32_t ferry_slice_take(struct ferry_job *job, enum ferry_pool_side side,
                          struct ferry_waiter *waiter, const struct ferry_slice_use *use);
/* `forwarded` unless its bytes are given up unread. */
void ferry_slice_release(struct ferry_job *job, enum ferry_pool_side side, uint32_t handle,
                         bool forwarded);
void ferry_slice_leave_line(struct ferry_job *job, enum ferry_pool_side side,
                            struct ferry_waiter *waiter);

/* Adds to the core's history. `id` is that of a channel end or a link. */
static inline struct ferry_history_event *ferry_job_note(const struct ferry_job *job, uint32_t id,
                                                         enum ferry_history_kind kind,
                                                         uint32_t operation, uint64_t offset,
                                                         uint32_t length)
{
    struct ferry_core *core = job->core;
    struct ferry_history_event *event = &core->history[core->history_count++ & core->history_mask];

    *event = (struct ferry_history_event){
        .time_ns = core->transport.now_ns,
        .offset = offset,
        .length = length,
        .channel = id,
        .operation = operation,
        .job = job->number,
        .kind = kind,
    };
    return event;
}

#endif
