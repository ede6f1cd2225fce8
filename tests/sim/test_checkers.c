/* Each checker can fire: a layer between the sound core and its devices plays a broken core. */
#include <errno.h>
#include <signal.h>

#include "runs.h"
#include "util/assert.h"

static struct ferry_fabric_ops honest_fabric, broken_fabric;
static struct ferry_bus_ops honest_bus, broken_bus;
static void (*sabotage)(void);
static uint32_t victim; /* The host whose proxy is broken. */
static uint32_t calls;

static void wrap(struct ferry_sim_observer *observer, uint32_t host, struct ferry_fabric **fabric,
                 struct ferry_bus **bus)
{
    (void)observer;
    if (host != victim)
        return;
    broken_fabric = honest_fabric = *(*fabric)->ops;
    broken_bus = honest_bus = *(*bus)->ops;
    sabotage();
    (*fabric)->ops = &broken_fabric;
    (*bus)->ops = &broken_bus;
}

static int load_pair(void **state)
{
    (void)state;
    LOAD(NULL, "workload.pattern=pair", "workload.op=write_imm", "workload.overlapping=0",
         "schedule.policy=listed");
    return 0;
}

static void expect_finding(uint32_t host, void (*how)(void), enum ferry_finding_kind kind,
                           const char *checker)
{
    struct ferry_sim_observer observer = {.wrap = wrap};

    victim = host;
    sabotage = how;
    calls = 0;
    run_once(&observer);
    if (result.finding.kind != kind || (checker && strcmp(result.finding.checker, checker) != 0))
        fail_msg("found %s (%s): %s", ferry_finding_kind_names[result.finding.kind],
                 result.finding.checker, result.finding.message);
}

/* Defines `name`, which puts `function` in place of one of the devices' operations. */
#define SABOTAGE(name, operation, function) \
    static void name(void)                  \
    {                                       \
        operation = function;               \
    }

static int dma_one_short(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint,
                         enum ferry_bus_direction direction, uint64_t local, uint64_t peer,
                         uint32_t length)
{
    static uint64_t previous_end;

    if (++calls == 2)
        local = previous_end - 1;
    previous_end = local + length;
    return honest_bus.dma(bus, endpoint, direction, local, peer, length);
}
SABOTAGE(slip_in_the_pool, broken_bus.dma, dma_one_short)

static void test_overlap_names_both_operations_and_shows_the_pool(void **state)
{
    const char *explanation;

    (void)state;
    expect_finding(0, slip_in_the_pool, FERRY_FINDING_OVERLAP, "live bytes reused");
    explanation = ferry_text_string(&result.explanation);
    assert_contains(result.finding.message, "out pool of proxy 0");
    assert_contains(result.finding.message, "by 1 byte, slice [0, ");
    assert_contains(result.finding.message, ") of op 0 (rank 0 -> 1)");
    assert_contains(explanation, "> [0, ");
    assert_contains(explanation, "op 1 (rank 0 -> 1)");
    assert_contains(explanation, "out slice taken");
    assert_contains(explanation, "In pool");
    assert_contains(explanation, "requests out");
}

static uint64_t fenced_at_once(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint)
{
    honest_bus.fenced(bus, endpoint);
    return UINT64_MAX;
}
SABOTAGE(skip_fences, broken_bus.fenced, fenced_at_once)

static void test_forwarding_bytes_before_they_arrive_is_overlap(void **state)
{
    (void)state;
    list_departure("late.fetch.op0.0", 100000);
    expect_finding(0, skip_fences, FERRY_FINDING_OVERLAP, "read of bytes not staged");
}

static int dma_astray(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint,
                      enum ferry_bus_direction direction, uint64_t local, uint64_t peer,
                      uint32_t length)
{
    return honest_bus.dma(bus, endpoint, direction, local, peer + 1, length);
}
SABOTAGE(slip_in_the_rank, broken_bus.dma, dma_astray)

static void test_bytes_in_the_wrong_place_are_corruption(void **state)
{
    (void)state;
    expect_finding(1, slip_in_the_rank, FERRY_FINDING_CORRUPTION, NULL);
}

static uint64_t offset_mask;

