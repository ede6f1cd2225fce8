/* Measures one operation between two ranks, size by size. */
#ifndef FERRY_HARNESS_BENCH_BENCH_H
#define FERRY_HARNESS_BENCH_BENCH_H

#include <stdbool.h>
#include <stdint.h>

#include "ferry.h"
#include "os/error.h"
#include "settings/settings.h"

enum {
    FERRY_BENCH_SIZE_MAX = 1 << 30,
    FERRY_BENCH_ROWS_MAX = 32,
    FERRY_BENCH_ITERATIONS_MAX = 10000000, /* Also ends a timed latency row. */
};

enum ferry_bench_test {
    FERRY_BENCH_LATENCY,
    FERRY_BENCH_BANDWIDTH,
    FERRY_BENCH_TEST_COUNT,
};

struct ferry_bench_route {
    enum ferry_role from;
    enum ferry_role to;
    bool same_host;
};

struct ferry_bench_plan {
    enum ferry_bench_test test;
    enum ferry_op op; /* Up to FERRY_OP_FETCH_ADD. */
    struct ferry_bench_route route;
    uint32_t window;     /* Operations in flight; 1 for latency. */
    bool spread;         /* Each of them has a buffer of its own at the target. */
    uint32_t iterations; /* Of each size; 0 goes on for `duration_ns`. */
    uint64_t duration_ns;
    uint32_t size_count;
    uint32_t sizes[FERRY_BENCH_ROWS_MAX]; /* Rising, from 1. */
};

struct ferry_bench_latency {
    double min_ns, median_ns, mean_ns, p99_ns, p999_ns, max_ns;
};

struct ferry_bench_row {
    uint32_t size;
    uint64_t iterations;
    uint64_t elapsed_ns; /* From the first post to the last completion. */
    struct ferry_bench_latency latency;
};

/* Plain data, with a row for each size of the plan. */
struct ferry_bench_table {
    struct ferry_bench_plan plan;
    bool simulated;
    bool halved; /* Latency is half a round trip; if not, it runs from post to completion. */
    char fabric[FERRY_NAME_SIZE];
    char device[FERRY_NAME_SIZE];
    char bus[FERRY_NAME_SIZE]; /* "" if the route has none. */
    struct ferry_bench_row rows[FERRY_BENCH_ROWS_MAX];
};

/* "latency", and "write" or "atomic" as in a scenario. Each list ends with NULL. */
extern const char *const ferry_bench_test_names[];
extern const char *const ferry_bench_op_names[];
extern const char *const ferry_bench_role_names[];

/* Sorts the `count` samples, at least one, and multiplies each figure by `scale`. */
struct ferry_bench_latency ferry_bench_summarise(uint64_t *samples_ns, uint64_t count,
                                                 double scale);

double ferry_bench_ops_per_s(const struct ferry_bench_row *row);

/* Carries out `table->plan` on a real fabric and fills in the rest. It forks the ranks, which use
 * libferry, and the proxies, which run ferryd's loop; they die with the caller, who has one thread.
 * A failed operation or a wrong byte is FERRY_EXIT_FINDING. */
enum ferry_exit ferry_bench_processes(const struct ferry_settings *settings,
                                      struct ferry_bench_table *table, struct ferry_error *error);

/* The processes of one node, of a benchmark between two. Plain data. */
struct ferry_bench_half {
    bool is_target;
    uint64_t job_key;
    struct ferry_address target; /* The target's half fills it in, for the source's. */
};

/* Embed this in a struct of your own. */
struct ferry_bench_listener {
    void (*listening)(struct ferry_bench_listener *listener);
};

/* As above. The source's half fills in the table. The target's calls the listener once it has its
 * address, and returns only if it fails: its proxy must outlast the source, so kill it then. */
enum ferry_exit ferry_bench_half_run(const struct ferry_settings *settings,
                                     struct ferry_bench_half *half,
                                     struct ferry_bench_listener *listener,
                                     struct ferry_bench_table *table, struct ferry_error *error);

#endif
