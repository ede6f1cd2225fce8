/* TCP between a coordinator and processes on other machines. Whoever dials first sends a ticket, a
 * random number that the listener gave out, which says who it is. Failure is a negative errno. */
#ifndef FERRY_HARNESS_LAUNCH_SOCKET_H
#define FERRY_HARNESS_LAUNCH_SOCKET_H

#include <stdbool.h>
#include <stdint.h>

#include "os/error.h"

enum {
    FERRY_HOST_SIZE = 256,
    FERRY_TICKET_SIZE = 8,
};

struct ferry_socket_address {
    char host[FERRY_HOST_SIZE]; /* A name, or an IP address in numbers. */
    uint16_t port;
};

/* "HOST:PORT" or "[IPV6]:PORT". */
int ferry_socket_parse(const char *text, struct ferry_socket_address *address,
                       struct ferry_error *error);
/* One end of a socket, in numbers. */
int ferry_socket_name(int socket, bool peer, struct ferry_socket_address *address);
bool ferry_socket_is_loopback(const struct ferry_socket_address *numeric);

/* These three return a descriptor that does not block, and is closed by exec. */
/* On one address: a wildcard is -EDESTADDRREQ. Port 0 takes a free one. */
int ferry_socket_listen(const struct ferry_socket_address *address, struct ferry_error *error);
int ferry_socket_accept(int listener);
int ferry_socket_dial(const struct ferry_socket_address *address, uint64_t ticket,
                      uint64_t deadline_ns, struct ferry_error *error);

#endif
