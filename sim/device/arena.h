/* All the memory of one run, taken back at once by a reset.
 *
 * No block shows what an earlier run left in it, so even a core that reads what it should not runs
 * the same way each time. Under AddressSanitizer the gaps between blocks are wider, and they and
 * the blocks given back are poisoned. */
#ifndef FERRY_SIM_DEVICE_ARENA_H
#define FERRY_SIM_DEVICE_ARENA_H

#include <stddef.h>
#include <stdint.h>

#include "util/allocator.h"

enum {
    FERRY_ARENA_BINS = 128
};

struct ferry_arena_block;
struct ferry_arena_chunk;

/* Blocks that were given back, oldest first. */
struct ferry_arena_bin {
    struct ferry_arena_block *first;
    struct ferry_arena_block *last;
    uint32_t count;
};

/* Kept over a reset. */
struct ferry_arena_chunks {
    struct ferry_arena_chunk *first;
    struct ferry_arena_chunk *current;
};

/* A zeroed struct is empty. */
struct ferry_arena {
    struct ferry_arena_chunks dense;
    struct ferry_arena_chunks sparse;
    struct ferry_arena_chunk *large; /* One for each large block. */
    struct ferry_arena_bin bins[FERRY_ARENA_BINS];
};

enum ferry_arena_verdict {
    FERRY_ARENA_OK,
    FERRY_ARENA_DAMAGED, /* Not a block, or the one before it overflowed. */
    FERRY_ARENA_NOT_TAKEN,
    FERRY_ARENA_MISMATCH, /* Of size or kind. */
};

/* Aligned as util/allocator.h says. STATE is zeroed. NULL if the system has no memory. */
void *ferry_arena_take(struct ferry_arena *arena, size_t size, enum ferry_allocation kind);
/* Does nothing unless the verdict is OK. */
enum ferry_arena_verdict ferry_arena_give(struct ferry_arena *arena, void *memory, size_t size,
                                          enum ferry_allocation kind);
void ferry_arena_reset(struct ferry_arena *arena);
/* Returns everything to the system, and leaves the arena empty. */
void ferry_arena_free(struct ferry_arena *arena);

#endif
