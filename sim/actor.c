#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "harness/judge.h"
#include "os/clock.h"
#include "sim/audit/audit.h"
#include "sim/verbs/verbs.h"
#include "sim/world.h"
#include "util/bytes.h"
#include "util/timer.h"

/* The processor is modelled only so far as to let work pile up between runs, as it does in life. */
enum {
    WAKE_NS = 1000,   /* From a device's signal to the run. */
    RUN_NS = 1000,    /* From one run to the next. */
    NEAR_NS = 100000, /* A deadline further off than this is a timeout, not a poll. */
    RESTART_NS = 200000,
    RETRY_NS = 20000,
};

static inline struct ferry_sim_scheduler *scheduler_of(struct sim_actor *actor)
{
    return &actor->world->machine.scheduler;
}

void ferry_sim_actor_wake(struct sim_actor *actor)
{
    struct ferry_sim_machine *machine = &actor->world->machine;
    const uint64_t due_ns = ferry_max64(ferry_sim_now(machine) + WAKE_NS, actor->busy_until_ns);

    if (actor->signalled || actor->state != SIM_ACTOR_UP)
        return;
    actor->signalled = true;
    if (actor->stopped)
        return;
    ferry_sim_timer_hasten(
        &machine->scheduler, &actor->wake,
        due_ns + ferry_sim_lateness(&actor->processor, FERRY_SIM_DO_WAKE, &actor->process, due_ns));
}

static void signal_actor(struct ferry_sim_process *process)
{
    ferry_sim_actor_wake(sim_actor_of(process));
}

/* The poll that would first see the fence is the next that the core has asked for. */
static void fence_passed(struct ferry_sim_process *process)
{
    struct sim_actor *actor = sim_actor_of(process);

    if (actor->state == SIM_ACTOR_UP)
        ferry_sim_timer_hasten(scheduler_of(actor), &actor->wake,
                               ferry_max64(actor->deadline_ns, actor->busy_until_ns));
}

static void cancel_timers(struct sim_actor *actor)
{
    actor->world->progress.alarms -= ferry_sim_timer_pending(&actor->alarm);
    ferry_sim_timer_cancel(scheduler_of(actor), &actor->alarm);
    ferry_sim_timer_cancel(scheduler_of(actor), &actor->wake);
}

static inline void set_alarm(struct sim_actor *actor)
{
    if (actor->deadline_ns == FERRY_NEVER)
        return;
    actor->world->progress.alarms += !ferry_sim_timer_pending(&actor->alarm);
    ferry_sim_timer_hasten(scheduler_of(actor), &actor->alarm, actor->deadline_ns);
}

static inline void sleep_until(struct sim_actor *actor, uint64_t deadline_ns, bool refused)
{
    const uint64_t now_ns = scheduler_of(actor)->now_ns;

    actor->deadline_ns = deadline_ns;
    if (deadline_ns <= now_ns) {
        ferry_sim_actor_wake(actor);
    } else if (deadline_ns - now_ns > NEAR_NS) {
        set_alarm(actor);
    } else if (!actor->id.proxy || refused ||
               deadline_ns - now_ns != actor->config->poll_interval_ns ||
               !ferry_sim_bus_await_fence(actor->bus, fence_passed)) {
        ferry_sim_timer_hasten(scheduler_of(actor), &actor->wake,
                               ferry_max64(deadline_ns, actor->busy_until_ns));
    }
}

static void check_nothing_held(struct sim_actor *actor)
{
    const struct sim_blame nobody = {NULL, false, {0, 0}, false};

    if (actor->heap_blocks)
        ferry_sim_find(actor->world, &nobody, FERRY_FINDING_LEAK, "heap",
                       "After it had closed, %s still held %" PRIu64 " bytes of heap in %u blocks.",
                       actor->process.name, actor->heap_bytes, actor->heap_blocks);
    if (actor->process.objects)
        ferry_sim_find(actor->world, &nobody, FERRY_FINDING_LEAK, "device objects",
                       "After it had closed, %s still held %u of its devices' objects: queues, "
                       "keys, domains, routes, windows or endpoints.",
                       actor->process.name, actor->process.objects);
}