static int dma_masked(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint,
                      enum ferry_bus_direction direction, uint64_t local, uint64_t peer,
                      uint32_t length)
{
    return honest_bus.dma(bus, endpoint, direction, local, peer & offset_mask, length);
}
SABOTAGE(mask_offsets, broken_bus.dma, dma_masked)

static void test_a_window_is_whole_pages_but_only_its_region_may_be_touched(void **state)
{
    (void)state;
    offset_mask = ~(uint64_t)UINT32_MAX;
    expect_finding(1, mask_offsets, FERRY_FINDING_CORRUPTION, "beyond a region");
    offset_mask = UINT32_MAX;
    expect_finding(1, mask_offsets, FERRY_FINDING_MISUSE, "outside the windows");
}

static int post_in_halves(struct ferry_fabric *fabric, struct ferry_qp *qp,
                          const struct ferry_wr *wrs, uint32_t count)
{
    struct ferry_wr halves[2] = {wrs[0], wrs[0]};

    if (wrs[0].opcode != FERRY_WR_READ)
        return honest_fabric.post(fabric, qp, wrs, count);
    halves[0].length /= 2;
    halves[1].length -= halves[0].length;
    halves[1].buffer += halves[0].length;
    halves[1].remote_address += halves[0].length;
    return honest_fabric.post(fabric, qp, halves, 2) / 2;
}
SABOTAGE(halve_reads, broken_fabric.post, post_in_halves)

static void test_more_reads_than_the_setting_allows_is_misuse(void **state)
{
    (void)state;
    scenario.proxy.max_reads = 1;
    expect_finding(1, halve_reads, FERRY_FINDING_MISUSE, "read limit");
}

static void keep_memory(struct ferry_fabric *fabric, struct ferry_memory *memory)
{
    (void)fabric;
    (void)memory;
}
SABOTAGE(keep_registrations, broken_fabric.memory_deregister, keep_memory)

static void test_freeing_registered_memory_is_misuse(void **state)
{
    (void)state;
    expect_finding(0, keep_registrations, FERRY_FINDING_MISUSE, "freed while registered");
}

static uint32_t poll_and_fail(struct ferry_fabric *fabric, struct ferry_fabric_event *events,
                              uint32_t capacity)
{
    const uint32_t count = honest_fabric.poll(fabric, events, capacity);

    for (uint32_t i = 0; i < count; i++) {
        /* The earlier ones make the connection. */
        if (events[i].kind == FERRY_FABRIC_WORK_DONE && ++calls == 3)
            events[i].status = FERRY_FABRIC_UNREACHABLE;
    }
    return count;
}
SABOTAGE(fail_work, broken_fabric.poll, poll_and_fail)

static void test_a_fault_explains_failures_only_of_the_connections_that_it_touches(void **state)
{
    (void)state;
    LOAD(NULL, "cluster.hosts=3", "workload.pattern=pair", "schedule.policy=listed");
    expect_finding(2, fail_work, FERRY_FINDING_COMPLETION, NULL);
    assert_contains(result.finding.message, "no fault");
    list_departure("crash.proxy1.op0", 0);
    expect_finding(2, fail_work, FERRY_FINDING_COMPLETION, NULL);
    list_departure("link_break.r0-r2.op0", 0);
    expect_finding(2, fail_work, FERRY_FINDING_NONE, NULL);
}

static void arm_at_first(struct ferry_bus *bus)
{
    if (++calls < 8)
        honest_bus.arm(bus);
}
SABOTAGE(forget_to_arm, broken_bus.arm, arm_at_first)

static void test_a_lost_wake_up_is_a_stall_even_if_a_timer_hides_it(void **state)
{
    (void)state;
    scenario.workload.rounds = 50;
    expect_finding(0, forget_to_arm, FERRY_FINDING_STALL, "lost wake-up");
    assert_contains(ferry_text_string(&result.explanation), "What the ranks wait for");
}

static void arm_never(struct ferry_bus *bus)
{
    (void)bus;
}
SABOTAGE(never_arm, broken_bus.arm, arm_never)

static void test_a_core_that_never_wakes_is_a_stall(void **state)
{
    (void)state;
    expect_finding(0, never_arm, FERRY_FINDING_STALL, "nothing moves");
}

static int swallow_reports(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint,
                           const uint8_t *message, uint32_t length)
{
    return ++calls > 6 ? 0 : honest_bus.send(bus, endpoint, message, length);
}
SABOTAGE(fall_silent, broken_bus.send, swallow_reports)

