/* Objects named by checked handles. A handle is an index and a generation, and is never 0, so one
 * that is stale or made up finds nothing. A zeroed table is empty.
 *
 * Either the table chooses the handles (add and remove) or somebody else does (place and clear). */
#ifndef FERRY_UTIL_TABLE_H
#define FERRY_UTIL_TABLE_H

#include <stdbool.h>
#include <stdint.h>

#include "util/allocator.h"

enum {
    FERRY_HANDLE_INDEX_BITS = 18,
    FERRY_HANDLES_MAX = 1 << FERRY_HANDLE_INDEX_BITS,
};

struct ferry_table_entry {
    void *object;
    uint32_t handle;
    uint32_t next_free; /* Index + 1, or 0. */
};

struct ferry_table {
    struct ferry_table_entry *entries;
    uint32_t capacity;
    uint32_t count;
    uint32_t first_free;       /* Index + 1, or 0. */
    uint32_t first_generation; /* Where those of new entries begin; only its low bits count. */
};

/* Of a table that has had so many entries at once. */
uint32_t ferry_table_capacity(uint32_t entries);

static inline uint32_t ferry_handle_index(uint32_t handle)
{
    return handle % FERRY_HANDLES_MAX;
}

static inline void *ferry_table_find(const struct ferry_table *table, uint32_t handle)
{
    const uint32_t index = ferry_handle_index(handle);

    if (index >= table->capacity || table->entries[index].handle != handle)
        return NULL;
    return table->entries[index].object;
}

/* Returns the handle, or 0 if the table is full or cannot grow. */
uint32_t ferry_table_add(struct ferry_table *table, struct ferry_allocator *allocator,
                         void *object);
void ferry_table_remove(struct ferry_table *table, uint32_t handle);

/* Returns 0, -EEXIST if the handle's index is taken, or -ENOMEM. */
int ferry_table_place(struct ferry_table *table, struct ferry_allocator *allocator, uint32_t handle,
                      void *object);
void ferry_table_clear(struct ferry_table *table, uint32_t handle);

void ferry_table_free(struct ferry_table *table, struct ferry_allocator *allocator);

#endif
