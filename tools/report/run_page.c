#include <errno.h>
#include <inttypes.h>

#include "harness/output/html.h"
#include "harness/plan.h"
#include "tools/report/figures.h"
#include "tools/report/report.h"

enum {
    POOLS_SHOWN = 4,
};

static const char style[] =
    "svg{display:block;width:100%;font-size:12px;--c:var(--quiet)}text{fill:var(--ink)}"
    ".legend{font-size:13px}\n"
    ".c0{--c:#3b82d6}.c1{--c:#e39a1c}.c2{--c:#1fa088}.c3{--c:#9166d8}.c4{--c:#7fa62b}"
    ".c5{--c:#d56aa8}\n"
    ".middle{text-anchor:middle}.end{text-anchor:end}.faint{fill:var(--quiet)}"
    ".party,.head-name,.tail-name{font-weight:600}.alarm{fill:var(--bad);font-weight:700}\n"
    ".halo{paint-order:stroke;stroke:var(--paper);stroke-width:4px}"
    ".ground{fill:var(--panel);stroke:var(--rule)}.rule{stroke:var(--rule)}\n"
    ".slice{fill:var(--c);fill-opacity:.4;stroke:var(--c)}.spent{fill:var(--c);fill-opacity:.12}"
    ".collides{stroke:var(--bad);stroke-width:2}.clash{fill:var(--bad);fill-opacity:.16}\n"
    ".head,.tail{fill:none;stroke:var(--ink);stroke-width:1.6}"
    ".tail{stroke-dasharray:5 4;stroke-width:2.4}"
    ".spot{fill:none;stroke:var(--bad);stroke-width:3}\n"
    ".arrow{fill:none;stroke:var(--c);stroke-width:1.6}.dot{fill:var(--c)}"
    ".swatch{color:var(--c)}\n";

static void begin(struct ferry_text *page, const struct ferry_run_story *story)
{
    const struct ferry_result *result = story->result;
    const bool passed = ferry_result_passed(result) && !result->untested[0];
    const bool unproven = result->order.note[0] && !result->order.reached;
    struct ferry_text title = {0};
    struct ferry_text verdict = {0};

    if (result->untested[0]) {
        ferry_text_printf(&title, "ferry: untested: %s", story->name);
        ferry_text_printf(&verdict, "Untested: %s.", result->untested);
    } else if (passed) {
        ferry_text_printf(&title, "ferry: pass: %s", story->name);
        ferry_text_printf(&verdict,
                          "Passed: %" PRIu64 " of %" PRIu64
                          " operations completed%s, and no checker objected%s.",
                          result->ops.completed, result->ops.posted,
                          result->ops.failed ? ", faults account for the rest" : "",
                          unproven ? "; but the listed order was not reached" : "");
    } else {
        ferry_text_printf(&title, "ferry: finding (%s): %s",
                          ferry_finding_kind_names[result->finding.kind], story->name);
        ferry_text_add(&verdict, result->finding.message);
    }
    ferry_html_begin(page, ferry_text_string(&title), style,
                     !passed    ? FERRY_HTML_BAD
                     : unproven ? FERRY_HTML_WARN
                                : FERRY_HTML_GOOD,
                     ferry_text_string(&verdict));
    page->failed = page->failed || title.failed || verdict.failed;
    ferry_text_free(&title);
    ferry_text_free(&verdict);
}

static void add_facts(struct ferry_text *page, const struct ferry_run_story *story)
{
    const struct ferry_result *result = story->result;
    char time[FERRY_TIME_TEXT_MAX];

    ferry_text_add(page, "<dl>");
    if (!ferry_result_passed(result))
        ferry_html_fact(page, "Checker", "%s", result->finding.checker);
    ferry_html_fact(page, "Fabric, device, bus", "%s, %s, %s", result->fabric, result->device,
                    result->bus);
    ferry_html_fact(page, "Hosts × ranks", "%u × %u", story->scenario->cluster.hosts,
                    story->scenario->cluster.ranks_per_host);
    ferry_html_fact(page, "Operations", "%" PRIu64 " posted, %" PRIu64 " completed",
                    result->ops.posted, result->ops.completed);
    ferry_html_fact(page, "Bytes", "%" PRIu64, result->bytes);
    ferry_html_fact(
        page, story->recording ? "Simulated time" : "Time", "%s",
        ferry_explain_time(time, story->recording ? result->virtual_ns : result->wall_ns));
    ferry_html_fact(page, "Seed", "%" PRIu64, result->seed);
    if (result->order.note[0])
        ferry_html_fact(page, result->order.reached ? "Order reached" : "Order not reached", "%s",
                        result->order.note);
    ferry_text_add(page, "</dl>\n");
}

