/* Ports and connections. Each call returns what its namesake in scif.h does. */
#ifndef SHIM_CONNECT_H
#define SHIM_CONNECT_H

#include "endpoint.h"

int shim_open(void);
int shim_close(struct shim_call *call);
int shim_bind(struct shim_call *call, uint16_t port);
int shim_listen(struct shim_call *call, int backlog);
int shim_connect(struct shim_call *call, struct scif_portID destination);
int shim_accept(struct shim_call *call, struct scif_portID *peer, int *accepted, bool wait);

/* These need the endpoint's lock. The first notes the outcome of a pending connect, if it has one;
 * the second also returns 0, -ENOTCONN or -ECONNRESET. */
void shim_connect_settle(const struct shim_call *call);
int shim_connection_state(const struct shim_call *call);

#endif
