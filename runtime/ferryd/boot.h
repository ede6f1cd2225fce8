/* ferryd's start while the machine is still coming up. */
#ifndef FERRY_RUNTIME_FERRYD_BOOT_H
#define FERRY_RUNTIME_FERRYD_BOOT_H

#include "settings/settings.h"

/* Returns 0 once the fabric and the bus can be opened, or at once if device_timeout is 0. Logs what
 * it waits for. After that time, or if waiting cannot help, a negative errno with the cause. The
 * caller has one thread. */
int ferry_boot_await_devices(const struct ferry_settings *settings, struct ferry_error *error);

/* Sends "NAME=VALUE" to systemd, as sd_notify does, if systemd asked for that. */
void ferry_boot_notify(const char *name, const char *value);

#endif
