#include "harness/conformance/bus_suite.h"

#include <errno.h>
#include <string.h>

#include "harness/conformance/bus_fixture.h"
#include "os/memory.h"
#include "os/random.h"

enum {
    PAGE = FERRY_BUS_PAGE_SIZE,
    MEMORY = FERRY_BUS_FIXTURE_MEMORY,
    QUEUE_MAX = 1 << 20, /* No bus holds this many messages. */
};

#define FIXTURE(trial) ((struct ferry_bus_fixture *)(trial))
#define PROXY(trial) (&FIXTURE(trial)->proxy[0])
#define RANK(trial) (&FIXTURE(trial)->rank[0])
#define CALL(side, op, ...) (side)->bus->ops->op((side)->bus, (side)->endpoint, __VA_ARGS__)

/* Never 0, so that a byte that was not written shows. */
static uint8_t pattern(uint64_t seed, size_t index)
{
    return (uint8_t)(ferry_random_mix(seed << 32 | index) | 1);
}

static void fill(uint8_t *bytes, size_t length, uint64_t seed)
{
    for (size_t i = 0; i < length; i++)
        bytes[i] = pattern(seed, i);
}

static bool holds(const uint8_t *bytes, size_t length, uint64_t seed)
{
    for (size_t i = 0; i < length; i++) {
        if (bytes[i] != pattern(seed, i))
            return false;
    }
    return true;
}

static bool is_zero(const uint8_t *bytes, size_t length)
{
    return length == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, length - 1) == 0);
}

static uint32_t length_of(uint32_t number)
{
    return number % FERRY_BUS_MESSAGE_MAX + 1;
}

static int send_numbered(struct ferry_bus_side *side, uint32_t number)
{
    uint8_t message[FERRY_BUS_MESSAGE_MAX];

    fill(message, length_of(number), number);
    return CALL(side, send, message, length_of(number));
}

static int receive_any(struct ferry_bus_side *side)
{
    uint8_t message[FERRY_BUS_MESSAGE_MAX];

    return CALL(side, receive, message);
}

static void expect_numbered(struct ferry_trial *trial, struct ferry_bus_side *side, uint32_t number)
{
    uint8_t message[FERRY_BUS_MESSAGE_MAX];
    int length;

    while ((length = CALL(side, receive, message)) == -EAGAIN)
        ferry_bus_fixture_pause(FIXTURE(trial), "a message");
    FERRY_REQUIRE_EQUAL(trial, length, length_of(number));
    FERRY_REQUIRE(trial, holds(message, length_of(number), number));
}

/* Polls until the count at `events` has passed `before`. */
static void await_event(struct ferry_trial *trial, struct ferry_bus_side *side,
                        const uint32_t *events, uint32_t before)
{
    for (ferry_bus_fixture_poll(FIXTURE(trial), side->bus); *events <= before;
         ferry_bus_fixture_poll(FIXTURE(trial), side->bus))
        ferry_bus_fixture_pause(FIXTURE(trial), "an event");
}

/* Leaves the side with nothing to report, and armed. */
static void go_to_sleep(struct ferry_trial *trial, struct ferry_bus_side *side)
{
    ferry_bus_fixture_settle(FIXTURE(trial));
    ferry_bus_fixture_poll(FIXTURE(trial), side->bus);
    FERRY_REQUIRE_EQUAL(trial, receive_any(side), -EAGAIN);
    side->bus->ops->arm(side->bus);
    ferry_bus_fixture_poll(FIXTURE(trial), side->bus);
    FERRY_REQUIRE(trial, !FIXTURE(trial)->rig->raised(FIXTURE(trial)->rig, side->bus));
}

static void await_wake_up(struct ferry_trial *trial, struct ferry_bus_side *side)
{
    struct ferry_bus_rig *rig = FIXTURE(trial)->rig;

    FERRY_BUS_AWAIT(FIXTURE(trial), rig->raised(rig, side->bus));
}

/* Returns how many messages were taken. */
static uint32_t fill_queue(struct ferry_trial *trial, struct ferry_bus_side *side)
{
    uint32_t count = 0;
    int result;

    while ((result = send_numbered(side, count)) == 0)
        FERRY_REQUIRE(trial, ++count < QUEUE_MAX);
    FERRY_REQUIRE_EQUAL(trial, result, -EAGAIN);
    FERRY_REQUIRE(trial, count > 0);
    return count;
}

