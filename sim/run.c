#include <errno.h>
#include <string.h>

#include "os/clock.h"
#include "sim/audit/audit.h"
#include "sim/world.h"
#include "util/bytes.h"

enum {
    LONGEST_DELAY_NS = 250000,
    DELAYS_IN_A_TIMEOUT = 200, /* So that delays alone never add up to one. */
    POSTS_KEPT_MAX = 1 << 16,
    STEPS_PER_LOOK = 1 << 11,
    LOOKS_UNSHOWN = 16,
    STEPS_PER_ALARM_MAX = 64, /* While only timers and what they send are at work. */
};

/* Kept from run to run, so that a run maps and touches no new pages. */
static struct ferry_arena arena;
static struct ferry_arena notes;
static struct sim_world the_world;

static bool needs_proxy(const struct ferry_scenario *scenario, uint32_t host)
{
    const uint32_t count = scenario->cluster.ranks_per_host;

    for (uint32_t rank = host * count; rank < (host + 1) * count; rank++) {
        if (ferry_scenario_role_of(scenario, rank) != FERRY_ROLE_HOST)
            return true;
    }
    return false;
}

static void add_actors(struct sim_world *world)
{
    const struct ferry_scenario *scenario = world->scenario;
    const uint32_t hosts = scenario->cluster.hosts;

    world->hosts = ferry_sim_allocate(&world->machine, hosts * sizeof(*world->hosts));
    world->actors =
        ferry_sim_allocate(&world->machine, (world->rank_count + hosts) * sizeof(*world->actors));
    for (uint32_t rank = 0; rank < world->rank_count; rank++) {
        const struct ferry_sim_actor id = {false, rank};

        ferry_sim_actor_init(&world->actors[world->actor_count++], world, id);
    }
    for (uint32_t number = 0; number < hosts; number++) {
        const struct ferry_device_model *device = ferry_scenario_device(scenario, number);
        const struct ferry_sim_actor id = {true, number};
        struct sim_host *host = &world->hosts[number];

        ferry_sim_wire_init(&host->port.out, device->link_bandwidth);
        ferry_sim_wire_init(&host->port.in, device->link_bandwidth);
        host->port.latency_ns = device->link_latency_ns;
        if (needs_proxy(scenario, number)) {
            host->proxy = &world->actors[world->actor_count++];
            ferry_sim_actor_init(host->proxy, world, id);
        }
    }
}

/* The entities that can be starved are the processor, adapter and endpoint of each actor. */
static void starve(struct sim_world *world)
{
    struct ferry_random random = ferry_random_stream(world->machine.seed, SIM_STREAM_VICTIM, 0);
    const uint32_t chosen = world->scenario->schedule.victim;
    const uint32_t victim = chosen == FERRY_AUTO ? (uint32_t)ferry_random_next(&random) : chosen;
    struct sim_actor *actor = &world->actors[victim % world->actor_count];
    uint32_t part = 1U << (victim / world->actor_count % 3);

    if (part == FERRY_SIM_PART_ADAPTER && !actor->id.proxy && actor->role == FERRY_ROLE_FAR)
        part = FERRY_SIM_PART_ENDPOINT;
    else if (part == FERRY_SIM_PART_ENDPOINT && (actor->id.proxy || actor->role == FERRY_ROLE_HOST))
        part = FERRY_SIM_PART_ADAPTER;
    actor->process.starved = part;
}

static void set_odds(struct sim_world *world)
{
    static const enum ferry_sim_policy policies[] = {
        [FERRY_POLICY_UNIFORM] = FERRY_SIM_UNIFORM,
        [FERRY_POLICY_STARVED] = FERRY_SIM_UNIFORM,
        [FERRY_POLICY_BURSTS] = FERRY_SIM_BURSTS,
        [FERRY_POLICY_NEWEST_FIRST] = FERRY_SIM_NEWEST_FIRST,
        [FERRY_POLICY_IN_ORDER] = FERRY_SIM_IN_ORDER,
    };
    const struct ferry_faults *faults = &world->scenario->faults;
    const enum ferry_policy policy = world->scenario->schedule.policy;
    struct ferry_sim_odds *odds = &world->machine.odds;

    if (policy == FERRY_POLICY_LISTED)
        return;
    odds->policy = policies[policy];
    odds->longest_delay_ns = (uint32_t)ferry_min64(
        LONGEST_DELAY_NS, world->times.shortest_timeout_ns / DELAYS_IN_A_TIMEOUT);
    odds->delay = faults->delay;
    odds->refusal = faults->post_fail;
    odds->loss = faults->datagram_loss;
    odds->duplicate = faults->datagram_duplicate;
    odds->replay = faults->packet_stale;
    odds->damage = faults->packet_corrupt;
    odds->allocation_failure = faults->allocation_fail;
    odds->device_failure = faults->registration_fail;
    /* Other failures would explain whatever a shortage of those did. */
    odds->only_qps_fail = ferry_random_mix(world->machine.seed) % 3 == 0;
    odds->longest_shortage_ns =
        (uint32_t)ferry_min64(3 * world->times.shortest_timeout_ns, INT32_MAX);
    if (policy == FERRY_POLICY_STARVED)
        starve(world);
    ferry_sim_garbage_init(world);
}

