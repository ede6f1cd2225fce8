/* The fixture's time and its log. */
#include "harness/conformance/fabric_fixture.h"

#include <string.h>

#include "os/clock.h"

#define PATIENCE_NS (20 * FERRY_SECOND)
#define IDLE_NS (10 * FERRY_MILLISECOND)

enum {
    POLL_BATCH = 16,
    IDLE_STEPS = 32, /* At least, since a busy machine may give no time slice in IDLE_NS. */
};

static const char *const kind_names[] = {
    "WORK_DONE",    "IMMEDIATE", "DATAGRAM_SENT", "DATAGRAM_RECEIVED",
    "QP_CONNECTED", "QP_BROKEN", "QP_DRAINED",    "DEVICE_LOST",
};

void fabric_expect_misuse(struct fabric_fixture *fixture)
{
    if (fixture->rig->expect_misuse)
        fixture->rig->expect_misuse(fixture->rig);
}

static void check_event(struct fabric_side *side, const struct ferry_fabric_event *event)
{
    struct ferry_trial *trial = side->trial;
    struct fabric_end *end = NULL;

    FERRY_REQUIRE(trial, event->kind < FERRY_FABRIC_DEVICE_LOST);
    if (event->kind == FERRY_FABRIC_DATAGRAM_SENT || event->kind == FERRY_FABRIC_DATAGRAM_RECEIVED)
        return;
    for (uint32_t i = 0; i < side->end_count; i++)
        if (side->ends[i].qp && side->ends[i].qp->number == event->qp_number)
            end = &side->ends[i];
    if (!end || end->drained)
        FERRY_FAIL(trial, "%s for queue pair %u, which has drained or does not exist",
                   kind_names[event->kind], event->qp_number);
    if (event->kind == FERRY_FABRIC_QP_CONNECTED) {
        FERRY_REQUIRE(trial, !end->connected);
        end->connected = true;
    } else if (event->kind == FERRY_FABRIC_QP_DRAINED) {
        FERRY_REQUIRE(trial, end->failed);
        end->drained = true;
    } else if (event->kind != FERRY_FABRIC_QP_BROKEN && !end->connected) {
        FERRY_FAIL(trial, "%s before QP_CONNECTED", kind_names[event->kind]);
    }
}

uint32_t fabric_poll(struct fabric_side *side, uint32_t capacity)
{
    uint32_t count;

    FERRY_REQUIRE(side->trial, side->event_count + capacity <= FABRIC_EVENTS_MAX);
    count = side->fabric->ops->poll(side->fabric, &side->events[side->event_count], capacity);
    FERRY_REQUIRE(side->trial, count <= capacity);
    for (uint32_t i = 0; i < count; i++)
        check_event(side, &side->events[side->event_count++]);
    return count;
}

static bool serve(struct fabric_side *side)
{
    struct ferry_fabric_rig *rig = side->fixture->rig;
    const uint32_t before = side->event_count;

    if (!side->started || side->frozen)
        return false;
    if (side->fixture->sleeps) {
        if (side->armed && !rig->raised(rig, side->fabric))
            return false;
        side->fabric->ops->arm(side->fabric);
        side->armed = true;
    }
    while (fabric_poll(side, POLL_BATCH) == POLL_BATCH)
        continue;
    return side->event_count != before;
}

uint64_t fabric_deadline(struct fabric_fixture *fixture)
{
    return fixture->rig->now_ns(fixture->rig) + PATIENCE_NS;
}

void fabric_step(struct fabric_fixture *fixture, uint64_t deadline, const char *awaited)
{
    const bool near_moved = serve(&fixture->near);
    const bool far_moved = serve(&fixture->far);

    if (fixture->rig->now_ns(fixture->rig) > deadline)
        FERRY_FAIL(&fixture->trial, "waited in vain for %s", awaited);
    if (!near_moved && !far_moved)
        fixture->rig->pause(fixture->rig);
}

void fabric_idle_for(struct fabric_fixture *fixture, uint64_t duration_ns)
{
    const uint64_t end = fixture->rig->now_ns(fixture->rig) + duration_ns;

    for (uint32_t steps = 0; steps < IDLE_STEPS || fixture->rig->now_ns(fixture->rig) < end;
         steps++)
        fabric_step(fixture, UINT64_MAX, "");
}

void fabric_idle(struct fabric_fixture *fixture)
{
    fabric_idle_for(fixture, IDLE_NS);
}

bool fabric_take(struct fabric_side *side, enum ferry_fabric_event_kind kind,
                 const struct fabric_end *end, struct ferry_fabric_event *event)
{
    for (uint32_t i = 0; i < side->event_count; i++) {
        struct ferry_fabric_event *logged = &side->events[i];

        if (logged->kind == kind && (!end || logged->qp_number == end->qp->number)) {
            *event = *logged;
            memmove(logged, logged + 1, (--side->event_count - i) * sizeof(*logged));
            return true;
        }
    }
    return false;
}

struct ferry_fabric_event fabric_await(struct fabric_side *side, enum ferry_fabric_event_kind kind,
                                       const struct fabric_end *end)
{
    const uint64_t deadline = fabric_deadline(side->fixture);
    struct ferry_fabric_event event;

    while (!fabric_take(side, kind, end, &event))
        fabric_step(side->fixture, deadline, kind_names[kind]);
    return event;
}

enum ferry_fabric_status fabric_await_work(struct fabric_end *end, uint64_t id)
{
    const struct ferry_fabric_event done = fabric_await(end->side, FERRY_FABRIC_WORK_DONE, end);

    FERRY_REQUIRE_EQUAL(end->side->trial, done.id, id);
    return done.status;
}

void fabric_await_success(struct fabric_end *end, uint64_t id)
{
    const enum ferry_fabric_status status = fabric_await_work(end, id);

    FERRY_REQUIRE_EQUAL(end->side->trial, status, FERRY_FABRIC_OK);
}

void fabric_await_immediate(struct fabric_end *end, uint32_t immediate)
{
    const struct ferry_fabric_event arrived = fabric_await(end->side, FERRY_FABRIC_IMMEDIATE, end);

    FERRY_REQUIRE_EQUAL(end->side->trial, arrived.status, FERRY_FABRIC_OK);
    FERRY_REQUIRE_EQUAL(end->side->trial, arrived.immediate, immediate);
}

void fabric_require_silence(struct fabric_side *side)
{
    fabric_idle(side->fixture);
    if (side->event_count != 0)
        FERRY_FAIL(side->trial, "unexpected %s with status %d", kind_names[side->events[0].kind],
                   side->events[0].status);
}