static struct ferry_bus_window *open_window(struct ferry_trial *trial, struct ferry_bus_side *side,
                                            size_t start, size_t length, bool writable)
{
    struct ferry_bus_window *window = NULL;

    FERRY_REQUIRE_EQUAL(
        trial, CALL(side, window_open, side->memory + start, length, writable, &window), 0);
    return window;
}

static uint64_t open_all(struct ferry_trial *trial, struct ferry_bus_side *side)
{
    return open_window(trial, side, 0, MEMORY, true)->offset;
}

static int dma(struct ferry_trial *trial, enum ferry_bus_direction direction, uint64_t local,
               uint64_t peer, uint32_t length)
{
    int result;

    while ((result = CALL(PROXY(trial), dma, direction, local, peer, length)) == -EAGAIN)
        ferry_bus_fixture_pause(FIXTURE(trial), "room for a DMA");
    return result;
}

static uint64_t fenced(struct ferry_bus_side *side)
{
    return side->bus->ops->fenced(side->bus, side->endpoint);
}

static uint64_t post_fence(struct ferry_trial *trial)
{
    struct ferry_bus_side *proxy = PROXY(trial);
    int result;

    proxy->ticket++;
    while ((result = CALL(proxy, fence, proxy->ticket)) == -EAGAIN)
        ferry_bus_fixture_pause(FIXTURE(trial), "room for a fence");
    FERRY_REQUIRE_EQUAL(trial, result, 0);
    return proxy->ticket;
}

static void finish_dma(struct ferry_trial *trial)
{
    const uint64_t ticket = post_fence(trial);

    FERRY_BUS_AWAIT(FIXTURE(trial), fenced(PROXY(trial)) == ticket);
}

static void expect_misuse(struct ferry_trial *trial)
{
    if (FIXTURE(trial)->rig->expect_misuse)
        FIXTURE(trial)->rig->expect_misuse(FIXTURE(trial)->rig);
}

static void for_each_direction(struct ferry_trial *trial,
                               void (*check)(struct ferry_trial *trial, struct ferry_bus_side *from,
                                             struct ferry_bus_side *to))
{
    check(trial, RANK(trial), PROXY(trial));
    check(trial, PROXY(trial), RANK(trial));
}

static void check_every_length(struct ferry_trial *trial, struct ferry_bus_side *from,
                               struct ferry_bus_side *to)
{
    const uint32_t total = 3 * FERRY_BUS_MESSAGE_MAX;

    for (uint32_t sent = 0, received = 0; received < total;) {
        while (sent < total && sent - received < 7 && send_numbered(from, sent) == 0)
            sent++;
        if (received == sent)
            ferry_bus_fixture_pause(FIXTURE(trial), "room in an empty queue");
        else
            expect_numbered(trial, to, received++);
    }
    FERRY_REQUIRE_EQUAL(trial, receive_any(to), -EAGAIN);
}

static void messages_of_every_length_arrive_whole_and_in_order(struct ferry_trial *trial)
{
    for_each_direction(trial, check_every_length);
}

static void check_readable(struct ferry_trial *trial, struct ferry_bus_side *from,
                           struct ferry_bus_side *to)
{
    for (uint32_t round = 0; round < 2; round++) {
        go_to_sleep(trial, to);
        const uint32_t before = to->readable;
        FERRY_REQUIRE_EQUAL(trial, send_numbered(from, 1), 0);
        await_event(trial, to, &to->readable, before);
        FERRY_REQUIRE_EQUAL(trial, send_numbered(from, 2), 0);
        ferry_bus_fixture_settle(FIXTURE(trial));
        ferry_bus_fixture_poll(FIXTURE(trial), to->bus);
        FERRY_REQUIRE_EQUAL(trial, to->readable, before + 1);
        expect_numbered(trial, to, 1);
        expect_numbered(trial, to, 2);
    }
}

static void readable_is_raised_again_only_after_the_queue_ran_dry(struct ferry_trial *trial)
{
    for_each_direction(trial, check_readable);
}

