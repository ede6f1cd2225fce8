/* What the two ends of a connection share: a file in memory, with a half for each. Nothing in it
 * is locked between the ends, so an end that is stopped never holds the other up. */
#ifndef SHIM_LINK_H
#define SHIM_LINK_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    SHIM_STREAM_SIZE = 4096,
    SHIM_STREAM_CAPACITY = SHIM_STREAM_SIZE - 1,
    SHIM_PIECES_MAX = 16384,
    SHIM_CHANGES_KEPT = 256,
};

/* stream.c explains the tokens. */
struct shim_stream {
    uint32_t used;
    uint32_t head;
    uint32_t tail;
    uint32_t tokens_owed;
    uint8_t bytes[SHIM_STREAM_SIZE];
};

/* Pages of one file. */
struct shim_extent {
    uint64_t device;
    uint64_t inode;
    uint64_t offset;
    uint64_t length;
};

/* A window is one or more pieces. */
struct shim_piece {
    uint64_t serial; /* 0 in a free slot. Also the byte of the file that a mapping locks. */
    uint64_t offset;
    uint64_t window_end;
    uint64_t window_start;
    struct shim_extent extent;
    uint32_t rights;
    uint32_t retired; /* Unregistered, but the peer still has it mapped. */
};

struct shim_half {
    struct shim_stream out;
    uint64_t started __attribute__((aligned(64))); /* Transfers and signals of this end. */
    uint64_t finished;                             /* All up to this one are over. */
    uint64_t copied; /* The latest that was a transfer. Two signals never wait for each other. */
    uint64_t closes __attribute__((aligned(64))); /* Grows when it may have gone. */
    uint64_t version;                             /* Counts the changes to `pieces`. */
    uint64_t first_serial;
    uint32_t serials_used;
    uint32_t slots_used;
    uint32_t first_free_slot;            /* None before it is free. */
    uint32_t changes[SHIM_CHANGES_KEPT]; /* The slot of each of the latest, by its version. */
    struct shim_piece pieces[SHIM_PIECES_MAX];
};

/* Shared only with forked copies of this end. */
struct shim_locks {
    pthread_mutex_t send;
    pthread_mutex_t receive;
    pthread_mutex_t windows;
};

struct shim_link {
    struct shim_half *halves; /* NULL until connected. */
    struct shim_half *own;
    struct shim_half *peer;
    struct shim_locks *locks;
    int courier; /* Carries the files behind windows, out of sight of poll(2). */
};

/* The accepting end makes the link and grants it over `socket`; the connecting end takes it, or
 * gets -EAGAIN until it has come. */
int shim_link_grant(struct shim_link *link, int socket);
int shim_link_take(struct shim_link *link, int socket);
void shim_link_close(struct shim_link *link);

/* Waits until `half` has finished `ticket`. -ECONNRESET if the peer dies first, and -EBUSY after
 * SHIM_PATIENCE_NS, which means that its process is stopped. */
#define SHIM_PATIENCE_NS UINT64_C(2000000000)
int shim_link_await(const struct shim_link *link, const struct shim_half *half, uint64_t ticket);
/* Waits for all that the peer has started. */
void shim_link_quiesce(const struct shim_link *link);

#endif
