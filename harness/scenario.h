/* A scenario: a cluster, its settings, a workload, and what goes wrong. docs/scenarios.md describes
 * each key; scenario_keys.c is their table, and scenario_file.h reads and writes them as INI.
 *
 * Nothing here needs an INI library. Chances are in millionths (FERRY_CERTAIN). Ranks are numbered
 * host by host, from 0. */
#ifndef FERRY_HARNESS_SCENARIO_H
#define FERRY_HARNESS_SCENARIO_H

#include <stdbool.h>
#include <stdint.h>

#include "core/api/config.h"
#include "ferry.h"
#include "harness/result.h"
#include "os/error.h"
#include "os/random.h"
#include "settings/settings.h"

enum {
    FERRY_SCENARIO_FORMAT = 1,
    FERRY_SCENARIO_SIZE_MAX = 16 << 20, /* Bytes in a file. */
    FERRY_HOSTS_MAX = 256,
    FERRY_CLUSTER_CARDS_MAX = 8, /* In one host. */
    FERRY_RANKS_MAX = 32768,
    FERRY_ROLES_MAX = 1024, /* Listed one by one. */
    FERRY_JOBS_MAX = 16,
    FERRY_OPERATION_SIZE_MAX = 1 << 30,
    FERRY_WINDOW_MAX = 4096,
    FERRY_FAULT_COUNT_MAX = 1024,
};

/* The first three equal enum ferry_role. MIXED deals them out in turn. */
enum ferry_cluster_role {
    FERRY_CLUSTER_FAR,
    FERRY_CLUSTER_NEAR,
    FERRY_CLUSTER_HOST,
    FERRY_CLUSTER_MIXED,
};

struct ferry_cluster {
    uint32_t hosts;
    uint32_t cards_per_host;
    uint32_t ranks_per_host;
    enum ferry_cluster_role role;
    uint32_t jobs; /* Rank r is in job r % jobs, and each job runs the pattern among its own. */
    /* The first `role_count` ranks have the enum ferry_role given here, whatever `role` says. */
    uint32_t role_count;
    uint8_t roles[FERRY_ROLES_MAX];
};

/* The simulated adapter and bus. The limits are those of struct ferry_fabric_limits. */
/* With any but the first, the simulator runs the verbs backend on an adapter of that kind. */
enum ferry_profile {
    FERRY_PROFILE_NONE,
    FERRY_PROFILE_STRICT,
    FERRY_PROFILE_MLX4,
    FERRY_PROFILE_MLX5,
    FERRY_PROFILE_QIB,
    FERRY_PROFILE_ROCE,
};

extern const char *const ferry_profile_names[]; /* Ends with NULL. */

struct ferry_device_model {
    enum ferry_profile profile;
    uint32_t max_send_depth;
    uint32_t max_inline;
    uint32_t max_qp_reads;
    uint32_t max_receives;
    uint32_t max_completions;
    uint32_t max_transfer;
    uint32_t max_datagrams;
    uint32_t port_mtu;
    uint32_t datagram_header;
    uint32_t bus_queue;      /* Messages that wait in one direction of an endpoint. */
    uint64_t link_bandwidth; /* Bytes a second; 0 is unlimited. */
    uint64_t link_latency_ns;
    uint64_t bus_bandwidth;
    uint64_t bus_latency_ns;
};

/* What differs on one host. Both are whole: a file lists only the differences. */
struct ferry_host_override {
    uint32_t host;
    struct ferry_config proxy;
    struct ferry_device_model device;
};

enum ferry_pattern {
    FERRY_PATTERN_ALLTOALL,
    FERRY_PATTERN_INCAST,
    FERRY_PATTERN_RING,
    FERRY_PATTERN_PAIR,
    FERRY_PATTERN_PINGPONG,
    FERRY_PATTERN_RANDOM,
};

/* Bits of `ops`. */
enum ferry_workload_op {
    FERRY_WORKLOAD_WRITE = 1,
    FERRY_WORKLOAD_WRITE_IMM = 2,
    FERRY_WORKLOAD_SEND = 4,
    FERRY_WORKLOAD_READ = 8,
    FERRY_WORKLOAD_ATOMIC = 16,
    FERRY_WORKLOAD_MESSAGE = 32,
};

/* Both ends included. */
struct ferry_size_range {
    uint64_t least;
    uint64_t most;
};

enum ferry_program {
    FERRY_PROGRAM_STEADY,
    FERRY_PROGRAM_CALLS,
};

