/* Completions, asynchronous events and the backend's own notices, as one stream. */
#include <arpa/inet.h>

#include "backends/verbs/objects.h"
#include "os/clock.h"
#include "util/bytes.h"

static void note_last_receive(struct verbs_fabric *fabric, struct verbs_qp *qp)
{
    if (!qp || !qp->takes_receives)
        return;
    qp->takes_receives = false;
    if (qp->failed && !qp->connected_due && !qp->broken_due && qp->qp->state != IBV_QPS_RESET) {
        ferry_list_remove(&qp->link);
        ferry_list_append(&fabric->flushing, &qp->link);
    }
}

static void note_qp_error(struct verbs_fabric *fabric, const struct ibv_qp *broken)
{
    struct verbs_qp *qp = broken->qp_context;

    if (broken == fabric->datagram_qp)
        fabric->lost = true;
    if (!qp || qp->failed || qp->broken)
        return;
    qp->broken = true;
    qp->broken_due = true;
    ferry_list_append(&fabric->noticed, &qp->link);
}

static void note_async_event(struct verbs_fabric *fabric, const struct ibv_async_event *event)
{
    switch (event->event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
        note_qp_error(fabric, event->element.qp);
        break;
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        note_last_receive(fabric, event->element.qp->qp_context);
        break;
    case IBV_EVENT_DEVICE_FATAL:
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_SRQ_ERR:
        fabric->lost = true;
        break;
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
        if (event->element.port_num == fabric->port.number &&
            !ferry_verbs_port_unchanged(&fabric->port))
            fabric->lost = true;
        break;
    default:
        /* A port that goes down may come back: retries decide, for each connection. */
        break;
    }
}

static void read_async_events(struct ferry_wait_source *source)
{
    struct verbs_fabric *fabric = FERRY_CONTAINER(source, struct verbs_fabric, async_source);
    struct ibv_async_event event;

    while (ibv_get_async_event(fabric->port.context, &event) == 0) {
        note_async_event(fabric, &event);
        ibv_ack_async_event(&event);
    }
    /* Once the device is unplugged, its descriptors are readable for ever. */
    if (errno != EAGAIN && errno != EINTR) {
        fabric->lost = true;
        ferry_wait_set_remove(&fabric->waits, fabric->port.context->async_fd);
        ferry_wait_set_remove(&fabric->waits, fabric->channel->fd);
    }
}

/* The queue is armed once at a time, so the channel holds at most one event. */
static void read_channel(struct ferry_wait_source *source)
{
    struct verbs_fabric *fabric = FERRY_CONTAINER(source, struct verbs_fabric, channel_source);
    struct ibv_cq *cq;
    void *context;

    if (ibv_get_cq_event(fabric->channel, &cq, &context) == 0) {
        ibv_ack_cq_events(cq, 1);
        fabric->cq_armed = false;
    }
}

static int open_sources(struct verbs_fabric *fabric)
{
    int result = ferry_verbs_watch(&fabric->waits, fabric->channel->fd, &fabric->channel_source);

    if (result == 0)
        result = ferry_verbs_watch(&fabric->waits, fabric->port.context->async_fd,
                                   &fabric->async_source);
    if (result == 0)
        result = ferry_verbs_timer_open(&fabric->timer, &fabric->waits);
    if (result < 0)
        return result;
    result = ferry_verbs_workers_open(&fabric->workers, &fabric->waits);
    if (result < 0)
        ferry_verbs_timer_close(&fabric->timer);
    return result;
}

int ferry_verbs_events_start(struct verbs_fabric *fabric)
{
    int result = ferry_wait_set_open(&fabric->waits);

    if (result < 0)
        return result;
    ferry_list_init(&fabric->noticed);
    ferry_list_init(&fabric->stopping);
    ferry_list_init(&fabric->flushing);
    ferry_list_init(&fabric->stopped);
    fabric->cq_armed = false;
    fabric->channel_source.ready = read_channel;
    fabric->async_source.ready = read_async_events;
    fabric->timer_ns = 0;
    result = open_sources(fabric);
    if (result < 0)
        ferry_wait_set_close(&fabric->waits);
    return result;
}

static void resume_after_lookups(struct verbs_fabric *fabric)
{
    struct verbs_neighbour *neighbour;

    while ((neighbour = ferry_verbs_neighbour_collect(fabric)) != NULL) {
        ferry_verbs_qps_resume(fabric, neighbour);
        ferry_verbs_datagrams_resume(fabric, neighbour);
        ferry_verbs_neighbour_put(fabric, neighbour);
    }
}

void ferry_verbs_events_stop(struct verbs_fabric *fabric)
{
    ferry_verbs_workers_finish(&fabric->workers);
    resume_after_lookups(fabric);
    ferry_verbs_workers_close(&fabric->workers);
    ferry_verbs_timer_close(&fabric->timer);
    ferry_wait_set_close(&fabric->waits);
}

static void report_notices(struct verbs_fabric *fabric, struct ferry_fabric_events *output)
{
    while (!ferry_list_empty(&fabric->noticed) && ferry_events_have_room(output)) {
        struct verbs_qp *qp = verbs_qp_at(fabric->noticed.next);

        ferry_events_add(output,
                         qp->connected_due ? FERRY_FABRIC_QP_CONNECTED : FERRY_FABRIC_QP_BROKEN,
                         qp->base.number);
        qp->broken_due = qp->broken_due && qp->connected_due;
        qp->connected_due = false;
        if (qp->broken_due)
            continue;
        ferry_list_remove(&qp->link);
        if (qp->failed)
            ferry_verbs_qp_drain(fabric, qp);
    }
}

