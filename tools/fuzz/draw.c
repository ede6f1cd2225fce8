#include "tools/fuzz/draw.h"

#include <errno.h>
#include <string.h>

#include "tools/fuzz/cost.h"
#include "tools/fuzz/fit.h"
#include "tools/fuzz/traits.h"
#include "tools/shrink/distributions.h"
#include "util/bytes.h"

enum {
    TRIES_FOR_A_FIT =
        12, /* After these, any legal scenario will do: what is held allows no more. */
    TRIES_FOR_A_VALUE = 100,
    TRIES_MAX = 300,
    UNTUNED_ONE_IN = 3,
    REAL_COST_NS = 200000000, /* Starting the processes takes as long. */
};

struct drawer {
    const struct ferry_aim *aim;
    struct ferry_draft draft;
    struct ferry_fit fit;
    uint32_t free_count;
    const struct ferry_fuzz_key *free[FERRY_FUZZ_KEYS_MAX];
};

bool ferry_aim_draws(const struct ferry_aim *aim)
{
    FERRY_EACH_KEY(key) {
        if (!aim->held.has[key->index])
            return true;
    }
    return false;
}

void ferry_recipe_take(const struct ferry_scenario *scenario, struct ferry_recipe *recipe)
{
    ferry_scenario_init(&recipe->keys);
    recipe->keys.run.seed = scenario->run.seed;
    FERRY_EACH_KEY(key)
        ferry_key_copy(key, scenario, &recipe->keys);
    recipe->host_count = ferry_least(scenario->override_count, FERRY_RECIPE_HOSTS_MAX);
    for (uint32_t i = 0; i < recipe->host_count; i++)
        recipe->hosts[i] = scenario->overrides[i];
}

static void hold(const struct ferry_aim *aim, struct ferry_scenario *scenario)
{
    if (!aim->base)
        return;
    FERRY_EACH_KEY(key) {
        if (aim->held.has[key->index])
            ferry_key_copy(key, aim->base, scenario);
    }
}

static int make_variant(const struct ferry_aim *aim, const struct ferry_recipe *recipe,
                        struct ferry_scenario *scenario)
{
    if (ferry_scenario_copy(aim->base, scenario))
        return -ENOMEM;
    FERRY_EACH_KEY(key) {
        if (!aim->held.has[key->index])
            ferry_key_copy(key, &recipe->keys, scenario);
    }
    scenario->run.seed = recipe->keys.run.seed;
    memset(&scenario->finding, 0, sizeof(scenario->finding));
    return 0;
}

int ferry_recipe_make(const struct ferry_aim *aim, const struct ferry_recipe *recipe,
                      struct ferry_scenario *scenario)
{
    if (aim->given)
        return make_variant(aim, recipe, scenario);
    *scenario = recipe->keys;
    for (uint32_t i = 0; i < recipe->host_count; i++) {
        struct ferry_host_override *override =
            ferry_scenario_override(scenario, recipe->hosts[i].host);

        if (!override) {
            ferry_scenario_free(scenario);
            return -ENOMEM;
        }
        *override = recipe->hosts[i];
    }
    return 0;
}

static const struct ferry_scenario *plain_scenario(void)
{
    static struct ferry_scenario plain;

    if (!plain.run.format) {
        ferry_scenario_init(&plain);
        ferry_scenario_make_small(&plain.proxy);
    }
    return &plain;
}

/* Those that some trait decides. One of them takes the counted faults from their table. */
static const struct ferry_key_set *tuned_keys(void)
{
    static struct ferry_key_set tuned;
    static bool listed;

    for (const struct ferry_trait *trait = ferry_traits; !listed && trait->draw; trait++) {
        const char *names = trait->keys;

        for (const struct ferry_fuzz_key *key; (key = ferry_fuzz_key_next(&names));)
            tuned.has[key->index] = true;
    }
    FERRY_EACH_KEY(key) {
        if (!listed && key->section == FERRY_SECTION_FAULTS &&
            key->field->type == FERRY_FIELD_COUNT)
            tuned.has[key->index] = true;
    }
    listed = true;
    return &tuned;
}

static const struct ferry_fuzz_key *any_free_key(const struct drawer *drawer)
{
    return drawer->free[ferry_random_below(drawer->draft.random, drawer->free_count)];
}

/* Mostly on all hosts alike. */
static void widen(struct drawer *drawer, const struct ferry_fuzz_key *key)
{
    struct ferry_scenario *scenario = drawer->draft.scenario;
    struct ferry_random *random = drawer->draft.random;
    const uint32_t copies = drawer->aim->given ? 1 : ferry_key_copies(key, scenario);
    const bool alike = copies == 1 || !ferry_one_in(random, 3);

    ferry_key_draw(key, scenario, alike ? 0 : ferry_random_below(random, copies), random);
    if (alike)
        ferry_key_spread(key, scenario);
    drawer->fit.chosen.has[key->index] = true;
}

