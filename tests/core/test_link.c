/* The link alone, with no ranks or pools: its rings, a job's share, and two ends on one fabric. */
#include "../check.h"
#include "core/link/handshake.h"
#include "core/link/lifecycle.h"
#include "core/link/share.h"
#include "core/link/transport.h"
#include "os/clock.h"
#include "os/memory.h"
#include "sim/rig/rig.h"

enum {
    JOB = 42,
    EVENTS = 16
};

static void send_all(struct ferry_rings *from, struct ferry_rings *to, uint32_t count)
{
    while (count && ferry_rings_have_credit(from) && from->sent - from->acked < from->depth) {
        const uint32_t now = ferry_min32(ferry_min32(count, FERRY_ENTRIES_PER_WRITE),
                                         from->depth - (from->sent - from->acked));

        assert_true(ferry_rings_take_immediate(to, ferry_rings_send(from, now)));
        count -= now;
    }
}

static void return_all(struct ferry_rings *from, struct ferry_rings *to)
{
    while (ferry_rings_lone_due(from))
        assert_true(ferry_rings_take_immediate(to, ferry_rings_send(from, 0)));
}

static void test_every_tail_comes_back_at_any_depth_window_and_pace(void **state)
{
    static const uint32_t depths[] = {2, 3, 32, 1023, 1024, 4096};
    static const uint32_t windows[] = {0, 1, 2, 9, 16, 512};
    static const uint32_t paces[] = {1, 700, 4096};

    (void)state;
    for (uint32_t i = 0; i < 6 * 6 * 3; i++) {
        const uint32_t first = UINT32_MAX - 5000, total = 10000;
        struct ferry_rings sender = {0}, receiver = {0};

        ferry_rings_init(&sender, depths[i % 6], windows[i / 6 % 6], first);
        ferry_rings_init(&receiver, depths[i % 6], windows[i / 6 % 6], first);
        for (uint32_t round = 0; sender.acked != first + total; round++) {
            assert_true(round < 2 * total);
            send_all(&sender, &receiver, first + total - sender.sent);
            receiver.consumed += ferry_min32(paces[i / 36], receiver.arrived - receiver.consumed);
            return_all(&receiver, &sender);
        }
        assert_int_equal(sender.credits, sender.window);
    }
}

static void test_immediate_that_counts_too_much_is_refused(void **state)
{
    static const uint32_t excess[] = {5, 1 | 1U << FERRY_IMMEDIATE_TAIL_SHIFT,
                                      1 | 1U << FERRY_IMMEDIATE_GRANT_SHIFT,
                                      1 | 3U << FERRY_IMMEDIATE_REQUEST_SHIFT, 0};
    struct ferry_rings rings = {0};

    (void)state;
    ferry_rings_init(&rings, 4, 1, 0);
    for (size_t i = 0; i < sizeof(excess) / sizeof(excess[0]); i++)
        assert_false(ferry_rings_take_immediate(&rings, excess[i]));
    assert_true(ferry_rings_take_immediate(&rings, 1));
    assert_false(ferry_rings_take_immediate(&rings, 1));
}

static void test_rings_rejoin_where_the_peer_was_cut(void **state)
{
    struct ferry_rings sender = {0}, receiver = {0};

    (void)state;
    ferry_rings_init(&sender, 8, 4, 0);
    ferry_rings_init(&receiver, 8, 4, 0);
    send_all(&sender, &receiver, 6);
    receiver.consumed = 2;
    ferry_rings_cut(&receiver, 3);
    assert_false(ferry_rings_rejoin(&sender, 7, 2));
    assert_true(ferry_rings_rejoin(&sender, 3, 2));
    assert_int_equal(sender.sent, 3);
    assert_int_equal(sender.credits + receiver.owed, 4);
}

struct link_end {
    struct ferry_config config;
    struct ferry_counts counts;
    struct ferry_transport transport;
    struct ferry_share share;
    enum ferry_status status; /* Of the latest link that ended. */
    bool stopped;
    bool loses_ready;
};

