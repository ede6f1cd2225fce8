/* Connections share a link, and jobs a proxy, and it must not show. */
#include <errno.h>

#include "bench.h"
#include "os/clock.h"

enum {
    SEGMENT = 512,
    OTHER_JOB = 43
};

/* Two connections between the same two cores. */
static struct bench_rank *from[2];
static struct bench_rank *to[2];

static void join_two_pairs(void)
{
    for (uint32_t i = 0; i < 2; i++) {
        from[i] = bench_add(0, FERRY_ROLE_FAR);
        to[i] = bench_add(1, FERRY_ROLE_FAR);
        bench_join(from[i], to[i]);
    }
    assert_int_equal(bench_counter(FERRY_COUNTER_links_opened), 1);
}

static void use_small_pools(void)
{
    bench.config.segment_size = SEGMENT;
    bench.config.pool_size = 16 * SEGMENT;
    bench.config.ring_entries = 8;
}

static void post_until_full(struct bench_rank *rank, const struct bench_rank *peer,
                            enum ferry_op op)
{
    int error;

    while (!(error = bench_post_to(rank, &peer->key, op, BENCH_MEMORY)))
        continue;
    assert_int_equal(error, -EAGAIN);
}

static void expect_write(struct bench_rank *rank, struct bench_rank *peer)
{
    memset(rank->memory, rank->memory[0] + 1, BENCH_MEMORY);
    assert_int_equal(bench_post_to(rank, &peer->key, FERRY_OP_WRITE, BENCH_MEMORY), 0);
    bench_expect(rank, FERRY_EVENT_COMPLETION, FERRY_OK);
    assert_memory_equal(peer->memory, rank->memory, BENCH_MEMORY);
}

static void test_more_connections_take_no_more_of_the_adapter(void **state)
{
    (void)state;
    join_two_pairs();

    const struct ferry_device_view before = bench_device(bench.proxies[0].core);

    for (uint32_t i = 0; i < 500; i++)
        bench_join(from[i % 2], to[i / 2 % 2]);
    assert_int_equal(bench_device(bench.proxies[0].core).queue_pairs, 1);
    assert_int_equal(bench_device(bench.proxies[0].core).receives_reserved,
                     before.receives_reserved);
}

static void test_small_write_waits_for_a_few_segments_of_bulk(void **state)
{
    (void)state;
    bench.config.segment_size = 256 << 10;
    bench.config.pool_size = 32 * bench.config.segment_size;
    join_two_pairs();

    enum {
        BULK = 16 << 20
    };
    static uint8_t memory[2][BULK] __attribute__((aligned(4096)));
    struct ferry_region *source, *target;
    struct ferry_key key;

    assert_int_equal(ferry_client_register(from[0]->client, memory[0], BULK, 0, &source), 0);
    assert_int_equal(
        ferry_client_register(to[0]->client, memory[1], BULK, FERRY_ACCESS_ALL, &target), 0);
    bench_settle();
    ferry_region_key(target, &key);

    const struct ferry_buffer buffer = {memory[0], BULK, source};
    const struct ferry_work bulk = {
        .op = FERRY_OP_WRITE, .buffers = &buffer, .buffer_count = 1, .key = &key};

    for (uint32_t i = 0; i < 4; i++)
        assert_int_equal(ferry_client_post(from[0]->client, from[0]->connection, &bulk), 0);
    bench_expect(from[0], FERRY_EVENT_COMPLETION, FERRY_OK);

    const uint64_t before = bench_counter_of(bench.proxies[1].core, FERRY_COUNTER_bytes_delivered);

    assert_int_equal(bench_post_to(from[1], &to[1]->key, FERRY_OP_WRITE, 1000), 0);
    bench_expect(from[1], FERRY_EVENT_COMPLETION, FERRY_OK);
    assert_in_range(bench_counter_of(bench.proxies[1].core, FERRY_COUNTER_bytes_delivered) - before,
                    1000, 6 * bench.config.segment_size);
}

