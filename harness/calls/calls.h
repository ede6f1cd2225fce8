/* The workload of `program = calls`: a rank that makes any sequence of calls that ferry.h allows,
 * each as early as it allows, and some that it forbids. harness/workload.h is its public face, and
 * each function here does what its namesake does there. */
#ifndef FERRY_HARNESS_CALLS_CALLS_H
#define FERRY_HARNESS_CALLS_CALLS_H

#include "harness/workload.h"

/* Each step looks at every operation in flight. This still fills a queue of the default depth. */
enum {
    FERRY_CALLS_WINDOW_MAX = 160
};

struct ferry_calls;

struct ferry_calls_status {
    enum ferry_workload_phase phase;
    struct ferry_tally tally;
    uint64_t progress;
};

/* It keeps `status` up to date, and borrows it like the rest. */
int ferry_calls_open(const struct ferry_plan *plan, const struct ferry_workload_setup *setup,
                     struct ferry_calls_status *status, struct ferry_calls **opened);
void ferry_calls_close(struct ferry_calls *calls);
void ferry_calls_attach(struct ferry_calls *calls, struct ferry_client *client);
void ferry_calls_detach(struct ferry_calls *calls, const struct ferry_leftovers *leftovers);
uint64_t ferry_calls_step(struct ferry_calls *calls, uint64_t now_ns);
int ferry_calls_deliver(struct ferry_calls *calls, uint32_t from, const uint8_t *bytes,
                        uint32_t length);
void ferry_calls_abandon(struct ferry_calls *calls, uint32_t peer, bool dead);
void ferry_calls_distrust(struct ferry_calls *calls, uint32_t peer);
uint32_t ferry_calls_stranded(const struct ferry_calls *calls);
void ferry_calls_describe(const struct ferry_calls *calls, char *text, size_t capacity);

/* The most that a rank keeps in a run of `ranks`, and for each operation of `size` bytes in flight.
 */
uint64_t ferry_calls_rank_bytes(uint32_t ranks);
uint64_t ferry_calls_operation_bytes(uint64_t size);

#endif
