/* What cores say to each other: ring entries, immediates and datagrams. docs/protocol.md has the
 * layouts. Decoding checks form and limits, and the receiver checks the meaning. */
#ifndef FERRY_CORE_PROTOCOL_WIRE_H
#define FERRY_CORE_PROTOCOL_WIRE_H

#include <stdbool.h>
#include <stdint.h>

#include "core/api/fabric.h"
#include "ferry.h"
#include "util/codec.h"

enum {
    FERRY_WIRE_VERSION = 3,
    FERRY_ENTRY_HEADER_SIZE = 64, /* An inline payload or a greeting follows it. */
    FERRY_IMMEDIATE_WINDOW = 16,  /* Writes with immediate that a target holds for its rank. */
};

enum ferry_entry_kind {
    /* Requests, from initiator to target. Plain success needs no answer: it is the returned tail.
     */
    FERRY_ENTRY_WRITE = 1,
    FERRY_ENTRY_SEND,
    FERRY_ENTRY_READ,
    FERRY_ENTRY_FETCH_ADD,
    FERRY_ENTRY_COMPARE_SWAP,
    /* Answers, from target to initiator. */
    FERRY_ENTRY_ANSWER, /* A segment of a read. */
    FERRY_ENTRY_RESULT, /* Of an atomic. */
    /* The rest control a channel, and leave in this order. */
    FERRY_ENTRY_CONNECT, /* From the initiator. */
    FERRY_ENTRY_ACCEPT,  /* From the target, as are the next two. */
    FERRY_ENTRY_ERROR,   /* `operation` is refused, and none after it is carried out. */
    FERRY_ENTRY_ADVERT,  /* `total` more receives are posted, and `immediate` more are welcome. */
    FERRY_ENTRY_CLOSE, /* The last from either end. A target carried out all before `operation`. */
    FERRY_ENTRY_SKIP,  /* In place of a segment whose channel ended before it left. */
};

enum ferry_entry_flags {
    FERRY_ENTRY_INLINE = 1,
    FERRY_ENTRY_NOTIFY = 2, /* A write with immediate. */
    FERRY_ENTRY_PLACED = 4, /* Its data went by the direct route. */
    FERRY_ENTRY_SHARED = 8, /* Its answer takes a record of the link's, not the channel's own. */
};

struct ferry_entry {
    uint8_t kind;
    uint8_t flags;
    uint8_t status;
    uint8_t version;
    uint32_t sequence;
    uint32_t channel; /* The initiator's handle, in both directions. */
    uint32_t operation;
    uint32_t total;     /* Bytes in the operation, */
    uint32_t position;  /* before this segment, */
    uint32_t length;    /* and in it, or in the greeting. */
    uint32_t immediate; /* CLOSE: the resource that ran out. */
    uint32_t region;    /* CONNECT: the target rank. */
    uint32_t check;     /* CONNECT, ACCEPT: the sender's number for its end, for the view. */
    uint64_t offset;    /* CONNECT, ACCEPT: the label of the sender's rank. */
    uint64_t source;    /* Where to read the segment; for atomics, the operand or the result. */
    uint64_t key;       /* To read it with; for compare-swap, the value compared. */
};

/* Encoding leaves `entry` alone. */
void ferry_entry_encode(struct ferry_entry *entry, uint8_t *bytes);
bool ferry_entry_decode(const uint8_t *bytes, struct ferry_entry *entry);

static inline bool ferry_entry_is_last(const struct ferry_entry *entry)
{
    return entry->position + entry->length == entry->total;
}

static inline bool ferry_entry_has_data(uint32_t kind)
{
    return kind == FERRY_ENTRY_WRITE || kind == FERRY_ENTRY_SEND || kind == FERRY_ENTRY_ANSWER;
}

static inline bool ferry_entry_is_atomic(uint32_t kind)
{
    return kind == FERRY_ENTRY_FETCH_ADD || kind == FERRY_ENTRY_COMPARE_SWAP;
}

static inline bool ferry_entry_awaits_answer(uint32_t kind)
{
    return kind == FERRY_ENTRY_READ || ferry_entry_is_atomic(kind);
}

static inline bool ferry_entry_is_control(uint32_t kind)
{
    return kind >= FERRY_ENTRY_CONNECT;
}

/* A link has a pair of rings for the channels that each end initiates. */
enum ferry_side {
    FERRY_INITIATING, /* This end sends requests, and takes answers. */
    FERRY_ANSWERING,
    FERRY_SIDES,
};

static inline enum ferry_side ferry_other_side(enum ferry_side side)
{
    return side == FERRY_INITIATING ? FERRY_ANSWERING : FERRY_INITIATING;
}

/* The 32 bits of an immediate: three counts, each what is new since the last; the sender's side;
 * and a request. */
enum {
    FERRY_IMMEDIATE_ENTRIES_MAX = 511,
    FERRY_IMMEDIATE_COUNT_MAX = 1023,
    FERRY_IMMEDIATE_SIDE_SHIFT = 9,
    FERRY_IMMEDIATE_TAIL_SHIFT = 10,
    FERRY_IMMEDIATE_GRANT_SHIFT = 20,
    FERRY_IMMEDIATE_REQUEST_SHIFT = 30,
};

