#include "harness/faults/layer.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/timerfd.h>
#include <unistd.h>

/* Only a layer that injects faults has events of its own to wake its user for. */
static int open_timer(struct ferry_fault_layer *layer)
{
    int error = ferry_wait_set_open(&layer->wait_set);

    if (error)
        return error;
    layer->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (layer->timer < 0) {
        error = -errno;
        ferry_wait_set_close(&layer->wait_set);
        return error;
    }
    return ferry_wait_set_add(&layer->wait_set, layer->timer, &layer->wait_source);
}

int ferry_fault_layer_open(const struct ferry_fault_setup *setup, struct ferry_fault_layer **opened,
                           struct ferry_layer_devices *wrapped)
{
    struct ferry_fault_layer *layer = calloc(1, sizeof(*layer));

    if (!layer)
        return -ENOMEM;
    layer->inner = setup->devices;
    layer->random.state = ferry_random_mix(setup->seed);
    layer->listener = setup->listener;
    layer->log = setup->log;
    layer->writer = setup->writer;
    layer->timer = -1;
    layer->timer_ns = UINT64_MAX;
    ferry_list_init(&layer->pools);
    for (size_t i = 0; i < LAYER_BUCKETS; i++) {
        ferry_list_init(&layer->qps_by_number[i]);
        ferry_list_init(&layer->qps_by_path[i]);
        ferry_list_init(&layer->endpoints[i]);
    }
    if (setup->faults)
        layer->faults = *setup->faults;
    const int error = setup->faults && layer->inner.fabric ? open_timer(layer) : 0;

    if (error) {
        ferry_fault_layer_close(layer);
        return error;
    }
    layer->allocator.allocate = layer_allocate;
    layer->allocator.release = layer_release;
    *wrapped = (struct ferry_layer_devices){NULL, NULL, &layer->allocator};
    if (layer->inner.fabric) {
        layer->fabric = *layer->inner.fabric;
        layer->fabric.ops = &layer_fabric_ops;
        wrapped->fabric = &layer->fabric;
    }
    if (layer->inner.bus) {
        layer->bus = *layer->inner.bus;
        layer->bus.ops = &layer_bus_ops;
        wrapped->bus = &layer->bus;
    }
    *opened = layer;
    return 0;
}

void ferry_fault_layer_close(struct ferry_fault_layer *layer)
{
    if (layer->timer >= 0) {
        close(layer->timer);
        ferry_wait_set_close(&layer->wait_set);
    }
    free(layer->held);
    free(layer->datagrams);
    free(layer);
}

void ferry_fault_layer_begin(struct ferry_fault_layer *layer, const struct ferry_core *core)
{
    if (core)
        layer->abandoned = &ferry_core_counts(core)->counters[FERRY_COUNTER_segments_abandoned];
    layer->begun = true;
}
