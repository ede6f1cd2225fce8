/* The bytes here are written out from docs/protocol.md: a change to them needs a new version. */
#include "../check.h"
#include "core/protocol/command.h"
#include "core/protocol/names.h"
#include "core/protocol/wire.h"

static const uint8_t entry_bytes[FERRY_ENTRY_HEADER_SIZE] = {
    1,    2, 0, 3, 0x04, 0x03, 0x02, 0x01, 7,    0,    0,    0,    0, 1, 0, 0,
    0x40, 0, 0, 0, 0x80, 0,    0,    0,    9,    0,    0,    0,    5, 0, 4, 0,
    0x10, 0, 0, 0, 0,    0,    0,    1,    0x20, 0,    0,    0,    0, 0, 0, 2,
    0x30, 0, 0, 0, 0,    0,    0,    3,    0xdd, 0xcc, 0xbb, 0xaa, 6, 0, 2, 0,
};

static void test_entry_has_the_documented_layout(void **state)
{
    struct ferry_entry entry;
    uint8_t bytes[FERRY_ENTRY_HEADER_SIZE] = {0};

    (void)state;
    assert_true(ferry_entry_decode(entry_bytes, &entry));
    assert_int_equal(entry.kind, FERRY_ENTRY_WRITE);
    assert_int_equal(entry.flags, FERRY_ENTRY_NOTIFY);
    assert_int_equal(entry.sequence, 0x01020304);
    assert_int_equal(entry.operation, 7);
    assert_int_equal(entry.total, 256);
    assert_int_equal(entry.position, 64);
    assert_int_equal(entry.length, 128);
    assert_int_equal(entry.immediate, 9);
    assert_int_equal(entry.region, 0x40005);
    assert_int_equal(entry.offset, 0x0100000000000010);
    assert_int_equal(entry.source, 0x0200000000000020);
    assert_int_equal(entry.key, 0x0300000000000030);
    assert_int_equal(entry.check, 0xaabbccdd);
    assert_int_equal(entry.channel, 0x20006);
    ferry_entry_encode(&entry, bytes);
    assert_memory_equal(bytes, entry_bytes, sizeof(bytes));
}

static void test_entry_that_contradicts_itself_is_refused(void **state)
{
    static const uint8_t damage[][2] = {
        {0, 0},     /* No kind. */
        {0, 14},    /* An unknown one. */
        {0, 3},     /* A read with data. */
        {1, 4},     /* Placed, with data. */
        {3, 1},     /* Another version. */
        {15, 0x81}, /* Too long. */
        {16, 0x81}, /* A segment past the end. */
        {20, 0},    /* An empty segment. */
    };

    (void)state;
    for (size_t i = 0; i < sizeof(damage) / sizeof(damage[0]); i++) {
        uint8_t bytes[FERRY_ENTRY_HEADER_SIZE];
        struct ferry_entry entry;

        memcpy(bytes, entry_bytes, sizeof(bytes));
        bytes[damage[i][0]] = damage[i][1];
        assert_false(ferry_entry_decode(bytes, &entry));
    }
}

static void test_placed_entry_must_end_its_operation(void **state)
{
    struct ferry_entry entry = {.kind = FERRY_ENTRY_WRITE,
                                .flags = FERRY_ENTRY_PLACED,
                                .version = FERRY_WIRE_VERSION,
                                .total = 8};
    uint8_t bytes[FERRY_ENTRY_HEADER_SIZE] = {0};

    (void)state;
    for (; entry.position <= entry.total; entry.position++) {
        ferry_entry_encode(&entry, bytes);
        assert_int_equal(ferry_entry_decode(bytes, &entry), entry.position == entry.total);
    }
}

static struct ferry_datagram sound_datagram(uint32_t type)
{
    static const uint8_t payload[FERRY_CHUNK_WINDOW / 8] = {1, 2, 3};

    return (struct ferry_datagram){
        .type = (uint8_t)type,
        .job_key = 0x1122334455667788,
        .to_core = 3,
        .to_rank = 4,
        .from_link = 5,
        .depth = 1,
        .params =
            {.reads = 1, .ring_entries = 2, .credit_window = 1, .mtu = 512, .segment_size = 64},
        .status = FERRY_DISCONNECTED,
        .length = sizeof(payload),
        .chunk_size = 1000,
        .burst = 1,
        .payload = {payload, type <= FERRY_DATAGRAM_REPLY ? 63 : sizeof(payload)},
    };
}

static void test_datagrams_have_the_documented_lengths(void **state)
{
    enum {
        LINK = 13,
        PARAMS = 138,
        HOST = 2 + 63,
        RINGS = 16,
        PAYLOAD = 2 + 128
    };
    static const uint32_t after_header[FERRY_DATAGRAM_GONE + 1] = {
        [FERRY_DATAGRAM_REQUEST] = LINK + PARAMS + HOST + RINGS,
        [FERRY_DATAGRAM_REPLY] = LINK + PARAMS + HOST + RINGS,
        [FERRY_DATAGRAM_READY] = LINK,
        [FERRY_DATAGRAM_CLOSE] = LINK + 2 + RINGS,
        [FERRY_DATAGRAM_CLOSED] = LINK + 2 + RINGS,
        [FERRY_DATAGRAM_PROBE] = LINK,
        [FERRY_DATAGRAM_ALIVE] = LINK + 1,
        [FERRY_DATAGRAM_OFFER] = 24 + PAYLOAD,
        [FERRY_DATAGRAM_CHUNK] = 11 + PAYLOAD,
        [FERRY_DATAGRAM_POLL] = 6,
        [FERRY_DATAGRAM_CANCEL] = 4,
        [FERRY_DATAGRAM_STATE] = 13,
        [FERRY_DATAGRAM_GO] = 13 + PAYLOAD,
        [FERRY_DATAGRAM_GONE] = 4,
    };
    static const uint8_t start[] = {3, 14, 0x88, 0x77, 0x66, 0x55, 0x44, 0x33, 0x22, 0x11};
    uint8_t bytes[FERRY_DATAGRAM_SIZE_MIN];

    (void)state;
    for (uint32_t type = 1; type <= FERRY_DATAGRAM_GONE; type++) {
        struct ferry_datagram datagram = sound_datagram(type);

        assert_int_equal(ferry_datagram_encode(&datagram, bytes), 58 + after_header[type]);
    }
    assert_memory_equal(bytes, start, sizeof(start));
    assert_int_equal(ferry_load64(bytes + 50), 0x400000003);
}

