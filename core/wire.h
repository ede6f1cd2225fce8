/* What cores say to each other: ring entries, immediates and datagrams. docs/protocol.md has the
 * layouts. Decoding checks form and limits, and the receiver checks the meaning. */
#ifndef FERRY_CORE_WIRE_H
#define FERRY_CORE_WIRE_H

#include <stdbool.h>
#include <stdint.h>

#include "core/codec.h"
#include "core/fabric.h"
#include "ferry.h"

enum {
    FERRY_WIRE_VERSION = 1,
    FERRY_ENTRY_HEADER_SIZE = 64, /* An inline payload follows it. */
};

enum ferry_entry_kind {
    /* Requests, from initiator to target. */
    FERRY_ENTRY_WRITE = 1,
    FERRY_ENTRY_SEND,
    FERRY_ENTRY_READ,
    FERRY_ENTRY_FETCH_ADD,
    FERRY_ENTRY_COMPARE_SWAP,
    /* Completions, from target to initiator. Plain success needs none: it is the returned tail. */
    FERRY_ENTRY_ANSWER, /* A segment of a read. */
    FERRY_ENTRY_RESULT, /* Of an atomic. */
    FERRY_ENTRY_ADVERT, /* `total` more receives are posted. */
    FERRY_ENTRY_ERROR,
};

enum ferry_entry_flags {
    FERRY_ENTRY_INLINE = 1,
    FERRY_ENTRY_NOTIFY = 2, /* A write with immediate. */
    FERRY_ENTRY_PLACED = 4, /* Its data went by the direct route. */
};

struct ferry_entry {
    uint8_t kind;
    uint8_t flags;
    uint8_t status;
    uint8_t version;
    uint32_t sequence;
    uint32_t operation;
    uint32_t total;    /* Bytes in the operation, */
    uint32_t position; /* before this segment, */
    uint32_t length;   /* and in it. */
    uint32_t immediate;
    uint32_t region;
    uint32_t check;
    uint64_t offset;
    uint64_t source; /* Where to read the segment; for atomics, the operand or the result. */
    uint64_t key;    /* To read it with; for compare-swap, the value compared. */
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

/* The 32 bits of an immediate: three counts, each what is new since the last, and a request. */
enum {
    FERRY_IMMEDIATE_COUNT_MAX = 1023,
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

enum ferry_terms_flags {
    FERRY_TERMS_DIRECT = 1,    /* This end's regions take RDMA writes. */
    FERRY_TERMS_SAME_HOST = 2, /* REPLY: the channel uses the shortcut. */
    FERRY_TERMS_NO_CREDITS = 4,
};

/* What an end offers in a REQUEST, or what was agreed in a REPLY. */
struct ferry_terms {
    uint8_t lowest_version;
    uint8_t highest_version;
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
};

enum ferry_message_state {
    FERRY_MESSAGE_TAKEN,
    FERRY_MESSAGE_PARKED, /* Its header is held; GO will ask for the bytes. */
    FERRY_MESSAGE_BUSY,   /* Not taken, for want of room. */
    FERRY_MESSAGE_AGAIN,  /* Not taken; offer it again now. */
    FERRY_MESSAGE_LOST,   /* The receiver gave up waiting for the sender. */
};

enum {
    FERRY_DATAGRAM_HEADER_SIZE = 58,
    FERRY_CHUNK_HEADER_SIZE = FERRY_DATAGRAM_HEADER_SIZE + 13,
    FERRY_OFFER_HEADER_SIZE = FERRY_DATAGRAM_HEADER_SIZE + 20,
    FERRY_EAGER_SIZE = FERRY_DATAGRAM_SIZE_MIN - FERRY_OFFER_HEADER_SIZE,
    FERRY_CHUNK_WINDOW = 1024, /* Chunks that a GO's bitmap covers. */
};

/* Only the fields that a type uses are read or written. */
struct ferry_datagram {
    uint8_t type;
    uint64_t job_key;
    struct ferry_address from;
    uint32_t to_epoch;
    uint32_t to_rank;

    uint32_t to_channel; /* 0 until the initiator has had the reply. */
    uint32_t from_channel;
    uint32_t nonce; /* Chosen by the initiator, and not reused. */
    struct ferry_terms terms;
    uint8_t status;
    uint32_t tail; /* CLOSE, CLOSED: entries taken in all, or 0. */

    uint32_t sequence;
    uint32_t length; /* OFFER: of the message. */
    uint32_t chunk;  /* CHUNK: its number. GO: the first that is missing. */
    uint16_t round;  /* CHUNK, POLL: the burst. GO: the last burst whose end was seen. */
    uint16_t chunk_size;
    uint8_t burst; /* GO: most chunks at a time. CHUNK: 1 on the last of a burst. */
    uint8_t state;
    uint64_t tag;

    struct ferry_blob payload; /* A greeting, a message's bytes, or a GO's bitmap. */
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
