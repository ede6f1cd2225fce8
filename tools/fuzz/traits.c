#include "tools/fuzz/traits.h"

#include <math.h>

#include "core/api/fabric.h"
#include "os/clock.h"
#include "os/memory.h"
#include "tools/fuzz/keys.h"
#include "tools/shrink/distributions.h"
#include "util/bytes.h"

#define PERCENT (FERRY_CERTAIN / 100)

/* Absent but for one time in `odds`; then rare, common, or the rule. */
static uint32_t swarm_chance(struct ferry_random *random, uint32_t odds)
{
    return ferry_one_in(random, odds) ? FERRY_ONE_OF(random, 10, 30, 60, 100) * PERCENT : 0;
}

static void draw_cluster(struct ferry_draft *draft)
{
    static const uint8_t shapes[][2] = {{2, 1}, {2, 1}, {2, 1}, {2, 1}, {2, 1}, {3, 1},
                                        {3, 1}, {3, 1}, {2, 2}, {2, 2}, {2, 2}, {2, 2},
                                        {2, 3}, {1, 2}, {1, 3}, {4, 1}};
    struct ferry_cluster *cluster = &draft->scenario->cluster;
    const uint32_t choices = sizeof(shapes) / 2 - draft->real; /* The last has most processes. */
    const uint8_t *shape = shapes[ferry_random_below(draft->random, choices)];

    cluster->hosts = shape[0];
    cluster->ranks_per_host = shape[1];
    if (!draft->real && ferry_one_in(draft->random, 40)) {
        cluster->hosts = ferry_roll(draft->random, 2, 4);
        cluster->ranks_per_host = ferry_roll(draft->random, 2, 3);
    }
    cluster->jobs =
        ferry_scenario_ranks(draft->scenario) >= 4 && ferry_one_in(draft->random, 4) ? 2 : 1;
    /* Several jobs at once, each with a link that several ranks share at both ends. */
    if (!draft->real && ferry_one_in(draft->random, 32)) {
        cluster->hosts = 2;
        cluster->jobs = ferry_roll(draft->random, 2, 3);
        cluster->ranks_per_host = 2 * cluster->jobs;
    }
    cluster->cards_per_host = ferry_roll(draft->random, 1, cluster->ranks_per_host);
}

static void draw_roles(struct ferry_draft *draft)
{
    struct ferry_cluster *cluster = &draft->scenario->cluster;

    cluster->role = FERRY_CLUSTER_FAR;
    if (ferry_random_below(draft->random, 100) < (draft->real ? 65 : 45))
        return;
    if (ferry_one_in(draft->random, 5)) {
        cluster->role = ferry_roll(draft->random, FERRY_CLUSTER_NEAR, FERRY_CLUSTER_MIXED);
        return;
    }
    cluster->role_count = ferry_least(ferry_scenario_ranks(draft->scenario), FERRY_ROLES_MAX);
    for (uint32_t rank = 0; rank < cluster->role_count; rank++)
        cluster->roles[rank] =
            (uint8_t)ferry_roll(draft->random, FERRY_CLUSTER_FAR, FERRY_CLUSTER_HOST);
}

/* A few 64-byte lines, as often as not with a ragged end. */
static uint32_t draw_lines(struct ferry_random *random, uint32_t most)
{
    const uint32_t size = ferry_roll(random, 1, most) * FERRY_SLICE_ALIGNMENT;

    switch (ferry_random_below(random, 6)) {
    case 0:
        return size + ferry_roll(random, 1, 2);
    case 1:
        return size + FERRY_SLICE_ALIGNMENT - ferry_roll(random, 1, 2);
    case 2:
        return size + ferry_random_below(random, FERRY_SLICE_ALIGNMENT);
    default:
        return size;
    }
}

static void draw_pools_of(struct ferry_random *random, struct ferry_config *config)
{
    const uint32_t pool = draw_lines(random, FERRY_ONE_OF(random, 2, 4, 6, 8, 8, 16, 16, 64, 256));
    const uint32_t share = pool / FERRY_ONE_OF(random, 1, 1, 2, 2, 3, 4, 8);

    config->pool_size = pool;
    config->segment_size = ferry_one_in(random, 2) && share >= FERRY_SLICE_ALIGNMENT
                               ? share
                               : ferry_least(pool, draw_lines(random, share / 64 + 1));
    config->inline_size = ferry_one_in(random, 2) ? 0 : FERRY_ONE_OF(random, 1, 8, 24, 64, 65, 256);
    config->same_host_shortcut = ferry_one_in(random, 2);
}

