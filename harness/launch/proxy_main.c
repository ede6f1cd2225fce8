/* A proxy's process: ferryd's loop, over the fault layer. */
#include "backends/scif/scif_bus.h"
#include "harness/launch/worker.h"
#include "os/clock.h"
#include "os/memory.h"
#include "runtime/devices.h"
#include "runtime/proxy.h"
#include "util/list.h"

/* The channel costs a system call to look at, and seldom has anything. */
#define LISTEN_INTERVAL_NS (200 * FERRY_MICROSECOND)

struct proxy {
    struct worker worker;
    struct ferry_proxy_owner owner;
    struct ferry_layer_devices devices; /* Beneath the layers. */
    uint64_t listen_ns;
};

static enum ferry_proxy_order turn(struct ferry_proxy_owner *owner, const struct ferry_core *core,
                                   uint64_t now_ns, uint64_t *wake_ns)
{
    struct proxy *proxy = FERRY_CONTAINER(owner, struct proxy, owner);
    struct worker *worker = &proxy->worker;

    if (!worker->core) {
        worker->core = core;
        ferry_fault_layer_begin(worker->layer, core);
        worker_say_ready(worker, &proxy->devices, ferry_scif_port(proxy->devices.bus));
    }
    if (now_ns >= proxy->listen_ns) {
        proxy->listen_ns = now_ns + LISTEN_INTERVAL_NS;
        worker_listen(worker);
    }
    worker_turn(worker, now_ns, wake_ns);
    if (worker->orphaned)
        return FERRY_PROXY_ABANDON;
    return worker->finishing ? FERRY_PROXY_SHUT_DOWN : FERRY_PROXY_CARRY_ON;
}

static void closing(struct ferry_proxy_owner *owner, const struct ferry_core *core)
{
    (void)core;
    worker_part_with_core(&FERRY_CONTAINER(owner, struct proxy, owner)->worker);
}

static int serve(struct proxy *proxy, struct ferry_error *error)
{
    struct worker *worker = &proxy->worker;
    struct ferry_layer_devices wrapped = proxy->devices;
    struct ferry_leftovers leftovers;
    int status = worker_wrap(worker, &wrapped, error);

    if (status)
        return status;
    const struct ferry_proxy_setup setup = {
        .config = &worker->settings.core,
        .allocator = wrapped.allocator,
        .fabric = wrapped.fabric,
        .bus = wrapped.bus,
        .owner = &proxy->owner,
        .spin_ns = ferry_spin_ns(&worker->settings),
        /* In the order of the hosts, as in the simulator, so that the same ends are active. */
        .epoch = worker->actor.number << 24 | ferry_fresh_epoch() >> 8,
    };

    status = ferry_proxy_run(&setup, &leftovers, error);
    if (!status && !worker->orphaned)
        worker_judge_leftovers(worker, &leftovers);
    worker_unwrap(worker);
    return status;
}

int ferry_proxy_main(const struct ferry_actor_setup *setup)
{
    struct proxy proxy = {.owner = {turn, closing, setup->input},
                          .devices = {.allocator = &ferry_system_allocator}};
    struct ferry_error error;
    int status = worker_open(&proxy.worker, setup, true, &error);

    if (!status)
        status = ferry_open_fabric(&proxy.worker.settings, &proxy.devices.fabric, &error);
    if (!status)
        status = ferry_open_proxy_bus(&proxy.worker.settings, &proxy.devices.bus, &error);
    if (!status)
        status = serve(&proxy, &error);
    if (proxy.devices.bus)
        proxy.devices.bus->ops->close(proxy.devices.bus);
    if (proxy.devices.fabric)
        proxy.devices.fabric->ops->close(proxy.devices.fabric);
    return worker_close(&proxy.worker, status, &error);
}
