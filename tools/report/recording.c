#include "tools/report/recording.h"

#include <stdlib.h>

#include "util/list.h"

enum {
    WORK_STEPS = 2048,
    SIGNAL_STEPS = 256,
};

/* One look at a proxy's core. */
struct look {
    struct ferry_visitor visitor;
    struct ferry_recording *recording;
    const struct ferry_sim_event *event;
    struct ferry_pool_log **logs;
    struct ferry_pool_log *current;
};

static void keep(struct ferry_steps *steps, const struct ferry_recorded_step *step)
{
    if (steps->capacity)
        steps->items[steps->count++ % steps->capacity] = *step;
}

const struct ferry_recorded_step *ferry_steps_at(const struct ferry_steps *steps, uint32_t age)
{
    return age < ferry_steps_kept(steps) ? &steps->items[(steps->count - 1 - age) % steps->capacity]
                                         : NULL;
}

const char *ferry_transfer_words(const struct ferry_sim_transfer *transfer)
{
    static const char *const words[] = {
        [FERRY_SIM_FETCH] = "fetch",       [FERRY_SIM_DELIVER] = "deliver",
        [FERRY_SIM_WRITE] = "RDMA write",  [FERRY_SIM_READ] = "RDMA read",
        [FERRY_SIM_DATAGRAM] = "datagram", [FERRY_SIM_MESSAGE] = "bus message",
    };

    if (transfer->kind == FERRY_SIM_WRITE && !transfer->length)
        return transfer->immediate ? "tail or grant" : "keepalive";
    if (transfer->kind == FERRY_SIM_WRITE && transfer->immediate && !transfer->from.pooled)
        return "ring entries";
    return words[transfer->kind];
}

static void on_transfer(struct ferry_sim_observer *observer,
                        const struct ferry_sim_transfer *transfer)
{
    struct ferry_recording *recording = FERRY_CONTAINER(observer, struct ferry_recording, observer);
    const struct ferry_recorded_step step = {
        .kind = FERRY_STEP_TRANSFER, .number = recording->step_count++, .transfer = *transfer};

    keep(&recording->all, &step);
    if (transfer->kind == FERRY_SIM_DATAGRAM || !transfer->length)
        keep(&recording->signals, &step);
    else if (transfer->kind != FERRY_SIM_MESSAGE)
        keep(&recording->work, &step);
}

static struct ferry_recorded_step step_of(struct ferry_recording *recording,
                                          enum ferry_step_kind kind,
                                          const struct ferry_sim_event *event)
{
    struct ferry_recorded_step step = {
        .kind = kind,
        .number = recording->step_count++,
        .transfer = {.from = {.actor = event->actor},
                     .to = {.actor = event->actor},
                     .posted_ns = event->time_ns,
                     .ended_ns = event->time_ns,
                     .operation = event->operation},
    };

    ferry_string_copy(step.text, sizeof(step.text), event->text);
    return step;
}

static void see_pool(struct ferry_visitor *visitor, const struct ferry_pool_view *pool)
{
    struct look *look = FERRY_CONTAINER(visitor, struct look, visitor);
    struct ferry_pool_log **link = look->logs;

    while (*link && ((*link)->view.job != pool->job || (*link)->view.inbound != pool->inbound))
        link = &(*link)->next;
    if (!*link && pool->slices) {
        *link = calloc(1, sizeof(**link));
        look->recording->failed |= !*link;
        if (*link)
            ferry_pool_log_begin(*link, look->event->time_ns);
    }
    look->current = *link;
    if (look->current) {
        look->current->host = look->event->actor.number;
        look->current->view = *pool;
    }
}

static void see_slice(struct ferry_visitor *visitor, const struct ferry_slice_view *slice)
{
    struct look *look = FERRY_CONTAINER(visitor, struct look, visitor);

    if (look->current && !ferry_pool_log_slice(look->current, slice))
        look->recording->failed = true;
}