static void build(struct sim_world *world)
{
    const struct ferry_scenario *scenario = world->scenario;
    const uint64_t in_flight =
        (uint64_t)world->rank_count * world->rank_count * scenario->workload.window;
    struct ferry_sim_watcher watcher;

    ferry_sim_watch_init(world, &watcher);
    ferry_sim_machine_init(&world->machine, &arena, &watcher, scenario->run.seed,
                           world->rank_count + scenario->cluster.hosts);
    ferry_sim_heap_init_world(world);
    ferry_plan_init(&world->plan, scenario);
    ferry_sim_times_init(world);
    ferry_sim_progress_init(world);
    ferry_sim_inspector_init(world);
    world->post_mask = ferry_power_of_two((uint32_t)ferry_min64(
                           ferry_min64(8 * in_flight, world->plan.count), POSTS_KEPT_MAX)) -
                       1;
    world->posts = ferry_sim_note_memory(world, (world->post_mask + 1) * sizeof(*world->posts));

    add_actors(world);
    set_odds(world);
    ferry_sim_order_init(world);
    if (ferry_team_open(&world->plan, &world->owner, &world->allocator, &world->team) != 0)
        ferry_sim_give_up(world, -ENOMEM);
    for (uint32_t i = world->actor_count; i-- > world->rank_count;)
        ferry_sim_actor_start_after(&world->actors[i], 0);
    for (uint32_t rank = 0; rank < world->rank_count; rank++) {
        world->actors[rank].workload = ferry_team_rank(world->team, rank);
        ferry_sim_actor_start_after(&world->actors[rank], 0);
    }
    ferry_sim_injections_init(world);
}

static inline void step(struct sim_world *world)
{
    if (!ferry_sim_scheduler_step(&world->machine.scheduler))
        ferry_sim_actors_stuck(world, "nothing moves");
}

/* Lets all that is in flight land, without waiting for any timeout. Returns false if it never has:
 * the keepalives of many slow links may leave no gap. */
static bool settle(struct sim_world *world)
{
    while (world->machine.scheduler.pending > world->progress.alarms) {
        if (sim_now(world) - world->progress.last_ns > world->times.aftermath_ns)
            return false;
        step(world);
    }
    return true;
}

static bool proxies_idle(const struct sim_world *world)
{
    for (uint32_t i = world->rank_count; i < world->actor_count; i++) {
        const struct sim_actor *proxy = &world->actors[i];

        if (proxy->core && !ferry_core_idle(proxy->core))
            return false;
    }
    return true;
}

/* Faults stop, the ranks leave, and then the proxies must have nothing left. */
static void wind_down(struct sim_world *world)
{
    struct ferry_sim_odds *odds = &world->machine.odds;
    const struct ferry_sim_odds calm = {.policy = odds->policy,
                                        .longest_delay_ns = odds->longest_delay_ns};

    *odds = calm;
    ferry_sim_injections_cancel(world);
    /* A proxy would go on offering the messages of a rank that is stopped for good. */
    for (uint32_t rank = 0; rank < world->rank_count; rank++) {
        if (world->actors[rank].hung)
            ferry_sim_actor_finish(&world->actors[rank]);
    }

    const bool at_rest = settle(world) && world->audited && !world->progress.troubles &&
                         !ferry_sim_calls_were_refused(world);

    for (uint32_t i = 0; at_rest && i < world->actor_count; i++) {
        if (world->actors[i].audit)
            ferry_sim_audit_at_rest(&world->actors[i]);
        else if (world->actors[i].client)
            ferry_sim_audit_client_at_rest(&world->actors[i]);
    }
    for (uint32_t rank = 0; rank < world->rank_count; rank++)
        ferry_sim_actor_finish(&world->actors[rank]);
    world->ranks_left = true;
    for (settle(world); !proxies_idle(world); settle(world))
        step(world);
    for (uint32_t i = world->rank_count; i < world->actor_count; i++)
        ferry_sim_actor_finish(&world->actors[i]);
}

