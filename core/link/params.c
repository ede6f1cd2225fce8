#include "core/link/params.h"

#include "core/link/share.h"
#include "core/protocol/command.h"
#include "util/assert.h"

enum {
    WINDOW_WITHOUT_CREDITS = 4, /* Serves if the peer insists on credits. */
    KEEPALIVE_DEPTH = 2,
    RINGS = 2 * FERRY_SIDES, /* Each side's own, and its staging ring. */
};

static uint32_t entry_size(uint32_t inline_size)
{
    return FERRY_ENTRY_HEADER_SIZE +
           (uint32_t)ferry_round_up(ferry_max32(inline_size, FERRY_GREETING_MAX),
                                    FERRY_SLICE_ALIGNMENT);
}

static size_t ring_size(uint32_t entries, uint32_t inline_size)
{
    return (size_t)ferry_power_of_two(entries) * entry_size(inline_size);
}

size_t ferry_link_buffers_size(const struct ferry_transport *transport)
{
    return RINGS * ring_size(transport->config->ring_entries, transport->config->inline_size) +
           transport->payload_size;
}

static struct ferry_params own_params(const struct ferry_link *link)
{
    const struct ferry_transport *transport = link->transport;
    const struct ferry_config *config = transport->config;
    const uint32_t reads = ferry_min32(config->max_reads, transport->fabric->limits.reads);

    return (struct ferry_params){
        .flags = (uint8_t)((transport->embedded ? FERRY_PARAMS_EMBEDDED : 0) |
                           (config->credit_window && !link->local ? 0 : FERRY_PARAMS_NO_CREDITS)),
        .reads = (uint8_t)ferry_min32(reads, UINT8_MAX),
        .ring_entries = (uint16_t)config->ring_entries,
        .inline_size = (uint16_t)config->inline_size,
        .mtu = (uint16_t)config->mtu,
        .segment_size = config->segment_size,
        .first_sequence = config->first_sequence,
        .label = link->share->label,
    };
}

static bool has_qp(struct ferry_link *link, struct ferry_link_qp *end, uint32_t depth)
{
    struct ferry_transport *transport = link->transport;
    struct ferry_fabric *fabric = transport->fabric;

    if (end->qp)
        return true;
    if (fabric->ops->qp_create(fabric, link->share->domain, depth, &end->qp))
        return false;
    end->link = link;
    ferry_hash_add(&transport->links_by_qp, transport->allocator, &end->node, end->qp->number);
    return true;
}

void ferry_link_qp_destroy(struct ferry_link_qp *end)
{
    if (!end->qp)
        return;

    struct ferry_transport *transport = end->link->transport;

    ferry_hash_remove(&transport->links_by_qp, &end->node);
    transport->fabric->ops->qp_destroy(transport->fabric, end->qp);
    *end = (struct ferry_link_qp){0};
}

static bool has_buffers(struct ferry_link *link)
{
    struct ferry_transport *transport = link->transport;
    const size_t size = ferry_link_buffers_size(transport);

    if (link->buffers)
        return true;
    link->buffers =
        transport->allocator->allocate(transport->allocator, size, FERRY_ALLOCATE_BUFFERS);
    if (!link->buffers)
        return false;
    memset(link->buffers, 0, size); /* The peer can read it. */
    link->payloads = link->buffers + size - transport->payload_size;
    link->params = own_params(link);
    return true;
}

uint32_t ferry_link_window_wanted(const struct ferry_config *config)
{
    return config->credit_window ? config->credit_window : WINDOW_WITHOUT_CREDITS;
}

static bool has_receives(struct ferry_link *link)
{
    if (!link->reserved)
        link->reserved =
            ferry_share_reserve(link->share, ferry_link_window_wanted(link->transport->config));
    return link->reserved;
}

static bool has_device_objects(struct ferry_link *link)
{
    struct ferry_transport *transport = link->transport;
    struct ferry_fabric *fabric = transport->fabric;
    const uint32_t access = FERRY_MEMORY_LOCAL_WRITE | FERRY_MEMORY_REMOTE_READ |
                            FERRY_MEMORY_REMOTE_WRITE | FERRY_MEMORY_OUTLIVES_QPS;

    return (link->memory || !fabric->ops->memory_register(
                                fabric, link->share->domain, link->buffers,
                                ferry_link_buffers_size(transport), access, &link->memory)) &&
           has_qp(link, &link->work, transport->config->send_depth) &&
           (!link->restartable || has_qp(link, &link->keepalive, KEEPALIVE_DEPTH));
}

