#include "core/terms.h"

#include "core/names.h"

enum {
    WINDOW_WITHOUT_CREDITS = 4
}; /* Serves if the peer insists on credits. */

static struct ferry_terms own_terms(const struct ferry_channel *channel)
{
    const struct ferry_core *core = channel->core;
    const struct ferry_config *config = &core->config;

    return (struct ferry_terms){
        .lowest_version = FERRY_WIRE_VERSION,
        .highest_version = FERRY_WIRE_VERSION,
        .flags = (uint8_t)((core->bus->in_process ? FERRY_TERMS_DIRECT : 0) |
                           (config->credit_window ? 0 : FERRY_TERMS_NO_CREDITS)),
        .reads = (uint8_t)ferry_min32(ferry_min32(config->max_reads, core->fabric->limits.reads),
                                      UINT8_MAX),
        .ring_entries = (uint16_t)config->ring_entries,
        .inline_size = (uint16_t)config->inline_size,
        .credit_window =
            (uint16_t)(config->credit_window ? config->credit_window : WINDOW_WITHOUT_CREDITS),
        .mtu = (uint16_t)config->mtu,
        .segment_size = config->segment_size,
        .first_sequence = channel->first_sequence,
        .label = channel->rank->label,
    };
}

/* Returns whether any size had to come down. */
static bool lower(struct ferry_terms *terms, const struct ferry_terms *other)
{
    const bool lowered = other->reads < terms->reads || other->ring_entries < terms->ring_entries ||
                         other->inline_size < terms->inline_size ||
                         other->credit_window < terms->credit_window || other->mtu < terms->mtu ||
                         other->segment_size < terms->segment_size;

    terms->reads = (uint8_t)ferry_min32(terms->reads, other->reads);
    terms->ring_entries = (uint16_t)ferry_min32(terms->ring_entries, other->ring_entries);
    terms->inline_size = (uint16_t)ferry_min32(terms->inline_size, other->inline_size);
    terms->credit_window = (uint16_t)ferry_min32(terms->credit_window, other->credit_window);
    terms->mtu = (uint16_t)ferry_min32(terms->mtu, other->mtu);
    terms->segment_size = ferry_min32(terms->segment_size, other->segment_size);
    return lowered;
}

static bool shares_version(const struct ferry_terms *terms)
{
    return terms->lowest_version <= FERRY_WIRE_VERSION &&
           terms->highest_version >= FERRY_WIRE_VERSION;
}

static bool reserve_and_equip(struct ferry_channel *channel)
{
    struct ferry_terms *terms = &channel->terms;

    if (!(terms->flags & FERRY_TERMS_SAME_HOST))
        terms->credit_window = (uint16_t)ferry_link_reserve(channel, terms->credit_window);
    return terms->credit_window && ferry_channel_equip(channel);
}

enum ferry_status ferry_terms_offer(struct ferry_channel *channel)
{
    channel->first_sequence = channel->core->config.first_sequence;
    channel->terms = own_terms(channel);
    return reserve_and_equip(channel) ? FERRY_OK : FERRY_NO_RESOURCES;
}

static void apply(struct ferry_channel *channel, const struct ferry_terms *agreed,
                  const struct ferry_terms *peer)
{
    channel->segment_size = agreed->segment_size;
    channel->inline_size = agreed->inline_size;
    channel->direct = peer->flags & FERRY_TERMS_DIRECT;
    channel->peer_label = peer->label;
    ferry_link_agree(channel, agreed, peer);
}

static enum ferry_status connect_qp(struct ferry_channel *channel, const struct ferry_terms *agreed,
                                    const struct ferry_terms *peer)
{
    struct ferry_fabric *fabric = channel->core->fabric;
    const struct ferry_config *config = &channel->core->config;
    const struct ferry_qp_path path = {
        .peer = peer->qp,
        .active = channel->initiator,
        .mtu = agreed->mtu,
        .reads = agreed->reads,
        .retries = config->link_retries,
        .rnr_retries = config->rnr_retries,
        .timeout_ns = config->link_timeout_ns,
        .rnr_delay_ns = config->rnr_delay_ns,
    };

    return fabric->ops->qp_connect(fabric, channel->link.qp, &path) ? FERRY_LINK_LOST : FERRY_OK;
}

/* The initiator's end, if it is in this proxy and the shortcut is on. */
static struct ferry_channel *find_twin(const struct ferry_channel *target)
{
    const struct ferry_core *core = target->core;
    struct ferry_channel *other = ferry_table_find(&core->channels, target->peer_id);

    return core->config.same_host_shortcut && !core->bus->in_process && other &&
                   other->state == FERRY_CHANNEL_CONNECTING && !other->twin &&
                   other->nonce == target->nonce && other->job == target->job &&
                   other->first_sequence == target->first_sequence &&
                   ferry_address_equal(&other->rank->address, &target->peer) &&
                   ferry_address_equal(&other->peer, &target->rank->address)
               ? other
               : NULL;
}

enum ferry_status ferry_terms_accept(struct ferry_channel *channel)
{
    struct ferry_terms *terms = &channel->terms;
    const struct ferry_terms offer = *terms;

    if (!shares_version(&offer))
        return FERRY_PROTOCOL;
    channel->first_sequence = offer.first_sequence;

    struct ferry_channel *twin = find_twin(channel);

    *terms = own_terms(channel);
    if (twin)
        terms->flags |= FERRY_TERMS_SAME_HOST;
    else if (lower(terms, &offer))
        FERRY_MARK(channel->core, terms_lowered);
    if (!(offer.flags & FERRY_TERMS_NO_CREDITS))
        terms->flags &= (uint8_t)~FERRY_TERMS_NO_CREDITS;
    if (!reserve_and_equip(channel))
        return FERRY_NO_RESOURCES;
    apply(channel, terms, &offer);
    if (!twin)
        return connect_qp(channel, terms, &offer);

    FERRY_MARK(channel->core, same_host_route);
    apply(twin, terms, terms);
    channel->twin = twin;
    twin->twin = channel;
    return FERRY_OK;
}

enum ferry_status ferry_terms_adopt(struct ferry_channel *channel, const struct ferry_terms *agreed)
{
    const uint32_t allowed = FERRY_TERMS_DIRECT | (channel->terms.flags & FERRY_TERMS_NO_CREDITS);
    struct ferry_terms checked = *agreed;

    if (!shares_version(agreed) || lower(&checked, &channel->terms) || agreed->flags & ~allowed)
        return FERRY_PROTOCOL;
    apply(channel, agreed, agreed);
    return connect_qp(channel, agreed, agreed);
}
