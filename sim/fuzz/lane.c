#include "sim/fuzz/lane.h"

#include <inttypes.h>
#include <string.h>

#include "os/clock.h"

enum {
    MUTATED_PERCENT = 40,
    REPEATED_ONE_IN = 64,
};

int ferry_lane_scenario(const struct ferry_lane *lane, const struct ferry_campaign_options *options,
                        struct ferry_scenario *scenario, struct ferry_error *error)
{
    const int status = options->scenario
                           ? ferry_scenario_copy(options->scenario, scenario)
                           : ferry_recipe_make(&lane->recipe, options->runner->real, scenario);

    if (status)
        return ferry_fail(error, status, "out of memory");
    scenario->run.seed = lane->recipe.seed;
    memset(&scenario->finding, 0, sizeof(scenario->finding));
    return 0;
}

static void choose_recipe(struct ferry_lane *lane, struct ferry_random *random)
{
    const struct ferry_recipe *parent = NULL;

    if (ferry_random_below(random, 100) < MUTATED_PERCENT)
        parent = ferry_corpus_pick(&lane->corpus, random);
    if (parent) {
        lane->recipe = *parent;
        ferry_recipe_mutate(random, &lane->recipe);
    } else {
        ferry_recipe_draw(random, &lane->recipe);
    }
}

static bool run_passes(struct ferry_lane *lane, const struct ferry_runner *runner,
                       const struct ferry_scenario *scenario, struct ferry_result *result)
{
    const struct ferry_sim_options options = {.brief = true};

    memset(result, 0, sizeof(*result));
    ferry_child_limit(runner->real ? 0 : ferry_trial_cpu_limit(scenario));
    lane->status = runner->run(runner, scenario, &options, result, &lane->error);
    if (!lane->status && !ferry_result_passed(result)) {
        lane->finding = result->finding;
        ferry_string_copy(lane->explanation, sizeof(lane->explanation),
                          ferry_text_string(&result->explanation));
    }
    return !lane->status && ferry_result_passed(result);
}

static void run_again(struct ferry_lane *lane, const struct ferry_runner *runner,
                      const struct ferry_scenario *scenario, uint64_t digest)
{
    struct ferry_result result;

    lane->runs_repeated++;
    if (run_passes(lane, runner, scenario, &result) && result.digest != digest) {
        ferry_finding_report(&lane->finding, FERRY_FINDING_CRASH, "determinism",
                             "Two runs of one scenario had the digests %016" PRIx64
                             " and %016" PRIx64 ". Something read memory that it had not set, or "
                             "depends on an address or on an earlier run.",
                             digest, result.digest);
    }
    ferry_result_free(&result);
}

static void run_one(struct ferry_lane *lane, const struct ferry_campaign_options *options)
{
    struct ferry_random random = ferry_random_stream(lane->seed, options->shard, lane->index);
    struct ferry_scenario scenario;
    struct ferry_result result;

    lane->index += options->jobs;
    lane->runs_left--;
    lane->runs++;
    choose_recipe(lane, &random);
    lane->status = ferry_lane_scenario(lane, options, &scenario, &lane->error);
    if (lane->status)
        return;

    const bool passed = run_passes(lane, options->runner, &scenario, &result);
    lane->ops += result.ops.posted;
    for (uint32_t mark = 0; mark < FERRY_MARK_COUNT; mark++)
        lane->marks[mark] += result.marks[mark];
    if (passed && !options->scenario)
        ferry_corpus_offer(&lane->corpus, &lane->recipe, result.marks, result.events);
    if (passed && !options->runner->real && ferry_random_below(&random, REPEATED_ONE_IN) == 0)
        run_again(lane, options->runner, &scenario, result.digest);
    ferry_result_free(&result);
    ferry_scenario_free(&scenario);
}

void ferry_lane_work(struct ferry_lane *lane, const struct ferry_campaign_options *options)
{
    while (lane->runs_left && !lane->status && lane->finding.kind == FERRY_FINDING_NONE &&
           ferry_clock_ns() < lane->deadline_ns)
        run_one(lane, options);
    ferry_child_limit(0);
}
