#include "../../check.h"
#include "tools/validate/launcher.h"
#include "tools/validate/report.h"
#include "tools/validate/rounds.h"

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
    const struct ferry_pair_norm norm = ferry_pairs_norm(pairs);

    for (size_t i = 0; i < json_array_size(pairs); i++)
        ferry_pair_judge(json_array_get(pairs, i), &norm, limits);
    json_object_set_new(report, "slow_cards", ferry_pairs_blame(pairs));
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
    assert_contains(ferry_text_string(&text),
                    "slow: node 3 card 0, with 3 of its 3 peers; at worst 100 MB/s, 10.0 us");
    assert_null(strstr(ferry_text_string(&text), "slow: node 1"));
    assert_contains(ferry_text_string(&text), "slow pairs: 6; slow cards: node 3 card 0\n");
    ferry_text_free(&text);
    json_decref(report);
}

static void test_one_slow_pair_blames_no_card(void **state)
{
    json_t *report = report_with(BANDWIDTH, LATENCY_NS, &no_limits);
    json_t *pairs = json_object_get(report, "pairs");
    struct ferry_text text = {0};

    (void)state;
    json_object_set_new(json_array_get(pairs, 0), "slow", json_true());
    json_object_set_new(report, "slow_cards", ferry_pairs_blame(pairs));
    ferry_report_add_slow(report, &text);
    assert_string_equal(ferry_text_string(&text),
                        "  slow: node 0 card 0 to node 1 card 0: 1000 MB/s, 10.0 us\n");
    ferry_text_free(&text);
    json_decref(report);
}

static void test_every_two_nodes_meet_once_and_none_twice_in_a_round(void **state)
{
    (void)state;
    for (uint32_t nodes = 2; nodes <= FERRY_NODES_MAX; nodes += nodes < 34 ? 1 : 111) {
        assert_true(ferry_round_count(nodes) <= nodes);
        for (uint32_t node = 0; node < nodes; node++) {
            uint8_t met[FERRY_NODES_MAX] = {0};

            for (uint32_t round = 0; round < ferry_round_count(nodes); round++) {
                const uint32_t partner = ferry_round_partner(nodes, round, node);

                assert_true(partner < nodes);
                assert_int_equal(ferry_round_partner(nodes, round, partner), node);
                met[partner]++;
            }
            for (uint32_t other = 0; other < nodes; other++)
                assert_int_equal(met[other], other == node ? nodes % 2 : 1);
        }
    }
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
        cmocka_unit_test(test_one_slow_pair_blames_no_card),
        cmocka_unit_test(test_every_two_nodes_meet_once_and_none_twice_in_a_round),
        cmocka_unit_test(test_the_worst_outcome_is_the_verdict),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
