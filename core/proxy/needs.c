#include "core/api/needs.h"

#include "core/link/params.h"
#include "core/link/share.h"
#include "core/proxy/channel.h"

enum {
    /* Three hash tables hold a link, its path and its queue pairs, and may be a quarter full. */
    BUCKETS_PER_LINK = 4 * 4,
    FIRST_BUCKETS = 4 * 16,  /* Of those, and of the table of jobs. */
    DATAGRAMS_PER_LINK = 16, /* At once: a handshake, with repeats and the answers to the peer's. */
};

static void add_state(struct ferry_needs *needs, uint64_t count, size_t size)
{
    if (count && size)
        needs->allocates(needs, count, size, FERRY_ALLOCATE_STATE);
}

static void add_tables(struct ferry_needs *needs, uint64_t count, uint64_t entries)
{
    const uint32_t capacity =
        ferry_table_capacity((uint32_t)ferry_min64(entries, FERRY_HANDLES_MAX));

    add_state(needs, entries ? count : 0, capacity * sizeof(struct ferry_table_entry));
}

static void add_job(const struct ferry_core *core, struct ferry_needs *needs)
{
    const uint32_t slices = ferry_job_slice_count(core);

    add_state(needs, 1, sizeof(struct ferry_job));
    add_state(needs, 1, FIRST_BUCKETS * sizeof(struct ferry_hash_node *));
    add_state(needs, FERRY_POOL_SIDES, slices * sizeof(struct ferry_slice));
    add_state(needs, FERRY_POOL_SIDES, slices * sizeof(struct ferry_link *));
    needs->allocates(needs, FERRY_POOL_SIDES, ferry_job_pool_bytes(core), FERRY_ALLOCATE_POOL);
}

/* One end of each connection of each rank. A greeting lasts only until its channel is open. */
static void add_channels(const struct ferry_core *core, const struct ferry_job_shape *shape,
                         bool initiator, struct ferry_needs *needs)
{
    const uint64_t peers = shape->all_ranks - 1;
    const size_t record =
        initiator ? ferry_operation_size(core->config.inline_size) : sizeof(struct ferry_receive);

    add_state(needs, shape->ranks * peers, ferry_channel_size(core, initiator));
    add_state(needs, shape->ranks * peers, sizeof(struct ferry_greeting));
    add_state(needs, shape->ranks * ferry_min64(peers, FERRY_STORE_QUEUES),
              (core->config.queue_depth - 1) * record);
    /* A rank's slots have two places for each connection. A target is first among the requests. */
    add_tables(needs, shape->ranks, initiator ? 2 * peers : peers);
}

/* Reserves them on a copy, until it is refused. */
static uint64_t count_links_that_fit(const struct ferry_core *core)
{
    struct ferry_transport transport = core->transport;
    struct ferry_share share = {.transport = &transport};
    uint64_t count = 0;

    transport.share_count = 1;
    while (ferry_share_reserve(&share, ferry_link_window_wanted(&core->config)))
        count++;
    return count;
}

/* For datagrams on their way out, beside the receives that are kept posted. */
static void add_packets(const struct ferry_core *core, struct ferry_needs *needs)
{
    const struct ferry_config *config = &core->config;
    const struct ferry_packets *packets = &core->transport.packets;
    const uint64_t sent = ferry_min64(DATAGRAMS_PER_LINK * needs->links, config->datagram_depth);
    const uint64_t wanted = ferry_min64(config->datagram_depth + sent, config->packet_limit);

    for (uint64_t total = packets->total; total < wanted; total += config->packet_block) {
        add_state(needs, 1, config->packet_block * sizeof(struct ferry_packet));
        needs->allocates(needs, 1, (size_t)config->packet_block * packets->buffer_size,
                         FERRY_ALLOCATE_BUFFERS);
    }
}

static void add_links(const struct ferry_core *core, const struct ferry_job_shape *shape,
                      struct ferry_needs *needs)
{
    /* A link to itself is local, or else has both its ends here. */
    const uint32_t own = shape->ranks < 2 ? 0 : core->config.same_host_shortcut ? 1 : 2;
    const uint64_t links = shape->near ? shape->all_ranks : shape->proxies - 1 + own;

    needs->links = links - (!shape->near && own == 1);
    needs->links_max = count_links_that_fit(core);
    /* A link to a core inside a rank has a second one, at both ends. */
    needs->queue_pairs = needs->links * (shape->near ? 2 : 1);
    needs->rank_queue_pairs = shape->near ? shape->ranks * (2 * (uint64_t)shape->proxies + 1) : 0;
    needs->send_depth = core->config.send_depth;
    add_state(needs, links, core->transport.link_size);
    add_state(needs, links, sizeof(struct ferry_path));
    add_state(needs, links, BUCKETS_PER_LINK * sizeof(struct ferry_hash_node *));
    add_packets(core, needs);
    needs->allocates(needs, links, ferry_link_buffers_size(&core->transport),
                     FERRY_ALLOCATE_BUFFERS);
    if (shape->near)
        add_tables(needs, links, shape->ranks);
    else
        add_tables(needs, FERRY_SIDES * links, (uint64_t)shape->ranks * shape->ranks);
}

void ferry_core_needs(const struct ferry_core *core, const struct ferry_job_shape *shape,
                      struct ferry_needs *needs)
{
    add_job(core, needs);
    add_state(needs, shape->ranks, sizeof(struct ferry_rank));
    add_tables(needs, 1, shape->ranks);
    add_channels(core, shape, true, needs);
    if (!shape->near)
        add_channels(core, shape, false, needs);
    add_links(core, shape, needs);
}
