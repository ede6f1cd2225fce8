/* Completion queues. They hold the operations themselves, so they cannot overflow. */
#include <stdlib.h>
#include <string.h>

#include "frontends/provider/objects.h"

static struct provider_cq *cq_of(struct fid *fid)
{
    return FERRY_CONTAINER(fid, struct provider_cq, fid.fid);
}

static struct provider_operation *oldest(const struct provider_cq *cq)
{
    return ferry_list_empty(&cq->completions)
               ? NULL
               : FERRY_CONTAINER(cq->completions.next, struct provider_operation, completion_node);
}

/* rxm posts receives to an endpoint that it has closed, until it has read that one's completions.
 */
static void free_closed_endpoints(struct provider_fabric *fabric, const struct provider_cq *empty)
{
    FERRY_LIST_EACH(node, &fabric->closed_endpoints) {
        struct provider_endpoint *endpoint = FERRY_CONTAINER(node, struct provider_endpoint, node);

        if (endpoint->connection || endpoint->last_cq != empty)
            continue;
        ferry_list_remove(node);
        free(endpoint);
    }
}

/* Each format begins with the one before it. */
static ssize_t take(struct provider_cq *cq, uint8_t *entries, size_t capacity, fi_addr_t *sources)
{
    struct provider_fabric *fabric = cq->domain->fabric;
    struct provider_operation *operation;
    size_t count = 0;

    if (!oldest(cq))
        provider_progress(fabric, 0);
    for (; count < capacity && (operation = oldest(cq)) && operation->status == FERRY_OK; count++) {
        memcpy(entries + count * cq->entry_size, &operation->entry, cq->entry_size);
        if (sources)
            sources[count] = FI_ADDR_NOTAVAIL;
        provider_operation_retire(fabric, operation);
    }
    if (count > 0)
        return (ssize_t)count;
    if (oldest(cq))
        return oldest(cq)->status == FERRY_OK ? 0 : -FI_EAVAIL;
    free_closed_endpoints(fabric, cq);
    return -FI_EAGAIN;
}

static ssize_t read_from(struct fid_cq *fid, void *entries, size_t capacity, fi_addr_t *sources)
{
    struct provider_cq *cq = cq_of(&fid->fid);
    struct provider_fabric *fabric = cq->domain->fabric;

    provider_lock(fabric);
    const ssize_t result = take(cq, entries, capacity, sources);
    if (result == -FI_EAGAIN)
        provider_rest(fabric);
    provider_unlock(fabric);
    return result;
}

static ssize_t read_entries(struct fid_cq *fid, void *entries, size_t capacity)
{
    return read_from(fid, entries, capacity, NULL);
}

static ssize_t await_from(struct fid_cq *fid, void *entries, size_t capacity, fi_addr_t *sources,
                          const void *condition, int timeout_ms)
{
    struct provider_cq *cq = cq_of(&fid->fid);
    struct provider_fabric *fabric = cq->domain->fabric;
    const uint64_t deadline_ns = provider_deadline(timeout_ms);
    ssize_t result;

    (void)condition;
    if (cq->waiter.descriptor < 0)
        return -FI_EINVAL;
    provider_lock(fabric);
    do
        result = take(cq, entries, capacity, sources);
    while (result == -FI_EAGAIN && !cq->signalled &&
           provider_waiter_sleep(fabric, &cq->waiter, deadline_ns));
    cq->signalled &= result != -FI_EAGAIN;
    provider_unlock(fabric);
    return result;
}

static ssize_t await_entries(struct fid_cq *fid, void *entries, size_t capacity,
                             const void *condition, int timeout_ms)
{
    return await_from(fid, entries, capacity, NULL, condition, timeout_ms);
}

static ssize_t read_error(struct fid_cq *fid, struct fi_cq_err_entry *error, uint64_t flags)
{
    struct provider_cq *cq = cq_of(&fid->fid);
    struct provider_fabric *fabric = cq->domain->fabric;

    (void)flags;
    provider_lock(fabric);
    struct provider_operation *operation = oldest(cq);
    const bool failed = operation && operation->status != FERRY_OK;

    if (failed) {
        *error =
            (struct fi_cq_err_entry){.op_context = operation->entry.op_context,
                                     .flags = operation->entry.flags,
                                     .olen = operation->overflow,
                                     .err = provider_error_of(operation->status),
                                     .prov_errno = (int)operation->status,
                                     .err_data = error->err_data_size ? error->err_data : NULL};
        provider_operation_retire(fabric, operation);
    }
    provider_unlock(fabric);
    return failed ? 1 : -FI_EAGAIN;
}

static int signal_cq(struct fid_cq *fid)
{
    struct provider_cq *cq = cq_of(&fid->fid);

    provider_lock(cq->domain->fabric);
    cq->signalled = true;
    provider_waiter_wake(&cq->waiter);
    provider_unlock(cq->domain->fabric);
    return 0;
}

static const char *describe(struct fid_cq *fid, int status, const void *data, char *buffer,
                            size_t size)
{
    (void)fid;
    (void)data;
    return provider_status_text(status, buffer, size);
}

static int control(struct fid *fid, int command, void *argument)
{
    return provider_waiter_control(&cq_of(fid)->waiter, command, argument);
}

static int close_cq(struct fid *fid)
{
    struct provider_cq *cq = cq_of(fid);
    struct provider_fabric *fabric = cq->domain->fabric;

    provider_lock(fabric);
    const bool busy = cq->users > 0;
    if (!busy) {
        while (oldest(cq))
            provider_operation_retire(fabric, oldest(cq));
        free_closed_endpoints(fabric, cq);
        provider_waiter_close(&cq->waiter);
        __sync_sub_and_fetch(&cq->domain->children, 1);
        free(cq);
    }
    provider_unlock(fabric);
    return busy ? -FI_EBUSY : 0;
}

static struct fi_ops object_ops = {
    .size = sizeof(struct fi_ops),
    .close = close_cq,
    .control = control,
    PROVIDER_ABSENT(fi_ops, bind),
    PROVIDER_ABSENT(fi_ops, ops_open),
};

static struct fi_ops_cq cq_ops = {
    .size = sizeof(struct fi_ops_cq),
    .read = read_entries,
    .readfrom = read_from,
    .readerr = read_error,
    .sread = await_entries,
    .sreadfrom = await_from,
    .signal = signal_cq,
    .strerror = describe,
};

int provider_cq_open(struct fid_domain *domain, struct fi_cq_attr *attributes,
                     struct fid_cq **opened, void *context)
{
    static const size_t entry_sizes[] = {
        [FI_CQ_FORMAT_UNSPEC] = sizeof(struct fi_cq_entry),
        [FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
        [FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
        [FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
        [FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
    };

    if (!attributes || attributes->format > FI_CQ_FORMAT_TAGGED)
        return -FI_EINVAL;
    struct provider_cq *cq = calloc(1, sizeof(*cq));
    if (!cq)
        return -FI_ENOMEM;
    cq->fid = (struct fid_cq){{FI_CLASS_CQ, context, &object_ops}, &cq_ops};
    cq->domain = FERRY_CONTAINER(domain, struct provider_domain, fid);
    cq->entry_size = entry_sizes[attributes->format];
    ferry_list_init(&cq->completions);
    const int result = provider_waiter_open(cq->domain->fabric, attributes->wait_obj, &cq->waiter);
    if (result < 0) {
        free(cq);
        return result;
    }
    __sync_add_and_fetch(&cq->domain->children, 1);
    *opened = &cq->fid;
    return 0;
}
