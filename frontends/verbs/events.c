/* Completion channels and asynchronous events: waiting for them, and acknowledging them. */
#include <time.h>
#include <unistd.h>

#include "frontends/verbs/context.h"

enum {
    ACKNOWLEDGE_WITHIN_S = 3
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t acknowledged = PTHREAD_COND_INITIALIZER;

static void forget_other_threads(void)
{
    pthread_mutex_init(&lock, NULL);
    pthread_cond_init(&acknowledged, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_other_threads);
}

/* The real library waits for ever. Another thread gets some time, and then it is a finding. */
void dropin_events_hold(const uint32_t *unacknowledged, const uint32_t *more)
{
    struct ferry_verbs_message message = {.call = FERRY_VERBS_UNACKNOWLEDGED};
    struct timespec deadline;
    int status = 0;

    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += ACKNOWLEDGE_WITHIN_S;
    pthread_mutex_lock(&lock);
    while ((message.number = *unacknowledged + (more ? *more : 0)) && !status)
        status = pthread_cond_timedwait(&acknowledged, &lock, &deadline);
    if (message.number)
        ferry_verbs_call(dropin_call.name, &message, NULL);
}

void dropin_events_release(void)
{
    pthread_mutex_unlock(&lock);
}

static void acknowledge(uint32_t *unacknowledged, uint32_t count)
{
    pthread_mutex_lock(&lock);
    *unacknowledged -= count;
    pthread_cond_broadcast(&acknowledged);
    pthread_mutex_unlock(&lock);
}

FERRY_EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    dropin_enter(__func__);

    struct ibv_comp_channel *channel = ferry_ibv_create_comp_channel(context);
    if (channel)
        channel->fd = dropin_call.descriptor;
    return channel;
}

FERRY_EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    const int queue = channel->fd;

    dropin_enter(__func__);

    const int status = ferry_ibv_destroy_comp_channel(channel);
    if (!status)
        close(queue);
    return status;
}

FERRY_EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq,
                                  void **cq_context)
{
    int status;

    do {
        if (ferry_verbs_await(channel->fd))
            return -1;
        dropin_enter(__func__);
        pthread_mutex_lock(&lock);
        status = ferry_ibv_get_cq_event(channel, cq, cq_context);
        if (!status)
            (*cq)->comp_events_completed++;
        pthread_mutex_unlock(&lock);
    } while (status && errno == EAGAIN);
    return status;
}

FERRY_EXPORT void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int count)
{
    acknowledge(&cq->comp_events_completed, count);
}

/* NULL for an event of the device or its port. */
static uint32_t *count_of(const struct ibv_async_event *event)
{
    switch (event->event_type) {
    case IBV_EVENT_CQ_ERR:
        return &event->element.cq->async_events_completed;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        return &event->element.qp->events_completed;
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        return &event->element.srq->events_completed;
    default:
        return NULL;
    }
}

FERRY_EXPORT int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    int status;

    do {
        if (ferry_verbs_await(context->async_fd))
            return -1;
        dropin_enter(__func__);
        pthread_mutex_lock(&lock);
        status = ferry_ibv_get_async_event(context, event);
        if (!status && count_of(event))
            ++*count_of(event);
        pthread_mutex_unlock(&lock);
    } while (status && errno == EAGAIN);
    return status;
}

FERRY_EXPORT void ibv_ack_async_event(struct ibv_async_event *event)
{
    if (count_of(event))
        acknowledge(count_of(event), 1);
}
