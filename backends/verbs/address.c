/* The bytes by which peers know a queue pair. */
#include <errno.h>
#include <string.h>

#include "backends/verbs/port.h"
#include "core/bytes.h"

enum {
    AT_TAG = 0,
    AT_LINK = 1,
    AT_LID = 2,
    AT_QP_NUMBER = 4,
    AT_FIRST_PACKET = 8,
    AT_GID = 12,
    AT_PADDING = 28,

    TAG = 'V', /* Another layout takes another tag. */
    LINK_INFINIBAND = 1,
    LINK_ETHERNET = 2,

    FIRST_ORDINARY_QP = 2,
    FIELD_MAX = 0xffffff, /* Of a packet number; as a queue pair number it means multicast. */
    FIRST_MULTICAST_LID = 0xc000,
    MULTICAST_GID = 0xff,
    HOP_LIMIT = 64,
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
}

int ferry_verbs_address_read(const struct ferry_verbs_port *port, const uint8_t *bytes, size_t size,
                             struct ferry_verbs_peer *peer)
{
    const uint16_t lid = ferry_load16(bytes + AT_LID);
    const uint32_t qp_number = ferry_load32(bytes + AT_QP_NUMBER);
    const uint32_t first_packet = ferry_load32(bytes + AT_FIRST_PACKET);
    union ibv_gid gid;

    memcpy(gid.raw, bytes + AT_GID, sizeof(gid.raw));
    for (size_t at = AT_PADDING; at < size; at++)
        if (bytes[at] != 0)
            return -EINVAL;
    if (bytes[AT_TAG] != TAG || qp_number < FIRST_ORDINARY_QP || qp_number >= FIELD_MAX ||
        first_packet > FIELD_MAX || gid.global.interface_id == 0 || gid.raw[0] == MULTICAST_GID)
        return -EINVAL;
    if (bytes[AT_LINK] != link_of(port))
        return -ENETUNREACH;
    if (!port->ethernet && (lid == 0 || lid >= FIRST_MULTICAST_LID))
        return -EINVAL;

    memset(peer, 0, sizeof(*peer));
    peer->qp_number = qp_number;
    peer->first_packet = first_packet;
    peer->path.dlid = lid;
    peer->path.sl = port->service_level;
    peer->path.port_num = port->number;
    if (port->always_global || gid.global.subnet_prefix != port->gid.global.subnet_prefix) {
        peer->path.is_global = 1;
        peer->path.grh.dgid = gid;
        peer->path.grh.sgid_index = port->gid_index;
        peer->path.grh.hop_limit = HOP_LIMIT;
    }
    return 0;
}
