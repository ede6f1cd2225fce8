/* Asks a running ferryd for its state. */
#ifndef FERRY_TOOLS_STAT_CLIENT_H
#define FERRY_TOOLS_STAT_CLIENT_H

#include <jansson.h>

#include "runtime/ferryd/places.h"
#include "runtime/ferryd/state.h"

/* The socket that the settings name. If they name none, and just one ferryd has a socket in the
 * usual place, that one is meant. */
int ferry_stat_locate(const struct ferry_settings *settings, struct ferry_place *place,
                      struct ferry_error *error);
/* Waits a few seconds at most. The caller releases the state; NULL if there is none. */
json_t *ferry_stat_fetch(const struct ferry_place *place, enum ferry_state_extent extent,
                         struct ferry_error *error);

#endif
