#include "backends/verbs/port.h"

#include <arpa/inet.h>
#include <errno.h>
#include <string.h>

#include "backends/verbs/system.h"
#include "os/text.h"

enum {
    GID_INDEX_MAX = 255,
    GID_GAP_MAX = 16, /* Tables are long and nearly empty, and each entry costs a system call. */
    SERVICE_LEVEL_MAX = 15,
};

/* How well a port suits; also how far the search got, for the message. */
enum fit {
    FIT_NO_DEVICE,
    FIT_CANNOT_OPEN,
    FIT_NO_PORT,
    FIT_INACTIVE,
    FIT_SOFT_ROCE,
    FIT_ROCE,
    FIT_INFINIBAND,
};

struct port_choice {
    enum fit fit;
    int open_errno;
    struct ibv_device *device;
    uint8_t port;
};

static bool named(const char *name)
{
    return name && name[0];
}

/* Its name is the administrator's choice, and older kernels give it no vendor. */
static bool is_soft_roce(struct ibv_context *context, const struct ibv_device_attr *device)
{
    static const uint32_t soft_roce_vendor = 0xffffff;

    return strncmp(ibv_get_device_name(context->device), "rxe", 3) == 0 ||
           device->vendor_id == soft_roce_vendor;
}

static enum fit port_fit(struct ibv_context *context, const struct ibv_device_attr *device,
                         uint8_t number)
{
    struct ibv_port_attr attributes;

    memset(&attributes, 0, sizeof(attributes));
    if (ibv_query_port(context, number, &attributes) != 0)
        return FIT_NO_PORT;
    if (attributes.state != IBV_PORT_ACTIVE)
        return FIT_INACTIVE;
    if (attributes.link_layer != IBV_LINK_LAYER_ETHERNET)
        return FIT_INFINIBAND;
    return is_soft_roce(context, device) ? FIT_SOFT_ROCE : FIT_ROCE;
}

static void prefer(struct port_choice *best, enum fit fit, struct ibv_device *device, uint8_t port)
{
    if (fit <= best->fit)
        return;
    best->fit = fit;
    best->device = device;
    best->port = port;
}

/* Leaves the best device so far open in `port`. */
static void consider(const struct ferry_verbs_options *options, struct ibv_device *device,
                     struct port_choice *best, struct ferry_verbs_port *port)
{
    struct ibv_context *context = ibv_open_device(device);
    struct ibv_device_attr attributes;

    if (!context || ibv_query_device(context, &attributes) != 0) {
        best->open_errno = errno;
        prefer(best, FIT_CANNOT_OPEN, device, 0);
        if (context)
            ibv_close_device(context);
        return;
    }
    prefer(best, FIT_NO_PORT, device, 0);
    for (uint32_t number = 1; number <= attributes.phys_port_cnt; number++)
        if (options->port == 0 || options->port == number)
            prefer(best, port_fit(context, &attributes, (uint8_t)number), device, (uint8_t)number);
    if (best->device != device) {
        ibv_close_device(context);
        return;
    }
    if (port->context)
        ibv_close_device(port->context);
    port->context = context;
    port->device = attributes;
    port->number = best->port;
}

static int explain_absence(const struct ferry_verbs_options *options, struct ibv_device **devices,
                           int count, struct ferry_error *error)
{
    struct ferry_text names = {0};

    if (count == 0)
        return ferry_fail(error, -ENODEV,
                          "no RDMA device: load the adapter's driver and ib_uverbs and install "
                          "its libibverbs provider, or use soft-RoCE (ci/rxe COMMAND) or "
                          "--fabric ofi");
    for (int i = 0; i < count; i++)
        ferry_text_printf(&names, "%s%s", i ? ", " : "", ibv_get_device_name(devices[i]));
    if (named(options->device))
        ferry_fail(error, 0, "no InfiniBand or RoCE device is called '%s': set device to one of %s",
                   options->device, ferry_text_string(&names));
    else
        ferry_fail(error, 0, "no InfiniBand or RoCE device among %s: use --fabric ofi",
                   ferry_text_string(&names));
    ferry_text_free(&names);
    return -ENODEV;
}

static int explain(const struct ferry_verbs_options *options, const struct port_choice *best,
                   struct ferry_error *error)
{
    const char *name = ibv_get_device_name(best->device);

    switch (best->fit) {
    case FIT_CANNOT_OPEN:
        return ferry_fail(error, -ENODEV,
                          "cannot open %s: %s: check that /dev/infiniband/uverbs* exists and that "
                          "this user may read and write it",
                          name, strerror(best->open_errno));
    case FIT_NO_PORT:
        return ferry_fail(error, -ENODEV,
                          "%s has no port %u: set port to one that 'ferry doctor' lists", name,
                          options->port);
    case FIT_INACTIVE:
        return ferry_fail(error, -ENETDOWN,
                          "port %u of %s is not active: check its cable, and on InfiniBand that a "
                          "subnet manager runs",
                          best->port, name);
    default:
        return 0;
    }
}