static void check_full_queue(struct ferry_trial *trial, struct ferry_bus_side *from,
                             struct ferry_bus_side *to)
{
    const uint32_t count = fill_queue(trial, from);
    const uint32_t before = from->writable;

    go_to_sleep(trial, from);
    for (uint32_t number = 0; number < count; number++)
        expect_numbered(trial, to, number);
    await_wake_up(trial, from);
    await_event(trial, from, &from->writable, before);
    FERRY_REQUIRE_EQUAL(trial, send_numbered(from, count), 0);
    expect_numbered(trial, to, count);
}

static void a_full_queue_refuses_then_wakes_the_sender(struct ferry_trial *trial)
{
    for_each_direction(trial, check_full_queue);
}

static void check_wake_up(struct ferry_trial *trial, struct ferry_bus_side *from,
                          struct ferry_bus_side *to)
{
    for (uint32_t number = 0; number < 3; number++) {
        go_to_sleep(trial, to);
        const uint32_t before = to->readable;
        FERRY_REQUIRE_EQUAL(trial, send_numbered(from, number), 0);
        await_wake_up(trial, to);
        await_event(trial, to, &to->readable, before);
        expect_numbered(trial, to, number);
    }
}

static void a_message_wakes_an_armed_peer_and_arming_clears(struct ferry_trial *trial)
{
    for_each_direction(trial, check_wake_up);
}

static void a_message_from_before_arming_does_not_use_up_the_wake_up(struct ferry_trial *trial)
{
    struct ferry_bus_side *proxy = PROXY(trial);

    FERRY_REQUIRE_EQUAL(trial, send_numbered(RANK(trial), 1), 0);
    ferry_bus_fixture_settle(FIXTURE(trial));
    proxy->bus->ops->arm(proxy->bus);
    await_event(trial, proxy, &proxy->readable, 0);
    expect_numbered(trial, proxy, 1);
    FERRY_REQUIRE_EQUAL(trial, receive_any(proxy), -EAGAIN);
    FERRY_REQUIRE_EQUAL(trial, send_numbered(RANK(trial), 2), 0);
    await_wake_up(trial, proxy);
}

static void ranks_have_queues_of_their_own(struct ferry_trial *trial)
{
    struct ferry_bus_fixture *fixture = FIXTURE(trial);

    ferry_bus_fixture_attach(fixture, 1);
    fill_queue(trial, &fixture->proxy[0]);
    check_wake_up(trial, &fixture->proxy[1], &fixture->rank[1]);
    check_wake_up(trial, &fixture->rank[1], &fixture->proxy[1]);
    FERRY_REQUIRE_EQUAL(trial, receive_any(&fixture->proxy[0]), -EAGAIN);
    ferry_bus_fixture_disconnect(&fixture->rank[0]);
    ferry_bus_fixture_disconnect(&fixture->proxy[0]);
    check_wake_up(trial, &fixture->rank[1], &fixture->proxy[1]);
}

static void check_end(struct ferry_trial *trial, struct ferry_bus_side *from,
                      struct ferry_bus_side *to)
{
    int result;

    FERRY_REQUIRE_EQUAL(trial, send_numbered(from, 40), 0);
    ferry_bus_fixture_disconnect(from);
    expect_numbered(trial, to, 40);
    while ((result = receive_any(to)) == -EAGAIN)
        await_event(trial, to, &to->readable, to->readable);
    FERRY_REQUIRE_EQUAL(trial, result, -ECONNRESET);
    FERRY_REQUIRE_EQUAL(trial, send_numbered(to, 1), -ECONNRESET);
}

static void a_proxy_reads_all_that_a_rank_sent_before_its_end(struct ferry_trial *trial)
{
    check_end(trial, RANK(trial), PROXY(trial));
}

static void a_rank_reads_all_that_its_proxy_sent_before_its_end(struct ferry_trial *trial)
{
    check_end(trial, PROXY(trial), RANK(trial));
}

