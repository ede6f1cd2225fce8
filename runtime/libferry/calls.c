/* Memory, connections and work: each call is the client's, sent on its way at once. */
#include <errno.h>
#include <string.h>

#include "os/clock.h"
#include "os/memory.h"
#include "runtime/libferry/context.h"

static int pushed(struct ferry_context *context, int result)
{
    ferry_client_push(context->client, ferry_clock_ns());
    return result;
}

/* Pages of their own: a DMA engine likes their alignment, and a window on them holds nothing else.
 */
void *ferry_alloc(size_t size)
{
    return ferry_system_allocator.allocate(&ferry_system_allocator, size, FERRY_ALLOCATE_BUFFERS);
}

void ferry_free(void *memory, size_t size)
{
    if (memory)
        ferry_system_allocator.release(&ferry_system_allocator, memory, size,
                                       FERRY_ALLOCATE_BUFFERS);
}

static bool has_settled(const struct ferry_context *context, const void *region)
{
    (void)context;
    return ferry_region_state(region) != -EINPROGRESS;
}

int ferry_deregister(struct ferry_context *context, struct ferry_region *region)
{
    ferry_client_deregister(context->client, region);
    const int result = ferry_context_await(context, has_settled, region, FERRY_NEVER);
    if (result == 0)
        ferry_client_forget(context->client, region);
    return result;
}

static const char *why_not_registered(int code)
{
    switch (code) {
    case -EINVAL:
        return "the range is empty or wraps, or the access has unknown bits";
    case -EFAULT:
        return "it is not all mapped, or it is read-only and the access would write it";
    case -ENOMEM:
        return "out of memory; the locked-memory limit (ulimit -l) may be too low";
    case -ECONNRESET:
        return "the proxy is gone; close the context and open another";
    default:
        return strerror(-code);
    }
}

int ferry_register(struct ferry_context *context, void *address, size_t length, uint32_t access,
                   struct ferry_region **region)
{
    struct ferry_region *started = NULL;

    int result = ferry_client_register(context->client, address, length, access, &started);
    if (result == 0) {
        result = ferry_context_await(context, has_settled, started, FERRY_NEVER);
        if (result == 0)
            result = ferry_region_state(started);
        if (result < 0)
            (void)ferry_deregister(context, started);
    }
    if (result < 0)
        return ferry_fail(ferry_thread_error(), result, "cannot register %zu bytes at %p: %s",
                          length, address, why_not_registered(result));
    *region = started;
    return 0;
}

int ferry_listen(struct ferry_context *context, uint32_t service)
{
    return pushed(context, ferry_client_listen(context->client, service));
}

int ferry_unlisten(struct ferry_context *context, uint32_t service)
{
    return pushed(context, ferry_client_unlisten(context->client, service));
}

int ferry_connect(struct ferry_context *context, const struct ferry_address *peer, uint32_t service,
                  const void *private_data, size_t private_length, uint64_t id,
                  struct ferry_connection **connection)
{
    return pushed(context, ferry_client_connect(context->client, peer, service, private_data,
                                                private_length, id, connection));
}

int ferry_accept(struct ferry_context *context, struct ferry_connection *connection,
                 const void *private_data, size_t private_length, uint64_t id)
{
    return pushed(context, ferry_client_accept(context->client, connection, private_data,
                                               private_length, id));
}

int ferry_reject(struct ferry_context *context, struct ferry_connection *connection,
                 const void *private_data, size_t private_length)
{
    return pushed(context,
                  ferry_client_reject(context->client, connection, private_data, private_length));
}

void ferry_disconnect(struct ferry_context *context, struct ferry_connection *connection)
{
    ferry_client_disconnect(context->client, connection);
    pushed(context, 0);
}

int ferry_post(struct ferry_context *context, struct ferry_connection *connection,
               const struct ferry_work *work)
{
    const int result = ferry_client_post(context->client, connection, work);

    return result == 0 && (work->flags & FERRY_MORE) ? 0 : pushed(context, result);
}

int ferry_message_send(struct ferry_context *context, const struct ferry_address *peer,
                       uint64_t tag, const struct ferry_buffer *buffers, uint32_t buffer_count,
                       uint64_t id)
{
    return pushed(context,
                  ferry_client_message_send(context->client, peer, tag, buffers, buffer_count, id));
}

int ferry_message_receive(struct ferry_context *context, const struct ferry_address *origin,
                          uint64_t tag, const struct ferry_buffer *buffers, uint32_t buffer_count,
                          uint64_t id)
{
    return pushed(context, ferry_client_message_receive(context->client, origin, tag, buffers,
                                                        buffer_count, id));
}

void ferry_message_cancel(struct ferry_context *context)
{
    ferry_client_message_cancel(context->client);
    pushed(context, 0);
}
