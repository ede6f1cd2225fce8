/* What the parts of a workload share. Private to this directory.
 *
 * A rank has a link to each peer: a connection, or the tagged messages between the two. A link has
 * a lane for each direction. Both ends draw a lane's operations from the plan, and so agree on what
 * goes where. An operation passes through these hands:
 *
 *     target  draws it, prepares a slot, sends READY           (target.c)
 *     source  fills a slot of its own, posts, sees it complete (source.c)
 *     source  checks and wipes its slot, sends LANDED
 *     target  checks and wipes its slot, which retires it      (slots.c)
 *
 * All registered memory holds guard bytes, except where an operation is under way. */
#ifndef FERRY_HARNESS_WORKLOAD_STATE_H
#define FERRY_HARNESS_WORKLOAD_STATE_H

#include "core/bytes.h"
#include "core/list.h"
#include "harness/payload.h"
#include "harness/workload.h"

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

/* Two ranks have the first link, or with crossed connects the first two, and the last. */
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
    uint64_t plan_index; /* Where the lane's cursor was before it. */
    uint64_t before;     /* An atomic in a chain: the word before and after it. */
    uint64_t after;
    uint32_t start; /* In the target's slot. */
    uint32_t sequence;
    uint16_t own_slot;
    uint16_t target_slot;
    uint8_t depth; /* Steps before it in its chain. */
    uint8_t flags;
};

/* A region that is registered for one operation, and deregistered under it. */
struct loan {
    enum {
        LOAN_NONE,
        LOAN_WANTED,
        LOAN_REGISTERING,
        LOAN_REFUSED, /* Being deregistered, to try again. */
        LOAN_HELD,
        LOAN_USED, /* The operation is posted. */
        LOAN_RETURNING,
        LOAN_RETURNED,
    } state;
    uint32_t index;
    struct ferry_region *region;
    uint64_t due_ns;
};

/* The counters number the lane's operations, and only grow until the link starts afresh. */
struct lane {
    struct step *steps;
    uint32_t step_mask;
    uint32_t slots;
    uint32_t next_slot;
    uint32_t room; /* In a slot, after the guard bytes that begin it. */
    uint8_t *area;

    uint32_t drawn;
    uint32_t ready;  /* The target has prepared these, and said so. */
    uint32_t landed; /* These succeeded, and have taken effect. */
    uint32_t first;  /* Since the link last started. */

    bool has_next;
    bool messages;
    struct ferry_plan_cursor cursor;
    uint64_t next_plan_index;
    struct ferry_operation next;
    struct loan loan;
};

struct source {
    struct lane lane;
    uint32_t posted;
    uint32_t completed;
    uint32_t reported;  /* In a LANDED note. */
    uint32_t sends;     /* Messages that the client still has. */
    uint32_t settling;  /* These will have landed once what is posted completes. */
    uint32_t sequence;  /* Posts on this connection. */
    uint32_t flush_at;  /* How many were posted before the uncounted flush, */
    bool flush_pending; /* if there is one. */
    bool failed;
    bool disconnecting; /* On purpose, at `due_ns`. */
    bool counter_unsure;
    uint64_t due_ns;
    uint64_t counter_floor;   /* The least that the peer's counter can now be. */
    uint64_t counter_balance; /* See workload_counter_check. */
    uint64_t target_offset;   /* Of the lane's area in the peer's exposed region. */
    struct ferry_key key;
    /* For deliberate errors: */
    uint64_t target_size;
    struct ferry_key closed_key; /* Of a region with no remote rights. */
    struct ferry_key loan_key;
};

struct target {
    struct lane lane;
    uint32_t retired;
    uint32_t verified;
    uint32_t notified;  /* No notification is owed for these. */
    uint32_t receiving; /* Nor a receive to be posted, */
    uint32_t received;  /* nor to complete. */
    uint32_t receives;  /* Posted, and not complete. */
    uint32_t posted;    /* As the source's last note has it. */
    uint32_t reserved;  /* Message receives, posted or not. */
    bool draining;      /* Message receives were cancelled. */
    bool has_sends;
    bool failed;
    bool counted;    /* An atomic on the counter was prepared. */
    uint64_t due_ns; /* Of a late receive; 0 if none waits. */
};

