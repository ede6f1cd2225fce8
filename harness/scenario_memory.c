/* How much memory a run needs. Counts follow from the pattern. Sizes are those of the core and the
 * simulator, rounded up; tests/sim/scale/test_memory.sh holds the result to real runs. */
#include <errno.h>
#include <inttypes.h>

#include "harness/calls/calls.h"
#include "harness/plan.h"
#include "harness/workload.h"
#include "os/memory.h"
#include "util/bytes.h"

enum {
    BYTES_FIXED = 10 << 20,
    BYTES_FIXED_UNTOUCHED = 40 << 20, /* Libraries, and the unused ends of the arenas. */
    BYTES_PER_RANK = 16 << 10,
    BYTES_PER_BUS_MESSAGE = 320,
    BYTES_PER_CORE = 32 << 10,
    BYTES_PER_EVENT = 48,
    BYTES_PER_PACKET = 256,      /* Besides its payload. */
    BYTES_PER_PACKET_BLOCK = 32, /* That a core may ever have. */
    BYTES_PER_DATAGRAM = 4352,

    BYTES_PER_POOL = 48 << 10, /* Besides its bytes and its slices. */
    BYTES_PER_SLICE = 40,
    SLICES_MAX = 65536,

    BYTES_PER_LINK_END = 4 << 10,
    BYTES_PER_RING_PLACE = 848, /* In all its rings and tables, besides inline payloads. */
    INLINE_COPIES_PER_PLACE = 5,
    BYTES_PER_CONNECTION_END = 1840, /* Besides an inline payload, as is the next. */
    BYTES_PER_POSTED = 112,
    BYTES_PER_STORE_RECORDS = 240, /* One for an operation and one for a receive; likewise. */
    STORE_QUEUES = 8,
    BYTES_PER_STORE_QUEUE_TOUCHED = 16 << 10,

    BYTES_PER_MESSAGE_QUEUE_PLACE = 1800,
    BYTES_PER_MESSAGE_PEER = 768,
    BYTES_PER_MESSAGE_HEADER = 96,
};

/* One job, at the most. */
struct census {
    uint64_t members;
    uint64_t proxies; /* That its ranks use. */
    uint64_t near;
    uint64_t embedded; /* Cores, of near and host ranks. */
    uint64_t flows;    /* Ordered pairs of ranks of which the first posts to the second. */
    uint64_t pairs;    /* Unordered ones. */
    uint64_t operations;
};

enum part {
    PART_BUFFERS,
    PART_POOLS,
    PART_CONNECTIONS,
    PART_LINKS,
    PART_CORES,
    PART_COUNT
};

struct needs {
    uint64_t resident[PART_COUNT];
    uint64_t mapped[PART_COUNT];
};

static void count_members(const struct ferry_scenario *scenario, uint32_t job,
                          struct census *census)
{
    uint32_t last_host = UINT32_MAX;

    for (uint32_t rank = job; rank < ferry_scenario_ranks(scenario);
         rank += scenario->cluster.jobs) {
        const enum ferry_role role = ferry_scenario_role_of(scenario, rank);

        census->members++;
        census->near += role == FERRY_ROLE_NEAR;
        census->embedded += role != FERRY_ROLE_FAR;
        if (role != FERRY_ROLE_HOST && ferry_scenario_host_of(scenario, rank) != last_host) {
            last_host = ferry_scenario_host_of(scenario, rank);
            census->proxies++;
        }
    }
}

static void count_flows(const struct ferry_plan *plan, uint32_t job, struct census *census)
{
    const struct ferry_scenario *scenario = plan->scenario;
    const uint64_t in_round = plan->job_start[job + 1] - plan->job_start[job];
    const uint64_t all = census->members * (census->members - 1);

    census->operations = scenario->listed ? 0 : in_round * scenario->workload.rounds;
    for (uint32_t i = 0; i < scenario->operation_count; i++)
        census->operations += ferry_scenario_job_of(scenario, scenario->operations[i].from) == job;
    census->flows = scenario->listed || scenario->workload.pattern == FERRY_PATTERN_RANDOM
                        ? ferry_min64(all, census->operations)
                        : in_round;
    census->pairs = ferry_min64(census->flows, all / 2);
}

