/* How the nodes find node 0: at the address that the user gave, or at one that it leaves in a file
 * which only its user can read. */
#ifndef FERRY_TOOLS_VALIDATE_RENDEZVOUS_H
#define FERRY_TOOLS_VALIDATE_RENDEZVOUS_H

#include <limits.h>

#include "tools/validate/validation.h"

struct ferry_rendezvous {
    struct ferry_socket_address address;
    uint64_t ticket;     /* That agents show. */
    char file[PATH_MAX]; /* "" if there is none. */
};

/* Every node, first. -EINVAL if the ticket would be one that can be guessed. */
int ferry_rendezvous_check(const struct ferry_validation *validation, struct ferry_error *error);

/* Node 0. Returns the listening socket, or a negative errno. */
int ferry_rendezvous_open(const struct ferry_validation *validation,
                          struct ferry_rendezvous *rendezvous, struct ferry_error *error);
/* Removes the file, once nobody more is expected. */
void ferry_rendezvous_withdraw(struct ferry_rendezvous *rendezvous);

/* The other nodes. One try; what it finds may have been left by a job that is over. */
int ferry_rendezvous_find(const struct ferry_validation *validation,
                          struct ferry_rendezvous *rendezvous, struct ferry_error *error);

#endif
