/* Built by clang, with this file alone instrumented as FERRY_STEERING does the core. */
#include "../../check.h"
#include "tools/fuzz/coverage.h"

#define PLAIN __attribute__((no_sanitize("coverage")))

static volatile uint32_t passes;

static __attribute__((noinline)) void guard(uint32_t depth)
{
    if (depth > 1023)
        passes++;
}

static PLAIN struct ferry_coverage run(struct ferry_comparisons *comparisons, uint32_t depth)
{
    ferry_coverage_begin(comparisons);
    guard(depth);
    return ferry_coverage_read();
}

static PLAIN uint64_t edges_of(uint32_t depth)
{
    const struct ferry_coverage coverage = run(NULL, depth);
    uint64_t edges = 0;

    assert_in_range(coverage.edge_count, 2, 64);
    for (uint32_t i = 0; i < coverage.edge_count; i++)
        edges |= (uint64_t)(coverage.edges[i] != 0) << i;
    return edges;
}

static PLAIN void test_another_branch_is_another_edge(void **state)
{
    (void)state;
    assert_int_equal(edges_of(1), edges_of(1023));
    assert_int_not_equal(edges_of(1023), edges_of(1024));
}

static PLAIN void test_coming_nearer_to_a_bound_is_new_once(void **state)
{
    static struct ferry_comparisons comparisons;

    (void)state;
    assert_int_equal(run(&comparisons, 1).new_comparisons, 1);
    assert_int_equal(run(&comparisons, 2).new_comparisons, 0);
    assert_int_equal(run(&comparisons, 1000).new_comparisons, 1);
    assert_int_equal(run(&comparisons, 1022).new_comparisons, 1);
    assert_int_equal(run(&comparisons, 1022).new_comparisons, 0);
}

PLAIN int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_another_branch_is_another_edge),
        cmocka_unit_test(test_coming_nearer_to_a_bound_is_new_once),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
