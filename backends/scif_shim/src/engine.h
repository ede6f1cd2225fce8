/* An endpoint's DMA engine: a queue of copies and signals that a thread of its own carries out late
 * and out of order. The thread starts with the first job, so most programs never have one. Every
 * call but init and stop needs the lock that was given to init. */
#ifndef SHIM_ENGINE_H
#define SHIM_ENGINE_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "link.h"

struct shim_job {
    uint8_t *to;
    const uint8_t *from; /* NULL for a signal, which stores `value`. */
    uint64_t length;
    uint64_t value;
    uint64_t ticket;
    uint64_t peer_ticket; /* Not before the peer has finished this. */
    bool in_order;        /* Not before all earlier jobs. */
};

struct shim_engine {
    pthread_mutex_t *lock;
    const struct shim_link *link;
    pthread_cond_t wake;
    pthread_barrier_t started;
    pthread_t thread;
    bool running;
    bool stopping;
    uint64_t random;
    uint64_t ticket; /* The latest whose call has returned. */
    struct shim_job *jobs;
    uint32_t count;
};

void shim_engine_init(struct shim_engine *engine, pthread_mutex_t *lock,
                      const struct shim_link *link, uint64_t seed);
void shim_engine_stop(struct shim_engine *engine);
void shim_engine_forget_thread(struct shim_engine *engine);

/* Brackets a call that touches windows. The peer sees it start before the call looks at them, so
 * either the peer waits for the call or the call sees what the peer took away. */
uint64_t shim_engine_begin(struct shim_engine *engine);
void shim_engine_end(struct shim_engine *engine, uint64_t ticket);

/* A number below `bound`, from the seed. */
uint64_t shim_engine_draw(struct shim_engine *engine, uint64_t bound);
void shim_job_run(const struct shim_job *job);
void shim_engine_queue(struct shim_engine *engine, const struct shim_job *job);
/* Carries out all that is queued, in the calling thread. */
void shim_engine_drain(struct shim_engine *engine);

#endif
