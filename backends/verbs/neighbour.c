#include "backends/verbs/neighbour.h"

#include <stdlib.h>
#include <string.h>

#include "backends/verbs/objects.h"
#include "os/clock.h"
#include "os/memory.h"
#include "util/assert.h"

#define FRESH_NS (100 * FERRY_MILLISECOND)
/* By default the kernel trusts an answer for 15 to 45. */
#define REMEMBERED_NS (10 * FERRY_SECOND)

static void make_handle(struct verbs_job *job)
{
    struct verbs_neighbour *neighbour = FERRY_CONTAINER(job, struct verbs_neighbour, lookup);
    struct ibv_ah_attr path = neighbour->path;

    neighbour->made = ibv_create_ah(neighbour->pd, &path);
    neighbour->made_ns = ferry_clock_ns();
}

static bool same_path(const struct ibv_ah_attr *a, const struct ibv_ah_attr *b)
{
    return a->dlid == b->dlid && a->is_global == b->is_global &&
           a->grh.sgid_index == b->grh.sgid_index &&
           memcmp(a->grh.dgid.raw, b->grh.dgid.raw, sizeof(a->grh.dgid.raw)) == 0;
}

static int create(struct verbs_fabric *fabric, const struct ibv_ah_attr *path, uint64_t key,
                  struct verbs_neighbour **created)
{
    struct verbs_neighbour *neighbour = calloc(1, sizeof(*neighbour));

    if (!neighbour)
        return -ENOMEM;
    neighbour->path = *path;
    neighbour->pd = fabric->pd;
    neighbour->references = 1;
    neighbour->lookup.run = make_handle;
    ferry_list_init(&neighbour->queue_pairs);
    ferry_list_init(&neighbour->datagrams);
    if (!fabric->port.ethernet) {
        neighbour->handle = ibv_create_ah(fabric->pd, &neighbour->path);
        if (!neighbour->handle) {
            const int result = verbs_error(-1);

            free(neighbour);
            return result;
        }
    }
    ferry_hash_add(&fabric->neighbours, &ferry_system_allocator, &neighbour->node, key);
    *created = neighbour;
    return 0;
}

int ferry_verbs_neighbour_get(struct verbs_fabric *fabric, const struct ibv_ah_attr *path,
                              struct verbs_neighbour **found)
{
    const uint64_t key =
        ferry_hash_bytes(path->dlid, path->grh.dgid.raw, sizeof(path->grh.dgid.raw));
    struct ferry_hash_node *node = NULL;

    while ((node = ferry_hash_find(&fabric->neighbours, key, node)) != NULL) {
        struct verbs_neighbour *neighbour = FERRY_CONTAINER(node, struct verbs_neighbour, node);

        if (same_path(&neighbour->path, path)) {
            neighbour->references++;
            *found = neighbour;
            return 0;
        }
    }
    return create(fabric, path, key, found);
}

void ferry_verbs_neighbour_put(struct verbs_fabric *fabric, struct verbs_neighbour *neighbour)
{
    if (--neighbour->references > 0)
        return;
    FERRY_ASSERT(ferry_list_empty(&neighbour->queue_pairs) && neighbour->datagram_count == 0);
    ferry_hash_remove(&fabric->neighbours, &neighbour->node);
    if (neighbour->handle)
        ibv_destroy_ah(neighbour->handle);
    free(neighbour);
}

bool ferry_verbs_neighbour_is_fresh(const struct verbs_neighbour *neighbour)
{
    return neighbour->found_ns != 0 && ferry_clock_ns() - neighbour->found_ns < FRESH_NS;
}

bool ferry_verbs_neighbour_look_up(struct verbs_fabric *fabric, struct verbs_neighbour *neighbour)
{
    if (!neighbour->looking_up && ferry_verbs_workers_start(&fabric->workers, &neighbour->lookup)) {
        neighbour->looking_up = true;
        neighbour->references++;
    }
    return neighbour->looking_up;
}

static void take_result(struct verbs_neighbour *neighbour)
{
    neighbour->found_ns = neighbour->made ? neighbour->made_ns : 0;
    if (!neighbour->handle)
        neighbour->handle = neighbour->made;
    else if (neighbour->made)
        ibv_destroy_ah(neighbour->made);
    neighbour->made = NULL;
}

struct verbs_neighbour *ferry_verbs_neighbour_collect(struct verbs_fabric *fabric)
{
    struct verbs_job *job;

    while ((job = ferry_verbs_workers_collect(&fabric->workers)) != NULL) {
        struct verbs_neighbour *neighbour = FERRY_CONTAINER(job, struct verbs_neighbour, lookup);

        take_result(neighbour);
        /* The process was stopped, or busy. Only once, or one that always is would never connect.
         */
        neighbour->repeated = !neighbour->repeated && neighbour->found_ns &&
                              !ferry_list_empty(&neighbour->queue_pairs) &&
                              ferry_clock_ns() - neighbour->found_ns > REMEMBERED_NS &&
                              ferry_verbs_workers_start(&fabric->workers, job);
        if (!neighbour->repeated) {
            neighbour->looking_up = false;
            return neighbour;
        }
    }
    return NULL;
}
