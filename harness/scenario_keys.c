#include "harness/scenario_keys.h"

#include "core/api/fabric.h"
#include "os/clock.h"
#include "os/memory.h"
#include "settings/table.h"

#define RUN(key) .name = #key, FERRY_MEMBER(struct ferry_scenario, run.key)
#define CLUSTER(key) .name = #key, FERRY_MEMBER(struct ferry_cluster, key)
#define WORKLOAD(key) .name = #key, FERRY_MEMBER(struct ferry_scenario_workload, key)
#define FAULT(key) .name = #key, FERRY_MEMBER(struct ferry_faults, key)
#define SCHEDULE(key) .name = #key, FERRY_MEMBER(struct ferry_schedule, key)
#define DEVICE(key) .name = #key, FERRY_MEMBER(struct ferry_device_model, key)
#define DEVICE_TIME(key) .name = #key, FERRY_MEMBER(struct ferry_device_model, key##_ns)
#define FINDING(key) .name = #key, FERRY_MEMBER(struct ferry_finding, key)
#define DETAIL(key) .name = #key, FERRY_MEMBER(struct ferry_scenario_operation, key)

#define COUNT(from, to) FERRY_RANGE(COUNT, from, to)
#define CHANCE FERRY_RANGE(CHANCE, 0, FERRY_CERTAIN)
#define TIMES FERRY_RANGE(COUNT, 0, FERRY_FAULT_COUNT_MAX)
#define RATE FERRY_RANGE(RATE, 0, 1000 * GIGA)
#define FLAG .type = FERRY_FIELD_FLAG
#define TEXT .type = FERRY_FIELD_TEXT
#define PERCENT(number) ((uint64_t)(number) * (FERRY_CERTAIN / 100))
#define GIGA UINT64_C(1000000000)

static const char *const cluster_roles[] = {"far", "near", "host", "mixed", NULL};
static const char *const rank_roles[] = {"far", "near", "host", NULL};
static const char *const programs[] = {"steady", "calls", NULL};
static const char *const patterns[] = {"alltoall", "incast", "ring", "pair",
                                       "pingpong", "random", NULL};
static const char *const ops[] = {"write", "write_imm", "send", "read", "atomic", "message", NULL};
static const char *const policies[] = {"uniform",  "starved", "bursts", "newest_first",
                                       "in_order", "listed",  NULL};
/* As enum ferry_op. A receive is implied by its send, and is refused in a list. */
static const char *const kinds[] = {"write",        "write_imm", "send",    "read",    "fetch_add",
                                    "compare_swap", "flush",     "receive", "message", NULL};
static const char *const fences[] = {"none", "weak", "strong", "cheapest", NULL};
static const char *const mistakes[] = {"none",       "bad_key",    "short_receive",
                                       "deregister", "disconnect", NULL};

const char *const ferry_departure_kinds[] = {
    "late",   "late_report", "overtaken",   "head_first", "tail_first", "refused",
    "failed", "lost",        "doubled",     "replayed",   "garbled",    "link_break",
    "crash",  "lose_card",   "lose_device", "stop",       NULL};

static const struct ferry_field run_keys[] = {
    {RUN(format), COUNT(1, UINT32_MAX), .initial = FERRY_SCENARIO_FORMAT,
     .help = "The version of this file format."},
    {RUN(build), TEXT, .help = "The build that wrote the file."},
    {RUN(seed), COUNT(0, UINT64_MAX), .initial = 1, .help = "Decides all that is left to chance."},
};

static const struct ferry_field cluster_keys[] = {
    {CLUSTER(hosts), COUNT(1, FERRY_HOSTS_MAX), .initial = 2, .help = "Each has one proxy."},
    {CLUSTER(cards_per_host), COUNT(1, FERRY_CLUSTER_CARDS_MAX), .initial = 1,
     .help = "A host's ranks fill its cards in order and evenly. A card's ranks share its bus."},
    {CLUSTER(ranks_per_host), COUNT(1, FERRY_RANKS_MAX), .initial = 1,
     .help = "On all its cards together. Ranks are numbered host by host, from 0. There are 2 to "
             "32768 in all."},
    {CLUSTER(role), FERRY_WORDS(CHOICE, cluster_roles),
     .help = "Of every rank. Mixed deals out far, near and host in turn."},
    {.name = "roles",
     .offset = offsetof(struct ferry_cluster, role_count),
     .size = sizeof(uint32_t) + FERRY_ROLES_MAX,
     FERRY_WORDS(SEQUENCE, rank_roles),
     .most = FERRY_ROLES_MAX,
     .help = "Of the first ranks, one each, in place of the above."},
    {CLUSTER(jobs), COUNT(1, FERRY_JOBS_MAX), .initial = 1,
     .help = "Ranks are dealt to the jobs in turn, and each job runs the pattern among its own."},
};