enum ferry_credit_request {
    FERRY_CREDIT_NO_REQUEST,
    FERRY_CREDIT_SOFT_REQUEST,
    FERRY_CREDIT_HARD_REQUEST,
};

enum ferry_datagram_type {
    /* About links: */
    FERRY_DATAGRAM_REQUEST = 1,
    FERRY_DATAGRAM_REPLY,
    FERRY_DATAGRAM_READY,
    FERRY_DATAGRAM_CLOSE,
    FERRY_DATAGRAM_CLOSED,
    FERRY_DATAGRAM_PROBE,
    FERRY_DATAGRAM_ALIVE,
    /* The rest are about tagged messages. From the sender: */
    FERRY_DATAGRAM_OFFER,
    FERRY_DATAGRAM_CHUNK,
    FERRY_DATAGRAM_POLL,
    FERRY_DATAGRAM_CANCEL,
    /* From the receiver: */
    FERRY_DATAGRAM_STATE,
    FERRY_DATAGRAM_GO,
    /* From a core that has no such rank: */
    FERRY_DATAGRAM_GONE,
};

enum ferry_params_flags {
    FERRY_PARAMS_EMBEDDED = 1,  /* This end runs inside a rank, whose regions take RDMA writes. */
    FERRY_PARAMS_KEEPALIVE = 2, /* It has a second queue pair. */
    FERRY_PARAMS_NO_CREDITS = 4,
};

/* What an end offers. Each size settles on the smaller of the two. */
struct ferry_params {
    uint8_t flags;
    uint8_t reads;
    uint16_t ring_entries;
    uint16_t inline_size;
    uint16_t credit_window;
    uint16_t mtu;
    uint32_t segment_size;
    uint32_t first_sequence;
    uint64_t label;
    uint64_t ring_address;
    uint64_t ring_key;
    struct ferry_qp_address qp;
    struct ferry_qp_address keepalive_qp;
};

enum ferry_message_state {
    FERRY_MESSAGE_TAKEN,
    FERRY_MESSAGE_PARKED, /* Its header is held; GO will ask for the bytes. */
    FERRY_MESSAGE_BUSY,   /* Not taken, for want of room. */
    FERRY_MESSAGE_AGAIN,  /* Not taken; offer it again now. */
    FERRY_MESSAGE_LOST,   /* The receiver gave up waiting for the sender. */
    FERRY_MESSAGE_TOKEN,  /* Not taken; offer it again with this token. */
};

enum {
    FERRY_DATAGRAM_HEADER_SIZE = 58,
    FERRY_DATAGRAM_FROM_AT = 10, /* In every version, so that a refused peer can be named. */
    FERRY_CHUNK_HEADER_SIZE = FERRY_DATAGRAM_HEADER_SIZE + 13,
    FERRY_OFFER_HEADER_SIZE = FERRY_DATAGRAM_HEADER_SIZE + 26,
    FERRY_EAGER_SIZE = FERRY_DATAGRAM_SIZE_MIN - FERRY_OFFER_HEADER_SIZE,
    FERRY_CHUNK_WINDOW = 1024, /* Chunks that a GO's bitmap covers. */
};

/* Only the fields that a type uses are read or written. */
struct ferry_datagram {
    uint8_t type;
    uint64_t job_key;
    struct ferry_address from;
    uint32_t to_core;
    uint32_t to_rank;

    /* Each end numbers its links in the order that it makes them. 0 is "not yet known". */
    uint32_t to_link;
    uint32_t from_link;
    uint32_t generation; /* How often the link has been restarted. */
    uint8_t active;      /* The sender is the end that connects second. */
    uint8_t working;     /* ALIVE: the sender waits for its own devices or pools. */
    struct ferry_params params;
    uint8_t status;
    uint8_t resource;
    /* Of the sender's rings, counted from their start: entries that it keeps, and has consumed. */
    uint32_t heads[FERRY_SIDES];
    uint32_t tails[FERRY_SIDES];

    uint32_t sequence;
    uint32_t length; /* OFFER: of the message. */
    uint32_t chunk;  /* CHUNK: its number. GO: the first that is missing. */
    uint16_t round;  /* CHUNK, POLL: the burst. GO: the last burst whose end was seen. */
    uint16_t chunk_size;
    uint8_t burst; /* GO: most chunks at a time. CHUNK: 1 on the last of a burst. */
    uint8_t state;
    uint16_t depth;     /* OFFER: most messages that the sender has pending. */
    uint32_t token;     /* OFFER, STATE: names the receiver's record of the sender. */
    uint32_t memory_ms; /* STATE: it has forgotten no sender that it heard since then. */
    uint64_t tag;

    struct ferry_blob payload; /* A message's bytes, a GO's bitmap, or with parameters the host. */
};

enum ferry_decoding {
    FERRY_DECODED,
    FERRY_MALFORMED,
    FERRY_OTHER_VERSION,
};

/* Returns the length, and leaves `datagram` alone. */
uint32_t ferry_datagram_encode(struct ferry_datagram *datagram, uint8_t *bytes);
/* The payload points into `bytes`. */
enum ferry_decoding ferry_datagram_decode(const uint8_t *bytes, uint32_t length,
                                          struct ferry_datagram *datagram);

#endif
