/* The compiler calls these from code built with -fsanitize-coverage. */
#include "tools/fuzz/coverage.h"

#include <string.h>

#include "util/assert.h"

static uint8_t *edges;
static uint32_t edge_count;
static struct ferry_comparisons *noted;
static uint32_t new_comparisons;

void ferry_coverage_begin(struct ferry_comparisons *comparisons)
{
    if (edges)
        memset(edges, 0, edge_count);
    noted = comparisons;
    new_comparisons = 0;
}

struct ferry_coverage ferry_coverage_read(void)
{
    return (struct ferry_coverage){edges, edge_count, new_comparisons};
}

/* Which side is larger, and by about how much. The site is relative, to be the same in every
 * process. */
static inline void compare(const void *site, uint64_t left, uint64_t right)
{
    if (!noted)
        return;

    const uint64_t distance = left > right ? left - right : right - left;
    const uint64_t nearness = distance < 4 ? distance : 4 + (uint64_t)__builtin_clzll(distance) / 2;
    const uint64_t word =
        ((uintptr_t)site - (uintptr_t)compare) << 7 | nearness << 1 | (left > right);
    const uint64_t hash = word * UINT64_C(0x9e3779b97f4a7c15) >> (64 - FERRY_COMPARISON_BITS);
    const uint64_t bit = UINT64_C(1) << hash % 64;

    if (noted->seen[hash / 64] & bit)
        return;
    noted->seen[hash / 64] |= bit;
    new_comparisons++;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#define COMPARISON(name, type)                              \
    void __sanitizer_cov_trace_##name(type, type);          \
    void __sanitizer_cov_trace_##name(type one, type other) \
    {                                                       \
        compare(__builtin_return_address(0), one, other);   \
    }

/* A sanitizer's library has functions of these names for its own use. */
#ifdef FERRY_STEERING
COMPARISON(cmp1, uint8_t)
COMPARISON(cmp2, uint16_t)
COMPARISON(cmp4, uint32_t)
COMPARISON(cmp8, uint64_t)
COMPARISON(const_cmp1, uint8_t)
COMPARISON(const_cmp2, uint16_t)
COMPARISON(const_cmp4, uint32_t)
COMPARISON(const_cmp8, uint64_t)

/* Each case is an edge already. */
void __sanitizer_cov_trace_switch(uint64_t value, const uint64_t *cases);
void __sanitizer_cov_trace_switch(uint64_t value, const uint64_t *cases)
{
    (void)value;
    (void)cases;
}

/* Each object calls it, with the counters of the whole program. */
void __sanitizer_cov_8bit_counters_init(uint8_t *start, const uint8_t *end);
void __sanitizer_cov_8bit_counters_init(uint8_t *start, const uint8_t *end)
{
    FERRY_ASSERT(end - start <= FERRY_EDGES_MAX);
    edges = start;
    edge_count = (uint32_t)(end - start);
}
#endif
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
