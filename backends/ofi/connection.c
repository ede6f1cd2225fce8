/* Queue pairs as connected endpoints. All of a fabric's passive ends share its listener, and a
 * request names the one that it is for. */
#include <stdlib.h>
#include <string.h>

#include "backends/ofi/objects.h"
#include "core/bytes.h"

enum {
    QP_NUMBERS_MAX = 1 << 24,

    AT_NUMBER = 0,
    AT_PASSIVE_SECRET = 4,
    AT_ACTIVE_SECRET = 12,
    REQUEST_SIZE = 20,
    EVENT_DATA_MAX = 256,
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

static int equip(struct ofi_fabric *fabric, struct ofi_qp *qp)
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
                                    &qp->board_mr);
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
    qp = calloc(1, sizeof(*qp));
    if (!qp)
        return -ENOMEM;
    qp->domain = domain;
    qp->secret = ferry_random_next(&fabric->secrets);
    qp->send_depth = send_depth;
    qp->send_mask = ferry_power_of_two(send_depth) - 1;
    qp->failure = FERRY_FABRIC_UNREACHABLE;
    result = equip(fabric, qp);
    if (result < 0) {
        free_qp(qp);
        return result;
    }
    ferry_list_append(&domain->qps, &qp->domain_link);
    domain->qp_count++;
    *created = &qp->base;
    return 0;
}

/* On failure the endpoint may exist, and severing closes it. */
static int open_endpoint(struct ofi_qp *qp, struct fi_info *info)
{
    struct ofi_fabric *fabric = qp->domain->fabric;
    int result;

    if (qp->receives) {
        info->tx_attr->size = qp->send_depth;
        info->rx_attr->size = OFI_ENDPOINT_RECEIVES;
    }
    result = fi_endpoint(qp->domain->domain, info, &qp->endpoint, qp);
    if (result != 0)
        qp->endpoint = NULL;
    if (result == 0)
        result = fi_ep_bind(qp->endpoint, &fabric->eq->fid, 0);
    if (result == 0)
        result = fi_ep_bind(qp->endpoint, &qp->domain->cq->fid, FI_TRANSMIT | FI_RECV);
    if (result == 0)
        result = fi_enable(qp->endpoint);
    for (uint32_t i = 0; qp->receives && i < OFI_ENDPOINT_RECEIVES && result == 0; i++)
        result = ferry_ofi_post_endpoint_receive(qp);
    qp->state = OFI_QP_CONNECTING;
    return result;
}

static int dial(struct ofi_qp *qp)
{
    struct fi_info *info = ferry_ofi_library.dupinfo(qp->domain->fabric->provider.connected);
    uint8_t request[REQUEST_SIZE];
    int result = -ENOMEM;

    if (!info)
        return result;
    free(info->dest_addr);
    info->dest_addrlen = ferry_ofi_socket_size(&qp->peer.listener);
    info->dest_addr = malloc(info->dest_addrlen);
    if (info->dest_addr) {
        memcpy(info->dest_addr, &qp->peer.listener, info->dest_addrlen);
        result = open_endpoint(qp, info);
    }
    ferry_ofi_library.freeinfo(info);
    ferry_store32(request + AT_NUMBER, qp->peer.number);
    ferry_store64(request + AT_PASSIVE_SECRET, qp->peer.secret);
    ferry_store64(request + AT_ACTIVE_SECRET, qp->secret);
    return result ? result : fi_connect(qp->endpoint, &qp->peer.listener, request, sizeof(request));
}

void ferry_ofi_qp_announce(struct ofi_qp *qp)
{
    if (qp->announced)
        return;
    qp->announced = true;
    qp->connected_due = true;
    ofi_qp_notify(qp);
}

int ferry_ofi_qp_connect(struct ferry_fabric *base, struct ferry_qp *qp_base,
                         const struct ferry_qp_path *path)
{
    struct ofi_fabric *fabric = ofi_fabric_of(base);
    struct ofi_qp *qp = ofi_qp_of(qp_base);
    const int result = ferry_ofi_qp_address_read(&fabric->provider.address, &path->peer, &qp->peer);

    if (result < 0)
        return result;
    if (!path->active) {
        qp->state = OFI_QP_LISTENING;
        ferry_ofi_qp_announce(qp);
    } else if (dial(qp) != 0) {
        ferry_ofi_qp_doom(qp, FERRY_FABRIC_UNREACHABLE);
    }
    ofi_domain_mark_busy(qp->domain);
    return 0;
}

