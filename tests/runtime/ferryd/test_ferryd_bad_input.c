/* Whatever one rank gives ferryd, it gets an error or is dropped, and a sound job carries on. */
#include "host.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "backends/ofi/address.h"
#include "backends/scif/scif_endpoint.h"
#include "os/random.h"

static struct host host;
static struct test_rank sound[2];

struct raw_rank {
    struct ferry_bus *bus;
    struct ferry_scif_endpoint *endpoint;
};

static int start(void **state)
{
    (void)state;
    host_start(&host, "connect_timeout=500ms");
    sound[0] = rank_open(&host, 1);
    sound[1] = rank_open(&host, 1);
    ranks_connect(&sound[0], &sound[1]);
    return 0;
}

static int stop(void **state)
{
    (void)state;
    rank_close(&sound[0]);
    rank_close(&sound[1]);
    assert_int_equal(host_stop(&host, SIGTERM), 0);
    return 0;
}

static void assert_sound_job_carries_on(void)
{
    static int round;

    assert_write_works(&sound[0], &sound[1], ++round);
}

static struct raw_rank attach_raw(void)
{
    struct ferry_bus_endpoint *endpoint = NULL;
    struct ferry_bus *bus = NULL;

    assert_int_equal(ferry_scif_connect(FERRY_SCIF_SHIM, SCIF_PORT, 0,
                                        DEADLINE_MS * FERRY_MILLISECOND, &bus, &endpoint, NULL),
                     0);
    return (struct raw_rank){bus, FERRY_CONTAINER(endpoint, struct ferry_scif_endpoint, base)};
}

static bool is_dropped(const struct raw_rank *rank)
{
    uint8_t message[FERRY_BUS_MESSAGE_MAX];

    rank->bus->ops->arm(rank->bus);
    return rank->bus->ops->receive(rank->bus, &rank->endpoint->base, message) == -ECONNRESET;
}

static void detach_raw(const struct raw_rank *rank)
{
    rank->bus->ops->disconnect(rank->bus, &rank->endpoint->base);
    rank->bus->ops->close(rank->bus);
}

static void send_byte(const struct raw_rank *rank, uint8_t byte)
{
    (void)rank->endpoint->scif->scif_send(rank->endpoint->descriptor, &byte, 1, 0);
}

static void test_garbage_commands_drop_the_rank(void **state)
{
    struct ferry_random random = {1};
    uint8_t message[FERRY_BUS_MESSAGE_MAX];

    (void)state;
    for (int round = 0; round < 20; round++) {
        const struct raw_rank rank = attach_raw();

        for (size_t i = 0; i < sizeof(message); i++)
            message[i] = (uint8_t)ferry_random_next(&random);
        assert_int_equal(rank.bus->ops->send(rank.bus, &rank.endpoint->base, message,
                                             1 + ferry_random_below(&random, sizeof(message))),
                         0);
        AWAIT(is_dropped(&rank));
        detach_raw(&rank);
    }
    AWAIT(host_logged(&host, "a rank broke the protocol"));
    assert_sound_job_carries_on();
}

static void test_impossible_counters_and_lengths_in_the_ring_drop_the_rank(void **state)
{
    static const uint32_t cases[][2] = {
        {FERRY_SCIF_DIRECTION_SIZE + 8, 4}, {UINT32_MAX, 4},   {8, 0}, {8, 5}, {3, 1},
        {1024, FERRY_BUS_MESSAGE_MAX + 1},  {1024, UINT32_MAX}};

    (void)state;
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        const struct raw_rank rank = attach_raw();

        memcpy(rank.endpoint->ring.out->bytes, &cases[i][1], sizeof(uint32_t));
        __sync_synchronize();
        rank.endpoint->ring.out->head = cases[i][0];
        send_byte(&rank, FERRY_SCIF_DOORBELL);
        AWAIT(is_dropped(&rank));
        detach_raw(&rank);
    }
    assert_sound_job_carries_on();
}

static void test_bytes_that_are_not_doorbells_drop_the_rank(void **state)
{
    const struct raw_rank rank = attach_raw();

    (void)state;
    send_byte(&rank, 'x');
    AWAIT(is_dropped(&rank));
    detach_raw(&rank);
    assert_sound_job_carries_on();
}

static void test_ranks_that_never_finish_attaching_hold_nobody_up(void **state)
{
    struct ferry_bus_endpoint *endpoint = NULL;
    struct ferry_bus *buses[10];

    (void)state;
    for (size_t i = 0; i < 10; i++) {
        assert_int_equal(ferry_scif_dial(FERRY_SCIF_SHIM, SCIF_PORT, &buses[i], NULL), 0);
        assert_int_equal(ferry_scif_attach(buses[i], &endpoint, NULL), -EINPROGRESS);
    }
    struct test_rank late = rank_open(&host, 2);
    assert_sound_job_carries_on();
    rank_close(&late);
    for (size_t i = 0; i < 10; i++)
        buses[i]->ops->close(buses[i]);
}

