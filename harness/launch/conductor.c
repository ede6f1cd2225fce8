#include "harness/launch/conductor.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/assert.h"
#include "core/bytes.h"
#include "harness/explain.h"
#include "harness/launch/run.h"
#include "os/clock.h"

#define MARGIN_NS (10 * FERRY_SECOND)
#define TIMEOUT_WAIT_MAX_NS (120 * FERRY_SECOND)
#define ANSWER_WAIT_NS (3 * FERRY_SECOND)
#define SLOWEST_BYTE_NS 500 /* Soft-RoCE in a busy guest. */

/* Long enough for the timeouts that end a silent connection, and for the largest operations. */
static uint64_t patience_for(const struct ferry_scenario *scenario)
{
    const uint64_t ranks = ferry_scenario_ranks(scenario);
    uint64_t timeout_ns = 0;
    uint64_t size = scenario->listed ? 0 : scenario->workload.size.most;

    for (uint32_t host = 0; host < scenario->cluster.hosts; host++) {
        const struct ferry_config *config = ferry_scenario_config(scenario, host);

        timeout_ns = ferry_max64(timeout_ns, config->stall_timeout_ns);
        timeout_ns = ferry_max64(timeout_ns, config->connect_timeout_ns);
        timeout_ns =
            ferry_max64(timeout_ns, 2 * config->keepalive_ns +
                                        config->link_timeout_ns * (config->link_retries + 1));
    }
    for (uint32_t i = 0; i < scenario->operation_count; i++)
        size = ferry_max64(size, scenario->operations[i].size);
    return MARGIN_NS + ferry_min64(timeout_ns, TIMEOUT_WAIT_MAX_NS) +
           scenario->workload.late_by_ns + size * ranks * SLOWEST_BYTE_NS;
}

static bool is_unready(const struct member *member)
{
    return member->party.proxy && member->alive && !member->ready;
}

static bool is_working(const struct member *member)
{
    return !member->party.proxy && member->alive && !member->hung &&
           (!member->done || member->resume_ns);
}

static bool is_living_rank(const struct member *member)
{
    return !member->party.proxy && member->alive;
}

static bool is_alive(const struct member *member)
{
    return member->alive;
}

static bool owes_answer(const struct member *member)
{
    return member->asked;
}

static const struct member *find(const struct run *run, bool (*test)(const struct member *))
{
    for (uint32_t i = 0; i < run->count; i++) {
        if (test(&run->members[i]))
            return &run->members[i];
    }
    return NULL;
}

/* Until no process passes the test, or the run is decided. */
static void wait_while(struct run *run, bool (*test)(const struct member *), bool strikes,
                       const char *complaint)
{
    char time[FERRY_TIME_TEXT_MAX];

    run->moved_ns = run->now_ns = ferry_clock_ns();
    while (!run_is_decided(run)) {
        const uint64_t due_ns = strikes ? run_strike(run) : UINT64_MAX;
        const struct member *member = find(run, test);

        if (!member)
            return;
        if (run->now_ns >= run->moved_ns + run->patience_ns)
            ferry_finding_report(&run->result->finding, FERRY_FINDING_STALL, "no progress",
                                 "nothing has moved for %s, and %s %s",
                                 ferry_explain_time(time, run->patience_ns), member->name,
                                 complaint);
        else if (!run->status)
            run_exchange(run, ferry_min64(due_ns, run->moved_ns + run->patience_ns));
    }
}

static void finish(struct run *run, uint32_t first, uint32_t end)
{
    for (uint32_t i = first; i < end && !run_is_decided(run); i++) {
        struct member *member = &run->members[i];

        if (member->hung)
            run_kill(run, member);
        if (member->alive)
            ferry_channel_begin(&member->channel, FERRY_FRAME_FINISH, 0);
    }
}

static void perform(struct run *run)
{
    for (uint32_t i = run->ranks; i < run->count; i++)
        run_start(run, &run->members[i]);
    wait_while(run, is_unready, false, "has not come up");
    for (uint32_t rank = 0; rank < run->ranks && !run_is_decided(run); rank++)
        run_start(run, &run->members[rank]);
    wait_while(run, is_working, true, "has work left");
    finish(run, 0, run->ranks);
    wait_while(run, is_living_rank, false, "does not end");
    finish(run, run->ranks, run->count);
    wait_while(run, is_alive, false, "does not end");
}

