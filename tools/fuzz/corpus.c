#include "tools/fuzz/corpus.h"

#include <errno.h>
#include <stddef.h>

#include "harness/output/json.h"
#include "harness/scenario_file.h"
#include "os/file.h"
#include "util/bytes.h"

enum {
    RARE_ONE_IN = 200,
    ENTRIES_FOR_RARITY = 6, /* Under one feature; more are kept only for what is new. */
    COSTLY_TIMES_MEAN = 3,
    CONTENDERS = 4, /* A pick takes the best of this many. */
    FRESH_PICKS = 16,
    FILE_SIZE_MAX = 64 << 20,
};

struct survey {
    struct ferry_corpus *corpus;
    struct ferry_feature *rarest;
    bool novel;
};

static inline void note(struct survey *survey, uint32_t number, uint64_t count)
{
    struct ferry_feature *feature = &survey->corpus->features[number];

    if (!count)
        return;

    const uint32_t magnitude = UINT32_C(1)
                               << ferry_min32(63 - (uint32_t)__builtin_clzll(count), 31);

    survey->novel |= !(feature->magnitudes & magnitude);
    feature->magnitudes |= magnitude;
    feature->runs++;
    if (!survey->rarest || feature->runs < survey->rarest->runs)
        survey->rarest = feature;
}

static void note_partners(struct survey *survey, const uint64_t marks[FERRY_MARK_COUNT])
{
    uint64_t reached[FERRY_MARK_WORDS] = {0};

    for (uint32_t mark = 0; mark < FERRY_MARK_COUNT; mark++)
        reached[mark / 64] |= (uint64_t)(marks[mark] != 0) << (mark % 64);
    for (uint32_t mark = 0; mark < FERRY_MARK_COUNT; mark++) {
        for (uint32_t word = 0; marks[mark] && word < FERRY_MARK_WORDS; word++) {
            survey->novel |= (reached[word] & ~survey->corpus->partners[mark][word]) != 0;
            survey->corpus->partners[mark][word] |= reached[word];
        }
    }
}

/* Lower is better. */
static double score(const struct ferry_corpus *corpus, const struct ferry_corpus_entry *entry)
{
    return (double)corpus->features[entry->feature].runs * (entry->picks + FRESH_PICKS) *
           ((double)entry->cost + (double)corpus->cost / (double)corpus->runs);
}

static uint32_t make_room(struct ferry_corpus *corpus)
{
    uint32_t worst = 0;

    if (corpus->count < FERRY_CORPUS_SIZE)
        return corpus->count++;
    for (uint32_t i = 1; i < corpus->count; i++) {
        if (score(corpus, &corpus->entries[i]) > score(corpus, &corpus->entries[worst]))
            worst = i;
    }
    corpus->features[corpus->entries[worst].feature].entries--;
    return worst;
}

bool ferry_corpus_offer(struct ferry_corpus *corpus, const struct ferry_recipe *recipe,
                        const struct ferry_result *result, const struct ferry_coverage *coverage,
                        uint64_t cost)
{
    struct survey survey = {corpus, NULL, coverage->new_comparisons != 0};

    corpus->runs++;
    corpus->cost += cost;
    note_partners(&survey, result->marks);
    for (uint32_t mark = 0; mark < FERRY_MARK_COUNT; mark++)
        note(&survey, mark, result->marks[mark]);
    for (uint32_t counter = 0; counter < FERRY_COUNTER_COUNT; counter++)
        note(&survey, FERRY_MARK_COUNT + counter, result->counters[counter]);
    for (uint32_t edge = 0; edge < coverage->edge_count; edge++)
        note(&survey, FERRY_MARK_COUNT + FERRY_COUNTER_COUNT + edge, coverage->edges[edge]);

    struct ferry_feature *rarest = survey.rarest;
    if (!rarest || (!survey.novel && (rarest->runs * RARE_ONE_IN > corpus->runs ||
                                      rarest->entries >= ENTRIES_FOR_RARITY)))
        return false;
    /* Large runs reach more of everything, and would soon be all that was left. */
    if (rarest->entries && cost > COSTLY_TIMES_MEAN * (corpus->cost / corpus->runs))
        return false;

    const uint32_t place = make_room(corpus);
    rarest->entries++;
    corpus->entries[place] =
        (struct ferry_corpus_entry){(uint32_t)(rarest - corpus->features), 0, cost};
    corpus->recipes[place] = *recipe;
    return true;
}

