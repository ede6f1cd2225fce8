/* Guarded buffers and their regions. A region ends at its buffers, or nearly, so that every range
 * check is met at its edge. A block that is done with stays in quarantine, to show a late write. */
#include <errno.h>
#include <string.h>

#include "harness/calls/state.h"

enum {
    MARGIN_MAX = 70, /* Between buffers, and between them and a region's ends. */
    QUARANTINE_BYTES = 256 << 10,
    REFUSALS_MAX = 64, /* Of registration in a row, before the rank gives its client up. */
};

static struct calls_memory *memory_of(struct ferry_list *node)
{
    return FERRY_CONTAINER(node, struct calls_memory, node);
}

static void move_to(struct ferry_list *list, struct calls_memory *memory)
{
    ferry_list_remove(&memory->node);
    ferry_list_append(list, &memory->node);
}

static size_t block_size(uint64_t length)
{
    return (size_t)length + 3 * (size_t)FERRY_GUARD_SIZE +
           (size_t)(FERRY_BUFFERS_MAX + 2 * CALLS_REGIONS) * MARGIN_MAX;
}

uint64_t ferry_calls_rank_bytes(uint32_t ranks)
{
    return 2 * (uint64_t)QUARANTINE_BYTES + ranks * sizeof(struct calls_pair);
}

uint64_t ferry_calls_operation_bytes(uint64_t size)
{
    return 2 * ferry_round_up(block_size(size), FERRY_BUS_PAGE_SIZE) + sizeof(struct calls_memory) +
           sizeof(struct calls_operation) + sizeof(struct calls_connection);
}

static uint32_t margin(struct ferry_random *random)
{
    return ferry_random_below(random, 2) ? ferry_random_below(random, MARGIN_MAX) : 0;
}

/* Some buffers are empty, and an empty list may have no buffer at all. */
static void cut(struct calls_memory *memory, struct ferry_random *random,
                const struct calls_layout *layout)
{
    uint32_t left = layout->length;

    memory->count = layout->scattered ? ferry_max32(memory->operation.buffers, 1) : 1;
    if (layout->scattered && !left && ferry_random_below(random, 2))
        memory->count = 0;
    for (uint32_t i = 0; i < memory->count; i++) {
        const uint32_t most = ferry_random_below(random, 4) ? left : ferry_min32(left, 2);
        const uint32_t length =
            i + 1 == memory->count ? left : ferry_random_below(random, most + 1);

        memory->buffers[i].length = length;
        left -= length;
    }
}

static void place(struct calls_memory *memory, struct ferry_random *random,
                  const struct calls_layout *layout)
{
    const bool backwards = ferry_random_below(random, 2);
    const uint32_t second = 1 + ferry_random_below(random, 2 * memory->count);
    uint8_t *at = memory->block + 2 * (size_t)FERRY_GUARD_SIZE + layout->skew;
    struct calls_region *region = memory->regions;

    region->start = at - margin(random);
    for (uint32_t placed = 0; placed < memory->count; placed++) {
        const uint32_t i = backwards ? memory->count - 1 - placed : placed;

        if (placed == second) {
            at += margin(random);
            at += at == region->start;
            region->length = (size_t)(at - region->start);
            (++region)->start = at;
        }
        at += placed ? margin(random) : 0;
        memory->buffers[i].address = at;
        memory->homes[i] = (uint8_t)(region - memory->regions);
        at += memory->buffers[i].length;
    }
    at += margin(random);
    region->length = (size_t)(at - region->start) + (at == region->start);
    memory->region_count = (uint32_t)(region - memory->regions) + 1;
}

static void refuse(struct ferry_calls *calls, const struct calls_region *region, int error)
{
    calls_moved(calls);
    calls->wake_ns = calls->now_ns;
    calls->wants_to_close |= ++calls->refusals == REFUSALS_MAX;
    calls_report(calls, CALLS_SETUP_FAILURE, "registration", NULL, NULL,
                 "registering %zu bytes failed: %s", region->length, strerror(-error));
}

