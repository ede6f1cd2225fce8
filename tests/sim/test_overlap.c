#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "harness/overlap.h"
#include "os/memory.h"
#include "os/random.h"

static struct ferry_overlap *pool;
static struct ferry_overlap_clash clash;

static int open_pool(void **state)
{
    (void)state;
    return ferry_overlap_open(&ferry_system_allocator, 512, &pool);
}

static int close_pool(void **state)
{
    (void)state;
    ferry_overlap_close(pool);
    return 0;
}

static int begin(bool fills, uint32_t offset, uint32_t length)
{
    const struct ferry_overlap_use use = {0, offset, length, FERRY_OVERLAP_BUS_DMA, fills};

    return ferry_overlap_begin(pool, &use, &clash);
}

static void end(bool fills, uint32_t offset, uint32_t length)
{
    const struct ferry_overlap_use use = {0, offset, length, FERRY_OVERLAP_BUS_DMA, fills};

    ferry_overlap_end(pool, &use, true);
}

static void transfer(bool fills, uint32_t offset, uint32_t length)
{
    assert_int_equal(begin(fills, offset, length), 0);
    end(fills, offset, length);
}

static void expect_clash(bool fills, uint32_t offset, uint32_t length,
                         enum ferry_overlap_fault fault)
{
    assert_int_equal(begin(fills, offset, length), -EEXIST);
    assert_int_equal(clash.fault, fault);
}

static void test_one_byte_into_unforwarded_bytes_is_a_clash(void **state)
{
    (void)state;
    transfer(true, 256, 128);
    expect_clash(true, 192, 65, FERRY_OVERLAP_UNREAD);
    assert_int_equal(clash.offset, 256);
    assert_int_equal(clash.length, 1);
    assert_int_equal(clash.earlier.length, 128);
    transfer(true, 192, 64);
    assert_int_equal(ferry_overlap_live(pool), 192);
}

static void test_bytes_are_live_until_their_read_has_ended(void **state)
{
    (void)state;
    assert_int_equal(begin(true, 0, 100), 0);
    expect_clash(false, 0, 100, FERRY_OVERLAP_BEING_FILLED);
    end(true, 0, 100);
    assert_int_equal(begin(false, 0, 100), 0);
    expect_clash(true, 64, 64, FERRY_OVERLAP_BEING_READ);
    end(false, 0, 100);
    expect_clash(false, 0, 100, FERRY_OVERLAP_NOT_STAGED);
    transfer(true, 64, 64);
    expect_clash(true, 500, 13, FERRY_OVERLAP_OUTSIDE);
}

static void test_forgiveness_spares_what_a_transfer_still_touches(void **state)
{
    (void)state;
    transfer(true, 0, 64);
    transfer(true, 128, 64);
    assert_int_equal(begin(true, 64, 64), 0);
    ferry_overlap_forgive(pool);
    transfer(true, 0, 32);
    transfer(false, 128, 64);
    expect_clash(true, 64, 1, FERRY_OVERLAP_BEING_FILLED);
    end(true, 64, 64);
    transfer(true, 64, 1);
    expect_clash(true, 0, 1, FERRY_OVERLAP_UNREAD);
}

static void test_a_relaxed_pool_reports_only_transfers_at_the_same_time(void **state)
{
    (void)state;
    ferry_overlap_relax(pool);
    transfer(true, 0, 64);
    transfer(true, 0, 64);
    transfer(false, 100, 64);
    assert_int_equal(begin(true, 0, 64), 0);
    expect_clash(true, 63, 64, FERRY_OVERLAP_BEING_FILLED);
}

static void test_agrees_with_a_flag_for_each_byte(void **state)
{
    enum {
        SIZE = 300000
    };
    static bool staged[SIZE];
    struct ferry_random random = {7};
    uint32_t clashes = 0;
    uint64_t live = 0;

    (void)state;
    assert_int_equal(ferry_overlap_open(&ferry_system_allocator, SIZE, &pool), 0);
    for (uint32_t round = 0; round < 300000; round++) {
        const uint32_t length =
            1 + ferry_random_below(&random, 1U << ferry_random_below(&random, 9));
        const uint32_t offset = ferry_random_below(&random, (round % 2 ? SIZE : 3000) - length + 1);
        const bool fills = !staged[offset];
        const bool legal = !memchr(staged + offset, fills, length);
        const struct ferry_overlap_use use = {0, offset, length, FERRY_OVERLAP_BUS_DMA, fills};

        assert_int_equal(
            (round % 3 ? ferry_overlap_begin : ferry_overlap_touch)(pool, &use, &clash),
            legal ? 0 : -EEXIST);
        clashes += !legal;
        if (legal) {
            end(fills, offset, length);
            memset(staged + offset, fills, length);
            live = fills ? live + length : live - length;
        }
    }
    assert_in_range(clashes, 10000, 290000);
    assert_int_equal(ferry_overlap_live(pool), live);
    ferry_overlap_close(pool);
}

#define ON_POOL(test) cmocka_unit_test_setup_teardown(test, open_pool, close_pool)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_POOL(test_one_byte_into_unforwarded_bytes_is_a_clash),
        ON_POOL(test_bytes_are_live_until_their_read_has_ended),
        ON_POOL(test_forgiveness_spares_what_a_transfer_still_touches),
        ON_POOL(test_a_relaxed_pool_reports_only_transfers_at_the_same_time),
        cmocka_unit_test(test_agrees_with_a_flag_for_each_byte),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