static void test_sends_with_no_receive_hold_up_only_their_connection(void **state)
{
    (void)state;
    use_small_pools();
    join_two_pairs();
    post_until_full(from[0], to[0], FERRY_OP_SEND);
    bench_settle();
    expect_write(from[1], to[1]);
    assert_int_equal(from[0]->polled, from[0]->taken);
}

static void test_target_that_reads_no_events_holds_up_only_its_connection(void **state)
{
    (void)state;
    use_small_pools();
    join_two_pairs();
    to[0]->stopped = true;
    for (uint32_t round = 0; round < 3; round++) {
        post_until_full(from[0], to[0], FERRY_OP_WRITE_IMM);
        bench_run_for(100 * FERRY_MILLISECOND);
    }
    expect_write(from[1], to[1]);
    to[0]->stopped = false;
    for (uint32_t i = 0; i < bench.config.queue_depth; i++)
        bench_expect(to[0], FERRY_EVENT_IMMEDIATE, FERRY_OK);
}

static void test_initiator_that_reads_no_events_holds_up_only_its_connection(void **state)
{
    (void)state;
    use_small_pools();
    join_two_pairs();
    post_until_full(from[0], to[0], FERRY_OP_READ);
    bench_run_for(100000);
    from[0]->stopped = true;
    bench_run_for(100 * FERRY_MILLISECOND);
    expect_write(from[1], to[1]);
    from[0]->stopped = false;
    for (uint32_t i = 0; i < bench.config.queue_depth; i++)
        bench_expect(from[0], FERRY_EVENT_COMPLETION, FERRY_OK);
}

static void test_death_in_mid_transfer_ends_only_that_ranks_connection(void **state)
{
    (void)state;
    use_small_pools();
    join_two_pairs();
    post_until_full(from[0], to[0], FERRY_OP_WRITE);
    bench_expect(from[0], FERRY_EVENT_COMPLETION, FERRY_OK);
    bench_kill(to[0]);
    expect_write(from[1], to[1]);
    assert_int_equal(bench_counter(FERRY_COUNTER_links_failed), 0);
}

static void test_short_receive_ends_only_its_connection(void **state)
{
    (void)state;
    use_small_pools();
    join_two_pairs();
    assert_int_equal(bench_post_to(to[0], NULL, FERRY_OP_RECEIVE, 100), 0);
    assert_int_equal(bench_post_to(from[0], NULL, FERRY_OP_SEND, BENCH_MEMORY), 0);
    expect_write(from[1], to[1]);
    bench_expect(from[0], FERRY_EVENT_COMPLETION, FERRY_TOO_LONG);
    expect_write(from[1], to[1]);
}

static void deregister(struct bench_rank *rank)
{
    ferry_client_deregister(rank->client, rank->region);
    bench_settle();
    assert_int_equal(ferry_region_state(rank->region), -ENOENT);
}

/* On the direct route the adapter fails the whole queue pair for it. */
static void test_stale_key_on_the_direct_route_ends_only_its_connection(void **state)
{
    struct bench_rank *careless = bench_add(0, FERRY_ROLE_FAR);
    struct bench_rank *careful = bench_add(0, FERRY_ROLE_FAR);
    struct bench_rank *target = bench_add(1, FERRY_ROLE_HOST);
    const struct ferry_key stale = target->key;

    (void)state;
    bench_join(careless, target);
    bench_join(careful, target);
    deregister(target);
    assert_int_equal(ferry_client_register(target->client, target->memory, BENCH_MEMORY,
                                           FERRY_ACCESS_ALL, &target->region),
                     0);
    bench_settle();
    ferry_region_key(target->region, &target->key);
    assert_int_equal(bench_post_to(careless, &stale, FERRY_OP_WRITE, BENCH_MEMORY), 0);
    expect_write(careful, target);
    bench_expect(careless, FERRY_EVENT_COMPLETION, FERRY_REMOTE_ACCESS);
    expect_write(careful, target);
    assert_int_equal(bench_counter(FERRY_COUNTER_link_restarts), 1);
}

