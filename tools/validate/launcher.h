/* Which of how many nodes this process is, as its launcher's environment says. */
#ifndef FERRY_TOOLS_VALIDATE_LAUNCHER_H
#define FERRY_TOOLS_VALIDATE_LAUNCHER_H

#include <stdint.h>

#include "os/error.h"

enum {
    FERRY_NODES_MAX = 256,
    FERRY_JOB_NAME_SIZE = 128,
};

enum ferry_spread {
    FERRY_SPREAD_UNKNOWN,
    FERRY_SPREAD_ONE_MACHINE,
    FERRY_SPREAD_MANY_MACHINES,
};

struct ferry_seat {
    const char *launcher; /* "none" if the process is alone. */
    uint32_t node;
    uint32_t size;
    enum ferry_spread spread;
    char job[FERRY_JOB_NAME_SIZE]; /* The same on all its nodes, and fit for a file's name. */
};

/* `given` is "I/N", which overrides the environment, or NULL. Returns 0 or -EINVAL. */
int ferry_seat_find(const char *given, struct ferry_seat *seat, struct ferry_error *error);

#endif
