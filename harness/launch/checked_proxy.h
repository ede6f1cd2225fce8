/* ferryd with the fault layer between its core and its devices, for --check and injected faults. */
#ifndef FERRY_HARNESS_LAUNCH_CHECKED_PROXY_H
#define FERRY_HARNESS_LAUNCH_CHECKED_PROXY_H

#include "runtime/proxy.h"
#include "settings/settings.h"

/* Changes `setup` in place, to have the faults that `settings` ask for. If they ask for the
 * checker, each clash is explained to `report`, and the proxy carries on. Returns 0 or a negative
 * errno. */
int ferry_checked_proxy_wrap(struct ferry_proxy_setup *setup, const struct ferry_settings *settings,
                             void (*report)(const char *explanation), struct ferry_error *error);
/* Once its core is closed. */
void ferry_checked_proxy_unwrap(const struct ferry_proxy_setup *setup);

#endif
