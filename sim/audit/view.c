/* The read-only view, which `ferry stat` shows, against the books and against itself. */
#include <string.h>

#include "sim/audit/state.h"

enum {
    LINKS_KEPT = 4
};

struct look {
    struct ferry_visitor visitor;
    const struct sim_audit *audit;
    bool at_rest;
    struct ferry_device_view device;
    struct ferry_job_traffic traffic;
    struct ferry_pool_view pool; /* The latest. */
    uint32_t slices;             /* Of that pool so far. */
    uint64_t slice_end;
    uint32_t jobs;
    uint32_t pools;
    uint32_t members;
    uint32_t ranks_in_jobs;
    uint32_t attached;
    uint32_t queue_pairs;
    uint32_t work_requests;
    uint32_t channels_of_ranks;
    uint32_t channels;
    uint32_t link_count;
    struct ferry_link_view links[LINKS_KEPT];
};

static struct look *look_of(struct ferry_visitor *visitor)
{
    return FERRY_CONTAINER(visitor, struct look, visitor);
}

static void equal(const struct look *look, const char *what, uint64_t value, uint64_t wanted)
{
    audit_equal(look->audit, "view", what, value, wanted);
}

static void see_device(struct ferry_visitor *visitor, const struct ferry_device_view *device)
{
    struct look *look = look_of(visitor);
    const struct sim_audit *audit = look->audit;

    look->device = *device;
    equal(look, "the send budget", device->send_budget, audit->budget);
    equal(look, "the depth of receives", device->receive_depth, audit->queues.receives);
    equal(look, "posted receives", device->receives_posted, audit->receives);
    equal(look, "packets", device->packets, audit->packet_count);
    equal(look, "free packets", device->packets_free,
          audit->packet_count - audit->datagram_receives - audit->packets_out -
              device->packets_kept);
    audit_expect(audit, "view", "work requests", device->work_requests, audit->outstanding,
                 audit->refused || audit->qp_failed ? audit->budget : audit->outstanding);
    audit_expect(audit, "view", "reserved receives", device->receives_reserved, 0,
                 audit->queues.receives);
    /* Messages that nobody has asked for must leave enough to receive and to send with. */
    audit_expect(audit, "view", "kept packets", device->packets_kept, 0,
                 audit->packet_count - audit->queues.datagram_depth - 1);
}

static void see_job(struct ferry_visitor *visitor, const struct ferry_job_view *job)
{
    struct look *look = look_of(visitor);

    look->jobs++;
    look->members += job->ranks;
    look->traffic.operations += job->traffic.operations;
    look->traffic.bytes_posted += job->traffic.bytes_posted;
    look->traffic.bytes_delivered += job->traffic.bytes_delivered;
    look->traffic.failures += job->traffic.failures;
    if (!look->audit->job_ended)
        audit_expect(look->audit, "view", "a job's number", job->id, look->jobs - 1,
                     look->jobs - 1);
}

static void end_pool(const struct look *look)
{
    equal(look, "slices shown", look->slices, look->pool.slices);
    equal(look, "a pool's head", look->pool.head, look->slices ? look->slice_end : 0);
}

static void see_pool(struct ferry_visitor *visitor, const struct ferry_pool_view *pool)
{
    struct look *look = look_of(visitor);
    const bool wrapped = pool->slices && pool->head <= pool->tail;

    end_pool(look);
    equal(look, "a pool as the in pool", pool->inbound, look->pools++ % 2);
    equal(look, "a pool's size", pool->size, look->audit->config->pool_size);
    equal(look, "a pool's bytes in use", pool->used,
          pool->head - pool->tail + (wrapped ? pool->size : 0));
    audit_expect(look->audit, "view", "links that wait for a pool", pool->waiters, 0,
                 look->at_rest ? 0 : 2 * (look->audit->qps_made + 1));
    if (look->at_rest && pool->slices)
        audit_find(look->audit, FERRY_FINDING_LEAK, "leftovers",
                   "has no connection left, yet a pool holds %u slices", pool->slices);
    look->pool = *pool;
    look->slices = 0;
}

static void see_slice(struct ferry_visitor *visitor, const struct ferry_slice_view *slice)
{
    struct look *look = look_of(visitor);
    const uint64_t next = ferry_round_up(look->slice_end, 64);

    /* It wraps only if it has to. */
    equal(look, "a slice's offset", slice->offset,
          !look->slices                            ? look->pool.tail
          : next + slice->length > look->pool.size ? 0
                                                   : next);
    equal(look, "the oldest slice as released", slice->released && !look->slices, false);
    equal(look, "a slice as having a channel and a time", slice->channel && slice->taken_ns,
          !slice->released);
    look->slice_end = slice->offset + slice->length;
    look->slices++;
}

