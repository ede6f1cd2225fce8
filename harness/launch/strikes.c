/* The faults that a conductor injects, and what they excuse. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "harness/launch/run.h"
#include "os/clock.h"
#include "os/memory.h"

enum {
    STREAM_STRIKES = 0x73747269,
    /* With more loss than this, even thirty tries of a handshake may all fail. */
    HEAVY_LOSS = FERRY_CERTAIN / 10 * 3,
};

#define STOP_MAX_NS (200 * FERRY_MILLISECOND)
#define LINK_RETRY_NS FERRY_MILLISECOND

int ferry_conduct_check(const struct ferry_scenario *scenario, bool borrows_proxies,
                        struct ferry_error *error)
{
    const struct ferry_faults *faults = &scenario->faults;
    const struct {
        const char *key;
        uint32_t value;
    } refused[] = {
        {"packet_corrupt", faults->packet_corrupt},
        {"packet_stale", faults->packet_stale},
        {"card_losses", faults->card_losses},
        {"device_losses", faults->device_losses},
        {"garbage_ranks", faults->garbage_ranks},
        {"garbage_peers", faults->garbage_peers},
        {"proxy_crashes", borrows_proxies ? faults->proxy_crashes : 0},
        {"link_breaks", borrows_proxies ? faults->link_breaks : 0},
    };

    for (size_t i = 0; i < FERRY_COUNT_OF(refused); i++) {
        if (refused[i].value)
            return ferry_fail(
                error, -EOPNOTSUPP,
                "faults.%s cannot be injected into these processes; use --fabric sim, "
                "or add --set faults.%s=0",
                refused[i].key, refused[i].key);
    }
    return 0;
}

static int compare_strikes(const void *left, const void *right)
{
    const struct strike *a = left;
    const struct strike *b = right;

    if (a->posted != b->posted)
        return a->posted < b->posted ? -1 : 1;
    return (a->random.state > b->random.state) - (a->random.state < b->random.state);
}

int run_plan_strikes(struct run *run)
{
    const struct ferry_faults *faults = &run->scenario->faults;
    const uint32_t counts[STRIKE_KIND_COUNT] = {faults->link_breaks, faults->rank_stops,
                                                faults->rank_crashes, faults->proxy_crashes,
                                                faults->rank_hangs};
    struct ferry_plan plan;
    size_t total = 1;

    for (size_t kind = 0; kind < STRIKE_KIND_COUNT; kind++)
        total += counts[kind];
    run->strikes = calloc(total, sizeof(*run->strikes));
    run->broken = calloc((size_t)run->ranks * run->ranks, sizeof(*run->broken));
    if (!run->strikes || !run->broken)
        return -ENOMEM;
    ferry_plan_init(&plan, run->scenario);
    for (enum strike_kind kind = 0; kind < STRIKE_KIND_COUNT; kind++) {
        for (uint32_t number = 0; number < counts[kind]; number++) {
            struct strike *strike = &run->strikes[run->strike_count++];

            strike->kind = kind;
            strike->random = ferry_random_stream(run->scenario->run.seed, STREAM_STRIKES,
                                                 (uint64_t)kind << 32 | number);
            /* In the first half, so that they meet work in flight and recovery is tried too. */
            strike->posted = 1 + ferry_random_between(&strike->random, 0, plan.count / 2);
        }
    }
    qsort(run->strikes, run->strike_count, sizeof(*run->strikes), compare_strikes);
    run->link_random = ferry_random_stream(run->scenario->run.seed, STREAM_STRIKES, UINT64_MAX);
    return 0;
}

static void log_strike(struct run *run, const struct member *member, const char *what)
{
    ferry_text_printf(&run->log, "after %" PRIu64 " operations were posted, %s %s\n", run->posted,
                      member->name, what);
    run->moved_ns = run->now_ns;
}

/* One that is running, among `count` from `first`. NULL if there is none. */
static struct member *pick(const struct run *run, struct ferry_random *random, uint32_t first,
                           uint32_t count)
{
    const uint32_t drawn = ferry_random_below(random, count);

    for (uint32_t i = 0; i < count; i++) {
        struct member *member = &run->members[first + (drawn + i) % count];

        if (member->alive && !member->hung && !member->resume_ns)
            return member;
    }
    return NULL;
}

static void announce_gone(struct run *run, const struct member *gone)
{
    for (uint32_t rank = 0; rank < run->ranks; rank++) {
        struct member *member = &run->members[rank];

        if (member->alive && !member->hung) {
            ferry_channel_begin(&member->channel, FERRY_FRAME_GONE, gone->party.number);
            ferry_channel_add_number(&member->channel, !gone->alive);
        }
    }
}

/* Well short of every timeout, so it excuses nothing. */
static uint64_t stop_length(const struct run *run, struct ferry_random *random)
{
    uint64_t most = STOP_MAX_NS;

    for (uint32_t host = 0; host < run->scenario->cluster.hosts; host++) {
        const struct ferry_config *config = ferry_scenario_config(run->scenario, host);

        most = ferry_min64(most, config->connect_timeout_ns / 8);
        if (config->stall_timeout_ns)
            most = ferry_min64(most, config->stall_timeout_ns / 8);
    }
    return ferry_random_between(random, most / 16, most);
}

