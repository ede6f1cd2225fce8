#include "sim/fuzz/draw.h"

#include <errno.h>

#include "core/fabric.h"
#include "os/clock.h"
#include "os/memory.h"
#include "sim/fuzz/dice.h"

#define PERCENT (FERRY_CERTAIN / 100)

struct draw {
    struct ferry_scenario *scenario;
    struct ferry_random *random; /* The stream of the trait being drawn. */
    bool real;
    bool out_of_memory;
};

/* Absent but for one time in `odds`; then rare, common, or the rule. */
static uint32_t swarm_chance(struct ferry_random *random, uint32_t odds)
{
    return ferry_one_in(random, odds) ? FERRY_ONE_OF(random, 10, 30, 60, 100) * PERCENT : 0;
}

static void draw_cluster(struct draw *draw)
{
    static const uint8_t shapes[][2] = {{2, 1}, {2, 1}, {2, 1}, {2, 1}, {2, 1}, {3, 1}, {3, 1},
                                        {3, 1}, {2, 2}, {2, 2}, {2, 2}, {1, 2}, {1, 3}, {4, 1}};
    struct ferry_cluster *cluster = &draw->scenario->cluster;
    const uint32_t choices = sizeof(shapes) / 2 - draw->real; /* The last has most processes. */
    const uint8_t *shape = shapes[ferry_random_below(draw->random, choices)];

    cluster->hosts = shape[0];
    cluster->ranks_per_host = shape[1];
    if (!draw->real && ferry_one_in(draw->random, 40)) {
        cluster->hosts = ferry_roll(draw->random, 2, 4);
        cluster->ranks_per_host = ferry_roll(draw->random, 2, 3);
    }
    cluster->jobs =
        ferry_scenario_ranks(draw->scenario) >= 4 && ferry_one_in(draw->random, 4) ? 2 : 1;
}

