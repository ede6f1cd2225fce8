#include <errno.h>

#include "../check.h"
#include "os/memory.h"
#include "os/random.h"
#include "settings/value.h"

#define COUNT FERRY_QUANTITY_COUNT
#define SIZE FERRY_QUANTITY_SIZE
#define TIME FERRY_QUANTITY_DURATION
#define CHANCE FERRY_QUANTITY_CHANCE
#define RATE FERRY_QUANTITY_RATE

static void test_numbers_read_as_people_write_them(void **state)
{
    static const struct {
        enum ferry_quantity quantity;
        const char *text;
        uint64_t value;
    } cases[] = {
        {COUNT, "010", 10},
        {COUNT, "0x1F", 31},
        {COUNT, "+8.0", 8},
        {COUNT, "1e3", 1000},
        {COUNT, "18446744073709551615", UINT64_MAX},
        {SIZE, "128 kb", 131072},
        {SIZE, "128KiB", 131072},
        {SIZE, "1.5M", 1572864},
        {SIZE, "1g", 1073741824},
        {SIZE, "64 bytes", 64},
        {TIME, "0", 0},
        {TIME, "1.5s", 1500000000},
        {TIME, "20 US", 20000},
        {TIME, "10m", 600000000000},
        {CHANCE, "0.05", 50000},
        {CHANCE, "5 %", 50000},
        {CHANCE, ".5", 500000},
        {CHANCE, "0.125", 125000},
        {CHANCE, "1e-3", 1000},
        {CHANCE, "0.3333333333", 333333},
        {RATE, "6 GB/s", 6000000000},
        {RATE, "56Gb/s", 7000000000},
    };

    (void)state;
    for (size_t i = 0; i < FERRY_COUNT_OF(cases); i++) {
        struct ferry_error error;
        uint64_t value = 1;
        if (ferry_quantity_parse(cases[i].quantity, cases[i].text, &value, &error))
            fail_msg("%s: %s", cases[i].text, error.message);
        assert_int_equal(value, cases[i].value);
    }
}

static void test_doubtful_numbers_are_refused_with_the_cause(void **state)
{
    static const struct {
        enum ferry_quantity quantity;
        const char *text;
        const char *cause;
    } cases[] = {
        {CHANCE, "0,5", "comma"},
        {COUNT, "1,000", "comma"},
        {COUNT, "1.000", "ambiguous"},
        {COUNT, "1 000", "whole number"},
        {COUNT, "18446744073709551616", "overflows"},
        {COUNT, "0x10000000000000000", "overflows"},
        {SIZE, "17179869184G", "overflows"},
        {COUNT, "1e30", "overflows"},
        {COUNT, "-1", "negative"},
        {COUNT, "", "expected"},
        {COUNT, "0x", "expected"},
        {COUNT, "many", "expected"},
        {COUNT, "2.5", "whole number"},
        {SIZE, "0.1K", "whole number of bytes"},
        {SIZE, "12 parsecs", "expected a size"},
        {TIME, "10", "needs a unit"},
        {CHANCE, "1e-9", "least probability"},
        {CHANCE, "nan", "expected"},
        {RATE, "6gb/s", "expected a rate"},
    };

    (void)state;
    for (size_t i = 0; i < FERRY_COUNT_OF(cases); i++) {
        struct ferry_error error;
        uint64_t value = 77;
        if (ferry_quantity_parse(cases[i].quantity, cases[i].text, &value, &error) != -EINVAL)
            fail_msg("'%s' was accepted", cases[i].text);
        assert_contains(error.message, cases[i].cause);
        assert_int_equal(value, 77);
    }
}

static void test_every_value_survives_being_written(void **state)
{
    struct ferry_random random = {1};

    (void)state;
    for (uint32_t i = 0; i < 20000; i++) {
        const enum ferry_quantity quantity = i % (RATE + 1);
        uint64_t value = ferry_random_below(&random, FERRY_CERTAIN + 1);
        uint64_t back = 0;

        for (uint32_t steps = ferry_random_below(&random, 5); steps && quantity != CHANCE; steps--)
            value *= ferry_random_below(&random, 2) ? 1000 : 1024;
        const struct ferry_quantity_text written = ferry_quantity_format(quantity, value);
        assert_int_equal(ferry_quantity_parse(quantity, written.text, &back, NULL), 0);
        assert_int_equal(back, value);
    }
}

static const char *nearest_to(const char *typed)
{
    static const char *const names[] = {"hosts", "ranks_per_host", "pool_size", "size", "op"};
    struct ferry_nearest nearest = {.typed = typed};

    for (size_t i = 0; i < FERRY_COUNT_OF(names); i++)
        ferry_nearest_offer(&nearest, names[i]);
    return nearest.best ? nearest.best : "nothing";
}

static void test_the_nearest_name_is_suggested_only_if_near(void **state)
{
    (void)state;
    assert_string_equal(nearest_to("pool_szie"), "pool_size");
    assert_string_equal(nearest_to("POOLSIZE"), "pool_size");
    assert_string_equal(nearest_to("ranks"), "ranks_per_host");
    assert_string_equal(nearest_to("ops"), "op");
    assert_string_equal(nearest_to("colour"), "nothing");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_numbers_read_as_people_write_them),
        cmocka_unit_test(test_doubtful_numbers_are_refused_with_the_cause),
        cmocka_unit_test(test_every_value_survives_being_written),
        cmocka_unit_test(test_the_nearest_name_is_suggested_only_if_near),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
