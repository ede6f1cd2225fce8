#include "core/link/packets.h"

#include <errno.h>

#include "core/link/state.h"
#include "core/protocol/names.h"
#include "util/assert.h"

/* Bounds the length of a datagram with no payload, whatever its type. */
enum {
    CONTROL_SIZE_MAX = FERRY_DATAGRAM_HEADER_SIZE + 32,
    HANDSHAKE_SIZE_MAX = FERRY_DATAGRAM_HEADER_SIZE + 176,
};

struct ferry_packet_block {
    struct ferry_packet *packets;
    uint8_t *bytes;
    struct ferry_memory *memory;
    uint32_t count;
};

struct ferry_packet_in_flight {
    struct ferry_path *path;
    struct ferry_packet *packet; /* NULL if it went inline. */
};

static uint32_t blocks_max(const struct ferry_config *config)
{
    return (config->packet_limit + config->packet_block - 1) / config->packet_block;
}

static void free_block(struct ferry_transport *transport, struct ferry_packet_block *block)
{
    if (block->memory)
        transport->fabric->ops->memory_deregister(transport->fabric, block->memory);
    if (block->bytes)
        transport->allocator->release(transport->allocator, block->bytes,
                                      (size_t)block->count * transport->packets.buffer_size,
                                      FERRY_ALLOCATE_BUFFERS);
    ferry_release_array(transport->allocator, block->packets, block->count,
                        sizeof(*block->packets));
}

static int add_block(struct ferry_transport *transport)
{
    struct ferry_packets *pool = &transport->packets;
    struct ferry_packet_block block = {
        .count = ferry_min32(transport->config->packet_block,
                             transport->config->packet_limit - pool->total)};
    const size_t size = (size_t)block.count * pool->buffer_size;
    int error = -ENOMEM;

    block.packets = ferry_allocate_array(transport->allocator, block.count, sizeof(*block.packets));
    block.bytes =
        transport->allocator->allocate(transport->allocator, size, FERRY_ALLOCATE_BUFFERS);
    if (block.packets && block.bytes)
        error = transport->fabric->ops->memory_register(transport->fabric, NULL, block.bytes, size,
                                                        FERRY_MEMORY_LOCAL_WRITE, &block.memory);
    if (error) {
        free_block(transport, &block);
        return error;
    }
    for (uint32_t i = 0; i < block.count; i++) {
        block.packets[i].bytes = block.bytes + (size_t)i * pool->buffer_size;
        block.packets[i].memory = block.memory;
        block.packets[i].number = pool->total++;
        ferry_packet_release(transport, &block.packets[i]);
    }
    pool->blocks[pool->block_count++] = block;
    return 0;
}

int ferry_packets_open(struct ferry_transport *transport)
{
    struct ferry_packets *pool = &transport->packets;
    const struct ferry_fabric_limits *limits = &transport->fabric->limits;
    int error = 0;

    ferry_list_init(&pool->sending_shares);
    pool->datagram_size = ferry_min32(limits->datagram_size, FERRY_DATAGRAM_SIZE_MAX);
    pool->buffer_size = (uint32_t)ferry_round_up(limits->datagram_header + limits->datagram_size,
                                                 FERRY_SLICE_ALIGNMENT);
    pool->blocks = ferry_allocate_array(transport->allocator, blocks_max(transport->config),
                                        sizeof(*pool->blocks));
    pool->in_flight = ferry_allocate_array(transport->allocator, transport->config->datagram_depth,
                                           sizeof(*pool->in_flight));
    if (!pool->blocks || !pool->in_flight)
        return -ENOMEM;
    while (!error && pool->total <= transport->config->datagram_depth)
        error = add_block(transport);
    return error;
}

void ferry_packets_close(struct ferry_transport *transport)
{
    struct ferry_packets *pool = &transport->packets;

    while (pool->in_flight_count)
        ferry_packets_sent(transport);
    for (uint32_t i = 0; i < pool->block_count; i++)
        free_block(transport, &pool->blocks[i]);
    ferry_release_array(transport->allocator, pool->blocks, blocks_max(transport->config),
                        sizeof(*pool->blocks));
    ferry_release_array(transport->allocator, pool->in_flight, transport->config->datagram_depth,
                        sizeof(*pool->in_flight));
    ferry_hash_free(&pool->paths, transport->allocator);
}

void ferry_packet_release(struct ferry_transport *transport, struct ferry_packet *packet)
{
    struct ferry_packets *pool = &transport->packets;

    FERRY_ASSERT(!packet->free);
    packet->free = true;
    packet->next_free = pool->free_list;
    pool->free_list = packet;
    pool->free_count++;
}