static void start_registering(struct ferry_calls *calls, struct calls_memory *memory,
                              struct calls_region *region)
{
    const int error =
        ferry_client_register(calls->client, calls_region_first(region),
                              region->lead + region->length, memory->access, &region->handle);

    if (error) {
        refuse(calls, region, error);
        return;
    }
    calls->regions++;
    region->state = REGION_REGISTERING;
}

struct calls_memory *calls_memory_open(struct ferry_calls *calls, struct calls_pair *pair,
                                       const struct ferry_operation *operation,
                                       const struct calls_layout *layout)
{
    struct ferry_random random = calls_random(operation, layout->end);
    struct calls_memory *memory = CALLS_NEW(calls, struct calls_memory);

    if (!memory)
        return NULL;
    memory->size = block_size(layout->length);
    memory->block = calls_allocate(calls, memory->size, FERRY_ALLOCATE_POOL);
    if (!memory->block) {
        FERRY_DELETE(calls->allocator, memory);
        return NULL;
    }
    memset(memory->block, FERRY_GUARD_BYTE, memory->size);
    memory->pair = pair;
    memory->operation = *operation;
    memory->renews = layout->renews;
    memory->access = layout->access;
    if (ferry_random_below(&random, 2))
        memory->access |= ferry_random_below(&random, FERRY_ACCESS_ALL + 1) & ~layout->denied;
    cut(memory, &random, layout);
    place(memory, &random, layout);
    /* So that its buffers lie across offset 2^32, or beyond it. */
    if (calls->has_huge_regions && pair && ferry_random_below(&random, 8) == 0)
        memory->regions->lead = (size_t)(ferry_random_below(&random, 2)
                                             ? (UINT64_C(1) << 32) - memory->regions->length / 2
                                             : UINT64_C(9) << 30);
    ferry_list_append(&calls->settling, &memory->node);
    return memory;
}

bool calls_memory_held(const struct calls_memory *memory)
{
    for (uint32_t i = 0; memory && i < memory->region_count; i++) {
        if (memory->regions[i].state != REGION_HELD)
            return false;
    }
    return true;
}

/* Where a buffer's bytes are now. */
static uint8_t *bytes_of(const struct calls_memory *memory, uint32_t index)
{
    uint8_t *address = memory->buffers[index].address;
    const bool copied = memory->copy && memory->regions[memory->homes[index]].state == REGION_GONE;

    return copied ? memory->copy + (address - memory->block) : address;
}

void calls_memory_fill(struct calls_memory *memory, uint64_t key)
{
    size_t position = 0;

    for (uint32_t i = 0; i < memory->count; i++) {
        ferry_payload_fill(memory->buffers[i].address, memory->buffers[i].length, key, position);
        position += memory->buffers[i].length;
    }
}

/* The first byte that is wrong, and its place in the list; or NULL. */
static const uint8_t *find_wrong(const struct calls_memory *memory, uint64_t key, size_t length,
                                 size_t *position)
{
    *position = 0;
    for (uint32_t i = 0; memory && i < memory->count; i++) {
        const uint8_t *bytes = bytes_of(memory, i);
        const size_t size = memory->buffers[i].length;
        const size_t carried = *position < length ? ferry_min64(size, length - *position) : 0;
        size_t right = ferry_payload_match(bytes, carried, key, *position);

        if (right == carried)
            right += ferry_guard_match(bytes + carried, size - carried);
        *position += right;
        if (right != size)
            return bytes + right;
    }
    return NULL;
}

bool calls_memory_holds(const struct calls_memory *memory, uint64_t key, size_t length)
{
    size_t position;

    return !find_wrong(memory, key, length, &position);
}

