#include <errno.h>

#include "sim/world.h"

static struct sim_party *party_of(struct ferry_allocator *allocator)
{
    return FERRY_CONTAINER(allocator, struct sim_party, allocator);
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

static void add_pool(struct sim_party *party, const uint8_t *start, uint64_t size)
{
    struct sim_world *world = party->world;
    struct ferry_sim_area *pool = ferry_sim_allocate(&world->machine, sizeof(*pool));

    pool->party = party;
    pool->now_ns = &world->machine.scheduler.now_ns;
    pool->start = start;
    pool->size = size < party->config->pool_size ? size : party->config->pool_size;
    if (ferry_overlap_open(&world->allocator, pool->size, &pool->overlap) != 0)
        ferry_sim_give_up(world, -ENOMEM);
    if (world->garbage)
        ferry_overlap_relax(pool->overlap);
    ferry_list_append(&party->pools, &pool->link);
}

static void *party_allocate(struct ferry_allocator *allocator, size_t size,
                            enum ferry_allocation kind)
{
    struct sim_party *party = party_of(allocator);
    struct sim_world *world = party->world;
    void *memory;

    if (!size)
        ferry_sim_misuse(&party->process, "bad allocation", "asked for no bytes of memory");
    if (ferry_sim_call_fails(&party->process, FERRY_SIM_DO_ALLOCATE))
        return NULL;
    memory = take(world, world->machine.arena, size, kind);
    party->heap_blocks++;
    party->heap_bytes += size;
    if (kind == FERRY_ALLOCATE_POOL)
        add_pool(party, memory, size);
    return memory;
}

static void party_release(struct ferry_allocator *allocator, void *memory, size_t size,
                          enum ferry_allocation kind)
{
    static const char *const faults[] = {
        [FERRY_ARENA_DAMAGED] = "is no block, or that the block before it has overflowed into",
        [FERRY_ARENA_NOT_TAKEN] = "it had freed before",
        [FERRY_ARENA_MISMATCH] = "it had allocated with another size or kind",
    };
    struct sim_party *party = party_of(allocator);
    struct ferry_sim_area *pool = ferry_sim_pool_at(&party->process, memory);
    const struct sim_blame nobody = {NULL, false, {0, 0}, false};
    enum ferry_arena_verdict verdict;

    if (kind != FERRY_ALLOCATE_STATE &&
        ((party->adapter && ferry_sim_adapter_holds(party->adapter, memory, size)) ||
         (party->bus && pool && ferry_sim_bus_holds(party->bus, memory, size))))
        ferry_sim_find(party->world, &nobody, FERRY_FINDING_MISUSE, "freed while registered",
                       "Memory that a device could still reach, %zu bytes, was freed by %s.", size,
                       party->process.name);
    verdict = ferry_arena_give(party->world->machine.arena, memory, size, kind);
    if (verdict != FERRY_ARENA_OK)
        ferry_sim_find(party->world, &nobody, FERRY_FINDING_CRASH, "bad free",
                       "%zu bytes were freed by %s that %s.", size, party->process.name,
                       faults[verdict]);
    party->heap_blocks--;
    party->heap_bytes -= size;
    if (pool) {
        ferry_list_remove(&pool->link);
        ferry_overlap_close(pool->overlap);
    }
}

void ferry_sim_heap_init(struct sim_party *party)
{
    party->allocator.allocate = party_allocate;
    party->allocator.release = party_release;
    ferry_list_init(&party->pools);
}

struct ferry_sim_area *ferry_sim_pool_at(struct ferry_sim_process *process, const uint8_t *bytes)
{
    FERRY_LIST_EACH(node, &sim_party_of(process)->pools) {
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

    if (ferry_overlap_begin(pool->overlap, &use, &clash) != 0)
        ferry_sim_find_overlap(pool, &clash);
}

void ferry_sim_pool_touch(struct ferry_sim_area *pool, const uint8_t *bytes, uint32_t length,
                          enum ferry_sim_copy_kind kind, bool fills)
{
    const struct ferry_overlap_use use = {*pool->now_ns, (uint32_t)(bytes - pool->start), length,
                                          movers[kind], fills};
    struct ferry_overlap_clash clash;

    /* A garbled entry or tail can aim a peer's read anywhere in the out pool, which does no harm.
     */
    if (ferry_overlap_touch(pool->overlap, &use, &clash) != 0 &&
        !(pool->party->world->garbage && kind == FERRY_SIM_COPY_READ))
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

void ferry_sim_pools_each(struct sim_party *party, void (*apply)(struct ferry_overlap *overlap))
{
    FERRY_LIST_EACH(node, &party->pools)
        apply(FERRY_CONTAINER(node, struct ferry_sim_area, link)->overlap);
}
