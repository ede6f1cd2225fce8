#include "backends/verbs/workers.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "os/descriptors.h"
#include "os/thread.h"
#include "util/assert.h"

enum {
    /* A host that is down holds one thread. Others wait only if more than this many are down. */
    THREADS_MAX = 256
};

static void clear_bell(struct ferry_wait_source *source)
{
    eventfd_t count;

    (void)eventfd_read(FERRY_CONTAINER(source, struct verbs_workers, bell_source)->bell, &count);
}

int ferry_verbs_workers_open(struct verbs_workers *workers, struct ferry_wait_set *waits)
{
    int result;

    workers->bell_source.ready = clear_bell;
    workers->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (workers->bell < 0)
        return -errno;
    pthread_mutex_init(&workers->lock, NULL);
    pthread_cond_init(&workers->idle, NULL);
    ferry_list_init(&workers->queued);
    ferry_list_init(&workers->finished);
    result = ferry_descriptor_make_private(workers->bell);
    if (result == 0)
        result = ferry_wait_set_add(waits, workers->bell, &workers->bell_source);
    if (result < 0)
        ferry_verbs_workers_close(workers);
    return result;
}

void ferry_verbs_workers_close(struct verbs_workers *workers)
{
    FERRY_ASSERT(workers->pending == 0);
    pthread_cond_destroy(&workers->idle);
    pthread_mutex_destroy(&workers->lock);
    ferry_descriptor_forget(workers->bell);
    close(workers->bell);
}

static void *work(void *argument)
{
    struct verbs_workers *workers = argument;
    struct ferry_list *link;

    pthread_mutex_lock(&workers->lock);
    while ((link = ferry_list_pop(&workers->queued)) != NULL) {
        struct verbs_job *job = FERRY_CONTAINER(link, struct verbs_job, link);

        pthread_mutex_unlock(&workers->lock);
        job->run(job);
        pthread_mutex_lock(&workers->lock);
        ferry_list_append(&workers->finished, link);
        (void)eventfd_write(workers->bell, 1);
    }
    workers->threads--;
    pthread_cond_signal(&workers->idle);
    pthread_mutex_unlock(&workers->lock);
    return NULL;
}

bool ferry_verbs_workers_start(struct verbs_workers *workers, struct verbs_job *job)
{
    bool started;

    pthread_mutex_lock(&workers->lock);
    if (workers->threads < THREADS_MAX && ferry_thread_start(work, workers) == 0)
        workers->threads++;
    started = workers->threads > 0;
    if (started)
        ferry_list_append(&workers->queued, &job->link);
    pthread_mutex_unlock(&workers->lock);
    workers->pending += started;
    return started;
}

struct verbs_job *ferry_verbs_workers_collect(struct verbs_workers *workers)
{
    struct ferry_list *link;

    if (workers->pending == 0)
        return NULL;
    pthread_mutex_lock(&workers->lock);
    link = ferry_list_pop(&workers->finished);
    pthread_mutex_unlock(&workers->lock);
    if (!link)
        return NULL;
    workers->pending--;
    return FERRY_CONTAINER(link, struct verbs_job, link);
}

void ferry_verbs_workers_finish(struct verbs_workers *workers)
{
    pthread_mutex_lock(&workers->lock);
    ferry_list_splice(&workers->finished, &workers->queued);
    while (workers->threads > 0)
        pthread_cond_wait(&workers->idle, &workers->lock);
    pthread_mutex_unlock(&workers->lock);
}
