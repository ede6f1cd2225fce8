/* The parts of a simulated adapter: adapter.c has the device, its memory and its completion queue,
 * queue_pair.c the states of a queue pair, post.c and work.c its transfers, and datagram.c the
 * datagrams. */
#ifndef FERRY_SIM_DEVICE_ADAPTER_INTERNAL_H
#define FERRY_SIM_DEVICE_ADAPTER_INTERNAL_H

#include "sim/device/adapter.h"

struct sim_domain {
    struct ferry_domain base;
    struct ferry_sim_adapter *adapter; /* NULL once destroyed, here and below. */
    uint32_t users;
};

struct sim_memory {
    struct ferry_memory base;
    struct ferry_sim_adapter *adapter;
    struct sim_domain *domain;
    struct ferry_sim_area *area;
    uint8_t *start;
    uint64_t length;
    uint32_t access;
    uint32_t users; /* Work requests and datagrams, until they are polled. */
};

struct sim_route {
    struct ferry_route base;
    struct ferry_sim_adapter *adapter;
    struct ferry_list link; /* Among the destroyed. */
    uint32_t address;
    uint32_t users;
};

/* A work request, from its post until its own completion or a later one is polled. */
struct sim_work {
    struct sim_work *next;
    struct ferry_sim_copy copy;
    struct sim_memory *memory; /* NULL if it is inline or empty. */
    uint64_t id;
    uint64_t remote_address;
    uint64_t remote_key;
    uint64_t due_ns; /* Of its next step. */
    uint32_t immediate;
    enum ferry_fabric_status status;
    bool signalled;
    bool inline_copy;
    bool over; /* It touches no more memory, and `status` is final. */
    /* It is cut, overtaken, reported late, garbled or being retried. Otherwise the rest is unset.
     */
    bool odd;
    bool tried;
    struct ferry_sim_pieces pieces;
    uint32_t late_report;
    uint32_t overtaken;
    uint32_t garbled;
};

enum sim_qp_state {
    SIM_QP_NEW,
    SIM_QP_READY,
    SIM_QP_BROKEN,
    SIM_QP_GONE,
};

struct sim_qp {
    struct ferry_qp base;
    struct ferry_sim_machine *machine;
    struct ferry_sim_adapter *adapter;
    struct sim_domain *domain;
    struct sim_qp *peer; /* NULL if the address named nothing. */
    struct ferry_sim_port *peer_port;
    enum sim_qp_state state;
    bool connected; /* qp_connect has succeeded. */
    bool announced; /* QP_CONNECTED is queued. */
    bool failing;   /* qp_fail was called. */
    bool drained;   /* QP_DRAINED has been polled. */
    bool cut;
    bool halted; /* A request has failed; none behind it starts. */
    uint32_t slot;
    uint32_t serial; /* As a packet sequence number does, keeps apart two uses of a number. */
    uint32_t depth;
    uint32_t taken; /* Slots of the send queue. */
    struct ferry_qp_path path;
    uint32_t retries_left;
    uint32_t rnr_retries_left;

    /* The send queue, and three places in it; each is NULL when nothing is at that stage. */
    struct sim_work *oldest;
    struct sim_work *newest;
    struct sim_work *to_report;
    struct sim_work *overtaken; /* The oldest read that later work may have passed. */
    struct sim_work *to_run;
    uint32_t reads_pending;
    uint32_t reads_left_in_turn; /* Reads go in turns of path.reads, a round trip apart. */
    uint64_t turn_ns;

    struct ferry_sim_timer work_timer;
    struct ferry_sim_timer state_timer;
    struct ferry_sim_entity entity;
    struct ferry_sim_gate gate;
};

/* An event that waits to be polled, with what polling it frees. */
struct sim_completion {
    struct sim_completion *next;
    struct ferry_fabric_event event;
    struct sim_qp *qp;
    struct sim_work *work;
    struct sim_route *route;
    struct sim_memory *memory;
    /* Before it is queued, it stands for a posted datagram send or receive: */
    uint8_t *buffer;
    struct sim_packet *packet;
    uint64_t due_ns;
};

struct sim_queue {
    struct sim_completion *first;
    struct sim_completion *last;
};

/* Objects by slot. The most recently freed slot is used first. */
struct sim_table {
    struct sim_table_slot {
        void *object;
        uint32_t next_free; /* Plus 1. */
    } * slots;
    uint32_t count;
    uint32_t capacity;
    uint32_t first_free; /* Plus 1. */
    uint32_t live;
};

struct ferry_sim_adapter {
    struct ferry_fabric base;
    struct ferry_sim_machine *machine;
    struct ferry_sim_process *process;
    struct ferry_sim_port *port;
    uint32_t address;
    uint32_t quirks;
    uint32_t read_limit;
    bool started;
    bool armed;
    bool raised;
    bool severed;
    bool lost;
    bool abandoned; /* A queue pair was destroyed undrained, so there may be no further poll. */

    struct ferry_fabric_queues queues;
    struct sim_queue events;
    uint32_t promised;       /* Completions that all posted work could yield. */
    uint32_t receives;       /* In the shared queue. */
    uint32_t receives_taken; /* Its slots, which polling frees. */
    struct ferry_sim_gate receive_gate;

    struct sim_table qps;
    struct sim_table memories;
    uint32_t registrations;
    uint32_t domains;

    struct sim_queue datagram_sends;
    struct sim_queue datagram_receives;
    uint32_t datagram_sends_taken;
    uint32_t datagram_receives_taken;
    struct ferry_list old_routes;
    uint32_t old_route_count;
    struct ferry_list replays; /* Of datagrams that this address will get again. */
    struct ferry_sim_timer datagram_timer;
    struct ferry_sim_entity datagram_entity;
    struct ferry_sim_gate datagram_gate;
};

