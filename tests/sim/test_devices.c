/* Where the simulated devices go beyond the conformance suites: they refuse what soft-RoCE lets
 * pass, and take the liberties that real devices seldom do. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "sim/rig/rig.h"

enum {
    DEPTH = 4,
    COMPLETIONS = 8,
    SIZE = 1024,
    TRIES = 200,
};

static struct ferry_sim_rig rig;

static struct side {
    struct ferry_fabric *fabric;
    const struct ferry_fabric_ops *ops;
    struct ferry_fabric_address address;
    struct ferry_domain *domain;
    struct ferry_memory *memory;
    struct ferry_qp *qp;
    uint8_t bytes[2 * SIZE];
} a, b;

static void pass_time(uint64_t ns)
{
    ferry_sim_scheduler_run(&rig.machine.scheduler, ferry_sim_now(&rig.machine) + ns);
}

static uint32_t poll_side(struct side *side)
{
    struct ferry_fabric_event events[16];

    return side->ops->poll(side->fabric, events, 16);
}

static void open_side(struct side *side, unsigned number)
{
    const struct ferry_fabric_queues queues = {COMPLETIONS, COMPLETIONS, 2};

    rig.fabric_rig.open(&rig.fabric_rig, number, &side->fabric, NULL);
    side->ops = side->fabric->ops;
    assert_int_equal(side->ops->start(side->fabric, &queues, &side->address), 0);
    assert_int_equal(side->ops->domain_create(side->fabric, &side->domain), 0);
    assert_int_equal(side->ops->memory_register(side->fabric, side->domain, side->bytes,
                                                sizeof(side->bytes), 7, &side->memory),
                     0);
    assert_int_equal(side->ops->qp_create(side->fabric, side->domain, DEPTH, &side->qp), 0);
}

static int connect_to(struct side *side, const struct side *peer, uint32_t mtu)
{
    const struct ferry_qp_path path = {peer->qp->address, side == &a, mtu, 4, 7, 7, 1000000, 1000};

    return side->ops->qp_connect(side->fabric, side->qp, &path);
}

static int open_sides(void **state)
{
    (void)state;
    ferry_sim_rig_init(&rig, 1, FERRY_SIM_UNIFORM);
    open_side(&a, 0);
    open_side(&b, 1);
    return 0;
}

static int connect_sides(void **state)
{
    open_sides(state);
    assert_int_equal(connect_to(&b, &a, 1024), 0);
    assert_int_equal(connect_to(&a, &b, 1024), 0);
    pass_time(100000);
    assert_int_equal(poll_side(&a) + poll_side(&b), 2);
    return 0;
}

static int close_rig(void **state)
{
    (void)state;
    ferry_sim_rig_close(&rig, NULL);
    return 0;
}

static int post(enum ferry_wr_opcode opcode, uint32_t flags, uint32_t local, uint32_t length)
{
    const struct ferry_wr wr = {.buffer = a.bytes + local,
                                .memory = a.memory,
                                .remote_address = b.memory->remote_base,
                                .remote_key = b.memory->remote_key,
                                .length = length,
                                .opcode = opcode,
                                .flags = flags};

    return a.ops->post(a.fabric, a.qp, &wr, 1);
}

static void expect_broken(const char *rule)
{
    assert_non_null(rig.broken_rule);
    assert_string_equal(rig.broken_rule, rule);
    rig.broken_rule = NULL;
}

static void test_unsignalled_work_holds_its_slot_until_a_later_completion_is_polled(void **state)
{
    (void)state;
    for (int i = 0; i < DEPTH; i++)
        assert_int_equal(post(FERRY_WR_WRITE, i == DEPTH - 1 ? FERRY_WR_SIGNALLED : 0, 0, 8), 1);
    pass_time(1000000);
    assert_true(post(FERRY_WR_WRITE, 0, 0, 8) < 0);
    expect_broken("send queue overrun");
    assert_int_equal(poll_side(&a), 1);
    assert_int_equal(post(FERRY_WR_WRITE, 0, 0, 8), 1);
}

static void test_work_that_could_overrun_the_completion_queue_is_refused(void **state)
{
    (void)state;
    assert_int_equal(a.ops->post_receives(a.fabric, COMPLETIONS), COMPLETIONS);
    assert_true(post(FERRY_WR_WRITE, 0, 0, 8) < 0);
    expect_broken("completion queue overrun");
    assert_true(a.ops->post_receives(a.fabric, 1) < 0);
    expect_broken("receive queue overrun");
}

static void test_bad_buffers_are_refused(void **state)
{
    (void)state;
    assert_true(post(FERRY_WR_WRITE, 0, 2 * SIZE - 4, 8) < 0);
    expect_broken("buffer outside its memory");
    assert_true(post(FERRY_WR_WRITE, FERRY_WR_INLINE, 0, rig.limits.inline_size + 1) < 0);
    expect_broken("bad inline request");
    assert_int_equal(post(FERRY_WR_WRITE, 0, 0, 8), 1);
    a.ops->memory_deregister(a.fabric, a.memory);
    expect_broken("memory in use");
    assert_true(post(FERRY_WR_WRITE, 0, 0, 8) < 0);
    expect_broken("bad local key");
}

static void test_bad_changes_of_state_are_refused(void **state)
{
    (void)state;
    assert_true(post(FERRY_WR_WRITE, 0, 0, 8) < 0);
    expect_broken("post in a bad state");
    assert_int_equal(connect_to(&b, &a, 1024), 0);
    assert_int_equal(connect_to(&a, &b, 512), 0);
    assert_int_equal(rig.incidents, 1U << FERRY_SIM_PATH_MISMATCH);
    assert_true(connect_to(&a, &b, 1024) < 0);
    expect_broken("bad state change");
    a.ops->domain_destroy(a.fabric, a.domain);
    expect_broken("domain in use");
    a.ops->qp_destroy(a.fabric, a.qp);
    poll_side(&a);
    expect_broken("queue pair destroyed undrained");
    a.ops->qp_fail(a.fabric, a.qp);
    expect_broken("stale handle");
}

static void test_a_route_must_outlive_its_inline_datagrams(void **state)
{
    struct ferry_route *route;

    (void)state;
    assert_int_equal(a.ops->route_create(a.fabric, &b.address, &route), 0);
    assert_int_equal(a.ops->datagram_send(a.fabric, route, 1, a.bytes, 8, NULL), 0);
    pass_time(1000000);
    a.ops->route_destroy(a.fabric, route);
    expect_broken("route in use");
    assert_int_equal(poll_side(&a), 1);
    a.ops->route_destroy(a.fabric, route);
    assert_null(rig.broken_rule);
}

static void test_a_write_may_overtake_a_read_and_land_tail_first(void **state)
{
    uint32_t overtaken = 0;
    uint32_t tail_first = 0;

    (void)state;
    for (int i = 0; i < TRIES; i++) {
        memset(a.bytes, 1, sizeof(a.bytes));
        memset(b.bytes, 0, sizeof(b.bytes));
        assert_int_equal(post(FERRY_WR_READ, 0, SIZE, SIZE), 1);
        assert_int_equal(post(FERRY_WR_WRITE, FERRY_WR_SIGNALLED, 0, SIZE), 1);
        while (!poll_side(&a)) {
            assert_true(ferry_sim_scheduler_step(&rig.machine.scheduler));
            tail_first += b.bytes[SIZE - 1] > b.bytes[0];
        }
        overtaken += a.bytes[SIZE];
    }
    assert_in_range(overtaken, 1, TRIES - 1);
    assert_true(tail_first > 0);
}

static void test_only_an_event_after_arming_raises_the_descriptor(void **state)
{
    (void)state;
    assert_int_equal(post(FERRY_WR_WRITE, FERRY_WR_SIGNALLED, 0, 8), 1);
    pass_time(1000000);
    a.ops->arm(a.fabric);
    assert_false(rig.fabric_rig.raised(&rig.fabric_rig, a.fabric));
    assert_int_equal(post(FERRY_WR_WRITE, FERRY_WR_SIGNALLED, 0, 8), 1);
    pass_time(1000000);
    assert_true(rig.fabric_rig.raised(&rig.fabric_rig, a.fabric));
}

static struct {
    struct ferry_bus *proxy;
    struct ferry_bus *rank;
    struct ferry_bus_endpoint *at_proxy;
    struct ferry_bus_endpoint *at_rank;
    struct ferry_bus_window *pool;
    struct ferry_bus_window *region;
} bus;

static int open_bus(void **state)
{
    struct ferry_bus_event event;

    (void)state;
    ferry_sim_rig_init(&rig, 1, FERRY_SIM_UNIFORM);
    rig.bus_rig.listen(&rig.bus_rig, &bus.proxy, NULL);
    rig.bus_rig.attach(&rig.bus_rig, bus.proxy, &bus.rank, &bus.at_rank, NULL);
    assert_int_equal(bus.proxy->ops->poll(bus.proxy, &event, 1), 1);
    bus.at_proxy = event.endpoint;
    return bus.proxy->ops->window_open(bus.proxy, bus.at_proxy, a.bytes, SIZE, true, &bus.pool) ||
           bus.rank->ops->window_open(bus.rank, bus.at_rank, b.bytes, SIZE, true, &bus.region);
}

static void deliver(uint32_t offset)
{
    assert_int_equal(bus.proxy->ops->dma(bus.proxy, bus.at_proxy, FERRY_BUS_TO_PEER,
                                         bus.pool->offset + offset, bus.region->offset + offset, 1),
                     0);
}

static void test_dmas_finish_in_any_order_and_a_fence_raises_no_event(void **state)
{
    uint32_t swapped = 0;

    (void)state;
    memset(a.bytes, 1, SIZE);
    bus.proxy->ops->arm(bus.proxy);
    for (uint64_t ticket = 1; ticket <= TRIES; ticket++) {
        memset(b.bytes, 0, SIZE);
        deliver(0);
        deliver(1);
        assert_int_equal(bus.proxy->ops->fence(bus.proxy, bus.at_proxy, ticket), 0);
        while (bus.proxy->ops->fenced(bus.proxy, bus.at_proxy) != ticket) {
            assert_true(ferry_sim_scheduler_step(&rig.machine.scheduler));
            swapped += b.bytes[1] > b.bytes[0];
        }
        assert_int_equal(b.bytes[0] + b.bytes[1], 2);
    }
    assert_true(swapped > 0);
    assert_false(rig.bus_rig.raised(&rig.bus_rig, bus.proxy));
}

/* From the start of the pool's first cache line to `offset` in the region's. */
static uint64_t time_to_deliver(uint32_t offset, uint64_t ticket)
{
    const uint64_t began_ns = ferry_sim_now(&rig.machine);

    for (int i = 0; i < TRIES; i++)
        assert_int_equal(bus.proxy->ops->dma(bus.proxy, bus.at_proxy, FERRY_BUS_TO_PEER,
                                             (bus.pool->offset | 63) + 1,
                                             (bus.region->offset | 63) + 1 + offset, SIZE / 2),
                         0);
    assert_int_equal(bus.proxy->ops->fence(bus.proxy, bus.at_proxy, ticket), 0);
    while (bus.proxy->ops->fenced(bus.proxy, bus.at_proxy) != ticket)
        assert_true(ferry_sim_scheduler_step(&rig.machine.scheduler));
    return ferry_sim_now(&rig.machine) - began_ns;
}

