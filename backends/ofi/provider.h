/* Finds a provider that has all that the backend needs, or says what is missing. */
#ifndef FERRY_BACKENDS_OFI_PROVIDER_H
#define FERRY_BACKENDS_OFI_PROVIDER_H

#include <stdbool.h>

#include "backends/ofi/address.h"
#include "backends/ofi/library.h"
#include "backends/ofi/ofi_fabric.h"

struct ofi_provider {
    struct fi_info *connected;
    struct fi_info *datagram;
    union ofi_socket address; /* Of both, with no port. */
    uint64_t delivered;       /* The flag by which a write completes once it is in place. */
    bool needs_guard;         /* It moves bytes in software: see guard.h. */
    bool needs_receives;      /* Each immediate uses up a receive of its endpoint. */
    bool has_sockets;         /* Each endpoint is one TCP socket: see stream.h. */
    bool is_verbs;
};

/* Errors are those of ferry_ofi_open. ferry_ofi_provider_free undoes it, even after one. */
int ferry_ofi_provider_find(const struct ferry_ofi_options *options, struct ofi_provider *provider,
                            struct ferry_error *error);
void ferry_ofi_provider_free(struct ofi_provider *provider);
/* Says what the provider lacks, and returns -EOPNOTSUPP. */
int ferry_ofi_refuse(const char *name, const char *lack, struct ferry_error *error);

#endif
