#include "pair.h"

#include <dirent.h>
#include <stdio.h>
#include <sys/stat.h>

#define AUTOMATIC ((off_t)1 << 62)

static uint8_t peek(scif_epd_t endpoint, off_t offset)
{
    uint8_t byte = 0;

    assert_int_equal(scif_vreadfrom(endpoint, &byte, 1, offset, SCIF_RMA_SYNC), 0);
    return byte;
}

static void poke(scif_epd_t endpoint, off_t offset, uint8_t byte)
{
    assert_int_equal(scif_vwriteto(endpoint, &byte, 1, offset, SCIF_RMA_SYNC), 0);
}

static uint8_t *map_peer(scif_epd_t endpoint, off_t offset, size_t length)
{
    uint8_t *mapping = scif_mmap(NULL, length, READ_WRITE, 0, endpoint, offset);

    assert_ptr_not_equal(mapping, SCIF_MMAP_FAILED);
    return mapping;
}

/* The page holds 7s. */
static void assert_shared_both_ways(const struct pair *pair, volatile uint8_t *page)
{
    const off_t window = add_window(pair->card, (void *)page, PAGE, READ_WRITE);

    assert_true(all_are(page, PAGE, 7));
    assert_int_equal(peek(pair->host, window), 7);
    page[1] = 8;
    assert_int_equal(peek(pair->host, window + 1), 8);
    poke(pair->host, window + 2, 9);
    assert_int_equal(page[2], 9);
    assert_int_equal(scif_unregister(pair->card, window, PAGE), 0);
    assert_int_equal(page[2], 9);
}

static void test_register_checks_its_arguments_first(void **state)
{
    const struct pair *pair = *state;
    const scif_epd_t fresh = open_on(0);
    uint8_t *pages = map_pages(3, 0);

    assert_fails(scif_register(fresh, pages + 1, PAGE, 0, READ_WRITE, 0), EINVAL);
    assert_fails(scif_register(fresh, pages, 100, 0, READ_WRITE, 0), EINVAL);
    assert_fails(scif_register(fresh, pages, 0, 0, READ_WRITE, 0), EINVAL);
    assert_fails(scif_register(fresh, pages, PAGE, 0, 4, 0), EINVAL);
    assert_fails(scif_register(fresh, pages, PAGE, 0, READ_WRITE, SCIF_MAP_KERNEL), EINVAL);
    assert_fails(scif_register(fresh, pages, PAGE, 1, READ_WRITE, SCIF_MAP_FIXED), EINVAL);
    assert_fails(scif_register(fresh, pages, PAGE, -4096, READ_WRITE, SCIF_MAP_FIXED), EINVAL);
    assert_fails(scif_register(fresh, pages, PAGE, 0, READ_WRITE, 0), ENOTCONN);
    assert_fails(scif_unregister(fresh, 1, PAGE), EINVAL);
    assert_fails(scif_unregister(fresh, 0, PAGE), ENOTCONN);
    assert_fails(scif_mmap(NULL, PAGE, READ_WRITE, 0, fresh, 0), ENOTCONN);
    scif_close(fresh);

    mprotect(pages, PAGE, PROT_READ);
    mprotect(pages + 2 * PAGE, PAGE, PROT_NONE);
    assert_fails(scif_register(pair->card, pages, PAGE, 0, READ_WRITE, 0), EFAULT);
    assert_fails(scif_register(pair->card, pages, 3 * PAGE, 0, SCIF_PROT_READ, 0), EFAULT);
    assert_fails(scif_register(pair->card, NULL, PAGE, 0, SCIF_PROT_READ, 0), EFAULT);
    assert_int_equal(add_window(pair->card, pages, 2 * PAGE, SCIF_PROT_READ), AUTOMATIC);
}

static void test_offsets_are_first_fit_from_2_to_the_62_or_fixed_below(void **state)
{
    const struct pair *pair = *state;
    uint8_t *pages = map_pages(2, 0);

    assert_int_equal(add_window(pair->card, pages, PAGE, 0), AUTOMATIC);
    assert_int_equal(add_window(pair->card, pages, PAGE, 0), AUTOMATIC + 4096);
    assert_int_equal(scif_unregister(pair->card, AUTOMATIC, PAGE), 0);
    assert_int_equal(add_window(pair->card, pages, 2 * PAGE, 0), AUTOMATIC + 8192);
    assert_int_equal(scif_register(pair->card, pages, PAGE, 123, 0, 0), AUTOMATIC);
    assert_int_equal(scif_register(pair->card, pages, 2 * PAGE, 0, 0, SCIF_MAP_FIXED), 0);
    assert_fails(scif_register(pair->card, pages, PAGE, 4096, 0, SCIF_MAP_FIXED), EADDRINUSE);
    assert_fails(scif_register(pair->host, pages, 2 * PAGE, AUTOMATIC - 4096, 0, SCIF_MAP_FIXED),
                 EADDRINUSE);
}

