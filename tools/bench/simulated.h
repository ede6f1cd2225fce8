/* A benchmark in the simulator, in virtual time. Every checker is on. */
#ifndef FERRY_TOOLS_BENCH_SIMULATED_H
#define FERRY_TOOLS_BENCH_SIMULATED_H

#include "harness/bench/bench.h"
#include "harness/scenario.h"

/* Carries out `table->plan` and fills in the rest. A plan with no `iterations` gets enough to fill
 * its window several times. What the simulator cannot run is FERRY_EXIT_BAD_INPUT. */
enum ferry_exit ferry_bench_simulate(const struct ferry_config *config,
                                     const struct ferry_device_model *device,
                                     struct ferry_bench_table *table, struct ferry_error *error);

#endif