/* A step that brings two sides of a comparison nearer, or a value that another key has. */
static void nudge(struct drawer *drawer, const struct ferry_fuzz_key *key)
{
    struct ferry_scenario *scenario = drawer->draft.scenario;
    struct ferry_random *random = drawer->draft.random;
    const struct ferry_fuzz_key *other = any_free_key(drawer);
    const uint64_t value = ferry_key_get(key, scenario, 0);
    const uint64_t like = ferry_key_is_quantity(other) && other->field->type == key->field->type
                              ? ferry_key_get(other, scenario, 0)
                              : 4 * value;
    const uint64_t values[] = {value + 1, value - (value != 0), 2 * value, value / 2, like};
    const uint64_t next = values[ferry_random_below(random, sizeof(values) / sizeof(values[0]))];

    ferry_key_put(key, scenario, 0,
                  ferry_min64(ferry_max64(next, key->field->least), key->field->most));
    ferry_key_spread(key, scenario);
    drawer->fit.chosen.has[key->index] = true;
}

static void draw_trait(struct drawer *drawer, const struct ferry_trait *trait)
{
    trait->draw(&drawer->draft);
    hold(drawer->aim, drawer->draft.scenario);
}

static void redraw_trait(struct drawer *drawer)
{
    const struct ferry_trait *trait = ferry_traits;
    uint32_t count = 0;

    while (ferry_traits[count].draw)
        count++;
    trait += ferry_random_below(drawer->draft.random, count);

    const char *names = trait->keys;
    for (const struct ferry_fuzz_key *key; (key = ferry_fuzz_key_next(&names));)
        ferry_key_copy(key, plain_scenario(), drawer->draft.scenario);
    draw_trait(drawer, trait);
}

/* A failure lets operations fail, which would hide a deadlock, so most runs keep what they have. */
static void widen_some(struct drawer *drawer, uint32_t count)
{
    const bool with_faults = drawer->aim->given || ferry_one_in(drawer->draft.random, 4);

    for (; count; count--) {
        const struct ferry_fuzz_key *key = any_free_key(drawer);

        if (with_faults || key->section != FERRY_SECTION_FAULTS)
            widen(drawer, key);
    }
}

static void draw_afresh(struct drawer *drawer, const struct ferry_draw_request *request)
{
    struct ferry_random *random = drawer->draft.random;

    for (const struct ferry_trait *trait = ferry_traits; trait->draw; trait++)
        draw_trait(drawer, trait);
    if (drawer->aim->real)
        return;
    if (request->large) {
        ferry_traits_enlarge(&drawer->draft, (double)request->cost_ns, request->turn);
        hold(drawer->aim, drawer->draft.scenario);
    }
    for (uint32_t i = 0; i < drawer->free_count; i++) {
        if (!tuned_keys()->has[drawer->free[i]->index] && ferry_one_in(random, UNTUNED_ONE_IN))
            widen(drawer, drawer->free[i]);
    }
    widen_some(drawer, request->large ? FERRY_ONE_OF(random, 0, 0, 0, 1, 2, 8)
                                      : FERRY_ONE_OF(random, 0, 0, 0, 1, 2, 4, 8, 32));
}

static void mutate(struct drawer *drawer)
{
    struct ferry_random *random = drawer->draft.random;
    const uint32_t changes = ferry_random_below(random, 4);

    /* With its seed, a scenario keeps the decisions of the operations that the mutation leaves. */
    if (changes == 0 || ferry_one_in(random, 2))
        drawer->draft.scenario->run.seed = ferry_random_next(random) >> 16;
    for (uint32_t i = 0; i < changes; i++) {
        const struct ferry_fuzz_key *key = any_free_key(drawer);

        if (!drawer->aim->given && (drawer->aim->real || ferry_one_in(random, 2)))
            redraw_trait(drawer);
        else if (ferry_key_is_quantity(key) && !key->field->automatic && !ferry_one_in(random, 3))
            nudge(drawer, key);
        else
            widen_some(drawer, 1);
    }
}

static int begin(struct drawer *drawer, const struct ferry_recipe *parent)
{
    const struct ferry_aim *aim = drawer->aim;
    struct ferry_scenario *scenario = drawer->draft.scenario;

    memset(&drawer->fit.chosen, 0, sizeof(drawer->fit.chosen));
    if (parent)
        return ferry_recipe_make(aim, parent, scenario);
    if (ferry_scenario_copy(aim->given ? aim->base : plain_scenario(), scenario))
        return -ENOMEM;
    scenario->run.seed = ferry_random_next(drawer->draft.random) >> 16;
    return 0;
}