/* Closes the core or client, whatever its state, and then the devices. */
static void close_actor(struct sim_actor *actor, struct ferry_leftovers *leftovers)
{
    struct sim_actor *running = actor->world->running;
    struct ferry_client *client = actor->client;
    struct ferry_core *core = actor->core;

    if (actor->audit && ferry_sim_actor_core(actor))
        ferry_sim_audit_close(actor);
    ferry_sim_actor_count(actor);
    actor->state = SIM_ACTOR_DOWN;
    actor->recovering = false;
    actor->abandoned = 0;
    actor->process.short_of_qps_until_ns = 0;
    actor->client = NULL;
    actor->core = NULL;
    actor->world->running = actor;
    if (client)
        ferry_client_close(client, leftovers);
    if (core)
        ferry_core_close(core, leftovers);
    actor->world->running = running;
    check_nothing_held(actor);
    if (actor->adapter) {
        struct ferry_fabric *fabric = ferry_sim_adapter_fabric(actor->adapter);

        fabric->ops->close(fabric);
    }
    if (actor->bus) {
        struct ferry_bus *bus = ferry_sim_bus_interface(actor->bus);

        bus->ops->close(bus);
    }
    actor->audit = NULL;
    actor->adapter = NULL;
    actor->bus = NULL;
    cancel_timers(actor);
}

static void restart(struct sim_actor *actor, uint64_t delay_ns)
{
    const bool attached = actor->client != NULL;
    struct ferry_leftovers left;

    close_actor(actor, &left);
    if (attached)
        ferry_workload_detach(actor->workload, &left);
    ferry_sim_actor_start_after(actor, delay_ns);
}

static inline uint64_t run_proxy(struct sim_actor *proxy, uint64_t now_ns)
{
    ferry_sim_bus_await_fence(proxy->bus, NULL);
    ferry_core_arm(proxy->core);
    return ferry_core_run(proxy->core, now_ns);
}

static void run(struct sim_actor *actor)
{
    struct sim_world *world = actor->world;
    const uint64_t now_ns = sim_now(world);
    const uint64_t refusals = actor->process.refusals;
    const uint64_t progress = actor->progress;
    uint64_t deadline_ns;

    actor->signalled = false;
    actor->busy_until_ns = now_ns + RUN_NS;
    world->running = actor;
    ferry_sim_note(&world->machine, &actor->process, SIM_NOTED_RUN, 0);
    if (actor->id.proxy) {
        deadline_ns = run_proxy(actor, now_ns);
    } else {
        ferry_client_arm(actor->client);
        deadline_ns = ferry_workload_step(actor->workload, now_ns);
        actor->progress = ferry_workload_progress(actor->workload);
    }
    if (world->inspector.attends)
        ferry_sim_inspect(actor);
    world->running = NULL;
    ferry_sim_pools_follow(actor);
    if (actor->process.refusals != refusals)
        world->progress.refused_ns = now_ns;
    sleep_until(actor, deadline_ns, actor->process.refusals != refusals);
    if (world->observer->event)
        ferry_sim_observe(actor, FERRY_SIM_RAN, FERRY_SIM_NO_OPERATION, "");
    ferry_sim_progress_ran(actor, actor->progress != progress,
                           deadline_ns <= now_ns + ferry_min64(actor->config->poll_interval_ns,
                                                               FERRY_TICK_MIN_NS - 1) ||
                               deadline_ns == now_ns + actor->config->poll_interval_ns);

    if (actor->id.proxy) {
        if (actor->recovering && ferry_core_idle(actor->core))
            restart(actor, RESTART_NS);
    } else if (ferry_workload_phase(actor->workload) == FERRY_WORKLOAD_LOST) {
        restart(actor, RETRY_NS);
    } else if (ferry_workload_phase(actor->workload) == FERRY_WORKLOAD_DONE) {
        world->ranks_done |= ferry_team_done(world->team);
    }
}

static void wake_fires(struct ferry_sim_timer *timer)
{
    run(FERRY_CONTAINER(timer, struct sim_actor, wake));
}

static void alarm_fires(struct ferry_sim_timer *timer)
{
    struct sim_actor *actor = FERRY_CONTAINER(timer, struct sim_actor, alarm);

    actor->world->progress.alarms--;
    actor->world->progress.alarms_fired++;
    if (actor->deadline_ns > sim_now(actor->world)) {
        set_alarm(actor);
        return;
    }
    if (ferry_sim_progress_alarm(actor))
        ferry_sim_actors_stuck(actor->world, "only timers move");
    if (actor->state != SIM_ACTOR_UP)
        return;
    ferry_sim_timer_cancel(scheduler_of(actor), &actor->wake);
    run(actor);
}

