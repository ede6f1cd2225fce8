/* Datagrams and their routes. */
#include <errno.h>
#include <string.h>

#include "harness/conformance/fabric_fixture.h"
#include "util/bytes.h"

#define RECEIVE_ID UINT64_C(0xfedcba9876543210)

static struct ferry_route *route_to(struct fabric_side *side, const struct fabric_side *peer)
{
    struct ferry_route **route = &side->routes[side->route_count];

    FERRY_REQUIRE_EQUAL(side->trial,
                        side->fabric->ops->route_create(side->fabric, &peer->address, route), 0);
    side->route_count++;
    FERRY_REQUIRE(side->trial,
                  memcmp(&(*route)->address, &peer->address, sizeof(peer->address)) == 0);
    return *route;
}

static struct fabric_region *packet_buffer(struct fabric_side *side)
{
    const struct ferry_fabric_limits *limits = &side->fabric->limits;

    return fabric_region_in(side, NULL, limits->datagram_header + limits->datagram_size,
                            FERRY_MEMORY_LOCAL_WRITE);
}

static struct fabric_region *post_receive(struct fabric_side *side, uint64_t id)
{
    struct fabric_region *buffer = packet_buffer(side);
    const uint64_t deadline = fabric_deadline(side->fixture);
    int result;

    while ((result = side->fabric->ops->datagram_receive(side->fabric, id, buffer->bytes,
                                                         buffer->size, buffer->memory)) == -EAGAIN)
        fabric_step(side->fixture, deadline, "a datagram receive to be taken");
    FERRY_REQUIRE_EQUAL(side->trial, result, 0);
    return buffer;
}

static void post_send(struct fabric_side *side, const struct ferry_route *route, uint64_t id,
                      const uint8_t *bytes, uint32_t length, const struct ferry_memory *memory)
{
    const uint64_t deadline = fabric_deadline(side->fixture);
    int result;

    while ((result = side->fabric->ops->datagram_send(side->fabric, route, id, bytes, length,
                                                      memory)) == -EAGAIN)
        fabric_step(side->fixture, deadline, "a datagram to be taken");
    FERRY_REQUIRE_EQUAL(side->trial, result, 0);
}

static void await_sent(struct fabric_side *side, uint64_t id)
{
    const struct ferry_fabric_event sent = fabric_await(side, FERRY_FABRIC_DATAGRAM_SENT, NULL);

    FERRY_REQUIRE_EQUAL(side->trial, sent.id, id);
    FERRY_REQUIRE_EQUAL(side->trial, sent.status, FERRY_FABRIC_OK);
}

static void await_received(struct fabric_region *buffer, const uint8_t *expected, uint32_t length)
{
    struct fabric_side *side = buffer->side;
    const uint32_t header = side->fabric->limits.datagram_header;
    const struct ferry_fabric_event received =
        fabric_await(side, FERRY_FABRIC_DATAGRAM_RECEIVED, NULL);

    FERRY_REQUIRE_EQUAL(side->trial, received.id, RECEIVE_ID);
    FERRY_REQUIRE_EQUAL(side->trial, received.status, FERRY_FABRIC_OK);
    FERRY_REQUIRE_EQUAL(side->trial, received.length, length);
    memset(buffer->bytes, FABRIC_BLANK, header);
    fabric_require_only(buffer, header, expected, length);
}

static void require_delivery(struct fabric_side *from, const struct ferry_route *route,
                             struct fabric_side *to, uint32_t length)
{
    const struct fabric_region *source = fabric_fill(packet_buffer(from), length);
    struct fabric_region *buffer = post_receive(to, RECEIVE_ID);

    post_send(from, route, length, source->bytes, length, source->memory);
    await_sent(from, length);
    await_received(buffer, source->bytes, length);
}

static void a_datagram_arrives_whole_behind_its_header(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct ferry_route *route = route_to(&fixture->near, &fixture->far);
    const uint32_t longest = ferry_min32(fixture->near.fabric->limits.datagram_size,
                                         fixture->far.fabric->limits.datagram_size);

    /* More than the queues hold, so that they wrap. */
    for (uint32_t length = 1; length < 3 * FABRIC_DATAGRAMS; length++)
        require_delivery(&fixture->near, route, &fixture->far, length);
    require_delivery(&fixture->near, route, &fixture->far, longest);
    fabric_require_silence(&fixture->far);
}

static void a_datagram_may_go_to_its_sender(struct ferry_trial *trial)
{
    struct fabric_side *side = &fabric_fixture_of(trial)->near;

    require_delivery(side, route_to(side, side), side, 100);
}

