/* Running work requests. Each is run, in order, when it falls due; a read may then lag while later
 * writes go ahead; and each is reported, in order, once it is over and its answer has had time to
 * come. */
#include "sim/device/work.h"

#include <string.h>

#include "core/bytes.h"

enum {
    RETRY_MIN_NS = 1000
};

/* It touches no more memory. */
static inline void finish(struct sim_qp *qp, struct sim_work *work, enum ferry_fabric_status status)
{
    const struct ferry_sim_copy *copy = &work->copy;
    const bool read = sim_work_is_read(work);

    work->over = true;
    work->status = status;
    qp->reads_pending -= read;
    if (copy->local.area)
        qp->machine->watcher.end(copy->local.area, copy->local.bytes, copy->length, read,
                                 status == FERRY_FABRIC_OK);
    else if (work->inline_copy)
        ferry_sim_stock_give(&qp->machine->inline_copies, copy->local.bytes);
}

static inline void report(struct sim_qp *qp, struct sim_work *work)
{
    struct sim_completion *completion = sim_completion_new(qp->adapter, FERRY_FABRIC_WORK_DONE);

    completion->event.id = work->id;
    completion->event.status = work->status;
    completion->event.qp_number = qp->base.number;
    completion->qp = qp;
    completion->work = work;
    sim_adapter_report(qp->adapter, completion);
}

void ferry_sim_work_flush(struct sim_qp *qp, bool reported)
{
    for (struct sim_work *work = qp->to_report; work; work = work->next) {
        if (!work->over)
            finish(qp, work, FERRY_FABRIC_FLUSHED);
        work->status = FERRY_FABRIC_FLUSHED;
        if (reported)
            report(qp, work);
    }
    qp->to_report = NULL;
    qp->overtaken = NULL;
    qp->to_run = NULL;
    ferry_sim_timer_cancel(&qp->machine->scheduler, &qp->work_timer);
}

static void fail(struct sim_qp *qp, struct sim_work *work, enum ferry_fabric_status status,
                 uint64_t after_ns)
{
    finish(qp, work, status);
    work->due_ns = ferry_sim_now(qp->machine) + after_ns;
    qp->halted = true;
}

static void no_answer(struct sim_qp *qp, struct sim_work *work)
{
    const uint64_t timeout_ns = ferry_max64(qp->path.timeout_ns, RETRY_MIN_NS);

    if (qp->retries_left) {
        qp->retries_left--;
        work->due_ns = ferry_sim_now(qp->machine) + timeout_ns;
    } else {
        sim_qp_tell(qp, FERRY_SIM_UNREACHABLE, qp->peer);
        fail(qp, work, FERRY_FABRIC_UNREACHABLE, timeout_ns);
    }
}

static void not_ready(struct sim_qp *qp, struct sim_work *work)
{
    sim_qp_tell(qp->peer, FERRY_SIM_NOT_READY, qp);
    if (!qp->rnr_retries_left) {
        fail(qp, work, FERRY_FABRIC_NOT_READY, qp->adapter->port->latency_ns);
        return;
    }
    if (qp->path.rnr_retries != FERRY_RETRY_FOREVER)
        qp->rnr_retries_left--;
    work->due_ns = ferry_sim_now(qp->machine) + ferry_max64(qp->path.rnr_delay_ns, RETRY_MIN_NS);
}

static void refuse_access(struct sim_qp *qp, struct sim_work *work)
{
    sim_qp_tell(qp, FERRY_SIM_REMOTE_ACCESS, qp->peer);
    fail(qp, work, FERRY_FABRIC_REMOTE_ACCESS, qp->adapter->port->latency_ns + work->late_report);
    ferry_sim_qp_break(qp->peer, true);
}

static inline bool peer_answers(const struct sim_qp *qp)
{
    const struct sim_qp *peer = qp->peer;

    return peer && peer->state == SIM_QP_READY && peer->peer == qp && !qp->cut;
}

/* Finds the remote bytes anew for each piece, since the peer may deregister them at any time. */
static inline bool reach(const struct sim_qp *peer, struct sim_work *work)
{
    const struct sim_memory *memory =
        sim_table_find(&peer->adapter->memories, work->remote_key & ((1 << SIM_KEY_SLOT_BITS) - 1));
    const uint32_t right =
        sim_work_is_read(work) ? FERRY_MEMORY_REMOTE_READ : FERRY_MEMORY_REMOTE_WRITE;

    if (!memory || memory->base.remote_key != work->remote_key || memory->domain != peer->domain ||
        !(memory->access & right) ||
        !ferry_within(work->remote_address - memory->base.remote_base, work->copy.length,
                      memory->length))
        return false;
    work->copy.remote.bytes = memory->start + (work->remote_address - memory->base.remote_base);
    work->copy.remote.area = memory->area;
    return true;
}

static inline void move(struct ferry_sim_machine *machine, const struct sim_work *work,
                        uint32_t offset, uint32_t length)
{
    const struct ferry_sim_copy *copy = &work->copy;
    uint8_t *remote = copy->remote.bytes + offset;
    const bool read = sim_work_is_read(work);

    if (copy->remote.area)
        machine->watcher.touch(copy->remote.area, remote, length, copy->kind, !read);
    if (read)
        memmove(copy->local.bytes + offset, remote, length);
    else
        memmove(remote, copy->local.bytes + offset, length);
    machine->payloads++;
}