static struct ferry_sim_rig sim;
static struct link_end ends[2];

static void open_end(uint32_t side, bool embedded)
{
    struct link_end *end = &ends[side];

    *end = (struct link_end){.config = ferry_config_default};
    end->transport = (struct ferry_transport){.config = &end->config,
                                              .allocator = &ferry_system_allocator,
                                              .counts = &end->counts,
                                              .embedded = embedded,
                                              .link_size = sizeof(struct ferry_link)};
    sim.fabric_rig.open(&sim.fabric_rig, side, &end->transport.fabric, NULL);
    assert_true(ferry_transport_fit(&end->config, &end->transport.fabric->limits));
    assert_int_equal(ferry_transport_open(&end->transport, 1 + side), 0);
    assert_true(ferry_share_open(&end->share, &end->transport, JOB));
}

static int open_ends(void **state)
{
    ferry_sim_rig_init(&sim, 1, FERRY_SIM_IN_ORDER);
    open_end(0, false);
    open_end(1, *state != NULL);
    return 0;
}

static int close_ends(void **state)
{
    (void)state;
    for (struct link_end *end = ends; end < ends + 2; end++) {
        while (!ferry_list_empty(&end->share.links))
            ferry_link_destroy(FERRY_CONTAINER(end->share.links.next, struct ferry_link, node));
        ferry_share_close(&end->share);
        ferry_transport_close(&end->transport);
    }
    assert_null(sim.broken_rule);
    ferry_sim_rig_close(&sim, NULL);
    return 0;
}

static void poll_end(struct link_end *end)
{
    struct ferry_transport *transport = &end->transport;
    struct ferry_fabric_event events[EVENTS];
    const uint32_t count = transport->fabric->ops->poll(transport->fabric, events, EVENTS);

    for (const struct ferry_fabric_event *event = events; event < events + count; event++) {
        if (event->kind != FERRY_FABRIC_DATAGRAM_RECEIVED) {
            ferry_transport_event(transport, event);
            continue;
        }

        struct ferry_packet *packet = ferry_packets_received(transport, event->id);
        struct ferry_datagram datagram;

        assert_int_equal(
            ferry_datagram_decode(packet->bytes + transport->fabric->limits.datagram_header,
                                  event->length, &datagram),
            FERRY_DECODED);
        if (!end->loses_ready || datagram.type != FERRY_DATAGRAM_READY || datagram.generation)
            ferry_link_datagram(&end->share, &datagram, true);
        ferry_packet_release(transport, packet);
    }
}

/* An owner that consumes whatever comes. */
static void serve(struct link_end *end, struct ferry_link *link)
{
    if (link->state == FERRY_LINK_OPEN) {
        ferry_link_begin_turn(link);
        link->rings[FERRY_ANSWERING].consumed = link->rings[FERRY_ANSWERING].arrived;
        ferry_link_end_turn(link);
    } else if (link->state == FERRY_LINK_PAUSED) {
        for (struct ferry_rings *rings = link->rings; rings < link->rings + FERRY_SIDES; rings++)
            ferry_rings_cut(rings, rings->consumed);
        ferry_link_resume(link);
    } else if (link->state >= FERRY_LINK_ENDED) {
        end->status = link->status;
        ferry_link_release(link);
    }
}

static void run_for(uint64_t duration_ns)
{
    struct ferry_fabric_rig *rig = &sim.fabric_rig;

    for (const uint64_t end_ns = rig->now_ns(rig) + duration_ns; rig->now_ns(rig) < end_ns;) {
        for (struct link_end *end = ends; end < ends + 2; end++) {
            struct ferry_list *node;

            if (end->stopped)
                continue;
            ferry_transport_begin_run(&end->transport, rig->now_ns(rig));
            poll_end(end);
            ferry_transport_tick(&end->transport);
            while ((node = ferry_list_pop(&end->share.ready_links)))
                serve(end, FERRY_CONTAINER(node, struct ferry_link, ready_node));
            ferry_transport_end_run(&end->transport);
        }
        rig->pause(rig);
    }
}

