/* Bandwidth and latency between far ranks on each pair of nodes, one pair at a time. */
#include "cli/validate/leader.h"
#include "os/clock.h"

enum {
    WRITE_SIZE = 1 << 20,
    WINDOW = 8,
};

static void note_speed(json_t *pairs, uint32_t from, uint32_t to, const struct ferry_speed *speed)
{
    json_array_append_new(pairs, json_pack("{si si so so}", "from", (int)from, "to", (int)to,
                                           "bytes_per_s", ferry_json_number(speed->bandwidth),
                                           "latency_ns", ferry_json_number(speed->latency_ns)));
}

/* A run that fails is recorded as a check of its own. */
static bool measure(struct ferry_leader *leader, uint32_t first, uint32_t second,
                    struct ferry_speed speeds[2])
{
    const struct ferry_validation *validation = leader->validation;
    const struct ferry_lineup lineup = {{first, second}, first == second ? 1 : 2};
    const struct ferry_conduct_options options = {
        .patience_ns = validation->patience_ns, .meter_ns = validation->meter_ns, .speeds = speeds};
    const struct ferry_check check = {
        .part = ferry_part_names[FERRY_PART_PAIRS], .name = "speed", .lineup = &lineup};
    struct ferry_result result = {.seed = 0};
    struct ferry_text replay = {0};
    struct ferry_scenario scenario;
    struct ferry_error error;

    ferry_scenario_init(&scenario);
    scenario.cluster.hosts = 2;
    scenario.cluster.ranks_per_host = 1;
    scenario.cluster.role = FERRY_CLUSTER_FAR;
    scenario.proxy = validation->settings.core;
    scenario.workload.size = (struct ferry_size_range){WRITE_SIZE, WRITE_SIZE};
    scenario.workload.window = WINDOW;
    ferry_leader_begin(leader, "speed of nodes %u and %u", first, second);
    const int status =
        ferry_fleet_run(&leader->fleet, &lineup, &scenario, &options, &result, &error);
    const bool passed = !status && ferry_result_passed(&result);

    ferry_leader_add_replay(leader, NULL, &replay);
    ferry_text_add(&replay, ferry_text_string(&validation->scenario_flags));
    if (!passed)
        ferry_leader_record_run(leader, check, status, &result, &error, ferry_text_string(&replay));
    ferry_text_free(&replay);
    ferry_result_free(&result);
    return passed;
}

static void keep_better(json_t *pair, const struct ferry_speed *speed)
{
    if (speed->bandwidth > ferry_member_count(pair, "bytes_per_s"))
        json_object_set_new(pair, "bytes_per_s", ferry_json_number(speed->bandwidth));
    if (speed->latency_ns < ferry_member_count(pair, "latency_ns"))
        json_object_set_new(pair, "latency_ns", ferry_json_number(speed->latency_ns));
}

/* A busy moment is not a slow link. The two directions of a pair lie side by side. */
static void measure_slow_ones_again(struct ferry_leader *leader, json_t *pairs)
{
    for (size_t i = 0; i < json_array_size(pairs) && ferry_leader_goes_on(leader); i += 2) {
        json_t *there = json_array_get(pairs, i);
        json_t *back = json_array_get(pairs, i + 1);
        struct ferry_speed speeds[2] = {{0, 0}};

        if (!(ferry_member_flag(there, "slow") || ferry_member_flag(back, "slow")) ||
            !measure(leader, (uint32_t)ferry_member_count(there, "from"),
                     (uint32_t)ferry_member_count(there, "to"), speeds))
            continue;
        keep_better(there, &speeds[0]);
        if (back)
            keep_better(back, &speeds[1]);
    }
}

static void record(struct ferry_leader *leader, json_t *pairs)
{
    const json_t *report = leader->fleet.report;
    struct ferry_text detail = {0};
    struct ferry_error message;
    uint32_t slow = 0;
    uint32_t past = 0;

    for (size_t i = 0; i < json_array_size(pairs); i++) {
        const json_t *pair = json_array_get(pairs, i);

        slow += ferry_member_flag(pair, "slow");
        past += ferry_member_flag(pair, "past_limit");
        ferry_text_printf(&detail, "%s to %s: %s%s\n",
                          ferry_report_node_name(report, ferry_member_count(pair, "from")).text,
                          ferry_report_node_name(report, ferry_member_count(pair, "to")).text,
                          ferry_report_speed(pair).text,
                          ferry_member_flag(pair, "slow") ? ", slow" : "");
    }
    ferry_fail(&message, 0, "%zu measured, %u slow, %u past a limit", json_array_size(pairs), slow,
               past);
    ferry_fleet_record(&leader->fleet, "", json_pack("{sO}", "pairs", pairs));
    ferry_leader_record(leader, &(struct ferry_check){.part = ferry_part_names[FERRY_PART_PAIRS],
                                                      .name = "bandwidth and latency",
                                                      .verdict = past ? "finding" : "pass",
                                                      .message = message.message,
                                                      .detail = ferry_text_string(&detail)});
    ferry_text_free(&detail);
}

void ferry_leader_check_pairs(struct ferry_leader *leader)
{
    const uint64_t began_ns = ferry_clock_ns();
    const uint32_t size = leader->fleet.size;
    json_t *pairs = json_array();

    /* A node alone is paired with itself. */
    for (uint32_t first = 0; first < size; first++) {
        for (uint32_t second = first + (size > 1); second < size && ferry_leader_goes_on(leader);
             second++) {
            struct ferry_speed speeds[2] = {{0, 0}};

            if (!measure(leader, first, second, speeds))
                continue;
            note_speed(pairs, first, second, &speeds[0]);
            if (first != second)
                note_speed(pairs, second, first, &speeds[1]);
        }
    }
    ferry_pairs_judge(pairs, &leader->validation->limits);
    measure_slow_ones_again(leader, pairs);
    ferry_pairs_judge(pairs, &leader->validation->limits);
    leader->began_ns = began_ns;
    if (json_array_size(pairs))
        record(leader, pairs);
    json_decref(pairs);
}
