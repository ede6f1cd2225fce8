#include "core/channel.h"

#include <errno.h>

#include "core/handshake.h"
#include "core/names.h"

struct ferry_channel *ferry_channel_create(struct ferry_rank *rank,
                                           const struct ferry_address *peer, bool initiator)
{
    struct ferry_core *core = rank->core;
    struct ferry_channel *channel = rank->open_channels < 2 * core->config.connection_limit
                                        ? FERRY_NEW(core->allocator, struct ferry_channel)
                                        : NULL;

    if (!channel)
        return NULL;
    channel->path = ferry_path_hold(core, peer);
    channel->id = channel->path ? ferry_table_add(&core->channels, core->allocator, channel) : 0;
    if (!channel->id) {
        ferry_path_release(core, channel->path);
        FERRY_DELETE(core->allocator, channel);
        return NULL;
    }
    channel->core = core;
    channel->rank = rank;
    channel->job = rank->job;
    channel->initiator = initiator;
    channel->state = initiator ? FERRY_CHANNEL_CONNECTING : FERRY_CHANNEL_REQUESTED;
    channel->peer = *peer;
    channel->peer_hash = ferry_address_hash(peer);
    ferry_list_append(&rank->channels, &channel->rank_node);
    rank->open_channels++;
    return channel;
}

/* Returns the next `size` bytes of the tables. Before they are allocated it only adds sizes up. */
static void *carve(struct ferry_channel *channel, size_t *used, size_t size)
{
    uint8_t *part = channel->tables ? channel->tables + *used : NULL;

    *used += size;
    return part;
}

static size_t lay_out_tables(struct ferry_channel *channel, uint32_t slots)
{
    const uint32_t batch = ferry_min32(channel->core->config.send_depth, FERRY_LINK_BATCH);
    const uint32_t receives = channel->initiator ? 0 : channel->in.receive_mask + 1;
    size_t used = 0;

    channel->link.batch = carve(channel, &used, batch * sizeof(struct ferry_wr));
    channel->operations.queue =
        carve(channel, &used, (channel->operations.mask + 1) * sizeof(struct ferry_operation));
    channel->out.segments = carve(channel, &used, slots * sizeof(struct ferry_segment));
    channel->in.arrivals = carve(channel, &used, slots * sizeof(struct ferry_arrival));
    channel->in.receives = carve(channel, &used, receives * sizeof(struct ferry_receive));
    return used;
}

static void start_counters(struct ferry_channel *channel)
{
    struct ferry_operations *operations = &channel->operations;
    struct ferry_outbound *out = &channel->out;
    struct ferry_inbound *in = &channel->in;
    const uint32_t first = channel->first_sequence;

    operations->posted = operations->started = operations->completed = operations->finished = first;
    operations->reported_completed = operations->reported_finished = first;
    out->staged = out->issued = out->retired = out->entries_staged = first;
    in->fetched = in->delivered = in->settled = first;
    in->receives_posted = in->receives_advertised = first;
    in->receives_matched = in->receives_reported = first;
}

bool ferry_channel_equip(struct ferry_channel *channel)
{
    struct ferry_core *core = channel->core;
    struct ferry_fabric *fabric = core->fabric;
    struct ferry_link *link = &channel->link;
    struct ferry_terms *terms = &channel->terms;
    const uint32_t slots = ferry_power_of_two(terms->ring_entries);
    const size_t ring_size = (size_t)slots * ferry_entry_size(terms->inline_size);

    start_counters(channel);
    channel->operations.depth =
        channel->initiator ? channel->rank->queue_depth : terms->ring_entries;
    channel->operations.mask = ferry_power_of_two(channel->operations.depth) - 1;
    channel->in.receive_mask = ferry_power_of_two(channel->rank->queue_depth) - 1;
    channel->tables_size = lay_out_tables(channel, slots);
    channel->tables = ferry_allocate_array(core->allocator, channel->tables_size, 1);
    lay_out_tables(channel, slots);
    channel->buffers_size =
        2 * ring_size + (channel->initiator
                             ? (size_t)(channel->operations.mask + 1) * core->config.inline_size
                             : 0);
    link->ring =
        core->allocator->allocate(core->allocator, channel->buffers_size, FERRY_ALLOCATE_BUFFERS);
    if (!channel->tables || !link->ring)
        return false;

    memset(link->ring, 0, channel->buffers_size); /* The peer can read it. */
    link->staging = link->ring + ring_size;
    channel->payloads = link->staging + ring_size;
    if (fabric->ops->memory_register(
            fabric, channel->job->domain, link->ring, channel->buffers_size,
            FERRY_MEMORY_LOCAL_WRITE | FERRY_MEMORY_REMOTE_READ | FERRY_MEMORY_REMOTE_WRITE,
            &channel->memory) ||
        fabric->ops->qp_create(fabric, channel->job->domain, core->config.send_depth, &link->qp))
        return false;
    ferry_hash_add(&core->channels_by_qp, core->allocator, &link->qp_node, link->qp->number);
    terms->ring_address = channel->memory->remote_base;
    terms->ring_key = channel->memory->remote_key;
    terms->qp = link->qp->address;
    return true;
}

