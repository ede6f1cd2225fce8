/* One end of a channel, which carries one rank's operations (the initiator's) to another rank (the
 * target) over their cores' link. It is a small record, with room for one operation or receive.
 *
 * An end that stops, for any reason, sends CLOSE. It reports nothing more to its rank until no
 * device can touch that rank's buffers: its DMA is fenced, and either the peer's CLOSE has come and
 * its segments have retired, or the link's queue pair is gone. The record then stays, without the
 * rank, until the link no longer refers to it. */
#ifndef FERRY_CORE_PROXY_CHANNEL_H
#define FERRY_CORE_PROXY_CHANNEL_H

#include "core/proxy/mux.h"
#include "core/proxy/rank.h"

/* In the order of a life. */
enum ferry_channel_state {
    FERRY_CHANNEL_CONNECTING, /* Initiator: waits for ACCEPT. */
    FERRY_CHANNEL_REQUESTED,  /* Target: waits for its rank. */
    FERRY_CHANNEL_OPEN,
    FERRY_CHANNEL_CLOSING,
    FERRY_CHANNEL_CLOSED,
};

/* This end's until it is sent, or the peer's until it is reported. Kept only during set-up. */
struct ferry_greeting {
    uint16_t length;
    uint8_t bytes[FERRY_GREETING_MAX];
};

struct ferry_channel {
    struct ferry_job *job;
    struct ferry_rank *rank; /* NULL once the rank has been told of the end, or if there is none. */
    struct ferry_mux *mux;   /* NULL once the link is done with it. */
    struct ferry_list ready_node; /* Also for waiting on its rank's queue or fence. */
    struct ferry_list line_node;  /* In an outbound pipeline. */
    struct ferry_list rank_node;
    struct ferry_list mux_node;
    struct ferry_greeting *greeting;

    /* Operations, or answers, in order. */
    struct ferry_queued_op *first;
    struct ferry_queued_op *last;
    struct ferry_queued_op *staging; /* The first that is not wholly staged, */
    uint32_t position;               /* and how far it is. */

    /* Bounds the rank's addresses that unordered transfers may still be writing. */
    uint32_t hazard_wr_end;
    uint64_t hazard_start;
    uint64_t hazard_end;
    uint64_t last_ticket;

    uint64_t peer_label;
    uint32_t id;
    uint32_t peer_id;
    uint32_t handle; /* On the link. */
    uint32_t slot;   /* The rank's name for it, while `has_slot`; else that of its request. */
    uint32_t first_number;
    uint32_t blamed;    /* The operation at fault, if `blame` is not OK. */
    uint16_t uses;      /* Segments and arrivals, */
    uint16_t transfers; /* and those of them that carry operations. */
    uint16_t due;       /* Control entries: a bit for each kind. */
    uint8_t state;      /* An enum ferry_channel_state. */
    uint8_t status;     /* Why it ends. */
    uint8_t resource;
    uint8_t blame;
    bool initiator;
    bool has_slot;
    bool owes_rank_news; /* REQUEST or OPENED has yet to be reported. */
    bool peer_closed;
    bool own_record_taken;
};

struct ferry_initiator {
    struct ferry_channel channel;
    struct ferry_queued_op *uncompleted; /* Ahead of `first` only with eager completion. */
    struct ferry_queued_op *answering;   /* Where to look for what the next answer is to. */
    uint64_t peer_hash;
    uint32_t peer_rank;
    uint32_t posted;
    uint32_t completed; /* These two count what was reported. */
    uint32_t finished;
    uint32_t refused_from; /* If `refused`: the target carries out none from this one on. */
    uint16_t adverts;      /* Receives that the peer has posted and no send has used. */
    uint16_t immediates;   /* That the peer has room for. */
    uint16_t segments;
    uint16_t late_landers;
    uint16_t answers_awaited;
    uint16_t shared_answers;
    bool own_answer_awaited;
    bool refused;
    bool connect_taken;
    bool wants_close;
    bool has_peer_greeting;
    /* Its own record follows. */
};

struct ferry_target {
    struct ferry_channel channel;
    struct ferry_receive *receives; /* In order: filled and not reported, and then the rest. */
    struct ferry_receive *last_receive;
    struct ferry_receive *unfilled;
    struct ferry_receive *unmatched;
    uint32_t next_number; /* All operations before it are carried out. */
    uint32_t immediates_taken;
    uint32_t immediates_reported;
    uint16_t receive_count;
    uint16_t receives_to_advertise;
    uint8_t immediates_to_advertise;
    bool refusing;   /* An entry that it will refuse has been examined. */
    bool peer_knows; /* Of the refusal or the end, so the tail may pass what was not carried out. */
    bool own_answer_taken;
    struct ferry_immediate {
        uint32_t length;
        uint32_t value;
    } immediates[FERRY_IMMEDIATE_WINDOW];
    struct ferry_receive own_receive;
    /* Its own answer follows. */
};

