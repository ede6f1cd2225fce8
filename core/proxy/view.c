#include "core/api/view.h"

#include "core/link/share.h"
#include "core/protocol/names.h"
#include "core/proxy/message_queue.h"
#include "core/proxy/outbound.h"

const char *ferry_history_words(enum ferry_history_kind kind)
{
#define X(name, words) words,
    static const char *const all[FERRY_HISTORY_KIND_COUNT] = {FERRY_HISTORY_KINDS(X)};
#undef X

    return all[kind];
}

const struct ferry_counts *ferry_core_counts(const struct ferry_core *core)
{
    return core->counts;
}

uint32_t ferry_core_job_ranks(const struct ferry_core *core, uint64_t job_key)
{
    const struct ferry_share *share = ferry_share_find(&core->transport, job_key);

    return share ? ferry_job_of(share)->ranks : 0;
}

static void visit_device(const struct ferry_core *core, struct ferry_visitor *visitor)
{
    const struct ferry_transport *transport = &core->transport;
    const struct ferry_device_view view = {
        .now_ns = transport->now_ns,
        .epoch = ferry_address_epoch(&transport->address),
        .work_requests = core->config.send_budget - transport->budget,
        .send_budget = core->config.send_budget,
        .receives_posted = transport->receives_posted,
        .receives_reserved = transport->receives_reserved,
        .receive_depth = core->config.receive_depth,
        .packets = transport->packets.total,
        .packets_free = transport->packets.free_count,
        .packets_kept = transport->packets.kept,
        .queue_pairs = transport->links_by_qp.count,
        .wire_version = FERRY_WIRE_VERSION,
        .counters = core->counts->counters,
        .marks = core->counts->marks,
    };

    visitor->device(visitor, &view);
}

static void visit_job(const struct ferry_job *job, struct ferry_visitor *visitor)
{
    const struct ferry_job_view view = {job->number, job->name.text, job->ranks, job->traffic};

    visitor->job(visitor, &view);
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
        .job_name = rank->job ? rank->job->name.text : "",
        .label = rank->label,
        .process = rank->process,
        .node = rank->node,
        .closing = rank->broken,
        .blocked = rank->blocked,
        .regions = rank->regions.count,
        .channels = rank->channel_count,
        .messages = rank->message_queue ? rank->message_queue->posted : 0,
        .unexpected = rank->message_queue ? rank->message_queue->unexpected_count : 0,
        .fences_pending = rank->endpoint ? rank->fence_issued - rank->fenced : 0,
    };

    visitor->rank(visitor, &view);
}

static struct ferry_rings_view describe_rings(const struct ferry_rings *rings)
{
    return (struct ferry_rings_view){
        .out = {rings->depth, rings->sent - rings->first, rings->acked - rings->first},
        .in = {rings->depth, rings->arrived - rings->first, rings->consumed - rings->first},
        .credit_window = rings->window,
        .credits = rings->credits,
        .credits_owed = rings->owed,
    };
}

static uint32_t count_shared_answers(const struct ferry_mux *mux)
{
    uint32_t count = mux->started ? mux->link.rings->depth : 0;

    for (const struct ferry_queued_op *answer = mux->free_answers; answer; answer = answer->next)
        count--;
    return count + mux->shared_answers;
}

static struct ferry_link_view describe_link(const struct ferry_mux *mux)
{
    static const char *const states[] = {"connecting", "joining", "open",  "draining", "paused",
                                         "closing",    "failed",  "ended", "ended"};
    const struct ferry_link *link = &mux->link;

