/* What a link needs of the device and of memory, and what its two ends agree on. */
#ifndef FERRY_CORE_LINK_PARAMS_H
#define FERRY_CORE_LINK_PARAMS_H

#include "core/link/link.h"

/* What a link asks for: registered bytes, and credits to reserve receives for. */
size_t ferry_link_buffers_size(const struct ferry_transport *transport);
uint32_t ferry_link_window_wanted(const struct ferry_config *config);

/* Gets whatever the link still lacks of receives, rings and queue pairs, and describes them in its
 * parameters. Returns false, with `resource` set, if something is short; it may be called again. */
bool ferry_link_allocate(struct ferry_link *link);
/* Gives all of that back. Its queue pairs are gone. */
void ferry_link_deallocate(struct ferry_link *link);
/* After QP_DRAINED, before it is connected, or on the way to closing the transport. */
void ferry_link_qp_destroy(struct ferry_link_qp *end);

/* Sets the rings going, for the first time. A local link passes its own parameters. */
void ferry_link_agree(struct ferry_link *link, const struct ferry_params *peer);
/* Connects the queue pairs that are new. Returns false if the device refuses. */
bool ferry_link_connect_qps(struct ferry_link *link, const struct ferry_params *peer);

#endif
