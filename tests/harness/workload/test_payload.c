#include "../../check.h"
#include "harness/payload.h"

enum {
    SHORT_MAX = 150, /* Covers the plain loops, and several vectors. */
    LONG = 40000,    /* Covers several blocks. */
    KEY = 77,
};

static uint8_t memory[LONG + 3 * FERRY_GUARD_SIZE];
static uint8_t *const start = memory + FERRY_GUARD_SIZE + 3;

static int wipe(void **state)
{
    (void)state;
    memset(memory, FERRY_GUARD_BYTE, sizeof(memory));
    return 0;
}

static void test_fill_gives_the_same_bytes_at_every_length_and_offset(void **state)
{
    (void)state;
    for (size_t offset = 0; offset < 9; offset++) {
        for (size_t length = 0; length < SHORT_MAX; length++) {
            ferry_payload_fill(start, length, KEY, offset);
            for (size_t i = 0; i < length; i++) {
                assert_int_equal(start[i], ferry_payload_byte(KEY, offset + i));
                assert_int_not_equal(start[i], FERRY_GUARD_BYTE);
            }
            assert_true(ferry_guards_intact(start, length));
            assert_int_equal(ferry_payload_take(start, length, KEY, offset), length);
        }
    }
    assert_int_equal(ferry_guard_match(memory, sizeof(memory)), sizeof(memory));
}

static void test_every_wrong_byte_is_found(void **state)
{
    (void)state;
    for (size_t offset = 0; offset < 9; offset++) {
        for (size_t length = 1; length < SHORT_MAX; length++) {
            ferry_payload_fill(start, length, KEY, offset);
            for (size_t wrong = 0; wrong < length; wrong++) {
                start[wrong] ^= 1;
                assert_int_equal(ferry_payload_match(start, length, KEY, offset), wrong);
                start[wrong] ^= 1;
            }
        }
    }
}

static void test_long_payload_is_wiped_up_to_its_wrong_byte(void **state)
{
    (void)state;
    for (size_t offset = 5; offset <= 8; offset += 3) {
        for (size_t wrong = 0; wrong < LONG; wrong += wrong < 1100 ? 1 : 4096) {
            ferry_payload_fill(start, LONG, KEY, offset);
            start[wrong] ^= 0x40;
            assert_int_equal(ferry_payload_match(start, LONG, KEY, offset), wrong);
            assert_int_equal(ferry_payload_take(start, LONG, KEY, offset), wrong);
            assert_int_equal(ferry_guard_match(start, LONG), wrong);
        }
    }
}

static void test_quick_take_accepts_nothing_wrong(void **state)
{
    (void)state;
    for (size_t length = 1; length < SHORT_MAX; length++) {
        ferry_payload_fill(start, length, KEY, 0);
        for (uint8_t *wrong = start - FERRY_GUARD_SIZE; wrong < start + length + FERRY_GUARD_SIZE;
             wrong++) {
            *wrong ^= 1;
            assert_false(ferry_payload_take_quickly(start, length, KEY));
            *wrong ^= 1;
        }
        if (!ferry_payload_take_quickly(start, length, KEY))
            assert_int_equal(ferry_payload_take(start, length, KEY, 0), length);
        assert_int_equal(ferry_guard_match(start, length), length);
    }
}

static void test_another_key_or_offset_does_not_match(void **state)
{
    (void)state;
    ferry_payload_fill(start, LONG, KEY, 0);
    assert_true(ferry_payload_match(start, LONG, KEY + 1, 0) < 8);
    for (size_t shift = 1; shift <= LONG; shift *= 2)
        assert_true(ferry_payload_match(start, LONG, KEY, shift) < 8);
}

static void test_every_changed_guard_byte_is_found(void **state)
{
    (void)state;
    for (size_t i = 0; i < FERRY_GUARD_SIZE; i++) {
        uint8_t *const places[] = {start - 1 - i, start + SHORT_MAX + i};

        for (size_t side = 0; side < 2; side++) {
            *places[side] = 0;
            assert_false(ferry_guards_intact(start, SHORT_MAX));
            assert_int_equal(ferry_guard_match(memory, sizeof(memory)), places[side] - memory);
            *places[side] = FERRY_GUARD_BYTE;
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_fill_gives_the_same_bytes_at_every_length_and_offset, wipe),
        cmocka_unit_test_setup(test_every_wrong_byte_is_found, wipe),
        cmocka_unit_test_setup(test_long_payload_is_wiped_up_to_its_wrong_byte, wipe),
        cmocka_unit_test_setup(test_quick_take_accepts_nothing_wrong, wipe),
        cmocka_unit_test_setup(test_another_key_or_offset_does_not_match, wipe),
        cmocka_unit_test_setup(test_every_changed_guard_byte_is_found, wipe),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