static const struct audit_rank *find_rank(const struct sim_audit *audit, uint32_t id)
{
    FERRY_LIST_EACH(node, &audit->ranks) {
        if (audit_rank_of(node)->endpoint->owner == id)
            return audit_rank_of(node);
    }
    return NULL;
}

static void see_rank(struct ferry_visitor *visitor, const struct ferry_rank_view *view)
{
    struct look *look = look_of(visitor);
    const struct audit_rank *rank = find_rank(look->audit, view->id);

    look->ranks_in_jobs += view->job != UINT32_MAX;
    look->channels_of_ranks += view->channels;
    look->attached += rank != NULL;
    if (look->audit->bus && !rank && view->job != UINT32_MAX)
        equal(look, "a rank that has gone as closing", view->closing, true);
    if (!rank || !rank->welcomed || view->closing || look->audit->world->garbage)
        return;
    equal(look, "a rank's id", view->id, rank->welcome.rank);
    equal(look, "a rank's label", view->label, rank->hello.label);
    equal(look, "a rank's process", view->process, rank->hello.process);
    equal(look, "a rank's node", view->node, rank->endpoint->peer_node);
    equal(look, "a rank's pending fences", view->fences_pending,
          rank->fence_issued - rank->fence_passed);
    equal(look, "a rank as blocked", view->blocked && !rank->blocked, false);
    audit_expect_text(look->audit, "view", "a rank's job", view->job_name, rank->job_name);
    /* The other program may leave messages that it never asks for. */
    if (look->at_rest && look->audit->world->scenario->workload.program == FERRY_PROGRAM_STEADY)
        equal(look, "messages held unasked", view->unexpected, 0);
    /* An answer may be waiting for room. */
    if (rank->blocked)
        return;
    equal(look, "a rank's regions", view->regions, rank->regions.count);
    equal(look, "a rank's messages", view->messages, rank->messages.count);
}

static void see_rings(const struct look *look, const struct audit_qp *qp,
                      const struct audit_rings *rings, const struct ferry_rings_view *view)
{
    equal(look, "a ring's depth", view->out.depth, qp->depth);
    equal(look, "a ring's depth", view->in.depth, qp->depth);
    equal(look, "entries sent", view->out.head, rings->sent);
    equal(look, "entries returned to it", view->out.tail, rings->acked);
    equal(look, "entries that have arrived", view->in.head, rings->arrived);
    audit_expect(look->audit, "view", "entries consumed", view->in.tail, rings->returned,
                 rings->arrived);
    equal(look, "a credit window", view->credit_window, qp->window);
    equal(look, "credits", view->credits, qp->window - rings->spent);
    equal(look, "credits owed", view->credits_owed, rings->owed);
}

static void see_link(struct ferry_visitor *visitor, const struct ferry_link_view *link)
{
    struct look *look = look_of(visitor);
    const struct sim_audit *audit = look->audit;
    const struct audit_qp *qp = NULL;

    if (look->link_count < LINKS_KEPT)
        look->links[look->link_count++] = *link;
    look->queue_pairs += link->queue_pairs;
    look->work_requests += link->work_requests;
    equal(look, "a core as inside a rank", link->embedded, !audit->bus);
    equal(look, "a link as local",
          link->local && (!audit->config->same_host_shortcut || link->queue_pairs), false);
    if (look->at_rest && link->channels)
        audit_find(audit, FERRY_FINDING_LEAK, "leftovers",
                   "has no connection left, yet a link has %u channels", link->channels);
    if (!link->channels && (link->answers_awaited || link->answers_shared))
        audit_find(audit, FERRY_FINDING_LEAK, "leftovers",
                   "has a link with no channel that awaits %u answers and holds room for %u",
                   link->answers_awaited, link->answers_shared);
    FERRY_LIST_EACH(node, &audit->qps) {
        if (link->queue_pairs && audit_qp_of(node)->qp->number == link->qp_number)
            qp = audit_qp_of(node);
    }
    if (!link->queue_pairs)
        equal(look, "the queue pair of a link that has none", link->qp_number, 0);
    if (!qp || !audit_follows(qp) || qp->refused || audit->world->garbage)
        return;
    equal(look, "a link's restarts", link->restarts, 0);
    equal(look, "a link as active", link->active, qp->path.active);
    equal(look, "a peer's label", link->peer_label, qp->peers.params.label);
    equal(look, "a peer as inside a rank", link->peer_embedded,
          qp->peers.params.flags & FERRY_PARAMS_EMBEDDED);
    audit_expect_text(audit, "view", "a peer's host", link->peer_host, qp->peers.host);
    if (qp->rings[0].sent + qp->rings[1].sent)
        equal(look, "a link that has carried entries as opened", link->opened && link->peer_ready,
              true);
    if (link->opened && strcmp(link->state, "closing") != 0)
        audit_expect_text(audit, "view", "a link's state", link->state, "open");
    see_rings(look, qp, &qp->rings[FERRY_INITIATING], &link->initiating);
    see_rings(look, qp, &qp->rings[FERRY_ANSWERING], &link->answering);
}