static const struct ferry_field workload_keys[] = {
    {WORKLOAD(program), FERRY_WORDS(CHOICE, programs),
     .help = "Steady keeps its connections and regions. Calls makes any call that ferry.h allows."},
    {WORKLOAD(pattern), FERRY_WORDS(CHOICE, patterns), .help = "Who posts to whom in one round."},
    {.name = "op",
     FERRY_MEMBER(struct ferry_scenario_workload, ops),
     FERRY_WORDS(CHOICES, ops),
     .initial = FERRY_WORKLOAD_WRITE,
     .help = "Each operation is drawn from these."},
    {WORKLOAD(size), FERRY_RANGE(SIZE_RANGE, 0, FERRY_OPERATION_SIZE_MAX), .initial = 4096,
     .help = "Of each operation."},
    {WORKLOAD(rounds), COUNT(1, 1000000000), .initial = 10,
     .help = "How often the pattern repeats."},
    {WORKLOAD(window), COUNT(1, FERRY_WINDOW_MAX), .initial = 8,
     .help = "Operations in flight on one connection."},
    {WORKLOAD(scatter), COUNT(1, FERRY_BUFFERS_MAX), .initial = 1,
     .help = "Most buffers in one operation."},
    {WORKLOAD(edge_sizes), CHANCE,
     .help = "A size is within two bytes of 0, 64, the inline size, a segment or the pool."},
    {WORKLOAD(unaligned), CHANCE, .initial = PERCENT(75),
     .help = "Buffers start off a 64-byte boundary."},
    {WORKLOAD(overlapping), CHANCE, .initial = PERCENT(5),
     .help = "A target overlaps that of an earlier operation."},
    {WORKLOAD(unsignalled), CHANCE, .help = "An operation asks for no completion."},
    {WORKLOAD(fences), CHANCE, .help = "An operation is fenced."},
    {WORKLOAD(flushes), CHANCE, .help = "An operation is a flush."},
    {WORKLOAD(late_receives), CHANCE, .help = "A receive is posted after its send."},
    {WORKLOAD(crossed_connects), CHANCE, .help = "Two ranks connect to each other at once."},
    {WORKLOAD(rejected_connects), CHANCE, .help = "A first try to connect is rejected or unheard."},
    {WORKLOAD(mistakes), CHANCE,
     .help = "With calls: an operation or a connect is made to fail, cut short or kept waiting."},
    {WORKLOAD(illegal_calls), CHANCE,
     .help = "With calls: a post is followed by a forbidden call."},
    {WORKLOAD(reconnects), CHANCE, .help = "With calls: an operation goes on another connection."},
    {WORKLOAD(strangers), CHANCE,
     .help = "With calls: an operation goes to its own rank, or to one of another job."},
    {.name = "late_by",
     FERRY_MEMBER(struct ferry_scenario_workload, late_by_ns),
     FERRY_RANGE(DURATION, 0, 60 * FERRY_SECOND),
     .initial = 200 * FERRY_MICROSECOND,
     .help = "The longest wait of a late receive, deregistration or disconnect."},
};

