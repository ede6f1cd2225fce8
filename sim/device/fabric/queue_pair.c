#include <errno.h>
#include <string.h>

#include "sim/device/fabric/objects.h"
#include "util/bytes.h"

/* A queue pair's address is four words: this one, the adapter's address, the slot, the serial. */
enum {
    ADDRESS_MAGIC = 0x71706973,
    ADDRESS_USED = 16,
    /* The datagram queue pair comes before those that the user counts. */
    FIRST_NUMBER = HCA_FIRST_NUMBER + 1,
};

static void announce(struct hca_qp *qp)
{
    qp->state = FERRY_HCA_RTS;
    sim_notice(qp, FERRY_FABRIC_QP_CONNECTED);
}

void ferry_sim_qp_event(struct hca_qp *qp, enum ferry_hca_event_kind kind)
{
    if (kind == FERRY_HCA_ESTABLISHED)
        announce(qp);
    else if (kind != FERRY_HCA_LAST_RECEIVE)
        sim_notice(qp, FERRY_FABRIC_QP_BROKEN);
}

static bool is_ready(const struct sim_qp *qp)
{
    return qp && (qp->qp.state == FERRY_HCA_RTR || qp->qp.state == FERRY_HCA_RTS);
}

static void state_changes(struct ferry_sim_timer *timer)
{
    static const enum ferry_hca_event_kind fatal = FERRY_HCA_QP_FATAL;
    struct sim_qp *qp = FERRY_CONTAINER(timer, struct sim_qp, state_timer);
    const uint32_t quirks = sim_fabric_at(qp->qp.context)->quirks;

    if (qp->failing) {
        if (quirks & FERRY_SIM_QUIRK_SILENT_DRAIN)
            ferry_hca_work_flush(&qp->qp, false);
        ferry_hca_qp_break(&qp->qp, NULL);
        sim_notice(&qp->qp, FERRY_FABRIC_QP_DRAINED);
    } else if (qp->qp.state == FERRY_HCA_RTR) {
        /* A backend on sockets learns here that nobody answers; one on verbs only when it posts. */
        if ((quirks & FERRY_SIM_QUIRK_BROKEN_REFUSES) && !is_ready(qp->peer))
            ferry_hca_qp_break(&qp->qp, &fatal);
        else
            announce(&qp->qp);
    }
}

/* The queue pair behind a handle, or NULL after reporting the misuse. */
static struct sim_qp *qp_of(struct sim_fabric *fabric, struct ferry_qp *handle, const char *call)
{
    struct sim_qp *qp = FERRY_CONTAINER(handle, struct sim_qp, base);

    if (qp->qp.context == &fabric->context && !qp->gone)
        return qp;
    ferry_sim_misuse(fabric->context.process, FERRY_HCA_RULE_STALE_HANDLE,
                     "called %s on a destroyed queue pair", call);
    return NULL;
}

int ferry_sim_qp_create(struct ferry_fabric *base, struct ferry_domain *handle, uint32_t send_depth,
                        struct ferry_qp **created)
{
    struct sim_fabric *fabric = sim_fabric_of(base);
    struct ferry_sim_process *process = fabric->context.process;
    struct sim_domain *domain = handle ? FERRY_CONTAINER(handle, struct sim_domain, base) : NULL;
    struct sim_qp *qp;
    uint32_t slot;

    if (ferry_sim_fabric_check_started(fabric, "qp_create") != 0)
        return -EINVAL;
    if (!domain || domain->fabric != fabric)
        return ferry_sim_misuse(process, FERRY_HCA_RULE_STALE_HANDLE,
                                "created a queue pair in a domain that does not exist");
    if (send_depth - 1 >= base->limits.send_depth)
        return ferry_sim_misuse(process, "device limit exceeded",
                                "asked for a send queue of %u on a device that has %u", send_depth,
                                base->limits.send_depth);
    if (fabric->base.hca->lost)
        return -ENODEV;
    if ((fabric->base.hca->qps.live + HCA_FIRST_NUMBER) >> HCA_NUMBER_SLOT_BITS ||
        ferry_sim_call_fails(process, FERRY_SIM_DO_QP))
        return -ENOMEM;

    qp = ferry_sim_allocate(process->machine, sizeof(*qp));
    qp->qp.domain = &domain->domain;
    qp->qp.send_cq = &fabric->cq;
    qp->qp.receive_cq = &fabric->cq;
    qp->qp.receives = &fabric->shared;
    qp->qp.depth = send_depth;
    qp->qp.plain = true;
    ferry_hca_qp_add(&fabric->context, &qp->qp);
    slot = qp->qp.wire_number - FIRST_NUMBER;
    qp->serial = ++process->machine->qp_serial;
    qp->qp.number = fabric->quirks & FERRY_SIM_QUIRK_HIGH_NUMBERS
                        ? (0xfffc03 + slot * 0x154) & 0xffffff
                        : HCA_FIRST_NUMBER + slot;
    qp->base.number = qp->qp.number;
    ferry_store32(qp->base.address.bytes, ADDRESS_MAGIC);
    ferry_store32(qp->base.address.bytes + 4, fabric->base.hca->address);
    ferry_store32(qp->base.address.bytes + 8, slot);
    ferry_store32(qp->base.address.bytes + 12, qp->serial);
    qp->state_timer.fire = state_changes;
    process->objects++;
    *created = &qp->base;
    return 0;
}

static bool is_address(const struct ferry_qp_address *address)
{
    static const uint8_t padding[FERRY_QP_ADDRESS_SIZE - ADDRESS_USED];

    return ferry_load32(address->bytes) == ADDRESS_MAGIC &&
           memcmp(address->bytes + ADDRESS_USED, padding, sizeof(padding)) == 0;
}

