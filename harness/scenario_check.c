/* Whether a scenario can run: its values and their combinations. */
#include <errno.h>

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

/* Whether hosts with these can reach each other. */
static bool share_a_network(enum ferry_profile a, enum ferry_profile b)
{
    return (a == FERRY_PROFILE_NONE) == (b == FERRY_PROFILE_NONE) &&
           (a == FERRY_PROFILE_ROCE) == (b == FERRY_PROFILE_ROCE);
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
        if (!share_a_network(override->device.profile, scenario->device.profile))
            return ferry_fail(error, -EINVAL,
                              "the profile of host %u is %s, which cannot reach those with %s",
                              override->host, ferry_profile_names[override->device.profile],
                              ferry_profile_names[scenario->device.profile]);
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
