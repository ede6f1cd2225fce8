#include "backends/ofi/provider.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "backends/ofi/guard.h"

/* Each level asks for all that those before it do, so the first to be refused names the lack. */
enum provider_need {
    NEED_NOTHING,
    NEED_CONNECTIONS,
    NEED_MODES,
    NEED_RMA,
    NEED_ORDER,
    NEED_ALL = NEED_ORDER,
};

static const char *const need_names[] = {
    [NEED_CONNECTIONS] = "connected endpoints (FI_EP_MSG)",
    [NEED_MODES] = "a mode of working and of registering memory that ferry supports",
    [NEED_RMA] = "remote reads and writes (FI_RMA)",
    [NEED_ORDER] = "the order of transfers (FI_ORDER_WAW, FI_ORDER_RAW and FI_ORDER_RAR)",
};

static bool given(const char *option)
{
    return option && option[0];
}

static struct fi_info *hints_for(const char *name)
{
    struct fi_info *hints = ferry_ofi_library.dupinfo(NULL);

    if (hints && !(hints->fabric_attr->prov_name = strdup(name))) {
        ferry_ofi_library.freeinfo(hints);
        return NULL;
    }
    return hints;
}

/* FI_PROVIDER=ferry chooses the provider of an MPI rank, and hides those that ferry itself runs on
 * there. This is libfabric's flag for a provider that needs another. */
static uint64_t layering_flag(void)
{
    const char *filter = getenv("FI_PROVIDER");

    return filter && filter[0] != '^' && strcasestr(filter, "ferry") ? UINT64_C(1) << 60 : 0;
}

/* Frees the hints. */
static struct fi_info *query(struct fi_info *hints, const char *address)
{
    struct fi_info *found = NULL;

    if (!hints)
        return NULL;
    if (ferry_ofi_library.getinfo(OFI_API_VERSION, address, address ? "0" : NULL,
                                  layering_flag() | (address ? FI_SOURCE | FI_NUMERICHOST : 0),
                                  hints, &found) != 0)
        found = NULL;
    ferry_ofi_library.freeinfo(hints);
    return found;
}

static struct fi_info *query_connected(const char *name, const char *address,
                                       enum provider_need need, uint64_t completion)
{
    struct fi_info *hints = hints_for(name);

    if (!hints)
        return NULL;
    hints->mode = ~UINT64_C(0);
    hints->domain_attr->mr_mode = ~(FI_MR_BASIC | FI_MR_SCALABLE);
    if (need >= NEED_CONNECTIONS)
        hints->ep_attr->type = FI_EP_MSG;
    if (need >= NEED_MODES) {
        hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA;
        hints->domain_attr->mr_mode =
            FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
        hints->domain_attr->threading = FI_THREAD_DOMAIN;
        hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    }
    if (need >= NEED_RMA)
        hints->caps = FI_MSG | FI_RMA;
    if (need >= NEED_ORDER) {
        hints->tx_attr->msg_order = FI_ORDER_WAW | FI_ORDER_RAW | FI_ORDER_RAR;
        hints->rx_attr->msg_order = hints->tx_attr->msg_order;
    }
    hints->tx_attr->op_flags = completion;
    return query(hints, address);
}

static bool offers(const char *name, enum provider_need need, uint64_t completion)
{
    struct fi_info *found = query_connected(name, NULL, need, completion);

    ferry_ofi_library.freeinfo(found);
    return found != NULL;
}

int ferry_ofi_refuse(const char *name, const char *lack, struct ferry_error *error)
{
    return ferry_fail(error, -EOPNOTSUPP,
                      "libfabric's provider '%s' lacks %s: set provider to tcp or verbs", name,
                      lack);
}

