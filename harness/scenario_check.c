/* Whether a scenario can run: its values, their combinations, and the memory that it needs. */
#include <errno.h>
#include <inttypes.h>

#include "harness/scenario_keys.h"
#include "settings/table.h"

static int check_keys(struct ferry_field_table keys, const void *object, struct ferry_error *error)
{
    for (size_t i = 0; i < keys.count; i++) {
        if (ferry_field_check(&keys.fields[i], object, error))
            return -EINVAL;
    }
    return 0;
}

static int check_cluster(const struct ferry_scenario *scenario, struct ferry_error *error)
{
    const struct ferry_cluster *cluster = &scenario->cluster;
    const uint32_t ranks = ferry_scenario_ranks(scenario);

    if (ranks > FERRY_RANKS_MAX)
        return ferry_fail(error, -EINVAL,
                          "hosts times ranks_per_host is %u, above the limit of %d ranks", ranks,
                          FERRY_RANKS_MAX);
    if (ranks < 2)
        return ferry_fail(error, -EINVAL,
                          "hosts times ranks_per_host is 1, and a rank needs another to talk to");
    if (ranks < 2 * cluster->jobs)
        return ferry_fail(error, -EINVAL, "jobs is %u, and each needs two ranks, but there are %u",
                          cluster->jobs, ranks);
    if (cluster->role_count > ranks)
        return ferry_fail(error, -EINVAL, "roles lists %u, but there are %u ranks",
                          cluster->role_count, ranks);
    return 0;
}

static int check_host(const struct ferry_config *config, const struct ferry_device_model *device,
                      struct ferry_error *error)
{
    if (ferry_config_check(config, error) ||
        check_keys(ferry_section_keys(FERRY_SECTION_DEVICE), device, error))
        return -EINVAL;
    if (device->port_mtu & (device->port_mtu - 1))
        return ferry_fail(error, -EINVAL, "port_mtu must be 512, 1024, 2048 or 4096");
    return 0;
}

static int check_operation(const struct ferry_scenario *scenario,
                           const struct ferry_scenario_operation *operation,
                           struct ferry_error *error)
{
    const uint32_t ranks = ferry_scenario_ranks(scenario);

    if (ferry_field_check(&ferry_operation_kind_key, operation, error) ||
        check_keys(ferry_operation_keys(), operation, error))
        return -EINVAL;
    if (operation->op == FERRY_OP_RECEIVE)
        return ferry_fail(error, -EINVAL, "list the send; its receive is implied");
    if (operation->from >= ranks || operation->to >= ranks)
        return ferry_fail(error, -EINVAL, "there is no rank %u; they are numbered from 0 to %u",
                          operation->from >= ranks ? operation->from : operation->to, ranks - 1);
    if (operation->from == operation->to)
        return ferry_fail(error, -EINVAL, "from and to are the same rank");
    if (ferry_scenario_job_of(scenario, operation->from) !=
        ferry_scenario_job_of(scenario, operation->to))
        return ferry_fail(error, -EINVAL, "ranks %u and %u are in different jobs", operation->from,
                          operation->to);
    return 0;
}

int ferry_scenario_inspect(const struct ferry_scenario *scenario,
                           struct ferry_scenario_blame *blame, struct ferry_error *error)
{
    blame->host = blame->operation = FERRY_AUTO;
    for (enum ferry_section section = 0; section < FERRY_SECTION_COUNT; section++) {
        if (check_keys(ferry_section_keys(section), ferry_section_view(scenario, section), error))
            return -EINVAL;
    }
    if (check_cluster(scenario, error) || check_host(&scenario->proxy, &scenario->device, error))
        return -EINVAL;

    for (uint32_t i = 0; i < scenario->override_count; i++) {
        const struct ferry_host_override *override = &scenario->overrides[i];
        blame->host = override->host;
        if (override->host >= scenario->cluster.hosts)
            return ferry_fail(error, -EINVAL, "there is no host %u; they are numbered from 0 to %u",
                              override->host, scenario->cluster.hosts - 1);
        if (check_host(&override->proxy, &override->device, error))
            return ferry_fail_within(error, -EINVAL, "on host %u", override->host);
    }
    blame->host = FERRY_AUTO;

    for (uint32_t i = 0; i < scenario->operation_count; i++) {
        if (check_operation(scenario, &scenario->operations[i], error)) {
            blame->operation = i;
            return ferry_fail_within(error, -EINVAL, "operation %u", scenario->operations[i].id);
        }
    }
    return 0;
}

int ferry_scenario_check(const struct ferry_scenario *scenario, struct ferry_error *error)
{
    struct ferry_scenario_blame blame;

    return ferry_scenario_inspect(scenario, &blame, error);
}

/* Generous round figures for what the core, the client, the simulator and the oracle keep. */
enum {
    BYTES_FIXED = 32 << 20,
    BYTES_PER_RANK = 64 << 10,
    BYTES_PER_CHANNEL = 24 << 10,
    BYTES_PER_RING_ENTRY = 128, /* Besides its inline payload. */
    BYTES_PER_QUEUE_SLOT = 256,
    BYTES_PER_PACKET = 4096,
    BYTES_PER_EVENT = 48,
    GUARD_BYTES = 256,
};

