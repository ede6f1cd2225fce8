#include "sim/device/hca/post.h"

#include <string.h>

enum {
    NUMBER_GENERATIONS = 63 /* One more would allow 0xffffff, which means multicast. */
};

void ferry_hca_qp_add(struct ferry_hca_context *context, struct hca_qp *qp)
{
    struct ferry_hca *hca = context->hca;
    uint32_t generation = hca_has(hca, FERRY_HCA_SPARSE_NUMBERS) ? NUMBER_GENERATIONS - 1 : 0;

    if (!hca_has(hca, FERRY_HCA_REUSES_NUMBERS))
        generation += hca->qps_made++;
    qp->machine = context->machine;
    qp->context = context;
    qp->port = hca->port;
    qp->peer_port = hca->port;
    qp->route.address = HCA_NOWHERE;
    qp->wire_number = HCA_FIRST_NUMBER + ferry_hca_table_add(context->machine, &hca->qps, qp) +
                      (generation % NUMBER_GENERATIONS << HCA_NUMBER_SLOT_BITS);
    qp->number = qp->wire_number;
    if (qp->domain)
        qp->domain->users++;
    ferry_sim_entity_init(&qp->entity, context->process, FERRY_SIM_PART_ADAPTER);
    ferry_hca_qp_prepare(qp);
}

void ferry_hca_qp_prepare(struct hca_qp *qp)
{
    qp->timer.fire = qp->datagrams ? ferry_hca_datagrams_progress : ferry_hca_work_progress;
    qp->mtu = (uint16_t)qp->context->hca->profile->mtu;
    qp->pkey = HCA_DEFAULT_PKEY;
    qp->cut = false;
    qp->halted = false;
}

void ferry_hca_qp_remove(struct hca_qp *qp)
{
    ferry_hca_qp_reset(qp);
    ferry_hca_table_remove(&qp->context->hca->qps, hca_slot_of(qp->wire_number));
    if (qp->domain)
        qp->domain->users--;
}

bool ferry_hca_work_decide(struct hca_qp *qp, struct hca_work *work, uint32_t *late)
{
    struct ferry_sim_process *process = qp->context->process;
    const struct ferry_sim_subject subject = {FERRY_SIM_DO_WORK, process, &work->copy, qp->number};
    const struct ferry_sim_decision *decision =
        ferry_sim_gate_pass(&qp->gate, &qp->entity, &subject, process);

    if (!decision)
        return false;
    *late = decision->late;
    work->tried = false;
    work->pieces = ferry_sim_cut(decision, work->copy.length);
    work->late_report = decision->late_report;
    work->overtaken = hca_work_is_read(work) ? decision->overtaken : 0;
    work->garbled = decision->garbled;
    work->odd = work->pieces.early_length | work->late_report | work->overtaken | work->garbled;
    return true;
}

/* The watcher follows only a buffer of one piece, in the adapter's own memory. */
static void find_watched_bytes(struct hca_qp *qp, const struct ferry_hca_piece *piece,
                               struct ferry_sim_copy *copy)
{
    const struct hca_memory *memory = hca_memory_at(qp->context, piece->key);

    if (memory && memory->area && memory->local_key == piece->key &&
        ferry_within(piece->address - memory->local_iova, piece->length, memory->length)) {
        copy->local.area = memory->area;
        copy->local.bytes = hca_pointer(memory->address + (piece->address - memory->local_iova));
    }
}

static struct hca_request *request_new(struct hca_qp *qp, const struct ferry_hca_send *send,
                                       const struct ferry_hca_piece *pieces,
                                       const uint8_t *inline_bytes)
{
    const size_t size = hca_request_size(send);
    struct hca_request *request = ferry_sim_allocate(qp->machine, size);
    struct hca_work *work = &request->work;
    const bool copied = send->flags & FERRY_HCA_INLINE;
    uint64_t length = copied ? send->inline_length : 0;

    request->send = *send;
    if (size > sizeof(*request))
        memcpy(request->pieces, copied ? (const void *)inline_bytes : (const void *)pieces,
               size - sizeof(*request));
    for (uint32_t i = 0; !copied && i < send->piece_count; i++)
        length += pieces[i].length;
    if (qp->context->writes) {
        request->writes_at_post = qp->context->writes->count;
        request->news_at_post = hca_news(qp->context->writes);
    }
    work->copy.local.process = qp->context->process;
    work->copy.posted_ns = ferry_sim_now(qp->machine);
    work->copy.length = (uint32_t)ferry_min64(length, UINT32_MAX - HCA_PACKET_OVERHEAD);
    work->copy.kind = send->opcode >= FERRY_HCA_READ ? FERRY_SIM_COPY_READ : FERRY_SIM_COPY_WRITE;
    work->copy.immediate = send->opcode == FERRY_HCA_WRITE_IMMEDIATE;
    if (!copied && send->piece_count == 1 && length && !qp->datagrams)
        find_watched_bytes(qp, pieces, &work->copy);
    work->id = send->id;
    work->remote_address = send->remote_address;
    work->remote_key = send->remote_key;
    work->immediate = send->immediate;
    work->signalled = send->flags & FERRY_HCA_SIGNALLED;
    return request;
}

static bool post_reliable(struct hca_qp *qp, struct hca_request *request)
{
    struct hca_work *work = &request->work;
    const struct ferry_sim_pieces whole = {0, 0, 0, work->copy.length};
    const bool was_idle = !qp->to_run;
    uint32_t late;

    if (!ferry_hca_work_decide(qp, work, &late))
        return false;
    work->odd = true;
    if (request->send.opcode > FERRY_HCA_READ) {
        work->pieces = whole;
        work->overtaken = 0;
    } else if (work->pieces.early_offset && !hca_has(qp->context->hca, FERRY_HCA_TAIL_FIRST)) {
        work->pieces = (struct ferry_sim_pieces){
            0, work->pieces.last_length, work->pieces.last_length, work->pieces.early_length};
    }
    hca_work_accept(qp, work, late);
    if (was_idle && qp->state == FERRY_HCA_RTS)
        hca_qp_kick(qp);
    return true;
}

static bool post_datagram(struct hca_qp *qp, struct hca_request *request,
                          const struct hca_route *route)
{
    struct ferry_sim_process *process = qp->context->process;
    const struct ferry_sim_subject subject = {FERRY_SIM_DO_DATAGRAM, process, NULL, 0};

    if (!ferry_sim_gate_pass(&qp->gate, &qp->entity, &subject, process))
        return false;
    hca_enqueue(qp, &request->work);
    if (qp->state == FERRY_HCA_RTS)
        ferry_hca_datagram_start(qp, request, route);
    else
        hca_qp_tell(qp, FERRY_SIM_DATAGRAM_DROPPED, NULL);
    return true;
}

bool ferry_hca_request_post(struct hca_qp *qp, const struct ferry_hca_send *send,
                            const struct ferry_hca_piece *pieces, const uint8_t *inline_bytes,
                            const struct hca_route *route)
{
    struct hca_request *request = request_new(qp, send, pieces, inline_bytes);

    if (!(qp->datagrams ? post_datagram(qp, request, route) : post_reliable(qp, request))) {
        ferry_sim_free(qp->machine, request, hca_request_size(send));
        return false;
    }
    qp->taken++;
    if (qp->state == FERRY_HCA_SQE)
        ferry_hca_work_flush(qp, true);
    else if (qp->state == FERRY_HCA_ERROR)
        ferry_hca_qp_flush(qp);
    return true;
}
