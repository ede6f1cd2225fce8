/* What the parts of a workload share. Private to this directory.
 *
 * A rank has an exchange to each peer: a connection, or the tagged messages between the two. An
 * exchange has a stream for each direction. Both ends draw a stream's operations from the plan, and
 * so agree on what goes where. An operation passes through these hands:
 *
 *     target  draws it, prepares a slot, sends READY           (target.c)
 *     source  fills a slot of its own, posts, sees it complete (source.c)
 *     source  checks and wipes its slot, sends LANDED
 *     target  checks and wipes its slot, which retires it      (slots.c)
 *
 * All registered memory holds guard bytes, except where an operation is under way.
 *
 * An all-to-all has an exchange and two steps for every ordered pair of ranks, which on a real
 * cluster is millions. So what few exchanges use lies elsewhere: in `struct extras`, or in the
 * directory. */
#ifndef FERRY_HARNESS_WORKLOAD_STATE_H
#define FERRY_HARNESS_WORKLOAD_STATE_H

#include "harness/calls/calls.h"
#include "harness/payload.h"
#include "harness/workload.h"
#include "util/bytes.h"
#include "util/list.h"

enum {
    WORKLOAD_SERVICE = 1,
    CHAIN_MAX = 4,  /* Operations that overlap in one slot. */
    GAP_MAX = 16,   /* Between the buffers of a scatter list. */
    SLACK_MAX = 32, /* By which a receive may be larger than its send. */
    COUNTER_OFFSET =
        FERRY_GUARD_SIZE, /* In the exposed region: the word that atomics contend for. */
    ADDEND_MAX = 256,
};

#define COUNTER_START UINT64_C(0xfffffff0) /* It soon carries into the upper half. */

/* Two ranks have the first exchange, or with crossed connects the first two, and the last. */
enum way {
    WAY_FIRST,
    WAY_CROSSED,
    WAY_MESSAGES,
    WAY_COUNT
};

enum step_flags {
    STEP_SIGNALLED = 1,
    STEP_POSTED = 2,     /* A message's receive. */
    STEP_DONE = 4,       /* A message was sent; at a target, the notification came. */
    STEP_FAILED = 8,     /* A message, or its receive. */
    STEP_UNTOUCHED = 16, /* Its buffer is wiped, or was never to be written. */
    STEP_WHOLE = 32,     /* Its bytes had all arrived when the buffer was wiped. */
};

/* An operation at one end. Those that overlap form a chain, and share the first one's slot. */
struct step {
    struct ferry_operation operation;
    uint64_t before; /* An atomic in a chain: the word before and after it. */
    uint64_t after;
    uint32_t start; /* In the target's slot. */
    uint32_t sequence;
    uint16_t own_slot;
    uint16_t target_slot;
    uint8_t depth; /* Steps before it in its chain. */
    uint8_t flags;
};

/* A region that is registered for one operation, and deregistered under it. */
struct borrowed {
    enum {
        BORROWED_NONE,
        BORROWED_WANTED,
        BORROWED_REGISTERING,
        BORROWED_REFUSED, /* Being deregistered, to try again. */
        BORROWED_HELD,
        BORROWED_USED, /* The operation is posted. */
        BORROWED_RETURNING,
        BORROWED_RETURNED,
    } state;
    uint32_t index;
    struct ferry_region *region;
    uint64_t due_ns;
};

/* What a stream needs only for atomics, late receives and deliberate errors. If the plan has none,
 * nothing here ever changes, and all streams share one. */
struct extras {
    struct borrowed borrowed;
    /* At a source, of a deliberate disconnect. At a target, of a late receive; 0 if none waits. */
    uint64_t due_ns;
    uint64_t counter_floor;   /* The least that the peer's counter can now be. */
    uint64_t counter_balance; /* See workload_counter_check. */
    struct ferry_key borrowed_key;
    uint32_t alarm; /* At a source: where its exchange is in `alarms`, plus 1; or 0. */
};

/* The counters number the stream's operations, and only grow until the exchange starts afresh. */
struct stream {
    struct step *steps; /* A ring. With `has_next`, step `drawn` has its operation already. */
    uint8_t *area;
    struct extras *extras;
    uint64_t plan_index; /* Of a cursor, after that operation. */
    uint32_t room;       /* In a slot, after the guard bytes that begin it. */

