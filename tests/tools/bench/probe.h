/* bench_probe: the measurements of ci/bench that no command of ferry makes. */
#ifndef FERRY_TESTS_TOOLS_BENCH_PROBE_H
#define FERRY_TESTS_TOOLS_BENCH_PROBE_H

#include <stdbool.h>
#include <stdint.h>

/* Exits with 1, naming `what`, unless it is `done`. */
void probe_require(bool done, const char *what);

/* Each takes the numbers that follow its name on the command line; probe.c says what they are. */
void probe_pool(const uint64_t *numbers);
void probe_memcpy(const uint64_t *numbers);
void probe_shim(const uint64_t *numbers);
void probe_connections(const uint64_t *numbers);
void probe_turns(const uint64_t *numbers);

#endif