static bool lacks(struct ferry_link *link, enum ferry_resource resource)
{
    FERRY_MARK(link->transport, set_up_waits);
    if (!link->short_of_resources)
        ferry_count_shortage(link->transport, resource);
    link->short_of_resources = true;
    link->resource = resource;
    return false;
}

bool ferry_link_allocate(struct ferry_link *link)
{
    struct ferry_params *params = &link->params;

    if (!has_buffers(link))
        return lacks(link, FERRY_RESOURCE_MEMORY);
    if (link->local)
        return true;
    if (!has_receives(link))
        return lacks(link, FERRY_RESOURCE_RECEIVES);
    if (!has_device_objects(link))
        return lacks(link, FERRY_RESOURCE_DEVICE);
    params->credit_window = (uint16_t)link->reserved;
    params->ring_address = link->memory->remote_base;
    params->ring_key = link->memory->remote_key;
    params->qp = link->work.qp->address;
    if (link->restartable) {
        params->flags |= FERRY_PARAMS_KEEPALIVE;
        params->keepalive_qp = link->keepalive.qp->address;
    }
    return true;
}

void ferry_link_deallocate(struct ferry_link *link)
{
    struct ferry_transport *transport = link->transport;

    FERRY_ASSERT(!link->work.qp && !link->keepalive.qp);
    ferry_share_unreserve(link->share, link->reserved);
    if (link->memory)
        transport->fabric->ops->memory_deregister(transport->fabric, link->memory);
    if (link->buffers)
        transport->allocator->release(transport->allocator, link->buffers,
                                      ferry_link_buffers_size(transport), FERRY_ALLOCATE_BUFFERS);
    link->reserved = 0;
    link->memory = NULL;
    link->buffers = NULL;
}

void ferry_link_agree(struct ferry_link *link, const struct ferry_params *peer)
{
    const struct ferry_config *config = link->transport->config;
    const struct ferry_params *own = &link->params;
    const uint32_t depth = ferry_min32(own->ring_entries, peer->ring_entries);
    const uint32_t credits = ferry_min32(own->credit_window, peer->credit_window);
    const uint32_t window = own->flags & peer->flags & FERRY_PARAMS_NO_CREDITS ? 0 : credits;

    link->inline_size = ferry_min32(own->inline_size, peer->inline_size);
    link->segment_size = ferry_min32(own->segment_size, peer->segment_size);
    link->peer_key = peer->ring_key;
    link->peer_label = peer->label;
    if (depth < own->ring_entries || link->segment_size < own->segment_size)
        FERRY_MARK(link->transport, terms_lowered);
    ferry_share_unreserve(link->share, link->reserved - credits);
    link->reserved = credits;

    const size_t size = ring_size(depth, link->inline_size);

    for (enum ferry_side side = FERRY_INITIATING; side < FERRY_SIDES; side++) {
        struct ferry_rings *rings = &link->rings[side];

        ferry_rings_init(rings, depth, window,
                         (side == FERRY_INITIATING ? own : peer)->first_sequence);
        rings->entry_size = entry_size(link->inline_size);
        rings->ring = link->buffers + side * size;
        rings->staging = rings->ring + FERRY_SIDES * size;
        rings->peer_ring = peer->ring_address + ferry_other_side(side) * size;
        rings->soft_level = window * config->credit_soft_percent / 100;
        rings->hard_level = window * config->credit_hard_percent / 100;
    }
}

bool ferry_link_connect_qps(struct ferry_link *link, const struct ferry_params *peer)
{
    struct ferry_fabric *fabric = link->transport->fabric;
    const struct ferry_config *config = link->transport->config;
    struct ferry_qp_path path = {
        .peer = peer->qp,
        .active = link->active,
        .mtu = ferry_min32(link->params.mtu, peer->mtu),
        .reads = ferry_min32(link->params.reads, peer->reads),
        .retries = config->link_retries,
        .rnr_retries = config->rnr_retries,
        .timeout_ns = config->link_timeout_ns,
        .rnr_delay_ns = config->rnr_delay_ns,
    };

    if (fabric->ops->qp_connect(fabric, link->work.qp, &path))
        return false;
    path.peer = peer->keepalive_qp;
    return link->opened || !link->restartable ||
           !fabric->ops->qp_connect(fabric, link->keepalive.qp, &path);
}
