#include "tools/validate/report.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "os/build.h"
#include "os/clock.h"
#include "runtime/topology.h"
#include "tools/validate/launcher.h"

enum {
    REPORT_FORMAT = 1,
    SLOW_FACTOR = 2,
};

json_t *ferry_report_new(const char *launcher, uint32_t nodes)
{
    const time_t now = time(NULL);
    json_t *list = json_array();
    char started[32] = "";
    struct tm calendar;

    strftime(started, sizeof(started), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &calendar));
    for (uint32_t node = 0; node < nodes; node++)
        json_array_append_new(list, json_pack("{si ss}", "node", (int)node, "state", "unknown"));
    /* Until the end, `wall_s` holds the clock's reading at the start. */
    return json_pack("{si ss ss ss ss so ss so s[] s[]}", "format", REPORT_FORMAT, "verdict", "",
                     "summary", "", "build", ferry_build_id, "started", started, "wall_s",
                     ferry_json_seconds(ferry_clock_ns()), "launcher", launcher, "nodes", list,
                     "checks", "pairs");
}

json_t *ferry_report_node(const json_t *report, uint32_t node)
{
    return ferry_member_item(report, "nodes", node);
}

void ferry_report_lose_node(json_t *report, uint32_t node, const char *state, const char *cause)
{
    json_t *entry = ferry_report_node(report, node);

    json_object_set_new(entry, "state", json_string(state));
    json_object_set_new(entry, "cause", ferry_json_string(cause));
}

void ferry_report_record(json_t *report, const char *list, json_t *value)
{
    if (!*list) {
        json_object_update(report, value);
        return;
    }
    if (!json_object_get(report, list))
        json_object_set_new(report, list, json_array());
    json_array_append(json_object_get(report, list), value);
}

static int compare_reals(const void *left, const void *right)
{
    const double a = *(const double *)left;
    const double b = *(const double *)right;

    return (a > b) - (a < b);
}

/* Of two in the middle it takes the better, so that one bad node of four still stands out. */
static double median(const json_t *pairs, const char *key, bool higher_is_better)
{
    const size_t count = json_array_size(pairs);
    double *values = calloc(count + 1, sizeof(*values));

    if (!values)
        return 0;
    for (size_t i = 0; i < count; i++)
        values[i] = ferry_member_real(json_array_get(pairs, i), key);
    qsort(values, count, sizeof(*values), compare_reals);
    const double middle = values[higher_is_better || !count ? count / 2 : (count - 1) / 2];

    free(values);
    return middle;
}

struct ferry_pair_norm ferry_pairs_norm(const json_t *pairs)
{
    return (struct ferry_pair_norm){median(pairs, "bytes_per_s", true),
                                    median(pairs, "latency_ns", false)};
}

void ferry_pair_judge(json_t *pair, const struct ferry_pair_norm *norm,
                      const struct ferry_pair_limits *limits)
{
    const uint64_t bandwidth = ferry_member_count(pair, "bytes_per_s");
    const uint64_t latency_ns = ferry_member_count(pair, "latency_ns");
    const bool past = bandwidth < limits->bandwidth_least ||
                      (limits->latency_most_ns && latency_ns > limits->latency_most_ns);
    const bool slow = past || (double)bandwidth * SLOW_FACTOR < norm->bandwidth ||
                      (double)latency_ns > norm->latency_ns * SLOW_FACTOR;

    json_object_set_new(pair, "slow", json_boolean(slow));
    json_object_set_new(pair, "past_limit", json_boolean(past));
}

struct card_tally {
    uint32_t peers;
    uint32_t slow_out;
    uint32_t slow_in;
};

static struct card_tally *tally_of(struct card_tally *tallies, const json_t *pair, const char *node,
                                   const char *card)
{
    return &tallies[ferry_member_count(pair, node) % FERRY_NODES_MAX * FERRY_CARDS_MAX +
                    ferry_member_count(pair, card) % FERRY_CARDS_MAX];
}

json_t *ferry_pairs_blame(const json_t *pairs)
{
    const int places = FERRY_NODES_MAX * FERRY_CARDS_MAX;
    struct card_tally *tallies = calloc((size_t)places, sizeof(*tallies));
    json_t *cards = tallies ? json_array() : NULL;

    for (size_t i = 0; cards && i < json_array_size(pairs); i++) {
        const json_t *pair = json_array_get(pairs, i);
        struct card_tally *from = tally_of(tallies, pair, "from", "from_card");

        from->peers++;
        from->slow_out += ferry_member_flag(pair, "slow");
        tally_of(tallies, pair, "to", "to_card")->slow_in += ferry_member_flag(pair, "slow");
    }
    for (int i = 0; cards && i < places; i++) {
        const struct card_tally *tally = &tallies[i];
        const uint32_t slow = tally->slow_out > tally->slow_in ? tally->slow_out : tally->slow_in;

        if (slow > 1 && 2 * slow > tally->peers)
            json_array_append_new(cards, json_pack("{si si si si}", "node", i / FERRY_CARDS_MAX,
                                                   "card", i % FERRY_CARDS_MAX, "slow_peers",
                                                   (int)slow, "peers", (int)tally->peers));
    }
    free(tallies);
    return cards;
}
