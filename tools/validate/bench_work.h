/* One node's half of a benchmark, as an agent's work. */
#ifndef FERRY_TOOLS_VALIDATE_BENCH_WORK_H
#define FERRY_TOOLS_VALIDATE_BENCH_WORK_H

#include "harness/bench/bench.h"
#include "harness/output/json.h"

/* Both the order and the answer. It travels as its bytes, since all nodes have the same build. */
struct ferry_bench_job {
    struct ferry_bench_half half;
    struct ferry_bench_table table;
};

json_t *ferry_bench_job_write(const struct ferry_bench_job *job);
/* False, with `job` untouched, if `object` holds none. */
bool ferry_bench_job_read(const json_t *object, struct ferry_bench_job *job);

/* Answers on `socket`: a target once it listens, a source with the table. Or with "error", and
 * "finding" if the fabric failed it. */
void ferry_bench_job_do(const struct ferry_settings *settings, const json_t *order, int socket);

#endif
