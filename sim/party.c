#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "core/bytes.h"
#include "sim/world.h"

/* The processor is modelled only so far as to let work pile up between runs, as it does in life. */
enum {
    WAKE_NS = 1000,   /* From a device's signal to the run. */
    RUN_NS = 1000,    /* From one run to the next. */
    NEAR_NS = 100000, /* A deadline further off than this is a timeout, not a poll. */
    RESTART_NS = 200000,
    RETRY_NS = 20000,
};

static inline struct ferry_sim_scheduler *scheduler_of(struct sim_party *party)
{
    return &party->world->machine.scheduler;
}

const struct ferry_core *ferry_sim_party_core(const struct sim_party *party)
{
    return party->client ? ferry_client_core(party->client) : party->core;
}

struct counter {
    struct ferry_visitor visitor;
    struct ferry_result *result;
};

static void count_device(struct ferry_visitor *visitor, const struct ferry_device_view *device)
{
    ferry_result_count(((struct counter *)visitor)->result, device->counters, device->marks);
}

void ferry_sim_party_count(const struct sim_party *party)
{
    struct counter counter = {{.device = count_device}, party->world->result};
    const struct ferry_core *core = ferry_sim_party_core(party);

    if (core)
        ferry_core_visit(core, &counter.visitor);
}

void ferry_sim_party_wake(struct sim_party *party)
{
    struct ferry_sim_machine *machine = &party->world->machine;
    const uint64_t due_ns = ferry_max64(ferry_sim_now(machine) + WAKE_NS, party->busy_until_ns);

    if (party->signalled || party->state != SIM_PARTY_UP)
        return;
    party->signalled = true;
    if (party->stopped)
        return;
    ferry_sim_timer_hasten(
        &machine->scheduler, &party->wake,
        due_ns + ferry_sim_lateness(&party->processor, FERRY_SIM_DO_WAKE, &party->process, due_ns));
}

static void signal_party(struct ferry_sim_process *process)
{
    ferry_sim_party_wake(sim_party_of(process));
}

/* The poll that would first see the fence is the next that the core has asked for. */
static void fence_passed(struct ferry_sim_process *process)
{
    struct sim_party *party = sim_party_of(process);

    if (party->state == SIM_PARTY_UP)
        ferry_sim_timer_hasten(scheduler_of(party), &party->wake,
                               ferry_max64(party->deadline_ns, party->busy_until_ns));
}

static void cancel_timers(struct sim_party *party)
{
    party->world->progress.alarms -= ferry_sim_timer_pending(&party->alarm);
    ferry_sim_timer_cancel(scheduler_of(party), &party->alarm);
    ferry_sim_timer_cancel(scheduler_of(party), &party->wake);
}

static inline void set_alarm(struct sim_party *party)
{
    if (party->deadline_ns == FERRY_NEVER)
        return;
    party->world->progress.alarms += !ferry_sim_timer_pending(&party->alarm);
    ferry_sim_timer_hasten(scheduler_of(party), &party->alarm, party->deadline_ns);
}

static inline void sleep_until(struct sim_party *party, uint64_t deadline_ns, bool refused)
{
    const uint64_t now_ns = scheduler_of(party)->now_ns;

    party->deadline_ns = deadline_ns;
    if (deadline_ns <= now_ns) {
        ferry_sim_party_wake(party);
    } else if (deadline_ns - now_ns > NEAR_NS) {
        set_alarm(party);
    } else if (!party->id.proxy || refused ||
               deadline_ns - now_ns != party->config->poll_interval_ns ||
               !ferry_sim_bus_await_fence(party->bus, fence_passed)) {
        ferry_sim_timer_hasten(scheduler_of(party), &party->wake,
                               ferry_max64(deadline_ns, party->busy_until_ns));
    }
}

static void check_nothing_held(struct sim_party *party)
{
    const struct sim_blame nobody = {NULL, false, {0, 0}, false};

    if (party->heap_blocks)
        ferry_sim_find(party->world, &nobody, FERRY_FINDING_LEAK, "heap",
                       "After it had closed, %s still held %" PRIu64 " bytes of heap in %u blocks.",
                       party->process.name, party->heap_bytes, party->heap_blocks);
    if (party->process.objects)
        ferry_sim_find(party->world, &nobody, FERRY_FINDING_LEAK, "device objects",
                       "After it had closed, %s still held %u of its devices' objects: queues, "
                       "keys, domains, routes, windows or endpoints.",
                       party->process.name, party->process.objects);
}

