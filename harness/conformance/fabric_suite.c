#include "harness/conformance/fabric_suite.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "harness/conformance/fabric_fixture.h"
#include "os/clock.h"
#include "os/memory.h"
#include "os/text.h"

static const struct ferry_case *const tables[] = {
    ferry_fabric_connection_cases, ferry_fabric_transfer_cases, ferry_fabric_protection_cases,
    ferry_fabric_failure_cases,    ferry_fabric_datagram_cases,
};

/* NULL past the last. */
static const struct ferry_case *case_at(size_t index)
{
    for (size_t table = 0; table < FERRY_COUNT_OF(tables); table++)
        for (const struct ferry_case *row = tables[table]; row->name; row++)
            if (index-- == 0)
                return row;
    return NULL;
}

size_t ferry_fabric_suite_size(void)
{
    size_t size = 0;

    while (case_at(size))
        size++;
    return size;
}

const char *ferry_fabric_suite_name(size_t index)
{
    return case_at(index)->name;
}

void ferry_fabric_case_run(const struct ferry_case *row, struct ferry_fabric_rig *rig, bool sleeps,
                           struct ferry_case_result *result)
{
    struct fabric_fixture *fixture = calloc(1, sizeof(*fixture));

    memset(result, 0, sizeof(*result));
    if (!fixture) {
        result->verdict = FERRY_CASE_FAILED;
        ferry_string_copy(result->message, sizeof(result->message), "out of memory");
        return;
    }
    fixture->trial.result = result;
    fixture->rig = rig;
    fixture->sleeps = sleeps;
    if (ferry_trial_attempt(&fixture->trial, fabric_set_up))
        ferry_trial_attempt(&fixture->trial, row->run);
    ferry_trial_attempt(&fixture->trial, fabric_tear_down);
    free(fixture);
}

void ferry_fabric_suite_run(size_t index, struct ferry_fabric_rig *rig,
                            struct ferry_case_result *result)
{
    size_t used;

    ferry_fabric_case_run(case_at(index), rig, false, result);
    if (result->verdict != FERRY_CASE_PASSED)
        return;
    ferry_fabric_case_run(case_at(index), rig, true, result);
    used = strlen(result->message);
    if (result->verdict == FERRY_CASE_FAILED)
        ferry_string_copy(result->message + used, sizeof(result->message) - used,
                          " (when sleeping on the descriptor)");
}

uint32_t ferry_fabric_traits(const char *name)
{
    return strcmp(name, "ofi") == 0 ? FERRY_FABRIC_HOLDS_IMMEDIATES : 0;
}

static uint64_t real_now_ns(struct ferry_fabric_rig *rig)
{
    (void)rig;
    return ferry_clock_ns();
}

/* Not a spin: soft-RoCE needs the processor to move the bytes. */
static void real_pause(struct ferry_fabric_rig *rig)
{
    const struct timespec moment = {0, 20 * FERRY_MICROSECOND};

    (void)rig;
    nanosleep(&moment, NULL);
}

static bool real_raised(struct ferry_fabric_rig *rig, struct ferry_fabric *fabric)
{
    struct pollfd watched = {fabric->descriptor, POLLIN, 0};

    (void)rig;
    return poll(&watched, 1, 0) == 1;
}

void ferry_fabric_rig_use_real_time(struct ferry_fabric_rig *rig)
{
    /* The cases use bad keys on purpose, which under `ferry exec` would be a finding. */
    setenv("FERRY_EXEC_ALLOW", "bad remote key", 0);
    rig->now_ns = real_now_ns;
    rig->pause = real_pause;
    rig->raised = real_raised;
}
