/* Runs cases that are written for the conformance fixture, but hold for one backend only. */
#ifndef FERRY_TESTS_BACKENDS_FABRIC_CASES_H
#define FERRY_TESTS_BACKENDS_FABRIC_CASES_H

#include "harness/conformance/fabric_fixture.h"

/* Each runs once, woken only by the descriptor, in real time. The table ends with a row that has no
 * name. The one argument, if any, selects cases. Returns the program's exit status. */
int cases_run(const struct ferry_case *cases, struct ferry_fabric_rig *rig, int argc, char **argv);

#endif