enum link_state {
    LINK_IDLE,
    LINK_OPEN,   /* HELLO is sent. */
    LINK_ENDING, /* The connection is gone; loans may remain. */
    LINK_ENDED,  /* DOWN is sent. */
    LINK_CLOSED,
};

struct link {
    struct ferry_list due;   /* In the workload's list of that name, */
    struct ferry_list watch; /* likewise. */
    struct ferry_connection *connection;
    enum link_state state;
    uint16_t number;
    uint16_t peer;
    uint8_t way;
    bool active;
    bool may_post;
    bool connected;
    bool disconnected; /* By this rank. */
    bool finished;     /* FINISHED is sent. */
    bool peer_greeted;
    bool peer_finished;
    bool peer_down;
    bool suspected; /* Its failure has been reported. */
    bool gone;      /* No more notes will come. */
    bool stopped;   /* Nor will the connection end by itself. */
    bool muted;     /* Nothing about it is judged. */
    uint8_t probe;  /* The refusal that its connect expects, as an enum ferry_status. */
    uint8_t fruitless;
    uint32_t dooms; /* Deliberate errors on this connection, any of which may end it. */
    uint32_t generation;
    uint64_t bits; /* Random, and the same at both ends. */
    struct source out;
    struct target in;
    struct ferry_address address;
};

/* Memory that a rank registers, with guard bytes on both sides. */
struct holding {
    uint8_t *start;
    size_t size;
    uint32_t access;
    bool retrying;
    struct ferry_region *region;
};

struct ferry_workload {
    const struct ferry_plan *plan;
    struct ferry_workload_host *host;
    struct ferry_allocator *allocator;
    struct ferry_client *client;
    enum ferry_workload_phase phase;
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
    bool has_stopped_peer;
    bool stepping;
    bool halted;
    bool takes_turns; /* Pingpong, until something fails. */
    uint64_t now_ns;
    uint64_t wake_ns;
    struct ferry_tally tally;
    uint64_t progress;

    struct ferry_list due;   /* Links that have something to do. */
    struct ferry_list watch; /* Links that wait for a time, a region or room in a queue. */
    struct link *links;
    uint32_t link_count;
    uint32_t open_links;
    uint32_t stopped_links; /* Among the open ones. */
    uint16_t *link_numbers; /* By peer and way, plus 1; 0 for none. */

    uint32_t message_sends; /* Pending. */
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

    size_t own_size; /* Of the three allocations. */
    size_t links_size;
    size_t memory_size;
    uint8_t *memory;
};

static inline struct step *lane_step(const struct lane *lane, uint32_t index)
{
    return &lane->steps[index & lane->step_mask];
}

static inline size_t lane_slot_offset(const struct lane *lane, uint32_t slot)
{
    return (size_t)slot * (FERRY_GUARD_SIZE + lane->room) + FERRY_GUARD_SIZE;
}