static int explain_absence(const char *name, struct ferry_error *error)
{
    struct ferry_text names = {0};

    ferry_ofi_list_providers(&names, NULL);
    for (size_t at = 0; at < names.length; at++)
        if (names.bytes[at] == '\n')
            names.bytes[at] = at + 1 < names.length ? ' ' : '\0';
    ferry_fail(error, 0,
               "libfabric has no provider '%s', or it finds no device (here it has: %s): set "
               "provider to another, and check FI_PROVIDER",
               name, names.length ? names.bytes : "none");
    ferry_text_free(&names);
    return -ENODEV;
}

static int explain(const char *name, const struct ferry_ofi_options *options,
                   struct ferry_error *error)
{
    if (!offers(name, NEED_NOTHING, 0))
        return explain_absence(name, error);
    for (enum provider_need need = NEED_CONNECTIONS; need <= NEED_ALL; need++)
        if (!offers(name, need, 0))
            return ferry_ofi_refuse(name, need_names[need], error);
    return ferry_fail(error, -ENODEV,
                      "libfabric's provider '%s' has no device '%s' with the IP address %s: set "
                      "device and bind_address to what 'fi_info -v -p %s' lists, or give the "
                      "interface an address",
                      name, given(options->device) ? options->device : "at all",
                      given(options->address) ? options->address : "that it needs", name);
}

static bool source_of(const struct fi_info *info, union ofi_socket *socket)
{
    memset(socket, 0, sizeof(*socket));
    if (!info->src_addr || info->src_addrlen > sizeof(*socket))
        return false;
    memcpy(socket, info->src_addr, info->src_addrlen);
    return ferry_ofi_socket_is_unicast(socket);
}

/* Loopback first, then IPv4. Returns a copy, and frees the list. */
static struct fi_info *choose(struct fi_info *list, const char *device)
{
    struct fi_info *best = NULL;
    int best_score = -1;

    for (struct fi_info *info = list; info; info = info->next) {
        union ofi_socket socket;
        int score;

        if (!source_of(info, &socket) || info->ep_attr->protocol == FI_PROTO_RDMA_CM_IB_XRC ||
            (given(device) && strcmp(device, info->domain_attr->name) != 0))
            continue;
        score = 2 * ferry_ofi_socket_is_loopback(&socket) + (socket.any.sa_family == AF_INET);
        if (score > best_score) {
            best = info;
            best_score = score;
        }
    }
    best = best ? ferry_ofi_library.dupinfo(best) : NULL;
    ferry_ofi_library.freeinfo(list);
    return best;
}

/* Checks what hints cannot ask for. */
static int examine(const char *name, struct ofi_provider *provider, struct ferry_error *error)
{
    const struct fi_info *info = provider->connected;
    const struct fi_tx_attr *sends = info->tx_attr;

    provider->is_verbs = info->ep_attr->protocol == FI_PROTO_RDMA_CM_IB_RC;
    provider->has_sockets = strcmp(info->fabric_attr->prov_name, "tcp") == 0 ||
                            strcmp(info->fabric_attr->prov_name, "net") == 0;
    if (provider->is_verbs && ferry_ofi_library_is_inherited())
        return ferry_fail(error, -EPERM,
                          "libfabric's provider '%s' was started before a fork, and works only in "
                          "the parent: fork first, or exec",
                          name);
    provider->needs_guard = !(info->domain_attr->mr_mode & (FI_MR_ALLOCATED | FI_MR_LOCAL));
    provider->needs_receives = (info->mode | info->rx_attr->mode) & FI_RX_CQ_DATA;
    /* An adapter acknowledges a write when it has placed it, which is all that verbs promises. */
    if (provider->is_verbs)
        provider->delivered = FI_TRANSMIT_COMPLETE;
    else if (offers(name, NEED_ALL, FI_DELIVERY_COMPLETE))
        provider->delivered = FI_DELIVERY_COMPLETE;
    else
        return ferry_ofi_refuse(name, "completion on delivery (FI_DELIVERY_COMPLETE)", error);
    /* With no receive to tell queue pairs apart, the data carries a number too. */
    if (info->domain_attr->cq_data_size < (provider->needs_receives ? 4U : 8U))
        return ferry_ofi_refuse(name, "room for immediate data (cq_data_size)", error);
    if (info->ep_attr->max_msg_size < 128 << 10)
        return ferry_ofi_refuse(name, "transfers of 128 KiB (max_msg_size)", error);
    if (provider->needs_guard && info->domain_attr->mr_mode & FI_MR_PROV_KEY)
        return ferry_ofi_refuse(name, "keys of the user's choosing", error);
    if (provider->needs_guard &&
        (sends->iov_limit < OFI_GUARDED_PIECES || sends->rma_iov_limit < OFI_GUARDED_PIECES ||
         sends->inject_size < OFI_GUARD_INJECT_SIZE))
        return ferry_ofi_refuse(name, "writes in two pieces, or injected ones of 64 bytes", error);
    return 0;
}

