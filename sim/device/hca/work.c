/* Running work requests. Each is run, in order, when it falls due; a read may then lag while later
 * writes go ahead; and each is reported, in order, once it is over and its answer has had time to
 * come. */
#include <inttypes.h>
#include <string.h>

#include "sim/device/hca/objects.h"
#include "util/bytes.h"

enum {
    RETRY_MIN_NS = 1000
};

/* Both ends of a request that is not plain, for one attempt. */
struct ends {
    struct hca_buffer local;
    struct hca_buffer remote;
};

static void fail(struct hca_qp *qp, struct hca_work *work, enum ferry_hca_status status,
                 uint64_t after_ns)
{
    hca_work_finish(qp, work, status);
    work->due_ns = ferry_sim_now(qp->machine) + after_ns;
    qp->halted = true;
}

static void tell(struct hca_qp *qp, struct hca_work *work, enum ferry_sim_incident incident,
                 const struct hca_qp *other)
{
    if (!qp->plain)
        hca_blame(qp->context, hca_request_of(work)->send.tag);
    hca_qp_tell(qp, incident, other);
}

static void no_answer(struct hca_qp *qp, struct hca_work *work)
{
    const uint64_t timeout_ns = ferry_max64(qp->timeout_ns, RETRY_MIN_NS);

    if (qp->retries_left) {
        qp->retries_left--;
        work->due_ns = ferry_sim_now(qp->machine) + timeout_ns;
    } else {
        tell(qp, work, FERRY_SIM_UNREACHABLE, ferry_hca_counterpart(qp));
        fail(qp, work, FERRY_HCA_RETRIES_EXCEEDED, timeout_ns);
    }
}

static void not_ready(struct hca_qp *qp, struct hca_work *work)
{
    hca_qp_tell(qp->peer, FERRY_SIM_NOT_READY, qp);
    if (!qp->rnr_retries_left) {
        fail(qp, work, FERRY_HCA_RNR_RETRIES_EXCEEDED, qp->port->latency_ns);
        return;
    }
    if (qp->rnr_retries != HCA_RETRY_FOREVER)
        qp->rnr_retries_left--;
    work->due_ns = ferry_sim_now(qp->machine) + ferry_max64(qp->peer->rnr_delay_ns, RETRY_MIN_NS);
}

/* The peer refuses it, and breaks. Returns false, for the caller to return. */
static bool refuse(struct hca_qp *qp, struct hca_work *work, enum ferry_hca_status status)
{
    const enum ferry_hca_event_kind event =
        status == FERRY_HCA_REMOTE_ACCESS ? FERRY_HCA_QP_ACCESS_ERROR : FERRY_HCA_QP_REQUEST_ERROR;

    tell(qp, work, FERRY_SIM_REMOTE_ACCESS, qp->peer);
    fail(qp, work, status, qp->port->latency_ns + work->late_report);
    ferry_hca_qp_break(qp->peer, &event);
    return false;
}

/* Likewise, for a fault of the peer's receive, whose completion says so. */
static bool fail_receive(struct hca_qp *qp, struct hca_work *work, enum ferry_hca_status status)
{
    struct hca_qp *peer = qp->peer;

    fail(qp, work,
         status == FERRY_HCA_LOCAL_LENGTH ? FERRY_HCA_REMOTE_INVALID : FERRY_HCA_REMOTE_OPERATION,
         qp->port->latency_ns + work->late_report);
    hca_cq_add(peer->receive_cq, ferry_hca_receive_end(peer, status));
    ferry_hca_qp_break(peer, NULL);
    return false;
}

static bool fail_locally(struct hca_qp *qp, struct hca_work *work, enum ferry_hca_status status)
{
    fail(qp, work, status, 0);
    return false;
}

/* Whether its packets get through, and the answers back. */
static bool find_peer(struct hca_qp *qp)
{
    struct hca_qp *peer = qp->cut ? NULL : ferry_hca_counterpart(qp);

    if (!peer || !ferry_hca_route_reaches(&qp->route, qp->pkey, peer) ||
        !ferry_hca_route_reaches(&peer->route, peer->pkey, qp) ||
        peer->route.gid_type != qp->route.gid_type)
        return false;
    qp->peer = peer;
    peer->source = qp;
    if (peer->state == FERRY_HCA_RTR)
        peer->context->listener->qp_event(peer, FERRY_HCA_ESTABLISHED);
    return true;
}

