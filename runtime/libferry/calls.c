/* Connections and work: each call is checked, given to the client, and sent on its way at once. */
#include <errno.h>

#include "os/clock.h"
#include "runtime/libferry/context.h"

static int pushed(struct ferry_context *context, int result)
{
    ferry_client_push(context->client, ferry_clock_ns());
    return result;
}

/* The client reads their regions, which must not have been deregistered. */
static bool buffers_readable(const struct ferry_context *context,
                             const struct ferry_buffer *buffers, uint32_t count)
{
    if (count > FERRY_BUFFERS_MAX || (count > 0 && !buffers))
        return false;
    for (uint32_t i = 0; i < count; i++)
        if (buffers[i].length > 0 && !ferry_context_has_region(context, buffers[i].region))
            return false;
    return true;
}

int ferry_listen(struct ferry_context *context, uint32_t service)
{
    if (!ferry_context_usable(context))
        return -EINVAL;
    return pushed(context, ferry_client_listen(context->client, service));
}

int ferry_unlisten(struct ferry_context *context, uint32_t service)
{
    if (!ferry_context_usable(context))
        return -EINVAL;
    return pushed(context, ferry_client_unlisten(context->client, service));
}

int ferry_connect(struct ferry_context *context, const struct ferry_address *peer, uint32_t service,
                  const void *private_data, size_t private_length, uint64_t id,
                  struct ferry_connection **connection)
{
    if (!ferry_context_usable(context) || !peer || !connection || (private_length && !private_data))
        return -EINVAL;
    return pushed(context, ferry_client_connect(context->client, peer, service, private_data,
                                                private_length, id, connection));
}

int ferry_accept(struct ferry_context *context, struct ferry_connection *connection,
                 const void *private_data, size_t private_length, uint64_t id)
{
    if (!ferry_context_usable(context) || !connection || (private_length && !private_data))
        return -EINVAL;
    return pushed(context, ferry_client_accept(context->client, connection, private_data,
                                               private_length, id));
}

int ferry_reject(struct ferry_context *context, struct ferry_connection *connection,
                 const void *private_data, size_t private_length)
{
    if (!ferry_context_usable(context) || !connection || (private_length && !private_data))
        return -EINVAL;
    return pushed(context,
                  ferry_client_reject(context->client, connection, private_data, private_length));
}

void ferry_disconnect(struct ferry_context *context, struct ferry_connection *connection)
{
    if (!ferry_context_usable(context) || !connection)
        return;
    ferry_client_disconnect(context->client, connection);
    pushed(context, 0);
}

int ferry_post(struct ferry_context *context, struct ferry_connection *connection,
               const struct ferry_work *work)
{
    if (!ferry_context_usable(context) || !connection || !work ||
        !buffers_readable(context, work->buffers, work->buffer_count))
        return -EINVAL;
    const int result = ferry_client_post(context->client, connection, work);
    return result == 0 && (work->flags & FERRY_MORE) ? 0 : pushed(context, result);
}

int ferry_message_send(struct ferry_context *context, const struct ferry_address *peer,
                       uint64_t tag, const struct ferry_buffer *buffers, uint32_t buffer_count,
                       uint64_t id)
{
    if (!ferry_context_usable(context) || !peer ||
        !buffers_readable(context, buffers, buffer_count))
        return -EINVAL;
    return pushed(context,
                  ferry_client_message_send(context->client, peer, tag, buffers, buffer_count, id));
}

int ferry_message_receive(struct ferry_context *context, const struct ferry_address *origin,
                          uint64_t tag, const struct ferry_buffer *buffers, uint32_t buffer_count,
                          uint64_t id)
{
    if (!ferry_context_usable(context) || !buffers_readable(context, buffers, buffer_count))
        return -EINVAL;
    return pushed(context, ferry_client_message_receive(context->client, origin, tag, buffers,
                                                        buffer_count, id));
}

void ferry_message_cancel(struct ferry_context *context)
{
    if (!ferry_context_usable(context))
        return;
    ferry_client_message_cancel(context->client);
    pushed(context, 0);
}
