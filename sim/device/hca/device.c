#include "os/clock.h"
#include "sim/device/hca/objects.h"

struct ferry_hca *ferry_hca_create(const struct ferry_hca_setup *setup)
{
    struct ferry_sim_machine *machine = setup->machine;
    struct ferry_hca *hca = ferry_sim_allocate(machine, sizeof(*hca));
    struct ferry_hca *before = machine->adapters[setup->address];

    hca->machine = machine;
    hca->port = setup->port;
    hca->profile = setup->profile;
    hca->address = setup->address;
    hca->site = setup->site;
    hca->lookup_timeout_ns = setup->lookup_timeout_ns ? setup->lookup_timeout_ns : FERRY_SECOND;
    hca->header_size = FERRY_HCA_GRH_SIZE;
    ferry_list_init(&hca->contexts);
    ferry_list_init(&hca->replays);
    if (before)
        ferry_list_splice(&hca->replays, &before->replays);
    machine->adapters[setup->address] = hca;
    return hca;
}

void ferry_hca_set_site(struct ferry_hca *hca, uint32_t site)
{
    hca->site = site;
}

void ferry_hca_context_add(struct ferry_hca *hca, struct ferry_hca_context *context,
                           struct ferry_sim_process *process, const struct hca_listener *listener,
                           uint32_t read_limit)
{
    context->machine = hca->machine;
    context->process = process;
    context->hca = hca;
    context->listener = listener;
    context->read_limit = read_limit ? read_limit : UINT32_MAX;
    ferry_list_append(&hca->contexts, &context->link);
}

static void break_each(struct ferry_hca *hca, bool datagrams)
{
    for (uint32_t slot = 0; slot < hca->qps.count; slot++) {
        struct hca_qp *qp = hca_table_find(&hca->qps, slot);

        if (qp && qp->datagrams == datagrams)
            ferry_hca_qp_break(qp, NULL);
    }
}

void ferry_hca_sever(struct ferry_hca *hca)
{
    hca->severed = true;
    break_each(hca, false);
    break_each(hca, true);
}

void ferry_hca_lose(struct ferry_hca *hca)
{
    if (hca->lost)
        return;
    hca->lost = true;
    FERRY_LIST_EACH(node, &hca->contexts) {
        struct ferry_hca_context *context = FERRY_CONTAINER(node, struct ferry_hca_context, link);

        context->listener->lost(context);
    }
    break_each(hca, false);
    break_each(hca, true);
}

bool ferry_hca_cut(struct ferry_hca *hca, uint32_t qp_number, bool noticed)
{
    static const enum ferry_hca_event_kind fatal = FERRY_HCA_QP_FATAL;

    for (uint32_t slot = 0; slot < hca->qps.count; slot++) {
        struct hca_qp *qp = hca_table_find(&hca->qps, slot);
        struct hca_qp *peer;

        if (!qp || qp->number != qp_number || qp->datagrams ||
            (qp->state != FERRY_HCA_RTR && qp->state != FERRY_HCA_RTS))
            continue;
        peer = ferry_hca_counterpart(qp);
        qp->cut = true;
        if (peer)
            peer->cut = true;
        if (noticed)
            ferry_hca_qp_break(qp, &fatal);
        ferry_hca_qp_unlink(qp);
        return true;
    }
    return false;
}
