/* Posting work requests: the rules, the fate of each, and its place on the link. */
#include <errno.h>
#include <string.h>

#include "core/bytes.h"
#include "sim/device/work.h"

enum {
    PACKET_OVERHEAD = 32 /* Bytes of headers on the link, for each work request. */
};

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
    if (qp->state == SIM_QP_BROKEN)
        return (adapter->quirks & FERRY_SIM_QUIRK_BROKEN_REFUSES) ? -ENOTCONN : 0;
    if (qp->peer && qp->peer->state == SIM_QP_NEW && !qp->peer->failing)
        sim_qp_tell(qp, FERRY_SIM_PEER_NOT_READY, qp->peer);
    return 0;
}

static inline bool is_sound(const struct sim_qp *qp, const struct ferry_wr *wr)
{
    const struct ferry_fabric_limits *limits = &qp->adapter->base.limits;
    const struct sim_memory *memory = (const struct sim_memory *)wr->memory;
    const bool read = wr->opcode == FERRY_WR_READ;

    if (wr->id == UINT64_MAX || wr->opcode > FERRY_WR_READ)
        return false;
    if (wr->flags & FERRY_WR_INLINE)
        return !read && wr->length <= limits->inline_size;
    return !wr->length || (wr->length <= limits->transfer_size && memory && memory->adapter &&
                           memory->domain == qp->domain &&
                           ferry_within((uintptr_t)wr->buffer - (uintptr_t)memory->start,
                                        wr->length, memory->length) &&
                           (!read || (memory->access & FERRY_MEMORY_LOCAL_WRITE)));
}

static __attribute__((noinline)) int refuse_unsound(struct sim_qp *qp, const struct ferry_wr *wr)
{
    struct ferry_sim_adapter *adapter = qp->adapter;
    const struct ferry_fabric_limits *limits = &adapter->base.limits;
    const bool read = wr->opcode == FERRY_WR_READ;

    if (wr->id == UINT64_MAX || wr->opcode > FERRY_WR_READ || wr->length > limits->transfer_size)
        return ferry_sim_misuse(adapter->process, "bad work request",
                                "posted a work request with a reserved id, an unknown opcode, or "
                                "more than %u bytes (it has %u)",
                                limits->transfer_size, wr->length);
    if (wr->flags & FERRY_WR_INLINE)
        return ferry_sim_misuse(adapter->process, "bad inline request",
                                "posted an inline %s of %u bytes on a device that takes inline "
                                "writes of %u",
                                read ? "read" : "write", wr->length, limits->inline_size);
    return ferry_sim_memory_check(adapter, wr->memory, qp->domain, wr->buffer, wr->length,
                                  read ? FERRY_MEMORY_LOCAL_WRITE : 0);
}

/* When the bytes would be in place, if nothing departed from the nominal course. */
static inline uint64_t book(struct sim_qp *qp, const struct ferry_sim_copy *copy)
{
    const bool read = copy->kind == FERRY_SIM_COPY_READ;
    struct ferry_sim_port *source = read ? qp->peer_port : qp->adapter->port;
    struct ferry_sim_port *sink = read ? qp->adapter->port : qp->peer_port;
    const uint64_t latency_ns = qp->adapter->port->latency_ns;
    const uint32_t length = copy->length + PACKET_OVERHEAD;
    uint64_t start_ns = copy->posted_ns;

    if (read) {
        start_ns += latency_ns;
        if (qp->reads_left_in_turn-- == 0) {
            qp->reads_left_in_turn = qp->path.reads - 1;
            qp->turn_ns = ferry_max64(start_ns, qp->turn_ns + 2 * latency_ns);
        }
        start_ns = ferry_max64(start_ns, qp->turn_ns);
    } else if (copy->immediate && length <= qp->path.mtu) {
        /* An adapter interleaves packets, so a lone one does not wait for all the bulk data. */
        ferry_sim_wire_book(&source->out, start_ns, length);
        return start_ns + latency_ns;
    }
    return ferry_max64(ferry_sim_wire_book(&source->out, start_ns, length),
                       ferry_sim_wire_book(&sink->in, start_ns, length)) +
           latency_ns;
}

/* False if it is refused. */
static __attribute__((noinline)) bool decide(struct sim_qp *qp, struct sim_work *work,
                                             uint32_t *late)
{
    struct ferry_sim_process *process = qp->adapter->process;
    const struct ferry_sim_subject subject = {FERRY_SIM_DO_WORK, process, &work->copy,
                                              qp->base.number};
    const struct ferry_sim_fate *fate =
        ferry_sim_gate_pass(&qp->gate, &qp->entity, &subject, process);

    if (!fate)
        return false;
    *late = fate->late;
    work->tried = false;
    work->pieces = ferry_sim_cut(fate, work->copy.length);
    work->late_report = fate->late_report;
    work->overtaken = sim_work_is_read(work) ? fate->overtaken : 0;
    work->garbled = fate->garbled;
    work->odd = work->pieces.early_length | work->late_report | work->overtaken | work->garbled;
    return true;
}

