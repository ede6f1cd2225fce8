/* Passive endpoints. Each is one of the context's services. */
#include <stdlib.h>

#include "frontends/provider/objects.h"

static struct provider_listener *listener_of(struct fid *fid)
{
    return FERRY_CONTAINER(fid, struct provider_listener, fid.fid);
}

static int get_name(fid_t fid, void *name, size_t *length)
{
    const struct provider_listener *listener = listener_of(fid);
    struct ferry_address address;

    ferry_address(listener->fabric->context, &address);
    return provider_name_give(listener->fabric, &address, listener->service, name, length);
}

static int start_listening(struct fid_pep *fid)
{
    struct provider_listener *listener = listener_of(&fid->fid);

    if (!listener->eq)
        return -FI_ENOEQ;
    provider_lock(listener->fabric);
    const int result = ferry_listen(listener->fabric->context, listener->service);
    listener->listening |= result == 0;
    provider_unlock(listener->fabric);
    return result;
}

static void refuse(struct provider_fabric *fabric, struct fid *handle, const void *data,
                   size_t length)
{
    struct provider_request *request = FERRY_CONTAINER(handle, struct provider_request, fid);
    uint8_t greeting[FERRY_PRIVATE_DATA_MAX];

    length = provider_greeting_write(fabric, data, length, greeting);
    if (request->connection)
        ferry_reject(fabric->context, request->connection, greeting, length);
    ferry_list_remove(&request->node);
    free(request);
}

static int reject(struct fid_pep *fid, fid_t handle, const void *data, size_t length)
{
    struct provider_fabric *fabric = listener_of(&fid->fid)->fabric;

    if (!handle || handle->fclass != FI_CLASS_CONNREQ)
        return -FI_EINVAL;
    provider_lock(fabric);
    refuse(fabric, handle, data, length);
    provider_unlock(fabric);
    return 0;
}

static int bind_listener(struct fid *fid, struct fid *queue, uint64_t flags)
{
    struct provider_listener *listener = listener_of(fid);

    (void)flags;
    if (queue->fclass != FI_CLASS_EQ || listener->eq)
        return -FI_EINVAL;
    provider_lock(listener->fabric);
    listener->eq = FERRY_CONTAINER(queue, struct provider_eq, fid.fid);
    listener->eq->users++;
    provider_unlock(listener->fabric);
    return 0;
}

static void leave_eq(const struct provider_listener *listener)
{
    FERRY_LIST_EACH(node, &listener->eq->events) {
        const struct provider_event *event = FERRY_CONTAINER(node, struct provider_event, node);

        if (event->fid == &listener->fid.fid)
            refuse(listener->fabric, event->info->handle, NULL, 0);
    }
    provider_events_drop(listener->eq, &listener->fid.fid);
    listener->eq->users--;
}

static int close_listener(struct fid *fid)
{
    struct provider_listener *listener = listener_of(fid);
    struct provider_fabric *fabric = listener->fabric;

    provider_lock(fabric);
    if (listener->listening)
        ferry_unlisten(fabric->context, listener->service);
    if (listener->eq)
        leave_eq(listener);
    fabric->listeners[listener->service] = NULL;
    __sync_sub_and_fetch(&fabric->children, 1);
    provider_unlock(fabric);
    provider_info_free(listener->info);
    free(listener);
    return 0;
}

static struct fi_ops object_ops = {
    .size = sizeof(struct fi_ops),
    .close = close_listener,
    .bind = bind_listener,
    PROVIDER_ABSENT(fi_ops, control),
    PROVIDER_ABSENT(fi_ops, ops_open),
};

static struct fi_ops_cm connection_ops = {
    .size = sizeof(struct fi_ops_cm),
    .getname = get_name,
    .listen = start_listening,
    .reject = reject,
    PROVIDER_ABSENT(fi_ops_cm, setname),
    PROVIDER_ABSENT(fi_ops_cm, getpeer),
    PROVIDER_ABSENT(fi_ops_cm, connect),
    PROVIDER_ABSENT(fi_ops_cm, accept),
    PROVIDER_ABSENT(fi_ops_cm, shutdown),
    PROVIDER_ABSENT(fi_ops_cm, join),
};

static bool take_service(struct provider_fabric *fabric, struct provider_listener *listener)
{
    provider_lock(fabric);
    while (listener->service < PROVIDER_LISTENERS_MAX && fabric->listeners[listener->service])
        listener->service++;
    const bool found = listener->service < PROVIDER_LISTENERS_MAX;
    if (found)
        fabric->listeners[listener->service] = listener;
    provider_unlock(fabric);
    return found;
}

int provider_listener_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **opened,
                           void *context)
{
    struct provider_listener *listener = calloc(1, sizeof(*listener));

    if (!listener)
        return -FI_ENOMEM;
    listener->fid = (struct fid_pep){
        {FI_CLASS_PEP, context, &object_ops}, &provider_option_ops, &connection_ops};
    listener->fabric = FERRY_CONTAINER(fabric, struct provider_fabric, fid);
    listener->info = provider_info_copy(info);
    if (!listener->info || !take_service(listener->fabric, listener)) {
        const int error = listener->info ? -FI_EADDRINUSE : -FI_ENOMEM;

        provider_info_free(listener->info);
        free(listener);
        return error;
    }
    __sync_add_and_fetch(&listener->fabric->children, 1);
    *opened = &listener->fid;
    return 0;
}
