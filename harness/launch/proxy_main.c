/* A proxy's process: ferryd's loop, over the fault layer. */
#include "backends/scif/scif_bus.h"
#include "core/list.h"
#include "harness/launch/player.h"
#include "os/clock.h"
#include "os/memory.h"
#include "runtime/devices.h"
#include "runtime/proxy.h"

/* The channel costs a system call to look at, and seldom has anything. */
#define LISTEN_INTERVAL_NS (200 * FERRY_MICROSECOND)

struct proxy {
    struct player player;
    struct ferry_proxy_owner owner;
    struct ferry_layer_devices devices; /* Beneath the layers. */
    uint64_t listen_ns;
};

static enum ferry_proxy_order turn(struct ferry_proxy_owner *owner, const struct ferry_core *core,
                                   uint64_t now_ns, uint64_t *wake_ns)
{
    struct proxy *proxy = FERRY_CONTAINER(owner, struct proxy, owner);
    struct player *player = &proxy->player;

    if (!player->core) {
        player->core = core;
        ferry_fault_layer_begin(player->layer);
        player_say_ready(player, &proxy->devices, ferry_scif_port(proxy->devices.bus));
    }
    if (now_ns >= proxy->listen_ns) {
        proxy->listen_ns = now_ns + LISTEN_INTERVAL_NS;
        player_listen(player);
    }
    player_turn(player, now_ns, wake_ns);
    if (player->orphaned)
        return FERRY_PROXY_ABANDON;
    return player->finishing ? FERRY_PROXY_SHUT_DOWN : FERRY_PROXY_CARRY_ON;
}

static void closing(struct ferry_proxy_owner *owner, const struct ferry_core *core)
{
    (void)core;
    player_part_with_core(&FERRY_CONTAINER(owner, struct proxy, owner)->player);
}

static int serve(struct proxy *proxy, struct ferry_error *error)
{
    struct player *player = &proxy->player;
    struct ferry_layer_devices wrapped = proxy->devices;
    struct ferry_leftovers leftovers;
    int status = player_wrap(player, &wrapped, error);

    if (status)
        return status;
    const struct ferry_proxy_setup setup = {
        .config = &player->settings.core,
        .allocator = wrapped.allocator,
        .fabric = wrapped.fabric,
        .bus = wrapped.bus,
        .owner = &proxy->owner,
        .spin_ns = ferry_spin_ns(&player->settings),
    };

    status = ferry_proxy_run(&setup, &leftovers, error);
    if (!status && !player->orphaned)
        player_judge_leftovers(player, &leftovers);
    player_unwrap(player);
    return status;
}

int ferry_proxy_main(const struct ferry_party_setup *setup)
{
    struct proxy proxy = {.owner = {turn, closing, setup->input},
                          .devices = {.allocator = &ferry_system_allocator}};
    struct ferry_error error;
    int status = player_open(&proxy.player, setup, true, &error);

    if (!status)
        status = ferry_open_fabric(&proxy.player.settings, &proxy.devices.fabric, &error);
    if (!status)
        status = ferry_open_proxy_bus(&proxy.player.settings, &proxy.devices.bus, &error);
    if (!status)
        status = serve(&proxy, &error);
    if (proxy.devices.bus)
        proxy.devices.bus->ops->close(proxy.devices.bus);
    if (proxy.devices.fabric)
        proxy.devices.fabric->ops->close(proxy.devices.fabric);
    return player_close(&proxy.player, status, &error);
}
