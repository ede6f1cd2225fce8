/* A campaign: worker processes run scenario after scenario, while the caller's process groups,
 * shrinks and stores what they find. The same seed, shard, jobs and runs give the same campaign. */
#ifndef FERRY_TOOLS_FUZZ_CAMPAIGN_H
#define FERRY_TOOLS_FUZZ_CAMPAIGN_H

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

#include "harness/scenario.h"
#include "os/error.h"
#include "tools/fuzz/draw.h"
#include "tools/fuzz/record.h"
#include "tools/run/trial.h"

enum {
    FERRY_CAMPAIGN_JOBS_MAX = 1024
};

/* Embed this in a struct of your own. Either callback may be NULL. */
struct ferry_campaign_listener {
    /* First when the seed is settled, and then several times a second. */
    void (*progress)(struct ferry_campaign_listener *listener, const struct ferry_record *record);
    /* A finding is in its file. `story` is its lines, ending with the command that replays it. */
    void (*kept)(struct ferry_campaign_listener *listener, const struct ferry_record_group *group,
                 const struct ferry_record_finding *finding, const char *story);
};

struct ferry_campaign_options {
    const struct ferry_runner *runner;
    struct ferry_aim aim; /* Its `real` is the runner's. */
    const char *scenario_path;
    uint64_t seed;
    bool seed_chosen; /* If not, a campaign that is resumed keeps its own. */
    uint32_t shard;   /* From 0. Shards of one seed make different runs. */
    uint32_t shards;
    uint32_t jobs;

    /* It ends at the first of these. Runs and time include those of a campaign that it resumes
     * after a kill, and are added to those of one that finished. */
    uint64_t runs;    /* 0 for no limit. */
    uint64_t time_ns; /* Likewise. */
    uint64_t cpu_ns;  /* Likewise, of each worker's processor time, in this sitting alone. */
    uint32_t until;   /* Bit N: at a finding of kind N. Other kinds are then kept unshrunk. */
    const volatile sig_atomic_t *interrupted; /* May be NULL. */

    uint64_t shrink_ns; /* For each finding; 0 keeps them as they are. */
    const char *directory;
    bool lazy; /* The directory does not exist, and is made only if something is found. */
    struct ferry_campaign_listener *listener; /* May be NULL. */
};

/* Returns 0 with the totals in `record`, whether or not anything was found. Else, with its cause:
 * -EBUSY if another campaign holds the directory, -EINVAL if it has the record of a different
 * campaign, the error of a write, or the runner's error, which sets `unavailable`. Earlier results
 * are never damaged. */
int ferry_campaign_run(const struct ferry_campaign_options *options, struct ferry_record *record,
                       bool *unavailable, struct ferry_error *error);

#endif
