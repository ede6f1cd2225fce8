/* A rank may compute for hours and lose nothing; a dead one is noticed within seconds. */
#include "bench.h"
#include "os/clock.h"

#define LONG_NS (5 * ferry_config_default.stall_timeout_ns)

static void outlast(enum ferry_role role)
{
    struct bench_rank *rank = bench_add(0, FERRY_ROLE_FAR);
    struct bench_rank *slow = bench_add(1, role);

    bench_join(rank, slow);
    assert_int_equal(bench_post_to(slow, NULL, FERRY_OP_RECEIVE, BENCH_MEMORY), 0);
    bench_settle();
    slow->stopped = true;
    memset(rank->memory, 7, BENCH_MEMORY);
    assert_int_equal(bench_post_to(rank, NULL, FERRY_OP_SEND, BENCH_MEMORY), 0);
    bench_run_for(LONG_NS);
    slow->stopped = false;
    bench_expect(slow, FERRY_EVENT_COMPLETION, FERRY_OK);
    bench_expect(rank, FERRY_EVENT_COMPLETION, FERRY_OK);
    assert_memory_equal(slow->memory, rank->memory, BENCH_MEMORY);
}

static void test_send_outlasts_a_peer_that_computes_in_any_role(void **state)
{
    (void)state;
    for (enum ferry_role role = FERRY_ROLE_FAR; role <= FERRY_ROLE_HOST; role++)
        outlast(role);
}

static void test_job_that_is_suspended_in_mid_transfer_carries_on(void **state)
{
    struct bench_rank *ranks[] = {bench_add(0, FERRY_ROLE_NEAR), bench_add(1, FERRY_ROLE_HOST)};

    (void)state;
    bench_join(ranks[0], ranks[1]);
    for (uint32_t i = 0; i < 2; i++)
        assert_int_equal(bench_post_to(ranks[i], &ranks[!i]->key, FERRY_OP_READ, BENCH_MEMORY), 0);
    bench_run_for(1);
    ranks[0]->stopped = ranks[1]->stopped = true;
    bench_run_for(LONG_NS);
    ranks[0]->stopped = ranks[1]->stopped = false;
    for (uint32_t i = 0; i < 2; i++)
        bench_expect(ranks[i], FERRY_EVENT_COMPLETION, FERRY_OK);
}

/* What is staged for a host rank stays in the pool until that rank fetches it. */
static void test_pool_that_a_computing_peer_pins_is_freed_for_others(void **state)
{
    (void)state;
    bench.config.pool_size = bench.config.segment_size = 4096;

    struct bench_rank *rank = bench_add(0, FERRY_ROLE_FAR);
    struct bench_rank *slow = bench_add(1, FERRY_ROLE_HOST);
    struct bench_rank *other = bench_add(0, FERRY_ROLE_FAR);
    struct bench_rank *other_peer = bench_add(1, FERRY_ROLE_FAR);

    bench_join(rank, slow);
    bench_join(other, other_peer);
    assert_int_equal(bench_post_to(slow, NULL, FERRY_OP_RECEIVE, BENCH_MEMORY), 0);
    bench_settle();
    slow->stopped = true;
    assert_int_equal(bench_post_to(rank, NULL, FERRY_OP_SEND, BENCH_MEMORY), 0);
    bench_settle();

    const uint64_t start_ns = bench_now_ns();

    assert_int_equal(bench_post_to(other, &other_peer->key, FERRY_OP_WRITE, BENCH_MEMORY), 0);
    bench_expect(other, FERRY_EVENT_COMPLETION, FERRY_OK);
    assert_true(bench_now_ns() - start_ns < 200 * FERRY_MILLISECOND);
    slow->stopped = false;
    bench_expect(rank, FERRY_EVENT_COMPLETION, FERRY_OK);
}

static void expect_noticed(struct bench_rank *rank, struct bench_rank *dead)
{
    const uint64_t start_ns = bench_now_ns();

    bench_kill(dead);
    bench_expect(rank, FERRY_EVENT_DISCONNECTED, FERRY_LINK_LOST);
    assert_true(bench_now_ns() - start_ns < 6 * FERRY_SECOND);
}

static void test_death_of_a_rank_that_was_computing_is_noticed_within_seconds(void **state)
{
    struct bench_rank *rank = bench_add(0, FERRY_ROLE_FAR);

    (void)state;
    for (enum ferry_role role = FERRY_ROLE_FAR; role <= FERRY_ROLE_HOST; role++) {
        struct bench_rank *slow = bench_add(1, role);

        bench_join(rank, slow);
        slow->stopped = true;
        bench_run_for(LONG_NS);
        assert_int_equal(rank->polled, rank->taken);
        expect_noticed(rank, slow);
    }
}

static void test_death_is_noticed_with_more_links_than_send_budget(void **state)
{
    (void)state;
    bench.config.send_budget = 2;

    struct bench_rank *rank = bench_add(0, FERRY_ROLE_FAR);
    struct bench_rank *peers[5];

    for (uint32_t i = 0; i < 5; i++)
        bench_join(rank, peers[i] = bench_add(1, FERRY_ROLE_HOST));
    expect_noticed(rank, peers[4]);
}

static void test_proxy_that_hangs_is_timed_out(void **state)
{
    struct bench_rank *rank = bench_add(0, FERRY_ROLE_FAR);
    struct bench_rank *peer = bench_add(1, FERRY_ROLE_FAR);

    (void)state;
    bench_join(rank, peer);
    bench.proxies[1].stopped = true;
    assert_int_equal(bench_post_to(rank, &peer->key, FERRY_OP_WRITE, BENCH_MEMORY), 0);
    bench_expect(rank, FERRY_EVENT_COMPLETION, FERRY_TIMED_OUT);
    assert_int_equal(bench_counter(FERRY_COUNTER_stall_timeouts), 1);
}

static void test_connect_waits_as_long_as_its_rank_asked(void **state)
{
    struct bench_rank *slow = bench_add(1, FERRY_ROLE_FAR);

    (void)state;
    bench_add(0, FERRY_ROLE_FAR);
    bench.config.connect_timeout_ns *= 4;

    struct bench_rank *rank = bench_add(0, FERRY_ROLE_FAR);

    slow->stopped = true;
    assert_int_equal(ferry_client_connect(rank->client, &slow->address, BENCH_SERVICE, NULL, 0, 0,
                                          &rank->connection),
                     0);
    bench_run_for(3 * ferry_config_default.connect_timeout_ns);
    slow->stopped = false;
    slow->connection = bench_expect(slow, FERRY_EVENT_CONNECT_REQUEST, FERRY_OK)->connection;
    assert_int_equal(ferry_client_accept(slow->client, slow->connection, NULL, 0, 0), 0);
    bench_expect(rank, FERRY_EVENT_CONNECTED, FERRY_OK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        EMPTY_BENCH_TEST(test_send_outlasts_a_peer_that_computes_in_any_role),
        EMPTY_BENCH_TEST(test_job_that_is_suspended_in_mid_transfer_carries_on),
        EMPTY_BENCH_TEST(test_pool_that_a_computing_peer_pins_is_freed_for_others),
        EMPTY_BENCH_TEST(test_death_of_a_rank_that_was_computing_is_noticed_within_seconds),
        EMPTY_BENCH_TEST(test_death_is_noticed_with_more_links_than_send_budget),
        EMPTY_BENCH_TEST(test_proxy_that_hangs_is_timed_out),
        EMPTY_BENCH_TEST(test_connect_waits_as_long_as_its_rank_asked),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