    uint32_t drawn;
    uint32_t ready;  /* The target has prepared these, and said so. */
    uint32_t landed; /* These succeeded, and have taken effect. */
    uint32_t first;  /* Since the exchange last started. */

    uint16_t step_mask;
    uint16_t slots;
    uint16_t next_slot;
    uint8_t lead; /* Bytes at the start of its area that are the stream's before it. */
    bool has_next;
    bool messages;
};

struct source {
    struct stream stream;
    uint32_t posted;
    uint32_t completed;
    uint32_t reported;  /* In a LANDED control message. */
    uint32_t sends;     /* Messages that the client still has. */
    uint32_t settling;  /* These will have landed once what is posted completes. */
    uint32_t sequence;  /* Posts on this connection. */
    uint32_t flush_at;  /* How many were posted before the uncounted flush, */
    bool flush_pending; /* if there is one. */
    bool failed;
    bool disconnecting; /* On purpose, when it is due. */
    bool counter_unsure;
    uint64_t target_offset; /* Of the stream's area in the peer's exposed region. */
};

struct target {
    struct stream stream;
    uint32_t retired;
    uint32_t verified;
    uint32_t notified;  /* No notification is owed for these. */
    uint32_t receiving; /* Nor a receive to be posted, */
    uint32_t received;  /* nor to complete. */
    uint32_t posted;    /* As the source's last control message has it. */
    uint16_t receives;  /* Posted, and not complete. */
    uint16_t reserved;  /* Message receives, posted or not. */
    bool draining;      /* Message receives were cancelled. */
    bool has_sends;
    bool failed;
    bool counted; /* An atomic on the counter was prepared. */
};

/* What a rank's HELLO says to all its peers alike. */
struct greeting {
    struct ferry_address address;
    struct ferry_key key; /* Of its exposed region. */
    /* For deliberate errors: */
    uint64_t region_size;
    struct ferry_key closed_key; /* Of a region with no remote rights. */

    struct greeting *older; /* From before the rank last attached. An exchange may still hold it. */
};

enum exchange_state {
    EXCHANGE_IDLE,
    EXCHANGE_OPEN,   /* HELLO is sent. */
    EXCHANGE_ENDING, /* The connection is gone; borrowed regions may remain. */
    EXCHANGE_ENDED,  /* DOWN is sent. */
    EXCHANGE_CLOSED,
};

struct exchange {
    struct ferry_list due;   /* In the workload's list of that name, */
    struct ferry_list watch; /* likewise; or with `awaits_room`, in `refused`. */
    struct ferry_connection *connection;
    const struct greeting *greeting; /* The peer's, once `peer_greeted`. */
    uint64_t bits;                   /* Random, and the same at both ends. */
    uint32_t number;
    uint32_t must_fail; /* Deliberate errors on this connection, any of which may end it. */
    uint32_t generation;
    uint16_t peer;
    uint8_t way;
    uint8_t state; /* An enum exchange_state. */
    uint8_t probe; /* The refusal that its connect expects, as an enum ferry_status. */
    uint8_t fruitless;
    bool may_post;
    bool peer_greeted;
    bool gone;  /* No more control messages will come. */
    bool muted; /* Nothing about it is judged. */
    bool active : 1;
    bool connected : 1;
    bool disconnected : 1; /* By this rank. */
    bool finished : 1;     /* FINISHED is sent. */
    bool peer_finished : 1;
    bool peer_down : 1;
    bool suspected : 1; /* Its failure has been reported. */
    bool stopped : 1;   /* The peer is gone, and the connection will not end by itself. */
    bool awaits_room : 1;
    struct source out;
    struct target in;
};

/* What a stream needs. */
struct need {
    uint32_t slots;
    uint32_t room;
    bool reuses; /* It has more operations than slots. */
};

struct peer_needs {
    struct need streams[2][2]; /* By whether they are messages, and by enum end. */
    uint32_t first_lines[2];   /* Of a list, by enum end: how far from its end, or 0 for none. */
    bool is_peer;
};

