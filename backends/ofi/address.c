#include "backends/ofi/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "backends/ofi/ofi_fabric.h"
#include "util/bytes.h"

enum {
    AT_TAG = 0,
    AT_VERSION = 1,
    AT_PORT = 2,
    AT_IP = 4,
    SOCKET_SIZE = 20,
    AT_NUMBER = 20,
    AT_SECRET = 24,
    AT_GUARD_KEY = 32,
    AT_GUARD_BASE = 40,

    TAG = 'O', /* Another layout takes another tag. */
    IP_V4 = 4,
    IP_V6 = 6,
};

bool ferry_ofi_socket_equals(const union ofi_socket *a, const union ofi_socket *b)
{
    if (a->any.sa_family != b->any.sa_family)
        return false;
    if (a->any.sa_family == AF_INET)
        return a->v4.sin_port == b->v4.sin_port && a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr;
    return a->v6.sin6_port == b->v6.sin6_port &&
           IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr);
}

size_t ferry_ofi_socket_size(const union ofi_socket *socket)
{
    return socket->any.sa_family == AF_INET ? sizeof(socket->v4) : sizeof(socket->v6);
}

bool ferry_ofi_socket_is_unicast(const union ofi_socket *socket)
{
    const struct in6_addr *v6 = &socket->v6.sin6_addr;
    const uint32_t v4 = ntohl(socket->v4.sin_addr.s_addr);

    if (socket->any.sa_family == AF_INET)
        return v4 != INADDR_ANY && v4 != INADDR_BROADCAST && !IN_MULTICAST(v4);
    return socket->any.sa_family == AF_INET6 && !IN6_IS_ADDR_UNSPECIFIED(v6) &&
           !IN6_IS_ADDR_MULTICAST(v6) && !IN6_IS_ADDR_LINKLOCAL(v6);
}

bool ferry_ofi_socket_is_loopback(const union ofi_socket *socket)
{
    if (socket->any.sa_family == AF_INET)
        return ntohl(socket->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(&socket->v6.sin6_addr);
}

static void write_socket(const union ofi_socket *socket, uint8_t *bytes, size_t size)
{
    memset(bytes, 0, size);
    bytes[AT_TAG] = TAG;
    if (socket->any.sa_family == AF_INET) {
        bytes[AT_VERSION] = IP_V4;
        ferry_store16(bytes + AT_PORT, ntohs(socket->v4.sin_port));
        memcpy(bytes + AT_IP, &socket->v4.sin_addr, sizeof(socket->v4.sin_addr));
    } else {
        bytes[AT_VERSION] = IP_V6;
        ferry_store16(bytes + AT_PORT, ntohs(socket->v6.sin6_port));
        memcpy(bytes + AT_IP, &socket->v6.sin6_addr, sizeof(socket->v6.sin6_addr));
    }
}

/* The first `size` bytes must be exactly what this socket would be written as. */
static int read_socket(const union ofi_socket *self, const uint8_t *bytes, size_t size,
                       union ofi_socket *socket)
{
    const uint16_t port = htons(ferry_load16(bytes + AT_PORT));
    uint8_t canonical[FERRY_FABRIC_ADDRESS_SIZE];

    memset(socket, 0, sizeof(*socket));
    if (bytes[AT_VERSION] == IP_V4) {
        socket->v4.sin_family = AF_INET;
        socket->v4.sin_port = port;
        memcpy(&socket->v4.sin_addr, bytes + AT_IP, sizeof(socket->v4.sin_addr));
    } else {
        socket->v6.sin6_family = AF_INET6;
        socket->v6.sin6_port = port;
        memcpy(&socket->v6.sin6_addr, bytes + AT_IP, sizeof(socket->v6.sin6_addr));
    }
    write_socket(socket, canonical, size);
    if (memcmp(canonical, bytes, size) != 0 || port == 0 || !ferry_ofi_socket_is_unicast(socket))
        return -EINVAL;
    /* What is bound to loopback stays there, whatever address a packet claims. */
    if (socket->any.sa_family != self->any.sa_family ||
        (ferry_ofi_socket_is_loopback(self) && !ferry_ofi_socket_is_loopback(socket)))
        return -ENETUNREACH;
    return 0;
}

void ferry_ofi_address_write(const union ofi_socket *socket, struct ferry_fabric_address *address)
{
    write_socket(socket, address->bytes, sizeof(address->bytes));
}

int ferry_ofi_address_read(const union ofi_socket *self, const struct ferry_fabric_address *address,
                           union ofi_socket *socket)
{
    return read_socket(self, address->bytes, sizeof(address->bytes), socket);
}

bool ferry_ofi_address_describe(const struct ferry_fabric_address *address, char *text, size_t size)
{
    const uint8_t *bytes = address->bytes;
    const bool v4 = bytes[AT_VERSION] == IP_V4;
    char ip[INET6_ADDRSTRLEN];

    if (bytes[AT_TAG] != TAG || !inet_ntop(v4 ? AF_INET : AF_INET6, bytes + AT_IP, ip, sizeof(ip)))
        return false;
    (void)snprintf(text, size, v4 ? "%s:%u" : "[%s]:%u", ip, ferry_load16(bytes + AT_PORT));
    return true;
}

void ferry_ofi_qp_address_write(const struct ofi_qp_name *name, struct ferry_qp_address *address)
{
    write_socket(&name->listener, address->bytes, sizeof(address->bytes));
    ferry_store32(address->bytes + AT_NUMBER, name->number);
    ferry_store64(address->bytes + AT_SECRET, name->secret);
    ferry_store64(address->bytes + AT_GUARD_KEY, name->guard_key);
    ferry_store64(address->bytes + AT_GUARD_BASE, name->guard_base);
}

int ferry_ofi_qp_address_read(const union ofi_socket *self, const struct ferry_qp_address *address,
                              struct ofi_qp_name *name)
{
    name->number = ferry_load32(address->bytes + AT_NUMBER);
    name->secret = ferry_load64(address->bytes + AT_SECRET);
    name->guard_key = ferry_load64(address->bytes + AT_GUARD_KEY);
    name->guard_base = ferry_load64(address->bytes + AT_GUARD_BASE);
    return read_socket(self, address->bytes, SOCKET_SIZE, &name->listener);
}
