/* Posts reads and writes, and notes their completions. */
#include <stddef.h>
#include <stdlib.h>

#include "backends/ofi/objects.h"
#include "os/clock.h"
#include "util/bytes.h"

enum {
    COMPLETION_BATCH = 64,
    QUICK_BATCHES = 16,
    BATCHES_MAX = 4096, /* A failure is a batch by itself, and so is each entry of an overflow. */
    IMMEDIATES_HELD_MAX = 1 << 20,
    VERBS_REMOTE_ACCESS_ERROR = 10, /* IBV_WC_REM_ACCESS_ERR, as a provider's own error. */
};

/* Where the provider needs no receives, remote data has the queue pair's number above the
 * immediate, and these above that. Answers in a conversation are mostly alike, so a repeat takes
 * only a bit. */
#define DATA_NUMBER_MASK 0xffffff
#define DATA_IS_ANSWER (UINT64_C(1) << 62)
#define DATA_REPEATS_ANSWER (UINT64_C(1) << 63) /* The last one, before its own immediate. */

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

static uint64_t mark_address(const struct ofi_qp *qp)
{
    return qp->peer.guard_base + offsetof(struct ofi_board, writing);
}

static void add_nothing(struct pieces *pieces, const struct ofi_qp *qp)
{
    add_piece(pieces, NULL, 0, NULL, mark_address(qp), qp->peer.guard_key);
}

static bool is_guarded(const struct ofi_qp *qp, const struct ferry_wr *wr)
{
    return qp->board_mr && wr->length != 0 && ofi_key_is_guarded(wr->remote_key);
}

static bool is_marked_write(const struct ofi_qp *qp, const struct ferry_wr *wr)
{
    return wr->opcode != FERRY_WR_READ && is_guarded(qp, wr);
}

