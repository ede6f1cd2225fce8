/* Makes queue pairs, severs them and destroys them. */
#include <stdlib.h>

#include "backends/ofi/objects.h"
#include "os/descriptor_limit.h"
#include "util/bytes.h"

enum {
    QP_NUMBERS_MAX = 1 << 24,
    ABORT_TRIES = 64, /* Each looks at up to 1,024 sockets. */
    GRACE_LOOKS = 2,
};

/* The table stays half empty, so that the search is short. Number 0 is not used. */
static int assign_number(struct ofi_fabric *fabric, struct ofi_qp *qp)
{
    if (2 * fabric->qp_count >= fabric->qp_capacity) {
        const uint32_t capacity = ferry_max32(2 * fabric->qp_capacity, 64);
        struct ofi_qp **qps =
            capacity <= QP_NUMBERS_MAX ? calloc(capacity, sizeof(struct ofi_qp *)) : NULL;

        if (!qps)
            return -ENOMEM;
        for (uint32_t number = 0; number < fabric->qp_capacity; number++)
            qps[number] = fabric->qps[number];
        free(fabric->qps);
        fabric->qps = qps;
        fabric->qp_capacity = capacity;
    }
    do
        fabric->next_number = (fabric->next_number + 1) % fabric->qp_capacity;
    while (fabric->next_number == 0 || fabric->qps[fabric->next_number]);
    qp->base.number = fabric->next_number;
    fabric->qps[qp->base.number] = qp;
    fabric->qp_count++;
    return 0;
}

static void free_qp(struct ofi_qp *qp)
{
    OFI_CLOSE(qp->board_mr);
    free(qp->immediates);
    free(qp->receives);
    free(qp->sends);
    free(qp);
}

static int allocate_resources(struct ofi_fabric *fabric, struct ofi_qp *qp)
{
    struct ofi_qp_name name = {.listener = fabric->listener_address, .secret = qp->secret};
    int result;

    qp->sends = calloc(qp->send_mask + 1, sizeof(qp->sends[0]));
    if (fabric->provider.needs_receives)
        qp->receives = calloc(OFI_ENDPOINT_RECEIVES, sizeof(qp->receives[0]));
    qp->immediate_capacity = OFI_ENDPOINT_RECEIVES;
    qp->immediates = calloc(qp->immediate_capacity, sizeof(qp->immediates[0]));
    if (!qp->sends || !qp->immediates || (fabric->provider.needs_receives && !qp->receives))
        return -ENOMEM;
    if (fabric->provider.needs_guard) {
        result = ferry_ofi_register(qp->domain, &qp->board, sizeof(qp->board), FI_REMOTE_WRITE,
                                    false, &qp->board_mr);
        if (result < 0)
            return result;
        name.guard_key = fi_mr_key(qp->board_mr);
        name.guard_base = ferry_ofi_remote_base(fabric, &qp->board);
    }
    result = assign_number(fabric, qp);
    name.number = qp->base.number;
    ferry_ofi_qp_address_write(&name, &qp->base.address);
    return result;
}

int ferry_ofi_qp_create(struct ferry_fabric *base, struct ferry_domain *domain_base,
                        uint32_t send_depth, struct ferry_qp **created)
{
    struct ofi_fabric *fabric = ofi_fabric_of(base);
    struct ofi_domain *domain = ofi_domain_of(domain_base);
    struct ofi_qp *qp;
    int result;

    if (send_depth == 0 || send_depth > base->limits.send_depth)
        return -EINVAL;
    if (fabric->provider.needs_receives && domain->qp_count == OFI_DOMAIN_QPS)
        return -ENOSPC;
    if (fabric->provider.has_sockets && ofi_next_descriptor(fabric) < 0) {
        ferry_descriptors_warn("a link was not made");
        return -EMFILE;
    }
    qp = calloc(1, sizeof(*qp));
    if (!qp)
        return -ENOMEM;
    qp->domain = domain;
    qp->socket = -1;
    qp->secret = ferry_random_next(&fabric->secrets);
    qp->send_depth = send_depth;
    qp->send_mask = ferry_power_of_two(send_depth) - 1;
    qp->failure = FERRY_FABRIC_UNREACHABLE;
    result = allocate_resources(fabric, qp);
    if (result < 0) {
        free_qp(qp);
        return result;
    }
    ferry_list_append(&domain->qps, &qp->domain_link);
    domain->qp_count++;
    *created = &qp->base;
    return 0;
}

/* If an endpoint is closed while the answer to a read has come in part, the tcp provider of
 * libfabric 1.17 frees that transfer twice, and other endpoints later share it. It is right when a
 * receive fails, so one is made to. */
static void close_endpoint(struct ofi_qp *qp)
{
    ferry_ofi_stream_abort(qp->socket);
    for (int tries = 0; qp->socket >= 0 && qp->started > 0 && tries < ABORT_TRIES; tries++)
        ferry_ofi_read_completions(qp->domain, OFI_READ_TO_THE_END);
    qp->socket = -1;
    OFI_CLOSE(qp->endpoint);
}

void ferry_ofi_qp_sever(struct ofi_qp *qp)
{
    const enum ofi_qp_state state = qp->state;

    ferry_ofi_delay_end(&qp->domain->fabric->delay);
    if (state == OFI_QP_SEVERED)
        return;
    qp->state = OFI_QP_SEVERED;
    ferry_list_remove(&qp->failed_node);
    if (qp->endpoint) {
        close_endpoint(qp);
        /* Both queues may still name it, and its memory is about to be reused. */
        while (ferry_ofi_read_completions(qp->domain, OFI_READ_TO_THE_END) &&
               (qp->started > 0 || qp->receives))
            continue;
        ferry_ofi_read_connection_events(qp->domain->fabric);
        ofi_domain_mark_busy(qp->domain);
    }
    if (qp->broken_due || !qp->announced || qp->unconfirmed || qp->posted != qp->reported) {
        ferry_ofi_qp_report_broken(qp);
    } else {
        /* An idle queue pair is told when it next posts, or a second or two later. A peer that
         * closed in good order then has time to say so. */
        qp->looks_until_broken = GRACE_LOOKS;
        ferry_ofi_liveness_schedule(qp->domain->fabric);
    }
}

void ferry_ofi_qp_fail(struct ferry_fabric *base, struct ferry_qp *qp_base)
{
    struct ofi_qp *qp = ofi_qp_of(qp_base);

    ferry_ofi_qp_sever(qp);
    qp->failed = true;
    qp->looks_until_broken = 0;
    qp->drained_due = true;
    ofi_qp_notify(qp);
    ferry_wait_set_raise(&ofi_fabric_of(base)->waits);
}

void ferry_ofi_qp_destroy(struct ferry_fabric *base, struct ferry_qp *qp_base)
{
    struct ofi_fabric *fabric = ofi_fabric_of(base);
    struct ofi_qp *qp = ofi_qp_of(qp_base);

    ferry_ofi_qp_sever(qp);
    ferry_list_remove(&qp->report_link);
    ferry_list_remove(&qp->domain_link);
    qp->domain->sends -= qp->posted - qp->reported;
    qp->domain->qp_count--;
    fabric->qps[qp->base.number] = NULL;
    fabric->qp_count--;
    free_qp(qp);
}
