/* A fault excuses failures only of the ranks or the link that it struck, and only for as long as
 * the timeouts could take to notice it. So a deadlock elsewhere, or later, is still a finding. */
#include "core/bytes.h"
#include "sim/world.h"

enum {
    /* Beyond this, thirty tries of a round trip all fail too often to be called a finding. */
    BEARABLE_LOSS = 350000,
    SLACK_NS = 2000000, /* For delays, restarts and transfers. */
};

struct sim_link_excuse {
    struct sim_link_excuse *next;
    uint32_t ranks[2];
    uint64_t until_ns;
};

void ferry_sim_times_init(struct sim_world *world)
{
    const struct ferry_scenario *scenario = world->scenario;
    struct sim_times *times = &world->times;
    uint64_t stall_ns = 0;
    uint64_t connect_ns = 0;
    uint64_t link_ns = 0;
    uint64_t poll_ns = 0;

    times->shortest_timeout_ns = FERRY_NEVER;
    times->credits = true;
    times->stalls_end = true;
    for (uint32_t host = 0; host < scenario->cluster.hosts; host++) {
        const struct ferry_config *config = ferry_scenario_config(scenario, host);
        const struct ferry_device_model *device = ferry_scenario_device(scenario, host);

        times->shortest_timeout_ns =
            ferry_min64(ferry_min64(times->shortest_timeout_ns, config->connect_timeout_ns),
                        config->stall_timeout_ns ? config->stall_timeout_ns : FERRY_NEVER);
        times->credits &= config->credit_window != 0;
        times->stalls_end &= config->stall_timeout_ns != 0;
        stall_ns = ferry_max64(stall_ns, config->stall_timeout_ns);
        connect_ns = ferry_max64(connect_ns, config->connect_timeout_ns);
        link_ns = ferry_max64(link_ns, 2 * config->keepalive_ns + 8 * config->rnr_delay_ns +
                                           (config->link_retries + 2) * config->link_timeout_ns +
                                           16 * (device->link_latency_ns + device->bus_latency_ns));
        poll_ns = ferry_max64(poll_ns, config->poll_interval_ns);
    }
    times->pause_ns = scenario->workload.late_by_ns + poll_ns + SLACK_NS / 4;
    times->aftermath_ns = 2 * (stall_ns + connect_ns) + link_ns + times->pause_ns + SLACK_NS;
}

static uint64_t aftermath_of(const struct sim_world *world, uint64_t time_ns)
{
    return time_ns == FERRY_NEVER ? FERRY_NEVER : time_ns + world->times.aftermath_ns;
}

static void excuse_ranks(struct sim_party *party, uint64_t until_ns, bool setup)
{
    struct sim_world *world = party->world;
    const uint32_t count = world->scenario->cluster.ranks_per_host;

    ferry_sim_progress_trouble(world, until_ns == FERRY_NEVER ? sim_now(world) : until_ns);
    for (uint32_t i = 0; i < count; i++) {
        struct sim_party *rank = &world->parties[party->host * count + i];
        uint64_t *excuse = setup ? &rank->setup_excused_until_ns : &rank->excused_until_ns;

        if (sim_serves(party, rank))
            *excuse = ferry_max64(*excuse, aftermath_of(world, until_ns));
    }
}

void ferry_sim_excuse(struct sim_party *party, uint64_t until_ns)
{
    excuse_ranks(party, until_ns, false);
}

void ferry_sim_excuse_setup(struct sim_party *party)
{
    excuse_ranks(party, sim_now(party->world), true);
}

void ferry_sim_excuse_link(struct sim_world *world, uint32_t rank, uint32_t peer)
{
    struct sim_link_excuse *excuse = ferry_sim_note_memory(world, sizeof(*excuse));

    excuse->next = world->link_excuses;
    excuse->ranks[0] = ferry_min32(rank, peer);
    excuse->ranks[1] = ferry_max32(rank, peer);
    excuse->until_ns = aftermath_of(world, sim_now(world));
    world->link_excuses = excuse;
    ferry_sim_progress_trouble(world, sim_now(world));
}

/* While a rank is stopped, what is due to it and all that waits behind it are put off. */
static bool in_force(const struct sim_world *world, uint64_t until_ns)
{
    const uint64_t stops_end_ns = world->progress.stops_end_ns;

    return until_ns && (sim_now(world) <= until_ns ||
                        (stops_end_ns && sim_now(world) <= aftermath_of(world, stops_end_ns)));
}

bool ferry_sim_excused(const struct sim_world *world, const struct ferry_violation *violation)
{
    const struct ferry_faults *faults = &world->scenario->faults;
    const uint32_t ranks[2] = {ferry_min32(violation->rank, violation->peer),
                               ferry_max32(violation->rank, violation->peer)};

    if (faults->datagram_loss + faults->packet_corrupt > BEARABLE_LOSS)
        return true;
    /* A garbled request to connect may reach any rank, which cannot tell whose it is. */
    if (world->garbage && ranks[0] == ranks[1] && strcmp(violation->checker, "private data") == 0)
        return true;
    for (int end = 0; end < 2; end++) {
        const struct sim_party *rank = &world->parties[ranks[end]];

        if (in_force(world, rank->excused_until_ns) ||
            (violation->in_setup && in_force(world, rank->setup_excused_until_ns)))
            return true;
    }
    for (const struct sim_link_excuse *link = world->link_excuses; link; link = link->next) {
        if (link->ranks[0] == ranks[0] && link->ranks[1] == ranks[1] &&
            in_force(world, link->until_ns))
            return true;
    }
    return false;
}
