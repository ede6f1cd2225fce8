#include "harness/scenario.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "harness/scenario_keys.h"
#include "os/memory.h"
#include "os/text.h"

void ferry_scenario_make_small(struct ferry_config *config)
{
    config->pool_size = 256 << 10;
    config->segment_size = 32 << 10;
    config->ring_entries = 16;
    config->queue_depth = 32;
    config->send_depth = 32;
    config->datagram_depth = 32;
    config->packet_block = 16;
    config->history_depth = 64;
}

static void reset_keys(struct ferry_field_table keys, void *object)
{
    for (size_t i = 0; i < keys.count; i++)
        ferry_field_reset(&keys.fields[i], object);
}

void ferry_scenario_init(struct ferry_scenario *scenario)
{
    memset(scenario, 0, sizeof(*scenario));
    for (enum ferry_section section = 0; section < FERRY_SECTION_COUNT; section++)
        reset_keys(ferry_section_keys(section), ferry_section_object(scenario, section));
    scenario->proxy = ferry_config_default;
}

void ferry_scenario_free(struct ferry_scenario *scenario)
{
    free(scenario->overrides);
    free(scenario->operations);
    free(scenario->order);
    memset(scenario, 0, sizeof(*scenario));
}

static void *duplicate(const void *items, uint32_t count, size_t item_size, bool *failed)
{
    void *copy = count ? malloc(count * item_size) : NULL;

    if (copy)
        memcpy(copy, items, count * item_size);
    else if (count)
        *failed = true;
    return copy;
}

int ferry_scenario_copy(const struct ferry_scenario *scenario, struct ferry_scenario *copy)
{
    bool failed = false;

    *copy = *scenario;
    copy->overrides =
        duplicate(scenario->overrides, scenario->override_count, sizeof(*copy->overrides), &failed);
    copy->operations = duplicate(scenario->operations, scenario->operation_count,
                                 sizeof(*copy->operations), &failed);
    copy->order = duplicate(scenario->order, scenario->order_count, sizeof(*copy->order), &failed);
    copy->override_capacity = copy->override_count;
    copy->operation_capacity = copy->operation_count;
    copy->order_capacity = copy->order_count;
    if (failed)
        ferry_scenario_free(copy);
    return failed ? -ENOMEM : 0;
}

enum ferry_role ferry_scenario_role_of(const struct ferry_scenario *scenario, uint32_t rank)
{
    const struct ferry_cluster *cluster = &scenario->cluster;

    if (rank < cluster->role_count)
        return (enum ferry_role)cluster->roles[rank];
    if (cluster->role == FERRY_CLUSTER_MIXED)
        return (enum ferry_role)(rank % FERRY_CLUSTER_MIXED);
    return (enum ferry_role)cluster->role;
}

static struct ferry_host_override *find_override(const struct ferry_scenario *scenario,
                                                 uint32_t host)
{
    for (uint32_t i = 0; i < scenario->override_count; i++) {
        if (scenario->overrides[i].host == host)
            return &scenario->overrides[i];
    }
    return NULL;
}

/* A number for the core that holds the rank's initiators, or its targets. */
static uint32_t core_of(const struct ferry_scenario *scenario, uint32_t rank, bool initiates)
{
    const enum ferry_role role = ferry_scenario_role_of(scenario, rank);

    return role == FERRY_ROLE_FAR || (role == FERRY_ROLE_NEAR && initiates)
               ? FERRY_RANKS_MAX + ferry_scenario_host_of(scenario, rank)
               : rank;
}

static uint64_t link_of(const struct ferry_scenario *scenario, uint32_t from, uint32_t to)
{
    const uint32_t one = core_of(scenario, from, true);
    const uint32_t other = core_of(scenario, to, false);

    return one < other ? (uint64_t)one << 32 | other : (uint64_t)other << 32 | one;
}

bool ferry_scenario_on_link(const struct ferry_scenario *scenario, uint32_t from, uint32_t to,
                            uint32_t a, uint32_t b)
{
    const uint64_t link = link_of(scenario, from, to);
    const uint32_t job = ferry_scenario_job_of(scenario, from);

    /* A connect to another job's rank rides on the link of the job that makes it. */
    return a != b &&
           ((ferry_scenario_job_of(scenario, a) == job && link_of(scenario, a, b) == link) ||
            (ferry_scenario_job_of(scenario, b) == job && link_of(scenario, b, a) == link));
}

const struct ferry_config *ferry_scenario_config(const struct ferry_scenario *scenario,
                                                 uint32_t host)
{
    const struct ferry_host_override *override = find_override(scenario, host);

    return override ? &override->proxy : &scenario->proxy;
}

const struct ferry_device_model *ferry_scenario_device(const struct ferry_scenario *scenario,
                                                       uint32_t host)
{
    const struct ferry_host_override *override = find_override(scenario, host);

    return override ? &override->device : &scenario->device;
}

struct ferry_host_override *ferry_scenario_override(struct ferry_scenario *scenario, uint32_t host)
{
    struct ferry_host_override *found = find_override(scenario, host);
    if (found)
        return found;

    struct ferry_host_override *all = ferry_array_grow(
        scenario->overrides, sizeof(*all), scenario->override_count, &scenario->override_capacity);
    if (!all)
        return NULL;
    scenario->overrides = all;
    all[scenario->override_count] =
        (struct ferry_host_override){host, scenario->proxy, scenario->device};
    return &all[scenario->override_count++];
}

struct ferry_scenario_operation *ferry_scenario_add_operation(struct ferry_scenario *scenario)
{
    struct ferry_scenario_operation *all =
        ferry_array_grow(scenario->operations, sizeof(*all), scenario->operation_count,
                         &scenario->operation_capacity);
    if (!all)
        return NULL;
    scenario->operations = all;
    scenario->listed = true;

    struct ferry_scenario_operation *operation = &all[scenario->operation_count++];
    memset(operation, 0, sizeof(*operation));
    reset_keys(ferry_operation_keys(), operation);
    return operation;
}

bool ferry_scenario_has_garbage(const struct ferry_scenario *scenario)
{
    for (uint32_t i = 0; i < scenario->order_count; i++) {
        const struct ferry_departure *departure = &scenario->order[i];

        /* An even number only damages a datagram, so that it is dropped. */
        if (ferry_string_starts_with(departure->name, "garbled.") &&
            (departure->number % 2 ||
             !ferry_string_starts_with(departure->name, "garbled.datagram.")))
            return true;
    }
    return scenario->faults.garbage_ranks || scenario->faults.garbage_peers;
}

struct ferry_departure *ferry_scenario_add_departure(struct ferry_scenario *scenario)
{
    struct ferry_departure *all = ferry_array_grow(
        scenario->order, sizeof(*all), scenario->order_count, &scenario->order_capacity);
    if (!all)
        return NULL;
    scenario->order = all;
    memset(&all[scenario->order_count], 0, sizeof(*all));
    return &all[scenario->order_count++];
}