static void unequip(struct ferry_channel *channel)
{
    struct ferry_core *core = channel->core;

    ferry_link_close(channel);
    if (channel->memory)
        core->fabric->ops->memory_deregister(core->fabric, channel->memory);
    if (channel->link.ring)
        core->allocator->release(core->allocator, channel->link.ring, channel->buffers_size,
                                 FERRY_ALLOCATE_BUFFERS);
    channel->memory = NULL;
    channel->link.ring = NULL;
    if (channel->twin) {
        channel->twin->twin = NULL;
        ferry_channel_wake(channel->twin);
        channel->twin = NULL;
    }
}

static void free_tables(struct ferry_channel *channel)
{
    ferry_release_array(channel->core->allocator, channel->tables, channel->tables_size, 1);
    channel->tables = NULL;
}

void ferry_channel_destroy(struct ferry_channel *channel)
{
    struct ferry_core *core = channel->core;

    unequip(channel);
    free_tables(channel);
    ferry_handshake_forget(channel);
    ferry_path_release(core, channel->path);
    ferry_list_remove(&channel->ready_node);
    ferry_list_remove(&channel->fence_node);
    ferry_list_remove(&channel->blocked_node);
    ferry_list_remove(&channel->rank_node);
    ferry_table_remove(&core->channels, channel->id);
    FERRY_DELETE(core->allocator, channel);
}

bool ferry_channel_report(struct ferry_channel *channel, struct ferry_report *report)
{
    report->handle = channel->has_slot ? channel->slot : channel->id;
    if (ferry_rank_report(channel->rank, report))
        return true;
    ferry_list_append(&channel->rank->blocked_channels, &channel->blocked_node);
    return false;
}

int ferry_channel_dma(struct ferry_channel *channel, enum ferry_bus_direction direction,
                      uint64_t pool_offset, uint64_t rank_offset, uint32_t length)
{
    struct ferry_core *core = channel->core;
    struct ferry_rank *rank = channel->rank;
    const int error =
        core->bus->ops->dma(core->bus, rank->endpoint, direction, pool_offset, rank_offset, length);

    if (!error) {
        FERRY_COUNT(core, bus_transfers);
        channel->last_ticket = ferry_rank_want_fence(rank);
    } else if (error == -EAGAIN) {
        FERRY_MARK(core, dma_refused);
        ferry_channel_retry(channel);
    } else if (error == -ECONNRESET) {
        ferry_channel_fail(channel, FERRY_LINK_LOST);
    }
    return error;
}

bool ferry_channel_uses_in_place(const struct ferry_channel *channel, uint32_t region)
{
    return channel->state < FERRY_CHANNEL_FAILED &&
           (ferry_outbound_uses_in_place(channel, region) ||
            ferry_inbound_uses_in_place(channel, region));
}

static void fail_end(struct ferry_channel *channel, enum ferry_status status)
{
    struct ferry_core *core = channel->core;

    if (!channel->status)
        channel->status = status;
    if (channel->status != FERRY_DISCONNECTED)
        FERRY_COUNT(core, channels_failed);
    ferry_channel_note(channel, FERRY_HISTORY_FAILED, 0, channel->status, 0);
    ferry_handshake_say_farewell(channel);
    channel->state = FERRY_CHANNEL_FAILED;
    channel->rank->draining_channels++;
    ferry_outbound_halt(channel);
    ferry_slice_leave_line(channel, FERRY_POOL_IN);
    ferry_link_abandon(channel);
    if (channel->link.qp)
        core->fabric->ops->qp_fail(core->fabric, channel->link.qp);
    else
        channel->drained = true;
    ferry_channel_wake(channel);
}

void ferry_channel_fail(struct ferry_channel *channel, enum ferry_status status)
{
    struct ferry_channel *twin = channel->twin;

    if (channel->state >= FERRY_CHANNEL_FAILED)
        return;
    fail_end(channel, status);
    if (twin) {
        ferry_link_take_tail(twin, channel->link.consumed - channel->link.returned);
        ferry_link_take_tail(channel, twin->link.consumed - twin->link.returned);
        fail_end(twin, ferry_status_for_peer(channel->status));
    }
}

void ferry_channel_fail_protocol(struct ferry_channel *channel)
{
    FERRY_COUNT(channel->core, protocol_errors);
    ferry_channel_fail(channel, FERRY_PROTOCOL);
}

void ferry_channel_blame(struct ferry_channel *channel, uint32_t operation,
                         enum ferry_status status)
{
    if (!channel->initiator || (channel->blames && ferry_reached(operation, channel->blamed)))
        return;
    channel->blames = true;
    channel->blamed = operation;
    channel->blame_status = status;
    ferry_outbound_halt(channel);
}

