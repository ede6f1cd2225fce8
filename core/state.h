/* The core's own state, shared by its modules and by nobody else. */
#ifndef FERRY_CORE_STATE_H
#define FERRY_CORE_STATE_H

#include "core/core.h"
#include "core/counters.h"
#include "core/hash.h"
#include "core/list.h"
#include "core/packets.h"
#include "core/table.h"
#include "core/timer.h"
#include "core/view.h"

struct ferry_core {
    struct ferry_config config; /* Lowered to the device's limits. */
    struct ferry_allocator *allocator;
    struct ferry_fabric *fabric;
    struct ferry_bus *bus;
    struct ferry_fabric_address address;
    uint32_t epoch;
    uint64_t now_ns;
    uint64_t activity;
    bool more;    /* This run left work that needs no event. */
    bool refused; /* A device said "try again shortly". */
    bool shutting_down;
    bool device_lost;

    struct ferry_table ranks;
    struct ferry_table channels;
    struct ferry_hash jobs_by_key;
    struct ferry_hash channels_by_qp;
    struct ferry_hash targets_by_nonce;
    struct ferry_list jobs;
    uint32_t jobs_made;
    uint32_t next_nonce;

    struct ferry_list ready_ranks;
    struct ferry_list fencing_ranks;
    struct ferry_list ready_channels; /* The arbiter: each gets a bounded turn, in order. */
    struct ferry_list refused_channels;

    uint32_t budget; /* Work requests that the completion queue still has room for. */
    struct ferry_list budget_line;
    uint32_t receives_posted;
    uint32_t receives_reserved;

    struct ferry_timer_queue retry_timers;
    struct ferry_timer_queue watch_timers;
    struct ferry_timer_queue probe_timers;

    struct ferry_packets packets;

    struct ferry_history_event *history;
    uint32_t history_mask;
    uint64_t history_count;
    uint64_t counters[FERRY_COUNTER_COUNT];
    uint64_t marks[FERRY_MARK_COUNT];
};

#define FERRY_COUNT(core, name) ((core)->counters[FERRY_COUNTER_##name]++)
#define FERRY_ADD(core, name, amount) ((core)->counters[FERRY_COUNTER_##name] += (amount))
#define FERRY_MARK(core, name) ((core)->marks[FERRY_MARK_##name]++)

/* While receives are owed to the shared queue, nothing may invite a peer to use one. */
static inline bool ferry_receives_owed(const struct ferry_core *core)
{
    return core->receives_posted < core->receives_reserved;
}

#endif