static void the_end_of_a_rank_wakes_the_proxy_and_fails_transfers(struct ferry_trial *trial)
{
    struct ferry_bus_side *proxy = PROXY(trial);
    const uint64_t local = open_all(trial, proxy);
    const uint64_t peer = open_all(trial, RANK(trial));

    go_to_sleep(trial, proxy);
    const uint32_t before = proxy->readable;
    ferry_bus_fixture_disconnect(RANK(trial));
    await_wake_up(trial, proxy);
    await_event(trial, proxy, &proxy->readable, before);
    FERRY_REQUIRE_EQUAL(trial, receive_any(proxy), -ECONNRESET);
    FERRY_REQUIRE_EQUAL(trial, dma(trial, FERRY_BUS_TO_PEER, local, peer, 64), -ECONNRESET);
    FERRY_REQUIRE_EQUAL(trial, CALL(proxy, put, peer, proxy->memory, 8), -ECONNRESET);
}

static void check_dma(struct ferry_trial *trial, struct ferry_bus_side *from,
                      struct ferry_bus_side *to)
{
    static const uint32_t lengths[] = {
        1, 7, 63, 64, 65, 127, PAGE - 1, PAGE + 1, MEMORY - 2 * PAGE};
    const bool outward = from == PROXY(trial);
    const uint64_t source = open_all(trial, from);
    const uint64_t target = open_all(trial, to);

    for (uint32_t i = 0; i < 3 * FERRY_COUNT_OF(lengths); i++) {
        const uint32_t length = lengths[i / 3];
        const uint32_t source_at = i % 3 == 0 ? 0 : PAGE - i;
        const uint32_t target_at = i % 3 == 2 ? 3 * i : source_at;

        memset(to->memory, 0, MEMORY);
        fill(from->memory + source_at, length, i);
        FERRY_REQUIRE_EQUAL(
            trial,
            outward
                ? dma(trial, FERRY_BUS_TO_PEER, source + source_at, target + target_at, length)
                : dma(trial, FERRY_BUS_FROM_PEER, target + target_at, source + source_at, length),
            0);
        finish_dma(trial);
        FERRY_REQUIRE(trial, holds(to->memory + target_at, length, i));
        FERRY_REQUIRE(trial, is_zero(to->memory, target_at));
        FERRY_REQUIRE(trial, is_zero(to->memory + target_at + length, MEMORY - target_at - length));
    }
}

static void dma_moves_exactly_its_bytes_at_any_alignment(struct ferry_trial *trial)
{
    for_each_direction(trial, check_dma);
}

static void each_fence_covers_all_earlier_dma(struct ferry_trial *trial)
{
    struct ferry_bus_side *proxy = PROXY(trial);
    const uint64_t local = open_all(trial, proxy);
    const uint64_t peer = open_all(trial, RANK(trial));
    const size_t size = 2 * (size_t)PAGE;
    uint64_t checked = 0;

    FERRY_REQUIRE_EQUAL(trial, fenced(proxy), 0);
    for (size_t i = 0; i < MEMORY / size; i++)
        fill(proxy->memory + i * size, size, i);
    for (size_t at = 0; at < MEMORY; at += PAGE) {
        FERRY_REQUIRE_EQUAL(trial, dma(trial, FERRY_BUS_TO_PEER, local + at, peer + at, PAGE), 0);
        if (at % size != 0)
            post_fence(trial);
    }
    while (checked < proxy->ticket) {
        const uint64_t passed = fenced(proxy);

        FERRY_REQUIRE(trial, passed >= checked && passed <= proxy->ticket);
        if (passed == checked)
            ferry_bus_fixture_pause(FIXTURE(trial), "a fence");
        for (; checked < passed; checked++)
            FERRY_REQUIRE(trial, holds(RANK(trial)->memory + checked * size, size, checked));
    }
}

static void a_fence_passes_with_nothing_queued_and_raises_no_event(struct ferry_trial *trial)
{
    go_to_sleep(trial, PROXY(trial));
    PROXY(trial)->ticket = UINT64_C(1) << 40;
    finish_dma(trial);
    FERRY_REQUIRE(trial, !FIXTURE(trial)->rig->raised(FIXTURE(trial)->rig, PROXY(trial)->bus));
}