/* The seed decides how each host is installed, and in which partitions they all are. */
static int open_verbs(struct sim_actor *actor, const struct ferry_sim_adapter_setup *adapter,
                      enum ferry_profile profile, struct ferry_random *random)
{
    const struct sim_world *world = actor->world;
    const uint32_t bits = (uint32_t)ferry_random_next(random);
    const uint32_t site = bits & (uint32_t)ferry_random_next(random);
    const struct ferry_sim_verbs_setup setup = {
        .adapter = *adapter,
        .profile = ferry_hca_profile_find(ferry_profile_names[profile]),
        .habits = FERRY_HCA_TAIL_FIRST | FERRY_HCA_SENDS_FAIL,
        .site = (site &
                 (FERRY_HCA_VIRTUAL_FUNCTION | FERRY_HCA_ROCE_V1_ONLY | FERRY_HCA_NO_ADDRESS_YET)) |
                ((uint32_t)ferry_random_mix(world->machine.seed) & FERRY_HCA_LIMITED_MEMBER),
        .kernel = bits >> 16 & FERRY_SIM_FORK_MOVES_PAGES,
        /* As with delays: a lookup alone times nothing out. */
        .lookup_timeout_ns = ferry_min64(FERRY_SECOND, world->times.shortest_timeout_ns / 8 + 1),
    };

    return ferry_sim_verbs_open(&setup, &actor->adapter);
}

static int open_adapter(struct sim_actor *actor, struct ferry_fabric **fabric)
{
    struct sim_world *world = actor->world;
    const struct ferry_device_model *device = ferry_scenario_device(world->scenario, actor->host);
    struct ferry_random random =
        ferry_random_stream(world->machine.seed, SIM_STREAM_QUIRKS, actor->host);
    const struct ferry_sim_adapter_setup setup = {
        .process = &actor->process,
        .port = &world->hosts[actor->host].port,
        .limits = {.send_depth = device->max_send_depth,
                   .inline_size = device->max_inline,
                   .reads = device->max_qp_reads,
                   .receives = device->max_receives,
                   .completions = device->max_completions,
                   .transfer_size = device->max_transfer,
                   .mtu = device->port_mtu,
                   .datagram_size = device->port_mtu,
                   .datagram_header = device->datagram_header,
                   .datagram_depth = device->max_datagrams},
        .address = actor->process.number,
        .quirks = (uint32_t)ferry_random_next(&random) & FERRY_SIM_QUIRK_ALL,
        .read_limit = actor->config->max_reads,
    };
    int error = 0;

    if (device->profile == FERRY_PROFILE_NONE)
        actor->adapter = ferry_sim_adapter_open(&setup);
    else
        error = open_verbs(actor, &setup, device->profile, &random);
    if (!error)
        *fabric = ferry_sim_adapter_fabric(actor->adapter);
    return error;
}

static uint32_t next_epoch(struct sim_actor *actor)
{
    return ++actor->starts << 16 | actor->process.number;
}

static int open_proxy(struct sim_actor *proxy)
{
    struct sim_world *world = proxy->world;
    const struct ferry_device_model *device = ferry_scenario_device(world->scenario, proxy->host);
    const struct ferry_sim_bus_model model = {device->bus_bandwidth, device->bus_latency_ns,
                                              device->bus_queue};
    struct ferry_core_setup setup = {
        .config = proxy->config, .allocator = &proxy->allocator, .epoch = next_epoch(proxy)};
    const int error = open_adapter(proxy, &setup.fabric);

    if (error)
        return error;
    proxy->bus = ferry_sim_bus_listen(&proxy->process, &model);
    setup.bus = ferry_sim_bus_interface(proxy->bus);
    if (world->observer->wrap)
        world->observer->wrap(world->observer, proxy->host, &setup.fabric, &setup.bus);
    setup.host = ferry_sim_audit_host_name(world, proxy->host);
    if (world->audited)
        setup.observer = ferry_sim_audit_open(proxy, setup.fabric, setup.bus);
    return ferry_core_open(&setup, &proxy->core);
}

static int open_rank(struct sim_actor *rank)
{
    struct sim_world *world = rank->world;
    struct sim_actor *proxy = sim_proxy_of(rank);
    struct ferry_client_setup setup = {
        .role = rank->role,
        .job_key = ferry_plan_job_key(&world->plan, rank->id.number),
        .label = rank->id.number,
        .secret = world->machine.seed + rank->id.number,
        .process = rank->process.number + 1,
        .job_name = ferry_sim_audit_job_name(world, rank->id.number),
        .host = ferry_sim_audit_host_name(world, rank->host),
        .epoch = next_epoch(rank),
        .config = rank->config,
        .allocator = &rank->allocator,
    };
    int error;

    if (proxy) {
        const uint32_t card = ferry_scenario_card_of(world->scenario, rank->id.number);
        const uint16_t node = (uint16_t)(1 + card);

        rank->bus = ferry_sim_bus_connect(&rank->process, proxy->bus, node, &setup.proxy);
        setup.bus = ferry_sim_bus_interface(rank->bus);
    }
    error = rank->role == FERRY_ROLE_FAR ? 0 : open_adapter(rank, &setup.fabric);
    if (!error && setup.fabric && world->audited)
        ferry_sim_audit_open(rank, setup.fabric, NULL);
    if (!error)
        error = ferry_client_open(&setup, &rank->client);
    else if (setup.bus)
        setup.bus->ops->disconnect(setup.bus, setup.proxy);
    if (!error)
        ferry_workload_attach(rank->workload, rank->client);
    return error;
}