void ferry_channel_fail_operation(struct ferry_channel *channel, uint32_t operation,
                                  enum ferry_status status)
{
    if (channel->state == FERRY_CHANNEL_OPEN)
        ferry_channel_blame(channel, operation, status);
    ferry_channel_fail(channel, status);
}

static bool tell_rank_news(struct ferry_channel *channel)
{
    struct ferry_report report = {
        .type = channel->has_slot ? FERRY_REPORT_OPENED : FERRY_REPORT_REQUEST,
        .greeting = {channel->peer_greeting, channel->peer_greeting_length},
    };

    channel->owes_rank_news = !ferry_channel_report(channel, &report);
    return !channel->owes_rank_news;
}

static bool has_work_to_stage(const struct ferry_channel *channel)
{
    return channel->operations.started != channel->operations.posted || channel->out.unfilled ||
           channel->in.receives_advertised != channel->in.receives_posted || channel->out.error;
}

/* Most turns have work for only one or two of the steps, so the others are not even called. */
static void serve_open(struct ferry_channel *channel)
{
    const struct ferry_outbound *out = &channel->out;
    const struct ferry_operations *operations = &channel->operations;

    ferry_link_begin_turn(channel);
    if (out->retired != out->issued)
        ferry_outbound_retire(channel);
    if (!channel->initiator && operations->finished != operations->started)
        ferry_operations_finish(channel); /* Makes room for answers. */
    if (channel->link.consumed != channel->link.arrived && !channel->owes_rank_news)
        ferry_inbound_advance(channel);
    if (has_work_to_stage(channel))
        ferry_outbound_stage(channel);
    if (out->issued != out->staged)
        ferry_outbound_issue(channel);
    if (channel->wants_keepalive)
        channel->wants_keepalive = !ferry_link_keep_alive(channel);
    if (channel->state == FERRY_CHANNEL_OPEN)
        ferry_link_end_turn(channel);
    if (channel->initiator) {
        ferry_operations_finish(channel);
        if (operations->reported_finished != operations->completed)
            ferry_operations_report(channel);
    }
    /* What was reported eagerly has to arrive before the channel goes. */
    if (channel->wants_close && channel->state == FERRY_CHANNEL_OPEN &&
        (!channel->initiator || operations->finished == operations->completed))
        ferry_handshake_close(channel);
}

static bool is_quiet(struct ferry_channel *channel)
{
    return channel->drained && ferry_channel_fenced(channel, channel->last_ticket);
}

/* A twin's DMA reads this end's slices, so whichever falls quiet last sets both free. */
static void drain(struct ferry_channel *channel)
{
    if (!is_quiet(channel) || (channel->twin && !is_quiet(channel->twin)))
        return;
    /* Only now: until the queue pair was drained, immediates could return the same entries. */
    if (channel->last_tail)
        ferry_link_take_tail(channel,
                             channel->first_sequence + channel->last_tail - channel->link.acked);
    ferry_outbound_retire(channel);
    ferry_operations_finish(channel);
    ferry_outbound_discard(channel);
    ferry_inbound_discard(channel);
    unequip(channel);
    channel->state = FERRY_CHANNEL_CLOSED;
    channel->rank->open_channels--;
    channel->rank->draining_channels--;
    ferry_channel_note(channel, FERRY_HISTORY_CLOSED, 0, channel->status, 0);
    ferry_rank_wake(channel->rank);
}

static bool report_closed(struct ferry_channel *channel)
{
    const uint32_t ahead = channel->blamed - channel->operations.completed;
    struct ferry_report report = {
        .type = FERRY_REPORT_CLOSED,
        .status = (uint8_t)(channel->blames ? channel->blame_status : channel->status),
        .completed = channel->blames && ahead < channel->operations.depth ? ahead : 0,
        .greeting = {channel->peer_greeting, channel->peer_greeting_length},
    };

    return (!channel->initiator || ferry_operations_report(channel)) &&
           ferry_channel_report(channel, &report);
}

static void serve_closed(struct ferry_channel *channel)
{
    struct ferry_rank *rank = channel->rank;

    if (channel->has_slot) {
        if (rank->endpoint && !report_closed(channel))
            return;
        ferry_table_clear(&rank->slots, channel->slot);
        channel->has_slot = false;
    }
    free_tables(channel);
    if (ferry_handshake_lingers(channel))
        return;
    ferry_channel_destroy(channel);
    ferry_rank_wake(rank);
}

void ferry_channel_serve(struct ferry_channel *channel)
{
    if (channel->owes_rank_news && channel->state <= FERRY_CHANNEL_OPEN)
        tell_rank_news(channel);
    if (channel->state == FERRY_CHANNEL_OPEN)
        serve_open(channel);
    if (channel->state == FERRY_CHANNEL_FAILED)
        drain(channel);
    if (channel->state == FERRY_CHANNEL_CLOSED)
        serve_closed(channel);
}
