/* The settings of one core. Peers may differ: each link settles on the smaller values, and
 * the core lowers queue depths to what its device has. */
#ifndef FERRY_CORE_API_CONFIG_H
#define FERRY_CORE_API_CONFIG_H

#include <stdbool.h>
#include <stdint.h>

enum {
    FERRY_SLICE_ALIGNMENT = 64, /* Also the smallest pool and segment. */
    FERRY_SEGMENT_SIZE_MAX = 8 << 20,
    FERRY_RING_ENTRIES_MIN = 2,
    FERRY_RING_ENTRIES_MAX = 4096,
    FERRY_INLINE_SIZE_MAX = 256,
    FERRY_CREDIT_WINDOW_MAX = 512,
    FERRY_QUEUE_DEPTH_MAX = 4096,
    FERRY_DEPTH_MAX = 1 << 20, /* Of every other count. */
};

#define FERRY_POOL_SIZE_MAX (UINT64_C(1) << 31)
#define FERRY_TIMEOUT_MIN_NS UINT64_C(1000000)
#define FERRY_TIMEOUT_MAX_NS (UINT64_C(86400) * 1000000000)

struct ferry_config {
    uint64_t pool_size;     /* Of each job's out pool and in pool; any number of bytes from 64. */
    uint32_t segment_size;  /* 64 to the pool's size. */
    uint32_t ring_entries;  /* Of each request ring and answer ring; any number from 2. */
    uint32_t max_reads;     /* RDMA reads pending on one link; from 1. */
    uint32_t inline_size;   /* Payloads up to this ride in commands and ring entries; from 0. */
    uint32_t signal_every;  /* Most work requests per completion; from 1. */
    uint32_t credit_window; /* Immediates a ring may take without a grant. 0 turns them off. */
    /* With this share of the window left, ask for a grant on the next message (soft) or at once
     * (hard). 0 < hard < soft < 100. */
    uint32_t credit_soft_percent;
    uint32_t credit_hard_percent;
    bool same_host_shortcut;
    /* Report a write or send as soon as its source may be reused. Only a rank's own counts. */
    bool eager_completion;

    uint32_t queue_depth;      /* Operations, and receives, a rank may post on a connection. */
    uint32_t send_depth;       /* Work requests on one queue pair; from 2. */
    uint32_t send_budget;      /* Work requests on all queue pairs together; from 2. */
    uint32_t receive_depth;    /* Of the shared receive queue; from 2. */
    uint32_t datagram_depth;   /* Datagram receives kept posted, and sends in flight; from 1. */
    uint32_t packet_block;     /* Packet buffers added at a time; from 1. */
    uint32_t packet_limit;     /* Packet buffers in all; above datagram_depth. */
    uint32_t message_depth;    /* Message sends, and receives, a rank may post; 1 to 4096. */
    uint32_t unexpected_limit; /* Messages held for a rank before it asks; 0 to 4096. */
    uint32_t connection_limit; /* Connections, and message peers, of one rank; from 1. */
    uint32_t mtu;              /* 512, 1024, 2048 or 4096; 0 takes the port's. */

    /* Each from 1 ms to a day. */
    uint64_t stall_timeout_ns;   /* Fails a link whose proxy stopped answering; 0 is never. */
    uint64_t connect_timeout_ns; /* Deadline of a handshake, and of a message's silent peer. */
    uint64_t keepalive_ns;       /* How often an idle link checks that its peer exists. */

    uint64_t link_timeout_ns; /* These four go to the fabric as they are. */
    uint32_t link_retries;    /* 0 to 7. */
    uint64_t rnr_delay_ns;
    uint32_t rnr_retries; /* 0 to 7, which is without end. */

    uint64_t poll_interval_ns; /* How soon to look again at a fence or a refused post; from 1. */
    uint32_t history_depth;    /* Last events kept for diagnosis; 0 keeps none. */
    uint32_t first_sequence;   /* Where counters that wrap begin. */
};

extern const struct ferry_config ferry_config_default;

/* Returns NULL if the core can run with `config`, else a static sentence that says why not. */
const char *ferry_config_problem(const struct ferry_config *config);

#endif
