/* The messages on the bus: commands from a rank to its core, and reports back. docs/protocol.md has
 * the layouts. Decoding checks form and limits, and the core checks the meaning. Only the fields
 * that a type uses are read or written. */
#ifndef FERRY_CORE_PROTOCOL_COMMAND_H
#define FERRY_CORE_PROTOCOL_COMMAND_H

#include <stdbool.h>
#include <stdint.h>

#include "core/api/bus.h"
#include "core/api/counters.h"
#include "ferry.h"
#include "util/codec.h"

enum {
    FERRY_BUS_VERSION = 3,
    FERRY_GREETING_MAX = 128, /* What a channel's ranks tell each other as it is made. */
    FERRY_POST_HEADER_MAX = 80,
    FERRY_SPAN_SIZE = 16,
    /* A channel has room for one operation, or receive, of its own. For the rest a rank has a store
     * of each kind, which holds what this many full queues need. */
    FERRY_STORE_QUEUES = 8,
    FERRY_STATUS_COUNT = FERRY_DISCONNECTED + 1,
};

/* Part of a scatter list. */
struct ferry_span {
    uint32_t region;
    uint32_t length;
    uint64_t offset;
};

enum ferry_command_type {
    FERRY_COMMAND_HELLO = 1,
    FERRY_COMMAND_REGISTER,
    FERRY_COMMAND_DEREGISTER,
    FERRY_COMMAND_CONNECT,
    FERRY_COMMAND_ACCEPT,
    FERRY_COMMAND_REJECT,
    FERRY_COMMAND_CLOSE,
    FERRY_COMMAND_POST,
    FERRY_COMMAND_MESSAGE_SEND,
    FERRY_COMMAND_MESSAGE_RECEIVE,
    FERRY_COMMAND_MESSAGE_CANCEL,
};

enum ferry_command_flags {
    FERRY_COMMAND_INLINE = 1,     /* POST: `payload` stands in place of spans. */
    FERRY_COMMAND_ANY_ORIGIN = 2, /* MESSAGE_RECEIVE. */
    FERRY_COMMAND_SHARED = 4,     /* POST: it takes a record of the rank's store. */
    FERRY_COMMAND_EAGER = 8,      /* HELLO: the rank asks for eager completion. */
};

struct ferry_command {
    uint8_t type;
    uint8_t op;
    uint8_t fence;
    uint8_t flags;
    uint8_t status;
    uint8_t resource; /* REJECT: what ran out. */
    uint8_t span_count;
    uint16_t version;
    uint32_t handle; /* The rank's own name for the region, channel or message. */
    uint32_t request;
    uint32_t access;
    uint32_t secret; /* REGISTER: that of its short key. */
    uint32_t immediate;
    uint32_t queue_depth;
    uint32_t message_depth;
    uint32_t process; /* HELLO, whose `payload` is the name of the job. */
    uint32_t total;   /* Set by decoding: the bytes in the spans or the payload. */
    uint64_t job_key;
    uint64_t label;
    uint64_t connect_timeout_ns; /* HELLO: 0 takes the core's. */
    uint64_t offset;             /* In the peer's region; for REGISTER, of the bus window. */
    uint64_t start;              /* REGISTER: the rank's own address of the first byte. */
    uint64_t length;
    uint64_t operand;
    uint64_t compare;
    uint64_t tag;
    struct ferry_key key;
    struct ferry_address peer;
    struct ferry_blob payload;
    struct ferry_span spans[FERRY_BUFFERS_MAX];
};

enum ferry_report_type {
    FERRY_REPORT_WELCOME = 1,
    FERRY_REPORT_REGISTERED,
    FERRY_REPORT_DEREGISTERED,
    FERRY_REPORT_REQUEST,
    FERRY_REPORT_OPENED,
    FERRY_REPORT_DONE,
    FERRY_REPORT_IMMEDIATE,
    FERRY_REPORT_RECEIVED,
    FERRY_REPORT_CLOSED,
    FERRY_REPORT_MESSAGE_SENT,
    FERRY_REPORT_MESSAGE_RECEIVED,
};

struct ferry_report {
    uint8_t type;
    uint8_t status;
    uint32_t handle; /* As in the command; for REQUEST, the core's name for it. */
    /* DONE: how many more operations succeeded, and how many more left the core's queue. `value` is
     * that of the last to succeed, if it was an atomic. CLOSED: how many to flush ahead of the one
     * that has the status. */
    uint32_t completed;
    uint32_t finished;
    uint32_t length;
    uint32_t immediate;
    uint32_t inline_size;
    uint32_t segment_size;
    uint32_t queue_depth;
    uint32_t message_depth;
    uint64_t
        value; /* MESSAGE_RECEIVED: the tag. WELCOME: the connect timeout. Else what ran out. */
    struct ferry_key key;
    struct ferry_address address;
    struct ferry_blob greeting;
};

/* Encoding returns the length, at most FERRY_BUS_MESSAGE_MAX, and leaves its argument alone.
 * Decoding returns false for a malformed message; blobs then point into `bytes`. */
uint32_t ferry_command_encode(struct ferry_command *command, uint8_t *bytes);
bool ferry_command_decode(const uint8_t *bytes, uint32_t length, struct ferry_command *command);
uint32_t ferry_report_encode(struct ferry_report *report, uint8_t *bytes);
bool ferry_report_decode(const uint8_t *bytes, uint32_t length, struct ferry_report *report);

/* Says in an encoded POST whether it takes a record of the store. */
void ferry_post_set_shared(uint8_t *bytes, bool shared);

static inline bool ferry_op_is_atomic(uint32_t op)
{
    return op == FERRY_OP_FETCH_ADD || op == FERRY_OP_COMPARE_SWAP;
}

/* Whether it names a place in a peer's region. */
static inline bool ferry_op_has_key(uint32_t op)
{
    return op <= FERRY_OP_COMPARE_SWAP && op != FERRY_OP_SEND;
}

/* Whether its buffers are a source. */
static inline bool ferry_op_pushes(uint32_t op)
{
    return op <= FERRY_OP_SEND;
}

static inline bool ferry_op_has_buffers(uint32_t op)
{
    return op <= FERRY_OP_READ || op >= FERRY_OP_RECEIVE;
}

#endif
