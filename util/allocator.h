/* Where the core and the client get memory. They ask only while they set something up, and survive
 * a refusal at any point. */
#ifndef FERRY_UTIL_ALLOCATOR_H
#define FERRY_UTIL_ALLOCATOR_H

#include <stddef.h>

enum ferry_allocation {
    /* Zeroed and 64-byte aligned. */
    FERRY_ALLOCATE_STATE,
    /* 64-byte aligned, contents unspecified: rings and packet buffers, given to the fabric. */
    FERRY_ALLOCATE_BUFFERS,
    /* Whole pages of its own, because it becomes a bus window. Holds nothing of another job. */
    FERRY_ALLOCATE_POOL,
};

struct ferry_allocator {
    /* Returns NULL to refuse. `size` is above 0. */
    void *(*allocate)(struct ferry_allocator *allocator, size_t size, enum ferry_allocation kind);
    /* `size` and `kind` are those of the allocation, and `memory` is not NULL. */
    void (*release)(struct ferry_allocator *allocator, void *memory, size_t size,
                    enum ferry_allocation kind);
};

/* Zeroed state: `count` elements, at least one, of `size` bytes. */
static inline void *ferry_allocate_array(struct ferry_allocator *allocator, size_t count,
                                         size_t size)
{
    return allocator->allocate(allocator, count * size, FERRY_ALLOCATE_STATE);
}

/* `memory` may be NULL. */
static inline void ferry_release_array(struct ferry_allocator *allocator, void *memory,
                                       size_t count, size_t size)
{
    if (memory)
        allocator->release(allocator, memory, count * size, FERRY_ALLOCATE_STATE);
}

#define FERRY_NEW(allocator, type) ((type *)ferry_allocate_array(allocator, 1, sizeof(type)))
#define FERRY_DELETE(allocator, object) ferry_release_array(allocator, object, 1, sizeof(*(object)))

#endif
