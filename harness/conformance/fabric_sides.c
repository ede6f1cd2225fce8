/* Starts the fixture's two sides, and takes them down. */
#include <stdlib.h>

#include "harness/conformance/fabric_fixture.h"

enum {
    COMPLETIONS = 512
};

static void start_side(struct fabric_fixture *fixture, struct fabric_side *side, unsigned number)
{
    const struct ferry_fabric_queues queues = {COMPLETIONS, FABRIC_DEPTH, FABRIC_DATAGRAMS};
    struct ferry_trial *trial = &fixture->trial;
    const struct ferry_fabric_limits *limits;
    struct ferry_error error = {""};

    side->fixture = fixture;
    side->trial = trial;
    if (fixture->rig->open(fixture->rig, number, &side->fabric, &error) < 0)
        FERRY_FAIL(trial, "%.400s", error.message);
    limits = &side->fabric->limits;
    if (limits->send_depth < FABRIC_DEPTH || limits->receives < queues.receives ||
        limits->completions < queues.completions || limits->datagram_depth < queues.datagram_depth)
        ferry_trial_skip(trial, "the device's queues are too short for the suite");
    FERRY_REQUIRE_EQUAL(trial, side->fabric->ops->start(side->fabric, &queues, &side->address), 0);
    side->started = true;
    for (unsigned i = 0; i < 2; i++)
        FERRY_REQUIRE_EQUAL(trial,
                            side->fabric->ops->domain_create(side->fabric, &side->domains[i]), 0);
}

void fabric_set_up(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);

    fixture->retries = 3;
    fixture->rnr_retries = FERRY_RETRY_FOREVER;
    start_side(fixture, &fixture->near, 0);
    start_side(fixture, &fixture->far, 1);
    /* Sleepers are armed before the case begins, so that all it causes must wake them. */
    fabric_step(fixture, UINT64_MAX, "");
}

void fabric_stop(struct fabric_side *side)
{
    for (uint32_t i = 0; i < side->end_count; i++)
        if (side->ends[i].qp)
            fabric_destroy(&side->ends[i]);
    if (side->started)
        side->fabric->ops->stop(side->fabric);
    side->started = false;
}

void fabric_release(struct fabric_side *side)
{
    for (; side->route_count > 0; side->route_count--)
        side->fabric->ops->route_destroy(side->fabric, side->routes[side->route_count - 1]);
    for (uint32_t i = 0; i < side->region_count; i++)
        if (side->regions[i].memory)
            fabric_deregister(&side->regions[i]);
    for (unsigned i = 0; i < 2; i++) {
        if (side->domains[i])
            side->fabric->ops->domain_destroy(side->fabric, side->domains[i]);
        side->domains[i] = NULL;
    }
}

void fabric_tear_down(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    struct fabric_side *sides[] = {&fixture->near, &fixture->far};

    for (unsigned i = 0; i < 2; i++)
        fabric_stop(sides[i]);
    for (unsigned i = 0; i < 2; i++) {
        fabric_release(sides[i]);
        if (sides[i]->fabric)
            sides[i]->fabric->ops->close(sides[i]->fabric);
        for (uint32_t r = 0; r < sides[i]->region_count; r++)
            free(sides[i]->regions[r].bytes - FABRIC_MARGIN);
    }
}
