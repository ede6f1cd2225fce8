/* Simulated devices with no cluster on them, for the conformance suites and for driving by hand. */
#ifndef FERRY_SIM_RIG_RIG_H
#define FERRY_SIM_RIG_RIG_H

#include "harness/conformance/bus_suite.h"
#include "harness/conformance/fabric_suite.h"
#include "sim/device/bus.h"
#include "sim/verbs/verbs.h"

enum {
    FERRY_SIM_RIG_PROCESSES = 4,
    FERRY_SIM_RIG_ADAPTERS = 16, /* Addresses. The rig itself opens the first two. */
};

/* Large: keep it off the stack. `limits`, `quirks`, `verbs` and `machine.odds` may be changed after
 * init. */
struct ferry_sim_rig {
    struct ferry_fabric_rig fabric_rig;
    struct ferry_bus_rig bus_rig;
    struct ferry_fabric_limits limits;
    uint32_t quirks;
    struct ferry_sim_verbs_setup verbs; /* With a profile, fabrics are the verbs backend. */

    const char *broken_rule; /* The first, or NULL. */
    char misuse[FERRY_ERROR_SIZE];
    uint32_t incidents; /* A bit for each enum ferry_sim_incident that has happened. */

    bool misuse_expected;
    uint32_t attached;
    struct ferry_sim_process processes[FERRY_SIM_RIG_PROCESSES];
    struct ferry_sim_port ports[2];
    struct ferry_arena arena;
    struct ferry_sim_machine machine;
};

/* Transfers are reordered as `policy` says. The process aborts if memory runs out. */
void ferry_sim_rig_init(struct ferry_sim_rig *sim, uint64_t seed, enum ferry_sim_policy policy);
/* If a rule was broken that the case did not mean to break, fails `result`, which may be NULL. */
void ferry_sim_rig_close(struct ferry_sim_rig *sim, struct ferry_case_result *result);

#endif