static ssize_t publish_mark(struct ofi_qp *qp, uint64_t key)
{
    const struct ofi_mark mark = ferry_ofi_mark(key);

    if (qp->next_is_marked && qp->marked_key == key)
        return 0;
    return fi_inject_write(qp->endpoint, &mark, sizeof(mark), 0, mark_address(qp),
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

    work->read_place = -1;
    if (is_guarded(qp, wr)) {
        const int place = ferry_ofi_read_list_add(&qp->read_list, wr->remote_key);

        if (place < 0)
            return -FI_EAGAIN;
        work->read_place = (int8_t)place;
        result = publish_read_list(qp);
    }
    pieces.count = 0;
    add_payload(&pieces, wr);
    message = message_of(&pieces, work);
    work->kind = OFI_WORK_READ;
    if (result == 0)
        result = fi_readmsg(qp->endpoint, &message, FI_COMPLETION);
    qp->started += result == 0;
    if (result == 0)
        qp->unconfirmed = false;
    else if (work->read_place >= 0)
        ferry_ofi_read_list_remove(&qp->read_list, (uint32_t)work->read_place);
    return result;
}

static uint64_t remote_data(const struct ofi_qp *qp, uint32_t immediate)
{
    return qp->receives ? immediate : (uint64_t)qp->peer.number << 32 | immediate;
}

static bool send_answer(struct ofi_qp *qp, uint32_t immediate)
{
    qp->has_answered =
        fi_inject_writedata(qp->endpoint, NULL, 0, remote_data(qp, immediate) | DATA_IS_ANSWER, 0,
                            mark_address(qp), qp->peer.guard_key) == 0;
    qp->last_answer = immediate;
    return qp->has_answered;
}

static void fail_answer(struct ofi_qp *qp)
{
    ferry_ofi_qp_mark_failed(qp, FERRY_FABRIC_FAILED);
}

const struct ofi_delay_ops ferry_ofi_answer_ops = {send_answer, fail_answer};

/* In software an answer is a message, so only a signalled write asks for one, and only if it or an
 * earlier write needs confirming. An empty write with nothing to vouch for asks for none, because a
 * peer that is alive but not running could not give it; a dead one has closed its socket. */
static ssize_t start_write(struct ofi_qp *qp, const struct ferry_wr *wr,
                           const struct ferry_wr *next, struct ofi_work *work)
{
    const bool marks_next = is_guarded(qp, wr) && next && is_marked_write(qp, next);
    const bool immediate = wr->opcode == FERRY_WR_WRITE_IMMEDIATE;
    const bool probe = qp->board_mr && wr->length == 0 && !immediate && !qp->unconfirmed;
    const bool needs_answer = qp->unconfirmed || !(probe || wr->flags & FERRY_WR_UNCONFIRMED);
    const bool answered = !qp->board_mr || (work->signalled && needs_answer);
    struct ofi_delay *delay = &qp->domain->fabric->delay;
    const bool carries_answer = delay->held && delay->qp == qp;
    struct pieces pieces;
    struct fi_msg_rma message;
    uint64_t flags;
    ssize_t result;

    pieces.count = 0;
    if (wr->length == 0) {
        add_nothing(&pieces, qp);
    } else if (is_guarded(qp, wr)) {
        result = publish_mark(qp, wr->remote_key);
        if (result != 0)
            return result;
        work->next_mark = marks_next ? ferry_ofi_mark(next->remote_key) : (struct ofi_mark){{0}};
        add_payload(&pieces, wr);
        add_piece(&pieces, &work->next_mark, OFI_MARK_SIZE, NULL, mark_address(qp),
                  qp->peer.guard_key);
    } else {
        add_payload(&pieces, wr);
    }
    message = message_of(&pieces, work);
    message.data = remote_data(qp, wr->immediate) | (carries_answer ? DATA_REPEATS_ANSWER : 0);
    work->kind = probe ? OFI_WORK_PROBE : OFI_WORK_WRITE;
    flags = FI_COMPLETION | (next ? FI_MORE : 0) | (immediate ? FI_REMOTE_CQ_DATA : 0) |
            (wr->flags & FERRY_WR_INLINE ? FI_INJECT : 0) |
            (answered ? qp->domain->fabric->provider.delivered : FI_INJECT_COMPLETE);
    result = fi_writemsg(qp->endpoint, &message, flags);
    qp->started += result == 0;
    qp->next_is_marked = result == 0 && marks_next;
    qp->marked_key = marks_next ? next->remote_key : 0;
    if (result != 0)
        return result;
    qp->unconfirmed = needs_answer && !answered;
    delay->held &= !carries_answer;
    return 0;
}

void ferry_ofi_post_fence(struct ofi_qp *qp)
{
    struct pieces pieces;
    struct fi_msg_rma message;

    pieces.count = 0;
    add_nothing(&pieces, qp);
    qp->fence = (struct ofi_work){.qp = qp, .kind = OFI_WORK_FENCE};
    message = message_of(&pieces, &qp->fence);
    qp->started += fi_writemsg(qp->endpoint, &message, FI_COMPLETION | FI_INJECT_COMPLETE) == 0;
}

static struct ofi_work *next_work(struct ofi_qp *qp, const struct ferry_wr *wr)
{
    struct ofi_work *work = &qp->sends[qp->posted & qp->send_mask];

    work->qp = qp;
    work->id = wr->id;
    work->signalled = wr->flags & FERRY_WR_SIGNALLED;
    work->succeeded = false;
    return work;
}

/* Returns whether the work was taken. Work that cannot be started is taken, and flushed. `next` is
 * what will be posted at once, or NULL. */
static bool post_one(struct ofi_qp *qp, const struct ferry_wr *wr, const struct ferry_wr *next)
{
    struct ofi_work *work = next_work(qp, wr);
    ssize_t result = 0;

    if (qp->state == OFI_QP_SEVERED)
        ferry_ofi_qp_report_broken(qp);
    else if (!ferry_list_linked(&qp->failed_node))
        result = wr->opcode == FERRY_WR_READ && wr->length != 0 ? start_read(qp, wr, work)
                                                                : start_write(qp, wr, next, work);
    if (result == -FI_EAGAIN)
        return false;
    if (result != 0)
        ferry_ofi_qp_mark_failed(qp, FERRY_FABRIC_FAILED);
    qp->posted++;
    qp->domain->sends++;
    return true;
}

static bool are_answers(const struct ferry_wr *wrs, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        if (wrs[i].length || !(wrs[i].flags & FERRY_WR_UNCONFIRMED))
            return false;
    return true;
}

/* Its success says only that its buffer is free, and it has none. */
static bool hold_answer(struct ofi_qp *qp, const struct ferry_wr *wr)
{
    if (wr->opcode != FERRY_WR_WRITE_IMMEDIATE || qp->socket < 0 || qp->receives ||
        qp->unconfirmed || qp->state != OFI_QP_CONNECTED || ferry_list_linked(&qp->failed_node) ||
        !ferry_ofi_delay_answer(&qp->domain->fabric->delay, qp, wr->immediate, ferry_clock_ns()))
        return false;
    next_work(qp, wr)->succeeded = true;
    qp->posted++;
    qp->domain->sends++;
    ofi_qp_notify(qp);
    return true;
}

/* Returns how many were taken. */
static uint32_t post_batch(struct ofi_qp *qp, const struct ferry_wr *wrs, uint32_t count)
{
    struct ofi_delay *delay = &qp->domain->fabric->delay;
    const bool answers = are_answers(wrs, count);
    uint32_t taken = 0;

    if (answers && count == 1 && hold_answer(qp, wrs))
        return 1;

    const bool answer_goes_first = delay->held && delay->qp == qp &&
                                   !(wrs->opcode == FERRY_WR_WRITE_IMMEDIATE && qp->has_answered &&
                                     qp->last_answer == delay->immediate);
    /* The provider sends each message by itself, marks included. */
    const bool corks = answer_goes_first || count > 1 || is_guarded(qp, wrs);

    if (corks)
        ferry_ofi_stream_cork(qp->socket, true);
    if (answer_goes_first)
        ferry_ofi_delay_send(delay);
    while (taken < count && post_one(qp, &wrs[taken], taken + 1 < count ? &wrs[taken + 1] : NULL))
        taken++;
    if (corks)
        ferry_ofi_stream_cork(qp->socket, false);
    if (!answers && delay->qp)
        ferry_ofi_delay_reply(delay, qp, ferry_clock_ns());
    return taken;
}

int ferry_ofi_post(struct ferry_fabric *base, struct ferry_qp *qp_base, const struct ferry_wr *wrs,
                   uint32_t count)
{
    struct ofi_fabric *fabric = ofi_fabric_of(base);
    struct ofi_qp *qp = ofi_qp_of(qp_base);
    uint32_t allowed = ferry_min32(count, qp->send_depth - (qp->posted - qp->reported));
    uint32_t taken = 0;

    ferry_ofi_delay_lock(&fabric->delay);
    /* The active end can be ready a moment before the passive end hears of it. */
    if (qp->state < OFI_QP_CONNECTED)
        ferry_ofi_read_connection_events(fabric);
    ofi_domain_mark_busy(qp->domain);
    if (qp->receives)
        allowed = ferry_min32(allowed, OFI_DOMAIN_SENDS - qp->domain->sends);
    if (qp->state >= OFI_QP_CONNECTED && allowed)
        taken = post_batch(qp, wrs, allowed);
    ferry_ofi_delay_unlock(&fabric->delay);
    return taken || count == 0 ? (int)taken : -EAGAIN;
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

static void keep_immediate(struct ofi_qp *qp, uint32_t immediate)
{
    if (qp->immediate_dropped)
        return;
    if (qp->immediates_arrived - qp->immediates_reported == qp->immediate_capacity &&
        !grow_immediates(qp)) {
        qp->immediate_dropped = true;
        qp->broken_due = true;
        ferry_ofi_stream_abort(qp->socket);
        ferry_ofi_qp_mark_failed(qp, FERRY_FABRIC_NOT_READY);
        return;
    }
    ferry_ofi_qp_announce(qp);
    qp->immediates[qp->immediates_arrived++ & (qp->immediate_capacity - 1)] = immediate;
    ofi_qp_wake(qp);
}

static void note_immediate(struct ofi_domain *domain, const struct fi_cq_data_entry *entry)
{
    const struct ofi_work *work = entry->op_context;
    const bool has_receive = domain->fabric->provider.needs_receives && work;
    struct ofi_qp *qp =
        has_receive ? work->qp : ofi_qp_find(domain->fabric, entry->data >> 32 & DATA_NUMBER_MASK);

    /* The number is the peer's word, and counts only within the peer's own job. */
    if (!qp || qp->domain != domain || qp->state < OFI_QP_CONNECTING)
        return;
    if (!has_receive && entry->data & DATA_REPEATS_ANSWER)
        keep_immediate(qp, qp->peers_answer);
    if (entry->data & DATA_IS_ANSWER)
        qp->peers_answer = (uint32_t)entry->data;
    keep_immediate(qp, (uint32_t)entry->data);
}

static void note_success(struct ofi_work *work)
{
    struct ofi_qp *qp = work->qp;

    qp->started -= work->kind != OFI_WORK_RECEIVE;
    if (work->kind == OFI_WORK_PROBE) {
        /* The socket took it even if the peer is dead. The provider will come to the end of the
         * stream by itself, after what the peer sent. */
        if (ferry_ofi_stream_has_ended(qp->socket))
            return;
        if (!qp->domain->fabric->provider.has_sockets)
            ferry_ofi_read_connection_events(qp->domain->fabric);
        if (qp->state == OFI_QP_SEVERED || ferry_list_linked(&qp->failed_node))
            return;
    }
    if (work->kind == OFI_WORK_READ && work->read_place >= 0)
        ferry_ofi_read_list_remove(&qp->read_list, (uint32_t)work->read_place);
    if (qp->read_list.changed && qp->state != OFI_QP_SEVERED)
        publish_read_list(qp);
    work->succeeded = true;
    ofi_qp_notify(qp);
}

/* Returns whether there was one. */
static bool note_failure(struct ofi_domain *domain)
{
    struct fi_cq_err_entry entry = {0};
    const struct ofi_work *work;
    bool refused;

    if (fi_cq_readerr(domain->cq, &entry, 0) != 1)
        return false;
    work = entry.op_context;
    if (!work)
        return true;
    refused = entry.err == FI_EACCES ||
              (domain->fabric->provider.is_verbs && entry.prov_errno == VERBS_REMOTE_ACCESS_ERROR);
    work->qp->started -= work->kind != OFI_WORK_RECEIVE;
    ferry_ofi_qp_mark_failed(work->qp,
                             refused ? FERRY_FABRIC_REMOTE_ACCESS : FERRY_FABRIC_UNREACHABLE);
    return true;
}

bool ferry_ofi_read_completions(struct ofi_domain *domain, enum ofi_reading reading)
{
    struct fi_cq_data_entry entries[COMPLETION_BATCH];
    uint32_t full_batches = 0;

    for (uint32_t batches = 0; batches < BATCHES_MAX; batches++) {
        const ssize_t count = fi_cq_read(domain->cq, entries, COMPLETION_BATCH);

        for (ssize_t i = 0; i < count; i++) {
            if (entries[i].flags & FI_REMOTE_CQ_DATA && entries[i].flags & FI_REMOTE_WRITE)
                note_immediate(domain, &entries[i]);
            else if (entries[i].op_context)
                note_success(entries[i].op_context);
        }
        if (count <= 0 && (count != -FI_EAVAIL || !note_failure(domain)))
            return false;
        if (reading == OFI_READ_QUICKLY && count > 0 &&
            (count < COMPLETION_BATCH || ++full_batches == QUICK_BATCHES))
            break;
    }
    return true;
}
