/* The ports of other hosts, each with one address handle for all routes to it.
 *
 * On RoCE, making a handle or connecting a queue pair looks up the peer's Ethernet address, and
 * waits about a second if its host is down. So a worker does the lookup, by making a handle. The
 * kernel then has the answer, and the fabric's thread can connect without waiting. */
#ifndef FERRY_BACKENDS_VERBS_NEIGHBOUR_H
#define FERRY_BACKENDS_VERBS_NEIGHBOUR_H

#include <infiniband/verbs.h>

#include "backends/verbs/workers.h"
#include "util/hash.h"

struct verbs_fabric;

struct verbs_neighbour {
    struct ferry_hash_node node;
    struct ibv_ah_attr path;
    struct ibv_pd *pd;
    struct ibv_ah *handle; /* NULL until a lookup has succeeded. */
    uint32_t references;

    bool looking_up;
    uint64_t found_ns; /* When the latest lookup succeeded; 0 if it failed. */
    struct verbs_job lookup;
    struct ibv_ah *made; /* The worker's result, */
    uint64_t made_ns;    /* and when it came. */
    bool repeated;       /* The lookup under way stands in for one that was collected too late. */

    /* What waits for the lookup. */
    struct ferry_list queue_pairs;
    struct ferry_list datagrams;
    uint32_t datagram_count;
};

/* Takes a reference. On InfiniBand it has its handle at once. Failure is a negative errno. */
int ferry_verbs_neighbour_get(struct verbs_fabric *fabric, const struct ibv_ah_attr *path,
                              struct verbs_neighbour **found);
void ferry_verbs_neighbour_put(struct verbs_fabric *fabric, struct verbs_neighbour *neighbour);

/* Whether it answered so lately that the kernel still knows it. */
bool ferry_verbs_neighbour_is_fresh(const struct verbs_neighbour *neighbour);
/* Starts a lookup, unless one is under way. False if none could be started. */
bool ferry_verbs_neighbour_look_up(struct verbs_fabric *fabric, struct verbs_neighbour *neighbour);
/* One whose lookup has ended, with a reference for the caller; or NULL. */
struct verbs_neighbour *ferry_verbs_neighbour_collect(struct verbs_fabric *fabric);

#endif
