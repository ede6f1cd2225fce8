/* The fabric's calls on their way down. */
#include <errno.h>
#include <stdlib.h>

#include "harness/faults/layer.h"
#include "util/bytes.h"

static struct ferry_fault_layer *layer_of(struct ferry_fabric *fabric)
{
    return FERRY_CONTAINER(fabric, struct ferry_fault_layer, fabric);
}

static struct ferry_fabric *beneath(struct ferry_fabric *fabric)
{
    return layer_of(fabric)->inner.fabric;
}

static void stop(struct ferry_fabric *fabric)
{
    struct ferry_fault_layer *layer = layer_of(fabric);
    struct ferry_fabric *inner = layer->inner.fabric;

    if (layer->timer >= 0)
        ferry_wait_set_remove(&layer->wait_set, inner->descriptor);
    inner->ops->stop(inner);
    layer->held_count = 0;
    layer->datagram_count = 0;
}

static int start(struct ferry_fabric *fabric, const struct ferry_fabric_queues *queues,
                 struct ferry_fabric_address *self)
{
    struct ferry_fault_layer *layer = layer_of(fabric);
    struct ferry_fabric *inner = layer->inner.fabric;
    struct ferry_fabric_queues larger = *queues;

    free(layer->datagrams);
    layer->datagram_depth = queues->datagram_depth;
    layer->datagrams = calloc(queues->datagram_depth, sizeof(*layer->datagrams));
    if (!layer->datagrams)
        return -ENOMEM;
    if (layer->faults.datagram_duplicate)
        layer->spare_datagrams =
            ferry_min32(ferry_min32(queues->datagram_depth,
                                    inner->limits.datagram_depth - queues->datagram_depth),
                        inner->limits.completions - queues->completions);
    larger.datagram_depth += layer->spare_datagrams;
    larger.completions += layer->spare_datagrams;
    int error = inner->ops->start(inner, &larger, self);

    fabric->descriptor = inner->descriptor;
    if (error || layer->timer < 0 || inner->descriptor < 0)
        return error;
    error = ferry_wait_set_add(&layer->wait_set, inner->descriptor, &layer->wait_source);
    if (error)
        inner->ops->stop(inner);
    fabric->descriptor = layer->wait_set.descriptor;
    return error;
}

static int domain_create(struct ferry_fabric *fabric, struct ferry_domain **domain)
{
    return beneath(fabric)->ops->domain_create(beneath(fabric), domain);
}

static void domain_destroy(struct ferry_fabric *fabric, struct ferry_domain *domain)
{
    beneath(fabric)->ops->domain_destroy(beneath(fabric), domain);
}

static int memory_register(struct ferry_fabric *fabric, struct ferry_domain *domain, uint8_t *first,
                           uint64_t length, uint32_t access, struct ferry_memory **memory)
{
    struct ferry_fault_layer *layer = layer_of(fabric);
    struct ferry_fabric *inner = layer->inner.fabric;

    if (layer_refuses_registration(layer))
        return -ENOMEM;
    const int error = inner->ops->memory_register(inner, domain, first, length, access, memory);
    struct watched_pool *pool = error ? NULL : layer_find_pool(layer, first);

    if (pool && access & FERRY_MEMORY_REMOTE_READ) {
        pool->memory = *memory;
        if (!layer->log)
            ferry_overlap_relax(pool->overlap);
    }
    return error;
}

static void memory_deregister(struct ferry_fabric *fabric, struct ferry_memory *memory)
{
    FERRY_LIST_EACH(node, &layer_of(fabric)->pools) {
        struct watched_pool *pool = FERRY_CONTAINER(node, struct watched_pool, node);

        if (pool->memory == memory)
            pool->memory = NULL;
    }
    beneath(fabric)->ops->memory_deregister(beneath(fabric), memory);
}

static int qp_create(struct ferry_fabric *fabric, struct ferry_domain *domain, uint32_t send_depth,
                     struct ferry_qp **created)
{
    struct ferry_fault_layer *layer = layer_of(fabric);
    struct ferry_fabric *inner = layer->inner.fabric;
    struct watched_qp *qp = calloc(1, sizeof(*qp) + send_depth * sizeof(qp->wrs[0]));
    const int error = qp ? inner->ops->qp_create(inner, domain, send_depth, &qp->qp) : -ENOMEM;