static void an_inline_datagram_is_copied_during_the_call(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct fabric_region *original = fabric_fill(packet_buffer(&fixture->near), 1);
    struct fabric_region *buffer = post_receive(&fixture->far, RECEIVE_ID);
    uint8_t unregistered[FERRY_DATAGRAM_SIZE_MIN];
    const uint32_t length =
        ferry_min32(fixture->near.fabric->limits.inline_size, sizeof(unregistered));

    if (length == 0)
        ferry_trial_skip(trial, "the device takes no inline data");
    memcpy(unregistered, original->bytes, length);
    post_send(&fixture->near, route_to(&fixture->near, &fixture->far), 1, unregistered, length,
              NULL);
    memset(unregistered, 0, length);
    await_sent(&fixture->near, 1);
    await_received(buffer, original->bytes, length);
}

static void full_queues_of_datagrams_are_all_reported(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct ferry_route *route = route_to(&fixture->near, &fixture->far);
    const struct fabric_region *source = fabric_fill(packet_buffer(&fixture->near), 1);
    uint32_t ids = 0;
    uint32_t lengths = 0;

    for (uint32_t id = 0; id < FABRIC_DATAGRAMS; id++)
        post_receive(&fixture->far, id);
    for (uint32_t id = 0; id < FABRIC_DATAGRAMS; id++)
        post_send(&fixture->near, route, id, source->bytes, id + 1, source->memory);
    for (uint32_t id = 0; id < FABRIC_DATAGRAMS; id++) {
        const struct ferry_fabric_event received =
            fabric_await(&fixture->far, FERRY_FABRIC_DATAGRAM_RECEIVED, NULL);

        await_sent(&fixture->near, id);
        FERRY_REQUIRE(trial,
                      received.id < FABRIC_DATAGRAMS && received.length - 1 < FABRIC_DATAGRAMS);
        ids |= 1U << received.id;
        lengths |= 1U << (received.length - 1);
    }
    FERRY_REQUIRE_EQUAL(trial, ids, (1U << FABRIC_DATAGRAMS) - 1);
    FERRY_REQUIRE_EQUAL(trial, lengths, ids);
}

static void a_datagram_that_finds_no_receive_is_dropped(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct ferry_route *route = route_to(&fixture->near, &fixture->far);
    const struct fabric_region *source = packet_buffer(&fixture->near);

    /* The first datagram on a route may be reported while it still waits for the peer's address. */
    require_delivery(&fixture->near, route, &fixture->far, 5);
    post_send(&fixture->near, route, 1, source->bytes, 10, source->memory);
    await_sent(&fixture->near, 1);
    fabric_require_silence(&fixture->far);
    require_delivery(&fixture->near, route, &fixture->far, 20);
}

static void a_datagram_for_a_stopped_fabric_is_reported_and_harmless(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    struct fabric_side *near = &fixture->near;
    const struct ferry_route *route = route_to(near, &fixture->far);
    const struct fabric_region *source = fabric_fill(packet_buffer(near), 1);
    const struct fabric_region *buffer = post_receive(&fixture->far, RECEIVE_ID);

    fabric_stop(&fixture->far);
    for (uint32_t id = 0; id < 3; id++) {
        post_send(near, route, id, source->bytes, 10, source->memory);
        FERRY_REQUIRE_EQUAL(trial, fabric_await(near, FERRY_FABRIC_DATAGRAM_SENT, NULL).id, id);
    }
    require_delivery(near, route_to(near, near), near, 20);
    fabric_require_blank(buffer);
}

static void a_route_outlives_another_to_the_same_peer(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    struct fabric_side *near = &fixture->near;
    const struct ferry_route *kept = route_to(near, &fixture->far);

    near->fabric->ops->route_destroy(near->fabric, route_to(near, &fixture->far));
    near->route_count--;
    route_to(near, near);
    require_delivery(near, kept, &fixture->far, 30);
}

static void garbage_is_no_fabric_address(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    struct ferry_fabric *fabric = fixture->near.fabric;
    struct ferry_fabric_address garbage[3];

    memset(&garbage[0], 0, sizeof(garbage[0]));
    memset(&garbage[1], UINT8_MAX, sizeof(garbage[1]));
    garbage[2] = fixture->far.address;
    garbage[2].bytes[FERRY_FABRIC_ADDRESS_SIZE - 1] ^= 1;
    fabric_expect_misuse(fixture);
    for (unsigned i = 0; i < 3; i++) {
        struct ferry_route *route = NULL;

        FERRY_REQUIRE(trial, fabric->ops->route_create(fabric, &garbage[i], &route) < 0);
        FERRY_REQUIRE(trial, route == NULL);
    }
}

const struct ferry_case ferry_fabric_datagram_cases[] = {
    FERRY_CASE(a_datagram_arrives_whole_behind_its_header),
    FERRY_CASE(a_datagram_may_go_to_its_sender),
    FERRY_CASE(an_inline_datagram_is_copied_during_the_call),
    FERRY_CASE(full_queues_of_datagrams_are_all_reported),
    FERRY_CASE(a_datagram_that_finds_no_receive_is_dropped),
    FERRY_CASE(a_datagram_for_a_stopped_fabric_is_reported_and_harmless),
    FERRY_CASE(a_route_outlives_another_to_the_same_peer),
    FERRY_CASE(garbage_is_no_fabric_address),
    {NULL, NULL},
};
