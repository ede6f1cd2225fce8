/* What is inside the opaque addresses and keys of ferry.h. */
#ifndef FERRY_CORE_PROTOCOL_NAMES_H
#define FERRY_CORE_PROTOCOL_NAMES_H

#include <stdbool.h>
#include <stdint.h>

#include "core/api/fabric.h"
#include "ferry.h"
#include "util/bytes.h"
#include "util/hash.h"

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

/* The address of the rank's core: the same, with a handle of 0. */
static inline struct ferry_address ferry_address_of_core(const struct ferry_address *address)
{
    struct ferry_address core = *address;

    ferry_store32(core.bytes + FERRY_ADDRESS_RANK_AT, 0);
    return core;
}

static inline uint64_t ferry_address_hash(const struct ferry_address *address)
{
    return ferry_hash_bytes(0, address->bytes, sizeof(address->bytes));
}

static inline uint32_t ferry_address_place(const struct ferry_address *address)
{
    return (uint32_t)ferry_hash_bytes(0, address->bytes, FERRY_FABRIC_ADDRESS_SIZE);
}

/* How a datagram names the core that it is for. The epoch alone will not do: a fabric may ignore
 * some bytes of an address, and a core known by two names would replace its own link. */
static inline uint32_t ferry_address_core_id(const struct ferry_address *address)
{
    return ferry_address_epoch(address) ^ ferry_address_place(address);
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

/* A short key is the region's handle and a secret that its rank drew. It travels in a key's first
 * two fields, and names bytes by their address in that rank. Only the target can check it. */
#define FERRY_KEY_SHORT UINT64_MAX           /* As the fabric key, with no direct length. */
#define FERRY_BY_ADDRESS (UINT64_C(1) << 63) /* In an entry's offset: the key was short. */

static inline bool ferry_key_is_short(const struct ferry_key *key)
{
    return ferry_load64(key->bytes + FERRY_KEY_FABRIC_KEY_AT) == FERRY_KEY_SHORT &&
           ferry_load64(key->bytes + FERRY_KEY_DIRECT_LENGTH_AT) == 0;
}

static inline uint32_t ferry_key_check(const struct ferry_key *key, uint64_t owner_hash)
{
    uint64_t check = ferry_hash_mix(owner_hash, ferry_load32(key->bytes + FERRY_KEY_REGION_AT));

    for (uint32_t at = FERRY_KEY_FABRIC_KEY_AT; at < sizeof(key->bytes); at += 8)
        check = ferry_hash_mix(check, ferry_load64(key->bytes + at));
    return (uint32_t)check;
}

#endif