static const struct ferry_field fault_keys[] = {
    {FAULT(delay), CHANCE, .help = "A transfer or a completion is held back."},
    {FAULT(post_fail), CHANCE, .help = "A post is told to try again."},
    {FAULT(datagram_loss), CHANCE, .help = "A datagram is lost."},
    {FAULT(datagram_duplicate), CHANCE, .help = "A datagram arrives twice."},
    {FAULT(allocation_fail), CHANCE, .help = "An allocation fails."},
    {FAULT(registration_fail), CHANCE,
     .help = "A registration, or other set-up on a device, fails."},
    {FAULT(packet_corrupt), CHANCE, .help = "A datagram is damaged."},
    {FAULT(packet_stale), CHANCE, .help = "An old datagram arrives again, much later."},
    {FAULT(link_breaks), TIMES, .help = "Queue pairs that break."},
    {FAULT(rank_stops), TIMES, .help = "Ranks that stop for a while."},
    {FAULT(rank_crashes), TIMES, .help = "Ranks that die."},
    {FAULT(proxy_crashes), TIMES, .help = "Proxies that die, and start again."},
    {FAULT(rank_hangs), TIMES, .help = "Ranks that stop for good."},
    {FAULT(proxy_stops), TIMES,
     .help = "Proxies that stop for a while, which may outlast a timeout."},
    {FAULT(card_losses), TIMES, .help = "Cards that vanish from the bus, with all their ranks."},
    {FAULT(device_losses), TIMES, .help = "Adapters that fail."},
    {FAULT(garbage_ranks), TIMES, .help = "Ranks that send their proxy garbage."},
    {FAULT(garbage_peers), TIMES, .help = "Cores that send their peers garbage."},
    {FAULT(deregistrations), TIMES, .help = "Regions deregistered with work in flight."},
    {FAULT(disconnects), TIMES, .help = "Connections closed with work in flight."},
    {FAULT(bad_keys), TIMES, .help = "Operations with a bad key, range, right or alignment."},
    {FAULT(short_receives), TIMES, .help = "Receives that are too small."},
};

static const struct ferry_field schedule_keys[] = {
    {SCHEDULE(policy), FERRY_WORDS(CHOICE, policies),
     .help = "How the simulator departs from in-order scheduling, besides [order]. With listed, "
             "only as "
             "[order] says, and no fault is drawn."},
    {SCHEDULE(victim), COUNT(0, INT32_MAX), FERRY_OR_AUTO, .help = "Which entity is starved."},
};

const char *const ferry_profile_names[] = {"none", "strict", "mlx4", "mlx5", "qib", "roce", NULL};

static const struct ferry_field device_keys[] = {
    {DEVICE(profile), FERRY_WORDS(CHOICE, ferry_profile_names),
     .help = "Any but none runs the real verbs backend on a simulated adapter of that kind. The "
             "limits below then lower the adapter's."},
    {DEVICE(max_send_depth), COUNT(2, FERRY_DEPTH_MAX), .initial = 16384,
     .help = "Work requests on one queue pair."},
    {DEVICE(max_inline), FERRY_RANGE(SIZE, 0, 1024), .initial = 256,
     .help = "Inline data in a write or a datagram."},
    {DEVICE(max_qp_reads), COUNT(1, 255), .initial = 16,
     .help = "RDMA reads in progress on one queue pair."},
    {DEVICE(max_receives), COUNT(2, FERRY_DEPTH_MAX), .initial = FERRY_DEPTH_MAX,
     .help = "Depth of the shared receive queue."},
    {DEVICE(max_completions), COUNT(4, 4 << 20), .initial = 4 << 20,
     .help = "Depth of the completion queue."},
    {DEVICE(max_transfer), FERRY_RANGE(SIZE, 64 << 10, 1 << 30), .initial = 1 << 30,
     .help = "Of one work request."},
    {DEVICE(max_datagrams), COUNT(1, FERRY_DEPTH_MAX), .initial = 16384,
     .help = "Datagram sends, and receives, posted at once."},
    {DEVICE(port_mtu), FERRY_RANGE(SIZE, FERRY_DATAGRAM_SIZE_MIN, FERRY_DATAGRAM_SIZE_MAX),
     .initial = 2048, .help = "A power of two."},
    {DEVICE(datagram_header), FERRY_RANGE(SIZE, 0, 64), .initial = 40,
     .help = "What comes before the payload in a receive buffer."},
    {DEVICE(bus_queue), COUNT(1, FERRY_DEPTH_MAX), .initial = 64,
     .help = "Bus messages that can wait, each way."},
    {DEVICE(link_bandwidth), RATE, .initial = 7 * GIGA, .help = "Of the fabric. 0 is unlimited."},
    {DEVICE_TIME(link_latency), FERRY_RANGE(DURATION, 0, FERRY_SECOND),
     .initial = FERRY_MICROSECOND, .help = "Of the fabric, one way."},
    {DEVICE(bus_bandwidth), RATE, .initial = 6 * GIGA,
     .help = "Of each card's bus. 0 is unlimited."},
    {DEVICE_TIME(bus_latency), FERRY_RANGE(DURATION, 0, FERRY_SECOND),
     .initial = 2 * FERRY_MICROSECOND, .help = "Of the bus, one way."},
};

