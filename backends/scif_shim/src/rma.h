/* Transfers and fences. Each call returns what its namesakes in scif.h do. */
#ifndef SHIM_RMA_H
#define SHIM_RMA_H

#include "endpoint.h"

struct shim_transfer {
    bool to_peer;
    bool by_address; /* The local side is `address`, not `local_offset`. */
    uint8_t *address;
    int64_t local_offset;
    int64_t peer_offset;
    uint64_t length;
    int flags;
};

struct shim_signal {
    int64_t offset;
    uint64_t value;
};

int shim_transfer(struct shim_call *call, const struct shim_transfer *transfer);
int shim_fence_mark(struct shim_call *call, int flags, int *mark);
int shim_fence_wait(struct shim_call *call, int mark);
int shim_fence_signal(struct shim_call *call, struct shim_signal local, struct shim_signal remote,
                      int flags);

#endif
