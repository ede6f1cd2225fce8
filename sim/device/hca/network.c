#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "os/clock.h"
#include "os/text.h"
#include "sim/device/hca/objects.h"
#include "util/bytes.h"

#define GUID_BASE UINT64_C(0x0200fe77e0000000) /* A locally administered one. */
#define NEIGHBOUR_LIFE_NS (30 * FERRY_SECOND)

enum {
    GID_SIZE = 16,
    ROCE_GIDS = 4,
    GID_TABLE = 8,
    PKEY_TABLE = 4,
    SECOND_PKEY = 0x8001,
    IPV4_BASE = 0x7f000001,
    SERVICE_LEVELS = 16,
    LOOKUP_NS = 20000, /* Beyond the round trip. */
    HOP_LIMIT = 64,
};

/* Most significant byte first. */
static void put(uint8_t *bytes, uint64_t value, unsigned size)
{
    while (size--) {
        bytes[size] = (uint8_t)value;
        value >>= 8;
    }
}

static void gid_write(uint32_t address, bool ipv4, uint8_t gid[GID_SIZE])
{
    put(gid, ipv4 ? 0 : UINT64_C(0xfe80) << 48, 8);
    put(gid + 8, ipv4 ? UINT64_C(0xffff) << 32 | (IPV4_BASE + address) : GUID_BASE + address, 8);
}

static uint32_t gid_read(const uint8_t gid[GID_SIZE], bool ipv4)
{
    uint8_t written[GID_SIZE];
    uint32_t address = 0;

    for (unsigned i = GID_SIZE - sizeof(address); i < GID_SIZE; i++)
        address = address << 8 | gid[i];
    address -= ipv4 ? IPV4_BASE : (uint32_t)GUID_BASE;
    gid_write(address, ipv4, written);
    return memcmp(gid, written, GID_SIZE) == 0 ? address : HCA_NOWHERE;
}

struct ferry_hca *ferry_hca_at(const struct ferry_sim_machine *machine, uint32_t address)
{
    return address < machine->address_count ? machine->adapters[address] : NULL;
}

struct hca_qp *ferry_hca_qp_at(const struct ferry_sim_machine *machine, uint32_t address,
                               uint32_t wire_number)
{
    const struct ferry_hca *hca = ferry_hca_at(machine, address);
    struct hca_qp *qp = hca ? hca_table_find(&hca->qps, hca_slot_of(wire_number)) : NULL;

    return qp && qp->wire_number == wire_number ? qp : NULL;
}

void ferry_hca_describe(const struct ferry_hca *hca, struct ferry_hca_device *device)
{
    const struct ferry_hca_profile *profile = hca->profile;

    memset(device, 0, sizeof(*device));
    (void)snprintf(device->name, sizeof(device->name), "sim%u", hca->address);
    ferry_string_copy(device->profile, sizeof(device->profile), profile->name);
    device->guid = GUID_BASE + hca->address;
    device->vendor = profile->vendor;
    device->part = profile->part;
    device->limits = profile->limits;
    device->mtu = profile->mtu;
    device->max_message = profile->max_message;
    device->gid_count = GID_TABLE;
    device->ethernet = hca_has(hca, FERRY_HCA_ETHERNET);
    device->pkey_count = device->ethernet ? 1 : PKEY_TABLE;
    device->lid = device->ethernet ? 0 : (uint16_t)(hca->address + 1);
    device->grh_required = device->ethernet || (hca->site & FERRY_HCA_VIRTUAL_FUNCTION);
}

static bool has_gid(const struct ferry_hca *hca, uint32_t type, bool ipv4)
{
    return (type != FERRY_HCA_GID_IB) == hca_has(hca, FERRY_HCA_ETHERNET) &&
           !(type == FERRY_HCA_GID_ROCE_V2 && (hca->site & FERRY_HCA_ROCE_V1_ONLY)) &&
           !(ipv4 && (hca->site & FERRY_HCA_NO_ADDRESS_YET));
}

/* Sets the type and family of the GID at `index`. False if that entry is empty. */
static bool route_from(const struct ferry_hca *hca, uint32_t index, struct hca_route *route)
{
    if (!hca_has(hca, FERRY_HCA_ETHERNET))
        return index == 0;
    route->gid_type = index % 2 ? FERRY_HCA_GID_ROCE_V2 : FERRY_HCA_GID_ROCE_V1;
    route->ipv4 = index >= ROCE_GIDS / 2;
    return index < ROCE_GIDS && has_gid(hca, route->gid_type, route->ipv4);
}

void ferry_hca_gid(const struct ferry_hca *hca, struct ferry_hca_entry *entry)
{
    struct hca_route route = {0};

    memset(entry->gid, 0, sizeof(entry->gid));
    entry->gid_type = 0;
    if (route_from(hca, entry->index, &route)) {
        gid_write(hca->address, route.ipv4, entry->gid);
        entry->gid_type = route.gid_type;
    }
}

uint16_t ferry_hca_pkey(const struct ferry_hca *hca, uint32_t index)
{
    if (!(hca->site & FERRY_HCA_LIMITED_MEMBER) || hca_has(hca, FERRY_HCA_ETHERNET))
        return index == 0 ? HCA_DEFAULT_PKEY : 0;
    if (index == 0)
        return HCA_DEFAULT_PKEY & ~HCA_FULL_MEMBER;
    return index == 1 ? SECOND_PKEY : 0;
}

