/* The fabric's side of the books. Its table of calls takes the place of the device's own. */
#include <errno.h>
#include <string.h>

#include "sim/audit/state.h"

static struct sim_audit *audit_of(const struct ferry_fabric *fabric)
{
    return FERRY_CONTAINER(fabric->ops, struct sim_audit, fabric_ops);
}

static struct audit_qp *find_qp(const struct sim_audit *audit, uint32_t number)
{
    FERRY_LIST_EACH(node, &audit->qps) {
        if (audit_qp_of(node)->qp->number == number)
            return audit_qp_of(node);
    }
    return NULL;
}

static struct audit_qp *qp_at(const struct sim_audit *audit, const struct ferry_qp_address *address)
{
    FERRY_LIST_EACH(node, &audit->qps) {
        if (memcmp(&audit_qp_of(node)->qp->address, address, sizeof(*address)) == 0)
            return audit_qp_of(node);
    }
    return NULL;
}

static struct audit_qp *qp_of_link(const struct sim_audit *audit, uint32_t link)
{
    FERRY_LIST_EACH(node, &audit->qps) {
        if (audit_qp_of(node)->has_own && audit_qp_of(node)->link == link)
            return audit_qp_of(node);
    }
    return NULL;
}

static struct audit_memory *memory_of(struct ferry_list *node)
{
    return FERRY_CONTAINER(node, struct audit_memory, node);
}

/* The queues are the settings', unless the device is too small for them. */
static int start(struct ferry_fabric *fabric, const struct ferry_fabric_queues *queues,
                 struct ferry_fabric_address *self)
{
    struct sim_audit *audit = audit_of(fabric);
    const struct ferry_config *config = audit->config;
    const uint32_t receives =
        ferry_min32(ferry_max32(config->receive_depth, 4), audit->limits.receives);
    const uint32_t datagrams = ferry_min32(config->datagram_depth, audit->limits.datagram_depth);
    const bool fits = config->send_budget + receives + 2 * datagrams <= audit->limits.completions;

    audit->queues = *queues;
    audit->budget = queues->completions - queues->receives - 2 * queues->datagram_depth;
    audit_expect(audit, "settings", "send_budget", audit->budget, fits ? config->send_budget : 1,
                 config->send_budget);
    audit_expect(audit, "settings", "receive_depth", queues->receives, fits ? receives : 4,
                 receives);
    audit_expect(audit, "settings", "datagram_depth", queues->datagram_depth, fits ? datagrams : 1,
                 datagrams);
    audit_expect(audit, "settings", "the completion queue's depth", queues->completions,
                 fits ? 0 : audit->limits.completions / 2, audit->limits.completions);
    return audit->fabric->start(fabric, queues, self);
}

static int domain_create(struct ferry_fabric *fabric, struct ferry_domain **domain)
{
    const int error = audit_of(fabric)->fabric->domain_create(fabric, domain);

    audit_of(fabric)->domains += !error;
    audit_of(fabric)->peaks.jobs += !error;
    return error;
}

static void domain_destroy(struct ferry_fabric *fabric, struct ferry_domain *domain)
{
    audit_of(fabric)->domains--;
    audit_of(fabric)->job_ended = true;
    audit_of(fabric)->fabric->domain_destroy(fabric, domain);
}

static uint64_t packet_size(const struct sim_audit *audit)
{
    return ferry_round_up(audit->limits.datagram_header + audit->limits.datagram_size, 64);
}

static int memory_register(struct ferry_fabric *fabric, struct ferry_domain *domain, uint8_t *first,
                           uint64_t length, uint32_t access, struct ferry_memory **memory)
{
    struct sim_audit *audit = audit_of(fabric);
    const uint32_t remote = access & (FERRY_MEMORY_REMOTE_READ | FERRY_MEMORY_REMOTE_WRITE);
    const int error = audit->fabric->memory_register(fabric, domain, first, length, access, memory);

    if (error)
        return error;
    if ((!domain && remote) || (ferry_sim_pool_at(&audit->actor->process, first) &&
                                access & FERRY_MEMORY_LOCAL_WRITE && remote))
        audit_find(audit, FERRY_FINDING_MISUSE, "needless right",
                   "lets its peers reach packets or an in pool");

    struct audit_memory *record = ferry_sim_note_memory(audit->world, sizeof(*record));

    *record = (struct audit_memory){.memory = *memory,
                                    .start = first,
                                    .for_packets = !domain,
                                    .for_region = domain && !(access & FERRY_MEMORY_OUTLIVES_QPS)};
    ferry_list_prepend(&audit->memories, &record->node);
    if (!domain) {
        audit->packet_count += (uint32_t)(length / packet_size(audit));
        audit->packet_blocks++;
        audit_expect(audit, "settings", "packets in a block", length / packet_size(audit), 1,
                     audit->config->packet_block);
        audit_expect(audit, "settings", "packets", audit->packet_count, 1,
                     audit->config->packet_limit);
    }
    return 0;
}

