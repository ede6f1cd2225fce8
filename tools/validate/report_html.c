#include <inttypes.h>
#include <stdlib.h>

#include "harness/output/html.h"
#include "tools/validate/report.h"

static const char style[] = "#matrix{width:auto}#matrix td,#matrix "
                            "th{text-align:center;white-space:nowrap;padding:6px 14px;"
                            "border:1px solid var(--rule);font-variant-numeric:tabular-nums}\n"
                            "#matrix small{display:block}#matrix .warn,#matrix "
                            ".bad{font-weight:600;background:var(--panel)}"
                            "td:first-child,td.number{white-space:nowrap}\n";

static const char *cell_for(const json_t *object, const char *key)
{
    if (ferry_member_is(object, key, "pass") || ferry_member_is(object, key, "ok"))
        return "td class=good";
    if (ferry_member_is(object, key, "skipped") || ferry_member_is(object, key, "unknown"))
        return "td class=quiet";
    return "td class=bad";
}

static void add_nodes(struct ferry_text *page, const json_t *report)
{
    ferry_text_add(page, "<h2>Nodes</h2>\n<table>\n<tr><th>State</th><th>Node</th><th>Fabric</th>"
                         "<th>Bus</th><th>Kernel</th></tr>\n");
    for (uint32_t i = 0; i < ferry_member_size(report, "nodes"); i++) {
        const json_t *node = ferry_report_node(report, i);

        ferry_text_add(page, "<tr>");
        ferry_html_element(page, cell_for(node, "state"), "%s", ferry_member_text(node, "state"));
        ferry_html_element(page, "td", "%s", ferry_report_node_name(report, i).text);
        if (json_object_get(node, "cause") || !json_object_get(node, "fabric")) {
            ferry_html_element(page, "td colspan=3", "%s", ferry_member_text(node, "cause"));
        } else {
            ferry_html_element(page, "td", "%s", ferry_report_fabric(node).text);
            ferry_html_element(page, "td", "%s", ferry_report_bus(node).text);
            ferry_html_element(page, "td", "%s", ferry_member_text(node, "kernel"));
        }
        ferry_text_add(page, "</tr>\n");
    }
    ferry_text_add(page, "</table>\n");
}

static void add_cell(struct ferry_text *page, const json_t *pair)
{
    const bool slow = ferry_member_flag(pair, "slow");

    if (!pair) {
        ferry_text_add(page, "<td class=quiet>&ndash;</td>");
        return;
    }
    ferry_text_printf(page, "<td%s>%.0f MB/s<small>%.1f &micro;s%s</small></td>",
                      ferry_member_flag(pair, "past_limit") ? " class=bad"
                      : slow                                ? " class=warn"
                                                            : "",
                      ferry_member_real(pair, "bytes_per_s") / 1e6,
                      ferry_member_real(pair, "latency_ns") / 1e3, slow ? ", slow" : "");
}

static void add_heading(struct ferry_text *page, const json_t *report, uint32_t number)
{
    const bool absent = json_object_get(ferry_report_node(report, number), "cause");

    ferry_html_element(page, absent ? "th class=bad" : "th", "%s",
                       ferry_report_node_name(report, number).text);
}

static void add_matrix(struct ferry_text *page, const json_t *report)
{
    const uint32_t nodes = (uint32_t)ferry_member_size(report, "nodes");
    const json_t **matrix = ferry_report_matrix(report);

    page->failed |= !matrix;
    ferry_text_add(page,
                   "<h2>Node by node</h2>\n<p class=quiet>Bandwidth and latency from each "
                   "row's node to each column's, on the worst card. A dash was not measured.</p>\n"
                   "<div class=scroll><table id=matrix>\n<tr><th></th>");
    for (uint32_t to = 0; to < nodes; to++)
        add_heading(page, report, to);
    for (uint32_t from = 0; matrix && from < nodes; from++) {
        ferry_text_add(page, "</tr>\n<tr>");
        add_heading(page, report, from);
        for (uint32_t to = 0; to < nodes; to++)
            add_cell(page, matrix[from * nodes + to]);
    }
    ferry_text_add(page, "</tr>\n</table></div>\n");
    free((void *)matrix);
}

