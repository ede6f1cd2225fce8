/* The core's counters and history, against the books and against each other. */
#include "sim/audit/state.h"

enum {
    /* That one channel may take while another waits: a turn of eight, and the end of its last. */
    SLICES_AHEAD_MAX = 15,
    HISTORY_FOLLOWED_MAX = 256,
};

#define COUNTER(name) FERRY_COUNTER_##name
#define MARK(name) FERRY_MARK_##name

static const struct ferry_counts *counts_of(const struct sim_audit *audit)
{
    return ferry_core_counts(ferry_sim_actor_core(audit->actor));
}

static void expect_counter(const struct sim_audit *audit, enum ferry_counter counter,
                           uint64_t least, uint64_t most)
{
    audit_expect(audit, "counter", ferry_counter_names[counter],
                 counts_of(audit)->counters[counter], least, most);
}

/* From what the books have, up to `most`. */
static void expect_seen(const struct sim_audit *audit, enum ferry_counter counter, uint64_t most)
{
    expect_counter(audit, counter, audit->seen.counters[counter], most);
}

static void check_fabric_counters(const struct sim_audit *audit)
{
    static const enum ferry_counter exact[] = {
        COUNTER(work_requests),      COUNTER(completions),         COUNTER(datagrams_sent),
        COUNTER(datagrams_received), COUNTER(datagrams_malformed), COUNTER(datagrams_wrong_version),
        COUNTER(bus_transfers),      COUNTER(bus_fences),
    };
    /* These count work as it is made, which a device that refuses it may never take. */
    static const enum ferry_counter made[] = {
        COUNTER(fabric_reads),         COUNTER(direct_writes),      COUNTER(lone_tails),
        COUNTER(pure_grants),          COUNTER(piggybacked_grants), COUNTER(soft_credit_requests),
        COUNTER(hard_credit_requests),
    };
    static const enum ferry_mark marks[] = {
        MARK(post_refused), MARK(receive_refill_refused), MARK(device_lost),
        MARK(dma_refused),  MARK(fabric_refused_access),
    };
    const uint64_t *seen = audit->seen.counters;
    const bool all_taken = !audit->refused && !audit->world->garbage;
    const bool local = counts_of(audit)->marks[MARK(same_host_route)];

    for (size_t i = 0; i < FERRY_COUNT_OF(exact); i++)
        expect_seen(audit, exact[i], seen[exact[i]]);
    for (size_t i = 0; i < FERRY_COUNT_OF(made); i++)
        expect_seen(audit, made[i], all_taken ? seen[made[i]] : UINT64_MAX);
    for (size_t i = 0; i < FERRY_COUNT_OF(marks); i++)
        audit_equal(audit, "counter", ferry_mark_names[marks[i]], counts_of(audit)->marks[marks[i]],
                    audit->seen.marks[marks[i]]);
    audit_expect(audit, "counter", "keepalive", counts_of(audit)->marks[MARK(keepalive)],
                 audit->seen.marks[MARK(keepalive)],
                 all_taken ? audit->seen.marks[MARK(keepalive)] : UINT64_MAX);
    expect_seen(audit, COUNTER(entries_sent),
                all_taken && !local ? seen[COUNTER(entries_sent)] : UINT64_MAX);
    expect_counter(audit, COUNTER(segments), seen[COUNTER(segments)] + seen[COUNTER(direct_writes)],
                   UINT64_MAX);
    expect_seen(audit, COUNTER(inline_segments), counts_of(audit)->counters[COUNTER(segments)]);
    expect_seen(audit, COUNTER(atomics), UINT64_MAX);
    expect_seen(audit, COUNTER(datagrams_wrong_key), seen[COUNTER(datagrams_received)]);
    expect_seen(audit, COUNTER(stall_timeouts), audit->qps_made + (uint64_t)local * UINT32_MAX);
    expect_counter(audit, COUNTER(links_opened), seen[COUNTER(entries_sent)] != 0,
                   local ? UINT64_MAX : audit->qps_made);
    expect_counter(audit, COUNTER(link_restarts), audit->restarted,
                   audit->qp_failed ? UINT64_MAX : 0);
    if (!audit->world->garbage)
        expect_counter(audit, COUNTER(protocol_errors), 0, 0);
}

