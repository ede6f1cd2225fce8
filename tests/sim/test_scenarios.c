/* The sound core on the shipped scenarios, and under each kind of fault. */
#include "os/clock.h"
#include "os/memory.h"
#include "runs.h"

#define ALL_OPERATIONS "workload.op=write,write_imm,send,read,atomic,message"

static void test_alltoall_wraps_waits_and_releases_out_of_order(void **state)
{
    (void)state;
    LOAD("alltoall", NULL);
    expect_pass(NULL);
    assert_int_equal(result.ops.completed, 2800);
    assert_true(counter("pool_wraps") > 0);
    assert_true(counter("pool_waits") > 0);
    assert_true(counter("out_of_order_releases") > 0);
}

static void test_any_calls_keep_every_promise_in_every_role(void **state)
{
    (void)state;
    LOAD("calls", "workload.rounds=12", "workload.mistakes=15%");
    for (uint32_t run = 0; run < 16; run++) {
        scenario.run.seed = run;
        scenario.cluster.role = (enum ferry_cluster_role)(run % 4);
        scenario.proxy.eager_completion = run / 4 % 2;
        expect_pass(NULL);
        assert_true(result.ops.completed > 20);
        assert_true(result.ops.failed > 0);
    }
}

static void test_proxy_that_stops_loses_its_links_only_after_stall_timeout(void **state)
{
    (void)state;
    LOAD(NULL, "workload.rounds=200", "schedule.policy=listed");
    list_departure("stop.proxy1.op100", 7 * FERRY_SECOND);
    expect_pass(NULL);
    assert_int_equal(result.ops.failed, 0);
    scenario.order[0].number = 12 * FERRY_SECOND;
    expect_pass(NULL);
    assert_int_equal(counter("stall_timeouts"), 1);
    assert_true(result.ops.failed > 0);
}

static void test_small_writes_all_complete(void **state)
{
    (void)state;
    LOAD("small-writes", NULL);
    expect_pass(NULL);
    assert_int_equal(result.ops.completed, 112000);
}

static void test_smallest_geometry_carries_every_operation_under_every_policy(void **state)
{
    (void)state;
    LOAD("smallest", NULL);
    expect_pass(NULL);
    assert_int_equal(result.ops.completed, 600);
    LOAD("smallest", ALL_OPERATIONS, "cluster.role=mixed");
    for (int policy = 0; policy <= FERRY_POLICY_LISTED; policy++) {
        scenario.schedule.policy = (enum ferry_policy)policy;
        expect_pass(NULL);
        assert_int_equal(result.ops.completed, 600);
    }
}

static void test_incast_fails_no_operation(void **state)
{
    (void)state;
    LOAD("incast", NULL);
    for (scenario.run.seed = 1; scenario.run.seed <= 5; scenario.run.seed++) {
        expect_pass(NULL);
        assert_int_equal(result.ops.completed, 600);
    }
}

static void test_crashes_fail_operations_and_nothing_else(void **state)
{
    uint64_t failed = 0;

    (void)state;
    LOAD("crashes", NULL);
    for (scenario.run.seed = 1; scenario.run.seed <= 10; scenario.run.seed++) {
        expect_pass(NULL);
        failed += result.ops.failed;
    }
    assert_true(failed > 0);
}

static void test_a_long_message_resends_only_what_was_lost(void **state)
{
    (void)state;
    LOAD(NULL, "workload.pattern=pair", "workload.op=message", "workload.size=16MiB",
         "workload.rounds=1", "faults.datagram_loss=20%");
    for (scenario.run.seed = 1; scenario.run.seed <= 2; scenario.run.seed++) {
        const uint64_t least = (16 << 20) / scenario.device.port_mtu;

        expect_pass(NULL);
        assert_int_equal(result.ops.completed, 1);
        assert_in_range(result.datagrams, least * 6 / 5, least * 3 / 2);
    }
}

