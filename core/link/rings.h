/* A pair of rings, one written by each end, and their credits: the arithmetic alone.
 *
 * Entries go from a local staging ring to the same place in the peer's ring, by a write with
 * immediate, which costs a credit. Every immediate also returns the peer's tail and may grant
 * credits. With no entries to send they go alone, at no cost; but a lone immediate always grants at
 * least one credit, so at most a window of them is in flight, and receives are reserved for both.
 * An end keeps back as many credits as it would take lone immediates to return what it still has,
 * so that the tail can always go. */
#ifndef FERRY_CORE_LINK_RINGS_H
#define FERRY_CORE_LINK_RINGS_H

#include <stddef.h>

#include "core/protocol/wire.h"

enum {
    FERRY_ENTRIES_PER_WRITE = 128 /* Keeps one write within the transfer size of every fabric. */
};

/* All counters start at `first`, and wrap. */
struct ferry_rings {
    uint8_t *ring;
    uint8_t *staging;
    uint64_t peer_ring;
    uint32_t depth;
    uint32_t mask;
    uint32_t entry_size;
    uint32_t first;
    uint32_t sent; /* Head and tail of the peer's ring. */
    uint32_t acked;
    uint32_t arrived; /* Head and tail of this end's ring, and the tail that the peer knows. */
    uint32_t consumed;
    uint32_t returned;

    uint32_t window; /* 0 with credits off. */
    uint32_t credits;
    uint32_t owed;
    uint32_t soft_level;
    uint32_t hard_level;
    enum ferry_credit_request request; /* The peer's, until it is met. */
};

/* Sets the counters and credits; the caller sets the memory and the levels. */
void ferry_rings_init(struct ferry_rings *rings, uint32_t depth, uint32_t window, uint32_t first);

/* Returns false, changing nothing, if it counts more of anything than is outstanding. */
bool ferry_rings_take_immediate(struct ferry_rings *rings, uint32_t immediate);
/* The peer has consumed up to `tail`. Returns false if that is not among what was sent. */
bool ferry_rings_take_tail(struct ferry_rings *rings, uint32_t tail);

/* Whether a lone immediate is due, and may go. */
bool ferry_rings_lone_due(const struct ferry_rings *rings);
/* Accounts for an immediate with `entries` entries, and returns it without its side. Entries need a
 * credit; none needs ferry_rings_lone_due. */
uint32_t ferry_rings_send(struct ferry_rings *rings, uint32_t entries);

/* A restart, in two steps. First this end forgets the entries from `head` on, which it has not
 * consumed. Then it learns the head and tail that the peer was left with; false if they cannot be.
 * Whatever was sent beyond that head has to be sent again. */
void ferry_rings_cut(struct ferry_rings *rings, uint32_t head);
bool ferry_rings_rejoin(struct ferry_rings *rings, uint32_t peer_head, uint32_t peer_tail);

static inline bool ferry_rings_have_credit(const struct ferry_rings *rings)
{
    return !rings->window || rings->credits;
}

static inline uint8_t *ferry_rings_arrival(const struct ferry_rings *rings, uint32_t sequence)
{
    return rings->ring + (size_t)(sequence & rings->mask) * rings->entry_size;
}

static inline uint8_t *ferry_rings_staged(const struct ferry_rings *rings, uint32_t sequence)
{
    return rings->staging + (size_t)(sequence & rings->mask) * rings->entry_size;
}

#endif