static void test_a_misaligned_dma_is_counted_and_takes_the_bus_twice(void **state)
{
    (void)state;
    rig.machine.odds.policy = FERRY_SIM_IN_ORDER;
    const uint64_t aligned_ns = time_to_deliver(64, 1);
    assert_int_equal(rig.machine.misaligned_dmas, 0);
    assert_in_range(time_to_deliver(16, 2), aligned_ns * 3 / 2, aligned_ns * 5 / 2);
    assert_int_equal(rig.machine.misaligned_dmas, TRIES);
}

static void test_closing_a_window_under_a_dma_is_misuse(void **state)
{
    (void)state;
    rig.machine.odds.policy = FERRY_SIM_IN_ORDER;
    deliver(0);
    bus.rank->ops->window_close(bus.rank, bus.at_rank, bus.region);
    pass_time(1000000);
    expect_broken("window closed under DMA");
}

#define CONNECTED(test) cmocka_unit_test_setup_teardown(test, connect_sides, close_rig)
#define ON_BUS(test) cmocka_unit_test_setup_teardown(test, open_bus, close_rig)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONNECTED(test_unsignalled_work_holds_its_slot_until_a_later_completion_is_polled),
        CONNECTED(test_work_that_could_overrun_the_completion_queue_is_refused),
        CONNECTED(test_bad_buffers_are_refused),
        cmocka_unit_test_setup_teardown(test_bad_changes_of_state_are_refused, open_sides,
                                        close_rig),
        CONNECTED(test_a_route_must_outlive_its_inline_datagrams),
        CONNECTED(test_a_write_may_overtake_a_read_and_land_tail_first),
        CONNECTED(test_only_an_event_after_arming_raises_the_descriptor),
        ON_BUS(test_dmas_finish_in_any_order_and_a_fence_raises_no_event),
        ON_BUS(test_a_misaligned_dma_is_counted_and_takes_the_bus_twice),
        ON_BUS(test_closing_a_window_under_a_dma_is_misuse),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
