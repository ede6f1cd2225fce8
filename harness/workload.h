/* One rank's part of a plan, and the oracle that judges what the rank is promised.
 *
 * Like the client that it drives, it makes no system call and reads no clock, so the same code runs
 * in the simulator and in a real process. What ranks must tell each other (addresses, keys, which
 * operations have completed) travels out of band, as control messages. harness/team.h joins the
 * ranks of one process, and is what the simulator uses.
 *
 * A driver opens a client, attaches it, and loops:
 *
 *     ferry_client_arm(client);
 *     deadline = ferry_workload_step(workload, now);
 *     if the phase is FERRY_WORKLOAD_LOST: close the client, detach, open another and attach it
 *     sleep on the client's devices until the deadline, or until the host's `wake` is called
 *
 * It goes on until every living rank is FERRY_WORKLOAD_DONE, and only then closes the client. */
#ifndef FERRY_HARNESS_WORKLOAD_H
#define FERRY_HARNESS_WORKLOAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "core/client/client.h"
#include "harness/plan.h"
#include "util/allocator.h"

enum {
    FERRY_CONTROL_MAX = 160,
    FERRY_VIOLATION_TEXT_MAX = 512,
};

struct ferry_directory;
struct ferry_workload;

enum ferry_workload_phase {
    FERRY_WORKLOAD_DETACHED, /* It has no client. */
    FERRY_WORKLOAD_RUNNING,
    FERRY_WORKLOAD_LOST, /* The client lost its proxy or was refused, and has nothing pending. */
    FERRY_WORKLOAD_DONE, /* No connection, region or operation is left, and all is checked. */
};

/* A broken promise. */
struct ferry_violation {
    bool corruption; /* Its kind of finding: `corruption`, or else `completion`. */
    /* A failure, which is no finding if a fault touched `rank`, `peer` or what joins them. */
    bool fault_may_explain;
    bool in_setup;  /* What failed may have been setting up, so a lack of memory could do it. */
    bool timed_out; /* It is a connect that ended so. */
    bool late;      /* It came too late, which the stop of any rank explains as well. */
    uint32_t rank;
    uint32_t peer;       /* `rank` again if no other is concerned. */
    const char *checker; /* Static. */
    char message[FERRY_VIOLATION_TEXT_MAX];
};

/* Of the plan's operations only, at their source. posted - completed - failed are pending. */
struct ferry_tally {
    uint64_t posted;
    uint64_t completed;
    uint64_t failed;
    uint64_t bytes; /* Of those completed. */
};

enum ferry_workload_event {
    FERRY_WORKLOAD_POSTED,
    FERRY_WORKLOAD_COMPLETED, /* With any status. */
    FERRY_WORKLOAD_NOTIFIED,  /* At the target: an immediate, or a completed receive. */
};

/* Embed this in a struct of your own. */
struct ferry_workload_host {
    /* Carries a control message to ferry_workload_deliver of rank `to`, reliably and in order. It
     * may deliver during the call. Control messages have a fixed byte order. */
    void (*send)(struct ferry_workload_host *host, uint32_t from, uint32_t to,
                 const uint8_t *control, uint32_t length);
    /* A control message gave the rank something to do: step it soon. Never called during its own
     * step. */
    void (*wake)(struct ferry_workload_host *host, uint32_t rank);
    /* After one that no fault may explain, the rank does nothing more. */
    void (*violate)(struct ferry_workload_host *host, const struct ferry_violation *violation);
    /* May be NULL. For digests and traces. `sequence` counts the posts on the operation's
     * connection from 0, as the core's view does. */
    void (*observe)(struct ferry_workload_host *host, enum ferry_workload_event event,
                    const struct ferry_operation *operation, uint32_t sequence,
                    enum ferry_status status);
    /* May be NULL. The rank has done something on purpose that only a timer will end: its own,
     * `after_ns` from now, or if that is 0 one of ferry's. */
    void (*expect_timeout)(struct ferry_workload_host *host, uint64_t after_ns);
};

/* The workloads of one process share a directory: who talks to whom, and each rank's address and
 * keys as its control messages gave them. It borrows both arguments. Returns 0 or -ENOMEM. */
int ferry_directory_open(const struct ferry_plan *plan, struct ferry_allocator *allocator,
                         struct ferry_directory **opened);
/* After its workloads are closed. */
void ferry_directory_close(struct ferry_directory *directory);

/* All is borrowed until the workload is closed. */
struct ferry_workload_setup {
    struct ferry_directory *directory;
    uint32_t rank;
    struct ferry_workload_host *host;
    /* For its state, and as FERRY_ALLOCATE_POOL the memory that it registers. */
    struct ferry_allocator *allocator;
    /* Control messages take time, so keep a second window of buffers. The same for all ranks. */
    bool distant;
    const struct ferry_config *config; /* That of the rank's host. */
};

/* The most that a rank keeps for each connection or message peer, and for each operation of up to
 * `size` bytes that it has room for at once, as source or as target. */
uint64_t ferry_workload_exchange_bytes(const struct ferry_scenario *scenario);
uint64_t ferry_workload_slot_bytes(const struct ferry_scenario *scenario, uint64_t size);

/* Returns 0 or -ENOMEM. Sends nothing, and takes control messages from now on. */
int ferry_workload_open(const struct ferry_workload_setup *setup, struct ferry_workload **opened);
/* After its client is closed. */
void ferry_workload_close(struct ferry_workload *workload);

/* `client` is newly opened, ready or not, and stays the caller's. */
void ferry_workload_attach(struct ferry_workload *workload, struct ferry_client *client);
/* Call once the client is closed, with what that counted. What was pending counts as failed. */
void ferry_workload_detach(struct ferry_workload *workload,
                           const struct ferry_leftovers *leftovers);

/* Polls the client, checks, posts and pushes. Returns when to step again if nothing wakes it: at or
 * before `now_ns` for at once, or FERRY_NEVER. That includes the client's own deadline. */
uint64_t ferry_workload_step(struct ferry_workload *workload, uint64_t now_ns);
/* Checks at once what the control message says has landed. Never calls the client, so it may come
 * at any time. Returns 0, -EPROTO for a malformed control message, or -ENOMEM. */
int ferry_workload_deliver(struct ferry_workload *workload, uint32_t from, const uint8_t *control,
                           uint32_t length);
/* `peer` will send no more control messages. If it is dead, connections to it must end by
 * themselves. If it is only stopped, the rank disconnects from it when all its other work is over.
 */
void ferry_workload_abandon(struct ferry_workload *workload, uint32_t peer, bool dead);

/* Garbage may have reached what joins the two: judge nothing more of it, and treat the peer as
 * stopped. Both ranks must be told. */
void ferry_workload_distrust(struct ferry_workload *workload, uint32_t peer);

enum ferry_workload_phase ferry_workload_phase(const struct ferry_workload *workload);
const struct ferry_tally *ferry_workload_tally(const struct ferry_workload *workload);
/* Grows with every post, event and change of phase. */
uint64_t ferry_workload_progress(const struct ferry_workload *workload);
/* Messages pending to peers that are stopped for good. They may stay in the client for ever. */
uint32_t ferry_workload_stranded(const struct ferry_workload *workload);
/* Writes what the rank is waiting for, a line for each connection, cut to fit. For a stall. */
void ferry_workload_describe(const struct ferry_workload *workload, char *text, size_t capacity);

#endif