static bool is_untouched(const struct test_rank *rank)
{
    return rank->memory[0] == 0 && memcmp(rank->memory, rank->memory + 1, MEMORY_SIZE - 1) == 0;
}

static void assert_refused(struct test_rank *from, struct test_rank *to, enum ferry_op op,
                           const struct ferry_key *key, uint64_t offset, size_t length)
{
    ranks_connect(from, to);
    memset(from->memory, 0xee, length);
    rank_post(from, op, key, offset, length);
    assert_int_equal(rank_expect(from, FERRY_EVENT_COMPLETION).status, FERRY_REMOTE_ACCESS);
    rank_expect(from, FERRY_EVENT_DISCONNECTED);
    rank_expect(to, FERRY_EVENT_DISCONNECTED);
    assert_true(is_untouched(to));
    assert_int_equal(from->memory[0], 0xee);
}

static void test_a_bad_key_or_range_is_an_error_that_changes_nothing(void **state)
{
    struct test_rank from = rank_open(&host, 2);
    struct test_rank to = rank_open(&host, 2);
    struct ferry_key key;

    (void)state;
    assert_refused(&from, &to, FERRY_OP_WRITE, memset(&key, 0x5a, sizeof(key)), 0, 1000);
    assert_refused(&from, &to, FERRY_OP_WRITE, &to.key, MEMORY_SIZE - 1, 2);
    assert_refused(&from, &to, FERRY_OP_WRITE, &to.key, UINT64_MAX - 10, 1000);
    assert_refused(&from, &to, FERRY_OP_READ, &to.key, MEMORY_SIZE, 1000);
    assert_int_equal(ferry_deregister(to.context, to.region), 0);
    assert_refused(&from, &to, FERRY_OP_WRITE, &to.key, 0, 1000);
    rank_close(&from);
    rank_close(&to);
    assert_sound_job_carries_on();
}

static void test_no_job_reaches_anothers_memory_even_with_its_address_and_key(void **state)
{
    struct test_rank victim = rank_open(&host, 3);
    struct test_rank from = rank_open(&host, 2);
    struct test_rank to = rank_open(&host, 2);
    struct ferry_event event;

    (void)state;
    assert_refused(&from, &to, FERRY_OP_WRITE, &victim.key, 0, 1000);
    assert_refused(&from, &to, FERRY_OP_READ, &victim.key, 0, 1000);
    assert_int_equal(ferry_connect(from.context, &victim.address, 1, NULL, 0, 0, &from.connection),
                     0);
    rank_post(&from, FERRY_OP_WRITE, &victim.key, 0, 1000);
    assert_int_not_equal(rank_expect(&from, FERRY_EVENT_COMPLETION).status, FERRY_OK);
    rank_expect(&from, FERRY_EVENT_DISCONNECTED);
    assert_int_equal(ferry_poll(victim.context, &event, 1), 0);
    assert_true(is_untouched(&victim));
    rank_close(&victim);
    rank_close(&from);
    rank_close(&to);
    assert_sound_job_carries_on();
}

static void test_a_peer_of_the_old_wire_version_is_refused_by_name(void **state)
{
    static const uint8_t request[200] = {1, 1};
    const union ofi_socket self = {.v4 = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}}};
    const int sender = socket(AF_INET, SOCK_DGRAM, 0);
    struct ferry_fabric_address address;
    union ofi_socket proxy;

    (void)state;
    memcpy(&address, &sound[0].address, sizeof(address));
    assert_int_equal(ferry_ofi_address_read(&self, &address, &proxy), 0);
    assert_true(ferry_ofi_socket_is_loopback(&proxy));
    assert_int_equal(sendto(sender, request, sizeof(request), 0, &proxy.any, sizeof(proxy.v4)),
                     sizeof(request));
    close(sender);
    assert_sound_job_carries_on();
    AWAIT(host_logged(&host, "it speaks wire version 1, and this ferryd speaks version 3"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_garbage_commands_drop_the_rank),
        cmocka_unit_test(test_impossible_counters_and_lengths_in_the_ring_drop_the_rank),
        cmocka_unit_test(test_bytes_that_are_not_doorbells_drop_the_rank),
        cmocka_unit_test(test_ranks_that_never_finish_attaching_hold_nobody_up),
        cmocka_unit_test(test_a_bad_key_or_range_is_an_error_that_changes_nothing),
        cmocka_unit_test(test_no_job_reaches_anothers_memory_even_with_its_address_and_key),
        cmocka_unit_test(test_a_peer_of_the_old_wire_version_is_refused_by_name),
    };

    return cmocka_run_group_tests(tests, start, stop);
}
