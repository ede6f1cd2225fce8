#include "core/core.h"

#include <errno.h>

#include "core/assert.h"
#include "core/channel.h"
#include "core/handshake.h"
#include "core/mailbox.h"
#include "core/operations.h"
#include "core/state.h"

enum {
    EVENTS_PER_POLL = 64,
    PASSES_PER_RUN = 4,
    WATCHES_PER_STALL = 4,
    PROBES_PER_STALL = 64,
};

/* Lowers the depths to the device's, and then until all their completions fit its one queue. */
static bool fit_device(struct ferry_config *config, const struct ferry_fabric_limits *limits)
{
    config->send_depth = ferry_min32(config->send_depth, limits->send_depth);
    config->receive_depth = ferry_min32(config->receive_depth, limits->receives);
    config->datagram_depth = ferry_min32(config->datagram_depth, limits->datagram_depth);
    config->segment_size = ferry_min32(config->segment_size, limits->transfer_size);
    config->mtu = config->mtu ? ferry_min32(config->mtu, limits->mtu) : limits->mtu;
    while (config->send_budget + config->receive_depth + 2 * config->datagram_depth >
           limits->completions) {
        uint32_t *largest = config->receive_depth > config->send_budget ? &config->receive_depth
                                                                        : &config->send_budget;

        if (2 * config->datagram_depth > *largest)
            largest = &config->datagram_depth;
        *largest /= 2;
    }
    return config->send_budget && config->receive_depth >= 2 && config->datagram_depth &&
           limits->datagram_size >= FERRY_DATAGRAM_SIZE_MIN;
}

static void init_queues(struct ferry_core *core)
{
    const struct ferry_config *config = &core->config;

    ferry_list_init(&core->jobs);
    ferry_list_init(&core->ready_ranks);
    ferry_list_init(&core->fencing_ranks);
    ferry_list_init(&core->ready_channels);
    ferry_list_init(&core->refused_channels);
    ferry_list_init(&core->budget_line);
    ferry_list_init(&core->retry_timers.timers);
    ferry_list_init(&core->watch_timers.timers);
    ferry_list_init(&core->probe_timers.timers);
    core->retry_timers.interval_ns = config->connect_timeout_ns / FERRY_RETRY_TICKS;
    core->probe_timers.interval_ns = config->stall_timeout_ns / PROBES_PER_STALL;
    core->watch_timers.interval_ns =
        config->stall_timeout_ns
            ? ferry_min64(config->keepalive_ns, config->stall_timeout_ns / WATCHES_PER_STALL)
            : config->keepalive_ns;
}

static void free_core(struct ferry_core *core)
{
    ferry_packets_close(core);
    ferry_table_free(&core->ranks, core->allocator);
    ferry_table_free(&core->channels, core->allocator);
    ferry_hash_free(&core->jobs_by_key, core->allocator);
    ferry_hash_free(&core->channels_by_qp, core->allocator);
    ferry_hash_free(&core->targets_by_nonce, core->allocator);
    ferry_release_array(core->allocator, core->history, core->history_mask + 1,
                        sizeof(*core->history));
    FERRY_DELETE(core->allocator, core);
}

int ferry_core_open(const struct ferry_core_setup *setup, struct ferry_core **opened)
{
    struct ferry_config config = *setup->config;
    struct ferry_fabric *fabric = setup->fabric;

    if (ferry_config_problem(&config))
        return -EINVAL;
    if (!fit_device(&config, &fabric->limits))
        return -ENOSPC;

    struct ferry_core *core = FERRY_NEW(setup->allocator, struct ferry_core);
    const struct ferry_fabric_queues queues = {
        .completions = config.send_budget + config.receive_depth + 2 * config.datagram_depth,
        .receives = config.receive_depth,
        .datagram_depth = config.datagram_depth,
    };

    if (!core)
        return -ENOMEM;
    core->config = config;
    core->allocator = setup->allocator;
    core->fabric = fabric;
    core->bus = setup->bus;
    core->epoch = setup->epoch;
    core->next_nonce = config.first_sequence;
    core->budget = config.send_budget;
    init_queues(core);
    core->history_mask = ferry_power_of_two(config.history_depth) - 1;
    core->history =
        ferry_allocate_array(core->allocator, core->history_mask + 1, sizeof(*core->history));

    int error = core->history ? fabric->ops->start(fabric, &queues, &core->address) : -ENOMEM;

    if (error) {
        free_core(core);
        return error;
    }
    error = ferry_packets_open(core);
    if (error) {
        ferry_core_close(core, NULL);
        return error;
    }
    *opened = core;
    return 0;
}

