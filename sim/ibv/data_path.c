/* Posting, polling and events. */
#include <arpa/inet.h>
#include <errno.h>
#include <string.h>

#include "sim/ibv/internal.h"

enum {
    POLL_BATCH = 64,
    SEND_FLAGS = FERRY_HCA_FENCE | FERRY_HCA_SIGNALLED | FERRY_HCA_SOLICITED | FERRY_HCA_INLINE,
};

int ferry_ibv_call(struct ibv_context *context, struct ferry_hca_call *call)
{
    struct ferry_ibv_transport *transport = ibv_transport_of(context);
    const int error = -transport->call(transport, call);

    if (error)
        errno = error;
    return error;
}

/* Returns the count, which the adapter refuses if it is too many. */
static uint32_t copy_pieces(const struct ibv_sge *list, int count,
                            struct ferry_hca_piece pieces[FERRY_HCA_PIECES_MAX])
{
    for (int i = 0; i < count && i < FERRY_HCA_PIECES_MAX; i++)
        pieces[i] = (struct ferry_hca_piece){list[i].addr, list[i].length, list[i].lkey};
    return (uint32_t)count;
}

/* Sets the length. The adapter refuses one that is too long, and then looks at no byte. */
static const uint8_t *gather_inline(const struct ferry_hca_piece *pieces,
                                    struct ferry_hca_send *send, uint8_t room[FERRY_HCA_INLINE_MAX])
{
    uint64_t length = 0;

    for (uint32_t i = 0; i < send->piece_count && i < FERRY_HCA_PIECES_MAX; i++) {
        if (send->piece_count > 1 && pieces[i].length &&
            length + pieces[i].length <= FERRY_HCA_INLINE_MAX)
            memcpy(room + length, ibv_pointer_of(pieces[i].address), pieces[i].length);
        length += pieces[i].length;
    }
    send->inline_length = length < UINT32_MAX ? (uint32_t)length : UINT32_MAX;
    return send->piece_count == 1 ? ibv_pointer_of(pieces[0].address) : room;
}

static void set_target(const struct ibv_qp *qp, const struct ibv_send_wr *wr,
                       struct ferry_hca_send *send)
{
    if (wr->opcode == IBV_WR_SEND_WITH_IMM || wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
        send->immediate = ntohl(wr->imm_data);
    if (qp->qp_type == IBV_QPT_UD) {
        if (wr->opcode != IBV_WR_SEND && wr->opcode != IBV_WR_SEND_WITH_IMM)
            return;
        send->address_handle = wr->wr.ud.ah ? wr->wr.ud.ah->handle : 0;
        send->remote_qp = wr->wr.ud.remote_qpn;
        send->remote_qkey = wr->wr.ud.remote_qkey;
    } else if (wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
               wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        send->remote_address = wr->wr.atomic.remote_addr;
        send->remote_key = wr->wr.atomic.rkey;
        send->compare_add = wr->wr.atomic.compare_add;
        send->swap = wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? wr->wr.atomic.swap : 0;
    } else if (wr->opcode != IBV_WR_SEND && wr->opcode != IBV_WR_SEND_WITH_IMM) {
        send->remote_address = wr->wr.rdma.remote_addr;
        send->remote_key = wr->wr.rdma.rkey;
    }
}

int ferry_ibv_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **refused)
{
    struct ferry_ibv_transport *transport = ibv_transport_of(qp->context);

    for (; wr; wr = wr->next) {
        struct ferry_hca_piece pieces[FERRY_HCA_PIECES_MAX];
        uint8_t room[FERRY_HCA_INLINE_MAX];
        struct ferry_hca_send send = {.id = wr->wr_id,
                                      .opcode = wr->opcode,
                                      .flags = (uint32_t)wr->send_flags & SEND_FLAGS,
                                      .piece_count = copy_pieces(wr->sg_list, wr->num_sge, pieces)};
        const uint8_t *bytes = NULL;
        int error;

        /* Drivers ignore the flag on work that has no bytes to send. */
        if (send.opcode >= FERRY_HCA_READ)
            send.flags &= ~(uint32_t)FERRY_HCA_INLINE;
        if (send.flags & FERRY_HCA_INLINE)
            bytes = gather_inline(pieces, &send, room);
        set_target(qp, wr, &send);
        error = transport->post_send(transport, qp->handle, &send, pieces, bytes);
        if (error) {
            *refused = wr;
            return -error;
        }
    }
    return 0;
}