static void put_and_get_are_over_on_return(struct ferry_trial *trial)
{
    static const uint32_t lengths[] = {1, 8, 255, FERRY_BUS_COPY_MAX};
    struct ferry_bus_side *rank = RANK(trial);
    const uint64_t peer = open_all(trial, rank);
    uint8_t bytes[FERRY_BUS_COPY_MAX + 1];

    for (uint32_t i = 0; i < FERRY_COUNT_OF(lengths); i++) {
        const uint32_t at = PAGE - i;

        memset(rank->memory, 0, MEMORY);
        fill(bytes, lengths[i], i);
        FERRY_REQUIRE_EQUAL(trial, CALL(PROXY(trial), put, peer + at, bytes, lengths[i]), 0);
        FERRY_REQUIRE(trial, holds(rank->memory + at, lengths[i], i));
        FERRY_REQUIRE(trial, rank->memory[at - 1] == 0 && rank->memory[at + lengths[i]] == 0);
        fill(rank->memory + at, lengths[i] + 1, i + 100);
        memset(bytes, 0, sizeof(bytes));
        FERRY_REQUIRE_EQUAL(trial, CALL(PROXY(trial), get, peer + at, bytes, lengths[i]), 0);
        FERRY_REQUIRE(trial, holds(bytes, lengths[i], i + 100) && bytes[lengths[i]] == 0);
    }
}

static void windows_may_be_unaligned_and_share_pages(struct ferry_trial *trial)
{
    struct ferry_bus_side *rank = RANK(trial);
    uint8_t bytes[100];

    fill(rank->memory + 10, sizeof(bytes), 1);
    struct ferry_bus_window *first = open_window(trial, rank, 10, sizeof(bytes), true);
    const uint64_t second = open_window(trial, rank, PAGE - 50, sizeof(bytes), true)->offset;
    FERRY_REQUIRE_EQUAL(trial, CALL(PROXY(trial), get, first->offset, bytes, sizeof(bytes)), 0);
    FERRY_REQUIRE(trial, holds(bytes, sizeof(bytes), 1));
    CALL(rank, window_close, first);
    FERRY_REQUIRE_EQUAL(trial, CALL(PROXY(trial), put, second, bytes, sizeof(bytes)), 0);
    FERRY_REQUIRE(trial, holds(rank->memory + PAGE - 50, sizeof(bytes), 1));
    FERRY_REQUIRE(trial, holds(rank->memory + 10, sizeof(bytes), 1));
}

static void ranges_outside_the_windows_are_refused(struct ferry_trial *trial)
{
    struct ferry_bus_side *proxy = PROXY(trial);
    const uint64_t local = open_all(trial, proxy);
    struct ferry_bus_window *window = open_window(trial, RANK(trial), 0, PAGE, true);
    const uint64_t peer = window->offset;

    expect_misuse(trial);
    FERRY_REQUIRE_EQUAL(trial, dma(trial, FERRY_BUS_TO_PEER, local, peer + 1, PAGE), -ENXIO);
    FERRY_REQUIRE_EQUAL(trial, dma(trial, FERRY_BUS_FROM_PEER, local + MEMORY - 1, peer, 2),
                        -ENXIO);
    FERRY_REQUIRE_EQUAL(trial, dma(trial, FERRY_BUS_TO_PEER, local, UINT64_MAX - 3, 8), -ENXIO);
    FERRY_REQUIRE_EQUAL(trial, CALL(proxy, put, peer + PAGE, proxy->memory, 1), -ENXIO);
    FERRY_REQUIRE_EQUAL(trial, CALL(proxy, get, peer, proxy->memory, 1), 0);
    CALL(RANK(trial), window_close, window);
    FERRY_REQUIRE_EQUAL(trial, CALL(proxy, get, peer, proxy->memory, 1), -ENXIO);
    FERRY_REQUIRE_EQUAL(trial, dma(trial, FERRY_BUS_FROM_PEER, local, peer, 1), -ENXIO);
}

