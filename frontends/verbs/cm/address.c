/* rdma_getaddrinfo, which is getaddrinfo with a few more fields. */
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "frontends/verbs/cm/id.h"

socklen_t cm_address_size(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET)
        return sizeof(struct sockaddr_in);
    return address->sa_family == AF_INET6 ? sizeof(struct sockaddr_in6) : 0;
}

bool cm_address_is_any(const struct sockaddr *address)
{
    const union ferry_verbs_address *either = (const union ferry_verbs_address *)address;

    if (address->sa_family == AF_INET)
        return ((const struct sockaddr_in *)address)->sin_addr.s_addr == INADDR_ANY;
    return address->sa_family != AF_INET6 || IN6_IS_ADDR_UNSPECIFIED(&either->v6.sin6_addr);
}

/* Unless there is one already, or nothing to copy. */
static bool keep_address(struct sockaddr **to, socklen_t *to_size, const struct sockaddr *from,
                         socklen_t size)
{
    if (*to || !from || !size)
        return true;
    *to = malloc(size);
    if (!*to)
        return false;
    memcpy(*to, from, size);
    *to_size = size;
    return true;
}

static int look_up(const char *node, const char *service, struct rdma_addrinfo *result)
{
    const bool passive = result->ai_flags & RAI_PASSIVE;
    const struct addrinfo hints = {
        .ai_flags =
            (passive ? AI_PASSIVE : 0) | (result->ai_flags & RAI_NUMERICHOST ? AI_NUMERICHOST : 0),
        .ai_family = result->ai_family,
        .ai_socktype = result->ai_qp_type == IBV_QPT_UD ? SOCK_DGRAM : SOCK_STREAM};
    struct addrinfo *found;
    const int status = getaddrinfo(node, service, &hints, &found);

    if (status)
        return status;
    result->ai_family = found->ai_family;

    const bool kept = keep_address(passive ? &result->ai_src_addr : &result->ai_dst_addr,
                                   passive ? &result->ai_src_len : &result->ai_dst_len,
                                   found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    return kept ? 0 : -1;
}

FERRY_EXPORT int rdma_getaddrinfo(const char *node, const char *service,
                                  const struct rdma_addrinfo *hints, struct rdma_addrinfo **results)
{
    static const struct rdma_addrinfo no_hints;

    if (!node && !service && !hints)
        return ferry_verbs_minus_one(EINVAL);
    if (!hints)
        hints = &no_hints;

    struct rdma_addrinfo *result = calloc(1, sizeof(*result));
    if (!result)
        return -1;
    const bool datagrams = hints->ai_qp_type == IBV_QPT_UD || hints->ai_port_space == RDMA_PS_UDP ||
                           hints->ai_port_space == RDMA_PS_IPOIB;
    *result = (struct rdma_addrinfo){.ai_flags = hints->ai_flags,
                                     .ai_family = hints->ai_family,
                                     .ai_qp_type = hints->ai_qp_type,
                                     .ai_port_space = hints->ai_port_space};
    if (!result->ai_qp_type)
        result->ai_qp_type = datagrams ? IBV_QPT_UD : IBV_QPT_RC;
    if (!result->ai_port_space)
        result->ai_port_space = datagrams ? RDMA_PS_UDP : RDMA_PS_TCP;

    int status = node || service ? look_up(node, service, result) : 0;
    if (!status && !(keep_address(&result->ai_src_addr, &result->ai_src_len, hints->ai_src_addr,
                                  hints->ai_src_len) &&
                     keep_address(&result->ai_dst_addr, &result->ai_dst_len, hints->ai_dst_addr,
                                  hints->ai_dst_len)))
        status = -1;
    if (status)
        rdma_freeaddrinfo(result);
    else
        *results = result;
    return status;
}

FERRY_EXPORT void rdma_freeaddrinfo(struct rdma_addrinfo *results)
{
    while (results) {
        struct rdma_addrinfo *next = results->ai_next;

        free(results->ai_src_addr);
        free(results->ai_dst_addr);
        free(results);
        results = next;
    }
}
