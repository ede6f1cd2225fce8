#include "runtime/devices.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "backends/scif/scif_bus.h"
#include "os/random.h"
#include "runtime/topology.h"
#if FERRY_HAS_VERBS
#include "backends/verbs/verbs_fabric.h"
#endif
#if FERRY_HAS_OFI
#include "backends/ofi/ofi_fabric.h"
#endif

static int open_verbs(const struct ferry_settings *settings, struct ferry_fabric **fabric,
                      struct ferry_error *error)
{
#if FERRY_HAS_VERBS
    const struct ferry_verbs_options options = {
        .device = settings->device,
        .port = settings->port == FERRY_AUTO ? 0 : settings->port,
        .gid_index =
            settings->gid_index == FERRY_AUTO ? FERRY_VERBS_ANY_GID : (int32_t)settings->gid_index,
        .pkey = settings->pkey == FERRY_AUTO ? 0 : settings->pkey,
        .service_level = settings->service_level,
        .inline_size = settings->fabric_inline_size,
        .needs_address = settings->device_timeout_ns != 0,
    };

    return ferry_verbs_open(&options, fabric, error);
#else
    (void)settings;
    (void)fabric;
    return ferry_fail(error, -ENOSYS,
                      "this build has no verbs backend; install libibverbs-dev and build again");
#endif
}

static int open_ofi(const struct ferry_settings *settings, struct ferry_fabric **fabric,
                    struct ferry_error *error)
{
#if FERRY_HAS_OFI
    const struct ferry_ofi_options options = {.provider = settings->provider,
                                              .device = settings->device,
                                              .address = settings->bind_address};

    return ferry_ofi_open(&options, fabric, error);
#else
    (void)settings;
    (void)fabric;
    return ferry_fail(error, -ENOSYS,
                      "this build has no libfabric backend; install libfabric-dev and build again");
#endif
}

enum ferry_fabric_choice ferry_fabric_choice_of(const struct ferry_settings *settings)
{
    if (settings->fabric != FERRY_USE_ANY_FABRIC)
        return settings->fabric;
    return settings->provider[0] != '\0' ? FERRY_USE_OFI : FERRY_USE_VERBS;
}

const char *ferry_fabric_name_of(const struct ferry_settings *settings)
{
    return ferry_fabric_choice_of(settings) == FERRY_USE_OFI ? "ofi" : "verbs";
}

int ferry_preload_fabric(enum ferry_fabric_choice choice, const char *provider,
                         struct ferry_error *error)
{
#if FERRY_HAS_OFI
    if (choice == FERRY_USE_OFI)
        return ferry_ofi_preload(provider, error);
#else
    (void)choice;
    (void)provider;
    (void)error;
#endif
    return 0;
}

int ferry_open_fabric(const struct ferry_settings *settings, struct ferry_fabric **fabric,
                      struct ferry_error *error)
{
    if (settings->fabric == FERRY_USE_SIM)
        return ferry_fail(error, -ENOSYS,
                          "the simulated fabric exists only inside ferry run and ferry fuzz; set "
                          "fabric to verbs or ofi");
    /* On the direct route a key may go stale under a write, and the core recovers from that. */
    if (getenv("FERRY_EXEC_DIRECTORY"))
        setenv("FERRY_EXEC_ALLOW", "bad remote key", 0);
    if (ferry_fabric_choice_of(settings) == FERRY_USE_OFI)
        return open_ofi(settings, fabric, error);
    return open_verbs(settings, fabric, error);
}

enum ferry_scif_choice ferry_scif_choice_of(const struct ferry_settings *settings)
{
    /* The shim would look healthy and serve no card, so a missing driver must be an error. */
    if (settings->bus == FERRY_USE_ANY_BUS)
        return ferry_topology_has_card("/sys") ? FERRY_SCIF_HARDWARE : FERRY_SCIF_ANY;
    return settings->bus == FERRY_USE_SHIM ? FERRY_SCIF_SHIM : FERRY_SCIF_HARDWARE;
}

