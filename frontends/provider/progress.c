#include <stdlib.h>

#include "frontends/provider/objects.h"

enum {
    EVENTS_PER_POLL = 32
};

/* Connections made in this process. By it, ferry validate --mpi sees that an MPI took no other way.
 */
__attribute__((visibility("default"))) unsigned ferry_provider_connections;

/* NULL for a request that was never accepted. */
static struct provider_endpoint *endpoint_of(const struct ferry_event *event)
{
    return (struct provider_endpoint *)(uintptr_t)event->id; /* NOLINT(performance-no-int-to-ptr) */
}

static void take_request(struct provider_fabric *fabric, const struct ferry_event *event)
{
    struct provider_listener *listener = fabric->listeners[event->value];

    if (!listener || !listener->listening) {
        ferry_reject(fabric->context, event->connection, NULL, 0);
        return;
    }
    struct provider_request *request = provider_must_have(fabric, calloc(1, sizeof(*request)));
    struct fi_info *info = provider_must_have(fabric, provider_info_copy(listener->info));
    size_t length;
    const uint8_t *data = provider_greeting_read(event->connection, &length, &request->role);

    request->fid.fclass = FI_CLASS_CONNREQ;
    request->connection = event->connection;
    request->origin = event->origin;
    ferry_list_append(&fabric->requests, &request->node);
    info->handle = &request->fid;
    free(info->dest_addr);
    info->dest_addrlen = sizeof(struct sockaddr_in6);
    info->dest_addr = provider_must_have(fabric, malloc(info->dest_addrlen));
    provider_name_write(fabric, &event->origin, 0, info->dest_addr);
    provider_event_add(listener->eq, FI_CONNREQ, &listener->fid.fid, data, length)->info = info;
}

static void take_withdrawal(const struct provider_fabric *fabric, const struct ferry_event *event)
{
    FERRY_LIST_EACH(node, &fabric->requests) {
        struct provider_request *request = FERRY_CONTAINER(node, struct provider_request, node);

        if (request->connection == event->connection)
            request->connection = NULL;
    }
}

static void take_connected(struct provider_endpoint *endpoint, const struct ferry_event *event)
{
    const uint8_t *data = NULL;
    size_t length = 0;

    if (endpoint->state >= PROVIDER_ENDING)
        return;
    if (endpoint->state == PROVIDER_CONNECTING)
        data = provider_greeting_read(event->connection, &length, &endpoint->peer_role);
    provider_note_connect(endpoint->fabric, &endpoint->peer, event);
    __sync_add_and_fetch(&ferry_provider_connections, 1);
    endpoint->state = PROVIDER_CONNECTED;
    ferry_list_append(&endpoint->fabric->due, &endpoint->due_node);
    provider_event_add(endpoint->eq, FI_CONNECTED, &endpoint->fid.fid, data, length);
}

static void report_not_connected(struct provider_endpoint *endpoint,
                                 const struct ferry_event *event)
{
    size_t length = 0;
    const uint8_t *data =
        event->status == FERRY_REJECTED
            ? provider_greeting_read(event->connection, &length, &endpoint->peer_role)
            : NULL;
    struct provider_event *failure =
        provider_event_add(endpoint->eq, 0, &endpoint->fid.fid, data, length);

    failure->status = event->status;
    failure->error =
        event->status == FERRY_DISCONNECTED ? FI_ECONNRESET : provider_error_of(event->status);
}

void provider_endpoint_end(struct provider_endpoint *endpoint, const struct ferry_event *event)
{
    provider_operations_cancel(endpoint);
    if (endpoint->state == PROVIDER_CONNECTING)
        provider_note_connect(endpoint->fabric, &endpoint->peer, event);
    if (endpoint->state == PROVIDER_CONNECTED) {
        provider_event_add(endpoint->eq, FI_SHUTDOWN, &endpoint->fid.fid, NULL, 0);
        if (endpoint->lost_messages && event->status != FERRY_DISCONNECTED)
            provider_note_loss(endpoint->fabric, event->status);
    } else if (endpoint->state < PROVIDER_CONNECTED) {
        report_not_connected(endpoint, event);
    }
    endpoint->state = PROVIDER_ENDED;
    endpoint->connection = NULL;
}

static void take_immediate(const struct provider_endpoint *endpoint,
                           const struct ferry_event *event)
{
    if (!endpoint->in.cq)
        return;
    struct provider_operation *operation =
        provider_must_have(endpoint->fabric, provider_operation_next(endpoint->fabric));

    operation->entry = (struct fi_cq_tagged_entry){
        .flags = FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA,
        .len = event->length,
        .data = event->immediate,
    };
    provider_operation_report(endpoint->in.cq, operation);
}

static void take(struct provider_fabric *fabric, const struct ferry_event *event)
{
    switch (event->kind) {
    case FERRY_EVENT_COMPLETION:
        if (event->op == FERRY_OP_RECEIVE && event->status == FERRY_OK && event->immediate)
            provider_pull_take_event(event);
        else if (event->connection)
            provider_operation_finish(event);
        else
            provider_keys_take_event(fabric, event);
        break;
    case FERRY_EVENT_IMMEDIATE:
        take_immediate(endpoint_of(event), event);
        break;
    case FERRY_EVENT_CONNECT_REQUEST:
        take_request(fabric, event);
        break;
    case FERRY_EVENT_CONNECTED:
        take_connected(endpoint_of(event), event);
        break;
    case FERRY_EVENT_DISCONNECTED:
        if (endpoint_of(event))
            provider_endpoint_end(endpoint_of(event), event);
        else
            take_withdrawal(fabric, event);
        break;
    case FERRY_EVENT_PROXY_LOST:
        provider_note_loss(fabric, FERRY_PROXY_LOST);
        break;
    }
}

void provider_progress(struct provider_fabric *fabric, int timeout_ms)
{
    struct ferry_event events[EVENTS_PER_POLL];

    provider_exit_if_due(fabric);
    provider_operations_post_due(fabric);
    const int count = timeout_ms ? ferry_wait(fabric->context, events, EVENTS_PER_POLL, timeout_ms)
                                 : ferry_poll(fabric->context, events, EVENTS_PER_POLL);

    for (int i = 0; i < count; i++)
        take(fabric, &events[i]);
    if (count > 0)
        fabric->empty_polls = 0;
}
