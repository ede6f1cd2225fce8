#include "tools/validate/bench_work.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/validate/control.h"
#include "tools/validate/report.h"
#include "util/list.h"

struct bench_worker {
    struct ferry_bench_listener listener;
    struct ferry_bench_job job;
    int socket;
};

json_t *ferry_bench_job_write(const struct ferry_bench_job *job)
{
    char digits[2 * sizeof(*job) + 1];

    for (size_t i = 0; i < sizeof(*job); i++)
        snprintf(digits + 2 * i, 3, "%02x", ((const uint8_t *)job)[i]);
    return json_pack("{ss}", "job", digits);
}

bool ferry_bench_job_read(const json_t *object, struct ferry_bench_job *job)
{
    const char *digits = ferry_member_text(object, "job");

    if (strlen(digits) != 2 * sizeof(*job))
        return false;
    for (size_t i = 0; i < sizeof(*job); i++) {
        const char byte[] = {digits[2 * i], digits[2 * i + 1], '\0'};

        ((uint8_t *)job)[i] = (uint8_t)strtoul(byte, NULL, 16);
    }
    return true;
}

static void tell_address(struct ferry_bench_listener *listener)
{
    const struct bench_worker *worker = FERRY_CONTAINER(listener, struct bench_worker, listener);

    ferry_control_answer(worker->socket, ferry_bench_job_write(&worker->job));
}

void ferry_bench_job_do(const struct ferry_settings *settings, const json_t *order, int socket)
{
    struct bench_worker worker = {.listener = {tell_address}, .socket = socket};
    struct ferry_error error = {"the order is malformed"};
    enum ferry_exit status = FERRY_EXIT_UNAVAILABLE;

    if (ferry_bench_job_read(order, &worker.job))
        status = ferry_bench_half_run(settings, &worker.job.half, &worker.listener,
                                      &worker.job.table, &error);
    ferry_control_answer(socket,
                         status == FERRY_EXIT_PASS
                             ? ferry_bench_job_write(&worker.job)
                             : json_pack("{so sb}", "error", ferry_json_string(error.message),
                                         "finding", status == FERRY_EXIT_FINDING));
}