static const struct ferry_field finding_keys[] = {
    {FINDING(kind), FERRY_WORDS(CHOICE, ferry_finding_kind_names),
     .help = "Any but none makes the scenario a finding."},
    {FINDING(checker), TEXT, .help = "The rule that was broken."},
    {FINDING(message), TEXT, .help = "What happened."},
};

const struct ferry_field ferry_operation_kind_key = {DETAIL(op), FERRY_WORDS(CHOICE, kinds)};

static const struct ferry_field operation_keys[] = {
    {DETAIL(from), COUNT(0, FERRY_RANKS_MAX - 1), .help = "The rank that posts it. Required."},
    {DETAIL(to), COUNT(0, FERRY_RANKS_MAX - 1), .help = "Another rank of the same job. Required."},
    {DETAIL(size), FERRY_RANGE(SIZE, 0, FERRY_OPERATION_SIZE_MAX),
     .help = "Required, but for atomics and flushes."},
    {DETAIL(buffers), COUNT(1, FERRY_BUFFERS_MAX), FERRY_OR_AUTO, .help = "In its scatter list."},
    {DETAIL(source_offset), COUNT(0, 63), FERRY_OR_AUTO, .help = "From a 64-byte boundary."},
    {DETAIL(target_offset), COUNT(0, 63), FERRY_OR_AUTO, .help = "From a 64-byte boundary."},
    {DETAIL(fence), FERRY_WORDS(CHOICE, fences), FERRY_OR_AUTO,
     .help = "What it waits for. Cheapest is FERRY_FENCE_AUTO."},
    {DETAIL(unsignalled), FLAG, FERRY_OR_AUTO, .help = "It asks for no completion."},
    {DETAIL(overlapping), FLAG, FERRY_OR_AUTO, .help = "Its target overlaps an earlier one."},
    {DETAIL(late_receive), FLAG, FERRY_OR_AUTO, .help = "Its receive is posted late."},
    {DETAIL(fault), FERRY_WORDS(CHOICE, mistakes), .help = "A deliberate error."},
};

#define TABLE(keys)                \
    {                              \
        keys, FERRY_COUNT_OF(keys) \
    }
#define AT(member) offsetof(struct ferry_scenario, member)

static const struct {
    const char *name;
    size_t offset;
    struct ferry_field_table keys;
} sections[FERRY_SECTION_COUNT] = {
    [FERRY_SECTION_RUN] = {"run", 0, TABLE(run_keys)},
    [FERRY_SECTION_CLUSTER] = {"cluster", AT(cluster), TABLE(cluster_keys)},
    [FERRY_SECTION_WORKLOAD] = {"workload", AT(workload), TABLE(workload_keys)},
    [FERRY_SECTION_FAULTS] = {"faults", AT(faults), TABLE(fault_keys)},
    [FERRY_SECTION_SCHEDULE] = {"schedule", AT(schedule), TABLE(schedule_keys)},
    [FERRY_SECTION_PROXY] = {"proxy", AT(proxy), {NULL, 0}},
    [FERRY_SECTION_DEVICE] = {"device", AT(device), TABLE(device_keys)},
    [FERRY_SECTION_FINDING] = {"finding", AT(finding), TABLE(finding_keys)},
};

const char *ferry_section_name(enum ferry_section section)
{
    return sections[section].name;
}

struct ferry_field_table ferry_section_keys(enum ferry_section section)
{
    return section == FERRY_SECTION_PROXY ? ferry_core_settings_table() : sections[section].keys;
}

void *ferry_section_object(struct ferry_scenario *scenario, enum ferry_section section)
{
    return (char *)scenario + sections[section].offset;
}

const void *ferry_section_view(const struct ferry_scenario *scenario, enum ferry_section section)
{
    return (const char *)scenario + sections[section].offset;
}

struct ferry_field_table ferry_operation_keys(void)
{
    return (struct ferry_field_table)TABLE(operation_keys);
}

bool ferry_fault_is_drawn(const struct ferry_field *key)
{
    return key->offset < offsetof(struct ferry_faults, deregistrations);
}

const struct ferry_field *ferry_scenario_drawn_fault(const struct ferry_scenario *scenario)
{
    const struct ferry_field_table keys = ferry_section_keys(FERRY_SECTION_FAULTS);

    for (size_t i = 0; i < keys.count; i++) {
        if (ferry_fault_is_drawn(&keys.fields[i]) &&
            ferry_field_get(&keys.fields[i], &scenario->faults))
            return &keys.fields[i];
    }
    return NULL;
}
