/* Completion queues, plain and extended. */
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "frontends/verbs/context.h"

enum {
    /* The adapter is a process too, and a program that spins must leave it a processor. */
    EMPTY_POLLS_PER_NAP = 64,
    NAP_NS = 50000,
    /* Now and then even an empty poll asks, and so finds out if `ferry exec` has gone. */
    EMPTY_POLLS_PER_CALL = 1 << 18,
};

static __thread uint32_t empty_polls __attribute__((tls_model("initial-exec")));

FERRY_EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries,
                                          void *cq_context, struct ibv_comp_channel *channel,
                                          int vector)
{
    dropin_enter(__func__);

    struct ibv_cq *cq = ferry_ibv_create_cq(context, entries, cq_context, channel, vector);
    if (cq)
        ((struct dropin_cq *)cq)->place = dropin_call.number;
    return cq;
}

FERRY_EXPORT int ibv_resize_cq(struct ibv_cq *cq, int entries)
{
    dropin_enter(__func__);
    return ferry_ibv_resize_cq(cq, entries);
}

FERRY_EXPORT int ibv_destroy_cq(struct ibv_cq *cq)
{
    dropin_enter(__func__);
    dropin_events_hold(&cq->async_events_completed, &cq->comp_events_completed);

    const int status = ferry_ibv_destroy_cq(cq);
    dropin_events_release();
    return status;
}

static int request_notification(struct ibv_cq *cq, int solicited_only)
{
    dropin_enter("ibv_req_notify_cq");
    return ferry_ibv_req_notify_cq(cq, solicited_only);
}

static bool worth_asking(const struct ibv_cq *cq)
{
    struct ferry_verbs_page *page = ferry_verbs_page();

    if (!page)
        return true;
    const uint8_t *ready = &page->pollable[((const struct dropin_cq *)cq)->place];
    if (__atomic_load_n(ready, __ATOMIC_ACQUIRE))
        return true;
    if (++empty_polls % EMPTY_POLLS_PER_NAP)
        return false;

    const int errno_before = errno;
    __atomic_store_n(&page->napping, 1, __ATOMIC_SEQ_CST);
    if (!__atomic_load_n(ready, __ATOMIC_SEQ_CST))
        syscall(SYS_futex, &page->napping, FUTEX_WAIT, 1, &(struct timespec){.tv_nsec = NAP_NS});
    errno = errno_before;
    return __atomic_load_n(ready, __ATOMIC_ACQUIRE) || empty_polls % EMPTY_POLLS_PER_CALL == 0;
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *completions)
{
    if (!worth_asking(cq))
        return 0;
    empty_polls = 0;
    dropin_enter("ibv_poll_cq");
    return ferry_ibv_poll_cq(cq, most, completions);
}

static struct dropin_cq *cq_of(struct ibv_cq_ex *ex)
{
    return (struct dropin_cq *)ex;
}

static int next_poll(struct ibv_cq_ex *ex)
{
    struct dropin_cq *cq = cq_of(ex);
    const int count = poll_cq(&cq->base, 1, &cq->current);

    if (count != 1)
        return count ? -count : ENOENT;
    ex->wr_id = cq->current.wr_id;
    ex->status = cq->current.status;
    return 0;
}

static void end_poll(struct ibv_cq_ex *ex)
{
    pthread_mutex_unlock(&ex->mutex);
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
    if (attr && attr->comp_mask)
        return EINVAL;
    pthread_mutex_lock(&ex->mutex);

    const int status = next_poll(ex);
    if (status)
        end_poll(ex);
    return status;
}

#define COMPLETION_FIELDS(X)      \
    X(enum ibv_wc_opcode, opcode) \
    X(uint32_t, vendor_err)       \
    X(uint32_t, byte_len)         \
    X(__be32, imm_data)           \
    X(uint32_t, qp_num)           \
    X(uint32_t, src_qp)           \
    X(unsigned int, wc_flags)     \
    X(uint32_t, slid)             \
    X(uint8_t, sl)                \
    X(uint8_t, dlid_path_bits)

#define X(type, field)                             \
    static type read_##field(struct ibv_cq_ex *ex) \
    {                                              \
        return cq_of(ex)->current.field;           \
    }
COMPLETION_FIELDS(X)
#undef X

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
    const uint32_t flags = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;

    if ((attr->wc_flags & ~(uint64_t)IBV_WC_STANDARD_FLAGS) ||
        (attr->comp_mask & ~(uint32_t)IBV_CQ_INIT_ATTR_MASK_FLAGS) ||
        (flags & ~(uint32_t)IBV_CREATE_CQ_ATTR_SINGLE_THREADED)) {
        ferry_verbs_unsupported("ibv_create_cq_ex",
                                "timestamps, tags, a parent domain or ignored overruns");
        return NULL;
    }

    struct ibv_cq_ex *ex = (struct ibv_cq_ex *)ibv_create_cq(
        context, (int)attr->cqe, attr->cq_context, attr->channel, (int)attr->comp_vector);
    if (!ex)
        return NULL;
    ex->start_poll = start_poll;
    ex->next_poll = next_poll;
    ex->end_poll = end_poll;
#define X(type, field) ex->read_##field = read_##field;
    COMPLETION_FIELDS(X)
#undef X
    return ex;
}

void dropin_completion_operations(struct verbs_context *verbs)
{
    verbs->context.ops.poll_cq = poll_cq;
    verbs->context.ops.req_notify_cq = request_notification;
    verbs->create_cq_ex = create_cq_ex;
}
