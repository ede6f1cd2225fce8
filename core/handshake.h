/* Connection management over datagrams: making a channel, agreeing its terms, and parting.
 *
 *     initiator            target
 *        | ---- REQUEST ---> |   repeated until REPLY or CLOSED
 *        | <---- REPLY ----- |   repeated until READY, or the first entry
 *        | ----- READY ----> |
 *        | ----- CLOSE ----> |   from either end; repeated until CLOSED
 *        | <---- CLOSED ---- |   also the answer of a channel that is refused, or gone
 *
 * A datagram must match both ranks' addresses and the nonce, which keeps stale ones out. */
#ifndef FERRY_CORE_HANDSHAKE_H
#define FERRY_CORE_HANDSHAKE_H

#include "core/channel.h"

/* CONNECT, ACCEPT, REJECT or CLOSE. Returns false if the rank broke the protocol. */
bool ferry_handshake_command(struct ferry_rank *rank, const struct ferry_command *command);

/* A datagram with the key of one of this core's jobs. `rank` is NULL if its addressee is gone. */
void ferry_handshake_datagram(struct ferry_core *core, struct ferry_rank *rank,
                              const struct ferry_datagram *datagram);

void ferry_handshake_qp_connected(struct ferry_channel *channel);
void ferry_handshake_peer_ready(struct ferry_channel *channel);

/* Has a datagram of this type sent, once. */
void ferry_handshake_send(struct ferry_channel *channel, enum ferry_datagram_type type);

/* The orderly end of an open channel: the peer hears of it before the queue pair fails. */
void ferry_handshake_close(struct ferry_channel *channel);
/* Starts to tell the peer that the channel is ending, unless it knows. */
void ferry_handshake_say_farewell(struct ferry_channel *channel);
/* Whether a closed channel has to stay for its peer's sake. It is woken when that changes. */
bool ferry_handshake_lingers(struct ferry_channel *channel);
void ferry_handshake_forget(struct ferry_channel *channel);

/* How this end's reason reads from the other. */
static inline enum ferry_status ferry_status_for_peer(enum ferry_status status)
{
    switch (status) {
    case FERRY_LOCAL_ACCESS:
        return FERRY_REMOTE_ACCESS;
    case FERRY_REMOTE_ACCESS:
        return FERRY_LINK_LOST;
    default:
        return status;
    }
}

#endif
