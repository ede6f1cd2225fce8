#include "runs.h"

#include <inttypes.h>
#include <stdio.h>

#include "harness/scenario_file.h"

struct ferry_scenario scenario;
struct ferry_result result;

void load_scenario(const char *name, const char *const *changes)
{
    struct ferry_scenario_changes overrides = {.sets = changes};
    struct ferry_error error;
    char path[sizeof(FERRY_SOURCE_DIR) + 64];

    while (changes[overrides.set_count])
        overrides.set_count++;
    (void)snprintf(path, sizeof(path), FERRY_SOURCE_DIR "/scenarios/%s.ini", name ? name : "");
    ferry_scenario_free(&scenario);
    if (ferry_scenario_load(name ? path : NULL, &overrides, &scenario, &error) != 0)
        fail_msg("%s", error.message);
}

void list_departure(const char *name, uint64_t number)
{
    struct ferry_departure *departure = ferry_scenario_add_departure(&scenario);

    assert_non_null(departure);
    assert_true(ferry_string_copy(departure->name, sizeof(departure->name), name));
    departure->number = number;
}

void run_once(struct ferry_sim_observer *observer)
{
    const struct ferry_sim_options options = {.observer = observer, .catch_signals = true};

    assert_int_equal(ferry_sim_run(&scenario, &options, &result), 0);
    assert_int_equal(result.ops.posted, result.ops.completed + result.ops.failed);
}

void expect_pass(struct ferry_sim_observer *observer)
{
    run_once(observer);
    if (!ferry_result_passed(&result))
        fail_msg("seed %" PRIu64 ": %s\n%s", scenario.run.seed, result.finding.message,
                 ferry_text_string(&result.explanation));
}

uint64_t counter(const char *name)
{
    for (size_t i = 0; i < FERRY_COUNTER_COUNT; i++) {
        if (strcmp(ferry_counter_names[i], name) == 0)
            return result.counters[i];
    }
    fail_msg("there is no counter %s", name);
    return 0;
}

int forget_runs(void **state)
{
    (void)state;
    ferry_scenario_free(&scenario);
    ferry_result_free(&result);
    ferry_sim_release();
    return 0;
}
