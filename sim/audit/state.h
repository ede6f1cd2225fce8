/* The books on one core.
 *
 *   audit.c     opens them, and says when each part is checked
 *   fabric.c    work requests, datagrams and the device's objects
 *   links.c     rings, credits, turns and timers, from the immediates and entries that cross
 *   entries.c   whether what it consumes was called for by what it has sent
 *   bus.c       commands and reports, and the notices that go with them
 *   accounts.c  counters and history
 *   needs.c     what it says that a job will take
 *   view.c      the read-only view
 *   report.c    what they share */
#ifndef FERRY_SIM_AUDIT_STATE_H
#define FERRY_SIM_AUDIT_STATE_H

#include "core/api/needs.h"
#include "core/api/view.h"
#include "os/memory.h"
#include "sim/audit/audit.h"
#include "sim/audit/format.h"
#include "util/bytes.h"

/* Grows in the run's notes, and is never freed. */
#define AUDIT_ARRAY(type)  \
    struct {               \
        type *items;       \
        uint32_t count;    \
        uint32_t capacity; \
    }

/* A new, zeroed last item. */
#define AUDIT_PUSH(audit, array)                                                             \
    ((array).items = audit_grow(audit, (array).items, sizeof(*(array).items), (array).count, \
                                &(array).capacity),                                          \
     &(array).items[(array).count++])

struct audit_post {
    uint64_t time_ns;
    uint32_t segments_before; /* On its link, when it reached the core. */
    uint8_t op;
    bool fenced;
};

/* A channel end, as its rank knows it. */
struct audit_slot {
    uint32_t handle;
    bool initiator;
    bool opened;
    uint64_t greeting;
    struct audit_rings *rings; /* Once its CONNECT has left. */
    uint32_t finished;
    AUDIT_ARRAY(struct audit_post) posts;
};

/* A channel, as one pair of rings knows it. */
struct audit_channel {
    uint32_t handle;
    struct audit_slot *slot; /* Of an initiator in a proxy. */
    uint32_t first_operation;
    uint32_t next_operation;
    uint32_t last_seen; /* The count of segments after its latest entry. */
    bool open;
    bool under_way; /* That entry was not the last of its operation. */
};

/* One that has a source. */
struct audit_segment {
    uint32_t channel;
    uint32_t number; /* In its ring. */
    uint32_t length;
};

/* Entries count from 0 here. */
struct audit_rings {
    uint32_t sent;
    uint32_t acked;
    uint32_t arrived;
    uint32_t returned;
    uint32_t spent; /* Credits. */
    uint32_t owed;
    uint32_t request;
    uint32_t open_channels;
    uint32_t shared_since; /* The count of segments when the second opened. */
    AUDIT_ARRAY(struct audit_channel) channels;
    AUDIT_ARRAY(struct audit_segment) segments;
    AUDIT_ARRAY(struct audit_entry) said; /* What it has sent that bears on what may come. */
};

struct audit_offer {
    struct audit_params params;
    char host[64];
};

struct audit_work {
    uint64_t id;
    bool keepalive;
    bool read;
};

struct audit_qp {
    struct ferry_list node;
    const struct ferry_qp *qp;
    const struct ferry_domain *domain;
    struct audit_qp *work; /* Of one that carries keepalives. */
    const uint8_t *ring_memory;
    uint32_t link;
    uint32_t generation;
    bool has_own;
    bool has_peers;
    bool failed;
    bool closing;
    bool refused; /* The device has, so work may be older than what the books have seen since. */
    bool lost;    /* An immediate has come that the books cannot follow, */
    bool doomed;  /* and the core must not either. */
    struct audit_params own;
    struct audit_offer peers;
    struct ferry_qp_path path;

    /* As agreed. */
    uint32_t depth;
    uint32_t window;
    uint32_t inline_size;
    uint32_t segment_size;
    struct audit_rings rings[FERRY_SIDES];

    AUDIT_ARRAY(struct audit_work) works;
    uint32_t reads;
    uint32_t done;
    uint32_t unsignalled;
    uint32_t keepalive_count;
    uint32_t closes;
    uint64_t created_ns;
    uint64_t used_ns;      /* When anything last crossed. */
    uint64_t progress_ns;  /* When the peer last did something, or it began to be waited for. */
    uint64_t immediate_ns; /* When one last arrived. */
};

