/* What arrives on one side of a link; mux.h names the steps. An entry that cannot be fetched pauses
 * all behind it. */
#ifndef FERRY_CORE_PROXY_INBOUND_H
#define FERRY_CORE_PROXY_INBOUND_H

#include "core/proxy/channel.h"

/* Moves every entry on as far as it can go. */
void ferry_inbound_advance(struct ferry_inbound *in);
/* Once the queue pair is gone: forgets the first entry whose bytes have not come, and all behind
 * it. The peer will send them again. */
void ferry_inbound_cut(struct ferry_inbound *in);
/* Once the link has ended: gives up every entry. Returns false while DMA reads one's slice; the
 * link is woken when it is over. */
bool ferry_inbound_discard(struct ferry_inbound *in);
bool ferry_inbound_uses_region(const struct ferry_inbound *in, uint32_t region);

/* Copies and checks the entry at `fetched`. Returns 0, -EPROTO, or -EAGAIN if the link will be
 * woken to try again. */
int ferry_inbound_examine(struct ferry_inbound *in, struct ferry_arrival *arrival);
/* Undoes that, for the latest arrival that has not been undone. */
void ferry_inbound_unexamine(const struct ferry_arrival *arrival);

#endif
