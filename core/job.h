/* A job: the ranks of one core that share a key, with their protection domain and their two pools.
 * An embedded core's job has no pools, because the fabric reaches its rank's memory. */
#ifndef FERRY_CORE_JOB_H
#define FERRY_CORE_JOB_H

#include "core/pool.h"
#include "core/state.h"

struct ferry_channel;

enum ferry_pool_side {
    FERRY_POOL_OUT,
    FERRY_POOL_IN,
    FERRY_POOL_SIDES,
};

struct ferry_job_pool {
    struct ferry_pool ring;
    uint8_t *bytes;
    struct ferry_memory *memory;
    struct ferry_list line; /* Channels that wait for a slice; only the first may take one. */
    uint32_t served;        /* The channel that was last first in line, */
    uint32_t extras;        /* and how many more slices it may take ahead of the line. */
};

struct ferry_job {
    struct ferry_hash_node key_node;
    struct ferry_list node;
    uint32_t number;
    uint32_t holders;
    struct ferry_domain *domain;
    struct ferry_job_pool pools[FERRY_POOL_SIDES];
};

struct ferry_job *ferry_job_find(const struct ferry_core *core, uint64_t key);
/* Finds the job or makes it. Returns NULL if resources are short. */
struct ferry_job *ferry_job_hold(struct ferry_core *core, uint64_t key);
void ferry_job_release(struct ferry_core *core, struct ferry_job *job);

/* Bytes allocated for each pool: whole pages. */
uint64_t ferry_job_pool_bytes(const struct ferry_core *core);

/* Returns a slice, or FERRY_NO_SLICE with the channel in line, to be woken at its turn. From then
 * on it must ask again whenever it is woken, or leave the line. */
uint32_t ferry_slice_take(struct ferry_channel *channel, enum ferry_pool_side side, uint32_t length,
                          uint32_t operation);
void ferry_slice_release(struct ferry_channel *channel, enum ferry_pool_side side, uint32_t handle);
void ferry_slice_leave_line(struct ferry_channel *channel, enum ferry_pool_side side);

#endif
