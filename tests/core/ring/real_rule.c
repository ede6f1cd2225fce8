/* Steps of core/proxy/pool.c. Its counters only grow, so a state holds them relative to the tail.
 * Each step is made several times, with the counters at 0 and about to wrap, and all must agree. */
#include <string.h>

#include "core/proxy/pool.h"
#include "search.h"

struct placed {
    struct ferry_pool pool;
    struct ferry_slice slices[RING_SLICES_MAX];
};

/* Puts the tail `before` bytes short of wrapping, and the slice counters a few slices short. */
static void place(const struct ring_rule *rule, const struct ring_state *state, uint32_t before,
                  struct placed *placed)
{
    struct ferry_pool *pool = &placed->pool;

    /* A free slot is either new or left over from a released slice. */
    for (uint32_t i = 0; i < rule->slots; i++)
        placed->slices[i] = (struct ferry_slice){.released = before != 0};
    ferry_pool_init(pool, rule->size, placed->slices, rule->slots, 0);
    pool->tail -= before;
    pool->lap = pool->tail + state->used - state->head;
    pool->head_offset = state->head;
    pool->passed = before ? -(1 + before % rule->slots) : 0;
    pool->taken = pool->passed;
    for (const struct ring_slice *slice = state->slices; slice < state->slices + state->count;
         slice++)
        placed->slices[pool->taken++ & pool->slice_mask] = (struct ferry_slice){
            .offset = slice->offset,
            .length = slice->length,
            .released = slice->released,
        };
}

/* Also checks the counters against what the offsets alone say. */
static uint32_t read_back(const struct ferry_pool *pool, struct ring_state *state)
{
    const uint32_t count = pool->taken - pool->passed;
    const uint32_t tail = ferry_pool_tail_offset(pool);
    uint32_t lap = 0;
    uint32_t end = tail;

    memset(state, 0, sizeof(*state));
    if (count > pool->slice_mask + 1)
        return RING_ACCOUNTS;
    state->head = (uint16_t)pool->head_offset;
    state->used = (uint16_t)ferry_pool_used(pool);
    state->count = (uint16_t)count;

    for (uint32_t i = 0; i < count; i++) {
        const struct ferry_slice *slice = &pool->slices[(pool->passed + i) & pool->slice_mask];

        if (slice->offset < end)
            lap += (uint32_t)pool->size;
        end = slice->offset + slice->length;
        state->slices[i] =
            (struct ring_slice){(uint16_t)slice->offset, (uint16_t)slice->length,
                                (uint16_t)(lap + slice->offset - tail), slice->released};
    }
    const bool balanced = end == pool->head_offset && ferry_pool_used(pool) == lap + end - tail &&
                          ferry_pool_used(pool) <= pool->size;
    return balanced ? 0 : RING_ACCOUNTS;
}

/* Takes `length` bytes; or if that is 0, releases the slice at `index`. */
static void step_everywhere(const struct ring_rule *rule, uint32_t length, uint32_t index,
                            struct ring_step *step)
{
    const struct ring_state state = step->after;
    const uint32_t stride = rule->every_wrap ? 1 : rule->size / 2 + 1;

    for (uint32_t before = 0; before <= rule->size; before += before ? stride : 1) {
        struct placed placed;
        struct ferry_pool *pool = &placed.pool;
        struct ring_state after;
        bool truthful;

        place(rule, &state, before, &placed);
        if (length) {
            const uint32_t next = pool->taken;
            const uint32_t handle = ferry_pool_take(pool, length);
            truthful = handle == (pool->taken == next ? FERRY_NO_SLICE : next & pool->slice_mask);
        } else {
            truthful =
                ferry_pool_release(pool, (pool->passed + index) & pool->slice_mask) == !index;
        }
        step->faults |= read_back(pool, &after) | (truthful ? 0 : RING_ACCOUNTS);
        if (!before)
            step->after = after;
        else if (memcmp(&after, &step->after, sizeof(after)) != 0)
            step->faults |= RING_COUNTERS_MATTER;
    }
}

static void take(const struct ring_rule *rule, uint32_t length, struct ring_step *step)
{
    step_everywhere(rule, length, 0, step);
}

static void release(const struct ring_rule *rule, uint32_t index, struct ring_step *step)
{
    step_everywhere(rule, 0, index, step);
}

struct ring_rule ring_real_rule(uint32_t size, uint32_t slots)
{
    return (struct ring_rule){.take = take, .release = release, .size = size, .slots = slots};
}