/* A near rank sends through its proxy and receives itself, so its connections use two links. */
static uint64_t count_links(const struct ferry_scenario *scenario, const struct census *census)
{
    const uint64_t senders = census->proxies + census->embedded - census->near;
    const uint64_t each = census->near ? 2 : 1;
    const uint64_t all = senders * (senders - 1) / 2 + census->proxies + census->near * senders;
    const uint64_t links = ferry_min64(all, each * census->pairs);

    if (scenario->listed || scenario->workload.pattern == FERRY_PATTERN_ALLTOALL ||
        scenario->workload.pattern == FERRY_PATTERN_RANDOM)
        return links;
    return ferry_min64(links, 2 * census->proxies + 2 * each * census->embedded);
}

/* The most that any host or operation has of each. */
struct extremes {
    uint64_t size;
    uint64_t segments; /* Of one operation. */
    uint64_t mtu;
    uint64_t bus_queue;
    uint64_t pool_size;
    uint64_t inline_size;
    uint64_t ring_places;
    uint64_t queue_depth;
    uint64_t datagram_depth;
    uint64_t first_packets; /* That a core has before it needs more. */
    uint64_t packet_limit;
    uint64_t packet_blocks;
    uint64_t message_depth;
    uint64_t history_depth;
    bool turns_messages_away;
    bool connects;
    bool receives;
    bool has_messages;
};

static void raise_to(uint64_t *value, uint64_t least)
{
    *value = ferry_max64(*value, least);
}

static struct extremes find_extremes(const struct ferry_scenario *scenario)
{
    const struct ferry_scenario_workload *workload = &scenario->workload;
    /* A greeting or a scatter list takes as much as that inline payload. */
    struct extremes most = {.mtu = FERRY_DATAGRAM_SIZE_MIN, .inline_size = 128};

    if (!scenario->listed) {
        most.size = workload->size.most;
        most.connects = workload->ops != FERRY_WORKLOAD_MESSAGE || workload->flushes;
        most.receives = workload->ops & FERRY_WORKLOAD_SEND;
        most.has_messages = workload->ops & FERRY_WORKLOAD_MESSAGE;
    }
    for (uint32_t i = 0; i < scenario->operation_count; i++) {
        raise_to(&most.size, scenario->operations[i].size);
        most.connects |= scenario->operations[i].op != FERRY_OP_MESSAGE_SEND;
        most.receives |= scenario->operations[i].op == FERRY_OP_SEND;
        most.has_messages |= scenario->operations[i].op == FERRY_OP_MESSAGE_SEND;
    }
    for (uint32_t host = 0; host < scenario->cluster.hosts; host++) {
        const struct ferry_config *config = ferry_scenario_config(scenario, host);
        const uint32_t datagrams = ferry_min32(
            config->datagram_depth, ferry_scenario_device(scenario, host)->max_datagrams);

        raise_to(&most.segments, most.size / config->segment_size + 1);
        raise_to(&most.mtu, ferry_scenario_device(scenario, host)->port_mtu);
        raise_to(&most.bus_queue, ferry_scenario_device(scenario, host)->bus_queue);
        raise_to(&most.pool_size, config->pool_size);
        raise_to(&most.inline_size, ferry_round_up(config->inline_size, 64));
        raise_to(&most.ring_places, ferry_power_of_two(config->ring_entries));
        raise_to(&most.queue_depth, config->queue_depth);
        raise_to(&most.datagram_depth, datagrams);
        raise_to(&most.first_packets,
                 ferry_min32(config->packet_limit, datagrams + config->packet_block));
        raise_to(&most.packet_limit, config->packet_limit);
        raise_to(&most.packet_blocks, config->packet_limit / config->packet_block + 1);
        raise_to(&most.message_depth, ferry_max32(config->message_depth, config->unexpected_limit));
        raise_to(&most.history_depth, ferry_power_of_two(config->history_depth));
        most.turns_messages_away |= config->unexpected_limit < config->message_depth;
    }
    return most;
}

/* What one job has at once, at the most. */
struct load {
    uint64_t link_ends;
    uint64_t connection_ends;
    uint64_t message_peers;
    uint64_t slots; /* Operations in flight. */
};

