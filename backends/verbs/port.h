/* Chooses an adapter, a port, a GID and a partition, and names endpoints on them. */
#ifndef FERRY_BACKENDS_VERBS_PORT_H
#define FERRY_BACKENDS_VERBS_PORT_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "backends/verbs/verbs_fabric.h"

enum ferry_roce_version {
    FERRY_ROCE_V1,
    FERRY_ROCE_V2,
    FERRY_ROCE_VERSIONS,
};

enum {
    FERRY_PKEY_BASE = 0x7fff,
    FERRY_PKEY_FULL_MEMBER = 0x8000,
};

struct ferry_verbs_port {
    struct ibv_context *context;
    struct ibv_device_attr device;
    struct ibv_port_attr attributes;
    union ibv_gid gid;
    uint16_t pkey; /* As in the table: big-endian, with its membership bit. */
    uint16_t pkey_index;
    uint8_t number;
    uint8_t gid_index;
    /* On RoCE: a bit for each version in which the port has `gid`, and its index there. */
    uint8_t roce_versions;
    uint8_t roce_indexes[FERRY_ROCE_VERSIONS];
    uint8_t service_level;
    bool ethernet;
    bool soft_roce;
    bool always_global; /* Every path from it or to it gets a global route header. */
};

/* The caller closes `port->context`. Errors are those of ferry_verbs_open. */
int ferry_verbs_port_open(const struct ferry_verbs_options *options, struct ferry_verbs_port *port,
                          struct ferry_error *error);
/* Whether the LID, GID and partition that peers know this port by still hold. */
bool ferry_verbs_port_unchanged(const struct ferry_verbs_port *port);

/* A queue pair somewhere, connected or datagram. */
struct ferry_verbs_peer {
    struct ibv_ah_attr path;
    uint32_t qp_number;
    uint32_t first_packet;
};

/* `size` is that of a fabric's or a queue pair's address. */
void ferry_verbs_address_write(const struct ferry_verbs_port *port, uint32_t qp_number,
                               uint32_t first_packet, uint8_t *bytes, size_t size);
/* -EINVAL if the bytes are no verbs address. -EAFNOSUPPORT if this port can never reach it; the
 * first of each cause is explained in a warning. */
int ferry_verbs_address_read(const struct ferry_verbs_port *port, const uint8_t *bytes, size_t size,
                             struct ferry_verbs_peer *peer);

#endif
