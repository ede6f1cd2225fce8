/* Sends, receives, reads and writes. libfabric has several calls for each, and all come to start.
 */
#include <string.h>

#include "frontends/provider/objects.h"

/* In place of a call's flags: those of the endpoint. */
#define DEFAULT_FLAGS (UINT64_C(1) << 62)
/* Beside FI_INJECT: no completion at all. */
#define SILENT (UINT64_C(1) << 61)

struct transfer {
    enum ferry_op op;
    const struct iovec *ranges;
    void **descriptors;
    size_t count;
    void *context;
    uint64_t flags;
    uint64_t address;
    uint64_t key;
    uint64_t data;
};

static uint64_t completion_flags_of(enum ferry_op op)
{
    if (op == FERRY_OP_RECEIVE)
        return FI_MSG | FI_RECV;
    if (op == FERRY_OP_SEND)
        return FI_MSG | FI_SEND;
    return FI_RMA | (op == FERRY_OP_READ ? FI_READ : FI_WRITE);
}

static void copy_buffers(struct provider_operation *operation, const struct transfer *transfer)
{
    size_t length = 0;

    for (size_t i = 0; i < transfer->count; i++) {
        if (transfer->ranges[i].iov_len > 0)
            memcpy(operation->copy + length, transfer->ranges[i].iov_base,
                   transfer->ranges[i].iov_len);
        length += transfer->ranges[i].iov_len;
    }
    operation->buffers[0] = (struct ferry_buffer){operation->copy, length, operation->home};
    operation->work.buffer_count = 1;
}

/* An empty buffer may come with any descriptor. */
static const struct provider_memory *memory_of(const struct transfer *transfer, size_t index)
{
    return transfer->descriptors && transfer->ranges[index].iov_len > 0
               ? transfer->descriptors[index]
               : NULL;
}

static void list_buffers(struct provider_operation *operation, const struct transfer *transfer)
{
    for (size_t i = 0; i < transfer->count; i++) {
        const struct provider_memory *memory = memory_of(transfer, i);

        operation->buffers[i] =
            (struct ferry_buffer){transfer->ranges[i].iov_base, transfer->ranges[i].iov_len,
                                  memory ? memory->region : NULL};
    }
    operation->work.buffer_count = (uint32_t)transfer->count;
}

/* rxm reads its large messages with no flags of its own. Its user's reads have some, and an order.
 */
static bool may_pull(const struct provider_endpoint *endpoint, const struct transfer *transfer)
{
    return transfer->op == FERRY_OP_READ && transfer->flags == DEFAULT_FLAGS &&
           transfer->count == 1 && endpoint->peer_role == FERRY_ROLE_HOST &&
           memory_of(transfer, 0) && memory_of(transfer, 0)->takes_pulls;
}

static ssize_t add(struct provider_endpoint *endpoint, const struct transfer *transfer,
                   size_t length)
{
    const enum ferry_op op = transfer->op;
    const bool receives = op == FERRY_OP_RECEIVE;
    struct provider_flow *flow = receives ? &endpoint->in : &endpoint->out;
    const uint64_t flags =
        transfer->flags | (transfer->flags & DEFAULT_FLAGS ? flow->default_flags : 0);
    const bool injects = flags & FI_INJECT && !receives && op != FERRY_OP_READ;
    const bool reports = !(flags & SILENT) && (!flow->selective || flags & FI_COMPLETION);
    /* Otherwise its completion would wait for the peer's answer, and for a near or host peer's next
     * call. */
    const bool early = op == FERRY_OP_SEND && length <= PROVIDER_COPY_MAX &&
                       !(flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE));

    if (endpoint->state >= PROVIDER_ENDING || (!receives && endpoint->state == PROVIDER_IDLE))
        return -FI_ENOTCONN;
    if (!flow->cq)
        return -FI_ENOCQ;
    if (length > (injects ? PROVIDER_COPY_MAX : FERRY_LENGTH_MAX))
        return -FI_EMSGSIZE;
    if (flow->waiting_count + flow->posted_count >= flow->depth)
        return -FI_EAGAIN;
    struct provider_operation *operation = provider_operation_next(endpoint->fabric);
    if (!operation)
        return -FI_ENOMEM;

    operation->reports_success = reports;
    operation->entry = (struct fi_cq_tagged_entry){.op_context = transfer->context,
                                                   .flags = completion_flags_of(op)};
    operation->work = (struct ferry_work){
        .op = op == FERRY_OP_WRITE && flags & FI_REMOTE_CQ_DATA ? FERRY_OP_WRITE_IMM : op,
        .fence = flags & FI_FENCE ? FERRY_FENCE_STRONG : endpoint->fence,
        .flags = flags & FI_MORE ? FERRY_MORE : 0,
        .buffers = operation->buffers,
        .key = &operation->key,
        .offset = transfer->address,
        .immediate = (uint32_t)transfer->data,
    };
    if (injects || early)
        copy_buffers(operation, transfer);
    else
        list_buffers(operation, transfer);
    if (op == FERRY_OP_WRITE || op == FERRY_OP_READ)
        ferry_key_expand(transfer->key, &operation->key);
    if (op == FERRY_OP_WRITE)
        provider_keys_aim(endpoint, transfer->key, transfer->address, operation);
    if (may_pull(endpoint, transfer))
        provider_pull_start(endpoint, operation, memory_of(transfer, 0), transfer->key);
    else
        provider_operation_start(endpoint, operation);
    if (early && reports && !operation->reported)
        provider_operation_report(flow->cq, operation);
    if (!receives)
        endpoint->fabric->empty_polls = 0;
    return 0;
}

