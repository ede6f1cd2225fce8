/* A rank as its core sees it: a bus endpoint that brings commands, takes reports, and carries DMA
 * with its fences. A rank that breaks the protocol is dropped; the core never waits for one. */
#ifndef FERRY_CORE_RANK_H
#define FERRY_CORE_RANK_H

#include "core/command.h"
#include "core/job.h"

struct ferry_mailbox;

struct ferry_rank {
    struct ferry_core *core;
    struct ferry_job *job;               /* NULL until it has said hello. */
    struct ferry_bus_endpoint *endpoint; /* NULL once it is dropped. */
    uint32_t id;
    uint64_t label;
    struct ferry_address address;
    uint64_t address_hash;
    uint32_t queue_depth;
    uint32_t message_depth;
    uint64_t pool_windows[FERRY_POOL_SIDES]; /* Bus offsets of the job's pools. */

    bool readable;
    bool blocked; /* Its queue of reports is full. */
    bool broken;  /* To be dropped at its next turn. */
    struct ferry_list ready_node;
    struct ferry_list blocked_channels;
    /* The answer to a command that no object stands behind. No command is read while it waits. */
    bool answer_waits;
    struct ferry_report answer;
    struct ferry_timer answer_timer;

    bool fence_wanted;
    uint64_t fence_issued;
    uint64_t fenced;
    struct ferry_list fencing_node;
    struct ferry_list fence_waiters;

    struct ferry_table regions;
    struct ferry_list dying_regions;
    struct ferry_table slots; /* Channels, by the rank's own names for them. */
    struct ferry_list channels;
    uint32_t open_channels;     /* Not yet closed. */
    uint32_t draining_channels; /* Failed, and perhaps still touching memory. */
    struct ferry_mailbox *mailbox;
};

void ferry_rank_accept(struct ferry_core *core, struct ferry_bus_endpoint *endpoint);
void ferry_rank_bus_event(struct ferry_rank *rank, enum ferry_bus_event_kind kind);
/* Its turn: commands, waiting reports, or the steps of its end. May free it. */
void ferry_rank_serve(struct ferry_rank *rank);
/* Frees it at once, after its channels. */
void ferry_rank_destroy(struct ferry_rank *rank);

static inline void ferry_rank_wake(struct ferry_rank *rank)
{
    ferry_list_append(&rank->core->ready_ranks, &rank->ready_node);
}

/* Has it dropped at its next turn. Safe anywhere. */
void ferry_rank_break(struct ferry_rank *rank);

/* Returns false if the rank cannot take the report now; it is served again when it can. */
bool ferry_rank_report(struct ferry_rank *rank, struct ferry_report *report);
/* Answers the command being read, now or later. The report carries no greeting. */
void ferry_rank_answer(struct ferry_rank *rank, const struct ferry_report *report);

/* Fills in the header of a datagram from this rank to `peer`. */
void ferry_rank_address_datagram(const struct ferry_rank *rank, const struct ferry_address *peer,
                                 struct ferry_datagram *datagram);

/* Returns the ticket of the fence that will cover the DMA queued so far. */
static inline uint64_t ferry_rank_want_fence(struct ferry_rank *rank)
{
    rank->fence_wanted = true;
    ferry_list_append(&rank->core->fencing_ranks, &rank->fencing_node);
    return rank->fence_issued + 1;
}

/* Issues the fence that is wanted, and wakes whatever waits for one that has passed. */
void ferry_rank_serve_fences(struct ferry_rank *rank);

#endif
