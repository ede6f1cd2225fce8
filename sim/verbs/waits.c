/* Descriptors, the timer and the workers. A descriptor is readable by level, as with epoll. */
#include "sim/verbs/host.h"

#define TICK_NS (4 * FERRY_MILLISECOND)

/* A worker runs its job at one instant, and then waits as long as the job's calls would have. */
struct sim_job {
    struct ferry_list link;
    struct ferry_sim_timer timer;
    struct sim_verbs *host;
    struct verbs_workers *workers;
    struct verbs_job *job;
    bool run;
};

static struct ferry_sim_scheduler *scheduler_of(const struct sim_verbs *host)
{
    return &host->process->machine->scheduler;
}

static void signal_if_readable(struct sim_verbs *host)
{
    host->base.raised = host->readable & host->watched;
    if (host->base.raised && host->process->signal)
        host->process->signal(host->process);
}

void ferry_simulated_set_readable(struct sim_verbs *host, enum sim_descriptor descriptor,
                                  bool readable)
{
    if (readable) {
        host->readable |= 1U << descriptor;
        signal_if_readable(host);
    } else {
        host->readable &= ~(1U << descriptor);
        host->base.raised = host->readable & host->watched;
    }
}

int ferry_simulated_wait_set_open(struct ferry_wait_set *set)
{
    *set = (struct ferry_wait_set){.descriptor = -1};
    return ferry_simulated_watch(set, SIM_BELL, NULL);
}

void ferry_simulated_wait_set_close(struct ferry_wait_set *set)
{
    (void)set;
    ferry_simulated_host->watched = 0;
    ferry_simulated_set_readable(ferry_simulated_host, SIM_BELL, false);
}

int ferry_simulated_watch(struct ferry_wait_set *waits, int descriptor,
                          struct ferry_wait_source *source)
{
    (void)waits;
    ferry_simulated_host->sources[descriptor] = source;
    ferry_simulated_host->watched |= 1U << descriptor;
    return 0;
}

void ferry_simulated_wait_set_remove(struct ferry_wait_set *set, int descriptor)
{
    (void)set;
    ferry_simulated_host->watched &= ~(1U << descriptor);
}

void ferry_simulated_wait_set_dispatch(struct ferry_wait_set *set)
{
    struct sim_verbs *host = ferry_simulated_host;
    const uint32_t ready = host->readable & host->watched;

    (void)set;
    for (unsigned descriptor = 0; ready >> descriptor; descriptor++) {
        if (ready >> descriptor & 1 && host->sources[descriptor])
            host->sources[descriptor]->ready(host->sources[descriptor]);
    }
    signal_if_readable(host);
}

bool ferry_simulated_wait_set_ticked(struct ferry_wait_set *set)
{
    struct sim_verbs *host = ferry_simulated_host;
    const uint64_t before = host->tick;

    (void)set;
    host->tick = scheduler_of(host)->now_ns / TICK_NS;
    return host->tick != before;
}

void ferry_simulated_wait_set_arm(struct ferry_wait_set *set)
{
    set->armed = true;
    ferry_simulated_set_readable(ferry_simulated_host, SIM_BELL, false);
}

void ferry_simulated_wait_set_raise(struct ferry_wait_set *set)
{
    if (set->armed)
        ferry_simulated_set_readable(ferry_simulated_host, SIM_BELL, true);
    set->armed = false;
}

static void timer_fires(struct ferry_sim_timer *timer)
{
    ferry_simulated_set_readable(FERRY_CONTAINER(timer, struct sim_verbs, timer), SIM_TIMER, true);
}

static void clear_timer(struct ferry_wait_source *source)
{
    ferry_simulated_set_readable(FERRY_CONTAINER(source, struct sim_verbs, clear_timer), SIM_TIMER,
                                 false);
}

int ferry_simulated_timer_open(struct verbs_timer *timer, struct ferry_wait_set *waits)
{
    struct sim_verbs *host = ferry_simulated_host;

    (void)timer;
    host->timer.fire = timer_fires;
    host->clear_timer.ready = clear_timer;
    return ferry_simulated_watch(waits, SIM_TIMER, &host->clear_timer);
}