static void memory_deregister(struct ferry_fabric *fabric, struct ferry_memory *memory)
{
    struct sim_audit *audit = audit_of(fabric);

    FERRY_LIST_EACH(node, &audit->memories) {
        if (memory_of(node)->memory == memory) {
            ferry_list_remove(node);
            break;
        }
    }
    audit->fabric->memory_deregister(fabric, memory);
}

static int qp_create(struct ferry_fabric *fabric, struct ferry_domain *domain, uint32_t send_depth,
                     struct ferry_qp **qp)
{
    struct sim_audit *audit = audit_of(fabric);
    const int error = audit->fabric->qp_create(fabric, domain, send_depth, qp);

    if (error)
        return error;

    struct audit_qp *record = ferry_sim_note_memory(audit->world, sizeof(*record));

    record->qp = *qp;
    record->domain = domain;
    record->created_ns = sim_now(audit->world);
    ferry_list_append(&audit->qps, &record->node);
    audit->qps_made++;
    return 0;
}

static int qp_connect(struct ferry_fabric *fabric, struct ferry_qp *qp,
                      const struct ferry_qp_path *path)
{
    struct sim_audit *audit = audit_of(fabric);
    struct audit_qp *record = find_qp(audit, qp->number);
    const struct ferry_config *config = audit->config;
    uint32_t matches = 0;

    audit_equal(audit, "settings", "link_retries", path->retries, config->link_retries);
    audit_equal(audit, "settings", "rnr_retries", path->rnr_retries, config->rnr_retries);
    audit_equal(audit, "settings", "link_timeout", path->timeout_ns, config->link_timeout_ns);
    audit_equal(audit, "settings", "rnr_delay", path->rnr_delay_ns, config->rnr_delay_ns);
    for (uint32_t i = 0; record && i < audit->offers.count; i++) {
        if (memcmp(&audit->offers.items[i].params.qp, &path->peer, sizeof(path->peer)) == 0 &&
            !matches++)
            record->peers = audit->offers.items[i];
    }
    if (record) {
        record->path = *path;
        /* Garbage may make two offers differ, and either may have been taken. */
        record->has_peers = matches == 1 || (matches && !audit->world->garbage);
        audit_link_agree(audit, record);
    }
    return audit->fabric->qp_connect(fabric, qp, path);
}

static void forget_work(struct sim_audit *audit, struct audit_qp *qp)
{
    audit->outstanding -= qp->works.count - qp->done;
    qp->done = qp->works.count;
    qp->failed = true;
    audit->qp_failed = true;
}

static void qp_fail(struct ferry_fabric *fabric, struct ferry_qp *qp)
{
    struct sim_audit *audit = audit_of(fabric);
    struct audit_qp *record = find_qp(audit, qp->number);

    if (record)
        forget_work(audit, record);
    audit->fabric->qp_fail(fabric, qp);
}

static void qp_destroy(struct ferry_fabric *fabric, struct ferry_qp *qp)
{
    struct sim_audit *audit = audit_of(fabric);
    struct audit_qp *record = find_qp(audit, qp->number);

    if (record) {
        forget_work(audit, record);
        ferry_list_remove(&record->node);
        /* Its link may still be closing. */
        ferry_list_append(&audit->past_qps, &record->node);
    }
    audit->fabric->qp_destroy(fabric, qp);
}

/* An eighth is kept for a job that has yet to come, each is sure of an equal part of the rest, and
 * beyond that it may borrow while half is idle. */
