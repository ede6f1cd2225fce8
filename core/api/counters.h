/* Counters measure the work that a core does; their names are part of ferry's output and stay.
 * Marks count its rare paths, so that a campaign can show which it reached. */
#ifndef FERRY_CORE_API_COUNTERS_H
#define FERRY_CORE_API_COUNTERS_H

#include <stdint.h>

#include "ferry.h"

enum {
    FERRY_RESOURCE_COUNT = FERRY_RESOURCE_CONNECTIONS + 1
};

#define FERRY_COUNTERS(X)      \
    X(atomics)                 \
    X(bad_commands)            \
    X(bus_fences)              \
    X(bus_transfers)           \
    X(bytes_delivered)         \
    X(channels_failed)         \
    X(channels_opened)         \
    X(completions)             \
    X(credit_waits)            \
    X(datagrams_malformed)     \
    X(datagrams_received)      \
    X(datagrams_resent)        \
    X(datagrams_sent)          \
    X(datagrams_stale)         \
    X(datagrams_wrong_key)     \
    X(datagrams_wrong_version) \
    X(direct_writes)           \
    X(entries_sent)            \
    X(fabric_reads)            \
    X(fences)                  \
    X(flushes)                 \
    X(hard_credit_requests)    \
    X(inline_segments)         \
    X(link_restarts)           \
    X(links_failed)            \
    X(links_opened)            \
    X(lone_tails)              \
    X(messages_received)       \
    X(messages_sent)           \
    X(messages_unexpected)     \
    X(operations)              \
    X(out_of_order_releases)   \
    X(packet_waits)            \
    X(piggybacked_grants)      \
    X(pool_waits)              \
    X(pool_wraps)              \
    X(protocol_errors)         \
    X(pure_grants)             \
    X(reads_paused)            \
    X(segments)                \
    X(segments_abandoned)      \
    X(short_of_connections)    \
    X(short_of_device)         \
    X(short_of_memory)         \
    X(short_of_receives)       \
    X(slices_taken)            \
    X(soft_credit_requests)    \
    X(stall_timeouts)          \
    X(work_requests)

#define FERRY_MARKS(X)             \
    X(bad_command)                 \
    X(bad_entry)                   \
    X(bad_immediate)               \
    X(budget_wait)                 \
    X(channel_refused)             \
    X(chunk_duplicate)             \
    X(chunks_resent)               \
    X(completed_eagerly)           \
    X(connect_moved)               \
    X(data_overtook_handshake)     \
    X(datagram_for_no_channel)     \
    X(datagram_malformed)          \
    X(datagram_wrong_key)          \
    X(datagram_wrong_version)      \
    X(deregistered_in_use)         \
    X(deregistered_under_dma)      \
    X(device_lost)                 \
    X(dma_refused)                 \
    X(entries_voided)              \
    X(entry_discarded)             \
    X(fabric_refused_access)       \
    X(farewell_unanswered)         \
    X(handshake_duplicate)         \
    X(handshake_timed_out)         \
    X(job_over_share)              \
    X(keepalive)                   \
    X(link_replaced)               \
    X(link_restarted)              \
    X(link_shared)                 \
    X(message_parked)              \
    X(message_peer_forgotten)      \
    X(message_peer_gone)           \
    X(message_timed_out)           \
    X(offer_duplicate)             \
    X(operation_refused_by_peer)   \
    X(operation_refused_locally)   \
    X(out_of_credits)              \
    X(out_of_immediates)           \
    X(packet_kept)                 \
    X(packet_pool_grew)            \
    X(packets_exhausted)           \
    X(piggybacked_grant)           \
    X(pool_exactly_full)           \
    X(pool_line_formed)            \
    X(pool_pinned)                 \
    X(pool_wrapped)                \
    X(post_refused)                \
    X(probe_answered)              \
    X(pure_grant)                  \
    X(rank_lost_with_channels)     \
    X(rank_not_reading)            \
    X(rank_refused)                \
    X(read_limit_reached)          \
    X(read_resumed)                \
    X(ready_repeated)              \
    X(receive_refill_refused)      \
    X(receive_too_small)           \
    X(region_lost_in_flight)       \
    X(region_refused)              \
    X(request_rejected)            \
    X(request_withdrawn)           \
    X(same_bytes_wait)             \
    X(same_host_route)             \
    X(segment_cancelled)           \
    X(segments_rewound)            \
    X(send_queue_full)             \
    X(set_up_waits)                \
    X(slice_released_out_of_order) \
    X(stall_timed_out)             \
    X(store_shared)                \
    X(tail_before_completion)      \
    X(terms_lowered)               \
    X(unexpected_limit_reached)    \
    X(window_reduced)

enum ferry_counter {
#define X(name) FERRY_COUNTER_##name,
    FERRY_COUNTERS(X)
#undef X
    FERRY_COUNTER_COUNT
};

enum ferry_mark {
#define X(name) FERRY_MARK_##name,
    FERRY_MARKS(X)
#undef X
    FERRY_MARK_COUNT
};

struct ferry_counts {
    uint64_t counters[FERRY_COUNTER_COUNT];
    uint64_t marks[FERRY_MARK_COUNT];
};

/* `owner` has a pointer to them named `counts`. */
#define FERRY_COUNT(owner, name) ((owner)->counts->counters[FERRY_COUNTER_##name]++)
#define FERRY_ADD(owner, name, amount) ((owner)->counts->counters[FERRY_COUNTER_##name] += (amount))
#define FERRY_MARK(owner, name) ((owner)->counts->marks[FERRY_MARK_##name]++)

/* The counter of each enum ferry_resource. */
extern const enum ferry_counter ferry_shortage_counters[FERRY_RESOURCE_COUNT];

extern const char *const ferry_counter_names[FERRY_COUNTER_COUNT];
extern const char *const ferry_mark_names[FERRY_MARK_COUNT];

#endif
