#include "tools/bench/simulated.h"

#include <stdlib.h>

#include "os/memory.h"
#include "sim/sim.h"
#include "util/bytes.h"
#include "util/list.h"

enum {
    LATENCY_ITERATIONS = 32,
    BANDWIDTH_ITERATIONS_MAX = 4096,
    BANDWIDTH_BYTES = 64 << 20,
    BANDWIDTH_WINDOWS = 4,
};

struct stopwatch {
    struct ferry_sim_observer observer;
    uint64_t *samples_ns; /* By operation. */
    uint32_t count;
};

static void note(struct ferry_sim_observer *observer, const struct ferry_sim_event *event)
{
    const struct stopwatch *watch = FERRY_CONTAINER(observer, struct stopwatch, observer);

    if (event->operation >= watch->count)
        return;
    if (event->kind == FERRY_SIM_POSTED)
        watch->samples_ns[event->operation] = event->time_ns;
    if (event->kind == FERRY_SIM_COMPLETED)
        watch->samples_ns[event->operation] = event->time_ns - watch->samples_ns[event->operation];
}

static uint32_t iterations_of(const struct ferry_bench_plan *plan, uint32_t size)
{
    const uint32_t by_bytes = ferry_min32(BANDWIDTH_BYTES / size, BANDWIDTH_ITERATIONS_MAX);
    const uint32_t by_window = BANDWIDTH_WINDOWS * plan->window;

    if (plan->iterations)
        return plan->iterations;
    if (plan->test == FERRY_BENCH_LATENCY)
        return LATENCY_ITERATIONS;
    return by_bytes > by_window ? by_bytes : by_window;
}

static void describe(const struct ferry_bench_plan *plan, struct ferry_scenario *scenario)
{
    static const enum ferry_workload_op ops[] = {FERRY_WORKLOAD_WRITE, FERRY_WORKLOAD_WRITE_IMM,
                                                 FERRY_WORKLOAD_SEND, FERRY_WORKLOAD_READ,
                                                 FERRY_WORKLOAD_ATOMIC};

    scenario->cluster.hosts = plan->route.same_host ? 1 : 2;
    scenario->cluster.ranks_per_host = plan->route.same_host ? 2 : 1;
    scenario->cluster.role_count = 2;
    scenario->cluster.roles[0] = (uint8_t)plan->route.from;
    scenario->cluster.roles[1] = (uint8_t)plan->route.to;
    scenario->schedule.policy = FERRY_POLICY_IN_ORDER;
    /* Every chance of an oddity is 0. */
    scenario->workload =
        (struct ferry_scenario_workload){.pattern = FERRY_PATTERN_PAIR,
                                         .ops = ops[plan->op],
                                         .window = plan->window,
                                         .scatter = 1,
                                         .late_by_ns = scenario->workload.late_by_ns};
}

static enum ferry_exit run_row(const struct ferry_scenario *scenario,
                               struct ferry_bench_table *table, struct ferry_bench_row *row,
                               struct ferry_error *error)
{
    struct stopwatch watch = {{.event = note}, NULL, scenario->workload.rounds};
    const struct ferry_sim_options options = {.observer = &watch.observer, .brief = true};
    struct ferry_result result = {.seed = 0};
    enum ferry_exit status = FERRY_EXIT_PASS;

    if (ferry_scenario_check(scenario, error) ||
        ferry_scenario_check_memory(scenario, ferry_memory_available(), error))
        return FERRY_EXIT_BAD_INPUT;
    watch.samples_ns = calloc(watch.count, sizeof(*watch.samples_ns));
    if (!watch.samples_ns || ferry_sim_run(scenario, &options, &result)) {
        ferry_fail(error, 0, "the simulator ran out of memory; lower the size or the window");
        status = FERRY_EXIT_BAD_INPUT;
    } else if (!ferry_result_passed(&result)) {
        ferry_fail(error, 0, "%s: %s", ferry_finding_kind_names[result.finding.kind],
                   result.finding.message);
        status = FERRY_EXIT_FINDING;
    } else {
        row->iterations = result.ops.completed;
        row->elapsed_ns = result.busy_ns;
        row->latency = ferry_bench_summarise(watch.samples_ns, watch.count, 1);
        ferry_string_copy(table->fabric, sizeof(table->fabric), result.fabric);
        ferry_string_copy(table->device, sizeof(table->device), result.device);
        if (table->plan.route.from != FERRY_ROLE_HOST || table->plan.route.to != FERRY_ROLE_HOST)
            ferry_string_copy(table->bus, sizeof(table->bus), result.bus);
    }
    free(watch.samples_ns);
    ferry_result_free(&result);
    return status;
}

enum ferry_exit ferry_bench_simulate(const struct ferry_config *config,
                                     const struct ferry_device_model *device,
                                     struct ferry_bench_table *table, struct ferry_error *error)
{
    const struct ferry_bench_plan *plan = &table->plan;
    enum ferry_exit status = FERRY_EXIT_PASS;
    struct ferry_scenario scenario;

    ferry_scenario_init(&scenario);
    scenario.proxy = *config;
    scenario.device = *device;
    describe(plan, &scenario);
    table->simulated = true;
    for (uint32_t i = 0; status == FERRY_EXIT_PASS && i < plan->size_count; i++) {
        table->rows[i].size = plan->sizes[i];
        scenario.workload.size = (struct ferry_size_range){plan->sizes[i], plan->sizes[i]};
        scenario.workload.rounds = iterations_of(plan, plan->sizes[i]);
        status = run_row(&scenario, table, &table->rows[i], error);
    }
    ferry_sim_release();
    ferry_scenario_free(&scenario);
    return status;
}
