/* Writes, immediates and reads, and their order. */
#include <string.h>

#include "harness/conformance/fabric_fixture.h"
#include "os/memory.h"
#include "util/bytes.h"

enum {
    BIG = 64 << 10, /* Every device takes this in one request. */
    PIECE = 1024,
};

/* Around the sizes at which devices cut packets. */
static const uint32_t lengths[] = {1, 7, 64, 511, 513, 1024, 4095, 4096, 4097, 9001, BIG};

struct transfer_scene {
    struct fabric_fixture *fixture;
    struct fabric_end *near;
    struct fabric_end *far;
    struct fabric_region *local;
    struct fabric_region *remote;
};

/* A link, and a blank region at each end. */
static struct transfer_scene set_scene(struct ferry_trial *trial, uint32_t size)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct fabric_link link = fabric_link(fixture);
    struct transfer_scene scene = {fixture, link.near, link.far, NULL, NULL};

    scene.local = fabric_region(&fixture->near, size);
    scene.remote = fabric_region(&fixture->far, size);
    return scene;
}

static struct ferry_wr scene_wr(const struct transfer_scene *scene, enum ferry_wr_opcode opcode,
                                uint64_t id, uint32_t offset, uint32_t length)
{
    return fabric_wr(opcode, id, scene->local, scene->remote, offset, length);
}

static struct ferry_wr unsignalled(struct ferry_wr wr)
{
    wr.flags &= ~(uint32_t)FERRY_WR_SIGNALLED;
    return wr;
}

static void a_completed_write_is_in_place_and_changed_nothing_else(struct ferry_trial *trial)
{
    const struct transfer_scene scene = set_scene(trial, BIG + 16);

    fabric_fill(scene.local, 1);
    for (uint32_t i = 0; i < FERRY_COUNT_OF(lengths); i++) {
        fabric_post(scene.near, scene_wr(&scene, FERRY_WR_WRITE, i, i, lengths[i]));
        fabric_await_success(scene.near, i);
        fabric_require_only(scene.remote, i, scene.local->bytes + i, lengths[i]);
        fabric_blank(scene.remote);
    }
    fabric_require_silence(&scene.fixture->far);
}

static void a_completed_read_is_in_place_and_changed_nothing_else(struct ferry_trial *trial)
{
    const struct transfer_scene scene = set_scene(trial, BIG + 16);

    fabric_fill(scene.remote, 1);
    for (uint32_t i = 0; i < FERRY_COUNT_OF(lengths); i++) {
        fabric_post(scene.near, scene_wr(&scene, FERRY_WR_READ, i, i, lengths[i]));
        fabric_await_success(scene.near, i);
        fabric_require_only(scene.local, i, scene.remote->bytes + i, lengths[i]);
        fabric_blank(scene.local);
    }
    fabric_require_silence(&scene.fixture->far);
}

static void a_write_does_not_complete_before_it_lands(struct ferry_trial *trial)
{
    const struct transfer_scene scene = set_scene(trial, PIECE);
    struct ferry_fabric_event event;

    fabric_fill(scene.local, 1);
    scene.fixture->far.frozen = true;
    fabric_post(scene.near, unsignalled(scene_wr(&scene, FERRY_WR_WRITE, 1, 0, PIECE)));
    fabric_post(scene.near, fabric_empty_wr(FERRY_WR_WRITE, 2));
    fabric_idle(scene.fixture);
    /* An adapter places it with no help from the target; software has to wait. */
    if (!fabric_take(scene.near->side, FERRY_FABRIC_WORK_DONE, scene.near, &event)) {
        scene.fixture->far.frozen = false;
        event = fabric_await(scene.near->side, FERRY_FABRIC_WORK_DONE, scene.near);
    }
    FERRY_REQUIRE(trial, event.id == 2 && event.status == FERRY_FABRIC_OK);
    fabric_require_only(scene.remote, 0, scene.local->bytes, PIECE);
}