static inline struct ferry_initiator *ferry_initiator_of(const struct ferry_channel *channel)
{
    return FERRY_CONTAINER(channel, struct ferry_initiator, channel);
}

static inline struct ferry_target *ferry_target_of(const struct ferry_channel *channel)
{
    return FERRY_CONTAINER(channel, struct ferry_target, channel);
}

static inline enum ferry_side ferry_channel_side(const struct ferry_channel *channel)
{
    return channel->initiator ? FERRY_INITIATING : FERRY_ANSWERING;
}

/* Of an end's record, with its own operation or answer. */
size_t ferry_channel_size(const struct ferry_core *core, bool initiator);
/* With its greeting, and on no link yet. NULL if memory is short. */
struct ferry_channel *ferry_channel_create(struct ferry_job *job, bool initiator);
/* Sets the multiplexer up, if this is its first use. */
struct ferry_mux *ferry_mux_of(struct ferry_link *link);
/* A target passes its initiator's handle. Returns 0, -ENOMEM, or -EEXIST if that is in use. */
int ferry_channel_join_link(struct ferry_channel *channel, struct ferry_mux *mux, uint32_t handle);
/* Nothing in the link's pipelines may refer to it. */
void ferry_channel_leave_link(struct ferry_channel *channel);
void ferry_channel_join_rank(struct ferry_channel *channel, struct ferry_rank *rank);
/* Gives back its slot and its records. */
void ferry_channel_leave_rank(struct ferry_channel *channel);
/* Once it has left both. */
void ferry_channel_destroy(struct ferry_channel *channel);
void ferry_channel_drop_greeting(struct ferry_channel *channel);

/* Starts its end, and is safe anywhere. The first cause stands. */
void ferry_channel_fail(struct ferry_channel *channel, enum ferry_status status);
void ferry_channel_fail_for_want(struct ferry_channel *channel, enum ferry_resource resource);
/* Stages nothing from that operation on. An initiator fails once those before it are over; a target
 * tells its initiator. */
void ferry_channel_blame(struct ferry_channel *channel, uint32_t number, enum ferry_status status);
/* A transfer of that operation could not be made. Waiting for earlier ones could pin a pool. */
void ferry_channel_fail_transfer(struct ferry_channel *channel, uint32_t number, int error);
/* Takes a closing channel to CLOSED, if it has fallen quiet. Otherwise it will be woken. */
void ferry_channel_quiesce(struct ferry_channel *channel);

/* Has an entry of this kind sent, ahead of the channel's segments. */
void ferry_channel_send_control(struct ferry_channel *channel, enum ferry_entry_kind kind);

void ferry_channel_append(struct ferry_channel *channel, struct ferry_queued_op *operation);
/* Frees the first operation, or answer. */
void ferry_channel_pop(struct ferry_channel *channel);
/* NULL while the initiator's word that it is free has yet to come. */
struct ferry_queued_op *ferry_answer_take(struct ferry_target *target, bool shared);
void ferry_answer_give(struct ferry_target *target, struct ferry_queued_op *answer);
/* Frees the first receive. */
void ferry_target_pop_receive(struct ferry_target *target);

/* Gives it a turn to report to its rank, and to go on with its end. */
static inline void ferry_channel_wake(struct ferry_channel *channel)
{
    ferry_list_remove(&channel->ready_node);
    ferry_list_append(&channel->job->ready_channels, &channel->ready_node);
    ferry_share_wake(&channel->job->share);
}

/* Gives it a turn at the ring. The caller wakes the link, unless this is the link's turn. */
static inline void ferry_channel_schedule(struct ferry_channel *channel)
{
    ferry_list_append(&channel->mux->out[ferry_channel_side(channel)].ready, &channel->line_node);
}

static inline bool ferry_channel_is_blamed(const struct ferry_channel *channel, uint32_t number)
{
    return channel->blame && ferry_reached(number, channel->blamed);
}

/* The operation's answer has come, or it is no longer asked for. */
static inline void ferry_initiator_end_wait(struct ferry_initiator *initiator,
                                            struct ferry_queued_op *operation)
{
    struct ferry_mux *mux = initiator->channel.mux;

    initiator->own_answer_awaited &= operation->shared_answer;
    initiator->answers_awaited--;
    initiator->shared_answers = (uint16_t)(initiator->shared_answers - operation->shared_answer);
    mux->answers_awaited--;
    mux->shared_answers -= operation->shared_answer;
}

/* A segment or an arrival no longer refers to it. */
static inline void ferry_channel_put(struct ferry_channel *channel, bool transfer)
{
    channel->uses--;
    channel->transfers = (uint16_t)(channel->transfers - transfer);
    if (channel->state >= FERRY_CHANNEL_CLOSING && !channel->transfers)
        ferry_channel_wake(channel);
}

static inline void ferry_channel_note(const struct ferry_channel *channel,
                                      enum ferry_history_kind kind, uint32_t number,
                                      uint64_t offset, uint32_t length)
{
    ferry_job_note(channel->job, channel->id, kind, number - channel->first_number, offset, length);
}

#endif
