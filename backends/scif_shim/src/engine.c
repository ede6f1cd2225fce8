#include "engine.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "system.h"

enum {
    JOBS_MAX = 256,
    DELAY_MAX_NS = 200000,
};

void shim_engine_init(struct shim_engine *engine, pthread_mutex_t *lock,
                      const struct shim_link *link, uint64_t seed)
{
    *engine = (struct shim_engine){.lock = lock, .link = link, .random = seed};
    pthread_cond_init(&engine->wake, NULL);
}

/* SplitMix64. */
uint64_t shim_engine_draw(struct shim_engine *engine, uint64_t bound)
{
    uint64_t value = engine->random += UINT64_C(0x9e3779b97f4a7c15);

    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return (value ^ value >> 31) % bound;
}

static void publish_progress(const struct shim_engine *engine)
{
    const uint64_t finished = engine->count > 0 ? engine->jobs[0].ticket - 1 : engine->ticket;

    if (finished > SHIM_LOAD(engine->link->own->finished))
        SHIM_STORE(engine->link->own->finished, finished);
}

uint64_t shim_engine_begin(struct shim_engine *engine)
{
    return SHIM_ADD(engine->link->own->started, 1);
}

void shim_engine_end(struct shim_engine *engine, uint64_t ticket)
{
    engine->ticket = ticket;
    publish_progress(engine);
}

void shim_job_run(const struct shim_job *job)
{
    /* What is polled for must appear after all that came before it, and a signal must be whole. */
    if (job->in_order)
        __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (job->from)
        memmove(job->to, job->from, job->length);
    else if (job->length == sizeof(job->value) && (uintptr_t)job->to % job->length == 0)
        SHIM_STORE(*(uint64_t *)job->to, job->value);
    else
        memcpy(job->to, &job->value, job->length);
}

static void retire(struct shim_engine *engine, uint32_t index)
{
    engine->count--;
    memmove(&engine->jobs[index], &engine->jobs[index + 1],
            (engine->count - index) * sizeof(*engine->jobs));
    publish_progress(engine);
}

/* Runs any one job that may run now, if the oldest may. */
static void step(struct shim_engine *engine)
{
    uint32_t index = (uint32_t)shim_engine_draw(engine, engine->count);

    if (engine->jobs[index].in_order)
        index = 0;
    if (SHIM_LOAD(engine->link->peer->finished) < engine->jobs[index].peer_ticket)
        return;
    shim_job_run(&engine->jobs[index]);
    retire(engine, index);
}

static void run_after_peer(const struct shim_engine *engine, const struct shim_job *job)
{
    if (shim_link_await(engine->link, engine->link->peer, job->peer_ticket) == 0)
        shim_job_run(job);
}

void shim_engine_drain(struct shim_engine *engine)
{
    while (engine->count > 0) {
        run_after_peer(engine, &engine->jobs[0]);
        retire(engine, 0);
    }
}

static void *work(void *argument)
{
    struct shim_engine *engine = argument;

    pthread_barrier_wait(&engine->started);
    pthread_mutex_lock(engine->lock);
    while (!engine->stopping) {
        if (engine->count == 0) {
            pthread_cond_wait(&engine->wake, engine->lock);
            continue;
        }
        const uint64_t delay_ns = shim_engine_draw(engine, DELAY_MAX_NS);
        uint64_t steps = 1 + shim_engine_draw(engine, UINT64_C(2) * engine->count);

        pthread_mutex_unlock(engine->lock);
        shim_sleep_ns(delay_ns);
        pthread_mutex_lock(engine->lock);
        for (; steps > 0 && engine->count > 0; steps--)
            step(engine);
    }
    pthread_mutex_unlock(engine->lock);
    return NULL;
}

static bool start(struct shim_engine *engine)
{
    sigset_t others;
    sigset_t before;

    if (engine->jobs == NULL)
        engine->jobs = calloc(JOBS_MAX, sizeof(*engine->jobs));
    if (engine->jobs == NULL || pthread_barrier_init(&engine->started, NULL, 2) != 0)
        return false;
    /* It must take none of the program's signals, only its own faults. */
    sigfillset(&others);
    sigdelset(&others, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &others, &before);
    engine->running = pthread_create(&engine->thread, NULL, work, engine) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    /* The lock holds off a fork until the thread has started. Starting allocates under a sanitizer,
     * whose allocator would stay locked in the child. */
    if (engine->running)
        pthread_barrier_wait(&engine->started);
    pthread_barrier_destroy(&engine->started);
    return engine->running;
}

void shim_engine_queue(struct shim_engine *engine, const struct shim_job *job)
{
    if (!engine->running && !start(engine)) {
        run_after_peer(engine, job);
        return;
    }
    if (engine->count == JOBS_MAX)
        step(engine);
    if (engine->count == JOBS_MAX)
        shim_engine_drain(engine);
    engine->jobs[engine->count++] = *job;
    pthread_cond_signal(&engine->wake);
}

void shim_engine_stop(struct shim_engine *engine)
{
    pthread_mutex_lock(engine->lock);
    shim_engine_drain(engine);
    engine->stopping = true;
    pthread_cond_signal(&engine->wake);
    pthread_mutex_unlock(engine->lock);
    if (engine->running)
        pthread_join(engine->thread, NULL);
    free(engine->jobs);
}

void shim_engine_forget_thread(struct shim_engine *engine)
{
    engine->running = false;
    pthread_cond_init(&engine->wake, NULL);
}
