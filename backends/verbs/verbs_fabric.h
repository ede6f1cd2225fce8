/* The fabric on libibverbs: InfiniBand, RoCE and soft-RoCE. */
#ifndef FERRY_BACKENDS_VERBS_FABRIC_H
#define FERRY_BACKENDS_VERBS_FABRIC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "core/api/fabric.h"
#include "os/error.h"

enum {
    FERRY_VERBS_ANY_GID = -1
};

struct ferry_verbs_options {
    const char *device; /* NULL or "": the first with an active port, InfiniBand before RoCE. */
    uint32_t port;      /* 0: the first active one. */
    int32_t gid_index;  /* FERRY_VERBS_ANY_GID: none on InfiniBand; on RoCE, v2 and IPv4 first. */
    uint32_t pkey;      /* The key itself; 0: the port's first, full memberships before limited. */
    uint32_t service_level; /* 0 to 15. */
    uint32_t inline_size;   /* The most inline bytes to ask of the adapter. */
    bool needs_address;     /* With any GID on RoCE, a link-local one is -ENETDOWN. */
};

/* Opens a fabric, not yet started, which is closed through its ops. On failure `error` has cause
 * and remedy: -ENODEV (no such device, port, GID or partition), -ENETDOWN (no active port),
 * -ENOMEM (the locked-memory limit is too low to begin), -EINVAL (an option is out of range).
 *
 * If the locked-memory limit refuses a queue or a registration later, that call returns -ENOMEM,
 * and the first such refusal warns how to raise the limit. */
int ferry_verbs_open(const struct ferry_verbs_options *options, struct ferry_fabric **fabric,
                     struct ferry_error *error);

/* Its GID, and on InfiniBand its LID. False, with `text` untouched, if it is no verbs address. */
bool ferry_verbs_address_describe(const struct ferry_fabric_address *address, char *text,
                                  size_t size);

#endif
