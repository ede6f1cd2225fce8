/* Posts reads and writes, and notes their completions. */
#include <stddef.h>
#include <stdlib.h>

#include "backends/ofi/objects.h"

enum {
    COMPLETION_BATCH = 64,
    IMMEDIATES_HELD_MAX = 1 << 20,
    VERBS_REMOTE_ACCESS_ERROR = 10, /* IBV_WC_REM_ACCESS_ERR, as a provider's own error. */
};

struct pieces {
    struct iovec local[OFI_GUARDED_PIECES];
    void *descriptors[OFI_GUARDED_PIECES];
    struct fi_rma_iov remote[OFI_GUARDED_PIECES];
    size_t count;
};

static void add_piece(struct pieces *pieces, void *bytes, size_t length, void *descriptor,
                      uint64_t address, uint64_t key)
{
    pieces->local[pieces->count] = (struct iovec){bytes, length};
    pieces->descriptors[pieces->count] = descriptor;
    pieces->remote[pieces->count++] = (struct fi_rma_iov){address, length, key};
}

static void add_payload(struct pieces *pieces, const struct ferry_wr *wr)
{
    void *descriptor = wr->flags & FERRY_WR_INLINE
                           ? NULL
                           : FERRY_CONTAINER(wr->memory, const struct ofi_memory, base)->descriptor;

    add_piece(pieces, wr->buffer, wr->length, descriptor, wr->remote_address, wr->remote_key);
}

static void add_mark(struct pieces *pieces, const struct ofi_qp *qp, struct ofi_mark *mark,
                     size_t length)
{
    add_piece(pieces, mark, length, NULL, qp->peer.guard_base + offsetof(struct ofi_board, writing),
              qp->peer.guard_key);
}

static struct fi_msg_rma message_of(struct pieces *pieces, struct ofi_work *work)
{
    const struct fi_msg_rma message = {
        .msg_iov = pieces->local,
        .desc = pieces->descriptors[0] ? pieces->descriptors : NULL,
        .iov_count = pieces->local[0].iov_len ? pieces->count : 0,
        .rma_iov = pieces->remote,
        .rma_iov_count = pieces->count,
        .context = &work->context,
    };

    return message;
}

static ssize_t publish_read_list(struct ofi_qp *qp)
{
    ssize_t result = 0;

    if (qp->read_list.changed)
        result = fi_inject_write(qp->endpoint, qp->read_list.keys, sizeof(qp->read_list.keys), 0,
                                 qp->peer.guard_base + offsetof(struct ofi_board, reading),
                                 qp->peer.guard_key);
    qp->read_list.changed = result != 0;
    return result;
}

static ssize_t start_read(struct ofi_qp *qp, const struct ferry_wr *wr, struct ofi_work *work)
{
    struct pieces pieces;
    struct fi_msg_rma message;
    ssize_t result = 0;

    if (qp->board_mr) {
        const int place = ferry_ofi_read_list_add(&qp->read_list, wr->remote_key);

        if (place < 0)
            return -FI_EAGAIN;
        work->read_place = (uint8_t)place;
        result = publish_read_list(qp);
    }
    pieces.count = 0;
    add_payload(&pieces, wr);
    message = message_of(&pieces, work);
    work->kind = OFI_WORK_READ;
    if (result == 0)
        result = fi_readmsg(qp->endpoint, &message, FI_COMPLETION);
    if (result == 0)
        qp->unconfirmed = false;
    else if (qp->board_mr)
        ferry_ofi_read_list_remove(&qp->read_list, work->read_place);
    return result;
}

/* In software an answer is a message, so only signalled writes ask for one: it vouches for those
 * before. An empty write with nothing to vouch for asks for none, because a peer that is alive but
 * not running could not give it; a dead one has closed its socket. */
static ssize_t start_write(struct ofi_qp *qp, const struct ferry_wr *wr, struct ofi_work *work,
                           uint64_t flags)
{
    static struct ofi_mark blank;
    const bool immediate = wr->opcode == FERRY_WR_WRITE_IMMEDIATE;
    const bool probe = qp->board_mr && wr->length == 0 && !immediate && !qp->unconfirmed;
    const bool answered = !qp->board_mr || (work->signalled && !probe);
    struct pieces pieces;
    struct fi_msg_rma message;
    ssize_t result;

    pieces.count = 0;
    if (wr->length == 0) {
        add_mark(&pieces, qp, &blank, 0);
    } else if (qp->board_mr) {
        work->mark = ferry_ofi_mark(wr->remote_key);
        add_mark(&pieces, qp, &work->mark, OFI_MARK_SIZE);
        add_payload(&pieces, wr);
        add_mark(&pieces, qp, &blank, OFI_MARK_SIZE);
    } else {
        add_payload(&pieces, wr);
    }
    message = message_of(&pieces, work);
    message.data = qp->receives ? wr->immediate : (uint64_t)qp->peer.number << 32 | wr->immediate;
    work->kind = probe ? OFI_WORK_PROBE : OFI_WORK_WRITE;
    flags |= FI_COMPLETION | (immediate ? FI_REMOTE_CQ_DATA : 0) |
             (wr->flags & FERRY_WR_INLINE ? FI_INJECT : 0) |
             (answered ? qp->domain->fabric->provider.delivered : FI_INJECT_COMPLETE);
    result = fi_writemsg(qp->endpoint, &message, flags);
    if (result == 0 && !probe)
        qp->unconfirmed = !answered;
    return result;
}