/* Closes the core or client, whatever its state, and then the devices. */
static void close_party(struct sim_party *party, struct ferry_leftovers *leftovers)
{
    struct sim_party *running = party->world->running;
    struct ferry_client *client = party->client;
    struct ferry_core *core = party->core;

    ferry_sim_party_count(party);
    party->state = SIM_PARTY_DOWN;
    party->recovering = false;
    party->client = NULL;
    party->core = NULL;
    party->world->running = party;
    if (client)
        ferry_client_close(client, leftovers);
    if (core)
        ferry_core_close(core, leftovers);
    party->world->running = running;
    check_nothing_held(party);
    if (party->adapter) {
        struct ferry_fabric *fabric = ferry_sim_adapter_fabric(party->adapter);

        fabric->ops->close(fabric);
    }
    if (party->bus) {
        struct ferry_bus *bus = ferry_sim_bus_interface(party->bus);

        bus->ops->close(bus);
    }
    party->adapter = NULL;
    party->bus = NULL;
    cancel_timers(party);
}

static void restart(struct sim_party *party, uint64_t delay_ns)
{
    const bool attached = party->client != NULL;

    close_party(party, NULL);
    if (attached)
        ferry_workload_detach(party->workload);
    ferry_sim_party_start_after(party, delay_ns);
}

static inline uint64_t run_proxy(struct sim_party *proxy, uint64_t now_ns)
{
    ferry_sim_bus_await_fence(proxy->bus, NULL);
    ferry_core_arm(proxy->core);
    return ferry_core_run(proxy->core, now_ns);
}

static void run(struct sim_party *party)
{
    struct sim_world *world = party->world;
    const uint64_t now_ns = sim_now(world);
    const uint64_t refusals = party->process.refusals;
    const uint64_t progress = party->progress;
    uint64_t deadline_ns;

    party->signalled = false;
    party->busy_until_ns = now_ns + RUN_NS;
    world->running = party;
    ferry_sim_note(&world->machine, &party->process, SIM_NOTED_RUN, 0);
    if (party->id.proxy) {
        deadline_ns = run_proxy(party, now_ns);
    } else {
        ferry_client_arm(party->client);
        deadline_ns = ferry_workload_step(party->workload, now_ns);
        party->progress = ferry_workload_progress(party->workload);
    }
    if (world->inspector.turns_left && --world->inspector.turns_left == 0)
        ferry_sim_inspect(party);
    world->running = NULL;
    sleep_until(party, deadline_ns, party->process.refusals != refusals);
    if (world->observer->event)
        ferry_sim_observe(party, FERRY_SIM_RAN, FERRY_SIM_NO_OPERATION, "");
    ferry_sim_progress_ran(party, party->progress != progress,
                           deadline_ns <= now_ns + party->config->poll_interval_ns);

    if (party->id.proxy) {
        if (party->recovering && ferry_core_idle(party->core))
            restart(party, RESTART_NS);
    } else if (ferry_workload_phase(party->workload) == FERRY_WORKLOAD_LOST) {
        restart(party, RETRY_NS);
    } else if (ferry_workload_phase(party->workload) == FERRY_WORKLOAD_DONE) {
        world->ranks_done |= ferry_team_done(world->team);
    }
}

static void wake_fires(struct ferry_sim_timer *timer)
{
    run(FERRY_CONTAINER(timer, struct sim_party, wake));
}

static void alarm_fires(struct ferry_sim_timer *timer)
{
    struct sim_party *party = FERRY_CONTAINER(timer, struct sim_party, alarm);

    party->world->progress.alarms--;
    if (party->deadline_ns > sim_now(party->world)) {
        set_alarm(party);
        return;
    }
    ferry_sim_progress_alarm(party);
    if (party->state != SIM_PARTY_UP)
        return;
    ferry_sim_timer_cancel(scheduler_of(party), &party->wake);
    run(party);
}

static struct ferry_fabric *open_adapter(struct sim_party *party)
{
    struct sim_world *world = party->world;
    const struct ferry_device_model *device = ferry_scenario_device(world->scenario, party->host);
    struct ferry_random random =
        ferry_random_stream(world->machine.seed, SIM_STREAM_QUIRKS, party->host);
    const struct ferry_sim_adapter_setup setup = {
        .process = &party->process,
        .port = &world->hosts[party->host].port,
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
        .address = party->process.number,
        .quirks = (uint32_t)ferry_random_next(&random) & FERRY_SIM_QUIRK_ALL,
        .read_limit = party->config->max_reads,
    };

