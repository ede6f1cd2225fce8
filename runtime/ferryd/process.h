/* ferryd as a process: its lock, going to the background, its CPU and its limits. */
#ifndef FERRY_RUNTIME_FERRYD_PROCESS_H
#define FERRY_RUNTIME_FERRYD_PROCESS_H

#include "runtime/ferryd/places.h"

/* The lock is the kernel's, so it ends with the process however that ends; the process id in the
 * file is only for people. Returns its descriptor, or -EBUSY if another ferryd has it. */
int ferry_lock_take(const struct ferry_place *place, struct ferry_error *error);
/* `last_words` go to whoever waits in the call below. */
void ferry_lock_release(const struct ferry_place *place, int lock, const char *last_words);

enum ferry_stop_kind {
    FERRY_STOP_NOW,     /* SIGTERM, and a wait of a few seconds. */
    FERRY_STOP_DRAINED, /* SIGUSR2, and a wait without end. */
};

/* Asks the holder to stop, and waits for it to let go. `outcome` then says how it ended. -ESRCH if
 * there is none, -EOPNOTSUPP if it cannot drain, -EIO if a drain ended in its death. */
int ferry_lock_stop_holder(const struct ferry_place *place, enum ferry_stop_kind kind,
                           struct ferry_error *outcome);

/* Forks. The caller goes on as the child, and gets a descriptor for ferry_detach_finish; the parent
 * exits with 0 once that is called, or else with the child's status. */
int ferry_detach_begin(struct ferry_error *error);
/* Also lets go of the directory, and of the standard streams other than `keep`. */
void ferry_detach_finish(int parent, int keep);

/* Keeps this thread on `cpu`, or with FERRY_AUTO on one near `adapter`. Returns the CPU. */
int ferry_pin(uint32_t cpu, const char *adapter, struct ferry_error *error);

#endif
