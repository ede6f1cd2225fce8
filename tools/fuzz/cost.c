#include "tools/fuzz/cost.h"

#include <math.h>

#include "harness/plan.h"
#include "harness/scenario_keys.h"
#include "sim/sim.h"

enum {
    RUN_NS = 60000,
    RANK_NS = 20000,
    FLOW_NS = 30000,
    OPERATION_NS = 2000,
    CALLS_NS = 25000, /* For an operation of program = calls. */
    PENDING_NS = 250, /* More, for each other in its window: every step looks at them all. */
    PIECE_NS = 2000,
    EVENT_NS = 250,
    MEMORY_FIXED = 10 << 20, /* What ferry_scenario_memory counts for the program itself. */
    PROBE_TICKS = 64,        /* In a stall_timeout. */
};

#define BYTE_NS 0.7
#define RESIDENT_BYTE_NS 0.4

/* The extremes among the hosts. */
struct hosts {
    double piece;
    double latency_ns;
    double byte_ns;
    double poll_least_ns;
    double poll_most_ns;
    double tick_ns;    /* Of the quickest timer. */
    double timeout_ns; /* How long it may take to notice a fault. */
    double segment;
};

static double byte_ns(uint64_t bandwidth)
{
    return bandwidth ? 1e9 / (double)bandwidth : 0;
}

/* Only a fence on the bus, or a device that says to try again, is polled for. */
static bool has_polls(const struct ferry_scenario *scenario)
{
    return scenario->cluster.role != FERRY_CLUSTER_HOST || scenario->cluster.role_count ||
           scenario->faults.post_fail || scenario->faults.allocation_fail ||
           scenario->faults.registration_fail || scenario->device.profile;
}

static void add_host(const struct ferry_scenario *scenario, const struct ferry_config *config,
                     const struct ferry_device_model *device, struct hosts *hosts)
{
    const double datagram = fmin(device->port_mtu, config->mtu ? config->mtu : UINT32_MAX) - 128;
    const double stall_ns = (double)config->stall_timeout_ns;
    const double connect_ns = (double)config->connect_timeout_ns;
    const double keepalive_ns = (double)config->keepalive_ns;
    const double polls = ferry_sim_polls_per_call(&scenario->faults);

    hosts->piece = fmin(hosts->piece, config->segment_size);
    if (scenario->workload.ops & FERRY_WORKLOAD_MESSAGE)
        hosts->piece = fmin(hosts->piece, fmax(datagram, 64));
    hosts->segment = fmax(hosts->segment, config->segment_size);
    hosts->latency_ns =
        fmax(hosts->latency_ns, (double)(device->link_latency_ns + device->bus_latency_ns));
    hosts->byte_ns =
        fmax(hosts->byte_ns, byte_ns(device->link_bandwidth) + byte_ns(device->bus_bandwidth));
    hosts->poll_least_ns = fmin(hosts->poll_least_ns, (double)config->poll_interval_ns);
    if (has_polls(scenario))
        hosts->poll_most_ns = fmax(hosts->poll_most_ns, polls * (double)config->poll_interval_ns);
    hosts->tick_ns =
        fmin(hosts->tick_ns, fmin(keepalive_ns, connect_ns / FERRY_COST_RETRY_TICKS * 8));
    /* Without credits, the adapter calls a peer that has stopped until it goes on. */
    if (!config->credit_window && (scenario->faults.proxy_stops || scenario->faults.rank_stops ||
                                   scenario->faults.rank_hangs))
        hosts->tick_ns = fmin(hosts->tick_ns, fmax((double)config->rnr_delay_ns, 1000));
    if (config->stall_timeout_ns)
        hosts->tick_ns = fmin(hosts->tick_ns, stall_ns / PROBE_TICKS);
    hosts->timeout_ns = fmax(
        hosts->timeout_ns, stall_ns + connect_ns + keepalive_ns + 4 * (double)config->rnr_delay_ns +
                               (config->link_retries + 1) * (double)config->link_timeout_ns);
}

