/* ferryd at work: opens the devices, and runs the proxy with its log, signals and stat socket. */
#ifndef FERRY_CLI_FERRYD_SERVICE_H
#define FERRY_CLI_FERRYD_SERVICE_H

#include "settings/settings.h"

/* Once in a process. `parent` is from ferry_detach_begin, or -1 in the foreground. `error` has the
 * cause of any status but PASS; FINDING means that the overlap checker found something. */
enum ferry_exit ferry_service_run(const struct ferry_settings *settings, int parent,
                                  struct ferry_error *error);

/* Whether a file that ferryd can do without failed for want of space; if so, logs a warning. */
bool ferry_service_can_do_without(int code, const struct ferry_error *error);

#endif
