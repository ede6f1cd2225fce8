/* The fabric's events on their way up: held back in an order that the fabric could have had, and
 * shown to the checker when the core sees them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/timerfd.h>

#include "harness/faults/layer.h"
#include "os/clock.h"
#include "os/memory.h"
#include "util/bytes.h"

enum {
    DELAY_LEAST_NS = 16000,
    DELAY_DOUBLINGS = 7,
    BATCH = 32
};

void *layer_needs(void *memory)
{
    if (!memory) {
        (void)fputs("ferry: the fault layer ran out of memory\n", stderr);
        abort();
    }
    return memory;
}

uint64_t layer_delay(struct ferry_fault_layer *layer)
{
    if (!layer_chance(layer, layer->faults.delay))
        return 0;
    const uint64_t least = (uint64_t)DELAY_LEAST_NS
                           << ferry_random_below(&layer->random, DELAY_DOUBLINGS);

    return ferry_clock_ns() + ferry_random_between(&layer->random, least, 2 * least);
}

struct watched_qp *layer_find_qp(const struct ferry_fault_layer *layer, uint32_t number)
{
    FERRY_LIST_EACH(node, &layer->qps_by_number[number % LAYER_BUCKETS]) {
        struct watched_qp *qp = FERRY_CONTAINER(node, struct watched_qp, by_number);

        if (qp->qp->number == number)
            return qp;
    }
    return NULL;
}

static struct watched_qp *qp_of(const struct ferry_fault_layer *layer,
                                const struct ferry_fabric_event *event)
{
    if (event->kind == FERRY_FABRIC_DATAGRAM_SENT ||
        event->kind == FERRY_FABRIC_DATAGRAM_RECEIVED || event->kind == FERRY_FABRIC_DEVICE_LOST)
        return NULL;
    return layer_find_qp(layer, event->qp_number);
}

void layer_hold(struct ferry_fault_layer *layer, struct watched_qp *qp,
                const struct ferry_fabric_event *event)
{
    uint64_t due_ns = qp || event->kind == FERRY_FABRIC_DATAGRAM_RECEIVED ? layer_delay(layer) : 0;

    if (qp) {
        due_ns = ferry_max64(due_ns, qp->due_ns);
        qp->due_ns = due_ns;
    }
    layer->held = layer_needs(ferry_array_grow(layer->held, sizeof(*layer->held), layer->held_count,
                                               &layer->held_capacity));
    layer->held[layer->held_count++] = (struct held_event){*event, due_ns};
}

void layer_report_datagrams(struct ferry_fault_layer *layer)
{
    while (layer->datagram_count && !layer->datagrams[layer->datagram_first].copies) {
        const struct sent_datagram *sent = &layer->datagrams[layer->datagram_first];
        const struct ferry_fabric_event event = {
            .id = sent->id, .kind = FERRY_FABRIC_DATAGRAM_SENT, .status = sent->status};

        layer_hold(layer, NULL, &event);
        layer->spare_datagrams += sent->doubled;
        layer->datagram_first = (layer->datagram_first + 1) % layer->datagram_depth;
        layer->datagram_count--;
    }
}

static void take_in(struct ferry_fault_layer *layer, const struct ferry_fabric_event *event)
{
    struct watched_qp *qp = qp_of(layer, event);

    if (event->kind == FERRY_FABRIC_DATAGRAM_SENT && layer->datagram_count) {
        struct sent_datagram *sent = &layer->datagrams[layer->datagram_first];

        sent->copies--;
        sent->status = event->status;
        layer_report_datagrams(layer);
    } else if (qp && event->kind == FERRY_FABRIC_QP_DRAINED && !qp->failed) {
        qp->drained = true;
    } else {
        layer_hold(layer, qp, event);
    }
}

void layer_end_wrs(struct ferry_fault_layer *layer, struct watched_qp *qp, uint32_t count,
                   bool completed)
{
    for (; count; count--) {
        const struct watched_wr *wr = &qp->wrs[qp->first];

        layer_use_end(&wr->local, completed);
        if (completed && wr->remote.length)
            layer_log_read(layer, &wr->remote);
        qp->first = (qp->first + 1) % qp->depth;
        qp->count--;
    }
}

/* A completion ends its own work request and all before it. */
static void end_work(struct ferry_fault_layer *layer, struct watched_qp *qp,
                     const struct ferry_fabric_event *event)
{
    const bool succeeded = event->status == FERRY_FABRIC_OK;

    for (uint32_t i = 0; i < qp->count; i++) {
        const struct watched_wr *wr = &qp->wrs[(qp->first + i) % qp->depth];

        if (wr->id == event->id && (wr->signalled || !succeeded)) {
            layer_end_wrs(layer, qp, i + 1, succeeded);
            return;
        }
    }
}

static void hand_up(struct ferry_fault_layer *layer, const struct ferry_fabric_event *event)
{
    struct watched_qp *qp = qp_of(layer, event);

    if (!qp)
        return;
    if (event->kind == FERRY_FABRIC_WORK_DONE)
        end_work(layer, qp, event);
    else if (event->kind == FERRY_FABRIC_QP_DRAINED)
        layer_end_wrs(layer, qp, qp->count, false);
    else if (event->kind != FERRY_FABRIC_IMMEDIATE)
        qp->connected = event->kind == FERRY_FABRIC_QP_CONNECTED;
}

void layer_set_timer(struct ferry_fault_layer *layer)
{
    struct itimerspec timer = {{0, 0}, {0, 0}};
    uint64_t due_ns = UINT64_MAX;

    for (uint32_t i = 0; i < layer->held_count; i++)
        due_ns = ferry_min64(due_ns, layer->held[i].due_ns);
    if (due_ns == layer->timer_ns || layer->timer < 0)
        return;
    layer->timer_ns = due_ns;
    if (due_ns != UINT64_MAX) {
        timer.it_value.tv_sec = (time_t)((due_ns + 1) / FERRY_SECOND);
        timer.it_value.tv_nsec = (long)((due_ns + 1) % FERRY_SECOND);
    }
    timerfd_settime(layer->timer, TFD_TIMER_ABSTIME, &timer, NULL);
}

uint32_t layer_poll(struct ferry_fabric *fabric, struct ferry_fabric_event *events,
                    uint32_t capacity)
{
    struct ferry_fault_layer *layer = FERRY_CONTAINER(fabric, struct ferry_fault_layer, fabric);
    struct ferry_fabric *inner = layer->inner.fabric;
    struct ferry_fabric_event batch[BATCH];
    uint32_t count = 0;
    uint32_t kept = 0;

    do {
        count = inner->ops->poll(inner, batch, BATCH);
        for (uint32_t i = 0; i < count; i++)
            take_in(layer, &batch[i]);
    } while (count == BATCH);

    const uint64_t now_ns = layer->faults.delay && layer->held_count ? ferry_clock_ns() : 0;

    count = 0;
    for (uint32_t i = 0; i < layer->held_count; i++) {
        const struct held_event *held = &layer->held[i];

        if (count == capacity || held->due_ns > now_ns) {
            layer->held[kept++] = *held;
        } else {
            hand_up(layer, &held->event);
            events[count++] = held->event;
        }
    }
    layer->held_count = kept;
    layer_follow_log(layer);
    layer_set_timer(layer);
    return count;
}
