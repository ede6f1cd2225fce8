/* The simulator: runs a scenario's ranks and proxies, the real client and core, in one thread on
 * virtual time. A run is a pure function of build, scenario and seed.
 *
 * Left alone, every transfer takes its nominal time and nothing fails. All else is a *departure*,
 * drawn from the seed under the scenario's policy and faults. With `policy = listed` nothing is
 * drawn: the departures are exactly the entries of [order], and one that matches nothing is
 * ignored. A run's recorded departures, listed so, give the same run and the same digest. With any
 * other policy, an entry takes the place of what was drawn for its subject.
 *
 * An entry is DEPARTURE.SUBJECT = NUMBER, as in `late.fetch.op17.0 = 40000`.
 *
 *   Subject            Counting N from 0, the Nth...
 *   fetch.opI.N        bus DMA from a rank into a pool, for the operation whose stable id is I
 *   read.opI.N         RDMA read into a pool, for that operation
 *   write.opI.N        RDMA write out of a pool, for it
 *   deliver.opI.N      bus DMA from a pool to a rank, for it
 *   request.rA-rB.N    other work request on the link from A's core to B's; a proxy goes by the
 *                      lowest rank of the job that it has served
 *   command.rankR.N    bus message from rank R to its proxy
 *   event.rankR.N      bus message from its proxy to rank R
 *   fence.rankR.N      fence on the endpoint of rank R
 *   datagram.WHO.N     datagram sent by WHO, which is proxyH or rankR
 *   wake.WHO.N         time that WHO is woken
 *   drain.WHO.N        queue pair that WHO fails
 *   CALL.WHO.N         call of allocate, register, window, domain, qp, connect, route, receive or
 *                      start by WHO
 *
 *   Departure    Number
 *   late         Nanoseconds by which it is held back
 *   late_report  Nanoseconds by which its completion is held back, after its bytes have moved
 *   overtaken    Nanoseconds for which a read waits while later writes go ahead
 *   head_first   The bytes before this offset move at once, the rest at the end
 *   tail_first   The bytes from this offset move at once, the rest at the end
 *   refused      How many times the call says "try again"
 *   failed       1: the call fails. More, for a queue pair: so do all within that many ns
 *   lost         1: the datagram is lost
 *   doubled      Nanoseconds after which a copy of the datagram arrives
 *   replayed     How many more datagrams go to its address before a copy of it does
 *   garbled      Selects the damage done to it
 *
 * A fault that strikes once is FAULT.WHO.opI = NUMBER, and strikes just after operation I is
 * posted; `start` for opI means during set-up. The number is in nanoseconds.
 *
 *   Fault         Who       Number
 *   link_break    rA-rB     How much later
 *   crash         either    Likewise. A proxy restarts at the same address
 *   lose_card     rankR     Likewise. It takes every rank of that card
 *   lose_device   either    Likewise
 *   stop          either    For how long; for a rank, 0 is for good
 */
#ifndef FERRY_SIM_SIM_H
#define FERRY_SIM_SIM_H

#include <stdbool.h>
#include <stdint.h>

#include "core/api/core.h"

struct ferry_operation_namer;
struct ferry_overlap_clash;
struct ferry_progress;
struct ferry_result;
struct ferry_faults;
struct ferry_scenario;

#define FERRY_SIM_NO_OPERATION UINT32_MAX
#define FERRY_SIM_NO_RANK UINT32_MAX

enum {
    FERRY_SIM_NAME_MAX = 64
}; /* Of a departure, with its final zero. */

/* A process of the simulated cluster. */
struct ferry_sim_actor {
    bool proxy;
    uint32_t number; /* The proxy's host, or the rank. */
};

enum ferry_sim_transfer_kind {
    FERRY_SIM_FETCH,   /* Bus DMA from a rank to its proxy. */
    FERRY_SIM_DELIVER, /* Bus DMA from a proxy to a rank. */
    FERRY_SIM_WRITE,   /* RDMA write: payload, ring entries, or an immediate alone. */
    FERRY_SIM_READ,    /* RDMA read; `to` posted it. */
    FERRY_SIM_DATAGRAM,
    FERRY_SIM_MESSAGE, /* On the bus. */
};

