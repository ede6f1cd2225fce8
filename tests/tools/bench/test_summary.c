#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "harness/bench/bench.h"

static void test_percentiles_are_samples_by_rank(void **state)
{
    uint64_t samples[2000];

    (void)state;
    for (uint64_t i = 0; i < 2000; i++)
        samples[i] = 2 * (1 + i * 7 % 2000);
    const struct ferry_bench_latency latency = ferry_bench_summarise(samples, 2000, 0.5);
    assert_float_equal(latency.min_ns, 1, 0);
    assert_float_equal(latency.median_ns, 1000, 0);
    assert_float_equal(latency.mean_ns, 1000.5, 0);
    assert_float_equal(latency.p99_ns, 1980, 0);
    assert_float_equal(latency.p999_ns, 1998, 0);
    assert_float_equal(latency.max_ns, 2000, 0);
}

static void test_one_sample_is_every_percentile(void **state)
{
    uint64_t sample = 7;

    (void)state;
    const struct ferry_bench_latency latency = ferry_bench_summarise(&sample, 1, 1);
    assert_float_equal(latency.median_ns, 7, 0);
    assert_float_equal(latency.p999_ns, 7, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_percentiles_are_samples_by_rank),
        cmocka_unit_test(test_one_sample_is_every_percentile),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
