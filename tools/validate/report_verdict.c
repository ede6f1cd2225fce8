/* Concludes a report, and writes out its views. */
#include <inttypes.h>
#include <stdio.h>

#include "os/clock.h"
#include "tools/validate/report.h"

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
    for (size_t i = 0; i < ferry_member_size(report, "slow_cards"); i++) {
        const json_t *card = ferry_member_item(report, "slow_cards", i);

        ferry_text_printf(summary, "%s%s card %" PRIu64, i ? ", " : "; slow cards: ",
                          ferry_report_node_name(report, ferry_member_count(card, "node")).text,
                          ferry_member_count(card, "card"));
    }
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
    if (count_checks(report, "unavailable", &first) || count_checks(report, "untested", &first)) {
        *verdict = ferry_member_text(first, "verdict");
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