static struct ferry_link *get(uint32_t side)
{
    struct ferry_link *link;

    assert_int_equal(ferry_link_get(&ends[side].share, &ends[!side].transport.address, &link,
                                    &(enum ferry_resource){0}),
                     FERRY_OK);
    return link;
}

static void expect_entry_to_arrive(uint32_t side)
{
    struct ferry_link *link = get(side);
    struct ferry_rings *rings = &link->rings[FERRY_INITIATING];
    const uint32_t sequence = rings->sent;

    assert_int_equal(link->state, FERRY_LINK_OPEN);
    memset(ferry_rings_staged(rings, sequence), (int)(sequence + 1), FERRY_ENTRY_HEADER_SIZE);
    ferry_link_begin_turn(link);
    assert_int_equal(ferry_link_send_entries(link, FERRY_INITIATING, 1, FERRY_ENTRY_HEADER_SIZE),
                     1);
    ferry_link_end_turn(link);
    run_for(FERRY_MILLISECOND);
    assert_memory_equal(ferry_rings_arrival(&get(!side)->rings[FERRY_ANSWERING], sequence),
                        ferry_rings_staged(rings, sequence), FERRY_ENTRY_HEADER_SIZE);
    assert_int_equal(rings->acked, sequence + 1);
}

static void test_ends_that_begin_at_once_make_one_link(void **state)
{
    (void)state;
    get(0);
    get(1);
    run_for(10 * FERRY_MILLISECOND);
    for (uint32_t side = 0; side < 2; side++) {
        assert_int_equal(ends[side].counts.counters[FERRY_COUNTER_links_opened], 1);
        expect_entry_to_arrive(side);
    }
}

static void test_ends_settle_on_the_smaller_params(void **state)
{
    (void)state;
    ends[0].config.ring_entries = 5;
    ends[1].config.segment_size = 1024;
    get(1);
    run_for(10 * FERRY_MILLISECOND);
    for (uint32_t side = 0; side < 2; side++) {
        assert_int_equal(get(side)->rings[FERRY_INITIATING].depth, 5);
        assert_int_equal(get(side)->segment_size, 1024);
    }
}

static void test_close_reaches_the_peer_and_gives_everything_back(void **state)
{
    (void)state;
    get(0);
    run_for(10 * FERRY_MILLISECOND);
    ferry_link_close(get(0), FERRY_DISCONNECTED);
    run_for(10 * FERRY_MILLISECOND);
    for (const struct link_end *end = ends; end < ends + 2; end++) {
        assert_int_equal(end->status, FERRY_DISCONNECTED);
        assert_true(ferry_list_empty(&end->share.links));
        assert_int_equal(end->transport.receives_reserved, 0);
        assert_int_equal(end->transport.budget, end->config.send_budget);
    }
}

static void test_link_that_nobody_answers_or_uses_gives_up(void **state)
{
    (void)state;
    ends[1].stopped = true;
    get(0);
    run_for(ends[0].config.connect_timeout_ns + FERRY_SECOND);
    assert_int_equal(ends[0].status, FERRY_TIMED_OUT);
    assert_in_range(ends[0].counts.counters[FERRY_COUNTER_datagrams_resent], 30, 300);
}

static void test_shortage_ends_a_link_in_time_though_its_peer_keeps_replacing_it(void **state)
{
    (void)state;
    ends[1].transport.receives_reserved = ends[1].transport.receives_posted =
        ends[1].config.receive_depth;
    for (uint32_t try = 0; ends[1].status != FERRY_NO_RESOURCES; try++) {
        struct ferry_link *link = get(0);

        assert_in_range(try, 0, 2);
        run_for(ends[1].config.connect_timeout_ns / 5);
        if (ends[1].status != FERRY_NO_RESOURCES)
            ferry_link_fail(link, FERRY_TIMED_OUT);
    }
    ends[1].transport.receives_reserved = ends[1].transport.receives_posted = 0;
}

