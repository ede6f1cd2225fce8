/* The rules of posting. All the work of this fabric is plain. */
#include "sim/device/hca/post.h"

#include <errno.h>
#include <string.h>

#include "sim/device/fabric/objects.h"

static __attribute__((noinline)) int check_queue_pair(struct sim_fabric *fabric,
                                                      const struct sim_qp *qp, uint32_t count)
{
    struct ferry_sim_process *process = fabric->context.process;
    const struct sim_qp *peer = qp->peer;

    if (qp->qp.context != &fabric->context || qp->gone)
        return ferry_sim_misuse(process, FERRY_HCA_RULE_STALE_HANDLE,
                                "posted to a destroyed queue pair");
    if (qp->failing || !qp->connected || qp->qp.state == FERRY_HCA_RTR)
        return ferry_sim_misuse(process, FERRY_HCA_RULE_BAD_STATE, "posted to queue pair %u %s",
                                qp->base.number,
                                qp->failing ? "after failing it" : "before it was connected");
    if (count > qp->qp.depth - qp->qp.taken)
        return ferry_sim_misuse(process, FERRY_HCA_RULE_SEND_OVERRUN,
                                "posted %u work requests to queue pair %u, whose send queue of %u "
                                "holds %u that no polled completion has freed",
                                count, qp->base.number, qp->qp.depth, qp->qp.taken);
    if (qp->qp.state == FERRY_HCA_ERROR)
        return (fabric->quirks & FERRY_SIM_QUIRK_BROKEN_REFUSES) ? -ENOTCONN : 0;
    if (peer && peer->qp.state == FERRY_HCA_RESET && !peer->gone && !peer->failing)
        hca_qp_tell(&qp->qp, FERRY_SIM_PEER_NOT_READY, &peer->qp);
    return 0;
}

static inline bool is_sound(const struct ferry_fabric_limits *limits, const struct hca_qp *qp,
                            const struct ferry_wr *wr)
{
    const struct hca_memory *memory;
    const bool read = wr->opcode == FERRY_WR_READ;

    if (wr->id == UINT64_MAX || wr->opcode > FERRY_WR_READ)
        return false;
    if (wr->flags & FERRY_WR_INLINE)
        return !read && wr->length <= limits->inline_size;
    if (!wr->length || !wr->memory)
        return !wr->length;
    memory = sim_memory_at(wr->memory);
    return wr->length <= limits->transfer_size && memory->context && memory->domain == qp->domain &&
           ferry_within((uintptr_t)wr->buffer - memory->address, wr->length, memory->length) &&
           (!read || (memory->access & FERRY_HCA_LOCAL_WRITE));
}

static __attribute__((noinline)) int
refuse_unsound(struct sim_fabric *fabric, const struct hca_qp *qp, const struct ferry_wr *wr)
{
    const struct ferry_fabric_limits *limits = &fabric->base.fabric.limits;
    const bool read = wr->opcode == FERRY_WR_READ;

    if (wr->id == UINT64_MAX || wr->opcode > FERRY_WR_READ || wr->length > limits->transfer_size)
        return ferry_sim_misuse(fabric->context.process, FERRY_HCA_RULE_BAD_REQUEST,
                                "posted a work request with a reserved id, an unknown opcode, or "
                                "more than %u bytes (it has %u)",
                                limits->transfer_size, wr->length);
    if (wr->flags & FERRY_WR_INLINE)
        return ferry_sim_misuse(fabric->context.process, FERRY_HCA_RULE_BAD_INLINE,
                                "posted an inline %s of %u bytes on a device that takes inline "
                                "writes of %u",
                                read ? "read" : "write", wr->length, limits->inline_size);
    return ferry_sim_memory_check(fabric, sim_memory_of(wr->memory), qp->domain, wr->buffer,
                                  wr->length, read ? FERRY_HCA_LOCAL_WRITE : 0);
}

static inline void copy_inline(struct ferry_sim_machine *machine, struct ferry_sim_copy *copy)
{
    const uint8_t *bytes = copy->local.bytes;
    struct ferry_sim_area *area = ferry_sim_area_of(copy->local.process, bytes);

    if (area)
        machine->watcher.touch(area, bytes, copy->length, copy->kind, false);
    copy->local.bytes =
        ferry_sim_stock_take(machine, &machine->inline_copies, FERRY_HCA_INLINE_MAX);
    memcpy(copy->local.bytes, bytes, copy->length);
}

