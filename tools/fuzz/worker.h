/* One worker's share of a campaign. It lies in shared memory, and outlives the worker's process,
 * which ends at each finding: a broken core may have damaged its heap. */
#ifndef FERRY_TOOLS_FUZZ_WORKER_H
#define FERRY_TOOLS_FUZZ_WORKER_H

#include <stdbool.h>
#include <stdint.h>

#include "tools/fuzz/campaign.h"
#include "tools/fuzz/corpus.h"
#include "tools/fuzz/explored.h"

#define FERRY_CORPORA FERRY_RUN_LARGE /* Large runs are too few to gain from one. */

/* The worker writes; the supervisor reads the counts at any time, and the rest once it has ended.
 */
struct ferry_fuzz_state {
    uint64_t seed;
    uint64_t index; /* Of its next run, among those of the shard. */
    uint64_t runs_left;
    uint64_t deadline_ns;
    uint64_t cpu_ns; /* That its processes have used. */

    volatile uint64_t runs; /* Begun. */
    volatile uint64_t runs_repeated;
    volatile uint64_t runs_cut_short;
    volatile uint64_t ops;
    volatile uint64_t marks[FERRY_MARK_COUNT];
    struct ferry_explored explored;

    volatile bool tested;             /* Some run did all that its scenario asked for; */
    char untested[FERRY_REASON_SIZE]; /* or else, why the latest did not. */

    struct ferry_recipe recipe; /* Of the latest run. */
    struct ferry_finding finding;
    char explanation[FERRY_TRIAL_EXPLANATION_SIZE];
    int status;
    struct ferry_error error;

    struct ferry_size_tally sizes[FERRY_RUN_SIZES];
    uint64_t spent_ns[FERRY_RUN_SIZES]; /* As in tools/fuzz/cost.h. */
    uint32_t ends_tried[FERRY_RUN_SIZES];
    struct ferry_corpus corpora[FERRY_CORPORA];
};

/* Whether it has runs and time left. */
bool ferry_worker_may_work(const struct ferry_fuzz_state *state,
                           const struct ferry_campaign_options *options);

/* The worker's life: returns at a finding or an error, or when it may work no more. */
void ferry_worker_work(struct ferry_fuzz_state *state,
                       const struct ferry_campaign_options *options);

#endif
