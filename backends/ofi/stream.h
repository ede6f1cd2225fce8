/* What the backend does to the TCP socket under an endpoint, since libfabric has no call for it.
 * A negative descriptor stands for a provider that has no such socket, and nothing is done. */
#ifndef FERRY_BACKENDS_OFI_STREAM_H
#define FERRY_BACKENDS_OFI_STREAM_H

#include <stdbool.h>
#include <stdint.h>

enum {
    /* A peer's kernel answers whether or not the process runs. After this long without a packet
     * from it, the host counts as gone. */
    OFI_SILENCE_MAX_S = 7
};

/* Turns on TCP's keepalive, and lets no call on it wait. Accepted sockets inherit the former. */
int ferry_ofi_stream_prepare(int descriptor);
/* While it is corked, small sends share a packet. */
void ferry_ofi_stream_cork(int descriptor, bool corked);
/* Resets the connection, and discards what is queued both ways. The next receive fails. */
void ferry_ofi_stream_abort(int descriptor);
bool ferry_ofi_stream_has_ended(int descriptor);

struct ofi_stream_state {
    bool waiting;     /* For the peer to take or acknowledge bytes; the keepalive is off then. */
    bool overdue;     /* A retransmission or a probe is unanswered. */
    bool unread;      /* Bytes wait for us, so the peer may be silent for want of room here. */
    uint32_t packets; /* Received so far; 0 before Linux 4.2. */
};

struct ofi_stream_state ferry_ofi_stream_state(int descriptor);

#endif