static void test_unregister_takes_whole_windows(void **state)
{
    const struct pair *pair = *state;
    uint8_t *pages = map_pages(2, 1);
    const off_t first = add_window(pair->card, pages, 2 * PAGE, READ_WRITE);

    add_window(pair->card, pages, 2 * PAGE, READ_WRITE);
    assert_fails(scif_unregister(pair->card, first, PAGE), ENXIO);
    assert_fails(scif_unregister(pair->card, first, 5 * PAGE), ENXIO);
    assert_int_equal(peek(pair->host, first), 1);
    assert_int_equal(scif_unregister(pair->card, first + 4096, 3 * PAGE), 0);
    assert_fails(scif_vreadfrom(pair->host, pages, 1, first, 0), ENXIO);
    assert_fails(scif_unregister(pair->card, first, 2 * PAGE), ENXIO);
}

static void test_heap_data_and_stack_can_be_windows(void **state)
{
    static uint8_t data[PAGE] __attribute__((aligned(PAGE))) = {1};
    uint8_t stack[PAGE] __attribute__((aligned(PAGE)));
    void *heap = NULL;

    assert_int_equal(posix_memalign(&heap, PAGE, PAGE), 0);
    assert_shared_both_ways(*state, memset(heap, 7, PAGE));
    assert_shared_both_ways(*state, memset(data, 7, PAGE));
    assert_shared_both_ways(*state, memset(stack, 7, PAGE));
    free(heap);
}

static void test_a_window_may_hold_the_frames_of_its_own_call(void **state)
{
    const struct pair *pair = *state;
    uint8_t *frame = __builtin_frame_address(0);
    uint8_t *start = frame - (uintptr_t)frame % PAGE - 2 * PAGE;
    const off_t window = add_window(pair->card, start, 3 * PAGE, READ_WRITE);

    assert_int_equal(peek(pair->host, window + (frame - start)), *frame);
    const pid_t child = fork_child();
    if (child == 0)
        _exit(0);
    assert_exits_cleanly(child);
    assert_int_equal(peek(pair->host, window + (frame - start) + 1), frame[1]);
}

