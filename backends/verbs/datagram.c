/* The unreliable-datagram endpoint and its routes.
 *
 * A datagram for a neighbour that is being looked up is copied and held, and reported as sent at
 * once, so that it keeps no other waiting. */
#include <stdlib.h>
#include <string.h>

#include "backends/verbs/objects.h"
#include "os/memory.h"
#include "util/bytes.h"

enum {
    QUEUE_KEY = 0x46455259, /* Keeps other programs' datagrams out. The top bit is privileged. */
    HELD_MAX = 1024,        /* For one neighbour. Any more are lost. */
};

struct verbs_route {
    struct ferry_route base;
    struct verbs_neighbour *neighbour;
    uint32_t qp_number;
};

struct held_datagram {
    struct ferry_list link;
    struct verbs_neighbour *neighbour;
    uint32_t qp_number;
    uint32_t length;
    uint8_t bytes[];
};

static bool queue_create(struct verbs_datagram_queue *queue, uint32_t depth)
{
    const uint32_t size = ferry_power_of_two(depth);

    queue->entries = calloc(size, sizeof(queue->entries[0]));
    queue->mask = size - 1;
    queue->head = 0;
    queue->tail = 0;
    return queue->entries != NULL;
}

static struct verbs_datagram *entry_at(const struct verbs_datagram_queue *queue, uint32_t number)
{
    return &queue->entries[number & queue->mask];
}

static int change_state(struct verbs_fabric *fabric, enum ibv_qp_state state, int fields)
{
    struct ibv_qp_attr attributes = {
        .qp_state = state,
        .cur_qp_state = IBV_QPS_SQE, /* The only state that is ever named. */
        .pkey_index = fabric->port.pkey_index,
        .port_num = fabric->port.number,
        .qkey = QUEUE_KEY,
    };

    return verbs_error(ibv_modify_qp(fabric->datagram_qp, &attributes, IBV_QP_STATE | fields));
}

