/* The state of a core's use of its fabric: what all jobs have in common, and each job's share. */
#ifndef FERRY_CORE_LINK_STATE_H
#define FERRY_CORE_LINK_STATE_H

#include "core/api/config.h"
#include "core/api/counters.h"
#include "core/link/packets.h"
#include "core/protocol/text.h"
#include "util/timer.h"

struct ferry_transport {
    /* Its owner sets these before it opens the transport, and lends them until it is closed. */
    const struct ferry_config *config; /* Within the device's limits. */
    struct ferry_allocator *allocator;
    struct ferry_fabric *fabric;
    struct ferry_counts *counts;
    bool embedded;       /* It runs inside a rank, and so only when that rank calls it. */
    size_t link_size;    /* Bytes for each link: a struct ferry_link, and then the owner's. */
    size_t payload_size; /* Registered bytes that the owner wants with each link. */
    struct ferry_name host;

    struct ferry_address address; /* With a rank handle of 0. */
    uint64_t now_ns;
    bool more;    /* This run left work that needs no event. */
    bool refused; /* A device said "try again shortly". */
    bool device_lost;

    struct ferry_list shares;
    uint32_t share_count;
    struct ferry_hash shares_by_key;
    struct ferry_list ready_shares;
    struct ferry_list refused_links;
    struct ferry_hash links_by_peer;
    struct ferry_hash links_by_qp;
    uint32_t last_number; /* Of a link or a token. */

    uint32_t budget;               /* Work requests that the completion queue still has room for. */
    struct ferry_list budget_line; /* Of shares. */
    struct ferry_list keepalive_line; /* Of links. */
    bool keepalive_had_turn;
    uint32_t receives_posted;
    uint32_t receives_reserved;

    struct ferry_timer_queue retry_timers;
    struct ferry_timer_queue keepalive_timers;
    struct ferry_timer_queue probe_timers;
    uint32_t timeout_ticks; /* Of the retry queue, in one connect_timeout. */

    struct ferry_packets packets;
};

/* One job's part of the transport. Its links reach only memory of its domain. */
struct ferry_share {
    struct ferry_transport *transport;
    struct ferry_domain *domain;
    struct ferry_hash_node key_node;
    struct ferry_list node;
    uint64_t label; /* The owner's name for it, which peers show in their view. */

    struct ferry_list links;
    struct ferry_list ready_node;
    struct ferry_list ready_links;
    struct ferry_list budget_node;
    struct ferry_list budget_line; /* Of links. */
    struct ferry_list sending_node;
    struct ferry_list senders;

    uint32_t work_requests;
    uint32_t receives;
    uint32_t packets;
};

static inline void ferry_share_wake(struct ferry_share *share)
{
    ferry_list_append(&share->transport->ready_shares, &share->ready_node);
}

/* Whether a job that holds `held` of something may take more, with `left` of `total` free. An
 * eighth is set aside for a job that has yet to come, and each is sure of an equal part of the
 * rest. Beyond that it may borrow while half is idle. */
static inline bool ferry_share_may_take(const struct ferry_share *share, uint32_t held,
                                        uint32_t left, uint32_t total)
{
    return left > total / 2 || !held ||
           (uint64_t)held * share->transport->share_count < total - total / 8;
}

/* While receives are owed to the shared queue, nothing may invite a peer to use one. */
static inline bool ferry_receives_owed(const struct ferry_transport *transport)
{
    return transport->receives_posted < transport->receives_reserved;
}

/* Grows with each call, wraps, and is never 0. */
static inline uint32_t ferry_transport_number(struct ferry_transport *transport)
{
    transport->last_number += transport->last_number == UINT32_MAX ? 2 : 1;
    return transport->last_number;
}

static inline void ferry_count_shortage(struct ferry_transport *transport,
                                        enum ferry_resource resource)
{
    transport->counts->counters[ferry_shortage_counters[resource]]++;
}

#endif
