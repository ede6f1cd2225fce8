/* A forked process that may crash or loop for ever, so that its parent need not. It ends when its
 * parent does, however that ends. What it writes to standard error is kept for its obituary. */
#ifndef FERRY_TOOLS_RUN_CHILD_H
#define FERRY_TOOLS_RUN_CHILD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "harness/result.h"
#include "os/error.h"

enum {
    FERRY_CHILD_OUTPUT_SIZE = 8192
};

#define FERRY_ENDLESS_LOOP "endless loop" /* The name of that checker. */

struct ferry_child {
    pid_t pid;      /* 0 in the child, and when there is none. */
    int descriptor; /* Readable when ferry_child_listen has something to do. */
    size_t length;
    char output[FERRY_CHILD_OUTPUT_SIZE]; /* How its standard error began. */
};

/* Returns 0 in both processes, or a negative errno. The child must never return to its caller. */
int ferry_child_fork(struct ferry_child *child, struct ferry_error *error);

/* In the child: it is looping for ever if it computes for `cpu_ns` more. Waiting does not count, so
 * a loaded machine raises no alarm. 0 lifts the limit. */
void ferry_child_limit(uint64_t cpu_ns);

/* Takes some output, waiting if there is none. False once the child has ended. */
bool ferry_child_listen(struct ferry_child *child);
/* Waits for it. Unless it exited with 0, returns true and puts a `crash` in `finding`. */
bool ferry_child_reap(struct ferry_child *child, struct ferry_finding *finding);
void ferry_child_kill(struct ferry_child *child);

/* Zeroed memory that children forked later share with their parent, or NULL. */
void *ferry_shared_allocate(size_t size);
void ferry_shared_free(void *memory, size_t size);

#endif