static void see_channel(struct ferry_visitor *visitor, const struct ferry_channel_view *channel)
{
    const struct look *look = FERRY_CONTAINER(visitor, struct look, visitor);

    for (struct ferry_pool_log *log = *look->logs; log; log = log->next)
        ferry_pool_log_channel(log, channel, look->event->namer);
}

static void look_at_pools(struct ferry_recording *recording, const struct ferry_sim_event *event)
{
    struct look look = {
        .visitor = {.pool = see_pool, .slice = see_slice, .channel = see_channel},
        .recording = recording,
        .event = event,
        .logs = &recording->pools[event->actor.number],
    };

    for (struct ferry_pool_log *log = *look.logs; log; log = log->next) {
        ferry_pool_log_begin(log, event->time_ns);
        log->view.memory = NULL;
    }
    if (event->core)
        ferry_core_visit(event->core, &look.visitor);
    for (struct ferry_pool_log *log = *look.logs; log; log = log->next) {
        const struct ferry_pool_change *change = ferry_pool_log_end(log);

        if (recording->clash_pool && log->view.memory == recording->clash_pool)
            ferry_pool_log_clash(log, &recording->clash);
        if (!change)
            continue;
        struct ferry_recorded_step step = step_of(recording, FERRY_STEP_POOL, event);
        step.job = log->view.job;
        step.transfer.from.inbound = log->view.inbound;
        step.transfer.length = (uint32_t)change->used;
        keep(&recording->all, &step);
    }
}

static void on_event(struct ferry_sim_observer *observer, const struct ferry_sim_event *event)
{
    static const enum ferry_step_kind kinds[] = {
        [FERRY_SIM_POSTED] = FERRY_STEP_POSTED,
        [FERRY_SIM_COMPLETED] = FERRY_STEP_COMPLETED,
        [FERRY_SIM_FAULT] = FERRY_STEP_FAULT,
        [FERRY_SIM_FINDING] = FERRY_STEP_FINDING,
    };
    struct ferry_recording *recording = FERRY_CONTAINER(observer, struct ferry_recording, observer);

    if (event->kind != FERRY_SIM_RAN) {
        const struct ferry_recorded_step step = step_of(recording, kinds[event->kind], event);
        keep(&recording->all, &step);
        keep(&recording->work, &step);
    }
    if (event->kind == FERRY_SIM_FINDING)
        recording->blamed = event->actor;
    if (event->actor.proxy && (event->kind == FERRY_SIM_RAN || event->kind == FERRY_SIM_FINDING))
        look_at_pools(recording, event);
}

static void on_clash(struct ferry_sim_observer *observer, const uint8_t *pool,
                     const struct ferry_overlap_clash *clash)
{
    struct ferry_recording *recording = FERRY_CONTAINER(observer, struct ferry_recording, observer);

    recording->clash_pool = pool;
    recording->clash = *clash;
}

static bool make_room(struct ferry_steps *steps, uint32_t capacity)
{
    steps->items = calloc(capacity, sizeof(*steps->items));
    steps->capacity = capacity;
    return steps->items != NULL;
}

struct ferry_recording *ferry_recording_open(bool for_trace)
{
    struct ferry_recording *recording = calloc(1, sizeof(*recording));

    if (!recording)
        return NULL;
    recording->observer =
        (struct ferry_sim_observer){.transfer = on_transfer, .event = on_event, .clash = on_clash};
    if (make_room(&recording->work, WORK_STEPS) && make_room(&recording->signals, SIGNAL_STEPS) &&
        (!for_trace || make_room(&recording->all, FERRY_TRACE_STEPS)))
        return recording;
    ferry_recording_close(recording);
    return NULL;
}

void ferry_recording_close(struct ferry_recording *recording)
{
    if (!recording)
        return;
    for (uint32_t host = 0; host < FERRY_HOSTS_MAX; host++) {
        while (recording->pools[host]) {
            struct ferry_pool_log *log = recording->pools[host];
            recording->pools[host] = log->next;
            free(log->slices);
            free(log);
        }
    }
    free(recording->all.items);
    free(recording->work.items);
    free(recording->signals.items);
    free(recording);
}
