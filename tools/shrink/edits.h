/* The ways in which a scenario can be made smaller or plainer. An editor numbers its edits from 0,
 * and is a pure function of scenario and number. It never makes a scenario more complex by its own
 * measure, so repeating it comes to an end. What it makes may not pass ferry_scenario_check. */
#ifndef FERRY_TOOLS_SHRINK_EDITS_H
#define FERRY_TOOLS_SHRINK_EDITS_H

#include <stdint.h>

#include "harness/scenario.h"

enum ferry_edit {
    FERRY_EDIT_MADE,
    FERRY_EDIT_SKIPPED, /* This one does not apply; the scenario may be spoilt. */
    FERRY_EDIT_ENDED,   /* Nor does any later one. */
};

typedef enum ferry_edit ferry_editor(struct ferry_scenario *scenario, uint32_t number);

/* Fewer rounds, hosts and ranks, while the workload is still a pattern. */
ferry_editor ferry_edit_pattern;
/* Fewer kinds of operation, far ranks, one job, small sizes and no departures, likewise. */
ferry_editor ferry_edit_plain_pattern;
/* Turns a list into a pattern of the same operations and sizes. */
ferry_editor ferry_edit_unlist;
/* Deletes runs of operations, or of departures: long ones first. */
ferry_editor ferry_edit_cut_operations;
ferry_editor ferry_edit_cut_order;
/* Deletes operations and, at random, changes sizes, pool or schedule to make up for them. */
ferry_editor ferry_edit_vary;
/* Takes peculiarities away (departures, settings, roles, segments) and changes sizes likewise. */
ferry_editor ferry_edit_lighten;
/* One job, plain roles, one rank doing the work of two, and no idle ones. */
ferry_editor ferry_edit_ranks;
/* Plain writes of small, round sizes. */
ferry_editor ferry_edit_operations;
/* Round delays. */
ferry_editor ferry_edit_order;
/* Hosts alike, no faults, and settings at their defaults. */
ferry_editor ferry_edit_settings;

/* Drops the roles and overrides of ranks and hosts that the cluster no longer has. */
void ferry_edit_trim_cluster(struct ferry_scenario *scenario);

static inline bool ferry_edit_has_size(const struct ferry_scenario_operation *operation)
{
    return operation->op <= FERRY_OP_READ || operation->op == FERRY_OP_MESSAGE_SEND;
}

#endif
