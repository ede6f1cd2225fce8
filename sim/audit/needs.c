/* `ferry doctor` tells an operator that a job will fit, by what a core says that it needs. */
#include "sim/audit/state.h"

enum {
    TABLE_ENTRY_BYTES = 16,
    REGIONS_BYTES = 512, /* Of one rank. How many it has is no part of a job's shape. */
};

static void count_allocation(struct ferry_needs *needs, uint64_t count, size_t size,
                             enum ferry_allocation kind)
{
    (void)kind;
    FERRY_CONTAINER(needs, struct sim_audit, needs)->heap_needed += count * size;
}

/* One job, in which each pair of ranks makes one connection. */
static bool is_all_to_all(const struct ferry_scenario *scenario)
{
    const struct ferry_scenario_workload *workload = &scenario->workload;
    const struct ferry_faults *faults = &scenario->faults;

    return !scenario->listed && scenario->cluster.jobs == 1 && !scenario->cluster.role_count &&
           scenario->cluster.role <= FERRY_CLUSTER_NEAR &&
           workload->program == FERRY_PROGRAM_STEADY &&
           workload->pattern == FERRY_PATTERN_ALLTOALL &&
           !(workload->ops & FERRY_WORKLOAD_MESSAGE) &&
           !(workload->crossed_connects | workload->rejected_connects | faults->bad_keys |
             faults->short_receives | faults->deregistrations | faults->disconnects);
}

void audit_ask_needs(struct sim_audit *audit)
{
    const struct ferry_cluster *cluster = &audit->world->scenario->cluster;
    const struct ferry_job_shape shape = {cluster->ranks_per_host, audit->world->rank_count,
                                          cluster->hosts, cluster->role == FERRY_CLUSTER_NEAR};

    if (!is_all_to_all(audit->world->scenario))
        return;
    audit->needs.allocates = count_allocation;
    audit->heap_needed = audit->actor->heap_bytes;
    ferry_core_needs(audit->actor->core, &shape, &audit->needs);
}

void audit_needs_at_rest(const struct sim_audit *audit)
{
    const uint32_t ranks_per_host = audit->world->scenario->cluster.ranks_per_host;
    const bool near = audit->world->scenario->cluster.role == FERRY_CLUSTER_NEAR;
    /* A table that grows is there twice for a moment. */
    const uint64_t outgrown =
        (uint64_t)TABLE_ENTRY_BYTES * audit->world->rank_count * (ranks_per_host + 2);

    if (!audit->heap_needed || audit->qp_failed)
        return;
    audit_expect(audit, "needs", "the most heap that it held", audit->actor->heap_peak,
                 audit->heap_needed / 2,
                 audit->heap_needed + outgrown + (uint64_t)REGIONS_BYTES * ranks_per_host);
    /* A lone near rank does not talk to itself. */
    audit_equal(audit, "needs", "the queue pairs that it made", audit->qps_made,
                audit->needs.queue_pairs - (near && ranks_per_host == 1 ? 2 : 0));
    audit_equal(audit, "needs", "links", audit->needs.links * (near ? 2 : 1),
                audit->needs.queue_pairs);
    audit_expect(audit, "needs", "the links that it has room for", audit->needs.links_max,
                 audit->qps_made / (near ? 2 : 1), audit->queues.receives / 4);
}