struct ferry_directory {
    const struct ferry_plan *plan;
    struct ferry_allocator *allocator;
    size_t size;
    struct greeting **greetings; /* The latest, by rank. */
    /* Unless most pairs talk: from starts[rank] on, where its operations are in the plan, last
     * first. */
    uint32_t *operations;
    uint32_t *starts;
    /* Of a list: for each line of an opened rank, the next with the same two ranks, or the end. */
    uint32_t *successors;
    /* For the rank that is being opened. */
    uint32_t *layout; /* Its exchanges, in the order of their streams in a region. */
    uint16_t *peers;
    struct peer_needs *needs; /* By rank. Otherwise zero. */
};

/* Memory that a rank registers, with guard bytes on both sides. */
struct holding {
    uint8_t *start;
    size_t size;
    uint32_t access;
    bool retrying;
    struct ferry_region *region;
};

struct alarm {
    uint64_t due_ns;
    struct exchange *exchange;
};

struct ferry_workload {
    const struct ferry_plan *plan;
    struct ferry_directory *directory;
    struct ferry_workload_host *host;
    struct ferry_allocator *allocator;
    struct ferry_client *client;
    /* Unless NULL it does all the work, and of the rest only `status` is in use. */
    struct ferry_calls *calls;
    struct ferry_calls_status status;
    enum {
        STAGE_ATTACHING,
        STAGE_REGISTERING,
        STAGE_WORKING,
        STAGE_DEREGISTERING,
        STAGE_LOSING,
    } stage;
    uint32_t rank;
    uint32_t window;
    struct ferry_capabilities capabilities;
    bool distant;
    bool distrusts; /* Some peer. */
    bool stepping;
    bool halted;
    bool takes_turns; /* Pingpong, until something fails. */
    uint64_t now_ns;
    uint64_t wake_ns;

    struct ferry_list due;     /* Exchanges that have something to do. */
    struct ferry_list watch;   /* Exchanges that wait for a time or a region. */
    struct ferry_list refused; /* Exchanges that wait for room in a queue. */
    uint32_t refused_count;
    uint32_t alarm_count;
    struct alarm *alarms;  /* A heap. NULL with few exchanges, or if none can wait for a time. */
    uint64_t retry_all_ns; /* When to try every one of them, unless a step comes first. */
    struct exchange *exchanges; /* In order of peer and way. */
    uint32_t exchange_count;
    uint32_t open_exchanges;
    uint32_t stopped_exchanges; /* Among the open ones. */
    uint32_t
        *first_exchanges; /* A hash table of each peer's first exchange: its number plus 1, or 0. */
    uint32_t hash_shift;
    struct extras shared_extras;

    uint32_t message_sends; /* Pending, */
    uint32_t stranded;      /* and of those, how many are on stopped exchanges. */
    uint32_t message_receives;
    uint32_t message_reserved;
    uint32_t message_origins;
    bool meets_garbage;

    struct holding exposed; /* Targets. */
    struct holding own;     /* Sources, and where reads land. */
    uint32_t refusals;
    bool end_undefined; /* A write ran off the exposed region's end on purpose. */
    bool counter_unsure;
    uint64_t counter_balance;

    size_t exchanges_size; /* Of the allocations. */
    size_t memory_size;
    uint8_t *memory;
};

static inline struct step *stream_step(const struct stream *stream, uint32_t index)
{
    return &stream->steps[index & stream->step_mask];
}

/* Only with `has_next`. */
static inline const struct ferry_operation *stream_next(const struct stream *stream)
{
    return &stream_step(stream, stream->drawn)->operation;
}

static inline size_t stream_slot_offset(const struct stream *stream, uint32_t slot)
{
    return (size_t)slot * (FERRY_GUARD_SIZE + stream->room) + FERRY_GUARD_SIZE;
}

static inline size_t stream_size(const struct stream *stream)
{
    return stream->slots ? stream_slot_offset(stream, stream->slots) : 0;
}

static inline bool is_atomic(const struct step *step)
{
    return step->operation.op == FERRY_OP_FETCH_ADD || step->operation.op == FERRY_OP_COMPARE_SWAP;
}

static inline bool is_contended(const struct step *step)
{
    return is_atomic(step) && step->depth == 0;
}

/* One of an operation's minor choices, from 0 to `bound` - 1. */
enum choice {
    CHOICE_CUTS, /* Two: one for each end. */
    CHOICE_START = 2,
    CHOICE_REACH,
    CHOICE_SLACK,
    CHOICE_OPERAND,
    CHOICE_VARIANT,
    CHOICE_DELAY,
    CHOICE_SCALE,
};

