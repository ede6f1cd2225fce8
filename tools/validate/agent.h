/* A node's agent: it starts and signals processes as the leader says, and they die with it. */
#ifndef FERRY_TOOLS_VALIDATE_AGENT_H
#define FERRY_TOOLS_VALIDATE_AGENT_H

#include "tools/validate/rendezvous.h"

/* `known` is node 0's own rendezvous; the others give NULL, and look for it. Returns the leader's
 * exit status. If the leader is missing or lost, node 1 writes the report in its place. */
enum ferry_exit ferry_agent_serve(const struct ferry_validation *validation,
                                  const struct ferry_rendezvous *known);

#endif