/* One round of keepalives takes longer than the time between two. */
static void test_keepalives_leave_a_small_budget_to_the_work_of_many_links(void **state)
{
    (void)state;
    LOAD(NULL, "cluster.hosts=100", "cluster.role=host", "workload.pattern=incast",
         "workload.size=8", "workload.rounds=2", "proxy.send_budget=2", "proxy.keepalive=1ms",
         "device.link_latency=20us", "proxy.connect_timeout=200ms", "proxy.pool_size=64KiB",
         "proxy.segment_size=4KiB");
    expect_pass(NULL);
    assert_int_equal(result.ops.completed, 198);
    assert_int_equal(counter("link_restarts"), 0);
}

static void test_restarts_on_a_slow_link_do_not_feed_on_doubled_datagrams(void **state)
{
    (void)state;
    LOAD(NULL, "cluster.hosts=1", "cluster.ranks_per_host=10", "cluster.role=mixed",
         "workload.size=0..58", "workload.rounds=1", "faults.datagram_duplicate=100%",
         "schedule.policy=in_order", "proxy.stall_timeout=80s", "proxy.connect_timeout=80s",
         "device.link_bandwidth=12000B/s");
    expect_pass(NULL);
    assert_true(counter("link_restarts") > 0);
    assert_in_range(result.datagrams, 1, 5000);
}

static uint64_t last_completion_ns[2]; /* By job. */
static uint64_t successes[2];
static uint32_t faults;

static void note_event(struct ferry_sim_observer *observer, const struct ferry_sim_event *event)
{
    (void)observer;
    faults += event->kind == FERRY_SIM_FAULT;
    if (event->kind == FERRY_SIM_COMPLETED) {
        last_completion_ns[event->actor.number % 2] = event->time_ns;
        successes[event->actor.number % 2] += strcmp(event->text, ferry_status_text(FERRY_OK)) == 0;
    }
}

static struct ferry_sim_observer watcher = {.event = note_event};

/* Rank 6 embeds its core, so once stopped it pins the out pool that job 0 has at proxy 0. */
static void test_a_rank_stopped_for_good_holds_up_only_its_own_connections(void **state)
{
    (void)state;
    LOAD(NULL, "cluster.ranks_per_host=4", "cluster.jobs=2", "schedule.policy=listed",
         "cluster.roles=far,far,far,far,far,far,host,far", "workload.op=write_imm",
         "workload.rounds=100", "proxy.pool_size=16K", "proxy.segment_size=4K");
    list_departure("stop.rank6.op240", 0);
    memset(successes, 0, sizeof(successes));
    expect_pass(&watcher);
    assert_int_equal(successes[1], 100 * 4 * 3);
    assert_in_range(successes[0], 100 * 3 * 2, 100 * 4 * 3 - 1);
    assert_int_equal(counter("stall_timeouts"), 0);
    assert_true(counter("link_restarts") > 0);
    assert_true(last_completion_ns[0] < scenario.proxy.stall_timeout_ns / 10);
    assert_true(last_completion_ns[1] < 20 * FERRY_MILLISECOND);
}

static void test_messages_end_when_a_stopped_sender_holds_the_only_receive(void **state)
{
    (void)state;
    LOAD(NULL, "cluster.hosts=3", "cluster.role=host", "workload.op=message,write",
         "workload.size=300K", "proxy.message_depth=1", "faults.rank_hangs=1");
    for (scenario.run.seed = 1; scenario.run.seed <= 10; scenario.run.seed++)
        expect_pass(NULL);
}

static void test_every_fault_strikes_and_is_survived(void **state)
{
    static const char *const kinds[] = {
        "faults.link_breaks=2",      "faults.rank_stops=2",         "faults.rank_hangs=1",
        "faults.rank_crashes=1",     "faults.proxy_crashes=2",      "faults.card_losses=2",
        "faults.device_losses=2",    "faults.garbage_ranks=1",      "faults.garbage_peers=1",
        "faults.allocation_fail=5%", "faults.registration_fail=5%",
    };

    (void)state;
    for (size_t i = 0; i < FERRY_COUNT_OF(kinds); i++) {
        LOAD(NULL, "cluster.ranks_per_host=3", "cluster.role=mixed", ALL_OPERATIONS,
             "workload.size=0..6000", "workload.rounds=6", "faults.datagram_duplicate=5%",
             "faults.packet_corrupt=5%", "faults.packet_stale=5%", kinds[i]);
        faults = 0;
        for (scenario.run.seed = 1; scenario.run.seed <= 10; scenario.run.seed++)
            expect_pass(&watcher);
        if (!faults)
            fail_msg("nothing came of %s", kinds[i]);
    }
}

