/* The names that hosts and jobs have in a run. */
#include "sim/audit/audit.h"

#include "sim/audit/state.h"

/* Names make datagrams longer, which would move the schedules of findings stored without them. */
static bool has_names(const struct sim_world *world)
{
    return world->scenario->workload.program == FERRY_PROGRAM_CALLS;
}

static const char *const names[] = {
    "a",
    "node-1.cluster ~",
    "a-name-of-the-greatest-length-that-a-label-of-the-dns-may-have.",
    NULL,
};

const char *ferry_sim_audit_host_name(const struct sim_world *world, uint32_t host)
{
    return has_names(world) ? names[host % FERRY_COUNT_OF(names)] : NULL;
}

const char *ferry_sim_audit_job_name(const struct sim_world *world, uint32_t rank)
{
    const uint64_t job = ferry_scenario_job_of(world->scenario, rank);

    return has_names(world) ? names[(job + world->machine.seed) % FERRY_COUNT_OF(names)] : NULL;
}
