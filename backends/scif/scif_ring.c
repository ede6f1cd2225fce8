/* No wake-up is lost because each side stores, then has a full barrier, then loads: the sleeper
 * stores `sleeps` and loads the counters, and its peer stores a counter and loads `sleeps`. */
#include "backends/scif/scif_ring.h"

#include <errno.h>

#include "core/api/bus.h"
#include "util/assert.h"
#include "util/bytes.h"

enum {
    HEADER_SIZE = 4,
    RECORD_ALIGNMENT = 8,
};

static uint32_t record_size(uint32_t length)
{
    return (uint32_t)ferry_round_up(HEADER_SIZE + length, RECORD_ALIGNMENT);
}

static volatile uint32_t *header_at(struct ferry_scif_direction *direction, uint32_t position)
{
    return (volatile uint32_t *)(void *)&direction->bytes[position % FERRY_SCIF_DIRECTION_SIZE];
}

static bool peer_needs_bell(struct ferry_scif_ring *ring)
{
    const uint32_t sleeps = le32toh(ring->out->sleeps);
    const bool armed_since = sleeps != ring->peer_sleeps;

    ring->peer_sleeps = sleeps;
    return armed_since;
}

static int make_room(struct ferry_scif_ring *ring, uint32_t size)
{
    if (ring->head - ring->peer_tail + size <= FERRY_SCIF_DIRECTION_SIZE)
        return 0;
    const uint32_t tail = le32toh(ring->out->tail);
    if (ring->head - tail > FERRY_SCIF_DIRECTION_SIZE)
        return -EPROTO;
    ring->peer_tail = tail;
    __sync_synchronize(); /* The peer has read what is about to be overwritten. */
    return ring->head - tail + size <= FERRY_SCIF_DIRECTION_SIZE ? 0 : -EAGAIN;
}

int ferry_scif_ring_send(struct ferry_scif_ring *ring, const uint8_t *message, uint32_t length,
                         bool *ring_bell)
{
    const uint32_t start = (ring->head + HEADER_SIZE) % FERRY_SCIF_DIRECTION_SIZE;
    const uint32_t first = ferry_min32(length, FERRY_SCIF_DIRECTION_SIZE - start);

    FERRY_ASSERT(length > 0 && length <= FERRY_BUS_MESSAGE_MAX);
    int result = make_room(ring, record_size(length));
    if (result == -EAGAIN && !ring->refused) {
        ring->out->wants_room = htole32(1);
        __sync_synchronize(); /* The peer sees the wish, or this side sees the room. */
        result = make_room(ring, record_size(length));
        ring->refused = result == -EAGAIN;
        if (!ring->refused)
            ring->out->wants_room = 0;
    }
    if (result < 0)
        return result;
    *header_at(ring->out, ring->head) = htole32(length);
    memcpy(ring->out->bytes + start, message, first);
    memcpy(ring->out->bytes, message + first, length - first);
    ring->head += record_size(length);
    __sync_synchronize(); /* The record comes before the counter that shows it. */
    ring->out->head = htole32(ring->head);
    __sync_synchronize();
    *ring_bell = peer_needs_bell(ring);
    return 0;
}

int ferry_scif_ring_receive(struct ferry_scif_ring *ring, uint8_t *message, bool *ring_bell)
{
    if (ring->peer_head == ring->tail) {
        const uint32_t head = le32toh(ring->in->head);

        if (head == ring->tail)
            return -EAGAIN;
        if (head - ring->tail > FERRY_SCIF_DIRECTION_SIZE)
            return -EPROTO;
        ring->peer_head = head;
        __sync_synchronize(); /* The records are read after the counter that shows them. */
    }
    const uint32_t length = le32toh(*header_at(ring->in, ring->tail));
    if (length == 0 || length > FERRY_BUS_MESSAGE_MAX ||
        record_size(length) > ring->peer_head - ring->tail)
        return -EPROTO;

    const uint32_t start = (ring->tail + HEADER_SIZE) % FERRY_SCIF_DIRECTION_SIZE;
    const uint32_t first = ferry_min32(length, FERRY_SCIF_DIRECTION_SIZE - start);
    memcpy(message, ring->in->bytes + start, first);
    memcpy(message + first, ring->in->bytes, length - first);
    ring->tail += record_size(length);
    __sync_synchronize(); /* The record has been read before its room is given back. */
    ring->in->tail = htole32(ring->tail);
    __sync_synchronize();
    *ring_bell = ring->in->wants_room != 0 && peer_needs_bell(ring);
    return (int)length;
}

bool ferry_scif_ring_readable(const struct ferry_scif_ring *ring)
{
    return ring->peer_head != ring->tail || le32toh(ring->in->head) != ring->tail;
}

bool ferry_scif_ring_became_writable(struct ferry_scif_ring *ring)
{
    /* On -EPROTO too, so that the sender comes to learn of it. */
    if (!ring->refused || make_room(ring, record_size(FERRY_BUS_MESSAGE_MAX)) == -EAGAIN)
        return false;
    ring->refused = false;
    ring->out->wants_room = 0;
    return true;
}

void ferry_scif_ring_arm(struct ferry_scif_ring *ring)
{
    ring->in->sleeps = htole32(++ring->sleeps);
}
