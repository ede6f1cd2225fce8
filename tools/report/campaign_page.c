#include <inttypes.h>
#include <string.h>

#include "harness/output/html.h"
#include "tools/fuzz/marks.h"
#include "tools/report/report.h"

static const char style[] = ".finding{border-left:3px solid var(--rule);padding-left:14px;"
                            "margin:10px 0}.finding pre{margin:4px 0;padding:5px 10px}\n";

static void add_warnings(struct ferry_text *page, const char *lines)
{
    if (!*lines)
        return;
    ferry_text_add(page, "<h2>Warnings</h2>\n<ul id=warnings class=warn>");
    while (*lines) {
        const size_t length = strcspn(lines, "\n");
        ferry_html_element(page, "li", "%.*s", (int)length, lines);
        lines += length + (lines[length] != '\0');
    }
    ferry_text_add(page, "</ul>\n");
}

static void add_finding(struct ferry_text *page, const struct ferry_record_finding *finding,
                        const char *path)
{
    struct ferry_text word = {0};

    ferry_text_add(page, "<div class=finding>");
    ferry_html_element(page, "p", "%s", finding->summary);
    if (finding->pending)
        ferry_html_element(page, "p class=quiet", "Not shrunk yet; operations: %" PRIu64 ".",
                           finding->ops);
    else
        ferry_html_element(page, "p class=quiet",
                           "Found in run %" PRIu64 ", after %.2f s; operations shrunk from %" PRIu64
                           " to %" PRIu64 ".",
                           finding->run, finding->found_s, finding->ops_drawn, finding->ops);
    ferry_text_add_shell_word(&word, path);
    ferry_html_element(page, "pre", "ferry run %s --report finding.html", ferry_text_string(&word));
    ferry_text_add(page, "</div>\n");
    page->failed = page->failed || word.failed;
    ferry_text_free(&word);
}

static void add_findings(struct ferry_text *page, const struct ferry_merge *merge)
{
    if (merge->total.group_count)
        ferry_html_element(page, "h2", "Findings");
    for (uint32_t i = 0; i < merge->total.group_count; i++) {
        const struct ferry_record_group *group = &merge->total.groups[i];

        ferry_html_element(page, "h3 class=bad", "%s: %s (%" PRIu64 " found)", group->kind,
                           group->checker, group->count);
        if (group->needs[0])
            ferry_html_element(page, "p", "It needs: %s.", group->needs);
        for (uint32_t j = 0; j < group->kept_count; j++)
            add_finding(page, &group->kept[j], merge->paths[i][j]);
    }
}

static void add_marks(struct ferry_text *page, const struct ferry_merge *merge, bool reached)
{
    const struct ferry_record *total = &merge->total;
    const uint32_t count =
        reached ? merge->marks_reached : total->mark_count - merge->marks_reached;

    ferry_html_element(page, "h2", "Marks %s: %u", reached ? "reached" : "missed", count);
    ferry_text_printf(page, "<div class=scroll><table id=%s>", reached ? "reached" : "missed");
    for (uint32_t i = 0; i < total->mark_count; i++) {
        const struct ferry_record_mark *mark = &total->marks[i];

        if ((mark->count != 0) != reached)
            continue;
        ferry_text_add(page, "<tr>");
        ferry_html_element(page, reached ? "td" : "td class=warn", "%s", mark->name);
        ferry_html_element(page, "td class=number", "%" PRIu64, mark->count);
        ferry_html_element(page, "td", "%s", ferry_mark_sentence(mark->name));
        ferry_text_add(page, "</tr>\n");
    }
    ferry_text_add(page, "</table></div>\n");
}

static void add_key(struct ferry_text *page, const struct ferry_explored_key *seen)
{
    const struct ferry_fuzz_key *key = ferry_fuzz_key_find(seen->name, NULL);
    struct ferry_text words = {0};

    ferry_text_add(page, "<tr>");
    ferry_html_element(page, "td", "%s", seen->name);
    ferry_explored_describe(seen, &words);
    ferry_html_element(page, "td", "%s", ferry_text_string(&words));
    ferry_text_clear(&words);
    if (key && ferry_explored_is_fault(seen))
        ferry_text_add(&words, key->field->help);
    else if (key && ferry_explored_falls_short(seen))
        ferry_field_describe_range(key->field, &words);
    ferry_html_element(page, "td class=quiet", "%s", ferry_text_string(&words));
    ferry_text_add(page, "</tr>\n");
    page->failed = page->failed || words.failed;
    ferry_text_free(&words);
}

