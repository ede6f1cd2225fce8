/* The simulated cluster of one run, shared by the files of this directory:
 *
 *   run.c       builds it, runs it and takes it apart
 *   party.c     starts, runs and ends proxies and ranks
 *   heap.c      their allocator, and the overlap checker on their pools
 *   watch.c     judges what the devices and the workload report, and tells the observer
 *   progress.c  finds stalls
 *   findings.c  ends the run with a finding and explains it
 *   guard.c     turns assertions, signals and endless loops into findings
 *   inspect.c   explains cores at random moments
 *   order.c     names departures, to record them or to replay a list
 *   strikes.c   faults that strike once
 *   garbage.c   damage to what a party sends
 *   excuses.c   which failures the faults so far account for */
#ifndef FERRY_SIM_WORLD_H
#define FERRY_SIM_WORLD_H

#include <setjmp.h>

#include "client/client.h"
#include "harness/explain.h"
#include "harness/result.h"
#include "harness/team.h"
#include "sim/device/adapter.h"
#include "sim/device/bus.h"
#include "sim/sim.h"

enum {
    SIM_JOURNAL_LINES = 12,
    SIM_JOURNAL_WIDTH = 120,
};

/* What the world adds to the digest. */
enum sim_noted {
    SIM_NOTED_RUN = FERRY_SIM_NOTED_USER,
    SIM_NOTED_STRIKE,
    SIM_NOTED_OPERATION, /* Plus an enum ferry_workload_event. */
};

/* Kinds of random stream. */
enum sim_stream {
    SIM_STREAM_QUIRKS = 0x5100,
    SIM_STREAM_VICTIM,
    SIM_STREAM_HOSTILE,
    SIM_STREAM_STRIKE, /* Plus the kind of strike. */
    SIM_STREAM_INSPECTOR = 0x5200,
};

/* A pool. */
struct ferry_sim_area {
    struct ferry_list link;
    struct sim_party *party;
    const uint64_t *now_ns;
    struct ferry_overlap *overlap;
    const uint8_t *start;
    uint64_t size;
};

enum sim_party_state {
    SIM_PARTY_DOWN, /* It has yet to start, or to start again. */
    SIM_PARTY_UP,
    SIM_PARTY_GONE,
};

/* A proxy or a rank. */
struct sim_party {
    struct ferry_sim_process process;
    struct sim_world *world;
    struct ferry_sim_party id;
    uint32_t host;
    enum ferry_role role; /* Of a rank. */
    const struct ferry_config *config;
    enum sim_party_state state;
    bool stopped;
    bool hung;       /* Stopped for good. */
    bool signalled;  /* Since it last ran. */
    bool recovering; /* Its device was lost, and it is to be started again. */
    bool tainted;    /* Garbage has left it, or its proxy: nothing about it is judged. */
    uint32_t starts;

    struct ferry_sim_adapter *adapter; /* NULL if it has none, as are the next four. */
    struct ferry_sim_bus *bus;
    struct ferry_core *core; /* Of a proxy. */
    struct ferry_client *client;
    struct ferry_workload *workload;

    struct ferry_sim_entity processor;
    struct ferry_sim_timer wake;  /* For a signal, or a deadline that is near. */
    struct ferry_sim_timer alarm; /* For a far one. It may be early, and is then set again. */
    struct ferry_sim_timer fate;  /* For its start, or the end of a stop. */
    struct ferry_sim_timer doom;  /* For what follows a lost device or garbage. */
    uint64_t deadline_ns;
    uint64_t busy_until_ns;
    uint64_t resume_ns;
    uint64_t progress;
    uint64_t futile_since_ns;
    uint32_t futile_runs;

    struct ferry_allocator allocator;
    uint64_t heap_bytes;
    uint32_t heap_blocks;
    struct ferry_list pools;

    uint64_t excused_until_ns;       /* Of a rank: anything may fail until then, */
    uint64_t setup_excused_until_ns; /* or anything that is being set up. */
};

struct sim_host {
    struct ferry_sim_port port;
    struct sim_party *proxy; /* NULL if all its ranks reach the adapter themselves. */
};

struct sim_post {
    uint32_t id;
    uint32_t sequence;
    uint16_t from;
    uint16_t to;
};

/* What the scenario's timeouts allow. */
struct sim_times {
    uint64_t shortest_timeout_ns;
    uint64_t aftermath_ns; /* Within which all that a fault breaks must have failed. */
    uint64_t pause_ns;     /* The longest that a sound run waits for a timer. */
    bool credits;          /* Every core has them on. */
    bool stalls_end;       /* Every core has a stall timeout. */
};

