/* Takes a rank's operations and receives onto its channels. */
#ifndef FERRY_CORE_PROXY_POST_H
#define FERRY_CORE_PROXY_POST_H

#include "core/proxy/rank.h"

/* A POST command. Returns false if the rank broke the protocol. */
bool ferry_post_command(struct ferry_rank *rank, const struct ferry_command *command);

#endif