static void a_read_only_window_is_not_written(struct ferry_trial *trial)
{
    struct ferry_bus_side *proxy = PROXY(trial);
    const uint64_t local = open_all(trial, proxy);

    fill(RANK(trial)->memory, PAGE, 5);
    const uint64_t peer = open_window(trial, RANK(trial), 0, PAGE, false)->offset;
    expect_misuse(trial);
    FERRY_REQUIRE_EQUAL(trial, dma(trial, FERRY_BUS_TO_PEER, local, peer, PAGE), -EPERM);
    FERRY_REQUIRE_EQUAL(trial, CALL(proxy, put, peer, proxy->memory, 8), -EPERM);
    FERRY_REQUIRE_EQUAL(trial, dma(trial, FERRY_BUS_FROM_PEER, local, peer, PAGE), 0);
    finish_dma(trial);
    FERRY_REQUIRE(trial, holds(proxy->memory, PAGE, 5));
}

static void check_disconnect_ends_dma(struct ferry_trial *trial, enum ferry_bus_direction direction)
{
    struct ferry_bus_side *to = direction == FERRY_BUS_TO_PEER ? RANK(trial) : PROXY(trial);
    const uint64_t local = open_all(trial, PROXY(trial));
    const uint64_t peer = open_all(trial, RANK(trial));

    fill(PROXY(trial)->memory, MEMORY, 1);
    fill(RANK(trial)->memory, MEMORY, 2);
    for (size_t at = 0; at < MEMORY; at += 8 * (size_t)PAGE)
        FERRY_REQUIRE_EQUAL(trial, dma(trial, direction, local + at, peer + at, 8 * PAGE), 0);
    ferry_bus_fixture_disconnect(to);
    memset(to->memory, 0, MEMORY);
    ferry_bus_fixture_settle(FIXTURE(trial));
    ferry_bus_fixture_poll(FIXTURE(trial), to->bus);
    FERRY_REQUIRE(trial, is_zero(to->memory, MEMORY));
}

static void no_dma_touches_a_rank_after_it_disconnects(struct ferry_trial *trial)
{
    check_disconnect_ends_dma(trial, FERRY_BUS_TO_PEER);
}

static void no_dma_touches_a_proxy_after_it_disconnects(struct ferry_trial *trial)
{
    check_disconnect_ends_dma(trial, FERRY_BUS_FROM_PEER);
}

static const struct ferry_case cases[] = {
    FERRY_CASE(messages_of_every_length_arrive_whole_and_in_order),
    FERRY_CASE(readable_is_raised_again_only_after_the_queue_ran_dry),
    FERRY_CASE(a_full_queue_refuses_then_wakes_the_sender),
    FERRY_CASE(a_message_wakes_an_armed_peer_and_arming_clears),
    FERRY_CASE(a_message_from_before_arming_does_not_use_up_the_wake_up),
    FERRY_CASE(ranks_have_queues_of_their_own),
    FERRY_CASE(a_proxy_reads_all_that_a_rank_sent_before_its_end),
    FERRY_CASE(a_rank_reads_all_that_its_proxy_sent_before_its_end),
    FERRY_CASE(the_end_of_a_rank_wakes_the_proxy_and_fails_transfers),
    FERRY_CASE(dma_moves_exactly_its_bytes_at_any_alignment),
    FERRY_CASE(each_fence_covers_all_earlier_dma),
    FERRY_CASE(a_fence_passes_with_nothing_queued_and_raises_no_event),
    FERRY_CASE(put_and_get_are_over_on_return),
    FERRY_CASE(windows_may_be_unaligned_and_share_pages),
    FERRY_CASE(ranges_outside_the_windows_are_refused),
    FERRY_CASE(a_read_only_window_is_not_written),
    FERRY_CASE(no_dma_touches_a_rank_after_it_disconnects),
    FERRY_CASE(no_dma_touches_a_proxy_after_it_disconnects),
};

size_t ferry_bus_suite_size(void)
{
    return FERRY_COUNT_OF(cases);
}

const char *ferry_bus_suite_name(size_t index)
{
    return cases[index].name;
}

void ferry_bus_suite_run(size_t index, struct ferry_bus_rig *rig, struct ferry_case_result *result)
{
    struct ferry_bus_fixture fixture = {.trial = {.result = result}, .rig = rig};

    memset(result, 0, sizeof(*result));
    if (ferry_trial_attempt(&fixture.trial, ferry_bus_fixture_open))
        ferry_trial_attempt(&fixture.trial, cases[index].run);
    ferry_trial_attempt(&fixture.trial, ferry_bus_fixture_close);
}