static int find_datagrams(struct ofi_provider *provider, struct ferry_error *error)
{
    const union ofi_socket *socket = &provider->address;
    struct fi_info *hints = hints_for("udp");
    char address[INET6_ADDRSTRLEN];

    if (socket->any.sa_family == AF_INET)
        inet_ntop(AF_INET, &socket->v4.sin_addr, address, sizeof(address));
    else
        inet_ntop(AF_INET6, &socket->v6.sin6_addr, address, sizeof(address));
    if (hints) {
        hints->caps = FI_MSG;
        hints->ep_attr->type = FI_EP_DGRAM;
        hints->domain_attr->threading = FI_THREAD_DOMAIN;
    }
    provider->datagram = query(hints, address);
    if (!provider->datagram || provider->datagram->tx_attr->inject_size < FERRY_DATAGRAM_SIZE_MIN)
        return ferry_fail(error, -ENODEV,
                          "libfabric has no provider 'udp' on %s, and datagrams need it: if "
                          "FI_PROVIDER is set, add udp to it",
                          address);
    return 0;
}

static bool is_ip_address(const char *text)
{
    struct in6_addr address;

    return inet_pton(AF_INET, text, &address) == 1 || inet_pton(AF_INET6, text, &address) == 1;
}

int ferry_ofi_provider_find(const struct ferry_ofi_options *options, struct ofi_provider *provider,
                            struct ferry_error *error)
{
    const char *name = given(options->provider) ? options->provider : "tcp";
    const char *address = given(options->address) ? options->address : NULL;
    int result;

    memset(provider, 0, sizeof(*provider));
    if (address && !is_ip_address(address))
        return ferry_fail(error, -EINVAL,
                          "bind_address is '%s': it must be an IP address in numbers", address);
    result = ferry_ofi_library_start(error);
    if (result < 0)
        return result;
    provider->connected = choose(query_connected(name, address, NEED_ALL, 0), options->device);
    if (!provider->connected)
        return explain(name, options, error);
    source_of(provider->connected, &provider->address);
    result = examine(name, provider, error);
    return result < 0 ? result : find_datagrams(provider, error);
}

void ferry_ofi_provider_free(struct ofi_provider *provider)
{
    if (provider->connected)
        ferry_ofi_library.freeinfo(provider->connected);
    if (provider->datagram)
        ferry_ofi_library.freeinfo(provider->datagram);
}

int ferry_ofi_list_providers(struct ferry_text *names, struct ferry_error *error)
{
    struct fi_info *list = NULL;
    const int result = ferry_ofi_library_start(error);

    if (result < 0 || ferry_ofi_library.getinfo(OFI_API_VERSION, NULL, NULL, 0, NULL, &list) != 0)
        return result;
    for (const struct fi_info *info = list; info; info = info->next) {
        const char *name = info->fabric_attr->prov_name;
        const struct fi_info *first = list;

        while (strcmp(first->fabric_attr->prov_name, name) != 0)
            first = first->next;
        /* "tcp;ofi_rxm" is a layer over another provider. */
        if (first == info && !strchr(name, ';'))
            ferry_text_printf(names, "%s\n", name);
    }
    ferry_ofi_library.freeinfo(list);
    return 0;
}