static void draw_rings_of(struct ferry_random *random, struct ferry_config *config)
{
    config->ring_entries = FERRY_ONE_OF(random, 2, 2, 3, 4, 5, 8, 8, 16, 32);
    config->max_reads = FERRY_ONE_OF(random, 1, 1, 2, 3, 4, 16);
    config->signal_every = FERRY_ONE_OF(random, 1, 2, 3, 4, 8, 64);
    config->credit_window = FERRY_ONE_OF(random, 0, 1, 1, 2, 3, 4, 8, 16, 16);
    config->credit_hard_percent = FERRY_ONE_OF(random, 1, 25, 25, 50, 98);
    config->credit_soft_percent = ferry_roll(random, config->credit_hard_percent + 1, 99);
    config->eager_completion = ferry_one_in(random, 8);
    if (ferry_one_in(random, 2)) {
        const uint32_t wrap = FERRY_ONE_OF(random, 0, 0, 0, 1U << 31, 1U << 24, 1U << 16, 1U << 8);

        config->first_sequence = wrap - ferry_roll(random, 1, 12);
    } else {
        config->first_sequence = 0;
    }
}

static void draw_queues_of(struct ferry_draft *draft, struct ferry_config *config)
{
    struct ferry_random *random = draft->random;

    config->queue_depth = FERRY_ONE_OF(random, 1, 2, 3, 4, 8, 16, 16, 16);
    config->send_depth = FERRY_ONE_OF(random, 2, 3, 4, 8, 16, 16);
    config->send_budget = FERRY_ONE_OF(random, 2, 3, 5, 16, 64, 64, 64);
    /* The least is raised to what the links need. */
    config->receive_depth = FERRY_ONE_OF(random, 2, 700, 8192, 8192);
    config->connection_limit = FERRY_ONE_OF(random, 1, 65536, 65536, 65536);
    config->datagram_depth = FERRY_ONE_OF(random, 1, 2, 4, 4, 8, 8);
    config->packet_block = FERRY_ONE_OF(random, 1, 2, 4, 8);
    config->packet_limit = config->datagram_depth + FERRY_ONE_OF(random, 1, 2, 4, 16, 32);
    config->message_depth = FERRY_ONE_OF(random, 1, 2, 4, 8, 16);
    config->unexpected_limit = FERRY_ONE_OF(random, 0, 1, 2, 8);
    config->mtu = FERRY_ONE_OF(random, 0, 512, 512, 1024, 4096);
    config->history_depth = FERRY_ONE_OF(random, 0, 1, 32, 32, 32, 32, 32, 32);
    /* Each datagram that a real device drops for want of a receive costs a real retry timer. */
    if (draft->real) {
        config->datagram_depth = 32;
        config->packet_limit += config->datagram_depth;
        config->receive_depth = ferry_max32(config->receive_depth, 256);
        config->connection_limit = ferry_config_default.connection_limit;
    }
}

static void draw_timers_of(struct ferry_random *random, struct ferry_config *config)
{
    config->stall_timeout_ns = FERRY_ONE_OF(random, 0, 50, 50, 100, 400) * FERRY_MILLISECOND;
    config->connect_timeout_ns = FERRY_ONE_OF(random, 100, 100, 400) * FERRY_MILLISECOND;
    config->keepalive_ns = FERRY_ONE_OF(random, 5, 20, 50, 100) * FERRY_MILLISECOND;
    config->link_timeout_ns = FERRY_ONE_OF(random, 1, 4) * FERRY_MILLISECOND;
    config->link_retries = FERRY_ONE_OF(random, 0, 3, 7);
    config->rnr_retries = FERRY_ONE_OF(random, 0, 7, 7);
    config->rnr_delay_ns = FERRY_ONE_OF(random, 10, 1000) * FERRY_MICROSECOND;
    config->poll_interval_ns = FERRY_ONE_OF(random, 1000, 2000, 5000, 20000);
}

static void draw_device_of(struct ferry_draft *draft, struct ferry_device_model *device)
{
    struct ferry_random *random = draft->random;

    if (ferry_one_in(random, 2))
        device->max_inline = FERRY_ONE_OF(random, 0, 0, 32, 64, 512);
    if (ferry_one_in(random, 5))
        device->max_send_depth = ferry_roll(random, 2, 5);
    if (ferry_one_in(random, 4))
        device->max_qp_reads = ferry_roll(random, 1, 2);
    if (ferry_one_in(random, 6))
        device->max_receives = 2;
    if (ferry_one_in(random, 8))
        device->max_completions = ferry_roll(random, 4, 256);
    if (ferry_one_in(random, 6))
        device->max_datagrams = ferry_roll(random, 1, 4);
    if (ferry_one_in(random, 4))
        device->bus_queue = ferry_roll(random, 1, 3);
    if (ferry_one_in(random, 4))
        device->datagram_header = 0;
    device->port_mtu = FERRY_ONE_OF(random, 512, 512, 1024, 2048, 4096);
    if (ferry_one_in(random, 3))
        device->link_latency_ns = FERRY_ONE_OF(random, 100, 500, 5000, 20000);
    if (ferry_one_in(random, 3))
        device->bus_latency_ns = FERRY_ONE_OF(random, 100, 500, 5000, 20000);
}

