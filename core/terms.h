/* The terms of a channel. Each size settles on the smaller of the two ends' values. */
#ifndef FERRY_CORE_TERMS_H
#define FERRY_CORE_TERMS_H

#include "core/channel.h"

/* Each returns FERRY_OK, or why the caller must fail the channel. */

/* An initiator: equips the channel, and leaves its offer in `terms`. */
enum ferry_status ferry_terms_offer(struct ferry_channel *channel);
/* A target, with the offer in `terms`: equips and connects, and leaves the agreement there. */
enum ferry_status ferry_terms_accept(struct ferry_channel *channel);
/* The initiator again: checks the agreement against its offer, and connects. */
enum ferry_status ferry_terms_adopt(struct ferry_channel *channel,
                                    const struct ferry_terms *agreed);

#endif
