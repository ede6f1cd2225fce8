#include "core/api/core.h"

#include <errno.h>

#include "core/link/handshake.h"
#include "core/link/share.h"
#include "core/link/transport.h"
#include "core/protocol/names.h"
#include "core/proxy/commands.h"
#include "core/proxy/message_queue.h"
#include "core/proxy/notice.h"
#include "core/proxy/region.h"
#include "core/proxy/reports.h"
#include "util/assert.h"

enum {
    EVENTS_PER_POLL = 64,
    PASSES_PER_RUN = 4,
    /* What one job gets in a pass, so that a large one does not keep a small one waiting. */
    RANKS_PER_PASS = 64,
    LINKS_PER_PASS = 64,
    CHANNELS_PER_PASS = 1024,
};

static void free_core(struct ferry_core *core)
{
    ferry_table_free(&core->ranks, core->allocator);
    ferry_release_array(core->allocator, core->history, core->history_mask + 1,
                        sizeof(*core->history));
    FERRY_DELETE(core->allocator, core);
}

int ferry_core_open(const struct ferry_core_setup *setup, struct ferry_core **opened)
{
    struct ferry_config config = *setup->config;

    if (ferry_config_problem(&config))
        return -EINVAL;
    if (!ferry_transport_fit(&config, &setup->fabric->limits))
        return -ENOSPC;

    struct ferry_core *core = FERRY_NEW(setup->allocator, struct ferry_core);

    if (!core)
        return -ENOMEM;
    core->config = config;
    core->ranks.first_generation = config.first_sequence;
    core->allocator = setup->allocator;
    core->bus = setup->bus;
    core->observer = setup->observer;
    core->counts = &core->own_counts;
    core->transport.host = ferry_name_of_text(setup->host);
    core->transport.config = &core->config;
    core->transport.allocator = setup->allocator;
    core->transport.fabric = setup->fabric;
    core->transport.counts = core->counts;
    core->transport.embedded = setup->bus->in_process;
    core->transport.link_size = ferry_mux_size(&config);
    core->transport.payload_size = ferry_mux_payload_size(&config);
    ferry_list_init(&core->new_ranks);
    ferry_list_init(&core->fencing_ranks);
    core->history_mask = ferry_power_of_two(config.history_depth) - 1;
    core->history =
        ferry_allocate_array(core->allocator, core->history_mask + 1, sizeof(*core->history));

    const int error =
        core->history ? ferry_transport_open(&core->transport, setup->epoch) : -ENOMEM;

    if (error)
        free_core(core);
    else
        *opened = core;
    return error;
}

static struct ferry_job *job_at(struct ferry_list *node)
{
    return ferry_job_of(FERRY_CONTAINER(node, struct ferry_share, node));
}

static void count_held(const struct ferry_core *core, struct ferry_leftovers *leftovers)
{
    *leftovers = (struct ferry_leftovers){.ranks = core->ranks.count};
    for (uint32_t i = 0; i < core->ranks.capacity; i++) {
        const struct ferry_rank *rank = core->ranks.entries[i].object;

        if (rank) {
            leftovers->regions += rank->regions.count;
            leftovers->channels += rank->slots.count;
        }
    }
    FERRY_LIST_EACH(node, &core->transport.shares) {
        const struct ferry_job_pool *pools = job_at(node)->pools;

        for (uint32_t side = 0; side < FERRY_POOL_SIDES; side++)
            leftovers->slices += pools[side].ring.taken - pools[side].ring.passed;
    }
}

void ferry_core_close(struct ferry_core *core, struct ferry_leftovers *leftovers)
{
    struct ferry_transport *transport = &core->transport;
    struct ferry_leftovers left;

    count_held(core, &left);
    for (uint32_t i = 0; i < core->ranks.capacity; i++) {
        if (core->ranks.entries[i].object)
            ferry_rank_hang_up(core->ranks.entries[i].object);
    }
    FERRY_LIST_EACH(job, &transport->shares) {
        FERRY_LIST_EACH(node, &job_at(job)->share.links)
            ferry_mux_abandon(FERRY_CONTAINER(node, struct ferry_link, node));
        FERRY_LIST_EACH(node, &job_at(job)->ready_channels) {
            struct ferry_channel *channel = FERRY_CONTAINER(node, struct ferry_channel, ready_node);

            if (!channel->rank)
                ferry_channel_destroy(channel);
        }
    }
    for (uint32_t i = 0; i < core->ranks.capacity; i++) {
        if (core->ranks.entries[i].object)
            ferry_rank_destroy(core->ranks.entries[i].object);
    }
    FERRY_LIST_EACH(job, &transport->shares)
        ferry_job_destroy(job_at(job));
    /* Only now: an idle link is no leak, and nor is a message that nobody asked for. */
    left.receives_reserved = transport->receives_reserved;
    left.work_requests = core->config.send_budget - transport->budget;
    left.packets = transport->packets.kept;
    if (leftovers)
        *leftovers = left;
    ferry_transport_close(transport);
    free_core(core);
}

