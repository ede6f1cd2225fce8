/* The turn of an open link: work, entries and tails going out. */
#include "core/link/link.h"

#include <errno.h>

#include "core/link/keepalive.h"
#include "core/link/lifecycle.h"
#include "core/link/send_queue.h"
#include "util/assert.h"

/* Returns whether the device took it all. */
static bool post_batch(struct ferry_link *link)
{
    const int error = ferry_send_queue_post(link);

    if (error && error != -EAGAIN)
        ferry_link_qp_broken(&link->work);
    return !error;
}

static struct ferry_wr *add(struct ferry_link *link, enum ferry_wr_opcode opcode, uint8_t *buffer,
                            uint32_t length, const struct ferry_memory *memory, bool urgent)
{
    FERRY_ASSERT(!link->local);
    if (link->state != FERRY_LINK_OPEN ||
        (link->queue.batch_count == FERRY_LINK_BATCH && !post_batch(link)))
        return NULL;
    return ferry_send_queue_add(link, opcode, buffer, length, memory, urgent);
}

struct ferry_wr *ferry_link_add(struct ferry_link *link, enum ferry_wr_opcode opcode,
                                uint8_t *buffer, uint32_t length, const struct ferry_memory *memory)
{
    return add(link, opcode, buffer, length, memory, false);
}

static void count_immediate(struct ferry_transport *transport, uint32_t immediate)
{
    const uint32_t request = immediate >> FERRY_IMMEDIATE_REQUEST_SHIFT;
    const bool has_tail = immediate >> FERRY_IMMEDIATE_TAIL_SHIFT & FERRY_IMMEDIATE_COUNT_MAX;

    FERRY_ADD(transport, soft_credit_requests, request == FERRY_CREDIT_SOFT_REQUEST);
    FERRY_ADD(transport, hard_credit_requests, request == FERRY_CREDIT_HARD_REQUEST);
    if (immediate & FERRY_IMMEDIATE_ENTRIES_MAX) {
        if (immediate >> FERRY_IMMEDIATE_GRANT_SHIFT & FERRY_IMMEDIATE_COUNT_MAX) {
            FERRY_COUNT(transport, piggybacked_grants);
            FERRY_MARK(transport, piggybacked_grant);
        }
    } else if (has_tail) {
        FERRY_COUNT(transport, lone_tails);
    } else {
        FERRY_COUNT(transport, pure_grants);
        FERRY_MARK(transport, pure_grant);
    }
}

/* The peer can do nothing without a lone one, so that goes ahead of all that wait for the budget.
 */
static bool send_immediate(struct ferry_link *link, enum ferry_side side, uint32_t count,
                           uint32_t length)
{
    struct ferry_rings *rings = &link->rings[side];
    uint8_t *entries = ferry_rings_staged(rings, rings->sent);

    if (ferry_receives_owed(link->transport)) {
        ferry_link_retry(link);
        return false;
    }

    struct ferry_wr *wr =
        add(link, FERRY_WR_WRITE_IMMEDIATE, count ? entries : NULL, length, link->memory, !count);

    if (!wr)
        return false;
    /* The tail says that entries arrived, and a restart or a close repeats the counts. */
    wr->flags |= FERRY_WR_UNCONFIRMED;
    wr->remote_address = rings->peer_ring + (uint64_t)(entries - rings->staging);
    wr->immediate = ferry_rings_send(rings, count) | (uint32_t)side << FERRY_IMMEDIATE_SIDE_SHIFT;
    count_immediate(link->transport, wr->immediate);
    return true;
}

static void copy_entries(struct ferry_link *link, enum ferry_side side, uint32_t count,
                         uint32_t length)
{
    struct ferry_rings *from = &link->rings[side];
    struct ferry_rings *to = &link->rings[ferry_other_side(side)];

    FERRY_ASSERT(from->sent + count - from->acked <= from->depth);
    memcpy(ferry_rings_arrival(to, from->sent), ferry_rings_staged(from, from->sent), length);
    from->sent += count;
    to->arrived += count;
    ferry_link_wake(link);
}

uint32_t ferry_link_send_entries(struct ferry_link *link, enum ferry_side side, uint32_t count,
                                 uint32_t last_size)
{
    const struct ferry_rings *rings = &link->rings[side];
    const uint32_t to_end = rings->mask + 1 - (rings->sent & rings->mask);
    const uint32_t now = ferry_min32(count, to_end);
    const uint32_t length =
        (now - 1) * rings->entry_size + (now == count ? last_size : rings->entry_size);

    if (!ferry_rings_have_credit(rings)) {
        FERRY_COUNT(link->transport, credit_waits);
        FERRY_MARK(link->transport, out_of_credits);
        return 0;
    }
    if (link->local)
        copy_entries(link, side, now, length);
    else if (!send_immediate(link, side, now, length))
        return 0;
    FERRY_ADD(link->transport, entries_sent, now);
    return now;
}

void ferry_link_begin_turn(struct ferry_link *link)
{
    FERRY_ASSERT(link->state == FERRY_LINK_OPEN);
    ferry_budget_begin_turn(link);
    for (enum ferry_side side = FERRY_INITIATING; side < FERRY_SIDES; side++) {
        const struct ferry_rings *rings = &link->rings[side];

        if (rings->request == FERRY_CREDIT_HARD_REQUEST && rings->owed > 1 &&
            ferry_rings_lone_due(rings))
            send_immediate(link, side, 0, 0);
    }
}

static void copy_tails(struct ferry_link *link)
{
    for (enum ferry_side side = FERRY_INITIATING; side < FERRY_SIDES; side++) {
        struct ferry_rings *rings = &link->rings[side];

        if (rings->returned != rings->consumed) {
            link->rings[ferry_other_side(side)].acked = rings->returned = rings->consumed;
            ferry_link_wake(link);
        }
    }
}

static inline void send_lone(struct ferry_link *link, enum ferry_side side)
{
    while (ferry_rings_lone_due(&link->rings[side]) && send_immediate(link, side, 0, 0))
        continue;
}

void ferry_link_end_turn(struct ferry_link *link)
{
    if (link->local) {
        copy_tails(link);
        return;
    }
    send_lone(link, FERRY_INITIATING);
    send_lone(link, FERRY_ANSWERING);
    if (link->wants_keepalive && link->state == FERRY_LINK_OPEN)
        ferry_keepalive_post(link);
    if (link->queue.batch_count)
        post_batch(link);
    ferry_budget_end_turn(link);
    ferry_keepalive_watch(link);
}
