/* The provider's fabric, its domains and memory. */
#include "backends/ofi/ofi_fabric.h"

#include <stdlib.h>
#include <string.h>

#include "backends/ofi/objects.h"
#include "os/descriptors.h"
#include "util/bytes.h"

enum {
    QUEUE_DEPTH_MAX = 1 << 20, /* Of queues that are only counts here. */
    DATAGRAM_DEPTH_MAX = 8192,
    TRANSFER_SIZE_MAX = 1 << 30,
    READS_MAX = 128,             /* Providers queue what they cannot start. */
    MTU = 4096,                  /* Likewise, they cut packets themselves. */
    SOFTWARE_COMPLETIONS = 1024, /* Such a queue grows when it must. */
};

static void stop(struct ferry_fabric *base)
{
    struct ofi_fabric *fabric = ofi_fabric_of(base);

    ferry_ofi_datagrams_stop(fabric);
    if (fabric->listener_socket >= 0) {
        ferry_ofi_listener_hang_up(fabric);
        ferry_ofi_read_connection_events(fabric);
    }
    ferry_ofi_listener_stop(fabric);
    ferry_ofi_liveness_stop(fabric);
    ferry_wait_set_close(&fabric->waits);
    fabric->waits.armed = false;
    base->descriptor = -1;
}

static void connection_events_ready(struct ferry_wait_source *source)
{
    ferry_ofi_read_connection_events(FERRY_CONTAINER(source, struct ofi_fabric, eq_source));
}

static int start(struct ferry_fabric *base, const struct ferry_fabric_queues *queues,
                 struct ferry_fabric_address *self)
{
    struct ofi_fabric *fabric = ofi_fabric_of(base);
    int result;

    if (queues->completions > base->limits.completions ||
        queues->receives > base->limits.receives ||
        queues->datagram_depth > base->limits.datagram_depth)
        return -EINVAL;
    result = ferry_wait_set_open(&fabric->waits);
    if (result < 0)
        return result;
    base->descriptor = fabric->waits.descriptor;
    fabric->eq_source.ready = connection_events_ready;
    fabric->receives = 0;
    fabric->receives_max = queues->receives;
    ferry_forks_hold();
    result = ferry_ofi_liveness_start(fabric);
    if (result == 0)
        result = ferry_ofi_listener_start(fabric);
    if (result == 0)
        result = ferry_ofi_datagrams_start(fabric, queues->datagram_depth, self);
    if (result == 0 && fabric->provider.is_verbs)
        ferry_ofi_adopt_adapters();
    ferry_forks_release();
    if (result < 0)
        stop(base);
    return result;
}

static void domain_destroy(struct ferry_fabric *base, struct ferry_domain *domain_base)
{
    struct ofi_domain *domain = ofi_domain_of(domain_base);

    if (domain->signal >= 0 && base->descriptor >= 0)
        ferry_wait_set_remove(&domain->fabric->waits, domain->signal);
    if (domain->cq)
        ferry_ofi_unwatch(ofi_fabric_of(base), &domain->cq->fid);
    ferry_list_remove(&domain->busy_link);
    OFI_CLOSE(domain->cq);
    OFI_CLOSE(domain->domain);
    free(domain);
}

/* A provider looks keys up in the endpoint's domain, which is what keeps jobs apart. */
static int domain_create(struct ferry_fabric *base, struct ferry_domain **created)
{
    struct ofi_fabric *fabric = ofi_fabric_of(base);
    struct fi_cq_attr attributes = {
        .size = fabric->provider.needs_guard ? SOFTWARE_COMPLETIONS : OFI_DOMAIN_COMPLETIONS,
        .format = FI_CQ_FORMAT_DATA,
        .wait_obj = FI_WAIT_FD,
    };
    struct ofi_domain *domain = calloc(1, sizeof(*domain));
    int result;

    if (!domain)
        return -ENOMEM;
    domain->fabric = fabric;
    domain->signal = -1;
    ferry_list_init(&domain->qps);
    ferry_forks_hold();
    result = fi_domain(fabric->fabric, fabric->provider.connected, &domain->domain, NULL);
    if (result == 0)
        result = fi_cq_open(domain->domain, &attributes, &domain->cq, NULL);
    if (result == 0)
        result = ferry_ofi_watch_domain(domain);
    ferry_forks_release();
    if (result != 0) {
        domain_destroy(base, &domain->base);
        return ofi_error(result);
    }
    domain->base.number = ++fabric->domains_made;
    ofi_domain_mark_busy(domain);
    *created = &domain->base;
    return 0;
}