/* The kernel asks the neighbour for its Ethernet address, unless it has lately heard from it. */
static int resolve(struct ferry_hca *hca, const struct hca_route *route, uint64_t *blocked_ns)
{
    struct ferry_sim_machine *machine = hca->machine;
    const struct ferry_hca *target = ferry_hca_at(machine, route->address);
    const uint64_t now_ns = ferry_sim_now(machine) + 1;
    bool known;

    if (!hca->resolved_ns)
        hca->resolved_ns = ferry_sim_allocate(machine, machine->address_count * sizeof(uint64_t));
    known = target == hca || (target && hca->resolved_ns[route->address] &&
                              now_ns - hca->resolved_ns[route->address] < NEIGHBOUR_LIFE_NS);
    if (!known &&
        (!target || target->severed || !has_gid(target, FERRY_HCA_GID_ROCE_V1, route->ipv4))) {
        *blocked_ns = hca->lookup_timeout_ns;
        return -ETIMEDOUT;
    }
    hca->resolved_ns[route->address] = now_ns;
    if (!known)
        *blocked_ns = 2 * hca->port->latency_ns + LOOKUP_NS;
    return 0;
}

int ferry_hca_route_find(struct ferry_hca *hca, const struct ferry_hca_path *path,
                         struct hca_route *route, uint64_t *blocked_ns, const char **why)
{
    const bool ethernet = hca_has(hca, FERRY_HCA_ETHERNET);

    memset(route, 0, sizeof(*route));
    *why = NULL;
    if (path->port_num != FERRY_HCA_PORT)
        *why = "names a port that does not exist";
    else if (path->sl >= SERVICE_LEVELS)
        *why = "has a service level above 15";
    else if (!path->is_global && (ethernet || (hca->site & FERRY_HCA_VIRTUAL_FUNCTION)))
        *why = "lacks the global route header that this port requires";
    else if (path->is_global && !route_from(hca, path->sgid_index, route))
        *why = "names an empty entry of the GID table";
    if (*why)
        return -EINVAL;
    route->global = path->is_global != 0;
    route->service_level = path->sl;
    if (ethernet) {
        route->address = gid_read(path->dgid, route->ipv4);
        return resolve(hca, route, blocked_ns);
    }
    route->address = (uint32_t)path->dlid - 1;
    if (route->global && gid_read(path->dgid, false) != route->address)
        route->address = HCA_NOWHERE;
    return 0;
}

bool ferry_hca_route_reaches(const struct hca_route *route, uint16_t pkey,
                             const struct hca_qp *target)
{
    const struct ferry_hca *hca = target->context->hca;

    return !hca->severed && target->state >= FERRY_HCA_RTR && target->state != FERRY_HCA_ERROR &&
           has_gid(hca, route->gid_type, route->ipv4) &&
           (route->global || !(hca->site & FERRY_HCA_VIRTUAL_FUNCTION)) &&
           !((pkey ^ target->pkey) & ~HCA_FULL_MEMBER) && ((pkey | target->pkey) & HCA_FULL_MEMBER);
}

struct hca_qp *ferry_hca_counterpart(const struct hca_qp *qp)
{
    struct hca_qp *peer = ferry_hca_qp_at(qp->machine, qp->route.address, qp->remote_number);

    return peer && !peer->datagrams && peer->plain == qp->plain &&
                   peer->route.address == qp->context->hca->address &&
                   peer->remote_number == qp->wire_number && peer->receive_psn == qp->send_psn
               ? peer
               : NULL;
}

static void ipv4_header_write(uint32_t from, uint32_t to, uint32_t length, uint8_t *header)
{
    enum {
        SIZE = 20,
        UDP = 17,
        TRANSPORT_HEADERS = 32
    };
    uint32_t sum = 0;

    put(header,
        UINT64_C(0x4500) << 48 | (uint64_t)(SIZE + TRANSPORT_HEADERS + length) << 32 | 0x4000, 8);
    put(header + 8, HOP_LIMIT << 24 | UDP << 16, 4);
    put(header + 12, IPV4_BASE + from, 4);
    put(header + 16, IPV4_BASE + to, 4);
    for (unsigned i = 0; i < SIZE; i += 2)
        sum += (uint32_t)header[i] << 8 | header[i + 1];
    sum = (sum & 0xffff) + (sum >> 16);
    put(header + 10, ~(sum + (sum >> 16)), 2);
}

void ferry_hca_header_write(const struct hca_route *route, uint32_t source, uint32_t length,
                            uint8_t header[FERRY_HCA_GRH_SIZE])
{
    enum {
        NEXT_IS_TRANSPORT = 0x1b,
        NEXT_IS_UDP = 17,
        TRANSPORT_HEADERS = 24
    };
    const bool udp = route->gid_type == FERRY_HCA_GID_ROCE_V2;

    memset(header, 0, FERRY_HCA_GRH_SIZE);
    if (udp && route->ipv4) {
        ipv4_header_write(source, route->address, length, header + FERRY_HCA_GRH_SIZE / 2);
        return;
    }
    header[0] = 6 << 4;
    put(header + 4, length + TRANSPORT_HEADERS, 2);
    header[6] = udp ? NEXT_IS_UDP : NEXT_IS_TRANSPORT;
    header[7] = HOP_LIMIT;
    gid_write(source, route->ipv4, header + 8);
    gid_write(route->address, route->ipv4, header + 8 + GID_SIZE);
}
