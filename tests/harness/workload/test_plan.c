#include <errno.h>

#include "harness/plan.h"
#include "scenario_text.h"

static const char varied[] = "[cluster]\nhosts = 2\nranks_per_host = 3\n"
                             "[workload]\nop = write, write_imm, send, read, atomic, message\n"
                             "size = 0..900\nrounds = 12\nscatter = 4\nedge_sizes = 30%\n"
                             "unsignalled = 30%\nfences = 30%\nflushes = 10%\noverlapping = 30%\n"
                             "late_receives = 30%\n"
                             "[faults]\nbad_keys = 2\nshort_receives = 3\nderegistrations = 4\n"
                             "disconnects = 5\n";

static struct ferry_plan plan;
static struct ferry_plan other;

static void assert_same(const struct ferry_operation *left, const struct ferry_operation *right)
{
    assert_memory_equal(left, right, offsetof(struct ferry_operation, overlapping) + sizeof(bool));
    assert_int_equal(left->unsignalled, right->unsignalled);
    assert_int_equal(left->late_receive, right->late_receive);
}

static uint64_t walk_every_pair(void)
{
    uint64_t count = 0;

    for (uint32_t pair = 0; pair < plan.ranks * plan.ranks; pair++) {
        struct ferry_plan_cursor cursor;
        struct ferry_operation walked;
        struct ferry_operation numbered;

        ferry_plan_start(&plan, pair / plan.ranks, pair % plan.ranks, &cursor);
        for (; ferry_plan_next(&plan, &cursor, &walked); count++) {
            ferry_plan_operation(&plan, walked.id, &numbered);
            assert_same(&walked, &numbered);
            assert_int_equal(walked.from % plan.jobs, walked.to % plan.jobs);
        }
    }
    return count;
}

static void test_patterns_have_the_operations_that_they_promise(void **state)
{
    /* In one round of six ranks: as one job, and as four, of which two have a single rank. */
    static const uint64_t counts[][2] = {
        [FERRY_PATTERN_ALLTOALL] = {30, 4}, [FERRY_PATTERN_INCAST] = {5, 2},
        [FERRY_PATTERN_RING] = {6, 4},      [FERRY_PATTERN_PAIR] = {1, 2},
        [FERRY_PATTERN_PINGPONG] = {2, 4},  [FERRY_PATTERN_RANDOM] = {6, 4},
    };
    struct ferry_scenario scenario;

    (void)state;
    parse_scenario(varied, &scenario);
    for (size_t i = 0; i < sizeof(counts) / sizeof(counts[0][0]); i++) {
        scenario.workload.pattern = (enum ferry_pattern)(i / 2);
        scenario.cluster.jobs = i % 2 ? 4 : 1;
        ferry_plan_init(&plan, &scenario);
        assert_int_equal(plan.count, counts[i / 2][i % 2] * scenario.workload.rounds);
        assert_int_equal(walk_every_pair(), plan.count);
    }
    ferry_scenario_free(&scenario);
}

static void test_counted_errors_go_to_as_many_operations(void **state)
{
    uint32_t faults[FERRY_OPERATION_DISCONNECT + 1] = {0};
    struct ferry_scenario scenario;
    struct ferry_operation operation;

    (void)state;
    parse_scenario(varied, &scenario);
    ferry_plan_init(&plan, &scenario);
    for (uint64_t index = 0; index < plan.count; index++) {
        ferry_plan_operation(&plan, index, &operation);
        faults[operation.fault]++;
        assert_in_range(operation.size, 0, 900);
    }
    assert_int_equal(faults[FERRY_OPERATION_BAD_KEY], 2);
    assert_int_equal(faults[FERRY_OPERATION_SHORT_RECEIVE], 3);
    assert_int_equal(faults[FERRY_OPERATION_DEREGISTER], 4);
    assert_int_equal(faults[FERRY_OPERATION_DISCONNECT], 5);
    ferry_scenario_free(&scenario);
}

static void test_listing_and_removing_leave_other_operations_alone(void **state)
{
    struct ferry_scenario pattern;
    struct ferry_scenario list;
    struct ferry_operation expected;
    struct ferry_operation listed;

    (void)state;
    parse_scenario(varied, &pattern);
    parse_scenario(varied, &list);
    assert_int_equal(ferry_plan_list(&list, 10), -E2BIG);
    assert_int_equal(ferry_plan_list(&list, 1000), 0);
    list.operations[7] = list.operations[--list.operation_count];
    list.workload.fences = list.workload.unsignalled = list.workload.unaligned = 0;
    list.workload.scatter = 1;
    ferry_plan_init(&plan, &pattern);
    ferry_plan_init(&other, &list);
    assert_int_equal(other.count, plan.count - 1);
    for (uint64_t index = 0; index < other.count; index++) {
        ferry_plan_operation(&other, index, &listed);
        ferry_plan_operation(&plan, listed.id, &expected);
        assert_same(&listed, &expected);
    }
    ferry_scenario_free(&pattern);
    ferry_scenario_free(&list);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_patterns_have_the_operations_that_they_promise),
        cmocka_unit_test(test_counted_errors_go_to_as_many_operations),
        cmocka_unit_test(test_listing_and_removing_leave_other_operations_alone),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
