/* The wire of one channel end: its queue pair's work, its two rings, and its credits.
 *
 * Entries go from a local staging ring to the same place in the peer's ring, by a write with
 * immediate, which costs a credit. Every immediate also returns the peer's tail and may grant
 * credits. With no entries to send they go alone, at no cost; but a lone immediate always grants at
 * least one credit, so at most a window of them is in flight, and receives are reserved for both.
 * The last credit owed is kept until the last entry is returned, so that the tail can always go.
 *
 * On the same-host route the two ends are twins: entries and tails are copied, with no queue pair
 * work and no credits. */
#ifndef FERRY_CORE_LINK_H
#define FERRY_CORE_LINK_H

#include "core/state.h"

struct ferry_channel;

/* All counters start at the channel's first sequence, and wrap. */
struct ferry_link {
    struct ferry_qp *qp;
    struct ferry_hash_node qp_node;
    struct ferry_wr *batch; /* Gathered, and not yet taken by the device. */
    uint32_t batch_count;
    uint32_t wrs_added;
    uint32_t wrs_done;
    uint32_t unsignalled;
    uint32_t reads_added;
    uint32_t reads_done;
    bool has_turn;      /* At the budget, for this turn of the channel. */
    bool keepalive_out; /* `keepalive_end` has not been reached. */
    uint32_t keepalive_end;
    struct ferry_list budget_node;

    uint8_t *ring;
    uint8_t *staging;
    uint32_t depth;
    uint32_t mask;
    uint32_t entry_size;
    uint64_t peer_ring;
    uint64_t peer_key;
    uint32_t sent; /* Head and tail of the peer's ring. */
    uint32_t acked;
    uint32_t arrived; /* Head and tail of this end's ring, and the tail that the peer knows. */
    uint32_t consumed;
    uint32_t returned;

    uint32_t window; /* 0 with credits off. */
    uint32_t credits;
    uint32_t owed;
    uint32_t reserved; /* Receives in the shared queue. */
    uint32_t soft_level;
    uint32_t hard_level;
    enum ferry_credit_request request; /* The peer's, until it is met. */
};

enum {
    FERRY_LINK_BATCH = 32,
    FERRY_ENTRIES_PER_WRITE = 128, /* Keeps one write within the transfer size of every fabric. */
};

/* Reserves receives for a window of at most `wanted`, a smaller one if room is short. Returns the
 * window, or 0 if there is no room at all. Reserving again only gives some back. */
uint32_t ferry_link_reserve(struct ferry_channel *channel, uint32_t wanted);
/* Sets the link going on what was agreed; `peer` says where the peer's ring is. */
void ferry_link_agree(struct ferry_channel *channel, const struct ferry_terms *agreed,
                      const struct ferry_terms *peer);

/* Any fabric event that names a queue pair. */
void ferry_link_event(struct ferry_core *core, const struct ferry_fabric_event *event);
/* Entries up to `count` more have been taken by the peer. False if that is more than were sent. */
bool ferry_link_take_tail(struct ferry_channel *channel, uint32_t count);

/* These two enclose every turn of an open channel. The end sends a lone tail, if one is due. */
void ferry_link_begin_turn(struct ferry_channel *channel);
void ferry_link_end_turn(struct ferry_channel *channel);

/* Adds a work request with `opcode` and a local buffer, for the caller to give its remote place.
 * Returns NULL if there is no room; the channel is woken when there is. */
struct ferry_wr *ferry_link_add(struct ferry_channel *channel, enum ferry_wr_opcode opcode,
                                uint8_t *buffer, uint32_t length,
                                const struct ferry_memory *memory);

/* Sends up to `count` staged entries. Returns how many; with 0, the channel will be woken. */
uint32_t ferry_link_send_entries(struct ferry_channel *channel, uint32_t count, uint32_t last_size);

/* An empty write, which fails if the peer's queue pair is gone. Returns whether it was added. */
bool ferry_link_keep_alive(struct ferry_channel *channel);

/* Gives up the work not yet posted. */
void ferry_link_abandon(struct ferry_channel *channel);
/* Destroys the queue pair, and gives back the budget and the receives. */
void ferry_link_close(struct ferry_channel *channel);

static inline uint32_t ferry_link_reads_pending(const struct ferry_link *link)
{
    return link->reads_added - link->reads_done;
}

static inline uint8_t *ferry_link_entry(const struct ferry_link *link, uint8_t *ring,
                                        uint32_t sequence)
{
    return ring + (size_t)(sequence & link->mask) * link->entry_size;
}

#endif
