/* Offsets run upwards and time to the right. Each change of the pool gets a column of the same
 * width, since the gaps between them range from nanoseconds to seconds. */
#include <inttypes.h>
#include <stdio.h>

#include "harness/output/html.h"
#include "tools/report/figures.h"

enum {
    LEFT = 72,
    RIGHT = FERRY_FIGURE_WIDTH - 100,
    TOP = 20,
    BOTTOM = 270,
    LINE = 14, /* The height of a label. */
    TIME_LABELS = 9,
    FEW_SLICES = 6,
    SLICES_DRAWN = 400,
    LABEL_SIZE = 128,
    EDGES_MAX = 6,
};

struct plot {
    struct ferry_text *page;
    const struct ferry_pool_log *log;
    const struct ferry_scenario *scenario;
    uint64_t first; /* Change. */
    uint64_t span;  /* Of offsets. */
};

static double x_of(const struct plot *plot, uint64_t change)
{
    const uint64_t end = plot->log->change_count;
    const uint64_t shown = change < plot->first ? plot->first : change > end ? end : change;

    return LEFT + (RIGHT - LEFT) * (double)(shown - plot->first) / (double)(end - plot->first);
}

static double y_of(const struct plot *plot, uint64_t offset)
{
    return BOTTOM - (BOTTOM - TOP) * (double)offset / (double)plot->span;
}

static const char *describe(const struct ferry_logged_slice *slice, char label[LABEL_SIZE])
{
    char owner[LABEL_SIZE / 2] = "slice";

    if (slice->operation != FERRY_SIM_NO_OPERATION)
        snprintf(owner, sizeof(owner), "op %u, rank %u → %u", slice->operation, slice->from,
                 slice->to);
    snprintf(label, LABEL_SIZE, "%s: [%" PRIu64 ", %" PRIu64 ")", owner, slice->offset,
             slice->offset + slice->length);
    return label;
}

/* The whole pool, unless the slices keep to a small part of it. */
static uint64_t choose_span(const struct ferry_pool_log *log)
{
    uint64_t reach = log->clash_offset + log->clash_length;
    uint64_t span = log->view.size;

    for (uint32_t i = 0; i < log->slice_count; i++) {
        if (reach < log->slices[i].offset + log->slices[i].length)
            reach = log->slices[i].offset + log->slices[i].length;
    }
    while (span / 2 > reach && span > FERRY_SLICE_ALIGNMENT)
        span /= 2;
    return reach > span ? reach : span;
}

static void draw_axes(const struct plot *plot)
{
    const struct ferry_pool_log *log = plot->log;
    const uint64_t stride = (log->change_count - plot->first + TIME_LABELS - 1) / TIME_LABELS;
    const uint64_t first_ns = ferry_pool_log_at(log, plot->first)->time_ns;
    char time[FERRY_TIME_TEXT_MAX + 1];

    ferry_text_printf(plot->page, "<rect class=ground x=%d y=%d width=%d height=%d />\n", LEFT, TOP,
                      RIGHT - LEFT, BOTTOM - TOP);
    for (uint64_t quarter = 0; quarter <= 4; quarter++) {
        const uint64_t offset = plot->span * quarter / 4;
        ferry_text_printf(plot->page,
                          "<path class=rule d='M%d %.1fH%d'/>"
                          "<text class='faint end' x=%d y=%.1f>%" PRIu64 "</text>\n",
                          LEFT - 4, y_of(plot, offset), RIGHT, LEFT - 8, y_of(plot, offset) + 4,
                          offset);
    }
    for (uint64_t change = plot->first; change < log->change_count; change += stride)
        ferry_text_printf(
            plot->page,
            "<path class=rule d='M%.1f %dV%d'/>"
            "<text class='faint middle' x=%.1f y=%d>%s</text>\n",
            x_of(plot, change), TOP, BOTTOM + 5, x_of(plot, change), BOTTOM + 19,
            ferry_figure_time(time, ferry_pool_log_at(log, change)->time_ns, first_ns));
}