static void draw_pools(struct ferry_draft *draft)
{
    struct ferry_config *config = &draft->scenario->proxy;

    draw_pools_of(draft->random, config);
    /* Several slices at once, and few operations that need none. */
    if (draft->real && !ferry_one_in(draft->random, 4)) {
        config->pool_size = draw_lines(draft->random, 12) + 3 * FERRY_SLICE_ALIGNMENT;
        config->segment_size = (uint32_t)config->pool_size / ferry_roll(draft->random, 2, 3);
        config->inline_size = ferry_least(config->inline_size, 24);
    }
    if (!ferry_one_in(draft->random, 200))
        return;
    /* Segments that the device cannot move in one piece. */
    config->segment_size = (64 << 10) + ferry_roll(draft->random, 0, 2) * 64;
    config->pool_size = (uint64_t)config->segment_size * ferry_roll(draft->random, 1, 2);
    draft->scenario->device.max_transfer = 64 << 10;
}

/* The tightest queue hides all behind it. With few runs to spend, most leave the pools tightest. */
static bool keeps_room(struct ferry_draft *draft)
{
    return draft->real && !ferry_one_in(draft->random, 3);
}

static void draw_rings(struct ferry_draft *draft)
{
    if (!keeps_room(draft))
        draw_rings_of(draft->random, &draft->scenario->proxy);
}

static void draw_queues(struct ferry_draft *draft)
{
    if (!keeps_room(draft))
        draw_queues_of(draft, &draft->scenario->proxy);
}

/* A busy machine holds real processes back for longer than short timeouts allow. */
static void draw_timers(struct ferry_draft *draft)
{
    if (!draft->real)
        draw_timers_of(draft->random, &draft->scenario->proxy);
}

static void draw_device(struct ferry_draft *draft)
{
    if (!draft->real)
        draw_device_of(draft, &draft->scenario->device);
}

static void draw_hosts(struct ferry_draft *draft)
{
    struct ferry_random *random = draft->random;

    draft->scenario->override_count = 0;
    if (!ferry_one_in(random, 3))
        return;
    for (uint32_t host = 1; host < ferry_least(draft->scenario->cluster.hosts, 4); host++) {
        struct ferry_host_override *override = ferry_scenario_override(draft->scenario, host);

        if (!override) {
            draft->out_of_memory = true;
            return;
        }
        if (ferry_one_in(random, 2))
            draw_pools_of(random, &override->proxy);
        if (ferry_one_in(random, 2))
            draw_rings_of(random, &override->proxy);
        if (ferry_one_in(random, 2))
            draw_queues_of(draft, &override->proxy);
        if (ferry_one_in(random, 4) && !draft->real)
            draw_timers_of(random, &override->proxy);
        if (ferry_one_in(random, 2) && !draft->real)
            draw_device_of(draft, &override->device);
    }
}

static void draw_operations(struct ferry_draft *draft)
{
    struct ferry_scenario_workload *workload = &draft->scenario->workload;
    const uint32_t all = 2 * FERRY_WORKLOAD_MESSAGE - 1;

    workload->ops = 1U << ferry_random_below(draft->random, 6);
    if (!ferry_one_in(draft->random, 4)) {
        const uint32_t half = ferry_roll(draft->random, 0, all);

        workload->ops |= half & ferry_roll(draft->random, 0, all);
    }
    if (ferry_one_in(draft->random, 8))
        workload->ops = all;
    if (draft->real)
        workload->ops |= FERRY_WORKLOAD_WRITE | FERRY_WORKLOAD_WRITE_IMM;
    workload->pattern = FERRY_ONE_OF(
        draft->random, FERRY_PATTERN_ALLTOALL, FERRY_PATTERN_ALLTOALL, FERRY_PATTERN_ALLTOALL,
        FERRY_PATTERN_INCAST, FERRY_PATTERN_INCAST, FERRY_PATTERN_RING, FERRY_PATTERN_PAIR,
        FERRY_PATTERN_PAIR, FERRY_PATTERN_RANDOM, FERRY_PATTERN_RANDOM, FERRY_PATTERN_PINGPONG);
}