/* Finds the remote bytes anew for each piece, since the peer may deregister them at any time. */
static inline const struct hca_memory *reach(const struct hca_qp *peer, struct hca_work *work,
                                             uint32_t right)
{
    const struct hca_memory *memory = hca_memory_at(peer->context, work->remote_key);

    if (!memory || memory->remote_key != work->remote_key || memory->domain != peer->domain ||
        !(memory->access & right) ||
        !ferry_within(work->remote_address - memory->iova, work->copy.length, memory->length))
        return NULL;
    work->copy.remote.bytes = hca_pointer(memory->address + (work->remote_address - memory->iova));
    work->copy.remote.area = memory->area;
    return memory;
}

static inline bool reach_plainly(const struct hca_qp *peer, struct hca_work *work)
{
    return !work->copy.length ||
           reach(peer, work,
                 hca_work_is_read(work) ? FERRY_HCA_REMOTE_READ : FERRY_HCA_REMOTE_WRITE);
}

static inline void touch(struct ferry_sim_machine *machine, const struct hca_work *work,
                         uint32_t offset, uint32_t length)
{
    const struct ferry_sim_copy *copy = &work->copy;

    if (copy->remote.area)
        machine->watcher.touch(copy->remote.area, copy->remote.bytes + offset, length, copy->kind,
                               !hca_work_is_read(work));
    machine->payloads++;
}

static inline void move_plainly(struct ferry_sim_machine *machine, const struct hca_work *work,
                                uint32_t offset, uint32_t length)
{
    const struct ferry_sim_copy *copy = &work->copy;

    touch(machine, work, offset, length);
    if (hca_work_is_read(work))
        memmove(copy->local.bytes + offset, copy->remote.bytes + offset, length);
    else
        memmove(copy->remote.bytes + offset, copy->local.bytes + offset, length);
}

static bool is_send(const struct hca_request *request)
{
    return request->send.opcode == FERRY_HCA_SEND ||
           request->send.opcode == FERRY_HCA_SEND_IMMEDIATE;
}

static bool is_atomic(const struct hca_request *request)
{
    return request->send.opcode > FERRY_HCA_READ;
}

/* From here on, false means that the request has failed, or must be tried again. */
static bool find_receive(struct hca_qp *qp, struct hca_work *work, struct hca_buffer *buffer)
{
    struct hca_qp *peer = qp->peer;

    if (!peer->receiving && !peer->receives->posted) {
        not_ready(qp, work);
        return false;
    }
    if (!peer->receiving)
        ferry_hca_receive_take(peer);
    if (!ferry_hca_receive_buffer(peer, buffer))
        return fail_receive(qp, work, FERRY_HCA_LOCAL_PROTECTION);
    if (buffer->length >= work->copy.length)
        return true;
    ferry_sim_misuse(hca_blame(peer->context, peer->receiving->posted.tag),
                     FERRY_HCA_RULE_SHORT_RECEIVE,
                     "posted a receive of %" PRIu64 " bytes, for which a message of %u came",
                     buffer->length, work->copy.length);
    return fail_receive(qp, work, FERRY_HCA_LOCAL_LENGTH);
}

