/* A breadth-first search of every state that a ring pool can reach, with slices released in any
 * order. The search judges what a rule grants, and goes no further from a step that is at fault. */
#ifndef FERRY_TESTS_CORE_RING_SEARCH_H
#define FERRY_TESTS_CORE_RING_SEARCH_H

#include <stdbool.h>
#include <stdint.h>

enum {
    RING_SLICES_MAX = 8,
    RING_ALIGNMENT = 64,
};

/* Bits. */
enum ring_fault {
    RING_OVERLAP = 1 << 0,
    RING_OUTSIDE = 1 << 1,
    RING_MISALIGNED = 1 << 2,
    RING_EMPTY_REFUSES = 1 << 3, /* mpxyd's P4. */
    RING_ACCOUNTS = 1 << 4,
    RING_COUNTERS_MATTER = 1 << 5, /* A step depends on where the counters stand. */
    /* The causes of an overlap under mpxyd's rule. */
    RING_ALIGNED_PAST_TAIL = 1 << 6, /* P1 */
    RING_WRAPPED_ON_TAIL = 1 << 7,   /* P2 */
    RING_WRAPPED_TWICE = 1 << 8,     /* P3 */
};

struct ring_slice {
    uint16_t offset;
    uint16_t length;
    uint16_t position; /* The real pool's, counted from its tail. */
    uint16_t released;
};

/* Compared as bytes: what is not in use is zero. All zero is a new pool. */
struct ring_state {
    uint16_t head;
    uint16_t tail; /* mpxyd's; the real pool has `used` in its place. */
    uint16_t used;
    uint16_t count;
    struct ring_slice slices[RING_SLICES_MAX]; /* Oldest first. */
};

struct ring_step {
    struct ring_state after;
    uint32_t faults; /* That the rule sees in itself. */
    uint32_t cause;  /* Added to the faults, should the slice overlap another. */
};

struct ring_rule {
    /* `step` comes with a copy of the state. A slice that is granted goes last. */
    void (*take)(const struct ring_rule *rule, uint32_t length, struct ring_step *step);
    void (*release)(const struct ring_rule *rule, uint32_t index, struct ring_step *step);
    uint32_t size;
    uint32_t slots;    /* A power of two, up to RING_SLICES_MAX. */
    bool every_length; /* Or only those at the edges: of 64-byte lines, and of the pool. */
    bool every_wrap;   /* Real: counters wrap at every byte of the pool, not just at two. */
    bool patched;      /* mpxyd: as of November 2014. */
};

struct ring_outcome {
    uint32_t states;
    uint64_t steps;
    uint32_t faults;
};

/* Both change `state`, and return the faults of that one step. */
uint32_t ring_take(const struct ring_rule *rule, struct ring_state *state, uint32_t length);
uint32_t ring_release(const struct ring_rule *rule, struct ring_state *state, uint32_t index);

/* Prints a shortest way to each fault. Aborts if memory runs out. */
struct ring_outcome ring_search(const struct ring_rule *rule);

/* core/proxy/pool.c itself, and a model of mpxyd's arithmetic. */
struct ring_rule ring_real_rule(uint32_t size, uint32_t slots);
struct ring_rule ring_mpxyd_rule(uint32_t size, uint32_t slots, bool patched);

#endif