static void long_transfers_cross_in_both_directions(struct ferry_trial *trial)
{
    const uint32_t size = fabric_long_transfer(fabric_fixture_of(trial));
    const struct transfer_scene scene = set_scene(trial, size);
    const struct fabric_region *fetched = fabric_region(&scene.fixture->far, size);

    fabric_fill(scene.local, 1);
    fabric_post(scene.near, scene_wr(&scene, FERRY_WR_WRITE, 1, 0, size));
    fabric_post(scene.far, fabric_wr(FERRY_WR_READ, 2, fetched, scene.local, 0, size));
    fabric_await_success(scene.near, 1);
    fabric_require_only(scene.remote, 0, scene.local->bytes, size);
    fabric_await_success(scene.far, 2);
    fabric_require_only(fetched, 0, scene.local->bytes, size);
}

static void an_inline_write_is_copied_during_the_call(struct ferry_trial *trial)
{
    const struct transfer_scene scene = set_scene(trial, BIG);
    const uint32_t length = ferry_min32(scene.fixture->near.fabric->limits.inline_size, PIECE);
    const struct fabric_region *ballast = fabric_region(&scene.fixture->far, BIG);
    struct ferry_wr wr = scene_wr(&scene, FERRY_WR_WRITE, 1, 0, length);
    uint8_t unregistered[PIECE];

    if (length == 0)
        ferry_trial_skip(trial, "the device takes no inline data");
    memcpy(unregistered, fabric_fill(scene.local, 1)->bytes, length);
    /* Work ahead of it keeps the device from sending it at once. */
    for (uint32_t i = 1; i < FABRIC_DEPTH; i++)
        fabric_post(scene.near,
                    unsignalled(fabric_wr(FERRY_WR_WRITE, 0, scene.local, ballast, 0, BIG)));
    wr.buffer = unregistered;
    wr.memory = NULL;
    wr.flags |= FERRY_WR_INLINE;
    fabric_post(scene.near, wr);
    memset(unregistered, 0, length);
    fabric_await_success(scene.near, 1);
    fabric_require_only(scene.remote, 0, scene.local->bytes, length);
}

static void empty_work_ignores_buffer_address_and_key(struct ferry_trial *trial)
{
    const struct transfer_scene scene = set_scene(trial, 64);
    struct ferry_wr wrs[] = {
        fabric_empty_wr(FERRY_WR_WRITE, 0),
        fabric_empty_wr(FERRY_WR_WRITE_IMMEDIATE, 1),
        fabric_empty_wr(FERRY_WR_READ, 2),
    };

    for (uint32_t i = 0; i < 3; i++)
        wrs[i].remote_address = wrs[i].remote_key = UINT64_C(0x1234567812345678);
    fabric_post_receives(&scene.fixture->far, 1);
    fabric_post_all(scene.near, wrs, 3);
    for (uint32_t id = 0; id < 3; id++)
        fabric_await_success(scene.near, id);
    fabric_await_immediate(scene.far, 1);
    fabric_require_blank(scene.remote);
}

static void ids_and_immediates_keep_every_bit(struct ferry_trial *trial)
{
    static const uint64_t ids[] = {0, 1, UINT32_MAX, UINT64_C(0x8102030405060708), UINT64_MAX - 1};
    const struct transfer_scene scene = set_scene(trial, 64);

    fabric_post_receives(&scene.fixture->far, FERRY_COUNT_OF(ids));
    for (size_t i = 0; i < FERRY_COUNT_OF(ids); i++) {
        fabric_post(scene.near, scene_wr(&scene, FERRY_WR_WRITE_IMMEDIATE, ids[i], 0, 8));
        fabric_await_success(scene.near, ids[i]);
        fabric_await_immediate(scene.far, (uint32_t)ids[i]);
    }
}

