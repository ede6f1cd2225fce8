/* A queue pair that fails in mid-transfer: what it may still touch, and what may be reported. */
#include <string.h>

#include "harness/conformance/fabric_fixture.h"

enum {
    PARTS = 2,
    BURST = 8,
    BURST_SIZE = 1000,
};

/* A transfer in PARTS requests from the near end, and what its bytes should be. */
struct failure_scene {
    struct fabric_fixture *fixture;
    enum ferry_wr_opcode opcode;
    struct fabric_region *source;
    struct fabric_region *target;
    const struct fabric_region *reference;
    uint32_t part;
};

/* Reads and writes in flight together, as a provider whose state is spoilt mixes them up. */
static void require_carrying_on(struct fabric_link link, struct fabric_region *local,
                                struct fabric_region *remote)
{
    struct ferry_wr wrs[BURST];

    fabric_fill(local, 3);
    fabric_fill(remote, 4);
    for (uint32_t id = 0; id < BURST; id++)
        wrs[id] = fabric_wr(id % 2 ? FERRY_WR_WRITE : FERRY_WR_READ, id, local, remote,
                            id * BURST_SIZE, BURST_SIZE);
    fabric_post_all(link.near, wrs, BURST);
    for (uint32_t id = 0; id < BURST; id++)
        fabric_await_success(link.near, id);
    FERRY_REQUIRE(local->side->trial, memcmp(local->bytes, remote->bytes, local->size) == 0);
}

static uint32_t parts_arrived(const struct failure_scene *scene)
{
    uint32_t count = 0;

    while (count < PARTS &&
           memcmp(scene->target->bytes + (size_t)count * scene->part,
                  scene->reference->bytes + (size_t)count * scene->part, scene->part) == 0)
        count++;
    return count;
}

/* How many of the parts the end has reported as good. They must be the first ones, in order. */
static uint32_t parts_reported(struct fabric_end *end, enum ferry_fabric_event_kind kind)
{
    struct ferry_fabric_event event;
    uint32_t count = 0;

    while (fabric_take(end->side, kind, end, &event))
        if (event.status == FERRY_FABRIC_OK)
            FERRY_REQUIRE_EQUAL(end->side->trial,
                                kind == FERRY_FABRIC_IMMEDIATE ? event.immediate : event.id,
                                count++);
    return count;
}

static void begin(const struct failure_scene *scene, struct fabric_link link)
{
    const bool reads = scene->opcode == FERRY_WR_READ;

    fabric_fill(scene->source, 1);
    fabric_blank(scene->target);
    for (uint32_t id = 0; id < PARTS; id++)
        fabric_post(link.near, fabric_wr(scene->opcode, id, reads ? scene->target : scene->source,
                                         reads ? scene->source : scene->target, id * scene->part,
                                         scene->part));
    fabric_await_first_bytes(scene->target);
}

static void interrupt(const struct failure_scene *scene, bool near_fails, bool peer_stopped)
{
    struct fabric_fixture *fixture = scene->fixture;
    const struct fabric_link link = fabric_link(fixture);
    struct fabric_end *failing = near_fails ? link.near : link.far;
    struct fabric_end *peer = near_fails ? link.far : link.near;
    const bool at_target = failing->side == scene->target->side;
    uint32_t arrived = 0;

    begin(scene, link);
    peer->side->frozen = peer_stopped;
    fabric_drain(failing);
    if (at_target) {
        arrived = parts_arrived(scene);
        fabric_blank(scene->target);
    } else {
        memset(scene->source->bytes, FABRIC_POISON, scene->source->size);
    }
    peer->side->frozen = false;
    fabric_idle(fixture);
    fabric_drain(peer);
    if (at_target)
        fabric_require_blank(scene->target);
    else
        arrived = parts_arrived(scene);
    FERRY_REQUIRE(&fixture->trial,
                  memchr(scene->target->bytes, FABRIC_POISON, scene->target->size) == NULL);
    FERRY_REQUIRE(&fixture->trial, parts_reported(link.near, FERRY_FABRIC_WORK_DONE) <= arrived);
    FERRY_REQUIRE(&fixture->trial, parts_reported(link.far, FERRY_FABRIC_IMMEDIATE) <= arrived);
    fabric_destroy(link.near);
    fabric_destroy(link.far);
}

