/* The backend's own system calls. The simulator replaces this file and workers.h, and runs all the
 * rest as it is (sim/verbs/). Failure is a negative errno. */
#ifndef FERRY_BACKENDS_VERBS_SYSTEM_H
#define FERRY_BACKENDS_VERBS_SYSTEM_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>

#include "os/wait_set.h"

/* Makes `waits` readable at a deadline. */
struct verbs_timer {
    int descriptor;
    struct ferry_wait_source source;
};

int ferry_verbs_timer_open(struct verbs_timer *timer, struct ferry_wait_set *waits);
void ferry_verbs_timer_close(struct verbs_timer *timer);
/* By ferry_clock_ns. 0 is never. */
void ferry_verbs_timer_set(struct verbs_timer *timer, uint64_t deadline_ns);

/* Adds a descriptor of libibverbs to `waits`, and has reads of it return at once. */
int ferry_verbs_watch(struct ferry_wait_set *waits, int descriptor,
                      struct ferry_wait_source *source);

bool ferry_verbs_gid_is_roce_v2(struct ibv_context *context, uint8_t port, int index);

#endif
