#include "util/table.h"

#include <errno.h>

#include "util/bytes.h"

enum {
    FIRST_CAPACITY = 8
};

uint32_t ferry_table_capacity(uint32_t entries)
{
    return ferry_max32(FIRST_CAPACITY, ferry_power_of_two(entries));
}

static bool reach(struct ferry_table *table, struct ferry_allocator *allocator, uint32_t index)
{
    if (index < table->capacity)
        return true;

    const uint32_t capacity = ferry_table_capacity(index + 1);
    struct ferry_table_entry *entries =
        capacity > FERRY_HANDLES_MAX ? NULL
                                     : ferry_allocate_array(allocator, capacity, sizeof(*entries));

    if (!entries)
        return false;
    if (table->entries)
        memcpy(entries, table->entries, table->capacity * sizeof(*entries));
    ferry_table_free(table, allocator);
    table->entries = entries;
    table->capacity = capacity;
    return true;
}

uint32_t ferry_table_add(struct ferry_table *table, struct ferry_allocator *allocator, void *object)
{
    /* With no entry freed, those in use are the first `count`. */
    const uint32_t index = table->first_free ? table->first_free - 1 : table->count;

    if (!reach(table, allocator, index))
        return 0;

    struct ferry_table_entry *entry = &table->entries[index];
    const uint32_t generation =
        (entry->handle ? entry->handle : table->first_generation * FERRY_HANDLES_MAX) /
        FERRY_HANDLES_MAX;

    table->first_free = entry->next_free;
    table->count++;
    entry->object = object;
    entry->handle = (generation % (UINT32_MAX / FERRY_HANDLES_MAX) + 1) * FERRY_HANDLES_MAX + index;
    return entry->handle;
}

void ferry_table_remove(struct ferry_table *table, uint32_t handle)
{
    const uint32_t index = ferry_handle_index(handle);

    ferry_table_clear(table, handle);
    table->entries[index].next_free = table->first_free;
    table->first_free = index + 1;
}

int ferry_table_place(struct ferry_table *table, struct ferry_allocator *allocator, uint32_t handle,
                      void *object)
{
    const uint32_t index = ferry_handle_index(handle);

    if (!reach(table, allocator, index))
        return -ENOMEM;
    if (table->entries[index].object)
        return -EEXIST;
    table->entries[index] = (struct ferry_table_entry){.object = object, .handle = handle};
    table->count++;
    return 0;
}

void ferry_table_clear(struct ferry_table *table, uint32_t handle)
{
    table->entries[ferry_handle_index(handle)].object = NULL;
    table->count--;
}

void ferry_table_free(struct ferry_table *table, struct ferry_allocator *allocator)
{
    ferry_release_array(allocator, table->entries, table->capacity, sizeof(*table->entries));
}
