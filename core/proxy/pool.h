/* A ring pool: the arithmetic of slices, apart from the memory that they stand for.
 *
 * Slices are taken in order at the head, start on a 64-byte boundary, and wrap rather than straddle
 * the end. They are released in any order, and the tail passes only released ones. Live slices
 * never overlap, and an empty pool grants any size up to its own. Fairness is the caller's job. */
#ifndef FERRY_CORE_PROXY_POOL_H
#define FERRY_CORE_PROXY_POOL_H

#include <stdbool.h>
#include <stdint.h>

#define FERRY_NO_SLICE UINT32_MAX

struct ferry_slice {
    uint32_t offset;
    uint32_t length;
    bool released;
    /* For diagnosis; the taker fills these in. */
    uint32_t channel;
    uint32_t operation;
    uint64_t taken_ns;
};

struct ferry_pool {
    struct ferry_slice *slices;
    uint64_t size;
    /* Counters of bytes that only grow, with padding and skipped ends. The head is at
     * `lap + head_offset`. */
    uint64_t lap;
    uint64_t tail;
    uint32_t head_offset; /* One past the last byte taken, not rounded. */
    uint32_t slice_mask;
    /* Counters of slices, modulo 2^32. */
    uint32_t taken;
    uint32_t passed;
};

/* `size` is at most 2^31. `slices` is borrowed, and has `slice_count` places, a power of two. */
void ferry_pool_init(struct ferry_pool *pool, uint32_t size, struct ferry_slice *slices,
                     uint32_t slice_count, uint32_t first_counter);

/* Returns a handle, an index into `slices`; or FERRY_NO_SLICE, changing nothing, until more has
 * been released. `length` is from 1 to the pool's size. */
uint32_t ferry_pool_take(struct ferry_pool *pool, uint32_t length);

/* Returns whether the tail moved, which it does if this was the oldest slice. */
bool ferry_pool_release(struct ferry_pool *pool, uint32_t handle);

static inline uint32_t ferry_pool_used(const struct ferry_pool *pool)
{
    return (uint32_t)(pool->lap + pool->head_offset - pool->tail);
}

static inline bool ferry_pool_empty(const struct ferry_pool *pool)
{
    return pool->taken == pool->passed;
}

static inline uint32_t ferry_pool_tail_offset(const struct ferry_pool *pool)
{
    return ferry_pool_empty(pool) ? pool->head_offset
                                  : pool->slices[pool->passed & pool->slice_mask].offset;
}

#endif
