/* What the SCIF bus promises beyond the conformance suite. */
#include <pthread.h>
#include <stdlib.h>

#include "../../check.h"
#include "backends/scif/scif_state.h"
#include "os/clock.h"
#include "util/bytes.h"

enum {
    DEADLINE_MS = 10000,
    STREAM_LENGTH = 20000,
};

struct bus_test_side {
    struct ferry_bus *bus;
    struct ferry_bus_endpoint *endpoint;
};

static struct bus_test_side proxy;
static struct bus_test_side rank;
static uint8_t message[FERRY_BUS_MESSAGE_MAX];

#define CALL(side, op, ...) (side).bus->ops->op((side).bus, (side).endpoint, __VA_ARGS__)

static struct ferry_scif_endpoint *inside(struct bus_test_side side)
{
    return FERRY_CONTAINER(side.endpoint, struct ferry_scif_endpoint, base);
}

static bool raised(int descriptor, int timeout_ms)
{
    return poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, timeout_ms) == 1;
}

static int attach(void **state)
{
    struct ferry_bus_event event;

    (void)state;
    assert_int_equal(ferry_scif_listen(FERRY_SCIF_SHIM, 0, 1, &proxy.bus, NULL), 0);
    assert_int_equal(ferry_scif_dial(FERRY_SCIF_SHIM, ferry_scif_port(proxy.bus), &rank.bus, NULL),
                     0);
    assert_int_equal(ferry_scif_attach(rank.bus, &rank.endpoint, NULL), -EINPROGRESS);
    assert_true(raised(proxy.bus->descriptor, 0));
    assert_int_equal(proxy.bus->ops->poll(proxy.bus, &event, 1), 1);
    proxy.endpoint = event.endpoint;
    return ferry_scif_attach(rank.bus, &rank.endpoint, NULL);
}

static int detach(void **state)
{
    (void)state;
    rank.bus->ops->disconnect(rank.bus, rank.endpoint);
    rank.bus->ops->close(rank.bus);
    proxy.bus->ops->disconnect(proxy.bus, proxy.endpoint);
    proxy.bus->ops->close(proxy.bus);
    return 0;
}

static void test_it_says_which_library_it_has_and_hardware_never_means_the_shim(void **state)
{
    struct ferry_scif_machine machine;
    struct ferry_error error;
    struct ferry_bus *bus = NULL;

    (void)state;
    assert_string_equal(proxy.bus->name, "shim");
    assert_int_equal(ferry_scif_probe(FERRY_SCIF_SHIM, &machine, NULL), 0);
    assert_true(machine.emulated && machine.node_count == 2);
    if (ferry_scif_probe(FERRY_SCIF_HARDWARE, &machine, &error) == 0)
        assert_false(machine.emulated);
    else
        assert_contains(error.message, "no SCIF hardware");
    assert_int_equal(
        ferry_scif_listen(FERRY_SCIF_SHIM, ferry_scif_port(proxy.bus), 1, &bus, &error),
        -EADDRINUSE);
    assert_contains(error.message, "scif_port");
}

static int doorbells_at_proxy(void)
{
    return inside(proxy)->scif->scif_recv(inside(proxy)->descriptor, message, sizeof(message), 0);
}

static void test_only_a_sleeping_peer_gets_a_doorbell_and_only_one(void **state)
{
    (void)state;
    for (int sleeping = 0; sleeping < 2; sleeping++) {
        if (sleeping)
            proxy.bus->ops->arm(proxy.bus);
        for (int i = 0; i < 100; i++)
            assert_int_equal(CALL(rank, send, message, 64), 0);
        assert_int_equal(doorbells_at_proxy(), sleeping);
    }
}

/* As a driver does, but with no spinning. False if the sleep did not end. */
static bool sleep_for_event(const struct bus_test_side *side)
{
    struct ferry_bus_event events[4];

    side->bus->ops->arm(side->bus);
    return side->bus->ops->poll(side->bus, events, 4) > 0 ||
           raised(side->bus->descriptor, DEADLINE_MS);
}

/* Both return NULL, or what went wrong. */
static void *send_stream(void *argument)
{
    const struct bus_test_side *side = argument;
    uint8_t bytes[FERRY_BUS_MESSAGE_MAX] = {0};

    for (uint32_t i = 0; i < STREAM_LENGTH; i++) {
        ferry_store32(bytes, i);
        while (CALL(*side, send, bytes, 4 + i % 500) != 0) {
            if (!sleep_for_event(side))
                return "the sender was not woken";
        }
    }
    return NULL;
}

static const char *receive_stream(const struct bus_test_side *side)
{
    for (uint32_t i = 0; i < STREAM_LENGTH; i++) {
        int length;

        while ((length = CALL(*side, receive, message)) == -EAGAIN) {
            if (!sleep_for_event(side))
                return "the receiver was not woken";
        }
        if (length != (int)(4 + i % 500) || ferry_load32(message) != i)
            return "a message was damaged";
    }
    return NULL;
}

static void test_two_threads_that_sleep_at_every_chance_lose_no_wake_up(void **state)
{
    struct bus_test_side *const sides[] = {&rank, &proxy};
    void *sender_problem = NULL;
    pthread_t sender;

    (void)state;
    for (size_t i = 0; i < 2; i++) {
        assert_int_equal(pthread_create(&sender, NULL, send_stream, sides[i]), 0);
        const char *problem = receive_stream(sides[1 - i]);
        pthread_join(sender, &sender_problem);
        if (problem || sender_problem)
            fail_msg("%s", problem ? problem : (const char *)sender_problem);
    }
}

