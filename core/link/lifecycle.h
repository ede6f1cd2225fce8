/* A link's datagrams going out, and the ways in which it stops: restart, close and failure. */
#ifndef FERRY_CORE_LINK_LIFECYCLE_H
#define FERRY_CORE_LINK_LIFECYCLE_H

#include "core/link/link.h"

/* These are for the owner, and safe in any state. The first cause of an end stands. */

/* The orderly end: the peer hears of it, with `status`, before the queue pairs fail. */
void ferry_link_close(struct ferry_link *link, enum ferry_status status);
void ferry_link_fail(struct ferry_link *link, enum ferry_status status);
void ferry_link_fail_protocol(struct ferry_link *link);
/* Somebody waits for what the peer holds up. A restartable link restarts if the peer is silent. */
void ferry_link_restart_if_silent(struct ferry_link *link);
/* Of an ENDED or RELEASED link. It is freed, now or once the peer has been told. */
void ferry_link_release(struct ferry_link *link);
/* Frees it at once. Unless it has ended, only on the way to closing the transport. */
void ferry_link_destroy(struct ferry_link *link);

/* The rest is for the link's other files. */

/* Has a datagram of this type sent, once. */
void ferry_link_say(struct ferry_link *link, enum ferry_datagram_type type);
/* Replaces the work queue pair, in at least that generation. */
void ferry_link_restart(struct ferry_link *link, uint32_t generation);
void ferry_link_qp_broken(struct ferry_link_qp *end);
void ferry_link_qp_drained(struct ferry_link_qp *end);
/* The peer has said CLOSE or CLOSED. */
void ferry_link_take_close(struct ferry_link *link, const struct ferry_datagram *datagram);

/* Whether this end will go on without a word from the other. */
static inline bool ferry_link_is_working(const struct ferry_link *link)
{
    return link->working || link->state != FERRY_LINK_OPEN ||
           ferry_list_linked(&link->queue.budget_node) ||
           link->queue.added - link->queue.done > (link->keepalive_out && !link->restartable);
}

static inline void ferry_link_start_ticks(struct ferry_link *link,
                                          void (*expire)(struct ferry_timer *timer))
{
    ferry_timer_start(&link->timer, &link->transport->retry_timers, link->transport->now_ns,
                      expire);
}

#endif
