/* The checkers of what a core holds can fire: closing a proxy goes wrong in one way or another. */
#include "core/proxy/state.h"
#include "runs.h"

/* The linker chooses these names. NOLINTBEGIN(*-reserved-identifier,cert-dcl*,*-naming) */
__typeof__(ferry_core_close) __real_ferry_core_close, __wrap_ferry_core_close;
/* NOLINTEND(*-reserved-identifier,cert-dcl*,*-naming) */

enum {
    BLOCK_SIZE = 48
};

static void (*blunder)(struct ferry_core *core);

void __wrap_ferry_core_close(struct ferry_core *core, struct ferry_leftovers *leftovers)
{
    blunder(core);
    __real_ferry_core_close(core, leftovers);
}

static void expect_finding(void (*how)(struct ferry_core *core), const char *checker,
                           const char *words)
{
    LOAD(NULL, "workload.pattern=pair");
    blunder = how;
    run_once(NULL);
    assert_string_equal(result.finding.checker, checker);
    assert_contains(result.finding.message, words);
}

static void keep_a_block(struct ferry_core *core)
{
    assert_non_null(ferry_allocate_array(core->allocator, BLOCK_SIZE, 1));
}

static void test_a_block_that_outlives_the_close_is_a_leak(void **state)
{
    (void)state;
    expect_finding(keep_a_block, "heap", "48 bytes");
}

static void keep_a_credit(struct ferry_core *core)
{
    core->transport.receives_reserved++;
}

static void test_a_credit_that_outlives_its_rank_is_a_leak(void **state)
{
    (void)state;
    expect_finding(keep_a_credit, "leftovers", "1 receives");
}

static void free_twice(struct ferry_core *core)
{
    uint8_t *block = ferry_allocate_array(core->allocator, BLOCK_SIZE, 1);

    ferry_release_array(core->allocator, block, BLOCK_SIZE, 1);
    ferry_release_array(core->allocator, block, BLOCK_SIZE, 1);
}

static void free_half(struct ferry_core *core)
{
    ferry_release_array(core->allocator, ferry_allocate_array(core->allocator, BLOCK_SIZE, 1),
                        BLOCK_SIZE / 2, 1);
}

static void test_freeing_twice_or_with_another_size_is_a_crash(void **state)
{
    (void)state;
    expect_finding(free_twice, "bad free", "freed before");
    expect_finding(free_half, "bad free", "another size");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SIM_TEST(test_a_block_that_outlives_the_close_is_a_leak),
        SIM_TEST(test_a_credit_that_outlives_its_rank_is_a_leak),
        SIM_TEST(test_freeing_twice_or_with_another_size_is_a_crash),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
