/* Little-endian loads and stores at any alignment, and small arithmetic. */
#ifndef FERRY_UTIL_BYTES_H
#define FERRY_UTIL_BYTES_H

#include <endian.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static inline uint16_t ferry_load16(const uint8_t *bytes)
{
    uint16_t value;

    memcpy(&value, bytes, sizeof(value));
    return le16toh(value);
}

static inline uint32_t ferry_load32(const uint8_t *bytes)
{
    uint32_t value;

    memcpy(&value, bytes, sizeof(value));
    return le32toh(value);
}

static inline uint64_t ferry_load64(const uint8_t *bytes)
{
    uint64_t value;

    memcpy(&value, bytes, sizeof(value));
    return le64toh(value);
}

static inline void ferry_store16(uint8_t *bytes, uint16_t value)
{
    value = htole16(value);
    memcpy(bytes, &value, sizeof(value));
}

static inline void ferry_store32(uint8_t *bytes, uint32_t value)
{
    value = htole32(value);
    memcpy(bytes, &value, sizeof(value));
}

static inline void ferry_store64(uint8_t *bytes, uint64_t value)
{
    value = htole64(value);
    memcpy(bytes, &value, sizeof(value));
}

static inline uint32_t ferry_min32(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

static inline uint32_t ferry_max32(uint32_t a, uint32_t b)
{
    return a > b ? a : b;
}

static inline uint64_t ferry_min64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t ferry_max64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* `unit` is a power of two. */
static inline uint64_t ferry_round_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) & ~(unit - 1);
}

/* The smallest power of two that is at least `count`, which is at most 2^31. */
static inline uint32_t ferry_power_of_two(uint32_t count)
{
    return count <= 1 ? 1 : UINT32_C(1) << (32 - __builtin_clz(count - 1));
}

/* Whether counter `a` has reached `b`, for counters that wrap and stay within 2^31 of each other.
 */
static inline bool ferry_reached(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) >= 0;
}

/* Whether [offset, offset + length) lies within `size` bytes, without overflow. */
static inline bool ferry_within(uint64_t offset, uint64_t length, uint64_t size)
{
    return offset <= size && length <= size - offset;
}

#endif
