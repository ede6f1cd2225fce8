/* Opens the fabric and the bus that the settings name.
 *
 * Failure is a negative errno, with cause and remedy in `error`; a program then exits with 3. What
 * is opened is closed through its own ops. */
#ifndef FERRY_RUNTIME_DEVICES_H
#define FERRY_RUNTIME_DEVICES_H

#include <stdint.h>

#include "backends/scif/scif_bus.h"
#include "core/api/bus.h"
#include "core/api/fabric.h"
#include "ferry.h"
#include "os/error.h"
#include "settings/settings.h"

/* The fabric that ferry_open_fabric takes; never FERRY_USE_ANY_FABRIC. */
enum ferry_fabric_choice ferry_fabric_choice_of(const struct ferry_settings *settings);
/* Its name on real devices: "verbs" or "ofi". */
const char *ferry_fabric_name_of(const struct ferry_settings *settings);
/* Loading a fabric's library is slow, so a parent does it once for all its children. */
int ferry_preload_fabric(enum ferry_fabric_choice choice, const char *provider,
                         struct ferry_error *error);

/* Open and not started. -ENOSYS if this build lacks the backend, -ENODEV if it has no device. */
int ferry_open_fabric(const struct ferry_settings *settings, struct ferry_fabric **fabric,
                      struct ferry_error *error);

/* On a machine that has a card, auto is FERRY_SCIF_HARDWARE. */
enum ferry_scif_choice ferry_scif_choice_of(const struct ferry_settings *settings);
/* A proxy's bus, listening. */
int ferry_open_proxy_bus(const struct ferry_settings *settings, struct ferry_bus **bus,
                         struct ferry_error *error);

/* What a rank needs for its role, as ferry_client_setup takes it; the rest is NULL. */
struct ferry_rank_devices {
    enum ferry_role role; /* In force: FAR for a NEAR card that has no fabric of its own. */
    struct ferry_bus *bus;
    struct ferry_bus_endpoint *proxy;
    struct ferry_fabric *fabric;
};

/* Waits for the proxy, with a deadline. If the role in force is not `role`, `error` says why. */
int ferry_open_rank_devices(const struct ferry_settings *settings, enum ferry_role role,
                            struct ferry_rank_devices *devices, struct ferry_error *error);
/* After the client, which disconnects `proxy`, has been closed. */
void ferry_close_rank_devices(struct ferry_rank_devices *devices);

/* Explains `code` from ferry_core_open or ferry_client_open, and returns it. `fabric` may be NULL.
 */
int ferry_fail_to_start(struct ferry_error *error, int code, const struct ferry_config *config,
                        const struct ferry_fabric *fabric);

/* What ferry_idle_init and ferry_proxy_setup take. */
uint64_t ferry_spin_ns(const struct ferry_settings *settings);

struct ferry_address_text {
    char text[72];
};

/* Where a rank or a core is, as the fabric's own tools show it; "unknown" for foreign bytes. */
struct ferry_address_text ferry_address_describe(const struct ferry_address *address);

/* This machine's name without its domain, as it was at the first call; "" if it has none. */
const char *ferry_host_name(void);

/* An epoch for a core or a client: it differs between processes, and between calls. */
uint32_t ferry_fresh_epoch(void);

#endif