static inline uint32_t choose(uint64_t bits, enum choice choice, uint32_t bound)
{
    struct ferry_random random = {bits ^ (uint64_t)choice << 56};

    return ferry_random_below(&random, bound);
}

static inline uint32_t immediate_of(const struct step *step)
{
    return (uint32_t)(step->operation.bits >> 32);
}

static inline bool target_lends(const struct step *step)
{
    return step->operation.fault == FERRY_OPERATION_DEREGISTER &&
           choose(step->operation.bits, CHOICE_VARIANT, 2);
}

/* The id of posted work: an exchange, what it is, and a number in its stream. */
enum work_kind {
    WORK_OPERATION,
    WORK_FLUSH,
    WORK_RECEIVE,
};

static inline uint64_t work_id(const struct exchange *exchange, enum work_kind kind, uint32_t index)
{
    return (uint64_t)(exchange->number + 1) << 40 | (uint64_t)kind << 32 | index;
}

static inline void workload_observe(struct ferry_workload *workload,
                                    enum ferry_workload_event event, const struct step *step,
                                    enum ferry_status status)
{
    if (workload->host->observe)
        workload->host->observe(workload->host, event, &step->operation, step->sequence, status);
}

/* Has the exchange advanced in the next step, or in this one. */
static inline void workload_schedule(struct ferry_workload *workload, struct exchange *exchange)
{
    ferry_list_append(&workload->due, &exchange->due);
    if (!workload->stepping)
        workload->host->wake(workload->host, workload->rank);
}

static inline void workload_stop_awaiting_room(struct ferry_workload *workload,
                                               struct exchange *exchange)
{
    ferry_list_remove(&exchange->watch);
    exchange->awaits_room = false;
    workload->refused_count--;
}

/* alarms.c */
/* Has the exchange advanced at `due_ns`, or at an earlier time that it has asked for. */
void workload_alarm_set(struct ferry_workload *workload, struct exchange *exchange,
                        uint64_t due_ns);
/* Makes the exchanges due whose time has come. */
void workload_alarms_ring(struct ferry_workload *workload);

/* Has it advanced by `due_ns`; with FERRY_NEVER, in every step. */
static inline void workload_watch(struct ferry_workload *workload, struct exchange *exchange,
                                  uint64_t due_ns)
{
    if (workload->alarms && due_ns != FERRY_NEVER) {
        workload_alarm_set(workload, exchange, due_ns);
        return;
    }
    if (exchange->awaits_room)
        workload_stop_awaiting_room(workload, exchange);
    ferry_list_append(&workload->watch, &exchange->watch);
    workload->wake_ns = ferry_min64(workload->wake_ns, due_ns);
}

/* Has it advanced in a later step, in turn with the others that found a queue full. */
static inline void workload_await_room(struct ferry_workload *workload, struct exchange *exchange)
{
    if (ferry_list_linked(&exchange->watch))
        return;
    ferry_list_append(&workload->refused, &exchange->watch);
    exchange->awaits_room = true;
    workload->refused_count++;
}

/* The entry of `first_exchanges` that has the peer, or else the empty one where it belongs. */
static inline uint32_t *workload_peer_entry(const struct ferry_workload *workload, uint32_t peer)
{
    for (uint32_t hash = peer * UINT32_C(0x9e3779b9);; hash += 1U << workload->hash_shift) {
        uint32_t *entry = &workload->first_exchanges[hash >> workload->hash_shift];

        if (!*entry || workload->exchanges[*entry - 1].peer == peer)
            return entry;
    }
}

/* These two walk the exchanges to one peer, until NULL. */
static inline struct exchange *workload_first_exchange(const struct ferry_workload *workload,
                                                       uint32_t peer)
{
    const uint32_t entry = *workload_peer_entry(workload, peer);

    return entry ? &workload->exchanges[entry - 1] : NULL;
}

static inline struct exchange *workload_next_exchange(const struct ferry_workload *workload,
                                                      struct exchange *exchange)
{
    return exchange->number + 1 < workload->exchange_count && exchange[1].peer == exchange->peer
               ? exchange + 1
               : NULL;
}

static inline struct exchange *workload_exchange(const struct ferry_workload *workload,
                                                 uint32_t peer, enum way way)
{
    struct exchange *exchange = workload_first_exchange(workload, peer);

    while (exchange && exchange->way != way)
        exchange = workload_next_exchange(workload, exchange);
    return exchange;
}