static void count_leftovers(const struct ferry_core *core, struct ferry_leftovers *leftovers)
{
    *leftovers = (struct ferry_leftovers){
        .ranks = core->ranks.count,
        .receives_reserved = core->receives_reserved,
        .work_requests = core->config.send_budget - core->budget,

    };
    for (uint32_t i = 0; i < core->ranks.capacity; i++) {
        const struct ferry_rank *rank = core->ranks.entries[i].object;

        if (rank) {
            leftovers->regions += rank->regions.count;
            leftovers->channels += rank->open_channels;
        }
    }
    FERRY_LIST_EACH(node, &core->jobs) {
        const struct ferry_job *job = FERRY_CONTAINER(node, struct ferry_job, node);

        for (uint32_t side = 0; side < FERRY_POOL_SIDES; side++)
            leftovers->slices += job->pools[side].ring.taken - job->pools[side].ring.passed;
    }
}

void ferry_core_close(struct ferry_core *core, struct ferry_leftovers *leftovers)
{
    if (leftovers)
        count_leftovers(core, leftovers);
    for (uint32_t i = 0; i < core->ranks.capacity; i++) {
        if (core->ranks.entries[i].object)
            ferry_rank_destroy(core->ranks.entries[i].object);
    }
    /* Only now: a message that nobody asked for is not a leak. */
    if (leftovers)
        leftovers->packets = core->packets.kept;
    core->fabric->ops->stop(core->fabric);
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
    return core->ranks.count == 0;
}

uint64_t ferry_core_activity(const struct ferry_core *core)
{
    return core->activity;
}

void ferry_core_arm(struct ferry_core *core)
{
    core->fabric->ops->arm(core->fabric);
    core->bus->ops->arm(core->bus);
}

static void poll_bus(struct ferry_core *core)
{
    struct ferry_bus_event events[EVENTS_PER_POLL];
    const uint32_t count = core->bus->ops->poll(core->bus, events, EVENTS_PER_POLL);

    core->more |= count == EVENTS_PER_POLL;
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
    struct ferry_datagram datagram;

    FERRY_COUNT(core, datagrams_received);
    switch (ferry_datagram_decode(packet->bytes + core->fabric->limits.datagram_header, length,
                                  &datagram)) {
    case FERRY_DECODED:
        break;
    case FERRY_MALFORMED:
        FERRY_COUNT(core, datagrams_malformed);
        FERRY_MARK(core, datagram_malformed);
        return false;
    case FERRY_OTHER_VERSION:
        FERRY_COUNT(core, datagrams_wrong_version);
        FERRY_MARK(core, datagram_wrong_version);
        return false;
    }

    const struct ferry_job *job = ferry_job_find(core, datagram.job_key);
    struct ferry_rank *rank =
        datagram.to_epoch == core->epoch ? ferry_table_find(&core->ranks, datagram.to_rank) : NULL;

    if (!job || (rank && rank->job != job)) {
        FERRY_COUNT(core, datagrams_wrong_key);
        FERRY_MARK(core, datagram_wrong_key);
        return false;
    }
    if (datagram.type >= FERRY_DATAGRAM_OFFER)
        return ferry_mailbox_datagram(core, rank, &datagram, packet);
    ferry_handshake_datagram(core, rank, &datagram);
    return false;
}

static void lose_device(struct ferry_core *core)
{
    FERRY_MARK(core, device_lost);
    core->device_lost = true;
    for (uint32_t i = 0; i < core->channels.capacity; i++) {
        if (core->channels.entries[i].object)
            ferry_channel_fail(core->channels.entries[i].object, FERRY_LINK_LOST);
    }
}

static void handle_fabric_event(struct ferry_core *core, const struct ferry_fabric_event *event)
{
    struct ferry_packet *packet;

    switch (event->kind) {
    case FERRY_FABRIC_DATAGRAM_SENT:
        ferry_packets_sent(core);
        break;
    case FERRY_FABRIC_DATAGRAM_RECEIVED:
        packet = ferry_packets_received(core, event->id);
        if (event->status != FERRY_FABRIC_OK || !deliver_datagram(core, packet, event->length))
            ferry_packet_release(core, packet);
        break;
    case FERRY_FABRIC_DEVICE_LOST:
        lose_device(core);
        break;
    default:
        core->receives_posted -= event->kind == FERRY_FABRIC_IMMEDIATE;
        ferry_link_event(core, event);
    }
}