static bool find_remote(struct hca_qp *qp, struct hca_request *request, struct hca_buffer *buffer)
{
    struct hca_work *work = &request->work;
    const struct hca_qp *peer = qp->peer;
    const bool read = hca_work_is_read(work);
    const uint32_t right = is_atomic(request) ? FERRY_HCA_REMOTE_ATOMIC
                           : read             ? FERRY_HCA_REMOTE_READ
                                              : FERRY_HCA_REMOTE_WRITE;
    const struct hca_memory *memory = NULL;

    if ((peer->mtu != qp->mtu && work->copy.length > ferry_min32(peer->mtu, qp->mtu)) ||
        (read && ferry_max32(ferry_min32(qp->reads_pending, qp->reads), 1) >
                     (qp->reads ? peer->responder_reads : 0U)) ||
        (is_atomic(request) && work->remote_address % sizeof(uint64_t)))
        return refuse(qp, work, FERRY_HCA_REMOTE_INVALID);
    if (is_send(request))
        return find_receive(qp, work, buffer);
    if (!(peer->access & right))
        return refuse(qp, work, FERRY_HCA_REMOTE_INVALID);
    if (work->copy.length && !(memory = reach(peer, work, right)))
        return refuse(qp, work, FERRY_HCA_REMOTE_ACCESS);
    buffer->context = peer->context;
    buffer->length = work->copy.length;
    buffer->count = 1;
    buffer->extents[0] =
        (struct hca_extent){memory, (uintptr_t)work->copy.remote.bytes, work->copy.length};
    return true;
}

static bool fail_remotely(struct hca_qp *qp, struct hca_request *request)
{
    return is_send(request) ? fail_receive(qp, &request->work, FERRY_HCA_LOCAL_PROTECTION)
                            : refuse(qp, &request->work, FERRY_HCA_REMOTE_ACCESS);
}

/* Leaves the old value in `value`. */
static bool apply_atomic(const struct ferry_hca_send *send, const struct hca_buffer *remote,
                         const uint8_t *bytes, uint64_t *value)
{
    uint64_t result;

    memcpy(value, bytes, sizeof(*value));
    if (send->opcode == FERRY_HCA_COMPARE_SWAP && *value != send->compare_add)
        return true;
    result = send->opcode == FERRY_HCA_FETCH_ADD ? *value + send->compare_add : send->swap;
    return ferry_hca_scatter(remote, 0, (const uint8_t *)&result, sizeof(result));
}

static bool deliver(const struct hca_qp *qp, const struct hca_buffer *target, uint32_t offset,
                    const uint8_t *bytes, uint32_t length)
{
    struct hca_writes *own = target->context == qp->context ? qp->context->writes : NULL;
    const uint64_t before = own ? own->count : 0;
    const bool landed = ferry_hca_scatter(target, offset, bytes, length);

    if (own)
        own->looped += own->count - before;
    return landed;
}

static bool move_request(struct hca_qp *qp, struct hca_request *request, const struct ends *ends,
                         uint32_t offset, uint32_t length)
{
    struct hca_work *work = &request->work;
    const bool whole = length == work->copy.length;
    const uint8_t *bytes;
    uint64_t old;

    touch(qp->machine, work, offset, length);
    if (hca_work_is_read(work)) {
        bytes = ferry_hca_gather(&ends->remote, offset, length);
        if (!bytes ||
            (is_atomic(request) && !apply_atomic(&request->send, &ends->remote, bytes, &old)))
            return fail_remotely(qp, request);
        return ferry_hca_scatter(&ends->local, offset,
                                 is_atomic(request) ? (const uint8_t *)&old : bytes, length) ||
               fail_locally(qp, work, FERRY_HCA_LOCAL_PROTECTION);
    }
    /* Before the bytes land, for the peer's answer may free the source. */
    if ((request->send.flags & FERRY_HCA_CHECK_WHEN_READ) && !whole && !work->pieces.early_length)
        ferry_hca_source_check(request, &ends->local, NULL);
    bytes = ferry_hca_gather(&ends->local, offset, length);
    if (!bytes)
        return fail_locally(qp, work, FERRY_HCA_LOCAL_PROTECTION);
    if ((request->send.flags & FERRY_HCA_CHECK_WHEN_READ) && whole)
        ferry_hca_source_check(request, &ends->local, bytes);
    return deliver(qp, &ends->remote, offset, bytes, length) || fail_remotely(qp, request);
}

static __attribute__((noinline)) void complete_receive(struct hca_qp *qp,
                                                       const struct hca_request *request)
{
    struct hca_qp *peer = qp->peer;
    struct hca_completion *completion;

    if (!peer->receiving)
        ferry_hca_receive_take(peer);
    completion = ferry_hca_receive_end(peer, FERRY_HCA_SUCCESS);
    completion->solicited = request->send.flags & FERRY_HCA_SOLICITED;
    completion->entry.length = request->work.copy.length;
    completion->entry.source_qp = qp->number;
    if (!is_send(request))
        completion->entry.opcode = FERRY_HCA_RECEIVED_WRITE;
    if (request->send.opcode != FERRY_HCA_SEND) {
        completion->entry.flags = FERRY_HCA_WITH_IMMEDIATE;
        completion->entry.immediate = request->work.immediate;
    }
    hca_cq_add(peer->receive_cq, completion);
}