static struct hosts survey(const struct ferry_scenario *scenario)
{
    struct hosts hosts = {.piece = INFINITY, .poll_least_ns = INFINITY, .tick_ns = INFINITY};

    add_host(scenario, &scenario->proxy, &scenario->device, &hosts);
    for (uint32_t i = 0; i < scenario->override_count; i++)
        add_host(scenario, &scenario->overrides[i].proxy, &scenario->overrides[i].device, &hosts);
    return hosts;
}

static double count_failures(const struct ferry_faults *faults, double operations)
{
    const struct ferry_field_table keys = ferry_section_keys(FERRY_SECTION_FAULTS);
    const double chances = (double)faults->allocation_fail + faults->registration_fail +
                           faults->datagram_loss + faults->packet_corrupt;
    double count = chances > 0 ? 1 + chances / FERRY_CERTAIN * fmin(operations, 64) : 0;

    for (size_t i = 0; i < keys.count; i++) {
        if (keys.fields[i].type == FERRY_FIELD_COUNT)
            count += (double)ferry_field_get(&keys.fields[i], faults);
    }
    return count;
}

static bool makes_any_call(const struct ferry_scenario *scenario)
{
    return scenario->workload.program == FERRY_PROGRAM_CALLS;
}

static void count_peers(const struct ferry_scenario *scenario, struct ferry_demand *demand)
{
    const struct ferry_cluster *cluster = &scenario->cluster;
    const enum ferry_pattern pattern = scenario->workload.pattern;
    const double ranks = ferry_scenario_ranks(scenario);
    const bool all_far = cluster->role == FERRY_CLUSTER_FAR && !cluster->role_count;
    const bool pair = pattern == FERRY_PATTERN_PAIR || pattern == FERRY_PATTERN_PINGPONG;

    demand->peers = fmax(1, ceil(ranks / cluster->jobs) - 1);
    if (makes_any_call(scenario) && scenario->workload.strangers) {
        demand->peers = ranks;
        demand->links = cluster->jobs * (2 * ranks + 2 * cluster->hosts);
        return;
    }
    if (!scenario->listed && (pair || pattern == FERRY_PATTERN_RING))
        demand->peers = fmin(demand->peers, pair ? 1 : 2);
    /* A link within a host has two ends there, and a near rank's connections use two links. */
    demand->links = cluster->jobs * (cluster->hosts - 1.0 + (cluster->ranks_per_host > 1 ? 2 : 0)) +
                    (all_far ? 0 : ranks);
    demand->links = fmin(demand->links, 2 * demand->peers * cluster->ranks_per_host);
}

/* Placing deliberate errors takes long, and changes no figure here. The copy borrows the arrays. */
static struct ferry_scenario without_errors(const struct ferry_scenario *scenario)
{
    struct ferry_scenario copy = *scenario;

    copy.faults.bad_keys = copy.faults.short_receives = 0;
    copy.faults.deregistrations = copy.faults.disconnects = 0;
    return copy;
}

struct ferry_memory_need ferry_cost_memory(const struct ferry_scenario *scenario)
{
    const struct ferry_scenario plain = without_errors(scenario);

    return ferry_scenario_memory(&plain);
}

static struct ferry_demand demand_of(const struct ferry_scenario *scenario,
                                     const struct hosts *hosts)
{
    const struct ferry_scenario_workload *workload = &scenario->workload;
    struct ferry_demand demand = {.size = (double)(workload->size.least + workload->size.most) / 2};
    const struct ferry_scenario plain = without_errors(scenario);
    struct ferry_plan plan;

    ferry_plan_init(&plan, &plain);
    count_peers(scenario, &demand);
    demand.operations = (double)plan.count;
    demand.flows = scenario->listed || workload->pattern == FERRY_PATTERN_RANDOM
                       ? fmin(demand.operations, plan.ranks * demand.peers)
                       : (double)plan.round_count;
    if (scenario->listed)
        demand.size = 0;
    for (uint32_t i = 0; i < scenario->operation_count; i++)
        demand.size += scenario->operations[i].size / demand.operations;
    demand.pieces = 1 + demand.size / hosts->piece;
    demand.hop_ns = hosts->latency_ns + hosts->poll_most_ns +
                    (fmin(2 * demand.size, hosts->segment) + 512) * hosts->byte_ns;
    demand.backlog_ns = fmin(demand.operations, demand.flows * workload->window) *
                        (2 * demand.size + 256 * demand.pieces) * hosts->byte_ns;
    demand.failures = count_failures(&scenario->faults, demand.operations);
    return demand;
}

