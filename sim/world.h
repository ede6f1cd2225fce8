/* The simulated cluster of one run, shared by the files of this directory:
 *
 *   run.c                builds it, runs it and takes it apart
 *   actor.c              starts, runs and ends proxies and ranks
 *   heap.c               their allocator, and the overlap checker on their pools
 *   watch.c              judges what the devices and the workload report
 *   observe.c            tells the observer, and reads an actor's core
 *   locate.c             finds the ranks behind a queue pair, or behind bytes of a pool
 *   progress.c           finds stalls
 *   findings.c           ends the run with a finding and explains it
 *   guard.c              turns assertions, signals and endless loops into findings
 *   inspect.c            explains cores at random moments
 *   audit/               holds each core to the protocol, its settings and its own word
 *   order.c              names departures, to record them or to replay a list
 *   injections.c         faults that strike once
 *   garbage.c            damage to what an actor sends
 *   expected_failures.c  which failures the faults so far account for */
#ifndef FERRY_SIM_WORLD_H
#define FERRY_SIM_WORLD_H

#include <setjmp.h>

#include "core/client/client.h"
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
    SIM_NOTED_INJECTION,
    SIM_NOTED_OPERATION, /* Plus an enum ferry_workload_event. */
};

/* Kinds of random stream. */
enum sim_stream {
    SIM_STREAM_QUIRKS = 0x5100,
    SIM_STREAM_VICTIM,
    SIM_STREAM_HOSTILE,
    SIM_STREAM_INJECTION, /* Plus the kind of fault. */
    SIM_STREAM_INSPECTOR = 0x5200,
};

/* A pool. */
struct ferry_sim_area {
    struct ferry_list link;
    struct sim_actor *actor;
    const uint64_t *now_ns;
    const uint64_t *abandoned; /* Its proxy's count of segments given up unread. */
    struct ferry_overlap *overlap;
    const uint8_t *start;
    uint64_t size;
};

enum sim_actor_state {
    SIM_ACTOR_DOWN, /* It has yet to start, or to start again. */
    SIM_ACTOR_UP,
    SIM_ACTOR_GONE,
};

/* A proxy or a rank. */
struct sim_actor {
    struct ferry_sim_process process;
    struct sim_world *world;
    struct ferry_sim_actor id;
    uint32_t host;
    enum ferry_role role; /* Of a rank. */
    const struct ferry_config *config;
    enum sim_actor_state state;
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
    struct sim_audit *audit; /* The books on its core, if the run is audited. */

    struct ferry_sim_entity processor;
    struct ferry_sim_timer wake;        /* For a signal, or a deadline that is near. */
    struct ferry_sim_timer alarm;       /* For a far one. It may be early, and is then set again. */
    struct ferry_sim_timer decision;    /* For its start, or the end of a stop. */
    struct ferry_sim_timer mark_failed; /* For what follows a lost device or garbage. */
    uint64_t deadline_ns;
    uint64_t busy_until_ns;
    uint64_t resume_ns;
    uint64_t stopped_ns; /* Of a proxy: all its stops together. */
    uint64_t progress;
    uint64_t futile_since_ns;
    uint64_t futile_began_ns;
    uint32_t futile_runs;

    struct ferry_allocator allocator;
    uint64_t heap_bytes;
    uint64_t heap_peak;
    uint32_t heap_blocks;
    uint32_t small_blocks; /* Of those: such as one connection or region has. */
    struct ferry_list pools;
    uint64_t abandoned; /* Its core's count of such segments, after its last run. */

    uint64_t may_fail_until_ns;       /* Of a rank: anything may fail until then, */
    uint64_t setup_may_fail_until_ns; /* or anything that is being set up. */
};

struct sim_host {
    struct ferry_sim_port port;
    struct sim_actor *proxy; /* NULL if all its ranks reach the adapter themselves. */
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
    uint64_t harmless_stop_ns; /* For which a proxy may stop, and keep its links. */
    uint64_t aftermath_ns;     /* Within which all that a fault breaks must have failed. */
    uint64_t pause_ns;         /* The longest that a sound run waits for a timer. */
    uint64_t message_ns;       /* That one may take, when each of its chunks waits for a timer. */
    uint64_t retry_ns;         /* Within which a core repeats a call that failed. */
    bool timeouts_agree;       /* Every host has the same connect_timeout. */
    bool stalls_end;           /* Every core has a stall timeout. */
    bool credits;              /* Every core has them on. */
};

