#include "core/link/rings.h"

#include "util/assert.h"

void ferry_rings_init(struct ferry_rings *rings, uint32_t depth, uint32_t window, uint32_t first)
{
    rings->depth = depth;
    rings->mask = ferry_power_of_two(depth) - 1;
    rings->first = rings->sent = rings->acked = first;
    rings->arrived = rings->consumed = rings->returned = first;
    rings->window = rings->credits = window;
}

bool ferry_rings_take_tail(struct ferry_rings *rings, uint32_t tail)
{
    if (tail - rings->acked > rings->sent - rings->acked)
        return false;
    rings->acked = tail;
    return true;
}

bool ferry_rings_take_immediate(struct ferry_rings *rings, uint32_t immediate)
{
    const uint32_t entries = immediate & FERRY_IMMEDIATE_ENTRIES_MAX;
    const uint32_t tail = immediate >> FERRY_IMMEDIATE_TAIL_SHIFT & FERRY_IMMEDIATE_COUNT_MAX;
    const uint32_t grant = immediate >> FERRY_IMMEDIATE_GRANT_SHIFT & FERRY_IMMEDIATE_COUNT_MAX;
    const uint32_t request = immediate >> FERRY_IMMEDIATE_REQUEST_SHIFT;

    if (entries > rings->depth - (rings->arrived - rings->returned) ||
        grant > rings->window - rings->credits || request > FERRY_CREDIT_HARD_REQUEST ||
        (rings->window && (entries ? rings->owed == rings->window : grant == 0)) ||
        !ferry_rings_take_tail(rings, rings->acked + tail))
        return false;
    rings->credits += grant;
    rings->arrived += entries;
    rings->owed += entries && rings->window;
    if (request > rings->request)
        rings->request = (enum ferry_credit_request)request;
    return true;
}

/* Lone immediates that it takes to return so many entries. */
static uint32_t credits_to_return(const struct ferry_rings *rings, uint32_t entries)
{
    return rings->window ? (entries + FERRY_IMMEDIATE_COUNT_MAX - 1) / FERRY_IMMEDIATE_COUNT_MAX
                         : 0;
}

static uint32_t tail_due(const struct ferry_rings *rings)
{
    return ferry_min32(rings->consumed - rings->returned, FERRY_IMMEDIATE_COUNT_MAX);
}

/* What could be granted along with the tail that is due. */
static uint32_t grantable(const struct ferry_rings *rings)
{
    const uint32_t kept =
        credits_to_return(rings, rings->arrived - rings->returned - tail_due(rings));

    FERRY_ASSERT(kept <= rings->owed);
    return rings->owed - kept;
}

bool ferry_rings_lone_due(const struct ferry_rings *rings)
{
    const bool has_tail = rings->consumed != rings->returned;

    if (!has_tail && rings->request != FERRY_CREDIT_HARD_REQUEST)
        return false;
    return rings->window ? grantable(rings) > 0 : has_tail;
}

static enum ferry_credit_request spend_credit(struct ferry_rings *rings)
{
    if (!rings->window || --rings->credits > rings->soft_level)
        return FERRY_CREDIT_NO_REQUEST;
    return rings->credits > rings->hard_level ? FERRY_CREDIT_SOFT_REQUEST
                                              : FERRY_CREDIT_HARD_REQUEST;
}

uint32_t ferry_rings_send(struct ferry_rings *rings, uint32_t entries)
{
    const uint32_t tail = tail_due(rings);
    const uint32_t grant = !entries || rings->request ? grantable(rings) : 0;
    uint32_t immediate = tail << FERRY_IMMEDIATE_TAIL_SHIFT | grant << FERRY_IMMEDIATE_GRANT_SHIFT;

    FERRY_ASSERT(entries ? ferry_rings_have_credit(rings) : ferry_rings_lone_due(rings));
    FERRY_ASSERT(entries <= FERRY_ENTRIES_PER_WRITE &&
                 rings->sent + entries - rings->acked <= rings->depth);
    rings->returned += tail;
    rings->owed -= grant;
    if (grant)
        rings->request = FERRY_CREDIT_NO_REQUEST;
    if (entries)
        immediate |= entries | (uint32_t)spend_credit(rings) << FERRY_IMMEDIATE_REQUEST_SHIFT;
    rings->sent += entries;
    return immediate;
}

void ferry_rings_cut(struct ferry_rings *rings, uint32_t head)
{
    FERRY_ASSERT(head - rings->consumed <= rings->arrived - rings->consumed);
    rings->arrived = head;
    rings->returned = rings->consumed;
    rings->owed = credits_to_return(rings, head - rings->returned);
    /* They may be the peer's last, and then it has no way to ask for them. */
    rings->request = rings->owed ? FERRY_CREDIT_HARD_REQUEST : FERRY_CREDIT_NO_REQUEST;
}

bool ferry_rings_rejoin(struct ferry_rings *rings, uint32_t peer_head, uint32_t peer_tail)
{
    if (!ferry_rings_take_tail(rings, peer_tail) ||
        peer_head - peer_tail > rings->sent - peer_tail ||
        credits_to_return(rings, peer_head - peer_tail) > rings->window)
        return false;
    rings->sent = peer_head;
    rings->credits = rings->window - credits_to_return(rings, peer_head - peer_tail);
    return true;
}
