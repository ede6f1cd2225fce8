#include "sim/rig/rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/text.h"

enum {
    PAUSE_MIN_NS = 1000,
    PAUSE_MAX_NS = 1000000,
    LONGEST_DELAY_NS = 100000,
};

static struct ferry_sim_rig *rig_of(struct ferry_sim_machine *machine)
{
    return FERRY_CONTAINER(machine, struct ferry_sim_rig, machine);
}

static struct ferry_sim_rig *of_fabric_rig(struct ferry_fabric_rig *rig)
{
    return FERRY_CONTAINER(rig, struct ferry_sim_rig, fabric_rig);
}

static struct ferry_sim_rig *of_bus_rig(struct ferry_bus_rig *rig)
{
    return FERRY_CONTAINER(rig, struct ferry_sim_rig, bus_rig);
}

static void misuse(struct ferry_sim_machine *machine, struct ferry_sim_process *process,
                   const char *rule, const char *message)
{
    struct ferry_sim_rig *sim = rig_of(machine);

    if (sim->broken_rule || sim->misuse_expected)
        return;
    sim->broken_rule = rule;
    (void)snprintf(sim->misuse, sizeof(sim->misuse), "%s %s", process->name, message);
}

static void exhausted(struct ferry_sim_machine *machine)
{
    (void)machine;
    abort();
}

static bool incident(struct ferry_sim_machine *machine,
                     const struct ferry_sim_incident_report *report)
{
    rig_of(machine)->incidents |= 1U << report->incident;
    return true;
}

/* Short while something is about to happen, long otherwise. */
static void let_time_pass(struct ferry_sim_rig *sim)
{
    struct ferry_sim_scheduler *scheduler = &sim->machine.scheduler;

    ferry_sim_scheduler_run(scheduler,
                            scheduler->now_ns + (scheduler->summary ? PAUSE_MIN_NS : PAUSE_MAX_NS));
}

static int open_fabric(struct ferry_fabric_rig *rig, unsigned side, struct ferry_fabric **fabric,
                       struct ferry_error *error)
{
    struct ferry_sim_rig *sim = of_fabric_rig(rig);
    const struct ferry_sim_adapter_setup setup = {
        &sim->processes[side], &sim->ports[side], sim->limits, side, sim->quirks, 0};
    struct ferry_sim_adapter *adapter;
    int result = 0;

    sim->verbs.adapter = setup;
    if (sim->verbs.profile)
        result = ferry_sim_verbs_open(&sim->verbs, &adapter);
    else
        adapter = ferry_sim_adapter_open(&setup);
    if (result)
        return ferry_fail(error, result, "cannot open the verbs backend: %s", strerror(-result));
    *fabric = ferry_sim_adapter_fabric(adapter);
    return 0;
}

static uint64_t fabric_now(struct ferry_fabric_rig *rig)
{
    return ferry_sim_now(&of_fabric_rig(rig)->machine);
}

static void fabric_pause(struct ferry_fabric_rig *rig)
{
    let_time_pass(of_fabric_rig(rig));
}

static bool fabric_raised(struct ferry_fabric_rig *rig, struct ferry_fabric *fabric)
{
    (void)rig;
    return ferry_sim_adapter_of(fabric)->raised;
}

static void fabric_expect_misuse(struct ferry_fabric_rig *rig)
{
    of_fabric_rig(rig)->misuse_expected = true;
}

static int listen_bus(struct ferry_bus_rig *rig, struct ferry_bus **proxy,
                      struct ferry_error *error)
{
    static const struct ferry_sim_bus_model model = {UINT64_C(6000000000), 2000, 8};

    (void)error;
    *proxy = ferry_sim_bus_interface(ferry_sim_bus_listen(&of_bus_rig(rig)->processes[0], &model));
    return 0;
}

static int attach_bus(struct ferry_bus_rig *rig, struct ferry_bus *proxy, struct ferry_bus **rank,
                      struct ferry_bus_endpoint **endpoint, struct ferry_error *error)
{
    struct ferry_sim_rig *sim = of_bus_rig(rig);
    struct ferry_sim_process *process =
        &sim->processes[1 + sim->attached++ % (FERRY_SIM_RIG_PROCESSES - 1)];

    (void)error;
    *rank = ferry_sim_bus_interface(
        ferry_sim_bus_connect(process, ferry_sim_bus_of(proxy), 1, endpoint));
    return 0;
}

static uint64_t bus_now(struct ferry_bus_rig *rig)
{
    return ferry_sim_now(&of_bus_rig(rig)->machine);
}

static void bus_pause(struct ferry_bus_rig *rig)
{
    let_time_pass(of_bus_rig(rig));
}

static bool bus_raised(struct ferry_bus_rig *rig, struct ferry_bus *bus)
{
    (void)rig;
    return ferry_sim_bus_raised(ferry_sim_bus_of(bus));
}

static void bus_expect_misuse(struct ferry_bus_rig *rig)
{
    of_bus_rig(rig)->misuse_expected = true;
}

void ferry_sim_rig_init(struct ferry_sim_rig *sim, uint64_t seed, enum ferry_sim_policy policy)
{
    static const struct ferry_sim_watcher watcher = {
        .misuse = misuse, .exhausted = exhausted, .incident = incident};
    static const struct ferry_fabric_limits limits = {.send_depth = 1024,
                                                      .inline_size = 256,
                                                      .reads = 16,
                                                      .receives = 4096,
                                                      .completions = 65536,
                                                      .transfer_size = 1 << 30,
                                                      .mtu = 2048,
                                                      .datagram_size = 2048,
                                                      .datagram_header = 40,
                                                      .datagram_depth = 1024};
    static const struct ferry_fabric_rig fabric_rig = {.open = open_fabric,
                                                       .now_ns = fabric_now,
                                                       .pause = fabric_pause,
                                                       .raised = fabric_raised,
                                                       .expect_misuse = fabric_expect_misuse};
    static const struct ferry_bus_rig bus_rig = {.listen = listen_bus,
                                                 .attach = attach_bus,
                                                 .now_ns = bus_now,
                                                 .pause = bus_pause,
                                                 .raised = bus_raised,
                                                 .expect_misuse = bus_expect_misuse};

    memset(sim, 0, offsetof(struct ferry_sim_rig, machine));
    sim->fabric_rig = fabric_rig;
    sim->bus_rig = bus_rig;
    sim->limits = limits;
    ferry_sim_machine_init(&sim->machine, &sim->arena, &watcher, seed, FERRY_SIM_RIG_ADAPTERS);
    sim->machine.odds.policy = policy;
    sim->machine.odds.longest_delay_ns = LONGEST_DELAY_NS;
    for (uint32_t i = 0; i < FERRY_SIM_RIG_PROCESSES; i++) {
        char name[FERRY_SIM_PROCESS_NAME_MAX];

        (void)snprintf(name, sizeof(name), "side %u", i);
        ferry_sim_process_init(&sim->processes[i], &sim->machine, i, name);
    }
    for (uint32_t side = 0; side < 2; side++) {
        ferry_sim_wire_init(&sim->ports[side].out, UINT64_C(7000000000));
        ferry_sim_wire_init(&sim->ports[side].in, UINT64_C(7000000000));
        sim->ports[side].latency_ns = 1000;
    }
}

void ferry_sim_rig_close(struct ferry_sim_rig *sim, struct ferry_case_result *result)
{
    if (result && sim->broken_rule && result->verdict == FERRY_CASE_PASSED) {
        result->verdict = FERRY_CASE_FAILED;
        ferry_string_copy(result->message, sizeof(result->message), sim->misuse);
    }
    ferry_arena_free(&sim->arena);
}