/* Its last byte has moved. */
static inline __attribute__((always_inline)) void succeed(struct hca_qp *qp, struct hca_work *work,
                                                          bool plain)
{
    struct hca_qp *peer = qp->peer;
    struct ferry_sim_machine *machine = qp->machine;

    if (machine->watcher.moved) {
        work->copy.remote.process = peer->context->process;
        if (!work->copy.length)
            work->copy.remote.area = NULL;
    }
    ferry_sim_moved(machine, &work->copy);
    if (plain && work->copy.immediate) {
        struct hca_completion *completion =
            hca_completion_new(peer, HCA_RECEIVE_DONE, FERRY_HCA_SUCCESS);

        peer->receives->posted--;
        completion->entry.immediate = work->immediate;
        hca_cq_add(peer->receive_cq, completion);
    } else if (!plain && (work->copy.immediate || is_send(hca_request_of(work)))) {
        complete_receive(qp, hca_request_of(work));
    }
    hca_work_finish(qp, work, FERRY_HCA_SUCCESS);
    work->due_ns = ferry_sim_now(machine) + (hca_work_is_read(work) ? 0 : qp->port->latency_ns);
}

static inline bool move(struct hca_qp *qp, struct hca_work *work, const struct ends *ends,
                        uint32_t offset, uint32_t length)
{
    if (ends)
        return move_request(qp, hca_request_of(work), ends, offset, length);
    move_plainly(qp->machine, work, offset, length);
    return true;
}

/* Moves the next piece, if the peer answers. Leaves the work over, or due again later. `ends` is
 * NULL for plain work. */
static inline __attribute__((always_inline)) void attempt(struct hca_qp *qp, struct hca_work *work,
                                                          struct ends *ends)
{
    struct ferry_sim_machine *machine = qp->machine;
    struct ferry_sim_pieces *pieces = &work->pieces;

    if (!qp->peer && !find_peer(qp)) {
        no_answer(qp, work);
        return;
    }
    if (ends ? !find_remote(qp, hca_request_of(work), &ends->remote)
             : !reach_plainly(qp->peer, work) && !refuse(qp, work, FERRY_HCA_REMOTE_ACCESS))
        return;
    if (pieces->early_length) {
        if (!move(qp, work, ends, pieces->early_offset, pieces->early_length))
            return;
        pieces->early_length = 0;
        work->due_ns = ferry_max64(work->due_ns, ferry_sim_now(machine) + 1);
    } else if (work->copy.immediate && !qp->peer->receives->posted && !qp->peer->receiving) {
        not_ready(qp, work);
    } else if (!pieces->last_length ||
               move(qp, work, ends, pieces->last_offset, pieces->last_length)) {
        if (work->garbled && work->copy.immediate && machine->watcher.garble)
            machine->watcher.garble(qp->context->process, FERRY_SIM_DO_WORK, work->garbled,
                                    work->copy.remote.bytes, work->copy.length, &work->immediate);
        qp->retries_left = qp->retries;
        qp->rnr_retries_left = qp->rnr_retries;
        succeed(qp, work, !ends);
        work->due_ns += work->late_report;
    }
}

static __attribute__((noinline)) void attempt_request(struct hca_qp *qp, struct hca_work *work)
{
    struct hca_request *request = hca_request_of(work);
    struct ends ends;

    if (!ferry_hca_request_buffer(qp, request, &ends.local))
        fail_locally(qp, work, FERRY_HCA_LOCAL_PROTECTION);
    else if (ends.local.length > qp->context->hca->profile->max_message ||
             (is_atomic(request) && ends.local.length != sizeof(uint64_t)))
        fail_locally(qp, work, FERRY_HCA_LOCAL_LENGTH);
    else
        attempt(qp, work, &ends);
}

