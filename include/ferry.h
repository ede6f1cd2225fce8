/* libferry: RDMA for a rank, through the proxy on its host or on an adapter of its own.
 *
 * One thread at a time uses a context. Calls return 0 or a negative errno, and write their outputs
 * only on success. The outcome of anything that takes time is an event from ferry_poll.
 *
 * What a rank is promised:
 * 1. Each accepted operation completes exactly once, in posting order on its connection. An
 *    unsignalled success is reported by the next signalled completion. Receives have their own
 * order.
 * 2. Success means that the bytes are in the target's memory, and that no other byte changed.
 *    Failure leaves the target range undefined.
 * 3. A notification (immediate, receive) comes in order, after its data and all earlier data on
 *    that connection, and reports the whole length.
 * 4. After an error the connection's remaining operations complete as flushed, in bounded time.
 *    Other connections carry on.
 * 5. After an operation completes, ferry no longer touches its buffer. After a region is
 *    deregistered, nobody does.
 * 6. On one connection, writes and atomics to the same bytes take effect in posting order, and a
 *    read sees earlier writes. A write may overtake an earlier read unless it is fenced.
 *
 * If the rank itself sets eager_completion, success of a write or send may mean only that its
 * source can be reused. FERRY_OP_FLUSH then gives promise 2 for all that came before it. */
#ifndef FERRY_H
#define FERRY_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FERRY_API __attribute__((visibility("default")))

#define FERRY_BUFFERS_MAX 8          /* In one scatter list. */
#define FERRY_LENGTH_MAX 0x80000000u /* Bytes in one operation or message. */
#define FERRY_PRIVATE_DATA_MAX 64    /* Bytes with a connect, accept or reject. */
#define FERRY_ANY_TAG (~(uint64_t)0)

struct ferry_context;
struct ferry_connection;
struct ferry_region;

/* Names a rank. Addresses and keys are plain bytes that may be sent to other ranks by any means. */
struct ferry_address {
    uint8_t bytes[40];
};

/* An address for other libraries' formats, which have less room. */
struct ferry_short_address {
    uint8_t bytes[25];
};

/* Lets ranks of the same job reach a region. */
struct ferry_key {
    uint8_t bytes[32];
};

enum ferry_role {
    FERRY_ROLE_FAR,  /* A card that sends and receives through the proxy. */
    FERRY_ROLE_NEAR, /* A card that sends through it, and receives on its own queue pairs. */
    FERRY_ROLE_HOST, /* Reaches the adapter itself. It and NEAR make progress only inside calls. */
};

enum ferry_status {
    FERRY_OK,
    FERRY_FLUSHED,       /* Not carried out, or not wholly, because the connection ended. */
    FERRY_LOCAL_ACCESS,  /* A local buffer is not, or no longer, registered for this use. */
    FERRY_REMOTE_ACCESS, /* Bad key, range, right or alignment at the target. */
    FERRY_TOO_LONG,      /* The receive buffer is too small; nothing was written to it. */
    FERRY_TIMED_OUT,     /* The peer stopped answering. */
    FERRY_LINK_LOST,     /* The fabric failed, or the peer is gone. */
    FERRY_PROXY_LOST,    /* This rank's proxy is gone. */
    FERRY_REJECTED,      /* The peer called ferry_reject. */
    FERRY_UNREACHABLE,   /* No such rank, or it does not listen on that service. */
    FERRY_NO_RESOURCES,  /* Something ran out in set-up; the event's `value` says what. */
    FERRY_PROTOCOL,      /* The peer broke the protocol, or speaks another version. */
    FERRY_DISCONNECTED,  /* One side called ferry_disconnect. */
};

/* What ran out, here or at the peer. ferry_resource_text names the setting that governs it. */
enum ferry_resource {
    FERRY_RESOURCE_MEMORY,
    FERRY_RESOURCE_DEVICE, /* The adapter's queue pairs, keys or address handles. */
    FERRY_RESOURCE_RECEIVES,
    FERRY_RESOURCE_CONNECTIONS,
};