static struct ferry_packet *take_packet(struct ferry_packets *pool)
{
    struct ferry_packet *packet = pool->free_list;

    pool->free_list = packet->next_free;
    pool->free_count--;
    packet->free = false;
    return packet;
}

struct ferry_packet *ferry_packets_received(struct ferry_transport *transport, uint64_t id)
{
    struct ferry_packets *pool = &transport->packets;
    const uint32_t number = (uint32_t)id;

    FERRY_ASSERT(id < pool->total);
    pool->receives_posted--;
    return &pool->blocks[number / transport->config->packet_block]
                .packets[number % transport->config->packet_block];
}

bool ferry_packet_keep(struct ferry_share *share, struct ferry_packet *packet)
{
    struct ferry_transport *transport = share->transport;
    struct ferry_packets *pool = &transport->packets;
    const uint32_t needed = transport->config->datagram_depth + 1;
    const uint32_t spare = transport->config->packet_limit - needed;

    FERRY_ASSERT(!packet->free);
    if (!ferry_share_may_take(share, share->packets, spare - pool->kept, spare))
        return false;
    if (pool->total - pool->kept <= needed) {
        pool->wants_growth = true;
        return false;
    }
    FERRY_MARK(transport, packet_kept);
    pool->kept++;
    share->packets++;
    return true;
}

void ferry_packet_release_kept(struct ferry_share *share, struct ferry_packet *packet)
{
    FERRY_ASSERT(share->packets > 0);
    share->packets--;
    share->transport->packets.kept--;
    ferry_packet_release(share->transport, packet);
}

enum ferry_status ferry_path_hold(struct ferry_transport *transport,
                                  const struct ferry_address *address, struct ferry_path **held,
                                  enum ferry_resource *lacking)
{
    struct ferry_fabric_address where;
    struct ferry_hash_node *node = NULL;
    struct ferry_path *path;

    memcpy(where.bytes, address->bytes, sizeof(where.bytes));

    const uint64_t key = ferry_hash_bytes(0, where.bytes, sizeof(where.bytes));

    while ((node = ferry_hash_find(&transport->packets.paths, key, node))) {
        path = FERRY_CONTAINER(node, struct ferry_path, node);
        if (memcmp(&path->route->address, &where, sizeof(where)) == 0) {
            path->holders++;
            *held = path;
            return FERRY_OK;
        }
    }
    path = FERRY_NEW(transport->allocator, struct ferry_path);

    const int error =
        path ? transport->fabric->ops->route_create(transport->fabric, &where, &path->route)
             : -ENOMEM;

    if (error) {
        *lacking = path ? FERRY_RESOURCE_DEVICE : FERRY_RESOURCE_MEMORY;
        FERRY_DELETE(transport->allocator, path);
        if (transport->device_lost)
            return FERRY_LINK_LOST;
        return error == -EINVAL || error == -EAFNOSUPPORT || error == -EHOSTUNREACH ||
                       error == -ENETUNREACH
                   ? FERRY_UNREACHABLE
                   : FERRY_NO_RESOURCES;
    }
    path->holders = 1;
    ferry_hash_add(&transport->packets.paths, transport->allocator, &path->node, key);
    *held = path;
    return FERRY_OK;
}

void ferry_path_release(struct ferry_transport *transport, struct ferry_path *path)
{
    if (!path || --path->holders)
        return;
    ferry_hash_remove(&transport->packets.paths, &path->node);
    transport->fabric->ops->route_destroy(transport->fabric, path->route);
    FERRY_DELETE(transport->allocator, path);
}

void ferry_sender_wake(struct ferry_share *share, struct ferry_sender *sender)
{
    ferry_list_append(&share->senders, &sender->node);
    ferry_list_append(&share->transport->packets.sending_shares, &share->sending_node);
}

uint8_t *ferry_datagram_space(struct ferry_transport *transport, uint32_t length)
{
    struct ferry_packets *pool = &transport->packets;

    if (transport->device_lost)
        return pool->inline_bytes; /* Nothing is sent any more. */
    if (pool->in_flight_count == transport->config->datagram_depth)
        return NULL;
    if (length <= transport->fabric->limits.inline_size)
        return pool->inline_bytes;
    if (pool->free_list)
        return pool->free_list->bytes;
    FERRY_MARK(transport, packets_exhausted);
    FERRY_COUNT(transport, packet_waits);
    pool->wants_growth = true;
    return NULL;
}

bool ferry_datagram_send_from(struct ferry_transport *transport, struct ferry_path *path,
                              struct ferry_datagram *datagram, uint8_t *space)
{
    struct ferry_packets *pool = &transport->packets;