void ferry_simulated_timer_set(struct verbs_timer *timer, uint64_t deadline_ns)
{
    struct sim_verbs *host = ferry_simulated_host;

    (void)timer;
    clear_timer(&host->clear_timer);
    if (deadline_ns)
        ferry_sim_timer_set(scheduler_of(host), &host->timer, deadline_ns);
    else
        ferry_sim_timer_cancel(scheduler_of(host), &host->timer);
}

void ferry_simulated_timer_close(struct verbs_timer *timer)
{
    ferry_simulated_timer_set(timer, 0);
}

static void clear_workers(struct ferry_wait_source *source)
{
    ferry_simulated_set_readable(FERRY_CONTAINER(source, struct sim_verbs, clear_workers),
                                 SIM_WORKERS, false);
}

int ferry_simulated_workers_open(struct verbs_workers *workers, struct ferry_wait_set *waits)
{
    struct sim_verbs *host = ferry_simulated_host;

    ferry_list_init(&workers->finished);
    ferry_list_init(&host->jobs);
    host->clear_workers.ready = clear_workers;
    return ferry_simulated_watch(waits, SIM_WORKERS, &host->clear_workers);
}

void ferry_simulated_workers_close(struct verbs_workers *workers)
{
    if (!ferry_list_empty(&workers->finished) || !ferry_list_empty(&ferry_simulated_host->jobs))
        ferry_sim_misuse(ferry_simulated_host->process, FERRY_HCA_RULE_LEFT_BEHIND,
                         "closed the workers of its verbs backend with jobs not collected");
    clear_workers(&ferry_simulated_host->clear_workers);
}

static void finish_job(struct sim_job *job)
{
    struct sim_verbs *host = job->host;

    ferry_sim_timer_cancel(scheduler_of(host), &job->timer);
    ferry_list_remove(&job->link);
    ferry_list_append(&job->workers->finished, &job->job->link);
    ferry_sim_free(host->process->machine, job, sizeof(*job));
    ferry_simulated_set_readable(host, SIM_WORKERS, true);
}

static void delay_job(struct sim_job *job, uint64_t least_ns)
{
    struct sim_verbs *host = job->host;
    const uint64_t due_ns = scheduler_of(host)->now_ns + least_ns;

    ferry_sim_timer_set(
        scheduler_of(host), &job->timer,
        due_ns + ferry_sim_lateness(&host->entity, FERRY_SIM_DO_WAKE, host->process, due_ns));
}

static void job_fires(struct ferry_sim_timer *timer)
{
    struct sim_job *job = FERRY_CONTAINER(timer, struct sim_job, timer);
    struct sim_verbs *host = job->host;

    if (job->run) {
        finish_job(job);
        return;
    }
    ferry_simulated_host = host;
    host->on_worker = true;
    host->blocked_ns = 0;
    job->job->run(job->job);
    host->on_worker = false;
    job->run = true;
    delay_job(job, host->blocked_ns);
}

bool ferry_simulated_workers_start(struct verbs_workers *workers, struct verbs_job *job)
{
    struct sim_verbs *host = ferry_simulated_host;
    struct sim_job *started;

    if (ferry_sim_call_fails(host->process, FERRY_SIM_DO_ALLOCATE))
        return false;
    started = ferry_sim_allocate(host->process->machine, sizeof(*started));
    started->timer.fire = job_fires;
    started->host = host;
    started->workers = workers;
    started->job = job;
    ferry_list_append(&host->jobs, &started->link);
    delay_job(started, 0);
    return true;
}

struct verbs_job *ferry_simulated_workers_collect(struct verbs_workers *workers)
{
    struct ferry_list *link = ferry_list_pop(&workers->finished);

    return link ? FERRY_CONTAINER(link, struct verbs_job, link) : NULL;
}

void ferry_simulated_workers_finish(struct verbs_workers *workers)
{
    (void)workers;
    FERRY_LIST_EACH(node, &ferry_simulated_host->jobs)
        finish_job(FERRY_CONTAINER(node, struct sim_job, link));
}