/* False if it is refused. */
static inline bool accept_request(struct sim_fabric *fabric, struct hca_qp *qp,
                                  const struct ferry_wr *wr)
{
    struct ferry_sim_machine *machine = qp->machine;
    struct hca_work *work = ferry_sim_stock_take(machine, &machine->work_requests, sizeof(*work));
    struct ferry_sim_copy *copy = &work->copy;
    struct hca_memory *memory =
        wr->length && !(wr->flags & FERRY_WR_INLINE) ? sim_memory_at(wr->memory) : NULL;
    uint32_t late;

    copy->local.process = fabric->context.process;
    copy->local.area = memory ? memory->area : NULL;
    copy->local.bytes = wr->buffer;
    copy->posted_ns = ferry_sim_now(machine);
    copy->length = wr->length;
    copy->kind = wr->opcode == FERRY_WR_READ ? FERRY_SIM_COPY_READ : FERRY_SIM_COPY_WRITE;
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

        if (!ferry_hca_work_decide(qp, work, &decided)) {
            ferry_sim_stock_give(&machine->work_requests, work);
            return false;
        }
        late = decided;
    }
    hca_work_accept(qp, work, late);
    if (memory) {
        memory->users++;
    } else if (copy->length) {
        work->inline_copy = true;
        copy_inline(machine, copy);
    }
    return true;
}

int ferry_sim_post(struct ferry_fabric *base, struct ferry_qp *handle, const struct ferry_wr *wrs,
                   uint32_t count)
{
    struct sim_fabric *fabric = sim_fabric_of(base);
    struct sim_qp *owner = FERRY_CONTAINER(handle, struct sim_qp, base);
    struct hca_qp *qp = &owner->qp;
    const bool was_idle = !qp->to_run;
    uint32_t taken = 0;
    int error = 0;

    /* One whose peer is known to answer is ready to send. */
    if (!qp->peer || qp->context != &fabric->context || owner->failing ||
        count > qp->depth - qp->taken)
        error = check_queue_pair(fabric, owner, count);
    if (!error)
        error = sim_promise(fabric, count);
    if (error)
        return error;

    while (taken < count && is_sound(&base->limits, qp, &wrs[taken]) &&
           accept_request(fabric, qp, &wrs[taken]))
        taken++;
    qp->taken += taken;
    if (qp->state != FERRY_HCA_RTS)
        ferry_hca_qp_flush(qp);
    else if (was_idle && taken)
        hca_qp_kick(qp);
    if (taken == count)
        return (int)taken;
    fabric->promised -= count - taken;
    error = is_sound(&base->limits, qp, &wrs[taken]) ? -EAGAIN
                                                     : refuse_unsound(fabric, qp, &wrs[taken]);
    return taken ? (int)taken : error;
}

int ferry_sim_post_receives(struct ferry_fabric *base, uint32_t count)
{
    struct sim_fabric *fabric = sim_fabric_of(base);
    struct ferry_sim_process *process = fabric->context.process;
    const struct ferry_sim_machine *machine = fabric->context.machine;
    struct ferry_sim_gate *gate = &fabric->receive_gate;
    const struct ferry_sim_subject subject = {FERRY_SIM_DO_RECEIVE, process, NULL, 0};

    if (ferry_sim_fabric_check_started(fabric, "post_receives") != 0)
        return -EINVAL;
    if (count > fabric->queues.receives - fabric->shared.taken)
        return ferry_sim_misuse(process, FERRY_HCA_RULE_RECEIVE_OVERRUN,
                                "posted %u receives beside %u in a shared queue of %u", count,
                                fabric->shared.taken, fabric->queues.receives);
    if (fabric->base.hca->lost)
        return -ENODEV;
    if ((gate->held || machine->odds.refusal || machine->watcher.decide) &&
        !ferry_sim_gate_pass(gate, &process->calls, &subject, process)) {
        count /= 2;
        if (!count)
            return -EAGAIN;
    }
    if (sim_promise(fabric, count) != 0)
        return -EINVAL;
    fabric->shared.posted += count;
    fabric->shared.taken += count;
    return (int)count;
}
