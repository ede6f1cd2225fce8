/* The bus suite's rig for SCIF. On the shim its ranks are on node 1, for which it changes the
 * environment for a moment; on hardware they are on the host, over loopback. */
#ifndef FERRY_HARNESS_CONFORMANCE_SCIF_RIG_H
#define FERRY_HARNESS_CONFORMANCE_SCIF_RIG_H

#include "backends/scif/scif_bus.h"
#include "harness/conformance/bus_suite.h"

struct ferry_scif_rig {
    struct ferry_bus_rig base;
    enum ferry_scif_choice choice;
};

void ferry_scif_rig_init(struct ferry_scif_rig *rig, enum ferry_scif_choice choice);

#endif