void calls_memory_check(struct ferry_calls *calls, const struct calls_memory *memory, uint64_t key,
                        size_t length, const char *checker)
{
    size_t position;
    const uint8_t *wrong = find_wrong(memory, key, length, &position);

    if (wrong)
        calls_report(calls, CALLS_CORRUPTION, checker, memory->pair, &memory->operation,
                     "byte %zu of its buffers is 0x%02x instead of 0x%02x", position, *wrong,
                     position < length ? ferry_payload_byte(key, position) : FERRY_GUARD_BYTE);
}

static void wipe(const struct calls_memory *memory, uint32_t region)
{
    for (uint32_t i = 0; i < memory->count; i++) {
        if (memory->homes[i] == region && memory->buffers[i].address)
            memset(memory->buffers[i].address, FERRY_GUARD_BYTE, memory->buffers[i].length);
    }
}

static void check_blank(struct ferry_calls *calls, const struct calls_memory *memory)
{
    const size_t right = ferry_guard_match(memory->block, memory->size);
    bool inside = false;

    if (right == memory->size)
        return;
    for (uint32_t i = 0; i < memory->count; i++)
        inside |= (size_t)(memory->block + right - (uint8_t *)memory->buffers[i].address) <
                  memory->buffers[i].length;
    calls_report(calls, CALLS_CORRUPTION, inside ? "forbidden write" : "guard bytes", memory->pair,
                 &memory->operation, "%s",
                 inside ? "its buffer was written to after it had completed or been deregistered"
                        : "a byte beside its buffers has changed");
}

static void free_memory(struct ferry_calls *calls, struct calls_memory *memory)
{
    struct ferry_allocator *allocator = calls->allocator;

    ferry_list_remove(&memory->node);
    ferry_release_array(allocator, memory->copy, 1, memory->size);
    allocator->release(allocator, memory->block, memory->size, FERRY_ALLOCATE_POOL);
    FERRY_DELETE(allocator, memory);
}

static void evict(struct ferry_calls *calls)
{
    struct calls_memory *oldest = memory_of(calls->quarantine.next);

    check_blank(calls, oldest);
    calls->quarantined -= ferry_round_up(oldest->size, FERRY_BUS_PAGE_SIZE);
    free_memory(calls, oldest);
}

static void deregister(struct ferry_calls *calls, struct calls_region *region)
{
    if (region->state == REGION_REGISTERING || region->state == REGION_HELD)
        ferry_client_deregister(calls->client, region->handle);
    if (region->state != REGION_GONE)
        region->state = region->handle ? REGION_LEAVING : REGION_GONE;
}

void calls_memory_withdraw(struct ferry_calls *calls, struct calls_memory *memory, bool all)
{
    const uint32_t chosen = (uint32_t)(memory->operation.bits >> 40) % memory->region_count;

    if (!memory->copy)
        memory->copy = calls_allocate(calls, memory->size, FERRY_ALLOCATE_STATE);
    for (uint32_t i = 0; memory->copy && i < memory->region_count; i++) {
        if (all || i == chosen)
            deregister(calls, &memory->regions[i]);
    }
    move_to(&calls->settling, memory);
    calls_moved(calls);
}

void calls_memory_release(struct ferry_calls *calls, struct calls_memory **held, bool quiet)
{
    struct calls_memory *memory = *held;

    if (!memory)
        return;
    *held = NULL;
    memory->released = true;
    memory->quiet = quiet;
    for (uint32_t i = 0; i < memory->region_count; i++) {
        if (!memory->regions[i].handle && memory->regions[i].state != REGION_GONE)
            memory->regions[i].state = REGION_WANTED;
        if (memory->regions[i].state == REGION_WANTED ||
            (quiet && memory->regions[i].state != REGION_GONE))
            wipe(memory, i);
    }
    move_to(&calls->settling, memory);
}

static void take_registered(struct ferry_calls *calls, struct calls_memory *memory,
                            struct calls_region *region, int error)
{
    const uint32_t index = (uint32_t)(region - memory->regions);

