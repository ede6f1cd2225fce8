/* What ferryd says, and how it ends, when it or its adapter goes wrong (sabotage.c). */
#include "host.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>

static struct host host;
static struct rank ranks[2];

static void write_under(const char *sabotage)
{
    setenv("SABOTAGE", sabotage, 1);
    host_start(&host, "log_level=info");
    ranks[0] = rank_open(&host, 1);
    ranks[1] = rank_open(&host, 1);
    ranks_connect(&ranks[0], &ranks[1]);
    rank_post(&ranks[0], FERRY_OP_WRITE, &ranks[1].key, 0, MEMORY_SIZE);
}

/* Returns ferryd's wait status. */
static int await_end(void)
{
    rank_close(&ranks[0]);
    rank_close(&ranks[1]);
    return host_stop(&host, 0);
}

static void test_check_explains_an_overlap_and_exits_with_a_finding(void **state)
{
    (void)state;
    write_under("overlap");
    rank_expect(&ranks[0], FERRY_EVENT_COMPLETION);
    assert_true(host_logged(&host, "the checker found an overlap"));
    assert_true(host_logged(&host, "out slice taken"));
    assert_string_not_equal(host_stat(&host, "proxy.overlaps"), "0\n");
    kill(host.daemon, SIGTERM);
    assert_int_equal(await_end(), W_EXITCODE(1, 0));
}

static void test_a_failed_assertion_logs_its_place_and_the_state(void **state)
{
    (void)state;
    if (!FERRY_ASSERTIONS)
        skip();
    write_under("assertion");
    AWAIT(host_logged(&host, "fatal signal SIGABRT"));
    assert_true(host_logged(&host, "pool.c:") && host_logged(&host, "assertion failed"));
    assert_true(host_logged(&host, "\"oldest_kind\": \"write\""));
    const int status = await_end();
    assert_int_equal(WTERMSIG(status), SIGABRT);
}

static void test_a_lost_adapter_stops_the_proxy_as_unavailable(void **state)
{
    (void)state;
    write_under("device");
    AWAIT(host_logged(&host, "was lost; run ferry doctor"));
    assert_int_equal(await_end(), W_EXITCODE(3, 0));
}

static void test_a_rank_whose_pools_do_not_fit_is_told_and_logged(void **state)
{
    const struct ferry_options options = {.job_key = 1};
    struct ferry_context *context = NULL;

    (void)state;
    setenv("SABOTAGE", "registration", 1);
    host_start(&host, "log_level=info");
    assert_int_equal(ferry_open(&options, &context), -ENOMEM);
    assert_contains(ferry_last_error(), "lower pool_size");
    AWAIT(host_logged(&host, "a rank was refused"));
    assert_int_equal(host_stop(&host, SIGTERM), 0);
}

int main(void)
{
    const struct rlimit no_core = {0, 0};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_check_explains_an_overlap_and_exits_with_a_finding),
        cmocka_unit_test(test_a_failed_assertion_logs_its_place_and_the_state),
        cmocka_unit_test(test_a_lost_adapter_stops_the_proxy_as_unavailable),
        cmocka_unit_test(test_a_rank_whose_pools_do_not_fit_is_told_and_logged),
    };

    setrlimit(RLIMIT_CORE, &no_core);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