static inline struct ferry_sim_adapter *sim_adapter(struct ferry_fabric *fabric)
{
    return FERRY_CONTAINER(fabric, struct ferry_sim_adapter, base);
}

static inline void sim_queue_append(struct sim_queue *queue, struct sim_completion *completion)
{
    completion->next = NULL;
    if (queue->first)
        queue->last->next = completion;
    else
        queue->first = completion;
    queue->last = completion;
}

static inline struct sim_completion *sim_queue_pop(struct sim_queue *queue)
{
    struct sim_completion *completion = queue->first;

    if (completion)
        queue->first = completion->next;
    return completion;
}

/* Only its event is set. */
static inline struct sim_completion *sim_completion_new(struct ferry_sim_adapter *adapter,
                                                        enum ferry_fabric_event_kind kind)
{
    struct ferry_sim_machine *machine = adapter->machine;
    struct sim_completion *completion =
        ferry_sim_stock_take(machine, &machine->completions, sizeof(*completion));
    const struct ferry_fabric_event event = {.kind = kind};

    completion->event = event;
    return completion;
}

/* adapter.c */
void ferry_sim_adapter_raise(struct ferry_sim_adapter *adapter);
/* These three return 0, or the misuse. */
int ferry_sim_adapter_check_started(struct ferry_sim_adapter *adapter, const char *call);
int ferry_sim_adapter_overrun(struct ferry_sim_adapter *adapter, uint32_t count);
int ferry_sim_memory_check(struct ferry_sim_adapter *adapter, const struct ferry_memory *handle,
                           const struct sim_domain *domain, const uint8_t *buffer, uint32_t length,
                           uint32_t access);
uint32_t ferry_sim_table_add(struct ferry_sim_machine *machine, struct sim_table *table,
                             void *object);
void ferry_sim_table_remove(struct sim_table *table, uint32_t slot);

/* Books room in the completion queue. Returns 0, or the misuse. */
static inline int sim_adapter_promise(struct ferry_sim_adapter *adapter, uint32_t count)
{
    if (count > adapter->queues.completions - adapter->promised)
        return ferry_sim_adapter_overrun(adapter, count);
    adapter->promised += count;
    return 0;
}

static inline void sim_adapter_report(struct ferry_sim_adapter *adapter,
                                      struct sim_completion *completion)
{
    ferry_sim_note(adapter->machine, adapter->process,
                   (uint8_t)(FERRY_SIM_NOTED_EVENT + completion->event.kind),
                   completion->event.qp_number + (completion->event.status << 24));
    sim_queue_append(&adapter->events, completion);
    if (adapter->armed)
        ferry_sim_adapter_raise(adapter);
}

static inline void *sim_table_find(const struct sim_table *table, uint64_t slot)
{
    return slot < table->count ? table->slots[slot].object : NULL;
}

enum {
    SIM_KEY_SLOT_BITS = 20
};

/* queue_pair.c */
int ferry_sim_qp_create(struct ferry_fabric *fabric, struct ferry_domain *domain,
                        uint32_t send_depth, struct ferry_qp **created);
int ferry_sim_qp_connect(struct ferry_fabric *fabric, struct ferry_qp *handle,
                         const struct ferry_qp_path *path);
void ferry_sim_qp_fail(struct ferry_fabric *fabric, struct ferry_qp *handle);
void ferry_sim_qp_destroy(struct ferry_fabric *fabric, struct ferry_qp *handle);
void ferry_sim_qp_announce(struct sim_qp *qp);
/* Flushes its work and, if `tell`, reports QP_BROKEN. */
void ferry_sim_qp_break(struct sim_qp *qp, bool tell);

/* post.c and work.c */
int ferry_sim_post(struct ferry_fabric *fabric, struct ferry_qp *handle, const struct ferry_wr *wrs,
                   uint32_t count);
void ferry_sim_work_progress(struct ferry_sim_timer *timer);
/* Ends all that is not yet reported. */
void ferry_sim_work_flush(struct sim_qp *qp, bool report);

/* Frees the send queue up to and including `last`, or all of it for NULL. */
static inline void sim_work_retire(struct sim_qp *qp, const struct sim_work *last)
{
    struct sim_work *work;
    uint32_t count = 0;

    while ((work = qp->oldest)) {
        qp->oldest = work->next;
        count++;
        if (work->memory)
            work->memory->users--;
        ferry_sim_stock_give(&qp->machine->work_requests, work);
        if (work == last)
            break;
    }
    qp->taken -= count;
    qp->adapter->promised -= count;
}

/* datagram.c */
void ferry_sim_datagrams_start(struct ferry_sim_adapter *adapter,
                               struct ferry_fabric_address *self);
/* Ends all posted sends and receives. */
void ferry_sim_datagrams_flush(struct ferry_sim_adapter *adapter);
int ferry_sim_route_create(struct ferry_fabric *fabric, const struct ferry_fabric_address *address,
                           struct ferry_route **created);
void ferry_sim_route_destroy(struct ferry_fabric *fabric, struct ferry_route *handle);
int ferry_sim_datagram_send(struct ferry_fabric *fabric, const struct ferry_route *handle,
                            uint64_t id, const uint8_t *bytes, uint32_t length,
                            const struct ferry_memory *memory);
int ferry_sim_datagram_receive(struct ferry_fabric *fabric, uint64_t id, uint8_t *buffer,
                               uint32_t length, const struct ferry_memory *memory);

#endif
