/* What ferryd says, and how it ends, when it or its adapter goes wrong (sabotage.c). */
#include "host.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

static struct host host;
static struct test_rank ranks[2];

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

static void test_each_card_has_its_adapter_and_losing_one_spares_the_other(void **state)
{
    struct test_rank on_frail[2];
    struct ferry_event event;

    (void)state;
    setenv("SABOTAGE", "frail", 1);
    host_start(&host, "card_devices=mic1:frail");
    assert_true(host_logged(&host, "on tcp and frail") && host_logged(&host, "mic1 uses frail"));
    for (uint32_t i = 0; i < 4; i++) {
        host.card = i / 2;
        *(host.card ? &on_frail[i % 2] : &ranks[i]) = rank_open(&host, 1);
    }
    assert_string_equal(host_stat(&host, "jobs.1.ranks"), "2\n");
    ranks_connect(&on_frail[0], &ranks[1]);
    assert_write_works(&on_frail[0], &ranks[1], 1);
    assert_string_equal(host_stat(&host, "device.queue_pairs"), "2\n");
    ranks_connect(&ranks[0], &ranks[1]);

    rank_post(&ranks[0], FERRY_OP_WRITE, &ranks[1].key, 0, 4096);
    assert_int_equal(rank_expect(&ranks[0], FERRY_EVENT_COMPLETION).status, FERRY_OK);
    rank_expect(&on_frail[1], FERRY_EVENT_PROXY_LOST);
    event = rank_expect(&ranks[1], FERRY_EVENT_DISCONNECTED);
    assert_true(event.status == FERRY_LINK_LOST && event.connection != ranks[1].connection);
    assert_write_works(&ranks[0], &ranks[1], 2);
    assert_true(host_logged(&host, "a rank was lost: its adapter was lost"));
    assert_int_equal(host_run(&host, (const char *[]){FERRY, "stat", "--health", NULL}), 1);
    assert_string_equal(host_output(&host, "out"), "ferryd unfit: the adapter frail was lost\n");

    rank_close(&on_frail[0]);
    rank_close(&on_frail[1]);
    on_frail[0] = rank_open(&host, 1);
    ranks_connect(&on_frail[0], &ranks[0]);
    assert_write_works(&on_frail[0], &ranks[0], 3);
    rank_close(&on_frail[0]);
    kill(host.daemon, SIGTERM);
    assert_int_equal(await_end(), 0);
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
    AWAIT(host_logged(&host, "a rank was refused: ran out of the adapter's queue pairs, keys or"));
    assert_int_equal(host_run(&host, (const char *[]){FERRY, "stat", "--health", NULL}), 1);
    assert_contains(host_output(&host, "out"), "even a job alone ran out of");
    assert_int_equal(host_stop(&host, SIGTERM), 0);
}

static void test_what_runs_out_is_logged_with_its_setting(void **state)
{
    (void)state;
    unsetenv("SABOTAGE");
    host_start(&host, "connection_limit=1");

    struct test_rank from = rank_open(&host, 1);
    struct test_rank to = rank_open(&host, 1);

    ranks_connect(&from, &to);
    assert_int_equal(ferry_connect(from.context, &to.address, 1, NULL, 0, 0, &from.connection), 0);
    assert_int_equal(rank_expect(&from, FERRY_EVENT_DISCONNECTED).status, FERRY_NO_RESOURCES);
    AWAIT(host_logged(&host, ferry_resource_text(FERRY_RESOURCE_CONNECTIONS)));
    assert_true(host_logged(&host, "connection_limit"));
    rank_close(&from);
    rank_close(&to);
    assert_int_equal(host_stop(&host, SIGTERM), 0);
}

static void test_systemd_is_told_when_it_is_ready(void **state)
{
    const int manager = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const int length = snprintf(address.sun_path, sizeof(address.sun_path), "@ferry-%d", getpid());
    char message[64] = "";

    (void)state;
    setenv("NOTIFY_SOCKET", address.sun_path, 1);
    setenv("SABOTAGE", "", 1);
    address.sun_path[0] = '\0';
    assert_int_equal(bind(manager, (struct sockaddr *)&address,
                          (socklen_t)(sizeof(address.sun_family) + (size_t)length)),
                     0);
    host_start(&host, "device_timeout=20s");
    unsetenv("NOTIFY_SOCKET");
    AWAIT(recv(manager, message, sizeof(message) - 1, MSG_DONTWAIT) > 0);
    assert_contains(message, "READY=1\n");
    assert_int_equal(host_stop(&host, SIGTERM), 0);
    close(manager);
}

int main(void)
{
    const struct rlimit no_core = {0, 0};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_check_explains_an_overlap_and_exits_with_a_finding),
        cmocka_unit_test(test_a_failed_assertion_logs_its_place_and_the_state),
        cmocka_unit_test(test_a_lost_adapter_stops_the_proxy_as_unavailable),
        cmocka_unit_test(test_each_card_has_its_adapter_and_losing_one_spares_the_other),
        cmocka_unit_test(test_a_rank_whose_pools_do_not_fit_is_told_and_logged),
        cmocka_unit_test(test_what_runs_out_is_logged_with_its_setting),
        cmocka_unit_test(test_systemd_is_told_when_it_is_ready),
    };

    setrlimit(RLIMIT_CORE, &no_core);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
