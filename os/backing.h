/* Tells whether the pages behind a range of addresses are still those that a device was given. It
 * asks the kernel each time, so it needs no hook in munmap and misses no way to replace them. */
#ifndef FERRY_OS_BACKING_H
#define FERRY_OS_BACKING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What the device holds, which no other memory can have until it lets go. */
enum ferry_backing_kind {
    FERRY_BACKING_CLOSED,
    FERRY_BACKING_NOTHING, /* It goes by addresses, as a socket does, and so is never stale. */
    FERRY_BACKING_FRAMES,  /* Pinned pages. Since Linux 4.0 only root is told which. */
    FERRY_BACKING_FILES,   /* Parts of files that are mapped shared, as the SCIF shim has them. */
};

/* A zeroed one is closed. */
struct ferry_backing {
    enum ferry_backing_kind kind;
    int descriptor; /* -1 if the kernel has none to give. */
};

void ferry_backing_open(struct ferry_backing *backing, enum ferry_backing_kind kind);
void ferry_backing_close(struct ferry_backing *backing);

/* A number that changes if any page of the range is replaced. 0 if that cannot be told, or if part
 * of the range is not backed in that way. */
uint64_t ferry_backing_digest(const struct ferry_backing *backing, const void *start,
                              size_t length);

#endif
