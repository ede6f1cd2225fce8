/* An intrusive hash table. A zeroed one is empty. Adding cannot fail: if the table cannot grow, its
 * chains get longer. */
#ifndef FERRY_UTIL_HASH_H
#define FERRY_UTIL_HASH_H

#include <stdint.h>

#include "util/allocator.h"

struct ferry_hash_node {
    struct ferry_hash_node *next;
    uint64_t key;
};

struct ferry_hash {
    struct ferry_hash_node **buckets; /* NULL while `only_bucket` serves. */
    struct ferry_hash_node *only_bucket;
    uint32_t mask;
    uint32_t count;
};

static inline uint64_t ferry_hash_mix(uint64_t key, uint64_t more)
{
    key = (key ^ more) * UINT64_C(0x9e3779b97f4a7c15);
    return key ^ key >> 32;
}

/* `length` is a multiple of 8. */
uint64_t ferry_hash_bytes(uint64_t seed, const uint8_t *bytes, uint32_t length);

void ferry_hash_add(struct ferry_hash *hash, struct ferry_allocator *allocator,
                    struct ferry_hash_node *node, uint64_t key);
void ferry_hash_remove(struct ferry_hash *hash, struct ferry_hash_node *node);
/* The next node with `key` after `previous`, or the first if that is NULL. NULL if there is none.
 */
struct ferry_hash_node *ferry_hash_find(const struct ferry_hash *hash, uint64_t key,
                                        const struct ferry_hash_node *previous);
void ferry_hash_free(struct ferry_hash *hash, struct ferry_allocator *allocator);

#endif
