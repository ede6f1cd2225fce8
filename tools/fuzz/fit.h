/* Keys that are drawn apart may not go together: a segment larger than its pool, a timeout shorter
 * than a round trip, a run that would take hours. Fitting moves keys until they do. It never moves
 * one to avoid what ferry ought to survive. */
#ifndef FERRY_TOOLS_FUZZ_FIT_H
#define FERRY_TOOLS_FUZZ_FIT_H

#include <stdbool.h>
#include <stdint.h>

#include "harness/scenario.h"
#include "os/random.h"
#include "tools/fuzz/keys.h"

struct ferry_fit {
    const struct ferry_key_set *held; /* Never moved. */
    struct ferry_key_set chosen;      /* Moved only if no other key will do. */
    uint64_t cost_ns;                 /* The most that ferry_cost_expected may say. */
    struct ferry_memory_need memory;
};

enum ferry_fitness {
    FERRY_FIT_ILLEGAL,
    FERRY_FIT_LEGAL, /* But too large, or short of something that no core could do without. */
    FERRY_FIT_WHOLLY,
};

enum ferry_fitness ferry_fit(struct ferry_scenario *scenario, const struct ferry_fit *fit,
                             struct ferry_random *random);

#endif
