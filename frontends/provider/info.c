/* What libfabric loads, and what the provider says that it can do. Asking opens nothing. */
#include <rdma/providers/fi_prov.h>
#include <stdlib.h>
#include <string.h>

#include "frontends/provider/objects.h"

#define NAME "ferry"
#define TX_CAPS (FI_MSG | FI_RMA | FI_SEND | FI_READ | FI_WRITE | FI_FENCE)
#define RX_CAPS (FI_MSG | FI_RMA | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define DOMAIN_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define CAPS (TX_CAPS | RX_CAPS | DOMAIN_CAPS)
#define BASIC_MODES (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)
#define COMPLETION_FLAGS \
    (FI_COMPLETION | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE)
/* rxm makes its atomics of sends, and so has their order. */
#define ORDER                                                                                      \
    (FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_RAS | FI_ORDER_WAW | FI_ORDER_WAS | FI_ORDER_SAW |     \
     FI_ORDER_SAS | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAW | FI_ORDER_ATOMIC_RAR | \
     FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)

enum {
    SENDS_DEFAULT = 128,
    /* rxm asks for 128, and keeps 16 KiB posted for each, on each of a rank's connections. */
    RECEIVES_DEFAULT = 16,
    RXM_RECEIVES = 128,
    DEPTH_MAX = 65536,
    OBJECTS_MAX = 65536,
};

static bool names_another(const char *name)
{
    return name && strcasecmp(name, NAME) != 0;
}

/* An mr_mode of 0 leaves the choice to the provider. */
static bool suits_domain(const struct fi_domain_attr *hints, uint64_t mode)
{
    const int given = (hints->mr_mode == FI_MR_BASIC ? BASIC_MODES : hints->mr_mode) |
                      (mode & FI_LOCAL_MR ? FI_MR_LOCAL : 0);

    return !names_another(hints->name) && !(hints->caps & ~DOMAIN_CAPS) &&
           (hints->mr_mode == 0 || !((BASIC_MODES | FI_MR_LOCAL) & ~given)) &&
           hints->data_progress != FI_PROGRESS_AUTO && hints->cq_data_size <= sizeof(uint32_t) &&
           hints->mr_iov_limit <= 1;
}

static bool suits_endpoint(const struct fi_ep_attr *hints)
{
    return (hints->type == FI_EP_UNSPEC || hints->type == FI_EP_MSG) &&
           hints->max_msg_size <= FERRY_LENGTH_MAX && hints->tx_ctx_cnt <= 1 &&
           hints->rx_ctx_cnt <= 1;
}

static bool suits_flow(uint64_t caps, uint64_t order, size_t depth, size_t buffers)
{
    return !(caps & ~CAPS) && !(order & ~(ORDER | PROVIDER_ORDER_AFTER_READ)) &&
           depth <= DEPTH_MAX && buffers <= PROVIDER_IOV_MAX;
}

static bool suits(const struct fi_info *hints)
{
    const struct fi_tx_attr *out = hints->tx_attr;
    const struct fi_rx_attr *in = hints->rx_attr;

    return !(hints->caps & ~CAPS) &&
           (hints->addr_format == FI_FORMAT_UNSPEC || hints->addr_format == FI_SOCKADDR ||
            hints->addr_format == FI_SOCKADDR_IN6) &&
           (!hints->fabric_attr || !names_another(hints->fabric_attr->name)) &&
           (!hints->domain_attr || suits_domain(hints->domain_attr, hints->mode)) &&
           (!hints->ep_attr || suits_endpoint(hints->ep_attr)) &&
           (!in ||
            (suits_flow(in->caps, in->msg_order, in->size, in->iov_limit) && !in->comp_order)) &&
           (!out ||
            (suits_flow(out->caps, out->msg_order, out->size, out->iov_limit) && !out->comp_order &&
             out->inject_size <= PROVIDER_INJECT_SIZE && out->rma_iov_limit <= 1));
}