static int memory_register(struct ferry_fabric *base, struct ferry_domain *domain, uint8_t *first,
                           uint64_t length, uint32_t access, struct ferry_memory **registered)
{
    struct ofi_memory *memory = calloc(1, sizeof(*memory));
    const uint64_t rights = FI_WRITE | (access & FERRY_MEMORY_LOCAL_WRITE ? FI_READ : 0) |
                            (access & FERRY_MEMORY_REMOTE_READ ? FI_REMOTE_READ : 0) |
                            (access & FERRY_MEMORY_REMOTE_WRITE ? FI_REMOTE_WRITE : 0);

    if (!memory)
        return -ENOMEM;
    if (domain) {
        const int result = ferry_ofi_register(ofi_domain_of(domain), first, length, rights,
                                              !(access & FERRY_MEMORY_OUTLIVES_QPS), &memory->mr);

        if (result < 0) {
            free(memory);
            return result;
        }
        memory->domain = ofi_domain_of(domain);
        memory->descriptor = fi_mr_desc(memory->mr);
        memory->base.remote_key = fi_mr_key(memory->mr);
        memory->base.remote_base = ferry_ofi_remote_base(ofi_fabric_of(base), first);
    }
    *registered = &memory->base;
    return 0;
}

static bool is_shown(const struct ofi_qp *qp, uint64_t key)
{
    return qp->endpoint && (ferry_ofi_board_shows_write(&qp->board, key) ||
                            ferry_ofi_board_shows_read(&qp->board, key));
}

/* Word that the peer has finished may be waiting in the socket, or still be on its way. A reader
 * has finished with the memory if no answer is left to send. */
static bool is_using(struct ofi_qp *qp, uint64_t key)
{
    if (!is_shown(qp, key))
        return false;
    ofi_domain_mark_busy(qp->domain);
    ferry_ofi_read_completions(qp->domain, OFI_READ_TO_THE_END);
    if (!is_shown(qp, key) || ferry_ofi_board_shows_write(&qp->board, key))
        return is_shown(qp, key);
    ferry_ofi_post_fence(qp);
    ferry_ofi_read_completions(qp->domain, OFI_READ_TO_THE_END);
    return !qp->fence.succeeded;
}

/* As on an adapter, a peer that is caught in the act loses its connection. */
static void evict_peers(struct ofi_domain *domain, uint64_t key)
{
    FERRY_LIST_EACH(link, &domain->qps) {
        struct ofi_qp *qp = FERRY_CONTAINER(link, struct ofi_qp, domain_link);

        if (is_using(qp, key)) {
            qp->broken_due = true;
            ferry_ofi_qp_sever(qp);
        }
    }
}

static void memory_deregister(struct ferry_fabric *base, struct ferry_memory *memory_base)
{
    struct ofi_memory *memory = FERRY_CONTAINER(memory_base, struct ofi_memory, base);
    const uint64_t key = memory_base->remote_key;

    ferry_ofi_delay_end(&ofi_fabric_of(base)->delay);
    OFI_CLOSE(memory->mr);
    if (memory->domain && ofi_fabric_of(base)->provider.needs_guard && ofi_key_is_guarded(key))
        evict_peers(memory->domain, key);
    free(memory);
}

static void close_fabric(struct ferry_fabric *base)
{
    struct ofi_fabric *fabric = ofi_fabric_of(base);

    ferry_ofi_delay_close(&fabric->delay);
    ferry_ofi_datagrams_close(fabric);
    OFI_CLOSE(fabric->fabric);
    ferry_ofi_provider_free(&fabric->provider);
    free(fabric->qps);
    free(fabric);
}

static const struct ferry_fabric_ops ofi_ops = {
    .start = start,
    .stop = stop,
    .domain_create = domain_create,
    .domain_destroy = domain_destroy,
    .memory_register = memory_register,
    .memory_deregister = memory_deregister,
    .qp_create = ferry_ofi_qp_create,
    .qp_connect = ferry_ofi_qp_connect,
    .qp_fail = ferry_ofi_qp_fail,
    .qp_destroy = ferry_ofi_qp_destroy,
    .post = ferry_ofi_post,
    .post_receives = ferry_ofi_post_receives,
    .route_create = ferry_ofi_route_create,
    .route_destroy = ferry_ofi_route_destroy,
    .datagram_send = ferry_ofi_datagram_send,
    .datagram_receive = ferry_ofi_datagram_receive,
    .poll = ferry_ofi_poll,
    .arm = ferry_ofi_arm,
    .close = close_fabric,
};

