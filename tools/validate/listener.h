/* Lets agents and their processes into a node set. Private to it. */
#ifndef FERRY_TOOLS_VALIDATE_LISTENER_H
#define FERRY_TOOLS_VALIDATE_LISTENER_H

#include "tools/validate/node_set.h"

enum {
    FERRY_CALLERS_MAX = 2 * FERRY_NODES_MAX
};

struct ferry_caller {
    struct ferry_caller *next;
    struct ferry_control line;
    uint8_t ticket[FERRY_TICKET_SIZE];
    size_t length; /* Of as much of it as has come. */
};

/* Accepts connections, and finds out whose they are. Never waits. */
void ferry_listener_answer(struct ferry_node_set *node_set);
void ferry_listener_shut(struct ferry_node_set *node_set);

#endif