struct audit_memory {
    struct ferry_list node;
    const struct ferry_memory *memory;
    const uint8_t *start;
    bool for_packets;
    bool for_region;
};

struct audit_window {
    uint32_t handle;
    uint64_t offset;
    uint64_t length;
};

struct audit_dma {
    uint64_t offset;
    uint64_t fence; /* The last one before it. */
};

struct audit_rank {
    struct ferry_list node;
    const struct ferry_bus_endpoint *endpoint;
    struct audit_command hello;
    char job_name[64];
    struct audit_report welcome;
    bool greeted;
    bool welcomed;
    bool blocked;
    bool must_go; /* It has broken the protocol. */
    bool refused;
    bool came;
    bool left;
    uint64_t fence_issued;
    uint64_t fence_passed;
    bool unfenced;
    uint32_t failures_noticed; /* Of channels. */
    uint32_t failures_reported;
    uint32_t regions_refused; /* Noticed, and not yet reported to it. */
    bool messages_failed;
    AUDIT_ARRAY(uint32_t) regions;
    AUDIT_ARRAY(struct audit_window) windows; /* Until their regions are reported gone. */
    AUDIT_ARRAY(struct audit_dma) dmas;
    AUDIT_ARRAY(struct audit_slot *) slots;
    AUDIT_ARRAY(uint32_t) messages; /* Twice the handle, and 1 more for a receive. */
};

struct audit_peaks {
    uint32_t queue;
    uint32_t reads;
    uint32_t outstanding;
    uint32_t jobs;
    bool window_spent;
};

struct audit_waiter {
    uint32_t channel;
    bool inbound;
    uint32_t takes_before;
};

struct audit_take {
    uint32_t channel;
    uint32_t job;
    bool inbound;
};

struct sim_audit {
    struct ferry_fabric_ops fabric_ops;
    struct ferry_bus_ops bus_ops;
    struct ferry_observer observer;
    const struct ferry_fabric_ops *fabric;
    const struct ferry_bus_ops *bus; /* NULL inside a rank. */
    struct sim_actor *actor;
    struct sim_world *world;
    const struct ferry_config *config;
    struct ferry_fabric_limits limits;
    struct ferry_fabric_queues queues;
    uint32_t budget;
    uint32_t runs;
    uint32_t blocks_at_open;
    uint32_t next_look;
    bool single_buffers; /* No operation has a scatter list. */
    bool at_rest;
    bool closed;

    struct ferry_counts seen; /* What each must be, or at least be; accounts.c says which. */
    uint64_t notices[FERRY_NOTICE_KIND_COUNT];
    uint64_t posts;
    uint64_t bytes_posted;
    uint64_t message_commands[2]; /* Sends, receives. */
    uint64_t strangers;           /* Requests and offers with the key of no job. */
    uint64_t events;
    uint64_t closed_channels;
    uint64_t notifications;
    uint64_t entries_returned;
    bool restarted;
    uint32_t qps_made;
    bool refused;
    bool qp_failed;
    bool job_ended;

    struct ferry_list qps;
    struct ferry_list past_qps;
    struct ferry_list memories;
    struct ferry_list ranks;
    uint32_t domains;
    uint32_t routes;
    uint32_t outstanding;
    struct audit_peaks peaks;
    uint32_t gone_due; /* Answers to datagrams for a rank that is not here. */
    uint32_t gone_sent;
    uint32_t cancels_due; /* Answers to a GO for a rank that has no message to send. */
    uint32_t cancels_sent;
    uint32_t receives;
    uint32_t datagram_receives;
    uint32_t packet_count;
    uint32_t packet_blocks;
    AUDIT_ARRAY(const uint8_t *) packets; /* By id. */
    AUDIT_ARRAY(bool) datagrams;          /* Whether each took a packet. */
    uint32_t datagrams_done;
    uint32_t datagrams_heard; /* Before the latest poll, whose events the core takes in turn. */
    uint32_t packets_out;
    bool datagrams_filled; /* Their queue has been. */
    /* What the latest poll brought. */
    AUDIT_ARRAY(struct audit_offer) offers;
    AUDIT_ARRAY(struct audit_bytes) other_versions;
    uint32_t other_versions_told;

