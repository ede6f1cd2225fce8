/* The sound core gives nothing to shrink, so these runners stand in for broken ones. ci/mutants
 * shrinks the findings of real ones. */
#include <stdlib.h>

#include "../../check.h"
#include "harness/plan.h"
#include "harness/scenario_file.h"
#include "os/clock.h"
#include "tools/run/finding.h"
#include "tools/shrink/edits.h"
#include "tools/shrink/shrink.h"

static void parse(const char *ini, struct ferry_scenario *scenario)
{
    struct ferry_text text = {0};
    struct ferry_error error;

    ferry_text_add(&text, ini);
    if (ferry_scenario_parse("test", &text, NULL, scenario, &error))
        fail_msg("%s", error.message);
    ferry_text_free(&text);
}

static bool has_large_read(const struct ferry_scenario *scenario)
{
    static struct ferry_plan plan;
    struct ferry_operation operation;

    ferry_plan_init(&plan, scenario);
    for (uint64_t i = 0; i < plan.count; i++) {
        ferry_plan_operation(&plan, i, &operation);
        if (operation.op == FERRY_OP_READ && operation.size > 128)
            return true;
    }
    return false;
}

/* Fails if a large read meets a ring of three entries and a late wake-up of proxy 0. */
static int run_faulty(const struct ferry_runner *runner, const struct ferry_scenario *scenario,
                      const struct ferry_sim_options *options, struct ferry_result *result,
                      struct ferry_error *error)
{
    static const struct ferry_departure drawn[] = {
        {"late.wake.proxy0.1", 700}, {"late.wake.proxy0.7", 4321}, {"lost.datagram.proxy0.2", 1}};
    const bool listed = scenario->schedule.policy == FERRY_POLICY_LISTED;
    const struct ferry_departure *order = listed ? scenario->order : drawn;
    bool late = false;

    (void)runner;
    (void)error;
    for (uint32_t i = 0; i < (listed ? scenario->order_count : 3); i++) {
        if (options->observer)
            options->observer->departure(options->observer, order[i].name, order[i].number);
        late |= strcmp(order[i].name, drawn[1].name) == 0 && order[i].number > 4100;
    }
    if (late && scenario->proxy.ring_entries == 3 && has_large_read(scenario))
        ferry_finding_report(&result->finding, FERRY_FINDING_STALL, "stand-in", "It stalled.");
    return 0;
}

static int run_crashing(const struct ferry_runner *runner, const struct ferry_scenario *scenario,
                        const struct ferry_sim_options *options, struct ferry_result *result,
                        struct ferry_error *error)
{
    run_faulty(runner, scenario, options, result, error);
    if (!ferry_result_passed(result))
        abort();
    return 0;
}

static const char large[] = "[cluster]\nhosts = 4\nranks_per_host = 2\nrole = mixed\n"
                            "[proxy]\nring_entries = 3\nmax_reads = 1\n"
                            "[workload]\nop = write, read, send\nsize = 0..999\nrounds = 20\n"
                            "[faults]\npost_fail = 5%\n";

static void shrink_large(const struct ferry_runner *runner, enum ferry_finding_kind kind)
{
    const struct ferry_shrink_options options = {.runner = runner, .time_ns = 100 * FERRY_SECOND};
    struct ferry_shrink_outcome outcome;
    struct ferry_scenario scenario;

    parse(large, &scenario);
    assert_int_equal(ferry_shrink(&scenario, &options, &outcome, NULL), 0);
    assert_true(outcome.repeated && outcome.complete);
    assert_int_equal(scenario.finding.kind, kind);
    assert_int_equal(scenario.operation_count, 1);
    assert_int_equal(scenario.operations[0].op, FERRY_OP_READ);
    assert_int_equal(scenario.operations[0].size, 129);
    assert_int_equal(ferry_scenario_role_of(&scenario, scenario.operations[0].to), FERRY_ROLE_FAR);
    assert_int_equal(scenario.order_count, 1);
    assert_int_equal(scenario.order[0].number, 5000);
    assert_int_equal(scenario.faults.post_fail, 0);
    assert_int_equal(scenario.proxy.ring_entries, 3);
    assert_int_equal(scenario.proxy.max_reads, ferry_config_default.max_reads);
    ferry_text_free(&outcome.explanation);
    ferry_scenario_free(&scenario);
}

static void test_only_what_matters_is_left(void **state)
{
    const struct ferry_runner runner = {run_faulty, false, "sim", ""};

    (void)state;
    shrink_large(&runner, FERRY_FINDING_STALL);
}

static void test_a_run_that_kills_its_process_shrinks_too(void **state)
{
    const struct ferry_runner runner = {run_crashing, false, "sim", ""};

    (void)state;
    shrink_large(&runner, FERRY_FINDING_CRASH);
}

static void test_a_finding_of_another_kind_is_not_a_repeat(void **state)
{
    const struct ferry_runner runner = {run_faulty, false, "sim", ""};
    const struct ferry_shrink_options options = {.runner = &runner, .time_ns = FERRY_SECOND};
    struct ferry_shrink_outcome outcome;
    struct ferry_scenario scenario;

    (void)state;
    parse(large, &scenario);
    scenario.finding.kind = FERRY_FINDING_LEAK;
    assert_int_equal(ferry_shrink(&scenario, &options, &outcome, NULL), 0);
    assert_false(outcome.repeated);
    assert_false(scenario.listed);
    ferry_scenario_free(&scenario);
}

