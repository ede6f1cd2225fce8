/* Watches a link for a peer that has died or stopped.
 *
 * An idle link posts an empty write, which fails if the peer's queue pair is gone. One that waits
 * on a proxy and sees no progress sends probes. stall_timeout fails it if none is answered, or if
 * neither end has anything left to do, so waiting for a pool never counts. An embedded peer is
 * never timed out: its rank may be computing, and its queue pair is the evidence that it lives. */
#ifndef FERRY_CORE_LINK_KEEPALIVE_H
#define FERRY_CORE_LINK_KEEPALIVE_H

#include "core/link/link.h"

/* When the link first opens. */
void ferry_keepalive_start(struct ferry_link *link);
/* Starts to count silence, if the link now waits on a proxy. */
void ferry_keepalive_watch(struct ferry_link *link);
/* Within a turn: posts the keepalive that is wanted on the work queue pair. */
void ferry_keepalive_post(struct ferry_link *link);
/* Posts those that wait for budget on second queue pairs, before any link takes its turn. */
void ferry_keepalive_serve(struct ferry_transport *transport);
/* The one on the second queue pair has succeeded. */
void ferry_keepalive_done(struct ferry_link *link);

#endif
