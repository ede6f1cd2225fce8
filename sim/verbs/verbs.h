/* The real verbs backend on a simulated adapter, in one thread and on virtual time.
 *
 * Its object code is that of backends/verbs, with the symbols in symbols.txt turned towards this
 * directory. Beside the adapter's rules it must keep these, or it is reported as misuse: no call on
 * the fabric's thread waits for a neighbour; no reset throws away a shared receive; a kernel that
 * needs ibv_fork_init gets it; events are acknowledged; and a close leaves nothing behind. */
#ifndef FERRY_SIM_VERBS_VERBS_H
#define FERRY_SIM_VERBS_VERBS_H

#include "sim/device/adapter.h"

enum ferry_sim_kernel {
    FERRY_SIM_FORK_MOVES_PAGES = 1, /* As Linux before 5.12. */
    FERRY_SIM_HUGE_PAGES = 2,       /* After ibv_fork_init, it pins only whole huge pages. */
};

struct ferry_sim_verbs_setup {
    /* The fabric's limits are the least of these and what the backend finds. `limits.mtu` also
     * lowers the port's, and `limits.inline_size` is what the backend asks for. No quirks apply. */
    struct ferry_sim_adapter_setup adapter;
    const struct ferry_hca_profile *profile;
    uint32_t habits; /* Beside the profile's. */
    /* With FERRY_HCA_NO_ADDRESS_YET, the address comes after the backend's first look. */
    uint32_t site;
    uint32_t kernel;
    uint64_t lookup_timeout_ns;
    /* As in struct ferry_verbs_options, but for the index, which is 1 more. */
    uint32_t gid_index;
    uint32_t pkey;
    uint32_t service_level;
};

/* The odds may fail any allocation or object that it needs. Failure is that of ferry_verbs_open, or
 * -ENOSYS in a build without libibverbs. */
int ferry_sim_verbs_open(const struct ferry_sim_verbs_setup *setup,
                         struct ferry_sim_adapter **adapter);

#endif
