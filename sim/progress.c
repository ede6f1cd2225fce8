/* A run is stalled when nothing moves, when only timers do, when a core spins, and also when work
 * goes on only because an unrelated timer ran out: that is what a lost wake-up looks like. */
#include <inttypes.h>

#include "sim/world.h"
#include "util/bytes.h"

enum {
    FUTILE_RUNS_MAX = 2000,
    PAYLOADS_MIN = 200000,
    POOL_COUNTED_MAX = 256 << 10, /* A larger pool makes for no more transfers. */
    /* A sleep is explained as it begins, in case it proves a finding, and that is slow. */
    SLEEPS_EXPLAINED_MAX = 256,
};

void ferry_sim_progress_init(struct sim_world *world)
{
    const struct ferry_scenario *scenario = world->scenario;
    uint64_t bytes = ferry_max64(scenario->workload.size.most,
                                 ferry_min64(scenario->proxy.pool_size, POOL_COUNTED_MAX));

    for (uint32_t i = 0; i < scenario->operation_count; i++)
        bytes = ferry_max64(bytes, scenario->operations[i].size);
    /* Far more transfers than all that can be in flight would take, in the smallest segments. */
    world->progress.payloads_max =
        PAYLOADS_MIN +
        bytes / 4 *
            ferry_min64(world->plan.count, (uint64_t)world->rank_count * world->rank_count *
                                               scenario->workload.window);
}

void ferry_sim_find_stall(struct sim_world *world, const char *checker)
{
    const struct sim_blame everyone = {NULL, false, {0, 0}, true};
    struct sim_progress *progress = &world->progress;
    char since[FERRY_TIME_TEXT_MAX];
    struct ferry_tally tally;

    ferry_explain_time(since, progress->last_ns);
    if (world->ranks_left)
        ferry_sim_find(world, &everyone, FERRY_FINDING_LEAK, "never idle",
                       "Every rank has left and nothing has moved since %s, but a proxy still "
                       "holds some of what they had.",
                       since);
    ferry_team_tally(world->team, &tally);
    ferry_sim_find(world, &everyone, FERRY_FINDING_STALL, checker,
                   "Nothing has moved since %s, and %s. Of %" PRIu64 " operations, %" PRIu64
                   " were posted and %" PRIu64 " have succeeded.",
                   since,
                   world->machine.scheduler.pending ? "only timers run" : "no timer is left to run",
                   world->plan.count, tally.posted, tally.completed);
}

bool ferry_sim_progress_alarm(struct sim_actor *actor)
{
    const struct sim_blame everyone = {actor, false, {0, 0}, true};
    struct sim_world *world = actor->world;
    struct sim_progress *progress = &world->progress;
    const uint64_t now_ns = sim_now(world);
    const uint64_t quiet_ns = now_ns - progress->last_ns;

    /* Faults stop before the end: whatever a lossy link holds up gets its chance without them. */
    if (quiet_ns > world->times.aftermath_ns) {
        world->machine.odds.loss = 0;
        world->machine.odds.damage = 0;
    }
    if (quiet_ns > 3 * world->times.aftermath_ns + world->times.message_ns &&
        now_ns > progress->stops_end_ns &&
        now_ns - progress->stops_end_ns > 3 * world->times.aftermath_ns)
        return true;
    if (!progress->sleeper && !world->ranks_done &&
        now_ns - ferry_max64(progress->last_ns, progress->refused_ns) > world->times.pause_ns &&
        world->machine.scheduler.pending == progress->alarms &&
        now_ns > progress->excused_until_ns) {
        progress->sleeper = actor;
        progress->datagrams_at_sleep = world->machine.datagrams;
        if (++progress->sleeps <= SLEEPS_EXPLAINED_MAX)
            ferry_sim_explain(world, &everyone);
    }
    return false;
}

bool ferry_sim_calls_were_refused(const struct sim_world *world)
{
    for (uint32_t i = 0; i < world->actor_count; i++) {
        if (world->actors[i].process.refusals)
            return true;
    }
    return false;
}

/* A timer that sends a datagram is a retry or a probe, which only some trouble can call for. */
static __attribute__((noinline)) void judge_sleep(struct sim_world *world)
{
    struct sim_progress *progress = &world->progress;
    struct sim_actor *sleeper = progress->sleeper;
    const struct sim_blame everyone = {sleeper, false, {0, 0}, true};
    char since[FERRY_TIME_TEXT_MAX];
    char until[FERRY_TIME_TEXT_MAX];

    progress->sleeper = NULL;
    if (world->machine.datagrams != progress->datagrams_at_sleep &&
        (progress->troubles || ferry_sim_calls_were_refused(world)))
        return;
    if (progress->sleeps > SLEEPS_EXPLAINED_MAX)
        ferry_sim_explain(world, &everyone);
    ferry_finding_report(&world->result->finding, FERRY_FINDING_STALL, "lost wake-up",
                         "With work left and no fault to wait out, nothing moved from %s until %s, "
                         "when a timer happened to wake a core.",
                         ferry_explain_time(since, progress->last_ns),
                         ferry_explain_time(until, sim_now(world)));
    ferry_sim_conclude(world, sleeper);
}

static __attribute__((noinline, noreturn)) void find_loop(struct sim_actor *actor, bool spinning)
{
    const struct sim_blame everyone = {actor, false, {0, 0}, true};
    struct sim_world *world = actor->world;
    char since[FERRY_TIME_TEXT_MAX];

    if (spinning)
        ferry_sim_find(world, &everyone, FERRY_FINDING_STALL, "spinning",
                       "Nothing has moved since %s, while %s asked %u times to run again at once.",
                       ferry_explain_time(since, world->progress.last_ns), actor->process.name,
                       actor->futile_runs);
    ferry_sim_find(world, &everyone, FERRY_FINDING_STALL, "livelock",
                   "%" PRIu64 " transfers have moved bytes since any rank last saw an event.",
                   world->progress.payloads_max);
}

void ferry_sim_progress_ran(struct sim_actor *actor, bool eventful, bool polled)
{
    struct sim_world *world = actor->world;
    struct sim_progress *progress = &world->progress;
    const uint64_t payloads = world->machine.payloads;

    if (!eventful && payloads == progress->payloads) {
        /* Timers that fall due close together are no spin: only an unbroken series is. */
        if (actor->futile_since_ns != progress->last_ns || !polled) {
            actor->futile_since_ns = progress->last_ns;
            actor->futile_began_ns = sim_now(world);
            actor->futile_runs = 0;
        }
        if (polled && ++actor->futile_runs >= FUTILE_RUNS_MAX &&
            sim_now(world) - actor->futile_began_ns > 2 * world->times.pause_ns)
            find_loop(actor, true);
        return;
    }
    if (progress->sleeper)
        judge_sleep(world);
    progress->last_ns = sim_now(world);
    progress->payloads = payloads;
    if (eventful) {
        progress->payloads_at_event = payloads;
    } else if (payloads - progress->payloads_at_event > progress->payloads_max) {
        find_loop(actor, false);
    }
}
