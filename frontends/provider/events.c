/* Event queues. */
#include <stdlib.h>
#include <string.h>

#include "frontends/provider/objects.h"
#include "util/bytes.h"

static struct provider_eq *eq_of(struct fid *fid)
{
    return FERRY_CONTAINER(fid, struct provider_eq, fid.fid);
}

static struct provider_event *oldest(const struct provider_eq *eq)
{
    return ferry_list_empty(&eq->events)
               ? NULL
               : FERRY_CONTAINER(eq->events.next, struct provider_event, node);
}

static void consume(struct provider_event *event, uint64_t flags)
{
    if (flags & FI_PEEK)
        return;
    ferry_list_remove(&event->node);
    free(event);
}

static ssize_t take(struct provider_eq *eq, uint32_t *kind, void *buffer, size_t size,
                    uint64_t flags)
{
    if (!oldest(eq))
        provider_progress(eq->fabric, 0);
    struct provider_event *event = oldest(eq);

    if (!event || event->error)
        return event ? -FI_EAVAIL : -FI_EAGAIN;
    const size_t header = event->written ? 0 : sizeof(struct fi_eq_cm_entry);
    const struct fi_eq_cm_entry entry = {.fid = event->fid, .info = event->info};

    if (size < header)
        return -FI_ETOOSMALL;
    const size_t length = ferry_min64(event->length, size - header);

    *kind = event->kind;
    memcpy(buffer, &entry, header);
    memcpy((uint8_t *)buffer + header, event->data, length);
    consume(event, flags);
    return (ssize_t)(header + length);
}

static ssize_t read_event(struct fid_eq *fid, uint32_t *kind, void *buffer, size_t size,
                          uint64_t flags)
{
    struct provider_eq *eq = eq_of(&fid->fid);

    provider_lock(eq->fabric);
    const ssize_t result = take(eq, kind, buffer, size, flags);
    /* While it connects, rxm polls only this queue. */
    if (result == -FI_EAGAIN)
        provider_rest(eq->fabric);
    provider_unlock(eq->fabric);
    return result;
}

static ssize_t await_event(struct fid_eq *fid, uint32_t *kind, void *buffer, size_t size,
                           int timeout_ms, uint64_t flags)
{
    struct provider_eq *eq = eq_of(&fid->fid);
    const uint64_t deadline_ns = provider_deadline(timeout_ms);
    ssize_t result;

    if (eq->waiter.descriptor < 0)
        return -FI_EINVAL;
    provider_lock(eq->fabric);
    do
        result = take(eq, kind, buffer, size, flags);
    while (result == -FI_EAGAIN && provider_waiter_sleep(eq->fabric, &eq->waiter, deadline_ns));
    provider_unlock(eq->fabric);
    return result;
}

static ssize_t read_error(struct fid_eq *fid, struct fi_eq_err_entry *error, uint64_t flags)
{
    struct provider_eq *eq = eq_of(&fid->fid);

    provider_lock(eq->fabric);
    struct provider_event *event = oldest(eq);
    const bool failed = event && event->error;

    if (failed) {
        const bool has_room = error->err_data && error->err_data_size > 0;
        void *data = has_room ? error->err_data : eq->error_data;

        *error = (struct fi_eq_err_entry){
            .fid = event->fid,
            .context = event->fid->context,
            .err = event->error,
            .prov_errno = (int)event->status,
            .err_data = data,
            .err_data_size =
                has_room ? ferry_min64(error->err_data_size, event->length) : event->length,
        };
        memcpy(data, event->data, error->err_data_size);
        consume(event, flags);
    }
    provider_unlock(eq->fabric);
    return failed ? (ssize_t)sizeof(*error) : -FI_EAGAIN;
}

static ssize_t write_event(struct fid_eq *fid, uint32_t kind, const void *buffer, size_t length,
                           uint64_t flags)
{
    struct provider_eq *eq = eq_of(&fid->fid);

    (void)flags;
    provider_lock(eq->fabric);
    provider_event_add(eq, kind, NULL, buffer, length)->written = true;
    provider_unlock(eq->fabric);
    return (ssize_t)length;
}

static const char *describe(struct fid_eq *fid, int status, const void *data, char *buffer,
                            size_t size)
{
    (void)fid;
    (void)data;
    return provider_status_text(status, buffer, size);
}

static int control(struct fid *fid, int command, void *argument)
{
    return provider_waiter_control(&eq_of(fid)->waiter, command, argument);
}

static int close_eq(struct fid *fid)
{
    struct provider_eq *eq = eq_of(fid);
    struct provider_fabric *fabric = eq->fabric;

    provider_lock(fabric);
    const bool busy = eq->users > 0;
    if (!busy) {
        provider_events_drop(eq, NULL);
        provider_waiter_close(&eq->waiter);
        __sync_sub_and_fetch(&fabric->children, 1);
        free(eq);
    }
    provider_unlock(fabric);
    return busy ? -FI_EBUSY : 0;
}

static struct fi_ops object_ops = {
    .size = sizeof(struct fi_ops),
    .close = close_eq,
    .control = control,
    PROVIDER_ABSENT(fi_ops, bind),
    PROVIDER_ABSENT(fi_ops, ops_open),
};

static struct fi_ops_eq eq_ops = {
    .size = sizeof(struct fi_ops_eq),
    .read = read_event,
    .readerr = read_error,
    .write = write_event,
    .sread = await_event,
    .strerror = describe,
};

int provider_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attributes,
                     struct fid_eq **opened, void *context)
{
    if (!attributes)
        return -FI_EINVAL;
    struct provider_eq *eq = calloc(1, sizeof(*eq));
    if (!eq)
        return -FI_ENOMEM;
    eq->fid = (struct fid_eq){{FI_CLASS_EQ, context, &object_ops}, &eq_ops};
    eq->fabric = FERRY_CONTAINER(fabric, struct provider_fabric, fid);
    ferry_list_init(&eq->events);
    const int result = provider_waiter_open(eq->fabric, attributes->wait_obj, &eq->waiter);
    if (result < 0) {
        free(eq);
        return result;
    }
    __sync_add_and_fetch(&eq->fabric->children, 1);
    *opened = &eq->fid;
    return 0;
}
