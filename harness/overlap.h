/* The overlap checker: judges the transfers that touch one pool, knowing nothing of slices.
 *
 * Bytes that a transfer puts in a pool are live from the moment it begins until another transfer
 * has finished reading them. No transfer may write live bytes, and none may read bytes that are not
 * waiting for it. Steps take constant time unless very many small transfers are live. */
#ifndef FERRY_HARNESS_OVERLAP_H
#define FERRY_HARNESS_OVERLAP_H

#include <stdbool.h>
#include <stdint.h>

#include "util/allocator.h"

struct ferry_overlap;

enum ferry_overlap_mover {
    FERRY_OVERLAP_BUS_DMA,
    FERRY_OVERLAP_RDMA_READ,
    FERRY_OVERLAP_RDMA_WRITE,
};

/* One transfer's use of the pool. The range is not empty. */
struct ferry_overlap_use {
    uint64_t time_ns; /* When it began. */
    uint32_t offset;
    uint32_t length;
    enum ferry_overlap_mover mover;
    bool fills; /* It writes into the pool; otherwise it reads from it. */
};

enum ferry_overlap_fault {
    FERRY_OVERLAP_BEING_FILLED, /* `earlier` is still writing the bytes. */
    FERRY_OVERLAP_UNREAD,       /* `earlier` wrote them, and nothing has forwarded them yet. */
    FERRY_OVERLAP_BEING_READ,   /* `earlier` is still reading them. */
    FERRY_OVERLAP_NOT_STAGED,   /* A read of bytes that nothing put there; `earlier` is zero. */
    FERRY_OVERLAP_OUTSIDE,      /* The range leaves the pool; likewise. */
};

struct ferry_overlap_clash {
    enum ferry_overlap_fault fault;
    struct ferry_overlap_use earlier; /* What is left of it. */
    struct ferry_overlap_use later;
    uint32_t offset; /* The first run of bytes at fault. */
    uint32_t length;
};

/* For a pool of 1 byte to 2 GiB. The allocator is borrowed, and asked again whenever more transfers
 * are live than ever before. Returns 0 or -ENOMEM. */
int ferry_overlap_open(struct ferry_allocator *allocator, uint64_t pool_size,
                       struct ferry_overlap **opened);
void ferry_overlap_close(struct ferry_overlap *overlap);

/* A transfer may touch its range from now on. Returns 0; -EEXIST with `clash` filled in; or
 * -ENOMEM. After an error the use is not recorded, though ending it does no harm. */
int ferry_overlap_begin(struct ferry_overlap *overlap, const struct ferry_overlap_use *use,
                        struct ferry_overlap_clash *clash);
/* It no longer does. Unless it was `completed`, what it wrote need not be read. */
void ferry_overlap_end(struct ferry_overlap *overlap, const struct ferry_overlap_use *use,
                       bool completed);
/* Both at once, for a transfer that takes no time. */
int ferry_overlap_touch(struct ferry_overlap *overlap, const struct ferry_overlap_use *use,
                        struct ferry_overlap_clash *clash);

/* A connection has failed: the bytes now staged, or being staged, need not be read. Transfers that
 * are still touching them stay protected. */
void ferry_overlap_forgive(struct ferry_overlap *overlap);
/* The same, if `failures` has grown since the last call. A connection can end with no trace on
 * either device, so its proxy's count is all that shows it. */
void ferry_overlap_follow(struct ferry_overlap *overlap, uint64_t failures);
/* From now on, reports only transfers that touch the same bytes at the same time. For a pool whose
 * readers cannot all be seen: a peer's RDMA read of an out pool, from another process. */
void ferry_overlap_relax(struct ferry_overlap *overlap);

/* Live bytes that have not been forgiven. */
uint64_t ferry_overlap_live(const struct ferry_overlap *overlap);

#endif