static void judge_share(const struct sim_audit *audit, const struct audit_qp *qp)
{
    uint64_t held = 0;

    if (audit->refused || audit->budget - audit->outstanding > audit->budget / 2)
        return;
    FERRY_LIST_EACH(node, &audit->qps) {
        const struct audit_qp *other = audit_qp_of(node);

        held += other->domain == qp->domain ? other->works.count - other->done : 0;
    }
    if (held && held * audit->domains >= audit->budget - audit->budget / 8)
        audit_find(audit, FERRY_FINDING_STALL, "share exceeded",
                   "let one of %u jobs have more than %u of its %u work requests, with half in use",
                   audit->domains, (uint32_t)held, audit->budget);
}

static void take_work(struct sim_audit *audit, struct audit_qp *qp, const struct ferry_wr *wr,
                      bool last)
{
    struct audit_qp *link = qp->work ? qp->work : qp;
    const bool keepalive = wr->opcode == FERRY_WR_WRITE && !wr->length;
    const bool signalled = wr->flags & FERRY_WR_SIGNALLED;
    const bool due = ++qp->unsignalled >= audit->config->signal_every;
    const uint64_t now_ns = sim_now(audit->world);

    if (due || !qp->refused)
        audit_equal(audit, "settings", "a work request's flag for signalled", signalled,
                    due || last);
    qp->unsignalled = signalled ? 0 : qp->unsignalled;
    if (wr->length) {
        audit_equal(audit, "settings", "a work request's flag for inline",
                    (wr->flags & FERRY_WR_INLINE) != 0,
                    wr->opcode != FERRY_WR_READ && wr->length <= audit->limits.inline_size);
        judge_share(audit, qp);
    }
    *AUDIT_PUSH(audit, qp->works) =
        (struct audit_work){wr->id, keepalive, wr->opcode == FERRY_WR_READ};
    qp->reads += wr->opcode == FERRY_WR_READ;
    audit_expect(audit, "settings", "work requests on a queue pair", qp->works.count - qp->done, 1,
                 audit->config->send_depth);
    audit_expect(audit, "settings", "work requests in all", ++audit->outstanding, 1, audit->budget);
    audit->peaks.queue = ferry_max32(audit->peaks.queue, qp->works.count - qp->done);
    audit->peaks.reads = ferry_max32(audit->peaks.reads, qp->reads);
    audit->peaks.outstanding = ferry_max32(audit->peaks.outstanding, audit->outstanding);
    link->used_ns = now_ns;
    AUDIT_COUNT(audit, work_requests, !qp->work);
    AUDIT_COUNT(audit, fabric_reads, wr->opcode == FERRY_WR_READ);
    AUDIT_COUNT(audit, direct_writes, wr->opcode == FERRY_WR_WRITE && wr->length);
    AUDIT_MARK(audit, keepalive, keepalive);
    if (keepalive)
        audit_expect(audit, "link timers", "keepalives on one queue pair", ++qp->keepalive_count, 1,
                     (now_ns - qp->created_ns) / audit->config->keepalive_ns + 2);
    if (wr->opcode == FERRY_WR_WRITE_IMMEDIATE)
        audit_link_send(audit, qp, wr);
}

static int post(struct ferry_fabric *fabric, struct ferry_qp *qp, const struct ferry_wr *wrs,
                uint32_t count)
{
    struct sim_audit *audit = audit_of(fabric);
    struct audit_qp *record = find_qp(audit, qp->number);
    const int taken = audit->fabric->post(fabric, qp, wrs, count);

    for (int i = 0; record && i < taken; i++)
        take_work(audit, record, &wrs[i], (uint32_t)i + 1 == count);
    if (record && taken != (int)count) {
        record->refused = audit->refused = true;
        AUDIT_MARK(audit, post_refused, !record->work && (taken >= 0 || taken == -EAGAIN));
    }
    return taken;
}

static int post_receives(struct ferry_fabric *fabric, uint32_t count)
{
    struct sim_audit *audit = audit_of(fabric);
    const int taken = audit->fabric->post_receives(fabric, count);

    audit->receives += taken > 0 ? (uint32_t)taken : 0;
    AUDIT_MARK(audit, receive_refill_refused, taken != (int)count);
    return taken;
}

