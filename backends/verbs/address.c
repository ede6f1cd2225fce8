/* The bytes by which peers know a queue pair. */
#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "backends/verbs/port.h"
#include "os/warning.h"
#include "util/bytes.h"

enum {
    AT_TAG = 0,
    AT_LINK = 1,
    AT_LID = 2,
    AT_QP_NUMBER = 4,
    AT_FIRST_PACKET = 8,
    AT_GID = 12,
    AT_PKEY = 28,
    AT_FLAGS = 30,
    AT_PADDING = 31,

    FLAGS_ROCE_VERSIONS = (1 << FERRY_ROCE_VERSIONS) - 1,
    FLAG_GLOBAL = 1 << FERRY_ROCE_VERSIONS,

    TAG = 'W', /* Another layout takes another tag. */
    LINK_INFINIBAND = 1,
    LINK_ETHERNET = 2,

    FIRST_ORDINARY_QP = 2,
    FIELD_MAX = 0xffffff, /* Of a packet number; as a queue pair number it means multicast. */
    FIRST_MULTICAST_LID = 0xc000,
    MULTICAST_GID = 0xff,
    HOP_LIMIT = 64,
};

/* Why two ports can never talk. */
enum obstacle {
    NO_OBSTACLE,
    OTHER_LINK,
    OTHER_SUBNET,
    OTHER_FAMILY,
    OTHER_ROCE_VERSION,
    OTHER_PARTITION,
    BOTH_LIMITED,
    OBSTACLES,
};

static const char *const explanations[OBSTACLES] = {
    [OTHER_LINK] = "one port is InfiniBand and the other Ethernet; set device and port alike",
    [OTHER_SUBNET] = "it is in another InfiniBand subnet; set device and port to a shared one",
    [OTHER_FAMILY] = "one GID is IPv4 and the other IPv6; set gid_index to GIDs of one family",
    [OTHER_ROCE_VERSION] = "the GIDs share no RoCE version; set gid_index to GIDs of one version",
    [OTHER_PARTITION] = "it uses another partition; set the same pkey on both hosts",
    [BOTH_LIMITED] = "both are limited members of the partition; set pkey to one with full members",
};

static uint8_t link_of(const struct ferry_verbs_port *port)
{
    return port->ethernet ? LINK_ETHERNET : LINK_INFINIBAND;
}

void ferry_verbs_address_write(const struct ferry_verbs_port *port, uint32_t qp_number,
                               uint32_t first_packet, uint8_t *bytes, size_t size)
{
    memset(bytes, 0, size);
    bytes[AT_TAG] = TAG;
    bytes[AT_LINK] = link_of(port);
    ferry_store16(bytes + AT_LID, port->attributes.lid);
    ferry_store32(bytes + AT_QP_NUMBER, qp_number);
    ferry_store32(bytes + AT_FIRST_PACKET, first_packet);
    memcpy(bytes + AT_GID, port->gid.raw, sizeof(port->gid.raw));
    ferry_store16(bytes + AT_PKEY, ntohs(port->pkey));
    bytes[AT_FLAGS] = (uint8_t)(port->roce_versions | (port->always_global ? FLAG_GLOBAL : 0));
}

bool ferry_verbs_address_describe(const struct ferry_fabric_address *address, char *text,
                                  size_t size)
{
    const uint8_t *bytes = address->bytes;
    char gid[INET6_ADDRSTRLEN];

    if (bytes[AT_TAG] != TAG || !inet_ntop(AF_INET6, bytes + AT_GID, gid, sizeof(gid)))
        return false;
    if (bytes[AT_LINK] == LINK_INFINIBAND)
        (void)snprintf(text, size, "lid %u, gid %s", ferry_load16(bytes + AT_LID), gid);
    else
        (void)snprintf(text, size, "gid %s", gid);
    return true;
}

static bool is_ipv4(const union ibv_gid *gid)
{
    struct in6_addr address;

    memcpy(&address, gid->raw, sizeof(address));
    return IN6_IS_ADDR_V4MAPPED(&address);
}

