/* The fabric on libfabric: connected endpoints of one provider, and `udp` for datagrams. */
#ifndef FERRY_BACKENDS_OFI_FABRIC_H
#define FERRY_BACKENDS_OFI_FABRIC_H

#include "core/api/fabric.h"
#include "os/error.h"
#include "os/text.h"

/* NULL or "" takes the default. */
struct ferry_ofi_options {
    const char *provider; /* Default "tcp". */
    const char *device;   /* The provider's domain: an interface for tcp, an adapter for verbs. */
    /* The local IP address, in numbers. The default is the device's; with no device either, it is
     * loopback if the provider can use that, and else its first. */
    const char *address;
};

/* Loading libfabric takes a good part of a second in each process. Before forking many that will
 * use `provider`, this does as much of it as they can inherit. Like the calls below, it sets
 * FI_MR_CACHE_MAX_COUNT to 0 in the environment. -ENOENT if the library is missing.
 *
 * After either call below, a forked child cannot use the verbs provider. */
int ferry_ofi_preload(const char *provider, struct ferry_error *error);

/* Appends the names of the providers that find a device on this machine, one to a line. */
int ferry_ofi_list_providers(struct ferry_text *names, struct ferry_error *error);

/* Opens a fabric, not yet started, which is closed through its ops. On failure `error` has cause
 * and remedy: -ENOENT (no libfabric), -ENODEV (no such provider, device or address), -EOPNOTSUPP
 * (the provider lacks something, which is named), -EINVAL (the address is not one), -EPERM (such a
 * child). */
int ferry_ofi_open(const struct ferry_ofi_options *options, struct ferry_fabric **fabric,
                   struct ferry_error *error);

/* "IP:PORT". False, with `text` untouched, if the bytes are no address of this backend's. */
bool ferry_ofi_address_describe(const struct ferry_fabric_address *address, char *text,
                                size_t size);

#endif
