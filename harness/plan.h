/* What the ranks of a run do: a pattern, or a list of operations. Plain data and pure functions.
 *
 * An operation is a function of the seed and its id alone. None is stored, so memory is flat in the
 * number of rounds, and taking one out of a list leaves the others as they were. */
#ifndef FERRY_HARNESS_PLAN_H
#define FERRY_HARNESS_PLAN_H

#include <stdbool.h>
#include <stdint.h>

#include "ferry.h"

enum ferry_pattern {
    FERRY_PATTERN_ALLTOALL,
    FERRY_PATTERN_INCAST,
    FERRY_PATTERN_RING,
    FERRY_PATTERN_PAIR,
    FERRY_PATTERN_PINGPONG, /* Each operation waits until the one before it has landed. */
    FERRY_PATTERN_RANDOM,
    FERRY_PATTERN_COUNT
};

enum ferry_plan_kind {
    FERRY_PLAN_WRITE,
    FERRY_PLAN_WRITE_IMM,
    FERRY_PLAN_SEND,
    FERRY_PLAN_READ,
    FERRY_PLAN_ATOMIC, /* Fetch-add or compare-swap, by its id; contended unless it overlaps. */
    FERRY_PLAN_MESSAGE,
    FERRY_PLAN_FLUSH,
    FERRY_PLAN_KIND_COUNT
};

/* What may be unusual about an operation. From BAD_KEY on they are deliberate errors, which may end
 * the connection; the ranks then make another. */
enum ferry_twist {
    FERRY_TWIST_OVERLAP,       /* Aims at bytes of the connection's previous operation. */
    FERRY_TWIST_SCATTER,       /* Scatter lists, at both ends if both have buffers. */
    FERRY_TWIST_UNSIGNALLED,   /* An uncounted flush follows if nothing else does. */
    FERRY_TWIST_FENCE,         /* In a mode that its id picks. */
    FERRY_TWIST_LATE,          /* Its receive is posted late, so a message is unexpected. */
    FERRY_TWIST_WILDCARD,      /* A message's receive takes any tag, or any origin. */
    FERRY_TWIST_BAD_KEY,       /* A bad key, range, right or alignment. */
    FERRY_TWIST_SHORT_RECEIVE, /* Its receive is too small. */
    FERRY_TWIST_DEREGISTER,    /* One end deregisters its memory while it is in flight. */
    FERRY_TWIST_DISCONNECT,    /* Its source disconnects while it is in flight. */
    FERRY_TWIST_COUNT
};

#define FERRY_BIT(number) (UINT32_C(1) << (number))

/* As scenarios spell them. */
extern const char *const ferry_pattern_names[FERRY_PATTERN_COUNT];
extern const char *const ferry_plan_kind_names[FERRY_PLAN_KIND_COUNT];
extern const char *const ferry_twist_names[FERRY_TWIST_COUNT];

/* Finer points (alignment, bytes, cuts of a scatter list, delays) derive from the seed and `id`. */
struct ferry_operation {
    uint64_t id; /* Unique in the plan. */
    uint32_t size;
    uint16_t source; /* The rank that posts it. */
    uint16_t target; /* Another rank of the same job. */
    uint16_t kind;   /* enum ferry_plan_kind. */
    uint16_t twists; /* FERRY_BIT of each enum ferry_twist. Those that do not suit are ignored. */
};

/* Chances are from 0 to 1. */
struct ferry_plan {
    uint64_t seed;
    uint32_t ranks;
    uint32_t jobs; /* Rank r is in job r % jobs, and each job runs the pattern by itself. */

    enum ferry_pattern pattern;
    uint32_t kinds; /* FERRY_BIT of each enum ferry_plan_kind to draw from. */
    uint32_t size_min;
    uint32_t size_max;
    uint32_t rounds;
    double twists[FERRY_TWIST_COUNT]; /* Chance of each, for an operation that it suits. */

    /* If `listed`, these replace the group above. Each rank posts to a peer in list order. */
    bool listed;
    uint32_t operation_count;
    const struct ferry_operation *operations; /* Borrowed. */

    uint32_t window;  /* Operations in flight on a connection in each direction; from 1. */
    uint64_t late_ns; /* The longest that a late receive, deregistration or disconnect waits. */
    double crossed;   /* Chance that two ranks connect to each other, and use both connections. */
    double rejected;  /* Chance that a first connect is rejected, or finds nobody listening. */
};

/* The operations that one rank posts to another, in order. */
struct ferry_plan_cursor {
    uint32_t position;
    uint16_t source;
    uint16_t target;
};

/* A plan in the form that makes drawing cheap. It borrows the plan. */
struct ferry_planner {
    const struct ferry_plan *plan;
    uint64_t salt;
    uint32_t kind_count;
    uint8_t kinds[FERRY_PLAN_KIND_COUNT];
    uint32_t twist_count;
    uint8_t twists[FERRY_TWIST_COUNT];
    uint64_t twist_below[FERRY_TWIST_COUNT];
};

void ferry_planner_init(struct ferry_planner *planner, const struct ferry_plan *plan);
/* Writes the next operation and moves on; false after the last. Start with `position` 0. */
bool ferry_planner_next(const struct ferry_planner *planner, struct ferry_plan_cursor *cursor,
                        struct ferry_operation *operation);

/* How many operations the plan has. */
uint64_t ferry_plan_count(const struct ferry_plan *plan);
/* Writes all of them, round by round. As a list, they behave as the pattern did, except that
 * pingpong's no longer wait for each other. */
void ferry_plan_expand(const struct ferry_plan *plan, struct ferry_operation *operations);
/* Sets talks[peer], for all `ranks`, to whether the two may exchange an operation. */
void ferry_plan_peers(const struct ferry_plan *plan, uint32_t rank, bool *talks);
/* Never 0. */
uint64_t ferry_plan_job_key(const struct ferry_plan *plan, uint32_t rank);

/* Clears the twists that do not suit the operation, and all deliberate errors but the first. Sets
 * the size of an atomic to 8, and of a flush to 0. */
void ferry_operation_normalise(struct ferry_operation *operation);

/* The text form, "0 -> 3 write_imm 4096 overlap fence", leaves the id to the caller. */
enum {
    FERRY_OPERATION_TEXT_MAX = 160
};
void ferry_operation_format(const struct ferry_operation *operation,
                            char text[FERRY_OPERATION_TEXT_MAX]);

#endif