struct ferry_demand ferry_cost_demand(const struct ferry_scenario *scenario)
{
    const struct hosts hosts = survey(scenario);

    return demand_of(scenario, &hosts);
}

static double cost_of_setting_up(const struct ferry_scenario *scenario)
{
    const double ranks = ferry_scenario_ranks(scenario);
    const double resident = (double)ferry_cost_memory(scenario).resident;
    const double restarts = (double)scenario->faults.proxy_crashes +
                            scenario->faults.device_losses + scenario->faults.card_losses;

    return RUN_NS + ranks * (RANK_NS + (makes_any_call(scenario) ? 1000 : 10) * ranks) +
           fmax(0, resident - MEMORY_FIXED) * RESIDENT_BYTE_NS *
               (1 + restarts / scenario->cluster.hosts);
}

/* Timers tick and fences are polled for as long as anything is waited for. */
static double count_wake_ups(const struct ferry_scenario *scenario, const struct hosts *hosts,
                             const struct ferry_demand *demand)
{
    const struct ferry_scenario_workload *workload = &scenario->workload;
    const double pieces = demand->operations * demand->pieces;
    const double late = (double)workload->late_receives / FERRY_CERTAIN * demand->operations /
                        fmax(1, demand->flows);
    /* Datagrams that find no receive are sent again by a timer. */
    const double retries = fmin(0.25 + demand->flows / 64, 2);
    const double span_ns =
        4 * (pieces + 8) * demand->hop_ns + (1 + late) * (double)workload->late_by_ns / 2 +
        fmin(demand->failures + makes_any_call(scenario) + retries, 4) * hosts->timeout_ns / 8;
    const double held_ns =
        (double)scenario->faults.delay / FERRY_CERTAIN * FERRY_COST_DELAY_NS / 16;
    const double polled_ns = demand->hop_ns - hosts->poll_most_ns + held_ns + 2000;
    const double link_ends = fmin(demand->flows, scenario->cluster.hosts * demand->links);

    return span_ns / hosts->tick_ns * link_ends + pieces * polled_ns / hosts->poll_least_ns / 2;
}

static double cost_of_an_operation(const struct ferry_scenario *scenario,
                                   const struct ferry_demand *demand)
{
    const double pending =
        fmin(demand->operations / fmax(1, demand->flows), scenario->workload.window);

    return makes_any_call(scenario) ? CALLS_NS + pending * PENDING_NS : OPERATION_NS;
}

double ferry_cost_expected(const struct ferry_scenario *scenario)
{
    const struct hosts hosts = survey(scenario);
    const struct ferry_demand demand = demand_of(scenario, &hosts);

    return cost_of_setting_up(scenario) + (demand.flows + demand.failures) * FLOW_NS +
           demand.operations * (cost_of_an_operation(scenario, &demand) + demand.pieces * PIECE_NS +
                                demand.size * BYTE_NS) +
           count_wake_ups(scenario, &hosts, &demand) * EVENT_NS;
}

uint64_t ferry_cost_spent(const struct ferry_scenario *scenario, const struct ferry_result *result)
{
    return (uint64_t)(cost_of_setting_up(scenario) + (double)result->events * EVENT_NS +
                      (double)result->ops.posted * (makes_any_call(scenario) ? CALLS_NS : 0) / 4 +
                      (double)result->bytes * BYTE_NS);
}