static inline void enqueue(struct sim_qp *qp, struct sim_work *work)
{
    work->next = NULL;
    if (qp->oldest)
        qp->newest->next = work;
    else
        qp->oldest = work;
    qp->newest = work;
    if (!qp->to_run) {
        qp->to_run = work;
        if (!qp->to_report)
            qp->to_report = work;
    }
}

static inline void copy_inline(struct ferry_sim_machine *machine, struct ferry_sim_copy *copy)
{
    const uint8_t *bytes = copy->local.bytes;
    struct ferry_sim_area *area = ferry_sim_area_of(copy->local.process, bytes);

    if (area)
        machine->watcher.touch(area, bytes, copy->length, copy->kind, false);
    copy->local.bytes =
        ferry_sim_stock_take(machine, &machine->inline_copies, FERRY_SIM_INLINE_MAX);
    memcpy(copy->local.bytes, bytes, copy->length);
}

/* False if it is refused. */
static inline bool accept_request(struct sim_qp *qp, const struct ferry_wr *wr)
{
    struct ferry_sim_machine *machine = qp->machine;
    struct sim_work *work = ferry_sim_stock_take(machine, &machine->work_requests, sizeof(*work));
    struct ferry_sim_copy *copy = &work->copy;
    const bool read = wr->opcode == FERRY_WR_READ;
    struct sim_memory *memory =
        wr->length && !(wr->flags & FERRY_WR_INLINE) ? (struct sim_memory *)wr->memory : NULL;
    uint32_t late;

    copy->local.process = qp->adapter->process;
    copy->local.area = memory ? memory->area : NULL;
    copy->local.bytes = wr->buffer;
    copy->posted_ns = ferry_sim_now(machine);
    copy->length = wr->length;
    copy->kind = read ? FERRY_SIM_COPY_READ : FERRY_SIM_COPY_WRITE;
    copy->immediate = wr->opcode == FERRY_WR_WRITE_IMMEDIATE;
    work->memory = memory;
    work->id = wr->id;
    work->remote_address = wr->remote_address;
    work->remote_key = wr->remote_key;
    work->immediate = wr->immediate;
    work->signalled = wr->flags & FERRY_WR_SIGNALLED;
    work->inline_copy = false;
    work->over = false;
    work->odd = false;
    if (!ferry_sim_only_late(&qp->entity, &late)) {
        uint32_t decided;

        if (!decide(qp, work, &decided)) {
            ferry_sim_stock_give(&machine->work_requests, work);
            return false;
        }
        late = decided;
    }
    work->due_ns = book(qp, copy) + late;
    enqueue(qp, work);

    if (memory) {
        memory->users++;
        if (copy->local.area)
            machine->watcher.begin(copy->local.area, wr->buffer, wr->length, copy->kind, read);
    } else if (copy->length) {
        work->inline_copy = true;
        copy_inline(machine, copy);
    }
    if (read && ++qp->reads_pending > qp->adapter->read_limit)
        sim_qp_tell(qp, FERRY_SIM_TOO_MANY_READS, qp->peer);
    return true;
}

int ferry_sim_post(struct ferry_fabric *fabric, struct ferry_qp *handle, const struct ferry_wr *wrs,
                   uint32_t count)
{
    struct ferry_sim_adapter *adapter = sim_adapter(fabric);
    struct sim_qp *qp = FERRY_CONTAINER(handle, struct sim_qp, base);
    const bool was_idle = !qp->to_run;
    uint32_t taken = 0;
    int error = 0;

    if (qp->state != SIM_QP_READY || qp->adapter != adapter || qp->failing || !qp->announced ||
        count > qp->depth - qp->taken || !qp->peer || !qp->peer->connected)
        error = check_queue_pair(adapter, qp, count);
    if (!error)
        error = sim_adapter_promise(adapter, count);
    if (error)
        return error;

    while (taken < count && is_sound(qp, &wrs[taken]) && accept_request(qp, &wrs[taken]))
        taken++;
    qp->taken += taken;
    if (qp->state != SIM_QP_READY)
        ferry_sim_work_flush(qp, true);
    else if (was_idle && taken)
        ferry_sim_timer_hasten(&qp->machine->scheduler, &qp->work_timer,
                               sim_work_starts_at_once(qp->to_run) ? 0 : qp->to_run->due_ns);
    if (taken == count)
        return (int)taken;
    adapter->promised -= count - taken;
    error = is_sound(qp, &wrs[taken]) ? -EAGAIN : refuse_unsound(qp, &wrs[taken]);
    return taken ? (int)taken : error;
}