static void only_signalled_work_reports_and_frees_the_slots_before_it(struct ferry_trial *trial)
{
    const struct transfer_scene scene = set_scene(trial, FABRIC_DEPTH * 64);
    struct ferry_wr wrs[FABRIC_DEPTH];

    for (uint32_t round = 0; round < 20; round++) {
        fabric_fill(scene.local, round);
        for (uint32_t i = 0; i < FABRIC_DEPTH; i++)
            wrs[i] = unsignalled(scene_wr(&scene, FERRY_WR_WRITE, i, i * 64, 64));
        wrs[FABRIC_DEPTH - 1].flags = FERRY_WR_SIGNALLED;
        fabric_post_all(scene.near, wrs, FABRIC_DEPTH);
        fabric_await_success(scene.near, FABRIC_DEPTH - 1);
        fabric_require_only(scene.remote, 0, scene.local->bytes, scene.local->size);
    }
    fabric_require_silence(&scene.fixture->near);
}

static void completions_come_in_posting_order(struct ferry_trial *trial)
{
    const struct transfer_scene scene = set_scene(trial, 2 * BIG);
    struct ferry_wr wrs[FABRIC_DEPTH];

    /* Long reads, which finish last if anything lets them, among short and empty writes. */
    for (uint32_t i = 0; i < FABRIC_DEPTH; i++)
        wrs[i] = i % 4 == 0 ? scene_wr(&scene, FERRY_WR_READ, i, BIG, BIG)
                            : scene_wr(&scene, FERRY_WR_WRITE, i, i, i % 2);
    fabric_post_all(scene.near, wrs, FABRIC_DEPTH);
    for (uint32_t id = 0; id < FABRIC_DEPTH; id++)
        fabric_await_success(scene.near, id);
}

static void writes_are_placed_in_posting_order(struct ferry_trial *trial)
{
    const struct transfer_scene scene = set_scene(trial, BIG);
    struct fabric_region *expected = fabric_region(&scene.fixture->near, BIG);
    struct ferry_wr wrs[8];

    for (uint32_t i = 0; i < 8; i++) {
        const struct fabric_region *source = fabric_fill(fabric_region(scene.near->side, BIG), i);

        wrs[i] = fabric_wr(FERRY_WR_WRITE, i, source, scene.remote, 0, (uint32_t)BIG >> 2 * i);
        wrs[i].flags = i == 7 ? FERRY_WR_SIGNALLED : 0;
        memcpy(expected->bytes, source->bytes, wrs[i].length);
    }
    fabric_post_all(scene.near, wrs, 8);
    fabric_await_success(scene.near, 7);
    fabric_require_only(scene.remote, 0, expected->bytes, BIG);
}

static void reads_fill_their_buffers_in_posting_order(struct ferry_trial *trial)
{
    const struct transfer_scene scene = set_scene(trial, BIG);
    struct fabric_region *expected = fabric_region(&scene.fixture->near, BIG);
    struct ferry_wr wrs[8];

    for (uint32_t i = 0; i < 8; i++) {
        const struct fabric_region *source = fabric_fill(fabric_region(scene.far->side, BIG), i);

        wrs[i] = fabric_wr(FERRY_WR_READ, i, scene.local, source, 0, (uint32_t)BIG >> 2 * i);
        wrs[i].flags = i == 7 ? FERRY_WR_SIGNALLED : 0;
        memcpy(expected->bytes, source->bytes, wrs[i].length);
    }
    fabric_post_all(scene.near, wrs, 8);
    fabric_await_success(scene.near, 7);
    fabric_require_only(scene.local, 0, expected->bytes, BIG);
}

static void a_read_sees_earlier_writes(struct ferry_trial *trial)
{
    const struct transfer_scene scene = set_scene(trial, BIG);
    const struct fabric_region *fetched = fabric_region(&scene.fixture->near, BIG);
    const struct ferry_wr wrs[] = {
        unsignalled(scene_wr(&scene, FERRY_WR_WRITE, 1, 0, BIG)),
        fabric_wr(FERRY_WR_READ, 2, fetched, scene.remote, BIG - 64, 64),
    };

    fabric_fill(scene.local, 1);
    fabric_post_all(scene.near, wrs, 2);
    fabric_await_success(scene.near, 2);
    fabric_require_only(fetched, BIG - 64, scene.local->bytes + BIG - 64, 64);
}