static int choose_port(const struct ferry_verbs_options *options, struct ferry_verbs_port *port,
                       struct ferry_error *error)
{
    struct port_choice best = {FIT_NO_DEVICE, 0, NULL, 0};
    int count = 0;
    struct ibv_device **devices = ibv_get_device_list(&count);
    int result;

    if (!devices)
        return explain_absence(options, NULL, 0, error);
    for (int i = 0; i < count && best.fit != FIT_INFINIBAND; i++) {
        /* iWARP has no datagrams, and connects only through its own manager. */
        if (devices[i]->transport_type != IBV_TRANSPORT_IB)
            continue;
        if (!named(options->device) ||
            strcmp(options->device, ibv_get_device_name(devices[i])) == 0)
            consider(options, devices[i], &best, port);
    }
    result = best.device ? explain(options, &best, error)
                         : explain_absence(options, devices, count, error);
    ibv_free_device_list(devices);
    return result;
}

static bool read_gid(const struct ferry_verbs_port *port, int index, union ibv_gid *gid)
{
    return index <= GID_INDEX_MAX && index < port->attributes.gid_tbl_len &&
           ibv_query_gid(port->context, port->number, index, gid) == 0 &&
           gid->global.interface_id != 0;
}

static bool is_roce_v2(const struct ferry_verbs_port *port, int index)
{
    return ferry_verbs_gid_is_roce_v2(port->context, port->number, index);
}

/* Version 2 is routable, and so are addresses that are not link-local. */
static int best_roce_gid(const struct ferry_verbs_port *port)
{
    enum {
        ROUTABLE = 1,
        IPV4 = 2,
        VERSION_2 = 4
    };
    int best = 0;
    int best_score = -1;

    for (int index = 0, gap = 0; gap < GID_GAP_MAX && best_score < VERSION_2 + IPV4; index++) {
        union ibv_gid gid;
        struct in6_addr address;
        int score;

        if (!read_gid(port, index, &gid)) {
            gap++;
            continue;
        }
        gap = 0;
        memcpy(&address, gid.raw, sizeof(address));
        score = is_roce_v2(port, index) ? VERSION_2 : 0;
        if (IN6_IS_ADDR_V4MAPPED(&address))
            score += IPV4;
        else if (!IN6_IS_ADDR_LINKLOCAL(&address))
            score += ROUTABLE;
        if (score > best_score) {
            best = index;
            best_score = score;
        }
    }
    return best;
}

static void add_roce_version(struct ferry_verbs_port *port, int index)
{
    const enum ferry_roce_version version = is_roce_v2(port, index) ? FERRY_ROCE_V2 : FERRY_ROCE_V1;

    if (port->roce_versions & 1 << version)
        return;
    port->roce_versions |= (uint8_t)(1 << version);
    port->roce_indexes[version] = (uint8_t)index;
}

/* The table has an address once for each version. A peer may have only the other one. */
static void find_other_roce_version(struct ferry_verbs_port *port)
{
    for (int index = 0, gap = 0; gap < GID_GAP_MAX; index++) {
        union ibv_gid gid;

        gap = read_gid(port, index, &gid) ? 0 : gap + 1;
        if (gap == 0 && memcmp(gid.raw, port->gid.raw, sizeof(gid.raw)) == 0)
            add_roce_version(port, index);
    }
}

/* A virtual function shares its LID with others, and is told from them by its GID. */
static bool requires_global_header(const struct ibv_port_attr *attributes)
{
#if HAVE_IBV_PORT_FLAGS
    return attributes->flags & IBV_QPF_GRH_REQUIRED;
#else
    (void)attributes;
    return false;
#endif
}

static int choose_gid(const struct ferry_verbs_options *options, struct ferry_verbs_port *port,
                      struct ferry_error *error)
{
    int index = options->gid_index;

    port->always_global =
        port->ethernet || index != FERRY_VERBS_ANY_GID || requires_global_header(&port->attributes);
    if (index == FERRY_VERBS_ANY_GID)
        index = port->ethernet ? best_roce_gid(port) : 0;
    if (!read_gid(port, index, &port->gid))
        return ferry_fail(error, -ENODEV,
                          "port %u of %s has no GID at index %d: set gid_index to one that 'ferry "
                          "doctor' lists; on RoCE, give the network interface an address",
                          port->number, ibv_get_device_name(port->context->device), index);
    /* It is there from the moment that the link is up, and the interface's address comes later. */
    if (options->needs_address && options->gid_index == FERRY_VERBS_ANY_GID && port->ethernet &&
        port->gid.raw[0] == 0xfe && (port->gid.raw[1] & 0xc0) == 0x80)
        return ferry_fail(error, -ENETDOWN,
                          "port %u of %s has only a link-local GID: give its network interface an "
                          "address, or set gid_index to %d to use this one",
                          port->number, ibv_get_device_name(port->context->device), index);
    port->gid_index = (uint8_t)index;
    if (port->ethernet)
        add_roce_version(port, index);
    if (port->ethernet && options->gid_index == FERRY_VERBS_ANY_GID)
        find_other_roce_version(port);
    return 0;
}

