/* The faults that a coordinator injects. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>

#include "harness/launch/run.h"
#include "os/clock.h"
#include "os/memory.h"
#include "util/bytes.h"

enum {
    STREAM_INJECTIONS = 0x73747269,
};

#define STOP_MAX_NS (200 * FERRY_MILLISECOND)
#define LINK_RETRY_NS FERRY_MILLISECOND

int ferry_coordinate_check(const struct ferry_scenario *scenario, bool borrows_proxies,
                           struct ferry_error *error)
{
    const struct ferry_faults *faults = &scenario->faults;
    const struct {
        const char *key;
        uint32_t value;
    } refused[] = {
        {"packet_corrupt", faults->packet_corrupt},
        {"packet_stale", faults->packet_stale},
        {"proxy_stops", faults->proxy_stops},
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

static int compare_injections(const void *left, const void *right)
{
    const struct injection *a = left;
    const struct injection *b = right;

    if (a->posted != b->posted)
        return a->posted < b->posted ? -1 : 1;
    return (a->random.state > b->random.state) - (a->random.state < b->random.state);
}

int run_plan_injections(struct run *run)
{
    const struct ferry_faults *faults = &run->scenario->faults;
    const uint32_t counts[INJECTION_KIND_COUNT] = {faults->link_breaks, faults->rank_stops,
                                                   faults->rank_crashes, faults->proxy_crashes,
                                                   faults->rank_hangs};
    struct ferry_plan plan;
    size_t total = 1;

    for (size_t kind = 0; kind < INJECTION_KIND_COUNT; kind++)
        total += counts[kind];
    run->injections = calloc(total, sizeof(*run->injections));
    run->broken = calloc(total, sizeof(*run->broken));
    if (!run->injections || !run->broken)
        return -ENOMEM;
    ferry_plan_init(&plan, run->scenario);
    run->planned = plan.count;
    for (enum injection_kind kind = 0; kind < INJECTION_KIND_COUNT; kind++) {
        for (uint32_t number = 0; number < counts[kind]; number++) {
            struct injection *injection = &run->injections[run->injection_count++];

            injection->kind = kind;
            injection->random = ferry_random_stream(run->scenario->run.seed, STREAM_INJECTIONS,
                                                    (uint64_t)kind << 32 | number);
            /* In the first half, so that they meet work in flight and recovery is tried too. */
            injection->posted = 1 + ferry_random_between(&injection->random, 0, plan.count / 2);
        }
    }
    qsort(run->injections, run->injection_count, sizeof(*run->injections), compare_injections);
    run->link_random = ferry_random_stream(run->scenario->run.seed, STREAM_INJECTIONS, UINT64_MAX);
    return 0;
}

static void log_injection(struct run *run, const struct process *process, const char *what)
{
    ferry_text_printf(&run->log, "after %" PRIu64 " operations were posted, %s %s\n", run->posted,
                      process->name, what);
    run->moved_ns = run->now_ns;
}

/* One that is running, among `count` from `first`. NULL if there is none. */
static struct process *pick(const struct run *run, struct ferry_random *random, uint32_t first,
                            uint32_t count)
{
    const uint32_t drawn = ferry_random_below(random, count);

    for (uint32_t i = 0; i < count; i++) {
        struct process *process = &run->processes[first + (drawn + i) % count];

        if (process->alive && !process->hung && !process->resume_ns)
            return process;
    }
    return NULL;
}

static void announce_gone(struct run *run, const struct process *gone)
{
    for (uint32_t rank = 0; rank < run->ranks; rank++) {
        struct process *process = &run->processes[rank];

        if (process->alive && !process->hung) {
            ferry_channel_begin(&process->channel, FERRY_FRAME_GONE, gone->actor.number);
            ferry_channel_add_number(&process->channel, !gone->alive);
        }
    }
}

/* Well short of every timeout, so nothing may fail for it. */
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

static void injection_rank(struct run *run, struct injection *injection)
{
    struct process *process = pick(run, &injection->random, 0, run->ranks);

    if (!process)
        return;
    if (injection->kind == INJECTION_RANK_STOP) {
        log_injection(run, process, "was stopped for a while");
        run->result->struck.rank_stops++;
        run->spawner->signal(run->spawner, process->actor, SIGSTOP);
        process->resume_ns = run->now_ns + stop_length(run, &injection->random);
        return;
    }
    process->touched = true;
    if (injection->kind == INJECTION_RANK_CRASH) {
        log_injection(run, process, "was killed");
        run->result->struck.rank_crashes++;
        run_kill(run, process);
    } else {
        log_injection(run, process, "was stopped for good");
        run->result->struck.rank_hangs++;
        run->spawner->signal(run->spawner, process->actor, SIGSTOP);
        process->hung = true;
        if (run->link_seeker == process)
            run->link_seeker = NULL;
    }
    announce_gone(run, process);
}

static void crash_proxy(struct run *run, struct injection *injection)
{
    struct process *process = pick(run, &injection->random, run->ranks, run->count - run->ranks);

    if (!process)
        return;
    for (uint32_t rank = 0; rank < run->ranks; rank++)
        run->processes[rank].touched |=
            run_proxy_of(run, rank) == process &&
            ferry_scenario_role_of(run->scenario, rank) != FERRY_ROLE_HOST;
    log_injection(run, process, "was killed, and started again");
    run->result->struck.proxy_crashes++;
    run_kill(run, process);
    run_start(run, process);
}

static void seek_link(struct run *run)
{
    struct process *process = pick(run, &run->link_random, 0, run->count);

    run->link_retry_ns = run->now_ns + LINK_RETRY_NS;
    if (!process)
        return;
    /* A far rank's queue pairs are all in its proxy. */
    if (!process->actor.proxy &&
        ferry_scenario_role_of(run->scenario, process->actor.number) == FERRY_ROLE_FAR)
        process = run_proxy_of(run, process->actor.number);
    run->link_seeker = process;
    ferry_channel_begin(&process->channel, FERRY_FRAME_FIND_LINK, 0);
    ferry_channel_add_number(&process->channel, ferry_random_next(&run->link_random));
}

uint64_t run_injection(struct run *run)
{
    uint64_t due_ns = UINT64_MAX;
    bool ending = false;

    /* Crashes take operations away, so the count may never be reached. */
    for (uint32_t rank = 0; rank < run->ranks; rank++)
        ending |= run->processes[rank].done && run->processes[rank].tally.posted;
    while (run->struck < run->injection_count &&
           (ending || run->posted >= run->injections[run->struck].posted)) {
        struct injection *injection = &run->injections[run->struck++];

        if (injection->kind == INJECTION_LINK_BREAK)
            run->link_breaks_due++;
        else if (injection->kind == INJECTION_PROXY_CRASH)
            crash_proxy(run, injection);
        else
            injection_rank(run, injection);
    }
    if (run->link_breaks_due && !run->link_seeker && run->now_ns >= run->link_retry_ns)
        seek_link(run);
    if (run->link_breaks_due && !run->link_seeker)
        due_ns = run->link_retry_ns;
    for (uint32_t rank = 0; rank < run->ranks; rank++) {
        struct process *process = &run->processes[rank];

        if (process->resume_ns && run->now_ns >= process->resume_ns) {
            run->spawner->signal(run->spawner, process->actor, SIGCONT);
            process->resume_ns = 0;
        } else if (process->resume_ns) {
            due_ns = ferry_min64(due_ns, process->resume_ns);
        }
    }
    return due_ns;
}
