/* The byte streams of a connection. */
#ifndef SHIM_STREAM_H
#define SHIM_STREAM_H

#include "endpoint.h"

/* Linux doubles it, and calls a socket writable while at most a quarter of that is queued. */
enum {
    SHIM_SOCKET_BUFFER = 8192
};

/* As scif_send and scif_recv, with `length` above 0. */
int shim_stream_send(struct shim_call *call, const uint8_t *bytes, uint32_t length, bool wait);
int shim_stream_receive(struct shim_call *call, uint8_t *bytes, uint32_t length, bool wait);

/* POLLIN and POLLOUT, as the streams of a connected endpoint have them. */
int shim_stream_events(const struct shim_call *call);

/* Ballast makes the sender's socket unwritable until the other end takes it. */
void shim_stream_send_ballast(int socket);
void shim_stream_take_ballast(const struct shim_link *link, int socket);

#endif