    struct ferry_needs needs;
    uint64_t heap_needed; /* With what it had at its start; 0 if the job has another shape. */

    uint64_t pool_news; /* Changes when the lines for the pools may have. */
    AUDIT_ARRAY(struct audit_waiter) waiters;
    AUDIT_ARRAY(struct audit_take) takes;
};

#define AUDIT_COUNT(audit, name, amount) ((audit)->seen.counters[FERRY_COUNTER_##name] += (amount))
#define AUDIT_MARK(audit, name, amount) ((audit)->seen.marks[FERRY_MARK_##name] += (amount))

static inline struct audit_qp *audit_qp_of(struct ferry_list *node)
{
    return FERRY_CONTAINER(node, struct audit_qp, node);
}

static inline struct audit_rank *audit_rank_of(struct ferry_list *node)
{
    return FERRY_CONTAINER(node, struct audit_rank, node);
}

static inline struct audit_slot *audit_slot_of(const struct audit_rank *rank, uint32_t handle)
{
    for (uint32_t i = 0; i < rank->slots.count; i++) {
        if (rank->slots.items[i]->handle == handle)
            return rank->slots.items[i];
    }
    return NULL;
}

/* Whether the books know the state of its rings. A restart begins in the middle. */
static inline bool audit_follows(const struct audit_qp *qp)
{
    return qp->depth && !qp->generation && !qp->failed && !qp->lost;
}

/* report.c */
void *audit_grow(struct sim_audit *audit, void *items, size_t item_size, uint32_t count,
                 uint32_t *capacity);
/* The sentence follows the actor's name. */
void audit_find(const struct sim_audit *audit, enum ferry_finding_kind kind, const char *checker,
                const char *format, ...) FERRY_PRINTF(4, 5) __attribute__((noreturn, cold));
/* A `misuse` unless the value is within these. */
void audit_expect(const struct sim_audit *audit, const char *checker, const char *what,
                  uint64_t value, uint64_t least, uint64_t most);
void audit_expect_text(const struct sim_audit *audit, const char *checker, const char *what,
                       const char *text, const char *wanted);
void audit_copy_name(char name[64], const struct audit_bytes *bytes);
uint64_t audit_hash(const struct audit_bytes *bytes);

static inline void audit_equal(const struct sim_audit *audit, const char *checker, const char *what,
                               uint64_t value, uint64_t wanted)
{
    if (value != wanted)
        audit_expect(audit, checker, what, value, wanted, wanted);
}

/* links.c */
/* Once it may have both ends' parameters. */
void audit_link_agree(struct sim_audit *audit, struct audit_qp *qp);
void audit_link_send(struct sim_audit *audit, struct audit_qp *qp, const struct ferry_wr *wr);
void audit_link_receive(struct sim_audit *audit, struct audit_qp *qp, uint32_t bits);
void audit_link_close(struct sim_audit *audit, struct audit_qp *qp, enum ferry_status status);
void audit_link_ran(const struct sim_audit *audit, const struct audit_qp *qp);
void audit_link_at_rest(const struct sim_audit *audit, const struct audit_qp *qp);

/* entries.c. `side` is that of this end's channels. */
void audit_entry_sent(struct sim_audit *audit, struct audit_rings *rings,
                      const struct audit_entry *entry);
void audit_entry_consumed(const struct sim_audit *audit, const struct audit_rings *rings,
                          uint32_t side, const struct audit_entry *entry);

/* fabric.c */
void audit_fabric_open(struct sim_audit *audit, struct ferry_fabric *fabric);

/* bus.c */
void audit_bus_open(struct sim_audit *audit, struct ferry_bus *bus);

/* accounts.c */
void audit_counters(const struct sim_audit *audit);
void audit_waits(const struct sim_audit *audit);
void audit_history(const struct sim_audit *audit);
void audit_pool_lines(struct sim_audit *audit);

/* needs.c */
/* Of a proxy that has just opened. */
void audit_ask_needs(struct sim_audit *audit);
void audit_needs_at_rest(const struct sim_audit *audit);

/* view.c */
void audit_view(const struct sim_audit *audit, bool at_rest);
uint32_t audit_open_initiators(const struct sim_audit *audit, uint32_t rank);

#endif
