#include "pair.h"

#define SIZE (16 * PAGE)
#define SIGNAL_AT ((off_t)SIZE)

/* Each side has SIZE bytes for data, and a page for signals. */
struct rig {
    struct pair pair;
    uint8_t *host;
    uint8_t *card;
    off_t host_window;
    off_t card_window;
};

static struct rig open_rig(int card_node, const char *seed)
{
    if (seed)
        setenv("FERRY_SCIF_SEED", seed, 1);
    struct rig rig = {connect_pair(card_node), map_pages(17, 0), map_pages(17, 0), 0, 0};
    rig.host_window = add_window(rig.pair.host, rig.host, SIZE + PAGE, READ_WRITE);
    rig.card_window = add_window(rig.pair.card, rig.card, SIZE + PAGE, READ_WRITE);
    return rig;
}

/* From the host, with the round as the value of every byte. */
static void start_write(const struct rig *rig, int round, size_t length, int flags)
{
    memset(rig->host, round, length);
    assert_int_equal(
        scif_writeto(rig->pair.host, rig->host_window, length, rig->card_window, flags), 0);
}

static void fence(scif_epd_t endpoint, int flags)
{
    int mark = 0;

    assert_int_equal(scif_fence_mark(endpoint, flags, &mark), 0);
    assert_int_equal(scif_fence_wait(endpoint, mark), 0);
}

static uint64_t signalled(const uint8_t *side)
{
    return __atomic_load_n((const uint64_t *)(side + SIZE), __ATOMIC_ACQUIRE);
}

static void test_errors_come_from_the_call(void **state)
{
    const struct pair *pair = *state;
    uint8_t *page = map_pages(1, 0);
    const off_t local = add_window(pair->host, page, PAGE, SCIF_PROT_READ);
    const off_t remote = add_window(pair->card, map_pages(1, 0), PAGE, SCIF_PROT_WRITE);

    assert_int_equal(scif_writeto(pair->host, local, PAGE, remote, 0x101), 0);
    assert_fails(scif_writeto(pair->host, local, 0, remote, 0), EINVAL);
    assert_fails(scif_writeto(pair->host, local, 1, remote, 0x100), EINVAL);
    assert_fails(scif_writeto(pair->host, local, 2, INT64_MAX, 0), EINVAL);
    assert_fails(scif_writeto(pair->host, local, 1, -1, 0), ENXIO);
    assert_fails(scif_writeto(pair->host, local + 1, PAGE, remote, 0), ENXIO);
    assert_fails(scif_writeto(pair->host, local, PAGE, remote + 1, 0), ENXIO);
    assert_fails(scif_vreadfrom(pair->host, page, 1, remote, 0), EPERM);
    assert_fails(scif_readfrom(pair->card, remote, 1, local + 4096, 0), ENXIO);
    assert_fails(scif_writeto(pair->card, remote, 1, local, 0), EPERM);
    assert_fails(scif_vwriteto(pair->host, NULL, 1, remote, 0), EFAULT);
    assert_fails(scif_vreadfrom(pair->card, "read-only", 1, local, 0), EFAULT);
}