/* The reader's completion can overtake the owner's own news that the read is over. */
static void test_owner_may_deregister_once_its_reader_has_finished(void **state)
{
    (void)state;
    for (enum ferry_role role = FERRY_ROLE_FAR; role <= FERRY_ROLE_HOST; role++) {
        struct bench_rank *reader = bench_add(0, FERRY_ROLE_FAR);
        struct bench_rank *owner = bench_add(1, role);

        bench_join(reader, owner);

        const uint64_t reads = bench_counter(FERRY_COUNTER_fabric_reads);

        assert_int_equal(bench_post_to(reader, &owner->key, FERRY_OP_READ, SEGMENT), 0);
        for (uint32_t i = 0; bench_counter(FERRY_COUNTER_fabric_reads) == reads; i++) {
            assert_true(i < 100000);
            bench_run_for(1);
        }
        /* Its answer has left, and the owner sees nothing more until it deregisters. */
        owner->stopped = true;
        bench_expect(reader, FERRY_EVENT_COMPLETION, FERRY_OK);
        owner->stopped = false;
        deregister(owner);
        assert_int_equal(bench_post_to(reader, NULL, FERRY_OP_SEND, 0), 0);
        assert_int_equal(bench_post_to(owner, NULL, FERRY_OP_RECEIVE, 0), 0);
        bench_expect(owner, FERRY_EVENT_COMPLETION, FERRY_OK);
    }
}

static void test_fault_of_the_fabric_ends_one_link_and_the_next_connect_makes_another(void **state)
{
    (void)state;
    join_two_pairs();
    bench.job_key = OTHER_JOB;

    struct bench_rank *other = bench_add(0, FERRY_ROLE_FAR);
    struct bench_rank *other_peer = bench_add(1, FERRY_ROLE_FAR);
    uint32_t number = 0;

    bench_join(other, other_peer);
    while (!ferry_sim_adapter_cut(ferry_sim_adapter_of(bench.proxies[0].fabric), number, true))
        assert_true(++number < 100);
    for (uint32_t i = 0; i < 2; i++) {
        bench_expect(from[i], FERRY_EVENT_DISCONNECTED, FERRY_LINK_LOST);
        bench_expect(to[i], FERRY_EVENT_DISCONNECTED, FERRY_LINK_LOST);
    }
    expect_write(other, other_peer);
    bench_join(from[0], to[0]);
    expect_write(from[0], to[0]);
}

static void test_job_that_fills_the_send_budget_leaves_another_its_turn(void **state)
{
    (void)state;
    use_small_pools();
    bench.config.send_budget = 4;
    join_two_pairs();
    bench.job_key = OTHER_JOB;

    struct bench_rank *other = bench_add(0, FERRY_ROLE_FAR);
    struct bench_rank *other_peer = bench_add(1, FERRY_ROLE_FAR);

    bench_join(other, other_peer);
    for (uint32_t i = 0; i < 2; i++)
        post_until_full(from[i], to[i], FERRY_OP_WRITE);
    bench_expect(from[0], FERRY_EVENT_COMPLETION, FERRY_OK);
    expect_write(other, other_peer);
    assert_in_range(from[0]->polled - from[0]->taken, 0, 4);
}

