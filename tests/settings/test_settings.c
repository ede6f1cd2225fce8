#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "../check.h"
#include "os/clock.h"
#include "os/memory.h"
#include "settings/ini/mpxyd.h"
#include "settings/ini/settings_file.h"
#include "settings/table.h"

static struct ferry_settings settings;
static struct ferry_text notes;
static struct ferry_error error;

static int parse(const char *content)
{
    struct ferry_text text = {0};

    ferry_settings_init(&settings);
    ferry_text_clear(&notes);
    ferry_text_add(&text, content);
    const int status = ferry_settings_parse(&settings, "f", &text, &notes, &error);
    ferry_text_free(&text);
    return status;
}

static const struct ferry_field *setting(const char *name)
{
    return ferry_field_find(ferry_settings_table(), name, NULL);
}

static void test_the_table_is_whole(void **state)
{
    const struct ferry_field_table table = ferry_settings_table();
    const struct ferry_field_table core = ferry_core_settings_table();
    struct ferry_config rebuilt;

    (void)state;
    ferry_settings_init(&settings);
    assert_int_equal(ferry_settings_check(&settings, &error), 0);
    for (size_t i = 0; i < table.count; i++) {
        assert_ptr_equal(setting(table.fields[i].name), &table.fields[i]);
        assert_int_equal(ferry_field_check(&table.fields[i], &settings, &error), 0);
        assert_non_null(table.fields[i].help);
        assert_true(i < core.count || table.fields[i].offset >= sizeof(rebuilt));
    }
    /* A member of the core's config that has no row would be missing from findings. */
    memset(&rebuilt, 0, sizeof(rebuilt));
    for (size_t i = 0; i < core.count; i++)
        ferry_field_copy(&core.fields[i], &ferry_config_default, &rebuilt);
    assert_memory_equal(&rebuilt, &ferry_config_default, sizeof(rebuilt));
}

static void test_later_sources_win_and_are_remembered(void **state)
{
    (void)state;
    assert_int_equal(parse("pool_size = 1M\nmax_reads = 2\nring_entries = 3\n"), 0);
    setenv("FERRY_MAX_READS", "20", 1);
    setenv("FERRY_RING_ENTRIES", "30", 1);
    assert_int_equal(ferry_settings_read_environment(&settings, &error), 0);
    assert_int_equal(ferry_settings_assign(&settings, "Ring-Entries=300", &error), 0);

    assert_int_equal(settings.core.pool_size, 1 << 20);
    assert_int_equal(settings.core.max_reads, 20);
    assert_int_equal(settings.core.ring_entries, 300);
    assert_int_equal(ferry_setting_origin(&settings, setting("pool_size"))->line, 1);
    assert_int_equal(ferry_setting_origin(&settings, setting("max_reads"))->source,
                     FERRY_FROM_ENVIRONMENT);
    assert_int_equal(ferry_setting_origin(&settings, setting("ring_entries"))->source,
                     FERRY_FROM_FLAG);

    setenv("FERRY_MAX_READS", "lots", 1);
    assert_int_equal(ferry_settings_read_environment(&settings, &error), -EINVAL);
    assert_contains(error.message, "FERRY_MAX_READS");
    assert_int_equal(settings.core.ring_entries, 300);
    unsetenv("FERRY_MAX_READS");
    unsetenv("FERRY_RING_ENTRIES");
}

static void test_an_impossible_pair_names_both_origins(void **state)
{
    (void)state;
    assert_int_equal(parse("\npool_size = 1K\n"), 0);
    assert_int_equal(ferry_settings_assign(&settings, "segment_size=2K", &error), 0);
    assert_int_equal(ferry_settings_check(&settings, &error), -EINVAL);
    assert_contains(error.message, "pool_size = 1KiB, from f:2");
    assert_contains(error.message, "segment_size = 2KiB, from flag");
}

static void test_written_settings_read_back(void **state)
{
    const struct ferry_field_table table = ferry_settings_table();
    struct ferry_text text = {0};

    (void)state;
    assert_int_equal(
        parse("log_file = \"a \\\"b\\\" ; c\\\\\"\npkey = 0x8001\nlog_level = debug\n"), 0);
    assert_string_equal(settings.log_file, "a \"b\" ; c\\");
    const struct ferry_settings before = settings;
    ferry_settings_write(&before, &text);
    assert_int_equal(parse(text.bytes), 0);
    for (size_t i = 0; i < table.count; i++)
        assert_true(ferry_field_equal(&table.fields[i], &before, &settings));
    ferry_text_free(&text);
}

static void test_the_sample_mpxyd_conf_is_honoured(void **state)
{
    (void)state;
    ferry_settings_init(&settings);
    assert_int_equal(
        ferry_settings_read_file(&settings, FERRY_SOURCE_DIR "/scenarios/mpxyd.conf", NULL, &error),
        0);
    assert_int_equal(settings.core.pool_size, 64 << 20);
    assert_int_equal(settings.core.segment_size, 65536);
    assert_int_equal(settings.core.max_reads, 24);
    assert_int_equal(settings.log_level, FERRY_LOG_WARNING);
    assert_int_equal(settings.scif_port, 68);
}