    if (error) {
        free(qp);
        return error;
    }
    qp->depth = send_depth;
    ferry_list_append(&layer->qps_by_number[qp->qp->number % LAYER_BUCKETS], &qp->by_number);
    *created = qp->qp;
    return 0;
}

static uint64_t hash_path(const struct ferry_qp_address *own, const struct ferry_qp_address *peer)
{
    uint64_t hash = 0;

    for (size_t i = 0; i < sizeof(own->bytes); i += sizeof(hash))
        hash = ferry_random_mix(ferry_random_mix(hash ^ ferry_load64(own->bytes + i)) +
                                ferry_load64(peer->bytes + i));
    return hash;
}

static int qp_connect(struct ferry_fabric *fabric, struct ferry_qp *device_qp,
                      const struct ferry_qp_path *path)
{
    struct ferry_fault_layer *layer = layer_of(fabric);
    struct watched_qp *qp = layer_find_qp(layer, device_qp->number);

    qp->path = hash_path(&device_qp->address, &path->peer);
    qp->peer_path = hash_path(&path->peer, &device_qp->address);
    ferry_list_remove(&qp->by_path);
    ferry_list_append(&layer->qps_by_path[qp->path % LAYER_BUCKETS], &qp->by_path);
    return beneath(fabric)->ops->qp_connect(beneath(fabric), device_qp, path);
}

static void qp_fail(struct ferry_fabric *fabric, struct ferry_qp *device_qp)
{
    struct ferry_fault_layer *layer = layer_of(fabric);
    struct watched_qp *qp = layer_find_qp(layer, device_qp->number);
    const struct ferry_fabric_event drained = {.kind = FERRY_FABRIC_QP_DRAINED,
                                               .qp_number = device_qp->number};

    layer_follow_log(layer);
    layer_forgive(layer);
    ferry_list_remove(&qp->by_path);
    qp->failed = true;
    if (!qp->broken) {
        beneath(fabric)->ops->qp_fail(beneath(fabric), device_qp);
    } else if (qp->drained) {
        layer_hold(layer, qp, &drained);
        layer_set_timer(layer);
    }
}

static void qp_destroy(struct ferry_fabric *fabric, struct ferry_qp *device_qp)
{
    struct ferry_fault_layer *layer = layer_of(fabric);
    struct watched_qp *qp = layer_find_qp(layer, device_qp->number);

    layer_end_wrs(layer, qp, qp->count, false);
    ferry_list_remove(&qp->by_number);
    ferry_list_remove(&qp->by_path);
    free(qp);
    beneath(fabric)->ops->qp_destroy(beneath(fabric), device_qp);
}

static void watch_wr(struct ferry_fault_layer *layer, struct watched_qp *qp,
                     const struct ferry_wr *wr)
{
    const bool reads = wr->opcode == FERRY_WR_READ;
    struct watched_wr *watched = &qp->wrs[(qp->first + qp->count++) % qp->depth];

    watched->id = wr->id;
    watched->signalled = wr->flags & FERRY_WR_SIGNALLED;
    watched->remote = (struct remote_read){qp->peer_path, wr->remote_key, wr->remote_address,
                                           reads ? wr->length : 0};
    watched->local =
        layer_use_begin(layer, wr->buffer, wr->length,
                        reads ? FERRY_OVERLAP_RDMA_READ : FERRY_OVERLAP_RDMA_WRITE, reads);
    if (wr->flags & FERRY_WR_INLINE) {
        layer_use_end(&watched->local, true);
        watched->local.pool = NULL;
    }
}

static int post(struct ferry_fabric *fabric, struct ferry_qp *device_qp, const struct ferry_wr *wrs,
                uint32_t count)
{
    struct ferry_fault_layer *layer = layer_of(fabric);
    struct watched_qp *qp = layer_find_qp(layer, device_qp->number);

    layer_log_abandoned(layer);
    if (qp->broken)
        return -EIO;
    if (layer_chance(layer, layer->faults.post_fail))
        count = ferry_random_below(&layer->random, count);
    count = ferry_min32(count, qp->depth - qp->count);
    const int taken =
        count ? beneath(fabric)->ops->post(beneath(fabric), device_qp, wrs, count) : 0;

    for (int i = 0; i < taken; i++)
        watch_wr(layer, qp, &wrs[i]);
    return taken;
}

