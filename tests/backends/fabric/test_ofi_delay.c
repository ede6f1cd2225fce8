/* Held answers, with a clock of the test's own; and the options of a socket. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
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
static struct ofi_qp *const own = (struct ofi_qp *)&delay; /* Only its address is used. */
static uint64_t now_ns;
static uint32_t last_sent;
static uint32_t failures;
static bool refusing;

static bool send_answer(struct ofi_qp *qp, uint32_t immediate)
{
    if (qp == own && !refusing)
        last_sent = immediate;
    return !refusing;
}

static void fail_answer(struct ofi_qp *qp)
{
    failures += qp == own;
}

/* The lock keeps the thread out until a test lets it in. */
static int set_up(void **state)
{
    static const struct ofi_delay_ops ops = {send_answer, fail_answer};

    (void)state;
    last_sent = failures = 0;
    refusing = false;
    ferry_ofi_delay_init(&delay, &ops);
    ferry_ofi_delay_lock(&delay);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    ferry_ofi_delay_unlock(&delay);
    ferry_ofi_delay_close(&delay);
    return 0;
}

/* Returns how many answers were held. */
static uint32_t converse(uint32_t turns, uint64_t reply_after_ns)
{
    uint32_t held = 0;

    while (turns--) {
        held += ferry_ofi_delay_answer(&delay, own, 1, now_ns);
        now_ns += reply_after_ns;
        ferry_ofi_delay_reply(&delay, own, now_ns);
        assert_false(delay.held);
    }
    return held;
}

static void hold(uint32_t immediate)
{
    converse(TURNS, QUICK_NS);
    assert_true(ferry_ofi_delay_answer(&delay, own, immediate, now_ns));
}

static void answers_are_held_once_replies_have_been_quick(void **state)
{
    (void)state;
    assert_int_equal(converse(1, QUICK_NS), 0);
    assert_in_range(converse(TURNS, QUICK_NS), TURNS * 9 / 10, TURNS);
}

static void a_caller_that_computes_between_short_talks_holds_nothing(void **state)
{
    (void)state;
    converse(1, FERRY_SECOND);
    for (uint32_t talk = 0; talk < TURNS / 10; talk++)
        assert_int_equal(converse(50, QUICK_NS) + converse(1, FERRY_SECOND), 0);
}

static void a_poll_sends_an_answer_whose_reply_is_late(void **state)
{
    (void)state;
    hold(7);
    ferry_ofi_delay_expire(&delay, now_ns + OFI_DELAY_MAX_NS);
    assert_int_equal(last_sent, 1);
    ferry_ofi_delay_expire(&delay, now_ns + OFI_DELAY_MAX_NS + 1);
    assert_int_equal(last_sent, 7);
}

static void an_answer_sends_the_one_before_it(void **state)
{
    (void)state;
    hold(7);
    assert_true(ferry_ofi_delay_answer(&delay, own, 8, now_ns));
    assert_int_equal(last_sent, 7);
}

static void an_answer_that_cannot_go_fails_its_queue_pair(void **state)
{
    (void)state;
    hold(7);
    refusing = true;
    ferry_ofi_delay_end(&delay);
    assert_int_equal(failures, 1);
}

static void the_thread_sends_an_answer_when_the_caller_has_left(void **state)
{
    const uint64_t deadline_ns = ferry_clock_ns() + 30 * FERRY_SECOND;

    (void)state;
    hold(7);
    while (last_sent != 7) {
        assert_true(ferry_clock_ns() < deadline_ns);
        ferry_ofi_delay_unlock(&delay);
        sched_yield();
        ferry_ofi_delay_lock(&delay);
    }
    assert_false(delay.held);
}

static void a_prepared_socket_is_not_paced(void **state)
{
    const int stream = socket(AF_INET, SOCK_STREAM, 0);
    char name[16] = "";

    (void)state;
    if (setsockopt(stream, IPPROTO_TCP, TCP_CONGESTION, "bbr", 3) != 0) {
        print_message("this kernel has no BBR for this user\n");
        skip();
    }
    assert_int_equal(ferry_ofi_stream_prepare(stream), 0);
    assert_return_code(getsockopt(stream, IPPROTO_TCP, TCP_CONGESTION, name, &(socklen_t){15}), 0);
    assert_string_equal(name, "reno");
    close(stream);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(answers_are_held_once_replies_have_been_quick),
        TEST(a_caller_that_computes_between_short_talks_holds_nothing),
        TEST(a_poll_sends_an_answer_whose_reply_is_late),
        TEST(an_answer_sends_the_one_before_it),
        TEST(an_answer_that_cannot_go_fails_its_queue_pair),
        TEST(the_thread_sends_an_answer_when_the_caller_has_left),
        TEST(a_prepared_socket_is_not_paced),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
