/* Which adapter has which address. Adapter N has 127.0.0.1 plus N, and the first has all the other
 * addresses of this machine too. Nothing is ever sent to any of them. */
#include <endian.h>
#include <ifaddrs.h>
#include <stdlib.h>
#include <string.h>

#include "frontends/verbs/cm/id.h"

enum {
    ROCE_V2_IPV4_GID = 3,
    HOP_LIMIT = 64,
    PACKET_LIFE_TIME = 16,
    DEFAULT_PKEY = 0xffff,
    SELECT_EXACTLY = 2,
};

static pthread_once_t opened = PTHREAD_ONCE_INIT;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct cm_device devices[FERRY_VERBS_ADAPTERS_MAX];
static uint32_t device_count;

static void forget_domains(void)
{
    pthread_mutex_init(&lock, NULL);
    for (uint32_t i = 0; i < device_count; i++) {
        devices[i].pd = NULL;
        devices[i].users = 0;
    }
}

static bool open_device(struct ibv_device *which, struct cm_device *device)
{
    struct ibv_device_attr limits;

    device->context = ibv_open_device(which);
    if (!device->context || ibv_query_device(device->context, &limits) ||
        ibv_query_port(device->context, FERRY_HCA_PORT, &device->port))
        return false;
    device->responder_resources_max = (uint8_t)limits.max_qp_rd_atom;
    device->initiator_depth_max = (uint8_t)limits.max_qp_init_rd_atom;
    device->gid_index = device->port.link_layer == IBV_LINK_LAYER_ETHERNET ? ROCE_V2_IPV4_GID : 0;
    return ibv_query_gid(device->context, FERRY_HCA_PORT, device->gid_index, &device->gid) == 0;
}

static void open_devices(void)
{
    struct ibv_device **list = ibv_get_device_list(NULL);

    for (; list && list[device_count] && open_device(list[device_count], &devices[device_count]);
         device_count++)
        devices[device_count].index = device_count;
    ibv_free_device_list(list);
    pthread_atfork(NULL, NULL, forget_domains);
}

struct cm_device *cm_device_at(uint32_t index)
{
    pthread_once(&opened, open_devices);
    if (index < device_count)
        return &devices[index];
    errno = ENODEV;
    return NULL;
}

static bool same_host(const struct sockaddr *left, const struct sockaddr *right)
{
    if (!left || left->sa_family != right->sa_family)
        return false;
    if (left->sa_family == AF_INET)
        return ((const struct sockaddr_in *)left)->sin_addr.s_addr ==
               ((const struct sockaddr_in *)right)->sin_addr.s_addr;
    return IN6_ARE_ADDR_EQUAL(&((const struct sockaddr_in6 *)left)->sin6_addr,
                              &((const struct sockaddr_in6 *)right)->sin6_addr);
}

struct cm_device *cm_device_of(const struct sockaddr *address)
{
    struct ifaddrs *interfaces;
    bool local = cm_address_is_any(address);

    if (address->sa_family == AF_INET) {
        const uint32_t host = be32toh(((const struct sockaddr_in *)address)->sin_addr.s_addr);
        struct cm_device *own = cm_device_at(host - INADDR_LOOPBACK);

        if (own)
            return own;
        local |= host >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    }
    if (!local && getifaddrs(&interfaces) == 0) {
        for (const struct ifaddrs *entry = interfaces; entry; entry = entry->ifa_next)
            local |= same_host(entry->ifa_addr, address);
        freeifaddrs(interfaces);
    }
    return local ? cm_device_at(0) : NULL;
}

int cm_device_attach(struct cm_id *id, struct cm_device *device)
{
    pthread_mutex_lock(&lock);
    if (!device->pd)
        device->pd = ibv_alloc_pd(device->context);

    struct ibv_pd *pd = device->pd;
    device->users += pd != NULL;
    pthread_mutex_unlock(&lock);
    if (!pd)
        return -1;
    id->device = device;
    id->base.verbs = device->context;
    id->base.pd = pd;
    id->base.port_num = FERRY_HCA_PORT;
    id->base.route.addr.addr.ibaddr.sgid = device->gid;
    id->base.route.addr.addr.ibaddr.pkey = DEFAULT_PKEY;
    return 0;
}

void cm_device_detach(struct cm_id *id)
{
    struct cm_device *device = id->device;

    if (!device)
        return;
    pthread_mutex_lock(&lock);
    if (device->users && --device->users == 0 && ibv_dealloc_pd(device->pd) == 0)
        device->pd = NULL;
    pthread_mutex_unlock(&lock);
}

void cm_set_route(struct cm_id *id)
{
    const struct cm_device *own = id->device;
    const struct cm_device *peer = id->peer_device;

    id->path = (struct ibv_sa_path_rec){.dgid = peer->gid,
                                        .sgid = own->gid,
                                        .dlid = htobe16(peer->port.lid),
                                        .slid = htobe16(own->port.lid),
                                        .hop_limit = own->port.lid ? 0 : HOP_LIMIT,
                                        .traffic_class = id->traffic_class,
                                        .reversible = 1,
                                        .numb_path = 1,
                                        .pkey = DEFAULT_PKEY,
                                        .mtu_selector = SELECT_EXACTLY,
                                        .mtu = (uint8_t)own->port.active_mtu,
                                        .packet_life_time_selector = SELECT_EXACTLY,
                                        .packet_life_time = PACKET_LIFE_TIME};
    id->base.route.addr.addr.ibaddr.dgid = peer->gid;
    id->base.route.path_rec = &id->path;
    id->base.route.num_paths = 1;
}

struct ibv_ah_attr cm_address_vector(const struct cm_id *id)
{
    struct ibv_ah_attr vector = {.dlid = id->peer_device->port.lid, .port_num = FERRY_HCA_PORT};

    if (id->device->port.link_layer == IBV_LINK_LAYER_ETHERNET) {
        vector.is_global = 1;
        vector.grh = (struct ibv_global_route){.dgid = id->peer_device->gid,
                                               .sgid_index = id->device->gid_index,
                                               .hop_limit = HOP_LIMIT,
                                               .traffic_class = id->traffic_class};
    }
    return vector;
}

FERRY_EXPORT struct ibv_context **rdma_get_devices(int *count)
{
    struct ibv_context **list =
        cm_device_at(0) ? calloc(device_count + 1, sizeof(struct ibv_context *)) : NULL;

    for (uint32_t i = 0; list && i < device_count; i++)
        list[i] = devices[i].context;
    if (count)
        *count = list ? (int)device_count : 0;
    return list;
}

FERRY_EXPORT void rdma_free_devices(struct ibv_context **list)
{
    free(list);
}
