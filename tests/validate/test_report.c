#include "../check.h"
#include "cli/validate/report.h"

enum {
    NODES = 4,
    BANDWIDTH = 1000000000,
    LATENCY_NS = 10000,
};

static const struct ferry_pair_limits no_limits;

/* Node 3's links have the figures given. */
static json_t *report_with(int bandwidth, int latency_ns, const struct ferry_pair_limits *limits)
{
    json_t *report = ferry_report_new("none", NODES);
    json_t *pairs = json_object_get(report, "pairs");

    for (int from = 0; from < NODES; from++) {
        for (int to = 0; to < NODES; to++) {
            const bool odd = from == 3 || to == 3;

            if (from != to)
                json_array_append_new(pairs,
                                      json_pack("{si si si si}", "from", from, "to", to,
                                                "bytes_per_s", odd ? bandwidth : BANDWIDTH,
                                                "latency_ns", odd ? latency_ns : LATENCY_NS));
        }
    }
    ferry_pairs_judge(pairs, limits);
    return report;
}

/* Releases the report. */
static size_t count_flagged(json_t *report, const char *flag)
{
    size_t count = 0;

    for (size_t i = 0; i < ferry_member_size(report, "pairs"); i++)
        count += ferry_member_flag(ferry_member_item(report, "pairs", i), flag);
    json_decref(report);
    return count;
}

static void add_check(json_t *report, const char *verdict)
{
    json_t *check = json_pack("{ss ss}", "name", verdict, "verdict", verdict);

    ferry_report_record(report, "checks", check);
    json_decref(check);
}

static void test_one_bad_node_of_four_is_slow_past_a_factor_of_two(void **state)
{
    (void)state;
    assert_int_equal(count_flagged(report_with(BANDWIDTH / 2, 2 * LATENCY_NS, &no_limits), "slow"),
                     0);
    assert_int_equal(count_flagged(report_with(BANDWIDTH / 3, LATENCY_NS, &no_limits), "slow"), 6);
    assert_int_equal(count_flagged(report_with(BANDWIDTH, 3 * LATENCY_NS, &no_limits), "slow"), 6);
}

static void test_limits_hold_whatever_the_median(void **state)
{
    const struct ferry_pair_limits floor = {BANDWIDTH + 1, 0};
    const struct ferry_pair_limits ceiling = {0, LATENCY_NS};

    (void)state;
    assert_int_equal(count_flagged(report_with(BANDWIDTH, LATENCY_NS, &floor), "past_limit"), 12);
    assert_int_equal(count_flagged(report_with(1, LATENCY_NS + 1, &ceiling), "past_limit"), 6);
}

static void test_slow_pairs_are_named_and_do_not_fail(void **state)
{
    json_t *report = report_with(BANDWIDTH / 10, LATENCY_NS, &no_limits);
    struct ferry_text text = {0};

    (void)state;
    assert_int_equal(ferry_report_conclude(report), FERRY_EXIT_PASS);
    ferry_report_text(report, &text);
    assert_contains(ferry_text_string(&text), "slow: node 1 to node 3: 100 MB/s, 10.0 us");
    assert_contains(ferry_text_string(&text), "slow pairs: 6");
    ferry_text_free(&text);
    json_decref(report);
}

static void test_the_worst_outcome_is_the_verdict(void **state)
{
    json_t *report = ferry_report_new("none", NODES);

    (void)state;
    add_check(report, "pass");
    add_check(report, "skipped");
    assert_int_equal(ferry_report_conclude(report), FERRY_EXIT_PASS);
    json_object_set_new(report, "interrupted", json_true());
    assert_int_equal(ferry_report_conclude(report), FERRY_EXIT_UNAVAILABLE);
    assert_string_equal(ferry_member_text(report, "verdict"), "interrupted");
    add_check(report, "unavailable");
    assert_int_equal(ferry_report_conclude(report), FERRY_EXIT_UNAVAILABLE);
    assert_string_equal(ferry_member_text(report, "verdict"), "unavailable");
    ferry_report_lose_node(report, 2, "lost", "died");
    assert_int_equal(ferry_report_conclude(report), FERRY_EXIT_FINDING);
    assert_string_equal(ferry_member_text(report, "summary"), "node 2 died");
    json_decref(report);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_one_bad_node_of_four_is_slow_past_a_factor_of_two),
        cmocka_unit_test(test_limits_hold_whatever_the_median),
        cmocka_unit_test(test_slow_pairs_are_named_and_do_not_fail),
        cmocka_unit_test(test_the_worst_outcome_is_the_verdict),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
