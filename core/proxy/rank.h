/* A rank as its core sees it: a bus endpoint that takes reports, and carries DMA with its fences.
 * The core never waits for one. */
#ifndef FERRY_CORE_PROXY_RANK_H
#define FERRY_CORE_PROXY_RANK_H

#include "core/proxy/job.h"
#include "core/proxy/store.h"

struct ferry_message_queue;

struct ferry_rank {
    struct ferry_core *core;
    struct ferry_job *job;               /* NULL until it has said hello. */
    struct ferry_bus_endpoint *endpoint; /* NULL once it is dropped. */
    uint32_t id;
    uint32_t process;
    uint64_t label;
    struct ferry_address address;
    uint64_t address_hash;
    uint32_t queue_depth;
    uint32_t message_depth;
    uint64_t connect_timeout_ns;
    bool eager_completion;
    bool welcomed;
    uint16_t node;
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
    struct ferry_list fencing_channels;

    struct ferry_table regions;
    struct ferry_list dying_regions;
    struct ferry_table slots;    /* Channels, by the rank's own names for them. */
    struct ferry_table requests; /* Targets that it has yet to accept or reject. */
    struct ferry_list channels;
    uint32_t channel_count;
    struct ferry_store operations;
    struct ferry_store receives;
    struct ferry_message_queue *message_queue;
};

/* Disconnects the endpoint if there is no room for another rank. */
void ferry_rank_accept(struct ferry_core *core, struct ferry_bus_endpoint *endpoint);
void ferry_rank_bus_event(struct ferry_rank *rank, enum ferry_bus_event_kind kind);
/* Wakes some of the channels that waited for room in its queue, and the rank if more are left. To
 * wake thousands for a queue that takes a few would cost their square. */
void ferry_rank_unblock_channels(struct ferry_rank *rank);
/* Answers HELLO. */
void ferry_rank_welcome(struct ferry_rank *rank, const struct ferry_command *hello);
/* Closes its endpoint. That drains the bus, so every fence has as good as passed. */
void ferry_rank_hang_up(struct ferry_rank *rank);

static inline void ferry_rank_wake(struct ferry_rank *rank)
{
    ferry_list_append(rank->job ? &rank->job->ready_ranks : &rank->core->new_ranks,
                      &rank->ready_node);
    if (rank->job)
        ferry_share_wake(&rank->job->share);
}

/* Has it dropped at its next turn. Safe anywhere. */
void ferry_rank_break(struct ferry_rank *rank);

/* Returns false if the rank cannot take the report now; it is served again when it can. */
bool ferry_rank_report(struct ferry_rank *rank, struct ferry_report *report);
/* Answers the command being read, now or later. The report carries no greeting. */
void ferry_rank_answer(struct ferry_rank *rank, const struct ferry_report *report);

/* Queues DMA, and sets `*ticket` to the fence that will cover it. Errors as the bus's. */
int ferry_rank_dma(struct ferry_rank *rank, enum ferry_bus_direction direction,
                   uint64_t pool_offset, uint64_t rank_offset, uint32_t length, uint64_t *ticket);
/* Issues the fence that is wanted, and wakes whatever waits for one that has passed. */
void ferry_rank_serve_fences(struct ferry_rank *rank);

/* Whether a fence has passed; a NULL rank has none left. If not, the next one wakes `waiter`. */
static inline bool ferry_rank_fenced(struct ferry_rank *rank, uint64_t ticket,
                                     struct ferry_waiter *waiter)
{
    if (!rank || ticket <= rank->fenced)
        return true;
    ferry_list_remove(&waiter->node);
    ferry_list_append(&rank->fence_waiters, &waiter->node);
    return false;
}

#endif