static void see_queue(const struct look *look, const struct audit_slot *slot,
                      const struct ferry_channel_view *view)
{
    static const char *const kinds[] = {"write",     "write_imm",    "send",  "read",
                                        "fetch-add", "compare-swap", "flush", ""};
    const uint32_t pending = slot->posts.count - slot->finished;

    equal(look, "a channel as an initiator", view->initiator, slot->initiator);
    equal(look, "a channel's operations or receives",
          slot->initiator ? view->operations : view->receives, pending);
    if (!slot->initiator)
        return;
    audit_expect_text(look->audit, "view", "the oldest operation", view->oldest_kind,
                      pending ? kinds[slot->posts.items[slot->finished].op] : "");
    equal(look, "the oldest operation's number", view->oldest_operation,
          pending ? slot->finished : 0);
    equal(look, "the oldest operation's time", view->oldest_ns,
          pending ? slot->posts.items[slot->finished].time_ns : 0);
}

static void see_route(const struct look *look, const struct ferry_channel_view *view)
{
    const struct sim_world *world = look->audit->world;

    if (!view->peer_label && world->progress.troubles)
        return; /* A core whose rank has gone gives its label as 0. */
    audit_expect(look->audit, "view", "a peer's label", view->peer_label, 0, world->rank_count - 1);

    const struct sim_actor *own = &world->actors[view->label];
    const struct sim_actor *peer = &world->actors[view->peer_label];
    const struct sim_actor *source = view->initiator ? own : peer;
    const struct sim_actor *target = view->initiator ? peer : own;
    const char *host = ferry_sim_audit_host_name(world, peer->host);
    const bool local = source->role != FERRY_ROLE_HOST && source->host == target->host &&
                       source->config->same_host_shortcut;

    equal(look, "a peer as of the same job",
          ferry_scenario_job_of(world->scenario, peer->id.number),
          ferry_scenario_job_of(world->scenario, own->id.number));
    audit_expect_text(look->audit, "view", "a channel's route", view->route,
                      target->role != FERRY_ROLE_FAR ? "direct"
                      : local                        ? "same host"
                                                     : "staged");
    audit_expect_text(look->audit, "view", "a peer's host", view->peer_host, host ? host : "");
    equal(look, "an open channel as having a link and a peer", view->link && view->peer_id, true);
    equal(look, "a channel as having a queue pair",
          view->qp_number != 0 || look->audit->qp_failed || strcmp(view->route, "same host") == 0,
          true);
    equal(look, "a channel's rings as having a depth", view->out.depth && view->in.depth, true);
}

/* A channel shows the figures of its link, and what it waits for. */
static void see_use_of_link(const struct look *look, const struct ferry_channel_view *view)
{
    for (const struct ferry_link_view *link = look->links; link < look->links + look->link_count;
         link++) {
        const struct ferry_rings_view shown = {view->out, view->in, view->credit_window,
                                               view->credits, view->credits_owed};

        if (link->id != view->link)
            continue;
        equal(look, "a channel's rings as its link's",
              memcmp(&shown, view->initiator ? &link->initiating : &link->answering,
                     sizeof(shown)) == 0,
              true);
        equal(look, "a channel's work requests", view->work_requests, link->work_requests);
        equal(look, "a channel's pending reads", view->reads_pending, link->reads_pending);
        equal(look, "a channel's queue pair", view->qp_number, link->qp_number);
        equal(look, "a channel's job", view->job, link->job);
        if (view->operations)
            equal(look, "a channel as waiting for its link",
                  strcmp(view->out_awaits, "its link to open") == 0,
                  strcmp(link->state, "open") != 0);
        if (view->initiator && !view->operations)
            audit_expect_text(look->audit, "view", "what an idle channel waits for",
                              view->out_awaits, "");
        if (view->in.head == view->in.tail &&
            strcmp(view->in_awaits, "its rank to read events") != 0)
            audit_expect_text(look->audit, "view", "what a channel with an empty ring waits for",
                              view->in_awaits, "");
    }
}