struct needs {
    uint64_t pools;
    uint64_t queues;
    uint64_t connections;
    uint64_t buffers;
};

static uint64_t smaller(uint64_t left, uint64_t right)
{
    return left < right ? left : right;
}

/* How many ordered pairs of ranks may carry operations, and how many each round has. */
static uint64_t count_flows(const struct ferry_scenario *scenario, uint64_t *per_round)
{
    const uint64_t ranks = ferry_scenario_ranks(scenario);
    const uint64_t jobs = scenario->cluster.jobs;
    const uint64_t all = ranks * ((ranks + jobs - 1) / jobs - 1);

    if (scenario->listed)
        return *per_round = smaller(all, scenario->operation_count);
    switch (scenario->workload.pattern) {
    case FERRY_PATTERN_ALLTOALL:
        return *per_round = all;
    case FERRY_PATTERN_PAIR:
        return *per_round = jobs;
    case FERRY_PATTERN_PINGPONG:
        return *per_round = 2 * jobs;
    case FERRY_PATTERN_RANDOM:
        *per_round = ranks;
        return smaller(all, ranks * scenario->workload.rounds);
    default:
        return *per_round = ranks;
    }
}

static uint64_t buffer_bytes(const struct ferry_scenario *scenario, uint64_t flows,
                             uint64_t per_round)
{
    const struct ferry_scenario_workload *workload = &scenario->workload;
    uint64_t largest = scenario->listed ? 0 : workload->size.most;
    uint64_t count = scenario->listed ? scenario->operation_count : per_round * workload->rounds;

    for (uint32_t i = 0; i < scenario->operation_count; i++) {
        if (scenario->operations[i].size > largest)
            largest = scenario->operations[i].size;
    }
    return 2 * smaller(count, flows * workload->window) * (largest + GUARD_BYTES);
}

static struct needs estimate(const struct ferry_scenario *scenario)
{
    const struct ferry_cluster *cluster = &scenario->cluster;
    uint64_t per_round = 0;
    const uint64_t flows = count_flows(scenario, &per_round);
    struct needs needs = {.buffers = buffer_bytes(scenario, flows, per_round)};

    for (uint32_t host = 0; host < cluster->hosts; host++) {
        const struct ferry_config *config = ferry_scenario_config(scenario, host);
        uint64_t cores = 1;
        for (uint32_t i = 0; i < cluster->ranks_per_host; i++)
            cores += ferry_scenario_role_of(scenario, host * cluster->ranks_per_host + i) !=
                     FERRY_ROLE_FAR;

        const uint64_t channel =
            BYTES_PER_CHANNEL +
            (uint64_t)config->ring_entries * 4 * (BYTES_PER_RING_ENTRY + config->inline_size) +
            ((uint64_t)config->queue_depth + config->send_depth) * BYTES_PER_QUEUE_SLOT;
        needs.connections += channel * flows / cluster->hosts;
        needs.connections += (uint64_t)cluster->ranks_per_host * BYTES_PER_RANK;
        needs.pools += 2 * config->pool_size * smaller(cluster->jobs, cluster->ranks_per_host);
        needs.queues +=
            cores * (((uint64_t)config->datagram_depth + config->packet_block) * BYTES_PER_PACKET +
                     (uint64_t)config->history_depth * BYTES_PER_EVENT);
    }
    return needs;
}

uint64_t ferry_scenario_memory(const struct ferry_scenario *scenario)
{
    const struct needs needs = estimate(scenario);

    return BYTES_FIXED + needs.pools + needs.queues + needs.connections + needs.buffers;
}

int ferry_scenario_check_memory(const struct ferry_scenario *scenario, uint64_t available,
                                struct ferry_error *error)
{
    const struct needs needs = estimate(scenario);
    const struct {
        uint64_t bytes;
        const char *remedy;
    } parts[] = {
        {needs.buffers, "buffers of the ranks; lower size or window, or use fewer ranks"},
        {needs.pools, "pools; lower pool_size or hosts"},
        {needs.connections,
         "connections; lower hosts, ranks_per_host, ring_entries or queue_depth"},
        {needs.queues, "queues; lower datagram_depth, packet_block or history_depth"},
    };
    const uint64_t total = ferry_scenario_memory(scenario);
    size_t largest = 0;

    if (total <= available)
        return 0;
    for (size_t i = 1; i < sizeof(parts) / sizeof(parts[0]); i++) {
        if (parts[i].bytes > parts[largest].bytes)
            largest = i;
    }
    return ferry_fail(error, -ENOMEM,
                      "would not fit in memory: it needs about %" PRIu64 " MiB, and %" PRIu64
                      " MiB is available. Most is for %s",
                      total >> 20, available >> 20, parts[largest].remedy);
}
