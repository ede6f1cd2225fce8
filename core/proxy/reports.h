/* A channel's turn: what it tells its rank, and the last steps of its end. */
#ifndef FERRY_CORE_PROXY_REPORTS_H
#define FERRY_CORE_PROXY_REPORTS_H

#include "core/proxy/channel.h"

/* May free it. */
void ferry_channel_serve(struct ferry_channel *channel);
/* Tells the rank of the receives and immediates that have landed. Returns false if it is not
 * listening; the channel is then woken when it is. */
bool ferry_target_report(struct ferry_target *target);

#endif
