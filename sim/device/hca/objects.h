/* The inside of the adapter. Two interfaces lead here: verbs (hca.h), and the simulator's fabric
 * (sim/device/fabric.h). Each embeds these objects in its own, and checks its own rules.
 *
 *   table.c     objects by slot
 *   queues.c    receive queues
 *   memory.c    registrations, and copying through them
 *   network.c   addresses, and which packets get through
 *   flush.c     the error state, and reset
 *   work.c      transfers on a reliable connection
 *   datagram.c  datagrams
 *   post.c      queue pairs, and putting work on them
 *   device.c    the adapter as a whole, and its faults
 *
 * The files of the verbs interface are listed in verbs.h. */
#ifndef FERRY_SIM_DEVICE_HCA_OBJECTS_H
#define FERRY_SIM_DEVICE_HCA_OBJECTS_H

#include "sim/device/hca/hca.h"

#define HCA_NOWHERE UINT32_MAX

enum {
    HCA_KEY_SLOT_BITS = 20,
    /* On the wire, a queue pair's number is its slot plus the first, with more bits above. */
    HCA_FIRST_NUMBER = 16,
    HCA_NUMBER_SLOT_BITS = 18,
    HCA_FULL_MEMBER = 0x8000,
    HCA_DEFAULT_PKEY = 0xffff,
    HCA_RETRY_FOREVER = 7, /* As `rnr_retries`. */
    HCA_WRITES_KEPT = 64,
};

/* The most recently freed slot is used first. */
struct hca_table {
    struct hca_slot {
        void *object;
        uint32_t next_free; /* Plus 1. */
    } * slots;
    uint32_t count;
    uint32_t capacity;
    uint32_t first_free; /* Plus 1. */
    uint32_t live;
};

struct ferry_hca {
    struct ferry_sim_machine *machine;
    struct ferry_sim_port *port;
    const struct ferry_hca_profile *profile;
    uint32_t address;
    uint32_t site;
    uint32_t header_size; /* Before a datagram's payload, in its receive. */
    uint32_t qps_made;
    bool lost;
    bool severed;
    struct hca_table qps;
    struct ferry_list contexts;
    struct ferry_list replays; /* Of datagrams that this address will get again. */
    uint64_t *resolved_ns;     /* By address: when each neighbour last answered, plus 1. */
    uint64_t lookup_timeout_ns;
};

struct hca_qp;
struct hca_receives;

/* How the adapter tells the interface above of asynchronous events. */
struct hca_listener {
    void (*qp_event)(struct hca_qp *qp, enum ferry_hca_event_kind kind);
    void (*limit_reached)(struct hca_receives *receives);
    void (*lost)(struct ferry_hca_context *context);
};

/* Where the adapter has lately written, which is no change that the program made to a source. */
struct hca_writes {
    uint64_t count;
    uint64_t looped;   /* Of those, the ones that this context sent to itself. */
    uint64_t received; /* Receives that it has polled. */
    struct hca_range {
        uint64_t address;
        uint64_t length;
    } latest[HCA_WRITES_KEPT];
};

/* Grows whenever the program may have heard from a peer. */
static inline uint64_t hca_news(const struct hca_writes *writes)
{
    return writes->count - writes->looped + writes->received;
}

struct ferry_hca_context {
    struct ferry_sim_machine *machine;
    struct ferry_sim_process *process;
    struct ferry_hca *hca;
    struct ferry_hca_user *user; /* NULL if its memory is the adapter's own. */
    const struct hca_listener *listener;
    struct hca_writes *writes; /* NULL if sources are never checked. */
    struct ferry_list link;
    uint32_t read_limit;
    uint32_t registrations;
    struct hca_table memories;
    struct hca_memory **buckets; /* The same, hashed by the page in which each starts. */
    uint32_t bucket_count;
};

struct hca_domain {
    uint32_t users;
};