static void add_keys(struct ferry_text *page, const struct ferry_explored *explored, bool faults)
{
    if (!explored->count)
        return;
    ferry_text_add(page,
                   faults ? "<h2>Faults injected</h2>\n<div class=scroll><table "
                            "id=faults><tr><th>Fault<th>Injected<th>Means</tr>\n"
                          : "<h2>What ran</h2>\n<div class=scroll><table "
                            "id=explored><tr><th>Key<th>Ran<th>Legal, where that is more</tr>\n");
    for (uint32_t i = 0; i < explored->count; i++) {
        const struct ferry_explored_key *seen = &explored->keys[i];

        if (ferry_explored_is_fault(seen) == faults && (seen->runs || seen->least <= seen->most))
            add_key(page, seen);
    }
    ferry_text_add(page, "</table></div>\n");
}

static void add_shards(struct ferry_text *page, const struct ferry_merge *merge)
{
    ferry_text_add(page, "<h2>Shards</h2>\n<div class=scroll><table id=shards><tr><th>Shard"
                         "<th>Directory<th>Seed<th>Build<th>Fabric<th class=number>Runs"
                         "<th class=number>Seconds<th class=number>Findings</tr>\n");
    for (uint32_t i = 0; i < merge->shard_count; i++) {
        const struct ferry_merged_shard *shard = &merge->shards[i];

        ferry_text_add(page, "<tr>");
        ferry_html_element(page, "td", "%u/%u%s", shard->shard, shard->shards,
                           shard->finished ? "" : ", unfinished");
        ferry_html_element(page, "td", "%s", shard->directory);
        ferry_html_element(page, "td", "%" PRIu64, shard->seed);
        ferry_html_element(page, "td", "%s", shard->build);
        ferry_html_element(page, "td", "%s", shard->fabric);
        ferry_html_element(page, "td class=number", "%" PRIu64, shard->runs);
        ferry_html_element(page, "td class=number", "%.1f", shard->wall_s);
        ferry_html_element(page, "td class=number", "%" PRIu64, shard->findings);
        ferry_text_add(page, "</tr>\n");
    }
    ferry_text_add(page, "</table></div>\n");
}

int ferry_report_campaigns(const struct ferry_merge *merge, const char *path,
                           struct ferry_error *error)
{
    const enum ferry_html_tone calm = merge->warnings.length ? FERRY_HTML_WARN : FERRY_HTML_GOOD;
    const struct ferry_explored *explored = &merge->total.explored;
    struct ferry_text verdict = {0};
    struct ferry_text page = {0};

    ferry_merge_verdict(merge, &verdict);
    ferry_html_begin(&page, "ferry: campaign", style,
                     merge->findings || merge->gap ? FERRY_HTML_BAD : calm,
                     ferry_text_string(&verdict));
    page.failed = page.failed || verdict.failed;
    ferry_text_free(&verdict);

    ferry_text_add(&page, "<dl>");
    ferry_html_fact(&page, "Runs", "%" PRIu64, merge->total.runs);
    ferry_html_fact(&page, "Operations", "%" PRIu64, merge->total.ops);
    ferry_html_fact(&page, "Time, over all shards", "%.1f s", merge->total.wall_s);
    if (explored->edge_count)
        ferry_html_fact(&page, "Edges of the core and the client", "%u of %u",
                        ferry_explored_edges(explored), explored->edge_count);
    ferry_text_add(&page, "</dl>\n");
    add_warnings(&page, ferry_text_string(&merge->warnings));
    add_findings(&page, merge);
    add_marks(&page, merge, false);
    add_keys(&page, explored, false);
    add_keys(&page, explored, true);
    add_marks(&page, merge, true);
    add_shards(&page, merge);
    return ferry_html_save(&page, path, error);
}
