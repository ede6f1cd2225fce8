/* What arrives at a channel end. Ring entries pass four points, strictly in order:
 *
 *   fetched    it is checked, and if it needs an in slice, the read into that is posted
 *   delivered  its bytes are on their way to the rank, or its atomic is done
 *   settled    they are in the rank's memory; the slice is released
 *   consumed   the rank is notified, or the answer is queued; the tail passes it
 *
 * An entry that cannot be fetched pauses all behind it. An embedded core has no slices: it
 * delivers by reading straight into the rank's memory. */
#ifndef FERRY_CORE_INBOUND_H
#define FERRY_CORE_INBOUND_H

#include "core/operations.h"
#include "core/wire.h"

/* A private copy of an entry, which the peer can no longer change. */
struct ferry_arrival {
    struct ferry_entry entry;
    const struct ferry_span *spans; /* Where the whole operation goes. */
    struct ferry_span target;
    uint64_t ticket;
    uint32_t span_count;
    uint32_t slice;
    uint32_t wr_end;
    enum ferry_status status; /* Not OK: it is refused when its turn comes. */
};

struct ferry_inbound {
    struct ferry_arrival *arrivals;
    uint32_t fetched;
    uint32_t delivered;
    uint32_t settled;
    bool examined;   /* The entry at `fetched` has its arrival. */
    bool closed;     /* No more entries are examined. */
    bool halted;     /* An error has reached the end of the line. */
    uint32_t placed; /* Bytes delivered of the entry at `delivered`. */

    /* The operation whose segments are arriving. */
    struct ferry_entry current;
    uint32_t position;

    /* Bounds the rank's addresses that unordered transfers may still be writing. */
    uint64_t hazard_start;
    uint64_t hazard_end;
    uint64_t hazard_ticket;
    uint32_t hazard_wr_end;

    struct ferry_receive *receives;
    uint32_t receive_mask;
    uint32_t receives_posted;
    uint32_t receives_advertised;
    uint32_t receives_matched;
    uint32_t receives_reported;
};

/* Moves every entry on as far as it can go. */
void ferry_inbound_advance(struct ferry_channel *channel);
bool ferry_inbound_uses_in_place(const struct ferry_channel *channel, uint32_t region);
/* Once neither device can touch them: releases the slices of all that did not settle. */
void ferry_inbound_discard(struct ferry_channel *channel);

/* Copies and checks the entry at `fetched`. Returns false if it breaks the protocol. */
bool ferry_inbound_examine(struct ferry_channel *channel, struct ferry_arrival *arrival);

#endif
