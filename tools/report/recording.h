/* What a report and a trace need of a simulated run: its last steps, and the latest changes of each
 * pool. Memory does not grow with the length of the run. */
#ifndef FERRY_TOOLS_REPORT_RECORDING_H
#define FERRY_TOOLS_REPORT_RECORDING_H

#include "harness/scenario.h"
#include "sim/sim.h"
#include "tools/report/pool_log.h"

enum {
    FERRY_TRACE_STEPS = 200000,
    FERRY_STEP_TEXT_SIZE = 40,
};

enum ferry_step_kind {
    FERRY_STEP_TRANSFER,
    FERRY_STEP_POSTED,
    FERRY_STEP_COMPLETED,
    FERRY_STEP_FAULT,
    FERRY_STEP_FINDING,
    FERRY_STEP_POOL,
};

/* All kinds use the transfer's fields. What happens in one actor has it at both ends, and takes no
 * time. A pool's change has the pool in `from`, and the bytes in use as its length. */
struct ferry_recorded_step {
    enum ferry_step_kind kind;
    uint32_t job; /* Of a pool. */
    uint64_t number;
    struct ferry_sim_transfer transfer;
    char text[FERRY_STEP_TEXT_SIZE];
};

/* The last `capacity` of `count` steps. */
struct ferry_steps {
    struct ferry_recorded_step *items;
    uint32_t capacity;
    uint64_t count;
};

struct ferry_recording {
    struct ferry_sim_observer observer; /* Give this to ferry_sim_run. */
    struct ferry_steps all;             /* Kept only for a trace. */
    /* Apart, so that the keepalives of a stall do not crowd out the work that stalled. */
    struct ferry_steps work;
    struct ferry_steps signals; /* Datagrams and empty writes. */
    struct ferry_pool_log *pools[FERRY_HOSTS_MAX];
    uint64_t step_count;
    struct ferry_sim_actor blamed; /* Of a finding. */
    bool failed;                   /* Memory ran out, and something is missing. */

    const uint8_t *clash_pool;
    struct ferry_overlap_clash clash;
};

/* NULL if memory ran out. */
struct ferry_recording *ferry_recording_open(bool for_trace);
/* Takes NULL. */
void ferry_recording_close(struct ferry_recording *recording);

static inline uint32_t ferry_steps_kept(const struct ferry_steps *steps)
{
    return steps->count < steps->capacity ? (uint32_t)steps->count : steps->capacity;
}

/* The newest has age 0. NULL past the oldest that is kept. */
const struct ferry_recorded_step *ferry_steps_at(const struct ferry_steps *steps, uint32_t age);

/* "RDMA read", "datagram" and so on. */
const char *ferry_transfer_words(const struct ferry_sim_transfer *transfer);

#endif
