#include "tools/fuzz/worker.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "harness/judge.h"
#include "os/clock.h"
#include "tools/fuzz/cost.h"
#include "tools/run/replay.h"
#include "tools/shrink/distributions.h"
#include "util/bytes.h"

enum {
    MUTATED_PERCENT = 40,
    STEERED_MUTATED_PERCENT = 60,
    REPEATED_ONE_IN = 64,
    END_ONE_IN = 5,           /* Of the larger runs, those that go for the end of some range. */
    LARGEST_ONE_PART_IN = 40, /* A long campaign may spend this much of itself on one run. */
    LIMIT_TIMES_COST = 40,
};

#define LARGEST_NS (30 * FERRY_SECOND)

static const struct {
    uint64_t percent;
    uint64_t after_ns; /* So that what small runs can find is found at once. */
    uint64_t least_ns;
    uint64_t most_ns;
} sizes[FERRY_RUN_SIZES] = {
    [FERRY_RUN_SMALL] = {55, 0, 3 * FERRY_MILLISECOND, 3 * FERRY_MILLISECOND},
    [FERRY_RUN_MEDIUM] = {25, 500 * FERRY_MILLISECOND, 4 * FERRY_MILLISECOND,
                          128 * FERRY_MILLISECOND},
    [FERRY_RUN_LARGE] = {20, 3 * FERRY_SECOND, 750 * FERRY_MILLISECOND, 2 * FERRY_SECOND},
};

static uint64_t total_spent(const struct ferry_fuzz_state *state)
{
    return state->spent_ns[FERRY_RUN_SMALL] + state->spent_ns[FERRY_RUN_MEDIUM] +
           state->spent_ns[FERRY_RUN_LARGE];
}

static bool is_inheriting(const struct ferry_fuzz_state *state, enum ferry_run_size size)
{
    return size < FERRY_CORPORA &&
           state->corpora[size].inherited_next < state->corpora[size].inherited_end;
}

static enum ferry_run_size choose_size(const struct ferry_fuzz_state *state,
                                       const struct ferry_aim *aim)
{
    const uint64_t total_ns = total_spent(state);

    for (enum ferry_run_size size = FERRY_RUN_LARGE; size && !aim->real && ferry_aim_draws(aim);
         size--) {
        if (total_ns > sizes[size].after_ns &&
            state->spent_ns[size] < total_ns / 100 * sizes[size].percent)
            return size;
    }
    return FERRY_RUN_SMALL;
}

/* Chance alone seldom gives a costly value to a run that can afford it. */
static bool ask_for_an_end(struct ferry_fuzz_state *state, const struct ferry_aim *aim,
                           enum ferry_run_size size, struct ferry_draw_request *request)
{
    const struct ferry_fuzz_keys *all = ferry_fuzz_keys();

    /* Some ends are out of reach, and are tried again only as a long campaign's runs grow. */
    const uint64_t laps = 2 + total_spent(state) / (60 * FERRY_SECOND);

    while (state->explored.count && state->ends_tried[size] < laps * 2 * all->count) {
        const bool second_lap = state->ends_tried[size] / (2 * all->count) % 2;
        const uint32_t end = state->ends_tried[size]++ % (2 * all->count);
        const struct ferry_fuzz_key *key = &all->keys[all->count - 1 - end / 2];
        const struct ferry_explored_key *seen = &state->explored.keys[key->index];

        if (aim->held.has[key->index] || !ferry_key_is_quantity(key) ||
            (end % 2 ? seen->most == key->field->most : seen->least == key->field->least))
            continue;
        request->key = key;
        /* The very top of a range may be illegal for the sake of another key. */
        request->value = end % 2 ? key->field->most - second_lap : key->field->least;
        return true;
    }
    return false;
}

/* At first the large runs are of the least size, so that a short campaign has one of each kind. */
static uint64_t choose_cost(const struct ferry_fuzz_state *state, enum ferry_run_size size,
                            struct ferry_random *random, bool most)
{
    const uint64_t grown_ns = ferry_min64(total_spent(state) / LARGEST_ONE_PART_IN, LARGEST_NS);
    uint64_t most_ns = sizes[size].most_ns;

    if (size == FERRY_RUN_LARGE)
        most_ns = ferry_max64(most ? most_ns : sizes[size].least_ns, grown_ns);
    return most ? most_ns : ferry_draw_between(random, sizes[size].least_ns, most_ns);
}

static int choose_recipe(struct ferry_fuzz_state *state, const struct ferry_aim *aim,
                         enum ferry_run_size size, struct ferry_random *random)
{
    const uint32_t mutated =
        ferry_coverage_read().edge_count ? STEERED_MUTATED_PERCENT : MUTATED_PERCENT;
    const uint64_t turn = state->sizes[size].runs;
    struct ferry_draw_request request = {.large = size != FERRY_RUN_SMALL, .turn = turn};

    if (is_inheriting(state, size)) {
        state->recipe = *ferry_corpus_inherit(&state->corpora[size]);
        return 0;
    }
    if (request.large && turn % END_ONE_IN == END_ONE_IN - 1 &&
        ask_for_an_end(state, aim, size, &request))
        request.large = false;
    else if (size < FERRY_CORPORA && ferry_random_below(random, 100) < mutated / (size + 1))
        request.parent = ferry_corpus_pick(&state->corpora[size], random);
    request.cost_ns = choose_cost(state, size, random, request.key || request.parent);
    return ferry_recipe_draw(aim, &request, random, &state->recipe, &state->error);
}