/* Field by field, since a newer libfabric has more of them. */
static void describe_flows(struct fi_info *info, const struct fi_info *hints)
{
    const struct fi_tx_attr out = hints->tx_attr ? *hints->tx_attr : (struct fi_tx_attr){0};
    const struct fi_rx_attr in = hints->rx_attr ? *hints->rx_attr : (struct fi_rx_attr){0};
    const bool rxms_choice =
        in.size == RXM_RECEIVES && hints->mode & FI_RX_CQ_DATA && !getenv("FI_OFI_RXM_MSG_RX_SIZE");

    info->tx_attr->caps = TX_CAPS;
    info->tx_attr->op_flags = out.op_flags & (COMPLETION_FLAGS | FI_INJECT);
    info->tx_attr->msg_order = ORDER | out.msg_order;
    info->tx_attr->inject_size = PROVIDER_INJECT_SIZE;
    info->tx_attr->size = out.size ? out.size : SENDS_DEFAULT;
    info->tx_attr->iov_limit = PROVIDER_IOV_MAX;
    info->tx_attr->rma_iov_limit = 1;
    info->rx_attr->caps = RX_CAPS;
    info->rx_attr->op_flags = in.op_flags & FI_COMPLETION;
    info->rx_attr->msg_order = ORDER | in.msg_order;
    info->rx_attr->size = rxms_choice ? RECEIVES_DEFAULT : in.size ? in.size : RXM_RECEIVES;
    info->rx_attr->iov_limit = PROVIDER_IOV_MAX;

    info->ep_attr->type = FI_EP_MSG;
    info->ep_attr->max_msg_size = FERRY_LENGTH_MAX;
    info->ep_attr->max_order_raw_size = FERRY_LENGTH_MAX;
    info->ep_attr->max_order_waw_size = FERRY_LENGTH_MAX;
    info->ep_attr->max_order_war_size =
        out.msg_order & PROVIDER_ORDER_AFTER_READ ? FERRY_LENGTH_MAX : 0;
    info->ep_attr->tx_ctx_cnt = info->ep_attr->rx_ctx_cnt = 1;
}

static void describe_domain(struct fi_domain_attr *domain, bool basic)
{
    domain->threading = FI_THREAD_SAFE;
    domain->control_progress = domain->data_progress = FI_PROGRESS_MANUAL;
    domain->resource_mgmt = FI_RM_ENABLED;
    domain->mr_mode = basic ? FI_MR_BASIC : BASIC_MODES | FI_MR_LOCAL;
    domain->mr_key_size = sizeof(uint64_t);
    domain->cq_data_size = sizeof(uint32_t);
    domain->cq_cnt = domain->ep_cnt = domain->mr_cnt = OBJECTS_MAX;
    domain->tx_ctx_cnt = domain->rx_ctx_cnt = OBJECTS_MAX;
    domain->max_ep_tx_ctx = domain->max_ep_rx_ctx = 1;
    domain->mr_iov_limit = 1;
    domain->caps = DOMAIN_CAPS;
    domain->max_err_data = PROVIDER_CM_DATA_MAX;
}

/* The source is "any address", since MPICH reads it without looking whether there is one. */
static bool add_addresses(struct fi_info *info, const struct fi_info *hints)
{
    struct sockaddr_in6 *source = calloc(1, sizeof(*source));

    if (!source)
        return false;
    source->sin6_family = AF_INET6;
    info->src_addr = source;
    info->src_addrlen = sizeof(*source);
    if (!hints->dest_addr || hints->dest_addrlen != sizeof(struct sockaddr_in6))
        return true;
    info->dest_addrlen = hints->dest_addrlen;
    info->dest_addr = malloc(info->dest_addrlen);
    return info->dest_addr && memcpy(info->dest_addr, hints->dest_addr, info->dest_addrlen);
}

/* A rank's address comes from its proxy, so it cannot be given a node or a service. */
static int get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
                    const struct fi_info *hints, struct fi_info **found)
{
    static const struct fi_info anything;

    (void)flags;
    hints = hints ? hints : &anything;
    if (node || service || !suits(hints))
        return -FI_ENODATA;
    const bool basic = FI_VERSION_LT(version, FI_VERSION(1, 5)) ||
                       (hints->domain_attr && hints->domain_attr->mr_mode == FI_MR_BASIC);
    struct fi_info *info = provider_info_copy(NULL);

    if (!info || !(info->fabric_attr->name = strdup(NAME)) ||
        !(info->domain_attr->name = strdup(NAME)) || !add_addresses(info, hints)) {
        provider_info_free(info);
        return -FI_ENOMEM;
    }
    info->caps = CAPS;
    info->mode = basic ? FI_LOCAL_MR : 0;
    info->addr_format = FI_SOCKADDR_IN6;
    describe_flows(info, hints);
    describe_domain(info->domain_attr, basic);
    *found = info;
    return 0;
}

static void clean_up(void)
{
}

__attribute__((visibility("default"))) struct fi_provider *fi_prov_ini(void);

/* libfabric passes over a provider that is older than what the program asks for. What this one uses
 * of the interface is the same in every version so far, so it claims the library's own. */
struct fi_provider *fi_prov_ini(void)
{
    static struct fi_provider provider = {
        .version = FI_VERSION(PROVIDER_MAJOR, PROVIDER_MINOR),
        .name = NAME,
        .getinfo = get_info,
        .fabric = provider_fabric_open,
        .cleanup = clean_up,
    };

    return provider_library_find(&provider.fi_version) ? &provider : NULL;
}