static void test_restart_keeps_the_link_and_its_place_in_the_rings(void **state)
{
    struct ferry_link *link = get(0);

    (void)state;
    run_for(10 * FERRY_MILLISECOND);
    expect_entry_to_arrive(0);
    ferry_link_restart(link, link->generation + 1);
    run_for(100 * FERRY_MILLISECOND);
    assert_ptr_equal(get(0), link);
    assert_int_equal(get(1)->generation, 1);
    expect_entry_to_arrive(0);
    expect_entry_to_arrive(1);
}

static void test_restart_stands_for_a_lost_ready(void **state)
{
    struct ferry_link *link = get(0);

    (void)state;
    ends[1].loses_ready = true;
    run_for(10 * FERRY_MILLISECOND);
    assert_int_equal(get(1)->state, FERRY_LINK_JOINING);
    ferry_link_restart(link, link->generation + 1);
    run_for(100 * FERRY_MILLISECOND);
    assert_int_equal(ends[0].status, FERRY_OK);
    expect_entry_to_arrive(0);
}

static void test_each_of_many_jobs_has_receives_for_many_links(void **state)
{
    const uint32_t links = ends[0].config.receive_depth / 256; /* A quarter of an equal part. */
    struct ferry_share jobs[15] = {{0}};
    uint32_t credits[FERRY_COUNT_OF(jobs)] = {0};

    (void)state;
    for (uint32_t job = 0; job < FERRY_COUNT_OF(jobs); job++)
        assert_true(ferry_share_open(&jobs[job], &ends[0].transport, JOB + 1 + job));
    for (uint32_t i = 0; i < links * FERRY_COUNT_OF(jobs); i++) {
        const uint32_t window = ferry_share_reserve(&jobs[i % FERRY_COUNT_OF(jobs)], 16);

        assert_true(window > 0);
        credits[i % FERRY_COUNT_OF(jobs)] += window;
    }
    for (uint32_t job = 0; job < FERRY_COUNT_OF(jobs); job++) {
        ferry_share_unreserve(&jobs[job], credits[job]);
        ferry_share_close(&jobs[job]);
    }
}

static void test_early_links_leave_receives_for_late_links_and_late_jobs(void **state)
{
    const uint32_t depth = ends[0].config.receive_depth;
    struct ferry_share late = {0};
    uint32_t links = 0, credits = 0;

    (void)state;
    for (uint32_t window; (window = ferry_share_reserve(&ends[0].share, 16)); links++)
        credits += window;
    assert_true(links > depth / FERRY_RECEIVES_PER_CREDIT / 3);
    assert_true(ferry_share_open(&late, &ends[0].transport, JOB + 1));

    const uint32_t window = ferry_share_reserve(&late, 16);

    assert_true(window > 0);
    ferry_share_unreserve(&late, window);
    ferry_share_close(&late);
    ferry_share_unreserve(&ends[0].share, credits);
}

#define LINK_TEST(test) cmocka_unit_test_setup_teardown(test, open_ends, close_ends)
#define EMBEDDED_TEST(test) \
    cmocka_unit_test_prestate_setup_teardown(test, open_ends, close_ends, ends)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_tail_comes_back_at_any_depth_window_and_pace),
        cmocka_unit_test(test_immediate_that_counts_too_much_is_refused),
        cmocka_unit_test(test_rings_rejoin_where_the_peer_was_cut),
        LINK_TEST(test_ends_that_begin_at_once_make_one_link),
        LINK_TEST(test_ends_settle_on_the_smaller_params),
        LINK_TEST(test_close_reaches_the_peer_and_gives_everything_back),
        LINK_TEST(test_link_that_nobody_answers_or_uses_gives_up),
        LINK_TEST(test_shortage_ends_a_link_in_time_though_its_peer_keeps_replacing_it),
        EMBEDDED_TEST(test_restart_keeps_the_link_and_its_place_in_the_rings),
        EMBEDDED_TEST(test_restart_stands_for_a_lost_ready),
        LINK_TEST(test_each_of_many_jobs_has_receives_for_many_links),
        LINK_TEST(test_early_links_leave_receives_for_late_links_and_late_jobs),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