static int post_receives(struct ferry_fabric *fabric, uint32_t count)
{
    struct ferry_fault_layer *layer = layer_of(fabric);

    if (layer_chance(layer, layer->faults.post_fail))
        count = ferry_random_below(&layer->random, count);
    return count ? beneath(fabric)->ops->post_receives(beneath(fabric), count) : 0;
}

static int route_create(struct ferry_fabric *fabric, const struct ferry_fabric_address *address,
                        struct ferry_route **route)
{
    return beneath(fabric)->ops->route_create(beneath(fabric), address, route);
}

static void route_destroy(struct ferry_fabric *fabric, struct ferry_route *route)
{
    beneath(fabric)->ops->route_destroy(beneath(fabric), route);
}

static int datagram_send(struct ferry_fabric *fabric, const struct ferry_route *route, uint64_t id,
                         const uint8_t *bytes, uint32_t length, const struct ferry_memory *memory)
{
    struct ferry_fault_layer *layer = layer_of(fabric);
    struct ferry_fabric *inner = layer->inner.fabric;
    struct sent_datagram sent = {.id = id, .status = FERRY_FABRIC_OK};

    if (layer->datagram_count == layer->datagram_depth ||
        layer_chance(layer, layer->faults.post_fail))
        return -EAGAIN;
    if (!layer_chance(layer, layer->faults.datagram_loss)) {
        const int error = inner->ops->datagram_send(inner, route, id, bytes, length, memory);

        if (error)
            return error;
        sent.doubled = layer->spare_datagrams &&
                       layer_chance(layer, layer->faults.datagram_duplicate) &&
                       inner->ops->datagram_send(inner, route, id, bytes, length, memory) == 0;
        sent.copies = 1U + sent.doubled;
        layer->spare_datagrams -= sent.doubled;
    }
    layer->datagrams[(layer->datagram_first + layer->datagram_count++) % layer->datagram_depth] =
        sent;
    if (!sent.copies) {
        layer_report_datagrams(layer);
        layer_set_timer(layer);
    }
    return 0;
}

static int datagram_receive(struct ferry_fabric *fabric, uint64_t id, uint8_t *buffer,
                            uint32_t length, const struct ferry_memory *memory)
{
    return beneath(fabric)->ops->datagram_receive(beneath(fabric), id, buffer, length, memory);
}

static void arm(struct ferry_fabric *fabric)
{
    beneath(fabric)->ops->arm(beneath(fabric));
}

static void leave_open(struct ferry_fabric *fabric)
{
    (void)fabric;
}

const struct ferry_fabric_ops layer_fabric_ops = {
    .start = start,
    .stop = stop,
    .domain_create = domain_create,
    .domain_destroy = domain_destroy,
    .memory_register = memory_register,
    .memory_deregister = memory_deregister,
    .qp_create = qp_create,
    .qp_connect = qp_connect,
    .qp_fail = qp_fail,
    .qp_destroy = qp_destroy,
    .post = post,
    .post_receives = post_receives,
    .route_create = route_create,
    .route_destroy = route_destroy,
    .datagram_send = datagram_send,
    .datagram_receive = datagram_receive,
    .poll = layer_poll,
    .arm = arm,
    .close = leave_open,
};

bool ferry_fault_layer_can_break(const struct ferry_fault_layer *layer, uint32_t qp_number)
{
    const struct watched_qp *qp = layer_find_qp(layer, qp_number);

    return qp && qp->connected && !qp->failed && !qp->broken;
}

void ferry_fault_layer_break(struct ferry_fault_layer *layer, uint32_t qp_number)
{
    const struct ferry_fabric_event event = {
        .kind = FERRY_FABRIC_QP_BROKEN, .status = FERRY_FABRIC_FAILED, .qp_number = qp_number};

    if (!ferry_fault_layer_can_break(layer, qp_number))
        return;
    struct watched_qp *qp = layer_find_qp(layer, qp_number);

    qp->broken = true;
    layer->inner.fabric->ops->qp_fail(layer->inner.fabric, qp->qp);
    layer_hold(layer, qp, &event);
    layer_set_timer(layer);
}
