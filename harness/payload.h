/* The bytes that operations carry, and the guard bytes around them.
 *
 * A payload is a function of a key and an offset, the same on every machine. None of its bytes has
 * the top bit set and the guard byte does, so even a single byte that was never written shows. */
#ifndef FERRY_HARNESS_PAYLOAD_H
#define FERRY_HARNESS_PAYLOAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    FERRY_GUARD_BYTE = 0xa5,
    FERRY_GUARD_SIZE = 64,
};

uint8_t ferry_payload_byte(uint64_t key, size_t offset);

/* In all three, bytes[0] stands for byte `offset` of the payload. */
void ferry_payload_fill(uint8_t *bytes, size_t length, uint64_t key, size_t offset);
/* How many bytes are right before the first wrong one. */
size_t ferry_payload_match(const uint8_t *bytes, size_t length, uint64_t key, size_t offset);
/* The same, but turns those that are right into guard bytes while they are in the cache. */
size_t ferry_payload_take(uint8_t *bytes, size_t length, uint64_t key, size_t offset);

/* A quick way through for the usual case. If the range holds a payload from its start, and its
 * guards are intact, it may wipe the range and return true. False changes nothing, and proves
 * nothing. */
bool ferry_payload_take_quickly(uint8_t *bytes, size_t length, uint64_t key);

/* How many bytes are guard bytes before the first that is not. */
size_t ferry_guard_match(const uint8_t *bytes, size_t length);
/* Whether FERRY_GUARD_SIZE guard bytes come both before and after the range. */
bool ferry_guards_intact(const uint8_t *bytes, size_t length);

#endif