static inline size_t lane_size(const struct lane *lane)
{
    return lane->slots ? lane_slot_offset(lane, lane->slots) : 0;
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

/* The id of posted work: a link, what it is, and a number in its lane. */
enum work_kind {
    WORK_OPERATION,
    WORK_FLUSH,
    WORK_RECEIVE,
};

static inline uint64_t work_id(const struct link *link, enum work_kind kind, uint32_t index)
{
    return (uint64_t)(link->number + 1) << 40 | (uint64_t)kind << 32 | index;
}

static inline void workload_observe(struct ferry_workload *workload,
                                    enum ferry_workload_event event, const struct step *step,
                                    enum ferry_status status)
{
    if (workload->host->observe)
        workload->host->observe(workload->host, event, &step->operation, step->sequence, status);
}

/* Has the link advanced in the next step, or in this one. */
static inline void workload_schedule(struct ferry_workload *workload, struct link *link)
{
    ferry_list_append(&workload->due, &link->due);
    if (!workload->stepping)
        workload->host->wake(workload->host, workload->rank);
}

/* Has it advanced in every step, of which one comes by `due_ns`. */
static inline void workload_watch(struct ferry_workload *workload, struct link *link,
                                  uint64_t due_ns)
{
    ferry_list_append(&workload->watch, &link->watch);
    workload->wake_ns = ferry_min64(workload->wake_ns, due_ns);
}

static inline struct link *workload_link(const struct ferry_workload *workload, uint32_t peer,
                                         enum way way)
{
    const uint16_t number = workload->link_numbers[peer * WAY_COUNT + way];

    return number ? &workload->links[number - 1] : NULL;
}

/* report.c. `link` and `step` may be NULL; the message begins by naming them. */
enum verdict {
    VERDICT_CORRUPTION,
    VERDICT_COMPLETION,
    VERDICT_FAILURE,       /* Excusable; */
    VERDICT_SETUP_FAILURE, /* reported once for a connection, and never for a doomed one. */
};

void workload_report(struct ferry_workload *workload, enum verdict verdict, const char *checker,
                     struct link *link, const struct step *step, const char *format, ...)
    FERRY_PRINTF(6, 7) __attribute__((cold));
const char *workload_status_name(enum ferry_status status);

/* slots.c. Those that judge report what they find, and then return false. */
enum end {
    END_SOURCE,
    END_TARGET,
};

/* Sets `next`, from the cursor on. */
void workload_lane_look_ahead(const struct ferry_plan *plan, struct lane *lane);
/* Makes a step of `next`. */
struct step *workload_lane_draw(const struct ferry_plan *plan, struct lane *lane);
/* Whether `next` will join the chain of the last step drawn. */
bool workload_lane_chain_grows(const struct lane *lane);
/* Starts afresh from `index`, which is drawn, or the next to be. */
void workload_lane_rewind(const struct ferry_plan *plan, struct lane *lane, uint32_t index);
/* A step's buffers at one end, without their region. Returns how many. */
uint32_t workload_slot_buffers(const struct lane *lane, const struct step *step, enum end end,
                               struct ferry_buffer buffers[FERRY_BUFFERS_MAX]);
/* Writes the payload into its buffers at the source. */
void workload_slot_fill(const struct lane *lane, const struct step *step);
/* The one range that holds them. */
struct ferry_buffer workload_slot_span(const struct lane *lane, const struct step *step,
                                       enum end end);
/* Whether the buffers hold what they should once the step has taken effect. */
bool workload_slot_holds(const struct lane *lane, uint32_t index, enum end end);
/* Judges that; `occasion` says why it should be so, as "it completed". */
bool workload_slot_verify(struct ferry_workload *workload, struct link *link, uint32_t index,
                          enum end end, const char *occasion);
/* Also judges the guard bytes, and wipes. At a target, `index` ends a chain, and all of it goes. */
bool workload_slot_take(struct ferry_workload *workload, struct link *link, uint32_t index,
                        enum end end);
void workload_slot_wipe(const struct lane *lane, const struct step *step, enum end end);
uint64_t workload_atomic_operand(const struct step *step);
bool workload_sweep(struct ferry_workload *workload, struct link *link, const uint8_t *bytes,
                    size_t length, const char *place);

/* step.c: schedules every link to the peer, since one may wait for its turn on another. */
void workload_schedule_peer(struct ferry_workload *workload, uint32_t peer);
/* And those to stopped peers, if no other is left. */
void workload_schedule_stopped(struct ferry_workload *workload);
/* Some of the link's operations will never land, so no others may wait for them. */
void workload_stop_taking_turns(struct ferry_workload *workload, const struct link *link);

/* setup.c: judges all memory, once nothing is registered. */
void workload_memory_check(struct ferry_workload *workload);

/* source.c */
void workload_source_advance(struct ferry_workload *workload, struct link *link);
void workload_source_complete(struct ferry_workload *workload, struct link *link,
                              const struct ferry_event *event);
/* Counts what is still pending. Unless `severed`, judges why it is. */
void workload_source_end(struct ferry_workload *workload, struct link *link, bool severed);
/* Draws and fills the next to post, if need be. NULL if it may not go yet. */
struct step *workload_source_next(struct ferry_workload *workload, struct link *link);
void workload_source_posted(struct ferry_workload *workload, struct link *link, struct step *step);
void workload_source_settle(struct ferry_workload *workload, struct link *link, uint32_t index,
                            enum ferry_status status);
void workload_counter_check(struct ferry_workload *workload);

/* target.c */
/* Retires, verifies and prepares all that it can. It never calls the client. */
void workload_target_progress(struct ferry_workload *workload, struct link *link);
void workload_target_advance(struct ferry_workload *workload, struct link *link);
void workload_target_notify(struct ferry_workload *workload, struct link *link,
                            const struct ferry_event *event);
/* Wipes what failed operations left, once nothing can touch it. */
void workload_target_clear(struct ferry_workload *workload, struct link *link);
/* False while a late receive has to wait. */
bool workload_receive_is_due(struct ferry_workload *workload, struct link *link,
                             const struct step *step);
/* Judges the status and length of a receive that was made too short. */
void workload_receive_was_short(struct ferry_workload *workload, struct link *link,
                                struct step *step, const struct ferry_event *event);

/* loan.c */
void workload_loan_advance(struct ferry_workload *workload, struct link *link, enum end end);
/* When something that the step puts off is to happen. */
uint64_t workload_delay(const struct ferry_workload *workload, const struct step *step);

/* messages.c */
void workload_messages_advance(struct ferry_workload *workload, struct link *link);
void workload_messages_complete(struct ferry_workload *workload, struct link *link,
                                const struct ferry_event *event);
void workload_messages_sever(struct ferry_workload *workload, struct link *link);

/* link.c */
void workload_link_advance(struct ferry_workload *workload, struct link *link);
void workload_link_request(struct ferry_workload *workload, const struct ferry_event *event);
void workload_link_connected(struct ferry_workload *workload, struct link *link);
void workload_link_disconnected(struct ferry_workload *workload, struct link *link,
                                enum ferry_status status);
/* The client is closed. */
void workload_link_sever(struct ferry_workload *workload, struct link *link);
void workload_link_disconnect(struct ferry_workload *workload, struct link *link);
void workload_link_close(struct ferry_workload *workload, struct link *link);
/* Once both ends have said DOWN, starts afresh or closes. It never calls the client. */
void workload_link_restart_if_down(struct ferry_workload *workload, struct link *link);
/* Whether all that the rank has left is with peers that are stopped for good. */
static inline bool workload_only_stopped_left(const struct ferry_workload *workload)
{
    return workload->open_links == workload->stopped_links;
}

/* notes.c */
enum note_kind {
    NOTE_READY,     /* Target: the value is its lane's `ready`. */
    NOTE_LANDED,    /* Source: the value is its lane's `landed`. */
    NOTE_HELLO,     /* Address and keys. */
    NOTE_LOAN,      /* Target: the key for the next operation that it lends a region to. */
    NOTE_LOAN_USED, /* Source: that operation is posted. */
    NOTE_FINISHED,  /* Both lanes are through; the connection may go. */
    NOTE_DOWN,      /* Nothing is pending, and the value is how many were posted. */
    NOTE_DEAF,      /* Send no more messages. */
};

void workload_note(struct ferry_workload *workload, const struct link *link, enum note_kind kind,
                   uint32_t value);
/* Sends LANDED, if there is news. */
static inline void workload_note_landed(struct ferry_workload *workload, struct link *link)
{
    if (link->out.reported == link->out.lane.landed || workload->halted)
        return;
    link->out.reported = link->out.lane.landed;
    workload_note(workload, link, NOTE_LANDED, link->out.reported);
}

#endif