static void test_an_impossible_tail_breaks_the_endpoint(void **state)
{
    int result;

    (void)state;
    inside(rank)->ring.in->tail = 1U << 30;
    for (int i = 0; (result = CALL(proxy, send, message, sizeof(message))) == 0; i++)
        assert_true(i < FERRY_SCIF_DIRECTION_SIZE / FERRY_BUS_MESSAGE_MAX);
    assert_int_equal(result, -ECONNRESET);
    assert_int_equal(CALL(proxy, receive, message), -EPROTO);
}

static void test_the_fence_word_cannot_go_back_or_past_what_was_asked(void **state)
{
    static const uint64_t forgeries[] = {0, 4, 6, UINT64_MAX};

    (void)state;
    assert_int_equal(CALL(proxy, fence, 5), 0);
    for (size_t i = 0; i < 4; i++) {
        assert_int_equal(proxy.bus->ops->fenced(proxy.bus, proxy.endpoint), 5);
        inside(proxy)->scratch->fence = forgeries[i];
    }
    assert_int_equal(proxy.bus->ops->fenced(proxy.bus, proxy.endpoint), 5);
}

static void test_a_rank_refuses_what_is_not_its_kind_of_proxy(void **state)
{
    static const char *const cases[][2] = {{"FRYB\2\0\0", "version 2"}, {"GARBAGE", "not ferryd"}};
    const struct ferry_scif_library *scif = inside(proxy)->scif;
    const scif_epd_t listener = scif->scif_open();
    const int port = scif->scif_bind(listener, 0);

    (void)state;
    assert_int_equal(scif->scif_listen(listener, 1), 0);
    for (size_t i = 0; i < 2; i++) {
        struct ferry_error error;
        struct bus_test_side other;
        scif_epd_t accepted;

        assert_int_equal(ferry_scif_dial(FERRY_SCIF_SHIM, (uint16_t)port, &other.bus, NULL), 0);
        assert_int_equal(ferry_scif_attach(other.bus, &other.endpoint, NULL), -EINPROGRESS);
        assert_int_equal(scif->scif_accept(listener, &(struct scif_portID){0}, &accepted, 0), 0);
        assert_int_equal(scif->scif_send(accepted, (void *)cases[i][0], 8, 0), 8);
        assert_int_equal(ferry_scif_attach(other.bus, &other.endpoint, &error), -EPROTO);
        assert_contains(error.message, cases[i][1]);
        other.bus->ops->close(other.bus);
        scif->scif_close(accepted);
    }
    scif->scif_close(listener);
}

/* The shim, with calls of the test's in place of some. */
static struct ferry_scif_library stand_in;
static const struct ferry_scif_library *shim;
static int copy_flags;

static int note_flags(scif_epd_t epd, off_t local, size_t length, off_t remote, int flags)
{
    (void)epd, (void)local, (void)length, (void)remote;
    copy_flags |= flags;
    return 0;
}

static void test_a_small_copy_does_not_ask_to_wait_for_queued_dma(void **state)
{
    (void)state;
    shim = inside(proxy)->scif;
    stand_in = *shim;
    stand_in.scif_readfrom = stand_in.scif_writeto = note_flags;
    inside(proxy)->scif = &stand_in;
    assert_int_equal(CALL(proxy, put, 0, message, 8) | CALL(proxy, get, 0, message, 8), 0);
    inside(proxy)->scif = shim;
    assert_int_equal(copy_flags, SCIF_RMA_USECPU);
}

static int request_over[2];
static int close_over[2];

/* As the driver's does while a request is under way. */
static int close_after_request(scif_epd_t epd)
{
    const char waited_in_vain = (char)!raised(request_over[0], DEADLINE_MS / 5);

    shim->scif_close(epd);
    return write(close_over[1], &waited_in_vain, 1) == 1 ? 0 : -1;
}

static void test_giving_up_on_a_request_does_not_wait_for_it(void **state)
{
    struct bus_test_side late;
    char waited_in_vain = 1;

    (void)state;
    assert_int_equal(pipe(request_over) | pipe(close_over), 0);
    assert_int_equal(ferry_scif_dial(FERRY_SCIF_SHIM, ferry_scif_port(proxy.bus), &late.bus, NULL),
                     0);
    assert_int_equal(ferry_scif_attach(late.bus, &late.endpoint, NULL), -EINPROGRESS);
    shim = ferry_scif_bus_of(late.bus)->scif;
    stand_in = *shim;
    stand_in.emulated = false;
    stand_in.scif_close = close_after_request;
    ferry_scif_bus_of(late.bus)->scif = &stand_in;
    late.bus->ops->close(late.bus);
    assert_int_equal(write(request_over[1], "", 1), 1);
    assert_true(raised(close_over[0], DEADLINE_MS));
    assert_int_equal(read(close_over[0], &waited_in_vain, 1), 1);
    assert_false(waited_in_vain);
}

#define ATTACHED_TEST(function) cmocka_unit_test_setup_teardown(function, attach, detach)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ATTACHED_TEST(test_it_says_which_library_it_has_and_hardware_never_means_the_shim),
        ATTACHED_TEST(test_only_a_sleeping_peer_gets_a_doorbell_and_only_one),
        ATTACHED_TEST(test_two_threads_that_sleep_at_every_chance_lose_no_wake_up),
        ATTACHED_TEST(test_an_impossible_tail_breaks_the_endpoint),
        ATTACHED_TEST(test_the_fence_word_cannot_go_back_or_past_what_was_asked),
        ATTACHED_TEST(test_a_rank_refuses_what_is_not_its_kind_of_proxy),
        ATTACHED_TEST(test_a_small_copy_does_not_ask_to_wait_for_queued_dma),
        ATTACHED_TEST(test_giving_up_on_a_request_does_not_wait_for_it),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
