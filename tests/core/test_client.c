/* What ferry.h says of its calls, where the scenarios do not go. */
#include <errno.h>

#include "bench.h"

static void test_malformed_work_is_refused_at_the_call(void **state)
{
    struct bench_rank *rank = &bench.far;
    struct ferry_region *source;
    struct ferry_buffer buffers[FERRY_BUFFERS_MAX + 1] = {
        {rank->memory + 1, BENCH_MEMORY, rank->region}};
    struct ferry_work work = {.op = FERRY_OP_READ, .buffers = buffers, .buffer_count = 1};

    (void)state;
    bench_connect();
    assert_int_equal(ferry_client_post(rank->client, rank->connection, &work), -EINVAL);
    work.key = &bench.host.key;
    assert_int_equal(ferry_client_post(rank->client, rank->connection, &work), -EFAULT);
    buffers[0].length = (size_t)FERRY_LENGTH_MAX + 1;
    assert_int_equal(ferry_client_post(rank->client, rank->connection, &work), -EMSGSIZE);
    assert_int_equal(ferry_client_register(rank->client, rank->memory, 64, 0, &source), 0);
    buffers[0] = (struct ferry_buffer){rank->memory, 64, source};
    assert_int_equal(ferry_client_post(rank->client, rank->connection, &work), -EACCES);
    buffers[0].region = bench.host.region;
    assert_int_equal(ferry_client_post(rank->client, rank->connection, &work), -EINVAL);
    work.buffer_count = FERRY_BUFFERS_MAX + 1;
    assert_int_equal(ferry_client_post(rank->client, rank->connection, &work), -EINVAL);
    assert_int_equal(bench_post(rank, FERRY_OP_FLUSH, 8), -EINVAL);
    assert_int_equal(bench_post(rank, FERRY_OP_MESSAGE_SEND, 8), -EINVAL);
    assert_true(ferry_client_flushed(rank->client));
}

static void test_full_queue_says_try_again_until_a_completion(void **state)
{
    (void)state;
    bench_connect();
    for (uint32_t i = 0; i < BENCH_DEPTH; i++)
        assert_int_equal(bench_post(&bench.far, FERRY_OP_WRITE, 1000), 0);
    assert_int_equal(bench_post(&bench.far, FERRY_OP_WRITE, 1000), -EAGAIN);
    assert_false(ferry_client_flushed(bench.far.client));
    assert_int_equal(bench_expect(&bench.far, FERRY_EVENT_COMPLETION, FERRY_OK)->length, 1000);
    assert_int_equal(bench_post(&bench.far, FERRY_OP_WRITE, 1000), 0);
    bench_settle();
    assert_true(ferry_client_flushed(bench.far.client));
}

static uint64_t operations_in_host_core(void)
{
    return bench_counter_of(ferry_client_core(bench.host.client), FERRY_COUNTER_operations);
}

static void test_lone_post_reaches_the_embedded_core_at_once_but_overtakes_nothing(void **state)
{
    struct bench_rank *rank = &bench.host;
    const struct ferry_buffer buffer = {rank->memory, 8, rank->region};
    const struct ferry_work first = {.op = FERRY_OP_WRITE,
                                     .flags = FERRY_MORE,
                                     .buffers = &buffer,
                                     .buffer_count = 1,
                                     .key = &bench.far.key};

    (void)state;
    bench_connect();
    bench_settle();
    assert_int_equal(bench_post(rank, FERRY_OP_WRITE, 8), 0);
    assert_int_equal(operations_in_host_core(), 1);
    rank->memory[0] = 1;
    assert_int_equal(ferry_client_post(rank->client, rank->connection, &first), 0);
    rank->memory[0] = 2;
    assert_int_equal(bench_post(rank, FERRY_OP_WRITE, 8), 0);
    assert_int_equal(operations_in_host_core(), 1);
    bench_settle();
    assert_int_equal(operations_in_host_core(), 3);
    assert_int_equal(bench.far.memory[0], 2);
}