static void draw_slice(const struct plot *plot, const struct ferry_logged_slice *slice)
{
    const double left = x_of(plot, slice->taken);
    const double released = x_of(plot, slice->released);
    const double passed = x_of(plot, slice->passed);
    const double exact = y_of(plot, slice->offset) - y_of(plot, slice->offset + slice->length);
    const double height = exact < 2 ? 2 : exact;
    const double top = y_of(plot, slice->offset) - height;
    char label[LABEL_SIZE];

    ferry_text_printf(plot->page,
                      "<g class=c%u><title>%s</title>"
                      "<rect class='slice%s' x=%.1f y=%.1f width=%.1f height=%.1f />",
                      ferry_figure_colour(plot->scenario, slice->operation), describe(slice, label),
                      slice->collides ? " collides" : "", left, top, released - left, height);
    if (passed > released)
        ferry_text_printf(plot->page, "<rect class=spent x=%.1f y=%.1f width=%.1f height=%.1f />",
                          released, top, passed - released, height);
    /* A thin slice is named above itself, unless the picture is crowded. */
    if ((height >= LINE || plot->log->slice_count <= FEW_SLICES) && released - left >= 4 * LINE &&
        slice->operation != FERRY_SIM_NO_OPERATION)
        ferry_text_printf(plot->page, "<text x=%.1f y=%.1f>op %u</text>", left + 7,
                          height >= LINE ? top + height / 2 + 4 : top - 5, slice->operation);
    ferry_text_add(plot->page, "</g>\n");
}

static void draw_pointer(const struct plot *plot, bool head)
{
    const struct ferry_pool_log *log = plot->log;
    const struct ferry_pool_change *last = ferry_pool_log_at(log, log->change_count - 1);
    const char *name = head ? "head" : "tail";
    const double own = y_of(plot, head ? last->head : last->tail);
    const double other = y_of(plot, head ? last->tail : last->head);
    const bool upper = head == (last->head >= last->tail);
    const bool crowded = own - other < LINE && other - own < LINE;
    uint64_t previous = UINT64_MAX;

    ferry_text_printf(plot->page, "<path class=%s d='", name);
    for (uint64_t number = plot->first; number < log->change_count; number++) {
        const struct ferry_pool_change *change = ferry_pool_log_at(log, number);
        const uint64_t offset = head ? change->head : change->tail;

        /* The line breaks where it wraps. */
        ferry_text_printf(plot->page, "%c%.1f %.1fH%.1f", offset < previous ? 'M' : 'L',
                          x_of(plot, number), y_of(plot, offset), x_of(plot, number + 1));
        previous = offset;
    }
    ferry_text_printf(
        plot->page, "'/><text class=%s-name x=%d y=%.1f>%s %" PRIu64 "</text>\n", name, RIGHT + 14,
        4 + (crowded ? (own + other + (upper ? -LINE : LINE)) / 2 : own), name, previous);
}

static void add_edge(uint64_t edges[EDGES_MAX], uint32_t *count, uint64_t edge)
{
    for (uint32_t i = 0; i < *count; i++) {
        if (edges[i] == edge)
            return;
    }
    edges[(*count)++] = edge;
}

/* Edges are evenly spaced, so that one byte shows beside a megabyte. */
static double x_of_edge(const uint64_t edges[EDGES_MAX], uint32_t count, uint64_t edge)
{
    uint32_t below = 0;

    for (uint32_t i = 0; i < count; i++)
        below += edges[i] < edge;
    return LEFT + (RIGHT - LEFT) * (double)below / (count - 1);
}

