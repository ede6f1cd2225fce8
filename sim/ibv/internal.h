#ifndef FERRY_SIM_IBV_INTERNAL_H
#define FERRY_SIM_IBV_INTERNAL_H

#include "sim/ibv/ibv.h"
#include "util/list.h"

static inline struct ferry_ibv_transport *ibv_transport_of(struct ibv_context *context)
{
    return FERRY_CONTAINER(context, struct ferry_ibv_context, verbs)->transport;
}

/* From a cookie, or from the address of inline bytes. */
static inline void *ibv_pointer_of(uint64_t address)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): verbs carries addresses as numbers. */
    return (void *)(uintptr_t)address;
}

static inline uint32_t ibv_channel_handle(struct ibv_comp_channel *channel)
{
    return channel ? FERRY_CONTAINER(channel, struct ferry_ibv_channel, verbs)->handle : 0;
}

static inline struct ibv_qp_cap ibv_capacities_of(const struct ferry_hca_qp_setup *setup)
{
    return (struct ibv_qp_cap){setup->max_send_wr, setup->max_recv_wr, setup->max_send_sge,
                               setup->max_recv_sge, setup->max_inline_data};
}

#endif
