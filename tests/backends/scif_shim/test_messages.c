#include "pair.h"

enum {
    CAPACITY = 4095,
    LARGE = 300000,
};

static uint8_t bytes[LARGE];
static volatile sig_atomic_t signals;

static void count_signal(int number)
{
    (void)number;
    signals++;
}

static int receive_eight(scif_epd_t endpoint)
{
    return scif_recv(endpoint, bytes, 8, SCIF_RECV_BLOCK);
}

/* Each thread sends a value of its own. */
static int send_large(scif_epd_t endpoint)
{
    static int senders;
    uint8_t *message = map_pages(LARGE / PAGE + 1, __sync_add_and_fetch(&senders, 1));
    const int result = scif_send(endpoint, message, LARGE, SCIF_SEND_BLOCK);

    munmap(message, LARGE);
    return result;
}

static void assert_events(scif_epd_t endpoint, int expected)
{
    assert_int_equal(scif_events(endpoint, POLLIN | POLLOUT, 0), expected);
    assert_int_equal(plain_events(endpoint, POLLIN | POLLOUT, 0), expected);
}

static void test_bad_arguments(void **state)
{
    const struct pair *pair = *state;
    const scif_epd_t fresh = open_on(0);

    assert_int_equal(scif_send(fresh, NULL, 0, 6), 0);
    assert_fails(scif_send(fresh, bytes, 1, 0), ENOTCONN);
    assert_fails(scif_recv(fresh, bytes, 1, SCIF_RECV_BLOCK), ENOTCONN);
    assert_fails(scif_send(pair->card, bytes, -1, 0), EINVAL);
    assert_fails(scif_recv(pair->card, bytes, 1, 2), EINVAL);
    assert_fails(scif_send(pair->card, NULL, 1, 0), EFAULT);
    assert_int_equal(scif_send(pair->card, bytes, 1, 3), 1);
    assert_fails(scif_recv(pair->host, "read-only", 1, 0), EFAULT);
    assert_fails(scif_poll(NULL, 1, 0), EFAULT);
    scif_close(fresh);
}

static void test_exactly_4095_bytes_fit_however_they_are_sent(void **state)
{
    const struct pair *pair = *state;

    assert_int_equal(scif_recv(pair->host, bytes, 1, 0), 0);
    for (int i = 0; i < CAPACITY; i++)
        assert_int_equal(scif_send(pair->card, &(uint8_t){(uint8_t)i}, 1, 0), 1);
    assert_int_equal(scif_send(pair->card, bytes, 1, 0), 0);
    assert_int_equal(scif_recv(pair->host, bytes, LARGE, 0), CAPACITY);
    for (int i = 0; i < CAPACITY; i++)
        assert_int_equal(bytes[i], (uint8_t)i);
    assert_int_equal(scif_send(pair->card, bytes, LARGE, 0), CAPACITY);
}

static void test_both_kinds_of_poll_follow_the_ring_to_the_byte(void **state)
{
    const struct pair *pair = *state;

    for (int round = 0; round < 3; round++) {
        assert_events(pair->host, POLLOUT);
        assert_int_equal(scif_send(pair->card, bytes, CAPACITY - 1, 0), CAPACITY - 1);
        assert_events(pair->card, POLLOUT);
        assert_events(pair->host, POLLIN | POLLOUT);
        assert_int_equal(scif_send(pair->card, bytes, 1, 0), 1);
        assert_events(pair->card, 0);
        assert_int_equal(scif_recv(pair->host, bytes, 1, 0), 1);
        assert_events(pair->card, POLLOUT);
        assert_int_equal(scif_recv(pair->host, bytes, CAPACITY - 2, 0), CAPACITY - 2);
        assert_events(pair->host, POLLIN | POLLOUT);
        assert_int_equal(scif_recv(pair->host, bytes, 1, 0), 1);
    }
}

static void test_windows_and_transfers_raise_no_event(void **state)
{
    const struct pair *pair = *state;
    const off_t window = add_window(pair->card, map_pages(1, 0), PAGE, READ_WRITE);

    assert_int_equal(scif_vwriteto(pair->host, bytes, 8, window, 0), 0);
    assert_int_equal(scif_unregister(pair->card, window, PAGE), 0);
    assert_events(pair->host, POLLOUT);
    assert_events(pair->card, POLLOUT);
}

static void test_blocking_sends_are_whole_and_do_not_interleave(void **state)
{
    const struct pair *pair = *state;
    struct background senders[2];

    /* It affects only connect. */
    assert_int_equal(fcntl(pair->card, F_SETFL, O_NONBLOCK), 0);
    assert_int_equal(fcntl(pair->host, F_SETFL, O_NONBLOCK), 0);
    for (size_t i = 0; i < 2; i++)
        start_blocked(&senders[i], send_large, pair->card);
    for (size_t i = 0; i < 2; i++) {
        assert_int_equal(scif_recv(pair->host, bytes, LARGE, SCIF_RECV_BLOCK), LARGE);
        assert_true(bytes[0] != 0 && all_are(bytes, LARGE, bytes[0]));
    }
    for (size_t i = 0; i < 2; i++)
        assert_int_equal(finish(&senders[i]), LARGE);
}

