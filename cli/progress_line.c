#include "cli/progress_line.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "os/clock.h"
#include "util/list.h"

#define CLEAR_LINE "\r\033[K"
#define INTERVAL_NS (250 * FERRY_MILLISECOND)

static void show(struct ferry_progress *progress, uint64_t completed, uint64_t planned)
{
    struct ferry_progress_line *line =
        FERRY_CONTAINER(progress, struct ferry_progress_line, progress);
    const uint64_t now_ns = ferry_clock_ns();

    if (now_ns < line->due_ns)
        return;
    line->due_ns = now_ns + INTERVAL_NS;
    line->shown = true;
    fprintf(stderr, CLEAR_LINE "%" PRIu64 " of %" PRIu64 " operations completed in %" PRIu64 " s",
            completed, planned, (now_ns - line->began_ns) / FERRY_SECOND);
}

struct ferry_progress *ferry_progress_line_open(struct ferry_progress_line *line)
{
    const uint64_t now_ns = ferry_clock_ns();

    *line = (struct ferry_progress_line){{show}, now_ns, now_ns + INTERVAL_NS, false};
    return isatty(STDERR_FILENO) ? &line->progress : NULL;
}

void ferry_progress_line_close(const struct ferry_progress_line *line)
{
    if (line->shown)
        fputs(CLEAR_LINE, stderr);
}
