/* The system's allocator, with an account of what it has given out. One thread uses it. */
#ifndef FERRY_RUNTIME_COUNTED_MEMORY_H
#define FERRY_RUNTIME_COUNTED_MEMORY_H

#include <stdint.h>

#include "util/allocator.h"

struct ferry_counted_memory {
    struct ferry_allocator allocator;
    uint64_t bytes; /* With what each allocation wastes. */
    uint64_t peak;
    uint64_t device_bytes; /* Those of `bytes` that are for the fabric to register. */
};

void ferry_counted_memory_init(struct ferry_counted_memory *memory);
/* Adds so many allocations to the account, and makes none. */
void ferry_counted_memory_add(struct ferry_counted_memory *memory, uint64_t count, size_t size,
                              enum ferry_allocation kind);

#endif