static void poll_fabric(struct ferry_core *core)
{
    struct ferry_fabric_event events[EVENTS_PER_POLL];
    const uint32_t count = core->fabric->ops->poll(core->fabric, events, EVENTS_PER_POLL);

    core->more |= count == EVENTS_PER_POLL;
    core->activity += count;
    for (uint32_t i = 0; i < count; i++)
        handle_fabric_event(core, &events[i]);
}

static void expire(struct ferry_timer_queue *queue, uint64_t now_ns)
{
    while (ferry_timer_next(queue) <= now_ns) {
        struct ferry_timer *timer =
            FERRY_CONTAINER(ferry_list_pop(&queue->timers), struct ferry_timer, node);

        timer->expire(timer);
    }
}

static void refill_receives(struct ferry_core *core)
{
    if (!ferry_receives_owed(core) || core->device_lost)
        return;

    const int taken = core->fabric->ops->post_receives(core->fabric, core->receives_reserved -
                                                                         core->receives_posted);

    core->receives_posted += taken > 0 ? (uint32_t)taken : 0;
    if (ferry_receives_owed(core)) {
        FERRY_MARK(core, receive_refill_refused);
        core->refused = true;
    }
}

static void serve_fences(struct ferry_core *core)
{
    FERRY_LIST_EACH(node, &core->fencing_ranks)
        ferry_rank_serve_fences(FERRY_CONTAINER(node, struct ferry_rank, fencing_node));
}

/* One turn for each rank and channel that is ready; those woken meanwhile wait for the next pass.
 */
static void pass(struct ferry_core *core)
{
    struct ferry_list turns;
    struct ferry_list *node;

    ferry_list_init(&turns);
    ferry_list_splice(&turns, &core->ready_ranks);
    while ((node = ferry_list_pop(&turns)))
        ferry_rank_serve(FERRY_CONTAINER(node, struct ferry_rank, ready_node));
    refill_receives(core);
    ferry_list_splice(&turns, &core->ready_channels);
    while ((node = ferry_list_pop(&turns)))
        ferry_channel_serve(FERRY_CONTAINER(node, struct ferry_channel, ready_node));
    serve_fences(core);
}

static bool any_ready(const struct ferry_core *core)
{
    return !ferry_list_empty(&core->ready_channels) || !ferry_list_empty(&core->ready_ranks);
}

/* Returns when to run again. */
static uint64_t serve_ready(struct ferry_core *core, uint64_t now_ns)
{
    for (uint32_t i = 0; i < PASSES_PER_RUN && any_ready(core); i++)
        pass(core);
    ferry_packets_serve(core);

    if (core->more || any_ready(core))
        return now_ns;

    const uint64_t timer_ns = ferry_min64(
        ferry_timer_next(&core->retry_timers),
        ferry_min64(ferry_timer_next(&core->watch_timers), ferry_timer_next(&core->probe_timers)));

    /* A fence raises no event, and nor does a device that has room again. */
    if (core->refused || !ferry_list_empty(&core->fencing_ranks))
        return ferry_min64(timer_ns, now_ns + core->config.poll_interval_ns);
    return timer_ns;
}

uint64_t ferry_core_run(struct ferry_core *core, uint64_t now_ns)
{
    FERRY_ASSERT(now_ns >= core->now_ns);
    core->now_ns = now_ns;
    core->more = false;
    core->refused = false;
    ferry_list_splice(&core->ready_channels, &core->refused_channels);
    poll_bus(core);
    poll_fabric(core);
    serve_fences(core);
    expire(&core->retry_timers, now_ns);
    expire(&core->watch_timers, now_ns);
    expire(&core->probe_timers, now_ns);
    refill_receives(core);
    return serve_ready(core, now_ns);
}

uint64_t ferry_core_take_commands(struct ferry_core *core, uint64_t now_ns)
{
    FERRY_ASSERT(now_ns >= core->now_ns);
    core->now_ns = now_ns;
    poll_bus(core);
    return serve_ready(core, now_ns);
}

uint64_t ferry_core_take_post(struct ferry_core *core, const struct ferry_bus_endpoint *endpoint,
                              const struct ferry_command *post)
{
    struct ferry_rank *rank = ferry_table_find(&core->ranks, endpoint->owner);

    if (rank && !rank->broken && !ferry_operations_post(rank, post))
        ferry_rank_break(rank);
    return serve_ready(core, core->now_ns);
}
