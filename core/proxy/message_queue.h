/* Tagged messages over datagrams: one rank's posted sends and receives, and its peers.
 *
 * A sender offers one message at a time to a peer, which keeps them in order. A small one travels
 * in its offer. For a large one the receiver says GO once a receive matches, and the chunks are
 * copied straight into place; each GO carries a bitmap, so only what is missing is sent again.
 *
 * A receiver remembers each sender, so that no message arrives twice, and forgets one that has long
 * been silent. An offer must carry the token of that record, so a stale one cannot start a new one.
 */
#ifndef FERRY_CORE_PROXY_MESSAGE_QUEUE_H
#define FERRY_CORE_PROXY_MESSAGE_QUEUE_H

#include "core/proxy/rank.h"

struct ferry_peer;

/* A posted send or receive. */
struct ferry_message {
    struct ferry_list node;
    struct ferry_address peer; /* Destination, or the origin wanted and then found. */
    uint64_t tag;
    uint32_t handle;
    uint32_t capacity;
    uint32_t length;
    uint32_t sequence;
    uint16_t chunk_size;
    bool posted;
    bool is_receive;
    bool any_origin;
    bool matched;
    bool done; /* Its status is known; a receive may still wait for earlier ones of its peer. */
    enum ferry_status status;
    uint32_t span_count;
    struct ferry_span spans[FERRY_BUFFERS_MAX];
};

/* An offer that came before its receive. */
struct ferry_offer {
    struct ferry_list node;
    struct ferry_peer *peer;
    struct ferry_packet *packet; /* Kept for its bytes, or NULL. */
    const uint8_t *bytes;        /* NULL if they have to be asked for. */
    uint64_t tag;
    uint32_t sequence;
    uint32_t length;
    uint16_t chunk_size;
    bool overflow; /* It is one of its peer's `headers`. */
};

/* Which of FERRY_CHUNK_WINDOW chunks, from `base`, have arrived. A chunk's bit is its number modulo
 * the window. */
struct ferry_chunk_map {
    uint32_t base;
    uint8_t bits[FERRY_CHUNK_WINDOW / 8];
};

struct ferry_outgoing {
    uint32_t next_sequence;
    uint32_t token;           /* The receiver's; 0 until it has told. */
    uint64_t offered_ns;      /* When the first in the queue first went with a token; or 0. */
    bool doubted;             /* It may have been taken by a record that is gone. */
    struct ferry_list queued; /* The first is being offered. */
    struct ferry_list parked;
    struct ferry_message *active;
    struct ferry_chunk_map map;
    uint32_t cursor;
    uint32_t burst_left;
    uint16_t round;
    bool offer_due;
    bool active_poll_due;
    bool parked_poll_due;
    bool go_deferred; /* The first parked one is wanted next, and so keeps its place. */
    uint32_t offer_ticks;
    uint32_t active_ticks;
    uint32_t parked_ticks;
};

enum {
    FERRY_QUESTIONS_MAX = 4
};

struct ferry_incoming {
    uint32_t token;
    bool owes_token;
    bool started;
    bool gave_up;
    uint32_t expected;
    uint32_t gave_up_before;
    struct ferry_list matched; /* The first is in transfer. */
    struct ferry_list turned_away_node;
    uint32_t turned_away;
    struct ferry_chunk_map map;
    uint16_t round;
    uint32_t ticks;
    uint32_t questions[FERRY_QUESTIONS_MAX]; /* Messages whose state is to be told. */
    uint32_t question_count;
    uint32_t offers_held;
    /* Beyond unexpected_limit the sender keeps the bytes, and these hold all that it has pending.
     */
    struct ferry_offer *headers;
    uint32_t header_count;
    struct ferry_list free_headers;
};

struct ferry_peer {
    struct ferry_message_queue *message_queue;
    struct ferry_hash_node hash_node;
    struct ferry_list node;
    struct ferry_address address;
    struct ferry_path *path;
    struct ferry_sender sender;
    struct ferry_timer timer;
    uint32_t silent_ticks;
    uint64_t heard_ns;
    bool idle; /* Its timer only waits to forget it. */
    struct ferry_outgoing out;
    struct ferry_incoming in;
};

struct ferry_message_queue {
    struct ferry_rank *rank;
    struct ferry_message *messages; /* Sends, then receives. */
    struct ferry_offer *offers;
    struct ferry_list free_offers;
    struct ferry_list unexpected;
    struct ferry_list unmatched;
    struct ferry_list turned_away; /* Peers to be told when a receive is posted. */
    struct ferry_list finished;
    struct ferry_list peers;
    struct ferry_hash peers_by_address;
    uint32_t posted;
    uint32_t unexpected_count;
    uint32_t next_sequence; /* Beyond any that a forgotten peer may still remember. */
    uint64_t forgotten_ns;  /* The latest that any peer now forgotten was heard. */
};