struct hca_memory {
    struct ferry_hca_context *context; /* NULL once deregistered. */
    struct hca_domain *domain;
    struct ferry_sim_area *area;
    struct hca_memory *next_in_bucket;
    uint64_t remote_key; /* Its low bits are its slot, as are those of `local_key`. */
    uint64_t iova;       /* What peers call its first byte, */
    uint64_t local_iova; /* and what local work does. */
    uint64_t address;
    uint64_t length;
    uint64_t tag;
    uint32_t local_key;
    uint32_t access;
    uint32_t users; /* Plain work, until it is polled. */
};

/* Bytes that keys have led to. */
struct hca_buffer {
    struct ferry_hca_context *context;
    uint64_t length;
    uint32_t count;
    struct hca_extent {
        const struct hca_memory *memory; /* NULL for inline bytes, which the adapter holds. */
        uint64_t address;
        uint32_t length;
    } extents[FERRY_HCA_PIECES_MAX];
};

/* A work request, from its post until its own completion or a later one is polled. By itself it is
 * plain: a read or write of one piece of the adapter's own memory, which stays registered. */
struct hca_work {
    struct hca_work *next;
    struct ferry_sim_copy copy;
    struct hca_memory *memory; /* Of plain work that is neither inline nor empty. */
    uint64_t id;
    uint64_t remote_address;
    uint64_t remote_key;
    uint64_t due_ns; /* Of its next step. */
    uint32_t immediate;
    enum ferry_hca_status status;
    bool signalled;
    bool inline_copy; /* Of plain work. */
    bool over;        /* It touches no more memory, and `status` is final. */
    /* It is not plain, or is cut, overtaken, reported late, garbled or being retried. Otherwise the
     * rest is unset. */
    bool odd;
    bool tried;
    struct ferry_sim_pieces pieces;
    uint32_t late_report;
    uint32_t overtaken;
    uint32_t garbled;
};

/* Any work request. Its keys are looked up whenever its bytes move. */
struct hca_request {
    struct hca_work work;
    struct ferry_hca_send send;
    struct hca_packet *packet; /* A datagram that has yet to leave. */
    uint64_t writes_at_post;
    uint64_t news_at_post;
    struct ferry_hca_piece pieces[]; /* Or its inline bytes. */
};

struct hca_receive {
    struct hca_receive *next;
    struct ferry_hca_receive posted;
    uint32_t copies; /* Empty ones with one id share a record. */
    struct ferry_hca_piece pieces[];
};

struct hca_receives {
    uint32_t posted; /* Plain work uses up receives that have no record. */
    uint32_t taken;  /* Slots, which polling frees. */
    uint32_t limit;
    bool shared;
    struct hca_domain *domain;
    struct hca_receive *first;
    struct hca_receive *last;
};

/* The interface above may queue notices of its own, with kinds from HCA_NOTICE on. */
enum hca_completion_kind {
    HCA_WORK_DONE,
    HCA_RECEIVE_DONE,
    HCA_DATAGRAM_SENT,
    HCA_DATAGRAM_RECEIVED,
    HCA_NOTICE,
};

struct hca_completion {
    struct hca_completion *next;
    struct hca_qp *qp;
    struct hca_work *work; /* Of a send. */
    uint32_t kind;
    bool solicited;
    /* For plain work, only id, status, number and immediate are set. */
    struct ferry_hca_completion entry;
};

struct hca_cq {
    struct hca_completion *first;
    struct hca_completion *last;
    /* Called for each new completion, if it is set. It must not break or post to a queue pair. */
    void (*added)(struct hca_cq *cq, struct hca_completion *completion);
};

/* Where packets go, and how. */
struct hca_route {
    uint32_t address;
    uint8_t global;
    uint8_t gid_type;
    uint8_t ipv4;
    uint8_t service_level;
};

struct hca_qp {
    struct ferry_sim_machine *machine;
    struct ferry_hca_context *context;
    struct hca_domain *domain;
    struct hca_cq *send_cq;
    struct hca_cq *receive_cq;
    struct hca_receives *receives;
    struct hca_receive *receiving; /* Taken for a message that has begun to arrive. */
    struct hca_qp *peer;           /* Known to answer; its `source` is this one. */
    struct hca_qp *source;
    struct ferry_sim_port *port;
    struct ferry_sim_port *peer_port;

