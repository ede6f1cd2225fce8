/* A fault explains failures only of the ranks or the link that it struck, and only for as long as
 * the timeouts could take to notice it. So a deadlock elsewhere, or later, is still a finding. */
#include "harness/judge.h"
#include "os/clock.h"
#include "sim/world.h"
#include "util/bytes.h"
#include "util/timer.h"

enum {
    SLACK_NS = 2000000, /* For delays, restarts and transfers. */
    REFUSALS_IN_A_ROW = 8,
    CHUNK_BYTES_MIN = 400,
    TICKS_PER_TIMEOUT = 512,
    TICKS_PER_RETRY = 17, /* One in each eight, so two may be nearly sixteen apart. */
    STEPS_UNSEEN = 12,    /* Polls and control messages in a row, which move no payload. */
};

struct sim_broken_link {
    struct sim_broken_link *next;
    uint32_t from; /* Of one channel that the link carried. */
    uint32_t to;
    uint64_t until_ns;
};

static uint64_t time_to_send(uint64_t bytes, uint64_t bandwidth)
{
    return bandwidth ? bytes * FERRY_SECOND / bandwidth : 0;
}

/* How long a segment, or a few small messages, take to cross the bus and the fabric. */
static uint64_t hop_of(const struct ferry_scenario *scenario, const struct ferry_config *config,
                       const struct ferry_device_model *device)
{
    const uint64_t largest = scenario->listed ? UINT64_MAX : scenario->workload.size.most;
    const uint64_t bytes = ferry_min64(config->segment_size, largest) + FERRY_DATAGRAM_SIZE_MIN;

    return device->link_latency_ns + device->bus_latency_ns +
           time_to_send(bytes, device->link_bandwidth) + time_to_send(bytes, device->bus_bandwidth);
}

/* Verbs rounds both timers up, to less than twice what was asked. */
static uint64_t retrying_ns(const struct ferry_config *config,
                            const struct ferry_device_model *device)
{
    return (device->profile == FERRY_PROFILE_NONE ? 1 : 2) *
           (8 * config->rnr_delay_ns + (config->link_retries + 2) * config->link_timeout_ns);
}

static uint64_t longest_message(const struct ferry_scenario *scenario)
{
    uint64_t size =
        scenario->workload.ops & FERRY_WORKLOAD_MESSAGE ? scenario->workload.size.most : 0;

    for (uint32_t i = 0; i < scenario->operation_count; i++) {
        if (scenario->operations[i].op == FERRY_OP_MESSAGE_SEND)
            size = ferry_max64(size, scenario->operations[i].size);
    }
    return size;
}

uint32_t ferry_sim_polls_per_call(const struct ferry_faults *faults)
{
    return faults->post_fail > FERRY_CERTAIN / 3 ? REFUSALS_IN_A_ROW : 1;
}

void ferry_sim_times_init(struct sim_world *world)
{
    const struct ferry_scenario *scenario = world->scenario;
    struct sim_times *times = &world->times;
    uint64_t stall_ns = 0;
    uint64_t shortest_stall_ns = FERRY_NEVER;
    uint64_t connect_ns = 0;
    uint64_t link_ns = 0;
    uint64_t poll_ns = 0;
    uint64_t hop_ns = 0;

    times->shortest_timeout_ns = FERRY_NEVER;
    times->credits = true;
    times->stalls_end = true;
    times->timeouts_agree = true;
    for (uint32_t host = 0; host < scenario->cluster.hosts; host++) {
        const struct ferry_config *config = ferry_scenario_config(scenario, host);
        const struct ferry_device_model *device = ferry_scenario_device(scenario, host);

        times->shortest_timeout_ns =
            ferry_min64(ferry_min64(times->shortest_timeout_ns, config->connect_timeout_ns),
                        config->stall_timeout_ns ? config->stall_timeout_ns : FERRY_NEVER);
        times->credits &= config->credit_window != 0;
        times->stalls_end &= config->stall_timeout_ns != 0;
        times->timeouts_agree &= !host || config->connect_timeout_ns == connect_ns;
        stall_ns = ferry_max64(stall_ns, config->stall_timeout_ns);
        if (config->stall_timeout_ns)
            shortest_stall_ns = ferry_min64(shortest_stall_ns, config->stall_timeout_ns);
        connect_ns = ferry_max64(connect_ns, config->connect_timeout_ns);
        link_ns = ferry_max64(link_ns, 2 * config->keepalive_ns + retrying_ns(config, device) +
                                           16 * (device->link_latency_ns + device->bus_latency_ns));
        poll_ns = ferry_max64(poll_ns, config->poll_interval_ns);
        hop_ns = ferry_max64(hop_ns, hop_of(scenario, config, device));
    }
    poll_ns *= ferry_sim_polls_per_call(&scenario->faults);
    times->pause_ns =
        scenario->workload.late_by_ns + SLACK_NS / 4 + STEPS_UNSEEN * (poll_ns + hop_ns);
    times->harmless_stop_ns =
        shortest_stall_ns == FERRY_NEVER ? FERRY_NEVER : shortest_stall_ns / 4 * 3;

    const uint64_t tick_ns = ferry_max64(connect_ns / TICKS_PER_TIMEOUT, FERRY_TICK_MIN_NS);

    times->message_ns = longest_message(scenario) / CHUNK_BYTES_MIN * tick_ns;
    times->retry_ns = TICKS_PER_RETRY * tick_ns + times->pause_ns;
    times->aftermath_ns = 2 * (stall_ns + connect_ns) + link_ns + times->pause_ns + SLACK_NS;
}

