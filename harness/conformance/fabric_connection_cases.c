/* The life of a fabric and of its queue pairs. */
#include <string.h>

#include "harness/conformance/fabric_fixture.h"
#include "util/bytes.h"

static void limits_are_within_the_interface(struct ferry_trial *trial)
{
    const struct ferry_fabric *fabric = fabric_fixture_of(trial)->near.fabric;
    const struct ferry_fabric_limits *limits = &fabric->limits;

    FERRY_REQUIRE(trial, fabric->name[0] != '\0' && fabric->device[0] != '\0');
    FERRY_REQUIRE(trial, limits->reads >= 1);
    FERRY_REQUIRE(trial, limits->transfer_size >= 64 << 10);
    FERRY_REQUIRE(trial, limits->mtu >= 512 && limits->mtu <= 4096);
    FERRY_REQUIRE_EQUAL(trial, ferry_power_of_two(limits->mtu), limits->mtu);
    FERRY_REQUIRE(trial, limits->datagram_size >= FERRY_DATAGRAM_SIZE_MIN);
    FERRY_REQUIRE(trial, limits->datagram_size <= FERRY_DATAGRAM_SIZE_MAX);
}

static void addresses_and_numbers_are_unique(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    struct fabric_side *near = &fixture->near;
    const struct ferry_qp *foreign = fabric_end(&fixture->far)->qp;

    FERRY_REQUIRE(trial, memcmp(&near->address, &fixture->far.address, sizeof(near->address)) != 0);
    for (uint32_t i = 0; i < FABRIC_OBJECTS_MAX; i++) {
        const struct ferry_qp *qp = fabric_end_in(near, near->domains[i % 2])->qp;

        FERRY_REQUIRE(trial, qp->number < 1 << 24);
        FERRY_REQUIRE(trial, memcmp(&qp->address, &foreign->address, sizeof(qp->address)) != 0);
        for (uint32_t earlier = 0; earlier < i; earlier++) {
            const struct ferry_qp *other = near->ends[earlier].qp;

            FERRY_REQUIRE(trial, qp->number != other->number);
            FERRY_REQUIRE(trial, memcmp(&qp->address, &other->address, sizeof(qp->address)) != 0);
        }
    }
}

static void either_end_of_a_connection_may_post_first(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct fabric_link link = fabric_link(fixture);
    const struct fabric_link backwards = {link.far, link.near};

    fabric_require_working(backwards);
    fabric_require_working(link);
    fabric_require_silence(&fixture->near);
    fabric_require_silence(&fixture->far);
}

static void the_active_end_may_post_before_the_passive_end_polls_again(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    struct fabric_end *near = fabric_end(&fixture->near);
    struct fabric_end *far = fabric_end(&fixture->far);

    fabric_post_receives(&fixture->far, 1);
    FERRY_REQUIRE_EQUAL(trial, fabric_connect(far, &near->qp->address, false), 0);
    FERRY_REQUIRE_EQUAL(trial, fabric_connect(near, &far->qp->address, true), 0);
    fabric_await(&fixture->near, FERRY_FABRIC_QP_CONNECTED, near);
    fabric_post(near, fabric_empty_wr(FERRY_WR_WRITE_IMMEDIATE, 1));
    fabric_await_immediate(far, 1);
}

static void a_fabric_connects_to_itself(struct ferry_trial *trial)
{
    struct fabric_side *side = &fabric_fixture_of(trial)->near;
    struct fabric_end *active = fabric_end(side);

    fabric_require_working(fabric_join(active, fabric_end(side)));
}

static void connections_made_together_are_not_mixed_up(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    struct fabric_end *near[8];
    struct fabric_end *far[8];

    fabric_post_receives(&fixture->far, 8);
    for (uint32_t i = 0; i < 8; i++) {
        near[i] = fabric_end(&fixture->near);
        far[i] = fabric_end_in(&fixture->far, fixture->far.domains[i % 2]);
        FERRY_REQUIRE_EQUAL(trial, fabric_connect(far[i], &near[i]->qp->address, false), 0);
    }
    for (uint32_t i = 8; i-- > 0;)
        FERRY_REQUIRE_EQUAL(trial, fabric_connect(near[i], &far[i]->qp->address, true), 0);
    for (uint32_t i = 0; i < 8; i++) {
        fabric_await(&fixture->near, FERRY_FABRIC_QP_CONNECTED, near[i]);
        fabric_post(near[i], fabric_empty_wr(FERRY_WR_WRITE_IMMEDIATE, i));
    }
    for (uint32_t i = 0; i < 8; i++)
        fabric_await_immediate(far[i], i);
}