static void test_keepalives_do_not_hide_a_stall(void **state)
{
    (void)state;
    scenario.workload.rounds = 50;
    expect_finding(0, fall_silent, FERRY_FINDING_STALL, "only timers move");
}

static uint64_t fenced_never(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint)
{
    honest_bus.fenced(bus, endpoint);
    return 0;
}
SABOTAGE(miss_fences, broken_bus.fenced, fenced_never)

static void test_polling_in_vain_is_a_stall(void **state)
{
    (void)state;
    expect_finding(0, miss_fences, FERRY_FINDING_STALL, "spinning");
}

static void keep_route(struct ferry_fabric *fabric, struct ferry_route *route)
{
    (void)fabric;
    (void)route;
}
SABOTAGE(keep_routes, broken_fabric.route_destroy, keep_route)

static void test_a_device_object_left_over_is_a_leak(void **state)
{
    (void)state;
    expect_finding(0, keep_routes, FERRY_FINDING_LEAK, "device objects");
}

static uint32_t poll_but_not_drained(struct ferry_fabric *fabric, struct ferry_fabric_event *events,
                                     uint32_t capacity)
{
    const uint32_t count = honest_fabric.poll(fabric, events, capacity);
    uint32_t kept = 0;

    for (uint32_t i = 0; i < count; i++) {
        if (events[i].kind != FERRY_FABRIC_QP_DRAINED)
            events[kept++] = events[i];
    }
    return kept;
}
SABOTAGE(miss_drains, broken_fabric.poll, poll_but_not_drained)

static void test_what_a_dead_rank_leaves_behind_is_a_leak(void **state)
{
    (void)state;
    list_departure("crash.rank0.op3", 0);
    expect_finding(0, miss_drains, FERRY_FINDING_LEAK, "never idle");
}

static int post_no_receives(struct ferry_fabric *fabric, uint32_t count)
{
    (void)fabric;
    return (int)count;
}
SABOTAGE(skip_receives, broken_fabric.post_receives, post_no_receives)

static void test_receiver_not_ready_with_credits_on_is_misuse(void **state)
{
    (void)state;
    expect_finding(1, skip_receives, FERRY_FINDING_MISUSE, "receiver not ready");
}

static int create_shallow(struct ferry_fabric *fabric, struct ferry_domain *domain, uint32_t depth,
                          struct ferry_qp **qp)
{
    (void)depth;
    return honest_fabric.qp_create(fabric, domain, 1, qp);
}
SABOTAGE(shrink_queues, broken_fabric.qp_create, create_shallow)

static void test_a_send_queue_overrun_is_misuse(void **state)
{
    (void)state;
    expect_finding(1, shrink_queues, FERRY_FINDING_MISUSE, "send queue overrun");
}

static int connect_narrow(struct ferry_fabric *fabric, struct ferry_qp *qp,
                          const struct ferry_qp_path *path)
{
    struct ferry_qp_path narrow = *path;

    narrow.mtu /= 2;
    return honest_fabric.qp_connect(fabric, qp, &narrow);
}
SABOTAGE(narrow_paths, broken_fabric.qp_connect, connect_narrow)

static void test_ends_that_differ_in_mtu_are_misuse(void **state)
{
    (void)state;
    expect_finding(1, narrow_paths, FERRY_FINDING_MISUSE, "path mismatch");
}

static int connect_if_active(struct ferry_fabric *fabric, struct ferry_qp *qp,
                             const struct ferry_qp_path *path)
{
    return path->active ? honest_fabric.qp_connect(fabric, qp, path) : 0;
}
SABOTAGE(skip_passive_ends, broken_fabric.qp_connect, connect_if_active)

static void test_posting_to_an_end_that_is_not_connected_is_misuse(void **state)
{
    (void)state;
    expect_finding(1, skip_passive_ends, FERRY_FINDING_MISUSE, "peer not connected");
}

static uint64_t last_peer_offset;

static int dma_and_remember(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint,
                            enum ferry_bus_direction direction, uint64_t local, uint64_t peer,
                            uint32_t length)
{
    last_peer_offset = peer;
    return honest_bus.dma(bus, endpoint, direction, local, peer, length);
}

