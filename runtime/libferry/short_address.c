/* Short addresses: the bytes in which two ranks that can reach each other may differ, and a check
 * of the rest. A card has no backend for its proxy's fabric, so the backends' layouts are listed
 * here. */
#include <errno.h>

#include "core/protocol/names.h"
#include "runtime/libferry/context.h"

#define BYTES(first, count) (((UINT64_C(1) << (count)) - 1) << (first))

enum {
    CHECK_AT = sizeof(struct ferry_short_address) - 1,
    ETHERNET = 2, /* In the second byte of a verbs address. */
};

/* Bit N stands for byte N. At most CHECK_AT are set. */
static uint64_t varying_bytes(const struct ferry_address *address)
{
    const uint64_t rank = BYTES(FERRY_ADDRESS_EPOCH_AT, 8);
    const uint64_t qp_number_and_flags = BYTES(4, 3) | BYTES(30, 1);

    /* libfabric: the port, and an IPv4 address or the end of an IPv6 one. */
    if (address->bytes[0] == 'O')
        return rank | BYTES(2, 2) | (address->bytes[1] == 4 ? BYTES(4, 4) : BYTES(6, 14));
    /* RoCE: the end of the GID. */
    if (address->bytes[1] == ETHERNET)
        return rank | qp_number_and_flags | BYTES(16, 12);
    /* InfiniBand: the LID, the port's GUID and the partition key. */
    return rank | qp_number_and_flags | BYTES(2, 2) | BYTES(20, 10);
}

void ferry_address_shorten(const struct ferry_address *address,
                           struct ferry_short_address *shortened)
{
    if (!address || !shortened)
        return;
    const uint64_t varying = varying_bytes(address);
    uint64_t check = 0;
    size_t count = 0;

    *shortened = (struct ferry_short_address){{0}};
    for (size_t at = 0; at < sizeof(address->bytes); at++) {
        if (varying >> at & 1)
            shortened->bytes[count++] = address->bytes[at];
        else
            check = ferry_hash_mix(check, address->bytes[at]);
    }
    shortened->bytes[CHECK_AT] = (uint8_t)check;
}

int ferry_address_expand(const struct ferry_context *context,
                         const struct ferry_short_address *shortened, struct ferry_address *address)
{
    struct ferry_address expanded;
    struct ferry_short_address again;
    size_t count = 0;

    if (!ferry_context_usable(context) || !shortened || !address)
        return -EINVAL;
    ferry_client_address(context->client, &expanded);
    const uint64_t varying = varying_bytes(&expanded);
    for (size_t at = 0; at < sizeof(expanded.bytes); at++) {
        if (varying >> at & 1)
            expanded.bytes[at] = shortened->bytes[count++];
    }
    ferry_address_shorten(&expanded, &again);
    if (memcmp(&again, shortened, sizeof(again)) != 0)
        return -ENETUNREACH;
    *address = expanded;
    return 0;
}