static void garbage_is_no_queue_pair_address(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);

    fabric_expect_misuse(fixture);
    for (int byte = 0; byte <= UINT8_MAX; byte += UINT8_MAX) {
        struct fabric_end *end = fabric_end(&fixture->near);
        struct ferry_qp_address garbage;

        memset(&garbage, byte, sizeof(garbage));
        if (fabric_connect(end, &garbage, true) == 0)
            fabric_await(&fixture->near, FERRY_FABRIC_QP_BROKEN, end);
        FERRY_REQUIRE(trial, !end->connected);
        fabric_drain(end);
    }
}

/* Verbs connects without asking the peer, so the failure may show only with the first work. */
static void a_connection_to_a_destroyed_queue_pair_fails(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    struct fabric_end *near = fabric_end(&fixture->near);
    struct fabric_end *far = fabric_end(&fixture->far);
    const struct ferry_qp_address gone = far->qp->address;
    const uint64_t deadline = fabric_deadline(fixture);
    struct ferry_fabric_event event;

    fabric_destroy(far);
    FERRY_REQUIRE_EQUAL(trial, fabric_connect(near, &gone, true), 0);
    while (!near->connected && !fabric_take(&fixture->near, FERRY_FABRIC_QP_BROKEN, near, &event))
        fabric_step(fixture, deadline, "an answer to qp_connect");
    if (near->connected) {
        fabric_post(near, fabric_empty_wr(FERRY_WR_WRITE, 1));
        FERRY_REQUIRE_EQUAL(trial, fabric_await_work(near, 1), FERRY_FABRIC_UNREACHABLE);
    }
    fabric_drain(near);
}

static void a_queue_pair_drains_in_every_state_without_its_peer(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    struct fabric_side *near = &fixture->near;
    const struct fabric_region *local = fabric_region(near, 64 << 10);
    const struct fabric_region *remote = fabric_region(&fixture->far, 64 << 10);
    struct fabric_end *idle = fabric_link(fixture).near;
    struct fabric_end *busy = fabric_link(fixture).near;
    struct fabric_end *fresh = fabric_end(near);
    struct fabric_end *passive = fabric_end(near);
    struct fabric_end *active = fabric_end(near);
    struct fabric_end *listener = fabric_end(&fixture->far);

    FERRY_REQUIRE_EQUAL(trial, fabric_connect(listener, &active->qp->address, false), 0);
    fixture->far.frozen = true;
    fabric_drain(fresh);
    fabric_drain(idle);
    FERRY_REQUIRE_EQUAL(trial,
                        fabric_connect(passive, &fabric_end(&fixture->far)->qp->address, false), 0);
    fabric_drain(passive);
    FERRY_REQUIRE_EQUAL(trial, fabric_connect(active, &listener->qp->address, true), 0);
    fabric_drain(active);
    /* The immediate finds no receive, so the send queue is both full and stuck. */
    fabric_expect_misuse(fixture);
    fabric_post(busy, fabric_empty_wr(FERRY_WR_WRITE_IMMEDIATE, 0));
    for (uint32_t id = 1; id < FABRIC_DEPTH; id++)
        fabric_post(busy, fabric_wr(FERRY_WR_WRITE, id, local, remote, 0, local->size));
    fabric_drain(busy);
    fixture->far.frozen = false;
    fabric_idle(fixture);
    fabric_drain(listener);
}

static void a_drained_queue_pair_lets_no_write_in(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct fabric_link link = fabric_link(fixture);
    const uint32_t size = fabric_long_transfer(fixture);
    const struct fabric_region *source = fabric_fill(fabric_region(&fixture->near, size), 1);
    struct fabric_region *target = fabric_region(&fixture->far, size);

    fabric_post(link.near, fabric_wr(FERRY_WR_WRITE, 1, source, target, 0, size));
    fabric_post(link.near, fabric_wr(FERRY_WR_WRITE, 2, source, target, 0, size));
    fabric_step(fixture, UINT64_MAX, "");
    fabric_drain(link.far);
    fabric_blank(target);
    fabric_await_work(link.near, 1);
    fabric_await_work(link.near, 2);
    fabric_require_blank(target);
}

static void a_drained_queue_pair_fills_no_buffer(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct fabric_link link = fabric_link(fixture);
    const uint32_t size = fabric_long_transfer(fixture);
    const struct fabric_region *source = fabric_fill(fabric_region(&fixture->far, size), 1);
    struct fabric_region *buffer = fabric_region(&fixture->near, size);

    fabric_post(link.near, fabric_wr(FERRY_WR_READ, 1, buffer, source, 0, size));
    fabric_step(fixture, UINT64_MAX, "");
    fabric_drain(link.near);
    fabric_blank(buffer);
    fabric_idle(fixture);
    fabric_require_blank(buffer);
}

