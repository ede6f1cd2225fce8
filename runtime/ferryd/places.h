/* Where ferryd keeps its files, and so where `ferry stat` and `ferryd -k` look for them. */
#ifndef FERRY_RUNTIME_FERRYD_PLACES_H
#define FERRY_RUNTIME_FERRYD_PLACES_H

#include <limits.h>
#include <sys/un.h>

#include "settings/settings.h"

/* An absolute path. */
struct ferry_place {
    char path[PATH_MAX];
};

/* `chosen` if it is not empty. Else ferryd-PORT.SUFFIX in FERRY_SCIF_DIR if that is set, so that
 * each emulated machine has its own; in /var/run/ferry for root; or in /tmp/ferry-UID. With
 * `create`, makes that directory. -EACCES if the one in /tmp is not the user's alone. */
int ferry_place_find(const char *chosen, uint32_t port, const char *suffix, bool create,
                     struct ferry_place *place, struct ferry_error *error);

/* Binds, or connects, a Unix socket to a path of any length. Returns 0 or a negative errno. */
int ferry_place_attach(const struct ferry_place *place, int socket, bool listening);

#endif