    uint32_t number;      /* In completions and reports. */
    uint32_t wire_number; /* By which packets find it. */
    struct hca_route route;
    uint32_t remote_number;
    uint32_t send_psn;
    uint32_t receive_psn; /* For UD, its queue key. */
    uint32_t rnr_delay_ns;
    uint64_t timeout_ns;
    uint16_t mtu;
    uint16_t pkey;
    uint8_t state; /* An enum ferry_hca_qp_state. */
    uint8_t access;
    uint8_t reads;
    uint8_t responder_reads;
    uint8_t retries;
    uint8_t rnr_retries;
    uint8_t retries_left;
    uint8_t rnr_retries_left;
    bool datagrams;
    bool plain; /* Its work is, and no other's. */
    bool cut;
    bool halted; /* A request has failed; none behind it starts. */

    /* The send queue, and three places in it; each is NULL when nothing is at that stage. */
    struct hca_work *oldest;
    struct hca_work *newest;
    struct hca_work *to_report;
    struct hca_work *overtaken; /* The oldest read that later work may have passed. */
    struct hca_work *to_run;
    uint32_t depth;
    uint32_t taken; /* Its slots. */
    uint32_t reads_pending;
    uint32_t reads_left_in_turn; /* Reads go in turns of `reads`, a round trip apart. */
    uint64_t turn_ns;

    struct ferry_sim_timer timer;
    struct ferry_sim_entity entity;
    struct ferry_sim_gate gate;
};

static inline void *hca_table_find(const struct hca_table *table, uint64_t slot)
{
    return slot < table->count ? table->slots[slot].object : NULL;
}

static inline bool hca_has(const struct ferry_hca *hca, enum ferry_hca_habit habit)
{
    return hca->profile->habits & habit;
}

static inline uint32_t hca_slot_of(uint32_t wire_number)
{
    return (wire_number & ((1 << HCA_NUMBER_SLOT_BITS) - 1)) - HCA_FIRST_NUMBER;
}

static inline struct hca_memory *hca_memory_at(const struct ferry_hca_context *context,
                                               uint64_t key)
{
    return hca_table_find(&context->memories, key & ((1 << HCA_KEY_SLOT_BITS) - 1));
}

static inline uint8_t *hca_pointer(uint64_t address)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): verbs carries addresses as numbers. */
    return (uint8_t *)(uintptr_t)address;
}

static inline struct hca_request *hca_request_of(struct hca_work *work)
{
    return FERRY_CONTAINER(work, struct hca_request, work);
}

/* Or an atomic. */
static inline bool hca_work_is_read(const struct hca_work *work)
{
    return work->copy.kind == FERRY_SIM_COPY_READ;
}

/* Only its kind, queue pair, number and status are set. */
static inline struct hca_completion *hca_completion_new(struct hca_qp *qp, uint32_t kind,
                                                        enum ferry_hca_status status)
{
    struct hca_completion *completion =
        ferry_sim_stock_take(qp->machine, &qp->machine->completions, sizeof(*completion));

    completion->qp = qp;
    completion->kind = kind;
    completion->entry.status = status;
    completion->entry.qp_number = qp->number;
    return completion;
}

static inline void hca_cq_add(struct hca_cq *cq, struct hca_completion *completion)
{
    const struct hca_qp *qp = completion->qp;

    ferry_sim_note(qp->machine, qp->context->process,
                   (uint8_t)(FERRY_SIM_NOTED_EVENT + completion->kind),
                   completion->entry.qp_number + (completion->entry.status << 24));
    completion->next = NULL;
    if (cq->first)
        cq->last->next = completion;
    else
        cq->first = completion;
    cq->last = completion;
    if (cq->added)
        cq->added(cq, completion);
}

static inline void hca_work_report(struct hca_qp *qp, struct hca_work *work, uint32_t kind)
{
    struct hca_completion *completion = hca_completion_new(qp, kind, work->status);

    completion->entry.id = work->id;
    completion->work = work;
    hca_cq_add(qp->send_cq, completion);
}