static void work_for_a_lost_peer_fails_and_the_rest_is_flushed(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct fabric_link link = fabric_link(fixture);
    const struct fabric_link bystander = fabric_link(fixture);
    const struct fabric_region *local = fabric_fill(fabric_region(&fixture->near, 256), 1);
    const struct fabric_region *remote = fabric_region(&fixture->far, 256);
    const struct ferry_wr wrs[] = {
        fabric_wr(FERRY_WR_WRITE, 1, local, remote, 0, 64),
        fabric_wr(FERRY_WR_READ, 2, local, remote, 64, 64),
        fabric_wr(FERRY_WR_WRITE, 3, local, remote, 128, 64),
    };

    fabric_drain(link.far);
    fabric_destroy(link.far);
    fabric_post_all(link.near, wrs, 3);
    FERRY_REQUIRE_EQUAL(trial, fabric_await_work(link.near, 1), FERRY_FABRIC_UNREACHABLE);
    FERRY_REQUIRE_EQUAL(trial, fabric_await_work(link.near, 2), FERRY_FABRIC_FLUSHED);
    FERRY_REQUIRE_EQUAL(trial, fabric_await_work(link.near, 3), FERRY_FABRIC_FLUSHED);
    if (fabric_try_post(link.near, wrs, 1) == 0)
        FERRY_REQUIRE_EQUAL(trial, fabric_await_work(link.near, 1), FERRY_FABRIC_FLUSHED);
    fabric_require_blank(remote);
    fabric_drain(link.near);
    fabric_require_working(bystander);
}

static void an_empty_write_finds_that_the_peer_has_gone(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct fabric_link link = fabric_link(fixture);

    fabric_stop(&fixture->far);
    fabric_idle(fixture);
    fabric_post(link.near, fabric_empty_wr(FERRY_WR_WRITE, 1));
    FERRY_REQUIRE_EQUAL(trial, fabric_await_work(link.near, 1), FERRY_FABRIC_UNREACHABLE);
}

/* Only for receiver-not-ready retries does 7 mean for ever. */
static void the_most_retries_run_out_too(struct ferry_trial *trial)
{
    fabric_fixture_of(trial)->retries = 7;
    an_empty_write_finds_that_the_peer_has_gone(trial);
}

static void an_empty_write_succeeds_while_the_peer_does_not_poll(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct fabric_link link = fabric_link(fixture);

    fabric_require_working(link);
    fixture->far.frozen = true;
    for (uint32_t id = 0; id < 2 * FABRIC_DEPTH; id++) {
        fabric_post(link.near, fabric_empty_wr(FERRY_WR_WRITE, id));
        fabric_await_success(link.near, id);
    }
    fabric_require_silence(&fixture->near);
    fixture->far.frozen = false;
    fabric_require_working(link);
}

static void a_reused_number_inherits_nothing(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct fabric_region *source = fabric_region(&fixture->near, 64);
    const struct fabric_region *target = fabric_region(&fixture->far, 64);

    for (uint32_t round = 0; round < 12; round++) {
        const struct fabric_link link = fabric_link(fixture);

        fabric_post(link.near, fabric_wr(FERRY_WR_WRITE, round, source, target, 0, 64));
        fabric_await_success(link.near, round);
        fabric_post(link.near, fabric_wr(FERRY_WR_WRITE, 1000, source, target, 0, 64));
        fabric_fail(link.near);
        fabric_drain(link.far);
        fabric_await(&fixture->near, FERRY_FABRIC_QP_DRAINED, link.near);
        fabric_destroy(link.near);
        fabric_destroy(link.far);
    }
    fabric_require_silence(&fixture->near);
    fabric_require_silence(&fixture->far);
}

static void draining_accounts_for_every_shared_receive(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct fabric_link marked_failed = fabric_link(fixture);
    const struct fabric_link link = fabric_link(fixture);
    struct ferry_fabric_event event;
    uint32_t left = 16;

    fabric_post_receives(&fixture->far, left);
    for (uint32_t id = 0; id < 8; id++)
        fabric_post(marked_failed.near, fabric_empty_wr(FERRY_WR_WRITE_IMMEDIATE, id));
    fabric_drain(marked_failed.far);
    while (fabric_take(&fixture->far, FERRY_FABRIC_IMMEDIATE, marked_failed.far, &event))
        left--;
    fabric_destroy(marked_failed.far);
    fabric_expect_misuse(fixture);
    for (uint32_t id = 0; id <= left; id++)
        fabric_post(link.near, fabric_empty_wr(FERRY_WR_WRITE_IMMEDIATE, id));
    for (uint32_t id = 0; id < left; id++)
        fabric_await_immediate(link.far, id);
    fabric_require_silence(&fixture->far);
}

