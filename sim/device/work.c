/* Work requests. Each is run, in order, when it falls due; a read may then lag while later writes
 * go ahead; and each is reported, in order, once it is over and its answer has had time to come. */
#include <errno.h>
#include <string.h>

#include "core/bytes.h"
#include "sim/device/adapter_internal.h"

enum {
    PACKET_OVERHEAD = 32, /* Bytes of headers on the link, for each work request. */
    RETRY_MIN_NS = 1000,
};

static inline bool is_read(const struct sim_work *work)
{
    return work->copy.kind == FERRY_SIM_COPY_READ;
}

static void tell(const struct sim_qp *qp, enum ferry_sim_incident incident,
                 const struct sim_qp *other)
{
    const struct ferry_sim_incident_report report = {incident, qp->adapter->process,
                                                     other ? other->adapter->process : NULL,
                                                     qp->base.number, NULL};

    ferry_sim_incident(&report);
}

/* It touches no more memory. */
static inline void finish(struct sim_qp *qp, struct sim_work *work, enum ferry_fabric_status status)
{
    struct ferry_sim_machine *machine = qp->adapter->machine;
    const struct ferry_sim_copy *copy = &work->copy;

    work->over = true;
    work->status = status;
    qp->reads_pending -= is_read(work);
    if (copy->local.area)
        machine->watcher.end(copy->local.area, copy->local.bytes, copy->length, is_read(work),
                             status == FERRY_FABRIC_OK);
    if (work->inline_copy)
        ferry_sim_stock_give(&machine->inline_copies, copy->local.bytes);
}

static void report(struct sim_qp *qp, struct sim_work *work)
{
    struct sim_completion *completion = sim_completion_new(qp->adapter, FERRY_FABRIC_WORK_DONE);

    completion->event.id = work->id;
    completion->event.status = work->status;
    completion->event.qp_number = qp->base.number;
    completion->qp = qp;
    completion->work = work;
    ferry_sim_adapter_report(qp->adapter, completion);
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
    ferry_sim_timer_cancel(&qp->adapter->machine->scheduler, &qp->work_timer);
}

void ferry_sim_work_retire(struct sim_qp *qp, const struct sim_work *last)
{
    struct ferry_sim_adapter *adapter = qp->adapter;
    struct sim_work *work;
    uint32_t count = 0;

    while ((work = qp->oldest)) {
        qp->oldest = work->next;
        count++;
        if (work->memory)
            work->memory->users--;
        ferry_sim_stock_give(&adapter->machine->work_requests, work);
        if (work == last)
            break;
    }
    qp->taken -= count;
    adapter->promised -= count;
}

static __attribute__((noinline)) void fail(struct sim_qp *qp, struct sim_work *work,
                                           enum ferry_fabric_status status, uint64_t after_ns)
{
    finish(qp, work, status);
    work->due_ns = ferry_sim_now(qp->adapter->machine) + after_ns;
    qp->halted = true;
}

static __attribute__((noinline)) void no_answer(struct sim_qp *qp, struct sim_work *work)
{
    const uint64_t timeout_ns = ferry_max64(qp->path.timeout_ns, RETRY_MIN_NS);

    if (qp->retries_left) {
        qp->retries_left--;
        work->due_ns = ferry_sim_now(qp->adapter->machine) + timeout_ns;
    } else {
        tell(qp, FERRY_SIM_UNREACHABLE, qp->peer);
        fail(qp, work, FERRY_FABRIC_UNREACHABLE, timeout_ns);
    }
}

static __attribute__((noinline)) void not_ready(struct sim_qp *qp, struct sim_work *work)
{
    tell(qp->peer, FERRY_SIM_NOT_READY, qp);
    if (!qp->rnr_retries_left) {
        fail(qp, work, FERRY_FABRIC_NOT_READY, qp->adapter->port->latency_ns);
        return;
    }
    if (qp->path.rnr_retries != FERRY_RETRY_FOREVER)
        qp->rnr_retries_left--;
    work->due_ns =
        ferry_sim_now(qp->adapter->machine) + ferry_max64(qp->path.rnr_delay_ns, RETRY_MIN_NS);
}

