/* The decoders of the wire and of the bus. What one accepts must encode to the same bytes. */
#include <stdlib.h>

#include "core/protocol/command.h"
#include "core/protocol/wire.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require_same(const uint8_t *data, size_t size, const uint8_t *encoded, size_t length)
{
    if (length != size || memcmp(data, encoded, size) != 0)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static uint8_t bytes[2 * FERRY_DATAGRAM_SIZE_MAX];
    const uint32_t length = (uint32_t)size;
    const size_t entry_fields = 60;
    struct ferry_datagram datagram;
    struct ferry_command command;
    struct ferry_report report;
    struct ferry_entry entry;

    if (ferry_datagram_decode(data, length, &datagram) == FERRY_DECODED)
        require_same(data, size, bytes, ferry_datagram_encode(&datagram, bytes));
    if (ferry_report_decode(data, length, &report))
        require_same(data, size, bytes, ferry_report_encode(&report, bytes));
    if (ferry_command_decode(data, length, &command) &&
        (command.type != FERRY_COMMAND_HELLO || command.version == FERRY_BUS_VERSION))
        require_same(data, size, bytes, ferry_command_encode(&command, bytes));
    if (size >= FERRY_ENTRY_HEADER_SIZE && ferry_entry_decode(data, &entry)) {
        ferry_entry_encode(&entry, bytes);
        require_same(data, entry_fields, bytes, entry_fields);
    }
    return 0;
}
