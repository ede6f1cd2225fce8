/* What ranks tell each other out of band. A control message is its kind and its exchange's way, a
 * byte each, two spare bytes, a 32-bit value, and for some kinds a body. Numbers are little-endian.
 */
#ifndef FERRY_HARNESS_WORKLOAD_CONTROL_FORMAT_H
#define FERRY_HARNESS_WORKLOAD_CONTROL_FORMAT_H

#include "harness/workload/state.h"

enum {
    HEADER_SIZE = 8,
    KEY_SIZE = sizeof(struct ferry_key),

    HELLO_OFFSET = HEADER_SIZE,
    HELLO_REGION_SIZE = HELLO_OFFSET + 8,
    HELLO_KEY = HELLO_REGION_SIZE + 8,
    HELLO_CLOSED_KEY = HELLO_KEY + KEY_SIZE,
    HELLO_ADDRESS = HELLO_CLOSED_KEY + KEY_SIZE,
    HELLO_SIZE = HELLO_ADDRESS + sizeof(struct ferry_address),

    DOWN_BALANCE = HEADER_SIZE,
    DOWN_UNSURE = DOWN_BALANCE + 8,
    DOWN_SIZE = DOWN_UNSURE + 1,
};

static const uint8_t sizes[] = {
    [CONTROL_READY] = HEADER_SIZE,
    [CONTROL_LANDED] = HEADER_SIZE,
    [CONTROL_HELLO] = HELLO_SIZE,
    [CONTROL_BORROWED] = HEADER_SIZE + KEY_SIZE,
    [CONTROL_BORROWED_USED] = HEADER_SIZE,
    [CONTROL_FINISHED] = HEADER_SIZE,
    [CONTROL_DOWN] = DOWN_SIZE,
    [CONTROL_DEAF] = HEADER_SIZE,
};

#endif