/* Finds the remote bytes anew for each piece, since the peer may deregister them at any time. */
static inline bool reach(struct sim_qp *qp, struct sim_work *work)
{
    struct sim_qp *peer = qp->peer;
    const struct sim_memory *memory =
        sim_table_find(&peer->adapter->memories, work->remote_key & ((1 << SIM_KEY_SLOT_BITS) - 1));
    const uint32_t right = is_read(work) ? FERRY_MEMORY_REMOTE_READ : FERRY_MEMORY_REMOTE_WRITE;

    if (memory && memory->base.remote_key == work->remote_key && memory->domain == peer->domain &&
        (memory->access & right) &&
        ferry_within(work->remote_address - memory->base.remote_base, work->copy.length,
                     memory->length)) {
        work->copy.remote.bytes = memory->start + (work->remote_address - memory->base.remote_base);
        work->copy.remote.area = memory->area;
        return true;
    }
    tell(qp, FERRY_SIM_REMOTE_ACCESS, peer);
    fail(qp, work, FERRY_FABRIC_REMOTE_ACCESS, qp->adapter->port->latency_ns + work->late_report);
    ferry_sim_qp_break(peer, true);
    return false;
}

static inline void move(struct ferry_sim_machine *machine, const struct sim_work *work,
                        uint32_t offset, uint32_t length)
{
    const struct ferry_sim_copy *copy = &work->copy;
    uint8_t *remote = copy->remote.bytes + offset;
    const bool read = is_read(work);

    if (copy->remote.area) {
        machine->watcher.begin(copy->remote.area, remote, length, copy->kind, !read);
        machine->watcher.end(copy->remote.area, remote, length, !read, true);
    }
    if (read)
        memmove(copy->local.bytes + offset, remote, length);
    else
        memmove(remote, copy->local.bytes + offset, length);
    machine->payloads++;
}

static inline void deliver_immediate(struct sim_qp *qp, struct sim_work *work)
{
    struct ferry_sim_adapter *target = qp->peer->adapter;
    struct sim_completion *completion = sim_completion_new(target, FERRY_FABRIC_IMMEDIATE);
    const struct ferry_sim_watcher *watcher = &target->machine->watcher;

    if (work->garbled && watcher->garble)
        watcher->garble(qp->adapter->process, FERRY_SIM_DO_WORK, work->garbled,
                        work->copy.remote.bytes, work->copy.length, &work->immediate);
    target->receives--;
    completion->event.qp_number = qp->peer->base.number;
    completion->event.immediate = work->immediate;
    ferry_sim_adapter_report(target, completion);
}

/* Moves the next piece, if the peer answers. Leaves the work over, or due again later. */
static inline void attempt(struct sim_qp *qp, struct sim_work *work, uint64_t now_ns)
{
    struct ferry_sim_machine *machine = qp->adapter->machine;
    struct ferry_sim_pieces *pieces = &work->pieces;
    struct sim_qp *peer = qp->peer;

    if (!peer || peer->state != SIM_QP_READY || peer->peer != qp || qp->cut) {
        no_answer(qp, work);
        return;
    }
    if (!peer->announced)
        ferry_sim_qp_announce(peer);
    if (work->copy.length && !reach(qp, work))
        return;
    if (pieces->early_length) {
        move(machine, work, pieces->early_offset, pieces->early_length);
        pieces->early_length = 0;
        work->due_ns = ferry_max64(work->due_ns, now_ns + 1);
        return;
    }
    if (work->copy.immediate && !peer->adapter->receives) {
        not_ready(qp, work);
        return;
    }
    if (pieces->last_length)
        move(machine, work, pieces->last_offset, pieces->last_length);
    qp->retries_left = qp->path.retries;
    qp->rnr_retries_left = qp->path.rnr_retries;
    work->copy.remote.process = peer->adapter->process;
    ferry_sim_moved(machine, &work->copy);
    if (work->copy.immediate)
        deliver_immediate(qp, work);
    finish(qp, work, FERRY_FABRIC_OK);
    work->due_ns = now_ns + work->late_report + (is_read(work) ? 0 : qp->adapter->port->latency_ns);
}

