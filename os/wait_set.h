/* One descriptor that is readable while any of several others is, or after the owner raised it. */
#ifndef FERRY_OS_WAIT_SET_H
#define FERRY_OS_WAIT_SET_H

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

enum {
    FERRY_WAIT_SET_BATCH = 16
};

struct ferry_wait_set {
    int descriptor;
    int bell;
    bool armed; /* The owner may be about to sleep. */
    bool rung;
    struct timespec tick;
};

/* A member, embedded in whatever owns the descriptor. */
struct ferry_wait_source {
    void (*ready)(struct ferry_wait_source *source);
};

/* Failure is a negative errno. */
int ferry_wait_set_open(struct ferry_wait_set *set);
void ferry_wait_set_close(struct ferry_wait_set *set);
int ferry_wait_set_add(struct ferry_wait_set *set, int descriptor,
                       struct ferry_wait_source *source);
void ferry_wait_set_remove(struct ferry_wait_set *set, int descriptor);

/* Calls `ready` of the members that are readable, up to a batch, in one system call. */
void ferry_wait_set_dispatch(struct ferry_wait_set *set);

/* Whether the kernel's tick (1 to 10 ms) has moved since the last call. It costs no system call, so
 * a spinning owner can use it to look at rare members only now and then. */
bool ferry_wait_set_ticked(struct ferry_wait_set *set);

/* Takes back the last raise, and lets the next one through. */
void ferry_wait_set_arm(struct ferry_wait_set *set);
/* Makes the set readable if it is armed, and disarms it. */
void ferry_wait_set_raise(struct ferry_wait_set *set);

#endif
