/* Fabrics and domains. A domain only counts what is open in it. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "frontends/provider/objects.h"

#define LINGER_NS (60 * PROVIDER_SECOND)

static struct provider_domain *domain_of(struct fid *fid)
{
    return FERRY_CONTAINER(fid, struct provider_domain, fid.fid);
}

static int close_domain(struct fid *fid)
{
    struct provider_domain *domain = domain_of(fid);

    if (domain->children > 0)
        return -FI_EBUSY;
    __sync_sub_and_fetch(&domain->fabric->children, 1);
    free(domain);
    return 0;
}

/* rxm asks each domain that it opens for flow control, and nothing else does. */
static int open_extension(struct fid *fid, const char *name, uint64_t flags, void **ops,
                          void *context)
{
    (void)flags;
    (void)ops;
    (void)context;
    if (strstr(name, "flow_ctrl")) {
        domain_of(fid)->fabric->under_rxm = true;
        /* rxm's protocol for middling sizes reports MPI_ERR_TRUNCATE falsely, over any provider. */
        setenv("FI_OFI_RXM_SAR_LIMIT", "0", 0);
    }
    return -FI_ENOSYS;
}

static struct fi_ops domain_object_ops = {
    .size = sizeof(struct fi_ops),
    .close = close_domain,
    .ops_open = open_extension,
    PROVIDER_ABSENT(fi_ops, bind),
    PROVIDER_ABSENT(fi_ops, control),
};

static struct fi_ops_domain domain_ops = {
    .size = sizeof(struct fi_ops_domain),
    .cq_open = provider_cq_open,
    .endpoint = provider_endpoint_open,
    PROVIDER_ABSENT(fi_ops_domain, av_open),
    PROVIDER_ABSENT(fi_ops_domain, scalable_ep),
    PROVIDER_ABSENT(fi_ops_domain, cntr_open),
    PROVIDER_ABSENT(fi_ops_domain, poll_open),
    PROVIDER_ABSENT(fi_ops_domain, stx_ctx),
    PROVIDER_ABSENT(fi_ops_domain, srx_ctx),
    PROVIDER_ABSENT(fi_ops_domain, query_atomic),
    PROVIDER_ABSENT(fi_ops_domain, query_collective),
};

static int open_domain(struct fid_fabric *fid, struct fi_info *info, struct fid_domain **opened,
                       void *context)
{
    struct provider_domain *domain = calloc(1, sizeof(*domain));

    (void)info;
    if (!domain)
        return -FI_ENOMEM;
    domain->fid = (struct fid_domain){
        {FI_CLASS_DOMAIN, context, &domain_object_ops}, &domain_ops, &provider_memory_ops};
    domain->fabric = FERRY_CONTAINER(fid, struct provider_fabric, fid);
    __sync_add_and_fetch(&domain->fabric->children, 1);
    *opened = &domain->fid;
    return 0;
}

static int arm_queue(struct provider_fabric *fabric, struct fid *fid)
{
    struct provider_cq *cq = FERRY_CONTAINER(fid, struct provider_cq, fid.fid);
    struct provider_eq *eq = FERRY_CONTAINER(fid, struct provider_eq, fid.fid);

    if (fid->fclass != FI_CLASS_CQ && fid->fclass != FI_CLASS_EQ)
        return -FI_EINVAL;
    const bool is_cq = fid->fclass == FI_CLASS_CQ;
    struct provider_waiter *waiter = is_cq ? &cq->waiter : &eq->waiter;

    if (waiter->descriptor < 0)
        return -FI_EINVAL;
    return ferry_list_empty(is_cq ? &cq->completions : &eq->events)
               ? provider_waiter_arm(fabric, waiter)
               : -FI_EAGAIN;
}

static int try_wait(struct fid_fabric *fid, struct fid **queues, int count)
{
    struct provider_fabric *fabric = FERRY_CONTAINER(fid, struct provider_fabric, fid);
    int result = 0;

    provider_lock(fabric);
    provider_progress(fabric, 0);
    for (int i = 0; i < count && result == 0; i++)
        result = arm_queue(fabric, queues[i]);
    if (result == 0)
        pthread_mutex_unlock(&fabric->lock);
    else
        provider_unlock(fabric);
    return result;
}

