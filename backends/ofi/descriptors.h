/* Finds the descriptors that libfabric opens, which it neither shows nor keeps from children.
 *
 * Each is told from the program's own by what it is, never by its number alone. The caller holds
 * forks off (os/descriptors.h) from the call that opens one until it has been found. All that are
 * found are made private. */
#ifndef FERRY_BACKENDS_OFI_DESCRIPTORS_H
#define FERRY_BACKENDS_OFI_DESCRIPTORS_H

#include "backends/ofi/address.h"

/* The number that the next descriptor will have, unless another thread is quicker; or -EMFILE.
 * `open` is any open descriptor. */
int ferry_ofi_next_descriptor(int open);

enum ofi_socket_kind {
    OFI_SOCKET_DATAGRAM,
    OFI_SOCKET_LISTENER,
    OFI_SOCKET_DIALLED, /* Not yet private: that tells it from others with its port. */
    OFI_SOCKET_ACCEPTED,
};

struct ofi_socket_query {
    enum ofi_socket_kind kind;
    const union ofi_socket *local;
    const union ofi_socket *peer; /* NULL for any. */
};

bool ferry_ofi_socket_matches(int descriptor, const struct ofi_socket_query *query);
/* Looks first just below `near`. Returns the descriptor or a negative errno. */
int ferry_ofi_find_socket(int near, const struct ofi_socket_query *query);

/* The descriptor of a completion or event queue, and the pair of sockets by which a software
 * provider signals it. `signal` is the end that it reads, or negative. Returns 0 or a negative
 * errno. */
int ferry_ofi_adopt_queue(int descriptor, int *signal);
/* The adapter's device files. While a child holds them, the kernel keeps the queue pairs of a
 * process that has died. */
void ferry_ofi_adopt_adapters(void);

#endif
