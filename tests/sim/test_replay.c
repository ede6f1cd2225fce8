/* A run is a function of scenario and seed, and its recorded departures stand for the seed. */
#include <errno.h>

#include "harness/plan.h"
#include "runs.h"

static void load_eventful(void)
{
    LOAD(NULL, "cluster.ranks_per_host=3", "cluster.role=mixed",
         "workload.op=write,write_imm,send,read,atomic,message", "workload.size=0..6000",
         "workload.rounds=4", "proxy.pool_size=4K", "proxy.segment_size=1K", "faults.delay=5%",
         "faults.post_fail=5%", "faults.datagram_loss=10%", "faults.datagram_duplicate=5%",
         "faults.packet_stale=5%", "faults.packet_corrupt=2%", "faults.allocation_fail=1%",
         "faults.link_breaks=1", "faults.rank_stops=1", "faults.proxy_crashes=1",
         "faults.garbage_ranks=1");
}

static uint64_t digest_of(uint64_t seed, struct ferry_sim_observer *observer)
{
    scenario.run.seed = seed;
    expect_pass(observer);
    return result.digest;
}

static void test_the_digest_follows_the_seed_and_nothing_else(void **state)
{
    uint64_t first;

    (void)state;
    load_eventful();
    first = digest_of(1, NULL);
    assert_int_not_equal(digest_of(2, NULL), first);
    assert_int_equal(digest_of(1, NULL), first);
    ferry_sim_release();
    assert_int_equal(digest_of(1, NULL), first);
}

static void record(struct ferry_sim_observer *observer, const char *name, uint64_t number)
{
    (void)observer;
    list_departure(name, number);
}

static void test_recorded_departures_replay_the_same_run(void **state)
{
    struct ferry_sim_observer recorder = {.departure = record};

    (void)state;
    for (uint64_t seed = 1; seed <= 20; seed++) {
        uint64_t drawn;

        load_eventful();
        scenario.schedule.policy = (enum ferry_policy)(seed % FERRY_POLICY_LISTED);
        drawn = digest_of(seed, NULL);
        assert_int_equal(digest_of(seed, &recorder), drawn);
        scenario.schedule.policy = FERRY_POLICY_LISTED;
        assert_int_equal(digest_of(seed, NULL), drawn);
        scenario.order_count /= 2;
        assert_int_not_equal(digest_of(seed, NULL), drawn);
    }
}

enum {
    LATE_NS = 70000,
    OPERATION = 5,
};

static uint32_t late_operation;
static uint32_t late_fetches;

static void find_late_fetch(struct ferry_sim_observer *observer,
                            const struct ferry_sim_transfer *transfer)
{
    (void)observer;
    if (transfer->kind == FERRY_SIM_FETCH && transfer->ended_ns - transfer->posted_ns > LATE_NS) {
        assert_true(transfer->to.pooled && transfer->to.actor.proxy && !transfer->to.inbound);
        late_operation = transfer->operation;
        late_fetches++;
    }
}

static void test_a_departure_stays_with_its_operation_when_others_are_removed(void **state)
{
    struct ferry_sim_observer observer = {.transfer = find_late_fetch};

    (void)state;
    LOAD(NULL, "workload.pattern=pair", "schedule.policy=listed");
    assert_int_equal(ferry_plan_list(&scenario, 100), 0);
    list_departure("late.fetch.op5.0", LATE_NS);
    list_departure("late.fetch.op99.0", LATE_NS);
    list_departure("crash.rank7.op1", 0);
    for (int removed = 0; removed <= OPERATION; removed++) {
        late_fetches = 0;
        expect_pass(&observer);
        assert_int_equal(late_fetches, 1);
        assert_int_equal(late_operation, OPERATION);
        memmove(scenario.operations, scenario.operations + 1,
                --scenario.operation_count * sizeof(*scenario.operations));
    }
}

static void test_a_slow_run_is_cut_short_only_on_request(void **state)
{
    const struct ferry_sim_options impatient = {.patience_ns = 1};

    (void)state;
    LOAD(NULL, "workload.rounds=2000");
    assert_int_equal(ferry_sim_run(&scenario, &impatient, &result), -ETIME);
    expect_pass(NULL);
    /* Here no operation goes on, for 10 s. */
    LOAD(NULL, "workload.rounds=1", "proxy.keepalive=1ms", "schedule.policy=listed");
    list_departure("stop.rank1.op1", UINT64_C(10000000000));
    assert_int_equal(ferry_sim_run(&scenario, &impatient, &result), -ETIME);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SIM_TEST(test_the_digest_follows_the_seed_and_nothing_else),
        SIM_TEST(test_recorded_departures_replay_the_same_run),
        SIM_TEST(test_a_departure_stays_with_its_operation_when_others_are_removed),
        SIM_TEST(test_a_slow_run_is_cut_short_only_on_request),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
