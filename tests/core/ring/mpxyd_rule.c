/* A model of mpxyd's pool. Its tail is the last byte of the newest retired slice, a slice that
 * wraps starts at 64, and an empty pool stays where it is. */
#include <string.h>

#include "search.h"

static void take(const struct ring_rule *rule, uint32_t length, struct ring_step *step)
{
    struct ring_state *pool = &step->after;
    const uint32_t head = pool->head;
    const uint32_t tail = pool->tail;
    const uint32_t rounded = head + -head % RING_ALIGNMENT;
    const bool wraps = rounded + length > rule->size;
    const uint32_t start = wraps ? RING_ALIGNMENT : rounded;
    bool full = start < tail && start + length > tail;

    if (rule->patched)
        full = (start < tail && start + length >= tail) ||
               (head < tail && rounded + length >= tail) || (wraps && tail <= RING_ALIGNMENT);
    if (full || pool->count == rule->slots)
        return;

    if (!wraps && head < tail && rounded >= tail)
        step->cause = RING_ALIGNED_PAST_TAIL;
    else if (wraps && tail <= RING_ALIGNMENT)
        step->cause = RING_WRAPPED_ON_TAIL;
    else if (wraps && head < tail)
        step->cause = RING_WRAPPED_TWICE;
    pool->slices[pool->count++] = (struct ring_slice){(uint16_t)start, (uint16_t)length, 0, false};
    pool->head = (uint16_t)(start + length);
}

static void release(const struct ring_rule *rule, uint32_t index, struct ring_step *step)
{
    struct ring_state *pool = &step->after;
    struct ring_slice *slices = pool->slices;

    (void)rule;
    slices[index].released = true;
    while (pool->count && slices->released) {
        pool->tail = (uint16_t)(slices->offset + slices->length - 1);
        pool->count--;
        memmove(slices, slices + 1, pool->count * sizeof(*slices));
        memset(&slices[pool->count], 0, sizeof(*slices));
    }
}

struct ring_rule ring_mpxyd_rule(uint32_t size, uint32_t slots, bool patched)
{
    return (struct ring_rule){
        .take = take, .release = release, .size = size, .slots = slots, .patched = patched};
}