static double gigabytes_a_second(const char *bandwidth)
{
    LOAD(NULL, "workload.pattern=pair", "workload.size=1MiB", "workload.rounds=20",
         "proxy.pool_size=1MiB", "proxy.ring_entries=64", "schedule.policy=in_order", bandwidth);
    expect_pass(NULL);
    return (double)result.bytes / (double)result.busy_ns;
}

static void test_virtual_throughput_is_that_of_the_slowest_hop(void **state)
{
    (void)state;
    assert_in_range(100 * gigabytes_a_second("device.link_bandwidth=1GB/s"), 90, 108);
    assert_in_range(100 * gigabytes_a_second("device.bus_bandwidth=2GB/s"), 180, 215);
}

/* Ranks 0 and 1 each write to a host of their own, and only their buses are slow. */
static double gigabytes_a_second_from(const char *cards)
{
    LOAD(NULL, "cluster.hosts=3", "cluster.ranks_per_host=2", cards, "schedule.policy=in_order",
         "operations.0=write from=0 to=2 size=8MiB", "operations.1=write from=1 to=4 size=8MiB",
         "host0.bus_bandwidth=1GB/s");
    expect_pass(NULL);
    return (double)result.bytes / (double)result.busy_ns;
}

static void test_the_ranks_of_a_card_share_its_bandwidth(void **state)
{
    (void)state;
    assert_in_range(100 * gigabytes_a_second_from("cluster.cards_per_host=1"), 90, 101);
    assert_in_range(100 * gigabytes_a_second_from("cluster.cards_per_host=2"), 180, 202);
}

static uint32_t struck_ranks; /* A bit for each. */

static void note_struck(struct ferry_sim_observer *observer, const struct ferry_sim_event *event)
{
    (void)observer;
    if (event->kind == FERRY_SIM_FAULT)
        struck_ranks |= 1U << event->actor.number;
}

static void test_a_lost_card_takes_all_its_ranks_and_no_others(void **state)
{
    struct ferry_sim_observer observer = {.event = note_struck};

    (void)state;
    LOAD(NULL, "cluster.ranks_per_host=6", "cluster.cards_per_host=2", "schedule.policy=listed");
    list_departure("lose_card.rank10.op200", 0);
    expect_pass(&observer);
    assert_int_equal(struck_ranks, 1 << 9 | 1 << 10 | 1 << 11);
    assert_true(result.ops.failed > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SIM_TEST(test_alltoall_wraps_waits_and_releases_out_of_order),
        SIM_TEST(test_any_calls_keep_every_promise_in_every_role),
        SIM_TEST(test_proxy_that_stops_loses_its_links_only_after_stall_timeout),
        SIM_TEST(test_small_writes_all_complete),
        SIM_TEST(test_smallest_geometry_carries_every_operation_under_every_policy),
        SIM_TEST(test_incast_fails_no_operation),
        SIM_TEST(test_crashes_fail_operations_and_nothing_else),
        SIM_TEST(test_a_long_message_resends_only_what_was_lost),
        SIM_TEST(test_keepalives_leave_a_small_budget_to_the_work_of_many_links),
        SIM_TEST(test_restarts_on_a_slow_link_do_not_feed_on_doubled_datagrams),
        SIM_TEST(test_a_rank_stopped_for_good_holds_up_only_its_own_connections),
        SIM_TEST(test_messages_end_when_a_stopped_sender_holds_the_only_receive),
        SIM_TEST(test_every_fault_strikes_and_is_survived),
        SIM_TEST(test_virtual_throughput_is_that_of_the_slowest_hop),
        SIM_TEST(test_the_ranks_of_a_card_share_its_bandwidth),
        SIM_TEST(test_a_lost_card_takes_all_its_ranks_and_no_others),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