/* Any region can be the source of local operations. */
enum ferry_access {
    FERRY_ACCESS_LOCAL_WRITE = 1, /* Receives and reads may land in it. */
    FERRY_ACCESS_REMOTE_WRITE = 2,
    FERRY_ACCESS_REMOTE_READ = 4,
    FERRY_ACCESS_REMOTE_ATOMIC = 8,
    FERRY_ACCESS_ALL = 15,
};

enum ferry_op {
    FERRY_OP_WRITE,
    FERRY_OP_WRITE_IMM, /* Also raises FERRY_EVENT_IMMEDIATE at the target; uses no receive. */
    FERRY_OP_SEND,      /* Waits, with all behind it, until the peer has posted a receive. */
    FERRY_OP_READ,
    FERRY_OP_FETCH_ADD, /* Atomics act on 8 aligned bytes, atomically with respect to each other. */
    FERRY_OP_COMPARE_SWAP,
    FERRY_OP_FLUSH, /* Moves nothing; completes once all earlier operations have taken effect. */
    FERRY_OP_RECEIVE,
    FERRY_OP_MESSAGE_SEND,
    FERRY_OP_MESSAGE_RECEIVE,
};

/* What an operation waits for before it starts. */
enum ferry_fence {
    FERRY_FENCE_NONE,
    FERRY_FENCE_WEAK,   /* Earlier reads and atomics. */
    FERRY_FENCE_STRONG, /* All earlier operations. */
    FERRY_FENCE_AUTO,   /* The cheapest that orders it after earlier work: WEAK on every fabric. */
};

enum ferry_work_flags {
    FERRY_UNSIGNALLED = 1, /* No event if it succeeds. Receives are always signalled. */
    FERRY_MORE = 2,        /* More posts follow at once: this one may wait for them or a poll. */
};

struct ferry_buffer {
    void *address;
    size_t length;
    struct ferry_region *region; /* Holds the buffer; ignored if `length` is 0. */
};

/* Read only during ferry_post. The buffers' bytes belong to ferry until the completion. */
struct ferry_work {
    uint64_t id; /* Comes back in the completion. */
    enum ferry_op op;
    enum ferry_fence fence;
    uint32_t flags;
    uint32_t buffer_count;
    const struct ferry_buffer *buffers; /* None for atomics and flush. */
    const struct ferry_key *key;        /* Writes, reads and atomics: the peer's region, */
    uint64_t offset;                    /* and the place in it. */
    uint32_t immediate;                 /* WRITE_IMM and SEND. */
    uint64_t operand;                   /* To add, or to swap in. */
    uint64_t compare;
};

enum ferry_event_kind {
    /* `op`, `id`, `status`; on success `length`. Atomics give the old `value`; a receive gives
     * `immediate`; a message receive gives its tag in `value`, and `origin`. With FERRY_TOO_LONG,
     * a receive's `length` is what was sent. `connection` is NULL for messages. */
    FERRY_EVENT_COMPLETION,
    FERRY_EVENT_IMMEDIATE, /* A peer's WRITE_IMM has landed: `connection`, `immediate`, `length`. */
    /* A peer asks to connect: `connection`, `origin`, the service in `value`. Accept or reject. */
    FERRY_EVENT_CONNECT_REQUEST,
    FERRY_EVENT_CONNECTED,
    /* The last event of every connection, made or not, after all its completions; `status` says
     * why. The connection stays valid until the next ferry_poll. */
    FERRY_EVENT_DISCONNECTED,
    /* The proxy is gone. Every connection ends; close the context and open another. */
    FERRY_EVENT_PROXY_LOST,
};

struct ferry_event {
    enum ferry_event_kind kind;
    enum ferry_status status;
    enum ferry_op op;
    uint32_t immediate;
    uint64_t id; /* For all but completions: the id given to ferry_connect or ferry_accept. */
    uint64_t length;
    uint64_t value;
    struct ferry_connection *connection;
    struct ferry_address origin;
};