static void reads_past_the_limit_wait_their_turn(struct ferry_trial *trial)
{
    const struct transfer_scene scene = set_scene(trial, FABRIC_DEPTH * PIECE);
    struct fabric_region *expected = fabric_region(&scene.fixture->near, scene.local->size);
    struct ferry_wr wrs[FABRIC_DEPTH];

    for (uint32_t i = 0; i < FABRIC_DEPTH; i++) {
        const struct fabric_region *source = fabric_fill(fabric_region(scene.far->side, PIECE), i);

        wrs[i] = fabric_wr(FERRY_WR_READ, i, scene.local, source, 0, PIECE);
        wrs[i].buffer += (size_t)i * PIECE;
        memcpy(expected->bytes + (size_t)i * PIECE, source->bytes, PIECE);
    }
    fabric_post_all(scene.near, wrs, FABRIC_DEPTH);
    for (uint32_t id = 0; id < FABRIC_DEPTH; id++)
        fabric_await_success(scene.near, id);
    fabric_require_only(scene.local, 0, expected->bytes, expected->size);
}

static void an_immediate_follows_its_bytes_and_all_earlier_ones(struct ferry_trial *trial)
{
    const struct transfer_scene scene = set_scene(trial, 3 * BIG);

    fabric_post_receives(&scene.fixture->far, 2);
    fabric_fill(scene.local, 1);
    fabric_post(scene.near, unsignalled(scene_wr(&scene, FERRY_WR_WRITE, 1, 0, BIG)));
    fabric_post(scene.near, unsignalled(scene_wr(&scene, FERRY_WR_WRITE_IMMEDIATE, 2, BIG, BIG)));
    fabric_await_immediate(scene.far, 2);
    fabric_require_only(scene.remote, 0, scene.local->bytes, 2 * BIG);
    fabric_post(scene.near, unsignalled(scene_wr(&scene, FERRY_WR_WRITE, 3, 2 * BIG, BIG)));
    fabric_post(scene.near, fabric_empty_wr(FERRY_WR_WRITE_IMMEDIATE, 4));
    fabric_await_immediate(scene.far, 4);
    fabric_require_only(scene.remote, 0, scene.local->bytes, 3 * BIG);
}

static void immediates_keep_their_order_through_many_refills(struct ferry_trial *trial)
{
    const struct transfer_scene scene = set_scene(trial, 64);
    struct ferry_wr wrs[FABRIC_DEPTH];

    for (uint32_t first = 0; first < 10 * FABRIC_DEPTH; first += FABRIC_DEPTH) {
        fabric_post_receives(&scene.fixture->far, FABRIC_DEPTH);
        for (uint32_t i = 0; i < FABRIC_DEPTH; i++)
            wrs[i] = scene_wr(&scene, FERRY_WR_WRITE_IMMEDIATE, first + i, 0, i % 2 * 64);
        fabric_post_all(scene.near, wrs, FABRIC_DEPTH);
        for (uint32_t i = 0; i < FABRIC_DEPTH; i++) {
            fabric_await_immediate(scene.far, first + i);
            fabric_await_success(scene.near, first + i);
        }
    }
}

/* A backend may hold a lone one back, so that it shares a packet with the next. */
static void
unconfirmed_immediates_arrive_in_order_with_or_without_a_reply(struct ferry_trial *trial)
{
    const struct transfer_scene scene = set_scene(trial, 64);

    for (uint32_t turn = 0; turn < 64; turn++) {
        struct ferry_wr lone = fabric_empty_wr(FERRY_WR_WRITE_IMMEDIATE, 1000 + turn / 4);
        const bool replies = turn % 32 != 31;

        lone.flags |= FERRY_WR_UNCONFIRMED;
        fabric_post_receives(&scene.fixture->far, 1 + replies);
        fabric_post(scene.near, lone);
        if (replies)
            fabric_post(scene.near, scene_wr(&scene, FERRY_WR_WRITE_IMMEDIATE, turn, 0, 64));
        scene.fixture->near.frozen = !replies;
        fabric_await_immediate(scene.far, lone.immediate);
        scene.fixture->near.frozen = false;
        fabric_await_success(scene.near, lone.id);
        if (replies) {
            fabric_await_immediate(scene.far, turn);
            fabric_await_success(scene.near, turn);
        }
    }
}

