/* Scenarios, findings and the soak, across the nodes. */
#include <inttypes.h>

#include "harness/judge.h"
#include "harness/output/verdict.h"
#include "harness/scenario_file.h"
#include "os/clock.h"
#include "os/file.h"
#include "tools/fuzz/draw.h"
#include "tools/run/replay.h"
#include "tools/validate/leader.h"
#include "util/assert.h"

/* A coordinator is silent until its run is over, and ends a stall by itself. */
#define REPLAY_PATIENCE_NS (1800 * FERRY_SECOND)

enum {
    SOAK_FINDINGS_MAX = 10,
    STREAM_SOAK = 0x736f616b,
};

void ferry_leader_add_replay(const struct ferry_leader *leader, const char *path,
                             struct ferry_text *text)
{
    ferry_text_add(text, "ferry validate ");
    if (path) {
        ferry_text_add(text, path[0] == '-' ? "./" : "");
        ferry_text_add_shell_word(text, path);
    } else {
        ferry_text_add(text, "--only pairs");
    }
    ferry_text_add(text, ferry_text_string(&leader->validation->machine_flags));
}

/* Releases `run`. `check.verdict` is what an untested run gets, or NULL for "untested". */
static void record_verdict(struct ferry_leader *leader, struct ferry_check check, json_t *run)
{
    const json_t *finding = json_object_get(run, "finding");
    const json_t *order = json_object_get(run, "order");
    const json_t *operations = json_object_get(run, "ops");
    const bool untested = ferry_member_is(run, "verdict", "untested");
    struct ferry_text message = {0};

    if (finding) {
        ferry_text_printf(&message, "%s: %s", ferry_member_text(finding, "kind"),
                          ferry_member_text(finding, "summary"));
    } else if (untested) {
        ferry_text_add(&message, ferry_member_text(run, "reason"));
    } else {
        ferry_text_printf(&message, "%" PRIu64 " operations completed",
                          ferry_member_count(operations, "completed"));
        if (ferry_member_count(operations, "failed"))
            ferry_text_printf(&message, ", and faults failed %" PRIu64,
                              ferry_member_count(operations, "failed"));
        if (order)
            ferry_text_add(&message, "; its order was reached");
    }
    if (!untested || !check.verdict)
        check.verdict = ferry_member_text(run, "verdict");
    check.message = ferry_text_string(&message);
    if (!untested)
        check.detail =
            finding ? ferry_member_text(finding, "message") : ferry_member_text(order, "note");
    check.run = run;
    ferry_leader_record(leader, &check);
    ferry_text_free(&message);
    json_decref(run);
}

void ferry_leader_record_run(struct ferry_leader *leader, struct ferry_check check, int status,
                             const struct ferry_result *result, const struct ferry_error *error,
                             const char *replay)
{
    if (!status) {
        record_verdict(leader, check, ferry_verdict_json(result, check.name, replay));
        return;
    }
    check.verdict = "unavailable";
    check.message = error->message;
    check.detail = ferry_text_string(&result->explanation);
    ferry_leader_record(leader, &check);
}

/* The next nodes in turn, one for each host if there are enough. */
static void line_up(struct ferry_leader *leader, uint32_t hosts, struct ferry_placement *placement)
{
    const uint32_t size = leader->node_set.size;

    FERRY_ASSERT(size > 0);
    for (placement->count = 0; placement->count < hosts && placement->count < size;
         placement->count++)
        placement->nodes[placement->count] = (leader->next_node + placement->count) % size;
    leader->next_node = (leader->next_node + placement->count) % size;
}

/* A shipped file that tests nothing here is no fault of the cluster's, and no pass either. */
static struct ferry_check check_for(const struct ferry_subject *subject,
                                    const struct ferry_placement *placement)
{
    return (struct ferry_check){.part = ferry_part_names[subject->part],
                                .name = subject->name,
                                .placement = placement,
                                .verdict = subject->given ? "untested" : "skipped"};
}

static bool can_force_order(const struct ferry_validation *validation,
                            const struct ferry_scenario *scenario)
{
    return scenario->schedule.policy == FERRY_POLICY_LISTED && !validation->uses_ferryd &&
           !validation->rank_command;
}