static void strike_rank(struct run *run, struct strike *strike)
{
    struct member *member = pick(run, &strike->random, 0, run->ranks);

    if (!member)
        return;
    if (strike->kind == STRIKE_RANK_STOP) {
        log_strike(run, member, "was stopped for a while");
        run->crew->signal(run->crew, member->party, SIGSTOP);
        member->resume_ns = run->now_ns + stop_length(run, &strike->random);
        return;
    }
    member->touched = true;
    if (strike->kind == STRIKE_RANK_CRASH) {
        log_strike(run, member, "was killed");
        run_kill(run, member);
    } else {
        log_strike(run, member, "was stopped for good");
        run->crew->signal(run->crew, member->party, SIGSTOP);
        member->hung = true;
        if (run->link_seeker == member)
            run->link_seeker = NULL;
    }
    announce_gone(run, member);
}

static void crash_proxy(struct run *run, struct strike *strike)
{
    struct member *member = pick(run, &strike->random, run->ranks, run->count - run->ranks);

    if (!member)
        return;
    for (uint32_t rank = 0; rank < run->ranks; rank++)
        run->members[rank].touched |=
            run_proxy_of(run, rank) == member &&
            ferry_scenario_role_of(run->scenario, rank) != FERRY_ROLE_HOST;
    log_strike(run, member, "was killed, and started again");
    run_kill(run, member);
    run_start(run, member);
}

static void seek_link(struct run *run)
{
    struct member *member = pick(run, &run->link_random, 0, run->count);

    run->link_retry_ns = run->now_ns + LINK_RETRY_NS;
    if (!member)
        return;
    /* A far rank's queue pairs are all in its proxy. */
    if (!member->party.proxy &&
        ferry_scenario_role_of(run->scenario, member->party.number) == FERRY_ROLE_FAR)
        member = run_proxy_of(run, member->party.number);
    run->link_seeker = member;
    ferry_channel_begin(&member->channel, FERRY_FRAME_FIND_LINK, 0);
    ferry_channel_add_number(&member->channel, ferry_random_next(&run->link_random));
}

void run_break_link(struct run *run, struct member *member, struct ferry_frame *frame)
{
    const bool found = ferry_frame_number(frame);
    const uint64_t qp_number = ferry_frame_number(frame);
    const uint64_t rank = ferry_frame_number(frame);
    const uint64_t peer = ferry_frame_number(frame);

    if (run->link_seeker != member)
        return;
    run->link_seeker = NULL;
    if (!found || rank >= run->ranks || peer >= run->ranks)
        return;
    run->link_breaks_due--;
    run->broken[rank * run->ranks + peer] = true;
    run->broken[peer * run->ranks + rank] = true;
    ferry_text_printf(&run->log,
                      "after %" PRIu64 " operations were posted, %s broke a link between ranks "
                      "%" PRIu64 " and %" PRIu64 "\n",
                      run->posted, member->name, rank, peer);
    ferry_channel_begin(&member->channel, FERRY_FRAME_BREAK_LINK, 0);
    ferry_channel_add_number(&member->channel, qp_number);
}

uint64_t run_strike(struct run *run)
{
    uint64_t due_ns = UINT64_MAX;
    bool ending = false;

    /* Crashes take operations away, so the count may never be reached. */
    for (uint32_t rank = 0; rank < run->ranks; rank++)
        ending |= run->members[rank].done && run->members[rank].tally.posted;
    while (run->struck < run->strike_count &&
           (ending || run->posted >= run->strikes[run->struck].posted)) {
        struct strike *strike = &run->strikes[run->struck++];

        if (strike->kind == STRIKE_LINK_BREAK)
            run->link_breaks_due++;
        else if (strike->kind == STRIKE_PROXY_CRASH)
            crash_proxy(run, strike);
        else
            strike_rank(run, strike);
    }
    if (run->link_breaks_due && !run->link_seeker && run->now_ns >= run->link_retry_ns)
        seek_link(run);
    if (run->link_breaks_due && !run->link_seeker)
        due_ns = run->link_retry_ns;
    for (uint32_t rank = 0; rank < run->ranks; rank++) {
        struct member *member = &run->members[rank];

        if (member->resume_ns && run->now_ns >= member->resume_ns) {
            run->crew->signal(run->crew, member->party, SIGCONT);
            member->resume_ns = 0;
        } else if (member->resume_ns) {
            due_ns = ferry_min64(due_ns, member->resume_ns);
        }
    }
    return due_ns;
}

bool run_excuses(const struct run *run, uint32_t rank, uint32_t peer)
{
    const struct ferry_faults *faults = &run->scenario->faults;

    return run->members[rank].touched || run->members[peer].touched ||
           run->broken[(size_t)rank * run->ranks + peer] || faults->allocation_fail ||
           faults->registration_fail || faults->datagram_loss > HEAVY_LOSS;
}
