/* What is inside the opaque addresses and keys of ferry.h. */
#ifndef FERRY_CORE_NAMES_H
#define FERRY_CORE_NAMES_H

#include <stdbool.h>
#include <stdint.h>

#include "core/bytes.h"
#include "core/fabric.h"
#include "core/hash.h"
#include "ferry.h"

/* A rank's address: its core's datagram address, that core's epoch, and the rank's handle there. */
enum {
    FERRY_ADDRESS_EPOCH_AT = FERRY_FABRIC_ADDRESS_SIZE,
    FERRY_ADDRESS_RANK_AT = FERRY_ADDRESS_EPOCH_AT + 4,
};

static inline uint32_t ferry_address_epoch(const struct ferry_address *address)
{
    return ferry_load32(address->bytes + FERRY_ADDRESS_EPOCH_AT);
}

static inline uint32_t ferry_address_rank(const struct ferry_address *address)
{
    return ferry_load32(address->bytes + FERRY_ADDRESS_RANK_AT);
}

static inline bool ferry_address_equal(const struct ferry_address *a, const struct ferry_address *b)
{
    return memcmp(a->bytes, b->bytes, sizeof(a->bytes)) == 0;
}

static inline uint64_t ferry_address_hash(const struct ferry_address *address)
{
    return ferry_hash_bytes(0, address->bytes, sizeof(address->bytes));
}

/* A key. Its check covers the other fields and the owner's address, so a key that is damaged, or
 * used with the wrong rank, fails before any byte moves. It is no defence within a job. */
enum {
    FERRY_KEY_REGION_AT = 0,
    FERRY_KEY_CHECK_AT = 4,
    FERRY_KEY_FABRIC_KEY_AT = 8,
    FERRY_KEY_FABRIC_BASE_AT = 16,
    FERRY_KEY_DIRECT_LENGTH_AT = 24, /* Bytes open to direct writes: all of the region, or none. */
};

static inline uint32_t ferry_key_check(const struct ferry_key *key, uint64_t owner_hash)
{
    uint64_t check = ferry_hash_mix(owner_hash, ferry_load32(key->bytes + FERRY_KEY_REGION_AT));

    for (uint32_t at = FERRY_KEY_FABRIC_KEY_AT; at < sizeof(key->bytes); at += 8)
        check = ferry_hash_mix(check, ferry_load64(key->bytes + at));
    return (uint32_t)check;
}

#endif
