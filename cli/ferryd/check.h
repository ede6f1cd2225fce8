/* ferryd --check: the proxy with the overlap checker between its core and its devices. */
#ifndef FERRY_CLI_FERRYD_CHECK_H
#define FERRY_CLI_FERRYD_CHECK_H

#include "runtime/proxy.h"

/* As ferry_proxy_run. Each clash is explained to `report`, and the proxy carries on. */
int ferry_proxy_run_checked(const struct ferry_proxy_setup *setup,
                            void (*report)(const char *explanation),
                            struct ferry_leftovers *leftovers, struct ferry_error *error);

#endif