static int route_create(struct ferry_fabric *fabric, const struct ferry_fabric_address *address,
                        struct ferry_route **route)
{
    const int error = audit_of(fabric)->fabric->route_create(fabric, address, route);

    audit_of(fabric)->routes += !error;
    return error;
}

static void route_destroy(struct ferry_fabric *fabric, struct ferry_route *route)
{
    audit_of(fabric)->routes--;
    audit_of(fabric)->fabric->route_destroy(fabric, route);
}

static void judge_params(const struct sim_audit *audit, const struct audit_datagram *datagram)
{
    const struct ferry_config *config = audit->config;
    const struct ferry_fabric_limits *limits = &audit->limits;
    const struct audit_params *params = &datagram->params;
    const char *host = ferry_sim_audit_host_name(audit->world, audit->actor->host);
    const uint32_t window = config->credit_window ? config->credit_window : 4;
    char name[64];

    audit_copy_name(name, &datagram->blob);
    audit_expect_text(audit, "link terms", "its host", name, host ? host : "");
    audit_equal(audit, "link terms", "its flags", params->flags & ~(uint32_t)FERRY_PARAMS_KEEPALIVE,
                (audit->bus ? 0U : FERRY_PARAMS_EMBEDDED) |
                    (config->credit_window ? 0U : FERRY_PARAMS_NO_CREDITS));
    audit_equal(audit, "link terms", "max_reads", params->reads,
                ferry_min32(ferry_min32(config->max_reads, limits->reads), UINT8_MAX));
    audit_equal(audit, "link terms", "ring_entries", params->ring_entries, config->ring_entries);
    audit_equal(audit, "link terms", "inline_size", params->inline_size, config->inline_size);
    audit_equal(audit, "link terms", "mtu", params->mtu,
                ferry_min32(config->mtu ? config->mtu : limits->mtu, limits->mtu));
    audit_equal(audit, "link terms", "segment_size", params->segment_size,
                ferry_min32(config->segment_size, limits->transfer_size));
    audit_equal(audit, "link terms", "first_sequence", params->first_sequence,
                config->first_sequence);
    /* The first link has its whole window, if that is no more than 1/64 of the receives. */
    audit_expect(audit, "link terms", "credit_window", params->credit_window,
                 audit->qps_made == 1 && datagram->type == FERRY_DATAGRAM_REQUEST &&
                         !audit->refused && !audit->world->progress.troubles && !datagram->to_link
                     ? ferry_min32(window, audit->queues.receives / 4 / 64)
                     : 1,
                 window);
}

static void send_params(struct sim_audit *audit, const struct audit_datagram *datagram)
{
    struct audit_qp *qp = qp_at(audit, &datagram->params.qp);
    struct audit_qp *second = qp_at(audit, &datagram->params.keepalive_qp);

    judge_params(audit, datagram);
    if (!qp)
        return;
    if (second && second != qp && datagram->params.flags & FERRY_PARAMS_KEEPALIVE)
        second->work = qp;
    if (qp->has_own)
        return;
    qp->has_own = true;
    qp->own = datagram->params;
    qp->link = datagram->from_link;
    qp->generation = datagram->generation;
    audit->restarted |= datagram->generation != 0;
    FERRY_LIST_EACH(node, &audit->memories) {
        if (!memory_of(node)->for_packets &&
            memory_of(node)->memory->remote_key == qp->own.ring_key)
            qp->ring_memory = memory_of(node)->start;
    }
    audit_link_agree(audit, qp);
}

static void send_close(struct sim_audit *audit, const struct audit_datagram *datagram)
{
    struct audit_qp *qp = qp_of_link(audit, datagram->from_link);

    FERRY_LIST_EACH(node, &audit->past_qps) {
        struct audit_qp *past = audit_qp_of(node);

        if (past->has_own && past->link == datagram->from_link && (!qp || past->closes))
            qp = past;
    }
    if (qp)
        audit_link_close(audit, qp, (enum ferry_status)datagram->status);
}