static enum obstacle find_obstacle(const struct ferry_verbs_port *port, const uint8_t *bytes,
                                   const union ibv_gid *gid)
{
    const uint16_t own_pkey = ntohs(port->pkey);
    const uint16_t pkey = ferry_load16(bytes + AT_PKEY);

    if (bytes[AT_LINK] != link_of(port))
        return OTHER_LINK;
    /* To cross a router takes its LID, which only the subnet administrator knows. */
    if (!port->ethernet && gid->global.subnet_prefix != port->gid.global.subnet_prefix)
        return OTHER_SUBNET;
    if (port->ethernet && is_ipv4(gid) != is_ipv4(&port->gid))
        return OTHER_FAMILY;
    if (port->ethernet && !(bytes[AT_FLAGS] & port->roce_versions))
        return OTHER_ROCE_VERSION;
    if ((pkey ^ own_pkey) & FERRY_PKEY_BASE)
        return OTHER_PARTITION;
    return (pkey | own_pkey) & FERRY_PKEY_FULL_MEMBER ? NO_OBSTACLE : BOTH_LIMITED;
}

/* The caller can pass on only a number. */
static void explain_once(enum obstacle obstacle, const union ibv_gid *gid)
{
    static int explained[OBSTACLES];
    char name[INET6_ADDRSTRLEN] = "";

    if (!__sync_bool_compare_and_swap(&explained[obstacle], 0, 1))
        return;
    inet_ntop(AF_INET6, gid->raw, name, sizeof(name));
    ferry_warn("cannot reach the port %s: %s", name, explanations[obstacle]);
}

/* Both ends take the highest version that they share. */
static uint8_t source_gid_index(const struct ferry_verbs_port *port, uint8_t peer_flags)
{
    if (!port->ethernet)
        return port->gid_index;
    return port
        ->roce_indexes[peer_flags & port->roce_versions & 1 << FERRY_ROCE_V2 ? FERRY_ROCE_V2
                                                                             : FERRY_ROCE_V1];
}

int ferry_verbs_address_read(const struct ferry_verbs_port *port, const uint8_t *bytes, size_t size,
                             struct ferry_verbs_peer *peer)
{
    const uint16_t lid = ferry_load16(bytes + AT_LID);
    const uint32_t qp_number = ferry_load32(bytes + AT_QP_NUMBER);
    const uint32_t first_packet = ferry_load32(bytes + AT_FIRST_PACKET);
    const uint8_t flags = bytes[AT_FLAGS];
    enum obstacle obstacle;
    union ibv_gid gid;

    memcpy(gid.raw, bytes + AT_GID, sizeof(gid.raw));
    for (size_t at = AT_PADDING; at < size; at++)
        if (bytes[at] != 0)
            return -EINVAL;
    if (bytes[AT_TAG] != TAG || qp_number < FIRST_ORDINARY_QP || qp_number >= FIELD_MAX ||
        first_packet > FIELD_MAX || gid.global.interface_id == 0 || gid.raw[0] == MULTICAST_GID ||
        flags & ~(FLAGS_ROCE_VERSIONS | FLAG_GLOBAL))
        return -EINVAL;
    obstacle = find_obstacle(port, bytes, &gid);
    if (obstacle != NO_OBSTACLE) {
        explain_once(obstacle, &gid);
        return -EAFNOSUPPORT;
    }
    if (!port->ethernet && (lid == 0 || lid >= FIRST_MULTICAST_LID))
        return -EINVAL;

    memset(peer, 0, sizeof(*peer));
    peer->qp_number = qp_number;
    peer->first_packet = first_packet;
    peer->path.dlid = lid;
    peer->path.sl = port->service_level;
    peer->path.port_num = port->number;
    if (port->always_global || flags & FLAG_GLOBAL) {
        peer->path.is_global = 1;
        peer->path.grh.dgid = gid;
        peer->path.grh.sgid_index = source_gid_index(port, flags);
        peer->path.grh.hop_limit = HOP_LIMIT;
    }
    return 0;
}
