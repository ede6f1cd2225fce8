#include "core/packets.h"

#include <errno.h>

#include "core/assert.h"
#include "core/names.h"
#include "core/state.h"

/* Bounds the length of a datagram with no payload, whatever its type. */
enum {
    CONTROL_SIZE_MAX = FERRY_DATAGRAM_HEADER_SIZE + 20,
    HANDSHAKE_SIZE_MAX = FERRY_DATAGRAM_HEADER_SIZE + 128,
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

static void free_block(struct ferry_core *core, struct ferry_packet_block *block)
{
    if (block->memory)
        core->fabric->ops->memory_deregister(core->fabric, block->memory);
    if (block->bytes)
        core->allocator->release(core->allocator, block->bytes,
                                 (size_t)block->count * core->packets.buffer_size,
                                 FERRY_ALLOCATE_BUFFERS);
    ferry_release_array(core->allocator, block->packets, block->count, sizeof(*block->packets));
}

static int add_block(struct ferry_core *core)
{
    struct ferry_packets *pool = &core->packets;
    struct ferry_packet_block block = {
        .count = ferry_min32(core->config.packet_block, core->config.packet_limit - pool->total)};
    const size_t size = (size_t)block.count * pool->buffer_size;
    int error = -ENOMEM;

    block.packets = ferry_allocate_array(core->allocator, block.count, sizeof(*block.packets));
    block.bytes = core->allocator->allocate(core->allocator, size, FERRY_ALLOCATE_BUFFERS);
    if (block.packets && block.bytes)
        error = core->fabric->ops->memory_register(core->fabric, NULL, block.bytes, size,
                                                   FERRY_MEMORY_LOCAL_WRITE, &block.memory);
    if (error) {
        free_block(core, &block);
        return error;
    }
    for (uint32_t i = 0; i < block.count; i++) {
        block.packets[i].bytes = block.bytes + (size_t)i * pool->buffer_size;
        block.packets[i].memory = block.memory;
        block.packets[i].number = pool->total++;
        ferry_packet_release(core, &block.packets[i]);
    }
    pool->blocks[pool->block_count++] = block;
    return 0;
}

int ferry_packets_open(struct ferry_core *core)
{
    struct ferry_packets *pool = &core->packets;
    const struct ferry_fabric_limits *limits = &core->fabric->limits;
    int error = 0;

    ferry_list_init(&pool->senders);
    pool->datagram_size = ferry_min32(limits->datagram_size, FERRY_DATAGRAM_SIZE_MAX);
    pool->buffer_size = (uint32_t)ferry_round_up(limits->datagram_header + limits->datagram_size,
                                                 FERRY_SLICE_ALIGNMENT);
    pool->blocks =
        ferry_allocate_array(core->allocator, blocks_max(&core->config), sizeof(*pool->blocks));
    pool->in_flight = ferry_allocate_array(core->allocator, core->config.datagram_depth,
                                           sizeof(*pool->in_flight));
    if (!pool->blocks || !pool->in_flight)
        return -ENOMEM;
    while (!error && pool->total <= core->config.datagram_depth)
        error = add_block(core);
    return error;
}

void ferry_packets_close(struct ferry_core *core)
{
    struct ferry_packets *pool = &core->packets;

    while (pool->in_flight_count)
        ferry_packets_sent(core);
    for (uint32_t i = 0; i < pool->block_count; i++)
        free_block(core, &pool->blocks[i]);
    ferry_release_array(core->allocator, pool->blocks, blocks_max(&core->config),
                        sizeof(*pool->blocks));
    ferry_release_array(core->allocator, pool->in_flight, core->config.datagram_depth,
                        sizeof(*pool->in_flight));
    ferry_hash_free(&pool->paths, core->allocator);
}

void ferry_packet_release(struct ferry_core *core, struct ferry_packet *packet)
{
    struct ferry_packets *pool = &core->packets;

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

struct ferry_packet *ferry_packets_received(struct ferry_core *core, uint64_t id)
{
    struct ferry_packets *pool = &core->packets;
    const uint32_t number = (uint32_t)id;

    FERRY_ASSERT(id < pool->total);
    pool->receives_posted--;
    return &pool->blocks[number / core->config.packet_block]
                .packets[number % core->config.packet_block];
}

bool ferry_packet_keep(struct ferry_core *core, struct ferry_packet *packet)
{
    struct ferry_packets *pool = &core->packets;

    FERRY_ASSERT(!packet->free);
    if (pool->total - pool->kept <= core->config.datagram_depth + 1) {
        pool->wants_growth = true;
        return false;
    }
    FERRY_MARK(core, packet_kept);
    pool->kept++;
    return true;
}

void ferry_packet_release_kept(struct ferry_core *core, struct ferry_packet *packet)
{
    core->packets.kept--;
    ferry_packet_release(core, packet);
}

struct ferry_path *ferry_path_hold(struct ferry_core *core, const struct ferry_address *address)
{
    struct ferry_fabric_address where;
    struct ferry_hash_node *node = NULL;
    struct ferry_path *path;

    memcpy(where.bytes, address->bytes, sizeof(where.bytes));

    const uint64_t key = ferry_hash_bytes(0, where.bytes, sizeof(where.bytes));

    while ((node = ferry_hash_find(&core->packets.paths, key, node))) {
        path = FERRY_CONTAINER(node, struct ferry_path, node);
        if (memcmp(&path->route->address, &where, sizeof(where)) == 0) {
            path->holders++;
            return path;
        }
    }
    path = FERRY_NEW(core->allocator, struct ferry_path);
    if (!path || core->fabric->ops->route_create(core->fabric, &where, &path->route)) {
        FERRY_DELETE(core->allocator, path);
        return NULL;
    }
    path->holders = 1;
    ferry_hash_add(&core->packets.paths, core->allocator, &path->node, key);
    return path;
}

void ferry_path_release(struct ferry_core *core, struct ferry_path *path)
{
    if (!path || --path->holders)
        return;
    ferry_hash_remove(&core->packets.paths, &path->node);
    core->fabric->ops->route_destroy(core->fabric, path->route);
    FERRY_DELETE(core->allocator, path);
}

void ferry_sender_wake(struct ferry_core *core, struct ferry_sender *sender)
{
    ferry_list_append(&core->packets.senders, &sender->node);
}

uint8_t *ferry_datagram_space(struct ferry_core *core, uint32_t length)
{
    struct ferry_packets *pool = &core->packets;

    if (core->device_lost)
        return pool->inline_bytes; /* Nothing is sent any more. */
    if (pool->in_flight_count == core->config.datagram_depth)
        return NULL;
    if (length <= core->fabric->limits.inline_size)
        return pool->inline_bytes;
    if (pool->free_list)
        return pool->free_list->bytes;
    FERRY_MARK(core, packets_exhausted);
    FERRY_COUNT(core, packet_waits);
    pool->wants_growth = true;
    return NULL;
}

bool ferry_datagram_send_from(struct ferry_core *core, struct ferry_path *path,
                              struct ferry_datagram *datagram, uint8_t *space)
{
    struct ferry_packets *pool = &core->packets;

    if (core->device_lost)
        return true;

    const bool is_inline = space == pool->inline_bytes;
    const uint32_t length = ferry_datagram_encode(datagram, space);
    const int error = core->fabric->ops->datagram_send(core->fabric, path->route, 0, space, length,
                                                       is_inline ? NULL : pool->free_list->memory);

    /* Any other error is as good as a loss, which the sender has to bear anyway. */
    if (error) {
        core->refused = true;
        return error != -EAGAIN;
    }
    FERRY_COUNT(core, datagrams_sent);
    path->holders++;
    pool->in_flight[(pool->first_in_flight + pool->in_flight_count++) %
                    core->config.datagram_depth] =
        (struct ferry_packet_in_flight){path, is_inline ? NULL : take_packet(pool)};
    return true;
}

bool ferry_datagram_send(struct ferry_core *core, struct ferry_path *path,
                         struct ferry_datagram *datagram)
{
    const uint32_t most =
        datagram->type <= FERRY_DATAGRAM_REPLY ? HANDSHAKE_SIZE_MAX : CONTROL_SIZE_MAX;
    uint8_t *space = ferry_datagram_space(core, most + datagram->payload.length);

    return space && ferry_datagram_send_from(core, path, datagram, space);
}

void ferry_datagram_answer(struct ferry_core *core, const struct ferry_datagram *question,
                           struct ferry_datagram *answer)
{
    struct ferry_path *path = ferry_path_hold(core, &question->from);

    if (!path)
        return;
    answer->job_key = question->job_key;
    memcpy(answer->from.bytes, core->address.bytes, sizeof(core->address.bytes));
    ferry_store32(answer->from.bytes + FERRY_ADDRESS_EPOCH_AT, question->to_epoch);
    ferry_store32(answer->from.bytes + FERRY_ADDRESS_RANK_AT, question->to_rank);
    answer->to_epoch = ferry_address_epoch(&question->from);
    answer->to_rank = ferry_address_rank(&question->from);
    answer->to_channel = question->from_channel;
    answer->from_channel = question->to_channel;
    answer->nonce = question->nonce;
    answer->sequence = question->sequence;
    ferry_datagram_send(core, path, answer);
    ferry_path_release(core, path);
}

void ferry_packets_sent(struct ferry_core *core)
{
    struct ferry_packets *pool = &core->packets;
    const struct ferry_packet_in_flight *sent = &pool->in_flight[pool->first_in_flight];

    FERRY_ASSERT(pool->in_flight_count > 0);
    if (sent->packet)
        ferry_packet_release(core, sent->packet);
    ferry_path_release(core, sent->path);
    pool->first_in_flight = (pool->first_in_flight + 1) % core->config.datagram_depth;
    pool->in_flight_count--;
}

static void refill_receives(struct ferry_core *core)
{
    struct ferry_packets *pool = &core->packets;

    while (pool->receives_posted < core->config.datagram_depth && pool->free_list &&
           !core->device_lost) {
        struct ferry_packet *packet = pool->free_list;

        if (core->fabric->ops->datagram_receive(core->fabric, packet->number, packet->bytes,
                                                pool->buffer_size, packet->memory)) {
            core->refused = true;
            return;
        }
        take_packet(pool);
        pool->receives_posted++;
    }
}

void ferry_packets_serve(struct ferry_core *core)
{
    struct ferry_packets *pool = &core->packets;
    struct ferry_list *node;

    refill_receives(core);
    while ((node = ferry_list_pop(&pool->senders))) {
        struct ferry_sender *sender = FERRY_CONTAINER(node, struct ferry_sender, node);

        if (!sender->send(sender)) {
            ferry_list_prepend(&pool->senders, node);
            break;
        }
    }
    /* Nothing depends on growth: there is always one packet beyond those that feed receives. */
    if (pool->wants_growth) {
        pool->wants_growth = false;
        if (pool->total < core->config.packet_limit && add_block(core) == 0) {
            FERRY_MARK(core, packet_pool_grew);
            core->more = true;
        }
    }
}
