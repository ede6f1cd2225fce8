#include "util/hash.h"

#include "util/bytes.h"

enum {
    GROWTH = 4
};

uint64_t ferry_hash_bytes(uint64_t seed, const uint8_t *bytes, uint32_t length)
{
    for (uint32_t at = 0; at < length; at += 8)
        seed = ferry_hash_mix(seed, ferry_load64(bytes + at));
    return seed;
}

static uint32_t index_of(const struct ferry_hash *hash, uint64_t key)
{
    return (uint32_t)ferry_hash_mix(key, 0) & hash->mask;
}

static struct ferry_hash_node **bucket_at(struct ferry_hash *hash, uint32_t index)
{
    return hash->buckets ? &hash->buckets[index] : &hash->only_bucket;
}

static void insert(struct ferry_hash *hash, struct ferry_hash_node *node)
{
    struct ferry_hash_node **bucket = bucket_at(hash, index_of(hash, node->key));

    node->next = *bucket;
    *bucket = node;
}

static void grow(struct ferry_hash *hash, struct ferry_allocator *allocator)
{
    const uint32_t size = (hash->mask + 1) * GROWTH * (hash->buckets ? 1 : GROWTH);
    struct ferry_hash larger = {.mask = size - 1, .count = hash->count};

    larger.buckets = ferry_allocate_array(allocator, size, sizeof(struct ferry_hash_node *));
    if (!larger.buckets)
        return;
    for (uint32_t i = 0; i <= hash->mask; i++) {
        struct ferry_hash_node *node = *bucket_at(hash, i);

        while (node) {
            struct ferry_hash_node *next = node->next;

            insert(&larger, node);
            node = next;
        }
    }
    ferry_hash_free(hash, allocator);
    *hash = larger;
}

void ferry_hash_add(struct ferry_hash *hash, struct ferry_allocator *allocator,
                    struct ferry_hash_node *node, uint64_t key)
{
    if (hash->count > hash->mask + 1)
        grow(hash, allocator);
    node->key = key;
    insert(hash, node);
    hash->count++;
}

void ferry_hash_remove(struct ferry_hash *hash, struct ferry_hash_node *node)
{
    struct ferry_hash_node **link = bucket_at(hash, index_of(hash, node->key));

    while (*link != node)
        link = &(*link)->next;
    *link = node->next;
    hash->count--;
}

struct ferry_hash_node *ferry_hash_find(const struct ferry_hash *hash, uint64_t key,
                                        const struct ferry_hash_node *previous)
{
    struct ferry_hash_node *node = previous        ? previous->next
                                   : hash->buckets ? hash->buckets[index_of(hash, key)]
                                                   : hash->only_bucket;

    while (node && node->key != key)
        node = node->next;
    return node;
}

void ferry_hash_free(struct ferry_hash *hash, struct ferry_allocator *allocator)
{
    ferry_release_array(allocator, hash->buckets, hash->mask + 1, sizeof(struct ferry_hash_node *));
}