struct ferry_scenario_workload {
    enum ferry_program program;
    enum ferry_pattern pattern;
    uint32_t ops;
    struct ferry_size_range size;
    uint32_t rounds;
    uint32_t window;  /* Operations in flight on one connection. */
    uint32_t scatter; /* Most buffers in one operation: 1 to FERRY_BUFFERS_MAX. */
    /* Chances, for each operation: */
    uint32_t edge_sizes; /* A size within two bytes of 0, 64, the inline size, a segment, a pool. */
    uint32_t unaligned;
    uint32_t overlapping; /* Its target overlaps that of an earlier one on the connection. */
    uint32_t unsignalled;
    uint32_t fences;
    uint32_t flushes;
    uint32_t late_receives;
    uint32_t crossed_connects;  /* For each pair of ranks: both connect at once. */
    uint32_t rejected_connects; /* For each connection: a first try is rejected or unheard. */
    /* These four only for FERRY_PROGRAM_CALLS: */
    uint32_t mistakes;
    uint32_t illegal_calls;
    uint32_t reconnects;
    uint32_t strangers;
    uint64_t late_by_ns; /* The longest wait of a late receive, deregistration or disconnect. */
};

struct ferry_faults {
    /* Chances. */
    uint32_t delay;
    uint32_t post_fail;
    uint32_t datagram_loss;
    uint32_t datagram_duplicate;
    uint32_t allocation_fail;
    uint32_t registration_fail;
    uint32_t packet_corrupt;
    uint32_t packet_stale;
    /* Counts. */
    uint32_t link_breaks;
    uint32_t rank_stops;
    uint32_t rank_crashes;
    uint32_t proxy_crashes;
    uint32_t rank_hangs; /* Stopped for good. */
    uint32_t proxy_stops;
    uint32_t card_losses;
    uint32_t device_losses;
    uint32_t garbage_ranks;
    uint32_t garbage_peers;
    /* From here on, they are part of the operations. */
    uint32_t deregistrations; /* With work in flight, as are */
    uint32_t disconnects;     /* these. */
    uint32_t bad_keys;
    uint32_t short_receives;
};

enum ferry_policy {
    FERRY_POLICY_UNIFORM,
    FERRY_POLICY_STARVED, /* One entity runs only when nothing else can. */
    FERRY_POLICY_BURSTS,
    FERRY_POLICY_NEWEST_FIRST,
    FERRY_POLICY_IN_ORDER,
    FERRY_POLICY_LISTED, /* No departures but those that [order] lists. */
};

struct ferry_schedule {
    enum ferry_policy policy;
    uint32_t victim; /* Of STARVED, modulo the number of entities; FERRY_AUTO draws one. */
};

/* A deliberate error. It may end the operation's connection; the ranks then make another. */
enum ferry_operation_fault {
    FERRY_OPERATION_SOUND,
    FERRY_OPERATION_BAD_KEY, /* Or a bad range, right or alignment. */
    FERRY_OPERATION_SHORT_RECEIVE,
    FERRY_OPERATION_DEREGISTER, /* One end deregisters its memory while it is in flight. */
    FERRY_OPERATION_DISCONNECT, /* Its source disconnects while it is in flight. */
};

/* One line of [operations]: "17 = write from=0 to=3 size=4097 buffers=2 fence=weak". The id names
 * the operation in messages, and keys the random stream that its payload and every detail left at
 * FERRY_AUTO come from, so removing one operation changes no other. */
struct ferry_scenario_operation {
    uint32_t id;
    enum ferry_op op; /* Up to FERRY_OP_FLUSH, or FERRY_OP_MESSAGE_SEND. */
    uint32_t from;
    uint32_t to;
    uint32_t size;
    /* Each of these may be FERRY_AUTO. */
    uint32_t buffers;
    uint32_t source_offset; /* From a 64-byte boundary. */
    uint32_t target_offset;
    uint32_t fence;       /* An enum ferry_fence. */
    uint32_t unsignalled; /* 0 or 1, as are the next two. */
    uint32_t overlapping;
    uint32_t late_receive;
    enum ferry_operation_fault fault;
};

/* One line of [order]: "late.fetch.op17.0 = 40000". sim/sim.h says what they mean. */
struct ferry_departure {
    char name[FERRY_NAME_SIZE];
    uint64_t number;
};

