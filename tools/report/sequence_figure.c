/* One lane for each actor, and one row for each step, in the order in which they ended. */
#include <inttypes.h>
#include <stdlib.h>

#include "harness/output/html.h"
#include "tools/report/figures.h"
#include "util/assert.h"

enum {
    WORK_ROWS = 24,
    SIGNAL_ROWS = 6,
    LANES_MAX = 8,
    LEFT = 84,
    TOP = 54,
    ROW = 25,
    LABEL_ROOM = 300,
};

struct figure_lane {
    struct ferry_sim_actor actor;
    uint64_t place; /* Its order from the left. */
};

struct diagram {
    struct ferry_text *page;
    const struct ferry_scenario *scenario;
    struct ferry_recorded_step rows[WORK_ROWS + SIGNAL_ROWS];
    uint32_t row_count;
    struct figure_lane lanes[LANES_MAX + 2];
    uint32_t lane_count;
    bool crowded; /* Some actors are left out. */
};

static uint32_t find_lane(const struct diagram *diagram, struct ferry_sim_actor actor)
{
    uint32_t i = 0;

    while (i < diagram->lane_count && (diagram->lanes[i].actor.proxy != actor.proxy ||
                                       diagram->lanes[i].actor.number != actor.number))
        i++;
    return i;
}

/* Host by host. Proxies face each other in pairs, with their ranks on the outside. */
static void add_lane(struct diagram *diagram, struct ferry_sim_actor actor)
{
    const uint64_t host =
        actor.proxy ? actor.number : ferry_scenario_host_of(diagram->scenario, actor.number);
    const uint64_t within = !actor.proxy ? 1 + actor.number : host % 2 ? 0 : UINT32_MAX;

    if (find_lane(diagram, actor) == diagram->lane_count)
        diagram->lanes[diagram->lane_count++] = (struct figure_lane){actor, host << 32 | within};
}

/* Newest first, so that the actors of the last steps get the lanes. */
static void choose_rows(struct diagram *diagram, const struct ferry_steps *steps, uint32_t most,
                        uint64_t earliest)
{
    for (uint32_t age = 0; most && age < ferry_steps_kept(steps); age++) {
        const struct ferry_recorded_step *step = ferry_steps_at(steps, age);
        const uint32_t lanes = diagram->lane_count;

        if (step->number < earliest)
            return;
        add_lane(diagram, step->transfer.from.actor);
        add_lane(diagram, step->transfer.to.actor);
        if (diagram->lane_count > LANES_MAX) {
            diagram->lane_count = lanes;
            diagram->crowded = true;
            continue;
        }
        diagram->rows[diagram->row_count++] = *step;
        most--;
    }
}

static int compare_rows(const void *left, const void *right)
{
    const struct ferry_recorded_step *steps[] = {left, right};

    return (steps[0]->number > steps[1]->number) - (steps[0]->number < steps[1]->number);
}

static int compare_lanes(const void *left, const void *right)
{
    const struct figure_lane *lanes[] = {left, right};

    return (lanes[0]->place > lanes[1]->place) - (lanes[0]->place < lanes[1]->place);
}

static uint32_t x_of(const struct diagram *diagram, struct ferry_sim_actor actor)
{
    FERRY_ASSERT(diagram->lane_count > 0);
    return LEFT + (FERRY_FIGURE_WIDTH - LEFT) * (2 * find_lane(diagram, actor) + 1) /
                      (2 * diagram->lane_count);
}

static void draw_transfer(const struct diagram *diagram, const struct ferry_sim_transfer *transfer,
                          uint32_t y)
{
    const uint32_t from = x_of(diagram, transfer->from.actor);
    const uint32_t to = x_of(diagram, transfer->to.actor);
    const struct ferry_sim_place *pool = transfer->to.pooled ? &transfer->to : &transfer->from;
    struct ferry_text *page = diagram->page;
    char time[FERRY_TIME_TEXT_MAX];

    ferry_text_printf(page, "<title>Posted at %s</title>",
                      ferry_explain_time(time, transfer->posted_ns));
    ferry_text_printf(page, "<path class=arrow d='M%u %uH%um%d -4L%u %ul%d 4'/>", from, y, to,
                      from < to ? -7 : 7, to, y, from < to ? -7 : 7);
    ferry_text_printf(page, "<text class='halo middle%s' x=%u y=%u>", pool->pooled ? "" : " faint",
                      (from + to) / 2, y - 6);
    if (transfer->operation != FERRY_SIM_NO_OPERATION)
        ferry_text_printf(page, "op %u: ", transfer->operation);
    ferry_text_add(page, ferry_transfer_words(transfer));
    if (pool->pooled)
        ferry_text_printf(page, " %s [%" PRIu64 ", %" PRIu64 ")",
                          pool == &transfer->to ? "to" : "from", pool->offset,
                          pool->offset + transfer->length);
    else if (transfer->length)
        ferry_text_printf(page, ", %u B", transfer->length);
    ferry_text_add(page, "</text>");
}