static void draw_roles(struct draw *draw)
{
    struct ferry_cluster *cluster = &draw->scenario->cluster;

    cluster->role = FERRY_CLUSTER_FAR;
    if (ferry_random_below(draw->random, 100) < (draw->real ? 65 : 45))
        return;
    if (ferry_one_in(draw->random, 5)) {
        cluster->role = ferry_roll(draw->random, FERRY_CLUSTER_NEAR, FERRY_CLUSTER_MIXED);
        return;
    }
    cluster->role_count = ferry_scenario_ranks(draw->scenario);
    for (uint32_t rank = 0; rank < cluster->role_count; rank++)
        cluster->roles[rank] =
            (uint8_t)ferry_roll(draw->random, FERRY_CLUSTER_FAR, FERRY_CLUSTER_HOST);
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

/* Shared receives that the busiest core needs, to give each of its channels the least window. */
static uint32_t receives_needed(const struct ferry_scenario *scenario)
{
    const uint32_t connections =
        2 * scenario->cluster.ranks_per_host * (ferry_scenario_ranks(scenario) - 1);

    return 8 * connections;
}

static void draw_queues_of(struct draw *draw, struct ferry_config *config)
{
    struct ferry_random *random = draw->random;

    config->queue_depth = FERRY_ONE_OF(random, 1, 2, 3, 4, 8, 16, 16, 16);
    config->send_depth = FERRY_ONE_OF(random, 2, 3, 4, 8, 16, 16);
    config->send_budget = FERRY_ONE_OF(random, 2, 3, 5, 16, 64, 64, 64);
    config->receive_depth =
        receives_needed(draw->scenario) + FERRY_ONE_OF(random, 0, 600, 8192, 8192);
    config->datagram_depth = FERRY_ONE_OF(random, 1, 2, 4, 4, 8, 8);
    config->packet_block = FERRY_ONE_OF(random, 1, 2, 4, 8);
    config->packet_limit = config->datagram_depth + FERRY_ONE_OF(random, 1, 2, 4, 16, 32);
    config->message_depth = FERRY_ONE_OF(random, 1, 2, 4, 8, 16);
    config->unexpected_limit = FERRY_ONE_OF(random, 0, 1, 2, 8);
    config->mtu = FERRY_ONE_OF(random, 0, 512, 512, 1024, 4096);
    config->history_depth = FERRY_ONE_OF(random, 0, 1, 32, 32, 32, 32, 32, 32);
    /* Each datagram that a real device drops for want of a receive costs a real retry timer. */
    if (draw->real) {
        config->datagram_depth = 32;
        config->packet_limit += config->datagram_depth;
    }
}

static void draw_timers_of(struct ferry_random *random, struct ferry_config *config)
{
    config->stall_timeout_ns = FERRY_ONE_OF(random, 0, 50, 50, 100, 400) * FERRY_MILLISECOND;
    config->connect_timeout_ns = FERRY_ONE_OF(random, 100, 100, 400) * FERRY_MILLISECOND;
    config->keepalive_ns = FERRY_ONE_OF(random, 5, 20, 50, 100) * FERRY_MILLISECOND;
    config->link_timeout_ns = FERRY_ONE_OF(random, 1, 4) * FERRY_MILLISECOND;
    config->link_retries = FERRY_ONE_OF(random, 0, 3, 7);
    config->poll_interval_ns = FERRY_ONE_OF(random, 1000, 2000, 5000, 20000);
}

static void draw_device_of(struct draw *draw, struct ferry_device_model *device)
{
    struct ferry_random *random = draw->random;

    if (ferry_one_in(random, 2))
        device->max_inline = FERRY_ONE_OF(random, 0, 0, 32, 64, 512);
    if (ferry_one_in(random, 5))
        device->max_send_depth = ferry_roll(random, 2, 5);
    if (ferry_one_in(random, 4))
        device->max_qp_reads = ferry_roll(random, 1, 2);
    if (ferry_one_in(random, 6))
        device->max_receives = receives_needed(draw->scenario);
    if (ferry_one_in(random, 8))
        device->max_completions = 2 * receives_needed(draw->scenario) + ferry_roll(random, 32, 64);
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

static void draw_pools(struct draw *draw)
{
    struct ferry_config *config = &draw->scenario->proxy;

    draw_pools_of(draw->random, config);
    /* Several slices at once, and few operations that need none. */
    if (draw->real && !ferry_one_in(draw->random, 4)) {
        config->pool_size = draw_lines(draw->random, 12) + 3 * FERRY_SLICE_ALIGNMENT;
        config->segment_size = (uint32_t)config->pool_size / ferry_roll(draw->random, 2, 3);
        config->inline_size = ferry_least(config->inline_size, 24);
    }
    if (!ferry_one_in(draw->random, 200))
        return;
    /* Segments that the device cannot move in one piece. */
    config->segment_size = (64 << 10) + ferry_roll(draw->random, 0, 2) * 64;
    config->pool_size = (uint64_t)config->segment_size * ferry_roll(draw->random, 1, 2);
    draw->scenario->device.max_transfer = 64 << 10;
}

/* The tightest queue hides all behind it. With few runs to spend, most leave the pools tightest. */
static bool keeps_room(struct draw *draw)
{
    return draw->real && !ferry_one_in(draw->random, 3);
}

static void draw_rings(struct draw *draw)
{
    if (!keeps_room(draw))
        draw_rings_of(draw->random, &draw->scenario->proxy);
}

static void draw_queues(struct draw *draw)
{
    if (!keeps_room(draw))
        draw_queues_of(draw, &draw->scenario->proxy);
}

/* A busy machine holds real processes back for longer than short timeouts allow. */
static void draw_timers(struct draw *draw)
{
    if (!draw->real)
        draw_timers_of(draw->random, &draw->scenario->proxy);
}

static void draw_device(struct draw *draw)
{
    if (!draw->real)
        draw_device_of(draw, &draw->scenario->device);
}

static void draw_hosts(struct draw *draw)
{
    struct ferry_random *random = draw->random;

    if (!ferry_one_in(random, 3))
        return;
    for (uint32_t host = 1; host < draw->scenario->cluster.hosts; host++) {
        struct ferry_host_override *override = ferry_scenario_override(draw->scenario, host);

        if (!override) {
            draw->out_of_memory = true;
            return;
        }
        if (ferry_one_in(random, 2))
            draw_pools_of(random, &override->proxy);
        if (ferry_one_in(random, 2))
            draw_rings_of(random, &override->proxy);
        if (ferry_one_in(random, 2))
            draw_queues_of(draw, &override->proxy);
        if (ferry_one_in(random, 4) && !draw->real)
            draw_timers_of(random, &override->proxy);
        if (ferry_one_in(random, 2) && !draw->real)
            draw_device_of(draw, &override->device);
    }
}

static void draw_operations(struct draw *draw)
{
    struct ferry_scenario_workload *workload = &draw->scenario->workload;
    const uint32_t all = 2 * FERRY_WORKLOAD_MESSAGE - 1;

    workload->ops = 1U << ferry_random_below(draw->random, 6);
    if (!ferry_one_in(draw->random, 4)) {
        const uint32_t half = ferry_roll(draw->random, 0, all);

        workload->ops |= half & ferry_roll(draw->random, 0, all);
    }
    if (ferry_one_in(draw->random, 8))
        workload->ops = all;
    if (draw->real)
        workload->ops |= FERRY_WORKLOAD_WRITE | FERRY_WORKLOAD_WRITE_IMM;
    workload->pattern = FERRY_ONE_OF(
        draw->random, FERRY_PATTERN_ALLTOALL, FERRY_PATTERN_ALLTOALL, FERRY_PATTERN_ALLTOALL,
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

static void draw_sizes(struct draw *draw)
{
    struct ferry_scenario_workload *workload = &draw->scenario->workload;
    struct ferry_random *random = draw->random;
    const uint32_t pool = (uint32_t)draw->scenario->proxy.pool_size;
    const uint32_t segment = smallest_segment(draw->scenario);
    uint32_t most = FERRY_ONE_OF(random, 66, 130, segment / 2, segment + 2, segment + 2,
                                 2 * segment + 2, 3 * segment + 2, pool + 2, pool + 2);

    most = ferry_least(most, 12 * segment);
    if ((workload->ops & FERRY_WORKLOAD_MESSAGE) && ferry_one_in(random, 2)) {
        const uint32_t several_datagrams = FERRY_ONE_OF(random, 600, 1500, 5000, 20000);

        if (workload->ops == FERRY_WORKLOAD_MESSAGE || several_datagrams <= 24 * segment)
            most = several_datagrams;
    }
    if (draw->real && most < segment)
        most = segment + 2;
    workload->size.most = most;
    workload->size.least = ferry_one_in(random, 6) ? most - ferry_least(most, 4) : 0;
    workload->edge_sizes = FERRY_ONE_OF(random, 0, 20, 50, 90) * PERCENT;
}

static void draw_twists(struct draw *draw)
{
    struct ferry_scenario_workload *workload = &draw->scenario->workload;
    struct ferry_random *random = draw->random;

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
    if (ferry_one_in(random, 16) && !draw->real)
        workload->late_by_ns = 150 * FERRY_MILLISECOND;
}

static uint32_t operations_in_round(const struct ferry_scenario *scenario)
{
    const uint32_t jobs = scenario->cluster.jobs;
    const uint32_t members = ferry_scenario_ranks(scenario) / jobs;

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

/* More at once than a core takes in one turn or one batch: many operations, or many bytes. */
static void draw_flood(struct draw *draw)
{
    struct ferry_scenario_workload *workload = &draw->scenario->workload;
    struct ferry_config *config = &draw->scenario->proxy;
    const bool bulky = !draw->scenario->override_count && ferry_one_in(draw->random, 4);

    config->queue_depth = config->ring_entries = config->credit_window = 128;
    config->send_depth = config->send_budget = 128;
    config->segment_size = bulky ? 64 << 10 : 256;
    config->pool_size = (uint64_t)config->segment_size * (bulky ? 8 : 64);
    workload->pattern = FERRY_PATTERN_PAIR;
    workload->size.least = 0;
    workload->size.most = bulky ? 512 << 10 : 130;
    workload->rounds = bulky ? 3 : 200;
    workload->window = bulky ? 3 : 128;
}

/* The work is counted in segments and datagrams, which is what a run's time depends on. */
static void draw_load(struct draw *draw)
{
    struct ferry_scenario_workload *workload = &draw->scenario->workload;
    const uint32_t piece = ferry_least(smallest_segment(draw->scenario), 2048);
    const uint32_t pieces = 1 + (uint32_t)(workload->size.least + workload->size.most) / 2 / piece;
    const uint32_t work = draw->real ? FERRY_ONE_OF(draw->random, 200, 400)
                                     : FERRY_ONE_OF(draw->random, 6, 12, 12, 24, 24, 48, 48, 128);

    workload->rounds = 1 + work / pieces / operations_in_round(draw->scenario);
    workload->window = draw->real ? FERRY_ONE_OF(draw->random, 4, 8, 16)
                                  : FERRY_ONE_OF(draw->random, 1, 2, 3, 4, 8, 8, 16, 16);
    if (!draw->real && ferry_one_in(draw->random, 300))
        draw_flood(draw);
}

static void draw_schedule(struct draw *draw)
{
    struct ferry_scenario *scenario = draw->scenario;

    if (!draw->real) {
        scenario->schedule.policy = FERRY_ONE_OF(
            draw->random, FERRY_POLICY_UNIFORM, FERRY_POLICY_UNIFORM, FERRY_POLICY_STARVED,
            FERRY_POLICY_BURSTS, FERRY_POLICY_NEWEST_FIRST, FERRY_POLICY_IN_ORDER);
    }
    scenario->faults.delay = FERRY_ONE_OF(draw->random, 0, 2, 5, 10, 30) * PERCENT;
    if (draw->real)
        scenario->faults.delay /= 2; /* Each is real time. */
}

/* What ferry must ride out with no operation failing. */
static void draw_noise(struct draw *draw)
{
    struct ferry_faults *faults = &draw->scenario->faults;
    struct ferry_random *random = draw->random;

    faults->post_fail = swarm_chance(random, 3) / 3;
    faults->datagram_duplicate = swarm_chance(random, 4) / 2;
    faults->datagram_loss = swarm_chance(random, draw->real ? 10 : 4) / (draw->real ? 20 : 3);
    if (!draw->real) {
        faults->packet_stale = swarm_chance(random, 8) / 3;
        faults->packet_corrupt = swarm_chance(random, 12) / 5;
    }
}

/* Errors of a rank's own, each of which needs an operation that it suits. */
static void draw_mistakes(struct draw *draw)
{
    struct ferry_faults *faults = &draw->scenario->faults;
    uint32_t *const counts[] = {&faults->bad_keys, &faults->bad_keys, &faults->short_receives,
                                &faults->deregistrations, &faults->disconnects};
    uint32_t *count = counts[ferry_random_below(draw->random, FERRY_COUNT_OF(counts))];

    *count = FERRY_ONE_OF(draw->random, 1, 2, 3, 6);
    if (count == &faults->short_receives && !ferry_one_in(draw->random, 4))
        draw->scenario->workload.ops |= FERRY_WORKLOAD_SEND;
    if (count == &faults->bad_keys)
        draw->scenario->workload.ops |= FERRY_ONE_OF(draw->random, FERRY_WORKLOAD_WRITE,
                                                     FERRY_WORKLOAD_READ, FERRY_WORKLOAD_ATOMIC);
}

static void draw_mishap(struct draw *draw)
{
    struct ferry_faults *faults = &draw->scenario->faults;
    uint32_t *const counts[] = {
        &faults->link_breaks,   &faults->rank_stops,    &faults->rank_crashes,
        &faults->proxy_crashes, &faults->rank_hangs,    &faults->card_losses,
        &faults->device_losses, &faults->garbage_ranks, &faults->garbage_peers,
    };
    uint32_t *const chances[] = {&faults->allocation_fail, &faults->registration_fail};
    const uint32_t kinds = FERRY_COUNT_OF(counts);
    const uint32_t real_kinds = 2; /* The rest take seconds there, or cannot be injected. */
    const uint32_t kind = ferry_random_below(draw->random, draw->real ? real_kinds : kinds + 2);

    if (kind < kinds)
        *counts[kind] = FERRY_ONE_OF(draw->random, 1, 1, 1, 2);
    else
        *chances[kind - kinds] = FERRY_ONE_OF(draw->random, 1, 3, 10) * PERCENT;
}

/* These excuse failed operations, and so would hide a deadlock: half of all runs have none. */
static void draw_failures(struct draw *draw)
{
    if (!ferry_one_in(draw->random, draw->real ? 10 : 2))
        return;
    for (uint32_t left = FERRY_ONE_OF(draw->random, 1, 1, 1, 2, 2, 4); left; left--) {
        if (ferry_one_in(draw->random, 2))
            draw_mistakes(draw);
        else
            draw_mishap(draw);
    }
}

void ferry_recipe_draw(struct ferry_random *random, struct ferry_recipe *recipe)
{
    recipe->seed = ferry_random_next(random) >> 16;
    for (uint32_t trait = 0; trait < FERRY_TRAIT_COUNT; trait++)
        recipe->traits[trait] = (uint32_t)ferry_random_next(random);
}

void ferry_recipe_mutate(struct ferry_random *random, struct ferry_recipe *recipe)
{
    /* With its seed, a scenario keeps the fates of the operations that the mutation leaves. */
    const uint32_t changes = ferry_random_below(random, 4);

    if (changes == 0 || ferry_one_in(random, 2))
        recipe->seed = ferry_random_next(random) >> 16;
    for (uint32_t i = 0; i < changes; i++) {
        const uint32_t trait = ferry_random_below(random, FERRY_TRAIT_COUNT);

        recipe->traits[trait] = (uint32_t)ferry_random_next(random);
    }
}

int ferry_recipe_make(const struct ferry_recipe *recipe, bool real, struct ferry_scenario *scenario)
{
    /* In the order of enum ferry_trait. Each may depend on those before it. */
    static void (*const draws[FERRY_TRAIT_COUNT])(struct draw *) = {
        draw_cluster, draw_roles,  draw_pools,    draw_rings,      draw_queues,
        draw_timers,  draw_device, draw_hosts,    draw_operations, draw_sizes,
        draw_twists,  draw_load,   draw_schedule, draw_noise,      draw_failures,
    };
    struct ferry_random random;
    struct draw draw = {scenario, &random, real, false};

    ferry_scenario_init(scenario);
    scenario->run.seed = recipe->seed;
    for (uint32_t trait = 0; trait < FERRY_TRAIT_COUNT; trait++) {
        random = ferry_random_stream(recipe->traits[trait], trait, 0);
        draws[trait](&draw);
    }
    if (draw.out_of_memory)
        ferry_scenario_free(scenario);
    return draw.out_of_memory ? -ENOMEM : 0;
}