static struct ferry_fabric_limits limits_of(const struct ofi_provider *provider)
{
    const struct fi_info *info = provider->connected;
    const uint64_t marks = provider->needs_guard ? OFI_MARK_SIZE : 0;
    const struct ferry_fabric_limits limits = {
        .send_depth = (uint32_t)ferry_min64(info->tx_attr->size, OFI_DOMAIN_SENDS),
        .inline_size =
            (uint32_t)ferry_min64(info->tx_attr->inject_size - marks, FERRY_DATAGRAM_SIZE_MIN),
        .reads = READS_MAX,
        .receives = QUEUE_DEPTH_MAX,
        .completions = 2 * QUEUE_DEPTH_MAX,
        .transfer_size =
            (uint32_t)ferry_min64(info->ep_attr->max_msg_size - marks, TRANSFER_SIZE_MAX),
        .mtu = MTU,
        .datagram_size = (uint32_t)ferry_min64(provider->datagram->tx_attr->inject_size,
                                               FERRY_DATAGRAM_SIZE_MAX),
        .datagram_depth = DATAGRAM_DEPTH_MAX,
        .in_software = provider->needs_guard,
    };

    return limits;
}

/* Nothing but trying tells whether a provider's queues have descriptors. */
static int try_waiting(struct ofi_fabric *fabric)
{
    struct fi_cq_attr attributes = {.size = 2, .format = FI_CQ_FORMAT_DATA, .wait_obj = FI_WAIT_FD};
    struct fid_domain *domain = NULL;
    struct fid_cq *cq = NULL;
    int descriptor;
    int result = fi_domain(fabric->fabric, fabric->provider.connected, &domain, NULL);

    if (result == 0)
        result = fi_cq_open(domain, &attributes, &cq, NULL);
    if (result == 0)
        result = fi_control(&cq->fid, FI_GETWAIT, &descriptor);
    OFI_CLOSE(cq);
    OFI_CLOSE(domain);
    return result;
}

static int open_provider(struct ofi_fabric *fabric, const struct ferry_ofi_options *options,
                         struct ferry_error *error)
{
    int result = ferry_ofi_provider_find(options, &fabric->provider, error);

    if (result < 0)
        return result;
    fabric->base.device = fabric->provider.connected->fabric_attr->prov_name;
    fabric->base.limits = limits_of(&fabric->provider);
    result =
        ferry_ofi_library.fabric(fabric->provider.connected->fabric_attr, &fabric->fabric, NULL);
    if (result == 0)
        result = try_waiting(fabric);
    if (result == -FI_ENOSYS)
        return ferry_ofi_refuse(fabric->base.device,
                                "completion queues with data and a descriptor (FI_WAIT_FD)", error);
    if (result == 0)
        result = ferry_ofi_datagrams_open(fabric);
    if (result != 0)
        return ferry_fail(error, -ENODEV,
                          "cannot open libfabric's provider '%s': %s: FI_LOG_LEVEL=warn says more",
                          fabric->base.device, ferry_ofi_library.strerror(-result));
    return 0;
}

int ferry_ofi_open(const struct ferry_ofi_options *options, struct ferry_fabric **fabric,
                   struct ferry_error *error)
{
    struct ofi_fabric *opened = calloc(1, sizeof(*opened));
    int result;

    if (!opened)
        return ferry_fail(error, -ENOMEM, "out of memory");
    opened->base.ops = &ofi_ops;
    opened->base.descriptor = -1;
    opened->listener_socket = -1;
    opened->spare = -1;
    opened->timer = -1;
    opened->base.name = "ofi";
    opened->secrets.state = ferry_random_fresh();
    ferry_ofi_delay_init(&opened->delay, &ferry_ofi_answer_ops);
    ferry_list_init(&opened->busy_domains);
    ferry_list_init(&opened->marked_failed);
    ferry_list_init(&opened->ready);
    ferry_list_init(&opened->starved);
    ferry_forks_hold();
    result = open_provider(opened, options, error);
    ferry_forks_release();
    if (result < 0) {
        close_fabric(&opened->base);
        return result;
    }
    *fabric = &opened->base;
    return 0;
}
