/* Bandwidth and latency between far ranks on the cards of each pair of nodes. Pairs that share no
 * node run at once. That may slow them all, and so hide a slow one: so each card then runs once
 * alone, as do the pairs that seem slow, and those are judged by one another. */
#include <inttypes.h>

#include "os/clock.h"
#include "runtime/topology.h"
#include "tools/validate/leader.h"
#include "tools/validate/rounds.h"
#include "util/bytes.h"

enum {
    WINDOW = 8,
    /* A card that fails so often in a row is left out, or each round would wait for its timeout. */
    FAILURES_MAX = 2,
};

struct card_record {
    uint8_t failures; /* In a row. */
    bool sampled;
    uint32_t slow_alone;
    uint32_t sound_alone;
};

struct survey {
    struct ferry_leader *leader;
    json_t *pairs; /* The two directions of a pair lie side by side. */
    uint32_t rounds;
    uint32_t runs_alone;
    struct ferry_pair_norm norm_alone;
    struct card_record cards[FERRY_NODES_MAX][FERRY_CARDS_MAX];
};

/* Hosts 2N and 2N + 1 are a pair. A speed is from its host to the other. */
struct batch {
    struct ferry_placement placement;
    uint32_t cards[FERRY_NODES_MAX];
    struct ferry_speed speeds[FERRY_NODES_MAX];
};

static uint32_t cards_of(const struct survey *survey, uint32_t node)
{
    return ferry_min32(survey->leader->node_set.nodes[node].cards, FERRY_CARDS_MAX);
}

static void add_end(struct batch *batch, uint32_t node, uint32_t card)
{
    batch->cards[batch->placement.count] = card;
    batch->placement.nodes[batch->placement.count++] = node;
}

/* A run that fails is recorded as a check of its own. */
static bool measure(struct ferry_leader *leader, struct batch *batch)
{
    const struct ferry_validation *validation = leader->validation;
    const struct ferry_placement *placement = &batch->placement;
    const struct ferry_coordinate_options options = {.patience_ns = validation->patience_ns,
                                                     .meter_ns = validation->meter_ns,
                                                     .speeds = batch->speeds};
    struct ferry_result result = {.seed = 0};
    struct ferry_text replay = {0};
    struct ferry_scenario scenario;
    struct ferry_error error;
    struct ferry_error name;

    ferry_scenario_init(&scenario);
    scenario.cluster.hosts = placement->count;
    scenario.cluster.ranks_per_host = 1;
    scenario.cluster.role = FERRY_CLUSTER_FAR;
    scenario.proxy = validation->settings.core;
    scenario.workload.size =
        (struct ferry_size_range){validation->meter_size, validation->meter_size};
    scenario.workload.window = WINDOW;
    if (placement->count > 2)
        ferry_fail(&name, 0, "speed of %u pairs at once", placement->count / 2);
    else
        ferry_fail(&name, 0, "speed of cards %u and %u", batch->cards[0], batch->cards[1]);
    ferry_leader_begin(leader, "%s, from nodes %u and %u", name.message, placement->nodes[0],
                       placement->nodes[1]);
    const int status = ferry_node_set_measure(&leader->node_set, placement, batch->cards, &scenario,
                                              &options, &result, &error);
    const bool passed = !status && ferry_result_passed(&result);
    const struct ferry_check check = {
        .part = ferry_part_names[FERRY_PART_PAIRS], .name = name.message, .placement = placement};

    ferry_leader_add_replay(leader, NULL, &replay);
    ferry_text_add(&replay, ferry_text_string(&validation->scenario_flags));
    if (!passed)
        ferry_leader_record_run(leader, check, status, &result, &error, ferry_text_string(&replay));
    ferry_text_free(&replay);
    ferry_result_free(&result);
    return passed;
}

static void note_speeds(struct survey *survey, const struct batch *batch)
{
    const uint32_t *nodes = batch->placement.nodes;

    for (uint32_t from = 0; from < batch->placement.count; from++) {
        const struct ferry_speed *speed = &batch->speeds[from];

        survey->cards[nodes[from]][batch->cards[from]].failures = 0;
        json_array_append_new(
            survey->pairs,
            json_pack("{si si si si so so sb}", "from", (int)nodes[from], "from_card",
                      (int)batch->cards[from], "to", (int)nodes[from ^ 1], "to_card",
                      (int)batch->cards[from ^ 1], "bytes_per_s",
                      ferry_json_number(speed->bandwidth), "latency_ns",
                      ferry_json_number(speed->latency_ns), "measured_again", false));
    }
}

/* One failure ends the whole run, so its pairs then take turns, which also shows whose it was. */
static void run_round(struct survey *survey, struct batch *batch)
{
    const uint32_t *nodes = batch->placement.nodes;

    survey->rounds++;
    if (measure(survey->leader, batch)) {
        note_speeds(survey, batch);
        return;
    }
    for (uint32_t i = 0; i < batch->placement.count && ferry_leader_goes_on(survey->leader);
         i += 2) {
        struct batch pair = {.placement.count = 0};

        add_end(&pair, nodes[i], batch->cards[i]);
        add_end(&pair, nodes[i + 1], batch->cards[i + 1]);
        if (batch->placement.count > 2 && measure(survey->leader, &pair)) {
            note_speeds(survey, &pair);
        } else {
            survey->cards[nodes[i]][batch->cards[i]].failures++;
            survey->cards[nodes[i + 1]][batch->cards[i + 1]].failures++;
        }
    }
}