void ferry_core_shut_down(struct ferry_core *core)
{
    core->shutting_down = true;
    for (uint32_t i = 0; i < core->ranks.capacity; i++) {
        if (core->ranks.entries[i].object)
            ferry_rank_break(core->ranks.entries[i].object);
    }
}

bool ferry_core_idle(const struct ferry_core *core)
{
    return !core->ranks.count && !core->transport.share_count;
}

uint64_t ferry_core_activity(const struct ferry_core *core)
{
    return core->activity;
}

void ferry_core_arm(struct ferry_core *core)
{
    core->transport.fabric->ops->arm(core->transport.fabric);
    core->bus->ops->arm(core->bus);
}

static void poll_bus(struct ferry_core *core)
{
    struct ferry_bus_event events[EVENTS_PER_POLL];
    const uint32_t count = core->bus->ops->poll(core->bus, events, EVENTS_PER_POLL);

    core->transport.more |= count == EVENTS_PER_POLL;
    core->activity += count;
    for (uint32_t i = 0; i < count; i++) {
        if (events[i].kind == FERRY_BUS_ACCEPTED)
            events[i].endpoint->owner = 0;
        else if (events[i].endpoint->owner)
            ferry_rank_bus_event(ferry_table_find(&core->ranks, events[i].endpoint->owner),
                                 events[i].kind);
    }
    /* Last, because refusing an endpoint frees it, and a later event may name it. */
    for (uint32_t i = 0; i < count; i++) {
        if (events[i].kind == FERRY_BUS_ACCEPTED)
            ferry_rank_accept(core, events[i].endpoint);
    }
}

/* Returns whether the packet was kept. */
static bool deliver_datagram(struct ferry_core *core, struct ferry_packet *packet, uint32_t length)
{
    struct ferry_transport *transport = &core->transport;
    const uint8_t *bytes = packet->bytes + transport->fabric->limits.datagram_header;
    struct ferry_datagram datagram;

    FERRY_COUNT(core, datagrams_received);
    switch (ferry_datagram_decode(bytes, length, &datagram)) {
    case FERRY_DECODED:
        break;
    case FERRY_MALFORMED:
        FERRY_COUNT(core, datagrams_malformed);
        FERRY_MARK(core, datagram_malformed);
        return false;
    case FERRY_OTHER_VERSION:
        FERRY_COUNT(core, datagrams_wrong_version);
        FERRY_MARK(core, datagram_wrong_version);
        ferry_notice_wrong_version(core, bytes, length);
        return false;
    }

    struct ferry_share *share = ferry_share_find(transport, datagram.job_key);
    struct ferry_rank *rank = datagram.to_core == ferry_address_core_id(&transport->address)
                                  ? ferry_table_find(&core->ranks, datagram.to_rank)
                                  : NULL;

    if (!share || (rank && rank->job != ferry_job_of(share))) {
        FERRY_COUNT(core, datagrams_wrong_key);
        FERRY_MARK(core, datagram_wrong_key);
        ferry_notice_wrong_key(core, &datagram, rank);
        return false;
    }
    if (datagram.type >= FERRY_DATAGRAM_OFFER)
        return ferry_message_queue_datagram(core, rank, &datagram, packet);
    ferry_link_datagram(share, &datagram, ferry_job_of(share)->ranks != 0);
    return false;
}

static void poll_fabric(struct ferry_core *core)
{
    struct ferry_transport *transport = &core->transport;
    struct ferry_fabric_event events[EVENTS_PER_POLL];
    const uint32_t count = transport->fabric->ops->poll(transport->fabric, events, EVENTS_PER_POLL);

    transport->more |= count == EVENTS_PER_POLL;
    core->activity += count;
    for (const struct ferry_fabric_event *event = events; event < events + count; event++) {
        if (event->kind != FERRY_FABRIC_DATAGRAM_RECEIVED) {
            ferry_transport_event(transport, event);
            continue;
        }

        struct ferry_packet *packet = ferry_packets_received(transport, event->id);

        if (event->status != FERRY_FABRIC_OK || !deliver_datagram(core, packet, event->length))
            ferry_packet_release(transport, packet);
    }
}

static void serve_fences(struct ferry_core *core)
{
    FERRY_LIST_EACH(node, &core->fencing_ranks)
        ferry_rank_serve_fences(FERRY_CONTAINER(node, struct ferry_rank, fencing_node));
}