struct sim_progress {
    uint64_t last_ns; /* When bytes last moved or a rank saw something happen. */
    uint64_t payloads;
    uint64_t payloads_at_event; /* When a rank last saw something happen. */
    uint64_t payloads_max;      /* Between two such times. */
    uint64_t refused_ns;        /* When a device last told a core to try again. */
    uint64_t excused_until_ns;  /* A fault may leave only timers to mend things until then. */
    uint64_t stops_end_ns;      /* When the last stopped rank goes on. */
    uint64_t troubles;          /* Faults and mishaps so far. */
    uint32_t alarms;            /* Timers set that are actors' alarms. */
    uint64_t alarms_fired;
    /* All was quiet, with work left and no fault to wait out, until a timer ran out. */
    struct sim_actor *sleeper;
    uint64_t sleeps;
    uint64_t datagrams_at_sleep;
};

/* How far the run had come at the last look, once it has taken too long. */
struct sim_patience {
    uint64_t cpu_ns;
    uint64_t began_ns; /* On the processor's clock, at the first look. */
    bool spent;
    uint64_t operations;
    uint64_t payloads;
    uint64_t alarms_fired;
};

struct sim_inspector {
    struct ferry_random random;
    uint32_t turns_left; /* Runs of actors until the next look; 0 if there is none. */
    bool attends;        /* To every run, since it may look or the run is audited. */
    uint32_t done;
};

struct sim_world {
    const struct ferry_scenario *scenario;
    struct ferry_sim_observer *observer; /* Never NULL. */
    struct ferry_result *result;
    struct ferry_progress *shown; /* May be NULL. */
    bool brief;
    struct sim_patience patience;
    bool audited;
    int error; /* Why the run could not go on, if it could not. */
    sigjmp_buf escape;
    /* For what only some ways of running need, so that the cores' memory lies where it did. */
    struct ferry_arena *notes;
    struct ferry_allocator allocator; /* Never refuses, and is not watched. */

    struct sim_host *hosts;
    struct sim_actor *actors; /* The ranks, then the proxies. */
    uint32_t rank_count;
    uint32_t actor_count;
    struct sim_actor *running;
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
    struct sim_injection *injections;
    uint32_t injection_count;
    uint32_t injections_waiting;
    struct sim_broken_link *broken_links;
    uint32_t failed_calls;
    bool failed_allocation; /* One of them was for memory. */
    bool lost_device;
    uint32_t failed_qps;      /* The failed calls that make a queue pair, */
    uint64_t short_of_qps_ns; /* and when the first did. */
    uint32_t late_garbage;    /* Its odds from the first completion on, if there is none before. */
    bool garbage;             /* Some actor is tainted. */

    uint32_t journal_count;
    char journal[SIM_JOURNAL_LINES][SIM_JOURNAL_WIDTH];
    struct ferry_sim_machine machine;
    struct ferry_plan plan;
};

