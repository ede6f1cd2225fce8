/* Finds and loads libscif. */
#ifndef FERRY_BACKENDS_SCIF_LIBRARY_H
#define FERRY_BACKENDS_SCIF_LIBRARY_H

#include <limits.h>
#include <scif.h>

#include "backends/scif/scif_bus.h"

/* clang-format off */
#define FERRY_SCIF_CALLS(X)                                                                \
    X(open) X(close) X(bind) X(listen) X(connect) X(accept) X(send) X(recv) X(register)    \
    X(unregister) X(mmap) X(munmap) X(readfrom) X(writeto) X(fence_signal) X(get_nodeIDs)  \
    X(poll)
/* clang-format on */

struct ferry_scif_library {
#define X(name) __typeof__(scif_##name) *scif_##name;
    FERRY_SCIF_CALLS(X)
#undef X
    bool emulated;
    char path[PATH_MAX];
};

/* The library stays loaded for good. Errors as ferry_scif_probe. Any thread may call it. */
int ferry_scif_load(enum ferry_scif_choice choice, const struct ferry_scif_library **library,
                    struct ferry_error *error);

#endif