static void add_failures(struct ferry_text *page, const json_t *report)
{
    for (size_t i = 0; i < ferry_member_size(report, "checks"); i++) {
        const json_t *check = ferry_member_item(report, "checks", i);
        const char *detail = ferry_member_text(check, "detail");

        if (ferry_member_is(check, "verdict", "pass") ||
            ferry_member_is(check, "verdict", "skipped"))
            continue;
        ferry_html_element(page, "h2 class=bad", "%s", ferry_report_check_title(check).text);
        ferry_html_element(page, "p", "%s", ferry_member_text(check, "message"));
        if (!*detail)
            continue;
        ferry_text_add(page, "<details><summary>In full</summary>\n");
        ferry_html_element(page, "pre", "%s", detail);
        ferry_text_add(page, "</details>\n");
    }
}

static void add_checks(struct ferry_text *page, const json_t *report)
{
    ferry_text_add(page, "<h2>Checks</h2>\n<table>\n<tr><th>Verdict</th><th>Check</th>"
                         "<th>Outcome</th><th class=number>Time</th></tr>\n");
    for (size_t i = 0; i < ferry_member_size(report, "checks"); i++) {
        const json_t *check = ferry_member_item(report, "checks", i);

        ferry_text_add(page, "<tr>");
        ferry_html_element(page, cell_for(check, "verdict"), "%s",
                           ferry_member_text(check, "verdict"));
        ferry_html_element(page, "td", "%s", ferry_report_check_title(check).text);
        ferry_html_element(page, "td", "%s", ferry_member_text(check, "message"));
        ferry_html_element(page, "td class=number", "%.1f s", ferry_member_real(check, "wall_s"));
        ferry_text_add(page, "</tr>\n");
    }
    ferry_text_add(page, "</table>\n");
}

static enum ferry_html_tone tone_of(const json_t *report)
{
    if (!ferry_member_is(report, "verdict", "pass"))
        return FERRY_HTML_BAD;
    for (size_t i = 0; i < ferry_member_size(report, "pairs"); i++) {
        if (ferry_member_flag(ferry_member_item(report, "pairs", i), "slow"))
            return FERRY_HTML_WARN;
    }
    return FERRY_HTML_GOOD;
}

int ferry_report_save_html(const json_t *report, const char *path, struct ferry_error *error)
{
    struct ferry_text verdict = {0};
    struct ferry_text page = {0};

    ferry_text_printf(&verdict, "%s: %s", ferry_member_text(report, "verdict"),
                      ferry_member_text(report, "summary"));
    ferry_html_begin(&page, "ferry validate", style, tone_of(report), ferry_text_string(&verdict));
    ferry_text_free(&verdict);
    ferry_text_add(&page, "<dl>\n");
    if (json_object_get(report, "ran_on"))
        ferry_html_fact(&page, "Ran on", "%s", ferry_member_text(report, "ran_on"));
    if (json_object_get(report, "fabric"))
        ferry_html_fact(&page, "Fabric", "%s, %s", ferry_member_text(report, "fabric"),
                        ferry_member_text(report, "fabric_reason"));
    ferry_html_fact(&page, "Launcher", "%s", ferry_member_text(report, "launcher"));
    ferry_html_fact(&page, "Started", "%s", ferry_member_text(report, "started"));
    ferry_html_fact(&page, "Took", "%.1f s", ferry_member_real(report, "wall_s"));
    ferry_text_add(&page, "</dl>\n");
    add_failures(&page, report);
    add_matrix(&page, report);
    add_nodes(&page, report);
    add_checks(&page, report);
    return ferry_html_save(&page, path, error);
}
