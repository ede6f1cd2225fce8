/* How the nodes find node 0: at the address that the user gave, or at one that it leaves in a file
 * which only its user can read. */
#ifndef FERRY_CLI_VALIDATE_MEETING_H
#define FERRY_CLI_VALIDATE_MEETING_H

#include <limits.h>

#include "cli/validate/validation.h"

struct ferry_meeting {
    struct ferry_socket_address address;
    uint64_t ticket;     /* That agents show. */
    char file[PATH_MAX]; /* "" if there is none. */
};

/* Node 0. Returns the listening socket, or a negative errno. */
int ferry_meeting_open(const struct ferry_validation *validation, struct ferry_meeting *meeting,
                       struct ferry_error *error);
/* Removes the file, once nobody more is expected. */
void ferry_meeting_withdraw(struct ferry_meeting *meeting);

/* The other nodes. One try; what it finds may have been left by a job that is over. */
int ferry_meeting_find(const struct ferry_validation *validation, struct ferry_meeting *meeting,
                       struct ferry_error *error);

#endif