/* Takes all of `ready` into `turns`, so that those woken meanwhile wait for the next pass. */
static void begin_turns(struct ferry_list *turns, struct ferry_list *ready)
{
    ferry_list_init(turns);
    ferry_list_splice(turns, ready);
}

/* Those that had no turn go back to the front. */
static void end_turns(struct ferry_list *turns, struct ferry_list *ready)
{
    ferry_list_splice(ready->next, turns);
}

static inline void serve_ranks(struct ferry_list *ready)
{
    struct ferry_list turns;
    struct ferry_list *node;

    if (ferry_list_empty(ready))
        return;
    begin_turns(&turns, ready);
    for (uint32_t i = 0; i < RANKS_PER_PASS && (node = ferry_list_pop(&turns)); i++)
        ferry_rank_serve(FERRY_CONTAINER(node, struct ferry_rank, ready_node));
    end_turns(&turns, ready);
}

/* An embedded core's one rank may be waiting for its links to be done with a region. */
static void wake_deregistering(struct ferry_core *core)
{
    struct ferry_rank *rank = core->ranks.capacity ? core->ranks.entries->object : NULL;

    if (rank && !ferry_list_empty(&rank->dying_regions))
        ferry_rank_wake(rank);
}

static void serve_job(struct ferry_job *job)
{
    struct ferry_core *core = job->core;
    struct ferry_share *share = &job->share;
    struct ferry_list turns;
    struct ferry_list *node;

    serve_ranks(&job->ready_ranks);
    ferry_transport_refill(&core->transport);
    begin_turns(&turns, &share->ready_links);
    if (core->transport.embedded && !ferry_list_empty(&turns))
        wake_deregistering(core);
    for (uint32_t i = 0; i < LINKS_PER_PASS && (node = ferry_list_pop(&turns)); i++)
        ferry_mux_serve(FERRY_CONTAINER(node, struct ferry_link, ready_node));
    end_turns(&turns, &share->ready_links);
    for (uint32_t i = 0; i < CHANNELS_PER_PASS && (node = ferry_list_pop(&job->ready_channels));
         i++)
        ferry_channel_serve(FERRY_CONTAINER(node, struct ferry_channel, ready_node));

    ferry_list_remove(&share->ready_node);
    if (!ferry_list_empty(&job->ready_ranks) || !ferry_list_empty(&share->ready_links) ||
        !ferry_list_empty(&job->ready_channels))
        ferry_share_wake(share);
    else if (!job->ranks && ferry_list_empty(&share->links))
        ferry_job_destroy(job);
}

static void pass(struct ferry_core *core)
{
    struct ferry_list turns;
    struct ferry_list *node;

    serve_ranks(&core->new_ranks);
    begin_turns(&turns, &core->transport.ready_shares);
    while ((node = ferry_list_pop(&turns)))
        serve_job(ferry_job_of(FERRY_CONTAINER(node, struct ferry_share, ready_node)));
    serve_fences(core);
}

static bool any_ready(const struct ferry_core *core)
{
    return !ferry_list_empty(&core->transport.ready_shares) || !ferry_list_empty(&core->new_ranks);
}

/* Returns when to run again. */
static uint64_t serve_ready(struct ferry_core *core)
{
    struct ferry_transport *transport = &core->transport;

    for (uint32_t i = 0; i < PASSES_PER_RUN && any_ready(core); i++)
        pass(core);

    const uint64_t deadline_ns = ferry_transport_end_run(transport);

    if (any_ready(core))
        return transport->now_ns;
    /* A fence raises no event. */
    if (!ferry_list_empty(&core->fencing_ranks))
        return ferry_min64(deadline_ns, transport->now_ns + core->config.poll_interval_ns);
    return deadline_ns;
}

uint64_t ferry_core_run(struct ferry_core *core, uint64_t now_ns)
{
    ferry_transport_begin_run(&core->transport, now_ns);
    poll_bus(core);
    poll_fabric(core);
    serve_fences(core);
    ferry_transport_tick(&core->transport);
    return serve_ready(core);
}

uint64_t ferry_core_take_commands(struct ferry_core *core, uint64_t now_ns)
{
    FERRY_ASSERT(now_ns >= core->transport.now_ns);
    core->transport.now_ns = now_ns;
    poll_bus(core);
    return serve_ready(core);
}

uint64_t ferry_core_take_post(struct ferry_core *core, const struct ferry_bus_endpoint *endpoint,
                              const struct ferry_command *post)
{
    struct ferry_rank *rank = ferry_table_find(&core->ranks, endpoint->owner);

    if (rank && !rank->broken)
        ferry_rank_obey(rank, post);
    return serve_ready(core);
}