static void see_channel(struct ferry_visitor *visitor, const struct ferry_channel_view *view)
{
    struct look *look = look_of(visitor);
    const struct audit_rank *rank = find_rank(look->audit, view->rank);
    const struct audit_slot *slot = rank ? audit_slot_of(rank, view->rank_handle) : NULL;

    look->channels++;
    equal(look, "a channel as both a request and the rank's",
          view->request && view->rank_handle != UINT32_MAX, false);
    if (!view->out_awaits || !view->in_awaits || !view->peer_host)
        audit_find(look->audit, FERRY_FINDING_MISUSE, "view",
                   "shows a channel with a NULL for its words");
    if (strcmp(view->state, "open") != 0 || look->audit->world->garbage)
        return;
    see_route(look, view);
    see_use_of_link(look, view);
    if (rank)
        equal(look, "an open channel as known to its rank", slot != NULL, true);
    if (slot)
        see_queue(look, slot, view);
}

static void see_whole(const struct look *look)
{
    const struct sim_audit *audit = look->audit;
    const uint64_t *counters = look->device.counters;
    const uint64_t *notices = audit->notices;
    uint32_t queue_pairs = 0;
    uint32_t attached = 0;
    uint32_t members = 0;

    FERRY_LIST_EACH(node, &audit->qps)
        queue_pairs++;
    FERRY_LIST_EACH(node, &audit->ranks)
        attached++;
    end_pool(look);
    equal(look, "queue pairs", look->device.queue_pairs, queue_pairs);
    equal(look, "its links' queue pairs", look->queue_pairs, queue_pairs);
    equal(look, "its links' work requests", look->work_requests, look->device.work_requests);
    equal(look, "jobs", look->jobs, audit->domains);
    equal(look, "pools", look->pools, audit->bus ? 2 * audit->domains : 0);
    equal(look, "ranks", look->attached, attached);
    equal(look, "its jobs' ranks", look->members, look->ranks_in_jobs);
    equal(look, "channels", look->channels, look->channels_of_ranks);
    audit_expect(audit, "view", "kept packets", look->device.packets_kept, 0,
                 (uint64_t)look->members * audit->config->unexpected_limit);
    for (uint32_t job = 0; job < audit->world->plan.jobs; job++)
        members += ferry_core_job_ranks(ferry_sim_actor_core(audit->actor),
                                        ferry_plan_job_key(&audit->world->plan, job));
    if (!audit->world->garbage)
        equal(look, "its jobs' ranks, by key", members, look->members);
    if (audit->job_ended)
        return;
    equal(look, "its jobs' operations", look->traffic.operations,
          counters[FERRY_COUNTER_operations]);
    equal(look, "its jobs' bytes delivered", look->traffic.bytes_delivered,
          counters[FERRY_COUNTER_bytes_delivered]);
    if (!audit->bus)
        return;
    equal(look, "its jobs' failures", look->traffic.failures,
          notices[FERRY_NOTICE_CHANNEL_FAILED] + notices[FERRY_NOTICE_REGION_REFUSED] +
              notices[FERRY_NOTICE_MESSAGES_FAILED]);
    if (look->traffic.operations == audit->posts)
        equal(look, "its jobs' bytes posted", look->traffic.bytes_posted, audit->bytes_posted);
}

void audit_view(const struct sim_audit *audit, bool at_rest)
{
    struct look look = {
        .visitor = {.device = see_device,
                    .job = see_job,
                    .pool = see_pool,
                    .slice = see_slice,
                    .rank = see_rank,
                    .link = see_link,
                    .channel = see_channel},
        .audit = audit,
        .at_rest = at_rest,
    };

    ferry_core_visit(ferry_sim_actor_core(audit->actor), &look.visitor);
    if (!look.device.counters)
        audit_find(audit, FERRY_FINDING_MISUSE, "view", "does not show its device");
    see_whole(&look);
}

struct initiator_count {
    struct ferry_visitor visitor;
    uint32_t rank;
    uint32_t count;
};

static void count_initiator(struct ferry_visitor *visitor, const struct ferry_channel_view *view)
{
    struct initiator_count *count = (struct initiator_count *)visitor;

    count->count +=
        view->rank == count->rank && view->initiator && strncmp(view->state, "clos", 4) != 0;
}

uint32_t audit_open_initiators(const struct sim_audit *audit, uint32_t rank)
{
    struct initiator_count count = {.visitor = {.channel = count_initiator}, .rank = rank};

    ferry_core_visit(audit->actor->core, &count.visitor);
    return count.count;
}
