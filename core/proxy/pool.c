#include "core/proxy/pool.h"

#include "core/api/config.h"
#include "util/assert.h"

void ferry_pool_init(struct ferry_pool *pool, uint32_t size, struct ferry_slice *slices,
                     uint32_t slice_count, uint32_t first_counter)
{
    *pool = (struct ferry_pool){
        .slices = slices,
        .slice_mask = slice_count - 1,
        .size = size,
        .lap = first_counter,
        .tail = first_counter,
        .taken = first_counter,
        .passed = first_counter,
    };
}

/* Takes the bytes at `offset` of the lap that starts at the counter `lap`, if they are free. */
static inline uint32_t take_at(struct ferry_pool *pool, uint64_t lap, uint64_t offset,
                               uint32_t length)
{
    const uint64_t end = offset + length;

    if (lap + end - pool->tail > pool->size)
        return FERRY_NO_SLICE;
    if (pool->taken - pool->passed > pool->slice_mask)
        return FERRY_NO_SLICE;

    const uint32_t handle = pool->taken++ & pool->slice_mask;
    struct ferry_slice *slice = &pool->slices[handle];

    slice->offset = (uint32_t)offset;
    slice->length = length;
    slice->released = false;
    pool->head_offset = (uint32_t)end;
    return handle;
}

/* Out of line, so that the usual take has no registers to save. */
static __attribute__((noinline)) uint32_t take_wrapped(struct ferry_pool *pool, uint32_t length)
{
    FERRY_ASSERT(length <= pool->size);

    const uint32_t handle = take_at(pool, pool->lap + pool->size, 0, length);

    if (handle != FERRY_NO_SLICE)
        pool->lap += pool->size;
    return handle;
}

uint32_t ferry_pool_take(struct ferry_pool *pool, uint32_t length)
{
    const uint32_t offset =
        (pool->head_offset + FERRY_SLICE_ALIGNMENT - 1) & -(uint32_t)FERRY_SLICE_ALIGNMENT;

    FERRY_ASSERT(length > 0);
    if ((uint64_t)offset + length > pool->size)
        return take_wrapped(pool, length);
    return take_at(pool, pool->lap, offset, length);
}

/* The oldest slice has been released. */
static __attribute__((noinline)) bool move_tail(struct ferry_pool *pool)
{
    uint32_t passed = pool->passed;

    while (++passed != pool->taken) {
        const struct ferry_slice *oldest = &pool->slices[passed & pool->slice_mask];

        if (!oldest->released) {
            /* What lies beyond the head was taken on the lap before. */
            pool->tail =
                pool->lap + oldest->offset - (oldest->offset < pool->head_offset ? 0 : pool->size);
            pool->passed = passed;
            return true;
        }
    }
    pool->passed = passed;
    /* Starting afresh lets an empty pool grant any size, and reuses lines that are still cached. */
    pool->lap += pool->head_offset;
    pool->head_offset = 0;
    pool->tail = pool->lap;
    return true;
}

bool ferry_pool_release(struct ferry_pool *pool, uint32_t handle)
{
    struct ferry_slice *slice = &pool->slices[handle];

    FERRY_ASSERT(!slice->released);
    slice->released = true;
    return handle == (pool->passed & pool->slice_mask) && move_tail(pool);
}
