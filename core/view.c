#include "core/view.h"

#include "core/channel.h"
#include "core/mailbox.h"

const char *ferry_history_words(enum ferry_history_kind kind)
{
#define X(name, words) words,
    static const char *const all[FERRY_HISTORY_KIND_COUNT] = {FERRY_HISTORY_KINDS(X)};
#undef X

    return all[kind];
}

static void visit_device(const struct ferry_core *core, struct ferry_visitor *visitor)
{
    const struct ferry_device_view view = {
        .now_ns = core->now_ns,
        .epoch = core->epoch,
        .work_requests = core->config.send_budget - core->budget,
        .send_budget = core->config.send_budget,
        .receives_posted = core->receives_posted,
        .receives_reserved = core->receives_reserved,
        .receive_depth = core->config.receive_depth,
        .packets = core->packets.total,
        .packets_free = core->packets.free_count,
        .packets_kept = core->packets.kept,
        .counters = core->counters,
        .marks = core->marks,
    };

    visitor->device(visitor, &view);
}

static void visit_pool(const struct ferry_job *job, enum ferry_pool_side side,
                       struct ferry_visitor *visitor)
{
    const struct ferry_job_pool *pool = &job->pools[side];
    const struct ferry_pool *ring = &pool->ring;
    struct ferry_pool_view view = {
        .job = job->number,
        .inbound = side == FERRY_POOL_IN,
        .memory = pool->bytes,
        .size = (uint32_t)ring->size,
        .head = ring->head_offset,
        .tail = ferry_pool_tail_offset(ring),
        .used = ferry_pool_used(ring),
        .slices = ring->taken - ring->passed,
    };

    FERRY_LIST_EACH(node, &pool->line)
        view.waiters++;
    if (visitor->pool)
        visitor->pool(visitor, &view);
    for (uint32_t i = 0; visitor->slice && i < ferry_min32(view.slices, ring->slice_mask + 1);
         i++) {
        const struct ferry_slice *slice = &ring->slices[(ring->passed + i) & ring->slice_mask];
        struct ferry_slice_view shown = {
            .offset = slice->offset, .length = slice->length, .released = slice->released};

        if (!slice->released) {
            shown.channel = slice->channel;
            shown.operation = slice->operation;
            shown.taken_ns = slice->taken_ns;
        }
        visitor->slice(visitor, &shown);
    }
}

static void visit_rank(const struct ferry_rank *rank, struct ferry_visitor *visitor)
{
    const struct ferry_rank_view view = {
        .id = rank->id,
        .job = rank->job ? rank->job->number : UINT32_MAX,
        .label = rank->label,
        .node = rank->endpoint ? rank->endpoint->peer_node : 0,
        .closing = rank->broken,
        .blocked = rank->blocked,
        .regions = rank->regions.count,
        .channels = rank->open_channels,
        .messages = rank->mailbox ? rank->mailbox->posted : 0,
        .unexpected = rank->mailbox ? rank->mailbox->unexpected_count : 0,
        .fences_pending = rank->endpoint ? rank->fence_issued - rank->fenced : 0,
    };

    visitor->rank(visitor, &view);
}

static const char *link_obstacle(const struct ferry_channel *channel)
{
    return ferry_list_linked(&channel->link.budget_node) ? "room in the completion queue"
                                                         : "room in the send queue";
}

static const char *out_awaits(const struct ferry_channel *channel)
{
    const struct ferry_outbound *out = &channel->out;
    const struct ferry_operations *operations = &channel->operations;

    if (out->retired != out->issued)
        return channel->link.acked != channel->link.sent ? "the peer to return the tail"
                                                         : "a completion from the fabric";
    if (out->issued != out->staged) {
        if (out->unfilled || ferry_segment_at(channel, out->issued)->ticket > channel->rank->fenced)
            return "a bus read to be fenced";
        return channel->link.window && !channel->link.credits ? "a credit" : link_obstacle(channel);
    }
    if (ferry_list_linked(&channel->pool_nodes[FERRY_POOL_OUT]))
        return "a slice of the out pool";
    if (operations->answers_awaited)
        return "the answer to a read or an atomic";

    const char *obstacle =
        operations->started == operations->posted ? NULL : ferry_outbound_obstacle(channel);

    return obstacle ? obstacle : "";
}