/* directory.c */
/* Fills `peers` in order with ranks that include all the rank's peers, and returns how many. */
uint32_t workload_list_peers(struct ferry_directory *directory, uint32_t rank);
/* A copy that lasts as long as the directory, or NULL if there is no memory for it. */
const struct greeting *workload_keep_greeting(struct ferry_directory *directory, uint32_t rank,
                                              const struct greeting *heard);

/* report.c. `exchange` and `step` may be NULL; the message begins by naming them. */
enum verdict {
    VERDICT_CORRUPTION,
    VERDICT_COMPLETION,
    VERDICT_FAILURE,       /* A fault may explain it; */
    VERDICT_LATE_SHORTAGE, /* but not by a fault of set-up; */
    VERDICT_SETUP_FAILURE, /* reported once for a connection, and never for one that must fail. */
    VERDICT_SETUP_TIMEOUT,
};

void workload_report(struct ferry_workload *workload, enum verdict verdict, const char *checker,
                     struct exchange *exchange, const struct step *step, const char *format, ...)
    FERRY_PRINTF(6, 7) __attribute__((cold));
const char *workload_status_name(enum ferry_status status);

/* slots.c. Those that judge report what they find, and then return false. */
enum end {
    END_SOURCE,
    END_TARGET,
};

/* Finds the next operation, from the cursor on. */
void workload_stream_look_ahead(const struct ferry_directory *directory, struct stream *stream,
                                struct ferry_plan_cursor *cursor);
/* Makes a step of the next operation. */
struct step *workload_stream_draw(const struct ferry_directory *directory, struct stream *stream);
/* Whether the next operation will join the chain of the last step drawn. */
bool workload_stream_chain_grows(const struct stream *stream);
/* Starts afresh from `index`, which is drawn, or the next to be. */
void workload_stream_rewind(const struct ferry_directory *directory, struct stream *stream,
                            uint32_t index);
/* A step's buffers at one end, without their region. Returns how many. */
uint32_t workload_slot_buffers(const struct stream *stream, const struct step *step, enum end end,
                               struct ferry_buffer buffers[FERRY_BUFFERS_MAX]);
/* Writes the payload into its buffers at the source. */
void workload_slot_fill(const struct stream *stream, const struct step *step);
/* The one range that holds them. */
struct ferry_buffer workload_slot_span(const struct stream *stream, const struct step *step,
                                       enum end end);
/* Whether the buffers hold what they should once the step has taken effect. */
bool workload_slot_holds(const struct stream *stream, uint32_t index, enum end end);
/* Judges that; `occasion` says why it should be so, as "it completed". */
bool workload_slot_verify(struct ferry_workload *workload, struct exchange *exchange,
                          uint32_t index, enum end end, const char *occasion);
/* Also judges the guard bytes, and wipes. At a target, `index` ends a chain, and all of it goes. */
bool workload_slot_take(struct ferry_workload *workload, struct exchange *exchange, uint32_t index,
                        enum end end);
void workload_slot_wipe(const struct stream *stream, const struct step *step, enum end end);
uint64_t workload_atomic_operand(const struct step *step);
void workload_sweep_stream(struct ferry_workload *workload, struct exchange *exchange,
                           enum end end);
bool workload_sweep(struct ferry_workload *workload, struct exchange *exchange,
                    const uint8_t *bytes, size_t length, const char *place);

/* schedule.c */
/* Schedules every exchange to the peer, since one may wait for its turn on another. */
void workload_schedule_peer(struct ferry_workload *workload, uint32_t peer);
/* And those to stopped peers, if no other is left. */
void workload_schedule_stopped(struct ferry_workload *workload);
/* Some of the exchange's operations will never land, so no others may wait for them. */
void workload_stop_taking_turns(struct ferry_workload *workload, const struct exchange *exchange);
/* When something that the step puts off is to happen. */
uint64_t workload_delay(const struct ferry_workload *workload, const struct step *step);

/* memory.c */
/* Lays out the streams of the open exchanges. Returns 0 or -ENOMEM. */
int workload_memory_open(struct ferry_workload *workload);
/* Judges all memory, once nothing is registered. */
void workload_memory_check(struct ferry_workload *workload);