/* It touches no more memory. */
static inline void hca_work_finish(struct hca_qp *qp, struct hca_work *work,
                                   enum ferry_hca_status status)
{
    const struct ferry_sim_copy *copy = &work->copy;
    const bool read = hca_work_is_read(work);

    work->over = true;
    work->status = status;
    qp->reads_pending -= read;
    if (copy->local.area)
        qp->machine->watcher.end(copy->local.area, copy->local.bytes, copy->length, read,
                                 status == FERRY_HCA_SUCCESS);
    else if (work->inline_copy)
        ferry_sim_stock_give(&qp->machine->inline_copies, copy->local.bytes);
}

/* Frees the send queue of a plain queue pair up to and including `last`, or all of it for NULL.
 * Returns how many slots. */
static inline uint32_t hca_retire_plain(struct hca_qp *qp, const struct hca_work *last)
{
    struct hca_work *work;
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
    return count;
}

/* `other` may be NULL. */
static inline void hca_qp_tell(const struct hca_qp *qp, enum ferry_sim_incident incident,
                               const struct hca_qp *other)
{
    const struct ferry_sim_incident_report report = {
        incident, qp->context->process, other ? other->context->process : NULL, qp->number, NULL};

    ferry_sim_incident(&report);
}

/* The process, ready for a report about the call with this tag. */
static inline struct ferry_sim_process *hca_blame(const struct ferry_hca_context *context,
                                                  uint64_t tag)
{
    context->process->tag = tag;
    return context->process;
}

/* table.c */
uint32_t ferry_hca_table_add(struct ferry_sim_machine *machine, struct hca_table *table,
                             void *object);
void ferry_hca_table_remove(struct hca_table *table, uint32_t slot);
void ferry_hca_table_free(struct ferry_sim_machine *machine, struct hca_table *table);

/* queues.c */
/* There must be room. */
void ferry_hca_receive_add(struct ferry_sim_machine *machine, struct hca_receives *receives,
                           const struct ferry_hca_receive *posted,
                           const struct ferry_hca_piece *pieces);
/* Moves the oldest, of which there must be one, to `qp->receiving`. */
void ferry_hca_receive_take(struct hca_qp *qp);
/* Frees `qp->receiving`, and returns its completion, which the caller fills in and adds. */
struct hca_completion *ferry_hca_receive_end(struct hca_qp *qp, enum ferry_hca_status status);
void ferry_hca_receive_free(struct ferry_sim_machine *machine, struct hca_receive *receive);
/* Frees those that are posted, and their slots. */
void ferry_hca_receives_clear(struct ferry_sim_machine *machine, struct hca_receives *receives);

/* memory.c */
/* The caller has set all but the context, area and keys. Returns the slot. */
uint32_t ferry_hca_memory_add(struct ferry_hca_context *context, struct hca_memory *memory);
void ferry_hca_memory_remove(struct hca_memory *memory);
/* False after reporting the misuse, if a piece is not within a registration of that domain with
 * that access. */
bool ferry_hca_buffer_find(struct ferry_hca_context *context, const struct hca_domain *domain,
                           const struct ferry_hca_piece *pieces, uint32_t count, uint32_t access,
                           uint64_t tag, struct hca_buffer *buffer);
/* The same for the local end of a request, and for the receive that `qp` has taken. */
bool ferry_hca_request_buffer(struct hca_qp *qp, struct hca_request *request,
                              struct hca_buffer *buffer);
bool ferry_hca_receive_buffer(struct hca_qp *qp, struct hca_buffer *buffer);
/* Returns the bytes, which last until the next gather. These two fail, after reporting the misuse,
 * if the memory is not mapped. */
const uint8_t *ferry_hca_gather(const struct hca_buffer *buffer, uint32_t offset, uint32_t length);
bool ferry_hca_scatter(const struct hca_buffer *buffer, uint32_t offset, const uint8_t *bytes,
                       uint32_t length);
