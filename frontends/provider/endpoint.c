/* Connected endpoints. */
#include <stdlib.h>

#include "frontends/provider/objects.h"

enum {
    LINGER_STEP_MS = 100,
    DEPTH_DEFAULT = 128,
};

static struct provider_endpoint *endpoint_of(struct fid *fid)
{
    return FERRY_CONTAINER(fid, struct provider_endpoint, fid.fid);
}

static int get_name(fid_t fid, void *name, size_t *length)
{
    struct ferry_address address;

    ferry_address(endpoint_of(fid)->fabric->context, &address);
    return provider_name_give(endpoint_of(fid)->fabric, &address, 0, name, length);
}

static int get_peer(struct fid_ep *fid, void *name, size_t *length)
{
    const struct provider_endpoint *endpoint = endpoint_of(&fid->fid);

    return provider_name_give(endpoint->fabric, &endpoint->peer, endpoint->service, name, length);
}

static int start_connecting(struct provider_endpoint *endpoint, const struct sockaddr_in6 *name,
                            const void *data, size_t length)
{
    struct provider_fabric *fabric = endpoint->fabric;
    uint8_t greeting[FERRY_PRIVATE_DATA_MAX];

    if (endpoint->state != PROVIDER_IDLE || endpoint->request || !endpoint->eq)
        return endpoint->eq ? -FI_EOPBADSTATE : -FI_ENOEQ;
    int result = provider_name_read(fabric, name, &endpoint->peer, &endpoint->service);

    if (result == -FI_ENETUNREACH)
        provider_say(fabric,
                     "cannot connect to a peer: it has another job key, or is on another fabric "
                     "or subnet; start the job with ferry mpirun, and give every node the same "
                     "fabric settings");
    if (result == 0)
        result = provider_check_peer(fabric, &endpoint->peer);
    if (result < 0)
        return result;
    result = ferry_connect(fabric->context, &endpoint->peer, endpoint->service, greeting,
                           provider_greeting_write(fabric, data, length, greeting),
                           (uintptr_t)endpoint, &endpoint->connection);
    if (result == 0)
        endpoint->state = PROVIDER_CONNECTING;
    if (result == -FI_ENOMEM)
        provider_say(fabric, "cannot connect to a peer: out of memory, or at connection_limit");
    return result;
}

static int connect_endpoint(struct fid_ep *fid, const void *name, const void *data, size_t length)
{
    struct provider_endpoint *endpoint = endpoint_of(&fid->fid);

    provider_lock(endpoint->fabric);
    const int result = start_connecting(endpoint, name, data, length);
    provider_unlock(endpoint->fabric);
    return result;
}

static void start_accepting(struct provider_endpoint *endpoint, const void *data, size_t length)
{
    struct provider_request *request = endpoint->request;
    uint8_t greeting[FERRY_PRIVATE_DATA_MAX];

    length = provider_greeting_write(endpoint->fabric, data, length, greeting);
    endpoint->state = PROVIDER_ACCEPTING;
    endpoint->request = NULL;
    if (request->connection && ferry_accept(endpoint->fabric->context, request->connection,
                                            greeting, length, (uintptr_t)endpoint) == 0)
        endpoint->connection = request->connection;
    else
        provider_endpoint_end(endpoint, &(struct ferry_event){.status = FERRY_DISCONNECTED});
    ferry_list_remove(&request->node);
    free(request);
}

static int accept_endpoint(struct fid_ep *fid, const void *data, size_t length)
{
    struct provider_endpoint *endpoint = endpoint_of(&fid->fid);

    if (!endpoint->request || !endpoint->eq)
        return endpoint->eq ? -FI_EOPBADSTATE : -FI_ENOEQ;
    provider_lock(endpoint->fabric);
    start_accepting(endpoint, data, length);
    provider_unlock(endpoint->fabric);
    return 0;
}