static void test_datagram_of_any_other_length_or_version_is_refused(void **state)
{
    (void)state;
    for (uint32_t type = 1; type <= FERRY_DATAGRAM_GONE; type++) {
        struct ferry_datagram datagram = sound_datagram(type);
        uint8_t bytes[FERRY_DATAGRAM_SIZE_MIN] = {0};
        const uint32_t length = ferry_datagram_encode(&datagram, bytes);

        for (uint32_t cut = 0; cut <= length + 1; cut++)
            assert_int_equal(ferry_datagram_decode(bytes, cut, &datagram),
                             cut == length ? FERRY_DECODED : FERRY_MALFORMED);
        bytes[0]--;
        assert_int_equal(ferry_datagram_decode(bytes, length, &datagram), FERRY_OTHER_VERSION);
    }
}

static void test_params_out_of_range_are_refused(void **state)
{
    struct ferry_datagram requests[6];
    uint8_t bytes[FERRY_DATAGRAM_SIZE_MIN];

    (void)state;
    for (size_t i = 0; i < 6; i++)
        requests[i] = sound_datagram(FERRY_DATAGRAM_REQUEST);
    requests[0].params.reads = 0;
    requests[1].params.ring_entries = 1;
    requests[2].params.inline_size = 257;
    requests[3].params.credit_window = 513;
    requests[4].params.mtu = 1000;
    requests[5].params.segment_size = 63;
    for (size_t i = 0; i < 6; i++) {
        const uint32_t length = ferry_datagram_encode(&requests[i], bytes);

        assert_int_equal(ferry_datagram_decode(bytes, length, &requests[i]), FERRY_MALFORMED);
    }
}

static void test_post_has_the_documented_layout(void **state)
{
    static const uint8_t send[] = {8, 6, 0, 0, 0, 2, 1, 0, 9, 0, 0, 0, 1, 5, 0,
                                   0, 0, 0, 1, 0, 0, 7, 0, 0, 0, 0, 0, 0, 0};
    struct ferry_command command;
    uint8_t bytes[FERRY_BUS_MESSAGE_MAX];

    (void)state;
    assert_true(ferry_command_decode(send, sizeof(send), &command));
    assert_int_equal(command.handle, 6);
    assert_int_equal(command.op, FERRY_OP_SEND);
    assert_int_equal(command.fence, FERRY_FENCE_WEAK);
    assert_int_equal(command.immediate, 9);
    assert_int_equal(command.total, 256);
    assert_int_equal(command.spans[0].region, 5);
    assert_int_equal(command.spans[0].offset, 7);
    assert_int_equal(ferry_command_encode(&command, bytes), sizeof(send));
    assert_memory_equal(bytes, send, sizeof(send));
    for (uint32_t cut = 0; cut < sizeof(send); cut++)
        assert_false(ferry_command_decode(send, cut, &command));
}

static void test_spans_that_add_up_past_the_limit_are_refused(void **state)
{
    struct ferry_command command = {.type = FERRY_COMMAND_MESSAGE_SEND,
                                    .span_count = 2,
                                    .spans = {{1, UINT32_MAX, 0}, {1, 2, 0}}};
    uint8_t bytes[FERRY_BUS_MESSAGE_MAX];

    (void)state;
    assert_false(ferry_command_decode(bytes, ferry_command_encode(&command, bytes), &command));
}

static void test_key_check_covers_every_byte_and_the_owner(void **state)
{
    struct ferry_key key = {{0}};
    const uint32_t check = ferry_key_check(&key, 1);

    (void)state;
    assert_int_equal(ferry_hash_mix(0, 1), 0x9e3779b9e17d05ac);
    assert_int_not_equal(ferry_key_check(&key, 2), check);
    for (size_t i = 0; i < sizeof(key.bytes); i++) {
        key.bytes[i] = 1;
        assert_int_equal(ferry_key_check(&key, 1) == check, i / 4 == FERRY_KEY_CHECK_AT / 4);
        key.bytes[i] = 0;
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_entry_has_the_documented_layout),
        cmocka_unit_test(test_entry_that_contradicts_itself_is_refused),
        cmocka_unit_test(test_placed_entry_must_end_its_operation),
        cmocka_unit_test(test_datagrams_have_the_documented_lengths),
        cmocka_unit_test(test_datagram_of_any_other_length_or_version_is_refused),
        cmocka_unit_test(test_params_out_of_range_are_refused),
        cmocka_unit_test(test_post_has_the_documented_layout),
        cmocka_unit_test(test_spans_that_add_up_past_the_limit_are_refused),
        cmocka_unit_test(test_key_check_covers_every_byte_and_the_owner),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
