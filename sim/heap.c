#include <errno.h>

#include "sim/world.h"
#include "util/bytes.h"

enum {
    SMALL_BLOCK_MAX = 1024
};

static struct sim_actor *actor_of(struct ferry_allocator *allocator)
{
    return FERRY_CONTAINER(allocator, struct sim_actor, allocator);
}

static void *take(struct sim_world *world, struct ferry_arena *arena, size_t size,
                  enum ferry_allocation kind)
{
    void *memory = ferry_arena_take(arena, size, kind);

    if (!memory)
        ferry_sim_give_up(world, -ENOMEM);
    return memory;
}

void *ferry_sim_note_memory(struct sim_world *world, size_t size)
{
    return take(world, world->notes, size, FERRY_ALLOCATE_STATE);
}

static void *world_allocate(struct ferry_allocator *allocator, size_t size,
                            enum ferry_allocation kind)
{
    struct sim_world *world = FERRY_CONTAINER(allocator, struct sim_world, allocator);

    return take(world, world->machine.arena, size, kind);
}

static void world_release(struct ferry_allocator *allocator, void *memory, size_t size,
                          enum ferry_allocation kind)
{
    ferry_arena_give(FERRY_CONTAINER(allocator, struct sim_world, allocator)->machine.arena, memory,
                     size, kind);
}

void ferry_sim_heap_init_world(struct sim_world *world)
{
    world->allocator.allocate = world_allocate;
    world->allocator.release = world_release;
}

static void add_pool(struct sim_actor *actor, const uint8_t *start, uint64_t size)
{
    struct sim_world *world = actor->world;
    struct ferry_sim_area *pool = ferry_sim_allocate(&world->machine, sizeof(*pool));

    pool->actor = actor;
    pool->now_ns = &world->machine.scheduler.now_ns;
    pool->abandoned = &ferry_core_counts(actor->core)->counters[FERRY_COUNTER_segments_abandoned];
    pool->start = start;
    pool->size = size < actor->config->pool_size ? size : actor->config->pool_size;
    if (ferry_overlap_open(&world->allocator, pool->size, &pool->overlap) != 0)
        ferry_sim_give_up(world, -ENOMEM);
    if (world->garbage)
        ferry_overlap_relax(pool->overlap);
    ferry_list_append(&actor->pools, &pool->link);
}

static void *actor_allocate(struct ferry_allocator *allocator, size_t size,
                            enum ferry_allocation kind)
{
    struct sim_actor *actor = actor_of(allocator);
    struct sim_world *world = actor->world;
    void *memory;

    if (!size)
        ferry_sim_misuse(&actor->process, "bad allocation", "asked for no bytes of memory");
    if (ferry_sim_call_fails(&actor->process, FERRY_SIM_DO_ALLOCATE))
        return NULL;
    memory = take(world, world->machine.arena, size, kind);
    actor->heap_blocks++;
    actor->small_blocks += size <= SMALL_BLOCK_MAX;
    actor->heap_bytes += size;
    actor->heap_peak = ferry_max64(actor->heap_peak, actor->heap_bytes);
    if (kind == FERRY_ALLOCATE_POOL)
        add_pool(actor, memory, size);
    return memory;
}

static void actor_release(struct ferry_allocator *allocator, void *memory, size_t size,
                          enum ferry_allocation kind)
{
    static const char *const faults[] = {
        [FERRY_ARENA_DAMAGED] = "is no block, or that the block before it has overflowed into",
        [FERRY_ARENA_NOT_TAKEN] = "it had freed before",
        [FERRY_ARENA_MISMATCH] = "it had allocated with another size or kind",
    };
    struct sim_actor *actor = actor_of(allocator);
    struct ferry_sim_area *pool = ferry_sim_pool_at(&actor->process, memory);
    const struct sim_blame nobody = {NULL, false, {0, 0}, false};
    enum ferry_arena_verdict verdict;

