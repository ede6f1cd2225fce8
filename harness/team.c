#include "harness/team.h"

#include <errno.h>
#include <string.h>

#include "util/assert.h"
#include "util/list.h"

struct team_member {
    struct ferry_workload *workload;
    bool removed;
};

struct ferry_team {
    struct ferry_workload_host host;
    struct ferry_team_owner *owner;
    struct ferry_allocator *allocator;
    struct ferry_directory *directory;
    uint32_t size;
    uint32_t first_busy; /* All before it are done or removed. */
    struct team_member members[];
};

static struct ferry_team *team_of(struct ferry_workload_host *host)
{
    return FERRY_CONTAINER(host, struct ferry_team, host);
}

static size_t team_bytes(uint32_t size)
{
    return sizeof(struct ferry_team) + size * sizeof(struct team_member);
}

static void send_control(struct ferry_workload_host *host, uint32_t from, uint32_t to,
                         const uint8_t *control, uint32_t length)
{
    const struct team_member *member = &team_of(host)->members[to];
    const int error =
        member->removed ? 0 : ferry_workload_deliver(member->workload, from, control, length);

    FERRY_ASSERT(!error);
}

static void wake(struct ferry_workload_host *host, uint32_t rank)
{
    struct ferry_team_owner *owner = team_of(host)->owner;

    owner->wake(owner, rank);
}

static void violate(struct ferry_workload_host *host, const struct ferry_violation *violation)
{
    struct ferry_team_owner *owner = team_of(host)->owner;

    if (!violation->fault_may_explain || !owner->expected(owner, violation))
        owner->violate(owner, violation);
}

static void observe(struct ferry_workload_host *host, enum ferry_workload_event event,
                    const struct ferry_operation *operation, uint32_t sequence,
                    enum ferry_status status)
{
    struct ferry_team_owner *owner = team_of(host)->owner;

    owner->observe(owner, event, operation, sequence, status);
}

static void expect_timeout(struct ferry_workload_host *host, uint64_t after_ns)
{
    struct ferry_team_owner *owner = team_of(host)->owner;

    owner->expect_timeout(owner, after_ns);
}

int ferry_team_open(const struct ferry_plan *plan, struct ferry_team_owner *owner,
                    struct ferry_allocator *allocator, struct ferry_team **opened)
{
    struct ferry_team *team =
        allocator->allocate(allocator, team_bytes(plan->ranks), FERRY_ALLOCATE_STATE);

    if (!team)
        return -ENOMEM;
    team->host.send = send_control;
    team->host.wake = wake;
    team->host.violate = violate;
    team->host.observe = owner->observe ? observe : NULL;
    team->host.expect_timeout = owner->expect_timeout ? expect_timeout : NULL;
    team->owner = owner;
    team->allocator = allocator;
    team->size = plan->ranks;
    if (ferry_directory_open(plan, allocator, &team->directory)) {
        ferry_team_close(team);
        return -ENOMEM;
    }
    for (uint32_t rank = 0; rank < plan->ranks; rank++) {
        const uint32_t host = ferry_scenario_host_of(plan->scenario, rank);
        const struct ferry_workload_setup setup = {
            .directory = team->directory,
            .rank = rank,
            .host = &team->host,
            .allocator = allocator,
            .config = ferry_scenario_config(plan->scenario, host),
        };

        if (ferry_workload_open(&setup, &team->members[rank].workload)) {
            ferry_team_close(team);
            return -ENOMEM;
        }
    }
    *opened = team;
    return 0;
}

void ferry_team_close(struct ferry_team *team)
{
    for (uint32_t rank = 0; rank < team->size && team->members[rank].workload; rank++)
        ferry_workload_close(team->members[rank].workload);
    if (team->directory)
        ferry_directory_close(team->directory);
    team->allocator->release(team->allocator, team, team_bytes(team->size), FERRY_ALLOCATE_STATE);
}

struct ferry_workload *ferry_team_rank(const struct ferry_team *team, uint32_t rank)
{
    return team->members[rank].workload;
}

void ferry_team_remove(struct ferry_team *team, uint32_t rank, bool dead)
{
    team->members[rank].removed = true;
    for (uint32_t other = 0; other < team->size; other++) {
        if (!team->members[other].removed)
            ferry_workload_abandon(team->members[other].workload, rank, dead);
    }
}

void ferry_team_distrust(struct ferry_team *team, uint32_t rank, uint32_t peer)
{
    if (!team->members[rank].removed)
        ferry_workload_distrust(team->members[rank].workload, peer);
    if (!team->members[peer].removed)
        ferry_workload_distrust(team->members[peer].workload, rank);
}

bool ferry_team_done(struct ferry_team *team)
{
    for (; team->first_busy < team->size; team->first_busy++) {
        const struct team_member *member = &team->members[team->first_busy];

        if (!member->removed && ferry_workload_phase(member->workload) != FERRY_WORKLOAD_DONE)
            return false;
    }
    return true;
}

void ferry_team_tally(const struct ferry_team *team, struct ferry_tally *tally)
{
    memset(tally, 0, sizeof(*tally));
    for (uint32_t rank = 0; rank < team->size; rank++) {
        const struct ferry_tally *own = ferry_workload_tally(team->members[rank].workload);

        tally->posted += own->posted;
        tally->completed += own->completed;
        tally->bytes += own->bytes;
    }
    tally->failed = tally->posted - tally->completed;
}