static inline uint64_t step_due(const struct sim_work *work, uint64_t now_ns)
{
    /* An early piece moves as soon as the work is first in line, unless it is being retried. */
    return work->pieces.early_length && !work->tried ? now_ns : work->due_ns;
}

/* Whether it is over. */
static inline bool run(struct sim_qp *qp, struct sim_work *work, uint64_t now_ns)
{
    while (step_due(work, now_ns) <= now_ns) {
        work->tried = true;
        attempt(qp, work, now_ns);
        if (work->over)
            return true;
    }
    return false;
}

static void run_overtaken(struct sim_qp *qp, uint64_t now_ns)
{
    struct sim_work *work = qp->overtaken;

    while (work != qp->to_run && (work->over || run(qp, work, now_ns))) {
        if (work->status != FERRY_FABRIC_OK || qp->state != SIM_QP_READY) {
            qp->overtaken = NULL;
            return;
        }
        work = work->next;
    }
    qp->overtaken = work == qp->to_run ? NULL : work;
}

static inline void run_in_order(struct sim_qp *qp, uint64_t now_ns)
{
    struct sim_work *work;

    while ((work = qp->to_run) && !qp->halted) {
        if (is_read(work) && (work->overtaken || qp->overtaken)) {
            work->due_ns += work->overtaken;
            if (!qp->overtaken)
                qp->overtaken = work;
        } else if (!run(qp, work, now_ns) || qp->state != SIM_QP_READY) {
            return;
        }
        qp->to_run = work->next;
    }
}