static void answer_request(struct ofi_fabric *fabric, struct fi_info *info, const uint8_t *request,
                           size_t length)
{
    struct ofi_qp *qp =
        length >= REQUEST_SIZE ? ofi_qp_find(fabric, ferry_load32(request + AT_NUMBER)) : NULL;
    fid_t handle = info->handle;

    if (!qp || qp->state != OFI_QP_LISTENING ||
        ferry_load64(request + AT_PASSIVE_SECRET) != qp->secret ||
        ferry_load64(request + AT_ACTIVE_SECRET) != qp->peer.secret) {
        fi_reject(fabric->listener, handle, NULL, 0);
    } else if (open_endpoint(qp, info) != 0 || fi_accept(qp->endpoint, NULL, 0) != 0) {
        if (!qp->endpoint)
            fi_reject(fabric->listener, handle, NULL, 0);
        ferry_ofi_qp_doom(qp, FERRY_FABRIC_FAILED);
    }
    ferry_ofi_library.freeinfo(info);
}

/* An event may outlive its endpoint, so its handle is compared and never followed. */
static struct ofi_qp *owner_of(const struct ofi_fabric *fabric, const struct fid *handle)
{
    for (uint32_t number = 0; number < fabric->qp_capacity; number++) {
        struct ofi_qp *qp = fabric->qps[number];

        if (qp && qp->endpoint && &qp->endpoint->fid == handle)
            return qp;
    }
    return NULL;
}

/* Returns whether there was one. */
static bool read_connection_event(struct ofi_fabric *fabric)
{
    union {
        struct fi_eq_cm_entry entry;
        uint8_t room[sizeof(struct fi_eq_cm_entry) + EVENT_DATA_MAX];
    } event;
    struct fi_eq_err_entry failure = {0};
    uint32_t kind = 0;
    const ssize_t size = fi_eq_read(fabric->eq, &kind, &event, sizeof(event), 0);
    struct ofi_qp *qp;

    if (size == -FI_EAVAIL && fi_eq_readerr(fabric->eq, &failure, 0) > 0) {
        kind = FI_SHUTDOWN;
        event.entry.fid = failure.fid;
    } else if (size < (ssize_t)sizeof(event.entry)) {
        return size >= 0;
    }
    if (kind == FI_CONNREQ) {
        answer_request(fabric, event.entry.info, event.entry.data,
                       (size_t)size - sizeof(event.entry));
        return true;
    }
    qp = owner_of(fabric, event.entry.fid);
    if (qp && kind == FI_CONNECTED) {
        qp->state = OFI_QP_CONNECTED;
        ferry_ofi_qp_announce(qp);
        ofi_domain_mark_busy(qp->domain);
    } else if (qp && kind == FI_SHUTDOWN) {
        ferry_ofi_qp_doom(qp, FERRY_FABRIC_UNREACHABLE);
    }
    return true;
}

void ferry_ofi_read_connection_events(struct ofi_fabric *fabric)
{
    struct fid *queue = &fabric->eq->fid;

    while (read_connection_event(fabric))
        continue;
    /* This clears the descriptor. If more has come meanwhile, read that too. */
    while (fi_trywait(fabric->fabric, &queue, 1) == -FI_EAGAIN && read_connection_event(fabric))
        continue;
}

void ferry_ofi_qp_doom(struct ofi_qp *qp, enum ferry_fabric_status failure)
{
    if (qp->state == OFI_QP_SEVERED)
        return;
    /* The cause and the mere loss of the connection come on different queues, in either order. */
    if (qp->failure == FERRY_FABRIC_UNREACHABLE)
        qp->failure = failure;
    ferry_list_append(&qp->domain->fabric->doomed, &qp->doomed_link);
    ferry_wait_set_raise(&qp->domain->fabric->waits);
}

void ferry_ofi_qp_sever(struct ofi_qp *qp)
{
    const enum ofi_qp_state state = qp->state;

    if (state == OFI_QP_SEVERED)
        return;
    qp->state = OFI_QP_SEVERED;
    ferry_list_remove(&qp->doomed_link);
    if (qp->endpoint) {
        OFI_CLOSE(qp->endpoint);
        /* Both queues may still name it, and its memory is about to be reused. */
        ferry_ofi_read_completions(qp->domain, OFI_READ_TO_THE_END);
        ferry_ofi_read_connection_events(qp->domain->fabric);
        ofi_domain_mark_busy(qp->domain);
    }
    /* As on verbs, an idle queue pair learns that its peer has gone when it next posts. A peer that
     * closed in good order then has time to say so. */
    if (!qp->announced || qp->unconfirmed || qp->posted != qp->reported)
        qp->broken_due = true;
    ofi_qp_notify(qp);
}

void ferry_ofi_qp_fail(struct ferry_fabric *base, struct ferry_qp *qp_base)
{
    struct ofi_qp *qp = ofi_qp_of(qp_base);

    ferry_ofi_qp_sever(qp);
    qp->failed = true;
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