static inline struct sim_actor *sim_actor_of(struct ferry_sim_process *process)
{
    return FERRY_CONTAINER(process, struct sim_actor, process);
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
static inline struct sim_actor *sim_proxy_of(const struct sim_actor *rank)
{
    return rank->role == FERRY_ROLE_HOST ? NULL : rank->world->hosts[rank->host].proxy;
}

/* Whether `actor` is that rank or its proxy. */
static inline bool sim_serves(const struct sim_actor *actor, const struct sim_actor *rank)
{
    return actor == rank || actor == sim_proxy_of(rank);
}

/* actor.c */
void ferry_sim_actor_init(struct sim_actor *actor, struct sim_world *world,
                          struct ferry_sim_actor id);
void ferry_sim_actor_start_after(struct sim_actor *actor, uint64_t delay_ns);
void ferry_sim_actor_wake(struct sim_actor *actor);
/* For `duration_ns`, or for good if that is 0. */
void ferry_sim_actor_stop(struct sim_actor *actor, uint64_t duration_ns);
/* A rank is gone for good; a proxy starts again. */
void ferry_sim_actor_crash(struct sim_actor *actor);
/* Closes it as it is, and starts it again; a proxy first drops its ranks and winds down. */
void ferry_sim_actor_recover(struct sim_actor *actor);
/* The orderly end, at which nothing may be left. */
void ferry_sim_actor_finish(struct sim_actor *actor);
/* No timer is left, or too long has passed. Returns only if it has cleared the way. */
void ferry_sim_actors_stuck(struct sim_world *world, const char *checker);

/* heap.c */
void ferry_sim_heap_init(struct sim_actor *actor);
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
/* After a run: if its core has left a peer's segment unread, no proxy need wait for that read. */
void ferry_sim_pools_follow(struct sim_actor *actor);
void ferry_sim_pools_each(struct sim_actor *actor, void (*apply)(struct ferry_overlap *overlap));

/* watch.c */
void ferry_sim_watch_init(struct sim_world *world, struct ferry_sim_watcher *watcher);

/* observe.c */
/* NULL if it has none. */
const struct ferry_core *ferry_sim_actor_core(const struct sim_actor *actor);
/* Adds its core's counters and marks to the result. */
void ferry_sim_actor_count(const struct sim_actor *actor);
void ferry_sim_observe(struct sim_actor *actor, enum ferry_sim_event_kind kind, uint32_t operation,
                       const char *text);

/* locate.c */
/* What a core's view says of a queue pair or of a place in a pool. */
struct sim_whereabouts {
    bool found;
    bool inbound;  /* Of the pool. */
    uint32_t from; /* The ranks of the channel; for a link, one that each end serves. */
    uint32_t to;
    uint32_t qp_number;
    uint32_t operation; /* The stable id of the slice's, or FERRY_SIM_NO_OPERATION. */
};
struct sim_whereabouts ferry_sim_locate_qp(const struct sim_actor *actor, uint32_t qp_number);
struct sim_whereabouts ferry_sim_locate_channel(const struct sim_actor *actor, uint32_t from,
                                                uint32_t to);
struct sim_whereabouts ferry_sim_locate_bytes(const struct ferry_sim_end *end);

/* progress.c */
void ferry_sim_progress_init(struct sim_world *world);
/* After each run of an actor: `eventful` if it is a rank that saw something happen, `polled` if it
 * asked to run again within its poll interval. */
void ferry_sim_progress_ran(struct sim_actor *actor, bool eventful, bool polled);
/* Before an actor runs because a far deadline has come. Returns whether the run is stuck. */
bool ferry_sim_progress_alarm(struct sim_actor *actor);
/* Each is tried again after poll_interval, which may be as long as a timeout. */
bool ferry_sim_calls_were_refused(const struct sim_world *world);
void ferry_sim_find_stall(struct sim_world *world, const char *checker) __attribute__((noreturn));

/* findings.c */
struct sim_blame {
    struct sim_actor *actor; /* Whose core is shown; may be NULL. */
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
void ferry_sim_conclude(struct sim_world *world, struct sim_actor *actor) __attribute__((noreturn));
void ferry_sim_give_up(struct sim_world *world, int error) __attribute__((noreturn, cold));
/* Keeps a line on a fault or a mishap, for explanations. */
void ferry_sim_journal(struct sim_world *world, const char *format, ...) FERRY_PRINTF(2, 3);

/* guard.c */
void ferry_sim_guard_begin(struct sim_world *world, bool signals);
void ferry_sim_guard_end(void);

/* inspect.c */
void ferry_sim_inspector_init(struct sim_world *world);
/* After a run of the actor, if the inspector attends. */
void ferry_sim_inspect(struct sim_actor *actor) __attribute__((cold));

/* order.c */
void ferry_sim_order_init(struct sim_world *world);
void ferry_sim_order_decide(struct sim_world *world, const struct ferry_sim_subject *subject,
                            struct ferry_sim_decision *decision);

/* injections.c */
void ferry_sim_injections_init(struct sim_world *world);
void ferry_sim_injections_posted(struct sim_world *world, uint64_t operation);
void ferry_sim_injections_cancel(struct sim_world *world);

/* garbage.c */
void ferry_sim_garbage_init(struct sim_world *world);
uint32_t ferry_sim_garble(struct ferry_sim_process *process, enum ferry_sim_action action,
                          uint32_t number, uint8_t *bytes, uint32_t length, uint32_t *immediate);

/* expected_failures.c */
void ferry_sim_times_init(struct sim_world *world);
/* Until `until_ns` something is amiss that only a timer may mend. */
void ferry_sim_progress_trouble(struct sim_world *world, uint64_t until_ns);
/* Of every rank that the actor serves, until the aftermath of `until_ns`. */
void ferry_sim_expect_failures(struct sim_actor *actor, uint64_t until_ns);
void ferry_sim_expect_setup_failures(struct sim_actor *actor, uint64_t until_ns);
void ferry_sim_expect_after_failed_call(struct sim_actor *actor, bool for_qp);
void ferry_sim_expect_link_failures(struct sim_world *world, uint32_t rank, uint32_t peer);
bool ferry_sim_failure_expected(const struct sim_world *world,
                                const struct ferry_violation *violation);

#endif