static uint32_t first_packet(uint32_t sender_serial, uint32_t receiver_serial)
{
    return sender_serial * UINT32_C(0x9e3779b1) + receiver_serial;
}

static void aim(struct sim_qp *qp, const struct ferry_qp_address *address)
{
    const uint32_t serial = ferry_load32(address->bytes + 12);
    struct hca_qp *own = &qp->qp;
    struct hca_qp *peer;

    own->route.address = ferry_load32(address->bytes + 4);
    own->remote_number = ferry_load32(address->bytes + 8) + FIRST_NUMBER;
    own->send_psn = first_packet(qp->serial, serial);
    own->receive_psn = first_packet(serial, qp->serial);
    peer = ferry_hca_qp_at(own->machine, own->route.address, own->remote_number);
    if (peer && peer->plain && sim_qp_at(peer)->serial == serial) {
        qp->peer = sim_qp_at(peer);
        own->peer_port = peer->port;
    }
}

static int check_path(const struct sim_fabric *fabric, const struct sim_qp *qp,
                      const struct ferry_qp_path *path)
{
    const struct ferry_fabric_limits *limits = &fabric->base.fabric.limits;

    if (qp->connected || qp->failing)
        return ferry_sim_misuse(fabric->context.process, FERRY_HCA_RULE_BAD_STATE_CHANGE,
                                "connected queue pair %u, which it had already %s", qp->base.number,
                                qp->failing ? "failed" : "connected");
    if (path->mtu < FERRY_DATAGRAM_SIZE_MIN || path->mtu > limits->mtu ||
        (path->mtu & (path->mtu - 1)) || path->reads - 1 >= limits->reads || path->retries > 7 ||
        path->rnr_retries > 7)
        return ferry_sim_misuse(fabric->context.process, FERRY_HCA_RULE_BAD_PATH,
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
        (peer->qp.mtu != qp->qp.mtu || peer->qp.reads != qp->qp.reads || peer->active ||
         !qp->active))
        hca_qp_tell(&qp->qp, FERRY_SIM_PATH_MISMATCH, &peer->qp);
}

int ferry_sim_qp_connect(struct ferry_fabric *base, struct ferry_qp *handle,
                         const struct ferry_qp_path *path)
{
    struct sim_fabric *fabric = sim_fabric_of(base);
    struct ferry_sim_machine *machine = fabric->context.machine;
    struct sim_qp *qp = qp_of(fabric, handle, "qp_connect");
    struct hca_qp *own;

    if (!qp || check_path(fabric, qp, path) != 0 || !is_address(&path->peer))
        return -EINVAL;
    own = &qp->qp;
    if (own->state == FERRY_HCA_ERROR)
        return -ENODEV;
    if (ferry_sim_call_fails(fabric->context.process, FERRY_SIM_DO_CONNECT))
        return -ENOMEM;
    aim(qp, &path->peer);
    own->mtu = (uint16_t)path->mtu;
    own->reads = (uint8_t)ferry_min32(path->reads, UINT8_MAX);
    own->retries = own->retries_left = (uint8_t)path->retries;
    own->rnr_retries = own->rnr_retries_left = (uint8_t)path->rnr_retries;
    own->timeout_ns = path->timeout_ns;
    own->rnr_delay_ns = (uint32_t)ferry_min64(path->rnr_delay_ns, UINT32_MAX);
    own->state = FERRY_HCA_RTR;
    qp->active = path->active;
    qp->connected = true;
    compare_paths(qp);
    if (path->active)
        ferry_sim_timer_set(&machine->scheduler, &qp->state_timer,
                            ferry_sim_now(machine) + 2 * own->port->latency_ns);
    else
        announce(own);
    return 0;
}

void ferry_sim_qp_fail(struct ferry_fabric *base, struct ferry_qp *handle)
{
    struct sim_fabric *fabric = sim_fabric_of(base);
    struct ferry_sim_process *process = fabric->context.process;
    struct sim_qp *qp = qp_of(fabric, handle, "qp_fail");
    const uint64_t due_ns = ferry_sim_now(process->machine) + fabric->base.hca->port->latency_ns;

    if (!qp)
        return;
    if (qp->failing) {
        ferry_sim_misuse(process, FERRY_HCA_RULE_BAD_STATE_CHANGE, "failed queue pair %u twice",
                         handle->number);
        return;
    }
    /* Until it is drained it carries on as before, which is the worst that a device may do. */
    qp->failing = true;
    hca_qp_tell(&qp->qp, FERRY_SIM_QP_FAILING, NULL);
    ferry_sim_timer_set(
        &process->machine->scheduler, &qp->state_timer,
        due_ns + ferry_sim_lateness(&qp->qp.entity, FERRY_SIM_DO_DRAIN, process, due_ns));
}

void ferry_sim_qp_destroy(struct ferry_fabric *base, struct ferry_qp *handle)
{
    struct sim_fabric *fabric = sim_fabric_of(base);
    struct sim_qp *qp = qp_of(fabric, handle, "qp_destroy");

    if (!qp)
        return;
    if ((qp->connected || qp->failing) && !qp->drained)
        fabric->abandoned = true;
    fabric->promised -= qp->qp.taken;
    ferry_hca_qp_remove(&qp->qp);
    ferry_sim_timer_cancel(&fabric->context.machine->scheduler, &qp->state_timer);
    qp->gone = true;
    fabric->context.process->objects--;
}