/* Full membership is preferred, since two limited members cannot talk. */
static int choose_partition(const struct ferry_verbs_options *options,
                            struct ferry_verbs_port *port, struct ferry_error *error)
{
    const uint32_t wanted = options->pkey & FERRY_PKEY_BASE;

    for (uint16_t index = 0; index < port->attributes.pkey_tbl_len; index++) {
        uint16_t entry;
        uint32_t base;
        bool full;

        if (ibv_query_pkey(port->context, port->number, index, &entry) != 0)
            break;
        base = ntohs(entry) & FERRY_PKEY_BASE;
        full = ntohs(entry) & FERRY_PKEY_FULL_MEMBER;
        if (base == 0 || (wanted != 0 && base != wanted) || (port->pkey != 0 && !full))
            continue;
        port->pkey = entry;
        port->pkey_index = index;
        if (full)
            break;
    }
    if (port->pkey == 0)
        return ferry_fail(error, -ENODEV,
                          "port %u of %s is not in partition 0x%04x: set pkey to one that 'ferry "
                          "doctor' lists, or have the subnet manager add the port",
                          port->number, ibv_get_device_name(port->context->device), options->pkey);
    return 0;
}

static int describe_port(const struct ferry_verbs_options *options, struct ferry_verbs_port *port,
                         struct ferry_error *error)
{
    const char *name = ibv_get_device_name(port->context->device);
    int result;

    if (ibv_query_port(port->context, port->number, &port->attributes) != 0)
        return ferry_fail(error, -ENODEV, "cannot query port %u of %s: see the kernel's log",
                          port->number, name);
    if (port->attributes.active_mtu < IBV_MTU_512)
        return ferry_fail(error, -ENODEV, "the MTU of port %u of %s is below 512: raise it",
                          port->number, name);
    port->ethernet = port->attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
    port->soft_roce = is_soft_roce(port->context, &port->device);
    port->service_level = (uint8_t)options->service_level;
    result = choose_gid(options, port, error);
    return result < 0 ? result : choose_partition(options, port, error);
}

int ferry_verbs_port_open(const struct ferry_verbs_options *options, struct ferry_verbs_port *port,
                          struct ferry_error *error)
{
    int result;

    if (options->service_level > SERVICE_LEVEL_MAX)
        return ferry_fail(error, -EINVAL, "service_level is %u: it must be from 0 to 15",
                          options->service_level);
    if (options->gid_index < FERRY_VERBS_ANY_GID || options->gid_index > GID_INDEX_MAX)
        return ferry_fail(error, -EINVAL, "gid_index is %d: it must be from 0 to 255",
                          options->gid_index);
    if (options->pkey > UINT16_MAX ||
        (options->pkey != 0 && (options->pkey & FERRY_PKEY_BASE) == 0))
        return ferry_fail(error, -EINVAL,
                          "pkey is 0x%x: it must have 16 bits, and one of the lower 15 set",
                          options->pkey);
    memset(port, 0, sizeof(*port));
    result = choose_port(options, port, error);
    if (result == 0)
        result = describe_port(options, port, error);
    if (result < 0 && port->context)
        ibv_close_device(port->context);
    return result;
}

static bool gid_unchanged(const struct ferry_verbs_port *port, int index)
{
    union ibv_gid gid;

    return read_gid(port, index, &gid) && memcmp(gid.raw, port->gid.raw, sizeof(gid.raw)) == 0;
}

bool ferry_verbs_port_unchanged(const struct ferry_verbs_port *port)
{
    struct ibv_port_attr attributes;
    uint16_t pkey;

    for (int version = 0; version < FERRY_ROCE_VERSIONS; version++)
        if (port->roce_versions & 1 << version && !gid_unchanged(port, port->roce_indexes[version]))
            return false;
    memset(&attributes, 0, sizeof(attributes));
    return ibv_query_port(port->context, port->number, &attributes) == 0 &&
           attributes.lid == port->attributes.lid && gid_unchanged(port, port->gid_index) &&
           ibv_query_pkey(port->context, port->number, port->pkey_index, &pkey) == 0 &&
           pkey == port->pkey;
}