static struct load find_load(const struct ferry_scenario *scenario, const struct extremes *most,
                             const struct census *census)
{
    const uint64_t chance = scenario->workload.crossed_connects;
    const uint64_t crossed =
        chance ? ferry_min64(census->pairs, census->pairs * 2 * chance / FERRY_CERTAIN + 16) : 0;
    const uint64_t streams = census->flows * (most->connects + most->has_messages);
    const struct ferry_faults *faults = &scenario->faults;
    struct load load = {
        .link_ends = most->connects ? 2 * count_links(scenario, census) : 0,
        .connection_ends = most->connects ? 2 * (census->pairs + crossed) : 0,
        .message_peers = most->has_messages ? 2 * census->pairs : 0,
        .slots = ferry_min64(census->operations, streams * scenario->workload.window),
    };

    /* What such a fault ended may linger beside what replaces it. */
    if (faults->link_breaks || faults->proxy_crashes || faults->card_losses ||
        faults->device_losses)
        load.connection_ends += load.connection_ends / 2;
    return load;
}

/* Saturates far above any machine, and far enough below the top that sums cannot wrap. */
static uint64_t times(uint64_t left, uint64_t right)
{
    const uint64_t limit = UINT64_C(1) << 54;

    return right && left > limit / right ? limit : left * right;
}

static void add_partly(struct needs *needs, enum part part, uint64_t mapped, uint64_t touched)
{
    needs->mapped[part] += mapped;
    needs->resident[part] += ferry_min64(mapped, touched);
}

static void add(struct needs *needs, enum part part, uint64_t bytes)
{
    add_partly(needs, part, bytes, bytes);
}

/* An operation passes through an out pool and an in pool. */
static void add_pools(const struct extremes *most, const struct census *census, struct needs *needs)
{
    const uint64_t pools = 2 * census->proxies;
    const uint64_t slices = ferry_min64(2 * most->pool_size / FERRY_SLICE_ALIGNMENT, SLICES_MAX);
    const uint64_t staged = most->size + most->segments * (FERRY_SLICE_ALIGNMENT + BYTES_PER_SLICE);

    add(needs, PART_POOLS, pools * BYTES_PER_POOL);
    add_partly(needs, PART_POOLS, pools * (most->pool_size + slices * BYTES_PER_SLICE),
               times(2 * census->operations, staged));
}

/* A rank's stores grow by a queue with each of its first connections, and its postings with need.
 */
static void add_stores(const struct extremes *most, const struct census *census,
                       const struct load *load, struct needs *needs)
{
    const uint64_t queues = ferry_min64(census->members * STORE_QUEUES, load->connection_ends);
    const uint64_t posted = BYTES_PER_POSTED + most->inline_size;
    const uint64_t records = BYTES_PER_STORE_RECORDS + most->inline_size;
    const uint64_t postings = load->slots * (1 + most->receives);
    const uint64_t provided = queues * ferry_max64(2 * most->queue_depth, 16);
    const uint64_t shared = load->slots - ferry_min64(load->slots, census->flows);

    add_partly(needs, PART_CONNECTIONS,
               (ferry_max64(provided, postings) + ferry_min64(provided, postings) / 4) * posted +
                   queues * most->queue_depth * records,
               queues * BYTES_PER_STORE_QUEUE_TOUCHED + postings * posted + shared * records);
}

static void add_cores(const struct extremes *most, const struct census *census,
                      const struct load *load, struct needs *needs)
{
    const uint64_t cores = census->proxies + census->embedded;
    const uint64_t packet = most->mtu + BYTES_PER_PACKET;
    const uint64_t messages =
        most->has_messages ? ferry_min64(load->slots, census->members * most->message_depth) : 0;
    const uint64_t datagrams = load->link_ends + 2 * messages * (most->size / most->mtu + 1);
    const uint64_t commands = ferry_min64(2 * census->members * most->bus_queue,
                                          2 * (load->connection_ends + load->slots));

    add(needs, PART_CORES, census->members * BYTES_PER_RANK + commands * BYTES_PER_BUS_MESSAGE);
    add(needs, PART_CORES,
        cores * (BYTES_PER_CORE + most->first_packets * packet +
                 most->history_depth * BYTES_PER_EVENT));
    add(needs, PART_CORES,
        ferry_min64(datagrams, cores * (most->packet_limit - most->first_packets)) * packet +
            ferry_min64(datagrams, cores * most->datagram_depth) * BYTES_PER_DATAGRAM);
    add_partly(needs, PART_CORES, cores * most->packet_blocks * BYTES_PER_PACKET_BLOCK, 0);
    if (most->has_messages)
        add(needs, PART_CORES,
            census->members * most->message_depth * BYTES_PER_MESSAGE_QUEUE_PLACE);
}