/* A pool that clashed; then those that still hold slices, the blamed proxy's first; the busiest. */
static uint64_t interest(const struct ferry_run_story *story, const struct ferry_pool_log *log)
{
    const struct ferry_sim_actor *blamed = &story->recording->blamed;
    const uint64_t holds = log->first_held < log->slice_count;
    const uint64_t is_blamed = blamed->proxy && blamed->number == log->host;

    return (uint64_t)(log->clash_length != 0) << 62 | holds << 61 | is_blamed << 60 |
           log->change_count;
}

static uint32_t choose_pools(const struct ferry_run_story *story,
                             const struct ferry_pool_log *chosen[POOLS_SHOWN + 1])
{
    uint32_t count = 0;

    for (uint32_t host = 0; host < FERRY_HOSTS_MAX; host++) {
        for (const struct ferry_pool_log *log = story->recording->pools[host]; log;
             log = log->next) {
            uint32_t place = count;

            for (; place && interest(story, chosen[place - 1]) < interest(story, log); place--)
                chosen[place] = chosen[place - 1];
            chosen[place] = log;
            count += count < POOLS_SHOWN;
        }
    }
    return count;
}

static void add_figures(struct ferry_text *page, const struct ferry_run_story *story)
{
    const struct ferry_pool_log *pools[POOLS_SHOWN + 1];
    const uint32_t count = choose_pools(story, pools);

    if (count)
        ferry_figure_pool(page, pools[0], story->scenario);
    else
        ferry_html_element(page, "p class=quiet", "No slice was taken from any pool.");
    ferry_figure_sequence(page, story->recording, story->scenario);
    if (count < 2)
        return;
    ferry_text_add(page, "<details><summary>More pools</summary>\n");
    for (uint32_t i = 1; i < count; i++)
        ferry_figure_pool(page, pools[i], story->scenario);
    ferry_text_add(page, "</details>\n");
}

static void add_rest(struct ferry_text *page, uint32_t count)
{
    if (count > FERRY_FIGURE_LISTED)
        ferry_html_element(page, "li", "and %u more", count - FERRY_FIGURE_LISTED);
    ferry_text_add(page, "</ul>\n");
}

static void add_lists(struct ferry_text *page, const struct ferry_scenario *scenario)
{
    if (scenario->operation_count) {
        ferry_text_add(page, "<h2>The operations</h2>\n<ul class=chips id=operations>");
        for (uint32_t i = 0; i < scenario->operation_count && i < FERRY_FIGURE_LISTED; i++) {
            const struct ferry_scenario_operation *operation = &scenario->operations[i];
            ferry_text_printf(
                page, "<li><span class='swatch c%u'>●</span> op %u: %s, rank %u → %u, %u B</li>\n",
                ferry_figure_colour(scenario, operation->id), operation->id,
                ferry_op_name(operation->op), operation->from, operation->to, operation->size);
        }
        add_rest(page, scenario->operation_count);
    }
    if (scenario->order_count) {
        ferry_text_add(page, "<h3>Departures from the plain order</h3>\n<ul class=chips>");
        for (uint32_t i = 0; i < scenario->order_count && i < FERRY_FIGURE_LISTED; i++)
            ferry_html_element(page, "li", "%s = %" PRIu64, scenario->order[i].name,
                               scenario->order[i].number);
        add_rest(page, scenario->order_count);
    }
}

static void add_counts(struct ferry_text *page, const char *heading, const char *const *names,
                       const uint64_t *counts, size_t count)
{
    bool any = false;

    for (size_t i = 0; i < count; i++) {
        if (!counts[i])
            continue;
        if (!any)
            ferry_text_printf(page, "<h2>%s</h2>\n<ul class=chips>", heading);
        any = true;
        ferry_text_printf(page, "<li>%s <b>%" PRIu64 "</b></li>\n", names[i], counts[i]);
    }
    if (any)
        ferry_text_add(page, "</ul>\n");
}

int ferry_report_run(const struct ferry_run_story *story, const char *path,
                     struct ferry_error *error)
{
    const struct ferry_result *result = story->result;
    struct ferry_text page = {0};

    if (story->recording && story->recording->failed)
        return ferry_fail(error, -ENOMEM, "%s: memory ran out while recording the run", path);
    begin(&page, story);
    add_facts(&page, story);
    add_lists(&page, story->scenario);
    if (story->recording)
        add_figures(&page, story);
    else
        ferry_html_element(&page, "p class=quiet",
                           "Pools and events are drawn only for a run in the simulator.");
    if (result->explanation.length) {
        ferry_html_element(&page, "h2", "The state at the end");
        ferry_html_element(&page, "pre", "%s", result->explanation.bytes);
    }
    add_counts(&page, "Counters", ferry_counter_names, result->counters, FERRY_COUNTER_COUNT);
    add_counts(&page, "Marks reached", ferry_mark_names, result->marks, FERRY_MARK_COUNT);
    ferry_html_element(&page, "h2", "Run it again");
    ferry_html_element(&page, "pre", "%s", story->replay);
    return ferry_html_save(&page, path, error);
}