static void check_bus_counters(const struct sim_audit *audit)
{
    const struct ferry_counts *counts = counts_of(audit);
    const bool all_taken = counts->counters[COUNTER(operations)] == audit->posts;
    const uint64_t *seen = audit->seen.counters;
    const uint64_t *notices = audit->notices;

    expect_seen(audit, COUNTER(bad_commands), audit->world->garbage ? UINT64_MAX : 0);
    expect_seen(audit, COUNTER(operations), audit->posts);
    expect_counter(audit, COUNTER(flushes), all_taken ? seen[COUNTER(flushes)] : 0,
                   seen[COUNTER(flushes)]);
    expect_counter(audit, COUNTER(fences), all_taken ? seen[COUNTER(fences)] : 0,
                   seen[COUNTER(fences)]);
    expect_seen(audit, COUNTER(channels_opened), UINT64_MAX);
    expect_seen(audit, COUNTER(datagrams_stale), seen[COUNTER(datagrams_received)]);
    /* An answer for which there is no room is left out. */
    if (!audit->datagrams_filled && !counts->counters[COUNTER(packet_waits)] &&
        !counts->marks[MARK(device_lost)] && !audit->actor->process.refusals &&
        !audit->world->failed_calls && !audit->world->garbage) {
        audit_expect(audit, "datagram", "answers that a rank is gone", audit->gone_sent,
                     audit->gone_due, UINT32_MAX);
        audit_expect(audit, "datagram", "answers that a message is gone", audit->cancels_sent,
                     audit->cancels_due, UINT32_MAX);
    }
    expect_seen(audit, COUNTER(messages_sent), audit->message_commands[0]);
    expect_seen(audit, COUNTER(messages_received), audit->message_commands[1]);
    audit_equal(audit, "counter", "rank_not_reading", counts->marks[MARK(rank_not_reading)],
                audit->seen.marks[MARK(rank_not_reading)]);
    audit_equal(audit, "notice", "notices of bad commands", notices[FERRY_NOTICE_BAD_COMMAND],
                counts->counters[COUNTER(bad_commands)]);
    audit_equal(audit, "notice", "notices of another version", notices[FERRY_NOTICE_WRONG_VERSION],
                seen[COUNTER(datagrams_wrong_version)]);
    audit_expect(audit, "notice", "notices of a wrong key", notices[FERRY_NOTICE_WRONG_KEY],
                 audit->strangers, counts->counters[COUNTER(datagrams_wrong_key)]);
    audit_equal(audit, "notice", "notices of refused ranks", notices[FERRY_NOTICE_RANK_REFUSED],
                counts->marks[MARK(rank_refused)]);
    audit_equal(audit, "notice", "notices of refused regions", notices[FERRY_NOTICE_REGION_REFUSED],
                counts->marks[MARK(region_refused)]);
    if (!audit->world->progress.troubles)
        audit_equal(audit, "notice", "notices of lost ranks", notices[FERRY_NOTICE_RANK_LOST], 0);
    audit_equal(audit, "counter", "the activity", ferry_core_activity(audit->actor->core),
                audit->events);
}

static bool is_orderly(const struct sim_world *world)
{
    const struct ferry_scenario *scenario = world->scenario;
    const struct ferry_faults *faults = &scenario->faults;
    const enum ferry_policy policy = scenario->schedule.policy;

    return (policy == FERRY_POLICY_IN_ORDER || policy == FERRY_POLICY_LISTED) &&
           !scenario->order_count &&
           !(faults->delay | faults->datagram_duplicate | faults->packet_stale);
}

void audit_counters(const struct sim_audit *audit)
{
    static const struct {
        enum ferry_counter counter;
        enum ferry_mark mark;
    } twins[] = {
        {COUNTER(bad_commands), MARK(bad_command)},
        {COUNTER(credit_waits), MARK(out_of_credits)},
        {COUNTER(datagrams_malformed), MARK(datagram_malformed)},
        {COUNTER(datagrams_wrong_key), MARK(datagram_wrong_key)},
        {COUNTER(datagrams_wrong_version), MARK(datagram_wrong_version)},
        {COUNTER(link_restarts), MARK(link_restarted)},
        {COUNTER(out_of_order_releases), MARK(slice_released_out_of_order)},
        {COUNTER(packet_waits), MARK(packets_exhausted)},
        {COUNTER(piggybacked_grants), MARK(piggybacked_grant)},
        {COUNTER(pool_wraps), MARK(pool_wrapped)},
        {COUNTER(pure_grants), MARK(pure_grant)},
        {COUNTER(stall_timeouts), MARK(stall_timed_out)},
    };
    const struct ferry_counts *counts = counts_of(audit);

    check_fabric_counters(audit);
    if (audit->bus)
        check_bus_counters(audit);
    for (size_t i = 0; i < FERRY_COUNT_OF(twins); i++)
        audit_equal(audit, "counter", ferry_mark_names[twins[i].mark], counts->marks[twins[i].mark],
                    counts->counters[twins[i].counter]);
    if (!audit->world->progress.troubles) {
        expect_counter(audit, COUNTER(short_of_device), 0, 0);
        expect_counter(audit, COUNTER(short_of_memory), 0, 0);
        expect_counter(audit, COUNTER(links_failed), 0, 0);
        if (is_orderly(audit->world))
            audit_equal(audit, "counter", "chunks that came twice, where none is lost or overtaken",
                        counts->marks[MARK(chunk_duplicate)], 0);
    }
}

