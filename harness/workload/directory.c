/* What the ranks of one process share, so that none keeps a table of all the others. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "harness/workload/state.h"

enum {
    FEW_MEMBERS = 64,
    DENSE_SHARE = 4, /* With operations for a quarter of all pairs, trying every pair is cheap. */
};

/* How many of the plan's first operations show every pair that talks; 0 if most pairs of a pattern
 * do. */
static uint64_t operations_to_index(const struct ferry_plan *plan)
{
    const struct ferry_scenario *scenario = plan->scenario;
    const uint64_t members = plan->ranks / plan->jobs;
    const bool repeats = !scenario->listed && scenario->workload.pattern != FERRY_PATTERN_RANDOM;
    const uint64_t count = repeats ? plan->round_count : plan->count;

    if (scenario->listed)
        return count;
    return members <= FEW_MEMBERS || count >= plan->ranks * members / DENSE_SHARE ? 0 : count;
}

/* A counting sort of both ends of each operation, by rank. */
static void index_operations(struct ferry_directory *directory, uint64_t count)
{
    struct ferry_operation operation;
    uint32_t *starts = directory->starts;

    for (uint64_t index = 0; index < count; index++) {
        ferry_plan_operation(directory->plan, index, &operation);
        starts[operation.from]++;
        starts[operation.to]++;
    }
    for (uint32_t rank = 0; rank < directory->plan->ranks; rank++)
        starts[rank + 1] += starts[rank];
    for (uint32_t index = 0; index < count; index++) {
        ferry_plan_operation(directory->plan, index, &operation);
        directory->operations[--starts[operation.from]] = index;
        directory->operations[--starts[operation.to]] = index;
    }
}

int ferry_directory_open(const struct ferry_plan *plan, struct ferry_allocator *allocator,
                         struct ferry_directory **opened)
{
    const uint64_t indexed = operations_to_index(plan);
    const uint64_t listed = plan->scenario->listed ? indexed : 0;
    const size_t ranks = plan->ranks;
    const size_t size = sizeof(struct ferry_directory) +
                        ranks * (sizeof(struct greeting *) + sizeof(struct peer_needs)) +
                        (ranks + 1 + 2 * indexed + listed + WAY_COUNT * ranks) * sizeof(uint32_t) +
                        ranks * sizeof(uint16_t);
    struct ferry_directory *directory = allocator->allocate(allocator, size, FERRY_ALLOCATE_STATE);

    if (!directory)
        return -ENOMEM;
    directory->plan = plan;
    directory->allocator = allocator;
    directory->size = size;
    directory->greetings = (struct greeting **)(directory + 1);
    directory->needs = (struct peer_needs *)(directory->greetings + ranks);
    directory->starts = (uint32_t *)(directory->needs + ranks);
    uint32_t *operations = directory->starts + ranks + 1;

    directory->operations = indexed ? operations : NULL;
    directory->successors = listed ? operations + 2 * indexed : NULL;
    directory->layout = operations + 2 * indexed + listed;
    directory->peers = (uint16_t *)(directory->layout + WAY_COUNT * ranks);
    index_operations(directory, indexed);
    *opened = directory;
    return 0;
}

void ferry_directory_close(struct ferry_directory *directory)
{
    struct ferry_allocator *allocator = directory->allocator;

    for (uint32_t rank = 0; rank < directory->plan->ranks; rank++) {
        while (directory->greetings[rank]) {
            struct greeting *greeting = directory->greetings[rank];

            directory->greetings[rank] = greeting->older;
            FERRY_DELETE(allocator, greeting);
        }
    }
    allocator->release(allocator, directory, directory->size, FERRY_ALLOCATE_STATE);
}

static int compare_ranks(const void *left, const void *right)
{
    return *(const uint16_t *)left - *(const uint16_t *)right;
}

uint32_t workload_list_peers(struct ferry_directory *directory, uint32_t rank)
{
    const struct ferry_plan *plan = directory->plan;
    uint32_t count = 0;

    if (!directory->operations) {
        for (uint32_t peer = rank % plan->jobs; peer < plan->ranks; peer += plan->jobs)
            directory->peers[count++] = (uint16_t)peer;
        return count;
    }
    for (uint32_t i = directory->starts[rank]; i < directory->starts[rank + 1]; i++) {
        struct ferry_operation operation;

        ferry_plan_operation(plan, directory->operations[i], &operation);
        const uint16_t peer = operation.from == rank ? operation.to : operation.from;

        if (!directory->needs[peer].is_peer)
            directory->peers[count++] = peer;
        directory->needs[peer].is_peer = true;
    }
    qsort(directory->peers, count, sizeof(*directory->peers), compare_ranks);
    return count;
}

const struct greeting *workload_keep_greeting(struct ferry_directory *directory, uint32_t rank,
                                              const struct greeting *heard)
{
    struct greeting *kept = directory->greetings[rank];

    if (kept && memcmp(kept, heard, offsetof(struct greeting, older)) == 0)
        return kept;
    kept = FERRY_NEW(directory->allocator, struct greeting);
    if (kept) {
        *kept = *heard;
        kept->older = directory->greetings[rank];
        directory->greetings[rank] = kept;
    }
    return kept;
}
