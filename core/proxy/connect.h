/* Making, controlling and ending channels: the rank's commands, and the entries that carry them.
 *
 *     initiator            target
 *        | ---- CONNECT ---> |
 *        | <---- ACCEPT ---- |   or CLOSE, to refuse
 *        | <---- ADVERT ---- |   receives posted, and room for immediates
 *        | <---- ERROR ----- |   a request is refused
 *        | <---- CLOSE ----> |   each end's last entry
 *
 * The link is reliable, so nothing here is repeated or timed. */
#ifndef FERRY_CORE_PROXY_CONNECT_H
#define FERRY_CORE_PROXY_CONNECT_H

#include "core/proxy/channel.h"

/* CONNECT, ACCEPT, REJECT or CLOSE. Returns false if the rank broke the protocol. */
bool ferry_connect_command(struct ferry_rank *rank, const struct ferry_command *command);

/* Describes the first entry that the channel has due, and writes its greeting. */
void ferry_control_compose(struct ferry_channel *channel, struct ferry_entry *entry,
                           uint8_t *greeting);
/* The peer has consumed it, or a restart has lost it. */
void ferry_control_taken(const struct ferry_segment *segment);
void ferry_control_lost(const struct ferry_segment *segment);

/* Obeys a control entry. Returns 0, -EPROTO, or -ENOMEM if it has to be tried again. */
int ferry_control_obey(struct ferry_inbound *in, const struct ferry_entry *entry,
                       const uint8_t *greeting);

/* Its link has ended, and is done with it. It fails, or if it was not yet made tries a new link. */
void ferry_channel_lose_link(struct ferry_channel *channel);

#endif
