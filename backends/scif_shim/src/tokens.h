/* The bytes on a connection's socket, which serve only poll(2). stream.c says when they are due. */
#ifndef SHIM_TOKENS_H
#define SHIM_TOKENS_H

#include <stddef.h>

#include "link.h"

/* Ballast makes the sender's socket unwritable until the other end takes it. */
enum {
    SHIM_BALLAST_SIZE = 4096
};

/* At most SHIM_BALLAST_SIZE. */
void shim_tokens_send(int socket, size_t count);
/* Takes those that `stream` owes, and `more`. */
void shim_tokens_take(struct shim_stream *stream, int socket, uint32_t more);

#endif