static void add_job(const struct ferry_scenario *scenario, const struct extremes *most,
                    const struct census *census, struct needs *needs)
{
    const struct load load = find_load(scenario, most, census);
    const uint64_t exchange = ferry_workload_exchange_bytes(scenario);
    const uint64_t headers = most->turns_messages_away ? most->message_depth : 0;

    add(needs, PART_BUFFERS,
        times(2 * load.slots, ferry_workload_slot_bytes(scenario, most->size)));
    add(needs, PART_CONNECTIONS,
        load.connection_ends * (exchange + BYTES_PER_CONNECTION_END + most->inline_size) +
            load.message_peers *
                (exchange + BYTES_PER_MESSAGE_PEER + headers * BYTES_PER_MESSAGE_HEADER));
    add(needs, PART_LINKS,
        load.link_ends * (BYTES_PER_LINK_END +
                          most->ring_places * (BYTES_PER_RING_PLACE +
                                               INLINE_COPIES_PER_PLACE * most->inline_size)));
    if (scenario->workload.program == FERRY_PROGRAM_CALLS)
        add(needs, PART_BUFFERS,
            times(2 * load.slots,
                  ferry_calls_operation_bytes(most->size) + BYTES_PER_CONNECTION_END) +
                census->members * ferry_calls_rank_bytes(ferry_scenario_ranks(scenario)));
    add_pools(most, census, needs);
    if (most->connects)
        add_stores(most, census, &load, needs);
    add_cores(most, census, &load, needs);
}

static struct needs estimate(const struct ferry_scenario *scenario)
{
    const struct extremes most = find_extremes(scenario);
    struct needs needs = {{0}, {0}};
    struct ferry_plan plan;

    add_partly(&needs, PART_CORES, BYTES_FIXED + BYTES_FIXED_UNTOUCHED, BYTES_FIXED);
    ferry_plan_init(&plan, scenario);
    for (uint32_t job = 0; job < plan.jobs; job++) {
        struct census census = {.members = 0};

        count_members(scenario, job, &census);
        count_flows(&plan, job, &census);
        add_job(scenario, &most, &census, &needs);
    }
    return needs;
}

static uint64_t add_up(const uint64_t parts[PART_COUNT])
{
    uint64_t total = 0;

    for (enum part part = 0; part < PART_COUNT; part++)
        total += parts[part];
    return total;
}

struct ferry_memory_need ferry_scenario_memory(const struct ferry_scenario *scenario)
{
    const struct needs needs = estimate(scenario);
    const struct ferry_memory_need need = {add_up(needs.resident), add_up(needs.mapped)};

    return need;
}

static int check_limit(const uint64_t parts[PART_COUNT], uint64_t limit, const char *limit_is,
                       struct ferry_error *error)
{
    static const char *const remedies[PART_COUNT] = {
        [PART_BUFFERS] = "buffers of the ranks; lower size or window, or use fewer ranks",
        [PART_POOLS] = "pools; lower pool_size or hosts",
        [PART_CONNECTIONS] = "connections; lower hosts, ranks_per_host or queue_depth",
        [PART_LINKS] = "links between cores; lower hosts or ring_entries, or set role to far",
        [PART_CORES] = "ranks and their cores; lower ranks_per_host or datagram_depth",
    };
    const uint64_t total = add_up(parts);
    enum part largest = 0;

    if (total <= limit)
        return 0;
    for (enum part part = 0; part < PART_COUNT; part++) {
        if (parts[part] > parts[largest])
            largest = part;
    }
    return ferry_fail(error, -ENOMEM,
                      "would not fit in memory: it needs about %" PRIu64 " MiB, and %" PRIu64
                      " MiB is %s. Most is for %s",
                      ferry_round_up(total, 1 << 20) >> 20, limit >> 20, limit_is,
                      remedies[largest]);
}

int ferry_scenario_check_memory(const struct ferry_scenario *scenario, uint64_t available,
                                struct ferry_error *error)
{
    const struct needs needs = estimate(scenario);

    if (check_limit(needs.mapped, ferry_address_space_limit(), "what ulimit allows", error))
        return -ENOMEM;
    return check_limit(needs.resident, available, "available", error);
}
