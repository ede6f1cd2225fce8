/* A link: what two cores share for one job. It carries entries in two pairs of rings, and RDMA
 * reads and writes, and knows nothing of what they mean.
 *
 * It never calls its owner. Whenever it has news, or room that was lacking, it joins its share's
 * `ready_links`, and the owner acts on its state:
 *
 *   OPEN     take a turn: consume entries, add work, send entries
 *   PAUSED   give up what the old queue pair was to move, and call ferry_link_resume
 *   ENDED    give up everything, and call ferry_link_release
 *
 * A link with an embedded end is *restartable*. Such a peer may not run for hours, so instead of
 * failing the link an end replaces its queue pair, which frees all memory that was exposed to it.
 * The same mends a queue pair that a stale key has broken. A second queue pair, which carries only
 * keepalives, tells a peer that is merely not running from one that is gone.
 *
 * A *local* link joins a proxy to itself: entries and tails are copied, with no device work. */
#ifndef FERRY_CORE_LINK_LINK_H
#define FERRY_CORE_LINK_LINK_H

#include "core/link/rings.h"
#include "core/link/state.h"

enum ferry_link_state {
    FERRY_LINK_CONNECTING, /* Waits for the peer's parameters. */
    FERRY_LINK_JOINING,    /* Has them, and waits for the queue pairs of both ends. */
    FERRY_LINK_OPEN,
    FERRY_LINK_DRAINING, /* To restart. */
    FERRY_LINK_PAUSED,
    FERRY_LINK_CLOSING, /* Has told the peer, and waits a little for its answer. */
    FERRY_LINK_FAILED,  /* Waits for its queue pairs to drain. */
    FERRY_LINK_ENDED,
    FERRY_LINK_RELEASED, /* Stays only to tell the peer. */
};

enum {
    FERRY_LINK_BATCH = 32
};

struct ferry_link_qp {
    struct ferry_link *link;
    struct ferry_qp *qp; /* NULL if there is none now. */
    struct ferry_hash_node node;
    bool connected;
    bool failing;
};

/* Counters of work requests, which go on across restarts. */
struct ferry_send_queue {
    uint32_t added;
    uint32_t done; /* These succeeded. */
    uint32_t reads_added;
    uint32_t reads_done;
    uint32_t unsignalled;
    uint32_t budget; /* Held: for these until they are over, and for a keepalive. */
    bool has_turn;   /* At the budget, for this turn of the link. */
    struct ferry_list budget_node;
    uint32_t batch_count; /* Gathered, and not yet taken by the device. */
    struct ferry_wr batch[FERRY_LINK_BATCH];
};

struct ferry_link {
    struct ferry_transport *transport;
    struct ferry_share *share;
    struct ferry_list ready_node;
    enum ferry_link_state state;
    bool local;
    bool active; /* The end with the lower address. It connects its queue pairs second. */
    bool restartable;
    bool peer_embedded;
    bool opened; /* Ever. */

    /* What was agreed, once it has opened. */
    struct ferry_rings rings[FERRY_SIDES];
    uint32_t segment_size;
    uint32_t inline_size;
    uint64_t peer_key;
    uint64_t peer_label;
    uint32_t generation; /* Grows with each restart. */

    /* The four rings and then the owner's payloads, registered as one. */
    uint8_t *buffers;
    uint8_t *payloads;
    struct ferry_memory *memory;

    /* The owner keeps these four. */
    uint32_t users;     /* While it has some, it does not give up connecting. */
    bool busy;          /* Something is under way that needs the peer. Set before a turn ends. */
    bool working;       /* Some of it waits for this core's own devices or pools. Likewise. */
    bool awaits_writes; /* It is to be woken when a write completes, as it is for a read. */

    /* Why it ends. */
    enum ferry_status status;
    enum ferry_resource resource;
    bool may_retry; /* A new link to that peer may well work. */
    bool closed_by_peer;
    bool broke;                             /* A queue pair did, */
    enum ferry_fabric_status fabric_status; /* and what the fabric said of that. */

    /* The rest is the link's own. */
    struct ferry_list node;
    struct ferry_hash_node peer_node;
    struct ferry_address peer;
    struct ferry_path *path;
    uint32_t number;
    uint32_t peer_number;
    struct ferry_params params;
    uint32_t reserved; /* Credits for which it has receives. */
    struct ferry_link_qp work;
    struct ferry_link_qp keepalive;

    struct ferry_sender sender;
    uint32_t datagrams_due;   /* A bit for each type. */
    struct ferry_timer timer; /* For the handshake, a silent peer, or the close. */
    uint32_t ticks;
    bool peer_ready;
    bool answered_stale;
    bool short_of_resources;
    bool sends_close;
    bool has_last_tails;
    uint32_t last_tails[FERRY_SIDES];

    struct ferry_timer keepalive_timer;
    struct ferry_timer probe_timer;
    struct ferry_list keepalive_node;
    uint32_t progress; /* Grows with each sign that the peer is working. */
    uint32_t progress_at_keepalive;
    uint32_t progress_at_probe;
    uint32_t progress_at_silence;
    uint32_t progress_at_restart;
    uint32_t futile_restarts;
    uint32_t entries_at_restart;
    uint32_t silence_doublings;
    uint64_t silent_ns;
    bool wants_keepalive;
    bool keepalive_out;
    uint32_t keepalive_end;

    struct ferry_send_queue queue;
    struct ferry_name peer_host; /* Once the peer has sent its parameters. */
};

static inline void ferry_link_wake(struct ferry_link *link)
{
    ferry_list_append(&link->share->ready_links, &link->ready_node);
    ferry_share_wake(link->share);
}

/* Wakes it in the next run, which comes within the poll interval. */
static inline void ferry_link_retry(struct ferry_link *link)
{
    ferry_list_append(&link->transport->refused_links, &link->ready_node);
    link->transport->refused = true;
}

static inline uint32_t ferry_link_reads_pending(const struct ferry_link *link)
{
    return link->queue.reads_added - link->queue.reads_done;
}

/* These two enclose every turn of an open link. The end sends the tails that are due. */
void ferry_link_begin_turn(struct ferry_link *link);
void ferry_link_end_turn(struct ferry_link *link);

/* Adds a read or a write with a local buffer, for the caller to give its remote place. It has
 * succeeded once `queue.done` reaches what `queue.added` is now. Returns NULL if there is no room;
 * the link is woken when there is. Any call may end or restart the link. */
struct ferry_wr *ferry_link_add(struct ferry_link *link, enum ferry_wr_opcode opcode,
                                uint8_t *buffer, uint32_t length,
                                const struct ferry_memory *memory);

/* Sends up to `count` staged entries, of which the last has `last_size` bytes. Returns how many;
 * with 0, the link will be woken. Their places are free again once they are returned and the work
 * added so far is done. */
uint32_t ferry_link_send_entries(struct ferry_link *link, enum ferry_side side, uint32_t count,
                                 uint32_t last_size);

#endif
