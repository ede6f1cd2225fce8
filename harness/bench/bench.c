#include "harness/bench/bench.h"

#include <stdlib.h>

#include "os/clock.h"
#include "util/assert.h"

const char *const ferry_bench_test_names[] = {"latency", "bandwidth", NULL};
const char *const ferry_bench_op_names[] = {"write", "write_imm", "send", "read", "atomic", NULL};
const char *const ferry_bench_role_names[] = {"far", "near", "host", NULL};

static int compare(const void *left, const void *right)
{
    const uint64_t a = *(const uint64_t *)left;
    const uint64_t b = *(const uint64_t *)right;

    return (a > b) - (a < b);
}

/* The least sample that so many thousandths of them do not exceed. */
static double percentile(const uint64_t *sorted, uint64_t count, uint64_t thousandths)
{
    const uint64_t rank = (count * thousandths + 999) / 1000;

    return (double)sorted[rank - 1];
}

struct ferry_bench_latency ferry_bench_summarise(uint64_t *samples_ns, uint64_t count, double scale)
{
    uint64_t sum = 0;

    FERRY_ASSERT(count > 0);
    qsort(samples_ns, count, sizeof(*samples_ns), compare);
    for (uint64_t i = 0; i < count; i++)
        sum += samples_ns[i];
    return (struct ferry_bench_latency){
        .min_ns = scale * (double)samples_ns[0],
        .median_ns = scale * percentile(samples_ns, count, 500),
        .mean_ns = scale * (double)sum / (double)count,
        .p99_ns = scale * percentile(samples_ns, count, 990),
        .p999_ns = scale * percentile(samples_ns, count, 999),
        .max_ns = scale * (double)samples_ns[count - 1],
    };
}

double ferry_bench_ops_per_s(const struct ferry_bench_row *row)
{
    return (double)row->iterations * (double)FERRY_SECOND / (double)row->elapsed_ns;
}