static ssize_t start(struct fid_ep *fid, const struct transfer *transfer)
{
    struct provider_endpoint *endpoint = FERRY_CONTAINER(fid, struct provider_endpoint, fid);
    size_t length = 0;

    if (transfer->count > PROVIDER_IOV_MAX)
        return -FI_EINVAL;
    for (size_t i = 0; i < transfer->count; i++) {
        if (transfer->ranges[i].iov_len > FERRY_LENGTH_MAX)
            return -FI_EMSGSIZE;
        length += transfer->ranges[i].iov_len;
    }
    provider_lock(endpoint->fabric);
    const ssize_t result = add(endpoint, transfer, length);
    provider_unlock(endpoint->fabric);
    return result;
}

static ssize_t start_message(struct fid_ep *fid, enum ferry_op op, const struct fi_msg *message,
                             uint64_t flags)
{
    /* A receive could not tell data of 0 from none. rxm carries such data itself. */
    if (op == FERRY_OP_SEND && flags & FI_REMOTE_CQ_DATA)
        return -FI_ENOSYS;
    return start(fid, &(struct transfer){.op = op,
                                         .ranges = message->msg_iov,
                                         .descriptors = message->desc,
                                         .count = message->iov_count,
                                         .context = message->context,
                                         .flags = flags});
}

static ssize_t start_rma(struct fid_ep *fid, enum ferry_op op, const struct fi_msg_rma *message,
                         uint64_t flags)
{
    if (message->rma_iov_count != 1)
        return -FI_EINVAL;
    return start(fid, &(struct transfer){op, message->msg_iov, message->desc, message->iov_count,
                                         message->context, flags, message->rma_iov->addr,
                                         message->rma_iov->key, message->data});
}

static ssize_t receive_message(struct fid_ep *fid, const struct fi_msg *message, uint64_t flags)
{
    return start_message(fid, FERRY_OP_RECEIVE, message, flags & ~(DEFAULT_FLAGS | SILENT));
}

static ssize_t receive_vector(struct fid_ep *fid, const struct iovec *ranges, void **descriptors,
                              size_t count, fi_addr_t peer, void *context)
{
    return start_message(fid, FERRY_OP_RECEIVE,
                         &(struct fi_msg){ranges, descriptors, count, peer, context, 0},
                         DEFAULT_FLAGS);
}

static ssize_t receive_buffer(struct fid_ep *fid, void *bytes, size_t length, void *descriptor,
                              fi_addr_t peer, void *context)
{
    return receive_vector(fid, &(struct iovec){bytes, length}, &descriptor, 1, peer, context);
}

static ssize_t send_message(struct fid_ep *fid, const struct fi_msg *message, uint64_t flags)
{
    return start_message(fid, FERRY_OP_SEND, message, flags & ~(DEFAULT_FLAGS | SILENT));
}

static ssize_t send_vector(struct fid_ep *fid, const struct iovec *ranges, void **descriptors,
                           size_t count, fi_addr_t peer, void *context)
{
    return start_message(fid, FERRY_OP_SEND,
                         &(struct fi_msg){ranges, descriptors, count, peer, context, 0},
                         DEFAULT_FLAGS);
}

static ssize_t send_buffer(struct fid_ep *fid, const void *bytes, size_t length, void *descriptor,
                           fi_addr_t peer, void *context)
{
    return send_vector(fid, &(struct iovec){(void *)bytes, length}, &descriptor, 1, peer, context);
}

