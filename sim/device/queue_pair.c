#include <errno.h>
#include <string.h>

#include "core/bytes.h"
#include "sim/device/adapter_internal.h"

/* A queue pair's address is four words: this one, the adapter's address, the slot, the serial. */
enum {
    ADDRESS_MAGIC = 0x71706973,
    ADDRESS_USED = 16,
};

static void report(struct sim_qp *qp, enum ferry_fabric_event_kind kind)
{
    struct sim_completion *completion = sim_completion_new(qp->adapter, kind);

    completion->event.qp_number = qp->base.number;
    completion->qp = qp;
    sim_adapter_report(qp->adapter, completion);
}

void ferry_sim_qp_announce(struct sim_qp *qp)
{
    qp->announced = true;
    report(qp, FERRY_FABRIC_QP_CONNECTED);
}

void ferry_sim_qp_break(struct sim_qp *qp, bool tell)
{
    if (qp->state >= SIM_QP_BROKEN)
        return;
    qp->state = SIM_QP_BROKEN;
    if (tell)
        report(qp, FERRY_FABRIC_QP_BROKEN);
    ferry_sim_work_flush(qp, true);
}

static void state_changes(struct ferry_sim_timer *timer)
{
    struct sim_qp *qp = FERRY_CONTAINER(timer, struct sim_qp, state_timer);

    if (qp->failing) {
        qp->state = SIM_QP_BROKEN;
        ferry_sim_work_flush(qp, !(qp->adapter->quirks & FERRY_SIM_QUIRK_SILENT_DRAIN));
        report(qp, FERRY_FABRIC_QP_DRAINED);
    } else if (qp->state == SIM_QP_READY && !qp->announced) {
        /* A backend on sockets learns here that nobody answers; one on verbs only when it posts. */
        if ((qp->adapter->quirks & FERRY_SIM_QUIRK_BROKEN_REFUSES) &&
            (!qp->peer || qp->peer->state != SIM_QP_READY))
            ferry_sim_qp_break(qp, true);
        else
            ferry_sim_qp_announce(qp);
    }
}

/* The queue pair behind a handle, or NULL after reporting the misuse. */
static struct sim_qp *qp_of(struct ferry_sim_adapter *adapter, struct ferry_qp *handle,
                            const char *call)
{
    struct sim_qp *qp = FERRY_CONTAINER(handle, struct sim_qp, base);

    if (qp->adapter == adapter && qp->state != SIM_QP_GONE)
        return qp;
    ferry_sim_misuse(adapter->process, "stale handle", "called %s on a destroyed queue pair", call);
    return NULL;
}

int ferry_sim_qp_create(struct ferry_fabric *fabric, struct ferry_domain *domain,
                        uint32_t send_depth, struct ferry_qp **created)
{
    struct ferry_sim_adapter *adapter = sim_adapter(fabric);
    struct ferry_sim_machine *machine = adapter->machine;
    struct sim_qp *qp;

    if (ferry_sim_adapter_check_started(adapter, "qp_create") != 0)
        return -EINVAL;
    if (!domain || FERRY_CONTAINER(domain, struct sim_domain, base)->adapter != adapter)
        return ferry_sim_misuse(adapter->process, "stale handle",
                                "created a queue pair in a domain that does not exist");
    if (send_depth - 1 >= fabric->limits.send_depth)
        return ferry_sim_misuse(adapter->process, "device limit exceeded",
                                "asked for a send queue of %u on a device that has %u", send_depth,
                                fabric->limits.send_depth);
    if (adapter->lost)
        return -ENODEV;
    if (ferry_sim_call_fails(adapter->process, FERRY_SIM_DO_QP))
        return -ENOMEM;

    qp = ferry_sim_allocate(machine, sizeof(*qp));
    qp->adapter = adapter;
    qp->machine = machine;
    qp->domain = FERRY_CONTAINER(domain, struct sim_domain, base);
    qp->domain->users++;
    qp->peer_port = adapter->port;
    qp->depth = send_depth;
    qp->slot = ferry_sim_table_add(machine, &adapter->qps, qp);
    qp->serial = ++machine->qp_serial;
    qp->base.number = adapter->quirks & FERRY_SIM_QUIRK_HIGH_NUMBERS
                          ? (0xfffc03 + qp->slot * 0x154) & 0xffffff
                          : 16 + qp->slot;
    ferry_store32(qp->base.address.bytes, ADDRESS_MAGIC);
    ferry_store32(qp->base.address.bytes + 4, adapter->address);
    ferry_store32(qp->base.address.bytes + 8, qp->slot);
    ferry_store32(qp->base.address.bytes + 12, qp->serial);
    qp->work_timer.fire = ferry_sim_work_progress;
    qp->state_timer.fire = state_changes;
    ferry_sim_entity_init(&qp->entity, adapter->process, FERRY_SIM_PART_ADAPTER);
    adapter->process->objects++;
    *created = &qp->base;
    return 0;
}

static int resolve(const struct ferry_sim_machine *machine, const struct ferry_qp_address *address,
                   struct sim_qp **peer)
{
    static const uint8_t padding[FERRY_QP_ADDRESS_SIZE - ADDRESS_USED];
    const uint32_t where = ferry_load32(address->bytes + 4);
    const struct ferry_sim_adapter *adapter;
    struct sim_qp *qp;

    if (ferry_load32(address->bytes) != ADDRESS_MAGIC ||
        memcmp(address->bytes + ADDRESS_USED, padding, sizeof(padding)) != 0)
        return -EINVAL;
    adapter = where < machine->address_count ? machine->adapters[where] : NULL;
    qp = adapter ? sim_table_find(&adapter->qps, ferry_load32(address->bytes + 8)) : NULL;
    *peer = qp && qp->serial == ferry_load32(address->bytes + 12) ? qp : NULL;
    return 0;
}