static void test_fences_check_their_flags_and_offsets(void **state)
{
    const struct pair *pair = *state;
    const int self = SCIF_FENCE_INIT_SELF | SCIF_SIGNAL_LOCAL;
    uint8_t *page = map_pages(1, 0);
    const off_t window = add_window(pair->host, page, PAGE, READ_WRITE);
    const off_t read_only = add_window(pair->host, page, PAGE, SCIF_PROT_READ);
    int mark = 0;

    assert_fails(scif_fence_mark(pair->host, 3, &mark), EINVAL);
    assert_fails(scif_fence_mark(pair->host, SCIF_FENCE_RAS_SELF, &mark), EINVAL);
    assert_fails(scif_fence_mark(pair->host, SCIF_FENCE_INIT_SELF, NULL), EFAULT);
    assert_int_equal(scif_fence_mark(pair->host, SCIF_FENCE_INIT_PEER, &mark), 0);
    assert_true(mark & 1 << 30);
    assert_fails(scif_fence_signal(pair->host, window, 1, 0, 0, SCIF_SIGNAL_LOCAL), EINVAL);
    assert_fails(scif_fence_signal(pair->host, window, 1, 0, 0, SCIF_FENCE_INIT_SELF), EINVAL);
    assert_fails(scif_fence_signal(pair->host, window + 2, 1, 0, 0, self), EINVAL);
    assert_fails(scif_fence_signal(pair->host, read_only, 1, 0, 0, self), EPERM);
    assert_fails(scif_fence_signal(pair->host, read_only, 1, 0, 0, self ^ 3), ENXIO);
    assert_fails(scif_fence_signal(pair->card, 0, 0, read_only + 4096, 1, self ^ 0x30), ENXIO);
    assert_true(all_are(page, PAGE, 0));
    assert_fails(
        scif_fence_signal(pair->host, window + 4, UINT64_MAX, 0, 0, self | SCIF_SIGNAL_REMOTE),
        ENXIO);
    assert_true(all_are(page, 4, 0) && all_are(page + 4, 8, 0xff) && page[12] == 0);
}

static void test_any_alignment_works_across_adjacent_windows(void **state)
{
    (void)state;
    setenv("FERRY_SCIF_SEED", "3", 1);
    struct pair pair = connect_pair(1);
    uint8_t *parts[] = {map_pages(1, 0), map_pages(1, 0)};
    const off_t window = add_window(pair.card, parts[0], PAGE, READ_WRITE);
    uint8_t out[PAGE];
    uint8_t back[PAGE];

    add_window(pair.card, parts[1], PAGE, READ_WRITE);
    for (size_t before = 1; before < 200; before += 13) {
        const size_t length = before + 3 * before / 2 + 1;

        for (size_t i = 0; i < length; i++)
            out[i] = (uint8_t)(i + before);
        assert_int_equal(scif_vwriteto(pair.host, out, length, window + (off_t)(PAGE - before), 0),
                         0);
        fence(pair.host, SCIF_FENCE_INIT_SELF);
        assert_memory_equal(parts[0] + PAGE - before, out, before);
        assert_memory_equal(parts[1], out + before, length - before);
        assert_int_equal(parts[1][length - before], 0);
        assert_int_equal(
            scif_vreadfrom(pair.host, back, length, window + (off_t)(PAGE - before), 0), 0);
        fence(pair.host, SCIF_FENCE_INIT_SELF);
        assert_memory_equal(back, out, length);
    }
    close_pair(&pair);
}

/* Over many rounds: how often the last byte was there before the rest. */
static int count_early_tails(const struct rig *rig, int flags)
{
    int early = 0;

    for (int round = 1; round <= 50; round++) {
        start_write(rig, round, SIZE - 1, flags);
        AWAIT(all_are(rig->card + SIZE - 2, 1, round));
        early += !all_are(rig->card, SIZE - 1, round);
        fence(rig->pair.host, SCIF_FENCE_INIT_SELF);
        assert_true(all_are(rig->card, SIZE - 1, round));
    }
    return early;
}

static void test_the_seeded_mode_lands_the_tail_first_unless_told_not_to(void **state)
{
    struct rig rig = open_rig(1, "1");

    (void)state;
    assert_true(count_early_tails(&rig, 0) > 0);
    assert_int_equal(count_early_tails(&rig, SCIF_RMA_ORDERED), 0);
    assert_int_equal(count_early_tails(&rig, SCIF_RMA_SYNC), 0);
    assert_int_equal(count_early_tails(&rig, SCIF_RMA_USECPU), 0);
    close_pair(&rig.pair);
}