static uint32_t smallest_segment(const struct ferry_scenario *scenario)
{
    uint32_t size = scenario->proxy.segment_size;

    for (uint32_t i = 0; i < scenario->override_count; i++)
        size = ferry_least(size, scenario->overrides[i].proxy.segment_size);
    return size;
}

static void draw_sizes(struct ferry_draft *draft)
{
    struct ferry_scenario_workload *workload = &draft->scenario->workload;
    struct ferry_random *random = draft->random;
    const uint32_t pool = (uint32_t)draft->scenario->proxy.pool_size;
    const uint32_t segment = smallest_segment(draft->scenario);
    uint32_t most = FERRY_ONE_OF(random, 66, 130, segment / 2, segment + 2, segment + 2,
                                 2 * segment + 2, 3 * segment + 2, pool + 2, pool + 2);

    most = ferry_least(most, 12 * segment);
    if ((workload->ops & FERRY_WORKLOAD_MESSAGE) && ferry_one_in(random, 2)) {
        const uint32_t several_datagrams = FERRY_ONE_OF(random, 600, 1500, 5000, 20000);

        if (workload->ops == FERRY_WORKLOAD_MESSAGE || several_datagrams <= 24 * segment)
            most = several_datagrams;
    }
    if (draft->real && most < segment)
        most = segment + 2;
    most = ferry_least(most, FERRY_OPERATION_SIZE_MAX);
    workload->size.most = most;
    workload->size.least = ferry_one_in(random, 6) ? most - ferry_least(most, 4) : 0;
    workload->edge_sizes = FERRY_ONE_OF(random, 0, 20, 50, 90) * PERCENT;
}

static void draw_twists(struct ferry_draft *draft)
{
    struct ferry_scenario_workload *workload = &draft->scenario->workload;
    struct ferry_random *random = draft->random;

    workload->scatter = ferry_one_in(random, 3) ? ferry_roll(random, 2, FERRY_BUFFERS_MAX) : 1;
    workload->unaligned = swarm_chance(random, 2);
    workload->overlapping = swarm_chance(random, 2);
    workload->unsignalled = swarm_chance(random, 3);
    workload->fences = swarm_chance(random, 4);
    workload->flushes = swarm_chance(random, 4) / 4;
    workload->late_receives = swarm_chance(random, 2);
    workload->crossed_connects = swarm_chance(random, 5);
    workload->rejected_connects = swarm_chance(random, 10);
    workload->late_by_ns = FERRY_ONE_OF(random, 5, 20, 20, 100, 100, 1000) * FERRY_MICROSECOND;
    /* Promises of order are tested only where several kinds of operation meet on the same bytes. */
    if (ferry_one_in(random, 6)) {
        workload->ops |=
            FERRY_WORKLOAD_WRITE | FERRY_ONE_OF(random, FERRY_WORKLOAD_READ, FERRY_WORKLOAD_ATOMIC);
        workload->overlapping = FERRY_ONE_OF(random, 50, 90) * PERCENT;
        workload->fences = FERRY_ONE_OF(random, 0, 30, 60) * PERCENT;
    }
    /* Longer than stall_timeout, which waiting for a receive must never set off. */
    if (ferry_one_in(random, 16) && !draft->real)
        workload->late_by_ns = 150 * FERRY_MILLISECOND;
}

static uint32_t operations_in_round(const struct ferry_scenario *scenario)
{
    const uint32_t jobs = scenario->cluster.jobs;
    const uint32_t members = ferry_max32(2, ferry_scenario_ranks(scenario) / jobs);

    switch (scenario->workload.pattern) {
    case FERRY_PATTERN_ALLTOALL:
        return jobs * members * (members - 1);
    case FERRY_PATTERN_INCAST:
        return jobs * (members - 1);
    case FERRY_PATTERN_PAIR:
        return jobs;
    case FERRY_PATTERN_PINGPONG:
        return jobs * 2;
    default:
        return jobs * members;
    }
}

/* The work is counted in segments and datagrams, which is what a run's time depends on. */
static void draw_load(struct ferry_draft *draft)
{
    struct ferry_scenario_workload *workload = &draft->scenario->workload;
    const uint32_t piece = ferry_least(smallest_segment(draft->scenario), 2048);
    const uint32_t pieces = 1 + (uint32_t)(workload->size.least + workload->size.most) / 2 / piece;
    const uint32_t work = draft->real ? FERRY_ONE_OF(draft->random, 200, 400)
                                      : FERRY_ONE_OF(draft->random, 6, 12, 12, 24, 24, 48, 48, 128);

    workload->rounds = 1 + work / pieces / operations_in_round(draft->scenario);
    workload->window = draft->real ? FERRY_ONE_OF(draft->random, 4, 8, 16)
                                   : FERRY_ONE_OF(draft->random, 1, 2, 3, 4, 8, 8, 16, 16);
}

