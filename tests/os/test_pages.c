/* The rights of mapped memory, and pinned pages across a fork. */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "../pin.h"
#include "os/mappings.h"
#include "os/pinned.h"

#define PAGE ((size_t)FERRY_PAGE_SIZE)

static uint8_t *map(size_t length, int flags)
{
    uint8_t *pages =
        mmap(NULL, length, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    assert_ptr_not_equal(pages, MAP_FAILED);
    return pages;
}

static void test_rights_are_checked_on_every_page_of_short_and_long_ranges(void **state)
{
    (void)state;
    for (size_t length = 4 * PAGE; length <= (size_t)1 << 30; length <<= 16) {
        uint8_t *pages = map(length, MAP_PRIVATE);
        uint8_t *odd = pages + length / 2;

        memset(pages, 7, PAGE);
        assert_true(ferry_mapped_with(pages + 1, length - 1, true));
        assert_int_equal(pages[0], 7);
        mprotect(odd, PAGE, PROT_READ);
        assert_true(ferry_mapped_with(pages, length, false));
        assert_false(ferry_mapped_with(pages, length, true));
        assert_true(ferry_mapped_with(pages + 1, length / 2 - 1, true));
        assert_false(ferry_mapped_with(pages + 1, length / 2, true));
        mprotect(odd, PAGE, PROT_NONE);
        assert_false(ferry_mapped_with(pages, length, false));
        munmap(odd, PAGE);
        assert_false(ferry_mapped_with(pages, length, false));
        munmap(pages, length);
    }
}

static struct ferry_pinned add(const void *start, size_t length)
{
    struct ferry_pinned pinned;

    assert_int_equal(ferry_pinned_add(start, length, &pinned), 0);
    return pinned;
}

static void test_a_page_stays_with_the_parent_until_its_last_range_goes(void **state)
{
    uint8_t *pages = map(1200 * PAGE, MAP_PRIVATE);
    const struct ferry_pinned first = add(pages + 10, 600 * PAGE);
    const struct ferry_pinned second = add(pages + 600 * PAGE + 20, 599 * PAGE);

    (void)state;
    assert_true(device_follows_across_fork(pages));
    ferry_pinned_remove(&first);
    assert_false(device_follows_across_fork(pages + 599 * PAGE));
    assert_true(device_follows_across_fork(pages + 600 * PAGE));
    assert_true(device_follows_across_fork(pages + 1199 * PAGE));
    ferry_pinned_remove(&second);
    assert_false(device_follows_across_fork(pages + 600 * PAGE));
    munmap(pages, 1200 * PAGE);
    assert_int_equal(ferry_pinned_add(pages, PAGE, &(struct ferry_pinned){0}), -EFAULT);
}

static void test_a_child_runs_on_a_pinned_stack(void **state)
{
    uint8_t *frame = __builtin_frame_address(0);
    uint8_t *buffer = __builtin_alloca(64);
    const struct ferry_pinned pinned = add(frame - 2 * PAGE, 2 * PAGE);

    (void)state;
    *buffer = 0;
    assert_true(device_follows_across_fork(buffer));
    ferry_pinned_remove(&pinned);
}

static volatile uint8_t *touched_early;

static void touch_early(void)
{
    if (touched_early && *touched_early == 0)
        _exit(2);
}

static __attribute__((constructor(101))) void install_first_handler(void)
{
    pthread_atfork(NULL, NULL, touch_early);
}

/* As the C library does with its locks. */
static void test_a_child_may_touch_a_pinned_page_before_its_fork_handlers(void **state)
{
    uint8_t *block = calloc(1, 100);
    const struct ferry_pinned pinned = add(block, 100);

    (void)state;
    touched_early = block;
    assert_true(device_follows_across_fork(block));
    touched_early = NULL;
    ferry_pinned_remove(&pinned);
    free(block);
}

static volatile uint8_t *changed_late;

static void change_late(void)
{
    if (changed_late)
        *changed_late = 9;
}

static void test_the_childs_copy_has_what_other_fork_handlers_wrote(void **state)
{
    uint8_t *page = map(PAGE, MAP_PRIVATE);
    const struct ferry_pinned pinned = add(page, 1);
    int status = -1;

    (void)state;
    changed_late = page + 1;
    const pid_t child = fork();
    if (child == 0)
        _exit(page[1]);
    changed_late = NULL;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, W_EXITCODE(9, 0));
    ferry_pinned_remove(&pinned);
    munmap(page, PAGE);
}

static void test_shared_memory_stays_shared_with_the_child(void **state)
{
    uint8_t *page = map(PAGE, MAP_SHARED);
    const struct ferry_pinned pinned = add(page, PAGE);
    const pid_t child = fork();

    (void)state;
    if (child == 0)
        _exit(++*page);
    assert_int_equal(waitpid(child, NULL, 0), child);
    assert_int_equal(*page, 1);
    ferry_pinned_remove(&pinned);
    munmap(page, PAGE);
}

static void test_system_and_popen_work_beside_a_pinned_heap_block(void **state)
{
    char *command = strdup("echo ok; exit 3");
    const struct ferry_pinned pinned = add(command, 16);
    const int device = pin_byte((uint8_t *)command);
    char answer[8] = "";

    (void)state;
    FILE *output = popen(command, "r"); /* NOLINT(cert-env33-c): a fixed command. */
    assert_non_null(fgets(answer, sizeof(answer), output));
    assert_string_equal(answer, "ok\n");
    assert_int_equal(pclose(output), W_EXITCODE(3, 0));
    assert_int_equal(system(command + 9), W_EXITCODE(3, 0)); /* NOLINT(cert-env33-c) */
    command[0] = 'x';
    assert_int_equal(pin_read(device), 'x');
    ferry_pinned_remove(&pinned);
    free(command);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_rights_are_checked_on_every_page_of_short_and_long_ranges),
        cmocka_unit_test(test_a_page_stays_with_the_parent_until_its_last_range_goes),
        cmocka_unit_test(test_a_child_runs_on_a_pinned_stack),
        cmocka_unit_test(test_a_child_may_touch_a_pinned_page_before_its_fork_handlers),
        cmocka_unit_test(test_the_childs_copy_has_what_other_fork_handlers_wrote),
        cmocka_unit_test(test_shared_memory_stays_shared_with_the_child),
        cmocka_unit_test(test_system_and_popen_work_beside_a_pinned_heap_block),
    };

    pthread_atfork(change_late, NULL, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
