/* A read-only view of a core, for `ferry stat`, leak reports and explanations. Nothing here
 * allocates or changes the core, so it may be called from a signal handler or between any two
 * calls that the core makes to its fabric or bus. Views are valid only during the callback.
 *
 * A connection is two channels, one for each rank's operations. A channel has an initiator end and
 * a target end, each with a ring that its peer writes: requests go to the target, completions to
 * the initiator. */
#ifndef FERRY_CORE_VIEW_H
#define FERRY_CORE_VIEW_H

#include <stdbool.h>
#include <stdint.h>

#include "core/core.h"
#include "core/counters.h"

struct ferry_pool_view {
    uint32_t job; /* A number of this core's; job keys are secret. */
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
    uint64_t label; /* The rank's own name for itself: ferry_client_setup.label. */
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
    uint32_t head; /* Entries written and returned since the channel was made. */
    uint32_t tail;
};

struct ferry_channel_view {
    uint32_t id;
    uint32_t peer_id; /* The other end's id, on its own core. */
    uint32_t rank;
    uint32_t rank_handle; /* What the rank calls it in its commands; UINT32_MAX if nothing yet. */
    uint64_t label;
    uint64_t peer_label;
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
    uint32_t channel;
    uint32_t operation;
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
    const uint64_t *counters; /* FERRY_COUNTER_COUNT of them; valid until the core closes. */
    const uint64_t *marks;    /* FERRY_MARK_COUNT, likewise. */
};

/* Embed this in a struct of your own. Any callback may be NULL. They are called in this order, a
 * pool being followed by its slices from tail to head, and the history oldest first. */
struct ferry_visitor {
    void (*device)(struct ferry_visitor *visitor, const struct ferry_device_view *device);
    void (*pool)(struct ferry_visitor *visitor, const struct ferry_pool_view *pool);
    void (*slice)(struct ferry_visitor *visitor, const struct ferry_slice_view *slice);
    void (*rank)(struct ferry_visitor *visitor, const struct ferry_rank_view *rank);
    void (*channel)(struct ferry_visitor *visitor, const struct ferry_channel_view *channel);
    void (*history)(struct ferry_visitor *visitor, const struct ferry_history_event *event);
};

void ferry_core_visit(const struct ferry_core *core, struct ferry_visitor *visitor);

const char *ferry_history_words(enum ferry_history_kind kind);

#endif
