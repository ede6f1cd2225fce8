/* ferryd as a process: its lock, going to the background, its CPU and its limits. */
#ifndef FERRY_CLI_FERRYD_PROCESS_H
#define FERRY_CLI_FERRYD_PROCESS_H

#include "cli/places.h"

/* The lock is the kernel's, so it ends with the process however that ends; the process id in the
 * file is only for people. Returns its descriptor, or -EBUSY if another ferryd has it. */
int ferry_lock_take(const struct ferry_place *place, struct ferry_error *error);
void ferry_lock_release(const struct ferry_place *place, int lock);
/* Sends SIGTERM to the holder, and waits for it to let go. -ESRCH if there is none. */
int ferry_lock_stop_holder(const struct ferry_place *place, struct ferry_error *error);

/* Forks. The caller goes on as the child, and gets a descriptor for ferry_detach_finish; the parent
 * exits with 0 once that is called, or else with the child's status. */
int ferry_detach_begin(struct ferry_error *error);
/* Also lets go of the directory, and of the standard streams other than `keep`. */
void ferry_detach_finish(int parent, int keep);

/* Keeps this thread on `cpu`, or with FERRY_AUTO on one near `adapter`. Returns the CPU. */
int ferry_pin(uint32_t cpu, const char *adapter, struct ferry_error *error);

/* Each rank takes descriptors, and each job locked memory: takes all that is allowed. */
void ferry_raise_limits(void);

#endif