static void test_service_that_nobody_listens_to_is_unreachable(void **state)
{
    (void)state;
    assert_int_equal(ferry_client_listen(bench.host.client, BENCH_SERVICE), -EADDRINUSE);
    assert_int_equal(ferry_client_unlisten(bench.host.client, BENCH_SERVICE), 0);
    assert_int_equal(ferry_client_unlisten(bench.host.client, BENCH_SERVICE), -ENOENT);
    assert_int_equal(ferry_client_connect(bench.far.client, &bench.host.address, BENCH_SERVICE,
                                          NULL, 0, 5, &bench.far.connection),
                     0);
    assert_int_equal(bench_post(&bench.far, FERRY_OP_WRITE, 8), 0);
    bench_expect(&bench.far, FERRY_EVENT_COMPLETION, FERRY_UNREACHABLE);
    assert_int_equal(bench_expect(&bench.far, FERRY_EVENT_DISCONNECTED, FERRY_UNREACHABLE)->id, 5);
    assert_int_equal(bench_post(&bench.far, FERRY_OP_WRITE, 8), -ENOTCONN);
    assert_int_equal(bench.host.polled, 0);
}

static void test_rejection_carries_private_data(void **state)
{
    size_t length;

    (void)state;
    assert_int_equal(ferry_client_connect(bench.far.client, &bench.host.address, BENCH_SERVICE,
                                          bench.far.memory, FERRY_PRIVATE_DATA_MAX + 1, 0,
                                          &bench.far.connection),
                     -EINVAL);
    assert_int_equal(ferry_client_connect(bench.far.client, &bench.host.address, BENCH_SERVICE,
                                          "may I", 6, 0, &bench.far.connection),
                     0);

    struct ferry_connection *request =
        bench_expect(&bench.host, FERRY_EVENT_CONNECT_REQUEST, FERRY_OK)->connection;

    assert_string_equal(ferry_private_data(request, &length), "may I");
    assert_int_equal(ferry_client_reject(bench.host.client, request, "no", 3), 0);
    assert_int_equal(ferry_client_accept(bench.host.client, request, NULL, 0, 0), -ENOTCONN);
    bench_expect(&bench.far, FERRY_EVENT_DISCONNECTED, FERRY_REJECTED);
    assert_string_equal(ferry_private_data(bench.far.connection, &length), "no");
    assert_int_equal(length, 3);
}

static void test_request_that_is_never_answered_times_out(void **state)
{
    (void)state;
    assert_int_equal(ferry_client_connect(bench.far.client, &bench.host.address, BENCH_SERVICE,
                                          NULL, 0, 0, &bench.far.connection),
                     0);
    bench_expect(&bench.far, FERRY_EVENT_DISCONNECTED, FERRY_TIMED_OUT);
    assert_true(bench_now_ns() >= bench.config.connect_timeout_ns);
    bench_expect(&bench.host, FERRY_EVENT_CONNECT_REQUEST, FERRY_OK);
}

static void test_send_waits_for_its_receive_past_the_stall_timeout(void **state)
{
    (void)state;
    bench_connect();
    assert_int_equal(bench_post(&bench.far, FERRY_OP_SEND, 5000), 0);
    bench_run_for(3 * bench.config.stall_timeout_ns);
    assert_int_equal(bench_post(&bench.host, FERRY_OP_RECEIVE, 6000), 0);
    assert_int_equal(bench_expect(&bench.host, FERRY_EVENT_COMPLETION, FERRY_OK)->length, 5000);
    bench_expect(&bench.far, FERRY_EVENT_COMPLETION, FERRY_OK);
}

static void test_short_receive_fails_at_both_ends_and_is_left_alone(void **state)
{
    static const uint8_t untouched[BENCH_MEMORY];

    (void)state;
    bench_connect();
    memset(bench.far.memory, 0xff, BENCH_MEMORY);
    assert_int_equal(bench_post(&bench.host, FERRY_OP_RECEIVE, 4999), 0);
    assert_int_equal(bench_post(&bench.far, FERRY_OP_SEND, 5000), 0);
    assert_int_equal(bench_post(&bench.far, FERRY_OP_WRITE, 100), 0);
    assert_int_equal(bench_expect(&bench.host, FERRY_EVENT_COMPLETION, FERRY_TOO_LONG)->length,
                     5000);
    bench_expect(&bench.far, FERRY_EVENT_COMPLETION, FERRY_TOO_LONG);
    bench_expect(&bench.far, FERRY_EVENT_COMPLETION, FERRY_FLUSHED);
    bench_expect(&bench.far, FERRY_EVENT_DISCONNECTED, FERRY_TOO_LONG);
    assert_memory_equal(bench.host.memory, untouched, BENCH_MEMORY);
}

