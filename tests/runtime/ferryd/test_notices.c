/* How the log sums up floods, on a clock of the test's. */
#include <stdlib.h>
#include <unistd.h>

#include "../../check.h"
#include "os/file.h"
#include "runtime/ferryd/log.h"
#include "runtime/ferryd/notices.h"

static const uint64_t period_ns = FERRY_NOTICE_PERIOD_NS;
static char path[] = "/tmp/ferry-test-XXXXXX";
static struct ferry_text logged;

/* Returns how many lines have come since the last call, and leaves them in `logged`. */
static unsigned take_lines(void)
{
    unsigned count = 0;

    ferry_text_clear(&logged);
    assert_int_equal(ferry_file_read(path, SIZE_MAX / 2, &logged, NULL), 0);
    assert_int_equal(truncate(path, 0), 0);
    for (size_t i = 0; i < logged.length; i++)
        count += logged.bytes[i] == '\n';
    return count;
}

/* Both directions of so many connections to that host. */
static void fail_connections(uint32_t count, uint8_t host, uint64_t now_ns)
{
    const struct ferry_address peer = {{0, host}};

    for (uint32_t i = 0; i < 2 * count; i++) {
        const struct ferry_notice notice = {.kind = FERRY_NOTICE_CHANNEL_FAILED,
                                            .status = FERRY_LINK_LOST,
                                            .cause = "",
                                            .initiator = i % 2,
                                            .job_name = "",
                                            .rank = 1,
                                            .peer = &peer,
                                            .peer_host = "",
                                            .has_peer_label = true,
                                            .peer_label = i / 2};

        ferry_notice_log(&notice, "", now_ns);
    }
}

static void test_a_connection_has_one_line_for_both_its_directions(void **state)
{
    (void)state;
    fail_connections(3, 1, 1);
    assert_int_equal(take_lines(), 3);
    assert_int_equal(ferry_notices_sum_up(1 + period_ns), UINT64_MAX);
    assert_int_equal(take_lines(), 0);
}

static void test_a_flood_has_one_sum_in_each_period_until_it_ends(void **state)
{
    (void)state;
    fail_connections(1000, 1, 1);
    assert_int_equal(ferry_notices_sum_up(period_ns), 1 + period_ns);
    assert_int_equal(take_lines(), 8);
    ferry_notices_sum_up(1 + period_ns);
    assert_int_equal(take_lines(), 1);
    assert_contains(logged.bytes, "992 more in 10 s, the last of them: a connection failed");
    assert_contains(logged.bytes, "label 999");

    fail_connections(5, 1, 2 + period_ns);
    fail_connections(1, 2, 2 + period_ns);
    assert_int_equal(take_lines(), 1);
    ferry_notices_sum_up(1 + 2 * period_ns);
    assert_int_equal(take_lines(), 1);
    assert_int_equal(ferry_notices_sum_up(1 + 3 * period_ns), UINT64_MAX);
    fail_connections(1, 1, 2 + 3 * period_ns);
    assert_int_equal(take_lines(), 1);
    ferry_notices_sum_up(UINT64_MAX);
}

static void test_failures_with_many_hosts_are_bounded_and_all_counted(void **state)
{
    (void)state;
    for (uint8_t host = 0; host < 200; host++)
        fail_connections(1, host, 1);
    assert_int_equal(take_lines(), 32);
    ferry_notices_sum_up(UINT64_MAX);
    assert_int_equal(take_lines(), 1);
    assert_contains(logged.bytes, "168 more");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_connection_has_one_line_for_both_its_directions),
        cmocka_unit_test(test_a_flood_has_one_sum_in_each_period_until_it_ends),
        cmocka_unit_test(test_failures_with_many_hosts_are_bounded_and_all_counted),
    };

    close(mkstemp(path));
    ferry_log_open(path, FERRY_LOG_ERROR, NULL);
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    unlink(path);
    ferry_text_free(&logged);
    return failed;
}
