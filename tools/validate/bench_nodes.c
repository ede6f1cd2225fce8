#include "tools/validate/bench_nodes.h"

#include <string.h>

#include "os/clock.h"
#include "tools/validate/bench_work.h"

/* The source is silent until it is done, and the connection has timeouts of its own. */
#define SOURCE_PATIENCE_NS UINT64_MAX

static enum ferry_exit explain_halt(const struct ferry_leader *leader, struct ferry_error *error)
{
    json_t *report = leader->node_set.report;
    const enum ferry_exit status = ferry_report_conclude(report);

    ferry_fail(error, 0, "%s",
               ferry_interruption ? "interrupted" : ferry_member_text(report, "summary"));
    return ferry_interruption || status == FERRY_EXIT_PASS ? FERRY_EXIT_UNAVAILABLE : status;
}

enum ferry_exit ferry_bench_nodes_open(struct ferry_leader *leader,
                                       const struct ferry_validation *validation,
                                       struct ferry_error *error)
{
    *leader = (struct ferry_leader){.validation = validation};
    if (ferry_node_set_open(&leader->node_set, validation, error))
        return FERRY_EXIT_UNAVAILABLE;
    ferry_node_set_muster(&leader->node_set);
    if (ferry_leader_goes_on(leader))
        ferry_leader_survey(leader);
    ferry_leader_begin(leader, "%s", "");
    return ferry_leader_goes_on(leader) ? FERRY_EXIT_PASS : explain_halt(leader, error);
}

/* Takes `answer` into `job`, or else says how that node's half failed. */
static enum ferry_exit take_answer(const struct ferry_node_set_node *node, const json_t *answer,
                                   struct ferry_bench_job *job, struct ferry_error *error)
{
    const char *cause = ferry_member_text(answer, "error");

    if (ferry_bench_job_read(answer, job))
        return FERRY_EXIT_PASS;
    ferry_fail(error, 0, "%s: %s", node->name, cause[0] ? cause : "its half never started");
    return ferry_member_flag(answer, "finding") ? FERRY_EXIT_FINDING : FERRY_EXIT_UNAVAILABLE;
}

static enum ferry_exit await_target(struct ferry_node_set *node_set,
                                    const struct ferry_process *target, struct ferry_bench_job *job,
                                    struct ferry_error *error)
{
    const uint64_t end_ns = ferry_clock_ns() + node_set->validation->deadline_ns;

    while (!strchr(ferry_text_string(&target->output), '\n') &&
           (target->dialled ? target->socket >= 0 : !target->wait_status) &&
           ferry_node_set_is_whole(node_set) && ferry_clock_ns() < end_ns)
        ferry_node_set_pump(node_set, true);

    const char *line = ferry_text_string(&target->output);
    json_t *answer = json_loadb(line, strcspn(line, "\n"), 0, NULL);
    const enum ferry_exit status = take_answer(&node_set->nodes[1], answer, job, error);

    json_decref(answer);
    return status;
}

static enum ferry_exit run_source(struct ferry_node_set *node_set, struct ferry_bench_job *job,
                                  struct ferry_error *error)
{
    job->half.is_target = false;

    struct ferry_process *source =
        ferry_node_set_ask(node_set, 0, "bench", ferry_bench_job_write(job));
    json_t *answers = ferry_node_set_collect(node_set, source, SOURCE_PATIENCE_NS);
    const enum ferry_exit status =
        take_answer(&node_set->nodes[0], json_array_get(answers, 0), job, error);

    json_decref(answers);
    return status;
}

enum ferry_exit ferry_bench_nodes_measure(struct ferry_leader *leader,
                                          struct ferry_bench_table *table,
                                          struct ferry_error *error)
{
    struct ferry_node_set *node_set = &leader->node_set;
    struct ferry_bench_job job = {.half = {.is_target = true, .job_key = ferry_random_fresh() | 1},
                                  .table = *table};
    struct ferry_process *target =
        ferry_node_set_ask(node_set, 1, "bench", ferry_bench_job_write(&job));

    if (!target)
        return (enum ferry_exit)ferry_fail(error, FERRY_EXIT_UNAVAILABLE, "out of memory");

    enum ferry_exit status = await_target(node_set, target, &job, error);

    if (status == FERRY_EXIT_PASS)
        status = run_source(node_set, &job, error);
    ferry_node_set_signal(node_set, target, SIGKILL);
    ferry_node_set_reap(node_set, target);
    *table = job.table;
    return ferry_node_set_is_whole(node_set) ? status : explain_halt(leader, error);
}
