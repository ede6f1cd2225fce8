/* What a job would take of a proxy's core, worked out by the code that allocates it. */
#ifndef FERRY_CORE_API_NEEDS_H
#define FERRY_CORE_API_NEEDS_H

#include "core/api/core.h"

/* The job as one core sees it. Every rank connects to every other, all at the same moment. */
struct ferry_job_shape {
    uint32_t ranks;     /* Of this core. */
    uint32_t all_ranks; /* Of the job. */
    uint32_t proxies;   /* Cores like this one, itself among them. */
    bool near;          /* Else they are far. */
};

/* Embed this in a struct of your own. */
struct ferry_needs {
    /* Called for each kind of allocation that the job adds, with how many there are. */
    void (*allocates)(struct ferry_needs *needs, uint64_t count, size_t size,
                      enum ferry_allocation kind);
    /* The rest is filled in. */
    uint64_t links;     /* That need the fabric, */
    uint64_t links_max; /* and how many the shared receive queue has room for. */
    uint64_t queue_pairs;
    uint64_t rank_queue_pairs; /* That the cores of near ranks make on the same adapter. */
    uint32_t send_depth;       /* Of a link's queue pair. */
};

/* For a core that has no job. It is only read. */
void ferry_core_needs(const struct ferry_core *core, const struct ferry_job_shape *shape,
                      struct ferry_needs *needs);

#endif
