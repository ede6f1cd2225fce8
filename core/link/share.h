/* A job's share of the transport, and of its shared receive queue. */
#ifndef FERRY_CORE_LINK_SHARE_H
#define FERRY_CORE_LINK_SHARE_H

#include "core/link/state.h"

enum {
    /* In each of a link's two rings, one for entries and one for a lone immediate. */
    FERRY_RECEIVES_PER_CREDIT = 2 * FERRY_SIDES
};

/* `share` is zeroed, and no other has `key`. Returns false if the device has no domain for it. */
bool ferry_share_open(struct ferry_share *share, struct ferry_transport *transport, uint64_t key);
/* Once it has no link, sender or registered memory left. */
void ferry_share_close(struct ferry_share *share);
/* NULL if no job here has that key. */
struct ferry_share *ferry_share_find(const struct ferry_transport *transport, uint64_t key);

/* Reserves receives for a link's window of at most `wanted` credits, and returns it; 0 if there is
 * no room at all. */
uint32_t ferry_share_reserve(struct ferry_share *share, uint32_t wanted);
void ferry_share_unreserve(struct ferry_share *share, uint32_t credits);

#endif