static void start(struct sim_actor *actor)
{
    struct sim_world *world = actor->world;
    const struct sim_actor *proxy = actor->id.proxy ? NULL : sim_proxy_of(actor);
    const struct sim_blame nobody = {NULL, false, {0, 0}, false};
    const uint32_t failed_calls = world->failed_calls;
    int error;

    /* A rank is started again by whatever starts its proxy. */
    if (proxy && (proxy->state != SIM_ACTOR_UP || proxy->recovering))
        return;
    ferry_sim_entity_init(&actor->processor, &actor->process, FERRY_SIM_PART_PROCESSOR);
    world->running = actor;
    error = actor->id.proxy ? open_proxy(actor) : open_rank(actor);
    world->running = NULL;
    if (error && world->failed_calls != failed_calls) {
        restart(actor, RETRY_NS);
        return;
    }
    if (error == -ENOSPC || error == -ENOSYS)
        ferry_sim_give_up(world, error);
    if (error)
        ferry_sim_find(world, &nobody, FERRY_FINDING_COMPLETION, "open failed",
                       "With no fault injected, %s could not be opened: %s.", actor->process.name,
                       strerror(-error));
    if (actor->audit)
        ferry_sim_audit_opened(actor);
    actor->state = SIM_ACTOR_UP;
    actor->signalled = false;
    actor->deadline_ns = FERRY_NEVER;
    ferry_sim_actor_wake(actor);

    for (uint32_t i = 0; actor->id.proxy && i < world->scenario->cluster.ranks_per_host; i++) {
        struct sim_actor *rank =
            &world->actors[actor->host * world->scenario->cluster.ranks_per_host + i];

        if (rank->state == SIM_ACTOR_DOWN && !rank->stopped && sim_proxy_of(rank))
            ferry_sim_timer_hasten(scheduler_of(rank), &rank->decision, sim_now(world));
    }
}

static void decision_fires(struct ferry_sim_timer *timer)
{
    struct sim_actor *actor = FERRY_CONTAINER(timer, struct sim_actor, decision);

    actor->stopped = false;
    actor->signalled = false;
    if (actor->state == SIM_ACTOR_DOWN)
        start(actor);
    else
        ferry_sim_actor_wake(actor);
}

void ferry_sim_actor_start_after(struct sim_actor *actor, uint64_t delay_ns)
{
    if (!actor->stopped)
        ferry_sim_timer_set(scheduler_of(actor), &actor->decision,
                            sim_now(actor->world) + delay_ns);
}

void ferry_sim_actor_init(struct sim_actor *actor, struct sim_world *world,
                          struct ferry_sim_actor id)
{
    const struct ferry_scenario *scenario = world->scenario;
    char name[FERRY_SIM_PROCESS_NAME_MAX];

    (void)snprintf(name, sizeof(name), "%s %u", id.proxy ? "proxy" : "rank", id.number);
    ferry_sim_process_init(&actor->process, &world->machine,
                           id.number + (id.proxy ? world->rank_count : 0), name);
    actor->process.signal = signal_actor;
    actor->world = world;
    actor->id = id;
    actor->host = id.proxy ? id.number : ferry_scenario_host_of(scenario, id.number);
    if (!id.proxy)
        actor->role = ferry_scenario_role_of(scenario, id.number);
    actor->config = ferry_scenario_config(scenario, actor->host);
    actor->wake.fire = wake_fires;
    actor->alarm.fire = alarm_fires;
    actor->decision.fire = decision_fires;
    ferry_sim_heap_init(actor);
}

void ferry_sim_actor_stop(struct sim_actor *actor, uint64_t duration_ns)
{
    struct sim_world *world = actor->world;

    actor->stopped = true;
    cancel_timers(actor);
    if (duration_ns) {
        actor->resume_ns = ferry_max64(actor->resume_ns, sim_now(world) + duration_ns);
        world->progress.stops_end_ns = ferry_max64(world->progress.stops_end_ns, actor->resume_ns);
        ferry_sim_timer_set(scheduler_of(actor), &actor->decision, actor->resume_ns);
        return;
    }
    actor->hung = true;
    ferry_sim_timer_cancel(scheduler_of(actor), &actor->decision);
    ferry_team_remove(world->team, actor->id.number, false);
    world->ranks_done |= ferry_team_done(world->team);
}