static bool run_passes(struct ferry_fuzz_state *state, const struct ferry_runner *runner,
                       const struct ferry_scenario *scenario, uint64_t deadline_ns,
                       struct ferry_result *result)
{
    const uint64_t began_ns = ferry_clock_ns();
    const uint64_t left_ns = deadline_ns > began_ns ? deadline_ns - began_ns : 1;
    const uint64_t limit_ns =
        runner->real ? 0
                     : ferry_trial_cpu_limit(scenario) +
                           (uint64_t)(LIMIT_TIMES_COST * ferry_cost_expected(scenario));
    const struct ferry_sim_options options = {.brief = true,
                                              .patience_ns = ferry_min64(limit_ns / 2, left_ns)};

    memset(result, 0, sizeof(*result));
    ferry_child_limit(limit_ns);
    state->status = runner->run(runner, scenario, &options, result, &state->error);
    ferry_child_limit(0);
    if (state->status == -ETIME) {
        state->status = 0;
        state->runs_cut_short += limit_ns / 2 <= left_ns;
        ferry_string_copy(result->untested, sizeof(result->untested),
                          "it took many times as long as expected, and was cut short");
        return false;
    }
    if (!state->status && !ferry_result_passed(result)) {
        state->finding = result->finding;
        ferry_string_copy(state->explanation, sizeof(state->explanation),
                          ferry_text_string(&result->explanation));
    }
    return !state->status && ferry_result_passed(result);
}

static void run_again(struct ferry_fuzz_state *state, const struct ferry_runner *runner,
                      const struct ferry_scenario *scenario, uint64_t digest)
{
    struct ferry_result result;

    state->runs_repeated++;
    if (run_passes(state, runner, scenario, FERRY_NEVER, &result) && result.digest != digest) {
        ferry_finding_report(&state->finding, FERRY_FINDING_CRASH, "determinism",
                             "Two runs of one scenario had the digests %016" PRIx64
                             " and %016" PRIx64 ". Something read memory that it had not set, or "
                             "depends on an address or on an earlier run.",
                             digest, result.digest);
    }
    ferry_result_free(&result);
}

/* A given scenario may be unable to do what it asks for with any seed. */
static void judge(struct ferry_fuzz_state *state, const struct ferry_campaign_options *options,
                  const struct ferry_scenario *scenario, struct ferry_result *result)
{
    if (options->aim.given && ferry_result_passed(result) && !result->untested[0]) {
        struct ferry_scenario asked = *scenario; /* Borrows its arrays. */

        asked.finding = options->aim.base->finding;
        if (!options->runner->real)
            ferry_replay_judge(&asked, result);
        ferry_judge_run(&asked, result);
    }
    ferry_string_copy(state->untested, sizeof(state->untested), result->untested);
    state->tested = !result->untested[0];
}

static void run_one(struct ferry_fuzz_state *state, const struct ferry_campaign_options *options,
                    enum ferry_run_size size)
{
    const struct ferry_aim *aim = &options->aim;
    const bool draws = ferry_aim_draws(aim);
    struct ferry_corpus *corpus = draws && size < FERRY_CORPORA ? &state->corpora[size] : NULL;
    struct ferry_random random = ferry_random_stream(state->seed, options->shard, state->index);
    struct ferry_scenario scenario;
    struct ferry_result result;

    state->index += options->jobs;
    state->runs_left--;
    state->runs++;
    state->status = choose_recipe(state, aim, size, &random);
    if (!state->status && ferry_recipe_make(aim, &state->recipe, &scenario))
        state->status = ferry_fail(&state->error, -ENOMEM, "out of memory");
    if (state->status)
        return;

    ferry_coverage_begin(corpus ? &corpus->comparisons : NULL);
    /* A large run would keep the other workers waiting at the end. A given one must run whole. */
    const bool passed = run_passes(
        state, options->runner, &scenario,
        size == FERRY_RUN_SMALL || aim->given ? FERRY_NEVER : state->deadline_ns, &result);
    const struct ferry_coverage coverage = ferry_coverage_read();
    const uint64_t cost_ns = ferry_cost_spent(&scenario, &result);

    if (!state->tested && !state->status)
        judge(state, options, &scenario, &result);
    state->spent_ns[size] += cost_ns;
    state->ops += result.ops.posted;
    for (uint32_t mark = 0; mark < FERRY_MARK_COUNT; mark++)
        state->marks[mark] += result.marks[mark];
    if (passed || state->finding.kind != FERRY_FINDING_NONE)
        ferry_explored_note(&state->explored, &scenario, &result, &coverage);
    if (passed && corpus)
        ferry_corpus_offer(corpus, &state->recipe, &result, &coverage, cost_ns);
    if (passed && !options->runner->real && ferry_random_below(&random, REPEATED_ONE_IN) == 0)
        run_again(state, options->runner, &scenario, result.digest);
    ferry_result_free(&result);
    ferry_scenario_free(&scenario);
}

bool ferry_worker_may_work(const struct ferry_fuzz_state *state,
                           const struct ferry_campaign_options *options)
{
    return state->runs_left && ferry_clock_ns() < state->deadline_ns &&
           (!options->cpu_ns || state->cpu_ns < options->cpu_ns);
}

void ferry_worker_work(struct ferry_fuzz_state *state, const struct ferry_campaign_options *options)
{
    const uint64_t before_ns = state->cpu_ns;

    while (!state->status && state->finding.kind == FERRY_FINDING_NONE &&
           ferry_worker_may_work(state, options)) {
        const enum ferry_run_size size = choose_size(state, &options->aim);

        run_one(state, options, size);

        const uint64_t cpu_ns = before_ns + ferry_clock_cpu_ns();
        state->sizes[size].runs++;
        state->sizes[size].cpu_ns += cpu_ns - state->cpu_ns;
        state->cpu_ns = cpu_ns;
    }
}
