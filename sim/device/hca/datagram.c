#include <inttypes.h>
#include <string.h>

#include "sim/device/hca/objects.h"
#include "util/bytes.h"

enum {
    SEND_NS = 200,
    PAYLOAD_MAX = 4096,
    HEADER_MAX = 256,
    HEADER_JUNK = 0xee,
    LOSSES_FOR_A_FAILURE = 4,
};

/* A datagram on its way. */
struct hca_packet {
    struct ferry_sim_timer timer;
    struct ferry_list link; /* Among the replays of its address. */
    struct ferry_hca *source;
    struct ferry_sim_process *sender;
    struct ferry_sim_decision decision;
    struct hca_route route;
    uint64_t posted_ns;
    uint64_t tag;
    uint32_t number; /* Of the queue pair that it is for. */
    uint32_t qkey;
    uint32_t source_number;
    uint32_t immediate;
    uint32_t length;
    uint16_t pkey;
    bool with_immediate;
    bool solicited;
    uint8_t bytes[PAYLOAD_MAX];
};

static void drop(struct hca_packet *packet)
{
    const struct ferry_sim_incident_report report = {FERRY_SIM_DATAGRAM_DROPPED, packet->sender,
                                                     NULL, 0, NULL};

    packet->sender->tag = packet->tag;
    ferry_sim_stock_give(&packet->source->machine->packets, packet);
    ferry_sim_incident(&report);
}

/* Into the receive that `qp` has taken. */
static enum ferry_hca_status place(struct hca_qp *qp, const struct hca_packet *packet)
{
    const uint32_t header_size = qp->context->hca->header_size;
    uint8_t header[HEADER_MAX];
    struct hca_buffer buffer;

    if (!ferry_hca_receive_buffer(qp, &buffer))
        return FERRY_HCA_LOCAL_PROTECTION;
    if (buffer.length < header_size + packet->length) {
        ferry_sim_misuse(hca_blame(qp->context, qp->receiving->posted.tag),
                         FERRY_HCA_RULE_SHORT_RECEIVE,
                         "posted a receive of %" PRIu64
                         " bytes, for which a datagram of %u came, after %u of header",
                         buffer.length, packet->length, header_size);
        return FERRY_HCA_LOCAL_LENGTH;
    }
    memset(header, HEADER_JUNK, ferry_min32(header_size, HEADER_MAX));
    if (packet->route.global)
        ferry_hca_header_write(&packet->route, packet->source->address, packet->length, header);
    return ferry_hca_scatter(&buffer, 0, header, ferry_min32(header_size, HEADER_MAX)) &&
                   ferry_hca_scatter(&buffer, header_size, packet->bytes, packet->length)
               ? FERRY_HCA_SUCCESS
               : FERRY_HCA_LOCAL_PROTECTION;
}

static void arrive(struct ferry_sim_timer *timer)
{
    struct hca_packet *packet = FERRY_CONTAINER(timer, struct hca_packet, timer);
    const struct ferry_hca *source = packet->source;
    struct ferry_sim_machine *machine = source->machine;
    struct hca_qp *qp = ferry_hca_qp_at(machine, packet->route.address, packet->number);
    struct ferry_sim_copy copy = {
        .posted_ns = packet->posted_ns, .length = packet->length, .kind = FERRY_SIM_COPY_DATAGRAM};
    struct hca_completion *completion;
    struct ferry_hca_completion *entry;

    /* One that is larger than the port's MTU never gets there. */
    if (!qp || !qp->datagrams || !ferry_hca_route_reaches(&packet->route, packet->pkey, qp) ||
        packet->qkey != qp->receive_psn || !qp->receives->posted || packet->length > qp->mtu) {
        drop(packet);
        return;
    }
    ferry_hca_receive_take(qp);
    completion = ferry_hca_receive_end(qp, place(qp, packet));
    completion->solicited = packet->solicited;
    entry = &completion->entry;
    entry->length = qp->context->hca->header_size + packet->length;
    entry->immediate = packet->immediate;
    entry->source_qp = packet->source_number;
    entry->source_lid = hca_has(source, FERRY_HCA_ETHERNET) ? 0 : (uint16_t)(source->address + 1);
    entry->service_level = packet->route.service_level;
    entry->flags = (uint8_t)((packet->route.global ? FERRY_HCA_WITH_GRH : 0) |
                             (packet->with_immediate ? FERRY_HCA_WITH_IMMEDIATE : 0));
    copy.local.process = packet->sender;
    copy.remote.process = qp->context->process;
    ferry_sim_stock_give(&machine->packets, packet);
    ferry_sim_moved(machine, &copy);
    hca_cq_add(qp->receive_cq, completion);
    if (entry->status != FERRY_HCA_SUCCESS)
        ferry_hca_qp_break(qp, NULL);
}

static struct hca_packet *packet_new(struct ferry_sim_machine *machine)
{
    struct hca_packet *packet = ferry_sim_stock_take(machine, &machine->packets, sizeof(*packet));

    packet->timer.fire = arrive;
    return packet;
}

static struct hca_packet *packet_clone(const struct hca_packet *packet)
{
    struct hca_packet *clone = packet_new(packet->source->machine);

    memcpy(&clone->source, &packet->source,
           offsetof(struct hca_packet, bytes) - offsetof(struct hca_packet, source) +
               packet->length);
    return clone;
}

