/* What the adapter can do. No query gives the inline size or the true depth of a send queue, so
 * they are found by making queue pairs. */
#include <inttypes.h>
#include <string.h>

#include "backends/verbs/objects.h"
#include "os/locked_memory.h"
#include "util/bytes.h"

enum {
    QUEUE_DEPTH_MAX = 8192,
    QUEUE_DEPTH_MIN = 2,
    INLINE_SIZE_MAX = 1024,
    TRANSFER_SIZE_MAX = 1 << 30,
};

struct probe {
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    uint32_t inline_size;
    uint32_t depth;
};

/* Lowers the inline size to what was granted: qib and hfi1 succeed, and grant none. */
static int try_queue_pair(struct probe *probe, enum ibv_qp_type type, uint32_t depth)
{
    struct ibv_qp_init_attr attributes = {
        .send_cq = probe->cq,
        .recv_cq = probe->cq,
        .cap = {depth, 1, 1, 1, probe->inline_size},
        .qp_type = type,
    };
    struct ibv_qp *qp = ibv_create_qp(probe->pd, &attributes);

    if (!qp)
        return verbs_error(-1);
    probe->inline_size = ferry_min32(probe->inline_size, attributes.cap.max_inline_data);
    ibv_destroy_qp(qp);
    return 0;
}

static int probe_inline_size(struct probe *probe, enum ibv_qp_type type)
{
    int result;

    while ((result = try_queue_pair(probe, type, 1)) < 0 && probe->inline_size > 0)
        probe->inline_size = probe->inline_size * 3 / 4;
    return result;
}

/* mlx5 counts a send queue in 64-byte blocks, of which inline data takes several. A refusal that
 * may be the locked-memory limit's says nothing about the adapter. */
static void probe_depth(struct probe *probe, enum ibv_qp_type type)
{
    for (; probe->depth >= 2 * QUEUE_DEPTH_MIN; probe->depth /= 2) {
        const int result = try_queue_pair(probe, type, probe->depth);

        if (result == 0 || (result != -EINVAL && ferry_locked_memory_limit() != UINT64_MAX))
            return;
    }
}

static int run_probe(struct verbs_fabric *fabric, struct probe *probe)
{
    int result;

    probe->pd = fabric->pd;
    probe->cq = ibv_create_cq(fabric->port.context, 2, NULL, NULL, 0);
    if (!probe->cq)
        return errno == EPERM || errno == EAGAIN ? -ENOMEM : verbs_error(-1);
    result = probe_inline_size(probe, IBV_QPT_RC);
    if (result == 0)
        result = probe_inline_size(probe, IBV_QPT_UD);
    if (result == 0) {
        probe_depth(probe, IBV_QPT_RC);
        probe_depth(probe, IBV_QPT_UD);
    }
    ibv_destroy_cq(probe->cq);
    return result;
}

static struct ferry_fabric_limits limits_of(const struct ferry_verbs_port *port,
                                            const struct probe *probe)
{
    const struct ibv_device_attr *device = &port->device;
    const uint32_t reads =
        ferry_min32((uint32_t)device->max_qp_rd_atom, (uint32_t)device->max_qp_init_rd_atom);
    const uint32_t mtu = UINT32_C(128) << port->attributes.active_mtu;
    const struct ferry_fabric_limits limits = {
        .send_depth = probe->depth,
        .inline_size = ferry_min32(probe->inline_size, mtu),
        .reads = ferry_min32(reads, UINT8_MAX),
        .receives = (uint32_t)device->max_srq_wr,
        .completions = (uint32_t)device->max_cqe - VERBS_OWN_SENDS,
        .transfer_size = ferry_min32(port->attributes.max_msg_sz, TRANSFER_SIZE_MAX),
        .mtu = mtu,
        .datagram_size = ferry_min32(mtu, FERRY_DATAGRAM_SIZE_MAX - VERBS_ROUTE_HEADER_SIZE),
        .datagram_header = VERBS_ROUTE_HEADER_SIZE,
        .datagram_depth = probe->depth - VERBS_OWN_SENDS,
        .queue_pairs = (uint32_t)device->max_qp,
    };

    return limits;
}

int ferry_verbs_measure(struct verbs_fabric *fabric, uint32_t inline_size,
                        struct ferry_error *error)
{
    const char *name = fabric->base.device;
    const uint64_t limit = ferry_locked_memory_limit();
    struct probe probe = {
        .inline_size = ferry_min32(inline_size, INLINE_SIZE_MAX),
        .depth = ferry_min32((uint32_t)fabric->port.device.max_qp_wr, QUEUE_DEPTH_MAX),
    };
    int result;

    if (fabric->port.device.max_srq == 0 || fabric->port.device.max_qp_rd_atom == 0)
        return ferry_fail(error, -ENODEV,
                          "%s lacks shared receive queues or RDMA reads: set device to another",
                          name);
    fabric->pd = ibv_alloc_pd(fabric->port.context);
    result = fabric->pd ? run_probe(fabric, &probe) : verbs_error(-1);
    if (result == -ENOMEM && limit != UINT64_MAX)
        return ferry_fail(error, result,
                          "%s cannot pin a queue, and the locked-memory limit is %" PRIu64
                          " KiB: " FERRY_LOCKED_MEMORY_REMEDY,
                          name, limit / 1024);
    if (result < 0)
        return ferry_fail(error, -ENODEV, "%s cannot make a queue pair: %s: see the kernel's log",
                          name, strerror(-result));
    fabric->base.limits = limits_of(&fabric->port, &probe);
    return 0;
}
