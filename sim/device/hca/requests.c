#include <errno.h>
#include <inttypes.h>

#include "sim/device/hca/verbs.h"

static const char *fault_of(const struct hca_verbs_qp *qp, const struct ferry_hca_send *send,
                            const struct hca_verbs_ah *ah)
{
    if (send->opcode > FERRY_HCA_FETCH_ADD ||
        (ah && send->opcode != FERRY_HCA_SEND && send->opcode != FERRY_HCA_SEND_IMMEDIATE))
        return "an opcode that its queue pair does not have";
    if (send->piece_count > qp->granted.max_send_sge)
        return "more scatter entries than its queue pair was granted";
    return ah && ah->domain != qp->qp.domain ? "an address handle of another protection domain"
                                             : NULL;
}

static int check_send(struct hca_verbs *verbs, const struct hca_verbs_qp *qp,
                      const struct ferry_hca_send *send, const struct hca_verbs_ah *ah)
{
    struct ferry_sim_process *process = verbs->context.process;
    const char *fault = fault_of(qp, send, ah);

    if (qp->qp.state < FERRY_HCA_RTS)
        return ferry_sim_misuse(process, FERRY_HCA_RULE_BAD_STATE,
                                "posted a send to queue pair %u before it was ready to send",
                                qp->qp.number);
    if (fault)
        return ferry_sim_misuse(process, FERRY_HCA_RULE_BAD_REQUEST,
                                "posted a work request with %s", fault);
    if ((send->flags & FERRY_HCA_INLINE) && send->inline_length > qp->granted.max_inline_data)
        return ferry_sim_misuse(process, FERRY_HCA_RULE_BAD_INLINE,
                                "posted %u bytes inline to queue pair %u, which was granted %u",
                                send->inline_length, qp->qp.number, qp->granted.max_inline_data);
    if ((send->flags & FERRY_HCA_INLINE) && send->opcode >= FERRY_HCA_READ)
        return ferry_sim_misuse(process, FERRY_HCA_RULE_BAD_INLINE,
                                "posted a read or an atomic inline");
    if (qp->qp.taken < qp->qp.depth)
        return 0;
    ferry_sim_misuse(process, FERRY_HCA_RULE_SEND_OVERRUN,
                     "posted to queue pair %u, whose send queue holds %u work requests that no "
                     "polled completion has freed",
                     qp->qp.number, qp->qp.depth);
    return -ENOMEM;
}

/* Verbs takes such a request, and fails it later. It is reported now, whatever happens then. */
static void check_pieces(struct hca_qp *qp, const struct ferry_hca_send *send,
                         const struct ferry_hca_piece *pieces)
{
    const uint32_t most = qp->datagrams ? qp->mtu : qp->context->hca->profile->max_message;
    struct hca_buffer buffer;

    if (ferry_hca_buffer_find(qp->context, qp->domain, pieces, send->piece_count,
                              send->opcode >= FERRY_HCA_READ ? FERRY_HCA_LOCAL_WRITE : 0, send->tag,
                              &buffer) &&
        (buffer.length > most || (send->opcode > FERRY_HCA_READ && buffer.length != 8)))
        ferry_sim_misuse(qp->context->process, FERRY_HCA_RULE_BAD_REQUEST,
                         "posted a work request of %" PRIu64 " bytes, where the limit is %u",
                         buffer.length, send->opcode > FERRY_HCA_READ ? 8 : most);
}

/* Inline bytes are read at once, and the watcher may care about them. */
static void touch_inline(struct ferry_sim_process *process, const uint8_t *bytes, uint32_t length)
{
    struct ferry_sim_area *area = length ? ferry_sim_area_of(process, bytes) : NULL;

    if (area)
        process->machine->watcher.touch(area, bytes, length, FERRY_SIM_COPY_WRITE, false);
}

int ferry_hca_post_send(struct ferry_hca_context *context, uint32_t handle,
                        const struct ferry_hca_send *send, const struct ferry_hca_piece *pieces,
                        const uint8_t *inline_bytes)
{
    struct hca_verbs *verbs = hca_verbs_of(context);
    struct ferry_sim_process *process = hca_blame(context, send->tag);
    struct hca_verbs_qp *qp = ferry_hca_object_find(verbs, handle, HCA_QP);
    const bool copied = send->flags & FERRY_HCA_INLINE;
    const struct hca_verbs_ah *ah = NULL;
    struct ferry_hca_send taken = *send;
    int error;

    if (qp && qp->qp.datagrams)
        ah = ferry_hca_object_find(verbs, send->address_handle, HCA_AH);
    error = !qp || (qp->qp.datagrams && !ah) ? -EINVAL : check_send(verbs, qp, send, ah);
    if (error)
        return error;
    if (!copied && qp->qp.state == FERRY_HCA_RTS)
        check_pieces(&qp->qp, send, pieces);
    if (qp->granted.signal_all)
        taken.flags |= FERRY_HCA_SIGNALLED;
    if (copied || send->opcode >= FERRY_HCA_READ)
        taken.flags &= ~(uint32_t)(FERRY_HCA_CHECK_WHEN_READ | FERRY_HCA_CHECK_WHEN_POLLED);
    if (!ferry_hca_request_post(&qp->qp, &taken, pieces, inline_bytes, ah ? &ah->route : NULL))
        return -ENOMEM;
    if (copied && !ah && !context->user)
        touch_inline(process, inline_bytes, send->inline_length);
    return 0;
}

