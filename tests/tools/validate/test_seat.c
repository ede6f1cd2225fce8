#include <errno.h>
#include <stdlib.h>

#include "../../check.h"
#include "tools/validate/launcher.h"

static struct ferry_seat seat;
static struct ferry_error error;

/* As a batch script has it. */
static int enter_slurm_job(void **state)
{
    (void)state;
    return clearenv() || setenv("SLURM_JOB_ID", "7", 1) || setenv("SLURM_PROCID", "2", 1) ||
           setenv("SLURM_NTASKS", "3", 1);
}

static void expect_seat(const char *given, uint32_t node, uint32_t size, enum ferry_spread spread)
{
    assert_int_equal(ferry_seat_find(given, &seat, &error), 0);
    assert_int_equal(seat.node, node);
    assert_int_equal(seat.size, size);
    assert_int_equal(seat.spread, spread);
}

static void test_a_batch_script_or_an_interactive_shell_is_alone(void **state)
{
    (void)state;
    expect_seat(NULL, 0, 1, FERRY_SPREAD_ONE_MACHINE);
    setenv("SLURM_STEP_ID", "4294967290", 1);
    expect_seat(NULL, 0, 1, FERRY_SPREAD_ONE_MACHINE);
}

static void test_the_innermost_launcher_counts(void **state)
{
    (void)state;
    setenv("SLURM_STEP_ID", "0", 1);
    setenv("SLURM_STEP_NUM_NODES", "3", 1);
    expect_seat(NULL, 2, 3, FERRY_SPREAD_MANY_MACHINES);
    assert_string_equal(seat.job, "7-0");
    setenv("OMPI_COMM_WORLD_RANK", "5", 1);
    setenv("OMPI_COMM_WORLD_SIZE", "6", 1);
    setenv("OMPI_COMM_WORLD_LOCAL_SIZE", "6", 1);
    setenv("PMIX_NAMESPACE", "../a", 1);
    expect_seat(NULL, 5, 6, FERRY_SPREAD_ONE_MACHINE);
    assert_string_equal(seat.job, "---a-0");
    expect_seat("1/2", 1, 2, FERRY_SPREAD_UNKNOWN);
}

static void test_a_rank_that_makes_no_sense_is_refused(void **state)
{
    (void)state;
    setenv("PMI_RANK", "1", 1);
    assert_int_equal(ferry_seat_find(NULL, &seat, &error), -EINVAL);
    assert_contains(error.message, "PMI_SIZE");
    setenv("PMI_SIZE", "257", 1);
    assert_int_equal(ferry_seat_find(NULL, &seat, &error), -EINVAL);
    assert_contains(error.message, "256 nodes at most");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_a_batch_script_or_an_interactive_shell_is_alone,
                               enter_slurm_job),
        cmocka_unit_test_setup(test_the_innermost_launcher_counts, enter_slurm_job),
        cmocka_unit_test_setup(test_a_rank_that_makes_no_sense_is_refused, enter_slurm_job),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