static void run_across(struct ferry_leader *leader, const struct ferry_subject *subject,
                       const struct ferry_scenario *scenario, const char *replay)
{
    const struct ferry_coordinate_options options = {.patience_ns =
                                                         leader->validation->patience_ns};
    struct ferry_result result = {.seed = 0};
    struct ferry_placement placement = {0};
    struct ferry_error error;
    const struct ferry_check check = check_for(subject, &placement);
    const struct ferry_scenario *given = &subject->scenario;

    line_up(leader, scenario->cluster.hosts, &placement);
    ferry_leader_begin(leader, "%s", subject->name);
    const int status =
        ferry_node_set_run(&leader->node_set, &placement, scenario, &options, &result, &error);

    if ((given->order_count || given->schedule.policy == FERRY_POLICY_LISTED) &&
        !can_force_order(leader->validation, given))
        ferry_replay_note_unforced(
            &result, "only with policy = listed, and without --use-ferryd or --rank-command");
    if (!status)
        ferry_judge_run(given, &result);
    ferry_leader_record_run(leader, check, status, &result, &error, replay);
    ferry_result_free(&result);
}

/* Processes can be held to an order only through memory that they share, so on one node. */
static void run_in_order(struct ferry_leader *leader, const struct ferry_subject *subject,
                         const char *replay)
{
    struct ferry_text text = {0};
    struct ferry_placement placement = {0};
    struct ferry_check check = check_for(subject, &placement);

    line_up(leader, 1, &placement);
    ferry_leader_begin(leader, "%s", subject->name);
    ferry_scenario_write(&subject->scenario, &text);
    struct ferry_process *process = ferry_node_set_ask(
        &leader->node_set, placement.nodes[0], "replay",
        json_pack("{so so so}", "scenario", ferry_json_string(ferry_text_string(&text)), "name",
                  ferry_json_string(subject->name), "replay", ferry_json_string(replay)));
    json_t *answers = ferry_node_set_collect(&leader->node_set, process, REPLAY_PATIENCE_NS);
    json_t *last = json_array_get(answers, json_array_size(answers) - 1);

    ferry_text_clear(&text);
    ferry_text_printf(&text, "%s in its order", subject->name);
    check.name = ferry_text_string(&text);
    if (json_object_get(last, "verdict")) {
        record_verdict(leader, check, json_incref(last));
    } else {
        check.verdict = "unavailable";
        check.message = ferry_member_text(last, "error");
        ferry_leader_record(leader, &check);
    }
    json_decref(answers);
    ferry_text_free(&text);
}

void ferry_leader_check_subject(struct ferry_leader *leader, const struct ferry_subject *subject)
{
    const struct ferry_validation *validation = leader->validation;
    const bool listed = subject->scenario.schedule.policy == FERRY_POLICY_LISTED;
    const bool ordered = can_force_order(validation, &subject->scenario);
    const bool across = !ordered || leader->node_set.size > 1 || validation->holds;
    /* A scenario is run until every node has had a part. A kept finding is about the code. */
    const uint32_t reach =
        subject->given || subject->part == FERRY_PART_SCENARIOS ? leader->node_set.size : 1;
    struct ferry_scenario scenario = subject->scenario; /* Borrows its arrays. */
    struct ferry_text replay = {0};
    struct ferry_error error;

    if (listed)
        ferry_replay_take_faults(&scenario);
    if (ferry_coordinate_check(&scenario, validation->uses_ferryd, &error)) {
        ferry_leader_begin(leader, "%s", subject->name);
        ferry_leader_record(
            leader, &(struct ferry_check){.part = ferry_part_names[subject->part],
                                          .name = subject->name,
                                          .verdict = subject->given ? "unavailable" : "skipped",
                                          .message = error.message});
        return;
    }
    ferry_leader_add_replay(leader, subject->path, &replay);
    ferry_text_add(&replay, ferry_text_string(&validation->scenario_flags));
    if (ordered)
        run_in_order(leader, subject, ferry_text_string(&replay));
    if (reach > 1)
        leader->next_node = 0;
    for (uint32_t reached = 0; across && reached < reach && ferry_leader_goes_on(leader);
         reached += scenario.cluster.hosts)
        run_across(leader, subject, &scenario, ferry_text_string(&replay));
    ferry_text_free(&replay);
}

static bool counts_for(const json_t *check, enum ferry_part part)
{
    const json_t *order = json_object_get(json_object_get(check, "run"), "order");

    if (!ferry_member_is(check, "part", ferry_part_names[part]))
        return false;
    return ferry_member_is(check, "verdict", "finding") ||
           (ferry_member_is(check, "verdict", "pass") &&
            (part != FERRY_PART_FINDINGS || ferry_member_flag(order, "reached")));
}

