/* What the backend has in place of a process. fabric.c passes the core's calls on to it, and it
 * calls library.c, waits.c and system.c. */
#ifndef FERRY_SIM_VERBS_HOST_H
#define FERRY_SIM_VERBS_HOST_H

#include "backends/verbs/system.h"
#include "backends/verbs/verbs_fabric.h"
#include "backends/verbs/workers.h"
#include "os/clock.h"
#include "os/descriptors.h"
#include "os/locked_memory.h"
#include "os/pinned.h"
#include "os/warning.h"
#include "sim/ibv/ibv.h"
#include "sim/verbs/verbs.h"

enum sim_descriptor {
    SIM_BELL,
    SIM_CHANNEL,
    SIM_ASYNC,
    SIM_TIMER,
    SIM_WORKERS,
    SIM_DESCRIPTORS,
};

struct sim_verbs {
    struct ferry_sim_adapter base;
    struct ferry_fabric *backend;
    struct ferry_sim_process *process;
    struct ferry_hca_profile profile;
    uint32_t kernel;
    uint32_t heap_blocks;
    struct ferry_sim_entity entity; /* Of its workers, and its fresh random numbers. */

    struct ibv_device device;
    struct ibv_device *devices[2];
    struct ferry_ibv_context context;
    struct ferry_ibv_transport transport;
    struct ferry_hca_user user;
    uint32_t unacknowledged;
    bool fork_guarded;
    struct ferry_sim_gate receive_gate;
    uint32_t receives_allowed; /* Before the adapter refuses one. */
    /* Peers know memory by addresses that do not depend on where the arena lies. */
    uint64_t registrations;
    uint64_t iova_shift; /* Of the latest. */

    /* A bit for each enum sim_descriptor. */
    uint32_t readable;
    uint32_t watched;
    struct ferry_wait_source *sources[SIM_DESCRIPTORS];
    uint64_t tick;
    struct ferry_sim_timer timer;
    struct ferry_wait_source clear_timer;
    struct ferry_wait_source clear_workers;
    struct ferry_list jobs;
    bool on_worker;
    uint64_t blocked_ns; /* By the calls of the job that is being run. */
};

/* Whose backend is running. Many of the calls that it makes do not say. */
extern struct sim_verbs *ferry_simulated_host;

/* library.c */
void ferry_simulated_library_init(struct sim_verbs *host);
/* waits.c */
void ferry_simulated_set_readable(struct sim_verbs *host, enum sim_descriptor descriptor,
                                  bool readable);

/* Each has the type of the function that symbols.txt replaces with it. */
#define SIMULATED(original, name) __typeof__(original) ferry_simulated_##name
SIMULATED(ferry_verbs_open, verbs_open);

SIMULATED(ibv_ack_async_event, ack_async_event);
SIMULATED(ibv_ack_cq_events, ack_cq_events);
SIMULATED(ibv_close_device, close_device);
SIMULATED(ibv_create_comp_channel, create_comp_channel);
SIMULATED(ibv_fork_init, fork_init);
SIMULATED(ibv_free_device_list, free_device_list);
SIMULATED(ibv_get_async_event, get_async_event);
SIMULATED(ibv_get_cq_event, get_cq_event);
SIMULATED(ibv_get_device_list, get_device_list);
SIMULATED(ibv_get_device_name, get_device_name);
SIMULATED(ibv_open_device, open_device);
SIMULATED(ibv_reg_mr, reg_mr);
SIMULATED(ferry_verbs_gid_is_roce_v2, gid_is_roce_v2);

SIMULATED(ferry_verbs_timer_close, timer_close);
SIMULATED(ferry_verbs_timer_open, timer_open);
SIMULATED(ferry_verbs_timer_set, timer_set);
SIMULATED(ferry_verbs_watch, watch);
SIMULATED(ferry_verbs_workers_close, workers_close);
SIMULATED(ferry_verbs_workers_collect, workers_collect);
SIMULATED(ferry_verbs_workers_finish, workers_finish);
SIMULATED(ferry_verbs_workers_open, workers_open);
SIMULATED(ferry_verbs_workers_start, workers_start);
SIMULATED(ferry_wait_set_arm, wait_set_arm);
SIMULATED(ferry_wait_set_close, wait_set_close);
SIMULATED(ferry_wait_set_dispatch, wait_set_dispatch);
SIMULATED(ferry_wait_set_open, wait_set_open);
SIMULATED(ferry_wait_set_raise, wait_set_raise);
SIMULATED(ferry_wait_set_remove, wait_set_remove);
SIMULATED(ferry_wait_set_ticked, wait_set_ticked);

void *ferry_simulated_calloc(size_t count, size_t size);
void ferry_simulated_free(void *memory);
SIMULATED(ferry_clock_ns, clock_ns);
SIMULATED(ferry_descriptor_forget, descriptor_forget);
SIMULATED(ferry_descriptor_make_private, descriptor_make_private);
SIMULATED(ferry_device_make_private, device_make_private);
SIMULATED(ferry_fork_moves_pinned_pages, fork_moves_pinned_pages);
SIMULATED(ferry_forks_hold, forks_hold);
SIMULATED(ferry_forks_release, forks_release);
SIMULATED(ferry_locked_memory_limit, locked_memory_limit);
SIMULATED(ferry_locked_memory_warn, locked_memory_warn);
SIMULATED(ferry_random_fresh, random_fresh);
SIMULATED(ferry_warn, warn);
extern struct ferry_allocator ferry_simulated_allocator;
#undef SIMULATED

#endif
