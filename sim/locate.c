#include "harness/snapshot.h"
#include "sim/world.h"

/* One search of a core's view: for a channel, or for a slice and then its channel. */
struct view_search {
    struct ferry_visitor visitor;
    struct sim_whereabouts where;
    enum {
        BY_RANKS,
        BY_BYTES,
    } by;
    const struct ferry_sim_end *end;
    bool in_pool;
    bool in_slice;
    uint32_t channel;
    uint32_t index;
};

static void search_pool(struct ferry_visitor *visitor, const struct ferry_pool_view *pool)
{
    struct view_search *search = (struct view_search *)visitor;

    search->in_pool = pool->memory == search->end->area->start;
    if (search->in_pool)
        search->where.inbound = pool->inbound;
}

static void search_slice(struct ferry_visitor *visitor, const struct ferry_slice_view *slice)
{
    struct view_search *search = (struct view_search *)visitor;
    const uint64_t offset = (uint64_t)(search->end->bytes - search->end->area->start);

    if (search->in_pool && !slice->released && offset - slice->offset < slice->length) {
        search->in_slice = true;
        search->channel = slice->channel;
        search->index = slice->operation;
    }
}

static void search_channel(struct ferry_visitor *visitor, const struct ferry_channel_view *channel)
{
    struct view_search *search = (struct view_search *)visitor;
    struct sim_whereabouts *where = &search->where;
    const uint32_t from = (uint32_t)(channel->initiator ? channel->label : channel->peer_label);
    const uint32_t to = (uint32_t)(channel->initiator ? channel->peer_label : channel->label);

    if (search->by == BY_RANKS ? from == where->from && to == where->to && channel->peer_id
                               : search->in_slice && channel->id == search->channel) {
        where->found = true;
        where->from = from;
        where->to = to;
        where->qp_number = channel->qp_number;
    }
}

static struct sim_whereabouts run_search(const struct sim_actor *actor, struct view_search *search)
{
    const struct ferry_core *core = ferry_sim_actor_core(actor);

    search->where.operation = FERRY_SIM_NO_OPERATION;
    search->visitor.channel = search_channel;
    if (core)
        ferry_core_visit(core, &search->visitor);
    return search->where;
}

struct sim_whereabouts ferry_sim_locate_qp(const struct sim_actor *actor, uint32_t qp_number)
{
    struct ferry_link_view link = {0};
    const bool found = ferry_snapshot_link(ferry_sim_actor_core(actor), qp_number, &link);

    return (struct sim_whereabouts){.found = found,
                                    .from = (uint32_t)link.label,
                                    .to = (uint32_t)link.peer_label,
                                    .qp_number = qp_number,
                                    .operation = FERRY_SIM_NO_OPERATION};
}

struct sim_whereabouts ferry_sim_locate_channel(const struct sim_actor *actor, uint32_t from,
                                                uint32_t to)
{
    struct view_search search = {.where = {.from = from, .to = to}, .by = BY_RANKS};

    return run_search(actor, &search);
}

struct sim_whereabouts ferry_sim_locate_bytes(const struct ferry_sim_end *end)
{
    struct view_search search = {
        .visitor = {.pool = search_pool, .slice = search_slice}, .by = BY_BYTES, .end = end};
    const struct ferry_operation_namer *namer = &end->area->actor->world->namer;
    struct sim_whereabouts where = run_search(end->area->actor, &search);

    if (where.found)
        namer->name(namer, where.from, where.to, search.index, &where.operation);
    return where;
}