/* Each end fails in turn, its peer running and then stopped, and a new queue pair replaces it. */
static void interrupt_in_every_way(struct ferry_trial *trial, enum ferry_wr_opcode opcode)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const bool reads = opcode == FERRY_WR_READ;
    const uint32_t size = fabric_long_transfer(fixture);
    const struct fabric_link idle = fabric_link(fixture);
    const struct fabric_link busy = fabric_link(fixture);
    struct fabric_region *local = fabric_region(&fixture->near, BURST * BURST_SIZE);
    struct fabric_region *remote = fabric_region(&fixture->far, BURST * BURST_SIZE);
    struct failure_scene scene = {.fixture = fixture, .opcode = opcode, .part = size / PARTS};

    scene.source = fabric_region(reads ? &fixture->far : &fixture->near, size);
    scene.target = fabric_region(reads ? &fixture->near : &fixture->far, size);
    scene.reference = fabric_fill(fabric_region(&fixture->near, size), 1);
    fabric_post_receives(&fixture->far, 4 * PARTS);
    for (unsigned way = 0; way < 4; way++) {
        interrupt(&scene, way % 2 == 0, way >= 2);
        require_carrying_on(busy, local, remote);
    }
    fabric_require_silence(&fixture->near);
    fabric_require_silence(&fixture->far);
    fabric_require_working(idle);
}

static void failing_in_mid_read_ends_all_access_and_spares_the_rest(struct ferry_trial *trial)
{
    interrupt_in_every_way(trial, FERRY_WR_READ);
}

static void failing_in_mid_write_ends_all_access_and_spares_the_rest(struct ferry_trial *trial)
{
    interrupt_in_every_way(trial, FERRY_WR_WRITE_IMMEDIATE);
}

/* The stale write is unsignalled, so that only what follows it could report a false success. */
static void nothing_is_reported_past_a_write_with_a_stale_key(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct fabric_link link = fabric_link(fixture);
    const struct fabric_link bystander = fabric_link(fixture);
    const struct fabric_region *source = fabric_fill(fabric_region(&fixture->near, 300), 1);
    const struct fabric_region *target = fabric_region(&fixture->far, 300);
    struct fabric_region *stale = fabric_region(&fixture->far, 300);
    struct ferry_wr wrs[] = {
        fabric_wr(FERRY_WR_WRITE_IMMEDIATE, 0, source, target, 0, 100),
        fabric_wr(FERRY_WR_WRITE_IMMEDIATE, 1, source, stale, 100, 100),
        fabric_empty_wr(FERRY_WR_WRITE, 2),
        fabric_wr(FERRY_WR_WRITE_IMMEDIATE, 3, source, target, 200, 100),
    };
    struct ferry_fabric_event done;

    wrs[1].flags = 0;
    fabric_post_receives(&fixture->far, 3);
    fabric_deregister(stale);
    fabric_expect_misuse(fixture);
    fabric_post_all(link.near, wrs, 4);
    do {
        done = fabric_await(&fixture->near, FERRY_FABRIC_WORK_DONE, link.near);
        FERRY_REQUIRE(trial, done.id == 0 || done.status != FERRY_FABRIC_OK);
    } while (done.id != 3);
    fabric_await_immediate(link.far, 0);
    fabric_idle(fixture);
    FERRY_REQUIRE_EQUAL(trial, parts_reported(link.far, FERRY_FABRIC_IMMEDIATE), 0);
    fabric_require_only(target, 0, source->bytes, 100);
    fabric_require_blank(stale);
    fabric_require_working(bystander);
}

const struct ferry_case ferry_fabric_failure_cases[] = {
    FERRY_CASE(failing_in_mid_read_ends_all_access_and_spares_the_rest),
    FERRY_CASE(failing_in_mid_write_ends_all_access_and_spares_the_rest),
    FERRY_CASE(nothing_is_reported_past_a_write_with_a_stale_key),
    {NULL, NULL},
};
