/* The ibv_wr_* calls, which build a list for ibv_post_send. */
#include <stdlib.h>
#include <string.h>

#include "frontends/verbs/context.h"

struct dropin_request {
    struct ibv_send_wr wr;
    union {
        struct ibv_sge entries[FERRY_HCA_PIECES_MAX];
        struct {
            struct ibv_sge entry;
            char bytes[FERRY_HCA_INLINE_MAX];
        } copied;
    };
};

static struct dropin_batch *batch_of(struct ibv_qp_ex *ex)
{
    return &((struct dropin_qp *)ex)->batch;
}

/* These calls cannot fail. After an error they fill in a request that is never posted. */
static struct dropin_request *current(struct ibv_qp_ex *ex)
{
    static struct dropin_request discarded;
    struct dropin_batch *batch = batch_of(ex);

    if (!batch->count && !batch->status)
        batch->status = EINVAL;
    return batch->status ? &discarded : &batch->requests[batch->count - 1];
}

static struct ibv_send_wr *begin(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode)
{
    struct dropin_batch *batch = batch_of(ex);

    if (batch->count == batch->capacity) {
        const uint32_t capacity = 2 * batch->capacity + 1;
        struct dropin_request *requests =
            reallocarray(batch->requests, capacity, sizeof(*requests));

        if (requests) {
            batch->requests = requests;
            batch->capacity = capacity;
        } else {
            batch->status = ENOMEM;
        }
    }
    batch->count += !batch->status;

    struct ibv_send_wr *wr = &current(ex)->wr;
    *wr = (struct ibv_send_wr){.wr_id = ex->wr_id,
                               .opcode = opcode,
                               .send_flags = ex->wr_flags & ~(unsigned)IBV_SEND_INLINE};
    return wr;
}

static struct ibv_send_wr *begin_rdma(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode,
                                      uint32_t rkey, uint64_t address)
{
    struct ibv_send_wr *wr = begin(ex, opcode);

    wr->wr.rdma.rkey = rkey;
    wr->wr.rdma.remote_addr = address;
    return wr;
}

static void compare_and_swap(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address,
                             uint64_t compare, uint64_t swap)
{
    struct ibv_send_wr *wr = begin(ex, IBV_WR_ATOMIC_CMP_AND_SWP);

    wr->wr.atomic.rkey = rkey;
    wr->wr.atomic.remote_addr = address;
    wr->wr.atomic.compare_add = compare;
    wr->wr.atomic.swap = swap;
}

static void fetch_and_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, uint64_t add)
{
    compare_and_swap(ex, rkey, address, add, 0);
    current(ex)->wr.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static void rdma_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
    begin_rdma(ex, IBV_WR_RDMA_READ, rkey, address);
}

static void rdma_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
    begin_rdma(ex, IBV_WR_RDMA_WRITE, rkey, address);
}

static void rdma_write_with_immediate(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address,
                                      __be32 immediate)
{
    begin_rdma(ex, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, address)->imm_data = immediate;
}

static void send_plain(struct ibv_qp_ex *ex)
{
    begin(ex, IBV_WR_SEND);
}

static void send_with_immediate(struct ibv_qp_ex *ex, __be32 immediate)
{
    begin(ex, IBV_WR_SEND_WITH_IMM)->imm_data = immediate;
}

static void set_destination(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t number, uint32_t qkey)
{
    struct ibv_send_wr *wr = &current(ex)->wr;

    wr->wr.ud.ah = ah;
    wr->wr.ud.remote_qpn = number;
    wr->wr.ud.remote_qkey = qkey;
}

static void set_entries(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *entries)
{
    struct dropin_request *request = current(ex);

    if (count > FERRY_HCA_PIECES_MAX) {
        batch_of(ex)->status = EINVAL;
        return;
    }
    for (size_t i = 0; i < count; i++)
        request->entries[i] = entries[i];
    request->wr.num_sge = (int)count;
}

static void set_entry(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t address, uint32_t length)
{
    set_entries(ex, 1, &(struct ibv_sge){address, length, lkey});
}

static void set_inline_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_data_buf *buffers)
{
    struct dropin_request *request = current(ex);
    size_t length = 0;

    for (size_t i = 0; i < count; i++) {
        if (buffers[i].length > FERRY_HCA_INLINE_MAX - length) {
            batch_of(ex)->status = ENOMEM;
            return;
        }
        memcpy(request->copied.bytes + length, buffers[i].addr, buffers[i].length);
        length += buffers[i].length;
    }
    request->copied.entry = (struct ibv_sge){.length = (uint32_t)length};
    request->wr.num_sge = 1;
    request->wr.send_flags |= IBV_SEND_INLINE;
}

static void set_inline(struct ibv_qp_ex *ex, void *address, size_t length)
{
    set_inline_list(ex, 1, &(struct ibv_data_buf){address, length});
}

static void start(struct ibv_qp_ex *ex)
{
    pthread_mutex_lock(&ex->qp_base.mutex);
}

static void discard(struct ibv_qp_ex *ex)
{
    struct dropin_batch *batch = batch_of(ex);

    batch->count = 0;
    batch->status = 0;
    pthread_mutex_unlock(&ex->qp_base.mutex);
}

static int complete(struct ibv_qp_ex *ex)
{
    struct dropin_batch *batch = batch_of(ex);
    struct ibv_send_wr *refused;
    int status = batch->status;

    /* Only now, since the array moves as it grows. */
    for (uint32_t i = 0; i < batch->count; i++) {
        struct dropin_request *request = &batch->requests[i];

        request->wr.next = i + 1 < batch->count ? &request[1].wr : NULL;
        request->wr.sg_list = request->entries;
        if (request->wr.send_flags & IBV_SEND_INLINE)
            request->copied.entry.addr = (uintptr_t)request->copied.bytes;
    }
    dropin_enter("ibv_wr_complete");
    if (!status && batch->count)
        status = ferry_ibv_post_send(&ex->qp_base, &batch->requests->wr, &refused);
    discard(ex);
    return status;
}

void dropin_batch_init(struct dropin_qp *qp)
{
    qp->extended = true;
    qp->ex.wr_atomic_cmp_swp = compare_and_swap;
    qp->ex.wr_atomic_fetch_add = fetch_and_add;
    qp->ex.wr_rdma_read = rdma_read;
    qp->ex.wr_rdma_write = rdma_write;
    qp->ex.wr_rdma_write_imm = rdma_write_with_immediate;
    qp->ex.wr_send = send_plain;
    qp->ex.wr_send_imm = send_with_immediate;
    qp->ex.wr_set_ud_addr = set_destination;
    qp->ex.wr_set_inline_data = set_inline;
    qp->ex.wr_set_inline_data_list = set_inline_list;
    qp->ex.wr_set_sge = set_entry;
    qp->ex.wr_set_sge_list = set_entries;
    qp->ex.wr_start = start;
    qp->ex.wr_complete = complete;
    qp->ex.wr_abort = discard;
}
