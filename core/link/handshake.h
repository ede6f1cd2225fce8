/* Making a link over datagrams, and making it anew after a restart.
 *
 *     active               passive
 *        | <--- REQUEST ---- |   only if the passive end begins
 *        | ---- REQUEST ---> |   repeated until REPLY or CLOSED
 *        | <---- REPLY ----- |   repeated until READY, or the first entry
 *        | ----- READY ----> |
 *
 * The addresses decide which end is active, so two cores that begin at once make one link. Link
 * numbers and generations keep stale datagrams out. */
#ifndef FERRY_CORE_LINK_HANDSHAKE_H
#define FERRY_CORE_LINK_HANDSHAKE_H

#include "core/link/link.h"

/* The job's link to the core of that rank, unless it is ending; or NULL. */
struct ferry_link *ferry_link_find(const struct ferry_share *share,
                                   const struct ferry_address *rank);
/* Finds it or starts to make it. Returns as ferry_path_hold does. */
enum ferry_status ferry_link_get(struct ferry_share *share, const struct ferry_address *rank,
                                 struct ferry_link **link, enum ferry_resource *lacking);
/* Of a PAUSED link, whose owner has cut its rings: starts to make it anew. */
void ferry_link_resume(struct ferry_link *link);

/* A datagram about links, with this share's key. Unless `welcome`, it makes no new link. */
void ferry_link_datagram(struct ferry_share *share, const struct ferry_datagram *datagram,
                         bool welcome);

/* These two are for the transport. */
void ferry_link_qp_connected(struct ferry_link_qp *end);
void ferry_link_peer_ready(struct ferry_link *link);

#endif
