/* Datagrams in and out: a pool of registered packet buffers, the receives that it feeds, address
 * handles, and a fair queue of whatever has something to send.
 *
 * Datagrams are composed only when there is room for them, so running short is a wait. */
#ifndef FERRY_CORE_LINK_PACKETS_H
#define FERRY_CORE_LINK_PACKETS_H

#include <stdbool.h>
#include <stdint.h>

#include "core/api/fabric.h"
#include "core/protocol/wire.h"
#include "util/hash.h"
#include "util/list.h"

struct ferry_share;
struct ferry_transport;

struct ferry_packet {
    struct ferry_packet *next_free;
    uint8_t *bytes;
    const struct ferry_memory *memory;
    uint32_t number;
    bool free;
};

/* A counted address handle. Each datagram in flight holds it too. */
struct ferry_path {
    struct ferry_hash_node node;
    struct ferry_route *route;
    uint32_t holders;
};

/* `send` emits at most one datagram. It returns false if there was no room, and is then called
 * again later; to send more, it asks again with ferry_sender_wake. */
struct ferry_sender {
    struct ferry_list node;
    bool (*send)(struct ferry_sender *sender);
};

struct ferry_packet_block;
struct ferry_packet_in_flight;

struct ferry_packets {
    struct ferry_packet_block *blocks;
    uint32_t block_count;
    uint32_t total;
    uint32_t free_count;
    uint32_t kept;
    uint32_t receives_posted;
    uint32_t buffer_size;
    uint32_t datagram_size;
    bool wants_growth;
    struct ferry_packet *free_list;

    struct ferry_packet_in_flight *in_flight; /* Reported in posting order. */
    uint32_t first_in_flight;
    uint32_t in_flight_count;
    struct ferry_list sending_shares;
    struct ferry_hash paths;
    uint8_t inline_bytes[FERRY_DATAGRAM_SIZE_MAX];
};

/* Returns 0 or a negative errno. Close after the fabric has stopped, even if opening failed. */
int ferry_packets_open(struct ferry_transport *transport);
void ferry_packets_close(struct ferry_transport *transport);

/* Posts the receives that are owed, lets senders send, and grows the pool if it ran short. */
void ferry_packets_serve(struct ferry_transport *transport);

/* The two datagram events of the fabric. The caller releases the packet, or keeps it. */
void ferry_packets_sent(struct ferry_transport *transport);
struct ferry_packet *ferry_packets_received(struct ferry_transport *transport, uint64_t id);
void ferry_packet_release(struct ferry_transport *transport, struct ferry_packet *packet);

/* Keeps a received packet for later, unless the receive queue, sending or another job would then
 * starve. */
bool ferry_packet_keep(struct ferry_share *share, struct ferry_packet *packet);
void ferry_packet_release_kept(struct ferry_share *share, struct ferry_packet *packet);

/* Returns FERRY_OK, FERRY_UNREACHABLE for an address that this fabric cannot reach,
 * FERRY_LINK_LOST if the device is, or FERRY_NO_RESOURCES with what is `lacking`. */
enum ferry_status ferry_path_hold(struct ferry_transport *transport,
                                  const struct ferry_address *address, struct ferry_path **held,
                                  enum ferry_resource *lacking);
void ferry_path_release(struct ferry_transport *transport, struct ferry_path *path);

void ferry_sender_wake(struct ferry_share *share, struct ferry_sender *sender);

/* Where a datagram of at most `length` bytes will be composed, so that its payload can be fetched
 * into place; NULL if there is no room now. */
uint8_t *ferry_datagram_space(struct ferry_transport *transport, uint32_t length);
/* Encodes into that space and sends. Returns false if the device has no room. */
bool ferry_datagram_send_from(struct ferry_transport *transport, struct ferry_path *path,
                              struct ferry_datagram *datagram, uint8_t *space);
/* Both steps, for any datagram but a chunk. */
bool ferry_datagram_send(struct ferry_transport *transport, struct ferry_path *path,
                         struct ferry_datagram *datagram);
/* Sends `answer` to where `question` came from, if that can be done at once. For answers that no
 * object stands behind: the question is repeated if this one is lost. */
void ferry_datagram_answer(struct ferry_transport *transport, const struct ferry_datagram *question,
                           struct ferry_datagram *answer);

#endif
