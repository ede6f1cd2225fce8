/* The limits and habits of kinds of adapter. They come from reading drivers, not from hardware;
 * profile.c gives the source of each. */
#ifndef FERRY_SIM_DEVICE_HCA_PROFILE_H
#define FERRY_SIM_DEVICE_HCA_PROFILE_H

#include "sim/device/hca/calls.h"

enum ferry_hca_habit {
    FERRY_HCA_ETHERNET = 1 << 0,
    /* Queues are granted in powers of two, where others grant exactly what is asked. */
    FERRY_HCA_ROUNDS_UP = 1 << 1,
    /* Asked for more inline bytes than it has, it succeeds, and grants what it has. */
    FERRY_HCA_GRANTS_LESS_INLINE = 1 << 2,
    /* `max_qp_wr` counts 64-byte blocks, of which a work request may take several. */
    FERRY_HCA_COUNTS_BLOCKS = 1 << 3,
    /* In the error state a queue pair completes its work, and a shared receive, some time later. */
    FERRY_HCA_FLUSHES_LATE = 1 << 4,
    /* Resetting or destroying a queue pair takes its completions out of their queue. */
    FERRY_HCA_RESET_PURGES = 1 << 5,
    /* Its driver does not see the change to SQE, and must be told with CUR_STATE. */
    FERRY_HCA_NEEDS_CUR_STATE = 1 << 6,
    /* A destroyed queue pair's number goes to the next that is made. */
    FERRY_HCA_REUSES_NUMBERS = 1 << 7,
    FERRY_HCA_SPARSE_NUMBERS = 1 << 8, /* They are far apart, and wrap at 2^24. */
    FERRY_HCA_DISTINCT_KEYS = 1 << 9,  /* A local key is no remote key. */
    /* The tail of a write may land before its head. No profile has it, since programs poll the last
     * byte: add it to a copy. */
    FERRY_HCA_TAIL_FIRST = 1 << 10,
    /* Some of the datagrams that are lost fail at the sender, and halt its send queue. Likewise. */
    FERRY_HCA_SENDS_FAIL = 1 << 11,
    /* It never says that a queue pair has taken its last shared receive. Likewise. */
    FERRY_HCA_NO_LAST_RECEIVE = 1 << 12,
};

struct ferry_hca_profile {
    const char *name;
    const char *summary;
    uint32_t vendor;
    uint32_t part;
    struct ferry_hca_limits limits;
    uint32_t max_inline; /* No query gives it. */
    uint32_t max_message;
    uint32_t mtu;
    uint32_t habits;
};

#define FERRY_HCA_PROFILE_COUNT 5
/* strict, mlx4, mlx5, qib and roce. */
extern const struct ferry_hca_profile ferry_hca_profiles[FERRY_HCA_PROFILE_COUNT];

/* In any case. NULL if there is none. */
const struct ferry_hca_profile *ferry_hca_profile_find(const char *name);

#endif
