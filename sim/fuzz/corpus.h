/* The scenarios that are worth mutating: those that reached a new mark, a new order of magnitude of
 * one, or a new pair of them, and those that reach a rare mark. Plain data of fixed size. */
#ifndef FERRY_SIM_FUZZ_CORPUS_H
#define FERRY_SIM_FUZZ_CORPUS_H

#include <stdbool.h>
#include <stdint.h>

#include "core/counters.h"
#include "os/random.h"
#include "sim/fuzz/draw.h"

enum {
    FERRY_CORPUS_SHELF_SIZE = 8,
    FERRY_MARK_WORDS = (FERRY_MARK_COUNT + 63) / 64,
};

/* A scenario is filed under the rarest mark that it reached. */
struct ferry_corpus_shelf {
    uint64_t runs;                       /* That reached the mark. */
    uint64_t magnitudes;                 /* Bit N: a run reached it about 2^N times. */
    uint64_t partners[FERRY_MARK_WORDS]; /* The marks that some run reached with it. */
    uint64_t filed;
    struct ferry_recipe recipes[FERRY_CORPUS_SHELF_SIZE]; /* The latest. */
};

/* A zeroed struct is empty. */
struct ferry_corpus {
    uint64_t runs;
    uint64_t cost; /* Of them all. */
    uint32_t stocked_count;
    uint16_t stocked[FERRY_MARK_COUNT]; /* The shelves that are not empty. */
    struct ferry_corpus_shelf shelves[FERRY_MARK_COUNT];
};

/* Takes note of a run that passed, whose `cost` is in any unit. True if it kept the recipe. */
bool ferry_corpus_offer(struct ferry_corpus *corpus, const struct ferry_recipe *recipe,
                        const uint64_t marks[FERRY_MARK_COUNT], uint64_t cost);

/* Picks one, favouring rare marks. NULL if there is none. */
const struct ferry_recipe *ferry_corpus_pick(const struct ferry_corpus *corpus,
                                             struct ferry_random *random);

#endif
