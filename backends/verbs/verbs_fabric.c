/* The device, its queues, and memory. */
#include "backends/verbs/verbs_fabric.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "backends/verbs/objects.h"
#include "core/bytes.h"
#include "os/locked_memory.h"

enum {
    /* Adapters refuse their own stated maximum once requests carry inline data. */
    QUEUE_DEPTH_MAX = 8192,
    INLINE_SIZE_MAX = 1024,
    TRANSFER_SIZE_MAX = 1 << 30,
};

int ferry_verbs_pin_error(const char *what)
{
    /* A limit of zero gives EPERM, and a queue that cannot be mapped EAGAIN. */
    if (errno != ENOMEM && errno != EPERM && errno != EAGAIN)
        return verbs_error(-1);
    ferry_locked_memory_warn(what);
    return -ENOMEM;
}

static void destroy_queues(struct verbs_fabric *fabric)
{
    ferry_verbs_datagrams_stop(fabric);
    if (fabric->srq)
        ibv_destroy_srq(fabric->srq);
    if (fabric->cq)
        ibv_destroy_cq(fabric->cq);
    if (fabric->channel)
        ibv_destroy_comp_channel(fabric->channel);
    fabric->srq = NULL;
    fabric->cq = NULL;
    fabric->channel = NULL;
}

static int create_queues(struct verbs_fabric *fabric, const struct ferry_fabric_queues *queues)
{
    struct ibv_srq_init_attr shared = {.attr = {.max_wr = queues->receives, .max_sge = 1}};

    fabric->channel = ibv_create_comp_channel(fabric->port.context);
    if (!fabric->channel)
        return verbs_error(-1);
    fabric->cq =
        ibv_create_cq(fabric->port.context, (int)queues->completions, NULL, fabric->channel, 0);
    if (!fabric->cq)
        return ferry_verbs_pin_error("its completion queue");
    fabric->srq = ibv_create_srq(fabric->pd, &shared);
    if (!fabric->srq)
        return ferry_verbs_pin_error("its shared receive queue");
    return ferry_verbs_datagrams_start(fabric, queues->datagram_depth);
}

static int start(struct ferry_fabric *base, const struct ferry_fabric_queues *queues,
                 struct ferry_fabric_address *self)
{
    struct verbs_fabric *fabric = verbs_fabric_of(base);
    int result;

    if (queues->completions > base->limits.completions ||
        queues->receives > base->limits.receives ||
        queues->datagram_depth > base->limits.datagram_depth)
        return -EINVAL;
    result = create_queues(fabric, queues);
    if (result == 0)
        result = ferry_verbs_events_start(fabric);
    if (result < 0) {
        destroy_queues(fabric);
        return result;
    }
    base->descriptor = fabric->waits.descriptor;
    ferry_verbs_address_write(&fabric->port, fabric->datagram_qp->qp_num, 0, self->bytes,
                              sizeof(self->bytes));
    return 0;
}

static void stop(struct ferry_fabric *base)
{
    struct verbs_fabric *fabric = verbs_fabric_of(base);

    ferry_wait_set_close(&fabric->waits);
    destroy_queues(fabric);
    base->descriptor = -1;
}

static int domain_create(struct ferry_fabric *base, struct ferry_domain **created)
{
    struct verbs_fabric *fabric = verbs_fabric_of(base);
    struct verbs_domain *domain = calloc(1, sizeof(*domain));

    if (!domain)
        return -ENOMEM;
    domain->pd = ibv_alloc_pd(fabric->port.context);
    if (!domain->pd) {
        free(domain);
        return -ENOMEM;
    }
    domain->base.number = ++fabric->domains_made;
    *created = &domain->base;
    return 0;
}

static void domain_destroy(struct ferry_fabric *base, struct ferry_domain *domain)
{
    (void)base;
    ibv_dealloc_pd(verbs_pd_of(domain));
    free(FERRY_CONTAINER(domain, struct verbs_domain, base));
}

static int memory_register(struct ferry_fabric *base, struct ferry_domain *domain, uint8_t *first,
                           uint64_t length, uint32_t access, struct ferry_memory **registered)
{
    struct ibv_pd *pd = domain ? verbs_pd_of(domain) : verbs_fabric_of(base)->pd;
    struct verbs_memory *memory = calloc(1, sizeof(*memory));
    const int rights = (access & FERRY_MEMORY_LOCAL_WRITE ? IBV_ACCESS_LOCAL_WRITE : 0) |
                       (access & FERRY_MEMORY_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0) |
                       (access & FERRY_MEMORY_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0);

    if (!memory)
        return -ENOMEM;
    /* The parentheses avoid a macro that would need a recent library. */
    memory->mr = (ibv_reg_mr)(pd, first, length, rights);
    if (!memory->mr) {
        const int result = ferry_verbs_pin_error("a region");

        free(memory);
        return result;
    }
    memory->local_key = memory->mr->lkey;
    memory->base.remote_key = memory->mr->rkey;
    memory->base.remote_base = (uintptr_t)first;
    *registered = &memory->base;
    return 0;
}