/* Each card meets the card of the same number on every other node. */
static void line_up(const struct survey *survey, uint32_t round, uint32_t card, struct batch *batch)
{
    const uint32_t size = survey->leader->node_set.size;

    for (uint32_t node = 0; node < size; node++) {
        const uint32_t partner = ferry_round_partner(size, round, node);
        const uint32_t own = card % cards_of(survey, node);
        const uint32_t theirs = card % cards_of(survey, partner);

        if (partner <= node || (own != card && theirs != card) ||
            survey->cards[node][own].failures >= FAILURES_MAX ||
            survey->cards[partner][theirs].failures >= FAILURES_MAX)
            continue;
        add_end(batch, node, own);
        add_end(batch, partner, theirs);
    }
}

static void measure_nodes(struct survey *survey)
{
    const uint32_t rounds = ferry_round_count(survey->leader->node_set.size);

    for (uint32_t card = 0; card < FERRY_CARDS_MAX; card++) {
        for (uint32_t round = 0; round < rounds && ferry_leader_goes_on(survey->leader); round++) {
            struct batch batch = {.placement.count = 0};

            line_up(survey, round, card, &batch);
            if (batch.placement.count)
                run_round(survey, &batch);
        }
    }
}

/* Each card of a node that is alone meets the next, through the adapter. */
static void measure_lone_node(struct survey *survey)
{
    const uint32_t cards = cards_of(survey, 0);

    for (uint32_t card = 0; card < cards && ferry_leader_goes_on(survey->leader); card += 2) {
        struct batch batch = {.placement.count = 0};

        add_end(&batch, 0, card);
        add_end(&batch, 0, (card + 1) % cards);
        run_round(survey, &batch);
    }
}

static void keep_better(json_t *pair, const struct ferry_speed *speed)
{
    if (speed->bandwidth > ferry_member_count(pair, "bytes_per_s"))
        json_object_set_new(pair, "bytes_per_s", ferry_json_number(speed->bandwidth));
    if (speed->latency_ns < ferry_member_count(pair, "latency_ns"))
        json_object_set_new(pair, "latency_ns", ferry_json_number(speed->latency_ns));
}

/* From here on a pair is the index of its first direction. Each direction is from one end. */
static json_t *direction_of(const struct survey *survey, size_t pair, size_t end)
{
    return json_array_get(survey->pairs, pair + end);
}

static struct card_record *card_at(struct survey *survey, size_t pair, size_t end)
{
    const json_t *direction = direction_of(survey, pair, end);

    return &survey->cards[ferry_member_count(direction, "from")]
                         [ferry_member_count(direction, "from_card")];
}

static bool has_flag(const struct survey *survey, size_t pair, const char *flag)
{
    return ferry_member_flag(direction_of(survey, pair, 0), flag) ||
           ferry_member_flag(direction_of(survey, pair, 1), flag);
}

static void measure_alone(struct survey *survey, size_t pair)
{
    struct batch batch = {.placement.count = 0};

    for (size_t end = 0; end < 2; end++) {
        json_t *direction = direction_of(survey, pair, end);

        json_object_set_new(direction, "measured_again", json_true());
        add_end(&batch, (uint32_t)ferry_member_count(direction, "from"),
                (uint32_t)ferry_member_count(direction, "from_card"));
    }
    survey->runs_alone++;
    if (!measure(survey->leader, &batch))
        return;
    for (size_t end = 0; end < 2; end++)
        keep_better(direction_of(survey, pair, end), &batch.speeds[end]);
}

static void judge_alone(struct survey *survey, size_t pair)
{
    for (size_t end = 0; end < 2; end++)
        ferry_pair_judge(direction_of(survey, pair, end), &survey->norm_alone,
                         &survey->leader->validation->limits);
    for (size_t end = 0; end < 2; end++) {
        card_at(survey, pair, end)->slow_alone += has_flag(survey, pair, "slow");
        card_at(survey, pair, end)->sound_alone += !has_flag(survey, pair, "slow");
    }
}

/* Sets the norm for pairs that run alone. */
static void measure_each_card_alone(struct survey *survey)
{
    const size_t count = json_array_size(survey->pairs);
    json_t *sample = json_array();

    for (size_t pair = 0; pair < count && ferry_leader_goes_on(survey->leader); pair += 2) {
        struct card_record *first = card_at(survey, pair, 0);
        struct card_record *second = card_at(survey, pair, 1);

        if (first->sampled && second->sampled)
            continue;
        first->sampled = second->sampled = true;
        measure_alone(survey, pair);
        json_array_append(sample, direction_of(survey, pair, 0));
        json_array_append(sample, direction_of(survey, pair, 1));
    }
    survey->norm_alone = ferry_pairs_norm(sample);
    json_decref(sample);
    for (size_t pair = 0; pair < count; pair += 2) {
        if (has_flag(survey, pair, "measured_again"))
            judge_alone(survey, pair);
    }
}