void ferry_leader_check_part_was_tested(struct ferry_leader *leader, enum ferry_part part)
{
    const json_t *report = leader->node_set.report;

    for (size_t i = 0; i < ferry_member_size(report, "checks"); i++) {
        if (counts_for(ferry_member_item(report, "checks", i), part))
            return;
    }
    ferry_leader_begin(leader, "%s", ferry_part_names[part]);
    ferry_leader_record(
        leader, &(struct ferry_check){.part = ferry_part_names[part],
                                      .name = ferry_part_names[part],
                                      .verdict = leader->validation->only ? "untested" : "skipped",
                                      .message = part == FERRY_PART_FINDINGS
                                                     ? "no finding reached its order"
                                                     : "every scenario was skipped"});
}

static void keep_finding(struct ferry_leader *leader, struct ferry_scenario *scenario,
                         struct ferry_result *result, struct ferry_text *replay)
{
    const char *directory = leader->validation->findings_directory;
    struct ferry_text path = {0};
    struct ferry_error error;

    ferry_text_printf(&path, "%s/%s-%" PRIu64 ".ini", directory,
                      ferry_finding_kind_names[result->finding.kind], scenario->run.seed);
    ferry_scenario_set_finding(scenario, &result->finding);
    if (ferry_directory_make(directory, &error) ||
        ferry_scenario_save(scenario, ferry_text_string(&path), &error))
        ferry_text_printf(&result->explanation, "It could not be saved: %s\n", error.message);
    ferry_leader_add_replay(leader, ferry_text_string(&path), replay);
    ferry_text_free(&path);
}

/* Returns whether it passed, and adds its operations to the count. */
static bool soak_once(struct ferry_leader *leader, uint64_t number, uint64_t *operations)
{
    const struct ferry_validation *validation = leader->validation;
    const struct ferry_coordinate_options options = {.patience_ns = validation->patience_ns};
    struct ferry_random random = ferry_random_stream(validation->seed, STREAM_SOAK, number);
    struct ferry_error error = {"out of memory"};
    struct ferry_result result = {.seed = 0};
    struct ferry_placement placement = {.count = 0};
    struct ferry_scenario scenario;
    struct ferry_text replay = {0};
    struct ferry_error name;

    ferry_fail(&name, 0, "soak run %" PRIu64, number);
    ferry_leader_begin(leader, "%s", name.message);
    int status = ferry_draw_for_processes(&random, &scenario);

    if (!status) {
        if (validation->uses_ferryd)
            scenario.faults.proxy_crashes = scenario.faults.link_breaks = 0;
        line_up(leader, scenario.cluster.hosts, &placement);
        /* Or with an even number of both, the same nodes would always meet. */
        leader->next_node = ferry_random_below(&random, leader->node_set.size);
        status =
            ferry_node_set_run(&leader->node_set, &placement, &scenario, &options, &result, &error);
        if (!status && !ferry_result_passed(&result) && ferry_node_set_is_whole(&leader->node_set))
            keep_finding(leader, &scenario, &result, &replay);
        ferry_scenario_free(&scenario);
    }
    const bool passed = !status && ferry_result_passed(&result);
    const struct ferry_check check = {
        .part = ferry_part_names[FERRY_PART_SOAK], .name = name.message, .placement = &placement};

    if (!passed)
        ferry_leader_record_run(leader, check, status, &result, &error, ferry_text_string(&replay));
    *operations += result.ops.completed;
    ferry_result_free(&result);
    ferry_text_free(&replay);
    return passed;
}

void ferry_leader_soak(struct ferry_leader *leader)
{
    const struct ferry_validation *validation = leader->validation;
    const uint64_t began_ns = ferry_clock_ns();
    struct ferry_error message;
    uint64_t operations = 0;
    uint64_t passes = 0;
    uint64_t runs = 0;

    do
        passes += soak_once(leader, runs++, &operations);
    while (ferry_leader_goes_on(leader) && runs - passes < SOAK_FINDINGS_MAX &&
           ferry_clock_ns() - began_ns < validation->soak_ns);
    ferry_fail(&message, 0,
               "%" PRIu64 " of %" PRIu64 " drawn scenarios passed, with %" PRIu64
               " operations; --seed %" PRIu64,
               passes, runs, operations, validation->seed);
    ferry_node_set_record(&leader->node_set, "",
                          json_pack("{s{so so so so}}", "soak", "seed",
                                    ferry_json_number(validation->seed), "runs",
                                    ferry_json_number(runs), "passed", ferry_json_number(passes),
                                    "ops", ferry_json_number(operations)));
    leader->began_ns = began_ns;
    /* The runs that did not pass have checks of their own. */
    if (passes)
        ferry_leader_record(leader,
                            &(struct ferry_check){.part = ferry_part_names[FERRY_PART_SOAK],
                                                  .name = "soak",
                                                  .verdict = operations ? "pass" : "untested",
                                                  .message = message.message});
}