static void draw_program(struct ferry_draft *draft)
{
    struct ferry_scenario *scenario = draft->scenario;
    struct ferry_scenario_workload *workload = &scenario->workload;
    struct ferry_random *random = draft->random;

    if (draft->real || ferry_random_below(random, 100) >= 40)
        return;
    workload->program = FERRY_PROGRAM_CALLS;
    workload->mistakes = FERRY_ONE_OF(random, 0, 3, 10, 30) * PERCENT;
    workload->illegal_calls = FERRY_ONE_OF(random, 0, 3, 10, 30) * PERCENT;
    workload->reconnects = FERRY_ONE_OF(random, 0, 3, 10, 30) * PERCENT;
    workload->strangers = FERRY_ONE_OF(random, 0, 0, 5, 20) * PERCENT;
    if (ferry_one_in(random, 3))
        workload->ops = 2 * FERRY_WORKLOAD_MESSAGE - 1;
    if (ferry_one_in(random, 3))
        workload->window *= 4;
    if (workload->strangers && scenario->cluster.jobs == 1 && ferry_one_in(random, 2)) {
        scenario->cluster.jobs = 2;
        scenario->cluster.ranks_per_host *= 2;
    }
}

static void draw_schedule(struct ferry_draft *draft)
{
    struct ferry_scenario *scenario = draft->scenario;

    if (!draft->real) {
        scenario->schedule.policy = FERRY_ONE_OF(
            draft->random, FERRY_POLICY_UNIFORM, FERRY_POLICY_UNIFORM, FERRY_POLICY_STARVED,
            FERRY_POLICY_BURSTS, FERRY_POLICY_NEWEST_FIRST, FERRY_POLICY_IN_ORDER);
    }
    scenario->faults.delay = FERRY_ONE_OF(draft->random, 0, 2, 5, 10, 30) * PERCENT;
    if (draft->real)
        scenario->faults.delay /= 2; /* Each is real time. */
}

/* What ferry must ride out with no operation failing. */
static void draw_noise(struct ferry_draft *draft)
{
    struct ferry_faults *faults = &draft->scenario->faults;
    struct ferry_random *random = draft->random;

    faults->post_fail = swarm_chance(random, 3) / 3;
    faults->datagram_duplicate = swarm_chance(random, 4) / 2;
    faults->datagram_loss = swarm_chance(random, draft->real ? 10 : 4) / (draft->real ? 20 : 3);
    if (!draft->real) {
        faults->packet_stale = swarm_chance(random, 8) / 3;
        faults->packet_corrupt = swarm_chance(random, 12) / 5;
    }
}

/* Errors of a rank's own, each of which needs an operation that it suits. */
static void draw_mistakes(struct ferry_draft *draft)
{
    struct ferry_faults *faults = &draft->scenario->faults;
    uint32_t *const counts[] = {&faults->bad_keys, &faults->bad_keys, &faults->short_receives,
                                &faults->deregistrations, &faults->disconnects};
    uint32_t *count = counts[ferry_random_below(draft->random, FERRY_COUNT_OF(counts))];

    *count = FERRY_ONE_OF(draft->random, 1, 2, 3, 6);
    if (count == &faults->short_receives && !ferry_one_in(draft->random, 4))
        draft->scenario->workload.ops |= FERRY_WORKLOAD_SEND;
    if (count == &faults->bad_keys)
        draft->scenario->workload.ops |= FERRY_ONE_OF(draft->random, FERRY_WORKLOAD_WRITE,
                                                      FERRY_WORKLOAD_READ, FERRY_WORKLOAD_ATOMIC);
}

static uint32_t list_counted_faults(const struct ferry_field *keys[FERRY_SECTION_KEYS_MAX])
{
    const struct ferry_field_table table = ferry_section_keys(FERRY_SECTION_FAULTS);
    uint32_t count = 0;

    for (size_t i = 0; i < table.count; i++) {
        if (table.fields[i].type == FERRY_FIELD_COUNT && ferry_fault_is_drawn(&table.fields[i]))
            keys[count++] = &table.fields[i];
    }
    return count;
}