static void test_unread_bytes_outlive_the_sender(void **state)
{
    struct pair *pair = *state;

    assert_int_equal(scif_send(pair->card, "hello", 5, 0), 5);
    assert_int_equal(scif_send(pair->host, "never read", 10, 0), 10);
    assert_int_equal(scif_close(pair->card), 0);
    pair->card = -1;
    assert_fails(scif_send(pair->host, bytes, 1, SCIF_SEND_BLOCK), ECONNRESET);
    assert_int_equal(scif_events(pair->host, POLLIN | POLLOUT, 0), POLLIN | POLLHUP);
    assert_int_equal(scif_recv(pair->host, bytes, 2, 0), 2);
    assert_int_equal(scif_recv(pair->host, bytes + 2, 8, SCIF_RECV_BLOCK), 3);
    assert_memory_equal(bytes, "hello", 5);
    assert_int_equal(scif_events(pair->host, POLLIN | POLLOUT, 0), POLLHUP);
    assert_true(plain_events(pair->host, POLLIN, 0) & POLLHUP);
    assert_fails(scif_recv(pair->host, bytes, 1, 0), ECONNRESET);
    assert_fails(receive_eight(pair->host), ECONNRESET);
}

static void test_a_close_wakes_the_peers_blocked_calls(void **state)
{
    struct pair *pair = *state;
    struct background sender;
    struct background receiver;

    start_blocked(&sender, send_large, pair->host);
    start_blocked(&receiver, receive_eight, pair->host);
    assert_int_equal(scif_close(pair->card), 0);
    pair->card = -1;
    assert_int_equal(finish(&sender), CAPACITY);
    assert_fails(finish(&receiver), ECONNRESET);
}

static void test_a_blocked_call_holds_its_endpoint_open(void **state)
{
    struct pair *pair = *state;
    struct background receiver;

    start_blocked(&receiver, receive_eight, pair->card);
    assert_int_equal(scif_close(pair->card), 0);
    pair->card = -1;
    assert_int_equal(scif_send(pair->host, "12345678", 8, 0), 8);
    assert_int_equal(finish(&receiver), 8);
    assert_int_equal(scif_events(pair->host, POLLIN, 0), POLLHUP);
}

static void interrupt(const struct background *background, int flags)
{
    const struct sigaction action = {.sa_handler = count_signal, .sa_flags = flags};
    const int before = signals;

    sigaction(SIGUSR1, &action, NULL);
    pthread_kill(background->thread, SIGUSR1);
    AWAIT(signals != before);
}

static void test_a_signal_gives_eintr_a_restart_or_a_short_count(void **state)
{
    const struct pair *pair = *state;
    struct background receiver;

    start_blocked(&receiver, receive_eight, pair->host);
    interrupt(&receiver, 0);
    assert_fails(finish(&receiver), EINTR);

    start_blocked(&receiver, receive_eight, pair->host);
    interrupt(&receiver, SA_RESTART);
    assert_int_equal(scif_send(pair->card, "12345678abc", 11, 0), 11);
    assert_int_equal(finish(&receiver), 8);

    start_blocked(&receiver, receive_eight, pair->host);
    interrupt(&receiver, SA_RESTART);
    assert_int_equal(finish(&receiver), 3);
}

static int poll_for_input(scif_epd_t endpoint)
{
    return scif_poll(&(struct scif_pollepd){endpoint, POLLIN, 0}, 1, -1);
}

static void test_poll_waits_for_a_byte_or_its_timeout(void **state)
{
    const struct pair *pair = *state;
    struct background poller;

    assert_int_equal(scif_events(pair->host, POLLIN, 2), 0);
    start_blocked(&poller, poll_for_input, pair->host);
    assert_int_equal(scif_send(pair->card, bytes, 1, 0), 1);
    assert_int_equal(finish(&poller), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PAIR_TEST(test_bad_arguments),
        PAIR_TEST(test_exactly_4095_bytes_fit_however_they_are_sent),
        PAIR_TEST(test_both_kinds_of_poll_follow_the_ring_to_the_byte),
        PAIR_TEST(test_windows_and_transfers_raise_no_event),
        PAIR_TEST(test_blocking_sends_are_whole_and_do_not_interleave),
        PAIR_TEST(test_unread_bytes_outlive_the_sender),
        PAIR_TEST(test_a_close_wakes_the_peers_blocked_calls),
        PAIR_TEST(test_a_blocked_call_holds_its_endpoint_open),
        PAIR_TEST(test_a_signal_gives_eintr_a_restart_or_a_short_count),
        PAIR_TEST(test_poll_waits_for_a_byte_or_its_timeout),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