static void sever(struct sim_actor *actor)
{
    actor->state = SIM_ACTOR_DOWN;
    if (actor->adapter)
        ferry_sim_adapter_sever(actor->adapter);
    if (actor->bus)
        ferry_sim_bus_sever(actor->bus);
}

static void retire(struct sim_actor *actor)
{
    actor->state = SIM_ACTOR_GONE;
    ferry_sim_timer_cancel(scheduler_of(actor), &actor->decision);
    ferry_sim_timer_cancel(scheduler_of(actor), &actor->mark_failed);
}

/* A dead process closes nothing, but closing it once it is cut off shows that close works in any
 * state, and changes nothing that the others can see. */
void ferry_sim_actor_crash(struct sim_actor *actor)
{
    struct sim_world *world = actor->world;

    sever(actor);
    if (actor->id.proxy) {
        restart(actor, RESTART_NS);
        return;
    }
    close_actor(actor, NULL);
    retire(actor);
    ferry_team_remove(world->team, actor->id.number, true);
    world->ranks_done |= ferry_team_done(world->team);
}

/* Garbage can lose an entry, and with no stall timeout the wait for it is endless by design. So the
 * proxy that sent it is started again. Returns whether there was one. */
static bool end_garbage(struct sim_world *world)
{
    bool ended = false;

    for (uint32_t i = world->rank_count; !world->times.stalls_end && i < world->actor_count; i++) {
        struct sim_actor *proxy = &world->actors[i];

        if (proxy->tainted && proxy->core && !ferry_core_idle(proxy->core)) {
            ferry_sim_journal(world, "%s, which has sent garbage, is killed", proxy->process.name);
            ferry_sim_progress_trouble(world, sim_now(world));
            ferry_sim_actor_crash(proxy);
            world->progress.last_ns = sim_now(world);
            ended = true;
        }
    }
    return ended;
}

void ferry_sim_actors_stuck(struct sim_world *world, const char *checker)
{
    if (!end_garbage(world))
        ferry_sim_find_stall(world, checker);
}

void ferry_sim_actor_recover(struct sim_actor *actor)
{
    if (actor->state != SIM_ACTOR_UP || actor->hung || actor->recovering)
        return;
    if (!actor->id.proxy) {
        restart(actor, RETRY_NS);
        return;
    }
    actor->recovering = true;
    ferry_core_shut_down(actor->core);
    ferry_sim_actor_wake(actor);
}

void ferry_sim_actor_finish(struct sim_actor *actor)
{
    const struct sim_blame blame = {actor, false, {0, 0}, false};
    const bool judged = actor->state == SIM_ACTOR_UP && !actor->hung && !actor->tainted;
    struct sim_world *world = actor->world;
    struct ferry_leftovers left;
    char held[FERRY_REASON_SIZE];

    if (actor->state == SIM_ACTOR_GONE)
        return;
    if (actor->hung) {
        sever(actor);
        ferry_sim_progress_trouble(world, sim_now(world));
    }
    if (judged && actor->id.proxy && !ferry_list_empty(&actor->pools))
        ferry_sim_find(world, &blame, FERRY_FINDING_LEAK, "leftovers",
                       "Every rank has left, and %s says that it is idle, but it still has pools.",
                       actor->process.name);
    if (judged && actor->id.proxy && actor->audit)
        ferry_sim_audit_idle(actor);
    memset(&left, 0, sizeof(left));
    /* What is left is known only after the core has gone, and with it what would explain it. */
    if (judged && ferry_sim_actor_core(actor))
        ferry_sim_explain(world, &blame);
    close_actor(actor, &left);
    retire(actor);
    if (!actor->id.proxy)
        left.work_requests -=
            ferry_min32(left.work_requests, ferry_workload_stranded(actor->workload));
    /* A message that a dead rank sent, and that nobody then asked for, is held until the close. */
    if (!actor->id.proxy && world->progress.troubles)
        left.packets = 0;
    if (judged && ferry_judge_leftovers(&left, held)) {
        ferry_finding_report(&world->result->finding, FERRY_FINDING_LEAK, "leftovers",
                             "After an orderly end, %s still held %s.", actor->process.name, held);
        ferry_sim_conclude(world, actor);
    }
}