static void draw_mishap(struct ferry_draft *draft)
{
    struct ferry_faults *faults = &draft->scenario->faults;
    const struct ferry_field *counts[FERRY_SECTION_KEYS_MAX];
    uint32_t *const chances[] = {&faults->allocation_fail, &faults->registration_fail};
    const uint32_t kinds = list_counted_faults(counts);
    const uint32_t kind = ferry_random_below(draft->random, kinds + 3);
    const uint32_t count = FERRY_ONE_OF(draft->random, 1, 1, 1, 2);

    /* On real processes the rest take seconds, or cannot be injected. */
    if (draft->real)
        *(kind % 2 ? &faults->link_breaks : &faults->rank_stops) = count;
    else if (kind == kinds + 2)
        faults->proxy_stops = count; /* The only way to a stall_timeout. */
    else if (kind < kinds)
        ferry_field_put(counts[kind], faults, count);
    else
        *chances[kind - kinds] = FERRY_ONE_OF(draft->random, 1, 3, 10) * PERCENT;
}

/* What is spread over many connections, or kinds of operation, takes none of them far. True if it
 * left one connection. */
static bool mostly_one_flow(struct ferry_draft *draft)
{
    struct ferry_scenario *scenario = draft->scenario;
    struct ferry_cluster *cluster = &scenario->cluster;

    if (ferry_one_in(draft->random, 4))
        return false;
    cluster->hosts = ferry_one_in(draft->random, 6) ? 1 : 2;
    cluster->ranks_per_host = 2 / cluster->hosts;
    cluster->jobs = 1;
    scenario->workload.pattern = FERRY_PATTERN_PAIR;
    scenario->workload.program = FERRY_PROGRAM_STEADY;
    if (ferry_one_in(draft->random, 2))
        scenario->workload.ops = 1U << ferry_random_below(draft->random, 6);
    return true;
}

/* A link to an embedded core restarts when it breaks. Nothing may then take effect twice, and
 * nothing that was on its way may be forgotten: be it work, a refusal or room for more. */
static void draw_restarts(struct ferry_draft *draft)
{
    struct ferry_scenario *scenario = draft->scenario;
    struct ferry_random *random = draft->random;

    scenario->cluster.role = FERRY_ONE_OF(random, FERRY_CLUSTER_NEAR, FERRY_CLUSTER_HOST);
    scenario->cluster.role_count = 0;
    scenario->proxy.inline_size = 0; /* So that there are reads for a restart to cut short. */
    scenario->workload.fences = 0;
    scenario->faults.link_breaks = ferry_roll(random, 2, 8);
    if (ferry_one_in(random, 3)) {
        /* What each one loses adds up on one connection. */
        mostly_one_flow(draft);
        scenario->workload.rounds = FERRY_ONE_OF(random, 48, 128);
        scenario->faults.link_breaks *= 4;
    } else if (ferry_one_in(random, 2)) {
        scenario->workload.ops = FERRY_WORKLOAD_SEND | FERRY_WORKLOAD_ATOMIC |
                                 (ferry_one_in(random, 2) ? scenario->workload.ops : 0);
    } else {
        draw_mistakes(draft);
        scenario->faults.link_breaks *= 2;
    }
}

/* Garbage mostly ends its link or rank at once, so a run tries only a check or two of very many. */
static void draw_garbage(struct ferry_draft *draft)
{
    struct ferry_scenario *scenario = draft->scenario;

    *(ferry_one_in(draft->random, 3) ? &scenario->faults.garbage_ranks
                                     : &scenario->faults.garbage_peers) = 1;
    scenario->workload.ops |= FERRY_WORKLOAD_READ | FERRY_WORKLOAD_ATOMIC;
}

/* Operations may fail after these, which would hide a deadlock: half of all runs have none. */
static void draw_failures(struct ferry_draft *draft)
{
    const struct ferry_field *counts[FERRY_SECTION_KEYS_MAX];

    for (uint32_t i = list_counted_faults(counts); i-- > 0;)
        ferry_field_reset(counts[i], &draft->scenario->faults);
    if (!ferry_one_in(draft->random, draft->real ? 10 : 2))
        return;
    /* By itself, a shortage explains little. */
    if (!draft->real && ferry_one_in(draft->random, 8)) {
        struct ferry_faults *faults = &draft->scenario->faults;

        *(ferry_one_in(draft->random, 2) ? &faults->allocation_fail : &faults->registration_fail) =
            FERRY_ONE_OF(draft->random, 2, 5, 10, 30) * PERCENT;
        return;
    }
    for (uint32_t left = FERRY_ONE_OF(draft->random, 1, 1, 1, 2, 2, 4); left; left--) {
        if (ferry_one_in(draft->random, 2))
            draw_mistakes(draft);
        else
            draw_mishap(draft);
    }
    if (draft->real)
        return;
    if (ferry_one_in(draft->random, 5))
        draw_restarts(draft);
    else if (ferry_one_in(draft->random, 8))
        draw_garbage(draft);
    /* A failure must also find work that a device has just refused. */
    if (ferry_one_in(draft->random, 4))
        draft->scenario->faults.post_fail = FERRY_ONE_OF(draft->random, 30, 60) * PERCENT;
}