static void make_odd(struct hca_work *work)
{
    const struct ferry_sim_pieces whole = {0, 0, 0, work->copy.length};

    if (work->odd)
        return;
    work->odd = true;
    work->tried = false;
    work->pieces = whole;
    work->late_report = 0;
    work->overtaken = 0;
    work->garbled = 0;
}

/* Whether it is over. */
static bool run_with_care(struct hca_qp *qp, struct hca_work *work)
{
    make_odd(work);
    if (work->due_ns > ferry_sim_now(qp->machine) && (work->tried || !work->pieces.early_length))
        return false;
    work->tried = true;
    if (qp->plain)
        attempt(qp, work, NULL);
    else
        attempt_request(qp, work);
    return work->over;
}

static __attribute__((noinline)) void run_overtaken(struct hca_qp *qp)
{
    struct hca_work *work = qp->overtaken;

    while (work != qp->to_run && (work->over || run_with_care(qp, work))) {
        if (work->status != FERRY_HCA_SUCCESS || qp->state != FERRY_HCA_RTS) {
            qp->overtaken = NULL;
            return;
        }
        work = work->next;
    }
    qp->overtaken = work == qp->to_run ? NULL : work;
}

static bool waits_for_reads(const struct hca_request *request)
{
    return (request->send.flags & FERRY_HCA_FENCE) || is_atomic(request);
}

/* Whether the next may have its turn. */
static __attribute__((noinline)) bool take_odd_turn(struct hca_qp *qp, struct hca_work *work)
{
    make_odd(work);
    if (qp->overtaken && !qp->plain && waits_for_reads(hca_request_of(work))) {
        work->due_ns = ferry_max64(work->due_ns, qp->overtaken->due_ns);
        return false;
    }
    if (hca_work_is_read(work) && (work->overtaken || qp->overtaken)) {
        work->due_ns += work->overtaken;
        if (!qp->overtaken)
            qp->overtaken = work;
    } else if (!run_with_care(qp, work) || qp->state != FERRY_HCA_RTS) {
        return false;
    }
    qp->to_run = work->next;
    return !qp->halted;
}

static inline void run_in_order(struct hca_qp *qp, uint64_t now_ns)
{
    struct hca_work *work;

    while ((work = qp->to_run)) {
        if (!work->odd && !qp->overtaken) {
            const struct hca_qp *peer = qp->peer;

            if (work->due_ns > now_ns)
                return;
            if (peer && (!work->copy.immediate || peer->receives->posted) &&
                reach_plainly(peer, work)) {
                if (work->copy.length)
                    move_plainly(qp->machine, work, 0, work->copy.length);
                succeed(qp, work, true);
                qp->to_run = work->next;
                continue;
            }
        }
        if (!take_odd_turn(qp, work))
            return;
    }
}

void ferry_hca_work_progress(struct ferry_sim_timer *timer)
{
    struct hca_qp *qp = FERRY_CONTAINER(timer, struct hca_qp, timer);
    struct ferry_sim_scheduler *scheduler = &qp->machine->scheduler;
    uint64_t next_ns = UINT64_MAX;
    struct hca_work *work;

    if (!qp->halted)
        run_in_order(qp, scheduler->now_ns);
    if (qp->overtaken && qp->state == FERRY_HCA_RTS)
        run_overtaken(qp);
    while ((work = qp->to_report) && work->over) {
        if (work->signalled || work->status != FERRY_HCA_SUCCESS) {
            if (work->due_ns > scheduler->now_ns) {
                next_ns = work->due_ns;
                break;
            }
            hca_work_report(qp, work, HCA_WORK_DONE);
        }
        qp->to_report = work->next;
        if (work->status != FERRY_HCA_SUCCESS) {
            ferry_hca_qp_break(qp, NULL);
            return;
        }
    }
    if (qp->to_run && !qp->halted)
        next_ns = ferry_min64(next_ns, qp->to_run->due_ns);
    if (qp->overtaken)
        next_ns = ferry_min64(next_ns, qp->overtaken->due_ns);
    if (next_ns != UINT64_MAX)
        ferry_sim_timer_set(scheduler, timer, next_ns);
}
