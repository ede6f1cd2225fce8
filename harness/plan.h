/* The operations of a scenario, with every detail settled. Nothing here allocates, but
 * ferry_plan_list.
 *
 * An operation is a function of the seed and its id alone. A pattern's are never stored, so memory
 * is flat in the number of rounds, and taking one out of a list leaves the others as they were. */
#ifndef FERRY_HARNESS_PLAN_H
#define FERRY_HARNESS_PLAN_H

#include <stdbool.h>
#include <stdint.h>

#include "harness/scenario.h"

struct ferry_operation {
    uint64_t id;   /* A pattern counts from 0, round by round. */
    uint64_t bits; /* Random: the payload, and finer points such as the cuts of a scatter list. */
    uint32_t size; /* 8 for an atomic, 0 for a flush. */
    uint16_t from;
    uint16_t to;
    uint8_t op;    /* enum ferry_op. */
    uint8_t fence; /* enum ferry_fence. */
    uint8_t fault; /* enum ferry_operation_fault. */
    uint8_t buffers;
    uint8_t source_offset; /* From a 64-byte boundary. */
    uint8_t target_offset;
    bool overlapping;
    bool unsignalled : 1; /* So that it takes 32 bytes; a large run holds millions. */
    bool late_receive : 1;
};

enum {
    FERRY_PLAN_FAULTS_MAX = 4 * FERRY_FAULT_COUNT_MAX,
    FERRY_PLAN_EDGES_MAX = 5,
};

struct ferry_plan_fault {
    uint64_t index; /* As in ferry_plan_operation. */
    enum ferry_operation_fault fault;
};

/* Borrows the scenario, and needs no freeing. Only the first four fields are for users. */
struct ferry_plan {
    const struct ferry_scenario *scenario;
    uint64_t count; /* Of operations. */
    uint32_t ranks;
    uint32_t jobs;

    uint64_t salt;
    uint64_t round_count;
    uint64_t job_start[FERRY_JOBS_MAX + 1]; /* Where each job's operations begin in a round. */
    uint32_t op_count;
    uint8_t ops[8];
    uint32_t edge_count;
    uint32_t edges[FERRY_PLAN_EDGES_MAX];
    uint32_t fault_count;
    struct ferry_plan_fault faults[FERRY_PLAN_FAULTS_MAX]; /* Sorted. */
};

/* `scenario` has passed ferry_scenario_check. Each deliberate error that [faults] counts goes to an
 * operation that it suits, if one is found. */
void ferry_plan_init(struct ferry_plan *plan, const struct ferry_scenario *scenario);

/* `index` is below `count`: a place in the list, or an id of the pattern. */
void ferry_plan_operation(const struct ferry_plan *plan, uint64_t index,
                          struct ferry_operation *operation);

/* Walks the operations that one rank posts to another, in order. */
struct ferry_plan_cursor {
    uint64_t index;
    uint16_t from;
    uint16_t to;
};

void ferry_plan_start(const struct ferry_plan *plan, uint32_t from, uint32_t to,
                      struct ferry_plan_cursor *cursor);
/* False after the last. */
bool ferry_plan_next(const struct ferry_plan *plan, struct ferry_plan_cursor *cursor,
                     struct ferry_operation *operation);

/* Where a cursor finds the operation. For a list, that takes a search. */
uint64_t ferry_plan_index_of(const struct ferry_plan *plan,
                             const struct ferry_operation *operation);

/* Never 0. */
uint64_t ferry_plan_job_key(const struct ferry_plan *plan, uint32_t rank);

/* Turns the pattern, and the deliberate errors that [faults] counts, into a list that behaves the
 * same, except that pingpong's operations no longer wait for each other. Details are FERRY_AUTO
 * where they are plain, so that the workload's chances may then be set to 0. Returns 0, -ENOMEM,
 * or -E2BIG for more than `limit` operations; a failure changes nothing. */
int ferry_plan_list(struct ferry_scenario *scenario, uint32_t limit);

/* "write", "fetch_add", "message" and so on. */
const char *ferry_op_name(enum ferry_op op);

#endif