static const char *in_awaits(const struct ferry_channel *channel)
{
    const struct ferry_inbound *in = &channel->in;
    const struct ferry_link *link = &channel->link;

    if (ferry_list_linked(&channel->blocked_node))
        return "its rank to read events";
    if (link->consumed != in->settled)
        return in->halted ? "the peer to learn of an error" : "room to queue an answer";
    if (in->settled != in->fetched)
        return ferry_link_reads_pending(link) ? "an RDMA read" : "a bus write to be fenced";
    if (ferry_list_linked(&channel->pool_nodes[FERRY_POOL_IN]))
        return "a slice of the in pool";
    return in->fetched != link->arrived ? link_obstacle(channel) : "";
}

static void describe_traffic(const struct ferry_channel *channel, struct ferry_channel_view *view)
{
    static const char *const kinds[] = {"flush",       "write",        "send",
                                        "read",        "fetch-add",    "compare-swap",
                                        "read answer", "atomic result"};
    const struct ferry_link *link = &channel->link;
    const struct ferry_operations *operations = &channel->operations;
    const uint32_t first = channel->first_sequence;

    view->out = (struct ferry_ring_view){link->depth, link->sent - first, link->acked - first};
    view->in = (struct ferry_ring_view){link->depth, link->arrived - first, link->consumed - first};
    view->credit_window = link->window;
    view->credits = link->credits;
    view->credits_owed = link->owed;
    view->work_requests = link->wrs_added - link->wrs_done;
    view->reads_pending = ferry_link_reads_pending(link);
    view->receives = channel->initiator
                         ? channel->out.adverts
                         : channel->in.receives_posted - channel->in.receives_reported;
    view->operations = operations->posted - operations->finished;
    view->out_awaits = out_awaits(channel);
    view->in_awaits = in_awaits(channel);
    if (view->operations) {
        const struct ferry_operation *oldest = ferry_operation_at(operations, operations->finished);

        view->oldest_operation = oldest->number - first;
        view->oldest_kind = oldest->notifies ? "write_imm" : kinds[oldest->kind];
        view->oldest_ns = oldest->posted_ns;
    }
}

static void visit_channel(const struct ferry_channel *channel, struct ferry_visitor *visitor)
{
    static const char *const states[] = {"connecting", "joining", "requested", "accepted",
                                         "open",       "closing", "failed",    "closed"};
    struct ferry_channel_view view = {
        .id = channel->id,
        .peer_id = channel->peer_id,
        .rank = channel->rank->id,
        .rank_handle = channel->has_slot ? channel->slot : UINT32_MAX,
        .label = channel->rank->label,
        .peer_label = channel->peer_label,
        .qp_number = channel->link.qp ? channel->link.qp->number : 0,
        .initiator = channel->initiator,
        .state = states[channel->state],
        .route = channel->twin ? "same host"
                 : (channel->initiator ? channel->direct : channel->core->bus->in_process)
                     ? "direct"
                     : "staged",
        .oldest_kind = "",
        .out_awaits = "",
        .in_awaits = "",
    };

    if (channel->link.depth && channel->state != FERRY_CHANNEL_CLOSED)
        describe_traffic(channel, &view);
    visitor->channel(visitor, &view);
}

void ferry_core_visit(const struct ferry_core *core, struct ferry_visitor *visitor)
{
    const uint64_t kept = ferry_min64(core->history_count, core->config.history_depth);

    if (visitor->device)
        visit_device(core, visitor);
    FERRY_LIST_EACH(node, &core->jobs) {
        for (uint32_t side = 0; side < FERRY_POOL_SIDES && !core->bus->in_process; side++)
            visit_pool(FERRY_CONTAINER(node, struct ferry_job, node), (enum ferry_pool_side)side,
                       visitor);
    }
    for (uint32_t i = 0; visitor->rank && i < core->ranks.capacity; i++) {
        if (core->ranks.entries[i].object)
            visit_rank(core->ranks.entries[i].object, visitor);
    }
    for (uint32_t i = 0; visitor->channel && i < core->channels.capacity; i++) {
        if (core->channels.entries[i].object)
            visit_channel(core->channels.entries[i].object, visitor);
    }
    for (uint64_t i = core->history_count - kept; visitor->history && i < core->history_count; i++)
        visitor->history(visitor, &core->history[i & core->history_mask]);
}