static int check_receive(struct hca_verbs *verbs, const struct hca_receives *receives,
                         const struct ferry_hca_queue *granted,
                         const struct ferry_hca_receive *receive)
{
    struct ferry_sim_process *process = verbs->context.process;

    if (receive->piece_count > granted->max_sge)
        return ferry_sim_misuse(process, FERRY_HCA_RULE_BAD_REQUEST,
                                "posted a receive of %u scatter entries to a queue that takes %u",
                                receive->piece_count, granted->max_sge);
    if (receives->taken < granted->depth)
        return 0;
    ferry_sim_misuse(process, FERRY_HCA_RULE_RECEIVE_OVERRUN,
                     "posted a receive to a queue that holds %u whose completions are not polled",
                     granted->depth);
    return -ENOMEM;
}

int ferry_hca_post_receive(struct ferry_hca_context *context, uint32_t queue,
                           const struct ferry_hca_receive *receive,
                           const struct ferry_hca_piece *pieces)
{
    struct hca_verbs *verbs = hca_verbs_of(context);
    struct ferry_sim_process *process = hca_blame(context, receive->tag);
    struct hca_object *object = hca_object_at(verbs, queue);
    struct hca_verbs_qp *qp = NULL;
    struct hca_receives *receives;
    struct ferry_hca_queue granted;
    int error;

    if (object && object->kind == HCA_SRQ) {
        receives = &FERRY_CONTAINER(object, struct hca_verbs_srq, object)->receives;
        granted = FERRY_CONTAINER(object, struct hca_verbs_srq, object)->granted;
    } else {
        qp = ferry_hca_object_find(verbs, queue, HCA_QP);
        if (!qp)
            return -EINVAL;
        if (qp->granted.srq || qp->qp.state == FERRY_HCA_RESET)
            return ferry_sim_misuse(
                process, FERRY_HCA_RULE_BAD_STATE, "posted a receive to queue pair %u, which %s",
                qp->qp.number, qp->granted.srq ? "has a shared queue" : "is in the reset state");
        receives = &qp->receives;
        granted = (struct ferry_hca_queue){qp->granted.max_recv_wr, qp->granted.max_recv_sge, 0};
    }
    error = check_receive(verbs, receives, &granted, receive);
    if (error)
        return error;
    /* Its keys count only once a message meets it. Open MPI probes with one that is never met. */
    ferry_hca_receive_add(context->machine, receives, receive, pieces);
    if (qp && qp->qp.state == FERRY_HCA_ERROR)
        ferry_hca_qp_flush(&qp->qp);
    return 0;
}

/* A program that has heard from a peer since the post may know that the bytes have left. */
static void check_source(struct hca_qp *qp, struct hca_request *request)
{
    struct hca_buffer source;

    if (!(request->send.flags & FERRY_HCA_CHECK_WHEN_POLLED) ||
        request->news_at_post != hca_news(qp->context->writes))
        return;
    for (uint32_t i = 0; i < request->send.piece_count; i++) {
        const struct hca_memory *memory = hca_memory_at(qp->context, request->pieces[i].key);

        if (!memory || memory->local_key != request->pieces[i].key)
            return;
    }
    if (ferry_hca_request_buffer(qp, request, &source))
        ferry_hca_source_check(request, &source, NULL);
}

static void consume(struct hca_completion *completion)
{
    struct hca_qp *qp = completion->qp;

    if (!completion->work) {
        /* This news will excuse whatever changes after it, but not what has changed already. */
        if (qp->source && qp->source->context == qp->context) {
            for (struct hca_work *work = qp->source->oldest; work; work = work->next)
                check_source(qp->source, hca_request_of(work));
        }
        qp->context->writes->received++;
        qp->receives->taken--;
        return;
    }
    for (struct hca_work *work = qp->oldest; completion->entry.status == FERRY_HCA_SUCCESS;
         work = work->next) {
        check_source(qp, hca_request_of(work));
        if (work == completion->work)
            break;
    }
    ferry_hca_retire(qp, completion->work);
}

int ferry_hca_poll(struct ferry_hca_context *context, uint32_t handle, uint64_t tag,
                   struct ferry_hca_completion *completions, uint32_t capacity)
{
    struct hca_verbs_cq *cq;
    uint32_t count = 0;

    hca_blame(context, tag);
    cq = ferry_hca_object_find(hca_verbs_of(context), handle, HCA_CQ);
    if (!cq || cq->overrun)
        return cq ? -EOVERFLOW : -EINVAL;
    for (; count < capacity && cq->cq.first; count++) {
        struct hca_completion *completion = ferry_hca_cq_pop(cq);
        const struct ferry_hca_completion *entry = &completion->entry;
        /* Verbs leaves the rest undefined after a failure. */
        const struct ferry_hca_completion failed = {.id = entry->id,

                                                    .status = entry->status,
                                                    .qp_number = entry->qp_number};

        completions[count] = entry->status == FERRY_HCA_SUCCESS ? *entry : failed;
        if (completion->qp)
            consume(completion);
        ferry_sim_stock_give(&context->machine->completions, completion);
    }
    return (int)count;
}