int ferry_verbs_datagrams_start(struct verbs_fabric *fabric, uint32_t depth)
{
    struct ibv_qp_init_attr attributes = {
        .send_cq = fabric->cq,
        .recv_cq = fabric->cq,
        .cap = {depth + VERBS_OWN_SENDS, depth, 1, 1, fabric->base.limits.inline_size},
        .qp_type = IBV_QPT_UD,
        .sq_sig_all = 1,
    };
    int result;

    fabric->datagram_depth = depth;
    fabric->datagrams_completed = 0;
    fabric->released_buffer = ferry_system_allocator.allocate(
        &ferry_system_allocator, FERRY_DATAGRAM_SIZE_MAX, FERRY_ALLOCATE_BUFFERS);
    if (!fabric->released_buffer || !queue_create(&fabric->datagram_sends, depth) ||
        !queue_create(&fabric->datagram_receives, depth))
        return -ENOMEM;
    fabric->released_mr =
        verbs_pin(fabric, fabric->pd, fabric->released_buffer, FERRY_DATAGRAM_SIZE_MAX, 0);
    if (fabric->released_mr)
        fabric->datagram_qp = ibv_create_qp(fabric->pd, &attributes);
    if (!fabric->datagram_qp)
        return verbs_pin_error("its datagram queues");
    result = change_state(fabric, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    if (result == 0)
        result = change_state(fabric, IBV_QPS_RTR, 0);
    return result == 0 ? change_state(fabric, IBV_QPS_RTS, IBV_QP_SQ_PSN) : result;
}

static void drop_first(struct verbs_fabric *fabric, struct ferry_list *list)
{
    struct held_datagram *held = FERRY_CONTAINER(ferry_list_pop(list), struct held_datagram, link);

    held->neighbour->datagram_count--;
    ferry_verbs_neighbour_put(fabric, held->neighbour);
    free(held);
}

void ferry_verbs_datagrams_stop(struct verbs_fabric *fabric)
{
    if (fabric->datagram_qp)
        ibv_destroy_qp(fabric->datagram_qp);
    while (!ferry_list_empty(&fabric->released))
        drop_first(fabric, &fabric->released);
    if (fabric->released_mr)
        ibv_dereg_mr(fabric->released_mr);
    if (fabric->released_buffer)
        ferry_system_allocator.release(&ferry_system_allocator, fabric->released_buffer,
                                       FERRY_DATAGRAM_SIZE_MAX, FERRY_ALLOCATE_BUFFERS);
    free(fabric->datagram_sends.entries);
    free(fabric->datagram_receives.entries);
    fabric->datagram_qp = NULL;
    fabric->sending_released = false;
    fabric->released_mr = NULL;
    fabric->released_buffer = NULL;
    fabric->datagram_sends.entries = NULL;
    fabric->datagram_receives.entries = NULL;
}

static int post_send(const struct verbs_fabric *fabric, uint64_t kind, struct ibv_ah *handle,
                     uint32_t qp_number, struct ibv_sge piece, bool copied)
{
    struct ibv_send_wr request = {
        .wr_id = kind,
        .sg_list = &piece,
        .num_sge = piece.length != 0,
        .opcode = IBV_WR_SEND,
        .send_flags = copied ? IBV_SEND_INLINE : 0,
        .wr = {.ud = {handle, qp_number, QUEUE_KEY}},
    };
    struct ibv_send_wr *refused;

    return verbs_post_error(ibv_post_send(fabric->datagram_qp, &request, &refused));
}

/* One at a time: the completion of each sends the next. */
void ferry_verbs_datagrams_release(struct verbs_fabric *fabric)
{
    while (!fabric->sending_released && !ferry_list_empty(&fabric->released)) {
        const struct held_datagram *held =
            FERRY_CONTAINER(fabric->released.next, struct held_datagram, link);
        const struct ibv_sge piece = {(uintptr_t)fabric->released_buffer, held->length,
                                      fabric->released_mr->lkey};
        int result;

        memcpy(fabric->released_buffer, held->bytes, held->length);
        result = post_send(fabric, VERBS_HELD_DATAGRAM_ID, held->neighbour->handle, held->qp_number,
                           piece, false);
        fabric->sending_released = result == 0;
        /* An adapter that has room again raises no event. */
        if (result == -EAGAIN) {
            ferry_wait_set_raise(&fabric->waits);
            return;
        }
        if (result < 0)
            drop_first(fabric, &fabric->released);
    }
}

void ferry_verbs_datagrams_resume(struct verbs_fabric *fabric, struct verbs_neighbour *neighbour)
{
    if (neighbour->handle)
        ferry_list_splice(&fabric->released, &neighbour->datagrams);
    while (!ferry_list_empty(&neighbour->datagrams))
        drop_first(fabric, &neighbour->datagrams);
    ferry_verbs_datagrams_release(fabric);
}

/* A failed send halts the send queue until it is told to go on. Drivers that keep their own record
 * of the state have not seen it change, and must be told; others refuse to be. */
static void restart_sends(struct verbs_fabric *fabric)
{
    if (change_state(fabric, IBV_QPS_RTS, IBV_QP_CUR_STATE) < 0 &&
        change_state(fabric, IBV_QPS_RTS, 0) < 0)
        fabric->lost = true;
}

static void note_received(struct verbs_fabric *fabric, const struct ibv_wc *completion,
                          enum ferry_fabric_status status, struct ferry_fabric_events *output)
{
    struct verbs_datagram_queue *queue = &fabric->datagram_receives;
    struct ferry_fabric_event *event = ferry_events_add(output, FERRY_FABRIC_DATAGRAM_RECEIVED, 0);

    event->id = entry_at(queue, queue->tail++)->id;
    event->status = status;
    if (status == FERRY_FABRIC_OK && completion->byte_len > VERBS_ROUTE_HEADER_SIZE)
        event->length = completion->byte_len - VERBS_ROUTE_HEADER_SIZE;
    if (status == FERRY_FABRIC_FLUSHED)
        fabric->lost = true;
}

/* Leaves `datagrams_completed` at the oldest send that the adapter has. */
static void pass_sends_that_are_over(struct verbs_fabric *fabric)
{
    while (fabric->datagrams_completed != fabric->datagram_sends.head &&
           entry_at(&fabric->datagram_sends, fabric->datagrams_completed)->over)
        fabric->datagrams_completed++;
}

void ferry_verbs_datagram_done(struct verbs_fabric *fabric, const struct ibv_wc *completion,
                               enum ferry_fabric_status status, struct ferry_fabric_events *output)
{
    if (completion->wr_id == VERBS_DATAGRAM_RECEIVE_ID) {
        note_received(fabric, completion, status, output);
        return;
    }
    if (status != FERRY_FABRIC_OK && status != FERRY_FABRIC_FLUSHED)
        restart_sends(fabric);
    if (completion->wr_id == VERBS_HELD_DATAGRAM_ID) {
        fabric->sending_released = false;
        drop_first(fabric, &fabric->released);
        ferry_verbs_datagrams_release(fabric);
    } else {
        struct verbs_datagram *send =
            entry_at(&fabric->datagram_sends, fabric->datagrams_completed);

        send->over = true;
        send->status = status;
        pass_sends_that_are_over(fabric);
    }
}

void ferry_verbs_datagrams_report(struct verbs_fabric *fabric, struct ferry_fabric_events *output)
{
    struct verbs_datagram_queue *queue = &fabric->datagram_sends;

    while (queue->tail != fabric->datagrams_completed && ferry_events_have_room(output)) {
        const struct verbs_datagram *send = entry_at(queue, queue->tail++);
        struct ferry_fabric_event *event = ferry_events_add(output, FERRY_FABRIC_DATAGRAM_SENT, 0);

        event->id = send->id;
        event->status = send->status;
    }
}

int ferry_verbs_route_create(struct ferry_fabric *base, const struct ferry_fabric_address *address,
                             struct ferry_route **created)
{
    struct verbs_fabric *fabric = verbs_fabric_of(base);
    struct ferry_verbs_peer peer;
    struct verbs_route *route;
    int result =
        ferry_verbs_address_read(&fabric->port, address->bytes, sizeof(address->bytes), &peer);

    if (result < 0)
        return result;
    route = calloc(1, sizeof(*route));
    if (!route)
        return -ENOMEM;
    result = ferry_verbs_neighbour_get(fabric, &peer.path, &route->neighbour);
    if (result < 0) {
        free(route);
        return result;
    }
    route->base.address = *address;
    route->qp_number = peer.qp_number;
    *created = &route->base;
    return 0;
}

void ferry_verbs_route_destroy(struct ferry_fabric *base, struct ferry_route *route_base)
{
    struct verbs_route *route = FERRY_CONTAINER(route_base, struct verbs_route, base);

    ferry_verbs_neighbour_put(verbs_fabric_of(base), route->neighbour);
    free(route);
}

/* One that cannot be held is lost, as any datagram may be. */
static void hold(struct verbs_fabric *fabric, const struct verbs_route *route, const uint8_t *bytes,
                 uint32_t length)
{
    struct verbs_neighbour *neighbour = route->neighbour;
    struct held_datagram *held;

    if (!ferry_verbs_neighbour_look_up(fabric, neighbour) || neighbour->datagram_count == HELD_MAX)
        return;
    held = calloc(1, sizeof(*held) + length);
    if (!held)
        return;
    held->neighbour = neighbour;
    held->qp_number = route->qp_number;
    held->length = length;
    if (length > 0)
        memcpy(held->bytes, bytes, length);
    neighbour->references++;
    neighbour->datagram_count++;
    ferry_list_append(&neighbour->datagrams, &held->link);
}

int ferry_verbs_datagram_send(struct ferry_fabric *base, const struct ferry_route *route_base,
                              uint64_t id, const uint8_t *bytes, uint32_t length,
                              const struct ferry_memory *memory)
{
    struct verbs_fabric *fabric = verbs_fabric_of(base);
    const struct verbs_route *route = FERRY_CONTAINER(route_base, const struct verbs_route, base);
    const struct verbs_neighbour *neighbour = route->neighbour;
    struct verbs_datagram_queue *queue = &fabric->datagram_sends;
    const struct ibv_sge piece = {(uintptr_t)bytes, length, memory ? verbs_local_key(memory) : 0};
    /* It may tell the peer to use a queue pair that is not ready yet. */
    const bool held = !neighbour->handle || !ferry_list_empty(&neighbour->queue_pairs);

    if (length > (memory ? base->limits.datagram_size : base->limits.inline_size))
        return -EMSGSIZE;
    if (queue->head - queue->tail == fabric->datagram_depth)
        return -EAGAIN;
    if (held) {
        hold(fabric, route, bytes, length);
        ferry_wait_set_raise(&fabric->waits);
    } else {
        const int result = post_send(fabric, VERBS_DATAGRAM_SEND_ID, neighbour->handle,
                                     route->qp_number, piece, !memory);

        if (result < 0)
            return result;
    }
    *entry_at(queue, queue->head++) = (struct verbs_datagram){id, held, FERRY_FABRIC_OK};
    pass_sends_that_are_over(fabric);
    return 0;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the adapter writes to `buffer`. */
int ferry_verbs_datagram_receive(struct ferry_fabric *base, uint64_t id, uint8_t *buffer,
                                 uint32_t length, const struct ferry_memory *memory)
{
    struct verbs_fabric *fabric = verbs_fabric_of(base);
    struct verbs_datagram_queue *queue = &fabric->datagram_receives;
    struct ibv_sge piece = {(uintptr_t)buffer, length, verbs_local_key(memory)};
    struct ibv_recv_wr request = {VERBS_DATAGRAM_RECEIVE_ID, NULL, &piece, 1};
    struct ibv_recv_wr *refused;
    int result;

    if (queue->head - queue->tail == fabric->datagram_depth)
        return -EAGAIN;
    result = ibv_post_recv(fabric->datagram_qp, &request, &refused);
    if (result != 0)
        return verbs_post_error(result);
    entry_at(queue, queue->head++)->id = id;
    return 0;
}
