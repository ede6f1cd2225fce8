/* The scenarios that are worth mutating: those that were the first to reach a feature, an order of
 * magnitude of one, a pair of marks or a distance in a comparison, and those that reach a rare
 * feature. The features are the marks, the counters and the edges. Plain data of fixed size. */
#ifndef FERRY_TOOLS_FUZZ_CORPUS_H
#define FERRY_TOOLS_FUZZ_CORPUS_H

#include <stdbool.h>
#include <stdint.h>

#include "harness/result.h"
#include "os/error.h"
#include "os/random.h"
#include "tools/fuzz/coverage.h"
#include "tools/fuzz/draw.h"

enum {
    FERRY_CORPUS_SIZE = 768,
    FERRY_MARK_WORDS = (FERRY_MARK_COUNT + 63) / 64,
    FERRY_FEATURES_MAX = FERRY_MARK_COUNT + FERRY_COUNTER_COUNT + FERRY_EDGES_MAX,
};

struct ferry_feature {
    uint64_t runs;       /* That reached it. */
    uint32_t magnitudes; /* Bit N: a run reached it about 2^N times. */
    uint32_t entries;    /* That are filed under it. */
};

/* It is filed under the rarest feature that it reached. */
struct ferry_corpus_entry {
    uint32_t feature;
    uint32_t picks;
    uint64_t cost;
};

/* A zeroed struct is empty. */
struct ferry_corpus {
    uint64_t runs;
    uint64_t cost; /* Of them all. */
    uint32_t count;
    /* Recipes from `inherited_next` up to `inherited_end` were loaded and have yet to run. Each
     * that does adds at most one entry, so the entries never reach them. */
    uint32_t inherited_next;
    uint32_t inherited_end;
    uint64_t partners[FERRY_MARK_COUNT]
                     [FERRY_MARK_WORDS]; /* Marks that some run reached with it. */
    struct ferry_feature features[FERRY_FEATURES_MAX];
    struct ferry_comparisons comparisons;
    struct ferry_corpus_entry entries[FERRY_CORPUS_SIZE];
    struct ferry_recipe recipes[FERRY_CORPUS_SIZE];
};

/* Takes note of a run that passed, whose `cost` is in any unit. True if it kept the recipe. */
bool ferry_corpus_offer(struct ferry_corpus *corpus, const struct ferry_recipe *recipe,
                        const struct ferry_result *result, const struct ferry_coverage *coverage,
                        uint64_t cost);

/* Picks one, favouring rare features, cheap runs and those seldom picked. NULL if there is none. */
const struct ferry_recipe *ferry_corpus_pick(struct ferry_corpus *corpus,
                                             struct ferry_random *random);

/* The next that was loaded, or NULL. Offer no other recipe until there is none. */
const struct ferry_recipe *ferry_corpus_inherit(struct ferry_corpus *corpus);

/* The file is a JSON array of scenarios, so any build can read it. Loading passes over those that
 * this build refuses or that do not suit the aim, and takes a missing file for an empty one. */
int ferry_corpus_save(const struct ferry_corpus *corpus, const struct ferry_aim *aim,
                      const char *path, struct ferry_error *error);
int ferry_corpus_load(struct ferry_corpus *corpus, const struct ferry_aim *aim, const char *path,
                      struct ferry_error *error);

#endif