    if (kind != FERRY_ALLOCATE_STATE &&
        ((actor->adapter && ferry_sim_adapter_holds(actor->adapter, memory, size)) ||
         (actor->bus && pool && ferry_sim_bus_holds(actor->bus, memory, size))))
        ferry_sim_find(actor->world, &nobody, FERRY_FINDING_MISUSE, "freed while registered",
                       "Memory that a device could still reach, %zu bytes, was freed by %s.", size,
                       actor->process.name);
    verdict = ferry_arena_give(actor->world->machine.arena, memory, size, kind);
    if (verdict != FERRY_ARENA_OK)
        ferry_sim_find(actor->world, &nobody, FERRY_FINDING_CRASH, "bad free",
                       "%zu bytes were freed by %s that %s.", size, actor->process.name,
                       faults[verdict]);
    actor->heap_blocks--;
    actor->small_blocks -= size <= SMALL_BLOCK_MAX;
    actor->heap_bytes -= size;
    if (pool) {
        ferry_list_remove(&pool->link);
        ferry_overlap_close(pool->overlap);
    }
}

void ferry_sim_heap_init(struct sim_actor *actor)
{
    actor->allocator.allocate = actor_allocate;
    actor->allocator.release = actor_release;
    ferry_list_init(&actor->pools);
}

struct ferry_sim_area *ferry_sim_pool_at(struct ferry_sim_process *process, const uint8_t *bytes)
{
    FERRY_LIST_EACH(node, &sim_actor_of(process)->pools) {
        struct ferry_sim_area *pool = FERRY_CONTAINER(node, struct ferry_sim_area, link);

        if ((uintptr_t)bytes - (uintptr_t)pool->start < pool->size)
            return pool;
    }
    return NULL;
}

static const enum ferry_overlap_mover movers[] = {
    [FERRY_SIM_COPY_FETCH] = FERRY_OVERLAP_BUS_DMA,
    [FERRY_SIM_COPY_DELIVER] = FERRY_OVERLAP_BUS_DMA,
    [FERRY_SIM_COPY_WRITE] = FERRY_OVERLAP_RDMA_WRITE,
    [FERRY_SIM_COPY_READ] = FERRY_OVERLAP_RDMA_READ,
};

void ferry_sim_pool_begin(struct ferry_sim_area *pool, const uint8_t *bytes, uint32_t length,
                          enum ferry_sim_copy_kind kind, bool fills)
{
    const struct ferry_overlap_use use = {*pool->now_ns, (uint32_t)(bytes - pool->start), length,
                                          movers[kind], fills};
    struct ferry_overlap_clash clash;

    ferry_overlap_follow(pool->overlap, *pool->abandoned);
    if (ferry_overlap_begin(pool->overlap, &use, &clash) != 0)
        ferry_sim_find_overlap(pool, &clash);
}

void ferry_sim_pool_touch(struct ferry_sim_area *pool, const uint8_t *bytes, uint32_t length,
                          enum ferry_sim_copy_kind kind, bool fills)
{
    const struct ferry_overlap_use use = {*pool->now_ns, (uint32_t)(bytes - pool->start), length,
                                          movers[kind], fills};
    struct ferry_overlap_clash clash;

    ferry_overlap_follow(pool->overlap, *pool->abandoned);
    /* A garbled entry or tail can aim a peer's read anywhere in the out pool, which does no harm.
     */
    if (ferry_overlap_touch(pool->overlap, &use, &clash) != 0 &&
        !(pool->actor->world->garbage && kind == FERRY_SIM_COPY_READ))
        ferry_sim_find_overlap(pool, &clash);
}

void ferry_sim_pool_end(struct ferry_sim_area *pool, const uint8_t *bytes, uint32_t length,
                        bool fills, bool completed)
{
    struct ferry_overlap_use use; /* Ending reads only these three. */

    use.offset = (uint32_t)(bytes - pool->start);
    use.length = length;
    use.fills = fills;
    ferry_overlap_end(pool->overlap, &use, completed);
}

void ferry_sim_pools_each(struct sim_actor *actor, void (*apply)(struct ferry_overlap *overlap))
{
    FERRY_LIST_EACH(node, &actor->pools)
        apply(FERRY_CONTAINER(node, struct ferry_sim_area, link)->overlap);
}

void ferry_sim_pools_follow(struct sim_actor *actor)
{
    const struct sim_world *world = actor->world;
    const struct ferry_core *core = actor->client ? ferry_client_core(actor->client) : actor->core;
    const uint64_t abandoned =
        core ? ferry_core_counts(core)->counters[FERRY_COUNTER_segments_abandoned] : 0;

    for (uint32_t i = world->rank_count; abandoned != actor->abandoned && i < world->actor_count;
         i++)
        ferry_sim_pools_each(&world->actors[i], ferry_overlap_forgive);
    actor->abandoned = abandoned;
}