static void test_a_window_keeps_its_pages_when_the_address_goes(void **state)
{
    const struct pair *pair = *state;
    uint8_t *page = map_pages(1, 5);
    const off_t window = add_window(pair->card, page, PAGE, READ_WRITE);

    assert_ptr_equal(
        mmap(page, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
        page);
    add_window(pair->card, map_pages(1, 0), PAGE, READ_WRITE);
    assert_int_equal(peek(pair->host, window), 5);
    poke(pair->host, window, 6);
    page[1] = 3;
    assert_int_equal(scif_unregister(pair->card, window, PAGE), 0);
    assert_memory_equal(page, "\0\3", 2);
}

static void test_a_page_in_many_windows_stays_one_page(void **state)
{
    const struct pair *pair = *state;
    struct pair other = connect_pair(1);
    uint8_t *pages = map_pages(3, 1);
    const off_t middle = add_window(pair->card, pages + PAGE, PAGE, READ_WRITE);
    const off_t all = add_window(other.card, pages, 3 * PAGE, SCIF_PROT_READ);
    uint8_t copy[3 * PAGE];

    poke(pair->host, middle, 2);
    assert_int_equal(scif_vreadfrom(other.host, copy, sizeof(copy), all, SCIF_RMA_SYNC), 0);
    assert_int_equal(copy[PAGE], 2);
    assert_memory_equal(copy, pages, sizeof(copy));
    assert_fails(scif_unregister(other.card, all, 2 * PAGE), ENXIO);
    close_pair(&other);
}

static void test_shared_memory_keeps_its_aliases(void **state)
{
    const int file = memfd_create("test", 0);

    assert_int_equal(ftruncate(file, PAGE), 0);
    uint8_t *first = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    uint8_t *second = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    assert_shared_both_ways(*state, memset(first, 7, PAGE));
    assert_int_equal(second[2], 9);
    close(file);

    first = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    second = mremap(first, 0, PAGE, MREMAP_MAYMOVE);
    assert_shared_both_ways(*state, memset(first, 7, PAGE));
    assert_int_equal(second[2], 9);
}

static void test_a_registered_allocation_can_grow(void **state)
{
    const struct pair *pair = *state;
    uint8_t *page = map_pages(1, 1);

    assert_int_equal(scif_unregister(pair->card, add_window(pair->card, page, PAGE, 0), PAGE), 0);
    add_window(pair->card, map_pages(1, 2), PAGE, 0);
    uint8_t *grown = mremap(page, PAGE, 8 * PAGE, MREMAP_MAYMOVE);
    assert_true(all_are(grown, PAGE, 1) && all_are(grown + PAGE, 7 * PAGE, 0));
}

static volatile uint64_t *volatile counter;
static volatile bool stop_counting;

static void *count(void *total)
{
    for (; !stop_counting; ++*(uint64_t *)total)
        __sync_fetch_and_add(counter, 1);
    return NULL;
}

static void test_another_threads_stores_survive_registering(void **state)
{
    enum {
        ROUNDS = 40,
        PAGES = 256
    };
    const struct pair *pair = *state;
    uint8_t *pages = map_pages((size_t)ROUNDS * PAGES, 1);
    uint64_t total = 0;
    uint64_t found = 0;
    pthread_t thread;

    counter = memset(pages, 0, sizeof(*counter));
    assert_int_equal(pthread_create(&thread, NULL, count, &total), 0);
    for (size_t round = 0; round < ROUNDS; round++) {
        uint8_t *start = pages + round * PAGES * PAGE;

        if (round > 0)
            counter = memset(start, 0, sizeof(*counter));
        AWAIT(*counter > 0);
        add_window(pair->card, start, PAGES * PAGE, READ_WRITE);
    }
    stop_counting = true;
    pthread_join(thread, NULL);
    for (size_t round = 0; round < ROUNDS; round++)
        found += *(uint64_t *)(pages + round * PAGES * PAGE);
    assert_int_equal(found, total);
    munmap(pages, PAGE * ROUNDS * PAGES);
}

static void test_mmap_checks_range_and_rights_and_spans_windows(void **state)
{
    const struct pair *pair = *state;
    uint8_t *page = map_pages(1, 4);
    const off_t first = add_window(pair->host, page, PAGE, READ_WRITE);
    const off_t read_only = add_window(pair->host, page, PAGE, SCIF_PROT_READ);

    assert_fails(scif_mmap(NULL, 0, SCIF_PROT_READ, 0, pair->card, first), EINVAL);
    assert_fails(scif_mmap(NULL, PAGE, SCIF_PROT_READ, 0, pair->card, first + 1), EINVAL);
    assert_fails(scif_mmap(NULL, 3 * PAGE, SCIF_PROT_READ, 0, pair->card, first), ENXIO);
    assert_fails(scif_mmap(NULL, PAGE, READ_WRITE, 0, pair->card, read_only), EPERM);
    uint8_t *both = scif_mmap(NULL, PAGE + 1, SCIF_PROT_READ, 0, pair->card, first);
    assert_ptr_not_equal(both, SCIF_MMAP_FAILED);
    page[0] = 5;
    assert_true(both[0] == 5 && both[PAGE] == 5);
    assert_int_equal(scif_munmap(both, PAGE), 0);
    assert_int_equal(both[2 * PAGE - 1], 4);
    assert_int_equal(scif_munmap(both + PAGE, PAGE), 0);
}

static void test_both_sides_may_map_the_peer_over_their_own_window(void **state)
{
    const struct pair *pair = *state;
    uint8_t *on_host = map_pages(1, 1);
    uint8_t *on_card = map_pages(1, 2);
    const off_t host_window = add_window(pair->host, on_host, PAGE, READ_WRITE);
    const off_t card_window = add_window(pair->card, on_card, PAGE, READ_WRITE);

    assert_ptr_equal(scif_mmap(on_host, PAGE, READ_WRITE, SCIF_MAP_FIXED, pair->host, card_window),
                     on_host);
    assert_ptr_equal(scif_mmap(on_card, PAGE, READ_WRITE, SCIF_MAP_FIXED, pair->card, host_window),
                     on_card);
    assert_true(all_are(on_host, PAGE, 2) && all_are(on_card, PAGE, 1));
    scif_munmap(on_host, PAGE);
    scif_munmap(on_card, PAGE);
}

static void test_a_mapped_window_stays_taken_until_it_is_unmapped(void **state)
{
    const struct pair *pair = *state;
    uint8_t *page = map_pages(1, 3);
    uint8_t *other = map_pages(1, 0);

    assert_int_equal(scif_register(pair->host, page, PAGE, 0, READ_WRITE, SCIF_MAP_FIXED), 0);
    uint8_t *mapping = map_peer(pair->card, 0, PAGE);
    assert_int_equal(scif_unregister(pair->host, 0, PAGE), 0);
    munmap(page, PAGE);
    assert_fails(scif_register(pair->host, other, PAGE, 0, 0, SCIF_MAP_FIXED), EADDRINUSE);
    add_window(pair->host, other, PAGE, 0);
    assert_true(all_are(mapping, PAGE, 3));
    munmap(mapping, PAGE);
    assert_int_equal(scif_register(pair->host, other, PAGE, 0, 0, SCIF_MAP_FIXED), 0);
}

static void test_a_mapping_holds_its_endpoint_open(void **state)
{
    struct pair *pair = *state;
    uint8_t *mapping =
        map_peer(pair->card, add_window(pair->host, map_pages(1, 0), PAGE, READ_WRITE), PAGE);

    assert_int_equal(scif_close(pair->card), 0);
    pair->card = -1;
    assert_int_equal(scif_events(pair->host, POLLIN, 0), 0);
    assert_int_equal(scif_munmap(mapping, PAGE), 0);
    assert_int_equal(scif_events(pair->host, POLLIN, 0), POLLHUP);
}

/* Counts the open descriptors, and the bytes in the files behind them. */
static size_t survey(size_t *bytes)
{
    DIR *directory = opendir("/proc/self/fd");
    size_t descriptors = 0;
    struct stat status;

    assert_non_null(directory);
    *bytes = 0;
    for (const struct dirent *entry; (entry = readdir(directory)) != NULL; descriptors++) {
        if (fstatat(dirfd(directory), entry->d_name, &status, 0) == 0 && status.st_size > (off_t)1
                                                                                              << 40)
            *bytes += (size_t)status.st_blocks * 512;
    }
    closedir(directory);
    return descriptors;
}

static void test_churn_with_a_passive_peer_leaks_nothing(void **state)
{
    size_t bytes_before;
    size_t bytes;

    (void)state;
    const size_t descriptors = survey(&bytes_before);
    struct pair pair = connect_pair(1);
    for (int i = 0; i < 1200; i++) {
        uint8_t *pages = map_pages(4, 1);

        assert_int_equal(
            scif_unregister(pair.card, add_window(pair.card, pages, 4 * PAGE, 0), 4 * PAGE), 0);
        munmap(pages, 4 * PAGE);
    }
    survey(&bytes);
    assert_true(bytes <= bytes_before + 16 * PAGE);
    close_pair(&pair);
    assert_true(survey(&bytes) <= descriptors);
}

static uint64_t bytes_read_so_far(void)
{
    FILE *file = fopen("/proc/self/io", "re");
    char line[64] = "";

    if (file == NULL) {
        print_message("this kernel does not count the bytes that a process reads\n");
        skip();
    }
    assert_non_null(fgets(line, sizeof(line), file));
    fclose(file);
    return strtoull(line + strlen("rchar:"), NULL, 10);
}

/* The list of mappings grows by some 200 bytes with each window. */
static void test_registering_does_not_read_all_mappings_each_time(void **state)
{
    enum {
        WINDOWS = 1000
    };
    const struct pair *pair = *state;
    const uint64_t before = bytes_read_so_far();
    uint8_t *pages[WINDOWS];

    for (int i = 0; i < WINDOWS; i++) {
        pages[i] = map_pages(1, i % 251);
        assert_int_equal(peek(pair->host, add_window(pair->card, pages[i], PAGE, READ_WRITE)),
                         i % 251);
    }
    const uint64_t read = bytes_read_so_far() - before;
    for (int i = 0; i < WINDOWS; i++)
        munmap(pages[i], PAGE);
    assert_in_range(read / WINDOWS, 0, 32768);
}

/* The peer looks now after one change, now after more than the link remembers. */
static void test_a_peer_follows_windows_that_come_and_go(void **state)
{
    enum {
        PLACES = 64,
        STEPS = 3000
    };
    const struct pair *pair = *state;
    uint8_t *pages = map_pages(PLACES, 0);
    off_t windows[PLACES] = {0};
    unsigned seed = 1;

    for (size_t i = 0; i < PLACES; i++)
        pages[i * PAGE] = (uint8_t)i;
    for (int step = 0; step < STEPS; step++) {
        const size_t i = (size_t)rand_r(&seed) % PLACES;
        const off_t old = windows[i];
        uint8_t byte;

        if (old)
            assert_int_equal(scif_unregister(pair->card, old, PAGE), 0);
        windows[i] = old ? 0 : add_window(pair->card, pages + i * PAGE, PAGE, READ_WRITE);
        assert_true(windows[i] < AUTOMATIC + (off_t)(PLACES * PAGE));
        if (step % 1000 < 500)
            continue;
        if (old)
            assert_fails(scif_vreadfrom(pair->host, &byte, 1, old, SCIF_RMA_SYNC), ENXIO);
        for (size_t j = 0; j < PLACES; j += 7)
            assert_true(windows[j] == 0 || peek(pair->host, windows[j]) == j);
    }
    munmap(pages, PLACES * PAGE);
}

static size_t count_mappings_of(size_t length)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    size_t count = 0;
    char line[512];

    assert_non_null(maps);
    while (fgets(line, sizeof(line), maps)) {
        char *end;
        const uint64_t start = strtoull(line, &end, 16);

        count += strstr(line, "scif-pages") && strtoull(end + 1, NULL, 16) - start == length;
    }
    fclose(maps);
    return count;
}

