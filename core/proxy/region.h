/* A rank's registered regions. The bus knows only whole pages, so every use checks bytes here.
 *
 * A deregistered region is unknown at once, and the rank is told once nothing can touch it. */
#ifndef FERRY_CORE_PROXY_REGION_H
#define FERRY_CORE_PROXY_REGION_H

#include "core/proxy/rank.h"

struct ferry_region_record {
    struct ferry_list dying_node;
    uint32_t handle;
    uint32_t check;  /* Of its key. */
    uint32_t secret; /* Of its short key. */
    uint32_t access;
    uint64_t window; /* Bus offset of its first byte. */
    uint64_t start;  /* The rank's address of that byte: regions may alias. */
    uint64_t length;
    uint64_t last_ticket;
    struct ferry_memory *memory; /* In an embedded core. */
};

/* Both return false if the rank broke the protocol. */
bool ferry_region_register(struct ferry_rank *rank, const struct ferry_command *command);
bool ferry_region_deregister(struct ferry_rank *rank, uint32_t handle);
/* Reports and frees a deregistered region that has fallen quiet, if the rank is listening. */
void ferry_region_report_gone(struct ferry_rank *rank, struct ferry_region_record *region);
void ferry_regions_destroy(struct ferry_rank *rank);

/* The region that holds the span and grants `access`, or NULL. */
static inline const struct ferry_region_record *
ferry_region_find(const struct ferry_rank *rank, const struct ferry_span *span, uint32_t access)
{
    const struct ferry_region_record *region = ferry_table_find(&rank->regions, span->region);

    if (!region || (region->access & access) != access ||
        !ferry_within(span->offset, span->length, region->length))
        return NULL;
    return region;
}

bool ferry_spans_valid(const struct ferry_rank *rank, const struct ferry_span *spans,
                       uint32_t count, uint32_t access);

/* Up to `most` bytes of a scatter list, from `position`, which lies within it. */
static inline struct ferry_span ferry_spans_piece(const struct ferry_span *spans, uint32_t position,
                                                  uint32_t most)
{
    for (; position >= spans->length; spans++)
        position -= spans->length;
    return (struct ferry_span){
        .region = spans->region,
        .length = ferry_min32(spans->length - position, most),
        .offset = spans->offset + position,
    };
}

/* Copy at most FERRY_BUS_COPY_MAX bytes of a scatter list at once. False if a region is gone, or
 * the rank, which is then `broken`. */
bool ferry_spans_get(struct ferry_rank *rank, const struct ferry_span *spans, uint32_t position,
                     uint8_t *bytes, uint32_t length);
bool ferry_spans_put(struct ferry_rank *rank, const struct ferry_span *spans, uint32_t position,
                     const uint8_t *bytes, uint32_t length);

/* For an embedded core, where a bus offset is an address. */
static inline uint8_t *ferry_region_bytes(const struct ferry_region_record *region, uint64_t offset)
{
    return (uint8_t *)(uintptr_t)(region->window + offset); // NOLINT(performance-no-int-to-ptr)
}

#endif