/* Where a transfer's bytes lie at one of its ends. */
struct ferry_sim_place {
    struct ferry_sim_actor actor;
    bool pooled; /* If not, the fields below are 0. */
    bool inbound;
    uint64_t offset;
};

struct ferry_sim_transfer {
    enum ferry_sim_transfer_kind kind;
    struct ferry_sim_place from;
    struct ferry_sim_place to;
    uint64_t posted_ns;
    uint64_t ended_ns;
    uint32_t length;
    uint32_t operation; /* The stable id, if the transfer touches a pool. */
    bool immediate;
};

enum ferry_sim_event_kind {
    FERRY_SIM_POSTED,    /* A rank posted `operation`. */
    FERRY_SIM_COMPLETED, /* It learnt the outcome; `text` is the status. */
    FERRY_SIM_RAN,       /* The actor has just run. */
    FERRY_SIM_FAULT,     /* `text` says what struck the actor. */
    FERRY_SIM_FINDING,   /* The last event; `text` is the checker. */
};

struct ferry_sim_event {
    enum ferry_sim_event_kind kind;
    struct ferry_sim_actor actor;
    uint64_t time_ns;
    uint32_t operation;
    const char *text;              /* Never NULL. */
    const struct ferry_core *core; /* The actor's, for core/api/view.h; NULL if it has none. */
    const struct ferry_operation_namer *namer; /* For harness/explain.h. */
};

/* Embed this in a struct of your own. Any callback may be NULL; arguments are valid only during
 * the call. Watching slows a run down and does not change it. */
struct ferry_sim_observer {
    /* Called when its last byte has moved, so in order of `ended_ns`. */
    void (*transfer)(struct ferry_sim_observer *observer,
                     const struct ferry_sim_transfer *transfer);
    void (*event)(struct ferry_sim_observer *observer, const struct ferry_sim_event *event);
    /* Each departure, drawn or listed, as an entry of [order]. No name comes twice. */
    void (*departure)(struct ferry_sim_observer *observer, const char *name, uint64_t number);
    bool only_listed; /* It need not hear of drawn departures, which are slow to name. */
    /* Each of those that was a fault which strikes once, and found nothing to strike. */
    void (*missed)(struct ferry_sim_observer *observer, const char *name);
    /* May put layers of its own between a proxy's core and its devices, each time one starts. */
    void (*wrap)(struct ferry_sim_observer *observer, uint32_t host, struct ferry_fabric **fabric,
                 struct ferry_bus **bus);
    /* Just before the finding of an overlap, in the pool whose first byte is `pool`. */
    void (*clash)(struct ferry_sim_observer *observer, const uint8_t *pool,
                  const struct ferry_overlap_clash *clash);
};

struct ferry_sim_options {
    struct ferry_sim_observer *observer;
    bool brief; /* A finding's message is its first sentence, without the state of the cores. */
    /* For the run, takes over the fatal signals and ITIMER_VIRTUAL, so that a signal or an endless
     * loop is a `crash` finding. After one, the process should not be trusted for long. */
    bool catch_signals;
    struct ferry_progress *progress; /* May be NULL. */
    /* After this much processor time, unless it is 0, a run that is only slow ends with -ETIME: one
     * whose operations go on, or that waits among timers. One that may be looping is left to run.
     */
    uint64_t patience_ns;
};

/* How many polls in a row one call may have to wait, for being refused. */
uint32_t ferry_sim_polls_per_call(const struct ferry_faults *faults);

/* Runs a scenario that has passed its checks. `options` may be NULL. Returns 0 with the verdict in
 * `result`, which the caller has zeroed and frees; -ENOMEM if the machine has too little memory;
 * or -ENOSPC if the scenario's device is too small for a core. A failed assertion is a `crash`
 * finding. One run at a time in a process: runs share their memory, which ferry_sim_release gives
 * back, and nothing else. */
int ferry_sim_run(const struct ferry_scenario *scenario, const struct ferry_sim_options *options,
                  struct ferry_result *result);

void ferry_sim_release(void);

#endif
