/* Finds the pools among a core's allocations, and tells the overlap checker what touches them. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "harness/faults/layer.h"
#include "os/clock.h"
#include "os/memory.h"
#include "util/bytes.h"

enum {
    LOG_DEPTH = 2048
};

/* One process writes it, without a lock, so a death at any point harms no other. */
struct read_ring {
    volatile uint64_t abandoned; /* Segments that its writer will never read. */
    volatile uint64_t count;
    struct remote_read reads[LOG_DEPTH];
};

struct ferry_read_log {
    size_t size;
    uint32_t writers;
    struct read_ring rings[];
};

struct ferry_read_log *ferry_read_log_open(uint32_t writers)
{
    const size_t size = sizeof(struct ferry_read_log) + writers * sizeof(struct read_ring);

    if (writers > LAYER_WRITERS_MAX)
        return NULL;
    struct ferry_read_log *log =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (log == MAP_FAILED)
        return NULL;
    log->size = size;
    log->writers = writers;
    return log;
}

void ferry_read_log_close(struct ferry_read_log *log)
{
    if (log)
        munmap(log, log->size);
}

static uint64_t abandoned_anywhere(const struct ferry_fault_layer *layer)
{
    uint64_t count = layer->abandoned ? *layer->abandoned : 0;

    for (uint32_t writer = 0; layer->log && writer < layer->log->writers; writer++)
        count += layer->log->rings[writer].abandoned;
    return count;
}

void layer_log_abandoned(struct ferry_fault_layer *layer)
{
    if (layer->log && layer->abandoned)
        layer->log->rings[layer->writer].abandoned = *layer->abandoned;
}

void *layer_allocate(struct ferry_allocator *allocator, size_t size, enum ferry_allocation kind)
{
    struct ferry_fault_layer *layer =
        FERRY_CONTAINER(allocator, struct ferry_fault_layer, allocator);
    struct ferry_allocator *inner = layer->inner.allocator;

    if (layer->begun && layer_chance(layer, layer->faults.allocation_fail))
        return NULL;
    uint8_t *memory = inner->allocate(inner, size, kind);

    layer->heap_blocks += memory != NULL;
    if (!memory || kind != FERRY_ALLOCATE_POOL || !layer->listener)
        return memory;
    struct watched_pool *pool = calloc(1, sizeof(*pool));

    if (!pool || ferry_overlap_open(&ferry_system_allocator, size, &pool->overlap)) {
        free(pool);
        layer->heap_blocks--;
        inner->release(inner, memory, size, kind);
        return NULL;
    }
    pool->start = memory;
    pool->size = size;
    ferry_list_append(&layer->pools, &pool->node);
    return memory;
}

void layer_release(struct ferry_allocator *allocator, void *memory, size_t size,
                   enum ferry_allocation kind)
{
    struct ferry_fault_layer *layer =
        FERRY_CONTAINER(allocator, struct ferry_fault_layer, allocator);
    struct watched_pool *pool = kind == FERRY_ALLOCATE_POOL ? layer_find_pool(layer, memory) : NULL;

    if (pool) {
        ferry_list_remove(&pool->node);
        ferry_overlap_close(pool->overlap);
        free(pool);
    }
    layer->heap_blocks--;
    layer->inner.allocator->release(layer->inner.allocator, memory, size, kind);
}

uint64_t ferry_fault_layer_heap_blocks(const struct ferry_fault_layer *layer)
{
    return layer->heap_blocks;
}

struct watched_pool *layer_find_pool(struct ferry_fault_layer *layer, const uint8_t *byte)
{
    FERRY_LIST_EACH(node, &layer->pools) {
        struct watched_pool *pool = FERRY_CONTAINER(node, struct watched_pool, node);

        if ((uintptr_t)byte - (uintptr_t)pool->start < pool->size)
            return pool;
    }
    return NULL;
}

static struct pool_use begin(struct ferry_fault_layer *layer, struct watched_pool *pool,
                             uint64_t offset, uint64_t length, enum ferry_overlap_mover mover,
                             bool fills)
{
    const struct pool_use use = {
        pool, {ferry_clock_ns(), (uint32_t)offset, (uint32_t)length, mover, fills}};
    struct ferry_overlap_clash clash;
    const int error = ferry_overlap_begin(pool->overlap, &use.use, &clash);

    if (error == -EEXIST)
        layer->listener->clash(layer->listener, pool->start, &clash);
    else if (error)
        ferry_overlap_relax(pool->overlap); /* It has missed a transfer. */
    return use;
}

struct pool_use layer_use_begin(struct ferry_fault_layer *layer, const uint8_t *bytes,
                                uint32_t length, enum ferry_overlap_mover mover, bool fills)
{
    struct watched_pool *pool = length ? layer_find_pool(layer, bytes) : NULL;
    const struct pool_use none = {0};

    if (!pool)
        return none;
    if (fills)
        layer_follow_log(layer);
    if (fills)
        ferry_overlap_follow(pool->overlap, abandoned_anywhere(layer));
    return begin(layer, pool, (uint64_t)(bytes - pool->start), length, mover, fills);
}

void layer_use_end(const struct pool_use *use, bool completed)
{
    if (use->pool)
        ferry_overlap_end(use->pool->overlap, &use->use, completed);
}

void layer_forgive(struct ferry_fault_layer *layer)
{
    FERRY_LIST_EACH(node, &layer->pools)
        ferry_overlap_forgive(FERRY_CONTAINER(node, struct watched_pool, node)->overlap);
}

void layer_log_read(struct ferry_fault_layer *layer, const struct remote_read *read)
{
    if (!layer->log)
        return;
    struct read_ring *ring = &layer->log->rings[layer->writer];

    ring->reads[ring->count % LOG_DEPTH] = *read;
    __sync_synchronize(); /* The entry, then the count that shows it. */
    ring->count++;
    __sync_synchronize(); /* And that before the core tells the peer. */
}

static bool has_path(struct ferry_fault_layer *layer, uint64_t path)
{
    FERRY_LIST_EACH(node, &layer->qps_by_path[path % LAYER_BUCKETS]) {
        if (FERRY_CONTAINER(node, struct watched_qp, by_path)->path == path)
            return true;
    }
    return false;
}

static void apply(struct ferry_fault_layer *layer, const struct remote_read *read)
{
    if (!has_path(layer, read->path))
        return;
    FERRY_LIST_EACH(node, &layer->pools) {
        struct watched_pool *pool = FERRY_CONTAINER(node, struct watched_pool, node);

        if (pool->memory && pool->memory->remote_key == read->key) {
            const struct pool_use use =
                begin(layer, pool, read->address - pool->memory->remote_base, read->length,
                      FERRY_OVERLAP_RDMA_READ, false);

            layer_use_end(&use, true);
        }
    }
}

void layer_follow_log(struct ferry_fault_layer *layer)
{
    if (!layer->log || ferry_list_empty(&layer->pools))
        return;
    for (uint32_t writer = 0; writer < layer->log->writers; writer++) {
        const struct read_ring *ring = &layer->log->rings[writer];
        uint64_t *seen = &layer->log_seen[writer];

        while (*seen != ring->count) {
            __sync_synchronize(); /* The count, the entry, then the count again. */
            const struct remote_read read = ring->reads[*seen % LOG_DEPTH];

            __sync_synchronize();
            if (ring->count - *seen < LOG_DEPTH) {
                apply(layer, &read);
                ++*seen;
            } else {
                /* The writer has lapped this reader, so any staged byte may have been read. */
                *seen = ring->count;
                layer_forgive(layer);
            }
        }
    }
}