    if (error) {
        refuse(calls, region, error);
    } else {
        calls->refusals = 0;
        if (!memory->has_key) {
            ferry_region_key(region->handle, &memory->key);
            memory->short_key = ferry_region_short_key(region->handle);
        }
        memory->has_key = true;
    }
    if (error || memory->renews) {
        memory->renews &= error != 0;
        ferry_client_deregister(calls->client, region->handle);
        region->state = REGION_RENEWING;
        calls->wake_ns = calls->now_ns;
        return;
    }
    region->state = REGION_HELD;
    for (uint32_t i = 0; i < memory->count; i++) {
        /* An empty buffer's region is ignored. */
        if (memory->homes[i] == index && memory->buffers[i].length)
            memory->buffers[i].region = region->handle;
    }
}

static void take_deregistered(struct ferry_calls *calls, struct calls_memory *memory,
                              struct calls_region *region)
{
    ferry_client_forget(calls->client, region->handle);
    calls->regions--;
    region->handle = NULL;
    if (region->state == REGION_RENEWING) {
        region->state = REGION_WANTED;
        return;
    }
    region->state = REGION_GONE;
    if (!memory->released)
        memcpy(memory->copy + (region->start - memory->block), region->start, region->length);
    if (!memory->quiet)
        wipe(memory, (uint32_t)(region - memory->regions));
}

static void settle_region(struct ferry_calls *calls, struct calls_memory *memory,
                          struct calls_region *region)
{
    if (memory->released)
        deregister(calls, region);

    const int state = region->handle && region->state != REGION_HELD
                          ? ferry_region_state(region->handle)
                          : -EINPROGRESS;

    if (state != -EINPROGRESS) {
        calls_moved(calls);
        if (region->state == REGION_REGISTERING)
            take_registered(calls, memory, region, state);
        else if (calls_returned(calls, "ferry_deregister", state, -ENOENT))
            take_deregistered(calls, memory, region);
    }
    if (region->state == REGION_WANTED)
        start_registering(calls, memory, region);
}

void calls_memory_settle(struct ferry_calls *calls)
{
    FERRY_LIST_EACH(node, &calls->settling) {
        struct calls_memory *memory = memory_of(node);
        bool settled = true;

        for (uint32_t i = 0; i < memory->region_count; i++) {
            struct calls_region *region = &memory->regions[i];

            settle_region(calls, memory, region);
            settled &= region->state == REGION_HELD || region->state == REGION_GONE;
        }
        if (!settled)
            continue;
        move_to(memory->released ? &calls->quarantine : &calls->memories, memory);
        if (memory->released)
            calls->quarantined += ferry_round_up(memory->size, FERRY_BUS_PAGE_SIZE);
    }
    while (calls->quarantined > QUARANTINE_BYTES)
        evict(calls);
}

void calls_memory_judge_loss(struct ferry_calls *calls)
{
    FERRY_LIST_EACH(node, &calls->memories) {
        const struct calls_region *region = memory_of(node)->regions;

        if (region->state == REGION_HELD)
            calls_returned(calls, "a region's state once the proxy is gone",
                           ferry_region_state(region->handle), 0);
    }
    FERRY_LIST_EACH(node, &calls->settling) {
        const struct calls_region *region = memory_of(node)->regions;

        if (region->handle && calls->capabilities.role == FERRY_ROLE_FAR &&
            ferry_region_state(region->handle) == -EINPROGRESS)
            calls_returned(calls, "ferry_register or ferry_deregister, with the proxy gone,",
                           -EINPROGRESS, -ECONNRESET);
    }
}

void calls_memory_sweep(struct ferry_calls *calls)
{
    while (!ferry_list_empty(&calls->quarantine))
        evict(calls);
}

void calls_memory_close(struct ferry_calls *calls)
{
    ferry_list_splice(&calls->memories, &calls->settling);
    ferry_list_splice(&calls->memories, &calls->quarantine);
    FERRY_LIST_EACH(node, &calls->memories)
        free_memory(calls, memory_of(node));
}

uint8_t *calls_memory_start(const struct calls_memory *memory)
{
    return bytes_of(memory, 0);
}
