/* IP endpoints, and the bytes by which peers know them. */
#ifndef FERRY_BACKENDS_OFI_ADDRESS_H
#define FERRY_BACKENDS_OFI_ADDRESS_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "core/api/fabric.h"

union ofi_socket {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* What a queue pair's address holds. */
struct ofi_qp_name {
    union ofi_socket listener;
    uint32_t number;
    uint64_t secret; /* Tells it from earlier holders of the number, and from strangers. */
    uint64_t guard_key;
    uint64_t guard_base;
};

bool ferry_ofi_socket_equals(const union ofi_socket *a, const union ofi_socket *b);
size_t ferry_ofi_socket_size(const union ofi_socket *socket);
/* Whether it is an IP address that names one machine, with no need of an interface beside it. */
bool ferry_ofi_socket_is_unicast(const union ofi_socket *socket);
bool ferry_ofi_socket_is_loopback(const union ofi_socket *socket);

void ferry_ofi_address_write(const union ofi_socket *socket, struct ferry_fabric_address *address);
void ferry_ofi_qp_address_write(const struct ofi_qp_name *name, struct ferry_qp_address *address);

/* -EINVAL if the bytes are no such address; -ENETUNREACH if `self` cannot reach it. */
int ferry_ofi_address_read(const union ofi_socket *self, const struct ferry_fabric_address *address,
                           union ofi_socket *socket);
int ferry_ofi_qp_address_read(const union ofi_socket *self, const struct ferry_qp_address *address,
                              struct ofi_qp_name *name);

#endif
