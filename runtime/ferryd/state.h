/* ferryd's state as lines, for `ferry stat` and the log. Each is a dotted path, a space and a JSON
 * value; a parent comes before its children, and the last line is "end". Nothing is allocated, so
 * a signal handler may ask for it. */
#ifndef FERRY_RUNTIME_FERRYD_STATE_H
#define FERRY_RUNTIME_FERRYD_STATE_H

#include "core/api/view.h"
#include "runtime/adapter_plan.h"
#include "runtime/counted_memory.h"

enum {
    FERRY_STATE_FORMAT = 1,
    FERRY_STATE_SLICES_MAX = 4096, /* The oldest, of each pool. */
    FERRY_STATE_IDLE_MAX = 4096,   /* Connections with nothing to do; a large job has millions. */
};

/* A reader's request, as the one byte that it sends. */
enum ferry_state_extent {
    FERRY_STATE_WHOLE = 'w',
    FERRY_STATE_SUMMARY = 's', /* No slices, connections or history, and so cheap at any size. */
};

struct ferry_state_adapter {
    const char *name;
    struct ferry_fabric *fabric;
    const struct ferry_core *core; /* NULL before it runs, and once it is closed. */
    bool lost;
    struct ferry_counts last_counts; /* Once it is closed. */
};

struct ferry_state_source {
    struct ferry_adapter_plan plan;
    struct ferry_state_adapter adapters[FERRY_PROXY_CORES_MAX];
    const struct ferry_bus *bus;
    struct ferry_counted_memory memory; /* Of all its cores. */
    uint32_t scif_port;
    uint64_t started_ns;
    bool checking;
    bool draining;
    uint32_t ranks;
    const char
        *short_of; /* What a job lacked that had ferryd to itself, until one starts; or "". */
    uint64_t overlaps;
};

/* Embed this in a struct of your own. A line has no newline. */
struct ferry_state_sink {
    void (*line)(struct ferry_state_sink *sink, const char *line);
    bool skips_zero_counts; /* Of counters and marks. */
};

/* Of all its adapters together. */
struct ferry_counts ferry_state_counts(const struct ferry_state_source *source);

void ferry_state_write(const struct ferry_state_source *source, enum ferry_state_extent extent,
                       struct ferry_state_sink *sink);

#endif