static int post_receives(struct ibv_context *context, uint32_t queue, struct ibv_recv_wr *wr,
                         struct ibv_recv_wr **refused)
{
    struct ferry_ibv_transport *transport = ibv_transport_of(context);

    for (; wr; wr = wr->next) {
        struct ferry_hca_piece pieces[FERRY_HCA_PIECES_MAX];
        struct ferry_hca_receive receive = {0, wr->wr_id,
                                            copy_pieces(wr->sg_list, wr->num_sge, pieces)};
        const int error = transport->post_receive(transport, queue, &receive, pieces);

        if (error) {
            *refused = wr;
            return -error;
        }
    }
    return 0;
}

int ferry_ibv_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused)
{
    return post_receives(qp->context, qp->handle, wr, refused);
}

int ferry_ibv_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr,
                            struct ibv_recv_wr **refused)
{
    return post_receives(srq->context, srq->handle, wr, refused);
}

static struct ibv_wc completion_of(const struct ferry_hca_completion *completion)
{
    struct ibv_wc wc;

    memset(&wc, 0, sizeof(wc));
    wc.wr_id = completion->id;
    wc.status = (enum ibv_wc_status)completion->status;
    wc.opcode = (enum ibv_wc_opcode)completion->opcode;
    wc.byte_len = completion->length;
    wc.imm_data = htonl(completion->immediate);
    wc.qp_num = completion->qp_number;
    wc.src_qp = completion->source_qp;
    wc.wc_flags = completion->flags;
    wc.slid = completion->source_lid;
    wc.sl = completion->service_level;
    return wc;
}

int ferry_ibv_poll_cq(struct ibv_cq *cq, int capacity, struct ibv_wc *completions)
{
    struct ferry_ibv_transport *transport = ibv_transport_of(cq->context);
    int total = 0;

    while (total < capacity) {
        struct ferry_hca_completion batch[POLL_BATCH];
        const int room = capacity - total < POLL_BATCH ? capacity - total : POLL_BATCH;
        const int count = transport->poll(transport, cq->handle, batch, (uint32_t)room);

        if (count < 0)
            return total ? total : count;
        for (int i = 0; i < count; i++)
            completions[total++] = completion_of(&batch[i]);
        if (count < room)
            break;
    }
    return total;
}

int ferry_ibv_req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
    struct ferry_hca_call call = {.verb = FERRY_HCA_ARM_CQ, .handle = cq->handle};

    call.with.solicited_only = solicited_only != 0;
    return ferry_ibv_call(cq->context, &call);
}

int ferry_ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
    struct ferry_hca_call call = {.verb = FERRY_HCA_GET_EVENT,
                                  .handle = ibv_channel_handle(channel)};

    if (ferry_ibv_call(channel->context, &call) != 0)
        return -1;
    *cq = ibv_pointer_of(call.cookie);
    *cq_context = (*cq)->cq_context;
    return 0;
}

int ferry_ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    struct ferry_hca_call call = {.verb = FERRY_HCA_GET_EVENT};

    if (ferry_ibv_call(context, &call) != 0)
        return -1;
    memset(event, 0, sizeof(*event));
    event->event_type = (enum ibv_event_type)call.with.event;
    if (call.with.event == FERRY_HCA_CQ_ERROR)
        event->element.cq = ibv_pointer_of(call.cookie);
    else if (call.with.event == FERRY_HCA_SRQ_LIMIT)
        event->element.srq = ibv_pointer_of(call.cookie);
    else
        event->element.qp = ibv_pointer_of(call.cookie);
    return 0;
}

void ferry_ibv_context_init(struct ferry_ibv_context *context,
                            struct ferry_ibv_transport *transport)
{
    context->transport = transport;
    context->verbs.num_comp_vectors = 1;
    context->verbs.ops.post_send = ferry_ibv_post_send;
    context->verbs.ops.post_recv = ferry_ibv_post_recv;
    context->verbs.ops.post_srq_recv = ferry_ibv_post_srq_recv;
    context->verbs.ops.poll_cq = ferry_ibv_poll_cq;
    context->verbs.ops.req_notify_cq = ferry_ibv_req_notify_cq;
}