    party->adapter = ferry_sim_adapter_open(&setup);
    return ferry_sim_adapter_fabric(party->adapter);
}

static uint32_t next_epoch(struct sim_party *party)
{
    return ++party->starts << 12 | party->process.number;
}

static int open_proxy(struct sim_party *proxy)
{
    struct sim_world *world = proxy->world;
    const struct ferry_device_model *device = ferry_scenario_device(world->scenario, proxy->host);
    const struct ferry_sim_bus_model model = {device->bus_bandwidth, device->bus_latency_ns,
                                              device->bus_queue};
    struct ferry_core_setup setup = {proxy->config, &proxy->allocator, open_adapter(proxy), NULL,
                                     next_epoch(proxy)};

    proxy->bus = ferry_sim_bus_listen(&proxy->process, &model);
    setup.bus = ferry_sim_bus_interface(proxy->bus);
    if (world->observer->wrap)
        world->observer->wrap(world->observer, proxy->host, &setup.fabric, &setup.bus);
    return ferry_core_open(&setup, &proxy->core);
}

static int open_rank(struct sim_party *rank)
{
    struct sim_world *world = rank->world;
    struct sim_party *proxy = sim_proxy_of(rank);
    struct ferry_client_setup setup = {
        .role = rank->role,
        .job_key = ferry_plan_job_key(&world->plan, rank->id.number),
        .label = rank->id.number,
        .epoch = next_epoch(rank),
        .config = rank->config,
        .allocator = &rank->allocator,
    };
    int error;

    if (proxy) {
        const uint16_t node = (uint16_t)(1 + rank->id.number % 2);

        rank->bus = ferry_sim_bus_connect(&rank->process, proxy->bus, node, &setup.proxy);
        setup.bus = ferry_sim_bus_interface(rank->bus);
    }
    if (rank->role != FERRY_ROLE_FAR)
        setup.fabric = open_adapter(rank);
    error = ferry_client_open(&setup, &rank->client);
    if (!error)
        ferry_workload_attach(rank->workload, rank->client);
    return error;
}

static void start(struct sim_party *party)
{
    struct sim_world *world = party->world;
    const struct sim_party *proxy = party->id.proxy ? NULL : sim_proxy_of(party);
    const struct sim_blame nobody = {NULL, false, {0, 0}, false};
    const uint32_t failed_calls = world->failed_calls;
    int error;

    /* A rank is started again by whatever starts its proxy. */
    if (proxy && (proxy->state != SIM_PARTY_UP || proxy->recovering))
        return;
    ferry_sim_entity_init(&party->processor, &party->process, FERRY_SIM_PART_PROCESSOR);
    world->running = party;
    error = party->id.proxy ? open_proxy(party) : open_rank(party);
    world->running = NULL;
    if (error && world->failed_calls != failed_calls) {
        restart(party, RETRY_NS);
        return;
    }
    if (error == -ENOSPC)
        ferry_sim_give_up(world, error);
    if (error)
        ferry_sim_find(world, &nobody, FERRY_FINDING_COMPLETION, "open failed",
                       "With no fault injected, %s could not be opened: %s.", party->process.name,
                       strerror(-error));
    party->state = SIM_PARTY_UP;
    party->signalled = false;
    party->deadline_ns = FERRY_NEVER;
    ferry_sim_party_wake(party);

    for (uint32_t i = 0; party->id.proxy && i < world->scenario->cluster.ranks_per_host; i++) {
        struct sim_party *rank =
            &world->parties[party->host * world->scenario->cluster.ranks_per_host + i];

        if (rank->state == SIM_PARTY_DOWN && !rank->stopped && sim_proxy_of(rank))
            ferry_sim_timer_hasten(scheduler_of(rank), &rank->fate, sim_now(world));
    }
}

static void fate_fires(struct ferry_sim_timer *timer)
{
    struct sim_party *party = FERRY_CONTAINER(timer, struct sim_party, fate);

    party->stopped = false;
    party->signalled = false;
    if (party->state == SIM_PARTY_DOWN)
        start(party);
    else
        ferry_sim_party_wake(party);
}

void ferry_sim_party_start_after(struct sim_party *party, uint64_t delay_ns)
{
    if (!party->stopped)
        ferry_sim_timer_set(scheduler_of(party), &party->fate, sim_now(party->world) + delay_ns);
}

void ferry_sim_party_init(struct sim_party *party, struct sim_world *world,
                          struct ferry_sim_party id)
{
    const struct ferry_scenario *scenario = world->scenario;
    char name[FERRY_SIM_PROCESS_NAME_MAX];

