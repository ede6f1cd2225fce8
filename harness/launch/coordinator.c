#include "harness/launch/coordinator.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "harness/explain.h"
#include "harness/launch/run.h"
#include "os/clock.h"
#include "util/assert.h"
#include "util/bytes.h"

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

static bool is_unready(const struct process *process)
{
    return process->actor.proxy && process->alive && !process->ready;
}

static bool is_working(const struct process *process)
{
    return !process->actor.proxy && process->alive && !process->hung &&
           (!process->done || process->resume_ns);
}

static bool is_living_rank(const struct process *process)
{
    return !process->actor.proxy && process->alive;
}

static bool is_alive(const struct process *process)
{
    return process->alive;
}

static bool owes_answer(const struct process *process)
{
    return process->asked;
}

static const struct process *find(const struct run *run, bool (*test)(const struct process *))
{
    for (uint32_t i = 0; i < run->count; i++) {
        if (test(&run->processes[i]))
            return &run->processes[i];
    }
    return NULL;
}

/* Until no process passes the test, or the run is decided. */
static void wait_while(struct run *run, bool (*test)(const struct process *), bool injections,
                       const char *complaint)
{
    char time[FERRY_TIME_TEXT_MAX];

    run->moved_ns = run->now_ns = ferry_clock_ns();
    while (!run_is_decided(run)) {
        const uint64_t due_ns = injections ? run_injection(run) : UINT64_MAX;
        const struct process *process = find(run, test);

        if (!process)
            return;
        if (run->options->progress)
            run->options->progress->show(run->options->progress, run->completed, run->planned);
        if (run->now_ns >= run->moved_ns + run->patience_ns)
            ferry_finding_report(&run->result->finding, FERRY_FINDING_STALL, "no progress",
                                 "nothing has moved for %s, and %s %s",
                                 ferry_explain_time(time, run->patience_ns), process->name,
                                 complaint);
        else if (!run->status)
            run_exchange(run, ferry_min64(due_ns, run->moved_ns + run->patience_ns));
    }
}

static void finish(struct run *run, uint32_t first, uint32_t end)
{
    for (uint32_t i = first; i < end && !run_is_decided(run); i++) {
        struct process *process = &run->processes[i];

        if (process->hung)
            run_kill(run, process);
        if (process->alive)
            ferry_channel_begin(&process->channel, FERRY_FRAME_FINISH, 0);
    }
}

static void perform(struct run *run)
{
    for (uint32_t i = run->ranks; i < run->count; i++)
        run_start(run, &run->processes[i]);
    wait_while(run, is_unready, false, "has not come up");
    for (uint32_t rank = 0; rank < run->ranks && !run_is_decided(run); rank++)
        run_start(run, &run->processes[rank]);
    wait_while(run, is_working, true, "has work left");
    finish(run, 0, run->ranks);
    wait_while(run, is_living_rank, false, "does not end");
    finish(run, run->ranks, run->count);
    wait_while(run, is_alive, false, "does not end");
}

static void explain_process(struct ferry_text *text, const struct process *process)
{
    if (process->hung)
        ferry_text_printf(text, "%s is stopped for good\n", process->name);
    else if (process->asked)
        ferry_text_printf(text, "%s does not answer\n", process->name);
    ferry_text_add(text, ferry_text_string(&process->state));
}

/* Adds the faults so far and every process's state to the finding. */
static void explain(struct run *run)
{
    struct ferry_text *text = &run->result->explanation;
    const uint64_t deadline_ns = ferry_clock_ns() + ANSWER_WAIT_NS;
    const bool explained = text->length > 0;

    for (uint32_t i = 0; i < run->count && !explained; i++) {
        struct process *process = &run->processes[i];

        if (process->resume_ns)
            run->spawner->signal(run->spawner, process->actor, SIGCONT);
        process->asked = process->alive && !process->hung;
        if (process->asked)
            ferry_channel_begin(&process->channel, FERRY_FRAME_DESCRIBE, 0);
    }
    while (find(run, owes_answer) && !run->status && run->now_ns < deadline_ns)
        run_exchange(run, deadline_ns);
    ferry_text_add(text, ferry_text_string(&run->log));
    if (run->spawner->survey && !explained)
        run->spawner->survey(run->spawner, &run->ends, text);
    ferry_ends_explain(&run->ends, text);
    for (uint32_t i = 0; i < run->count; i++)
        explain_process(text, &run->processes[i]);
}

static void sum_up(const struct run *run)
{
    struct ferry_result *result = run->result;

    result->seed = run->scenario->run.seed;
    for (uint32_t rank = 0; rank < run->ranks; rank++) {
        const struct process *process = &run->processes[rank];

        result->ops.posted += process->tally.posted;
        result->ops.completed += process->tally.completed;
        result->bytes += process->tally.bytes;
        result->digest = ferry_random_mix(result->digest ^ process->digest);
    }
    result->ops.failed = result->ops.posted - result->ops.completed;
}

static int open_run(struct run *run)
{
    run->ranks = ferry_scenario_ranks(run->scenario);
    run->count = run->ranks + (run->spawner->borrows_proxies ? 0 : run->scenario->cluster.hosts);
    run->secret = ferry_random_fresh();
    FERRY_ASSERT(run->count > 0);
    run->processes = calloc(run->count, sizeof(*run->processes));
    run->polls = calloc(run->count, sizeof(*run->polls));
    if (!run->processes || !run->polls || run_plan_injections(run))
        return ferry_fail(run->error, -ENOMEM, "there is no memory to conduct the run");
    for (uint32_t i = 0; i < run->count; i++) {
        struct process *process = &run->processes[i];

        process->actor.proxy = i >= run->ranks;
        process->actor.number = process->actor.proxy ? i - run->ranks : i;
        (void)snprintf(process->name, sizeof(process->name), "%s %u",
                       process->actor.proxy ? "proxy" : "rank", process->actor.number);
    }
    return 0;
}

static void close_run(struct run *run)
{
    for (uint32_t i = 0; run->processes && i < run->count; i++) {
        run_kill(run, &run->processes[i]);
        ferry_text_free(&run->processes[i].state);
    }
    ferry_text_free(&run->log);
    ferry_ends_free(&run->ends);
    free(run->processes);
    free(run->polls);
    free(run->injections);
    free(run->broken);
}

int ferry_coordinate(const struct ferry_settings *settings, const struct ferry_scenario *scenario,
                     struct ferry_spawner *spawner, const struct ferry_coordinate_options *options,
                     struct ferry_result *result, struct ferry_error *error)
{
    const uint64_t start_ns = ferry_clock_ns();
    struct run run = {
        .settings = settings,
        .scenario = scenario,
        .spawner = spawner,
        .options = options,
        .result = result,
        .error = error,
        .patience_ns = options->patience_ns ? options->patience_ns : patience_for(scenario),
    };

    run.status = ferry_coordinate_check(scenario, spawner->borrows_proxies, error);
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