struct ferry_capabilities {
    enum ferry_role role; /* In force: a card with no verbs of its own runs as FAR. */
    uint32_t operations;  /* Bit `op` is set for each enum ferry_op that works. */
    uint32_t length_max;
    uint32_t buffers_max;
    uint32_t inline_size;
    uint32_t segment_size;
    uint32_t queue_depth;   /* Operations, and receives, pending on one connection. */
    uint32_t message_depth; /* Message sends, and receives, pending on the context. */
    uint32_t eager_message_size;
    uint32_t eager_completion; /* 1 if the weaker promise is in force. */
};

struct ferry_options {
    uint64_t job_key; /* Shared by the ranks of a job, and secret. 0 takes FERRY_JOB_KEY. */
    enum ferry_role role;
    uint64_t label; /* The rank's number, say; shown by `ferry stat`. */
    /* NULL, or "name=value" strings ending with NULL, which override the FERRY_* environment. */
    const char *const *settings;
};

/* The key of the job that a launcher started this process in: FERRY_JOB_KEY, or Open MPI's own
 * secret, or else one made from the launcher's name for the job and the user's ~/.ferry-secret,
 * which is created if it is missing. ferry_last_error says what failed. */
FERRY_API int ferry_job_key(uint64_t *key);
/* Opens the devices and waits for the proxy, with a deadline. ferry_last_error says what failed. */
FERRY_API int ferry_open(const struct ferry_options *options, struct ferry_context **context);
/* Ends all connections and frees everything. Returns how many regions, connections and operations
 * the caller had left. */
FERRY_API int ferry_close(struct ferry_context *context);
FERRY_API void ferry_query(const struct ferry_context *context,
                           struct ferry_capabilities *capabilities);
FERRY_API void ferry_address(const struct ferry_context *context, struct ferry_address *address);
/* A short address leaves out what all ranks that can reach one another have in common, such as an
 * InfiniBand subnet prefix or the first 32 bits of an IPv6 address. Expanding takes that from the
 * context's own address, and gives -ENETUNREACH if it sees that the two differ there. */
FERRY_API void ferry_address_shorten(const struct ferry_address *address,
                                     struct ferry_short_address *shortened);
FERRY_API int ferry_address_expand(const struct ferry_context *context,
                                   const struct ferry_short_address *shortened,
                                   struct ferry_address *address);

/* Memory that moves fastest: whole zeroed pages, which a forked child must not use. NULL if there
 * is none. Free with the same size. */
FERRY_API void *ferry_alloc(size_t size);
FERRY_API void ferry_free(void *memory, size_t size);

/* Both wait for the proxy; events that come meanwhile are kept for ferry_poll. Deregistering
 * fails the operations that still need the region, and so their connections. */
FERRY_API int ferry_register(struct ferry_context *context, void *address, size_t length,
                             uint32_t access, struct ferry_region **region);
FERRY_API int ferry_deregister(struct ferry_context *context, struct ferry_region *region);
FERRY_API void ferry_region_key(const struct ferry_region *region, struct ferry_key *key);
/* A key in 8 bytes, 32 bits of them secret. With the key that it expands to, the `offset` of work
 * is an address in the region's owner, and a write is placed by the core that serves the owner. */
FERRY_API uint64_t ferry_region_short_key(const struct ferry_region *region);
FERRY_API void ferry_key_expand(uint64_t short_key, struct ferry_key *key);

/* As ferry_register and ferry_deregister, but a released region may stay registered, so that
 * acquiring its memory again does not wait for the proxy. The memory may be unmapped meanwhile: a
 * region is reused only if the same pages are still there. It may end after the range and, unless
 * peers may write it, start before it: then reach it by short key. Its keys work while it is kept.
 */
FERRY_API int ferry_region_acquire(struct ferry_context *context, void *address, size_t length,
                                   uint32_t access, struct ferry_region **region);
FERRY_API int ferry_region_release(struct ferry_context *context, struct ferry_region *region);