static void draw_keys(struct drawer *drawer, const struct ferry_draw_request *request)
{
    if (request->parent)
        mutate(drawer);
    else if (drawer->aim->given)
        widen_some(drawer, ferry_roll(drawer->draft.random, 1, 2 * drawer->free_count));
    else
        draw_afresh(drawer, request);
    if (request->key) {
        memset(&drawer->fit.chosen, 0, sizeof(drawer->fit.chosen));
        drawer->fit.chosen.has[request->key->index] = true;
        ferry_key_put(request->key, drawer->draft.scenario, 0, request->value);
        ferry_key_spread(request->key, drawer->draft.scenario);
    }
}

/* What the values that are held cost by themselves, twice over so that the rest has room. */
static uint64_t cost_of_held(const struct ferry_aim *aim, struct ferry_random *random)
{
    struct ferry_scenario least = *plain_scenario();
    const struct ferry_fit fit = {.held = &aim->held, .cost_ns = 1, .memory = aim->memory};

    if (!aim->base)
        return 0;
    if (aim->given)
        return (uint64_t)(2 * ferry_cost_expected(aim->base));
    least.workload.rounds = 4;
    hold(aim, &least);
    if (ferry_fit(&least, &fit, random) == FERRY_FIT_ILLEGAL)
        return 0;
    return (uint64_t)(2 * ferry_cost_expected(&least));
}

/* A profile runs the verbs backend, which a build may lack. */
static bool can_run(const struct ferry_fuzz_key *key)
{
    return FERRY_HAS_VERBS || strcmp(key->name, "device.profile") != 0;
}

int ferry_recipe_draw(const struct ferry_aim *aim, const struct ferry_draw_request *request,
                      struct ferry_random *random, struct ferry_recipe *recipe,
                      struct ferry_error *error)
{
    struct ferry_scenario scenario;
    /* Many ends of the other keys are beyond any run. */
    const uint32_t insistence =
        request->key && request->key->section == FERRY_SECTION_PROXY ? TRIES_FOR_A_VALUE : 0;
    struct ferry_key_set held = aim->held;
    struct drawer drawer = {
        .aim = aim,
        .draft = {&scenario, random, aim->real, false},
        .fit = {.held = &held, .memory = aim->memory},
    };

    FERRY_EACH_KEY(key) {
        if (!aim->held.has[key->index] && (aim->given || can_run(key)))
            drawer.free[drawer.free_count++] = key;
    }
    if (!drawer.free_count && aim->base) {
        ferry_recipe_take(aim->base, recipe);
        recipe->keys.run.seed = ferry_random_next(random) >> 16;
        return 0;
    }
    drawer.fit.cost_ns = (aim->real ? REAL_COST_NS : request->cost_ns) + cost_of_held(aim, random);
    for (uint32_t tries = 0; tries < TRIES_MAX; tries++) {
        if (begin(&drawer, request->parent))
            return ferry_fail(error, -ENOMEM, "out of memory");
        draw_keys(&drawer, request);
        if (request->key)
            held.has[request->key->index] = tries < insistence;

        const enum ferry_fitness fitness = ferry_fit(&scenario, &drawer.fit, random);
        const bool enough = fitness == FERRY_FIT_WHOLLY ||
                            (fitness == FERRY_FIT_LEGAL && aim->base && tries >= TRIES_FOR_A_FIT &&
                             tries >= insistence &&
                             ferry_cost_expected(&scenario) < (double)drawer.fit.cost_ns * tries &&
                             !ferry_scenario_check_memory(&scenario, aim->memory.resident, NULL));

        if (enough)
            ferry_recipe_take(&scenario, recipe);
        else if (!ferry_scenario_check(&scenario, error))
            ferry_fail(error, -EINVAL, "it would take too much memory or time");
        ferry_scenario_free(&scenario);
        if (drawer.draft.out_of_memory)
            return ferry_fail(error, -ENOMEM, "out of memory");
        if (enough)
            return 0;
    }
    return ferry_fail_within(error, -EINVAL, "no scenario can have the values that are held");
}

int ferry_draw_for_processes(struct ferry_random *random, struct ferry_scenario *scenario)
{
    const struct ferry_aim aim = {.real = true, .memory = {UINT64_MAX, UINT64_MAX}};
    const struct ferry_draw_request request = {.cost_ns = 0};
    struct ferry_recipe recipe = {.host_count = 0};
    const int status = ferry_recipe_draw(&aim, &request, random, &recipe, NULL);

    return status ? status : ferry_recipe_make(&aim, &recipe, scenario);
}
