/* The shapes of chance that drawing and shrinking share. */
#ifndef FERRY_TOOLS_SHRINK_DISTRIBUTIONS_H
#define FERRY_TOOLS_SHRINK_DISTRIBUTIONS_H

#include <stdbool.h>
#include <stdint.h>

#include "os/random.h"

/* One of the values listed; repeat one to favour it. */
#define FERRY_ONE_OF(random, ...)                              \
    ferry_random_pick(random, (const uint32_t[]){__VA_ARGS__}, \
                      sizeof((const uint32_t[]){__VA_ARGS__}) / sizeof(uint32_t))

static inline uint32_t ferry_random_pick(struct ferry_random *random, const uint32_t *values,
                                         uint32_t count)
{
    return values[ferry_random_below(random, count)];
}

static inline bool ferry_one_in(struct ferry_random *random, uint32_t count)
{
    return ferry_random_below(random, count) == 0;
}

/* Both ends included. */
static inline uint32_t ferry_roll(struct ferry_random *random, uint32_t least, uint32_t most)
{
    return (uint32_t)ferry_random_between(random, least, most);
}

static inline uint32_t ferry_least(uint32_t first, uint32_t second)
{
    return first < second ? first : second;
}

#endif