static void an_immediate_waits_for_a_receive(struct ferry_trial *trial)
{
    const struct transfer_scene scene = set_scene(trial, 64);

    fabric_expect_misuse(scene.fixture);
    fabric_post(scene.near, fabric_empty_wr(FERRY_WR_WRITE_IMMEDIATE, 1));
    fabric_post(scene.near, scene_wr(&scene, FERRY_WR_WRITE_IMMEDIATE, 2, 0, 64));
    for (uint32_t id = 1; id <= 2; id++) {
        fabric_require_silence(&scene.fixture->far);
        if (!(scene.fixture->rig->traits & FERRY_FABRIC_HOLDS_IMMEDIATES))
            fabric_require_silence(&scene.fixture->near);
        fabric_post_receives(&scene.fixture->far, 1);
        fabric_await_immediate(scene.far, id);
        fabric_await_success(scene.near, id);
    }
}

static void receiver_not_ready_retries_run_out(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    struct fabric_link link;

    fixture->rnr_retries = 2;
    link = fabric_link(fixture);
    fabric_expect_misuse(fixture);
    fabric_post(link.near, fabric_empty_wr(FERRY_WR_WRITE_IMMEDIATE, 1));
    if (fixture->rig->traits & FERRY_FABRIC_HOLDS_IMMEDIATES) {
        fabric_await_success(link.near, 1);
        fabric_post_receives(&fixture->far, 1);
        fabric_await_immediate(link.far, 1);
    } else {
        FERRY_REQUIRE_EQUAL(trial, fabric_await_work(link.near, 1), FERRY_FABRIC_NOT_READY);
    }
}

static void a_short_poll_leaves_nothing_waiting(struct ferry_trial *trial)
{
    const struct transfer_scene scene = set_scene(trial, 64);
    struct fabric_side *near = &scene.fixture->near;

    fabric_post_receives(&scene.fixture->far, 10);
    for (uint32_t id = 0; id < 10; id++)
        fabric_post(scene.near, fabric_empty_wr(FERRY_WR_WRITE_IMMEDIATE, id));
    near->frozen = true;
    for (uint32_t id = 0; id < 10; id++)
        fabric_await_immediate(scene.far, id);
    fabric_idle(scene.fixture);
    while (fabric_poll(near, 3) == 3)
        continue;
    FERRY_REQUIRE_EQUAL(trial, near->event_count, 10);
}

const struct ferry_case ferry_fabric_transfer_cases[] = {
    FERRY_CASE(a_completed_write_is_in_place_and_changed_nothing_else),
    FERRY_CASE(a_completed_read_is_in_place_and_changed_nothing_else),
    FERRY_CASE(a_write_does_not_complete_before_it_lands),
    FERRY_CASE(long_transfers_cross_in_both_directions),
    FERRY_CASE(an_inline_write_is_copied_during_the_call),
    FERRY_CASE(empty_work_ignores_buffer_address_and_key),
    FERRY_CASE(ids_and_immediates_keep_every_bit),
    FERRY_CASE(only_signalled_work_reports_and_frees_the_slots_before_it),
    FERRY_CASE(completions_come_in_posting_order),
    FERRY_CASE(writes_are_placed_in_posting_order),
    FERRY_CASE(reads_fill_their_buffers_in_posting_order),
    FERRY_CASE(a_read_sees_earlier_writes),
    FERRY_CASE(reads_past_the_limit_wait_their_turn),
    FERRY_CASE(an_immediate_follows_its_bytes_and_all_earlier_ones),
    FERRY_CASE(immediates_keep_their_order_through_many_refills),
    FERRY_CASE(unconfirmed_immediates_arrive_in_order_with_or_without_a_reply),
    FERRY_CASE(an_immediate_waits_for_a_receive),
    FERRY_CASE(receiver_not_ready_retries_run_out),
    FERRY_CASE(a_short_poll_leaves_nothing_waiting),
    {NULL, NULL},
};
