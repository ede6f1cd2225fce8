/* Real processes on libfabric's tcp provider. Hooks in those processes make things go wrong. */
#include <signal.h>
#include <unistd.h>

#include "../workload/scenario_text.h"
#include "harness/launch/launch.h"
#include "harness/plan.h"
#include "os/clock.h"
#include "os/memory.h"

struct fixture {
    struct ferry_settings settings;
    struct ferry_scenario scenario;
    struct ferry_launch_options options;
    struct ferry_actor_hooks hooks;
    struct ferry_text faults;
    struct ferry_result result;
};

static struct fixture fixture;
static struct ferry_bus_ops bus_ops;
static const struct ferry_bus_ops *sound_bus_ops;

static int set_up(void **state)
{
    (void)state;
    memset(&fixture, 0, sizeof(fixture));
    ferry_settings_init(&fixture.settings);
    fixture.settings.fabric = FERRY_USE_OFI;
    fixture.options.hooks = &fixture.hooks;
    fixture.options.conduct.faults = &fixture.faults;
    parse_scenario("[cluster]\nhosts = 2\nranks_per_host = 2\n"
                   "[proxy]\npool_size = 8KiB\nsegment_size = 1KiB\nkeepalive = 100ms\n"
                   "[workload]\nop = write\nsize = 300..3000\nrounds = 40\n",
                   &fixture.scenario);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    ferry_text_free(&fixture.faults);
    ferry_result_free(&fixture.result);
    ferry_scenario_free(&fixture.scenario);
    return 0;
}

static void launch_expecting(enum ferry_finding_kind kind)
{
    struct ferry_error error;

    if (ferry_launch(&fixture.settings, &fixture.scenario, &fixture.options, &fixture.result,
                     &error))
        fail_msg("%s", error.message);
    if (fixture.result.finding.kind != kind)
        fail_msg("found %s: %s\n%s", ferry_finding_kind_names[fixture.result.finding.kind],
                 fixture.result.finding.message, ferry_text_string(&fixture.result.explanation));
}

static void use_everything(void)
{
    struct ferry_scenario_workload *workload = &fixture.scenario.workload;

    fixture.scenario.cluster.role = FERRY_CLUSTER_MIXED;
    workload->ops = 2 * FERRY_WORKLOAD_MESSAGE - 1;
    workload->scatter = 4;
    workload->overlapping = workload->unsignalled = workload->fences = FERRY_CERTAIN / 4;
    workload->late_receives = workload->crossed_connects = FERRY_CERTAIN / 4;
    workload->rejected_connects = FERRY_CERTAIN / 4;
}

static void test_rank_program_runs_a_list_with_deliberate_errors(void **state)
{
    static char program[] = FERRY_RANK;
    static char *const command[] = {program, NULL};
    struct ferry_faults *faults = &fixture.scenario.faults;

    (void)state;
    use_everything();
    faults->bad_keys = faults->short_receives = faults->deregistrations = faults->disconnects = 3;
    assert_int_equal(ferry_plan_list(&fixture.scenario, 1000), 0);
    fixture.options.rank_command = command;
    launch_expecting(FERRY_FINDING_NONE);
    assert_int_equal(fixture.result.ops.posted, 480);
    assert_true(fixture.result.ops.failed >= 3);
}

static void test_chances_and_stops_fail_no_operation(void **state)
{
    struct ferry_faults *faults = &fixture.scenario.faults;

    (void)state;
    use_everything();
    faults->delay = faults->post_fail = FERRY_CERTAIN / 10;
    faults->datagram_loss = faults->datagram_duplicate = FERRY_CERTAIN / 10;
    faults->rank_stops = 2;
    launch_expecting(FERRY_FINDING_NONE);
    assert_int_equal(fixture.result.ops.completed, 480);
    assert_contains(ferry_text_string(&fixture.faults), "was stopped for a while");
}

static void test_every_operation_is_posted_despite_a_crashed_proxy_and_broken_links(void **state)
{
    (void)state;
    fixture.scenario.workload.rounds = 200;
    fixture.scenario.faults.proxy_crashes = 1;
    fixture.scenario.faults.link_breaks = 2;
    launch_expecting(FERRY_FINDING_NONE);
    assert_int_equal(fixture.result.ops.posted, 2400);
    assert_true(fixture.result.ops.failed > 0);
    assert_contains(ferry_text_string(&fixture.faults), "was killed, and started again");
    assert_contains(ferry_text_string(&fixture.faults), "broke a link");
}

