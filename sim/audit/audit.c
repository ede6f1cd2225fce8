#include "sim/audit/audit.h"

#include "settings/table.h"
#include "sim/audit/state.h"

enum {
    RANKS_MAX = 32,
    OPERATIONS_MAX = 8192,
    FIRST_LOOK = 4, /* Runs before the view is first checked. The gaps then grow. */
    TABLES = 5,     /* That a core allocates at their first use, and keeps. */
    CLIENT_TABLES = 4,
    BLOCKS_PER_PACKET_BLOCK = 2,
};

bool ferry_sim_audit_suits(const struct sim_world *world)
{
    /* Another's layer may tell the core lies that the books would not see. */
    return world->rank_count <= RANKS_MAX && world->plan.count <= OPERATIONS_MAX &&
           !world->observer->wrap;
}

static bool has_single_buffers(const struct ferry_scenario *scenario)
{
    for (uint32_t i = 0; i < scenario->operation_count; i++) {
        if (scenario->operations[i].buffers != FERRY_AUTO && scenario->operations[i].buffers > 1)
            return false;
    }
    return scenario->workload.scatter == 1;
}

static bool runs_with(const struct ferry_field *field, uint64_t value)
{
    /* It leaves room for each setting that limits another. */
    struct ferry_config config = ferry_config_default;

    config.pool_size = FERRY_POOL_SIZE_MAX;
    config.segment_size = FERRY_SLICE_ALIGNMENT;
    config.credit_hard_percent = config.datagram_depth = 1;
    config.credit_soft_percent = 99;
    config.packet_limit = FERRY_DEPTH_MAX;
    ferry_field_put(field, &config, value);
    return !ferry_config_problem(&config);
}

/* One setting in each run, at the limits that the table of settings gives and just outside them. */
static void judge_limits(const struct sim_audit *audit)
{
    const struct ferry_field_table table = ferry_core_settings_table();
    const struct ferry_field *field = &table.fields[audit->world->machine.seed % table.count];
    const size_t offset = field->offset;
    /* These go to the fabric as they are, or take any number. */
    const bool unlimited = field->type == FERRY_FIELD_FLAG ||
                           offset == offsetof(struct ferry_config, link_timeout_ns) ||
                           offset == offsetof(struct ferry_config, rnr_delay_ns) ||
                           offset == offsetof(struct ferry_config, first_sequence);
    /* It has to be below packet_limit. */
    const uint64_t most = field->most - (offset == offsetof(struct ferry_config, datagram_depth));

    if (!unlimited &&
        (!runs_with(field, field->least) || !runs_with(field, most) || runs_with(field, most + 1) ||
         (field->least && runs_with(field, field->least - 1))))
        audit_find(audit, FERRY_FINDING_MISUSE, "settings",
                   "has other limits for %s than the table of settings", field->name);
}

struct ferry_observer *ferry_sim_audit_open(struct sim_actor *actor, struct ferry_fabric *fabric,
                                            struct ferry_bus *bus)
{
    struct sim_audit *audit = ferry_sim_note_memory(actor->world, sizeof(*audit));

    actor->audit = audit;
    audit->actor = actor;
    audit->world = actor->world;
    audit->config = actor->config;
    audit->single_buffers = has_single_buffers(actor->world->scenario);
    audit->next_look = FIRST_LOOK + (uint32_t)(actor->world->machine.seed % FIRST_LOOK);
    ferry_list_init(&audit->qps);
    ferry_list_init(&audit->past_qps);
    ferry_list_init(&audit->memories);
    ferry_list_init(&audit->ranks);
    judge_limits(audit);
    audit_fabric_open(audit, fabric);
    if (bus)
        audit_bus_open(audit, bus);
    return &audit->observer;
}

static uint32_t blocks_besides_packets(const struct sim_audit *audit)
{
    return audit->actor->heap_blocks - BLOCKS_PER_PACKET_BLOCK * audit->packet_blocks;
}

void ferry_sim_audit_opened(struct sim_actor *actor)
{
    actor->audit->blocks_at_open = blocks_besides_packets(actor->audit);
    if (actor->id.proxy)
        audit_ask_needs(actor->audit);
}

void ferry_sim_audit_ran(struct sim_actor *actor)
{
    struct sim_audit *audit = actor->audit;

    FERRY_LIST_EACH(node, &audit->qps)
        audit_link_ran(audit, audit_qp_of(node));
    audit_waits(audit);
    if (audit->bus)
        audit_pool_lines(audit);
    if (++audit->runs < audit->next_look)
        return;
    audit->next_look += FIRST_LOOK + audit->runs / 2;
    audit_view(audit, false);
}

void ferry_sim_audit_at_rest(struct sim_actor *actor)
{
    struct sim_audit *audit = actor->audit;

    FERRY_LIST_EACH(node, &audit->qps)
        audit_link_at_rest(audit, audit_qp_of(node));
    FERRY_LIST_EACH(node, &audit->memories) {
        if (FERRY_CONTAINER(node, struct audit_memory, node)->for_region)
            audit_find(audit, FERRY_FINDING_LEAK, "leftovers",
                       "has no region left, yet one is registered with its adapter");
    }
    if (audit->outstanding)
        audit_find(audit, FERRY_FINDING_LEAK, "leftovers",
                   "has nothing in flight, yet no completion has freed %u work requests",
                   audit->outstanding);
    audit->at_rest = true;
    audit_needs_at_rest(audit);
    audit_view(audit, true);
}

void ferry_sim_audit_client_at_rest(struct sim_actor *rank)
{
    const struct sim_blame nobody = {NULL, false, {0, 0}, false};

    /* A connection outlives its last event by one poll. */
    ferry_client_keep_ended(rank->client, false);
    ferry_client_poll(rank->client, sim_now(rank->world), NULL, 0);
    if (rank->small_blocks > CLIENT_TABLES)
        ferry_sim_find(rank->world, &nobody, FERRY_FINDING_LEAK, "heap",
                       "With no connection or region left, %s holds %u small blocks of heap.",
                       rank->process.name, rank->small_blocks);
}

void ferry_sim_audit_idle(struct sim_actor *actor)
{
    const struct sim_audit *audit = actor->audit;
    const uint32_t blocks = blocks_besides_packets(audit);
    uint32_t objects =
        audit->domains + (audit->datagrams_done == audit->datagrams.count ? audit->routes : 0);

    FERRY_LIST_EACH(node, &audit->qps)
        objects++;
    FERRY_LIST_EACH(node, &audit->ranks)
        objects++;
    FERRY_LIST_EACH(node, &audit->memories)
        objects += !FERRY_CONTAINER(node, struct audit_memory, node)->for_packets;
    if (objects || blocks > audit->blocks_at_open + TABLES + audit->routes)
        audit_find(audit, FERRY_FINDING_LEAK, "leftovers",
                   "says that it is idle, yet it holds %u queue pairs, keys, domains, routes or "
                   "endpoints, and %u blocks of heap where it began with %u",
                   objects, blocks, audit->blocks_at_open);
    audit_view(audit, true);
}

void ferry_sim_audit_close(struct sim_actor *actor)
{
    audit_counters(actor->audit);
    audit_history(actor->audit);
    actor->audit->closed = true;
}
