#include "cli/validate/report.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "os/build.h"
#include "os/clock.h"

enum {
    REPORT_FORMAT = 1,
    SLOW_FACTOR = 2,
};

const char *ferry_member_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));

    return text ? text : "";
}

bool ferry_member_is(const json_t *object, const char *key, const char *text)
{
    return strcmp(ferry_member_text(object, key), text) == 0;
}

uint64_t ferry_member_count(const json_t *object, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(object, key));
}

double ferry_member_real(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

bool ferry_member_flag(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

size_t ferry_member_size(const json_t *object, const char *key)
{
    return json_array_size(json_object_get(object, key));
}

json_t *ferry_member_item(const json_t *object, const char *key, size_t index)
{
    return json_array_get(json_object_get(object, key), index);
}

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

void ferry_pairs_judge(json_t *pairs, const struct ferry_pair_limits *limits)
{
    const double usual_bandwidth = median(pairs, "bytes_per_s", true);
    const double usual_latency = median(pairs, "latency_ns", false);

    for (size_t i = 0; i < json_array_size(pairs); i++) {
        json_t *pair = json_array_get(pairs, i);
        const uint64_t bandwidth = ferry_member_count(pair, "bytes_per_s");
        const uint64_t latency_ns = ferry_member_count(pair, "latency_ns");
        const bool past = bandwidth < limits->bandwidth_least ||
                          (limits->latency_most_ns && latency_ns > limits->latency_most_ns);
        const bool slow = past || (double)bandwidth * SLOW_FACTOR < usual_bandwidth ||
                          (double)latency_ns > usual_latency * SLOW_FACTOR;

        json_object_set_new(pair, "slow", json_boolean(slow));
        json_object_set_new(pair, "past_limit", json_boolean(past));
    }
}

static size_t count_checks(const json_t *report, const char *verdict, const json_t **first)
{
    size_t count = 0;

    for (size_t i = ferry_member_size(report, "checks"); i-- > 0;) {
        const json_t *check = ferry_member_item(report, "checks", i);

        if (ferry_member_is(check, "verdict", verdict)) {
            *first = check;
            count++;
        }
    }
    return count;
}

static void name_absent_nodes(const json_t *report, struct ferry_text *summary)
{
    for (uint32_t i = 0; i < ferry_member_size(report, "nodes"); i++) {
        const json_t *node = ferry_report_node(report, i);

        if (json_object_get(node, "cause"))
            ferry_text_printf(summary, "%s%s %s", summary->length ? "; " : "",
                              ferry_report_node_name(report, i).text,
                              ferry_member_text(node, "cause"));
    }
}

static void sum_up_pass(const json_t *report, struct ferry_text *summary)
{
    const json_t *first;
    const size_t nodes = ferry_member_size(report, "nodes");
    const size_t skipped = count_checks(report, "skipped", &first);
    size_t slow = 0;

    for (size_t i = 0; i < ferry_member_size(report, "pairs"); i++)
        slow += ferry_member_flag(ferry_member_item(report, "pairs", i), "slow");
    ferry_text_printf(summary, "%zu checks passed on %zu node%s",
                      count_checks(report, "pass", &first), nodes, nodes == 1 ? "" : "s");
    if (skipped)
        ferry_text_printf(summary, ", %zu skipped", skipped);
    if (slow)
        ferry_text_printf(summary, "; slow pairs: %zu", slow);
}

static enum ferry_exit judge(const json_t *report, struct ferry_text *summary, const char **verdict)
{
    const json_t *first = NULL;
    const size_t findings = count_checks(report, "finding", &first);

    name_absent_nodes(report, summary);
    if (findings)
        ferry_text_printf(
            summary, "%s%zu of %zu checks failed; the first is %s", summary->length ? "; " : "",
            findings, ferry_member_size(report, "checks"), ferry_report_check_title(first).text);
    *verdict = "finding";
    if (summary->length)
        return FERRY_EXIT_FINDING;
    if (count_checks(report, "unavailable", &first)) {
        *verdict = "unavailable";
        ferry_text_printf(summary, "%s: %s", ferry_report_check_title(first).text,
                          ferry_member_text(first, "message"));
        return FERRY_EXIT_UNAVAILABLE;
    }
    *verdict = ferry_member_flag(report, "interrupted") ? "interrupted" : "pass";
    sum_up_pass(report, summary);
    return ferry_member_flag(report, "interrupted") ? FERRY_EXIT_UNAVAILABLE : FERRY_EXIT_PASS;
}

enum ferry_exit ferry_report_conclude(json_t *report)
{
    const double began_ns = ferry_member_real(report, "wall_s") * (double)FERRY_SECOND;
    const double taken_ns = (double)ferry_clock_ns() - began_ns;
    struct ferry_text summary = {0};
    const char *verdict;
    const enum ferry_exit status = judge(report, &summary, &verdict);

    json_object_set_new(report, "verdict", json_string(verdict));
    json_object_set_new(report, "summary", ferry_json_string(ferry_text_string(&summary)));
    json_object_set_new(report, "wall_s",
                        ferry_json_seconds(taken_ns > 0 ? (uint64_t)taken_ns : 0));
    ferry_text_free(&summary);
    return status;
}

static bool complain(int status, const struct ferry_error *error)
{
    if (status)
        fprintf(stderr, "ferry validate: %s\n", error->message);
    return status != 0;
}

enum ferry_exit ferry_report_publish(json_t *report, const struct ferry_report_outputs *outputs)
{
    const enum ferry_exit status = ferry_report_conclude(report);
    struct ferry_text text = {0};
    struct ferry_error error = {"out of memory"};

    if (outputs->json)
        text.failed |= ferry_json_write(json_incref(report), &text) != 0;
    else
        ferry_report_text(report, &text);
    fputs(ferry_text_string(&text), stdout);
    fflush(stdout);
    bool unwritten = complain(text.failed, &error);

    ferry_text_free(&text);
    if (outputs->junit)
        unwritten |= complain(ferry_report_save_junit(report, outputs->junit, &error), &error);
    if (outputs->html)
        unwritten |= complain(ferry_report_save_html(report, outputs->html, &error), &error);
    return unwritten && status == FERRY_EXIT_PASS ? FERRY_EXIT_BAD_INPUT : status;
}
