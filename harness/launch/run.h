/* A coordinator's state. Private to this directory. */
#ifndef FERRY_HARNESS_LAUNCH_RUN_H
#define FERRY_HARNESS_LAUNCH_RUN_H

#include <poll.h>

#include "harness/launch/channel.h"
#include "harness/launch/coordinator.h"
#include "harness/launch/ends.h"
#include "harness/workload.h"

struct process {
    struct ferry_actor actor;
    char name[FERRY_NAME_SIZE];
    struct ferry_control_channel channel;
    bool alive; /* Started, and not reaped. */
    bool ready;
    bool said_bye;
    bool done;
    bool hung;     /* Stopped for good. */
    bool touched;  /* A fault struck this rank or its proxy. */
    bool asked;    /* To describe itself, and has not yet. */
    uint32_t port; /* A proxy's. */
    uint32_t starts;
    uint64_t resume_ns; /* When a stopped rank goes on; 0 if it is not stopped. */
    uint64_t progress;
    uint64_t digest;
    struct ferry_tally tally;
    struct ferry_text state;
};

enum injection_kind {
    INJECTION_LINK_BREAK,
    INJECTION_RANK_STOP,
    INJECTION_RANK_CRASH,
    INJECTION_PROXY_CRASH,
    INJECTION_RANK_HANG,
    INJECTION_KIND_COUNT
};

/* A fault that is counted. It strikes once the ranks have posted so many operations. */
struct injection {
    enum injection_kind kind;
    uint64_t posted;
    struct ferry_random random;
};

struct run {
    const struct ferry_settings *settings;
    const struct ferry_scenario *scenario;
    struct ferry_spawner *spawner;
    const struct ferry_coordinate_options *options;
    struct ferry_result *result;
    struct ferry_error *error;
    int status; /* Not 0 once a process found its backend unavailable. */
    bool echo;  /* The finding is only a failure, whose cause may yet be heard of. */
    uint64_t secret;
    uint64_t patience_ns;
    uint64_t now_ns;
    uint64_t moved_ns;

    struct process *processes; /* The ranks, then the proxies. */
    struct pollfd *polls;
    uint32_t ranks;
    uint32_t count;
    uint64_t planned; /* Operations. */
    uint64_t posted;
    uint64_t completed;

    struct injection *injections; /* In order. */
    uint32_t injection_count;
    uint32_t struck;
    uint32_t link_breaks_due;
    struct process *link_seeker; /* It has been asked for a link to break. */
    uint64_t link_retry_ns;
    struct ferry_random link_random;
    struct broken_link {
        uint32_t from; /* Of one channel that it carried. */
        uint32_t to;
    } * broken;
    uint32_t broken_count;
    struct ferry_text log;
    struct ferry_ends ends;
    uint64_t watch_ns;
};

static inline struct process *run_proxy_of(const struct run *run, uint32_t rank)
{
    return &run->processes[run->ranks + ferry_scenario_host_of(run->scenario, rank)];
}

static inline bool run_is_decided(const struct run *run)
{
    return run->status || !ferry_result_passed(run->result);
}

/* processes.c */
/* Starts the process and briefs it. Failure sets the run's status. */
void run_start(struct run *run, struct process *process);
/* Kills it if it is alive, and takes in what it had said. */
void run_kill(struct run *run, struct process *process);
/* Sends what is waiting, sleeps until a process speaks or until `deadline_ns`, and listens. */
void run_exchange(struct run *run, uint64_t deadline_ns);

/* injections.c */
int run_plan_injections(struct run *run);
/* Returns when to be called again, if no more is posted. */
uint64_t run_injection(struct run *run);

#endif
