/* The scheduler and the arena. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "os/memory.h"
#include "os/random.h"
#include "sim/device/arena.h"
#include "sim/device/scheduler.h"

enum {
    TIMERS = 200,
    TICK_NS = 1 << FERRY_SIM_TICK_SHIFT,
};

static struct ferry_sim_scheduler scheduler;
static struct ferry_sim_timer timers[TIMERS];
static uint64_t due[TIMERS]; /* UINT64_MAX if it is not set. */
static size_t last_fired;

static void fire(struct ferry_sim_timer *timer)
{
    last_fired = (size_t)(timer - timers);
    assert_in_range(scheduler.now_ns, due[last_fired], due[last_fired] + TICK_NS - 1);
    due[last_fired] = UINT64_MAX;
}

static int reset(void **state)
{
    (void)state;
    ferry_sim_scheduler_init(&scheduler);
    memset(timers, 0, sizeof(timers));
    for (size_t i = 0; i < TIMERS; i++) {
        timers[i].fire = fire;
        due[i] = UINT64_MAX;
    }
    return 0;
}

static void set(size_t index, uint64_t due_ns)
{
    due[index] = due_ns;
    ferry_sim_timer_set(&scheduler, &timers[index], due_ns);
}

static void test_near_and_far_timers_fire_on_time_whatever_is_moved_or_cancelled(void **state)
{
    struct ferry_random random = {1};

    (void)state;
    for (uint32_t round = 0; round < 200000; round++) {
        const size_t index = ferry_random_below(&random, TIMERS);
        const uint32_t choice = ferry_random_below(&random, 8);

        if (choice < 4) {
            set(index, scheduler.now_ns +
                           ferry_random_below(&random, 1U << ferry_random_below(&random, 24)));
        } else if (choice == 4) {
            ferry_sim_timer_cancel(&scheduler, &timers[index]);
            due[index] = UINT64_MAX;
        } else {
            ferry_sim_scheduler_step(&scheduler);
        }
    }
    while (ferry_sim_scheduler_step(&scheduler))
        continue;
    assert_int_equal(scheduler.pending, 0);
    for (size_t i = 0; i < TIMERS; i++)
        assert_int_equal(due[i], UINT64_MAX);
}

static void test_near_timers_of_one_tick_fire_in_the_order_set(void **state)
{
    (void)state;
    for (size_t i = 0; i < 10; i++)
        set(9 - i, 5000);
    for (size_t i = 0; i < 10; i++) {
        assert_true(ferry_sim_scheduler_step(&scheduler));
        assert_int_equal(last_fired, 9 - i);
    }
}

static void test_arena_shows_nothing_of_an_earlier_run(void **state)
{
    struct ferry_arena arena = {0};
    uint8_t first[256];
    uint8_t *memory = ferry_arena_take(&arena, sizeof(first), FERRY_ALLOCATE_BUFFERS);

    (void)state;
    memcpy(first, memory, sizeof(first));
    memset(memory, 7, sizeof(first));
    ferry_arena_reset(&arena);
    assert_ptr_equal(ferry_arena_take(&arena, sizeof(first), FERRY_ALLOCATE_BUFFERS), memory);
    assert_memory_equal(memory, first, sizeof(first));
    assert_int_equal((uintptr_t)ferry_arena_take(&arena, 100, FERRY_ALLOCATE_POOL) % 4096, 0);
    ferry_arena_free(&arena);
}

static void test_arena_refuses_a_wrong_free(void **state)
{
    struct ferry_arena arena = {0};
    uint8_t *memory = ferry_arena_take(&arena, 256, FERRY_ALLOCATE_STATE);

    (void)state;
    assert_int_equal(ferry_arena_give(&arena, memory, 255, FERRY_ALLOCATE_STATE),
                     FERRY_ARENA_MISMATCH);
    assert_int_equal(ferry_arena_give(&arena, memory, 256, FERRY_ALLOCATE_STATE), FERRY_ARENA_OK);
    assert_int_equal(ferry_arena_give(&arena, memory, 256, FERRY_ALLOCATE_STATE),
                     FERRY_ARENA_NOT_TAKEN);
    assert_int_equal(ferry_arena_give(&arena, memory + 128, 64, FERRY_ALLOCATE_STATE),
                     FERRY_ARENA_DAMAGED);
    ferry_arena_free(&arena);
}

static void test_arena_uses_freed_blocks_again(void **state)
{
    struct ferry_arena arena = {0};
    const uint8_t *first = ferry_arena_take(&arena, 1000, FERRY_ALLOCATE_STATE);

    (void)state;
    for (uint32_t round = 0; round < 10000; round++) {
        uint8_t *memory = ferry_arena_take(&arena, 1000, FERRY_ALLOCATE_STATE);

        assert_in_range(memory - first, 0, 16000);
        assert_int_equal(memory[round % 1000], 0);
        assert_int_equal(ferry_arena_give(&arena, memory, 1000, FERRY_ALLOCATE_STATE),
                         FERRY_ARENA_OK);
    }
    ferry_arena_free(&arena);
}

static void test_arena_reuses_a_block_for_a_like_size(void **state)
{
    struct ferry_arena arena = {0};
    uint8_t *blocks[8];

    (void)state;
    for (size_t i = 0; i < FERRY_COUNT_OF(blocks); i++)
        blocks[i] = ferry_arena_take(&arena, 440, FERRY_ALLOCATE_STATE);
    for (size_t i = 0; i < FERRY_COUNT_OF(blocks); i++)
        ferry_arena_give(&arena, blocks[i], 440, FERRY_ALLOCATE_STATE);
    assert_ptr_equal(ferry_arena_take(&arena, 400, FERRY_ALLOCATE_STATE), blocks[0]);
    ferry_arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_near_and_far_timers_fire_on_time_whatever_is_moved_or_cancelled,
                               reset),
        cmocka_unit_test_setup(test_near_timers_of_one_tick_fire_in_the_order_set, reset),
        cmocka_unit_test(test_arena_shows_nothing_of_an_earlier_run),
        cmocka_unit_test(test_arena_reuses_a_block_for_a_like_size),
        cmocka_unit_test(test_arena_refuses_a_wrong_free),
        cmocka_unit_test(test_arena_uses_freed_blocks_again),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
