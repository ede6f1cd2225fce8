/* Endpoints: synchronous ids that come with their queue pair. */
#include <rdma/rdma_verbs.h>
#include <stdlib.h>

#include "frontends/verbs/cm/id.h"

enum {
    RESOLVE_TIMEOUT_MS = 2000
};

static int prepare_to_listen(struct rdma_cm_id *base, const struct rdma_addrinfo *address,
                             struct ibv_pd *pd, const struct ibv_qp_init_attr *init)
{
    struct cm_id *id = cm_id_of(base);

    if (rdma_bind_addr(base, address->ai_src_addr))
        return -1;
    if (pd)
        base->pd = pd;
    if (!init)
        return 0;
    id->request_qp = malloc(sizeof(*init));
    if (!id->request_qp)
        return -1;
    *id->request_qp = *init;
    id->request_qp->qp_type = base->qp_type;
    return 0;
}

static int prepare_to_connect(struct rdma_cm_id *id, const struct rdma_addrinfo *address,
                              struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
    if (rdma_resolve_addr(id, address->ai_src_addr, address->ai_dst_addr, RESOLVE_TIMEOUT_MS) ||
        rdma_resolve_route(id, RESOLVE_TIMEOUT_MS))
        return -1;
    if (!init)
        return 0;
    init->qp_type = id->qp_type;
    return rdma_create_qp(id, pd, init);
}

FERRY_EXPORT int rdma_create_ep(struct rdma_cm_id **created, struct rdma_addrinfo *address,
                                struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
    struct rdma_cm_id *id;

    if (rdma_create_id(NULL, &id, NULL, (enum rdma_port_space)address->ai_port_space))
        return -1;
    if (address->ai_flags & RAI_PASSIVE ? prepare_to_listen(id, address, pd, init)
                                        : prepare_to_connect(id, address, pd, init)) {
        rdma_destroy_ep(id);
        return -1;
    }
    *created = id;
    return 0;
}

FERRY_EXPORT void rdma_destroy_ep(struct rdma_cm_id *id)
{
    rdma_destroy_qp(id);
    if (id->srq)
        rdma_destroy_srq(id);
    rdma_destroy_id(id);
}

FERRY_EXPORT int rdma_get_request(struct rdma_cm_id *base, struct rdma_cm_id **requested)
{
    const struct cm_id *listener = cm_id_of(base);
    struct rdma_cm_event *event;

    if (!listener->synchronous)
        return ferry_verbs_minus_one(EINVAL);
    if (rdma_get_cm_event(base->channel, &event))
        return -1;
    if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST) {
        base->event = event;
        return ferry_verbs_minus_one(EINVAL);
    }

    struct rdma_cm_id *id = event->id;
    id->event = event;
    if (listener->request_qp) {
        struct ibv_qp_init_attr init = *listener->request_qp;

        if (rdma_create_qp(id, base->pd, &init)) {
            rdma_destroy_id(id);
            return -1;
        }
    }
    *requested = id;
    return 0;
}