static void draw_close_up(const struct plot *plot)
{
    struct ferry_text *page = plot->page;
    const struct ferry_pool_log *log = plot->log;
    const uint64_t clash_end = log->clash_offset + log->clash_length;
    const struct ferry_logged_slice *slices[2];
    uint64_t edges[EDGES_MAX] = {log->clash_offset, clash_end};
    uint32_t edge_count = 2;
    uint32_t count = 0;
    char label[LABEL_SIZE];

    for (uint32_t i = 0; i < log->slice_count && count < 2; i++) {
        if (!log->slices[i].collides)
            continue;
        slices[count++] = &log->slices[i];
        add_edge(edges, &edge_count, log->slices[i].offset);
        add_edge(edges, &edge_count, log->slices[i].offset + log->slices[i].length);
    }

    const uint32_t bottom = 26 + 30 * count;
    const double from = x_of_edge(edges, edge_count, log->clash_offset);
    const double to = x_of_edge(edges, edge_count, clash_end);
    ferry_html_element(page, "h3", "The bytes at fault, close up and not to scale");
    ferry_text_printf(page,
                      "<svg id=clash role=img aria-label='The bytes at fault' viewBox='0 0 %d %u'>"
                      "<rect class=clash x=%.1f y=0 width=%.1f height=%u />"
                      "<text class='alarm middle' x=%.1f y=16>%u byte%s</text>\n",
                      FERRY_FIGURE_WIDTH, bottom + 20, from, to - from, bottom, (from + to) / 2,
                      log->clash_length, log->clash_length == 1 ? "" : "s");
    for (uint32_t i = 0; i < count; i++) {
        const double left = x_of_edge(edges, edge_count, slices[i]->offset);
        const double right = x_of_edge(edges, edge_count, slices[i]->offset + slices[i]->length);
        char time[FERRY_TIME_TEXT_MAX];

        ferry_text_printf(page,
                          "<g class=c%u><rect class=slice x=%.1f y=%u width=%.1f height=24 />"
                          "<text x=%.1f y=%u>%s, taken at %s%s</text></g>\n",
                          ferry_figure_colour(plot->scenario, slices[i]->operation), left,
                          24 + 30 * i, right - left, left + 7, 40 + 30 * i,
                          describe(slices[i], label), ferry_explain_time(time, slices[i]->taken_ns),
                          slices[i]->released == FERRY_NOT_YET ? "" : ", since released");
    }
    for (uint32_t i = 0; i < edge_count; i++)
        ferry_text_printf(page, "<text class='faint middle' x=%.1f y=%u>%" PRIu64 "</text>\n",
                          x_of_edge(edges, edge_count, edges[i]), bottom + 15, edges[i]);
    ferry_text_add(page, "</svg>\n");
}

static void add_legend(const struct plot *plot)
{
    const struct ferry_pool_log *log = plot->log;

    ferry_text_add(plot->page,
                   "<p class='quiet legend'>Offset runs up; each change of the pool "
                   "is one step right. A box is a slice, pale once released while the "
                   "tail has yet to pass it. The solid line is the head, the dashed one the tail.");
    if (plot->first)
        ferry_text_printf(plot->page, " These are the last %d of %" PRIu64 " changes.",
                          FERRY_POOL_LOG_CHANGES, log->change_count);
    if (log->slice_count > SLICES_DRAWN)
        ferry_text_printf(plot->page, " Only the newest %d slices are drawn.", SLICES_DRAWN);
    if (plot->span < log->view.size)
        ferry_text_printf(plot->page, " Only the first %" PRIu64 " bytes are shown.", plot->span);
    ferry_text_add(plot->page, "</p>\n");
}

void ferry_figure_pool(struct ferry_text *page, const struct ferry_pool_log *log,
                       const struct ferry_scenario *scenario)
{
    const struct plot plot = {page, log, scenario, ferry_pool_log_oldest(log), choose_span(log)};
    char job[LABEL_SIZE] = "";

    if (scenario->cluster.jobs > 1)
        snprintf(job, sizeof(job), " for its job %u", log->view.job);
    ferry_html_element(page, "h2", "The %s pool of proxy %u%s, %" PRIu64 " bytes",
                       log->view.inbound ? "in" : "out", log->host, job, log->view.size);
    add_legend(&plot);
    ferry_text_printf(page,
                      "<svg class=pool role=img aria-label='The pool over time' "
                      "viewBox='0 0 %d %d'>\n",
                      FERRY_FIGURE_WIDTH, BOTTOM + 26);
    draw_axes(&plot);
    for (uint32_t i = 0; i < log->slice_count; i++) {
        const struct ferry_logged_slice *slice = &log->slices[i];
        if (slice->collides || (log->slice_count - i <= SLICES_DRAWN && slice->passed > plot.first))
            draw_slice(&plot, slice);
    }
    draw_pointer(&plot, true);
    draw_pointer(&plot, false);
    if (log->clash_length)
        ferry_text_printf(page, "<circle class=spot cx=%d cy=%.1f r=9 />\n", RIGHT,
                          y_of(&plot, log->clash_offset + log->clash_length / 2));
    ferry_text_add(page, "</svg>\n");
    if (log->clash_length)
        draw_close_up(&plot);
}