/* Disconnecting flushes what has not arrived, and the user may have been told that it was sent. */
static void deliver_the_rest(struct provider_endpoint *endpoint)
{
    struct provider_fabric *fabric = endpoint->fabric;
    const uint64_t deadline_ns = provider_clock_ns() + fabric->linger_ns;

    while (endpoint->state == PROVIDER_CONNECTED &&
           endpoint->out.waiting_count + endpoint->out.posted_count > 0) {
        if (provider_clock_ns() >= deadline_ns) {
            provider_say(fabric, "closing a connection whose peer has not taken its last messages");
            fabric->linger_ns = PROVIDER_SECOND; /* There may be hundreds more. */
            return;
        }
        provider_progress(fabric, LINGER_STEP_MS);
    }
}

static void hang_up(struct provider_endpoint *endpoint)
{
    struct provider_fabric *fabric = endpoint->fabric;

    deliver_the_rest(endpoint);
    if (endpoint->state < PROVIDER_ENDING && endpoint->connection)
        ferry_disconnect(fabric->context, endpoint->connection);
    if (endpoint->request && endpoint->request->connection) {
        ferry_reject(fabric->context, endpoint->request->connection, NULL, 0);
        endpoint->request->connection = NULL;
    }
    endpoint->request = NULL;
    endpoint->state = endpoint->connection ? PROVIDER_ENDING : PROVIDER_ENDED;
    /* The user gets its buffers back only when libferry has let go of them. */
    for (const uint64_t deadline_ns = provider_clock_ns() + fabric->linger_ns;
         endpoint->out.posted_count + endpoint->in.posted_count > 0 &&
         provider_clock_ns() < deadline_ns;)
        provider_progress(fabric, LINGER_STEP_MS);
    provider_operations_cancel(endpoint);
}

static int shut_down(struct fid_ep *fid, uint64_t flags)
{
    struct provider_endpoint *endpoint = endpoint_of(&fid->fid);

    (void)flags;
    provider_lock(endpoint->fabric);
    hang_up(endpoint);
    provider_unlock(endpoint->fabric);
    return 0;
}

static void unbind(struct provider_flow *flow)
{
    if (flow->cq)
        flow->cq->users--;
    flow->cq = NULL;
}

static int close_endpoint(struct fid *fid)
{
    struct provider_endpoint *endpoint = endpoint_of(fid);
    struct provider_fabric *fabric = endpoint->fabric;

    provider_lock(fabric);
    hang_up(endpoint);
    if (endpoint->eq) {
        provider_events_drop(endpoint->eq, fid);
        endpoint->eq->users--;
    }
    endpoint->eq = NULL;
    endpoint->last_cq = endpoint->in.cq ? endpoint->in.cq : endpoint->out.cq;
    unbind(&endpoint->out);
    unbind(&endpoint->in);
    __sync_sub_and_fetch(&endpoint->domain->children, 1);
    ferry_list_remove(&endpoint->node);
    ferry_list_append(&fabric->closed_endpoints, &endpoint->node);
    provider_unlock(fabric);
    return 0;
}

static void bind_flow(struct provider_flow *flow, struct fid *cq, uint64_t flags)
{
    unbind(flow);
    flow->cq = FERRY_CONTAINER(cq, struct provider_cq, fid.fid);
    flow->cq->users++;
    flow->selective = flags & FI_SELECTIVE_COMPLETION;
}

static int bind_endpoint(struct fid *fid, struct fid *queue, uint64_t flags)
{
    struct provider_endpoint *endpoint = endpoint_of(fid);

    if (queue->fclass != FI_CLASS_CQ && (queue->fclass != FI_CLASS_EQ || endpoint->eq))
        return queue->fclass == FI_CLASS_EQ ? -FI_EINVAL : -FI_ENOSYS;
    provider_lock(endpoint->fabric);
    if (queue->fclass == FI_CLASS_EQ) {
        endpoint->eq = FERRY_CONTAINER(queue, struct provider_eq, fid.fid);
        endpoint->eq->users++;
    } else {
        if (flags & FI_TRANSMIT)
            bind_flow(&endpoint->out, queue, flags);
        if (flags & FI_RECV)
            bind_flow(&endpoint->in, queue, flags);
    }
    provider_unlock(endpoint->fabric);
    return 0;
}