/* A core waits only for what it has used up. Work that is refused or failed is not in the books. */
void audit_waits(const struct sim_audit *audit)
{
    const struct ferry_config *config = audit->config;
    const struct audit_peaks *peaks = &audit->peaks;
    const uint64_t *marks = counts_of(audit)->marks;

    if (audit->refused || audit->qp_failed || audit->world->garbage)
        return;
    if (marks[MARK(send_queue_full)])
        audit_equal(audit, "needless wait", "the work on a send queue that it found full",
                    peaks->queue, ferry_min32(config->send_depth, audit->limits.send_depth));
    if (marks[MARK(read_limit_reached)])
        audit_equal(audit, "needless wait", "the reads on a link that it found at its limit",
                    peaks->reads, config->max_reads);
    if (marks[MARK(out_of_credits)])
        audit_equal(audit, "needless wait", "a window spent, when it waits for a credit,",
                    peaks->window_spent, true);
    if (marks[MARK(budget_wait)])
        audit_expect(audit, "needless wait",
                     "the work requests in all, when it waits for its budget,", peaks->outstanding,
                     ferry_max32(audit->budget - audit->budget / 2,
                                 peaks->jobs > 1 ? 0 : audit->budget - audit->budget / 8),
                     audit->budget);
}

struct history_sums {
    struct ferry_visitor visitor;
    uint64_t count;
    uint64_t last_ns;
    bool backwards;
    uint64_t failures;
    uint64_t events[FERRY_HISTORY_KIND_COUNT];
    uint64_t lengths[FERRY_HISTORY_KIND_COUNT];
    uint64_t slices; /* That the pools still hold. */
};

static void add_event(struct ferry_visitor *visitor, const struct ferry_history_event *event)
{
    struct history_sums *sums = (struct history_sums *)visitor;

    sums->count++;
    sums->backwards |= event->time_ns < sums->last_ns;
    sums->last_ns = event->time_ns;
    sums->events[event->kind]++;
    sums->lengths[event->kind] += event->length;
    sums->failures += event->kind == FERRY_HISTORY_FAILED && event->offset != FERRY_DISCONNECTED;
}

static void add_slice(struct ferry_visitor *visitor, const struct ferry_slice_view *slice)
{
    ((struct history_sums *)visitor)->slices += !slice->released;
}

#define EVENTS(kind) sums.events[FERRY_HISTORY_##kind]
#define LENGTHS(kind) sums.lengths[FERRY_HISTORY_##kind]

/* While it has forgotten nothing, it adds up to the counters. */
void audit_history(const struct sim_audit *audit)
{
    struct history_sums sums = {.visitor = {.history = add_event, .slice = add_slice}};
    const uint64_t *counters = counts_of(audit)->counters;

    ferry_core_visit(ferry_sim_actor_core(audit->actor), &sums.visitor);
    audit_expect(audit, "history", "events", sums.count,
                 ferry_min64(audit->config->history_depth, counters[COUNTER(operations)]),
                 audit->config->history_depth);
    audit_equal(audit, "history", "events out of order", sums.backwards, false);
    if (sums.count == audit->config->history_depth)
        return;

    const struct {
        enum ferry_counter counter;
        uint64_t sum;
    } rows[] = {
        {COUNTER(channels_opened), EVENTS(CONNECTED)},
        {COUNTER(channels_failed), sums.failures},
        {COUNTER(operations), EVENTS(POSTED)},
        {COUNTER(slices_taken), EVENTS(OUT_TAKEN) + EVENTS(IN_TAKEN)},
        {COUNTER(slices_taken), EVENTS(OUT_RELEASED) + EVENTS(IN_RELEASED) + sums.slices},
        {COUNTER(pool_waits), EVENTS(OUT_WAITS) + EVENTS(IN_WAITS)},
        {COUNTER(entries_sent), LENGTHS(ENTRIES_SENT)},
        {COUNTER(direct_writes), EVENTS(DIRECT_WRITE)},
        {COUNTER(bytes_delivered), LENGTHS(FORWARDED)},
    };

    for (size_t i = 0; i < FERRY_COUNT_OF(rows); i++)
        audit_equal(audit, "history", ferry_counter_names[rows[i].counter],
                    counters[rows[i].counter], rows[i].sum);
    if (audit->bus)
        audit_equal(audit, "history", "completed operations", EVENTS(COMPLETED),
                    audit->seen.counters[COUNTER(operations)]);
    audit_expect(audit, "history", "closed channels", EVENTS(CLOSED), audit->closed_channels,
                 EVENTS(FAILED));
    audit_expect(audit, "history", "notifications", EVENTS(NOTIFIED), audit->notifications,
                 UINT64_MAX);
    audit_expect(audit, "history", "entries that arrived", LENGTHS(ENTRIES_ARRIVED),
                 audit->entries_returned, UINT64_MAX);
    audit_expect(audit, "history", "tails that came back", LENGTHS(TAIL_RETURNED),
                 audit->seen.counters[COUNTER(operations)] > counters[COUNTER(flushes)] &&
                     !audit->qp_failed && !counters[COUNTER(channels_failed)] && audit->at_rest,
                 counters[COUNTER(entries_sent)] + counters[COUNTER(segments)]);
}

