#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "../../check.h"
#include "harness/scenario_file.h"
#include "os/clock.h"
#include "tools/fuzz/corpus.h"
#include "tools/fuzz/cost.h"
#include "tools/fuzz/marks.h"

enum {
    DRAWS = 1000
};

static const struct ferry_aim anything = {.memory = {UINT64_C(8) << 30, UINT64_C(64) << 30}};
static const struct ferry_draw_request small = {.cost_ns = 3 * FERRY_MILLISECOND};

static void draw(const struct ferry_aim *aim, const struct ferry_draw_request *request,
                 struct ferry_random *random, struct ferry_scenario *scenario)
{
    struct ferry_recipe recipe;
    struct ferry_error error;

    if (ferry_recipe_draw(aim, request, random, &recipe, &error))
        fail_msg("%s", error.message);
    assert_int_equal(ferry_recipe_make(aim, &recipe, scenario), 0);
}

static void test_drawn_scenarios_are_legal_affordable_and_survive_a_file(void **state)
{
    struct ferry_random random = {1};
    struct ferry_recipe parent;

    (void)state;
    for (uint32_t i = 0; i < DRAWS; i++) {
        const struct ferry_draw_request request = {.cost_ns = 50 * FERRY_MILLISECOND,
                                                   .large = i % 4 == 1,
                                                   .turn = i,
                                                   .parent = i % 4 > 1 ? &parent : NULL};
        struct ferry_scenario drawn;
        struct ferry_scenario read;
        struct ferry_text first = {0};
        struct ferry_text second = {0};
        struct ferry_error error;

        if (i % 4 == 0)
            assert_int_equal(ferry_draw_for_processes(&random, &drawn), 0);
        else
            draw(&anything, &request, &random, &drawn);
        assert_true(i % 4 == 0 || ferry_cost_expected(&drawn) <= (double)request.cost_ns);
        ferry_recipe_take(&drawn, &parent);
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

/* It walks the tables itself, and not the fuzzer's list of them. */
static void test_no_key_is_left_out(void **state)
{
    static uint32_t changed[FERRY_SECTION_COUNT][FERRY_SECTION_KEYS_MAX];
    struct ferry_random random = {2};
    struct ferry_scenario first;

    (void)state;
    draw(&anything, &small, &random, &first);
    for (uint32_t i = 0; i <= 2 * DRAWS; i++) {
        struct ferry_scenario drawn;

        draw(&anything, &small, &random, &drawn);
        for (enum ferry_section section = 0; section < FERRY_SECTION_COUNT; section++) {
            const struct ferry_field_table keys = ferry_section_keys(section);

            if (section == FERRY_SECTION_RUN || section == FERRY_SECTION_FINDING)
                continue;
            for (size_t key = 0; key < keys.count; key++) {
                changed[section][key] +=
                    !ferry_field_equal(&keys.fields[key], ferry_section_view(&first, section),
                                       ferry_section_view(&drawn, section));
                if (i == 2 * DRAWS && changed[section][key] < 10 &&
                    (FERRY_HAS_VERBS || strcmp(keys.fields[key].name, "profile") != 0))
                    fail_msg("%s changes in %u draws", keys.fields[key].name,
                             changed[section][key]);
            }
        }
        ferry_scenario_free(&drawn);
    }
    ferry_scenario_free(&first);
}

static void test_both_ends_of_every_setting_can_run(void **state)
{
    struct ferry_random random = {3};

    (void)state;
    FERRY_EACH_KEY(key) {
        /* No packet_limit is above the top of that range. */
        const uint64_t ends[] = {
            key->field->least, key->field->most - (strcmp(key->name, "proxy.datagram_depth") == 0)};

        if (key->section != FERRY_SECTION_PROXY || !ferry_key_is_quantity(key))
            continue;
        for (size_t end = 0; end < 2; end++) {
            const struct ferry_draw_request request = {
                .cost_ns = 4 * FERRY_SECOND, .key = key, .value = ends[end]};
            bool reached = false;

            for (uint32_t tries = 0; tries < 5 && !reached; tries++) {
                struct ferry_scenario drawn;

                draw(&anything, &request, &random, &drawn);
                reached = ferry_key_get(key, &drawn, 0) == ends[end];
                ferry_scenario_free(&drawn);
            }
            if (!reached)
                fail_msg("%s is never %" PRIu64, key->name, ends[end]);
        }
    }
}

static void test_what_is_held_stays_on_every_host(void **state)
{
    struct ferry_aim aim = anything;
    struct ferry_random random = {4};
    struct ferry_scenario base;
    struct ferry_recipe parent;

    (void)state;
    ferry_scenario_init(&base);
    base.proxy.segment_size = 5000;
    base.cluster.jobs = 3;
    aim.base = &base;
    aim.held.has[ferry_fuzz_key_find("segment_size", NULL)->index] = true;
    aim.held.has[ferry_fuzz_key_find("cluster.jobs", NULL)->index] = true;
    for (uint32_t i = 0; i < DRAWS / 4; i++) {
        struct ferry_draw_request request = small;
        struct ferry_scenario drawn;

        request.parent = i % 2 ? &parent : NULL;
        draw(&aim, &request, &random, &drawn);
        assert_int_equal(drawn.cluster.jobs, 3);
        for (uint32_t host = 0; host < drawn.cluster.hosts; host++)
            assert_int_equal(ferry_scenario_config(&drawn, host)->segment_size, 5000);
        ferry_recipe_take(&drawn, &parent);
        ferry_scenario_free(&drawn);
    }
    base.proxy.pool_size = 4999;
    aim.held.has[ferry_fuzz_key_find("pool_size", NULL)->index] = true;
    assert_int_equal(ferry_recipe_draw(&aim, &small, &random, &parent, NULL), -EINVAL);
}

static bool offer(struct ferry_corpus *corpus, uint64_t seed, const struct ferry_result *result,
                  struct ferry_coverage coverage, uint64_t cost)
{
    struct ferry_recipe recipe = {.host_count = 0};

    ferry_scenario_init(&recipe.keys);
    recipe.keys.run.seed = seed;
    return ferry_corpus_offer(corpus, &recipe, result, &coverage, cost);
}

static void test_corpus_keeps_what_is_new_or_rare(void **state)
{
    static struct ferry_corpus corpus;
    struct ferry_random random = {3};
    struct ferry_result result = {.marks = {1}};
    uint8_t edges[2] = {0};
    const struct ferry_coverage coverage = {edges, 2, 0};

    (void)state;
    assert_null(ferry_corpus_pick(&corpus, &random));
    assert_true(offer(&corpus, 1, &result, coverage, 1));
    for (uint32_t i = 0; i < DRAWS; i++)
        assert_false(offer(&corpus, 2, &result, coverage, 1));
    assert_int_equal(ferry_corpus_pick(&corpus, &random)->keys.run.seed, 1);

    result.marks[0] = 10;
    assert_false(offer(&corpus, 2, &result, coverage, 50));
    result.marks[0] = 100;
    assert_true(offer(&corpus, 2, &result, coverage, 1));
    assert_false(offer(&corpus, 2, &result, coverage, 1));
    assert_true(offer(&corpus, 2, &result, (struct ferry_coverage){edges, 2, 1}, 1));

    uint32_t rare_picks = 0;
    edges[1] = 1;
    for (uint32_t i = 0; i < 3; i++)
        assert_true(offer(&corpus, 3, &result, coverage, 1));
    for (uint32_t i = 0; i < 100; i++)
        rare_picks += ferry_corpus_pick(&corpus, &random)->keys.run.seed == 3;
    assert_in_range(rare_picks, 80, 100);
}

static void test_a_corpus_is_inherited_by_an_aim_that_it_suits(void **state)
{
    static struct ferry_corpus corpora[3];
    struct ferry_result result = {.marks = {1}};
    struct ferry_aim aim = anything;
    struct ferry_scenario base;
    char path[64];

    (void)state;
    snprintf(path, sizeof(path), "corpus-%d.json", (int)getpid());
    assert_true(offer(&corpora[0], 7, &result, (struct ferry_coverage){NULL, 0, 0}, 1));
    assert_int_equal(ferry_corpus_save(&corpora[0], &aim, path, NULL), 0);
    assert_int_equal(ferry_corpus_load(&corpora[1], &aim, path, NULL), 0);
    /* What has yet to run again is not lost. */
    assert_int_equal(ferry_corpus_save(&corpora[1], &aim, path, NULL), 0);
    memset(&corpora[1], 0, sizeof(corpora[1]));
    assert_int_equal(ferry_corpus_load(&corpora[1], &aim, path, NULL), 0);
    assert_int_equal(ferry_corpus_inherit(&corpora[1])->keys.run.seed, 7);
    assert_null(ferry_corpus_inherit(&corpora[1]));

    ferry_scenario_init(&base);
    base.proxy.max_reads = 3;
    aim.base = &base;
    aim.held.has[ferry_fuzz_key_find("max_reads", NULL)->index] = true;
    assert_int_equal(ferry_corpus_load(&corpora[2], &aim, path, NULL), 0);
    assert_null(ferry_corpus_inherit(&corpora[2]));
    assert_int_equal(truncate(path, 10), 0);
    assert_int_equal(ferry_corpus_load(&corpora[2], &aim, path, NULL), -EINVAL);
    unlink(path);
}

static void test_every_mark_has_a_sentence(void **state)
{
    (void)state;
    for (uint32_t mark = 0; mark < FERRY_MARK_COUNT; mark++) {
        if (!ferry_mark_sentence(ferry_mark_names[mark])[0])
            fail_msg("tools/fuzz/marks.c says nothing of %s", ferry_mark_names[mark]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_drawn_scenarios_are_legal_affordable_and_survive_a_file),
        cmocka_unit_test(test_no_key_is_left_out),
        cmocka_unit_test(test_both_ends_of_every_setting_can_run),
        cmocka_unit_test(test_what_is_held_stays_on_every_host),
        cmocka_unit_test(test_corpus_keeps_what_is_new_or_rare),
        cmocka_unit_test(test_a_corpus_is_inherited_by_an_aim_that_it_suits),
        cmocka_unit_test(test_every_mark_has_a_sentence),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