struct sim_progress {
    uint64_t last_ns; /* When bytes last moved or a rank saw something happen. */
    uint64_t payloads;
    uint64_t event_ns;          /* When a rank last saw something happen. */
    uint64_t payloads_at_event; /* Then. */
    uint64_t payloads_max;      /* Between two such times. */
    uint64_t fault_ns;          /* When the latest fault struck, or will end. */
    uint64_t stops_end_ns;      /* When the last stopped rank goes on. */
    bool troubled;              /* There has been one. */
    uint32_t alarms;            /* Timers set that are parties' alarms. */
    /* All was quiet, with work left and no fault to wait out, until a timer ran out. */
    struct sim_party *sleeper;
    uint64_t sleeps;
    uint64_t datagrams_at_sleep;
};

struct sim_inspector {
    struct ferry_random random;
    uint32_t turns_left; /* Runs of parties until the next look; 0 if there is none. */
    uint32_t done;
};

struct sim_world {
    const struct ferry_scenario *scenario;
    struct ferry_sim_observer *observer; /* Never NULL. */
    struct ferry_result *result;
    bool brief;
    int error; /* Why the run could not go on, if it could not. */
    sigjmp_buf escape;
    /* For what only some ways of running need, so that the cores' memory lies where it did. */
    struct ferry_arena *notes;
    struct ferry_allocator allocator; /* Never refuses, and is not watched. */

    struct sim_host *hosts;
    struct sim_party *parties; /* The ranks, then the proxies. */
    uint32_t rank_count;
    uint32_t party_count;
    struct sim_party *running;
    struct ferry_team *team;
    struct ferry_team_owner owner;
    bool ranks_done;
    bool ranks_left;

    struct sim_times times;
    struct sim_progress progress;
    struct sim_inspector inspector;
    uint64_t first_post_ns;
    uint64_t last_completion_ns;
    struct sim_post *posts; /* The latest, in a ring. */
    uint64_t post_count;
    uint32_t post_mask;
    struct ferry_operation_namer namer;

    struct sim_order *order; /* NULL unless departures are listed or recorded. */
    struct sim_strike *strikes;
    uint32_t strike_count;
    uint32_t strikes_waiting;
    struct sim_link_excuse *link_excuses;
    uint32_t failed_calls;
    bool garbage; /* Some party is tainted. */

    uint32_t journal_count;
    char journal[SIM_JOURNAL_LINES][SIM_JOURNAL_WIDTH];
    struct ferry_sim_machine machine;
    struct ferry_plan plan;
};

static inline struct sim_party *sim_party_of(struct ferry_sim_process *process)
{
    return FERRY_CONTAINER(process, struct sim_party, process);
}

static inline struct sim_world *sim_world_of(struct ferry_sim_machine *machine)
{
    return FERRY_CONTAINER(machine, struct sim_world, machine);
}

static inline uint64_t sim_now(const struct sim_world *world)
{
    return ferry_sim_now(&world->machine);
}

/* The proxy that a rank uses, or NULL. */
static inline struct sim_party *sim_proxy_of(const struct sim_party *rank)
{
    return rank->role == FERRY_ROLE_HOST ? NULL : rank->world->hosts[rank->host].proxy;
}

/* Whether `party` is that rank or its proxy. */
static inline bool sim_serves(const struct sim_party *party, const struct sim_party *rank)
{
    return party == rank || party == sim_proxy_of(rank);
}

/* party.c */
void ferry_sim_party_init(struct sim_party *party, struct sim_world *world,
                          struct ferry_sim_party id);
void ferry_sim_party_start_after(struct sim_party *party, uint64_t delay_ns);
void ferry_sim_party_wake(struct sim_party *party);
/* For `duration_ns`, or for good if that is 0. */
void ferry_sim_party_stop(struct sim_party *party, uint64_t duration_ns);
/* A rank is gone for good; a proxy starts again. */
void ferry_sim_party_crash(struct sim_party *party);
/* Closes it as it is, and starts it again; a proxy first drops its ranks and winds down. */
void ferry_sim_party_recover(struct sim_party *party);
/* The orderly end, at which nothing may be left. */
void ferry_sim_party_finish(struct sim_party *party);
/* NULL if it has none. */
const struct ferry_core *ferry_sim_party_core(const struct sim_party *party);
/* Adds its core's counters and marks to the result. */
void ferry_sim_party_count(const struct sim_party *party);

/* heap.c */
void ferry_sim_heap_init(struct sim_party *party);
void ferry_sim_heap_init_world(struct sim_world *world);
/* Zeroed, from `notes`, and never NULL. */
void *ferry_sim_note_memory(struct sim_world *world, size_t size);
struct ferry_sim_area *ferry_sim_pool_at(struct ferry_sim_process *process, const uint8_t *bytes);
void ferry_sim_pool_begin(struct ferry_sim_area *pool, const uint8_t *bytes, uint32_t length,
                          enum ferry_sim_copy_kind kind, bool fills);
void ferry_sim_pool_end(struct ferry_sim_area *pool, const uint8_t *bytes, uint32_t length,
                        bool fills, bool completed);
