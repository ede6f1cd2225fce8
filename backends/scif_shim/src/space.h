/* This process's view of one end's windows: a sorted, checked copy of the pieces that the end has
 * published, each mapped here when first used. Every call needs the endpoint's lock. */
#ifndef SHIM_SPACE_H
#define SHIM_SPACE_H

#include <stdbool.h>
#include <stdint.h>

#include "link.h"

#define SHIM_FIRST_AUTOMATIC_OFFSET (UINT64_C(1) << 62)

struct shim_endpoint;
struct shim_file;

struct shim_entry {
    struct shim_piece piece;
    uint32_t slot;
    uint8_t *memory; /* NULL until mapped. */
};

struct shim_space {
    const struct shim_half *half;
    uint64_t version;
    struct shim_entry *entries;
    size_t count;
    size_t capacity;
    uint64_t *slot_offsets; /* By slot: the offset of its entry, if it has one. */
    size_t slot_count;
    size_t retired_count;
    uint64_t packed_until; /* No automatic offset below this is free. */
};

static inline uint64_t shim_entry_end(const struct shim_entry *entry)
{
    return entry->piece.offset + entry->piece.extent.length;
}

static inline bool shim_wraps(int64_t offset, uint64_t length)
{
    return offset >= 0 && length > (uint64_t)(INT64_MAX - offset);
}

/* Catches up with what the end has published. Entries move. */
int shim_space_refresh(struct shim_endpoint *endpoint, struct shim_space *space);
/* The index of the first entry that ends after `offset`, or the count. */
size_t shim_space_index(const struct shim_space *space, uint64_t offset);
/* Finds the first of the consecutive entries that cover the range. -ENXIO if there is a gap, else
 * -EPERM if one lacks `rights`. */
int shim_space_find(const struct shim_space *space, int64_t offset, uint64_t length,
                    uint32_t rights, struct shim_entry **first);
/* As shim_space_find, and maps them all. */
int shim_space_map(struct shim_endpoint *endpoint, const struct shim_space *space, int64_t offset,
                   uint64_t length, uint32_t rights, struct shim_entry **first);
/* The file behind an entry, valid as long as the endpoint; NULL if it never came. */
struct shim_file *shim_space_file(struct shim_endpoint *endpoint, const struct shim_entry *entry);

/* In a forked child, which does not inherit the mappings. */
void shim_space_forget_mappings(struct shim_space *space);
void shim_space_free(struct shim_space *space);

#endif
