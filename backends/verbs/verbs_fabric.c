/* The device, its queues, and memory. */
#include "backends/verbs/verbs_fabric.h"

#include <stdlib.h>

#include "backends/verbs/objects.h"
#include "os/descriptors.h"
#include "os/memory.h"
#include "os/pinned.h"

static void destroy_queues(struct verbs_fabric *fabric)
{
    ferry_verbs_datagrams_stop(fabric);
    if (fabric->srq)
        ibv_destroy_srq(fabric->srq);
    if (fabric->cq)
        ibv_destroy_cq(fabric->cq);
    if (fabric->channel) {
        ferry_descriptor_forget(fabric->channel->fd);
        ibv_destroy_comp_channel(fabric->channel);
    }
    fabric->srq = NULL;
    fabric->cq = NULL;
    fabric->channel = NULL;
}

static int create_queues(struct verbs_fabric *fabric, const struct ferry_fabric_queues *queues)
{
    struct ibv_srq_init_attr shared = {.attr = {.max_wr = queues->receives, .max_sge = 1}};
    int result;

    fabric->channel = ibv_create_comp_channel(fabric->port.context);
    result = fabric->channel ? ferry_descriptor_make_private(fabric->channel->fd) : verbs_error(-1);
    if (result < 0)
        return result;
    fabric->cq = ibv_create_cq(fabric->port.context, (int)(queues->completions + VERBS_OWN_SENDS),
                               NULL, fabric->channel, 0);
    if (!fabric->cq)
        return verbs_pin_error("its completion queue");
    fabric->srq = ibv_create_srq(fabric->pd, &shared);
    if (!fabric->srq)
        return verbs_pin_error("its shared receive queue");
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
    ferry_forks_hold();
    result = create_queues(fabric, queues);
    if (result == 0)
        result = ferry_verbs_events_start(fabric);
    ferry_forks_release();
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

    ferry_verbs_events_stop(fabric);
    (void)ferry_verbs_time_wait_end(fabric);
    destroy_queues(fabric);
    base->descriptor = -1;
}

static int memory_register(struct ferry_fabric *base, struct ferry_domain *domain, uint8_t *first,
                           uint64_t length, uint32_t access, struct ferry_memory **registered)
{
    struct verbs_fabric *fabric = verbs_fabric_of(base);
    struct ibv_pd *pd = domain ? verbs_domain_of(domain)->pd : fabric->pd;
    struct verbs_memory *memory = calloc(1, sizeof(*memory));
    const int rights = (access & FERRY_MEMORY_LOCAL_WRITE ? IBV_ACCESS_LOCAL_WRITE : 0) |
                       (access & FERRY_MEMORY_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0) |
                       (access & FERRY_MEMORY_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0);

    if (!memory)
        return -ENOMEM;
    memory->mr = verbs_pin(fabric, pd, first, length, rights);
    if (!memory->mr && errno == ENOMEM && ferry_verbs_time_wait_end(fabric))
        memory->mr = verbs_pin(fabric, pd, first, length, rights);
    if (!memory->mr) {
        const int result = verbs_pin_error("a region");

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
    ferry_hash_free(&fabric->neighbours, &ferry_system_allocator);
    ferry_descriptor_forget(fabric->port.context->cmd_fd);
    ferry_descriptor_forget(fabric->port.context->async_fd);
    ibv_close_device(fabric->port.context);
    free(fabric);
}

static const struct ferry_fabric_ops verbs_ops = {
    .start = start,
    .stop = stop,
    .domain_create = ferry_verbs_domain_create,
    .domain_destroy = ferry_verbs_domain_destroy,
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

/* A child that held the device would keep this process's queue pairs answering after its death. */
static int open_port(const struct ferry_verbs_options *options, struct ferry_verbs_port *port,
                     struct ferry_error *error)
{
    int result;

    ferry_forks_hold();
    result = ferry_verbs_port_open(options, port, error);
    if (result == 0 && (ferry_device_make_private(port->context->cmd_fd) < 0 ||
                        ferry_descriptor_make_private(port->context->async_fd) < 0)) {
        ferry_descriptor_forget(port->context->cmd_fd);
        ibv_close_device(port->context);
        result = ferry_fail(error, -ENOMEM, "out of memory");
    }
    ferry_forks_release();
    return result;
}

int ferry_verbs_open(const struct ferry_verbs_options *options, struct ferry_fabric **fabric,
                     struct ferry_error *error)
{
    struct verbs_fabric *opened = calloc(1, sizeof(*opened));
    int result;

    if (!opened)
        return ferry_fail(error, -ENOMEM, "out of memory");
    /* This guards the driver's own queues. It fails only if the program has used verbs without it.
     */
    opened->fork_guarded = ferry_fork_moves_pinned_pages() && ibv_fork_init() == 0;
    ferry_list_init(&opened->released);
    ferry_list_init(&opened->time_wait);
    result = open_port(options, &opened->port, error);
    if (result < 0) {
        free(opened);
        return result;
    }
    opened->base.ops = &verbs_ops;
    opened->base.descriptor = -1;
    opened->base.name = "verbs";
    opened->base.device = ibv_get_device_name(opened->port.context->device);
    opened->packet_numbers.state = ferry_random_fresh();
    result = ferry_verbs_measure(opened, options->inline_size, error);
    if (result < 0) {
        close_fabric(&opened->base);
        return result;
    }
    *fabric = &opened->base;
    return 0;
}