void ferry_sim_pool_touch(struct ferry_sim_area *pool, const uint8_t *bytes, uint32_t length,
                          enum ferry_sim_copy_kind kind, bool fills);
void ferry_sim_pools_each(struct sim_party *party, void (*apply)(struct ferry_overlap *overlap));

/* watch.c */
void ferry_sim_watch_init(struct sim_world *world, struct ferry_sim_watcher *watcher);
void ferry_sim_observe(struct sim_party *party, enum ferry_sim_event_kind kind, uint32_t operation,
                       const char *text);
/* What a core's view says of a queue pair or of a place in a pool. */
struct sim_whereabouts {
    bool found;
    bool initiator;
    bool inbound;  /* Of the pool. */
    uint32_t from; /* The ranks of the channel. */
    uint32_t to;
    uint32_t qp_number;
    uint32_t operation; /* The stable id of the slice's, or FERRY_SIM_NO_OPERATION. */
};
struct sim_whereabouts ferry_sim_locate_qp(const struct sim_party *party, uint32_t qp_number);
struct sim_whereabouts ferry_sim_locate_channel(const struct sim_party *party, uint32_t from,
                                                uint32_t to);
struct sim_whereabouts ferry_sim_locate_bytes(const struct ferry_sim_end *end);

/* progress.c */
void ferry_sim_progress_init(struct sim_world *world);
/* After each run of a party: `eventful` if it is a rank that saw something happen, `polled` if it
 * asked to run again within its poll interval. */
void ferry_sim_progress_ran(struct sim_party *party, bool eventful, bool polled);
/* Before a party runs because a far deadline has come. */
void ferry_sim_progress_alarm(struct sim_party *party);
/* Until `until_ns` something is amiss that only a timer may mend. */
void ferry_sim_progress_trouble(struct sim_world *world, uint64_t until_ns);
/* No timer is left, or too long has passed. Returns only if it has cleared the way. */
void ferry_sim_progress_stuck(struct sim_world *world, const char *checker);

/* findings.c */
struct sim_blame {
    struct sim_party *party; /* Whose core is shown; may be NULL. */
    bool connection;         /* Show all cores that serve these two ranks. */
    uint32_t ranks[2];
    bool everyone; /* Show what every rank waits for, and the cores that are busy. */
};
void ferry_sim_find(struct sim_world *world, const struct sim_blame *blame,
                    enum ferry_finding_kind kind, const char *checker, const char *format, ...)
    FERRY_PRINTF(5, 6) __attribute__((noreturn, cold));
void ferry_sim_find_overlap(struct ferry_sim_area *pool, const struct ferry_overlap_clash *clash)
    __attribute__((noreturn, cold));
/* Replaces the result's explanation with the state of things now. */
void ferry_sim_explain(struct sim_world *world, const struct sim_blame *blame);
/* Ends the run with the explanation as it stands. */
void ferry_sim_conclude(struct sim_world *world, struct sim_party *party) __attribute__((noreturn));
void ferry_sim_give_up(struct sim_world *world, int error) __attribute__((noreturn, cold));
/* Keeps a line on a fault or a mishap, for explanations. */
void ferry_sim_journal(struct sim_world *world, const char *format, ...) FERRY_PRINTF(2, 3);

/* guard.c */
void ferry_sim_guard_begin(struct sim_world *world, bool signals);
void ferry_sim_guard_end(void);

/* inspect.c */
void ferry_sim_inspector_init(struct sim_world *world);
void ferry_sim_inspect(struct sim_party *party) __attribute__((cold));

/* order.c */
void ferry_sim_order_init(struct sim_world *world);
void ferry_sim_order_decide(struct sim_world *world, const struct ferry_sim_subject *subject,
                            struct ferry_sim_fate *fate);

/* strikes.c */
void ferry_sim_strikes_init(struct sim_world *world);
void ferry_sim_strikes_posted(struct sim_world *world, uint64_t operation);
void ferry_sim_strikes_cancel(struct sim_world *world);

/* garbage.c */
void ferry_sim_garbage_init(struct sim_world *world);
uint32_t ferry_sim_garble(struct ferry_sim_process *process, enum ferry_sim_action action,
                          uint32_t number, uint8_t *bytes, uint32_t length, uint32_t *immediate);

/* excuses.c */
void ferry_sim_times_init(struct sim_world *world);
/* Of every rank that the party serves, until the aftermath of `until_ns`. */
void ferry_sim_excuse(struct sim_party *party, uint64_t until_ns);
void ferry_sim_excuse_setup(struct sim_party *party);
void ferry_sim_excuse_link(struct sim_world *world, uint32_t rank, uint32_t peer);
bool ferry_sim_excused(const struct sim_world *world, const struct ferry_violation *violation);

#endif