    (void)snprintf(name, sizeof(name), "%s %u", id.proxy ? "proxy" : "rank", id.number);
    ferry_sim_process_init(&party->process, &world->machine,
                           id.number + (id.proxy ? world->rank_count : 0), name);
    party->process.signal = signal_party;
    party->world = world;
    party->id = id;
    party->host = id.proxy ? id.number : ferry_scenario_host_of(scenario, id.number);
    if (!id.proxy)
        party->role = ferry_scenario_role_of(scenario, id.number);
    party->config = ferry_scenario_config(scenario, party->host);
    party->wake.fire = wake_fires;
    party->alarm.fire = alarm_fires;
    party->fate.fire = fate_fires;
    ferry_sim_heap_init(party);
}

void ferry_sim_party_stop(struct sim_party *party, uint64_t duration_ns)
{
    struct sim_world *world = party->world;

    party->stopped = true;
    cancel_timers(party);
    if (duration_ns) {
        party->resume_ns = ferry_max64(party->resume_ns, sim_now(world) + duration_ns);
        world->progress.stops_end_ns = ferry_max64(world->progress.stops_end_ns, party->resume_ns);
        ferry_sim_timer_set(scheduler_of(party), &party->fate, party->resume_ns);
        return;
    }
    party->hung = true;
    ferry_sim_timer_cancel(scheduler_of(party), &party->fate);
    ferry_team_remove(world->team, party->id.number, false);
    world->ranks_done |= ferry_team_done(world->team);
}

static void sever(struct sim_party *party)
{
    party->state = SIM_PARTY_DOWN;
    if (party->adapter)
        ferry_sim_adapter_sever(party->adapter);
    if (party->bus)
        ferry_sim_bus_sever(party->bus);
}

static void retire(struct sim_party *party)
{
    party->state = SIM_PARTY_GONE;
    ferry_sim_timer_cancel(scheduler_of(party), &party->fate);
    ferry_sim_timer_cancel(scheduler_of(party), &party->doom);
}

/* A dead process closes nothing, but closing it once it is cut off shows that close works in any
 * state, and changes nothing that the others can see. */
void ferry_sim_party_crash(struct sim_party *party)
{
    struct sim_world *world = party->world;

    sever(party);
    if (party->id.proxy) {
        restart(party, RESTART_NS);
        return;
    }
    close_party(party, NULL);
    retire(party);
    ferry_team_remove(world->team, party->id.number, true);
    world->ranks_done |= ferry_team_done(world->team);
}

void ferry_sim_party_recover(struct sim_party *party)
{
    if (party->state != SIM_PARTY_UP || party->hung || party->recovering)
        return;
    if (!party->id.proxy) {
        restart(party, RETRY_NS);
        return;
    }
    party->recovering = true;
    ferry_core_shut_down(party->core);
    ferry_sim_party_wake(party);
}

void ferry_sim_party_finish(struct sim_party *party)
{
    const struct sim_blame blame = {party, false, {0, 0}, false};
    const bool judged = party->state == SIM_PARTY_UP && !party->hung && !party->tainted;
    struct sim_world *world = party->world;
    struct ferry_leftovers left;

    if (party->state == SIM_PARTY_GONE)
        return;
    if (party->hung) {
        sever(party);
        ferry_sim_progress_trouble(world, sim_now(world));
    }
    memset(&left, 0, sizeof(left));
    /* What is left is known only after the core has gone, and with it what would explain it. */
    if (judged && ferry_sim_party_core(party))
        ferry_sim_explain(world, &blame);
    close_party(party, &left);
    retire(party);
    if (!party->id.proxy)
        left.work_requests -=
            ferry_min32(left.work_requests, ferry_workload_stranded(party->workload));
    /* A message that a dead rank sent, and that nobody then asked for, is held until the close. */
    if (!party->id.proxy && world->progress.troubled)
        left.packets = 0;
    if (judged && (left.ranks | left.regions | left.channels | left.slices |
                   left.receives_reserved | left.work_requests | left.packets)) {
        ferry_finding_report(&world->result->finding, FERRY_FINDING_LEAK, "leftovers",
                             "After an orderly end, %s still held %u ranks, %u regions, %u "
                             "channels, %u slices, %u credits, %u work requests and %u packets.",
                             party->process.name, left.ranks, left.regions, left.channels,
                             left.slices, left.receives_reserved, left.work_requests, left.packets);
        ferry_sim_conclude(world, party);
    }
}