void ferry_sim_work_progress(struct ferry_sim_timer *timer)
{
    struct sim_qp *qp = FERRY_CONTAINER(timer, struct sim_qp, work_timer);
    struct ferry_sim_scheduler *scheduler = &qp->adapter->machine->scheduler;
    const uint64_t now_ns = scheduler->now_ns;
    uint64_t next_ns = UINT64_MAX;
    struct sim_work *work;

    run_in_order(qp, now_ns);
    if (qp->overtaken)
        run_overtaken(qp, now_ns);
    while ((work = qp->to_report) && work->over) {
        const bool failed = work->status != FERRY_FABRIC_OK;

        if (work->signalled || failed) {
            if (work->due_ns > now_ns) {
                next_ns = work->due_ns;
                break;
            }
            report(qp, work);
        }
        qp->to_report = work->next;
        if (failed) {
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

static __attribute__((noinline)) int check_queue_pair(struct ferry_sim_adapter *adapter,
                                                      const struct sim_qp *qp, uint32_t count)
{
    if (qp->adapter != adapter || qp->state == SIM_QP_GONE)
        return ferry_sim_misuse(adapter->process, "stale handle",
                                "posted to a destroyed queue pair");
    if (qp->failing || !qp->connected || (!qp->announced && qp->state == SIM_QP_READY))
        return ferry_sim_misuse(adapter->process, "post in a bad state",
                                "posted to queue pair %u %s", qp->base.number,
                                qp->failing ? "after failing it" : "before it was connected");
    if (count > qp->depth - qp->taken)
        return ferry_sim_misuse(adapter->process, "send queue overrun",
                                "posted %u work requests to queue pair %u, whose send queue of %u "
                                "holds %u that no polled completion has freed",
                                count, qp->base.number, qp->depth, qp->taken);
    return (adapter->quirks & FERRY_SIM_QUIRK_BROKEN_REFUSES) ? -ENOTCONN : 0;
}

static inline int check_request(struct sim_qp *qp, const struct ferry_wr *wr)
{
    struct ferry_sim_adapter *adapter = qp->adapter;
    const struct ferry_fabric_limits *limits = &adapter->base.limits;
    const bool read = wr->opcode == FERRY_WR_READ;

    if (wr->id == UINT64_MAX || wr->opcode > FERRY_WR_READ || wr->length > limits->transfer_size)
        return ferry_sim_misuse(adapter->process, "bad work request",
                                "posted a work request with a reserved id, an unknown opcode, or "
                                "more than %u bytes (it has %u)",
                                limits->transfer_size, wr->length);
    if (wr->flags & FERRY_WR_INLINE) {
        if (read || wr->length > limits->inline_size)
            return ferry_sim_misuse(adapter->process, "bad inline request",
                                    "posted an inline %s of %u bytes on a device that takes "
                                    "inline writes of %u",
                                    read ? "read" : "write", wr->length, limits->inline_size);
        return 0;
    }
    if (!wr->length)
        return 0;
    return ferry_sim_memory_check(adapter, wr->memory, qp->domain, wr->buffer, wr->length,
                                  read ? FERRY_MEMORY_LOCAL_WRITE : 0);
}

/* When the bytes would be in place, if nothing departed from the nominal course. */
static inline uint64_t book(struct sim_qp *qp, const struct sim_work *work, uint64_t now_ns)
{
    struct ferry_sim_port *source = qp->adapter->port;
    struct ferry_sim_port *sink = qp->peer ? qp->peer->adapter->port : source;
    const uint64_t latency_ns = source->latency_ns;
    const uint32_t length = work->copy.length + PACKET_OVERHEAD;
    uint64_t start_ns = now_ns;

    if (is_read(work)) {
        source = sink;
        sink = qp->adapter->port;
        start_ns += latency_ns;
        if (qp->reads_in_turn++ % qp->path.reads == 0)
            qp->turn_ns = ferry_max64(start_ns, qp->turn_ns + 2 * latency_ns);
        start_ns = ferry_max64(start_ns, qp->turn_ns);
    }
    return ferry_max64(ferry_sim_wire_book(&source->out, start_ns, length),
                       ferry_sim_wire_book(&sink->in, start_ns, length)) +
           latency_ns;
}

/* Draws the fate of a request, unless an earlier try has. */
static inline bool refuses(struct sim_qp *qp, struct sim_work *work)
{
    struct ferry_sim_machine *machine = qp->adapter->machine;
    struct ferry_sim_gate *gate = &qp->gate;

    if (!gate->held) {
        ferry_sim_fate_draw(&machine->odds, &qp->entity, FERRY_SIM_DO_WORK, work->copy.posted_ns,
                            work->copy.length, &gate->fate);
        if (machine->watcher.decide) {
            const struct ferry_sim_subject subject = {FERRY_SIM_DO_WORK, qp->adapter->process,
                                                      &work->copy, qp->base.number};

            machine->watcher.decide(machine, &subject, &gate->fate);
            gate->tag = work->copy.tag;
        }
    }
    work->copy.tag = gate->tag;
    return ferry_sim_gate_refuses(gate, qp->adapter->process);
}

static inline void enqueue(struct sim_qp *qp, struct sim_work *work)
{
    work->next = NULL;
    if (qp->oldest)
        qp->newest->next = work;
    else
        qp->oldest = work;
    qp->newest = work;
    if (!qp->to_report)
        qp->to_report = work;
    if (!qp->to_run)
        qp->to_run = work;
    qp->taken++;
}

/* False if it is refused. */
static inline bool accept_request(struct sim_qp *qp, const struct ferry_wr *wr)
{
    struct ferry_sim_adapter *adapter = qp->adapter;
    struct ferry_sim_machine *machine = adapter->machine;
    struct sim_work *work = ferry_sim_stock_take(machine, &machine->work_requests, sizeof(*work));
    struct ferry_sim_copy *copy = &work->copy;
    const struct ferry_sim_fate *fate = &qp->gate.fate;
    const bool read = wr->opcode == FERRY_WR_READ;

    work->inline_copy = wr->length && (wr->flags & FERRY_WR_INLINE);
    work->memory = wr->length && !work->inline_copy ? (struct sim_memory *)wr->memory : NULL;
    copy->local.process = adapter->process;
    copy->local.area = work->memory ? work->memory->area : NULL;
    copy->local.bytes = wr->buffer;
    copy->remote.area = NULL;
    copy->posted_ns = ferry_sim_now(machine);
    copy->length = wr->length;
    copy->kind = read ? FERRY_SIM_COPY_READ : FERRY_SIM_COPY_WRITE;
    copy->immediate = wr->opcode == FERRY_WR_WRITE_IMMEDIATE;
    if (refuses(qp, work)) {
        ferry_sim_stock_give(&machine->work_requests, work);
        return false;
    }

    work->id = wr->id;
    work->remote_address = wr->remote_address;
    work->remote_key = wr->remote_key;
    work->immediate = wr->immediate;
    work->signalled = wr->flags & FERRY_WR_SIGNALLED;
    work->tried = false;
    work->over = false;
    work->due_ns = book(qp, work, copy->posted_ns) + fate->late;
    work->pieces = ferry_sim_cut(fate, wr->length);
    work->late_report = fate->late_report;
    work->overtaken = fate->overtaken;
    work->garbled = fate->garbled;
    enqueue(qp, work);

    if (work->memory) {
        work->memory->users++;
        if (copy->local.area)
            machine->watcher.begin(copy->local.area, wr->buffer, wr->length, copy->kind, read);
    } else if (work->inline_copy) {
        struct ferry_sim_area *area = ferry_sim_area_of(adapter->process, wr->buffer);

        if (area) {
            machine->watcher.begin(area, wr->buffer, wr->length, copy->kind, false);
            machine->watcher.end(area, wr->buffer, wr->length, false, true);
        }
        copy->local.bytes =
            ferry_sim_stock_take(machine, &machine->inline_copies, FERRY_SIM_INLINE_MAX);
        memcpy(copy->local.bytes, wr->buffer, wr->length);
    }
    if (read) {
        qp->reads_pending++;
        if (machine->watcher.reading)
            machine->watcher.reading(adapter->process, qp->base.number, qp->reads_pending);
    }
    return true;
}

int ferry_sim_post(struct ferry_fabric *fabric, struct ferry_qp *handle, const struct ferry_wr *wrs,
                   uint32_t count)
{
    struct ferry_sim_adapter *adapter = sim_adapter(fabric);
    struct ferry_sim_scheduler *scheduler = &adapter->machine->scheduler;
    struct sim_qp *qp = FERRY_CONTAINER(handle, struct sim_qp, base);
    const bool was_idle = !qp->to_run;
    uint32_t taken = 0;
    int error = 0;

    if (qp->state != SIM_QP_READY || qp->adapter != adapter || qp->failing || !qp->announced ||
        count > qp->depth - qp->taken)
        error = check_queue_pair(adapter, qp, count);
    if (!error)
        error = ferry_sim_adapter_promise(adapter, count);
    if (error)
        return error;
    if (qp->peer && qp->peer->state == SIM_QP_NEW && !qp->peer->failing)
        tell(qp, FERRY_SIM_PEER_NOT_READY, qp->peer);

    for (; taken < count; taken++) {
        error = check_request(qp, &wrs[taken]);
        if (error || !accept_request(qp, &wrs[taken]))
            break;
    }
    adapter->promised -= count - taken;
    if (qp->state != SIM_QP_READY)
        ferry_sim_work_flush(qp, true);
    else if (was_idle && qp->to_run)
        ferry_sim_timer_hasten(scheduler, &qp->work_timer,
                               is_read(qp->to_run) && qp->to_run->overtaken
                                   ? scheduler->now_ns
                                   : step_due(qp->to_run, scheduler->now_ns));
    if (taken || !count)
        return (int)taken;
    return error ? error : -EAGAIN;
}
