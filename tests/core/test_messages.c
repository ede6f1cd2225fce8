/* Tagged messages beyond what a receiver holds for them. */
#include "bench.h"

static void send_tag(struct bench_rank *rank, const struct bench_rank *peer, uint32_t tag)
{
    const struct ferry_buffer buffer = {rank->memory + tag, 1, rank->region};

    rank->memory[tag] = (uint8_t)(tag + 1);
    assert_int_equal(ferry_client_message_send(rank->client, &peer->address, tag, &buffer, 1, 0),
                     0);
}

static void receive_tag(struct bench_rank *rank, uint32_t tag)
{
    const struct ferry_buffer buffer = {rank->memory, 1, rank->region};

    assert_int_equal(ferry_client_message_receive(rank->client, NULL, tag, &buffer, 1, 0), 0);
    assert_int_equal(bench_expect(rank, FERRY_EVENT_COMPLETION, FERRY_OK)->value, tag);
    assert_int_equal(rank->memory[0], tag + 1);
}

static void test_last_message_can_be_received_first(void **state)
{
    (void)state;
    bench.config.unexpected_limit = 2;
    for (enum ferry_role role = FERRY_ROLE_FAR; role <= FERRY_ROLE_HOST; role++) {
        struct bench_rank *sender = bench_add(0, role);
        struct bench_rank *receiver = bench_add(1, role);

        for (uint32_t tag = 0; tag < bench.config.message_depth; tag++)
            send_tag(sender, receiver, tag);
        bench_run_for(3 * bench.config.connect_timeout_ns);
        for (uint32_t tag = bench.config.message_depth; tag-- > 0;)
            receive_tag(receiver, tag);
        for (uint32_t tag = 0; tag < bench.config.message_depth; tag++)
            bench_expect(sender, FERRY_EVENT_COMPLETION, FERRY_OK);
    }
}

static void test_senders_that_have_gone_leave_room_for_new_ones(void **state)
{
    (void)state;
    bench.config.connection_limit = 2;

    struct bench_rank *receiver = bench_add(1, FERRY_ROLE_FAR);

    for (uint32_t tag = 0; tag < 8; tag++) {
        struct bench_rank *sender = bench_add(0, FERRY_ROLE_FAR);

        send_tag(sender, receiver, tag);
        receive_tag(receiver, tag);
        bench_expect(sender, FERRY_EVENT_COMPLETION, FERRY_OK);
        bench_kill(sender);
    }
}

static void test_idle_peers_are_forgotten_and_can_send_again(void **state)
{
    struct bench_rank *sender = bench_add(0, FERRY_ROLE_FAR);
    struct bench_rank *receiver = bench_add(1, FERRY_ROLE_FAR);

    (void)state;
    for (uint32_t tag = 0; tag < 2; tag++) {
        send_tag(sender, receiver, tag);
        receive_tag(receiver, tag);
        bench_expect(sender, FERRY_EVENT_COMPLETION, FERRY_OK);
        bench_run_for(5 * bench.config.connect_timeout_ns);
        assert_int_equal(
            bench_device(bench.proxies[1].core).marks[FERRY_MARK_message_peer_forgotten], tag + 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        EMPTY_BENCH_TEST(test_last_message_can_be_received_first),
        EMPTY_BENCH_TEST(test_senders_that_have_gone_leave_room_for_new_ones),
        EMPTY_BENCH_TEST(test_idle_peers_are_forgotten_and_can_send_again),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
