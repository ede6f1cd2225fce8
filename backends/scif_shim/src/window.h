/* Windows and mappings. Each call returns what its namesake in scif.h does. */
#ifndef SHIM_WINDOW_H
#define SHIM_WINDOW_H

#include "endpoint.h"

int64_t shim_register(struct shim_call *call, uint8_t *start, uint64_t length, int64_t offset,
                      int rights, int flags);
int shim_unregister(struct shim_call *call, int64_t offset, uint64_t length);
/* `*address` is the hint, and then the mapping. */
int shim_mmap(struct shim_call *call, void **address, uint64_t length, int protection, int flags,
              int64_t offset);

#endif