struct line_follower {
    struct ferry_visitor visitor;
    struct sim_audit *audit;
    bool has_older; /* Than this run, so none of this run's is lost. */
    uint32_t count;
};

static void judge_wait(const struct sim_audit *audit, const struct audit_waiter *waiter,
                       uint32_t job)
{
    const struct audit_take *takes = audit->takes.items;

    for (uint32_t i = waiter->takes_before; i + SLICES_AHEAD_MAX < audit->takes.count; i++) {
        uint32_t count = 0;

        for (uint32_t j = i; j < audit->takes.count; j++)
            count += takes[j].channel == takes[i].channel && takes[j].job == job &&
                     takes[j].inbound == waiter->inbound;
        if (count > SLICES_AHEAD_MAX)
            audit_find(
                audit, FERRY_FINDING_STALL, "starved of a pool",
                "let one connection take %u slices of its %s pool while another waited in line",
                count, waiter->inbound ? "in" : "out");
    }
}

static void follow_event(struct ferry_visitor *visitor, const struct ferry_history_event *event)
{
    struct line_follower *follower = (struct line_follower *)visitor;
    struct sim_audit *audit = follower->audit;
    const bool waits =
        event->kind == FERRY_HISTORY_OUT_WAITS || event->kind == FERRY_HISTORY_IN_WAITS;
    const bool takes =
        event->kind == FERRY_HISTORY_OUT_TAKEN || event->kind == FERRY_HISTORY_IN_TAKEN;
    const bool inbound =
        event->kind == FERRY_HISTORY_IN_WAITS || event->kind == FERRY_HISTORY_IN_TAKEN;

    follower->count++;
    follower->has_older |= event->time_ns != sim_now(audit->world);
    if (!follower->has_older && follower->count == 1)
        audit->waiters.count = 0;
    if (event->time_ns != sim_now(audit->world) ||
        !(waits || takes || event->kind == FERRY_HISTORY_FAILED))
        return;
    for (uint32_t i = audit->waiters.count; i-- > 0;) {
        struct audit_waiter *waiter = &audit->waiters.items[i];

        if (waiter->channel != event->channel || ((waits || takes) && waiter->inbound != inbound))
            continue;
        if (takes)
            judge_wait(audit, waiter, event->job);
        *waiter = audit->waiters.items[--audit->waiters.count];
    }
    if (waits)
        *AUDIT_PUSH(audit, audit->waiters) =
            (struct audit_waiter){event->channel, inbound, audit->takes.count};
    else if (takes)
        *AUDIT_PUSH(audit, audit->takes) = (struct audit_take){event->channel, event->job, inbound};
}

/* Nothing on a device shows who waits for a pool, so this one reads the history. A link leaves the
 * line unseen at a restart, and when its window is full, which takes a pool of 256 KiB. */
void audit_pool_lines(struct sim_audit *audit)
{
    struct line_follower follower = {.visitor = {.history = follow_event}, .audit = audit};
    const uint64_t *counters = counts_of(audit)->counters;
    const uint64_t news = counters[COUNTER(pool_waits)] + counters[COUNTER(channels_failed)] +
                          (audit->waiters.count ? counters[COUNTER(slices_taken)] : 0);

    if (news == audit->pool_news || audit->config->history_depth > HISTORY_FOLLOWED_MAX ||
        audit->config->pool_size >= 256 << 10 || audit->qp_failed || audit->world->garbage)
        return;
    ferry_core_visit(audit->actor->core, &follower.visitor);
    if (!audit->waiters.count)
        audit->takes.count = 0;
    audit->pool_news = counters[COUNTER(pool_waits)] + counters[COUNTER(channels_failed)] +
                       (audit->waiters.count ? counters[COUNTER(slices_taken)] : 0);
}
