#include "tools/bench/table.h"

#include <inttypes.h>

#define RULE                                                                                       \
    "--------------------------------------------------------------------------------------------" \
    "-\n"
#define MEBIBYTE 1048576.0

static void add_heading(const struct ferry_bench_table *table, struct ferry_text *text)
{
    const struct ferry_bench_plan *plan = &table->plan;

    ferry_text_printf(text, RULE " %s %s, %s to %s%s%s\n", ferry_bench_op_names[plan->op],
                      ferry_bench_test_names[plan->test], ferry_bench_role_names[plan->route.from],
                      ferry_bench_role_names[plan->route.to],
                      plan->route.same_host ? ", on one host" : "",
                      table->simulated ? " (simulated: virtual time)" : "");
    ferry_text_printf(text, " Fabric : %-12s Device : %s\n Bus    : %-12s ", table->fabric,
                      table->device, table->bus[0] ? table->bus : "none");
    if (plan->test == FERRY_BENCH_BANDWIDTH)
        ferry_text_printf(text, "Window : %u\n" RULE, plan->window);
    else
        ferry_text_printf(text, "Timed  : %s\n" RULE,
                          table->halved ? "half a round trip" : "post to completion");
}

static void add_latencies(const struct ferry_bench_table *table, struct ferry_text *text)
{
    ferry_text_printf(text, "%10s %11s %10s %14s %10s %10s %10s %10s\n", "#bytes", "#iterations",
                      "t_min[us]", "t_typical[us]", "t_avg[us]", "99%[us]", "99.9%[us]",
                      "t_max[us]");
    for (uint32_t i = 0; i < table->plan.size_count; i++) {
        const struct ferry_bench_row *row = &table->rows[i];
        const struct ferry_bench_latency *latency = &row->latency;

        ferry_text_printf(text, "%10u %11" PRIu64 " %10.2f %14.2f %10.2f %10.2f %10.2f %10.2f\n",
                          row->size, row->iterations, latency->min_ns / 1e3,
                          latency->median_ns / 1e3, latency->mean_ns / 1e3, latency->p99_ns / 1e3,
                          latency->p999_ns / 1e3, latency->max_ns / 1e3);
    }
}

static void add_bandwidths(const struct ferry_bench_table *table, struct ferry_text *text)
{
    ferry_text_printf(text, "%10s %11s %20s %19s %15s\n", "#bytes", "#iterations",
                      "BW average[MiB/s]", "BW average[Gb/s]", "MsgRate[Mpps]");
    for (uint32_t i = 0; i < table->plan.size_count; i++) {
        const struct ferry_bench_row *row = &table->rows[i];
        const double bytes_per_s = ferry_bench_ops_per_s(row) * row->size;

        ferry_text_printf(text, "%10u %11" PRIu64 " %20.2f %19.3f %15.6f\n", row->size,
                          row->iterations, bytes_per_s / MEBIBYTE, bytes_per_s * 8 / 1e9,
                          ferry_bench_ops_per_s(row) / 1e6);
    }
}

void ferry_bench_text(const struct ferry_bench_table *table, struct ferry_text *text)
{
    add_heading(table, text);
    if (table->plan.test == FERRY_BENCH_LATENCY)
        add_latencies(table, text);
    else
        add_bandwidths(table, text);
    ferry_text_add(text, RULE);
}

static json_t *row_json(enum ferry_bench_test test, const struct ferry_bench_row *row)
{
    const struct ferry_bench_latency *latency = &row->latency;

    if (test == FERRY_BENCH_BANDWIDTH)
        return json_pack("{so so so sf sf}", "bytes", ferry_json_number(row->size), "iterations",
                         ferry_json_number(row->iterations), "elapsed_s",
                         ferry_json_seconds(row->elapsed_ns), "bytes_per_s",
                         ferry_bench_ops_per_s(row) * row->size, "ops_per_s",
                         ferry_bench_ops_per_s(row));
    return json_pack("{so so sf sf sf sf sf sf}", "bytes", ferry_json_number(row->size),
                     "iterations", ferry_json_number(row->iterations), "min_us",
                     latency->min_ns / 1e3, "median_us", latency->median_ns / 1e3, "mean_us",
                     latency->mean_ns / 1e3, "p99_us", latency->p99_ns / 1e3, "p999_us",
                     latency->p999_ns / 1e3, "max_us", latency->max_ns / 1e3);
}

json_t *ferry_bench_json(const struct ferry_bench_table *table)
{
    const struct ferry_bench_plan *plan = &table->plan;
    json_t *rows = json_array();

    for (uint32_t i = 0; i < plan->size_count; i++) {
        if (json_array_append_new(rows, row_json(plan->test, &table->rows[i])) != 0) {
            json_decref(rows);
            return NULL;
        }
    }
    return json_pack(
        "{ss ss ss ss sb so so so sb si sb so}", "test", ferry_bench_test_names[plan->test], "op",
        ferry_bench_op_names[plan->op], "from", ferry_bench_role_names[plan->route.from], "to",
        ferry_bench_role_names[plan->route.to], "same_host", plan->route.same_host, "fabric",
        ferry_json_string(table->fabric), "device", ferry_json_string(table->device), "bus",
        ferry_json_string(table->bus), "simulated", table->simulated, "window", (int)plan->window,
        "half_round_trip", table->halved, "rows", rows);
}
