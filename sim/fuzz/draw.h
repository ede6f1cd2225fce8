/* Swarm testing: each scenario first draws which operations, roles, faults, quirks and policy exist
 * at all, and only then how much of each. */
#ifndef FERRY_SIM_FUZZ_DRAW_H
#define FERRY_SIM_FUZZ_DRAW_H

#include <stdbool.h>
#include <stdint.h>

#include "harness/scenario.h"
#include "os/random.h"

/* A scenario is made of traits, each drawn from a seed of its own. */
enum ferry_trait {
    FERRY_TRAIT_CLUSTER,
    FERRY_TRAIT_ROLES,
    FERRY_TRAIT_POOLS,
    FERRY_TRAIT_RINGS,
    FERRY_TRAIT_QUEUES,
    FERRY_TRAIT_TIMERS,
    FERRY_TRAIT_DEVICE,
    FERRY_TRAIT_HOSTS,
    FERRY_TRAIT_OPERATIONS,
    FERRY_TRAIT_SIZES,
    FERRY_TRAIT_TWISTS,
    FERRY_TRAIT_LOAD,
    FERRY_TRAIT_SCHEDULE,
    FERRY_TRAIT_NOISE,
    FERRY_TRAIT_FAILURES,
    FERRY_TRAIT_COUNT
};

/* All that it takes to make a scenario again, in this build. */
struct ferry_recipe {
    uint64_t seed; /* Of the run; below 2^48, so that every JSON reader keeps it whole. */
    uint32_t traits[FERRY_TRAIT_COUNT];
};

void ferry_recipe_draw(struct ferry_random *random, struct ferry_recipe *recipe);
/* Draws the seed, or up to three traits, or both, anew. */
void ferry_recipe_mutate(struct ferry_random *random, struct ferry_recipe *recipe);

/* Makes a scenario that passes its checks, which the caller frees. One for `real` processes has few
 * of them and much work, since starting them is what takes time, and only such faults as can be
 * injected there. Returns 0 or -ENOMEM. */
int ferry_recipe_make(const struct ferry_recipe *recipe, bool real,
                      struct ferry_scenario *scenario);

#endif
