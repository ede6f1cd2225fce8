/* The multiplexer: a link, with the channels that ride on it and what they have in its rings.
 *
 * Each of its two sides has an outbound and an inbound pipeline. Nothing in either waits for a
 * rank: a send has its receive, an immediate its place and a read the record of its answer before
 * it leaves, and entries of a channel that has ended are passed over.
 *
 * Outbound, channels take turns to cut their operations into segments, which pass three points:
 *
 *   staged   it has its source (an out slice being filled, the rank's own memory, or the entry)
 *   issued   the source is ready, and the entry or the direct write has been posted
 *   retired  the peer has it, and the device is done with the source; the slice is released
 *
 * Inbound, entries pass four, strictly in order:
 *
 *   fetched    it is checked, and if it needs an in slice, the read into that is posted
 *   delivered  its bytes are on their way to the rank, or its atomic is done
 *   settled    they are in the rank's memory; the slice is released
 *   consumed   its notification or answer is queued; the tail passes it
 *
 * An embedded core has no slices: it delivers by reading straight into the rank's memory. */
#ifndef FERRY_CORE_PROXY_MUX_H
#define FERRY_CORE_PROXY_MUX_H

#include "core/proxy/job.h"
#include "core/proxy/operation.h"

struct ferry_channel;
struct ferry_mux;

/* A segment, or a control entry. It keeps the channel's record alive; the
 * operation's is valid only until the channel is closed. */
struct ferry_segment {
    struct ferry_channel *channel;
    struct ferry_queued_op *operation;
    uint8_t *source;
    const struct ferry_memory *memory;
    uint64_t ticket;   /* The fence that says its slice is full. */
    uint32_t position; /* ADVERT: the receives, */
    uint32_t length;   /* and the immediates. */
    uint32_t slice;
    uint32_t region; /* Used in place, if `in_place`. */
    uint32_t wr_end;
    uint32_t entry_end;
    uint16_t entry_size; /* 0 for a direct write. */
    uint8_t kind;
    bool last;
    bool in_place;
    bool bulk;       /* Its bytes count towards the window. */
    bool lands_late; /* The peer's core, not its adapter, puts it in place. */
    bool cancelled;
    bool revoked; /* A restart took its source away, and may have lost it. */
};

struct ferry_outbound {
    struct ferry_mux *mux;
    struct ferry_rings *rings;
    enum ferry_side side;
    struct ferry_segment *segments;
    uint32_t mask;
    uint32_t staged;
    uint32_t issued;
    uint32_t retired;
    uint32_t entries_staged;
    uint32_t unfilled; /* Bytes of the newest segment whose DMA is not yet queued. */
    uint32_t bulk_bytes;
    uint32_t channels;
    bool bulk_next;
    struct ferry_list ready; /* Channels that may have something to stage. */
    struct ferry_list bulk;  /* Those whose next segment needs the window and a source. */
    struct ferry_waiter pool_waiter;
    struct ferry_waiter fence_waiter;
};

/* A private copy of an entry, which the peer can no longer change. */
struct ferry_arrival {
    struct ferry_entry entry;
    struct ferry_channel *channel;  /* Not for a control entry. Kept alive, as by a segment. */
    const struct ferry_span *spans; /* Where the whole operation goes. */
    struct ferry_span target;
    struct ferry_queued_op *operation; /* The answer that it will get, or what it answers. */
    struct ferry_receive *receive;
    uint64_t ticket;
    uint32_t slice;
    uint32_t wr_end;
    uint8_t span_count;
    uint8_t skew;   /* Where its bytes start in the slice. */
    uint8_t status; /* Not OK: it is refused when its turn comes. */
    bool discarded;
    bool reads; /* RDMA reads were posted for it. */
};

struct ferry_inbound {
    struct ferry_mux *mux;
    struct ferry_rings *rings;
    enum ferry_side side;
    struct ferry_arrival *arrivals;
    uint32_t mask;
    uint32_t fetched;
    uint32_t delivered;
    uint32_t settled;
    uint32_t placed;    /* Bytes delivered of the entry at `delivered`. */
    uint32_t reads_end; /* The work after which every delivered entry has its bytes. */
    bool examined;      /* The entry at `fetched` has its arrival. */
    struct ferry_waiter pool_waiter;
    struct ferry_waiter hazard_waiter;
    struct ferry_waiter fence_waiter;
};

/* The transport allocates it with its link, zeroed, and its tables follow it. */
struct ferry_mux {
    struct ferry_link link;
    struct ferry_job *job; /* NULL until it is set up. */
    struct ferry_core *core;
    uint32_t id;
    uint32_t generation; /* Of the link, when the pipelines last agreed with its rings. */
    bool started;
    bool cut;     /* For this pause. */
    bool exposed; /* The peer or the device may be reaching memory through it. */
    bool answers_first;

    struct ferry_list channels;
    struct ferry_table ends[FERRY_SIDES]; /* By the initiator's handle. */
    uint32_t closing;                     /* Channels that wait for the peer's CLOSE. */
    uint32_t answers_awaited;
    uint32_t shared_answers;              /* Among those: at most the ring's depth. */
    struct ferry_queued_op *free_answers; /* For the peer's. */

    struct ferry_outbound out[FERRY_SIDES];
    struct ferry_inbound in[FERRY_SIDES];
};

/* For struct ferry_transport. */
size_t ferry_mux_size(const struct ferry_config *config);
size_t ferry_mux_payload_size(const struct ferry_config *config);

/* The turn of a link that is ready. May free it. */
void ferry_mux_serve(struct ferry_link *link);
/* Frees the channels and tables, on the way to closing the core. */
void ferry_mux_abandon(struct ferry_link *link);
/* Whether the peer or the device may yet touch a region of an embedded core's rank. */
bool ferry_mux_uses_region(const struct ferry_link *link, uint32_t region);

static inline struct ferry_segment *ferry_segment_at(const struct ferry_outbound *out,
                                                     uint32_t sequence)
{
    return &out->segments[sequence & out->mask];
}

static inline struct ferry_arrival *ferry_arrival_at(const struct ferry_inbound *in,
                                                     uint32_t sequence)
{
    return &in->arrivals[sequence & in->mask];
}

#endif
