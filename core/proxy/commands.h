/* A rank's turn: its commands, the reports that wait for it, and the steps of its end. A rank that
 * breaks the protocol is dropped. */
#ifndef FERRY_CORE_PROXY_COMMANDS_H
#define FERRY_CORE_PROXY_COMMANDS_H

#include "core/proxy/rank.h"

/* May free it. */
void ferry_rank_serve(struct ferry_rank *rank);
/* Obeys one that is decoded, or has the rank dropped. */
void ferry_rank_obey(struct ferry_rank *rank, const struct ferry_command *command);
/* Frees it at once, with the channels that no link holds. */
void ferry_rank_destroy(struct ferry_rank *rank);

#endif