static void excuse_sleep(struct sim_progress *progress, uint64_t until_ns)
{
    progress->troubles++;
    progress->excused_until_ns = ferry_max64(progress->excused_until_ns, until_ns);
    progress->sleeper = NULL;
}

void ferry_sim_progress_trouble(struct sim_world *world, uint64_t until_ns)
{
    excuse_sleep(&world->progress, until_ns + world->times.aftermath_ns);
}

static uint64_t aftermath_of(const struct sim_world *world, uint64_t time_ns)
{
    return time_ns == FERRY_NEVER ? FERRY_NEVER : time_ns + world->times.aftermath_ns;
}

static void expect_rank_failures(struct sim_actor *actor, uint64_t until_ns, bool setup)
{
    struct sim_world *world = actor->world;
    const uint32_t count = world->scenario->cluster.ranks_per_host;

    for (uint32_t i = 0; i < count; i++) {
        struct sim_actor *rank = &world->actors[actor->host * count + i];
        uint64_t *expected = setup ? &rank->setup_may_fail_until_ns : &rank->may_fail_until_ns;

        if (sim_serves(actor, rank))
            *expected = ferry_max64(*expected, aftermath_of(world, until_ns));
    }
}

void ferry_sim_expect_failures(struct sim_actor *actor, uint64_t until_ns)
{
    ferry_sim_progress_trouble(actor->world,
                               until_ns == FERRY_NEVER ? sim_now(actor->world) : until_ns);
    expect_rank_failures(actor, until_ns, false);
}

void ferry_sim_expect_setup_failures(struct sim_actor *actor, uint64_t until_ns)
{
    ferry_sim_progress_trouble(actor->world, until_ns);
    expect_rank_failures(actor, until_ns, true);
}

/* A core tries again or refuses at once. A client that cannot even refuse leaves it to a timeout.
 */
void ferry_sim_expect_after_failed_call(struct sim_actor *actor, bool for_qp)
{
    struct sim_world *world = actor->world;
    const struct ferry_core *core = ferry_sim_actor_core(actor);
    const uint64_t now_ns = sim_now(world);

    if (for_qp && !world->failed_qps++)
        world->short_of_qps_ns = now_ns;
    /* A link that restarts needs a new queue pair, and its connections wait for that. */
    if (for_qp && core && ferry_core_counts(core)->counters[FERRY_COUNTER_link_restarts])
        ferry_sim_expect_failures(actor, now_ns);
    excuse_sleep(
        &world->progress,
        now_ns + (actor->id.proxy || for_qp ? world->times.retry_ns : world->times.aftermath_ns));
    expect_rank_failures(actor, now_ns, true);
}

/* Where nothing else is amiss, a lack of queue pairs is a wait, and then an error that names it. */
static bool shortage_rules_out(const struct sim_world *world,
                               const struct ferry_violation *violation)
{
    return world->failed_qps == world->progress.troubles && world->times.timeouts_agree &&
           (violation->timed_out ||
            sim_now(world) - world->short_of_qps_ns < world->times.shortest_timeout_ns / 4);
}

void ferry_sim_expect_link_failures(struct sim_world *world, uint32_t rank, uint32_t peer)
{
    struct sim_broken_link *expected = ferry_sim_note_memory(world, sizeof(*expected));

    expected->next = world->broken_links;
    expected->from = rank;
    expected->to = peer;
    expected->until_ns = aftermath_of(world, sim_now(world));
    world->broken_links = expected;
    ferry_sim_progress_trouble(world, sim_now(world));
}

/* While a rank is stopped, what is due to it and all that waits behind it are put off. */
static bool in_force(const struct sim_world *world, uint64_t until_ns)
{
    const uint64_t stops_end_ns = world->progress.stops_end_ns;

    return until_ns && (sim_now(world) <= until_ns ||
                        (stops_end_ns && sim_now(world) <= aftermath_of(world, stops_end_ns)));
}

bool ferry_sim_failure_expected(const struct sim_world *world,
                                const struct ferry_violation *violation)
{
    const uint32_t ranks[2] = {ferry_min32(violation->rank, violation->peer),
                               ferry_max32(violation->rank, violation->peer)};

    if (ferry_judge_loss_is_heavy(&world->scenario->faults) ||
        (violation->late && world->progress.stops_end_ns))
        return true;
    if (shortage_rules_out(world, violation))
        return false;
    /* A garbled request to connect may reach any rank, which cannot tell whose it is. */
    if (world->garbage && ranks[0] == ranks[1] && strcmp(violation->checker, "private data") == 0)
        return true;
    for (int end = 0; end < 2; end++) {
        const struct sim_actor *rank = &world->actors[ranks[end]];

        if (in_force(world, rank->may_fail_until_ns) ||
            (violation->in_setup && in_force(world, rank->setup_may_fail_until_ns)))
            return true;
    }
    for (const struct sim_broken_link *link = world->broken_links; link; link = link->next) {
        if (ferry_scenario_on_link(world->scenario, link->from, link->to, ranks[0], ranks[1]) &&
            in_force(world, link->until_ns))
            return true;
    }
    return false;
}
