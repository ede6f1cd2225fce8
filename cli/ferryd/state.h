/* ferryd's state as lines, for `ferry stat` and the log. Each is a dotted path, a space and a JSON
 * value; a parent comes before its children, and the last line is "end". Nothing is allocated, so
 * a signal handler may ask for it. */
#ifndef FERRY_CLI_FERRYD_STATE_H
#define FERRY_CLI_FERRYD_STATE_H

#include "core/view.h"

enum {
    FERRY_STATE_FORMAT = 1,
    FERRY_STATE_SLICES_MAX = 4096, /* The oldest, of each pool. */
};

struct ferry_state_source {
    const struct ferry_core *core;
    const struct ferry_fabric *fabric;
    const struct ferry_bus *bus;
    uint32_t scif_port;
    uint64_t started_ns;
    bool checking;
    uint64_t overlaps;
};

/* Embed this in a struct of your own. A line has no newline. */
struct ferry_state_sink {
    void (*line)(struct ferry_state_sink *sink, const char *line);
    bool skips_zero_counts; /* Of counters and marks. */
};

void ferry_state_write(const struct ferry_state_source *source, struct ferry_state_sink *sink);

#endif
