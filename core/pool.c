#include "core/pool.h"

#include "core/assert.h"
#include "core/config.h"

void ferry_pool_init(struct ferry_pool *pool, uint32_t size, struct ferry_slice *slices,
                     uint32_t slice_count, uint32_t first_counter)
{
    *pool = (struct ferry_pool){
        .slices = slices,
        .slice_mask = slice_count - 1,
        .size = size,
        .head = first_counter,
        .tail = first_counter,
        .taken = first_counter,
        .passed = first_counter,
    };
}

uint32_t ferry_pool_take(struct ferry_pool *pool, uint32_t length)
{
    const uint32_t padding = -pool->head_offset % FERRY_SLICE_ALIGNMENT;
    const bool wraps = (uint64_t)pool->head_offset + padding + length > pool->size;
    const uint32_t gap = wraps ? pool->size - pool->head_offset : padding;

    FERRY_ASSERT(length - 1 < pool->size);
    if ((uint64_t)ferry_pool_used(pool) + gap + length > pool->size)
        return FERRY_NO_SLICE;
    if (pool->taken - pool->passed > pool->slice_mask)
        return FERRY_NO_SLICE;

    const uint32_t handle = pool->taken++ & pool->slice_mask;
    struct ferry_slice *slice = &pool->slices[handle];

    slice->position = pool->head + gap;
    slice->offset = wraps ? 0 : pool->head_offset + padding;
    slice->length = length;
    slice->released = false;
    pool->head = slice->position + length;
    pool->head_offset = slice->offset + length;
    return handle;
}

bool ferry_pool_release(struct ferry_pool *pool, uint32_t handle)
{
    struct ferry_slice *slices = pool->slices;
    uint32_t passed = pool->passed;

    FERRY_ASSERT(!slices[handle].released);
    slices[handle].released = true;
    if (handle != (passed & pool->slice_mask))
        return false;

    do
        passed++;
    while (passed != pool->taken && slices[passed & pool->slice_mask].released);
    pool->passed = passed;

    if (passed != pool->taken) {
        pool->tail = slices[passed & pool->slice_mask].position;
        return true;
    }
    /* Starting afresh lets an empty pool grant any size, and reuses lines that are still cached. */
    pool->tail = pool->head;
    pool->head_offset = 0;
    return true;
}
