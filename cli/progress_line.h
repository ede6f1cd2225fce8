/* One line on standard error that shows how far a long run has got. */
#ifndef FERRY_CLI_PROGRESS_LINE_H
#define FERRY_CLI_PROGRESS_LINE_H

#include "harness/result.h"

struct ferry_progress_line {
    struct ferry_progress progress;
    uint64_t began_ns;
    uint64_t due_ns;
    bool shown;
};

/* Returns what to give the run, or NULL if standard error is no terminal. */
struct ferry_progress *ferry_progress_line_open(struct ferry_progress_line *line);
/* Erases it. */
void ferry_progress_line_close(const struct ferry_progress_line *line);

#endif