const struct ferry_trait ferry_traits[] = {
    {draw_cluster, "hosts ranks_per_host cards_per_host jobs"},
    {draw_roles, "role roles"},
    {draw_pools, "pool_size segment_size inline_size same_host_shortcut max_transfer"},
    {draw_rings, "ring_entries max_reads signal_every credit_window credit_hard_percent "
                 "credit_soft_percent eager_completion first_sequence"},
    {draw_queues, "queue_depth send_depth send_budget receive_depth connection_limit "
                  "datagram_depth packet_block packet_limit message_depth unexpected_limit mtu "
                  "history_depth"},
    {draw_timers, "stall_timeout connect_timeout keepalive link_timeout link_retries rnr_delay "
                  "rnr_retries poll_interval"},
    {draw_device, "max_inline max_send_depth max_qp_reads max_receives max_completions "
                  "max_datagrams bus_queue datagram_header port_mtu link_latency bus_latency "
                  "link_bandwidth bus_bandwidth"},
    {draw_hosts, ""},
    {draw_operations, "op pattern"},
    {draw_sizes, "size edge_sizes"},
    {draw_twists, "scatter unaligned overlapping unsignalled fences flushes late_receives "
                  "crossed_connects rejected_connects late_by"},
    {draw_load, "rounds window"},
    {draw_program, "program mistakes illegal_calls reconnects strangers"},
    {draw_schedule, "policy victim delay"},
    {draw_noise, "post_fail datagram_duplicate datagram_loss packet_stale packet_corrupt"},
    {draw_failures,
     "bad_keys short_receives deregistrations disconnects allocation_fail registration_fail"},
    {NULL, ""},
};

/* The settings and devices that a cluster has unless somebody changes them. */
static void use_defaults(struct ferry_draft *draft)
{
    struct ferry_scenario *scenario = draft->scenario;
    const uint32_t first_sequence = scenario->proxy.first_sequence;
    struct ferry_scenario defaults;

    ferry_scenario_init(&defaults);
    scenario->proxy = defaults.proxy;
    scenario->proxy.first_sequence = first_sequence;
    scenario->device = defaults.device;
    scenario->override_count = 0;
    draw_sizes(draft);
}

/* More at once than a core takes in one turn, or than one immediate can return. The tightest queue
 * hides all behind it, so nearly all grow together. */
static void deepen(struct ferry_draft *draft, double cost_ns)
{
    struct ferry_scenario *scenario = draft->scenario;
    struct ferry_scenario_workload *workload = &scenario->workload;
    struct ferry_config *config = &scenario->proxy;
    struct ferry_random *random = draft->random;
    const uint32_t most = (uint32_t)fmin(fmax(cost_ns / 12000, 64), FERRY_QUEUE_DEPTH_MAX);
    const uint32_t depth = (uint32_t)ferry_draw_between(random, most / 2, most);
    uint32_t *const depths[] = {
        &config->queue_depth,        &config->ring_entries,     &config->send_depth,
        &config->send_budget,        &config->max_reads,        &config->signal_every,
        &config->message_depth,      &config->unexpected_limit, &scenario->device.max_send_depth,
        &scenario->device.bus_queue,
    };

    scenario->override_count = 0;
    for (size_t i = 0; i < FERRY_COUNT_OF(depths); i++)
        *depths[i] = ferry_one_in(random, 12) ? *depths[i] : depth;
    config->credit_window = FERRY_ONE_OF(random, config->credit_window, 16, 128, 512);
    config->receive_depth = FERRY_ONE_OF(random, 16384, 65536, FERRY_DEPTH_MAX);
    scenario->device.max_receives = scenario->device.max_completions = FERRY_DEPTH_MAX;
    config->inline_size = ferry_one_in(random, 2) ? 0 : config->inline_size;
    config->segment_size = 256;
    config->pool_size = (uint64_t)config->segment_size * depth;
    workload->size = (struct ferry_size_range){ferry_random_below(random, 2), 130};
    workload->rounds = depth * FERRY_ONE_OF(random, 1, 1, 2);
    workload->window = depth;
    if (!mostly_one_flow(draft))
        return;
    /* Each of these would keep the queues from filling. */
    workload->fences = workload->flushes = workload->late_receives = workload->overlapping = 0;
}

