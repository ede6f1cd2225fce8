#include "runtime/counted_memory.h"

#include "os/memory.h"
#include "util/bytes.h"
#include "util/list.h"

enum {
    PAGE_SIZE = 4096,
    STATE_ALIGNMENT = 64,
    /* glibc takes an alignment and a least chunk more than it is asked for. What it splits off
     * again is too small for the next aligned request. */
    HEAP_WASTE = STATE_ALIGNMENT + 32,
};

static uint64_t cost_of(size_t size, enum ferry_allocation kind)
{
    return kind == FERRY_ALLOCATE_STATE ? ferry_round_up(size + HEAP_WASTE, STATE_ALIGNMENT)
                                        : ferry_round_up(size, PAGE_SIZE);
}

void ferry_counted_memory_add(struct ferry_counted_memory *memory, uint64_t count, size_t size,
                              enum ferry_allocation kind)
{
    memory->bytes += count * cost_of(size, kind);
    memory->peak = ferry_max64(memory->peak, memory->bytes);
    if (kind != FERRY_ALLOCATE_STATE)
        memory->device_bytes += count * cost_of(size, kind);
}

static void *allocate(struct ferry_allocator *allocator, size_t size, enum ferry_allocation kind)
{
    void *bytes = ferry_system_allocator.allocate(&ferry_system_allocator, size, kind);

    ferry_counted_memory_add(FERRY_CONTAINER(allocator, struct ferry_counted_memory, allocator),
                             bytes != NULL, size, kind);
    return bytes;
}

static void release(struct ferry_allocator *allocator, void *bytes, size_t size,
                    enum ferry_allocation kind)
{
    struct ferry_counted_memory *memory =
        FERRY_CONTAINER(allocator, struct ferry_counted_memory, allocator);

    ferry_system_allocator.release(&ferry_system_allocator, bytes, size, kind);
    memory->bytes -= cost_of(size, kind);
    if (kind != FERRY_ALLOCATE_STATE)
        memory->device_bytes -= cost_of(size, kind);
}

void ferry_counted_memory_init(struct ferry_counted_memory *memory)
{
    *memory = (struct ferry_counted_memory){.allocator = {allocate, release}};
}
