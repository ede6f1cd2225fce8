/* The workloads of all ranks in one process. Control messages are delivered at once, so the
 * target's memory is checked at the very instant that an operation completes, even while the target
 * is stopped.
 *
 * The owner opens a client for each rank, and attaches and steps its workload as
 * harness/workload.h describes. */
#ifndef FERRY_HARNESS_TEAM_H
#define FERRY_HARNESS_TEAM_H

#include "harness/workload.h"

struct ferry_team;

/* Embed this in a struct of your own. The callbacks are as in struct ferry_workload_host, except
 * that `violate` hears only of what no fault explains. */
struct ferry_team_owner {
    void (*wake)(struct ferry_team_owner *owner, uint32_t rank);
    void (*violate)(struct ferry_team_owner *owner, const struct ferry_violation *violation);
    /* Whether a fault so far accounts for a violation: one that touched its rank, its
     * peer, their proxies or what joins them. */
    bool (*expected)(struct ferry_team_owner *owner, const struct ferry_violation *violation);
    void (*observe)(struct ferry_team_owner *owner, enum ferry_workload_event event,
                    const struct ferry_operation *operation, uint32_t sequence,
                    enum ferry_status status); /* May be NULL, as may */
    void (*expect_timeout)(struct ferry_team_owner *owner, uint64_t after_ns); /* this. */
};

/* All three are borrowed. Returns 0 or -ENOMEM. */
int ferry_team_open(const struct ferry_plan *plan, struct ferry_team_owner *owner,
                    struct ferry_allocator *allocator, struct ferry_team **opened);
/* After every client is closed. */
void ferry_team_close(struct ferry_team *team);

struct ferry_workload *ferry_team_rank(const struct ferry_team *team, uint32_t rank);

/* The rank will never be stepped again: it is `dead` (crashed, or left with no proxy), or stopped
 * for good. What it had pending counts as failed. Its memory stays until the team is closed. */
void ferry_team_remove(struct ferry_team *team, uint32_t rank, bool dead);

/* Calls ferry_workload_distrust for both. */
void ferry_team_distrust(struct ferry_team *team, uint32_t rank, uint32_t peer);

/* Whether every rank is done or removed. Cheap enough to ask after every step. */
bool ferry_team_done(struct ferry_team *team);
/* The sum over all ranks, with what is pending counted as failed. */
void ferry_team_tally(const struct ferry_team *team, struct ferry_tally *tally);

#endif
