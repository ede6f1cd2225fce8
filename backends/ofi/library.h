/* The few calls of libfabric that are not inline. They are valid once it has been started. */
#ifndef FERRY_BACKENDS_OFI_LIBRARY_H
#define FERRY_BACKENDS_OFI_LIBRARY_H

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdbool.h>

#include "os/error.h"

#define OFI_API_VERSION FI_VERSION(1, 9)

struct ferry_ofi_library {
    __typeof__(fi_getinfo) *getinfo;
    __typeof__(fi_freeinfo) *freeinfo;
    __typeof__(fi_dupinfo) *dupinfo;
    __typeof__(fi_fabric) *fabric;
    __typeof__(fi_strerror) *strerror;
};

extern struct ferry_ofi_library ferry_ofi_library;

/* Loads it and starts its providers, once. -ENOENT if it is missing. */
int ferry_ofi_library_start(struct ferry_error *error);
/* Whether that was done before a fork. Starting opens the adapters, and the kernel lets only the
 * process that opened one use it. */
bool ferry_ofi_library_is_inherited(void);

/* Closes a libfabric object, if there is one, and forgets it. */
#define OFI_CLOSE(object) ((object) ? (void)fi_close(&(object)->fid) : (void)0, (object) = NULL)

/* A result of libfabric's as 0 or a negative errno. */
static inline int ofi_error(ssize_t result)
{
    return result <= -FI_ERRNO_OFFSET ? -FI_EIO : (int)result;
}

#endif
