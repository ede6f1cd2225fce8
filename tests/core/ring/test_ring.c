#include "../../check.h"
#include "os/memory.h"
#include "search.h"

static void prove(struct ring_rule rule)
{
    const struct ring_outcome outcome = ring_search(&rule);

    assert_int_equal(outcome.faults, 0);
    assert_true(outcome.states > rule.size);
}

static void test_the_pool_is_sound_for_every_length(void **state)
{
    static const uint32_t sizes[] = {1, 63, 64, 65, 100, 128, 129};

    (void)state;
    for (size_t i = 0; i < FERRY_COUNT_OF(sizes); i++) {
        struct ring_rule rule = ring_real_rule(sizes[i], 4);
        rule.every_length = true;
        prove(rule);
    }
}

static void test_larger_pools_are_sound_for_lengths_at_the_edges(void **state)
{
    (void)state;
    prove(ring_real_rule(256, 8));
    prove(ring_real_rule(300, 8));
    prove(ring_real_rule(384, 4));
    prove(ring_real_rule(512, 2));
}

static void test_counters_may_wrap_at_any_byte(void **state)
{
    static const uint32_t sizes[] = {150, 192};

    (void)state;
    for (size_t i = 0; i < FERRY_COUNT_OF(sizes); i++) {
        struct ring_rule rule = ring_real_rule(sizes[i], 4);
        rule.every_wrap = true;
        prove(rule);
    }
}

static void test_the_search_finds_p1_to_p4_in_mpxyd(void **state)
{
    const struct ring_rule rule = ring_mpxyd_rule(512, 4, false);

    (void)state;
    assert_int_equal(ring_search(&rule).faults, RING_OVERLAP | RING_OUTSIDE |
                                                    RING_ALIGNED_PAST_TAIL | RING_WRAPPED_ON_TAIL |
                                                    RING_WRAPPED_TWICE | RING_EMPTY_REFUSES);
}

static void test_the_search_finds_only_p4_after_the_patch(void **state)
{
    const struct ring_rule rule = ring_mpxyd_rule(512, 4, true);

    (void)state;
    assert_int_equal(ring_search(&rule).faults, RING_EMPTY_REFUSES);
}

static uint32_t play_p1(struct ring_rule rule)
{
    struct ring_state pool = {0};
    uint32_t faults = ring_take(&rule, &pool, 214);

    faults |= ring_take(&rule, &pool, 128);
    faults |= ring_take(&rule, &pool, 64);
    faults |= ring_release(&rule, &pool, 0);
    faults |= ring_take(&rule, &pool, 140);
    assert_int_equal(faults, 0);
    return ring_take(&rule, &pool, 64);
}

static void test_the_known_way_to_p1_breaks_only_the_old_rule(void **state)
{
    (void)state;
    assert_int_equal(play_p1(ring_mpxyd_rule(512, 8, false)),
                     RING_OVERLAP | RING_ALIGNED_PAST_TAIL);
    assert_int_equal(play_p1(ring_mpxyd_rule(512, 8, true)), 0);
    assert_int_equal(play_p1(ring_real_rule(512, 8)), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_pool_is_sound_for_every_length),
        cmocka_unit_test(test_larger_pools_are_sound_for_lengths_at_the_edges),
        cmocka_unit_test(test_counters_may_wrap_at_any_byte),
        cmocka_unit_test(test_the_search_finds_p1_to_p4_in_mpxyd),
        cmocka_unit_test(test_the_search_finds_only_p4_after_the_patch),
        cmocka_unit_test(test_the_known_way_to_p1_breaks_only_the_old_rule),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