static int check_path(const struct sim_qp *qp, const struct ferry_qp_path *path)
{
    const struct ferry_fabric_limits *limits = &qp->adapter->base.limits;

    if (qp->connected || qp->failing)
        return ferry_sim_misuse(qp->adapter->process, "bad state change",
                                "connected queue pair %u, which it had already %s", qp->base.number,
                                qp->failing ? "failed" : "connected");
    if (path->mtu < FERRY_DATAGRAM_SIZE_MIN || path->mtu > limits->mtu ||
        (path->mtu & (path->mtu - 1)) || path->reads - 1 >= limits->reads || path->retries > 7 ||
        path->rnr_retries > 7)
        return ferry_sim_misuse(qp->adapter->process, "bad path",
                                "connected a queue pair with MTU %u, %u reads and %u and %u "
                                "retries, on a device with MTU %u and %u reads",
                                path->mtu, path->reads, path->retries, path->rnr_retries,
                                limits->mtu, limits->reads);
    return 0;
}

static void compare_paths(const struct sim_qp *qp)
{
    const struct sim_qp *peer = qp->peer;

    if (peer && peer->peer == qp && peer != qp &&
        (peer->path.mtu != qp->path.mtu || peer->path.reads != qp->path.reads ||
         peer->path.active || !qp->path.active)) {
        const struct ferry_sim_incident_report mismatch = {
            FERRY_SIM_PATH_MISMATCH, qp->adapter->process, peer->adapter->process, qp->base.number,
            NULL};

        ferry_sim_incident(&mismatch);
    }
}

int ferry_sim_qp_connect(struct ferry_fabric *fabric, struct ferry_qp *handle,
                         const struct ferry_qp_path *path)
{
    struct ferry_sim_adapter *adapter = sim_adapter(fabric);
    struct ferry_sim_machine *machine = adapter->machine;
    struct sim_qp *qp = qp_of(adapter, handle, "qp_connect");
    struct sim_qp *peer = NULL;

    if (!qp || check_path(qp, path) != 0 || resolve(machine, &path->peer, &peer) != 0)
        return -EINVAL;
    if (qp->state == SIM_QP_BROKEN)
        return -ENODEV;
    if (ferry_sim_call_fails(adapter->process, FERRY_SIM_DO_CONNECT))
        return -ENOMEM;
    qp->peer = peer;
    qp->peer_port = (peer ? peer->adapter : adapter)->port;
    qp->path = *path;
    qp->retries_left = path->retries;
    qp->rnr_retries_left = path->rnr_retries;
    qp->connected = true;
    qp->state = SIM_QP_READY;
    compare_paths(qp);
    if (path->active)
        ferry_sim_timer_set(&machine->scheduler, &qp->state_timer,
                            ferry_sim_now(machine) + 2 * adapter->port->latency_ns);
    else
        ferry_sim_qp_announce(qp);
    return 0;
}

void ferry_sim_qp_fail(struct ferry_fabric *fabric, struct ferry_qp *handle)
{
    struct ferry_sim_adapter *adapter = sim_adapter(fabric);
    struct ferry_sim_machine *machine = adapter->machine;
    struct sim_qp *qp = qp_of(adapter, handle, "qp_fail");
    const struct ferry_sim_incident_report failing = {FERRY_SIM_QP_FAILING, adapter->process, NULL,
                                                      handle->number, NULL};
    const uint64_t due_ns = ferry_sim_now(machine) + adapter->port->latency_ns;

    if (!qp)
        return;
    if (qp->failing) {
        ferry_sim_misuse(adapter->process, "bad state change", "failed queue pair %u twice",
                         handle->number);
        return;
    }
    /* Until it is drained it carries on as before, which is the worst that a device may do. */
    qp->failing = true;
    ferry_sim_incident(&failing);
    ferry_sim_timer_set(
        &machine->scheduler, &qp->state_timer,
        due_ns + ferry_sim_lateness(&qp->entity, FERRY_SIM_DO_DRAIN, adapter->process, due_ns));
}

void ferry_sim_qp_destroy(struct ferry_fabric *fabric, struct ferry_qp *handle)
{
    struct ferry_sim_adapter *adapter = sim_adapter(fabric);
    struct sim_qp *qp = qp_of(adapter, handle, "qp_destroy");

    if (!qp)
        return;
    if ((qp->connected || qp->failing) && !qp->drained)
        adapter->abandoned = true;
    ferry_sim_work_flush(qp, false);
    sim_work_retire(qp, NULL);
    ferry_sim_timer_cancel(&adapter->machine->scheduler, &qp->state_timer);
    ferry_sim_table_remove(&adapter->qps, qp->slot);
    qp->state = SIM_QP_GONE;
    qp->domain->users--;
    adapter->process->objects--;
}

bool ferry_sim_adapter_cut(struct ferry_sim_adapter *adapter, uint32_t qp_number, bool noticed)
{
    for (uint32_t slot = 0; slot < adapter->qps.count; slot++) {
        struct sim_qp *qp = sim_table_find(&adapter->qps, slot);

        if (!qp || qp->base.number != qp_number || qp->state != SIM_QP_READY)
            continue;
        qp->cut = true;
        if (qp->peer && qp->peer->peer == qp)
            qp->peer->cut = true;
        if (noticed)
            ferry_sim_qp_break(qp, true);
        return true;
    }
    return false;
}
