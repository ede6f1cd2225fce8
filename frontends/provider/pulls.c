/* rxm's read of a large message, between two host ranks. libferry would ask for it, be told that it
 * is ready, and only then fetch it. Here the request carries the reader's whole key, and the other
 * rank answers with a direct write and a word that it is done: two trips instead of four.
 *
 * Both are sends with an immediate, which rxm's never have. Each borrows one of its receives. */
#include <string.h>

#include "frontends/provider/objects.h"
#include "util/bytes.h"

enum {
    IMMEDIATE_REQUEST = 1,
    IMMEDIATE_WRITTEN,
    IMMEDIATE_REFUSED,
};

struct pull_request {
    uint8_t short_key[8];
    uint8_t address[8];
    uint8_t length[8];
    uint8_t offset[8]; /* In the reader's region. */
    struct ferry_key key;
};

/* One that the user never hears of. */
static struct provider_operation *own_operation(const struct provider_endpoint *endpoint,
                                                enum ferry_op op)
{
    struct provider_operation *operation =
        provider_must_have(endpoint->fabric, provider_operation_next(endpoint->fabric));

    operation->reported = true;
    operation->work =
        (struct ferry_work){.op = op, .buffers = operation->buffers, .key = &operation->key};
    return operation;
}

void provider_pull_start(struct provider_endpoint *endpoint, struct provider_operation *read,
                         const struct provider_memory *into, uint64_t short_key)
{
    struct pull_request request;

    ferry_store64(request.short_key, short_key);
    ferry_store64(request.address, read->work.offset);
    ferry_store64(request.length, read->buffers[0].length);
    ferry_store64(request.offset, (uintptr_t)read->buffers[0].address - into->start);
    ferry_region_key(into->region, &request.key);
    read->endpoint = endpoint;
    ferry_list_remove(&read->node);
    ferry_list_append(&endpoint->pulls, &read->node);

    struct provider_operation *send = own_operation(endpoint, FERRY_OP_SEND);

    memcpy(send->copy, &request, sizeof(request));
    send->buffers[0] = (struct ferry_buffer){send->copy, sizeof(request), send->home};
    send->work.buffer_count = 1;
    send->work.immediate = IMMEDIATE_REQUEST;
    provider_operation_start(endpoint, send);
}

static struct provider_memory *find_source(const struct provider_fabric *fabric,
                                           const struct pull_request *request)
{
    FERRY_LIST_EACH(node, &fabric->exposed_memory) {
        struct provider_memory *memory = FERRY_CONTAINER(node, struct provider_memory, node);

        if (memory->fid.key == ferry_load64(request->short_key) &&
            memory->access & FERRY_ACCESS_REMOTE_READ &&
            ferry_within(ferry_load64(request->address) - memory->start,
                         ferry_load64(request->length), memory->length))
            return memory;
    }
    return NULL;
}

static void answer(struct provider_endpoint *endpoint, const struct pull_request *request)
{
    struct provider_memory *source = find_source(endpoint->fabric, request);

    if (source) {
        struct provider_operation *write = own_operation(endpoint, FERRY_OP_WRITE);
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        void *address = (void *)(uintptr_t)ferry_load64(request->address);

        write->buffers[0] =
            (struct ferry_buffer){address, ferry_load64(request->length), source->region};
        write->work.buffer_count = 1;
        write->work.offset = ferry_load64(request->offset);
        write->key = request->key;
        write->source = source;
        source->writes++;
        provider_operation_start(endpoint, write);
    }
    struct provider_operation *send = own_operation(endpoint, FERRY_OP_SEND);

    send->work.immediate = source ? IMMEDIATE_WRITTEN : IMMEDIATE_REFUSED;
    provider_operation_start(endpoint, send);
}

void provider_pull_take_event(const struct ferry_event *event)
{
    struct provider_operation *receive = provider_operation_of(event);
    struct provider_endpoint *endpoint = receive->endpoint;
    struct pull_request request;

    if (endpoint->state != PROVIDER_CONNECTED) {
        provider_operation_finish(&(struct ferry_event){.id = event->id, .status = FERRY_FLUSHED});
        return;
    }
    if (event->immediate == IMMEDIATE_REQUEST && event->length == sizeof(request) &&
        receive->buffers[0].length >= sizeof(request)) {
        memcpy(&request, receive->buffers[0].address, sizeof(request));
        answer(endpoint, &request);
    } else if (!ferry_list_empty(&endpoint->pulls)) {
        provider_operation_complete(
            FERRY_CONTAINER(endpoint->pulls.next, struct provider_operation, node),
            event->immediate == IMMEDIATE_WRITTEN ? FERRY_OK : FERRY_REMOTE_ACCESS);
    }
    endpoint->in.posted_count--;
    provider_operation_start(endpoint, receive);
}