static void draw_event(const struct diagram *diagram, const struct ferry_recorded_step *step,
                       uint32_t y)
{
    const uint32_t x = x_of(diagram, step->transfer.from.actor);
    const bool leftward = x + LABEL_ROOM > FERRY_FIGURE_WIDTH;
    const bool alarming = step->kind == FERRY_STEP_FAULT || step->kind == FERRY_STEP_FINDING;
    struct ferry_text *page = diagram->page;

    ferry_text_printf(page, "<circle class=%s cx=%u cy=%u r=5 /><text class='halo%s%s' x=%u y=%u>",
                      alarming ? "alarm" : "dot", x, y - 4, alarming ? " alarm" : "",
                      leftward ? " end" : "", leftward ? x - 11 : x + 11, y);
    if (alarming)
        ferry_text_add(page, step->kind == FERRY_STEP_FAULT ? "fault: " : "finding: ");
    else
        ferry_text_printf(page, "op %u %s: ", step->transfer.operation,
                          step->kind == FERRY_STEP_POSTED ? "posted" : "ends");
    ferry_text_add_markup(page, step->text);
    ferry_text_add(page, "</text>");
}

static void draw(const struct diagram *diagram)
{
    const uint32_t height = TOP + ROW * diagram->row_count;
    struct ferry_text *page = diagram->page;
    char time[FERRY_TIME_TEXT_MAX + 1];

    ferry_text_printf(
        page, "<svg id=sequence role=img aria-label='The last events' viewBox='0 0 %d %u'>\n",
        FERRY_FIGURE_WIDTH, height);
    for (uint32_t i = 0; i < diagram->lane_count; i++) {
        const struct ferry_sim_actor actor = diagram->lanes[i].actor;
        const uint32_t x = x_of(diagram, actor);

        ferry_text_printf(page,
                          "<path class=rule d='M%u 28V%u'/>"
                          "<rect class=ground x=%u y=4 width=88 height=24 rx=5 />"
                          "<text class='party middle' x=%u y=20>%s %u</text>\n",
                          x, height, x - 44, x, actor.proxy ? "proxy" : "rank", actor.number);
    }
    for (uint32_t i = 0; i < diagram->row_count; i++) {
        const struct ferry_recorded_step *step = &diagram->rows[i];
        const uint32_t y = TOP + ROW * i;

        ferry_text_printf(
            page, "<text class='faint end' x=%d y=%u>%s</text>", LEFT - 6, y,
            ferry_figure_time(time, step->transfer.ended_ns, diagram->rows[0].transfer.ended_ns));
        if (step->transfer.operation == FERRY_SIM_NO_OPERATION)
            ferry_text_add(page, "<g>");
        else
            ferry_text_printf(page, "<g class=c%u>",
                              ferry_figure_colour(diagram->scenario, step->transfer.operation));
        if (step->kind == FERRY_STEP_TRANSFER)
            draw_transfer(diagram, &step->transfer, y);
        else
            draw_event(diagram, step, y);
        ferry_text_add(page, "</g>\n");
    }
    ferry_text_add(page, "</svg>\n");
}

void ferry_figure_sequence(struct ferry_text *page, const struct ferry_recording *recording,
                           const struct ferry_scenario *scenario)
{
    struct diagram diagram = {.page = page, .scenario = scenario};

    choose_rows(&diagram, &recording->work, WORK_ROWS, 0);
    /* With no work to speak of, the handshakes are the story. */
    choose_rows(&diagram, &recording->signals, SIGNAL_ROWS,
                diagram.row_count > 2 ? diagram.rows[diagram.row_count - 1].number : 0);
    if (!diagram.row_count)
        return;
    qsort(diagram.rows, diagram.row_count, sizeof(diagram.rows[0]), compare_rows);
    qsort(diagram.lanes, diagram.lane_count, sizeof(diagram.lanes[0]), compare_lanes);

    ferry_html_element(page, "h2", "The last events");
    ferry_html_element(page, "p class='quiet legend'",
                       "An arrow follows the bytes, and is drawn when the last has moved. Left "
                       "out: bus messages, %sand all but the last %d datagrams and empty writes.",
                       diagram.crowded ? "other ranks and proxies, " : "", SIGNAL_ROWS);
    draw(&diagram);
}