static void crowd(struct ferry_draft *draft, double cost_ns)
{
    struct ferry_scenario *scenario = draft->scenario;
    struct ferry_cluster *cluster = &scenario->cluster;
    const bool all_pairs = scenario->workload.pattern == FERRY_PATTERN_ALLTOALL;
    const double flows = cost_ns / 80000;
    const uint32_t most = (uint32_t)fmin(fmax(all_pairs ? sqrt(flows) : flows / 4, 8), 4096);
    const uint32_t ranks = ferry_roll(draft->random, most / 2, most);

    cluster->hosts =
        (uint32_t)ferry_draw_between(draft->random, 1, ferry_least(ranks, FERRY_HOSTS_MAX));
    cluster->ranks_per_host = ranks / cluster->hosts;
    cluster->jobs = FERRY_ONE_OF(draft->random, 1, 1, 1, 2, 3, FERRY_JOBS_MAX);
    cluster->cards_per_host = FERRY_ONE_OF(draft->random, 1, 2, 2, FERRY_CLUSTER_CARDS_MAX);
    cluster->role_count = 0;
    draw_roles(draft);
    scenario->workload.rounds = FERRY_ONE_OF(draft->random, 1, 2, 8);
    if (ranks > 32 && !ferry_one_in(draft->random, 8))
        scenario->workload.program = FERRY_PROGRAM_STEADY;
}

static void lengthen_operations(struct ferry_draft *draft, double cost_ns)
{
    struct ferry_scenario *scenario = draft->scenario;
    struct ferry_config *config = &scenario->proxy;
    const uint64_t most = (uint64_t)fmin(fmax(cost_ns / 4, 4096), FERRY_OPERATION_SIZE_MAX);
    const uint64_t size = ferry_draw_between(draft->random, most / 8, most);

    mostly_one_flow(draft);
    if (!ferry_one_in(draft->random, 4)) {
        scenario->override_count = 0;
        config->segment_size = (uint32_t)ferry_draw_between(
            draft->random, ferry_min64(ferry_max64(size / 256, 64), FERRY_SEGMENT_SIZE_MAX),
            ferry_min64(size, FERRY_SEGMENT_SIZE_MAX));
        config->pool_size =
            (uint64_t)config->segment_size * FERRY_ONE_OF(draft->random, 1, 3, 8, 32);
    }
    scenario->workload.size =
        (struct ferry_size_range){size / FERRY_ONE_OF(draft->random, 1, 2, 64), size};
    scenario->workload.rounds = ferry_roll(draft->random, 1, 4);
    if (scenario->workload.ops == FERRY_WORKLOAD_ATOMIC)
        scenario->workload.ops |= FERRY_WORKLOAD_READ;
    /* More chunks than one map of them holds. */
    if (ferry_one_in(draft->random, 3)) {
        scenario->workload.ops = FERRY_WORKLOAD_MESSAGE;
        config->mtu = FERRY_DATAGRAM_SIZE_MIN;
    }
}

static void lengthen_life(struct ferry_draft *draft, double cost_ns)
{
    struct ferry_scenario *scenario = draft->scenario;

    if (mostly_one_flow(draft)) {
        scenario->workload.size = (struct ferry_size_range){0, FERRY_ONE_OF(draft->random, 8, 130)};
        scenario->workload.late_receives = 0; /* Each wait would cost more than its operation. */
    }
    scenario->workload.rounds =
        (uint32_t)fmin(fmax(cost_ns / 4000 / operations_in_round(scenario), 1), 1e9);
}

void ferry_traits_enlarge(struct ferry_draft *draft, double cost_ns, uint64_t turn)
{
    static void (*const ways[])(struct ferry_draft *, double) = {
        lengthen_life, crowd, lengthen_operations, deepen, crowd, lengthen_life, deepen,
    };

    if (ferry_one_in(draft->random, 3))
        use_defaults(draft);
    /* A failure would mostly end it before it had grown. */
    if (!ferry_one_in(draft->random, 3)) {
        struct ferry_faults *faults = &draft->scenario->faults;

        *faults = (struct ferry_faults){.delay = faults->delay, .post_fail = faults->post_fail};
    }
    if (ferry_one_in(draft->random, 4))
        ways[ferry_random_below(draft->random, FERRY_COUNT_OF(ways))](draft, cost_ns);
    ways[turn % FERRY_COUNT_OF(ways)](draft, cost_ns);
}
