/* Two rank processes that write to each other and read the bytes back, until their connection ends.
 * Every byte and every immediate is checked. */
#ifndef FERRY_TESTS_RUNTIME_FERRYD_TRAFFIC_H
#define FERRY_TESTS_RUNTIME_FERRYD_TRAFFIC_H

#include <ferry.h>
#include <stdatomic.h>
#include <stdbool.h>

enum {
    TRAFFIC_WINDOW_MAX = 8
};

struct traffic_end {
    enum ferry_role role;
    struct ferry_address address;
    struct ferry_key key;
    atomic_bool ready;
    atomic_uint rounds; /* Writes that were read back whole. */
    uint64_t ended_ns;
};

/* In memory that both processes share with their parent, which fills in all but the addresses, the
 * keys and the counts. */
struct traffic {
    const char *name;
    uint64_t job_key;
    uint64_t seed;
    uint32_t size_min;
    uint32_t size_max;
    uint32_t window; /* Rounds in flight each way. */
    struct traffic_end ends[2];
    atomic_bool may_end; /* Set before either end, or a proxy that they use, is killed. */
};

/* Is the process of end 0 or 1. Exits with 0 once the connection has ended, if it was allowed to
 * and every operation has completed. Otherwise it says what was wrong, and exits with 1. */
void traffic_run(struct traffic *traffic, unsigned side) __attribute__((noreturn));

#endif
