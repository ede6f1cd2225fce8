/* ferryd at work: opens the devices, and runs a core on each adapter, with the log, the signals and
 * the stat socket. */
#ifndef FERRY_RUNTIME_FERRYD_SERVICE_H
#define FERRY_RUNTIME_FERRYD_SERVICE_H

#include "runtime/proxy.h"
#include "settings/settings.h"

/* Puts a layer under a core, if the settings ask for the overlap checker or for faults. */
struct ferry_service_layer {
    int (*wrap)(struct ferry_proxy_setup *setup, const struct ferry_settings *settings,
                void (*report)(const char *explanation), struct ferry_error *error);
    void (*unwrap)(const struct ferry_proxy_setup *setup);
};

/* Once in a process. `parent` is from ferry_detach_begin, or -1 in the foreground. `outcome` has
 * the cause of any status but PASS, and with PASS says how it stopped. FINDING means that the
 * overlap checker found something. */
enum ferry_exit ferry_service_run(const struct ferry_settings *settings, int parent,
                                  const struct ferry_service_layer *layer,
                                  struct ferry_error *outcome);

/* Whether a file that ferryd can do without failed for want of space; if so, logs a warning. */
bool ferry_service_can_do_without(int code, const struct ferry_error *error);

#endif
