/* The memory that a rank registers:  guard | exposed region | guard | own region | guard */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "harness/workload/state.h"

enum {
    HEAD_SIZE = 2 * FERRY_GUARD_SIZE, /* Of a region, before its streams. */
    TAIL_SIZE = FERRY_GUARD_SIZE,     /* Of the exposed one, after them. */
    NUMBER_BITS = 24,
};

static struct stream *stream_of(const struct ferry_workload *workload, uint32_t number,
                                enum end end)
{
    struct exchange *exchange = &workload->exchanges[number];

    return end == END_SOURCE ? &exchange->out.stream : &exchange->in.stream;
}

static int compare_keys(const void *left, const void *right)
{
    return (int)*(const uint32_t *)left - (int)*(const uint32_t *)right;
}

/* Returns where the streams end in their region, and with a `region` gives them their areas. The
 * guard bytes after one stream are also those before the next, unless garbage may spoil them.
 * Streams that begin alike within a line go together, so that little is lost to alignment. */
static size_t place_streams(struct ferry_workload *workload, enum end end, uint8_t *region)
{
    uint32_t *layout = workload->directory->layout;
    size_t used = HEAD_SIZE;

    for (uint32_t number = 0; number < workload->exchange_count; number++)
        layout[number] = (uint32_t)stream_of(workload, number, end)->lead << NUMBER_BITS | number;
    qsort(layout, workload->exchange_count, sizeof(*layout), compare_keys);
    for (uint32_t i = 0; i < workload->exchange_count; i++) {
        struct stream *stream = stream_of(workload, layout[i] & ((1U << NUMBER_BITS) - 1), end);
        const size_t start = ferry_round_up(used - stream->lead, 64);

        if (region)
            stream->area = region + start;
        if (stream->slots)
            used = start + stream_size(stream) - (workload->meets_garbage ? 0 : FERRY_GUARD_SIZE);
    }
    return ferry_round_up(used + FERRY_GUARD_SIZE, 64);
}

int workload_memory_open(struct ferry_workload *workload)
{
    const uint64_t counter = COUNTER_START;
    struct holding *exposed = &workload->exposed;
    struct holding *own = &workload->own;

    exposed->size = place_streams(workload, END_TARGET, NULL) + TAIL_SIZE;
    exposed->access = FERRY_ACCESS_ALL;
    own->size = place_streams(workload, END_SOURCE, NULL);
    own->access = FERRY_ACCESS_LOCAL_WRITE;
    workload->memory_size = exposed->size + own->size + (size_t)3 * FERRY_GUARD_SIZE;
    workload->memory = workload->allocator->allocate(workload->allocator, workload->memory_size,
                                                     FERRY_ALLOCATE_POOL);
    if (!workload->memory)
        return -ENOMEM;
    memset(workload->memory, FERRY_GUARD_BYTE, workload->memory_size);
    exposed->start = workload->memory + FERRY_GUARD_SIZE;
    own->start = exposed->start + exposed->size + FERRY_GUARD_SIZE;
    memcpy(exposed->start + COUNTER_OFFSET, &counter, sizeof(counter));
    place_streams(workload, END_TARGET, exposed->start);
    place_streams(workload, END_SOURCE, own->start);
    return 0;
}

static void sweep_margin(struct ferry_workload *workload, const uint8_t *start, const uint8_t *end)
{
    workload_sweep(workload, NULL, start, (size_t)(end - start), "the margins of its regions");
}

void workload_memory_check(struct ferry_workload *workload)
{
    const uint8_t *counter = workload->exposed.start + COUNTER_OFFSET;
    const uint8_t *targets = workload->exposed.start + HEAD_SIZE;
    const uint8_t *tail = workload->exposed.start + workload->exposed.size - TAIL_SIZE;
    const uint8_t *sources = workload->own.start + HEAD_SIZE;
    const uint8_t *last = workload->own.start + workload->own.size;
    /* What alignment leaves before the first stream. After any other, it is within the guard. */
    const size_t lead = workload->meets_garbage ? 0 : FERRY_GUARD_SIZE;

    for (uint32_t number = 0; number < workload->exchange_count; number++) {
        workload_sweep_stream(workload, &workload->exchanges[number], END_TARGET);
        workload_sweep_stream(workload, &workload->exchanges[number], END_SOURCE);
    }
    sweep_margin(workload, workload->memory, counter);
    sweep_margin(workload, counter + sizeof(uint64_t), targets + lead);
    sweep_margin(workload, tail - FERRY_GUARD_SIZE, tail);
    sweep_margin(workload, workload->end_undefined ? tail + TAIL_SIZE : tail, sources + lead);
    sweep_margin(workload, last - FERRY_GUARD_SIZE, last + FERRY_GUARD_SIZE);
    workload_counter_check(workload);
}