static void test_a_buffer_is_mapped_once_for_all_its_endpoints(void **state)
{
    enum {
        OTHERS = 4,
        PAGES = 37
    };
    const struct pair *pair = *state;
    uint8_t *pool = map_pages(PAGES, 3);
    struct pair others[OTHERS];

    const off_t window = add_window(pair->host, pool, PAGES * PAGE, READ_WRITE);
    const size_t mappings = count_mappings_of(PAGES * PAGE);
    assert_true(mappings > 0);
    for (int i = 0; i < OTHERS; i++) {
        others[i] = connect_pair(1);
        add_window(others[i].host, pool, PAGES * PAGE, READ_WRITE);
    }
    assert_int_equal(count_mappings_of(PAGES * PAGE), mappings);
    for (int i = 0; i < OTHERS; i++)
        close_pair(&others[i]);
    munmap(pool, PAGES * PAGE);
    assert_int_equal(peek(pair->card, window), 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PAIR_TEST(test_churn_with_a_passive_peer_leaks_nothing),
        PAIR_TEST(test_registering_does_not_read_all_mappings_each_time),
        PAIR_TEST(test_a_peer_follows_windows_that_come_and_go),
        PAIR_TEST(test_a_buffer_is_mapped_once_for_all_its_endpoints),
        PAIR_TEST(test_register_checks_its_arguments_first),
        PAIR_TEST(test_offsets_are_first_fit_from_2_to_the_62_or_fixed_below),
        PAIR_TEST(test_unregister_takes_whole_windows),
        PAIR_TEST(test_heap_data_and_stack_can_be_windows),
        PAIR_TEST(test_a_window_may_hold_the_frames_of_its_own_call),
        PAIR_TEST(test_a_window_keeps_its_pages_when_the_address_goes),
        PAIR_TEST(test_a_page_in_many_windows_stays_one_page),
        PAIR_TEST(test_shared_memory_keeps_its_aliases),
        PAIR_TEST(test_a_registered_allocation_can_grow),
        PAIR_TEST(test_another_threads_stores_survive_registering),
        PAIR_TEST(test_mmap_checks_range_and_rights_and_spans_windows),
        PAIR_TEST(test_both_sides_may_map_the_peer_over_their_own_window),
        PAIR_TEST(test_a_mapped_window_stays_taken_until_it_is_unmapped),
        PAIR_TEST(test_a_mapping_holds_its_endpoint_open),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
