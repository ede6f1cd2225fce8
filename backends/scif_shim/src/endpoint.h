/* Endpoints, and the way from a descriptor to one.
 *
 * An endpoint is a Unix socket, known by its inode, so any duplicate of the descriptor finds it. It
 * is freed once the process has no descriptor for it left. Locks are taken in this order: a link's,
 * the table's, an endpoint's, shim_memory_lock. */
#ifndef SHIM_ENDPOINT_H
#define SHIM_ENDPOINT_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "engine.h"
#include "files.h"
#include "link.h"
#include "machine.h"
#include "space.h"

enum shim_state {
    SHIM_UNBOUND,
    SHIM_BOUND,
    SHIM_LISTENING,
    SHIM_CONNECTING,
    SHIM_CONNECTED, /* For good: the link's peer may have gone since. */
};

struct shim_endpoint {
    struct shim_endpoint *next;
    uint64_t inode;
    uint32_t references; /* The table's, and one for each call under way. */
    bool seen;           /* Scratch, for a sweep. */
    bool was_closed;     /* Once, at least: any duplicate may be the last. */

    pthread_mutex_t lock;
    struct shim_machine machine;
    enum shim_state state;
    uint16_t port;
    struct scif_portID peer;

    bool refuses_all; /* Listening, with no backlog. */
    bool stopped_listening;
    bool has_accepted;
    uint32_t acceptors;

    bool uncollected;  /* The outcome of a connect has yet to be returned. */
    int connect_error; /* That outcome, once the state is not CONNECTING. */
    uint64_t connect_deadline_ns;

    struct shim_link link;
    bool peer_gone;
    uint64_t peer_closes_seen;
    uint64_t transfers;
    int trusted_descriptor; /* Until then it, and the peer, are taken to be open without asking. */
    uint64_t trusted_until_ns;

    struct shim_space own_space;
    struct shim_space peer_space;
    struct shim_file *arena;
    struct shim_file_set files;
    struct shim_file_set files_sent;
    int mapping_hold; /* A duplicate that keeps the endpoint open for scif_mmap, or -1. */
    struct shim_engine engine;
    uint8_t *bounce; /* For misaligned transfers, once there has been one. */
};

/* One call of the API on an endpoint. */
struct shim_call {
    struct shim_endpoint *endpoint;
    int descriptor;
    bool trusted; /* Found without asking the kernel. */
    bool holding; /* `descriptor` is the call's own duplicate. */
};

/* Returns a new socket with the buffer size that stream.c needs. */
int shim_socket_create(void);
void shim_socket_prepare(int socket);

/* An endpoint that no descriptor finds until it is published; else it must be destroyed. */
struct shim_endpoint *shim_endpoint_create(const struct shim_machine *machine);
int shim_endpoint_publish(struct shim_endpoint *endpoint, int socket);
void shim_endpoint_destroy(struct shim_endpoint *endpoint);
/* Under its lock, once its link is there. */
void shim_endpoint_connected(struct shim_endpoint *endpoint);
/* Puts an unbound socket in place of the call's, which is spent. Needs the endpoint's lock. */
int shim_endpoint_renew(const struct shim_call *call);

/* -EBADF, or -ENOTTY for a descriptor of something else. With `hurried`, an endpoint that is busy
 * with transfers is found with no system call. */
int shim_call_begin(struct shim_call *call, int descriptor, bool hurried);
/* Before blocking: keeps the endpoint open even if another thread closes the descriptor. */
void shim_call_hold(struct shim_call *call);
void shim_call_end(struct shim_call *call);
/* Closes the call's descriptor, with all that follows if it was the last. */
int shim_call_close(struct shim_call *call);

/* Lets go of endpoints whose last mapping has gone. */
void shim_endpoints_release_unmapped(void);

void shim_endpoints_before_fork(void);
void shim_endpoints_after_fork(bool in_child);

#endif
