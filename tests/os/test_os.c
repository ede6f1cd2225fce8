#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "../check.h"
#include "os/clock.h"
#include "os/file.h"
#include "os/memory.h"
#include "os/random.h"

static void assert_written(void (*add)(struct ferry_text *, const char *), const char *in,
                           const char *out)
{
    struct ferry_text text = {0};

    add(&text, in);
    assert_string_equal(ferry_text_string(&text), out);
    ferry_text_free(&text);
}

static void test_text_grows_without_losing_bytes(void **state)
{
    struct ferry_text text = {0};

    (void)state;
    assert_string_equal(ferry_text_string(&text), "");
    for (int i = 0; i < 1000; i++)
        ferry_text_printf(&text, "%04d", i);
    assert_int_equal(text.length, 4000);
    assert_memory_equal(text.bytes + 252, "00630064", 8);
    assert_string_equal(text.bytes + 3996, "0999");
    ferry_text_free(&text);
}

static void test_a_users_text_stays_text(void **state)
{
    (void)state;
    assert_written(ferry_text_add_shell_word, "a/b.ini", "a/b.ini");
    assert_written(ferry_text_add_shell_word, "", "''");
    assert_written(ferry_text_add_shell_word, "it's $x", "'it'\\''s $x'");
    assert_written(ferry_text_add_markup, "<a b=\"&'\">", "&lt;a b=&quot;&amp;&#39;&quot;&gt;");
    assert_written(ferry_text_add_markup, "\x01\xc3\xa9", "\xef\xbf\xbd\xc3\xa9");
    assert_written(ferry_text_add_utf8, "\xe9t\xc0\x80", "\xef\xbf\xbdt\xef\xbf\xbd\xef\xbf\xbd");
    assert_written(ferry_text_add_utf8, "\xf0\x9f\x9a\xa2", "\xf0\x9f\x9a\xa2");
}

static void test_an_error_gains_context(void **state)
{
    struct ferry_error error;

    (void)state;
    assert_int_equal(ferry_fail(&error, -EINVAL, "bad %d", 7), -EINVAL);
    assert_int_equal(ferry_fail_within(&error, -EIO, "file:%d", 3), -EIO);
    assert_string_equal(error.message, "file:3: bad 7");
}

static void test_streams_are_fixed_for_ever_and_independent(void **state)
{
    struct ferry_random reference = {1234567};
    struct ferry_random one = ferry_random_stream(1, 2, 3);
    struct ferry_random other = ferry_random_stream(1, 3, 2);
    uint32_t seen = 0;

    (void)state;
    /* SplitMix64's published first output for this seed. */
    assert_int_equal(ferry_random_next(&reference), UINT64_C(6457827717110365317));
    assert_int_not_equal(ferry_random_next(&one), ferry_random_next(&other));
    for (int i = 0; i < 200; i++) {
        seen |= 1U << ferry_random_between(&one, 3, 6);
        assert_true(ferry_random_chance(&one, FERRY_CERTAIN));
        assert_false(ferry_random_chance(&one, 0));
    }
    assert_int_equal(seen, 0x78);
}

static void test_a_timeout_never_ends_early(void **state)
{
    (void)state;
    assert_int_equal(ferry_clock_timeout_ms(5, 5), 0);
    assert_int_equal(ferry_clock_timeout_ms(0, 1), 1);
    assert_int_equal(ferry_clock_timeout_ms(0, FERRY_MILLISECOND + 1), 2);
    assert_int_equal(ferry_clock_timeout_ms(0, UINT64_MAX - 1), INT_MAX);
    assert_int_equal(ferry_clock_timeout_ms(0, UINT64_MAX), -1);
}

static void test_pools_and_buffers_have_pages_of_their_own(void **state)
{
    struct ferry_allocator *allocator = &ferry_system_allocator;

    (void)state;
    for (enum ferry_allocation kind = FERRY_ALLOCATE_STATE; kind <= FERRY_ALLOCATE_POOL; kind++) {
        uint8_t *memory = allocator->allocate(allocator, 100, kind);
        assert_non_null(memory);
        assert_int_equal((uintptr_t)memory % (kind == FERRY_ALLOCATE_STATE ? 64 : 4096), 0);
        assert_int_equal(memory[99], 0);
        allocator->release(allocator, memory, 100, kind);
    }
}

static void test_a_failed_write_leaves_the_old_file(void **state)
{
    char directory[] = "/tmp/ferry-test-XXXXXX";
    char path[64];
    struct ferry_text text = {0};
    struct ferry_error error;
    struct rlimit limit;

    (void)state;
    assert_non_null(mkdtemp(directory));
    snprintf(path, sizeof(path), "%s/file", directory);
    ferry_text_add(&text, "old");
    assert_int_equal(ferry_file_write(path, &text, &error), 0);

    ferry_text_add(&text, " and too long");
    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &limit);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, limit.rlim_max});
    const int status = ferry_file_write(path, &text, &error);
    setrlimit(RLIMIT_FSIZE, &limit);
    assert_int_equal(status, -EFBIG);
    assert_contains(error.message, path);

    ferry_text_clear(&text);
    assert_int_equal(ferry_file_read(path, 3, &text, &error), 0);
    assert_string_equal(text.bytes, "old");
    assert_int_equal(ferry_file_read(path, 2, &text, &error), -EFBIG);
    assert_int_equal(ferry_directory_make(path, &error), -ENOTDIR);
    assert_int_equal(ferry_file_check_writable(directory, &error), -EISDIR);
    assert_int_equal(unlink(path), 0);
    assert_int_equal(rmdir(directory), 0);
    ferry_text_free(&text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_text_grows_without_losing_bytes),
        cmocka_unit_test(test_a_users_text_stays_text),
        cmocka_unit_test(test_an_error_gains_context),
        cmocka_unit_test(test_streams_are_fixed_for_ever_and_independent),
        cmocka_unit_test(test_a_timeout_never_ends_early),
        cmocka_unit_test(test_pools_and_buffers_have_pages_of_their_own),
        cmocka_unit_test(test_a_failed_write_leaves_the_old_file),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
