#include "core/api/config.h"

#include <stddef.h>

#include "core/api/fabric.h"

#define MILLISECOND UINT64_C(1000000)

const struct ferry_config ferry_config_default = {
    .pool_size = 8 << 20,
    .segment_size = 256 << 10,
    .ring_entries = 32,
    .max_reads = 16,
    .inline_size = 128,
    .signal_every = 16,
    .credit_window = 16,
    .credit_soft_percent = 50,
    .credit_hard_percent = 25,
    .same_host_shortcut = true,
    .queue_depth = 64,
    .send_depth = 63, /* soft-RoCE adds a slot and rounds up to a power of two. */
    .send_budget = 4096,
    .receive_depth = 16383, /* Likewise, and so does mlx5. */
    .datagram_depth = 128,
    .packet_block = 64,
    .packet_limit = 1024,
    .message_depth = 64,
    .unexpected_limit = 64,
    .connection_limit = 65536,
    .stall_timeout_ns = 10000 * MILLISECOND,
    .connect_timeout_ns = 10000 * MILLISECOND,
    .keepalive_ns = 1000 * MILLISECOND,
    .link_timeout_ns = 250 * MILLISECOND,
    .link_retries = 7,
    .rnr_delay_ns = MILLISECOND,
    .rnr_retries = FERRY_RETRY_FOREVER,
    .poll_interval_ns = 2000,
    .history_depth = 256,
};

struct rule {
    uint64_t value;
    uint64_t least;
    uint64_t most;
    const char *problem;
};

const char *ferry_config_problem(const struct ferry_config *config)
{
    const uint32_t mtu = config->mtu ? config->mtu : FERRY_DATAGRAM_SIZE_MAX;
    const struct rule rules[] = {
        {config->pool_size, FERRY_SLICE_ALIGNMENT, FERRY_POOL_SIZE_MAX,
         "pool_size must be from 64 bytes to 2 GiB"},
        {config->segment_size, FERRY_SLICE_ALIGNMENT, FERRY_SEGMENT_SIZE_MAX,
         "segment_size must be from 64 bytes to 8 MiB"},
        {config->segment_size, 0, config->pool_size, "segment_size is larger than pool_size"},
        {config->ring_entries, FERRY_RING_ENTRIES_MIN, FERRY_RING_ENTRIES_MAX,
         "ring_entries must be from 2 to 4096"},
        {config->max_reads, 1, FERRY_DEPTH_MAX, "max_reads must be from 1 to 1048576"},
        {config->inline_size, 0, FERRY_INLINE_SIZE_MAX, "inline_size must be at most 256"},
        {config->signal_every, 1, FERRY_DEPTH_MAX, "signal_every must be from 1 to 1048576"},
        {config->credit_window, 0, FERRY_CREDIT_WINDOW_MAX, "credit_window must be at most 512"},
        {config->credit_hard_percent, 1, 98, "credit_hard_percent must be from 1 to 98"},
        {config->credit_soft_percent, (uint64_t)config->credit_hard_percent + 1, 99,
         "credit_soft_percent must be above credit_hard_percent and below 100"},
        {config->queue_depth, 1, FERRY_QUEUE_DEPTH_MAX, "queue_depth must be from 1 to 4096"},
        {config->send_depth, 2, FERRY_DEPTH_MAX, "send_depth must be from 2 to 1048576"},
        {config->send_budget, 2, FERRY_DEPTH_MAX, "send_budget must be from 2 to 1048576"},
        {config->receive_depth, 2, FERRY_DEPTH_MAX, "receive_depth must be from 2 to 1048576"},
        {config->datagram_depth, 1, FERRY_DEPTH_MAX, "datagram_depth must be from 1 to 1048576"},
        {config->packet_block, 1, FERRY_DEPTH_MAX, "packet_block must be from 1 to 1048576"},
        {config->packet_limit, (uint64_t)config->datagram_depth + 1, FERRY_DEPTH_MAX,
         "packet_limit must be above datagram_depth and at most 1048576"},
        {config->message_depth, 1, FERRY_QUEUE_DEPTH_MAX, "message_depth must be from 1 to 4096"},
        {config->unexpected_limit, 0, FERRY_QUEUE_DEPTH_MAX,
         "unexpected_limit must be at most 4096"},
        {config->connection_limit, 1, FERRY_DEPTH_MAX,
         "connection_limit must be from 1 to 1048576"},
        {mtu & (mtu - 1) ? 0 : mtu, FERRY_DATAGRAM_SIZE_MIN, FERRY_DATAGRAM_SIZE_MAX,
         "mtu must be 0, 512, 1024, 2048 or 4096"},
        {config->stall_timeout_ns, config->stall_timeout_ns ? FERRY_TIMEOUT_MIN_NS : 0,
         FERRY_TIMEOUT_MAX_NS, "stall_timeout must be 0, or from 1 ms to a day"},
        {config->connect_timeout_ns, FERRY_TIMEOUT_MIN_NS, FERRY_TIMEOUT_MAX_NS,
         "connect_timeout must be from 1 ms to a day"},
        {config->keepalive_ns, FERRY_TIMEOUT_MIN_NS, FERRY_TIMEOUT_MAX_NS,
         "keepalive must be from 1 ms to a day"},
        {config->link_retries, 0, 7, "link_retries must be at most 7"},
        {config->rnr_retries, 0, 7, "rnr_retries must be at most 7"},
        {config->poll_interval_ns, 1, FERRY_TIMEOUT_MAX_NS,
         "poll_interval must be from 1 ns to a day"},
        {config->history_depth, 0, FERRY_DEPTH_MAX, "history_depth must be at most 1048576"},
    };

    for (size_t i = 0; i < sizeof(rules) / sizeof(rules[0]); i++) {
        if (rules[i].value < rules[i].least || rules[i].value > rules[i].most)
            return rules[i].problem;
    }
    return NULL;
}