/* Returns whether the work was taken. Work that cannot be started is taken, and flushed. */
static bool post_one(struct ofi_qp *qp, const struct ferry_wr *wr, bool more)
{
    struct ofi_work *work = &qp->sends[qp->posted & qp->send_mask];
    ssize_t result = 0;

    if (qp->posted - qp->reported == qp->send_depth ||
        (qp->receives && qp->domain->sends == OFI_DOMAIN_SENDS))
        return false;
    work->qp = qp;
    work->id = wr->id;
    work->signalled = wr->flags & FERRY_WR_SIGNALLED;
    work->succeeded = false;
    if (qp->state == OFI_QP_SEVERED)
        ofi_qp_notify(qp);
    else if (!ferry_list_linked(&qp->doomed_link))
        result = wr->opcode == FERRY_WR_READ && wr->length != 0
                     ? start_read(qp, wr, work)
                     : start_write(qp, wr, work, more ? FI_MORE : 0);
    if (result == -FI_EAGAIN)
        return false;
    if (result != 0)
        ferry_ofi_qp_doom(qp, FERRY_FABRIC_FAILED);
    qp->posted++;
    qp->domain->sends++;
    return true;
}

int ferry_ofi_post(struct ferry_fabric *base, struct ferry_qp *qp_base, const struct ferry_wr *wrs,
                   uint32_t count)
{
    struct ofi_qp *qp = ofi_qp_of(qp_base);
    uint32_t taken = 0;

    /* The active end can be ready a moment before the passive end hears of it. */
    if (qp->state < OFI_QP_CONNECTED)
        ferry_ofi_read_connection_events(ofi_fabric_of(base));
    ofi_domain_mark_busy(qp->domain);
    if (qp->state < OFI_QP_CONNECTED)
        return -EAGAIN;
    while (taken < count && post_one(qp, &wrs[taken], taken + 1 < count))
        taken++;
    return taken || count == 0 ? (int)taken : -EAGAIN;
}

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

/* Doubling keeps each immediate at its index modulo the capacity. */
static bool grow_immediates(struct ofi_qp *qp)
{
    const uint32_t capacity = qp->immediate_capacity;
    uint32_t *grown = capacity < IMMEDIATES_HELD_MAX
                          ? realloc(qp->immediates, sizeof(grown[0]) * 2 * capacity)
                          : NULL;

    if (!grown)
        return false;
    for (uint32_t i = 0; i < capacity; i++)
        grown[capacity + i] = grown[i];
    qp->immediates = grown;
    qp->immediate_capacity = 2 * capacity;
    return true;
}

static void note_immediate(struct ofi_domain *domain, const struct fi_cq_data_entry *entry)
{
    const struct ofi_work *work = entry->op_context;
    struct ofi_qp *qp = domain->fabric->provider.needs_receives && work
                            ? work->qp
                            : ofi_qp_find(domain->fabric, entry->data >> 32);

    /* The number is the peer's word, and counts only within the peer's own job. */
    if (!qp || qp->domain != domain || qp->state < OFI_QP_CONNECTING ||
        qp->failure == FERRY_FABRIC_NOT_READY)
        return;
    if (qp->immediates_arrived - qp->immediates_reported == qp->immediate_capacity &&
        !grow_immediates(qp)) {
        qp->broken_due = true;
        ferry_ofi_qp_doom(qp, FERRY_FABRIC_NOT_READY);
        return;
    }
    ferry_ofi_qp_announce(qp);
    qp->immediates[qp->immediates_arrived++ & (qp->immediate_capacity - 1)] = (uint32_t)entry->data;
    ofi_qp_wake(qp);
}

static void note_success(struct ofi_work *work)
{
    struct ofi_qp *qp = work->qp;

    if (work->kind == OFI_WORK_PROBE) {
        /* The socket took it even if the peer is dead: only the event queue knows. */
        ferry_ofi_read_connection_events(qp->domain->fabric);
        if (qp->state == OFI_QP_SEVERED || ferry_list_linked(&qp->doomed_link))
            return;
    }
    if (work->kind == OFI_WORK_READ && qp->board_mr)
        ferry_ofi_read_list_remove(&qp->read_list, work->read_place);
    if (qp->read_list.changed && qp->endpoint)
        publish_read_list(qp);
    work->succeeded = true;
    ofi_qp_notify(qp);
}

/* Returns whether there was one. */
static bool note_failure(struct ofi_domain *domain)
{
    const struct fi_info *info = domain->fabric->provider.connected;
    struct fi_cq_err_entry entry = {0};
    const struct ofi_work *work;
    bool refused;

    if (fi_cq_readerr(domain->cq, &entry, 0) != 1)
        return false;
    work = entry.op_context;
    refused = entry.err == FI_EACCES || (info->ep_attr->protocol == FI_PROTO_RDMA_CM_IB_RC &&
                                         entry.prov_errno == VERBS_REMOTE_ACCESS_ERROR);
    if (work)
        ferry_ofi_qp_doom(work->qp,
                          refused ? FERRY_FABRIC_REMOTE_ACCESS : FERRY_FABRIC_UNREACHABLE);
    return true;
}

void ferry_ofi_read_completions(struct ofi_domain *domain, enum ofi_reading reading)
{
    struct fi_cq_data_entry entries[COMPLETION_BATCH];
    ssize_t count;

    do {
        count = fi_cq_read(domain->cq, entries, COMPLETION_BATCH);
        for (ssize_t i = 0; i < count; i++) {
            if (entries[i].flags & FI_REMOTE_CQ_DATA && entries[i].flags & FI_REMOTE_WRITE)
                note_immediate(domain, &entries[i]);
            else if (entries[i].op_context)
                note_success(entries[i].op_context);
        }
    } while (count == COMPLETION_BATCH || (count > 0 && reading == OFI_READ_TO_THE_END) ||
             (count == -FI_EAVAIL && note_failure(domain)));
}