/* source.c */
void workload_source_advance(struct ferry_workload *workload, struct exchange *exchange);
void workload_source_complete(struct ferry_workload *workload, struct exchange *exchange,
                              const struct ferry_event *event);
/* Counts what is still pending. Unless `severed`, judges why it is. */
void workload_source_end(struct ferry_workload *workload, struct exchange *exchange, bool severed);
/* Draws and fills the next to post, if need be. NULL if it may not go yet. */
struct step *workload_source_next(struct ferry_workload *workload, struct exchange *exchange);
void workload_source_posted(struct ferry_workload *workload, struct exchange *exchange,
                            struct step *step);
void workload_source_settle(struct ferry_workload *workload, struct exchange *exchange,
                            uint32_t index, enum ferry_status status);
void workload_counter_check(struct ferry_workload *workload);

/* target.c */
/* Retires, verifies and prepares all that it can. It never calls the client. */
void workload_target_progress(struct ferry_workload *workload, struct exchange *exchange);
void workload_target_advance(struct ferry_workload *workload, struct exchange *exchange);
void workload_target_notify(struct ferry_workload *workload, struct exchange *exchange,
                            const struct ferry_event *event);
/* Wipes what failed operations left, once nothing can touch it. */
void workload_target_clear(struct ferry_workload *workload, struct exchange *exchange);
/* False while a late receive has to wait. */
bool workload_receive_is_due(struct ferry_workload *workload, struct exchange *exchange,
                             const struct step *step);
/* Judges the status and length of a receive that was made too short. */
void workload_receive_was_short(struct ferry_workload *workload, struct exchange *exchange,
                                struct step *step, const struct ferry_event *event);

/* borrowed_region.c */
void workload_borrowed_advance(struct ferry_workload *workload, struct exchange *exchange,
                               enum end end);

/* messages.c */
void workload_messages_advance(struct ferry_workload *workload, struct exchange *exchange);
void workload_messages_complete(struct ferry_workload *workload, struct exchange *exchange,
                                const struct ferry_event *event);
void workload_messages_sever(struct ferry_workload *workload, struct exchange *exchange);

/* exchange_end.c */
void workload_exchange_disconnect(struct ferry_workload *workload, struct exchange *exchange);
void workload_exchange_close(struct ferry_workload *workload, struct exchange *exchange);

/* exchange.c */
void workload_exchange_advance(struct ferry_workload *workload, struct exchange *exchange);
void workload_exchange_request(struct ferry_workload *workload, const struct ferry_event *event);
void workload_exchange_connected(struct ferry_workload *workload, struct exchange *exchange);
void workload_exchange_disconnected(struct ferry_workload *workload, struct exchange *exchange,
                                    enum ferry_status status);
/* The client is closed. */
void workload_exchange_sever(struct ferry_workload *workload, struct exchange *exchange);
/* Once both ends have said DOWN, starts afresh or closes. It never calls the client. */
void workload_exchange_restart_if_down(struct ferry_workload *workload, struct exchange *exchange);
/* Whether all that the rank has left is with peers that are stopped for good. */
static inline bool workload_only_stopped_left(const struct ferry_workload *workload)
{
    return workload->open_exchanges == workload->stopped_exchanges;
}

/* control.c */
enum control_kind {
    CONTROL_READY,         /* Target: the value is its stream's `ready`. */
    CONTROL_LANDED,        /* Source: the value is its stream's `landed`. */
    CONTROL_HELLO,         /* Address and keys. */
    CONTROL_BORROWED,      /* Target: the key for the next operation that it lends a region to. */
    CONTROL_BORROWED_USED, /* Source: that operation is posted. */
    CONTROL_FINISHED,      /* Both streams are through; the connection may go. */
    CONTROL_DOWN,          /* Nothing is pending, and the value is how many were posted. */
    CONTROL_DEAF,          /* Send no more messages. */
};

void workload_control(struct ferry_workload *workload, const struct exchange *exchange,
                      enum control_kind kind, uint32_t value);
/* Sends LANDED, if there is news. */
static inline void workload_control_landed(struct ferry_workload *workload,
                                           struct exchange *exchange)
{
    if (exchange->out.reported == exchange->out.stream.landed || workload->halted)
        return;
    exchange->out.reported = exchange->out.stream.landed;
    workload_control(workload, exchange, CONTROL_LANDED, exchange->out.reported);
}

#endif