    return (struct ferry_link_view){
        .id = mux->id,
        .job = ferry_job_of(link->share)->number,
        .job_name = ferry_job_of(link->share)->name.text,
        .label = link->share->label,
        .peer_label = link->peer_label,
        .peer_host = link->local ? link->transport->host.text : link->peer_host.text,
        .peer = &link->peer,
        .state = states[link->state],
        .opened = link->opened,
        .peer_ready = link->peer_ready,
        .local = link->local,
        .active = link->active,
        .embedded = link->transport->embedded,
        .peer_embedded = link->peer_embedded,
        .qp_number = link->work.qp ? link->work.qp->number : 0,
        .queue_pairs = (uint32_t)(link->work.qp != NULL) + (link->keepalive.qp != NULL),
        .restarts = link->generation,
        .channels = link->users,
        .work_requests = link->queue.budget,
        .reads_pending = ferry_link_reads_pending(link),
        .answers_awaited = mux->answers_awaited,
        .answers_shared = count_shared_answers(mux),
        .initiating = describe_rings(&link->rings[FERRY_INITIATING]),
        .answering = describe_rings(&link->rings[FERRY_ANSWERING]),
    };
}

static const char *queue_obstacle(const struct ferry_link *link)
{
    return ferry_list_linked(&link->queue.budget_node) ? "room in the completion queue"
                                                       : "room in the send queue";
}

/* What the oldest segment on that side of the link waits for. */
static const char *ring_awaits(const struct ferry_outbound *out)
{
    if (out->retired != out->issued)
        return out->rings->acked != out->rings->sent ? "the peer to return the tail"
                                                     : "a completion from the fabric";
    if (out->issued == out->staged)
        return NULL;
    if (out->unfilled || ferry_list_linked(&out->fence_waiter.node))
        return "a bus read to be fenced";
    return ferry_rings_have_credit(out->rings) ? queue_obstacle(&out->mux->link) : "a credit";
}

static const char *out_awaits(const struct ferry_channel *channel)
{
    const struct ferry_outbound *out = &channel->mux->out[ferry_channel_side(channel)];
    const struct ferry_initiator *initiator = ferry_initiator_of(channel);
    const bool in_line = ferry_list_linked(&channel->line_node);
    const char *obstacle = NULL;

    if (!in_line && !channel->first && channel->state == FERRY_CHANNEL_OPEN)
        return "";
    if (channel->mux->link.state != FERRY_LINK_OPEN)
        return "its link to open";
    if (channel->state != FERRY_CHANNEL_OPEN && !in_line && !channel->uses)
        return channel->state == FERRY_CHANNEL_REQUESTED ? "" : "the peer's answer";
    if (in_line && ferry_list_linked(&out->pool_waiter.node))
        return "a slice of the out pool";
    if (in_line || !channel->initiator || initiator->segments)
        obstacle = ring_awaits(out);
    else if (initiator->answers_awaited)
        obstacle = "the answer to a read or an atomic";
    else if (channel->staging)
        obstacle = ferry_outbound_obstacle(initiator);
    return obstacle ? obstacle : "";
}

static const char *in_awaits(const struct ferry_channel *channel)
{
    const struct ferry_inbound *in = &channel->mux->in[ferry_channel_side(channel)];
    const struct ferry_link *link = &channel->mux->link;
    const struct ferry_target *target = ferry_target_of(channel);

    if (channel->owes_rank_news || (!channel->initiator && channel->rank &&
                                    (target->receives != target->unfilled ||
                                     target->immediates_reported != target->immediates_taken)))
        return "its rank to read events";
    if (!channel->transfers || !channel->mux->started)
        return "";
    if (in->rings->consumed != in->settled)
        return "the peer to learn of an error";
    if (in->settled != in->fetched)
        return ferry_link_reads_pending(link) ? "an RDMA read" : "a bus write to be fenced";
    if (ferry_list_linked(&in->pool_waiter.node))
        return "a slice of the in pool";
    if (in->fetched == in->rings->arrived)
        return "";
    return in->examined ? queue_obstacle(link) : "room to queue an answer";
}

static void describe_use_of_link(const struct ferry_channel *channel,
                                 struct ferry_channel_view *view)
{
    const struct ferry_link_view link = describe_link(channel->mux);
    const struct ferry_rings_view *rings = channel->initiator ? &link.initiating : &link.answering;