static uint64_t fenced_never_but_busy(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint)
{
    uint8_t byte;

    assert_int_equal(honest_bus.get(bus, endpoint, last_peer_offset, &byte, 1), 0);
    return fenced_never(bus, endpoint);
}

static void copy_for_ever(void)
{
    broken_bus.dma = dma_and_remember;
    broken_bus.fenced = fenced_never_but_busy;
}

static void test_bytes_that_move_to_no_end_are_a_stall(void **state)
{
    (void)state;
    expect_finding(0, copy_for_ever, FERRY_FINDING_STALL, "livelock");
}

static int start_never(struct ferry_fabric *fabric, const struct ferry_fabric_queues *queues,
                       struct ferry_fabric_address *self)
{
    (void)fabric;
    (void)queues;
    (void)self;
    return -EIO;
}
SABOTAGE(refuse_to_start, broken_fabric.start, start_never)

static void test_failing_to_open_needs_a_fault(void **state)
{
    (void)state;
    expect_finding(0, refuse_to_start, FERRY_FINDING_COMPLETION, "open failed");
}

static int fence_and_fail(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint,
                          uint64_t ticket)
{
    (void)bus;
    (void)endpoint;
    (void)ticket;
    ferry_assert_fail("/any/where/core/proxy/pool.c", 7, "head != tail");
}
SABOTAGE(fail_an_assertion, broken_bus.fence, fence_and_fail)

static int fence_and_die(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint,
                         uint64_t ticket)
{
    (void)raise(SIGFPE);
    return honest_bus.fence(bus, endpoint, ticket);
}
SABOTAGE(raise_a_signal, broken_bus.fence, fence_and_die)

/* Two of the watchdog's periods go by within one call. */
static int fence_for_ever(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint,
                          uint64_t ticket)
{
    (void)raise(SIGVTALRM);
    (void)raise(SIGVTALRM);
    return honest_bus.fence(bus, endpoint, ticket);
}
SABOTAGE(loop_for_ever, broken_bus.fence, fence_for_ever)

static void test_assertions_signals_and_loops_are_crashes_and_the_next_run_is_sound(void **state)
{
    (void)state;
    expect_finding(0, fail_an_assertion, FERRY_FINDING_CRASH, "assertion");
    assert_contains(result.finding.message, "proxy 0, at proxy/pool.c:7: head != tail");
    expect_finding(0, raise_a_signal, FERRY_FINDING_CRASH, "signal");
    expect_finding(0, loop_for_ever, FERRY_FINDING_CRASH, "endless loop");
    expect_pass(NULL);
}

#define ON_PAIR(test) cmocka_unit_test_setup_teardown(test, load_pair, forget_runs)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_PAIR(test_overlap_names_both_operations_and_shows_the_pool),
        ON_PAIR(test_forwarding_bytes_before_they_arrive_is_overlap),
        ON_PAIR(test_bytes_in_the_wrong_place_are_corruption),
        ON_PAIR(test_a_window_is_whole_pages_but_only_its_region_may_be_touched),
        ON_PAIR(test_more_reads_than_the_setting_allows_is_misuse),
        ON_PAIR(test_freeing_registered_memory_is_misuse),
        SIM_TEST(test_a_fault_explains_failures_only_of_the_connections_that_it_touches),
        ON_PAIR(test_a_lost_wake_up_is_a_stall_even_if_a_timer_hides_it),
        ON_PAIR(test_a_core_that_never_wakes_is_a_stall),
        ON_PAIR(test_keepalives_do_not_hide_a_stall),
        ON_PAIR(test_polling_in_vain_is_a_stall),
        ON_PAIR(test_a_device_object_left_over_is_a_leak),
        ON_PAIR(test_what_a_dead_rank_leaves_behind_is_a_leak),
        ON_PAIR(test_receiver_not_ready_with_credits_on_is_misuse),
        ON_PAIR(test_a_send_queue_overrun_is_misuse),
        ON_PAIR(test_ends_that_differ_in_mtu_are_misuse),
        ON_PAIR(test_posting_to_an_end_that_is_not_connected_is_misuse),
        ON_PAIR(test_bytes_that_move_to_no_end_are_a_stall),
        ON_PAIR(test_failing_to_open_needs_a_fault),
        ON_PAIR(test_assertions_signals_and_loops_are_crashes_and_the_next_run_is_sound),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