static enum ferry_fabric_status status_of(enum ibv_wc_status status)
{
    switch (status) {
    case IBV_WC_SUCCESS:
        return FERRY_FABRIC_OK;
    case IBV_WC_WR_FLUSH_ERR:
        return FERRY_FABRIC_FLUSHED;
    case IBV_WC_REM_ACCESS_ERR:
        return FERRY_FABRIC_REMOTE_ACCESS;
    case IBV_WC_RETRY_EXC_ERR:
        return FERRY_FABRIC_UNREACHABLE;
    case IBV_WC_RNR_RETRY_EXC_ERR:
        return FERRY_FABRIC_NOT_READY;
    default:
        return FERRY_FABRIC_FAILED;
    }
}

static void report_completion(struct verbs_fabric *fabric, const struct ibv_wc *completion,
                              struct ferry_fabric_events *output)
{
    struct ferry_fabric_event *event;

    if (completion->qp_num == fabric->datagram_qp->qp_num) {
        ferry_verbs_datagram_done(fabric, completion, status_of(completion->status), output);
        return;
    }
    event = ferry_events_add(output, FERRY_FABRIC_WORK_DONE, completion->qp_num);
    event->status = status_of(completion->status);
    if (completion->wr_id == VERBS_SHARED_RECEIVE_ID) {
        event->kind = FERRY_FABRIC_IMMEDIATE;
        event->immediate = ntohl(completion->imm_data);
    } else {
        event->id = completion->wr_id;
    }
}

/* Returns whether it found the queue empty. */
static bool report_completions(struct verbs_fabric *fabric, struct ferry_fabric_events *output)
{
    while (ferry_events_have_room(output)) {
        struct ibv_wc completions[VERBS_BATCH];
        const int room = (int)ferry_min32(output->capacity - output->count, VERBS_BATCH);
        const int count = ibv_poll_cq(fabric->cq, room, completions);

        for (int i = 0; i < count; i++)
            report_completion(fabric, &completions[i], output);
        ferry_verbs_datagrams_report(fabric, output);
        if (count < 0)
            fabric->lost = true;
        if (count < room)
            return true;
    }
    return false;
}

/* Gives up on the queue pairs that the adapter has said nothing of. */
static void end_overdue_stopping(struct verbs_fabric *fabric)
{
    while (!ferry_list_empty(&fabric->stopping) &&
           (fabric->lost || verbs_qp_at(fabric->stopping.next)->deadline_ns <= ferry_clock_ns()))
        note_last_receive(fabric, verbs_qp_at(fabric->stopping.next));
}

/* The completion queue has just been found empty. */
static void advance_drains(struct verbs_fabric *fabric, struct ferry_fabric_events *output)
{
    while (!ferry_list_empty(&fabric->stopped) && ferry_events_have_room(output))
        ferry_events_add(output, FERRY_FABRIC_QP_DRAINED,
                         verbs_qp_at(ferry_list_pop(&fabric->stopped))->base.number);
    while (!ferry_list_empty(&fabric->flushing)) {
        struct ferry_list *link = ferry_list_pop(&fabric->flushing);

        ferry_verbs_qp_stop(verbs_qp_at(link));
        ferry_list_append(&fabric->stopped, link);
    }
}

static void set_timer(struct verbs_fabric *fabric)
{
    const uint64_t deadline_ns =
        ferry_list_empty(&fabric->stopping) ? 0 : verbs_qp_at(fabric->stopping.next)->deadline_ns;

    if (deadline_ns != fabric->timer_ns)
        ferry_verbs_timer_set(&fabric->timer, deadline_ns);
    fabric->timer_ns = deadline_ns;
}

static void report_loss(struct verbs_fabric *fabric, struct ferry_fabric_events *output)
{
    if (fabric->lost && !fabric->loss_reported && ferry_events_have_room(output)) {
        fabric->loss_reported = true;
        ferry_events_add(output, FERRY_FABRIC_DEVICE_LOST, 0);
    }
}

uint32_t ferry_verbs_poll(struct ferry_fabric *base, struct ferry_fabric_event *events,
                          uint32_t capacity)
{
    struct verbs_fabric *fabric = verbs_fabric_of(base);
    struct ferry_fabric_events output = {events, 0, capacity};
    const bool ticked = ferry_wait_set_ticked(&fabric->waits);

    /* Looking for these takes a system call. A sleeper is woken for them, and arm reads them. */
    if ((ticked || !ferry_list_empty(&fabric->stopping)) && !fabric->lost)
        read_async_events(&fabric->async_source);
    if (ticked)
        ferry_verbs_time_wait_expire(fabric);
    resume_after_lookups(fabric);
    ferry_verbs_datagrams_release(fabric);
    /* Until the user knows, it posts receives again, and their flushes would fill every poll. */
    report_loss(fabric, &output);
    report_notices(fabric, &output);
    end_overdue_stopping(fabric);
    while (report_completions(fabric, &output)) {
        advance_drains(fabric, &output);
        if (ferry_list_empty(&fabric->stopped))
            break;
    }
    set_timer(fabric);
    report_loss(fabric, &output);
    return output.count;
}

void ferry_verbs_arm(struct ferry_fabric *base)
{
    struct verbs_fabric *fabric = verbs_fabric_of(base);

    ferry_wait_set_arm(&fabric->waits);
    ferry_wait_set_dispatch(&fabric->waits);
    if (fabric->cq_armed)
        return;
    fabric->cq_armed = ibv_req_notify_cq(fabric->cq, 0) == 0;
    if (!fabric->cq_armed)
        fabric->lost = true;
}
