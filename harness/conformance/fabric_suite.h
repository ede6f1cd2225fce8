/* The conformance suite of core/api/fabric.h. Every fabric passes it, the simulated one included.
 *
 * Each case opens two fabrics through a rig, drives both from one thread, and closes them. It does
 * so twice: polling all the time, and then only when an armed descriptor is raised. Buffers come
 * from malloc. */
#ifndef FERRY_HARNESS_CONFORMANCE_FABRIC_SUITE_H
#define FERRY_HARNESS_CONFORMANCE_FABRIC_SUITE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "core/api/fabric.h"
#include "harness/conformance/suite.h"
#include "os/error.h"

/* Where a backend departs from verbs; see docs/backends.md. A case for which a trait matters checks
 * the departure in place of the rule. */
enum ferry_fabric_trait {
    /* An immediate that finds no receive waits at the target, whatever `rnr_retries` says, and its
     * write may complete meanwhile. */
    FERRY_FABRIC_HOLDS_IMMEDIATES = 1,
};

struct ferry_fabric_rig {
    uint32_t traits;

    /* Opens side 0 or 1, not started. They reach each other, and neither lose nor double a datagram
     * that finds a receive. A failure fails the case. */
    int (*open)(struct ferry_fabric_rig *rig, unsigned side, struct ferry_fabric **fabric,
                struct ferry_error *error);
    uint64_t (*now_ns)(struct ferry_fabric_rig *rig);
    /* Lets a little time pass: the suite calls it whenever polling found nothing. */
    void (*pause)(struct ferry_fabric_rig *rig);
    /* Whether `descriptor` is readable, or would be if the fabric had one. Does not wait. */
    bool (*raised)(struct ferry_fabric_rig *rig, struct ferry_fabric *fabric);
    /* Optional. Says that the rest of this case breaks a rule on purpose (a bad key, range, right
     * or address, or no receive), so that a strict device must answer as hardware does. */
    void (*expect_misuse)(struct ferry_fabric_rig *rig);
};

/* A rig's `now_ns`, `pause` and `raised` for any fabric that runs in real time. */
void ferry_fabric_rig_use_real_time(struct ferry_fabric_rig *rig);

/* The traits of the backend called `name`, as in `struct ferry_fabric`. */
uint32_t ferry_fabric_traits(const char *name);

size_t ferry_fabric_suite_size(void);
const char *ferry_fabric_suite_name(size_t index);
/* Every wait has a deadline on the rig's clock. */
void ferry_fabric_suite_run(size_t index, struct ferry_fabric_rig *rig,
                            struct ferry_case_result *result);
/* Runs one case once. It may be one that only one backend can pass (see fabric_fixture.h). */
void ferry_fabric_case_run(const struct ferry_case *row, struct ferry_fabric_rig *rig, bool sleeps,
                           struct ferry_case_result *result);

#endif