static void stopping_with_work_in_flight_ends_all_access(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct fabric_link link = fabric_link(fixture);
    const uint32_t size = fabric_long_transfer(fixture);
    const struct fabric_region *source = fabric_fill(fabric_region(&fixture->far, size), 1);
    struct fabric_region *buffer = fabric_region(&fixture->near, size);

    fabric_post(link.near, fabric_wr(FERRY_WR_READ, 1, buffer, source, 0, size));
    fabric_step(fixture, UINT64_MAX, "");
    fabric_stop(&fixture->near);
    fabric_blank(buffer);
    fabric_idle(fixture);
    fabric_require_blank(buffer);
}

/* The other cases release them afterwards. */
static void memory_and_domains_may_be_released_before_stop(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct fabric_link link = fabric_link(fixture);

    fabric_require_working(link);
    fabric_drain(link.near);
    fabric_destroy(link.near);
    fabric_release(&fixture->near);
    fabric_require_silence(&fixture->near);
}

static bool stays_clear_once_armed(struct fabric_side *side)
{
    struct fabric_fixture *fixture = side->fixture;

    side->fabric->ops->arm(side->fabric);
    FERRY_REQUIRE_EQUAL(side->trial, fabric_poll(side, 1), 0);
    side->frozen = true;
    fabric_idle(fixture);
    return !fixture->rig->raised(fixture->rig, side->fabric);
}

static void arming_clears_the_descriptor(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct fabric_link link = fabric_link(fixture);
    struct fabric_side *sides[] = {&fixture->near, &fixture->far};

    fabric_require_working(link);
    fabric_idle(fixture);
    /* A backend may look once, a while later, whether what it sent has been taken. */
    for (unsigned i = 0; i < 2; i++)
        if (!stays_clear_once_armed(sides[i]))
            FERRY_REQUIRE(trial, stays_clear_once_armed(sides[i]));
}

/* A backend may stop watching what it has been polling for long. */
static void a_side_that_spun_for_long_is_woken_once_armed(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct fabric_link link = fabric_link(fixture);

    fabric_post_receives(&fixture->far, 2);
    fixture->sleeps = false;
    fabric_post(link.near, fabric_empty_wr(FERRY_WR_WRITE_IMMEDIATE, 1));
    fabric_await_immediate(link.far, 1);
    for (unsigned polls = 0; polls < 1000; polls++)
        FERRY_REQUIRE_EQUAL(trial, fabric_poll(&fixture->far, 1), 0);
    fixture->sleeps = true;
    fixture->near.armed = fixture->far.armed = false;
    fabric_idle(fixture);
    fabric_post(link.near, fabric_empty_wr(FERRY_WR_WRITE_IMMEDIATE, 2));
    fabric_await_immediate(link.far, 2);
}

const struct ferry_case ferry_fabric_connection_cases[] = {
    FERRY_CASE(limits_are_within_the_interface),
    FERRY_CASE(addresses_and_numbers_are_unique),
    FERRY_CASE(either_end_of_a_connection_may_post_first),
    FERRY_CASE(the_active_end_may_post_before_the_passive_end_polls_again),
    FERRY_CASE(a_fabric_connects_to_itself),
    FERRY_CASE(connections_made_together_are_not_mixed_up),
    FERRY_CASE(garbage_is_no_queue_pair_address),
    FERRY_CASE(a_connection_to_a_destroyed_queue_pair_fails),
    FERRY_CASE(a_queue_pair_drains_in_every_state_without_its_peer),
    FERRY_CASE(a_drained_queue_pair_lets_no_write_in),
    FERRY_CASE(a_drained_queue_pair_fills_no_buffer),
    FERRY_CASE(work_for_a_lost_peer_fails_and_the_rest_is_flushed),
    FERRY_CASE(an_empty_write_finds_that_the_peer_has_gone),
    FERRY_CASE(the_most_retries_run_out_too),
    FERRY_CASE(an_empty_write_succeeds_while_the_peer_does_not_poll),
    FERRY_CASE(a_reused_number_inherits_nothing),
    FERRY_CASE(draining_accounts_for_every_shared_receive),
    FERRY_CASE(stopping_with_work_in_flight_ends_all_access),
    FERRY_CASE(memory_and_domains_may_be_released_before_stop),
    FERRY_CASE(arming_clears_the_descriptor),
    FERRY_CASE(a_side_that_spun_for_long_is_woken_once_armed),
    {NULL, NULL},
};
