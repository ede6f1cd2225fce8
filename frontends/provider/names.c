/* rxm takes only socket addresses, so a name is a short address dressed as an IPv6 one.
 *
 * A core does not answer another job, and silence is also what a rank that computes gives. So the
 * port is masked with 11 bits of a hash of the job's key, and a peer with another key fails at
 * once. */
#include <arpa/inet.h>
#include <string.h>

#include "frontends/provider/objects.h"
#include "util/bytes.h"
#include "util/hash.h"

enum {
    AT_FLOW = 16,
    AT_SCOPE = 20,
    AT_PORT = 24, /* Its high byte. */

    PORT_NOT_ZERO = 0x80,
    PORT_JOB_BITS = 0xff70,
    PORT_SERVICE = PROVIDER_LISTENERS_MAX - 1,
};

static uint32_t job_mask(const struct provider_fabric *fabric)
{
    return (uint32_t)ferry_hash_mix(ferry_hash_mix(0, fabric->job_key), 0) & PORT_JOB_BITS;
}

/* When two ranks connect to each other at once, rxm compares only IP address and port. This makes
 * those depend on the rest. Doing it again undoes it. */
static void fold(struct ferry_short_address *address)
{
    const uint64_t rest =
        ferry_hash_mix(ferry_hash_mix(1, ferry_load64(address->bytes + AT_FLOW)), 0);

    ferry_store64(address->bytes, ferry_load64(address->bytes) ^ rest);
}

void provider_name_write(const struct provider_fabric *fabric, const struct ferry_address *address,
                         uint32_t service, struct sockaddr_in6 *name)
{
    struct ferry_short_address shortened;

    ferry_address_shorten(address, &shortened);
    fold(&shortened);
    const uint32_t port = (uint32_t)shortened.bytes[AT_PORT] << 8 | PORT_NOT_ZERO | service;

    name->sin6_family = AF_INET6;
    name->sin6_port = htons((uint16_t)(port ^ job_mask(fabric)));
    memcpy(&name->sin6_addr, shortened.bytes, AT_FLOW);
    memcpy(&name->sin6_flowinfo, shortened.bytes + AT_FLOW, sizeof(name->sin6_flowinfo));
    memcpy(&name->sin6_scope_id, shortened.bytes + AT_SCOPE, sizeof(name->sin6_scope_id));
}

int provider_name_read(const struct provider_fabric *fabric, const struct sockaddr_in6 *name,
                       struct ferry_address *address, uint32_t *service)
{
    struct ferry_short_address shortened;

    if (!name || name->sin6_family != AF_INET6)
        return -FI_EINVAL;
    const uint32_t port = ntohs(name->sin6_port) ^ job_mask(fabric);

    memcpy(shortened.bytes, &name->sin6_addr, AT_FLOW);
    memcpy(shortened.bytes + AT_FLOW, &name->sin6_flowinfo, sizeof(name->sin6_flowinfo));
    memcpy(shortened.bytes + AT_SCOPE, &name->sin6_scope_id, sizeof(name->sin6_scope_id));
    shortened.bytes[AT_PORT] = (uint8_t)(port >> 8);
    fold(&shortened);
    *service = port & PORT_SERVICE;
    if ((uint8_t)port != (PORT_NOT_ZERO | *service))
        return -FI_ENETUNREACH;
    return ferry_address_expand(fabric->context, &shortened, address);
}

int provider_name_give(const struct provider_fabric *fabric, const struct ferry_address *address,
                       uint32_t service, void *name, size_t *length)
{
    struct sockaddr_in6 whole;
    const size_t room = *length;

    provider_name_write(fabric, address, service, &whole);
    if (room > 0)
        memcpy(name, &whole, ferry_min64(room, sizeof(whole)));
    *length = sizeof(whole);
    return room < sizeof(whole) ? -FI_ETOOSMALL : 0;
}

/* fi_cm(3) has longer data cut short. */
size_t provider_greeting_write(const struct provider_fabric *fabric, const void *data,
                               size_t length, uint8_t greeting[FERRY_PRIVATE_DATA_MAX])
{
    length = data ? ferry_min64(length, PROVIDER_CM_DATA_MAX) : 0;
    greeting[0] = (uint8_t)fabric->role;
    if (length > 0)
        memcpy(greeting + 1, data, length);
    return length + 1;
}

const uint8_t *provider_greeting_read(const struct ferry_connection *connection, size_t *length,
                                      enum ferry_role *role)
{
    const uint8_t *greeting = ferry_private_data(connection, length);

    *role = *length > 0 ? (enum ferry_role)greeting[0] : FERRY_ROLE_FAR;
    if (*length == 0)
        return NULL;
    --*length;
    return greeting + 1;
}
