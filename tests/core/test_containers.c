#include <errno.h>

#include "../check.h"
#include "os/memory.h"
#include "util/hash.h"
#include "util/table.h"

enum {
    COUNT = 200
};

static void *refuse(struct ferry_allocator *allocator, size_t size, enum ferry_allocation kind)
{
    (void)allocator;
    (void)size;
    (void)kind;
    return NULL;
}

static struct ferry_allocator exhausted = {.allocate = refuse};

static void test_stale_handle_finds_nothing(void **state)
{
    struct ferry_table table = {0};
    int objects[2];
    const uint32_t first = ferry_table_add(&table, &ferry_system_allocator, &objects[0]);

    (void)state;
    ferry_table_remove(&table, first);
    assert_null(ferry_table_find(&table, first));

    const uint32_t second = ferry_table_add(&table, &ferry_system_allocator, &objects[1]);

    assert_int_equal(ferry_handle_index(second), ferry_handle_index(first));
    assert_null(ferry_table_find(&table, first));
    assert_null(ferry_table_find(&table, 0));
    assert_null(ferry_table_find(&table, UINT32_MAX));
    assert_ptr_equal(ferry_table_find(&table, second), &objects[1]);
    ferry_table_free(&table, &ferry_system_allocator);
}

static void test_handle_is_never_zero_when_generations_wrap(void **state)
{
    struct ferry_table table = {0};

    (void)state;
    for (uint32_t i = 0; i < 3 * (UINT32_MAX / FERRY_HANDLES_MAX); i++) {
        const uint32_t handle = ferry_table_add(&table, &ferry_system_allocator, &table);

        assert_int_not_equal(handle, 0);
        ferry_table_remove(&table, handle);
    }
    ferry_table_free(&table, &ferry_system_allocator);
}

static void test_generations_may_begin_just_short_of_wrapping(void **state)
{
    struct ferry_table table = {.first_generation = UINT32_MAX - 1};
    const uint32_t last = ferry_table_add(&table, &ferry_system_allocator, &table);

    (void)state;
    assert_int_equal(last / FERRY_HANDLES_MAX, UINT32_MAX / FERRY_HANDLES_MAX);
    ferry_table_remove(&table, last);
    assert_int_equal(ferry_table_add(&table, &ferry_system_allocator, &table), FERRY_HANDLES_MAX);
    ferry_table_free(&table, &ferry_system_allocator);
}

static void test_table_that_cannot_grow_keeps_what_it_has(void **state)
{
    struct ferry_table table = {0};

    (void)state;
    assert_int_equal(ferry_table_place(&table, &ferry_system_allocator, 3, &table), 0);
    assert_int_equal(ferry_table_place(&table, &exhausted, 3 + FERRY_HANDLES_MAX, &table), -EEXIST);
    assert_int_equal(ferry_table_place(&table, &exhausted, COUNT, &table), -ENOMEM);
    assert_ptr_equal(ferry_table_find(&table, 3), &table);
    ferry_table_free(&table, &ferry_system_allocator);
}

static void test_hash_finds_every_node_whether_or_not_it_can_grow(void **state)
{
    struct ferry_allocator *const allocators[] = {&ferry_system_allocator, &exhausted};

    (void)state;
    for (size_t a = 0; a < FERRY_COUNT_OF(allocators); a++) {
        struct ferry_hash hash = {0};
        struct ferry_hash_node nodes[COUNT];

        for (uint32_t i = 0; i < COUNT; i++)
            ferry_hash_add(&hash, allocators[a], &nodes[i], i / 2);
        for (uint32_t i = 0; i < COUNT; i += 2) {
            const struct ferry_hash_node *first = ferry_hash_find(&hash, i / 2, NULL);

            assert_non_null(ferry_hash_find(&hash, i / 2, first));
            ferry_hash_remove(&hash, &nodes[i]);
            assert_ptr_equal(ferry_hash_find(&hash, i / 2, NULL), &nodes[i + 1]);
            assert_null(ferry_hash_find(&hash, i / 2, &nodes[i + 1]));
        }
        ferry_hash_free(&hash, allocators[a]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_stale_handle_finds_nothing),
        cmocka_unit_test(test_handle_is_never_zero_when_generations_wrap),
        cmocka_unit_test(test_generations_may_begin_just_short_of_wrapping),
        cmocka_unit_test(test_table_that_cannot_grow_keeps_what_it_has),
        cmocka_unit_test(test_hash_finds_every_node_whether_or_not_it_can_grow),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