static int datagram_send(struct ferry_fabric *fabric, const struct ferry_route *route, uint64_t id,
                         const uint8_t *bytes, uint32_t length, const struct ferry_memory *memory)
{
    struct sim_audit *audit = audit_of(fabric);
    const int error = audit->fabric->datagram_send(fabric, route, id, bytes, length, memory);
    struct audit_datagram datagram;
    struct audit_reader reader;

    if (error)
        return error;
    if (!audit_read_datagram(&reader, bytes, length, &datagram))
        audit_find(audit, FERRY_FINDING_MISUSE, "datagram", "sent a malformed datagram of type %u",
                   datagram.type);
    AUDIT_COUNT(audit, datagrams_sent, 1);
    *AUDIT_PUSH(audit, audit->datagrams) = memory != NULL;
    audit->packets_out += memory != NULL;
    audit->cancels_sent += datagram.type == FERRY_DATAGRAM_CANCEL;
    audit->gone_sent += datagram.type == FERRY_DATAGRAM_GONE;
    audit->datagrams_filled |=
        audit->datagrams.count - audit->datagrams_heard >= audit->queues.datagram_depth;
    if (datagram.type <= FERRY_DATAGRAM_REPLY)
        send_params(audit, &datagram);
    else if (datagram.type == FERRY_DATAGRAM_CLOSE)
        send_close(audit, &datagram);
    return 0;
}

static int datagram_receive(struct ferry_fabric *fabric, uint64_t id, uint8_t *buffer,
                            uint32_t length, const struct ferry_memory *memory)
{
    struct sim_audit *audit = audit_of(fabric);
    const int error = audit->fabric->datagram_receive(fabric, id, buffer, length, memory);

    if (error)
        return error;
    audit_expect(audit, "settings", "a packet's number", id, 0, audit->packet_count - 1);
    while (audit->packets.count <= id)
        *AUDIT_PUSH(audit, audit->packets) = NULL;
    audit->packets.items[id] = buffer + audit->limits.datagram_header;
    audit->datagram_receives++;
    return 0;
}

static bool is_job_key(const struct sim_world *world, uint64_t key)
{
    for (uint32_t job = 0; job < world->plan.jobs; job++) {
        if (ferry_plan_job_key(&world->plan, job) == key)
            return true;
    }
    return world->garbage; /* A garbled HELLO makes a job of its own. */
}

/* Whether its job is here, and its rank is not. */
static bool is_for_nobody(const struct sim_audit *audit, const struct audit_datagram *datagram)
{
    bool has_job = false;

    FERRY_LIST_EACH(node, &audit->ranks) {
        const struct audit_rank *rank = audit_rank_of(node);

        if (rank->endpoint->owner == datagram->to >> 32)
            return false;
        has_job |= rank->welcomed && rank->hello.job_key == datagram->job_key;
    }
    return has_job && datagram->type >= FERRY_DATAGRAM_OFFER &&
           datagram->type != FERRY_DATAGRAM_GONE;
}

static bool has_nothing_to_send(const struct sim_audit *audit, uint32_t handle)
{
    FERRY_LIST_EACH(node, &audit->ranks) {
        const struct audit_rank *rank = audit_rank_of(node);
        uint32_t sends = 0;

        for (uint32_t i = 0; i < rank->messages.count; i++)
            sends += rank->messages.items[i] % 2 == 0;
        if (rank->endpoint->owner == handle)
            return rank->welcomed && !sends;
    }
    return false;
}

static void take_datagram(struct sim_audit *audit, const uint8_t *bytes, uint32_t length)
{
    struct audit_datagram datagram;
    struct audit_reader reader;
    struct audit_qp *qp;

    AUDIT_COUNT(audit, datagrams_received, 1);
    if (length && bytes[0] != FERRY_WIRE_VERSION) {
        AUDIT_COUNT(audit, datagrams_wrong_version, 1);
        *AUDIT_PUSH(audit, audit->other_versions) = (struct audit_bytes){bytes, length};
    } else if (!audit_read_datagram(&reader, bytes, length, &datagram)) {
        AUDIT_COUNT(audit, datagrams_malformed, 1);
    } else if (!is_job_key(audit->world, datagram.job_key)) {
        AUDIT_COUNT(audit, datagrams_wrong_key, 1);
        audit->strangers +=
            datagram.type == FERRY_DATAGRAM_REQUEST || datagram.type == FERRY_DATAGRAM_OFFER;
    } else if (is_for_nobody(audit, &datagram)) {
        AUDIT_COUNT(audit, datagrams_stale, !audit->world->garbage && audit->world->plan.jobs == 1);
        audit->gone_due += audit->world->plan.jobs == 1;
    } else if (datagram.type == FERRY_DATAGRAM_GO) {
        audit->cancels_due += audit->world->plan.jobs == 1 && audit->actor->starts == 1 &&
                              has_nothing_to_send(audit, (uint32_t)(datagram.to >> 32));
    } else if (datagram.type <= FERRY_DATAGRAM_REPLY) {
        struct audit_offer *offer = AUDIT_PUSH(audit, audit->offers);

        offer->params = datagram.params;
        audit_copy_name(offer->host, &datagram.blob);
    } else if (datagram.type == FERRY_DATAGRAM_ALIVE &&
               (qp = qp_of_link(audit, datagram.to_link))) {
        qp->progress_ns = sim_now(audit->world);
    }
}

