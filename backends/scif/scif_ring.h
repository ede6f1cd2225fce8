/* Message rings between a rank and its proxy. They lie in the proxy's memory, which the rank maps.
 * Each word has one writer, since the bus has no atomics. Neither side trusts the other's: it keeps
 * its own counters privately, and reads each shared word once. Words are little-endian. */
#ifndef FERRY_BACKENDS_SCIF_RING_H
#define FERRY_BACKENDS_SCIF_RING_H

#include <stdbool.h>
#include <stdint.h>

enum {
    FERRY_SCIF_DIRECTION_SIZE = 32768,
    FERRY_SCIF_RINGS_OFFSET = 0, /* Of their window, on the proxy's endpoint. */
    /* Over scif_send go only the proxy's greeting ("FRYB" and the version), and doorbells. */
    FERRY_SCIF_MAGIC = 0x42595246,
    FERRY_SCIF_VERSION = 1,
    FERRY_SCIF_NO_DESCRIPTORS = 0, /* In place of the version: the proxy cannot take the rank. */
    FERRY_SCIF_GREETING_SIZE = 8,
    FERRY_SCIF_DOORBELL = 0xdb,
};

/* One direction. A record is a 32-bit length and the message, padded to 8 bytes; it may wrap. */
struct ferry_scif_direction {
    volatile uint32_t head __attribute__((aligned(64)));   /* The sender's: bytes written, */
    volatile uint32_t wants_room;                          /* and whether it was refused. */
    volatile uint32_t tail __attribute__((aligned(64)));   /* The receiver's: bytes read, */
    volatile uint32_t sleeps __attribute__((aligned(64))); /* and how often it has armed. */
    uint8_t bytes[FERRY_SCIF_DIRECTION_SIZE] __attribute__((aligned(64)));
};

struct ferry_scif_rings {
    struct ferry_scif_direction to_proxy;
    struct ferry_scif_direction to_rank;
} __attribute__((aligned(4096)));

/* One side's end of both directions. The counters start at zero. */
struct ferry_scif_ring {
    struct ferry_scif_direction *out;
    struct ferry_scif_direction *in;
    uint32_t head;
    uint32_t tail;
    uint32_t peer_head; /* As last read, and checked. */
    uint32_t peer_tail;
    uint32_t sleeps;
    uint32_t peer_sleeps; /* The last that was answered with a doorbell. */
    bool refused;
};

/* As the bus's send and receive, with -EPROTO for impossible counters or lengths. They set
 * `*ring_bell` if the peer may be asleep and has to hear of it: at most once for each time that it
 * armed. */
int ferry_scif_ring_send(struct ferry_scif_ring *ring, const uint8_t *message, uint32_t length,
                         bool *ring_bell);
int ferry_scif_ring_receive(struct ferry_scif_ring *ring, uint8_t *message, bool *ring_bell);

bool ferry_scif_ring_readable(const struct ferry_scif_ring *ring);
/* After a refused send, true once: when there is room for any message. */
bool ferry_scif_ring_became_writable(struct ferry_scif_ring *ring);
/* Asks for a doorbell. A full barrier must follow before the caller looks at the rings. */
void ferry_scif_ring_arm(struct ferry_scif_ring *ring);

#endif