static void test_key_of_a_region_that_was_replaced_is_refused(void **state)
{
    struct bench_rank *rank = &bench.far;

    (void)state;
    bench_connect();
    ferry_client_deregister(rank->client, rank->region);
    bench_settle();
    assert_int_equal(ferry_region_state(rank->region), -ENOENT);
    ferry_client_forget(rank->client, rank->region);
    assert_int_equal(ferry_client_register(rank->client, rank->memory, BENCH_MEMORY,
                                           FERRY_ACCESS_ALL, &rank->region),
                     0);
    bench_settle();
    assert_int_equal(bench_post(&bench.host, FERRY_OP_WRITE, 8), 0);
    bench_expect(&bench.host, FERRY_EVENT_COMPLETION, FERRY_REMOTE_ACCESS);
}

static void test_lost_proxy_ends_everything_that_is_pending(void **state)
{
    (void)state;
    bench_connect();
    assert_int_equal(bench_post(&bench.far, FERRY_OP_SEND, 8), 0);
    assert_int_equal(ferry_client_message_receive(bench.far.client, NULL, 1, NULL, 0, 0), 0);
    bench_settle();
    ferry_core_close(bench.proxies[0].core, NULL);
    bench.proxies[0].core = NULL;
    bench_expect(&bench.far, FERRY_EVENT_PROXY_LOST, FERRY_PROXY_LOST);
    assert_int_equal(bench_expect(&bench.far, FERRY_EVENT_COMPLETION, FERRY_PROXY_LOST)->op,
                     FERRY_OP_SEND);
    bench_expect(&bench.far, FERRY_EVENT_DISCONNECTED, FERRY_PROXY_LOST);
    bench_expect(&bench.far, FERRY_EVENT_COMPLETION, FERRY_PROXY_LOST);
    assert_int_equal(ferry_client_state(bench.far.client), -ECONNRESET);
    bench_expect(&bench.host, FERRY_EVENT_DISCONNECTED, FERRY_LINK_LOST);
}

static void test_closing_counts_what_was_left(void **state)
{
    struct ferry_leftovers left;

    (void)state;
    bench_connect();
    assert_int_equal(bench_post(&bench.far, FERRY_OP_RECEIVE, 8), 0);
    ferry_client_close(bench.far.client, &left);
    bench.far.client = NULL;
    assert_int_equal(left.regions, 1);
    assert_int_equal(left.channels, 1);
    assert_int_equal(left.work_requests, 1);
    bench_expect(&bench.host, FERRY_EVENT_DISCONNECTED, FERRY_LINK_LOST);
    bench_settle();
    assert_true(ferry_core_idle(bench.proxies[0].core));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        BENCH_TEST(test_malformed_work_is_refused_at_the_call),
        BENCH_TEST(test_full_queue_says_try_again_until_a_completion),
        BENCH_TEST(test_lone_post_reaches_the_embedded_core_at_once_but_overtakes_nothing),
        BENCH_TEST(test_service_that_nobody_listens_to_is_unreachable),
        BENCH_TEST(test_rejection_carries_private_data),
        BENCH_TEST(test_request_that_is_never_answered_times_out),
        BENCH_TEST(test_send_waits_for_its_receive_past_the_stall_timeout),
        BENCH_TEST(test_short_receive_fails_at_both_ends_and_is_left_alone),
        BENCH_TEST(test_key_of_a_region_that_was_replaced_is_refused),
        BENCH_TEST(test_lost_proxy_ends_everything_that_is_pending),
        BENCH_TEST(test_closing_counts_what_was_left),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
