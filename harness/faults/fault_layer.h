/* A thin layer over any fabric, bus and allocator. It injects the faults that are chances, breaks
 * queue pairs on request, and runs the overlap checker on the transfers that touch a pool.
 *
 * It keeps every rule of core/api/fabric.h and core/api/bus.h, so a core cannot tell that it is
 * there. One thread uses it. */
#ifndef FERRY_HARNESS_FAULTS_FAULT_LAYER_H
#define FERRY_HARNESS_FAULTS_FAULT_LAYER_H

#include <stdbool.h>
#include <stdint.h>

#include "core/api/core.h"
#include "harness/overlap.h"
#include "harness/scenario.h"
#include "util/allocator.h"

struct ferry_fault_layer;

/* Memory that the processes of one machine share, in which each notes the RDMA reads that it has
 * finished. Without it a layer cannot see its out pools being read, and there reports only
 * transfers that touch the same bytes at the same time. */
struct ferry_read_log;

/* Before forking. NULL if there is no memory, or if there are too many to be worth it. */
struct ferry_read_log *ferry_read_log_open(uint32_t writers);
void ferry_read_log_close(struct ferry_read_log *log);

/* Embed this in a struct of your own. */
struct ferry_clash_listener {
    /* Comes during a call that the core makes, so ferry_explain_overlap may be used. */
    void (*clash)(struct ferry_clash_listener *listener, const uint8_t *pool,
                  const struct ferry_overlap_clash *clash);
};

/* What a core or a client is given. The fabric or the bus may be NULL. */
struct ferry_layer_devices {
    struct ferry_fabric *fabric; /* Open and not started. */
    struct ferry_bus *bus;
    struct ferry_allocator *allocator;
};

/* All is borrowed until the layer is closed. */
struct ferry_fault_setup {
    struct ferry_layer_devices devices;
    /* NULL for none. It takes delay, post_fail, datagram_loss, datagram_duplicate, allocation_fail
     * and registration_fail. */
    const struct ferry_faults *faults;
    uint64_t seed;
    struct ferry_clash_listener *listener; /* NULL turns the checker off. */
    struct ferry_read_log *log;            /* May be NULL. */
    uint32_t writer;                       /* This process's number in it. */
};

/* Returns 0 or a negative errno. `wrapped` is valid until the layer is closed; its devices' `close`
 * does nothing, and their owner closes those beneath. */
int ferry_fault_layer_open(const struct ferry_fault_setup *setup, struct ferry_fault_layer **opened,
                           struct ferry_layer_devices *wrapped);
/* After the core or client above it. */
void ferry_fault_layer_close(struct ferry_fault_layer *layer);

/* Allocations and registrations fail only after this, so that the core can open. The checker learns
 * from `core`, which may be NULL, when staged bytes are given up. */
void ferry_fault_layer_begin(struct ferry_fault_layer *layer, const struct ferry_core *core);

/* Allocated through it, and not yet released. */
uint64_t ferry_fault_layer_heap_blocks(const struct ferry_fault_layer *layer);

/* Whether the queue pair is connected and sound. */
bool ferry_fault_layer_can_break(const struct ferry_fault_layer *layer, uint32_t qp_number);
/* If so, fails it on the device, and tells its user that it broke. */
void ferry_fault_layer_break(struct ferry_fault_layer *layer, uint32_t qp_number);

#endif
