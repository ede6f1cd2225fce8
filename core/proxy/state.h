/* The core's own state, shared by its modules and by nobody else. */
#ifndef FERRY_CORE_PROXY_STATE_H
#define FERRY_CORE_PROXY_STATE_H

#include "core/api/core.h"
#include "core/api/observer.h"
#include "core/api/view.h"
#include "core/link/state.h"
#include "util/table.h"

/* For steps that every segment takes, where calls would cost as much as the work. It pays only
 * across files, and would slow other builds. */
#ifdef FERRY_WHOLE_PROGRAM
#define FERRY_FLATTEN __attribute__((flatten))
#else
#define FERRY_FLATTEN
#endif

struct ferry_core {
    struct ferry_config config; /* Lowered to the device's limits. */
    struct ferry_allocator *allocator;
    struct ferry_bus *bus;
    struct ferry_observer *observer; /* May be NULL. */
    struct ferry_counts *counts;
    uint64_t activity;
    bool shutting_down;

    struct ferry_table ranks;
    struct ferry_list new_ranks; /* Ready, and of no job yet. */
    struct ferry_list fencing_ranks;
    uint32_t jobs_made;
    uint32_t last_id; /* Of a channel end or a link, for the view. */

    struct ferry_history_event *history;
    uint32_t history_mask;
    uint64_t history_count;

    struct ferry_transport transport;
    struct ferry_counts own_counts;
};

#endif
