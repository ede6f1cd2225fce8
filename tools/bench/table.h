/* A benchmark's table, for people and for programs. */
#ifndef FERRY_TOOLS_BENCH_TABLE_H
#define FERRY_TOOLS_BENCH_TABLE_H

#include "harness/bench/bench.h"
#include "harness/output/json.h"

/* The version of what `ferry bench --json` prints. */
enum {
    FERRY_BENCH_FORMAT = 1
};

/* Appends it, laid out as perftest does. */
void ferry_bench_text(const struct ferry_bench_table *table, struct ferry_text *text);
json_t *ferry_bench_json(const struct ferry_bench_table *table);

#endif