/* Its last byte has moved. */
static inline __attribute__((always_inline)) void succeed(struct sim_qp *qp, struct sim_work *work)
{
    struct ferry_sim_adapter *target = qp->peer->adapter;
    struct ferry_sim_machine *machine = qp->machine;

    if (machine->watcher.moved) {
        work->copy.remote.process = target->process;
        if (!work->copy.length)
            work->copy.remote.area = NULL;
    }
    ferry_sim_moved(machine, &work->copy);
    if (work->copy.immediate) {
        struct sim_completion *completion = sim_completion_new(target, FERRY_FABRIC_IMMEDIATE);

        target->receives--;
        completion->event.qp_number = qp->peer->base.number;
        completion->event.immediate = work->immediate;
        sim_adapter_report(target, completion);
    }
    finish(qp, work, FERRY_FABRIC_OK);
    work->due_ns =
        ferry_sim_now(machine) + (sim_work_is_read(work) ? 0 : qp->adapter->port->latency_ns);
}

/* Moves the next piece, if the peer answers. Leaves the work over, or due again later. */
static void attempt(struct sim_qp *qp, struct sim_work *work)
{
    struct ferry_sim_machine *machine = qp->machine;
    struct ferry_sim_pieces *pieces = &work->pieces;

    if (!peer_answers(qp)) {
        no_answer(qp, work);
        return;
    }
    if (!qp->peer->announced)
        ferry_sim_qp_announce(qp->peer);
    if (work->copy.length && !reach(qp->peer, work)) {
        refuse_access(qp, work);
    } else if (pieces->early_length) {
        move(machine, work, pieces->early_offset, pieces->early_length);
        pieces->early_length = 0;
        work->due_ns = ferry_max64(work->due_ns, ferry_sim_now(machine) + 1);
    } else if (work->copy.immediate && !qp->peer->adapter->receives) {
        not_ready(qp, work);
    } else {
        if (pieces->last_length)
            move(machine, work, pieces->last_offset, pieces->last_length);
        if (work->garbled && work->copy.immediate && machine->watcher.garble)
            machine->watcher.garble(qp->adapter->process, FERRY_SIM_DO_WORK, work->garbled,
                                    work->copy.remote.bytes, work->copy.length, &work->immediate);
        qp->retries_left = qp->path.retries;
        qp->rnr_retries_left = qp->path.rnr_retries;
        succeed(qp, work);
        work->due_ns += work->late_report;
    }
}

static void make_odd(struct sim_work *work)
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
static bool run_with_care(struct sim_qp *qp, struct sim_work *work)
{
    make_odd(work);
    if (work->due_ns > ferry_sim_now(qp->machine) && (work->tried || !work->pieces.early_length))
        return false;
    work->tried = true;
    attempt(qp, work);
    return work->over;
}

static __attribute__((noinline)) void run_overtaken(struct sim_qp *qp)
{
    struct sim_work *work = qp->overtaken;

    while (work != qp->to_run && (work->over || run_with_care(qp, work))) {
        if (work->status != FERRY_FABRIC_OK || qp->state != SIM_QP_READY) {
            qp->overtaken = NULL;
            return;
        }
        work = work->next;
    }
    qp->overtaken = work == qp->to_run ? NULL : work;
}

/* Whether the next may have its turn. */
static __attribute__((noinline)) bool take_odd_turn(struct sim_qp *qp, struct sim_work *work)
{
    make_odd(work);
    if (sim_work_is_read(work) && (work->overtaken || qp->overtaken)) {
        work->due_ns += work->overtaken;
        if (!qp->overtaken)
            qp->overtaken = work;
    } else if (!run_with_care(qp, work) || qp->state != SIM_QP_READY) {
        return false;
    }
    qp->to_run = work->next;
    return !qp->halted;
}

static inline void run_in_order(struct sim_qp *qp, uint64_t now_ns)
{
    struct sim_work *work;

    while ((work = qp->to_run)) {
        if (!work->odd && !qp->overtaken) {
            if (work->due_ns > now_ns)
                return;
            if (peer_answers(qp) && qp->peer->announced &&
                (!work->copy.immediate || qp->peer->adapter->receives) &&
                (!work->copy.length || reach(qp->peer, work))) {
                if (work->copy.length)
                    move(qp->machine, work, 0, work->copy.length);
                succeed(qp, work);
                qp->to_run = work->next;
                continue;
            }
        }
        if (!take_odd_turn(qp, work))
            return;
    }
}

void ferry_sim_work_progress(struct ferry_sim_timer *timer)
{
    struct sim_qp *qp = FERRY_CONTAINER(timer, struct sim_qp, work_timer);
    struct ferry_sim_scheduler *scheduler = &qp->machine->scheduler;
    uint64_t next_ns = UINT64_MAX;
    struct sim_work *work;

    if (!qp->halted)
        run_in_order(qp, scheduler->now_ns);
    if (qp->overtaken)
        run_overtaken(qp);
    while ((work = qp->to_report) && work->over) {
        if (work->signalled || work->status != FERRY_FABRIC_OK) {
            if (work->due_ns > scheduler->now_ns) {
                next_ns = work->due_ns;
                break;
            }
            report(qp, work);
        }
        qp->to_report = work->next;
        if (work->status != FERRY_FABRIC_OK) {
            ferry_sim_qp_break(qp, false);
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
