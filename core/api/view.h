/* A read-only view of a core, for `ferry stat`, leak reports and explanations. Nothing here
 * allocates or changes the core, so it may be called from a signal handler or between any two
 * calls that the core makes to its fabric or bus. Views are valid only during the callback.
 *
 * A connection is two channels, one for each rank's operations. A channel has an initiator end and
 * a target end, and rides on the link between their cores. */
#ifndef FERRY_CORE_API_VIEW_H
#define FERRY_CORE_API_VIEW_H

#include <stdbool.h>
#include <stdint.h>

#include "core/api/core.h"
#include "core/api/counters.h"

/* What a job has done through one core. Tagged messages are not in it. */
struct ferry_job_traffic {
    uint64_t operations;      /* That its ranks here posted, */
    uint64_t bytes_posted;    /* and their lengths. */
    uint64_t bytes_delivered; /* Into its ranks' memory, by this core. */
    uint64_t failures;        /* Channels, regions and message peers that failed or were refused. */
};

/* Names here and below are printable ASCII, and "" if nobody gave one. */
struct ferry_job_view {
    uint32_t id; /* A number of this core's; job keys are secret. */
    const char *name;
    uint32_t ranks;
    struct ferry_job_traffic traffic;
};

struct ferry_pool_view {
    uint32_t job;
    bool inbound;
    const uint8_t *memory;
    uint64_t size;
    uint64_t head; /* Offset one past the last byte taken. */
    uint64_t tail; /* Offset of the oldest slice not yet passed. */
    uint64_t used;
    uint32_t slices; /* Between tail and head, released or not. */
    uint32_t waiters;
};

struct ferry_slice_view {
    uint64_t offset;
    uint32_t length;
    bool released;      /* But the tail has not passed it; the fields below are then 0. */
    uint32_t channel;   /* As ferry_channel_view.id. */
    uint32_t operation; /* Counted from 0 on that channel, in posting order. */
    uint64_t taken_ns;
};

struct ferry_rank_view {
    uint32_t id;
    uint32_t job;
    const char *job_name;
    uint64_t label; /* The rank's own name for itself: ferry_client_setup.label. */
    uint32_t process;
    uint16_t node;
    bool closing;
    bool blocked; /* It is not reading its events. */
    uint32_t regions;
    uint32_t channels;
    uint32_t messages; /* Sends and receives posted. */
    uint32_t unexpected;
    uint64_t fences_pending;
};

struct ferry_ring_view {
    uint32_t depth;
    uint32_t head; /* Entries written and returned since the link was made. */
    uint32_t tail;
};

/* The pair of rings that a link has for the channels which one of its ends initiates. */
struct ferry_rings_view {
    struct ferry_ring_view out;
    struct ferry_ring_view in;
    uint32_t credit_window;
    uint32_t credits;
    uint32_t credits_owed;
};

struct ferry_link_view {
    uint32_t id; /* From the same series as those of channel ends. */
    uint32_t job;
    const char *job_name;
    uint64_t label; /* Of a rank that this core serves in that job, and of one of the peer's. */
    uint64_t peer_label;
    const char *peer_host;
    const struct ferry_address *peer;
    const char *state;
    bool opened;     /* Ever. */
    bool peer_ready; /* The peer has connected its queue pair. */
    bool local;
    bool active;
    bool embedded; /* This core is inside a rank; likewise the peer. */
    bool peer_embedded;
    uint32_t qp_number; /* Of the one that carries its work, or 0. */
    uint32_t queue_pairs;
    uint32_t restarts;
    uint32_t channels;
    uint32_t work_requests;
    uint32_t reads_pending;
    uint32_t answers_awaited;
    uint32_t answers_shared; /* Places for answers that are taken, here or at the peer. */
    struct ferry_rings_view initiating;
    struct ferry_rings_view answering;
};

struct ferry_channel_view {
    uint32_t id;
    uint32_t peer_id; /* The other end's id, on its own core. */
    uint32_t rank;
    uint32_t rank_handle; /* What the rank calls it in its commands; UINT32_MAX if nothing yet. */
    uint32_t request;     /* Until then, what the rank is to call it when it answers; else 0. */
    uint32_t job;
    uint32_t process;
    uint64_t label;
    uint64_t peer_label;
    const char *peer_host;
    uint32_t
        link; /* 0 if it has none. What follows, up to `reads_pending`, is mostly the link's. */
    uint32_t qp_number;
    bool initiator;
    const char *state;
    const char *route; /* "staged", "direct" or "same host". */
    struct ferry_ring_view out;
    struct ferry_ring_view in;
    uint32_t credit_window;
    uint32_t credits;
    uint32_t credits_owed;
    uint32_t work_requests;
    uint32_t reads_pending;
    uint32_t receives;   /* Posted by the rank (target), or advertised and unused (initiator). */
    uint32_t operations; /* Not yet complete; at a target, answers not yet sent. */
    uint32_t oldest_operation;
    const char *oldest_kind; /* "write", "read" and so on; "" if there is none. */
    uint64_t oldest_ns;      /* When it reached the core. */
    const char *out_awaits;  /* What holds each direction up, in words; "" if nothing does. */
    const char *in_awaits;
};

