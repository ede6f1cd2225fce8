#include "core/link/send_queue.h"

#include <errno.h>

#include "util/assert.h"

enum {
    READ_COUNT_MASK = 0xffffff
};

static bool within_share(const struct ferry_share *share)
{
    const struct ferry_transport *transport = share->transport;

    return ferry_share_may_take(share, share->work_requests, transport->budget,
                                transport->config->send_budget);
}

/* The first link of the first job that may take some. */
static struct ferry_link *next_in_line(const struct ferry_transport *transport)
{
    FERRY_LIST_EACH(node, &transport->budget_line) {
        const struct ferry_share *share = FERRY_CONTAINER(node, struct ferry_share, budget_node);

        if (transport->budget && within_share(share))
            return FERRY_CONTAINER(share->budget_line.next, struct ferry_link, queue.budget_node);
    }
    return NULL;
}

static void wake_line(const struct ferry_transport *transport)
{
    struct ferry_link *next =
        ferry_list_empty(&transport->budget_line) ? NULL : next_in_line(transport);

    if (next)
        ferry_link_wake(next);
}

/* Its job goes to the back, so that jobs take turns. */
static void leave_line(struct ferry_link *link)
{
    struct ferry_share *share = link->share;

    ferry_list_remove(&link->queue.budget_node);
    ferry_list_remove(&share->budget_node);
    if (!ferry_list_empty(&share->budget_line))
        ferry_list_append(&link->transport->budget_line, &share->budget_node);
}

__attribute__((cold)) static void join_line(struct ferry_link *link, bool urgent)
{
    struct ferry_transport *transport = link->transport;
    struct ferry_share *share = link->share;

    FERRY_MARK(transport, budget_wait);
    if (!within_share(share) && transport->share_count > 1)
        FERRY_MARK(transport, job_over_share);
    if (urgent)
        ferry_list_prepend(&share->budget_line, &link->queue.budget_node);
    else
        ferry_list_append(&share->budget_line, &link->queue.budget_node);
    ferry_list_append(&transport->budget_line, &share->budget_node);
    wake_line(transport);
}

bool ferry_budget_take(struct ferry_link *link, bool urgent)
{
    struct ferry_transport *transport = link->transport;
    struct ferry_share *share = link->share;

    if (transport->budget &&
        (urgent || (within_share(share) && (link->queue.has_turn || !next_in_line(transport))))) {
        transport->budget--;
        share->work_requests++;
        link->queue.budget++;
        return true;
    }
    join_line(link, urgent);
    return false;
}

void ferry_budget_give(struct ferry_link *link, uint32_t count)
{
    FERRY_ASSERT(count <= link->queue.budget);
    link->queue.budget -= count;
    link->share->work_requests -= count;
    link->transport->budget += count;
    wake_line(link->transport);
}

void ferry_budget_begin_turn(struct ferry_link *link)
{
    link->queue.has_turn =
        ferry_list_linked(&link->queue.budget_node) && next_in_line(link->transport) == link;
    if (!link->queue.has_turn)
        return;
    leave_line(link);
    link->transport->keepalive_had_turn = false;
}

bool ferry_budget_keepalive_turn(struct ferry_transport *transport)
{
    if (!transport->budget)
        return false;
    if (transport->keepalive_had_turn && next_in_line(transport)) {
        transport->more = true; /* That link may take none. */
        return false;
    }
    transport->keepalive_had_turn = true;
    return true;
}

/* What it took may have put its job over its share, and so another first in line. */
void ferry_budget_end_turn(struct ferry_link *link)
{
    link->queue.has_turn = false;
    wake_line(link->transport);
}

struct ferry_wr *ferry_send_queue_add(struct ferry_link *link, enum ferry_wr_opcode opcode,
                                      uint8_t *buffer, uint32_t length,
                                      const struct ferry_memory *memory, bool urgent)
{
    struct ferry_transport *transport = link->transport;
    struct ferry_send_queue *queue = &link->queue;

    FERRY_ASSERT(queue->batch_count < FERRY_LINK_BATCH);
    if (queue->added - queue->done == transport->config->send_depth) {
        FERRY_MARK(transport, send_queue_full);
        return NULL;
    }
    if (!ferry_budget_take(link, urgent))
        return NULL;

    struct ferry_wr *wr = &queue->batch[queue->batch_count++];

    queue->reads_added += opcode == FERRY_WR_READ;
    /* A completion then says how far both counts have come. */
    wr->id = (uint64_t)(queue->reads_added & READ_COUNT_MASK) << 32 | queue->added++;
    wr->opcode = opcode;
    wr->buffer = buffer;
    wr->length = length;
    wr->memory = memory;
    wr->remote_address = link->rings->peer_ring;
    wr->remote_key = link->peer_key;
    wr->immediate = 0;
    wr->flags = opcode != FERRY_WR_READ && length - 1 < transport->fabric->limits.inline_size
                    ? FERRY_WR_INLINE
                    : 0;
    if (++queue->unsignalled >= transport->config->signal_every) {
        wr->flags |= FERRY_WR_SIGNALLED;
        queue->unsignalled = 0;
    }
    return wr;
}

int ferry_send_queue_post(struct ferry_link *link)
{
    struct ferry_fabric *fabric = link->transport->fabric;
    struct ferry_send_queue *queue = &link->queue;

    /* More work may never come, and only a completion frees slots and slices. */
    queue->batch[queue->batch_count - 1].flags |= FERRY_WR_SIGNALLED;
    queue->unsignalled = 0;

    const int result = fabric->ops->post(fabric, link->work.qp, queue->batch, queue->batch_count);
    const uint32_t taken = result > 0 ? (uint32_t)result : 0;

    FERRY_ADD(link->transport, work_requests, taken);
    queue->batch_count -= taken;
    if (!queue->batch_count)
        return 0;
    if (result < 0 && result != -EAGAIN)
        return result;
    FERRY_MARK(link->transport, post_refused);
    memmove(queue->batch, queue->batch + taken, queue->batch_count * sizeof(*queue->batch));
    ferry_link_retry(link);
    return -EAGAIN;
}

void ferry_send_queue_done(struct ferry_link *link, uint64_t id)
{
    struct ferry_send_queue *queue = &link->queue;
    const uint32_t count = (uint32_t)id + 1 - queue->done;

    FERRY_ASSERT(count - 1 < queue->added - queue->done);
    queue->reads_done += ((uint32_t)(id >> 32) - queue->reads_done) & READ_COUNT_MASK;
    queue->done += count;
    ferry_budget_give(link, count);
}

void ferry_send_queue_abandon(struct ferry_link *link)
{
    link->queue.batch_count = 0;
    if (ferry_list_linked(&link->queue.budget_node)) {
        leave_line(link);
        wake_line(link->transport);
    }
}

void ferry_send_queue_reset(struct ferry_link *link)
{
    struct ferry_send_queue *queue = &link->queue;

    ferry_budget_give(link, queue->added - queue->done);
    queue->done = queue->added;
    queue->reads_done = queue->reads_added;
}
