/* What leaves on one side of a link; mux.h names the steps. */
#ifndef FERRY_CORE_PROXY_OUTBOUND_H
#define FERRY_CORE_PROXY_OUTBOUND_H

#include "core/proxy/channel.h"

/* These three need an open link. */
void ferry_outbound_stage(struct ferry_outbound *out);
void ferry_outbound_issue(struct ferry_outbound *out);
void ferry_outbound_retire(struct ferry_outbound *out);

/* Once the queue pair is gone: retires what is known to have arrived, and takes back the sources of
 * the rest. Returns false while one is being filled; the link is woken when it is full. */
bool ferry_outbound_revoke(struct ferry_outbound *out);
/* After that, when the link has opened again: has whatever the peer did not keep staged anew. */
void ferry_outbound_rewind(struct ferry_outbound *out);
/* After that, when the link has ended. */
void ferry_outbound_discard(struct ferry_outbound *out);

bool ferry_outbound_uses_region(const struct ferry_outbound *out, uint32_t region);
/* What holds the initiator's next operation back, in words; NULL if it may start. */
const char *ferry_outbound_obstacle(const struct ferry_initiator *initiator);

#endif
