/* Lets agents and their processes into a fleet. Private to it. */
#ifndef FERRY_CLI_VALIDATE_DOOR_H
#define FERRY_CLI_VALIDATE_DOOR_H

#include "cli/validate/fleet.h"

enum {
    FERRY_CALLERS_MAX = 2 * FERRY_NODES_MAX
};

struct ferry_caller {
    struct ferry_caller *next;
    struct ferry_line line;
    uint8_t ticket[FERRY_TICKET_SIZE];
    size_t length; /* Of as much of it as has come. */
};

/* Accepts connections, and finds out whose they are. Never waits. */
void ferry_door_answer(struct ferry_fleet *fleet);
void ferry_door_shut(struct ferry_fleet *fleet);

#endif
