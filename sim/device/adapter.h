/* A simulated adapter (hca/hca.h) with a fabric on it, for one process.
 *
 * ferry_sim_adapter_open gives the simulator's own fabric, which checks every rule of
 * core/api/fabric.h and takes every liberty that it allows. Its memory belongs to the machine's
 * arena, so handles stay readable after they are destroyed, and using one is reported as misuse. */
#ifndef FERRY_SIM_DEVICE_ADAPTER_H
#define FERRY_SIM_DEVICE_ADAPTER_H

#include "core/api/fabric.h"
#include "sim/device/hca/hca.h"

/* Ways in which fabrics differ, all within the interface. */
enum ferry_sim_quirk {
    FERRY_SIM_QUIRK_OFFSETS = 1,        /* Remote addresses count from 0 in each registration. */
    FERRY_SIM_QUIRK_SILENT_DRAIN = 2,   /* After qp_fail, flushed work is not reported. */
    FERRY_SIM_QUIRK_BROKEN_REFUSES = 4, /* A broken queue pair returns an error for new work. */
    FERRY_SIM_QUIRK_HIGH_NUMBERS = 8,   /* Queue pair numbers are sparse, and wrap at 2^24. */
    FERRY_SIM_QUIRK_ALL = 15,
};

struct ferry_sim_adapter_setup {
    struct ferry_sim_process *process;
    struct ferry_sim_port *port;       /* Borrowed. */
    struct ferry_fabric_limits limits; /* An inline size is lowered to FERRY_HCA_INLINE_MAX. */
    uint32_t address; /* Free, or that of an adapter which is stopped or severed. */
    uint32_t quirks;
    uint32_t read_limit; /* Of those pending on a queue pair, beyond which the watcher is told. */
};

struct ferry_sim_adapter {
    struct ferry_fabric fabric;
    struct ferry_hca *hca;
    struct ferry_hca_context *context; /* NULL while there is none. */
    bool raised;                       /* The fabric's descriptor would be readable. */
};

struct ferry_sim_adapter *ferry_sim_adapter_open(const struct ferry_sim_adapter_setup *setup);

static inline struct ferry_fabric *ferry_sim_adapter_fabric(struct ferry_sim_adapter *adapter)
{
    return &adapter->fabric;
}

static inline struct ferry_sim_adapter *ferry_sim_adapter_of(struct ferry_fabric *fabric)
{
    return FERRY_CONTAINER(fabric, struct ferry_sim_adapter, fabric);
}

/* Whether a registration starts within these bytes. */
static inline bool ferry_sim_adapter_holds(const struct ferry_sim_adapter *adapter,
                                           const uint8_t *start, uint64_t length)
{
    return adapter->context && ferry_hca_holds(adapter->context, (uintptr_t)start, length);
}

/* Its process has died: from now on nothing reaches or leaves it. It can still be taken apart. */
static inline void ferry_sim_adapter_sever(struct ferry_sim_adapter *adapter)
{
    ferry_hca_sever(adapter->hca);
}

static inline void ferry_sim_adapter_lose(struct ferry_sim_adapter *adapter)
{
    ferry_hca_lose(adapter->hca);
}

static inline bool ferry_sim_adapter_cut(struct ferry_sim_adapter *adapter, uint32_t qp_number,
                                         bool noticed)
{
    return ferry_hca_cut(adapter->hca, qp_number, noticed);
}

#endif