/* Each host rank is a core, and so needs a link of its own. */
static void test_job_that_runs_out_of_receives_is_told_so_and_another_has_its_share(void **state)
{
    const struct ferry_config roomy = bench.config;

    (void)state;
    bench.config.receive_depth = 16;

    struct bench_rank *hog = bench_add(0, FERRY_ROLE_FAR);

    bench.job_key = OTHER_JOB;

    struct bench_rank *other = bench_add(0, FERRY_ROLE_FAR);

    bench.config = roomy;

    struct bench_rank *other_peer = bench_add(1, FERRY_ROLE_HOST);

    bench.job_key = BENCH_JOB;
    for (uint32_t i = 0; i < 2; i++)
        bench_join(hog, bench_add(1, FERRY_ROLE_HOST));
    assert_int_equal(ferry_client_connect(hog->client, &bench_add(1, FERRY_ROLE_HOST)->address,
                                          BENCH_SERVICE, NULL, 0, 0, &hog->connection),
                     0);

    const struct ferry_event *end = bench_expect(hog, FERRY_EVENT_DISCONNECTED, FERRY_NO_RESOURCES);

    assert_int_equal(end->value, FERRY_RESOURCE_RECEIVES);
    assert_contains(ferry_resource_text(FERRY_RESOURCE_RECEIVES), "receive_depth");
    assert_true(bench_counter(FERRY_COUNTER_short_of_receives) > 0);
    bench_join(other, other_peer);
    expect_write(other, other_peer);
}

static void test_connection_limit_is_named_when_it_is_reached(void **state)
{
    (void)state;
    bench.config.connection_limit = 2;

    struct bench_rank *target = bench_add(1, FERRY_ROLE_FAR);

    bench.config = ferry_config_default;

    struct bench_rank *rank = bench_add(0, FERRY_ROLE_FAR);

    bench_join(rank, target);
    bench_join(rank, target);
    assert_int_equal(ferry_client_connect(rank->client, &target->address, BENCH_SERVICE, NULL, 0, 0,
                                          &rank->connection),
                     0);
    assert_int_equal(bench_expect(rank, FERRY_EVENT_DISCONNECTED, FERRY_NO_RESOURCES)->value,
                     FERRY_RESOURCE_CONNECTIONS);
}

static void test_only_a_rank_that_asks_gets_eager_completion(void **state)
{
    struct ferry_capabilities capabilities;

    (void)state;
    bench.config.eager_completion = true;
    ferry_client_query(bench_add(0, FERRY_ROLE_FAR)->client, &capabilities);
    assert_true(capabilities.eager_completion);
    bench.config.eager_completion = false;

    struct bench_rank *rank = bench_add(0, FERRY_ROLE_FAR);
    struct bench_rank *peer = bench_add(1, FERRY_ROLE_FAR);

    ferry_client_query(rank->client, &capabilities);
    assert_false(capabilities.eager_completion);
    bench_join(rank, peer);
    expect_write(rank, peer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        EMPTY_BENCH_TEST(test_more_connections_take_no_more_of_the_adapter),
        EMPTY_BENCH_TEST(test_small_write_waits_for_a_few_segments_of_bulk),
        EMPTY_BENCH_TEST(test_sends_with_no_receive_hold_up_only_their_connection),
        EMPTY_BENCH_TEST(test_target_that_reads_no_events_holds_up_only_its_connection),
        EMPTY_BENCH_TEST(test_initiator_that_reads_no_events_holds_up_only_its_connection),
        EMPTY_BENCH_TEST(test_death_in_mid_transfer_ends_only_that_ranks_connection),
        EMPTY_BENCH_TEST(test_short_receive_ends_only_its_connection),
        EMPTY_BENCH_TEST(test_stale_key_on_the_direct_route_ends_only_its_connection),
        EMPTY_BENCH_TEST(test_owner_may_deregister_once_its_reader_has_finished),
        EMPTY_BENCH_TEST(test_fault_of_the_fabric_ends_one_link_and_the_next_connect_makes_another),
        EMPTY_BENCH_TEST(test_job_that_fills_the_send_budget_leaves_another_its_turn),
        EMPTY_BENCH_TEST(test_job_that_runs_out_of_receives_is_told_so_and_another_has_its_share),
        EMPTY_BENCH_TEST(test_connection_limit_is_named_when_it_is_reached),
        EMPTY_BENCH_TEST(test_only_a_rank_that_asks_gets_eager_completion),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