static int close_fabric(struct fid *fid)
{
    struct provider_fabric *fabric = FERRY_CONTAINER(fid, struct provider_fabric, fid.fid);

    if (fabric->children > 0)
        return -FI_EBUSY;
    (void)ferry_close(fabric->context);
    FERRY_LIST_EACH(node, &fabric->closed_endpoints)
        free(FERRY_CONTAINER(node, struct provider_endpoint, node));
    FERRY_LIST_EACH(node, &fabric->requests)
        free(FERRY_CONTAINER(node, struct provider_request, node));
    provider_operations_free(fabric);
    provider_keys_free(fabric);
    provider_failures_free(fabric);
    pthread_mutex_destroy(&fabric->lock);
    free(fabric);
    return 0;
}

static struct fi_ops fabric_object_ops = {
    .size = sizeof(struct fi_ops),
    .close = close_fabric,
    PROVIDER_ABSENT(fi_ops, bind),
    PROVIDER_ABSENT(fi_ops, control),
    PROVIDER_ABSENT(fi_ops, ops_open),
};

static struct fi_ops_fabric fabric_ops = {
    .size = sizeof(struct fi_ops_fabric),
    .domain = open_domain,
    .passive_ep = provider_listener_open,
    .eq_open = provider_eq_open,
    .trywait = try_wait,
    PROVIDER_ABSENT(fi_ops_fabric, wait_open),
};

static uint64_t launchers_rank(void)
{
    static const char *const names[] = {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK",
                                        "SLURM_PROCID", NULL};

    for (const char *const *name = names; *name; name++) {
        const char *text = getenv(*name);

        if (text && text[0])
            return strtoull(text, NULL, 10);
    }
    return 0;
}

static bool find_role(const struct provider_fabric *fabric, enum ferry_role *role)
{
    static const char *const names[] = {"far", "near", "host"};
    const char *text = getenv("FERRY_ROLE");

    for (*role = FERRY_ROLE_FAR; *role <= FERRY_ROLE_HOST; ++*role) {
        if (!text || !text[0] || strcasecmp(text, names[*role]) == 0)
            return true;
    }
    provider_say(fabric, "FERRY_ROLE is '%.32s'; it must be far, near or host", text);
    return false;
}

static bool is_given(const char *variable)
{
    const char *value = getenv(variable);

    return value && value[0];
}

/* Between two host ranks, rxm's offer of a large message then travels inline, and the message is
 * read in one piece. A link to a proxy takes the proxy's smaller values. */
static void add_host_defaults(const char **settings)
{
    if (!is_given("FERRY_INLINE_SIZE"))
        *settings++ = "inline_size=192";
    if (!is_given("FERRY_SEGMENT_SIZE") && !is_given("FERRY_POOL_SIZE"))
        *settings = "segment_size=4M";
}

static int open_context(struct provider_fabric *fabric)
{
    /* libfabric's completions promise more than eager ones do. */
    const char *settings[4] = {"eager_completion=no"};
    struct ferry_options options = {.label = fabric->label, .settings = settings};
    struct ferry_capabilities capabilities;

    if (!find_role(fabric, &options.role))
        return -FI_EINVAL;
    if (options.role == FERRY_ROLE_HOST)
        add_host_defaults(settings + 1);
    int result = ferry_job_key(&options.job_key);
    if (result == 0)
        result = ferry_open(&options, &fabric->context);
    if (result < 0) {
        provider_say(fabric, "%s", ferry_last_error());
        return result;
    }
    ferry_query(fabric->context, &capabilities);
    fabric->role = capabilities.role;
    fabric->job_key = options.job_key;
    return 0;
}

int provider_fabric_open(struct fi_fabric_attr *attributes, struct fid_fabric **opened,
                         void *context)
{
    struct provider_fabric *fabric = calloc(1, sizeof(*fabric));

    if (!fabric)
        return -FI_ENOMEM;
    fabric->fid = (struct fid_fabric){
        {FI_CLASS_FABRIC, context, &fabric_object_ops}, &fabric_ops, attributes->api_version};
    fabric->label = launchers_rank();
    fabric->linger_ns = LINGER_NS;
    const int result = open_context(fabric);
    if (result < 0) {
        free(fabric);
        return result;
    }
    pthread_mutex_init(&fabric->lock, NULL);
    ferry_list_init(&fabric->requests);
    ferry_list_init(&fabric->endpoints);
    ferry_list_init(&fabric->closed_endpoints);
    ferry_list_init(&fabric->due);
    ferry_list_init(&fabric->waiters);
    ferry_list_init(&fabric->free_operations);
    ferry_list_init(&fabric->operation_blocks);
    ferry_list_init(&fabric->exposed_memory);
    ferry_list_init(&fabric->failed_peers);
    *opened = &fabric->fid;
    return 0;
}