/* Beside that fault, any list trips the same checker for another reason. */
static int run_with_decoy(const struct ferry_runner *runner, const struct ferry_scenario *scenario,
                          const struct ferry_sim_options *options, struct ferry_result *result,
                          struct ferry_error *error)
{
    run_faulty(runner, scenario, options, result, error);
    if (scenario->listed)
        ferry_finding_report(&result->finding, FERRY_FINDING_STALL, "stand-in", "It hung.");
    return 0;
}

static void test_another_cause_with_the_same_checker_is_not_taken(void **state)
{
    const struct ferry_runner runner = {run_with_decoy, false, "sim", ""};

    (void)state;
    shrink_large(&runner, FERRY_FINDING_STALL);
}

static int run_deep(const struct ferry_runner *runner, const struct ferry_scenario *scenario,
                    const struct ferry_sim_options *options, struct ferry_result *result,
                    struct ferry_error *error)
{
    (void)runner;
    (void)options;
    (void)error;
    if (ferry_finding_operations(scenario) > 1023 && scenario->proxy.ring_entries == 3)
        ferry_finding_report(&result->finding, FERRY_FINDING_STALL, "stand-in", "It stalled.");
    return 0;
}

static void test_a_fault_of_a_thousand_operations_ends_as_a_pattern(void **state)
{
    const struct ferry_runner runner = {run_deep, false, "sim", ""};
    const struct ferry_shrink_options options = {.runner = &runner, .time_ns = 2 * FERRY_SECOND};

    (void)state;
    for (int listed = 0; listed < 2; listed++) {
        struct ferry_shrink_outcome outcome;
        struct ferry_scenario scenario;

        parse(large, &scenario);
        assert_int_equal(listed ? ferry_plan_list(&scenario, UINT32_MAX) : 0, 0);
        assert_int_equal(ferry_shrink(&scenario, &options, &outcome, NULL), 0);
        assert_true(outcome.repeated);
        assert_false(scenario.listed);
        assert_int_equal(scenario.workload.ops, FERRY_WORKLOAD_WRITE);
        assert_int_equal(scenario.faults.post_fail, 0);
        assert_in_range(ferry_finding_operations(&scenario), 1024, 1200);
        ferry_text_free(&outcome.explanation);
        ferry_scenario_free(&scenario);
    }
}

static void test_dropping_idle_ranks_renames_all_that_mentions_the_rest(void **state)
{
    struct ferry_scenario scenario;

    (void)state;
    parse("[cluster]\nhosts = 3\nranks_per_host = 2\nroles = far, far, far, near, far, host\n"
          "[host 0]\nmax_reads = 2\n[host 2]\nmax_reads = 3\n"
          "[operations]\n3 = write from=5 to=3 size=1\n"
          "[order]\nlate.request.r5-r3.5 = 1\nlate.wake.proxy0.1 = 1\nlate.read.op3.2 = 1\n"
          "crash.proxy2.op3 = 1\nlate.event.rank3.5 = 1\n",
          &scenario);
    assert_int_equal(ferry_edit_ranks(&scenario, 1 + 6 * 6), FERRY_EDIT_MADE);
    assert_int_equal(ferry_scenario_ranks(&scenario), 2);
    assert_int_equal(scenario.operations[0].from, 1);
    assert_int_equal(ferry_scenario_role_of(&scenario, 0), FERRY_ROLE_NEAR);
    assert_int_equal(ferry_scenario_role_of(&scenario, 1), FERRY_ROLE_HOST);
    assert_int_equal(scenario.override_count, 1);
    assert_int_equal(ferry_scenario_config(&scenario, 1)->max_reads, 3);
    assert_int_equal(scenario.order_count, 4);
    assert_string_equal(scenario.order[0].name, "late.request.r1-r0.5");
    assert_string_equal(scenario.order[1].name, "late.read.op3.2");
    assert_string_equal(scenario.order[2].name, "crash.proxy1.op3");
    assert_string_equal(scenario.order[3].name, "late.event.rank0.5");
    ferry_scenario_free(&scenario);
}

static void test_cards_that_do_not_matter_are_dropped(void **state)
{
    struct ferry_scenario scenario;

    (void)state;
    parse("[cluster]\nranks_per_host = 2\ncards_per_host = 2\n"
          "[operations]\n1 = flush from=0 to=3\n2 = flush from=1 to=2\n",
          &scenario);
    assert_int_equal(ferry_edit_ranks(&scenario, 2 + 4 * 4), FERRY_EDIT_MADE);
    assert_int_equal(scenario.cluster.cards_per_host, 1);
    assert_int_equal(ferry_edit_ranks(&scenario, 2 + 4 * 4), FERRY_EDIT_SKIPPED);
    ferry_scenario_free(&scenario);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_what_matters_is_left),
        cmocka_unit_test(test_a_run_that_kills_its_process_shrinks_too),
        cmocka_unit_test(test_a_finding_of_another_kind_is_not_a_repeat),
        cmocka_unit_test(test_another_cause_with_the_same_checker_is_not_taken),
        cmocka_unit_test(test_a_fault_of_a_thousand_operations_ends_as_a_pattern),
        cmocka_unit_test(test_dropping_idle_ranks_renames_all_that_mentions_the_rest),
        cmocka_unit_test(test_cards_that_do_not_matter_are_dropped),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
