/* Delayed answers, on a loopback socket and with a clock of the test's own. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "../../check.h"
#include "backends/ofi/delay.h"
#include "backends/ofi/stream.h"
#include "os/clock.h"

enum {
    QUICK_NS = 5000,
    TURNS = 1000,
};

static struct ofi_delay delay;
static int own;
static int peer;
static uint64_t now_ns;

static int set_up(void **state)
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    socklen_t size = sizeof(address);
    const int listener = socket(AF_INET, SOCK_STREAM, 0);

    (void)state;
    own = socket(AF_INET, SOCK_STREAM, 0);
    assert_return_code(bind(listener, (struct sockaddr *)&address, size), 0);
    assert_return_code(listen(listener, 1), 0);
    assert_return_code(getsockname(listener, (struct sockaddr *)&address, &size), 0);
    assert_return_code(connect(own, (struct sockaddr *)&address, size), 0);
    assert_return_code(setsockopt(own, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)), 0);
    peer = accept(listener, NULL, NULL);
    close(listener);
    ferry_ofi_delay_init(&delay);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    ferry_ofi_delay_close(&delay);
    close(own);
    close(peer);
    return 0;
}

static bool is_corked(void)
{
    int corked = 0;

    assert_return_code(
        getsockopt(own, IPPROTO_TCP, TCP_CORK, &corked, &(socklen_t){sizeof(corked)}), 0);
    return corked;
}

/* Returns how many answers were delayed. */
static uint32_t converse(uint32_t turns, uint64_t reply_after_ns)
{
    uint32_t delayed = 0;

    while (turns--) {
        ferry_ofi_delay_answer(&delay, own, now_ns);
        delayed += delay.corked == own;
        now_ns += reply_after_ns;
        ferry_ofi_delay_reply(&delay, own, now_ns);
        assert_false(is_corked());
    }
    return delayed;
}

static void answers_are_delayed_once_replies_have_been_quick(void **state)
{
    (void)state;
    assert_int_equal(converse(1, QUICK_NS), 0);
    assert_in_range(converse(TURNS, QUICK_NS), TURNS * 9 / 10, TURNS);
}

static void a_caller_that_computes_between_short_talks_delays_nothing(void **state)
{
    (void)state;
    converse(1, FERRY_SECOND);
    for (uint32_t talk = 0; talk < TURNS / 10; talk++)
        assert_int_equal(converse(50, QUICK_NS) + converse(1, FERRY_SECOND), 0);
}

static void a_poll_sends_an_answer_whose_reply_is_late(void **state)
{
    (void)state;
    converse(TURNS, QUICK_NS);
    ferry_ofi_delay_answer(&delay, own, now_ns);
    ferry_ofi_delay_expire(&delay, now_ns + OFI_DELAY_MAX_NS);
    assert_int_equal(delay.corked, own);
    ferry_ofi_delay_expire(&delay, now_ns + OFI_DELAY_MAX_NS + 1);
    assert_int_equal(delay.corked, -1);
    assert_false(is_corked());
}

/* The kernel would send the bytes after 200 ms too, but leave the socket corked. */
static void the_thread_sends_an_answer_when_the_caller_has_left(void **state)
{
    const uint64_t deadline_ns = ferry_clock_ns() + 30 * FERRY_SECOND;

    (void)state;
    converse(TURNS, QUICK_NS);
    ferry_ofi_delay_answer(&delay, own, now_ns);
    assert_int_equal(delay.corked, own);
    assert_int_equal(write(own, "a", 1), 1);
    assert_int_equal(poll(&(struct pollfd){peer, POLLIN, 0}, 1, 30000), 1);
    while (is_corked())
        assert_true(ferry_clock_ns() < deadline_ns);
}

static void a_prepared_socket_is_not_paced(void **state)
{
    char name[16] = "";

    (void)state;
    if (setsockopt(own, IPPROTO_TCP, TCP_CONGESTION, "bbr", 3) != 0) {
        print_message("this kernel has no BBR for this user\n");
        skip();
    }
    assert_int_equal(ferry_ofi_stream_prepare(own), 0);
    assert_return_code(getsockopt(own, IPPROTO_TCP, TCP_CONGESTION, name, &(socklen_t){15}), 0);
    assert_string_equal(name, "reno");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(answers_are_delayed_once_replies_have_been_quick),
        TEST(a_caller_that_computes_between_short_talks_delays_nothing),
        TEST(a_poll_sends_an_answer_whose_reply_is_late),
        TEST(the_thread_sends_an_answer_when_the_caller_has_left),
        TEST(a_prepared_socket_is_not_paced),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