/* Owns its three arrays, which come from malloc; the rest is plain data. */
struct ferry_scenario {
    struct {
        uint32_t format;
        char build[FERRY_NAME_SIZE]; /* That wrote it; "" for a scenario that a person wrote. */
        uint64_t seed;
    } run;
    struct ferry_cluster cluster;
    struct ferry_config proxy;        /* Read these two through ferry_scenario_config */
    struct ferry_device_model device; /* and ferry_scenario_device. */
    struct ferry_scenario_workload workload;
    struct ferry_faults faults;
    struct ferry_schedule schedule;
    struct ferry_finding finding; /* Its kind is NONE unless this scenario is a finding. */

    struct ferry_host_override *overrides;
    uint32_t override_count;
    uint32_t override_capacity;

    bool listed; /* The operations below, even if none, take the place of the pattern. */
    struct ferry_scenario_operation *operations; /* In posting order. Ids are unique. */
    uint32_t operation_count;
    uint32_t operation_capacity;

    struct ferry_departure *order;
    uint32_t order_count;
    uint32_t order_capacity;
};

/* Every key at its default, which for a setting of the proxy is ferryd's. */
void ferry_scenario_init(struct ferry_scenario *scenario);
/* Pools and queues that are cheap to set up. A stored finding that leaves one of these out was
 * found with it, so the values may never change. */
void ferry_scenario_make_small(struct ferry_config *config);
void ferry_scenario_free(struct ferry_scenario *scenario);
/* `copy` holds nothing before. 0 or -ENOMEM. */
int ferry_scenario_copy(const struct ferry_scenario *scenario, struct ferry_scenario *copy);

/* Returns 0, or -EINVAL for a value out of range or an impossible combination. It is cheap. */
int ferry_scenario_check(const struct ferry_scenario *scenario, struct ferry_error *error);

/* The most bytes that a run in the simulator needs. */
struct ferry_memory_need {
    uint64_t resident;
    uint64_t mapped; /* Also the parts of pools that no traffic reaches. */
};

struct ferry_memory_need ferry_scenario_memory(const struct ferry_scenario *scenario);
/* -ENOMEM, saying what takes the most, if more would be resident than `available`, or more mapped
 * than this process may map. */
int ferry_scenario_check_memory(const struct ferry_scenario *scenario, uint64_t available,
                                struct ferry_error *error);

static inline uint32_t ferry_scenario_ranks(const struct ferry_scenario *scenario)
{
    return scenario->cluster.hosts * scenario->cluster.ranks_per_host;
}

static inline uint32_t ferry_scenario_host_of(const struct ferry_scenario *scenario, uint32_t rank)
{
    return rank / scenario->cluster.ranks_per_host;
}

/* From 0 on each host, whose ranks fill its cards in order and evenly. SCIF's node is one more. */
static inline uint32_t ferry_scenario_card_of(const struct ferry_scenario *scenario, uint32_t rank)
{
    const struct ferry_cluster *cluster = &scenario->cluster;

    return rank % cluster->ranks_per_host * cluster->cards_per_host / cluster->ranks_per_host;
}

static inline uint32_t ferry_scenario_job_of(const struct ferry_scenario *scenario, uint32_t rank)
{
    return rank % scenario->cluster.jobs;
}

/* Whether some actor may send garbage that parses, by chance or as its order lists. */
bool ferry_scenario_has_garbage(const struct ferry_scenario *scenario);

enum ferry_role ferry_scenario_role_of(const struct ferry_scenario *scenario, uint32_t rank);
/* Whether ranks `a` and `b` have a channel, either way, on the link that carries the operations of
 * `from` on `to`. */
bool ferry_scenario_on_link(const struct ferry_scenario *scenario, uint32_t from, uint32_t to,
                            uint32_t a, uint32_t b);
const struct ferry_config *ferry_scenario_config(const struct ferry_scenario *scenario,
                                                 uint32_t host);
const struct ferry_device_model *ferry_scenario_device(const struct ferry_scenario *scenario,
                                                       uint32_t host);

/* Each returns NULL if memory ran out, or else an entry that is valid until the next is added. */
/* The host's override; a new one starts as a copy of `proxy` and `device`. */
struct ferry_host_override *ferry_scenario_override(struct ferry_scenario *scenario, uint32_t host);
/* A last operation, zeroed but for the details, which are FERRY_AUTO. Sets `listed`. */
struct ferry_scenario_operation *ferry_scenario_add_operation(struct ferry_scenario *scenario);
/* A last departure, zeroed. */
struct ferry_departure *ferry_scenario_add_departure(struct ferry_scenario *scenario);

#endif
