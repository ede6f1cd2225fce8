/* The few calls of libfabric that are not inline. They are valid after ferry_ofi_load. */
#ifndef FERRY_BACKENDS_OFI_LIBRARY_H
#define FERRY_BACKENDS_OFI_LIBRARY_H

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#define OFI_API_VERSION FI_VERSION(1, 9)

struct ferry_ofi_library {
    __typeof__(fi_getinfo) *getinfo;
    __typeof__(fi_freeinfo) *freeinfo;
    __typeof__(fi_dupinfo) *dupinfo;
    __typeof__(fi_fabric) *fabric;
    __typeof__(fi_strerror) *strerror;
};

extern struct ferry_ofi_library ferry_ofi_library;

/* Closes a libfabric object, if there is one, and forgets it. */
#define OFI_CLOSE(object) ((object) ? (void)fi_close(&(object)->fid) : (void)0, (object) = NULL)

/* A result of libfabric's as 0 or a negative errno. */
static inline int ofi_error(ssize_t result)
{
    return result <= -FI_ERRNO_OFFSET ? -FI_EIO : (int)result;
}

#endif