/* Sends again those whose turn has come, now that another datagram is going to `target`. */
static void replay(struct ferry_hca *target, uint64_t due_ns)
{
    FERRY_LIST_EACH(node, &target->replays) {
        struct hca_packet *stale = FERRY_CONTAINER(node, struct hca_packet, link);

        if (--stale->decision.replayed == 0) {
            ferry_list_remove(node);
            ferry_sim_timer_set(&target->machine->scheduler, &stale->timer, due_ns);
        }
    }
}

static void launch(struct hca_packet *packet)
{
    struct ferry_hca *source = packet->source;
    struct ferry_sim_machine *machine = source->machine;
    struct ferry_hca *target = ferry_hca_at(machine, packet->route.address);
    const struct ferry_sim_decision *decision = &packet->decision;
    const uint64_t due_ns =
        ferry_sim_wire_book(&source->port->out, ferry_sim_now(machine), packet->length) +
        source->port->latency_ns + decision->late;

    if (target) {
        replay(target, due_ns);
        if (decision->replayed)
            ferry_list_append(&target->replays, &packet_clone(packet)->link);
    }
    if (decision->doubled)
        ferry_sim_timer_set(&machine->scheduler, &packet_clone(packet)->timer,
                            due_ns + decision->doubled);
    if (decision->lost) {
        drop(packet);
        return;
    }
    if (decision->garbled && machine->watcher.garble)
        packet->length =
            machine->watcher.garble(packet->sender, FERRY_SIM_DO_DATAGRAM, decision->garbled,
                                    packet->bytes, packet->length, NULL);
    ferry_sim_timer_set(&machine->scheduler, &packet->timer, due_ns);
}

static enum ferry_hca_status fill(struct hca_qp *qp, struct hca_request *request)
{
    struct hca_packet *packet = request->packet;
    struct hca_buffer buffer;
    const uint8_t *bytes;

    if (!ferry_hca_request_buffer(qp, request, &buffer))
        return FERRY_HCA_LOCAL_PROTECTION;
    if (buffer.length > qp->mtu)
        return FERRY_HCA_LOCAL_LENGTH;
    if (packet->decision.lost && hca_has(packet->source, FERRY_HCA_SENDS_FAIL) &&
        qp->machine->datagrams % LOSSES_FOR_A_FAILURE == 0)
        return FERRY_HCA_GENERAL_ERROR;
    bytes = ferry_hca_gather(&buffer, 0, packet->length);
    if (!bytes)
        return FERRY_HCA_LOCAL_PROTECTION;
    memcpy(packet->bytes, bytes, packet->length);
    if (request->send.flags & FERRY_HCA_CHECK_WHEN_READ)
        ferry_hca_source_check(request, &buffer, packet->bytes);
    return FERRY_HCA_SUCCESS;
}

static void send_packet(struct hca_qp *qp, struct hca_request *request)
{
    const enum ferry_hca_status status = fill(qp, request);
    struct hca_packet *packet = request->packet;

    request->packet = NULL;
    hca_work_finish(qp, &request->work, status);
    qp->halted |= status != FERRY_HCA_SUCCESS;
    if (status == FERRY_HCA_SUCCESS)
        launch(packet);
    else
        drop(packet);
}

void ferry_hca_datagrams_progress(struct ferry_sim_timer *timer)
{
    struct hca_qp *qp = FERRY_CONTAINER(timer, struct hca_qp, timer);
    struct ferry_sim_scheduler *scheduler = &qp->machine->scheduler;
    struct hca_work *work;

    while ((work = qp->to_report) && work->due_ns <= scheduler->now_ns) {
        if (!work->over)
            send_packet(qp, hca_request_of(work));
        qp->to_report = qp->to_run = work->next;
        if (work->signalled || work->status != FERRY_HCA_SUCCESS)
            hca_work_report(qp, work, HCA_DATAGRAM_SENT);
        if (work->status != FERRY_HCA_SUCCESS) {
            qp->state = FERRY_HCA_SQE;
            ferry_hca_work_flush(qp, true);
            return;
        }
    }
    if (work)
        ferry_sim_timer_set(scheduler, timer, work->due_ns);
}

void ferry_hca_datagram_start(struct hca_qp *qp, struct hca_request *request,
                              const struct hca_route *route)
{
    const struct ferry_hca_send *send = &request->send;
    struct ferry_sim_machine *machine = qp->machine;
    struct hca_packet *packet = packet_new(machine);

    packet->source = qp->context->hca;
    packet->sender = qp->context->process;
    packet->decision = qp->gate.decision;
    packet->route = *route;
    packet->posted_ns = ferry_sim_now(machine);
    packet->tag = send->tag;
    packet->number = send->remote_qp;
    /* A key with its top bit set stands for the queue pair's own. */
    packet->qkey = send->remote_qkey >> 31 ? qp->receive_psn : send->remote_qkey;
    packet->source_number = qp->wire_number;
    packet->with_immediate = send->opcode == FERRY_HCA_SEND_IMMEDIATE;
    packet->immediate = packet->with_immediate ? send->immediate : 0;
    packet->length = request->work.copy.length;
    packet->pkey = qp->pkey;
    packet->solicited = send->flags & FERRY_HCA_SOLICITED;
    request->packet = packet;
    request->work.due_ns = packet->posted_ns + SEND_NS + packet->decision.late_report;
    /* The buffer is read as late as may be, unless the answer is to beat the report. */
    if (((send->flags & FERRY_HCA_INLINE) || packet->decision.late_report) && !qp->halted)
        send_packet(qp, request);
    machine->datagrams++;
    if (qp->to_report == &request->work)
        ferry_sim_timer_set(&machine->scheduler, &qp->timer, request->work.due_ns);
}