static void test_each_mpxyd_option_sets_something_or_says_why_not(void **state)
{
    char line[128];

    (void)state;
    for (size_t i = 0; i < FERRY_MPXYD_OPTIONS; i++) {
        const struct ferry_mpxyd_option *option = &ferry_mpxyd_options[i];
        snprintf(line, sizeof(line), "# comment\n%s 100\n", option->name);
        assert_int_equal(parse(line), 0);
        if (option->setting) {
            assert_int_equal(ferry_setting_origin(&settings, setting(option->setting))->line, 2);
            assert_int_equal(notes.length, 0);
        } else {
            assert_contains(notes.bytes, "has no effect");
            assert_contains(notes.bytes, option->remark);
        }
    }
}

static void test_mpxyd_options_are_converted(void **state)
{
    (void)state;
    assert_int_equal(
        parse("mcm_retry_count 3\nmcm_req_timeout_ms 500\nmcm_op_poll 0\nmcm_affinity 2\n"
              "log_level 010\nmcm_depth 2000\nBUFFER_SEGMENT_SIZE\t128 kb\nbuffer_pool_mb 1 GB\n"),
        0);
    assert_int_equal(settings.core.connect_timeout_ns, 1500 * FERRY_MILLISECOND);
    assert_true(settings.pin && settings.busy_poll);
    assert_int_equal(settings.log_level, FERRY_LOG_INFO);
    assert_int_equal(settings.core.segment_size, 128 << 10);
    assert_int_equal(settings.core.pool_size, 1 << 30);
    assert_int_equal(ferry_settings_check(&settings, &error), 0);
}

static void test_a_later_mcm_op_poll_overrides_mcm_affinity(void **state)
{
    (void)state;
    assert_int_equal(parse("mcm_affinity 2\nmcm_op_poll 0\n"), 0);
    assert_true(settings.pin);
    assert_false(settings.busy_poll);
}

static void test_an_mpxyd_conf_cannot_turn_eager_completion_on(void **state)
{
    (void)state;
    assert_int_equal(parse("mcm_eager_completion 1\n"), 0);
    assert_false(settings.core.eager_completion);
    assert_contains(notes.bytes, "f:1: mcm_eager_completion has no effect");
    assert_contains(notes.bytes, "only a rank can ask for it");
}

static void test_what_mpxyd_passed_over_in_silence_is_noted(void **state)
{
    (void)state;
    assert_int_equal(parse("proxy_rx_depth 8\nproxy_rx_depth 9 entries\nmcm_dept "
                           "1\nbuffer_inline_threshold 999\n"),
                     0);
    assert_int_equal(settings.core.ring_entries, 9);
    assert_int_equal(settings.core.inline_size, 256);
    assert_contains(notes.bytes, "f:2: proxy_rx_depth is given twice, here and on line 1");
    assert_contains(notes.bytes, "f:2: 'entries' after the value is ignored");
    assert_contains(notes.bytes, "did you mean 'mcm_depth'");
    assert_contains(notes.bytes, "f:4: buffer_inline_threshold is lowered");
}

static void test_bad_files_name_line_and_cause(void **state)
{
    static const char *const cases[][2] = {
        {"\nbuffer_pool_mb lots\n", "f:2: buffer_pool_mb lots: expected a size"},
        {"buffer_pool_mb 0\n", "f:1: buffer_pool_mb 0: pool_size must be at least 64"},
        {"buffer_segment_size 65 536\n", "f:1: buffer_segment_size 65 536: expected"},
        {"buffer_pool_mb 99999999999999999\n", "overflows"},
        {"scif_port_id 70000\n", "at most 65535"},
        {"buffer_pool_mb\n", "f:1: 'buffer_pool_mb': expected"},
        {"pool_size = 1M\npool_size = 2M\n", "f:2: pool_size is given twice, here and on line 1"},
        {"pool_sise = 1M\n", "f:1: unknown setting 'pool_sise'; did you mean 'pool_size'?"},
        {"fabric = verb\n", "did you mean 'verbs'?"},
        {"Dear reader\nthis is a letter\n", "f:1: unknown setting 'Dear'"},
        {"[cluster]\n", "f:1: unknown section [cluster]"},
    };

    (void)state;
    for (size_t i = 0; i < FERRY_COUNT_OF(cases); i++) {
        assert_int_not_equal(parse(cases[i][0]), 0);
        assert_contains(error.message, cases[i][1]);
        assert_int_equal(settings.core.pool_size, ferry_config_default.pool_size);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_table_is_whole),
        cmocka_unit_test(test_later_sources_win_and_are_remembered),
        cmocka_unit_test(test_an_impossible_pair_names_both_origins),
        cmocka_unit_test(test_written_settings_read_back),
        cmocka_unit_test(test_the_sample_mpxyd_conf_is_honoured),
        cmocka_unit_test(test_each_mpxyd_option_sets_something_or_says_why_not),
        cmocka_unit_test(test_mpxyd_options_are_converted),
        cmocka_unit_test(test_a_later_mcm_op_poll_overrides_mcm_affinity),
        cmocka_unit_test(test_an_mpxyd_conf_cannot_turn_eager_completion_on),
        cmocka_unit_test(test_what_mpxyd_passed_over_in_silence_is_noted),
        cmocka_unit_test(test_bad_files_name_line_and_cause),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