    if (transport->device_lost)
        return true;

    const bool is_inline = space == pool->inline_bytes;
    const uint32_t length = ferry_datagram_encode(datagram, space);
    const int error =
        transport->fabric->ops->datagram_send(transport->fabric, path->route, 0, space, length,
                                              is_inline ? NULL : pool->free_list->memory);

    /* Any other error is as good as a loss, which the sender has to bear anyway. */
    if (error) {
        transport->refused = true;
        return error != -EAGAIN;
    }
    FERRY_COUNT(transport, datagrams_sent);
    path->holders++;
    pool->in_flight[(pool->first_in_flight + pool->in_flight_count++) %
                    transport->config->datagram_depth] =
        (struct ferry_packet_in_flight){path, is_inline ? NULL : take_packet(pool)};
    return true;
}

bool ferry_datagram_send(struct ferry_transport *transport, struct ferry_path *path,
                         struct ferry_datagram *datagram)
{
    const uint32_t most =
        datagram->type <= FERRY_DATAGRAM_REPLY ? HANDSHAKE_SIZE_MAX : CONTROL_SIZE_MAX;
    uint8_t *space = ferry_datagram_space(transport, most + datagram->payload.length);

    return space && ferry_datagram_send_from(transport, path, datagram, space);
}

void ferry_datagram_answer(struct ferry_transport *transport, const struct ferry_datagram *question,
                           struct ferry_datagram *answer)
{
    struct ferry_path *path;

    if (ferry_path_hold(transport, &question->from, &path, &(enum ferry_resource){0}))
        return;
    answer->job_key = question->job_key;
    answer->from = transport->address;
    ferry_store32(answer->from.bytes + FERRY_ADDRESS_EPOCH_AT,
                  question->to_core ^ ferry_address_place(&transport->address));
    ferry_store32(answer->from.bytes + FERRY_ADDRESS_RANK_AT, question->to_rank);
    answer->to_core = ferry_address_core_id(&question->from);
    answer->to_rank = ferry_address_rank(&question->from);
    answer->to_link = question->from_link;
    answer->from_link = question->to_link;
    answer->active = !question->active;
    answer->sequence = question->sequence;
    ferry_datagram_send(transport, path, answer);
    ferry_path_release(transport, path);
}

void ferry_packets_sent(struct ferry_transport *transport)
{
    struct ferry_packets *pool = &transport->packets;
    const struct ferry_packet_in_flight *sent = &pool->in_flight[pool->first_in_flight];

    FERRY_ASSERT(pool->in_flight_count > 0);
    if (sent->packet)
        ferry_packet_release(transport, sent->packet);
    ferry_path_release(transport, sent->path);
    pool->first_in_flight = (pool->first_in_flight + 1) % transport->config->datagram_depth;
    pool->in_flight_count--;
}

static void refill_receives(struct ferry_transport *transport)
{
    struct ferry_packets *pool = &transport->packets;

    while (pool->receives_posted < transport->config->datagram_depth && pool->free_list &&
           !transport->device_lost) {
        struct ferry_packet *packet = pool->free_list;

        if (transport->fabric->ops->datagram_receive(transport->fabric, packet->number,
                                                     packet->bytes, pool->buffer_size,
                                                     packet->memory)) {
            transport->refused = true;
            return;
        }
        take_packet(pool);
        pool->receives_posted++;
    }
}

/* Jobs take turns, a datagram each, and so do the senders of a job. */
static void serve_senders(struct ferry_packets *pool)
{
    while (!ferry_list_empty(&pool->sending_shares)) {
        struct ferry_share *share =
            FERRY_CONTAINER(pool->sending_shares.next, struct ferry_share, sending_node);
        struct ferry_list *node = ferry_list_pop(&share->senders);
        struct ferry_sender *sender =
            node ? FERRY_CONTAINER(node, struct ferry_sender, node) : NULL;

        if (sender && !sender->send(sender)) {
            ferry_list_prepend(&share->senders, node);
            return;
        }
        ferry_list_remove(&share->sending_node);
        if (!ferry_list_empty(&share->senders))
            ferry_list_append(&pool->sending_shares, &share->sending_node);
    }
}

void ferry_packets_serve(struct ferry_transport *transport)
{
    struct ferry_packets *pool = &transport->packets;

    refill_receives(transport);
    serve_senders(pool);
    /* Nothing depends on growth: there is always one packet beyond those that feed receives. */
    if (pool->wants_growth) {
        pool->wants_growth = false;
        if (pool->total < transport->config->packet_limit && add_block(transport) == 0) {
            FERRY_MARK(transport, packet_pool_grew);
            transport->more = true;
        }
    }
}
