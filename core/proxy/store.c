#include "core/proxy/store.h"

#include "util/assert.h"

struct ferry_store_record {
    struct ferry_store_record *next;
} __attribute__((may_alias));

void ferry_store_init(struct ferry_store *store, uint32_t record_size, uint32_t queue_depth)
{
    store->record_size = record_size;
    store->block_records = queue_depth - 1;
}

void ferry_store_free(struct ferry_store *store, struct ferry_allocator *allocator)
{
    FERRY_ASSERT(!store->users);
    while (store->block_count)
        ferry_release_array(allocator, store->blocks[--store->block_count], store->block_records,
                            store->record_size);
}

bool ferry_store_join(struct ferry_store *store, struct ferry_allocator *allocator)
{
    if (store->users == store->block_count && store->block_count < FERRY_STORE_QUEUES &&
        store->block_records) {
        uint8_t *block = ferry_allocate_array(allocator, store->block_records, store->record_size);

        if (!block)
            return false;
        store->blocks[store->block_count++] = block;
    }
    store->users++;
    return true;
}

void ferry_store_leave(struct ferry_store *store)
{
    FERRY_ASSERT(store->users > 0);
    store->users--;
}

void *ferry_store_take(struct ferry_store *store)
{
    struct ferry_store_record *record = store->free_list;

    if (record) {
        store->free_list = record->next;
        return record;
    }
    if (store->touched == store->block_count * store->block_records)
        return NULL;

    const uint32_t index = store->touched++;

    return store->blocks[index / store->block_records] +
           (size_t)(index % store->block_records) * store->record_size;
}

void ferry_store_give(struct ferry_store *store, void *record)
{
    struct ferry_store_record *freed = record;

    freed->next = store->free_list;
    store->free_list = freed;
}
