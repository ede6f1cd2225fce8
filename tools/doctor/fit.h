/* Whether a job would fit: what it would take of this node's ferryd, beside what the node has. */
#ifndef FERRY_TOOLS_DOCTOR_FIT_H
#define FERRY_TOOLS_DOCTOR_FIT_H

#include "runtime/adapter_plan.h"

enum {
    FERRY_FIT_HOSTS_MAX = 65536,
    FERRY_FIT_RANKS_PER_HOST_MAX = 4096,
};

/* On hosts like this one. Its ranks are spread evenly over the cards, and all connect to all. */
struct ferry_job_size {
    uint32_t hosts; /* 0 if nobody asked. */
    uint32_t ranks_per_host;
    bool near;
};

enum ferry_need_kind {
    FERRY_NEED_MEMORY,
    FERRY_NEED_LOCKED_MEMORY,
    FERRY_NEED_DESCRIPTORS,
    FERRY_NEED_QUEUE_PAIRS, /* These two on each adapter. */
    FERRY_NEED_LINKS,
    FERRY_NEED_CONNECTIONS, /* Of each rank. */
    FERRY_NEED_COUNT,
};

struct ferry_need_words {
    const char *key;
    const char *name;
    bool in_bytes;
    const char *remedy;
};

extern const struct ferry_need_words ferry_need_words[FERRY_NEED_COUNT];

struct ferry_fit {
    struct ferry_job_size job;
    bool known; /* If not, `error` says why. */
    struct ferry_error error;
    uint64_t allocated; /* The part of the memory that `ferry stat` would show. */
    uint64_t needs[FERRY_NEED_COUNT];
    uint64_t has[FERRY_NEED_COUNT]; /* UINT64_MAX for no limit. */
};

/* Fills in all but `job`. A child process opens a core as ferryd would, on ports that the system
 * chooses, to see what the devices' libraries take; it sends nothing. The caller has one thread,
 * and has not started libfabric. */
void ferry_fit_work_out(const struct ferry_settings *settings,
                        const struct ferry_topology *topology,
                        const struct ferry_adapter_plan *plan, struct ferry_fit *fit);

#endif
