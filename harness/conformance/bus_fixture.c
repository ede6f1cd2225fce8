#include "harness/conformance/bus_fixture.h"

#include <errno.h>
#include <sys/mman.h>

#include "os/clock.h"

#define CASE_NS (20 * FERRY_SECOND)
#define SETTLE_NS (3 * FERRY_MILLISECOND)

static void map_memory(struct ferry_bus_fixture *fixture, struct ferry_bus_side *side)
{
    void *memory = mmap(NULL, FERRY_BUS_FIXTURE_MEMORY, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    FERRY_REQUIRE(&fixture->trial, memory != MAP_FAILED);
    side->memory = memory;
}

void ferry_bus_fixture_open(struct ferry_trial *trial)
{
    struct ferry_bus_fixture *fixture = (struct ferry_bus_fixture *)trial;
    struct ferry_error error = {""};

    fixture->deadline_ns = fixture->rig->now_ns(fixture->rig) + CASE_NS;
    if (fixture->rig->listen(fixture->rig, &fixture->proxy_bus, &error) < 0)
        FERRY_FAIL(trial, "cannot listen: %s", error.message);
    ferry_bus_fixture_attach(fixture, 0);
}

void ferry_bus_fixture_attach(struct ferry_bus_fixture *fixture, uint32_t index)
{
    struct ferry_bus_rig *rig = fixture->rig;
    struct ferry_bus_side *rank = &fixture->rank[index];
    struct ferry_error error = {""};
    int result;

    map_memory(fixture, rank);
    map_memory(fixture, &fixture->proxy[index]);
    while ((result = rig->attach(rig, fixture->proxy_bus, &rank->bus, &rank->endpoint, &error)) ==
           -EINPROGRESS) {
        ferry_bus_fixture_pause(fixture, "the proxy to take the rank");
        ferry_bus_fixture_poll(fixture, fixture->proxy_bus);
    }
    if (result < 0)
        FERRY_FAIL(&fixture->trial, "cannot attach: %s", error.message);
    while (fixture->accepted <= index) {
        ferry_bus_fixture_pause(fixture, "ACCEPTED");
        ferry_bus_fixture_poll(fixture, fixture->proxy_bus);
    }
}

void ferry_bus_fixture_disconnect(struct ferry_bus_side *side)
{
    struct ferry_bus_endpoint *endpoint = side->endpoint;

    side->endpoint = NULL;
    if (endpoint)
        side->bus->ops->disconnect(side->bus, endpoint);
}

void ferry_bus_fixture_close(struct ferry_trial *trial)
{
    struct ferry_bus_fixture *fixture = (struct ferry_bus_fixture *)trial;

    for (size_t i = 0; i < FERRY_BUS_FIXTURE_RANKS; i++) {
        ferry_bus_fixture_disconnect(&fixture->proxy[i]);
        ferry_bus_fixture_disconnect(&fixture->rank[i]);
        if (fixture->rank[i].bus)
            fixture->rank[i].bus->ops->close(fixture->rank[i].bus);
        if (fixture->rank[i].memory)
            munmap(fixture->rank[i].memory, FERRY_BUS_FIXTURE_MEMORY);
        if (fixture->proxy[i].memory)
            munmap(fixture->proxy[i].memory, FERRY_BUS_FIXTURE_MEMORY);
    }
    if (fixture->proxy_bus)
        fixture->proxy_bus->ops->close(fixture->proxy_bus);
}

static struct ferry_bus_side *side_of(struct ferry_bus_fixture *fixture,
                                      const struct ferry_bus *bus,
                                      const struct ferry_bus_endpoint *endpoint)
{
    struct ferry_bus_side *sides = bus == fixture->proxy_bus ? fixture->proxy : fixture->rank;

    for (size_t i = 0; i < FERRY_BUS_FIXTURE_RANKS; i++) {
        if (sides[i].bus == bus && sides[i].endpoint == endpoint)
            return &sides[i];
    }
    FERRY_FAIL(&fixture->trial, "an event names an endpoint that is closed, or was never accepted");
}

void ferry_bus_fixture_poll(struct ferry_bus_fixture *fixture, struct ferry_bus *bus)
{
    struct ferry_bus_event event;

    for (uint32_t count = 0; bus->ops->poll(bus, &event, 1) == 1; count++) {
        FERRY_REQUIRE(&fixture->trial, count < 1000);
        if (event.kind == FERRY_BUS_ACCEPTED) {
            FERRY_REQUIRE(&fixture->trial, bus == fixture->proxy_bus);
            FERRY_REQUIRE(&fixture->trial, fixture->accepted < FERRY_BUS_FIXTURE_RANKS);
            fixture->proxy[fixture->accepted].bus = bus;
            fixture->proxy[fixture->accepted++].endpoint = event.endpoint;
        } else if (event.kind == FERRY_BUS_READABLE) {
            side_of(fixture, bus, event.endpoint)->readable++;
        } else {
            side_of(fixture, bus, event.endpoint)->writable++;
        }
    }
}

void ferry_bus_fixture_pause(struct ferry_bus_fixture *fixture, const char *what)
{
    if (fixture->rig->now_ns(fixture->rig) > fixture->deadline_ns)
        FERRY_FAIL(&fixture->trial, "waited in vain for %s", what);
    fixture->rig->pause(fixture->rig);
}

void ferry_bus_fixture_settle(struct ferry_bus_fixture *fixture)
{
    const uint64_t until_ns = fixture->rig->now_ns(fixture->rig) + SETTLE_NS;

    while (fixture->rig->now_ns(fixture->rig) < until_ns)
        fixture->rig->pause(fixture->rig);
}