int ferry_open_proxy_bus(const struct ferry_settings *settings, struct ferry_bus **bus,
                         struct ferry_error *error)
{
    return ferry_scif_listen(ferry_scif_choice_of(settings), (uint16_t)settings->scif_port,
                             settings->scif_backlog, bus, error);
}

/* ferryd may have its port from an mpxyd.conf, which ranks never see. */
static uint16_t second_port_of(const struct ferry_settings *settings)
{
    const bool chosen = settings->scif_port != FERRY_SCIF_PORT_DEFAULT ||
                        ferry_settings_source(settings, "scif_port") != FERRY_FROM_DEFAULT;

    return chosen ? 0 : FERRY_SCIF_PORT_MPXYD;
}

int ferry_open_rank_devices(const struct ferry_settings *settings, enum ferry_role role,
                            struct ferry_rank_devices *devices, struct ferry_error *error)
{
    struct ferry_rank_devices opened = {.role = role};
    int result = role == FERRY_ROLE_FAR ? 0 : ferry_open_fabric(settings, &opened.fabric, error);

    if (role == FERRY_ROLE_NEAR && (result == -ENOSYS || result == -ENODEV || result == -ENOENT)) {
        opened.role = FERRY_ROLE_FAR;
        result = ferry_fail_within(error, 0, "running as far, not near, for want of an adapter");
    }
    if (result == 0 && role != FERRY_ROLE_HOST) {
        struct ferry_error bus_error;

        result = ferry_scif_connect(ferry_scif_choice_of(settings), (uint16_t)settings->scif_port,
                                    second_port_of(settings), settings->attach_timeout_ns,
                                    &opened.bus, &opened.proxy, &bus_error);
        if (result < 0)
            ferry_fail(error, result, "%s", bus_error.message);
    }
    if (result < 0)
        ferry_close_rank_devices(&opened);
    else
        *devices = opened;
    return result;
}

void ferry_close_rank_devices(struct ferry_rank_devices *devices)
{
    if (devices->bus)
        devices->bus->ops->close(devices->bus);
    if (devices->fabric)
        devices->fabric->ops->close(devices->fabric);
    *devices = (struct ferry_rank_devices){.role = devices->role};
}

int ferry_fail_to_start(struct ferry_error *error, int code, const struct ferry_config *config,
                        const struct ferry_fabric *fabric)
{
    const char *problem = ferry_config_problem(config);
    const char *device = fabric ? fabric->device : "the bus";

    if (problem)
        return ferry_fail(error, code, "%s", problem);
    if (code == -ENOSPC)
        return ferry_fail(error, code, "the queues of %s are too small to run on", device);
    if (code == -ENOMEM)
        return ferry_fail(error, code,
                          "not enough memory to start on %s; raise the locked-memory limit (ulimit "
                          "-l), or lower packet_block, datagram_depth and receive_depth",
                          device);
    return ferry_fail(error, code, "cannot start on %s: %s; run ferry doctor", device,
                      strerror(-code));
}

uint64_t ferry_spin_ns(const struct ferry_settings *settings)
{
    return settings->busy_poll ? UINT64_MAX : settings->spin_ns;
}

struct ferry_address_text ferry_address_describe(const struct ferry_address *address)
{
    struct ferry_address_text words = {"unknown"};
    struct ferry_fabric_address core;

    memcpy(core.bytes, address->bytes, sizeof(core.bytes));
#if FERRY_HAS_VERBS
    ferry_verbs_address_describe(&core, words.text, sizeof(words.text));
#endif
#if FERRY_HAS_OFI
    ferry_ofi_address_describe(&core, words.text, sizeof(words.text));
#endif
    return words;
}

static char host_name[HOST_NAME_MAX + 1];

static void read_host_name(void)
{
    if (gethostname(host_name, sizeof(host_name) - 1) == 0)
        host_name[strcspn(host_name, ".")] = '\0';
}

const char *ferry_host_name(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, read_host_name);
    return host_name;
}

uint32_t ferry_fresh_epoch(void)
{
    return (uint32_t)ferry_random_fresh();
}
