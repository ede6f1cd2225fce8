/* What the parts of the fault layer share. Private to this directory. */
#ifndef FERRY_HARNESS_FAULTS_LAYER_H
#define FERRY_HARNESS_FAULTS_LAYER_H

#include "core/api/view.h"
#include "harness/faults/fault_layer.h"
#include "os/random.h"
#include "os/wait_set.h"
#include "util/list.h"

enum {
    LAYER_BUCKETS = 256,
    LAYER_WRITERS_MAX = 64,
};

struct watched_pool {
    struct ferry_list node;
    const uint8_t *start;
    size_t size;
    struct ferry_overlap *overlap;
    const struct ferry_memory *memory; /* Its registration with the fabric, or NULL. */
};

/* A transfer that has begun. `pool` is NULL if it touches none. */
struct pool_use {
    struct watched_pool *pool;
    struct ferry_overlap_use use;
};

/* A finished RDMA read, as the log has it. */
struct remote_read {
    uint64_t path; /* As in struct watched_qp, seen from the end that was read. */
    uint64_t key;
    uint64_t address;
    uint64_t length;
};

struct watched_wr {
    uint64_t id;
    bool signalled;
    struct pool_use local;
    struct remote_read remote; /* Its length is 0 unless this is a read. */
};

struct watched_qp {
    struct ferry_list by_number;
    struct ferry_list by_path; /* While its peer's reads count. */
    struct ferry_qp *qp;
    uint64_t path;      /* A hash of its own address and its peer's, */
    uint64_t peer_path; /* and of the two the other way round. */
    uint64_t due_ns;    /* Of its latest event, which later ones may not pass. */
    bool connected;
    bool failed;  /* By its user. */
    bool broken;  /* By the layer. */
    bool drained; /* After that, which its user learns once it has failed it too. */
    uint32_t first;
    uint32_t count;
    uint32_t depth;
    struct watched_wr wrs[];
};

struct held_event {
    struct ferry_fabric_event event;
    uint64_t due_ns;
};

/* Datagrams are reported in order, whether they were sent once, twice or not at all. */
struct sent_datagram {
    uint64_t id;
    uint32_t copies; /* That the device has yet to report. */
    bool doubled;
    enum ferry_fabric_status status;
};

struct ferry_fault_layer {
    struct ferry_fabric fabric;
    struct ferry_bus bus;
    struct ferry_allocator allocator;
    struct ferry_layer_devices inner;
    struct ferry_faults faults;
    struct ferry_random random;
    bool begun;
    uint64_t heap_blocks;
    const uint64_t *abandoned; /* The core's count of segments that it gave up unread. */

    struct ferry_clash_listener *listener;
    struct ferry_list pools;
    struct ferry_read_log *log;
    uint32_t writer;
    uint64_t log_seen[LAYER_WRITERS_MAX];

    struct ferry_list qps_by_number[LAYER_BUCKETS];
    struct ferry_list qps_by_path[LAYER_BUCKETS];
    struct ferry_list endpoints[LAYER_BUCKETS];

    /* Every event of the fabric passes through here, oldest first. */
    struct held_event *held;
    uint32_t held_count;
    uint32_t held_capacity;
    struct ferry_wait_set wait_set; /* The fabric's descriptor, and a timer for what is held. */
    struct ferry_wait_source wait_source;
    int timer;
    uint64_t timer_ns;

    struct sent_datagram *datagrams;
    uint32_t datagram_depth;
    uint32_t datagram_first;
    uint32_t datagram_count;
    uint32_t spare_datagrams; /* Room in the device's queues for doubles. */
};

extern const struct ferry_fabric_ops layer_fabric_ops;
extern const struct ferry_bus_ops layer_bus_ops;

static inline bool layer_chance(struct ferry_fault_layer *layer, uint32_t millionths)
{
    return ferry_random_chance(&layer->random, millionths);
}

static inline bool layer_refuses_registration(struct ferry_fault_layer *layer)
{
    return layer->begun && layer_chance(layer, layer->faults.registration_fail);
}

/* pools.c */
void *layer_allocate(struct ferry_allocator *allocator, size_t size, enum ferry_allocation kind);
void layer_release(struct ferry_allocator *allocator, void *memory, size_t size,
                   enum ferry_allocation kind);
struct watched_pool *layer_find_pool(struct ferry_fault_layer *layer, const uint8_t *byte);
struct pool_use layer_use_begin(struct ferry_fault_layer *layer, const uint8_t *bytes,
                                uint32_t length, enum ferry_overlap_mover mover, bool fills);
void layer_use_end(const struct pool_use *use, bool completed);
void layer_forgive(struct ferry_fault_layer *layer);
/* Before the core can tell a peer that it is done with a segment. */
void layer_log_abandoned(struct ferry_fault_layer *layer);
void layer_log_read(struct ferry_fault_layer *layer, const struct remote_read *read);
/* Applies the reads of this process's pools that peers have logged. */
void layer_follow_log(struct ferry_fault_layer *layer);

/* events.c */
/* 0, or if the `delay` fault strikes, the time until which something is held back. */
uint64_t layer_delay(struct ferry_fault_layer *layer);
/* The layer's own bookkeeping cannot go on without memory: this ends the process if it is NULL. */
void *layer_needs(void *memory);
struct watched_qp *layer_find_qp(const struct ferry_fault_layer *layer, uint32_t number);
void layer_hold(struct ferry_fault_layer *layer, struct watched_qp *qp,
                const struct ferry_fabric_event *event);
void layer_end_wrs(struct ferry_fault_layer *layer, struct watched_qp *qp, uint32_t count,
                   bool completed);
void layer_report_datagrams(struct ferry_fault_layer *layer);
uint32_t layer_poll(struct ferry_fabric *fabric, struct ferry_fabric_event *events,
                    uint32_t capacity);
/* Makes the fabric's descriptor readable when the next held event is due. */
void layer_set_timer(struct ferry_fault_layer *layer);

#endif