static void test_the_seeded_mode_reads_late_and_out_of_order(void **state)
{
    struct rig rig = open_rig(1, "2");
    int late = 0;
    int overtaken = 0;

    (void)state;
    for (int round = 0; round < 50; round++) {
        memset(rig.host + PAGE, 2, PAGE);
        start_write(&rig, 1, 64, 0);
        assert_int_equal(
            scif_writeto(rig.pair.host, rig.host_window + 4096, 64, rig.card_window, 0), 0);
        rig.host[1] = rig.host[PAGE + 1] = 3;
        fence(rig.pair.host, SCIF_FENCE_INIT_SELF);
        overtaken += rig.card[0] == 1;
        late += rig.card[1] == 3;
    }
    assert_true(late > 0 && overtaken > 0 && overtaken < 50);
    close_pair(&rig.pair);
}

static void test_host_loopback_is_synchronous_even_when_seeded(void **state)
{
    struct rig rig = open_rig(0, "1");
    int mark = 0;

    (void)state;
    assert_int_equal(count_early_tails(&rig, 0), 0);
    assert_int_equal(scif_fence_mark(rig.pair.host, SCIF_FENCE_INIT_PEER, &mark), 0);
    assert_int_equal(mark, 0xdead);
    assert_fails(scif_fence_wait(rig.pair.host, 1), EINVAL);
    close_pair(&rig.pair);
}

static void test_signals_follow_the_data_with_no_further_call(void **state)
{
    struct rig rig = open_rig(1, "4");

    (void)state;
    for (int round = 1; round <= 60; round++) {
        const bool by_target = round % 2;

        start_write(&rig, round, SIZE, 0);
        assert_int_equal(scif_fence_signal(
                             by_target ? rig.pair.card : rig.pair.host, rig.host_window + SIGNAL_AT,
                             (uint64_t)round, rig.card_window + SIGNAL_AT, (uint64_t)round,
                             (by_target ? SCIF_FENCE_INIT_PEER : SCIF_FENCE_INIT_SELF) |
                                 SCIF_SIGNAL_LOCAL | SCIF_SIGNAL_REMOTE),
                         0);
        AWAIT(signalled(rig.card) == (uint64_t)round);
        assert_true(all_are(rig.card, SIZE, round));
        AWAIT(signalled(rig.host) == (uint64_t)round);
    }
    close_pair(&rig.pair);
}

static void test_a_peer_fence_unregister_and_close_each_wait_for_the_peers_dma(void **state)
{
    (void)state;
    for (int way = 0; way < 4; way++) {
        struct rig rig = open_rig(1, "5");
        scif_epd_t *closed = way == 2 ? &rig.pair.card : &rig.pair.host;

        for (int i = 0; i < 200; i++)
            start_write(&rig, 9, SIZE, 0);
        if (way == 0) {
            fence(rig.pair.card, SCIF_FENCE_INIT_PEER);
        } else if (way == 1) {
            assert_int_equal(scif_unregister(rig.pair.card, rig.card_window, SIZE + PAGE), 0);
        } else {
            assert_int_equal(scif_close(*closed), 0);
            *closed = -1;
        }
        assert_true(all_are(rig.card, SIZE, 9));
        memset(rig.card, 0, SIZE);
        close_pair(&rig.pair);
        assert_true(all_are(rig.card, SIZE, 0));
    }
}

static void test_a_busy_initiator_sees_unregister_and_close_at_once(void **state)
{
    struct rig rig = open_rig(1, NULL);
    const off_t brief = add_window(rig.pair.card, map_pages(1, 0), PAGE, READ_WRITE);
    int mark = 0;

    (void)state;
    for (int i = 0; i < 1000; i++)
        assert_int_equal(scif_writeto(rig.pair.host, rig.host_window, 8, brief, 0), 0);
    assert_int_equal(scif_unregister(rig.pair.card, brief, PAGE), 0);
    assert_fails(scif_writeto(rig.pair.host, rig.host_window, 8, brief, 0), ENXIO);
    assert_int_equal(scif_close(rig.pair.card), 0);
    rig.pair.card = -1;
    assert_fails(scif_writeto(rig.pair.host, rig.host_window, 8, rig.card_window, 0), ECONNRESET);
    assert_fails(scif_fence_mark(rig.pair.host, SCIF_FENCE_INIT_SELF, &mark), ECONNRESET);
    assert_fails(scif_register(rig.pair.host, rig.host, PAGE, 0, 0, 0), ECONNRESET);
    assert_fails(scif_unregister(rig.pair.host, rig.host_window, SIZE + PAGE), ECONNRESET);
    assert_fails(scif_mmap(NULL, PAGE, READ_WRITE, 0, rig.pair.host, rig.card_window), ECONNRESET);
    close_pair(&rig.pair);
}