    view->link = link.id;
    view->peer_host = link.peer_host;
    view->qp_number = link.qp_number;
    if (link.local)
        view->route = "same host";
    else if (channel->initiator ? link.peer_embedded : link.embedded)
        view->route = "direct";
    view->out = rings->out;
    view->in = rings->in;
    view->credit_window = rings->credit_window;
    view->credits = rings->credits;
    view->credits_owed = rings->credits_owed;
    view->work_requests = link.work_requests;
    view->reads_pending = link.reads_pending;
    view->out_awaits = out_awaits(channel);
    view->in_awaits = in_awaits(channel);
}

static void visit_channel(const struct ferry_channel *channel, struct ferry_visitor *visitor)
{
    static const char *const states[] = {"connecting", "requested", "open", "closing", "closed"};
    static const char *const kinds[] = {"flush",       "write",        "send",
                                        "read",        "fetch-add",    "compare-swap",
                                        "read answer", "atomic result"};
    const struct ferry_queued_op *oldest = channel->first;
    struct ferry_channel_view view = {
        .id = channel->id,
        .peer_id = channel->peer_id,
        .rank = channel->rank->id,
        .rank_handle = channel->has_slot ? channel->slot : UINT32_MAX,
        .request = channel->has_slot ? 0 : channel->slot,
        .job = channel->job->number,
        .process = channel->rank->process,
        .label = channel->rank->label,
        .peer_host = "",
        .peer_label = channel->peer_label,
        .initiator = channel->initiator,
        .state = states[channel->state],
        .route = "staged",
        .receives = channel->initiator ? ferry_initiator_of(channel)->adverts
                                       : ferry_target_of(channel)->receive_count,
        .oldest_kind = "",
        .out_awaits = "",
        .in_awaits = "",
    };

    if (channel->mux)
        describe_use_of_link(channel, &view);
    for (const struct ferry_queued_op *operation = oldest; operation; operation = operation->next)
        view.operations++;
    if (oldest) {
        view.oldest_operation = oldest->number - channel->first_number;
        view.oldest_kind = oldest->notifies ? "write_imm" : kinds[oldest->kind];
        view.oldest_ns = oldest->posted_ns;
    }
    visitor->channel(visitor, &view);
}

static const struct ferry_share *share_at(const struct ferry_list *node)
{
    return FERRY_CONTAINER(node, struct ferry_share, node);
}

static void visit_links(const struct ferry_share *share, struct ferry_visitor *visitor)
{
    FERRY_LIST_EACH(node, &share->links) {
        const struct ferry_link_view view =
            describe_link(FERRY_CONTAINER(node, struct ferry_mux, link.node));

        visitor->link(visitor, &view);
    }
}

static void visit_channels(const struct ferry_rank *rank, struct ferry_visitor *visitor)
{
    FERRY_LIST_EACH(node, &rank->channels)
        visit_channel(FERRY_CONTAINER(node, struct ferry_channel, rank_node), visitor);
}

void ferry_core_visit(const struct ferry_core *core, struct ferry_visitor *visitor)
{
    const struct ferry_list *shares = &core->transport.shares;
    const uint64_t kept = ferry_min64(core->history_count, core->config.history_depth);

    if (visitor->device)
        visit_device(core, visitor);
    FERRY_LIST_EACH(node, shares) {
        if (visitor->job)
            visit_job(ferry_job_of(share_at(node)), visitor);
    }
    FERRY_LIST_EACH(node, shares) {
        for (uint32_t side = 0; side < FERRY_POOL_SIDES && !core->bus->in_process; side++)
            visit_pool(ferry_job_of(share_at(node)), (enum ferry_pool_side)side, visitor);
    }
    for (uint32_t i = 0; visitor->rank && i < core->ranks.capacity; i++) {
        if (core->ranks.entries[i].object)
            visit_rank(core->ranks.entries[i].object, visitor);
    }
    FERRY_LIST_EACH(node, shares) {
        if (visitor->link)
            visit_links(share_at(node), visitor);
    }
    for (uint32_t i = 0; visitor->channel && i < core->ranks.capacity; i++) {
        if (core->ranks.entries[i].object)
            visit_channels(core->ranks.entries[i].object, visitor);
    }
    for (uint64_t i = core->history_count - kept; visitor->history && i < core->history_count; i++)
        visitor->history(visitor, &core->history[i & core->history_mask]);
}
