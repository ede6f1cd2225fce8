/* The edges that a run takes in the core and the client, and how near the two sides of each of
 * their comparisons come. Only a build with FERRY_STEERING counts them: any other has no edges. */
#ifndef FERRY_TOOLS_FUZZ_COVERAGE_H
#define FERRY_TOOLS_FUZZ_COVERAGE_H

#include <stdint.h>

enum {
    FERRY_EDGES_MAX = 1 << 14,
    FERRY_COMPARISON_BITS = 20,
};

/* A bit for each comparison and distance, by hash. A zeroed struct has seen none. */
struct ferry_comparisons {
    uint64_t seen[(1 << FERRY_COMPARISON_BITS) / 64];
};

/* Of the process, since ferry_coverage_begin. */
struct ferry_coverage {
    const uint8_t *edges; /* How often each was taken, modulo 256. */
    uint32_t edge_count;
    uint32_t new_comparisons;
};

/* Zeroes the counts. Comparisons are noted in `comparisons` until the next call; NULL notes none.
 */
void ferry_coverage_begin(struct ferry_comparisons *comparisons);
struct ferry_coverage ferry_coverage_read(void);

#endif
