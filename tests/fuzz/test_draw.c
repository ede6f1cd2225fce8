#include "../check.h"
#include "harness/scenario_file.h"
#include "harness/scenario_keys.h"
#include "sim/fuzz/corpus.h"
#include "sim/fuzz/draw.h"

enum {
    DRAWS = 1000
};

static void draw(struct ferry_random *random, bool real, struct ferry_scenario *scenario)
{
    struct ferry_recipe recipe;

    ferry_recipe_draw(random, &recipe);
    ferry_recipe_mutate(random, &recipe);
    assert_int_equal(ferry_recipe_make(&recipe, real, scenario), 0);
}

static void test_drawn_scenarios_are_legal_and_survive_a_file(void **state)
{
    struct ferry_random random = {1};

    (void)state;
    for (uint32_t i = 0; i < DRAWS; i++) {
        struct ferry_scenario drawn;
        struct ferry_scenario read;
        struct ferry_text first = {0};
        struct ferry_text second = {0};
        struct ferry_error error;

        draw(&random, i % 4 == 0, &drawn);
        ferry_scenario_write(&drawn, &first);
        if (ferry_scenario_parse("drawn", &first, NULL, &read, &error))
            fail_msg("%s", error.message);
        ferry_scenario_write(&read, &second);
        assert_string_equal(first.bytes, second.bytes);
        ferry_text_free(&first);
        ferry_text_free(&second);
        ferry_scenario_free(&drawn);
        ferry_scenario_free(&read);
    }
}

static void test_every_fault_and_workload_key_is_drawn_both_ways(void **state)
{
    static const enum ferry_section sections[] = {FERRY_SECTION_FAULTS, FERRY_SECTION_WORKLOAD,
                                                  FERRY_SECTION_CLUSTER};
    struct ferry_scenario defaults;

    (void)state;
    ferry_scenario_init(&defaults);
    for (size_t section = 0; section < 3; section++) {
        const struct ferry_field_table keys = ferry_section_keys(sections[section]);
        const void *plain = ferry_section_view(&defaults, sections[section]);
        uint32_t changed[FERRY_SECTION_KEYS_MAX] = {0};
        struct ferry_random random = {2};

        for (uint32_t i = 0; i < DRAWS; i++) {
            struct ferry_scenario drawn;

            draw(&random, false, &drawn);
            for (size_t key = 0; key < keys.count; key++) {
                changed[key] += !ferry_field_equal(&keys.fields[key], plain,
                                                   ferry_section_view(&drawn, sections[section]));
            }
            ferry_scenario_free(&drawn);
        }
        for (size_t key = 0; key < keys.count; key++) {
            if (changed[key] == 0 || (section == 0 && changed[key] == DRAWS))
                fail_msg("%s is set in %u draws", keys.fields[key].name, changed[key]);
        }
    }
}

static void test_corpus_keeps_what_is_new_or_rare(void **state)
{
    static struct ferry_corpus corpus;
    struct ferry_random random = {3};
    struct ferry_recipe recipe = {.seed = 1};
    uint64_t marks[FERRY_MARK_COUNT] = {1};

    (void)state;
    assert_null(ferry_corpus_pick(&corpus, &random));
    assert_true(ferry_corpus_offer(&corpus, &recipe, marks, 1));
    recipe.seed = 2;
    for (uint32_t i = 0; i < DRAWS; i++)
        assert_false(ferry_corpus_offer(&corpus, &recipe, marks, 1));
    assert_int_equal(ferry_corpus_pick(&corpus, &random)->seed, 1);

    marks[0] = 10;
    assert_false(ferry_corpus_offer(&corpus, &recipe, marks, 50));
    marks[0] = 100;
    assert_true(ferry_corpus_offer(&corpus, &recipe, marks, 1));
    assert_false(ferry_corpus_offer(&corpus, &recipe, marks, 1));

    uint32_t rare_picks = 0;
    recipe.seed = 3;
    marks[FERRY_MARK_COUNT - 1] = 1;
    assert_true(ferry_corpus_offer(&corpus, &recipe, marks, 1));
    assert_true(ferry_corpus_offer(&corpus, &recipe, marks, 1));
    for (uint32_t i = 0; i < 100; i++)
        rare_picks += ferry_corpus_pick(&corpus, &random)->seed == 3;
    assert_in_range(rare_picks, 80, 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_drawn_scenarios_are_legal_and_survive_a_file),
        cmocka_unit_test(test_every_fault_and_workload_key_is_drawn_both_ways),
        cmocka_unit_test(test_corpus_keeps_what_is_new_or_rare),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
