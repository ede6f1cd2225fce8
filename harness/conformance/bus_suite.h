/* The conformance suite of core/api/bus.h. Every bus passes it, the simulated one included.
 *
 * Each case opens a proxy's bus and one or two ranks' through a rig, drives all from one thread,
 * and closes them. Only the proxy's side starts transfers. */
#ifndef FERRY_HARNESS_CONFORMANCE_BUS_SUITE_H
#define FERRY_HARNESS_CONFORMANCE_BUS_SUITE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "core/api/bus.h"
#include "harness/conformance/suite.h"
#include "os/error.h"

struct ferry_bus_rig {
    /* Opens a proxy's bus, listening. A failure fails the case. */
    int (*listen)(struct ferry_bus_rig *rig, struct ferry_bus **proxy, struct ferry_error *error);
    /* Opens a rank's bus, with its endpoint to `proxy`. `*rank` is NULL at the first call. After
     * -EINPROGRESS the suite polls the proxy's bus, and calls again with `*rank` as it was left. */
    int (*attach)(struct ferry_bus_rig *rig, struct ferry_bus *proxy, struct ferry_bus **rank,
                  struct ferry_bus_endpoint **endpoint, struct ferry_error *error);
    uint64_t (*now_ns)(struct ferry_bus_rig *rig);
    /* Lets a little time pass: the suite calls it whenever it has to wait. */
    void (*pause)(struct ferry_bus_rig *rig);
    /* Whether `descriptor` is readable, or would be if the bus had one. Does not wait. */
    bool (*raised)(struct ferry_bus_rig *rig, struct ferry_bus *bus);
    /* Optional. Says that the rest of this case asks for a bad range or right on purpose, so that a
     * strict bus must answer as hardware does. */
    void (*expect_misuse)(struct ferry_bus_rig *rig);
};

size_t ferry_bus_suite_size(void);
const char *ferry_bus_suite_name(size_t index);
/* Every wait has a deadline on the rig's clock. */
void ferry_bus_suite_run(size_t index, struct ferry_bus_rig *rig, struct ferry_case_result *result);

#endif
