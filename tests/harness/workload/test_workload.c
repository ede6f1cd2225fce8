/* The workload over the sound core, in the simulator: it must raise no false alarm. */
#include <inttypes.h>

#include "harness/plan.h"
#include "scenario_text.h"
#include "sim/sim.h"

enum {
    SEEDS = 12
};

static const char everything[] =
    "[cluster]\nhosts = 2\nranks_per_host = 2\nrole = mixed\n"
    "[proxy]\npool_size = 2KiB\nsegment_size = 256\n"
    "[workload]\nop = write, write_imm, send, read, atomic, message\nsize = 0..5000\nrounds = 16\n"
    "scatter = 4\nedge_sizes = 30%\nunsignalled = 30%\nfences = 20%\nflushes = 5%\n"
    "overlapping = 50%\nlate_receives = 30%\ncrossed_connects = 40%\nrejected_connects = 40%\n"
    "[faults]\ndelay = 10%\n";

static int open_scenario(void **state)
{
    static struct ferry_scenario scenario;

    parse_scenario(everything, &scenario);
    *state = &scenario;
    return 0;
}

static int close_scenario(void **state)
{
    ferry_scenario_free(*state);
    ferry_sim_release();
    return 0;
}

/* Every operation must be posted. Returns how many failed, over all seeds. */
static uint64_t run_seeds_to(uint64_t last, struct ferry_scenario *scenario)
{
    static struct ferry_plan plan;
    uint64_t failed = 0;

    for (scenario->run.seed = 1; scenario->run.seed <= last; scenario->run.seed++) {
        struct ferry_result result = {0};

        ferry_plan_init(&plan, scenario);
        assert_int_equal(ferry_sim_run(scenario, NULL, &result), 0);
        if (!ferry_result_passed(&result))
            fail_msg("seed %" PRIu64 ": %s", scenario->run.seed, result.finding.message);
        assert_int_equal(result.ops.posted, plan.count);
        assert_int_equal(result.ops.completed + result.ops.failed, plan.count);
        failed += result.ops.failed;
        ferry_result_free(&result);
    }
    return failed;
}

static uint64_t run_seeds(struct ferry_scenario *scenario)
{
    return run_seeds_to(SEEDS, scenario);
}

static void test_every_pattern_completes_every_operation(void **state)
{
    struct ferry_scenario *scenario = *state;

    for (int pattern = 0; pattern <= FERRY_PATTERN_RANDOM; pattern++) {
        scenario->workload.pattern = (enum ferry_pattern)pattern;
        assert_int_equal(run_seeds(scenario), 0);
    }
}

/* Among so many, ranks find their peers through the directory's index. */
static void test_sparse_patterns_among_many_ranks_miss_no_peer(void **state)
{
    struct ferry_scenario *scenario = *state;

    scenario->cluster.hosts = 33;
    scenario->cluster.ranks_per_host = 4;
    scenario->cluster.role = FERRY_CLUSTER_FAR;
    scenario->cluster.jobs = 2;
    scenario->workload.size.most = 100;
    scenario->workload.rounds = 2;
    for (int pattern = FERRY_PATTERN_INCAST; pattern <= FERRY_PATTERN_RANDOM; pattern++) {
        scenario->workload.pattern = (enum ferry_pattern)pattern;
        assert_int_equal(run_seeds_to(1, scenario), 0);
    }
    assert_int_equal(ferry_plan_list(scenario, 1000), 0);
    assert_int_equal(run_seeds_to(1, scenario), 0);
}

static void test_many_links_take_turns_at_a_full_queue(void **state)
{
    struct ferry_scenario *scenario = *state;

    scenario->cluster.ranks_per_host = 12;
    scenario->proxy.message_depth = 1;
    scenario->workload.ops = FERRY_WORKLOAD_MESSAGE;
    scenario->workload.flushes = 0;
    scenario->workload.size.most = 100;
    scenario->workload.rounds = 2;
    assert_int_equal(run_seeds_to(2, scenario), 0);
}

static void test_many_links_wait_for_times_of_their_own(void **state)
{
    struct ferry_scenario *scenario = *state;

    scenario->cluster.ranks_per_host = 12;
    scenario->cluster.role = FERRY_CLUSTER_FAR;
    scenario->workload.size.most = 100;
    scenario->workload.rounds = 4;
    scenario->workload.late_receives = FERRY_CERTAIN;
    scenario->faults.deregistrations = scenario->faults.disconnects = 40;
    assert_true(run_seeds_to(2, scenario) > 0);
}

static void test_two_jobs_share_proxies(void **state)
{
    struct ferry_scenario *scenario = *state;

    scenario->cluster.jobs = 2;
    assert_int_equal(run_seeds(scenario), 0);
}

static void test_eager_completion_is_judged_by_its_weaker_promise(void **state)
{
    struct ferry_scenario *scenario = *state;

    scenario->proxy.eager_completion = true;
    assert_int_equal(run_seeds(scenario), 0);
}

static void test_queues_of_one_do_not_deadlock(void **state)
{
    struct ferry_scenario *scenario = *state;

    scenario->proxy.queue_depth = 1;
    scenario->proxy.message_depth = 1;
    scenario->proxy.unexpected_limit = 0;
    assert_int_equal(run_seeds(scenario), 0);
}

static void test_ranks_reconnect_after_each_deliberate_error(void **state)
{
    struct ferry_scenario *scenario = *state;
    uint32_t *const counts[] = {&scenario->faults.bad_keys, &scenario->faults.short_receives,
                                &scenario->faults.deregistrations, &scenario->faults.disconnects};

    for (size_t i = 0; i < sizeof(counts) / sizeof(counts[0]); i++) {
        *counts[i] = 6;
        assert_true(run_seeds(scenario) > 0);
        *counts[i] = 0;
    }
}

static void test_ranks_attach_again_to_a_restarted_proxy(void **state)
{
    struct ferry_scenario *scenario = *state;

    scenario->workload.ops &= ~(uint32_t)FERRY_WORKLOAD_MESSAGE;
    scenario->faults.proxy_crashes = 1;
    assert_true(run_seeds(scenario) > 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_scenario, close_scenario)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_every_pattern_completes_every_operation),
        TEST(test_sparse_patterns_among_many_ranks_miss_no_peer),
        TEST(test_many_links_take_turns_at_a_full_queue),
        TEST(test_many_links_wait_for_times_of_their_own),
        TEST(test_two_jobs_share_proxies),
        TEST(test_eager_completion_is_judged_by_its_weaker_promise),
        TEST(test_queues_of_one_do_not_deadlock),
        TEST(test_ranks_reconnect_after_each_deliberate_error),
        TEST(test_ranks_attach_again_to_a_restarted_proxy),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
