/* One end of a channel, which carries one rank's operations (the initiator's) to another rank (the
 * target). This file holds its resources, its turn, and its end.
 *
 * A channel that fails gives nothing back, and reports nothing, until its queue pair is drained and
 * its DMA is fenced. */
#ifndef FERRY_CORE_CHANNEL_H
#define FERRY_CORE_CHANNEL_H

#include "core/inbound.h"
#include "core/link.h"
#include "core/operations.h"
#include "core/outbound.h"
#include "core/rank.h"

/* In the order of a life. */
enum ferry_channel_state {
    FERRY_CHANNEL_CONNECTING, /* Initiator: waits for the reply. */
    FERRY_CHANNEL_JOINING,    /* Initiator: waits for its queue pair. */
    FERRY_CHANNEL_REQUESTED,  /* Target: waits for its rank. */
    FERRY_CHANNEL_ACCEPTED,   /* Target: waits for its queue pair and the initiator's. */
    FERRY_CHANNEL_OPEN,
    FERRY_CHANNEL_CLOSING, /* Has told the peer, and waits a little for its answer. */
    FERRY_CHANNEL_FAILED,  /* Waits for the devices to fall quiet. */
    FERRY_CHANNEL_CLOSED,  /* Holds no resources; stays to report, and to answer late datagrams. */
};

struct ferry_channel {
    struct ferry_core *core;
    struct ferry_rank *rank;
    struct ferry_job *job;
    struct ferry_channel *twin; /* The other end, on the same-host route. */
    enum ferry_channel_state state;
    uint32_t id;
    uint32_t slot; /* The rank's name for it, while `has_slot`. */
    uint32_t first_sequence;
    uint32_t segment_size;
    uint32_t inline_size;
    bool initiator;
    bool has_slot;
    bool direct;
    bool owes_rank_news; /* REQUEST or OPENED has yet to be reported. */
    bool progress;       /* Since the watch last looked. */
    bool wants_keepalive;
    bool wants_close;
    bool link_failed;
    bool drained;
    uint64_t last_ticket;
    uint64_t peer_hash;

    struct ferry_list ready_node;
    struct ferry_list fence_node;
    struct ferry_list blocked_node;
    struct ferry_list pool_nodes[FERRY_POOL_SIDES];

    struct ferry_link link;
    struct ferry_operations operations;
    struct ferry_outbound out;
    struct ferry_inbound in;

    /* Its ring, its staging ring and its inline payloads, registered as one. */
    struct ferry_memory *memory;
    uint8_t *payloads;
    size_t buffers_size;
    uint8_t *tables;
    size_t tables_size;

    enum ferry_status status; /* Why it ends. */
    uint32_t last_tail;       /* From the parting peer, counted from the start; or 0. */
    bool blames;              /* One operation is at fault. */
    uint32_t blamed;
    enum ferry_status blame_status;

    struct ferry_list rank_node;
    struct ferry_hash_node nonce_node;
    struct ferry_address peer;
    struct ferry_path *path;
    uint64_t peer_label;
    uint32_t peer_id;
    uint32_t nonce;
    struct ferry_terms terms; /* The peer's until it is accepted; then what this end says. */
    struct ferry_sender sender;
    uint32_t datagrams_due; /* A bit for each type. */
    struct ferry_timer timer;
    uint32_t ticks;
    uint64_t silent_ns;
    bool qp_connected;
    bool peer_ready;
    bool says_farewell; /* Repeats CLOSE until the peer answers. */
    uint8_t greeting_length;
    uint8_t peer_greeting_length;
    uint8_t greeting[FERRY_GREETING_MAX];
    uint8_t peer_greeting[FERRY_GREETING_MAX];
};

/* Returns NULL if the rank is at its limit or resources are short. */
struct ferry_channel *ferry_channel_create(struct ferry_rank *rank,
                                           const struct ferry_address *peer, bool initiator);
/* Gives it queues and a queue pair for the sizes in its terms, and puts their addresses there.
 * Returns false if resources are short; the caller then fails it. */
bool ferry_channel_equip(struct ferry_channel *channel);
/* Frees it at once. Unless it is closed, only on the way to closing the core. */
void ferry_channel_destroy(struct ferry_channel *channel);

/* Its turn. May free it. */
void ferry_channel_serve(struct ferry_channel *channel);

/* These start its end, and are safe anywhere. The first cause stands. */
void ferry_channel_fail(struct ferry_channel *channel, enum ferry_status status);
void ferry_channel_fail_protocol(struct ferry_channel *channel);
void ferry_channel_fail_operation(struct ferry_channel *channel, uint32_t operation,
                                  enum ferry_status status);
/* Has an initiator fail at `operation`, once those before it are over. */
void ferry_channel_blame(struct ferry_channel *channel, uint32_t operation,
                         enum ferry_status status);

/* Fills in the handle. Returns false if the rank is not listening; the channel is then woken. */
bool ferry_channel_report(struct ferry_channel *channel, struct ferry_report *report);

/* Queues DMA, to be covered by the fence `last_ticket`. With -EAGAIN the channel will be woken. */
int ferry_channel_dma(struct ferry_channel *channel, enum ferry_bus_direction direction,
                      uint64_t pool_offset, uint64_t rank_offset, uint32_t length);

bool ferry_channel_uses_in_place(const struct ferry_channel *channel, uint32_t region);

static inline void ferry_channel_wake(struct ferry_channel *channel)
{
    ferry_list_append(&channel->core->ready_channels, &channel->ready_node);
}

/* Wakes it in the next run, which comes within the poll interval. */
static inline void ferry_channel_retry(struct ferry_channel *channel)
{
    ferry_list_append(&channel->core->refused_channels, &channel->ready_node);
    channel->core->refused = true;
}

/* Whether a fence has passed. If not, the channel is woken when the next one does. */
static inline bool ferry_channel_fenced(struct ferry_channel *channel, uint64_t ticket)
{
    if (ticket <= channel->rank->fenced)
        return true;
    ferry_list_append(&channel->rank->fence_waiters, &channel->fence_node);
    return false;
}

static inline uint32_t ferry_entry_size(uint32_t inline_size)
{
    return FERRY_ENTRY_HEADER_SIZE + (uint32_t)ferry_round_up(inline_size, FERRY_SLICE_ALIGNMENT);
}

static inline uint8_t *ferry_channel_payload(const struct ferry_channel *channel,
                                             uint32_t operation)
{
    return channel->payloads +
           (size_t)(operation & channel->operations.mask) * channel->core->config.inline_size;
}

static inline struct ferry_segment *ferry_segment_at(const struct ferry_channel *channel,
                                                     uint32_t sequence)
{
    return &channel->out.segments[sequence & channel->link.mask];
}

static inline struct ferry_history_event *ferry_channel_note(const struct ferry_channel *channel,
                                                             enum ferry_history_kind kind,
                                                             uint32_t operation, uint64_t offset,
                                                             uint32_t length)
{
    struct ferry_core *core = channel->core;
    struct ferry_history_event *event = &core->history[core->history_count++ & core->history_mask];

    *event = (struct ferry_history_event){
        .time_ns = core->now_ns,
        .offset = offset,
        .length = length,
        .channel = channel->id,
        .operation = operation,
        .job = channel->job->number,
        .kind = kind,
    };
    return event;
}

#endif