/* Reports a source that has changed since the post. `bytes` is all of it, or NULL to fetch that. */
void ferry_hca_source_check(const struct hca_request *request, const struct hca_buffer *source,
                            const uint8_t *bytes);

/* network.c */
struct ferry_hca *ferry_hca_at(const struct ferry_sim_machine *machine, uint32_t address);
struct hca_qp *ferry_hca_qp_at(const struct ferry_sim_machine *machine, uint32_t address,
                               uint32_t wire_number);
/* Fills in the entry at `entry->index`, which is within the table. */
void ferry_hca_gid(const struct ferry_hca *hca, struct ferry_hca_entry *entry);
uint16_t ferry_hca_pkey(const struct ferry_hca *hca, uint32_t index);
/* Returns 0, or the error; if it is -EINVAL, `why` says what is wrong with the path. */
int ferry_hca_route_find(struct ferry_hca *hca, const struct ferry_hca_path *path,
                         struct hca_route *route, uint64_t *blocked_ns, const char **why);
/* Whether `target` takes a packet that comes by this route, in this partition. */
bool ferry_hca_route_reaches(const struct hca_route *route, uint16_t pkey,
                             const struct hca_qp *target);
/* The queue pair that this one is connected to, if that is connected to this one. */
struct hca_qp *ferry_hca_counterpart(const struct hca_qp *qp);
/* What a receive holds before a datagram that came by a global route. */
void ferry_hca_header_write(const struct hca_route *route, uint32_t source, uint32_t length,
                            uint8_t header[FERRY_HCA_GRH_SIZE]);

/* flush.c */
/* Neither end is known to answer any more. */
void ferry_hca_qp_unlink(struct hca_qp *qp);
/* Ends all work that is not yet reported. */
void ferry_hca_work_flush(struct hca_qp *qp, bool report);
/* For one that is in the error state: completes all that is posted, unless that is due anyway. */
void ferry_hca_qp_flush(struct hca_qp *qp);
/* Puts it in the error state, unless it is there. `event` is told first, unless it is NULL. */
void ferry_hca_qp_break(struct hca_qp *qp, const enum ferry_hca_event_kind *event);
/* As hca_retire_plain, for any queue pair. */
uint32_t ferry_hca_retire(struct hca_qp *qp, const struct hca_work *last);
/* Frees all its work and receives. No completion that refers to them may be looked at afterwards.
 */
void ferry_hca_qp_reset(struct hca_qp *qp);

/* work.c */
void ferry_hca_work_progress(struct ferry_sim_timer *timer);

/* datagram.c */
void ferry_hca_datagrams_progress(struct ferry_sim_timer *timer);
/* The request has been queued, and `qp->gate` holds its decision. */
void ferry_hca_datagram_start(struct hca_qp *qp, struct hca_request *request,
                              const struct hca_route *route);

/* post.c */
/* The caller has set its domain, queues, depth, `datagrams` and `plain`. */
void ferry_hca_qp_add(struct ferry_hca_context *context, struct hca_qp *qp);
void ferry_hca_qp_remove(struct hca_qp *qp);
/* For a queue pair in the reset state, before it leaves it. */
void ferry_hca_qp_prepare(struct hca_qp *qp);
/* Queues a request that has been checked, and for which there is room. `route` is for UD. False if
 * the odds refuse it. */
bool ferry_hca_request_post(struct hca_qp *qp, const struct ferry_hca_send *send,
                            const struct ferry_hca_piece *pieces, const uint8_t *inline_bytes,
                            const struct hca_route *route);

/* device.c */
void ferry_hca_context_add(struct ferry_hca *hca, struct ferry_hca_context *context,
                           struct ferry_sim_process *process, const struct hca_listener *listener,
                           uint32_t read_limit);

static inline size_t hca_request_size(const struct ferry_hca_send *send)
{
    return sizeof(struct hca_request) + (send->flags & FERRY_HCA_INLINE
                                             ? send->inline_length
                                             : send->piece_count * sizeof(struct ferry_hca_piece));
}

#endif
