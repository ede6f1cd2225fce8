#include "harness/launch/socket.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/text.h"
#include "util/bytes.h"

int ferry_socket_parse(const char *text, struct ferry_socket_address *address,
                       struct ferry_error *error)
{
    const char *colon = strrchr(text, ':');
    const char *host = text;
    size_t length = colon ? (size_t)(colon - text) : 0;
    const bool digits = colon && strspn(colon + 1, "0123456789") == strlen(colon + 1);
    const unsigned long port = digits ? strtoul(colon + 1, NULL, 10) : 0;

    if (length >= 2 && host[0] == '[' && host[length - 1] == ']') {
        host++;
        length -= 2;
    }
    if (!length || length >= sizeof(address->host) || !port || port > UINT16_MAX)
        return ferry_fail(error, -EINVAL, "'%s' is not HOST:PORT, with a port from 1 to 65535",
                          text);
    memcpy(address->host, host, length);
    address->host[length] = '\0';
    address->port = (uint16_t)port;
    return 0;
}

int ferry_socket_name(int socket, bool peer, struct ferry_socket_address *address)
{
    struct sockaddr_storage storage;
    struct sockaddr *name = (struct sockaddr *)&storage;
    socklen_t length = sizeof(storage);
    char port[8];

    if ((peer ? getpeername(socket, name, &length) : getsockname(socket, name, &length)) != 0)
        return -errno;
    if (getnameinfo(name, length, address->host, sizeof(address->host), port, sizeof(port),
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return -EINVAL;
    address->port = (uint16_t)strtoul(port, NULL, 10);
    return 0;
}

bool ferry_socket_is_loopback(const struct ferry_socket_address *numeric)
{
    return strncmp(numeric->host, "127.", 4) == 0 || strcmp(numeric->host, "::1") == 0;
}

static int resolve(const struct ferry_socket_address *address, struct addrinfo **list,
                   struct ferry_error *error)
{
    const struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    char port[8];

    (void)snprintf(port, sizeof(port), "%u", address->port);
    const int status = getaddrinfo(address->host, port, &hints, list);

    if (status)
        return ferry_fail(error, -EHOSTUNREACH, "cannot find the host %s: %s", address->host,
                          gai_strerror(status));
    return 0;
}

static void enable(int socket, int level, int option)
{
    const int on = 1;

    (void)setsockopt(socket, level, option, &on, sizeof(on));
}

static int open_for(const struct addrinfo *info)
{
    const int opened = socket(info->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    return opened < 0 ? -errno : opened;
}

static bool is_wildcard(const struct sockaddr *address)
{
    static const uint8_t mapped_any[16] = {[10] = 0xff, [11] = 0xff};
    const struct sockaddr_in *v4 = (const void *)address;
    const struct sockaddr_in6 *v6 = (const void *)address;

    if (address->sa_family == AF_INET)
        return v4->sin_addr.s_addr == htonl(INADDR_ANY);
    return address->sa_family == AF_INET6 &&
           (memcmp(&v6->sin6_addr, &in6addr_any, sizeof(in6addr_any)) == 0 ||
            memcmp(&v6->sin6_addr, mapped_any, sizeof(mapped_any)) == 0);
}

static int listen_at(const struct addrinfo *info)
{
    const int socket = open_for(info);

    if (socket < 0)
        return socket;
    enable(socket, SOL_SOCKET, SO_REUSEADDR);
    if (bind(socket, info->ai_addr, info->ai_addrlen) == 0 && listen(socket, SOMAXCONN) == 0)
        return socket;
    const int status = -errno;

    close(socket);
    return status;
}

int ferry_socket_listen(const struct ferry_socket_address *address, struct ferry_error *error)
{
    struct addrinfo *list;
    int socket = resolve(address, &list, error);

    if (socket)
        return socket;
    socket = -EADDRNOTAVAIL;
    for (const struct addrinfo *info = list; info && socket < 0; info = info->ai_next)
        socket = is_wildcard(info->ai_addr) ? -EDESTADDRREQ : listen_at(info);
    freeaddrinfo(list);
    if (socket == -EDESTADDRREQ)
        return ferry_fail(error, socket,
                          "%s is every address of this machine; name the one to listen on",
                          address->host);
    if (socket < 0)
        return ferry_fail(error, socket, "cannot listen on %s:%u: %s", address->host, address->port,
                          strerror(-socket));
    return socket;
}

int ferry_socket_accept(int listener)
{
    const int socket = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (socket < 0)
        return -errno;
    enable(socket, IPPROTO_TCP, TCP_NODELAY);
    return socket;
}

static int connect_by(int socket, const struct addrinfo *info, uint64_t deadline_ns)
{
    struct pollfd ready = {socket, POLLOUT, 0};
    int problem = 0;
    socklen_t length = sizeof(problem);

    if (connect(socket, info->ai_addr, info->ai_addrlen) != 0 && errno != EINPROGRESS)
        return -errno;
    const int count = poll(&ready, 1, ferry_clock_timeout_ms(ferry_clock_ns(), deadline_ns));

    if (count == 0)
        return -ETIMEDOUT;
    if (count < 0 || getsockopt(socket, SOL_SOCKET, SO_ERROR, &problem, &length) != 0)
        return -errno;
    return -problem;
}

static int dial_at(const struct addrinfo *info, uint64_t ticket, uint64_t deadline_ns)
{
    uint8_t bytes[FERRY_TICKET_SIZE];
    const int socket = open_for(info);

    if (socket < 0)
        return socket;
    enable(socket, IPPROTO_TCP, TCP_NODELAY);
    ferry_store64(bytes, ticket);
    int status = connect_by(socket, info, deadline_ns);

    if (!status && send(socket, bytes, sizeof(bytes), MSG_NOSIGNAL) != (ssize_t)sizeof(bytes))
        status = -ECONNRESET;
    if (status)
        close(socket);
    return status ? status : socket;
}

int ferry_socket_dial(const struct ferry_socket_address *address, uint64_t ticket,
                      uint64_t deadline_ns, struct ferry_error *error)
{
    struct addrinfo *list;
    int socket = resolve(address, &list, error);

    if (socket)
        return socket;
    socket = -EADDRNOTAVAIL;
    for (const struct addrinfo *info = list; info && socket < 0; info = info->ai_next)
        socket = dial_at(info, ticket, deadline_ns);
    freeaddrinfo(list);
    if (socket < 0)
        return ferry_fail(error, socket, "cannot reach %s:%u: %s", address->host, address->port,
                          strerror(-socket));
    return socket;
}
