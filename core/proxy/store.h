/* A rank's records of one kind, for all its channels: operations, or receives.
 *
 * It grows by a block as each of the first FERRY_STORE_QUEUES channels is set up, and never on the
 * data path. The rank keeps count, and holds back what would not fit. */
#ifndef FERRY_CORE_PROXY_STORE_H
#define FERRY_CORE_PROXY_STORE_H

#include "core/protocol/command.h"
#include "util/allocator.h"

struct ferry_store_record;

struct ferry_store {
    uint32_t record_size;
    uint32_t block_records;
    uint32_t users;
    uint32_t block_count;
    uint32_t touched; /* Records ever taken. The rest cost no resident memory. */
    struct ferry_store_record *free_list;
    uint8_t *blocks[FERRY_STORE_QUEUES];
};

/* `store` is zeroed. `record_size` is a multiple of 8. */
void ferry_store_init(struct ferry_store *store, uint32_t record_size, uint32_t queue_depth);
void ferry_store_free(struct ferry_store *store, struct ferry_allocator *allocator);

/* For each channel. Joining returns false if memory is short. */
bool ferry_store_join(struct ferry_store *store, struct ferry_allocator *allocator);
void ferry_store_leave(struct ferry_store *store);

/* NULL if all are taken. The record's bytes are unspecified. */
void *ferry_store_take(struct ferry_store *store);
void ferry_store_give(struct ferry_store *store, void *record);

#endif