static void explain_member(struct ferry_text *text, const struct member *member)
{
    if (member->hung)
        ferry_text_printf(text, "%s is stopped for good\n", member->name);
    else if (member->asked)
        ferry_text_printf(text, "%s does not answer\n", member->name);
    ferry_text_add(text, ferry_text_string(&member->state));
}

/* Adds the faults so far and every process's state to the finding. */
static void explain(struct run *run)
{
    struct ferry_text *text = &run->result->explanation;
    const uint64_t deadline_ns = ferry_clock_ns() + ANSWER_WAIT_NS;
    const bool explained = text->length > 0;

    for (uint32_t i = 0; i < run->count && !explained; i++) {
        struct member *member = &run->members[i];

        if (member->resume_ns)
            run->crew->signal(run->crew, member->party, SIGCONT);
        member->asked = member->alive && !member->hung;
        if (member->asked)
            ferry_channel_begin(&member->channel, FERRY_FRAME_DESCRIBE, 0);
    }
    while (find(run, owes_answer) && !run->status && run->now_ns < deadline_ns)
        run_exchange(run, deadline_ns);
    ferry_text_add(text, ferry_text_string(&run->log));
    if (run->crew->survey && !explained)
        run->crew->survey(run->crew, &run->ends, text);
    ferry_ends_explain(&run->ends, text);
    for (uint32_t i = 0; i < run->count; i++)
        explain_member(text, &run->members[i]);
}

static void sum_up(const struct run *run)
{
    struct ferry_result *result = run->result;

    result->seed = run->scenario->run.seed;
    for (uint32_t rank = 0; rank < run->ranks; rank++) {
        const struct member *member = &run->members[rank];

        result->ops.posted += member->tally.posted;
        result->ops.completed += member->tally.completed;
        result->bytes += member->tally.bytes;
        result->digest = ferry_random_mix(result->digest ^ member->digest);
    }
    result->ops.failed = result->ops.posted - result->ops.completed;
}

static int open_run(struct run *run)
{
    run->ranks = ferry_scenario_ranks(run->scenario);
    run->count = run->ranks + (run->crew->borrows_proxies ? 0 : run->scenario->cluster.hosts);
    run->secret = ferry_random_fresh();
    FERRY_ASSERT(run->count > 0);
    run->members = calloc(run->count, sizeof(*run->members));
    run->polls = calloc(run->count, sizeof(*run->polls));
    if (!run->members || !run->polls || run_plan_strikes(run))
        return ferry_fail(run->error, -ENOMEM, "there is no memory to conduct the run");
    for (uint32_t i = 0; i < run->count; i++) {
        struct member *member = &run->members[i];

        member->party.proxy = i >= run->ranks;
        member->party.number = member->party.proxy ? i - run->ranks : i;
        (void)snprintf(member->name, sizeof(member->name), "%s %u",
                       member->party.proxy ? "proxy" : "rank", member->party.number);
    }
    return 0;
}

static void close_run(struct run *run)
{
    for (uint32_t i = 0; run->members && i < run->count; i++) {
        run_kill(run, &run->members[i]);
        ferry_text_free(&run->members[i].state);
    }
    ferry_text_free(&run->log);
    ferry_ends_free(&run->ends);
    free(run->members);
    free(run->polls);
    free(run->strikes);
    free(run->broken);
}

int ferry_conduct(const struct ferry_settings *settings, const struct ferry_scenario *scenario,
                  struct ferry_crew *crew, const struct ferry_conduct_options *options,
                  struct ferry_result *result, struct ferry_error *error)
{
    const uint64_t start_ns = ferry_clock_ns();
    struct run run = {
        .settings = settings,
        .scenario = scenario,
        .crew = crew,
        .options = options,
        .result = result,
        .error = error,
        .patience_ns = options->patience_ns ? options->patience_ns : patience_for(scenario),
    };

    run.status = ferry_conduct_check(scenario, crew->borrows_proxies, error);
    if (!run.status)
        run.status = open_run(&run);
    if (!run.status) {
        perform(&run);
        if (!ferry_result_passed(result))
            explain(&run);
        sum_up(&run);
    }
    if (options->faults)
        ferry_text_add(options->faults, ferry_text_string(&run.log));
    close_run(&run);
    result->wall_ns = ferry_clock_ns() - start_ns;
    return run.status;
}
