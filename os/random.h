/* Seeded random streams (SplitMix64), the same on every machine and in every build. Stored seeds
 * depend on these exact formulas. Not for secrets. */
#ifndef FERRY_OS_RANDOM_H
#define FERRY_OS_RANDOM_H

#include <stdbool.h>
#include <stdint.h>

/* Probabilities are counted in millionths. */
enum {
    FERRY_CERTAIN = 1000000
};

struct ferry_random {
    uint64_t state;
};

/* A bijection that spreads every bit over the whole word. */
static inline uint64_t ferry_random_mix(uint64_t value)
{
    value = (value ^ (value >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ (value >> 27)) * UINT64_C(0x94d049bb133111eb);
    return value ^ (value >> 31);
}

static inline uint64_t ferry_random_next(struct ferry_random *random)
{
    random->state += UINT64_C(0x9e3779b97f4a7c15);
    return ferry_random_mix(random->state);
}

/* The stream of one entity: number `index` among those of its `kind`. Streams are independent, so
 * what one entity draws does not change the decision of another. */
static inline struct ferry_random ferry_random_stream(uint64_t seed, uint64_t kind, uint64_t index)
{
    struct ferry_random random = {seed};

    random.state = ferry_random_next(&random) ^ kind;
    random.state = ferry_random_next(&random) ^ index;
    random.state = ferry_random_next(&random);
    return random;
}

/* From 0 to `bound` - 1; 0 if `bound` is 0. */
static inline uint32_t ferry_random_below(struct ferry_random *random, uint32_t bound)
{
    return (uint32_t)(((ferry_random_next(random) >> 32) * bound) >> 32);
}

/* From `least` to `most`, both included. */
static inline uint64_t ferry_random_between(struct ferry_random *random, uint64_t least,
                                            uint64_t most)
{
    const uint64_t span = most - least;

    if (span < UINT32_MAX)
        return least + ferry_random_below(random, (uint32_t)span + 1);
    return least + (span == UINT64_MAX ? ferry_random_next(random)
                                       : ferry_random_next(random) % (span + 1));
}

/* Draws nothing if `millionths` is 0. */
static inline bool ferry_random_chance(struct ferry_random *random, uint32_t millionths)
{
    return millionths && ferry_random_below(random, FERRY_CERTAIN) < millionths;
}

/* A number that differs at every call and in every process: for a seed that nobody chose, or a
 * key. It comes from /dev/urandom, or failing that from the clock. */
uint64_t ferry_random_fresh(void);
/* From the kernel alone, so that it cannot be guessed. False if the kernel gives none. */
bool ferry_random_secret(uint64_t *number);

#endif