const struct ferry_recipe *ferry_corpus_pick(struct ferry_corpus *corpus,
                                             struct ferry_random *random)
{
    struct ferry_corpus_entry *best = NULL;

    if (corpus->count == 0)
        return NULL;
    for (uint32_t i = 0; i < CONTENDERS; i++) {
        struct ferry_corpus_entry *entry =
            &corpus->entries[ferry_random_below(random, corpus->count)];

        if (!best || score(corpus, entry) < score(corpus, best))
            best = entry;
    }
    best->picks++;
    return &corpus->recipes[best - corpus->entries];
}

const struct ferry_recipe *ferry_corpus_inherit(struct ferry_corpus *corpus)
{
    return corpus->inherited_next < corpus->inherited_end
               ? &corpus->recipes[corpus->inherited_next++]
               : NULL;
}

static int add_recipe(json_t *array, const struct ferry_aim *aim, const struct ferry_recipe *recipe)
{
    struct ferry_aim keys_alone = *aim;
    struct ferry_scenario scenario;
    struct ferry_text text = {0};

    keys_alone.given = false;
    if (ferry_recipe_make(&keys_alone, recipe, &scenario))
        return -ENOMEM;
    ferry_scenario_write(&scenario, &text);

    const bool failed =
        text.failed || json_array_append_new(array, json_string(ferry_text_string(&text)));
    ferry_text_free(&text);
    ferry_scenario_free(&scenario);
    return failed ? -ENOMEM : 0;
}

int ferry_corpus_save(const struct ferry_corpus *corpus, const struct ferry_aim *aim,
                      const char *path, struct ferry_error *error)
{
    json_t *array = json_array();
    struct ferry_text text = {0};
    bool failed = false;

    for (uint32_t i = 0; i < FERRY_CORPUS_SIZE && !failed; i++) {
        if (i < corpus->count || (i >= corpus->inherited_next && i < corpus->inherited_end))
            failed = add_recipe(array, aim, &corpus->recipes[i]) != 0;
    }
    text.failed = ferry_json_write(array, &text) || failed;

    const int status = ferry_file_write(path, &text, error);
    ferry_text_free(&text);
    return status;
}

static bool suits(const struct ferry_aim *aim, const struct ferry_recipe *recipe)
{
    struct ferry_scenario scenario;

    if (ferry_recipe_make(aim, recipe, &scenario))
        return false;

    bool suitable = (FERRY_HAS_VERBS || !scenario.device.profile) &&
                    !ferry_scenario_check(&scenario, NULL) &&
                    !ferry_scenario_check_memory(&scenario, aim->memory.resident, NULL);
    FERRY_EACH_KEY(key) {
        suitable =
            suitable && (!aim->held.has[key->index] ||
                         ferry_field_equal(key->field, ferry_section_view(&scenario, key->section),
                                           ferry_section_view(aim->base, key->section)));
    }
    ferry_scenario_free(&scenario);
    return suitable;
}

static void load_recipe(struct ferry_corpus *corpus, const struct ferry_aim *aim, const char *ini)
{
    struct ferry_recipe *recipe = &corpus->recipes[corpus->inherited_end];
    struct ferry_scenario scenario;
    struct ferry_text text = {0};

    ferry_text_add(&text, ini);
    if (!ferry_scenario_parse("corpus", &text, NULL, &scenario, NULL)) {
        ferry_recipe_take(&scenario, recipe);
        corpus->inherited_end += suits(aim, recipe);
        ferry_scenario_free(&scenario);
    }
    ferry_text_free(&text);
}

int ferry_corpus_load(struct ferry_corpus *corpus, const struct ferry_aim *aim, const char *path,
                      struct ferry_error *error)
{
    struct ferry_text text = {0};
    int status = ferry_file_read(path, FILE_SIZE_MAX, &text, error);
    json_t *array = status ? NULL : json_loadb(ferry_text_string(&text), text.length, 0, NULL);

    if (!status && !json_is_array(array))
        status = ferry_fail(error, -EINVAL, "%s: truncated, or no corpus; remove it", path);
    for (size_t i = 0; i < json_array_size(array) && corpus->inherited_end < FERRY_CORPUS_SIZE;
         i++) {
        if (json_is_string(json_array_get(array, i)))
            load_recipe(corpus, aim, json_string_value(json_array_get(array, i)));
    }
    json_decref(array);
    ferry_text_free(&text);
    return status == -ENOENT ? 0 : status;
}
