/* Connects queue pairs. All of a fabric's passive ends share its listener, and a request names the
 * one that it is for. */
#include <stdlib.h>
#include <string.h>

#include "backends/ofi/objects.h"
#include "os/descriptors.h"
#include "util/bytes.h"

enum {
    AT_NUMBER = 0,
    AT_PASSIVE_SECRET = 4,
    AT_ACTIVE_SECRET = 12,
    REQUEST_SIZE = 20,
    EVENT_DATA_MAX = 256,

    STRANGERS_PER_READ = 64,
};

int ferry_ofi_post_endpoint_receive(struct ofi_qp *qp)
{
    struct ofi_work *work = &qp->receives[qp->receives_posted++ % OFI_ENDPOINT_RECEIVES];
    struct iovec nothing = {NULL, 0};
    void *descriptor = NULL;
    const struct fi_msg message = {
        .msg_iov = &nothing, .desc = &descriptor, .context = &work->context};

    work->qp = qp;
    work->kind = OFI_WORK_RECEIVE;
    return ofi_error(fi_recvmsg(qp->endpoint, &message, FI_COMPLETION));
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

/* `peer` is NULL at the active end. */
static int adopt_socket(struct ofi_qp *qp, const union ofi_socket *peer)
{
    const struct ofi_fabric *fabric = qp->domain->fabric;
    union ofi_socket local;
    const struct ofi_socket_query query = {peer ? OFI_SOCKET_ACCEPTED : OFI_SOCKET_DIALLED, &local,
                                           peer};
    size_t size = sizeof(local);
    int result;

    if (!fabric->provider.has_sockets)
        return 0;
    result = fi_getname(&qp->endpoint->fid, &local, &size);
    /* The search for a socket that has been reset would go through every number. */
    if (result == 0 && peer)
        result = fi_getpeer(qp->endpoint, &(union ofi_socket){0}, &size);
    if (result == 0)
        result = ferry_ofi_find_socket(ofi_next_descriptor(fabric), &query);
    if (result < 0)
        return result;
    qp->socket = result;
    return ferry_ofi_stream_prepare(qp->socket);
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
    if (result == 0)
        result = fi_connect(qp->endpoint, &qp->peer.listener, request, sizeof(request));
    return result ? result : adopt_socket(qp, NULL);
}

int ferry_ofi_qp_connect(struct ferry_fabric *base, struct ferry_qp *qp_base,
                         const struct ferry_qp_path *path)
{
    struct ofi_fabric *fabric = ofi_fabric_of(base);
    struct ofi_qp *qp = ofi_qp_of(qp_base);
    const int result = ferry_ofi_qp_address_read(&fabric->provider.address, &path->peer, &qp->peer);

    if (result < 0)
        return result;
    ferry_ofi_delay_end(&fabric->delay);
    if (!path->active) {
        qp->state = OFI_QP_LISTENING;
        ferry_ofi_qp_announce(qp);
    } else {
        ferry_forks_hold();
        if (dial(qp) != 0)
            ferry_ofi_qp_mark_failed(qp, FERRY_FABRIC_UNREACHABLE);
        ferry_forks_release();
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
    } else if (open_endpoint(qp, info) != 0 || fi_accept(qp->endpoint, NULL, 0) != 0 ||
               adopt_socket(qp, info->dest_addr) != 0) {
        if (!qp->endpoint)
            fi_reject(fabric->listener, handle, NULL, 0);
        ferry_ofi_qp_mark_failed(qp, FERRY_FABRIC_FAILED);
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
    const ssize_t size = ferry_ofi_listener_read(fabric, &kind, &event, sizeof(event));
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
    if (qp && kind == FI_CONNECTED && qp->state == OFI_QP_CONNECTING) {
        qp->state = OFI_QP_CONNECTED;
        ferry_ofi_qp_announce(qp);
        ofi_domain_mark_busy(qp->domain);
    } else if (qp && kind == FI_SHUTDOWN) {
        ferry_ofi_qp_mark_failed(qp, FERRY_FABRIC_UNREACHABLE);
    }
    return true;
}

void ferry_ofi_read_connection_events(struct ofi_fabric *fabric)
{
    struct fid *queue = &fabric->eq->fid;
    /* Enough for the request, the start and the end of every queue pair. */
    uint32_t allowed = 3 * fabric->qp_count + STRANGERS_PER_READ;

    while (allowed > 0 && read_connection_event(fabric))
        allowed--;
    /* This clears the descriptor. If more has come meanwhile, read that too. */
    while (allowed > 0 && fi_trywait(fabric->fabric, &queue, 1) == -FI_EAGAIN &&
           read_connection_event(fabric))
        allowed--;
}