/* Returns NULL if every round came back as it was sent. */
static void *churn_windows(void *argument)
{
    const struct pair *pair = argument;
    uint8_t *page = map_pages(1, 0);
    uint8_t bytes[PAGE];

    for (int round = 1; round <= 100; round++) {
        const off_t window = scif_register(pair->card, page, PAGE, 0, READ_WRITE, 0);

        if (scif_vwriteto(pair->host, memset(bytes, round, PAGE), PAGE, window, 0) != 0 ||
            scif_unregister(pair->card, window, PAGE) != 0 || !all_are(page, PAGE, round))
            return argument;
    }
    return NULL;
}

static void test_threads_share_an_endpoint(void **state)
{
    struct rig rig = open_rig(1, "6");
    pthread_t threads[4];
    void *failure = NULL;

    (void)state;
    for (size_t i = 0; i < 4; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, churn_windows, &rig.pair), 0);
    for (size_t i = 0; i < 4; i++) {
        assert_int_equal(pthread_join(threads[i], &failure), 0);
        assert_null(failure);
    }
    close_pair(&rig.pair);
}

static void test_only_a_dma_between_unlike_offsets_takes_the_bounce_path(void **state)
{
    const struct pair *pair = *state;
    uint8_t *source = map_pages(1, 1);
    uint8_t *target = map_pages(1, 0);
    const off_t window = add_window(pair->card, target, PAGE, READ_WRITE);
    char path[] = "/tmp/ferry-misaligned-XXXXXX";
    const int log = mkstemp(path);
    char text[256] = "";

    setenv("FERRY_SCIF_MISALIGNED_LOG", path, 1);
    assert_int_equal(scif_vwriteto(pair->host, source + 16, 500, window + 80, SCIF_RMA_SYNC), 0);
    assert_int_equal(scif_vwriteto(pair->host, source + 16, 500, window, SCIF_RMA_USECPU), 0);
    assert_int_equal(scif_vwriteto(pair->host, source + 16, 999, window + 1, SCIF_RMA_SYNC), 0);
    unsetenv("FERRY_SCIF_MISALIGNED_LOG");
    unlink(path);
    assert_true(read(log, text, sizeof(text) - 1) > 0);
    close(log);
    assert_string_equal(text, "node 0: 999 bytes from offset 16 to offset 1 of a cache line\n");
    assert_true(all_are(target, 1000, 1) && target[1000] == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PAIR_TEST(test_only_a_dma_between_unlike_offsets_takes_the_bounce_path),
        PAIR_TEST(test_errors_come_from_the_call),
        PAIR_TEST(test_fences_check_their_flags_and_offsets),
        PAIR_TEST(test_any_alignment_works_across_adjacent_windows),
        PAIR_TEST(test_the_seeded_mode_lands_the_tail_first_unless_told_not_to),
        PAIR_TEST(test_the_seeded_mode_reads_late_and_out_of_order),
        PAIR_TEST(test_host_loopback_is_synchronous_even_when_seeded),
        PAIR_TEST(test_signals_follow_the_data_with_no_further_call),
        PAIR_TEST(test_a_peer_fence_unregister_and_close_each_wait_for_the_peers_dma),
        PAIR_TEST(test_a_busy_initiator_sees_unregister_and_close_at_once),
        PAIR_TEST(test_threads_share_an_endpoint),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
