/* The backend under test, named by a test program's arguments: "verbs", or "ofi" and a provider. */
#ifndef FERRY_TESTS_BACKENDS_FABRIC_BACKEND_H
#define FERRY_TESTS_BACKENDS_FABRIC_BACKEND_H

#include "harness/conformance/fabric_suite.h"

/* Exits if the arguments name none. One more argument is a pattern for the tests to run. */
struct ferry_fabric_rig *backend_rig(int argc, char **argv);

#endif
