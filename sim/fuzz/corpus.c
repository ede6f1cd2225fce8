#include "sim/fuzz/corpus.h"

#include <stddef.h>

enum {
    RARE_ONE_IN = 200,
    COSTLY_TIMES_MEAN = 2,
    CONTENDERS = 4, /* A pick takes the rarest of this many shelves. */
};

/* True if the shelf had not seen this magnitude, or one of these partners. */
static bool note_run(struct ferry_corpus_shelf *shelf, uint64_t count, const uint64_t *reached)
{
    const uint64_t magnitude = UINT64_C(1) << (63 - __builtin_clzll(count));
    uint64_t news = magnitude & ~shelf->magnitudes;

    shelf->runs++;
    shelf->magnitudes |= magnitude;
    for (uint32_t word = 0; word < FERRY_MARK_WORDS; word++) {
        news |= reached[word] & ~shelf->partners[word];
        shelf->partners[word] |= reached[word];
    }
    return news != 0;
}

bool ferry_corpus_offer(struct ferry_corpus *corpus, const struct ferry_recipe *recipe,
                        const uint64_t marks[FERRY_MARK_COUNT], uint64_t cost)
{
    uint64_t reached[FERRY_MARK_WORDS] = {0};
    struct ferry_corpus_shelf *rarest = NULL;
    bool novel = false;

    corpus->runs++;
    corpus->cost += cost;
    for (uint32_t mark = 0; mark < FERRY_MARK_COUNT; mark++)
        reached[mark / 64] |= (uint64_t)(marks[mark] != 0) << (mark % 64);
    for (uint32_t mark = 0; mark < FERRY_MARK_COUNT; mark++) {
        struct ferry_corpus_shelf *shelf = &corpus->shelves[mark];

        if (!marks[mark])
            continue;
        novel |= note_run(shelf, marks[mark], reached);
        if (!rarest || shelf->runs < rarest->runs)
            rarest = shelf;
    }
    if (!rarest || (!novel && rarest->runs * RARE_ONE_IN > corpus->runs))
        return false;
    /* Large runs reach more of everything, and would soon be all that was left. */
    if (rarest->filed && cost > COSTLY_TIMES_MEAN * (corpus->cost / corpus->runs))
        return false;

    if (rarest->filed == 0)
        corpus->stocked[corpus->stocked_count++] = (uint16_t)(rarest - corpus->shelves);
    rarest->recipes[rarest->filed++ % FERRY_CORPUS_SHELF_SIZE] = *recipe;
    return true;
}

const struct ferry_recipe *ferry_corpus_pick(const struct ferry_corpus *corpus,
                                             struct ferry_random *random)
{
    const struct ferry_corpus_shelf *rarest = NULL;

    if (corpus->stocked_count == 0)
        return NULL;
    for (uint32_t i = 0; i < CONTENDERS; i++) {
        const struct ferry_corpus_shelf *shelf =
            &corpus->shelves[corpus->stocked[ferry_random_below(random, corpus->stocked_count)]];

        if (!rarest || shelf->runs < rarest->runs)
            rarest = shelf;
    }
    const uint64_t held =
        rarest->filed < FERRY_CORPUS_SHELF_SIZE ? rarest->filed : FERRY_CORPUS_SHELF_SIZE;
    return &rarest->recipes[ferry_random_below(random, (uint32_t)held)];
}
