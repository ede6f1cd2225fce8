/* Threads for the calls that may wait for a peer, which the fabric's own thread must never make.
 * A thread lives only while there are jobs. All functions are for the fabric's thread. */
#ifndef FERRY_BACKENDS_VERBS_WORKERS_H
#define FERRY_BACKENDS_VERBS_WORKERS_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "os/wait_set.h"
#include "util/list.h"

struct verbs_job {
    struct ferry_list link;
    void (*run)(struct verbs_job *job); /* On a worker. */
};

struct verbs_workers {
    pthread_mutex_t lock;
    pthread_cond_t idle;
    struct ferry_list queued;
    struct ferry_list finished;
    uint32_t threads;
    uint32_t pending; /* Started and not yet collected. Needs no lock. */
    int bell;
    struct ferry_wait_source bell_source;
};

/* A job that finishes makes `waits` readable. Failure is a negative errno. */
int ferry_verbs_workers_open(struct verbs_workers *workers, struct ferry_wait_set *waits);
/* Every job must have been collected. */
void ferry_verbs_workers_close(struct verbs_workers *workers);

/* False if there is no thread to be had; the job is then not run. */
bool ferry_verbs_workers_start(struct verbs_workers *workers, struct verbs_job *job);
/* A job that has been run, or NULL. */
struct verbs_job *ferry_verbs_workers_collect(struct verbs_workers *workers);
/* Waits for the jobs that are running. The others count as finished, without being run. */
void ferry_verbs_workers_finish(struct verbs_workers *workers);

#endif