static void sum_up(struct sim_world *world)
{
    struct ferry_result *result = world->result;
    struct ferry_tally tally = {0, 0, 0, 0};

    if (world->team)
        ferry_team_tally(world->team, &tally);
    ferry_result_name_backend(result, "sim", "sim", "sim");
    result->seed = world->scenario->run.seed;
    result->digest = ferry_sim_digest(&world->machine);
    result->ops.posted = tally.posted;
    result->ops.completed = tally.completed;
    result->ops.failed = tally.failed;
    result->bytes = tally.bytes;
    result->virtual_ns = sim_now(world);
    if (world->last_completion_ns)
        result->busy_ns = world->last_completion_ns - world->first_post_ns;
    result->datagrams = world->machine.datagrams;
    result->misaligned_dmas = world->machine.misaligned_dmas;
    result->events = world->machine.scheduler.fired;
    if (ferry_result_passed(result))
        ferry_text_clear(&result->explanation);
}

static void show_progress(const struct sim_world *world)
{
    struct ferry_tally tally;

    ferry_team_tally(world->team, &tally);
    world->shown->show(world->shown, tally.completed, world->plan.count);
}

static void end_if_slow(struct sim_world *world)
{
    struct sim_patience *patience = &world->patience;
    const struct sim_patience before = *patience;
    const uint64_t now_ns = ferry_clock_cpu_ns();
    struct ferry_tally tally;

    if (!patience->began_ns)
        patience->began_ns = now_ns;
    if (now_ns - patience->began_ns < patience->cpu_ns)
        return;
    ferry_team_tally(world->team, &tally);
    patience->spent = true;
    patience->operations = tally.posted + tally.completed + tally.failed;
    patience->payloads = world->machine.payloads;
    patience->alarms_fired = world->progress.alarms_fired;

    const bool waits =
        patience->payloads == before.payloads &&
        patience->alarms_fired - before.alarms_fired >= STEPS_PER_LOOK / STEPS_PER_ALARM_MAX;

    if (before.spent && (waits || patience->operations != before.operations))
        ferry_sim_give_up(world, -ETIME);
}

/* Out of line, so that none of its variables lives in the frame that a finding jumps back to. */
static __attribute__((noinline)) void run(struct sim_world *world)
{
    build(world);
    for (uint32_t looks = 1; !world->ranks_done; looks++) {
        for (uint32_t steps = 0; steps < STEPS_PER_LOOK && !world->ranks_done; steps++)
            step(world);
        if (world->shown && (looks % LOOKS_UNSHOWN == 0 || world->ranks_done))
            show_progress(world);
        if (world->patience.cpu_ns && !world->ranks_done)
            end_if_slow(world);
    }
    wind_down(world);
}

static void run_guarded(struct sim_world *world, bool signals)
{
    ferry_sim_guard_begin(world, signals);
    if (!sigsetjmp(world->escape, signals))
        run(world);
    ferry_sim_guard_end();
}

int ferry_sim_run(const struct ferry_scenario *scenario, const struct ferry_sim_options *options,
                  struct ferry_result *result)
{
    static const struct ferry_sim_options defaults;
    static struct ferry_sim_observer nobody;
    const uint64_t began_ns = ferry_clock_ns();
    struct sim_world *world = &the_world;

    if (!options)
        options = &defaults;
    ferry_result_free(result);
    memset(world, 0, offsetof(struct sim_world, journal));
    world->scenario = scenario;
    world->observer = options->observer ? options->observer : &nobody;
    world->result = result;
    world->shown = options->progress;
    world->brief = options->brief;
    world->patience.cpu_ns = options->patience_ns;
    world->notes = &notes;
    world->rank_count = ferry_scenario_ranks(scenario);

    run_guarded(world, options->catch_signals);
    sum_up(world);
    ferry_arena_reset(&arena);
    ferry_arena_reset(&notes);
    result->wall_ns = ferry_clock_ns() - began_ns;
    return world->error;
}

void ferry_sim_release(void)
{
    ferry_arena_free(&arena);
    ferry_arena_free(&notes);
}
