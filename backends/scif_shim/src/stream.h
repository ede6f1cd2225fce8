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

#endif
