/* `ferry bench` from node 0 to node 1. The nodes meet as those of a validation do, and node 1 only
 * runs its agent. Failure is an exit status, with the cause in `error`. */
#ifndef FERRY_TOOLS_VALIDATE_BENCH_NODES_H
#define FERRY_TOOLS_VALIDATE_BENCH_NODES_H

#include "harness/bench/bench.h"
#include "tools/validate/leader.h"

/* Node 0. Close the leader's node set in any case. */
enum ferry_exit ferry_bench_nodes_open(struct ferry_leader *leader,
                                       const struct ferry_validation *validation,
                                       struct ferry_error *error);
/* As ferry_bench_processes. */
enum ferry_exit ferry_bench_nodes_measure(struct ferry_leader *leader,
                                          struct ferry_bench_table *table,
                                          struct ferry_error *error);

#endif
