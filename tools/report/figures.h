/* The pictures of a run's page, as inline SVG. Their classes are styled in run_page.c. */
#ifndef FERRY_TOOLS_REPORT_FIGURES_H
#define FERRY_TOOLS_REPORT_FIGURES_H

#include "os/clock.h"
#include "os/text.h"
#include "tools/report/recording.h"

enum {
    FERRY_FIGURE_WIDTH = 1040,
    FERRY_FIGURE_LISTED = 40, /* Entries of a list that a page shows. */
    FERRY_FIGURE_COLOURS = 6, /* Classes c0 and up. An operation has one colour throughout. */
};

/* By place in a short list, whose ids are whatever shrinking left; or else by id. */
static inline uint32_t ferry_figure_colour(const struct ferry_scenario *scenario,
                                           uint32_t operation)
{
    for (uint32_t i = 0; i < scenario->operation_count && i < FERRY_FIGURE_LISTED; i++) {
        if (scenario->operations[i].id == operation)
            return i % FERRY_FIGURE_COLOURS;
    }
    /* Scrambled, since the ids on one connection are evenly spaced. */
    return (operation * 2654435761U >> 16) % FERRY_FIGURE_COLOURS;
}

/* Late in a run, times count from the first of their figure, which keeps their precision. */
static inline const char *ferry_figure_time(char buffer[FERRY_TIME_TEXT_MAX + 1], uint64_t ns,
                                            uint64_t first_ns)
{
    buffer[0] = '+';
    if (ns == first_ns || first_ns < FERRY_MILLISECOND)
        return ferry_explain_time(buffer, ns);
    ferry_explain_time(buffer + 1, ns - first_ns);
    return buffer;
}

/* A heading, the pool over time, and a close-up of any clash. The log has at least one change. */
void ferry_figure_pool(struct ferry_text *page, const struct ferry_pool_log *log,
                       const struct ferry_scenario *scenario);

/* A heading and the last steps, if there were any. */
void ferry_figure_sequence(struct ferry_text *page, const struct ferry_recording *recording,
                           const struct ferry_scenario *scenario);

#endif
