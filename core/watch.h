/* Watches an open channel for a peer that has died or stopped.
 *
 * An idle channel posts an empty write, which fails if the peer's queue pair is gone. One that
 * waits on its peer and sees no progress sends probes. The peer's core answers unless its own rank
 * is what holds the channel up, so waiting for a pool never counts towards stall_timeout, while a
 * stopped rank or core does. */
#ifndef FERRY_CORE_WATCH_H
#define FERRY_CORE_WATCH_H

#include "core/channel.h"

void ferry_watch_start(struct ferry_channel *channel);
/* A PROBE or an ALIVE has come. */
void ferry_watch_datagram(struct ferry_channel *channel, uint32_t type);

#endif
