/* A core's use of its fabric: starts it, turns its events into the state of links, and keeps the
 * timers. One run of the owner goes:
 *
 *     ferry_transport_begin_run; poll the fabric, and pass each event that is not a received
 *     datagram to ferry_transport_event; ferry_transport_tick; serve `ready_shares`;
 *     ferry_transport_end_run */
#ifndef FERRY_CORE_LINK_TRANSPORT_H
#define FERRY_CORE_LINK_TRANSPORT_H

#include "core/link/state.h"

/* Lowers the depths to the device's, and then until all their completions fit its one queue.
 * Returns false if the device is too small to run on. */
bool ferry_transport_fit(struct ferry_config *config, const struct ferry_fabric_limits *limits);

/* The transport is zeroed but for what its owner sets. Returns 0 or a negative errno; on failure
 * nothing is left allocated or started. */
int ferry_transport_open(struct ferry_transport *transport, uint32_t epoch);
/* After its shares. */
void ferry_transport_close(struct ferry_transport *transport);

void ferry_transport_begin_run(struct ferry_transport *transport, uint64_t now_ns);
void ferry_transport_event(struct ferry_transport *transport,
                           const struct ferry_fabric_event *event);
void ferry_transport_tick(struct ferry_transport *transport);
/* Posts the shared receives that are owed. Links send nothing until it has. */
void ferry_transport_refill(struct ferry_transport *transport);
/* Sends datagrams, and returns when to run again if no event comes. */
uint64_t ferry_transport_end_run(struct ferry_transport *transport);

#endif