static void test_others_finish_when_ranks_die_or_stop_for_good(void **state)
{
    (void)state;
    fixture.scenario.workload.rounds = 200;
    fixture.scenario.faults.rank_crashes = 1;
    fixture.scenario.faults.rank_hangs = 1;
    launch_expecting(FERRY_FINDING_NONE);
    assert_in_range(fixture.result.ops.completed, 400, 2399);
    assert_contains(ferry_text_string(&fixture.faults), "was killed");
    assert_contains(ferry_text_string(&fixture.faults), "was stopped for good");
}

/* Puts `bus_ops` in place of the bus of proxy 1. */
static bool takes_over_bus(struct ferry_actor actor, struct ferry_layer_devices *devices)
{
    if (!actor.proxy || actor.number != 1)
        return false;
    sound_bus_ops = devices->bus->ops;
    bus_ops = *sound_bus_ops;
    devices->bus->ops = &bus_ops;
    return true;
}

static uint64_t never_fenced(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint)
{
    (void)bus;
    (void)endpoint;
    return 0;
}

static void jam_fences(struct ferry_actor_hooks *hooks, struct ferry_actor actor,
                       struct ferry_layer_devices *devices)
{
    (void)hooks;
    if (takes_over_bus(actor, devices))
        bus_ops.fenced = never_fenced;
}

static void test_hang_is_a_stall_with_each_proxys_state(void **state)
{
    (void)state;
    fixture.hooks.wrap = jam_fences;
    fixture.options.conduct.patience_ns = FERRY_SECOND;
    launch_expecting(FERRY_FINDING_STALL);
    const char *explanation = ferry_text_string(&fixture.result.explanation);

    assert_contains(explanation, "proxy 0");
    assert_contains(explanation, "proxy 1");
    assert_contains(explanation, "that have not completed");
}

/* Gives the out pool and the in pool the same memory. The process ends before it frees them. */
static void *allocate_one_pool(struct ferry_allocator *allocator, size_t size,
                               enum ferry_allocation kind)
{
    static void *pool;

    if (kind != FERRY_ALLOCATE_POOL)
        return ferry_system_allocator.allocate(allocator, size, kind);
    if (!pool)
        pool = ferry_system_allocator.allocate(allocator, size, kind);
    return pool;
}

static void alias_pools(struct ferry_actor_hooks *hooks, struct ferry_actor actor,
                        struct ferry_layer_devices *devices)
{
    static struct ferry_allocator allocator;

    (void)hooks;
    allocator = (struct ferry_allocator){allocate_one_pool, ferry_system_allocator.release};
    if (actor.proxy && actor.number == 1)
        devices->allocator = &allocator;
}

static void test_two_transfers_on_one_byte_are_an_overlap(void **state)
{
    (void)state;
    fixture.hooks.wrap = alias_pools;
    launch_expecting(FERRY_FINDING_OVERLAP);
    assert_contains(fixture.result.finding.message, "proxy 1");
}

static int dma_beside(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint,
                      enum ferry_bus_direction direction, uint64_t local_offset,
                      uint64_t peer_offset, uint32_t length)
{
    return sound_bus_ops->dma(bus, endpoint, direction, local_offset, peer_offset + 1, length);
}

static void misplace_bytes(struct ferry_actor_hooks *hooks, struct ferry_actor actor,
                           struct ferry_layer_devices *devices)
{
    (void)hooks;
    if (takes_over_bus(actor, devices))
        bus_ops.dma = dma_beside;
}

static void test_wrong_bytes_of_a_plain_write_are_corruption(void **state)
{
    (void)state;
    fixture.hooks.wrap = misplace_bytes;
    launch_expecting(FERRY_FINDING_CORRUPTION);
}

static void kill_rank(struct ferry_actor_hooks *hooks, struct ferry_actor actor,
                      struct ferry_layer_devices *devices)
{
    (void)hooks;
    (void)devices;
    if (!actor.proxy && actor.number == 2)
        (void)raise(SIGKILL);
}

static void test_death_that_no_fault_ordered_is_a_crash(void **state)
{
    (void)state;
    fixture.hooks.wrap = kill_rank;
    launch_expecting(FERRY_FINDING_CRASH);
    assert_contains(fixture.result.finding.message, "rank 2 died of signal 9");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_rank_program_runs_a_list_with_deliberate_errors),
        TEST(test_chances_and_stops_fail_no_operation),
        TEST(test_every_operation_is_posted_despite_a_crashed_proxy_and_broken_links),
        TEST(test_others_finish_when_ranks_die_or_stop_for_good),
        TEST(test_hang_is_a_stall_with_each_proxys_state),
        TEST(test_two_transfers_on_one_byte_are_an_overlap),
        TEST(test_wrong_bytes_of_a_plain_write_are_corruption),
        TEST(test_death_that_no_fault_ordered_is_a_crash),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