static void take_completion(struct sim_audit *audit, struct audit_qp *qp, uint64_t id)
{
    struct audit_qp *link = qp->work ? qp->work : qp;

    link->used_ns = sim_now(audit->world);
    while (qp->done < qp->works.count) {
        const struct audit_work *work = &qp->works.items[qp->done++];

        audit->outstanding--;
        qp->reads -= work->read;
        if (!work->keepalive)
            link->progress_ns = link->used_ns;
        if (work->id == id)
            return;
    }
}

static void take_event(struct sim_audit *audit, const struct ferry_fabric_event *event)
{
    const bool sound = event->status == FERRY_FABRIC_OK;
    struct audit_qp *qp = NULL;

    if (event->kind == FERRY_FABRIC_WORK_DONE || event->kind == FERRY_FABRIC_IMMEDIATE)
        qp = find_qp(audit, event->qp_number);
    AUDIT_COUNT(audit, completions, event->kind == FERRY_FABRIC_WORK_DONE);
    AUDIT_MARK(audit, device_lost, event->kind == FERRY_FABRIC_DEVICE_LOST);
    AUDIT_MARK(audit, fabric_refused_access, qp && event->status == FERRY_FABRIC_REMOTE_ACCESS);
    audit->receives -= event->kind == FERRY_FABRIC_IMMEDIATE;
    if (event->kind == FERRY_FABRIC_DATAGRAM_SENT) {
        audit->packets_out -= audit->datagrams.items[audit->datagrams_done++];
    } else if (event->kind == FERRY_FABRIC_DATAGRAM_RECEIVED) {
        audit->datagram_receives--;
        if (sound)
            take_datagram(audit, audit->packets.items[event->id], event->length);
    } else if (qp && sound && event->kind == FERRY_FABRIC_WORK_DONE) {
        take_completion(audit, qp, event->id);
    } else if (qp && sound) {
        qp->used_ns = sim_now(audit->world);
        audit_link_receive(audit, qp, event->immediate);
    }
}

static uint32_t poll(struct ferry_fabric *fabric, struct ferry_fabric_event *events,
                     uint32_t capacity)
{
    struct sim_audit *audit = audit_of(fabric);
    const uint32_t count = audit->fabric->poll(fabric, events, capacity);

    audit->datagrams_heard = audit->datagrams_done;
    audit->offers.count = 0;
    audit->other_versions.count = audit->other_versions_told = 0;
    audit->events += count;
    for (uint32_t i = 0; i < count; i++)
        take_event(audit, &events[i]);
    return count;
}

void audit_fabric_open(struct sim_audit *audit, struct ferry_fabric *fabric)
{
    struct ferry_fabric_ops *ops = &audit->fabric_ops;

    audit->fabric = fabric->ops;
    audit->limits = fabric->limits;
    *ops = *fabric->ops;
    ops->start = start;
    ops->domain_create = domain_create;
    ops->domain_destroy = domain_destroy;
    ops->memory_register = memory_register;
    ops->memory_deregister = memory_deregister;
    ops->qp_create = qp_create;
    ops->qp_connect = qp_connect;
    ops->qp_fail = qp_fail;
    ops->qp_destroy = qp_destroy;
    ops->post = post;
    ops->post_receives = post_receives;
    ops->route_create = route_create;
    ops->route_destroy = route_destroy;
    ops->datagram_send = datagram_send;
    ops->datagram_receive = datagram_receive;
    ops->poll = poll;
    fabric->ops = ops;
}
