/* One worker's share of a campaign. It lies in shared memory, and outlives the worker's process,
 * which ends at each finding: a broken core may have damaged its heap. */
#ifndef FERRY_SIM_FUZZ_LANE_H
#define FERRY_SIM_FUZZ_LANE_H

#include <stdbool.h>
#include <stdint.h>

#include "sim/fuzz/campaign.h"
#include "sim/fuzz/corpus.h"

/* The worker writes; the supervisor reads the counts at any time, and the rest once it has ended.
 */
struct ferry_lane {
    uint64_t seed;
    uint64_t index; /* Of its next run, among those of the shard. */
    uint64_t runs_left;
    uint64_t deadline_ns;

    volatile uint64_t runs; /* Begun. */
    volatile uint64_t runs_repeated;
    volatile uint64_t ops;
    volatile uint64_t marks[FERRY_MARK_COUNT];

    struct ferry_recipe recipe; /* Of the latest run. */
    struct ferry_finding finding;
    char explanation[FERRY_TRIAL_EXPLANATION_SIZE];
    int status;
    struct ferry_error error;
    struct ferry_corpus corpus;
};

/* The worker's life: returns at a finding or an error, or when its runs or its time are used up. */
void ferry_lane_work(struct ferry_lane *lane, const struct ferry_campaign_options *options);

/* Makes the scenario of the latest run, which the caller frees. */
int ferry_lane_scenario(const struct ferry_lane *lane, const struct ferry_campaign_options *options,
                        struct ferry_scenario *scenario, struct ferry_error *error);

#endif