static int control(struct fid *fid, int command, void *argument)
{
    (void)argument;
    if (command != FI_ENABLE)
        return -FI_ENOSYS;
    return endpoint_of(fid)->eq ? 0 : -FI_ENOEQ;
}

static int get_option(fid_t fid, int level, int name, void *value, size_t *length)
{
    (void)fid;
    if (level != FI_OPT_ENDPOINT || name != FI_OPT_CM_DATA_SIZE)
        return -FI_ENOPROTOOPT;
    const bool fits = *length >= sizeof(size_t);

    if (fits)
        *(size_t *)value = PROVIDER_CM_DATA_MAX;
    *length = sizeof(size_t);
    return fits ? 0 : -FI_ETOOSMALL;
}

struct fi_ops_ep provider_option_ops = {
    .size = sizeof(struct fi_ops_ep),
    .getopt = get_option,
    PROVIDER_ABSENT(fi_ops_ep, cancel),
    PROVIDER_ABSENT(fi_ops_ep, setopt),
    PROVIDER_ABSENT(fi_ops_ep, tx_ctx),
    PROVIDER_ABSENT(fi_ops_ep, rx_ctx),
    PROVIDER_ABSENT(fi_ops_ep, rx_size_left),
    PROVIDER_ABSENT(fi_ops_ep, tx_size_left),
};

static struct fi_ops object_ops = {
    .size = sizeof(struct fi_ops),
    .close = close_endpoint,
    .bind = bind_endpoint,
    .control = control,
    PROVIDER_ABSENT(fi_ops, ops_open),
};

static struct fi_ops_cm connection_ops = {
    .size = sizeof(struct fi_ops_cm),
    .getname = get_name,
    .getpeer = get_peer,
    .connect = connect_endpoint,
    .accept = accept_endpoint,
    .shutdown = shut_down,
    PROVIDER_ABSENT(fi_ops_cm, setname),
    PROVIDER_ABSENT(fi_ops_cm, listen),
    PROVIDER_ABSENT(fi_ops_cm, reject),
    PROVIDER_ABSENT(fi_ops_cm, join),
};

static void init_flow(struct provider_flow *flow, size_t depth, uint64_t default_flags)
{
    ferry_list_init(&flow->waiting);
    ferry_list_init(&flow->posted);
    flow->depth = depth ? depth : DEPTH_DEFAULT;
    flow->default_flags = default_flags;
}

int provider_endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened,
                           void *context)
{
    if (!info || !info->tx_attr || !info->rx_attr)
        return -FI_EINVAL;
    struct provider_endpoint *endpoint = calloc(1, sizeof(*endpoint));
    if (!endpoint)
        return -FI_ENOMEM;
    endpoint->fid = (struct fid_ep){.fid = {FI_CLASS_EP, context, &object_ops},
                                    .ops = &provider_option_ops,
                                    .cm = &connection_ops,
                                    .msg = &provider_message_ops,
                                    .rma = &provider_rma_ops};
    endpoint->domain = FERRY_CONTAINER(domain, struct provider_domain, fid);
    endpoint->fabric = endpoint->domain->fabric;
    endpoint->fence =
        info->tx_attr->msg_order & PROVIDER_ORDER_AFTER_READ ? FERRY_FENCE_WEAK : FERRY_FENCE_NONE;
    ferry_list_init(&endpoint->pulls);
    init_flow(&endpoint->out, info->tx_attr->size, info->tx_attr->op_flags);
    init_flow(&endpoint->in, info->rx_attr->size, info->rx_attr->op_flags);
    if (info->handle && info->handle->fclass == FI_CLASS_CONNREQ) {
        endpoint->request = FERRY_CONTAINER(info->handle, struct provider_request, fid);
        endpoint->peer = endpoint->request->origin;
        endpoint->peer_role = endpoint->request->role;
    }
    __sync_add_and_fetch(&endpoint->domain->children, 1);
    provider_lock(endpoint->fabric);
    ferry_list_append(&endpoint->fabric->endpoints, &endpoint->node);
    provider_unlock(endpoint->fabric);
    *opened = &endpoint->fid;
    return 0;
}