/* Requests for a service that is not listened to end as FERRY_UNREACHABLE. Up to 16 services. */
FERRY_API int ferry_listen(struct ferry_context *context, uint32_t service);
FERRY_API int ferry_unlisten(struct ferry_context *context, uint32_t service);
/* Work may be posted at once; it starts when the connection is made. Two ranks that connect to
 * each other at the same time get two connections. */
FERRY_API int ferry_connect(struct ferry_context *context, const struct ferry_address *peer,
                            uint32_t service, const void *private_data, size_t private_length,
                            uint64_t id, struct ferry_connection **connection);
FERRY_API int ferry_accept(struct ferry_context *context, struct ferry_connection *connection,
                           const void *private_data, size_t private_length, uint64_t id);
FERRY_API int ferry_reject(struct ferry_context *context, struct ferry_connection *connection,
                           const void *private_data, size_t private_length);
/* What the peer gave to connect, accept or reject. Valid as long as the connection. */
FERRY_API const void *ferry_private_data(const struct ferry_connection *connection, size_t *length);
/* Operations that have not completed may be flushed. FERRY_EVENT_DISCONNECTED follows. */
FERRY_API void ferry_disconnect(struct ferry_context *context, struct ferry_connection *connection);

/* Any operation up to FERRY_OP_RECEIVE. -EAGAIN: the queue is full; poll, then try again.
 * -ENOTCONN: the connection is ending. -EINVAL, -EMSGSIZE, -EFAULT (a buffer outside its region),
 * -EACCES (a region that may not be written): the work is malformed. */
FERRY_API int ferry_post(struct ferry_context *context, struct ferry_connection *connection,
                         const struct ferry_work *work);
/* Waits until all operations posted so far, on every connection, have taken effect or failed.
 * Their events are kept for ferry_poll. -ETIMEDOUT after `timeout_ms`; negative is no limit. */
FERRY_API int ferry_flush_all(struct ferry_context *context, int timeout_ms);

/* Tagged messages need no connection. Each arrives once, and goes to the oldest receive that
 * matches its origin (NULL is any) and tag; those of one origin are matched in the order sent. A
 * send completes when the peer's side holds the message. Errors as ferry_post. */
FERRY_API int ferry_message_send(struct ferry_context *context, const struct ferry_address *peer,
                                 uint64_t tag, const struct ferry_buffer *buffers,
                                 uint32_t buffer_count, uint64_t id);
FERRY_API int ferry_message_receive(struct ferry_context *context,
                                    const struct ferry_address *origin, uint64_t tag,
                                    const struct ferry_buffer *buffers, uint32_t buffer_count,
                                    uint64_t id);
/* Completes every message receive that no message has matched yet as FERRY_FLUSHED. */
FERRY_API void ferry_message_cancel(struct ferry_context *context);

/* Makes progress, and returns how many events it wrote. Never waits. */
FERRY_API int ferry_poll(struct ferry_context *context, struct ferry_event *events, int capacity);
/* As ferry_poll, but sleeps until there is an event or `timeout_ms` has passed (negative: no
 * limit). It also returns, perhaps 0, once a queue that gave a post -EAGAIN has room. */
FERRY_API int ferry_wait(struct ferry_context *context, struct ferry_event *events, int capacity,
                         int timeout_ms);
/* To sleep in a loop of your own: if ferry_arm returns 0, the descriptor becomes readable when
 * ferry_poll next has something to do. -EAGAIN: poll first, try any post that was turned away,
 * and then arm again. */
FERRY_API int ferry_arm(struct ferry_context *context);
FERRY_API int ferry_descriptor(const struct ferry_context *context);

FERRY_API const char *ferry_status_text(enum ferry_status status);
FERRY_API const char *ferry_resource_text(enum ferry_resource resource);
/* Cause and remedy of this thread's last failure to open, to register or to find a job key. */
FERRY_API const char *ferry_last_error(void);
FERRY_API const char *ferry_version(void);

#ifdef __cplusplus
}
#endif

#endif