/* Beside each kind: the meaning of `offset` and `length`. */
#define FERRY_HISTORY_KINDS(X)                                                                 \
    X(CONNECTED, "connected")                  /* -, - */                                      \
    X(POSTED, "posted")                        /* target offset, bytes */                      \
    X(OUT_TAKEN, "out slice taken")            /* pool offset, bytes; the head is their sum */ \
    X(OUT_RELEASED, "out slice released")      /* pool offset, bytes */                        \
    X(OUT_WAITS, "waits for the out pool")     /* -, bytes */                                  \
    X(ENTRIES_SENT, "ring entries sent")       /* first entry, count */                        \
    X(DIRECT_WRITE, "written directly")        /* target offset, bytes */                      \
    X(ENTRIES_ARRIVED, "ring entries arrived") /* first entry, count */                        \
    X(IN_TAKEN, "in slice taken")              /* pool offset, bytes */                        \
    X(IN_RELEASED, "in slice released")        /* pool offset, bytes */                        \
    X(IN_WAITS, "waits for the in pool")       /* -, bytes */                                  \
    X(FORWARDED, "forwarded to the rank")      /* offset in the operation, bytes */            \
    X(NOTIFIED, "rank notified")               /* -, bytes of the operation */                 \
    X(TAIL_RETURNED, "tail came back")         /* new tail, entries */                         \
    X(COMPLETED, "completed")                  /* -, bytes */                                  \
    X(FAILED, "failed")                        /* enum ferry_status, - */                      \
    X(CLOSED, "closed")                        /* enum ferry_status, - */

enum ferry_history_kind {
#define X(name, words) FERRY_HISTORY_##name,
    FERRY_HISTORY_KINDS(X)
#undef X
    FERRY_HISTORY_KIND_COUNT
};

struct ferry_history_event {
    uint64_t time_ns;
    uint64_t offset;
    uint32_t length;
    uint32_t channel;   /* For entries and tails, the link, */
    uint32_t operation; /* and 0 for its initiating rings or 1 for its answering ones. */
    uint32_t pool_tail; /* For slice events: the pool's tail offset afterwards. */
    uint32_t job;
    enum ferry_history_kind kind;
};

struct ferry_device_view {
    uint64_t now_ns; /* Of the latest run. */
    uint32_t epoch;
    uint32_t work_requests;
    uint32_t send_budget;
    uint32_t receives_posted;
    uint32_t receives_reserved;
    uint32_t receive_depth;
    uint32_t packets;
    uint32_t packets_free;
    uint32_t packets_kept;
    uint32_t queue_pairs;
    uint32_t wire_version;
    const uint64_t *counters; /* FERRY_COUNTER_COUNT of them; valid until the core closes. */
    const uint64_t *marks;    /* FERRY_MARK_COUNT, likewise. */
};

/* Embed this in a struct of your own. Any callback may be NULL. They are called in this order, a
 * pool being followed by its slices from tail to head, and the history oldest first. */
struct ferry_visitor {
    void (*device)(struct ferry_visitor *visitor, const struct ferry_device_view *device);
    void (*job)(struct ferry_visitor *visitor, const struct ferry_job_view *job);
    void (*pool)(struct ferry_visitor *visitor, const struct ferry_pool_view *pool);
    void (*slice)(struct ferry_visitor *visitor, const struct ferry_slice_view *slice);
    void (*rank)(struct ferry_visitor *visitor, const struct ferry_rank_view *rank);
    void (*link)(struct ferry_visitor *visitor, const struct ferry_link_view *link);
    void (*channel)(struct ferry_visitor *visitor, const struct ferry_channel_view *channel);
    void (*history)(struct ferry_visitor *visitor, const struct ferry_history_event *event);
};

void ferry_core_visit(const struct ferry_core *core, struct ferry_visitor *visitor);

/* Valid until the core closes. */
const struct ferry_counts *ferry_core_counts(const struct ferry_core *core);

/* How many ranks of the job with that key are attached. */
uint32_t ferry_core_job_ranks(const struct ferry_core *core, uint64_t job_key);

const char *ferry_history_words(enum ferry_history_kind kind);

#endif
