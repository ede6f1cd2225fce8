/* A simulated verbs adapter: core/fabric.h, with every rule checked and every liberty taken.
 *
 * Its memory belongs to the machine's arena, so handles stay readable after they are destroyed,
 * and using one is reported as misuse. */
#ifndef FERRY_SIM_DEVICE_ADAPTER_H
#define FERRY_SIM_DEVICE_ADAPTER_H

#include "core/fabric.h"
#include "sim/device/machine.h"

enum {
    FERRY_SIM_INLINE_MAX = 1024 /* A larger limit is lowered to this. */
};

/* A port. The adapters of one host may share it. */
struct ferry_sim_port {
    struct ferry_sim_wire out;
    struct ferry_sim_wire in;
    uint64_t latency_ns; /* One way. */
};

/* Ways in which real devices differ, all within the interface. */
enum ferry_sim_quirk {
    FERRY_SIM_QUIRK_OFFSETS = 1,        /* Remote addresses count from 0 in each registration. */
    FERRY_SIM_QUIRK_SILENT_DRAIN = 2,   /* After qp_fail, flushed work is not reported. */
    FERRY_SIM_QUIRK_BROKEN_REFUSES = 4, /* A broken queue pair returns an error for new work. */
    FERRY_SIM_QUIRK_HIGH_NUMBERS = 8,   /* Queue pair numbers are sparse, and wrap at 2^24. */
    FERRY_SIM_QUIRK_ALL = 15,
};

struct ferry_sim_adapter_setup {
    struct ferry_sim_process *process;
    struct ferry_sim_port *port; /* Borrowed. */
    struct ferry_fabric_limits limits;
    uint32_t address; /* Free, or that of an adapter which is stopped or severed. */
    uint32_t quirks;
    uint32_t read_limit; /* Of those pending on a queue pair, beyond which the watcher is told. */
};

struct ferry_sim_adapter *ferry_sim_adapter_open(const struct ferry_sim_adapter_setup *setup);
struct ferry_fabric *ferry_sim_adapter_fabric(struct ferry_sim_adapter *adapter);
struct ferry_sim_adapter *ferry_sim_adapter_of(struct ferry_fabric *fabric);
/* Whether its descriptor would be readable. */
bool ferry_sim_adapter_raised(const struct ferry_sim_adapter *adapter);
/* Whether any of these bytes are registered. */
bool ferry_sim_adapter_holds(const struct ferry_sim_adapter *adapter, const uint8_t *start,
                             uint64_t length);

/* Its process has died: from now on nothing reaches or leaves it. It can still be taken apart. */
void ferry_sim_adapter_sever(struct ferry_sim_adapter *adapter);
/* The device fails, and says so. */
void ferry_sim_adapter_lose(struct ferry_sim_adapter *adapter);
/* Cuts the path of a connected queue pair. If `noticed`, it breaks at once; otherwise, and at the
 * other end, only when retries run out. False if there is no such queue pair. */
bool ferry_sim_adapter_cut(struct ferry_sim_adapter *adapter, uint32_t qp_number, bool noticed);

#endif
