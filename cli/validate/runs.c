/* Scenarios, findings and the soak, across the nodes. */
#include <inttypes.h>

#include "cli/validate/leader.h"
#include "core/assert.h"
#include "harness/output/verdict.h"
#include "harness/scenario_file.h"
#include "os/clock.h"
#include "os/file.h"
#include "sim/fuzz/draw.h"
#include "sim/fuzz/replay.h"

/* A conductor is silent until its run is over, and ends a stall by itself. */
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

/* Releases `run`. */
static void record_verdict(struct ferry_leader *leader, struct ferry_check check, json_t *run)
{
    const json_t *finding = json_object_get(run, "finding");
    const json_t *order = json_object_get(run, "order");
    const json_t *operations = json_object_get(run, "ops");
    struct ferry_text message = {0};

    if (finding) {
        ferry_text_printf(&message, "%s: %s", ferry_member_text(finding, "kind"),
                          ferry_member_text(finding, "summary"));
    } else {
        ferry_text_printf(&message, "%" PRIu64 " operations completed",
                          ferry_member_count(operations, "completed"));
        if (ferry_member_count(operations, "failed"))
            ferry_text_printf(&message, ", and faults failed %" PRIu64,
                              ferry_member_count(operations, "failed"));
        if (order)
            ferry_text_printf(&message, "; its order was %s",
                              ferry_member_flag(order, "reached") ? "reached" : "NOT reached");
    }
    check.verdict = finding ? "finding" : "pass";
    check.message = ferry_text_string(&message);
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
static void line_up(struct ferry_leader *leader, uint32_t hosts, struct ferry_lineup *lineup)
{
    const uint32_t size = leader->fleet.size;

    FERRY_ASSERT(size > 0);
    for (lineup->count = 0; lineup->count < hosts && lineup->count < size; lineup->count++)
        lineup->nodes[lineup->count] = (leader->next_node + lineup->count) % size;
    leader->next_node = (leader->next_node + lineup->count) % size;
}

static void run_across(struct ferry_leader *leader, const struct ferry_subject *subject,
                       const struct ferry_scenario *scenario, const char *replay)
{
    const struct ferry_conduct_options options = {.patience_ns = leader->validation->patience_ns};
    struct ferry_result result = {.seed = 0};
    struct ferry_lineup lineup;
    struct ferry_error error;
    const struct ferry_check check = {
        .part = ferry_part_names[subject->part], .name = subject->name, .lineup = &lineup};

    line_up(leader, scenario->cluster.hosts, &lineup);
    ferry_leader_begin(leader, "%s", subject->name);
    const int status =
        ferry_fleet_run(&leader->fleet, &lineup, scenario, &options, &result, &error);

    ferry_leader_record_run(leader, check, status, &result, &error, replay);
    ferry_result_free(&result);
}

/* Processes can be held to an order only through memory that they share, so on one node. */
static void run_in_order(struct ferry_leader *leader, const struct ferry_subject *subject,
                         const char *replay)
{
    struct ferry_text text = {0};
    struct ferry_lineup lineup;
    struct ferry_check check = {.part = ferry_part_names[subject->part], .lineup = &lineup};

    line_up(leader, 1, &lineup);
    ferry_leader_begin(leader, "%s", subject->name);
    ferry_scenario_write(&subject->scenario, &text);
    struct ferry_process *process = ferry_fleet_ask(
        &leader->fleet, lineup.nodes[0], "replay",
        json_pack("{so so so}", "scenario", ferry_json_string(ferry_text_string(&text)), "name",
                  ferry_json_string(subject->name), "replay", ferry_json_string(replay)));
    json_t *answers = ferry_fleet_collect(&leader->fleet, process, REPLAY_PATIENCE_NS);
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
    const bool ordered = listed && !validation->uses_ferryd && !validation->rank_command;
    const bool across = !ordered || leader->fleet.size > 1 || validation->holds;
    /* A scenario is run until every node has had a part. A kept finding is about the code. */
    const uint32_t reach =
        subject->given || subject->part == FERRY_PART_SCENARIOS ? leader->fleet.size : 1;
    struct ferry_scenario scenario = subject->scenario; /* Borrows its arrays. */
    struct ferry_text replay = {0};
    struct ferry_error error;

    if (listed)
        ferry_replay_take_faults(&scenario);
    if (ferry_conduct_check(&scenario, validation->uses_ferryd, &error)) {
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
    const struct ferry_conduct_options options = {.patience_ns = validation->patience_ns};
    struct ferry_random random = ferry_random_stream(validation->seed, STREAM_SOAK, number);
    struct ferry_error error = {"out of memory"};
    struct ferry_result result = {.seed = 0};
    struct ferry_lineup lineup = {.count = 0};
    struct ferry_scenario scenario;
    struct ferry_recipe recipe;
    struct ferry_text replay = {0};
    struct ferry_error name;

    ferry_fail(&name, 0, "soak run %" PRIu64, number);
    ferry_leader_begin(leader, "%s", name.message);
    ferry_recipe_draw(&random, &recipe);
    int status = ferry_recipe_make(&recipe, true, &scenario);

    if (!status) {
        if (validation->uses_ferryd)
            scenario.faults.proxy_crashes = scenario.faults.link_breaks = 0;
        line_up(leader, scenario.cluster.hosts, &lineup);
        /* Or with an even number of both, the same nodes would always meet. */
        leader->next_node = ferry_random_below(&random, leader->fleet.size);
        status = ferry_fleet_run(&leader->fleet, &lineup, &scenario, &options, &result, &error);
        if (!status && !ferry_result_passed(&result) && ferry_fleet_is_whole(&leader->fleet))
            keep_finding(leader, &scenario, &result, &replay);
        ferry_scenario_free(&scenario);
    }
    const bool passed = !status && ferry_result_passed(&result);
    const struct ferry_check check = {
        .part = ferry_part_names[FERRY_PART_SOAK], .name = name.message, .lineup = &lineup};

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
    ferry_fleet_record(&leader->fleet, "",
                       json_pack("{s{so so so so}}", "soak", "seed",
                                 ferry_json_number(validation->seed), "runs",
                                 ferry_json_number(runs), "passed", ferry_json_number(passes),
                                 "ops", ferry_json_number(operations)));
    leader->began_ns = began_ns;
    /* The runs that did not pass have checks of their own. */
    if (passes)
        ferry_leader_record(leader, &(struct ferry_check){.part = ferry_part_names[FERRY_PART_SOAK],
                                                          .name = "soak",
                                                          .verdict = "pass",
                                                          .message = message.message});
}
