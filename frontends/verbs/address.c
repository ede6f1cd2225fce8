/* Address handles. */
#include <endian.h>
#include <netinet/ip.h>
#include <string.h>

#include "frontends/verbs/context.h"

enum {
    NEXT_HEADER_INFINIBAND = 0x1b
};

FERRY_EXPORT struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    dropin_enter(__func__);
    return ferry_ibv_create_ah(pd, attr);
}

FERRY_EXPORT int ibv_destroy_ah(struct ibv_ah *ah)
{
    dropin_enter(__func__);
    return ferry_ibv_destroy_ah(ah);
}

static union ibv_gid mapped_gid(uint32_t ipv4)
{
    union ibv_gid gid = {.raw = {[10] = 0xff, [11] = 0xff}};

    memcpy(&gid.raw[12], &ipv4, sizeof(ipv4));
    return gid;
}

/* On RoCE v2 over IPv4, the second half of the 40 bytes is an IP header. */
static struct ibv_grh as_grh(const struct ibv_grh *received)
{
    struct iphdr ip;

    if (be32toh(received->version_tclass_flow) >> 28 == 6)
        return *received;
    memcpy(&ip, (const char *)(received + 1) - sizeof(ip), sizeof(ip));
    return (struct ibv_grh){.version_tclass_flow = htobe32((uint32_t)ip.tos << 20),
                            .hop_limit = ip.ttl,
                            .sgid = mapped_gid(ip.saddr),
                            .dgid = mapped_gid(ip.daddr)};
}

FERRY_EXPORT int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port, struct ibv_wc *wc,
                                     struct ibv_grh *received, struct ibv_ah_attr *attr)
{
    struct ibv_gid_entry own;

    *attr = (struct ibv_ah_attr){
        .dlid = wc->slid, .sl = wc->sl, .src_path_bits = wc->dlid_path_bits, .port_num = port};
    if (!(wc->wc_flags & IBV_WC_GRH))
        return 0;

    const struct ibv_grh grh = as_grh(received);
    const uint32_t flow = be32toh(grh.version_tclass_flow);
    attr->is_global = 1;
    attr->grh = (struct ibv_global_route){.dgid = grh.sgid,
                                          .flow_label = flow & 0xfffff,
                                          .hop_limit = grh.hop_limit,
                                          .traffic_class = (uint8_t)(flow >> 20)};

    const bool over_udp = grh.next_hdr != NEXT_HEADER_INFINIBAND;
    for (uint32_t index = 0; index <= UINT8_MAX; index++) {
        if (ibv_query_gid_ex(context, port, index, &own, 0) == 0 &&
            memcmp(own.gid.raw, grh.dgid.raw, sizeof(own.gid.raw)) == 0 &&
            (own.gid_type == IBV_GID_TYPE_IB ||
             (own.gid_type == IBV_GID_TYPE_ROCE_V2) == over_udp)) {
            attr->grh.sgid_index = (uint8_t)index;
            return 0;
        }
    }
    return ferry_verbs_minus_one(ENOENT);
}

FERRY_EXPORT struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc,
                                                  struct ibv_grh *grh, uint8_t port)
{
    struct ibv_ah_attr attr;

    return ibv_init_ah_from_wc(pd->context, port, wc, grh, &attr) ? NULL : ibv_create_ah(pd, &attr);
}