/* A sound card that met a slow one is cleared by its next pair, so suspicion does not spread. */
static bool is_suspect(const struct card_record *card)
{
    return card->slow_alone > card->sound_alone;
}

/* Returns whether there was any. */
static bool measure_doubtful_pairs_alone(struct survey *survey)
{
    const uint32_t runs_before = survey->runs_alone;

    for (size_t pair = 0;
         pair < json_array_size(survey->pairs) && ferry_leader_goes_on(survey->leader); pair += 2) {
        if (has_flag(survey, pair, "measured_again") ||
            !(has_flag(survey, pair, "slow") || is_suspect(card_at(survey, pair, 0)) ||
              is_suspect(card_at(survey, pair, 1))))
            continue;
        measure_alone(survey, pair);
        judge_alone(survey, pair);
    }
    return survey->runs_alone != runs_before;
}

static bool is_always_slow(const struct card_record *card)
{
    return card->slow_alone > 1 && !card->sound_alone;
}

/* A node may be busy with something else for a while, so what no card explains gets a later try. */
static void try_slow_pairs_once_more(struct survey *survey)
{
    for (size_t pair = 0;
         pair < json_array_size(survey->pairs) && ferry_leader_goes_on(survey->leader); pair += 2) {
        if (!has_flag(survey, pair, "slow") || is_always_slow(card_at(survey, pair, 0)) ||
            is_always_slow(card_at(survey, pair, 1)))
            continue;
        measure_alone(survey, pair);
        judge_alone(survey, pair);
    }
}

static uint32_t count_left_out(const struct survey *survey, struct ferry_text *detail)
{
    const struct ferry_node_set *node_set = &survey->leader->node_set;
    uint32_t count = 0;

    for (uint32_t node = 0; node < node_set->size; node++) {
        for (uint32_t card = 0; card < FERRY_CARDS_MAX; card++) {
            if (survey->cards[node][card].failures < FAILURES_MAX)
                continue;
            count++;
            ferry_text_printf(detail,
                              "%s card %u failed with %d peers in a row, and was left out\n",
                              node_set->nodes[node].name, card, FAILURES_MAX);
        }
    }
    return count;
}

static void record(const struct survey *survey)
{
    struct ferry_node_set *node_set = &survey->leader->node_set;
    struct ferry_text detail = {0};
    struct ferry_error message;
    const uint32_t left_out = count_left_out(survey, &detail);
    uint32_t slow = 0;
    uint32_t past = 0;

    for (size_t i = 0; i < json_array_size(survey->pairs); i++) {
        json_t *pair = json_array_get(survey->pairs, i);

        slow += ferry_member_flag(pair, "slow");
        past += ferry_member_flag(pair, "past_limit");
        /* One by one: those of many nodes would not fit in a message to node 1. */
        ferry_node_set_record(node_set, "pairs", json_incref(pair));
    }
    ferry_node_set_record(node_set, "",
                          json_pack("{so si}", "slow_cards", ferry_pairs_blame(survey->pairs),
                                    "pair_rounds", (int)survey->rounds));
    ferry_report_add_slow(node_set->report, &detail);
    ferry_fail(&message, 0,
               "%zu measured in %u round%s and %u run%s alone; %u slow, %u past a limit",
               json_array_size(survey->pairs), survey->rounds, survey->rounds == 1 ? "" : "s",
               survey->runs_alone, survey->runs_alone == 1 ? "" : "s", slow, past);
    ferry_leader_record(survey->leader,
                        &(struct ferry_check){.part = ferry_part_names[FERRY_PART_PAIRS],
                                              .name = "bandwidth and latency",
                                              .verdict = past || left_out ? "finding" : "pass",
                                              .message = message.message,
                                              .detail = ferry_text_string(&detail)});
    ferry_text_free(&detail);
}

void ferry_leader_check_pairs(struct ferry_leader *leader)
{
    const struct ferry_pair_limits *limits = &leader->validation->limits;
    const uint64_t began_ns = ferry_clock_ns();
    struct survey survey = {.leader = leader, .pairs = json_array()};

    if (leader->node_set.size == 1)
        measure_lone_node(&survey);
    else
        measure_nodes(&survey);

    const struct ferry_pair_norm norm = ferry_pairs_norm(survey.pairs);

    for (size_t i = 0; i < json_array_size(survey.pairs); i++)
        ferry_pair_judge(json_array_get(survey.pairs, i), &norm, limits);
    /* With fewer nodes a round is one pair. */
    survey.norm_alone = norm;
    if (leader->node_set.size >= 4)
        measure_each_card_alone(&survey);
    while (measure_doubtful_pairs_alone(&survey))
        continue;
    try_slow_pairs_once_more(&survey);
    leader->began_ns = began_ns;
    if (json_array_size(survey.pairs))
        record(&survey);
    json_decref(survey.pairs);
}