static void memory_deregister(struct ferry_fabric *base, struct ferry_memory *memory_base)
{
    struct verbs_memory *memory = FERRY_CONTAINER(memory_base, struct verbs_memory, base);

    (void)base;
    ibv_dereg_mr(memory->mr);
    free(memory);
}

static void close_fabric(struct ferry_fabric *base)
{
    struct verbs_fabric *fabric = verbs_fabric_of(base);

    if (fabric->pd)
        ibv_dealloc_pd(fabric->pd);
    ibv_close_device(fabric->port.context);
    free(fabric);
}

static const struct ferry_fabric_ops verbs_ops = {
    .start = start,
    .stop = stop,
    .domain_create = domain_create,
    .domain_destroy = domain_destroy,
    .memory_register = memory_register,
    .memory_deregister = memory_deregister,
    .qp_create = ferry_verbs_qp_create,
    .qp_connect = ferry_verbs_qp_connect,
    .qp_fail = ferry_verbs_qp_fail,
    .qp_destroy = ferry_verbs_qp_destroy,
    .post = ferry_verbs_post,
    .post_receives = ferry_verbs_post_receives,
    .route_create = ferry_verbs_route_create,
    .route_destroy = ferry_verbs_route_destroy,
    .datagram_send = ferry_verbs_datagram_send,
    .datagram_receive = ferry_verbs_datagram_receive,
    .poll = ferry_verbs_poll,
    .arm = ferry_verbs_arm,
    .close = close_fabric,
};

static struct ferry_fabric_limits limits_of(const struct ferry_verbs_port *port,
                                            uint32_t inline_size)
{
    const struct ibv_device_attr *device = &port->device;
    const uint32_t depth = ferry_min32((uint32_t)device->max_qp_wr, QUEUE_DEPTH_MAX);
    const uint32_t reads =
        ferry_min32((uint32_t)device->max_qp_rd_atom, (uint32_t)device->max_qp_init_rd_atom);
    const uint32_t mtu = UINT32_C(128) << port->attributes.active_mtu;
    const struct ferry_fabric_limits limits = {
        .send_depth = depth,
        .inline_size = ferry_min32(inline_size, mtu),
        .reads = ferry_min32(reads, UINT8_MAX),
        .receives = (uint32_t)device->max_srq_wr,
        .completions = (uint32_t)device->max_cqe,
        .transfer_size = ferry_min32(port->attributes.max_msg_sz, TRANSFER_SIZE_MAX),
        .mtu = mtu,
        .datagram_size = ferry_min32(mtu, FERRY_DATAGRAM_SIZE_MAX - VERBS_ROUTE_HEADER_SIZE),
        .datagram_header = VERBS_ROUTE_HEADER_SIZE,
        .datagram_depth = depth,
    };

    return limits;
}

static int measure(struct verbs_fabric *fabric, uint32_t inline_size, struct ferry_error *error)
{
    const char *name = fabric->base.device;
    const uint64_t limit = ferry_locked_memory_limit();
    int result;

    if (fabric->port.device.max_srq == 0 || fabric->port.device.max_qp_rd_atom == 0)
        return ferry_fail(error, -ENODEV,
                          "%s lacks shared receive queues or RDMA reads: set device to another",
                          name);
    fabric->pd = ibv_alloc_pd(fabric->port.context);
    result = fabric->pd
                 ? ferry_verbs_probe_inline_size(fabric, ferry_min32(inline_size, INLINE_SIZE_MAX))
                 : verbs_error(-1);
    if (result == -ENOMEM && limit != UINT64_MAX)
        return ferry_fail(error, result,
                          "%s cannot pin a queue, and the locked-memory limit is %" PRIu64
                          " KiB: " FERRY_LOCKED_MEMORY_REMEDY,
                          name, limit / 1024);
    if (result < 0)
        return ferry_fail(error, -ENODEV, "%s cannot make a queue pair: %s: see the kernel's log",
                          name, strerror(-result));
    fabric->base.limits = limits_of(&fabric->port, (uint32_t)result);
    return 0;
}

int ferry_verbs_open(const struct ferry_verbs_options *options, struct ferry_fabric **fabric,
                     struct ferry_error *error)
{
    struct verbs_fabric *opened = calloc(1, sizeof(*opened));
    int result;

    if (!opened)
        return ferry_fail(error, -ENOMEM, "out of memory");
    result = ferry_verbs_port_open(options, &opened->port, error);
    if (result < 0) {
        free(opened);
        return result;
    }
    opened->base.ops = &verbs_ops;
    opened->base.descriptor = -1;
    opened->base.name = "verbs";
    opened->base.device = ibv_get_device_name(opened->port.context->device);
    opened->packet_numbers.state = ferry_random_fresh();
    result = measure(opened, options->inline_size, error);
    if (result < 0) {
        close_fabric(&opened->base);
        return result;
    }
    *fabric = &opened->base;
    return 0;
}