static ssize_t inject_send(struct fid_ep *fid, const void *bytes, size_t length, fi_addr_t peer)
{
    const struct iovec range = {(void *)bytes, length};

    return start_message(fid, FERRY_OP_SEND, &(struct fi_msg){&range, NULL, 1, peer, NULL, 0},
                         FI_INJECT | SILENT);
}

struct fi_ops_msg provider_message_ops = {
    .size = sizeof(struct fi_ops_msg),
    .recv = receive_buffer,
    .recvv = receive_vector,
    .recvmsg = receive_message,
    .send = send_buffer,
    .sendv = send_vector,
    .sendmsg = send_message,
    .inject = inject_send,
    PROVIDER_ABSENT(fi_ops_msg, senddata),
    PROVIDER_ABSENT(fi_ops_msg, injectdata),
};

static ssize_t read_message(struct fid_ep *fid, const struct fi_msg_rma *message, uint64_t flags)
{
    return start_rma(fid, FERRY_OP_READ, message, flags & ~(DEFAULT_FLAGS | SILENT));
}

static ssize_t read_vector(struct fid_ep *fid, const struct iovec *ranges, void **descriptors,
                           size_t count, fi_addr_t peer, uint64_t address, uint64_t key,
                           void *context)
{
    (void)peer;
    return start(fid, &(struct transfer){FERRY_OP_READ, ranges, descriptors, count, context,
                                         DEFAULT_FLAGS, address, key, 0});
}

static ssize_t read_buffer(struct fid_ep *fid, void *bytes, size_t length, void *descriptor,
                           fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
    return read_vector(fid, &(struct iovec){bytes, length}, &descriptor, 1, peer, address, key,
                       context);
}

static ssize_t write_message(struct fid_ep *fid, const struct fi_msg_rma *message, uint64_t flags)
{
    return start_rma(fid, FERRY_OP_WRITE, message, flags & ~(DEFAULT_FLAGS | SILENT));
}

static ssize_t write_vector(struct fid_ep *fid, const struct iovec *ranges, void **descriptors,
                            size_t count, fi_addr_t peer, uint64_t address, uint64_t key,
                            void *context)
{
    (void)peer;
    return start(fid, &(struct transfer){FERRY_OP_WRITE, ranges, descriptors, count, context,
                                         DEFAULT_FLAGS, address, key, 0});
}

static ssize_t write_buffer(struct fid_ep *fid, const void *bytes, size_t length, void *descriptor,
                            fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
    return write_vector(fid, &(struct iovec){(void *)bytes, length}, &descriptor, 1, peer, address,
                        key, context);
}

static ssize_t write_with_data(struct fid_ep *fid, const void *bytes, size_t length,
                               void *descriptor, uint64_t data, fi_addr_t peer, uint64_t address,
                               uint64_t key, void *context)
{
    const struct iovec range = {(void *)bytes, length};

    (void)peer;
    return start(fid, &(struct transfer){FERRY_OP_WRITE, &range, &descriptor, 1, context,
                                         DEFAULT_FLAGS | FI_REMOTE_CQ_DATA, address, key, data});
}

static ssize_t inject_write(struct fid_ep *fid, const void *bytes, size_t length, fi_addr_t peer,
                            uint64_t address, uint64_t key)
{
    const struct iovec range = {(void *)bytes, length};

    (void)peer;
    return start(fid, &(struct transfer){FERRY_OP_WRITE, &range, NULL, 1, NULL, FI_INJECT | SILENT,
                                         address, key, 0});
}

static ssize_t inject_with_data(struct fid_ep *fid, const void *bytes, size_t length, uint64_t data,
                                fi_addr_t peer, uint64_t address, uint64_t key)
{
    const struct iovec range = {(void *)bytes, length};

    (void)peer;
    return start(fid,
                 &(struct transfer){FERRY_OP_WRITE, &range, NULL, 1, NULL,
                                    FI_INJECT | SILENT | FI_REMOTE_CQ_DATA, address, key, data});
}

struct fi_ops_rma provider_rma_ops = {
    .size = sizeof(struct fi_ops_rma),
    .read = read_buffer,
    .readv = read_vector,
    .readmsg = read_message,
    .write = write_buffer,
    .writev = write_vector,
    .writemsg = write_message,
    .inject = inject_write,
    .writedata = write_with_data,
    .injectdata = inject_with_data,
};
