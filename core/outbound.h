/* What leaves a channel end. Operations are cut into segments, which pass three points in order:
 *
 *   staged   it has its source (an out slice being filled, the rank's own memory, or the entry)
 *   issued   the source is ready, and the entry or the direct write has been posted
 *   retired  the peer has it, and the device is done with the source; the slice is released */
#ifndef FERRY_CORE_OUTBOUND_H
#define FERRY_CORE_OUTBOUND_H

#include "core/fabric.h"
#include "ferry.h"

struct ferry_channel;

struct ferry_segment {
    uint8_t *source;
    const struct ferry_memory *memory;
    uint64_t ticket;    /* The fence that says its slice is full. */
    uint32_t operation; /* Its place in this end's queue. */
    uint32_t position;
    uint32_t length;
    uint32_t slice;
    uint32_t region; /* Used in place, if `in_place`. */
    uint32_t wr_end;
    uint32_t entry_end;
    uint16_t entry_size; /* 0 for a direct write. */
    bool in_place;
    bool lands_late; /* The peer's core, not its adapter, puts it in place. */
};

struct ferry_outbound {
    struct ferry_segment *segments;
    uint32_t staged;
    uint32_t issued;
    uint32_t retired;
    uint32_t entries_staged;
    uint32_t position; /* Bytes staged of the operation in hand. */
    uint32_t unfilled; /* Bytes of the newest segment whose DMA is not yet queued. */
    uint32_t late_landers;
    uint32_t adverts; /* At an initiator: receives that the peer has posted and no send has used. */
    bool halted;      /* Nothing more will be staged. */
    /* At a target: the request to refuse, once earlier answers are on their way. */
    enum ferry_status error;
    uint32_t error_operation;
};

void ferry_outbound_stage(struct ferry_channel *channel);
void ferry_outbound_issue(struct ferry_channel *channel);
void ferry_outbound_retire(struct ferry_channel *channel);

/* Stages nothing more. */
void ferry_outbound_halt(struct ferry_channel *channel);
/* The peer's adapter refused the work request that ends at `wr_end`. */
void ferry_outbound_blame_wr(struct ferry_channel *channel, uint32_t wr_end);
bool ferry_outbound_uses_in_place(const struct ferry_channel *channel, uint32_t region);
/* Once neither device can touch them: releases the slices of all that did not retire. */
void ferry_outbound_discard(struct ferry_channel *channel);

/* What holds the operation in hand back, in words; NULL if it may start. */
const char *ferry_outbound_obstacle(const struct ferry_channel *channel);

#endif
