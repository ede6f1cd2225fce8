/* A context's transport: each call of the adapter is one message. */
#include "frontends/verbs/context.h"

#include <fcntl.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "frontends/verbs/pages.h"

enum {
    SECOND_NS = 1000000000,
    DESTROYED_KEPT = 1024,
};

__thread struct dropin_call dropin_call;

static void *allocate(struct ferry_allocator *allocator, size_t size, enum ferry_allocation kind)
{
    (void)allocator;
    (void)kind;
    return calloc(1, size);
}

/* Only later, so that a program which uses a destroyed object gets a finding and not a crash. */
static void release(struct ferry_allocator *allocator, void *memory, size_t size,
                    enum ferry_allocation kind)
{
    static void *kept[DESTROYED_KEPT];
    static uint32_t count;
    void **place = &kept[__atomic_fetch_add(&count, 1, __ATOMIC_RELAXED) % DESTROYED_KEPT];

    (void)allocator;
    (void)size;
    (void)kind;
    free(__atomic_exchange_n(place, memory, __ATOMIC_ACQ_REL));
}

static struct ferry_allocator heap = {allocate, release};

static int open_adapter(struct dropin_context *context)
{
    struct ibv_context *base = &context->verbs.context;
    struct ferry_verbs_message message = {.call = FERRY_VERBS_OPEN,
                                          .number = ((struct dropin_device *)base->device)->index};
    struct ferry_verbs_extra extra = {0};
    const int status = ferry_verbs_call("ibv_open_device", &message, &extra);

    if (status)
        return status;
    context->handle = message.handle;
    context->generation = ferry_verbs_generation();
    base->async_fd = extra.descriptor;
    return 0;
}

/* A real context can be used after a fork, and libfabric does so. Here it is opened again, empty.
 * The old async_fd is left alone: the child may have closed it, and used its number since. */
static int submit(struct ferry_ibv_transport *transport, struct ferry_verbs_message *message,
                  struct ferry_verbs_extra *extra)
{
    struct dropin_context *context = FERRY_CONTAINER(transport, struct dropin_context, transport);
    const int status = context->generation == ferry_verbs_generation() ? 0 : open_adapter(context);

    message->handle = context->handle;
    return -(status ? status : ferry_verbs_call(dropin_call.name, message, extra));
}

static int control(struct ferry_ibv_transport *transport, struct ferry_hca_call *call)
{
    struct ferry_verbs_message message = {
        .call = FERRY_VERBS_CONTROL, .number = dropin_call.number, .control = *call};
    struct ferry_verbs_extra extra = {0};
    const int status = submit(transport, &message, &extra);

    *call = message.control;
    dropin_call.number = message.number;
    dropin_call.descriptor = extra.descriptor;
    if (call->blocked_ns)
        nanosleep(&(struct timespec){(time_t)(call->blocked_ns / SECOND_NS),
                                     (long)(call->blocked_ns % SECOND_NS)},
                  NULL);
    return status;
}

/* Too many go without their contents, to be refused. */
static struct ferry_verbs_extra with_pieces(const struct ferry_hca_piece *pieces, uint32_t count)
{
    return (struct ferry_verbs_extra){
        .request = pieces,
        .request_size = count <= FERRY_HCA_PIECES_MAX ? count * sizeof(*pieces) : 0};
}

static int post_send(struct ferry_ibv_transport *transport, uint32_t qp,
                     struct ferry_hca_send *send, const struct ferry_hca_piece *pieces,
                     const uint8_t *inline_bytes)
{
    dropin_watch_source(send, pieces);

    struct ferry_verbs_message message = {
        .call = FERRY_VERBS_POST_SEND, .number = qp, .send = *send};
    struct ferry_verbs_extra extra = with_pieces(pieces, send->piece_count);

    if (send->flags & FERRY_HCA_INLINE) {
        extra.request = inline_bytes;
        extra.request_size =
            inline_bytes && send->inline_length <= FERRY_HCA_INLINE_MAX ? send->inline_length : 0;
    }
    return submit(transport, &message, &extra);
}

static int post_receive(struct ferry_ibv_transport *transport, uint32_t queue,
                        struct ferry_hca_receive *receive, const struct ferry_hca_piece *pieces)
{
    struct ferry_verbs_message message = {
        .call = FERRY_VERBS_POST_RECEIVE, .number = queue, .receive = *receive};
    struct ferry_verbs_extra extra = with_pieces(pieces, receive->piece_count);

    return submit(transport, &message, &extra);
}

static int poll_queue(struct ferry_ibv_transport *transport, uint32_t cq,
                      struct ferry_hca_completion *completions, uint32_t capacity)
{
    struct ferry_verbs_message message = {
        .call = FERRY_VERBS_POLL, .number = cq, .count = capacity};
    struct ferry_verbs_extra extra = {.answer = completions,
                                      .answer_size = capacity * sizeof(*completions)};
    const int status = submit(transport, &message, &extra);

    return status ? status : (int)message.count;
}

struct dropin_context *dropin_context_open(struct ibv_device *device)
{
    struct dropin_context *context = calloc(1, sizeof(*context));

    if (!context)
        return NULL;
    context->transport =
        (struct ferry_ibv_transport){.call = control,
                                     .post_send = post_send,
                                     .post_receive = post_receive,
                                     .poll = poll_queue,
                                     .allocator = &heap,
                                     /* More than either needs. */
                                     .spare = sizeof(struct dropin_cq) + sizeof(struct dropin_qp)};
    struct ibv_context *base = &context->verbs.context;
    void *whole = base;
    ferry_ibv_context_init(whole, &context->transport);
    context->verbs.sz = sizeof(context->verbs);
    base->device = device;
    /* Programs set its flags, and hide it from their children. */
    base->cmd_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    base->abi_compat = __VERBS_ABI_IS_EXTENDED;
    if (base->cmd_fd < 0 || open_adapter(context)) {
        if (base->cmd_fd >= 0)
            close(base->cmd_fd);
        free(context);
        return NULL;
    }
    return context;
}

int dropin_context_close(struct ibv_context *base)
{
    struct dropin_context *context = FERRY_CONTAINER(base, struct dropin_context, verbs.context);
    struct ferry_verbs_message message = {.call = FERRY_VERBS_CLOSE};

    if (submit(&context->transport, &message, NULL))
        return -1;
    close(base->async_fd);
    close(base->cmd_fd);
    free(context);
    return 0;
}