/* A message command. Returns false if the rank broke the protocol. */
bool ferry_message_queue_command(struct ferry_rank *rank, const struct ferry_command *command);
/* `rank` is NULL if the addressee is gone. Returns whether `packet` was kept. */
bool ferry_message_queue_datagram(struct ferry_core *core, struct ferry_rank *rank,
                                  const struct ferry_datagram *datagram,
                                  struct ferry_packet *packet);
/* Tells the rank of the messages that have finished. */
void ferry_message_queue_report(struct ferry_message_queue *message_queue);
/* Fails the messages that wait with a buffer in a region that is gone. */
void ferry_message_queue_region_gone(struct ferry_message_queue *message_queue);
void ferry_message_queue_destroy(struct ferry_rank *rank);

/* The rest is shared by the two halves. */

void ferry_message_finish(struct ferry_message_queue *message_queue, struct ferry_message *message,
                          enum ferry_status status);
/* Gives the peer a turn to send, and keeps its timer going. */
void ferry_peer_wake(struct ferry_peer *peer);
/* Fills in the header. */
void ferry_peer_address(const struct ferry_peer *peer, struct ferry_datagram *datagram);
bool ferry_peer_send(struct ferry_peer *peer, struct ferry_datagram *datagram);

enum ferry_emission {
    FERRY_NOTHING_DUE,
    FERRY_EMITTED,
    FERRY_NO_ROOM,
};

void ferry_outgoing_post(struct ferry_peer *peer, struct ferry_message *message);
enum ferry_emission ferry_outgoing_emit(struct ferry_peer *peer);
void ferry_outgoing_datagram(struct ferry_peer *peer, const struct ferry_datagram *datagram);
/* Returns whether anything is still under way. */
bool ferry_outgoing_tick(struct ferry_peer *peer);
void ferry_outgoing_finish(struct ferry_peer *peer, struct ferry_message *message,
                           enum ferry_status status);
void ferry_outgoing_fail(struct ferry_peer *peer, enum ferry_status status);

void ferry_incoming_post(struct ferry_message_queue *message_queue, struct ferry_message *message);
enum ferry_emission ferry_incoming_emit(struct ferry_peer *peer);
bool ferry_incoming_datagram(struct ferry_peer *peer, const struct ferry_datagram *datagram,
                             struct ferry_packet *packet);
bool ferry_incoming_tick(struct ferry_peer *peer);
/* Of a matched receive. */
void ferry_incoming_end(struct ferry_peer *peer, struct ferry_message *message,
                        enum ferry_status status);
void ferry_incoming_fail(struct ferry_peer *peer, enum ferry_status status);

static inline struct ferry_core *ferry_peer_core(const struct ferry_peer *peer)
{
    return peer->message_queue->rank->core;
}

static inline struct ferry_message *ferry_first_message(const struct ferry_list *list)
{
    return ferry_list_empty(list) ? NULL : FERRY_CONTAINER(list->next, struct ferry_message, node);
}

/* Retries of each type, to each peer, keep their own time. */
static inline bool ferry_peer_retry_due(const struct ferry_peer *peer, uint32_t ticks,
                                        enum ferry_datagram_type type)
{
    return ferry_retry_due(
        ticks, ferry_hash_mix(peer->message_queue->rank->address_hash + type, peer->hash_node.key));
}

static inline uint32_t ferry_message_chunks(const struct ferry_message *message)
{
    return (message->length + message->chunk_size - 1) / message->chunk_size;
}

static inline uint32_t ferry_chunk_length(const struct ferry_message *message, uint32_t chunk)
{
    return ferry_min32(message->chunk_size, message->length - chunk * message->chunk_size);
}

static inline bool ferry_chunk_map_has(const struct ferry_chunk_map *map, uint32_t chunk)
{
    return map->bits[chunk % FERRY_CHUNK_WINDOW / 8] >> chunk % 8 & 1;
}

/* The most payload that a chunk from or to this core can carry. */
static inline uint16_t ferry_chunk_size(const struct ferry_core *core)
{
    const uint32_t mtu =
        core->config.mtu < core->transport.fabric->limits.mtu ? core->config.mtu : UINT32_MAX;

    return (uint16_t)(ferry_min32(core->transport.packets.datagram_size, mtu) -
                      FERRY_CHUNK_HEADER_SIZE);
}

#endif
