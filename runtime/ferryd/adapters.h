/* Opens the adapters that ferryd serves. */
#ifndef FERRY_RUNTIME_FERRYD_ADAPTERS_H
#define FERRY_RUNTIME_FERRYD_ADAPTERS_H

#include "runtime/ferryd/state.h"

/* Makes the plan for this machine as it is now, and opens a fabric for each adapter in it. One that
 * is not required and will not open leaves the plan, with a warning. On failure none is open. */
int ferry_adapters_open(const struct ferry_settings *settings, struct ferry_state_source *source,
                        struct ferry_error *error);
void ferry_adapters_close(struct ferry_state_source *source);

#endif
