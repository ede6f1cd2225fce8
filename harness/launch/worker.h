/* What a proxy's process and a rank's have in common. Private to this directory. */
#ifndef FERRY_HARNESS_LAUNCH_WORKER_H
#define FERRY_HARNESS_LAUNCH_WORKER_H

#include "harness/launch/actor.h"
#include "harness/launch/run_config.h"

struct worker {
    const struct ferry_actor_setup *setup;
    struct ferry_actor actor;
    char name[FERRY_NAME_SIZE];
    struct ferry_control_channel channel;
    struct ferry_settings settings;
    struct ferry_scenario scenario;
    struct ferry_cue cue;
    struct ferry_clash_listener listener;
    struct ferry_fault_layer *layer;
    const struct ferry_core *core; /* While it has one. */
    struct meter *meter;           /* While it measures. */
    bool finishing;                /* It was told to, */
    bool orphaned;                 /* or the coordinator is gone. */

    /* May be NULL. The first takes CONTROL and GONE, and the second begins the answer to DESCRIBE.
     */
    int (*take_frame)(struct worker *worker, struct ferry_frame *frame);
    void (*describe)(struct worker *worker, struct ferry_text *text);
};

/* `worker` is zeroed, but for its callbacks. Waits for the run configuration. Close it even on
 * failure. */
int worker_open(struct worker *worker, const struct ferry_actor_setup *setup, bool proxy,
                struct ferry_error *error);
/* Says goodbye, or that it failed with `status`. Returns the exit status. */
int worker_close(struct worker *worker, int status, const struct ferry_error *error);

/* Puts the fault layer, and the hooks' layers, over the devices. */
int worker_wrap(struct worker *worker, struct ferry_layer_devices *devices,
                struct ferry_error *error);
void worker_unwrap(struct worker *worker);

/* Takes the frames that have come. Returns whether there were any. */
bool worker_listen(struct worker *worker);
/* Calls the hooks, and sends what has been said. */
void worker_turn(struct worker *worker, uint64_t now_ns, uint64_t *wake_ns);
void worker_flush(struct worker *worker);

void worker_say_ready(struct worker *worker, const struct ferry_layer_devices *devices,
                      uint32_t port);
void worker_say_finding(struct worker *worker, const struct ferry_finding *finding,
                        bool fault_may_explain, uint32_t peer, const char *explanation);
/* Sends the core's counters and marks, and forgets the core, which is about to be closed. */
void worker_part_with_core(struct worker *worker);
void worker_judge_leftovers(struct worker *worker, const struct ferry_leftovers *leftovers);

/* meter.c: all that a rank does when its cue says to measure. */
int worker_measure(struct worker *worker, struct ferry_error *error);

#endif
