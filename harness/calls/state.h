/* The state of one rank's calls, which is also its model of ferry.h. It reads nothing of the core.
 *
 * The plan's operations are the skeleton, and every other choice is a function of one operation's
 * bits, so taking an operation out takes its side calls with it. The source announces an operation
 * out of band, the target registers memory for it alone and says so, and the source posts it. Each
 * end deregisters at the first moment that ferry.h allows.
 *
 *   rank.c        attaches, polls, hands out events and control messages, and finishes
 *   connection.c  listens, connects, decides and disconnects; judges why a connection ended
 *   source.c      posts operations and judges their completions
 *   target.c      posts receives, and judges notifications and the bytes that arrive
 *   messages.c    tagged messages, and the model of their matching
 *   illegal.c     calls that must be refused
 *   memory.c      guarded buffers and their regions
 *   control.c     control messages
 *   choices.c     what the seed decides
 *   report.c      violations and waits, in words */
#ifndef FERRY_HARNESS_CALLS_STATE_H
#define FERRY_HARNESS_CALLS_STATE_H

#include "harness/calls/calls.h"
#include "harness/payload.h"
#include "os/error.h"
#include "os/random.h"
#include "util/bytes.h"
#include "util/list.h"

enum {
    CALLS_SERVICES_MAX = 16, /* As ferry.h says. */
    CALLS_BACKLOG_MIN = 150, /* Calls and events, which may take as long as a timeout. */
    CALLS_REGIONS = 2,       /* That one scatter list may lie in. */
};

/* What goes differently for one operation. */
enum calls_twist {
    TWIST_NONE,
    /* It must fail, and change nothing. */
    TWIST_FORGED_KEY,
    TWIST_STALE_KEY,
    TWIST_OWN_KEY,
    TWIST_NO_RIGHT,
    TWIST_BAD_RANGE,
    TWIST_MISALIGNED,
    TWIST_SHORT_RECEIVE,
    /* While it is in flight. */
    TWIST_SOURCE_DEREGISTERS,
    TWIST_TARGET_DEREGISTERS,
    TWIST_SOURCE_DISCONNECTS,
    TWIST_TARGET_DISCONNECTS, /* For a message, cancels its receives. */
    TWIST_SOURCE_CLOSES,
    /* For longer than every timeout. */
    TWIST_SOURCE_WAITS,
    TWIST_TARGET_WAITS,
    TWIST_COUNT,
};

/* What becomes of a connect. */
enum calls_fate {
    FATE_ACCEPTED,
    FATE_REJECTED,
    FATE_DISMISSED, /* The request is answered with ferry_disconnect. */
    FATE_WITHDRAWN, /* The rank that connects disconnects without waiting. */
    FATE_DROPPED,   /* The rank that accepts does. */
    FATE_UNHEARD,   /* The service is no longer listened to. */
    FATE_NOWHERE,   /* The address is nobody's. */
    FATE_IGNORED,   /* The request is answered only after it has timed out. */
    FATE_COUNT,
};

/* What one end did that may end a connection. Each is a bit. */
enum calls_cause {
    CAUSE_DISCONNECT,
    CAUSE_REJECT,
    CAUSE_UNHEARD,
    CAUSE_IGNORED,
    CAUSE_NOBODY, /* Or a rank of another job. */
    CAUSE_CROWDED,
    CAUSE_BACKLOG,
    CAUSE_BAD_ACCESS,
    CAUSE_SHORT_RECEIVE,
    CAUSE_SOURCE_GONE,
    CAUSE_TARGET_GONE,
    CAUSE_COUNT,
};

/* Keeps the choices that come from the same bits apart. */
enum calls_purpose {
    FOR_TWIST = 1,
    FOR_FATE,
    FOR_STRANGER,
    FOR_RECONNECT,
    FOR_ILLEGAL,
    FOR_ID,
    FOR_RECEIVE_ID,
    FOR_IMMEDIATE,
    FOR_OPERAND,
    FOR_COUNTER,
    FOR_SOURCE,
    FOR_TARGET,
    FOR_DETAIL,
    FOR_DELAY,
    FOR_TAG,
    FOR_GREETING,
    FOR_ANSWER,
    FOR_MANNER,
    FOR_KEY,
};

enum calls_verdict {
    CALLS_CORRUPTION,
    CALLS_COMPLETION,
    /* A fault may explain these. */
    CALLS_FAILURE,
    CALLS_SETUP_FAILURE,
    CALLS_LATE,
};

struct calls_region {
    enum {
        REGION_WANTED,
        REGION_REGISTERING,
        REGION_HELD,
        REGION_RENEWING, /* Being deregistered, to be registered again. */
        REGION_LEAVING,
        REGION_GONE,
    } state;
    uint8_t *start;
    size_t length;
    size_t lead; /* Registered before `start`, and never touched. */
    struct ferry_region *handle;
};

/* The buffers of one end of one operation. All else in the block is guard bytes. */
struct calls_memory {
    struct ferry_list node;
    struct calls_pair *pair;
    struct ferry_operation operation; /* To name it by. */
    uint8_t *block;
    uint8_t *copy; /* Of a region that was deregistered early, as it was then. */
    size_t size;
    uint32_t access;
    uint32_t count;
    uint32_t region_count;
    bool renews;   /* Once, to make `key` stale. */
    bool released; /* Its operation has let go of it. */
    bool quiet;    /* And it was wiped then. */
    bool has_key;
    struct ferry_key key;
    uint64_t short_key;
    struct calls_region regions[CALLS_REGIONS];
    struct ferry_buffer buffers[FERRY_BUFFERS_MAX];
    uint8_t homes[FERRY_BUFFERS_MAX]; /* The region of each. */
};

/* At its source, or at its target. */
struct calls_operation {
    struct ferry_list node;
    struct ferry_operation plan;
    struct calls_pair *window;     /* Source: whose window it counts against. */
    struct calls_memory *memory;   /* NULL if it needs none, or no longer. */
    struct calls_receive *receive; /* A message's, while it is pending. */
    struct ferry_key key;          /* Source: the target's region, */
    uint64_t offset;               /* the place in it, */
    uint64_t base;                 /* what offset its first byte has, */
    uint64_t region_length;        /* and its size. */
    uint64_t id;
    uint64_t due_ns;    /* Of what it waits to do next; 0 until that is drawn. */
    uint64_t posted_ns; /* Of a message: when, */
    uint64_t posted_at; /* and at what count of progress. */
    uint32_t number;    /* Among those announced on its connection, or among the pair's messages. */
    enum calls_twist twist;
    bool extra; /* A flush or receive that is none of the plan's. */
    bool ready; /* The target has said so. */
    bool posted;
    bool twisted;  /* The twist has been carried out. */
    bool sent;     /* Target: the source has posted it. */
    bool landed;   /* Target: its bytes have been judged. */
    bool notified; /* Target. */
    bool failed;   /* Target: its receive has, or for a message its send. */
    bool stranded; /* A message that may stay pending for ever. */
    bool retried;  /* A message whose first receive went another way. */
};

/* A pending receive of a message. */
struct calls_receive {
    struct ferry_list node;
    struct calls_operation *meant; /* The message that it was posted for, until that arrives. */
    struct calls_pair *pair;       /* Of that message. */
    struct calls_pair
        *passed_by; /* A message of this pair, which it matches, went to a later one. */
    struct calls_memory *memory;
    uint64_t id;
    uint64_t tag;
    uint32_t capacity;
    bool any_origin;
    bool cancelled;
    bool deregistered; /* One of its regions, */
    bool abandoned;    /* or all. */
};

/* What one end says when its side of a connection is over. */
struct calls_ending {
    uint32_t causes;
    uint32_t posted;   /* Announced operations that it posted, */
    uint32_t reported; /* and that it was told had succeeded. */
    enum ferry_status status;
};

struct calls_connection {
    struct ferry_list node;
    struct calls_pair *pair;
    struct ferry_connection *handle; /* From the connect or request until the last event. */
    struct ferry_operation first;    /* That it was made for; its bits decide the manner. */
    uint64_t id;
    uint64_t opened_ns; /* When this record was, */
    uint64_t opened_at; /* and at what count of progress. */
    uint64_t began_ns;
    uint64_t due_ns; /* Of the decision, or of an early disconnect. */
    uint32_t number; /* Counted by the end that connects. */
    uint32_t service;
    enum calls_fate fate;
    bool active;
    bool has_service;
    bool listening;
    bool begun;
    bool decided;
    bool accepted;
    bool connected;
    bool ending; /* Known to be, so every post must be refused. */
    bool ended;
    bool said_last; /* This end has no more work for it. */
    bool said_end;
    bool peer_last;
    bool peer_disconnects;
    bool peer_ended;
    bool twisted;   /* Some operation on it is, either way. */
    bool suspected; /* A failure has been reported. */
    bool filled;    /* Its queue of receives has been, with some that nothing is sent for. */
    struct calls_ending own;
    struct calls_ending peers;

    struct ferry_list unposted;
    struct ferry_list pending;
    uint32_t pending_count;
    uint32_t announced;
    uint32_t sequence;  /* Of posts, as the core's view counts. */
    uint32_t confirmed; /* Announced operations that have taken effect, */
    uint32_t told;      /* and how many of those the peer has heard of. */
    uint8_t ids_taken;
    bool needs_flush; /* Nothing that is pending will say whether the last post took effect. */
    bool unconfirmed; /* Something has completed only eagerly. */
    bool doomed;      /* Something that must fail has. */
    bool turned_away;
    bool failed;
    bool misblamed;          /* The first failure was not that of a deliberate error. */
    enum ferry_status blame; /* What a completion gave, other than FERRY_FLUSHED. */

    struct ferry_list expected;
    uint32_t receives;
    bool heard; /* Something of the peer's has arrived. */
    bool receive_failed;
    bool lost_notification;
};

/* A rank's dealings with another, or with itself. */
struct calls_pair {
    struct ferry_list node; /* Among the busy. */
    struct ferry_address address;
    struct ferry_plan_cursor cursor;
    struct ferry_list connections;
    struct ferry_list sends;    /* Messages, in the order announced. */
    struct ferry_list expected; /* Likewise. */
    struct calls_connection *current;
    uint32_t peer;
    uint32_t in_flight;
    uint32_t connects;
    uint32_t messages;
    bool other_job;
    bool exhausted; /* The plan has no more for it. */
    bool finished;  /* The peer will announce nothing more. */
    bool gone;
    bool left;    /* Of its own accord, or when it lost its proxy. */
    bool stopped; /* Gone, but its connections do not end by themselves. */
    bool muted;
    bool unsure; /* A message from it has failed. */
};

enum calls_control_kind {
    CALLS_OFFER = 0x80, /* Apart from those of the steady workload. */
    CALLS_SERVICE,
    CALLS_ANNOUNCE,
    CALLS_READY,
    CALLS_POSTED,
    CALLS_LANDED,
    CALLS_LAST,
    CALLS_DISCONNECTING,
    CALLS_END,
    CALLS_SEND_OVER,
    CALLS_RECEIVE_FAILED,
    CALLS_FINISHED,
    CALLS_LEAVING,
};

struct calls_control {
    uint8_t kind;
    uint8_t active; /* The sender's end of the connection is. */
    uint8_t twist;  /* Or the fate. */
    uint8_t status;
    uint32_t connection; /* 0 for messages. */
    uint32_t number;
    uint32_t causes;
    uint64_t offset;
    uint64_t base;
    uint64_t length;
    struct ferry_operation operation;
    struct ferry_key key;
    struct ferry_address address; /* The sender's. */
};

struct ferry_calls {
    const struct ferry_plan *plan;
    const struct ferry_scenario_workload *knobs;
    const struct ferry_config *config;
    struct ferry_workload_host *host;
    struct ferry_allocator *allocator;
    struct ferry_calls_status *status;
    struct ferry_client *client;
    struct ferry_capabilities capabilities;
    struct ferry_address address;
    struct ferry_random random; /* For what belongs to no operation. */
    enum {
        CALLS_ATTACHING,
        CALLS_WORKING,
        CALLS_CLEARING, /* All have finished; its last receives and regions go. */
        CALLS_CLOSING,  /* It has left, and waits for its connections to end. */
        CALLS_CLOSED,
    } stage;
    uint32_t rank;
    bool distant;
    bool stepping;
    bool halted;
    bool proxy_lost; /* The event has come. */
    bool wants_to_close;
    bool said_finished;
    bool some_stopped;
    bool may_hold_messages; /* That nobody has asked for. */
    uint32_t batch;         /* Events asked for at a time. */
    uint64_t now_ns;
    uint64_t wake_ns;

    /* What the scenario leaves room for. */
    uint64_t delay_max_ns;
    uint64_t long_wait_ns; /* 0 if timeouts take too long to wait for. */
    uint64_t slack_ns;     /* By which a timeout may be late. */
    uint32_t transfer_size;
    bool has_messages;
    bool has_wildcards;
    bool has_strangers;
    bool has_self;
    bool has_huge_regions;
    bool has_credits;
    bool lone_crash; /* No other fault strikes, so the status that it gives is known. */
    bool lone_crash_is_proxys;

    struct calls_pair *pairs;
    struct ferry_list busy;
    uint32_t unfinished; /* Pairs, */
    uint32_t exhausted;  /* likewise. */
    uint32_t connections_ever;
    uint32_t live_connections;
    bool keeps_ended;              /* As libferry does while it holds events back. */
    struct ferry_connection *kept; /* The latest that has ended since. */
    uint32_t strays;               /* Requests that were rejected as nobody's. */
    uint32_t services_drawn;
    uint32_t listener_count;
    struct calls_connection *listeners[CALLS_SERVICES_MAX];

    struct ferry_list receives; /* In the order posted; the others anywhere. */
    uint32_t pending_sends;
    uint32_t stranded;
    uint32_t pending_receives;
    uint8_t send_ids_taken;
    uint8_t receive_ids_taken;

    struct calls_memory *spare; /* For illegal calls; nothing may land in it. */
    struct ferry_list memories;
    struct ferry_list settling; /* Those with a region that is on its way in or out. */
    struct ferry_list quarantine;
    size_t quarantined;
    uint32_t regions;
    uint32_t refusals;
};

#define CALLS_FIRST(list, type) \
    (ferry_list_empty(list) ? NULL : FERRY_CONTAINER((list)->next, type, node))

static inline struct calls_operation *calls_operation_of(struct ferry_list *node)
{
    return FERRY_CONTAINER(node, struct calls_operation, node);
}

static inline struct calls_connection *calls_connection_of(struct ferry_list *node)
{
    return FERRY_CONTAINER(node, struct calls_connection, node);
}

static inline struct calls_pair *calls_pair_of(struct ferry_list *node)
{
    return FERRY_CONTAINER(node, struct calls_pair, node);
}

static inline uint64_t calls_bits(const struct ferry_operation *operation,
                                  enum calls_purpose purpose)
{
    return ferry_random_stream(operation->bits, purpose, 0).state;
}

static inline struct ferry_random calls_random(const struct ferry_operation *operation,
                                               enum calls_purpose purpose)
{
    return (struct ferry_random){calls_bits(operation, purpose)};
}

static inline bool calls_must_fail(const struct calls_operation *operation)
{
    return operation->twist >= TWIST_FORGED_KEY && operation->twist <= TWIST_SHORT_RECEIVE;
}

static inline bool calls_is_atomic(const struct ferry_operation *operation)
{
    return operation->op == FERRY_OP_FETCH_ADD || operation->op == FERRY_OP_COMPARE_SWAP;
}

static inline bool calls_has_short_key(const struct ferry_operation *operation)
{
    return calls_bits(operation, FOR_KEY) % 4 == 0;
}

static inline uint8_t *calls_region_first(const struct calls_region *region)
{
    return (uint8_t *)((uintptr_t)region->start -
                       region->lead); // NOLINT(performance-no-int-to-ptr)
}

static inline void calls_moved(struct ferry_calls *calls)
{
    calls->status->progress++;
}

static inline void calls_expect_timeout(struct ferry_calls *calls, uint64_t after_ns)
{
    if (calls->host->expect_timeout)
        calls->host->expect_timeout(calls->host, after_ns);
}

/* report.c */

/* `pair` and `operation` may be NULL. */
void calls_report(struct ferry_calls *calls, enum calls_verdict verdict, const char *checker,
                  const struct calls_pair *pair, const struct ferry_operation *operation,
                  const char *format, ...) FERRY_PRINTF(6, 7);
/* Reports a call that did not return what it must. Returns whether it did. */
bool calls_returned(struct ferry_calls *calls, const char *call, int result, int wanted);
/* Reports a field of an event that is not what it must be. */
void calls_check_field(struct ferry_calls *calls, const struct calls_pair *pair,
                       const struct ferry_operation *operation, const char *field, uint64_t value,
                       uint64_t wanted);
/* What nobody answers ends after connect_timeout: not much later, and if it waited `alone`, not
 * sooner. It began at that time and that count of progress. */
void calls_judge_timeout(struct ferry_calls *calls, const struct calls_pair *pair,
                         const struct ferry_operation *operation, uint64_t began_ns,
                         uint64_t began_at, bool alone);
/* NULL, with the rank halted, if there is no memory. */
void *calls_allocate(struct ferry_calls *calls, size_t size, enum ferry_allocation kind);
#define CALLS_NEW(calls, type) ((type *)calls_allocate(calls, sizeof(type), FERRY_ALLOCATE_STATE))

/* choices.c */

void calls_survey(struct ferry_calls *calls);
bool calls_chance(const struct ferry_operation *operation, enum calls_purpose purpose,
                  uint32_t chance);
/* Often 0, all ones or a neighbour of a power of two. */
uint64_t calls_number(const struct ferry_operation *operation, enum calls_purpose purpose);
/* An id that nothing else which is pending with the same `taken` has. */
uint64_t calls_take_id(uint8_t *taken, const struct ferry_operation *operation,
                       enum calls_purpose purpose);
void calls_give_id(uint8_t *taken, uint64_t id);
enum calls_twist calls_draw_twist(const struct ferry_calls *calls, const struct calls_pair *pair,
                                  const struct ferry_operation *operation);
enum calls_fate calls_draw_fate(const struct ferry_calls *calls,
                                const struct ferry_operation *operation);
/* Often none. */
uint64_t calls_delay(const struct ferry_calls *calls, const struct ferry_operation *operation);
/* Whether `delay_ns` has passed since the call that found `*due_ns` at 0.
 * If not, the rank is woken when it has. */
bool calls_waited(struct ferry_calls *calls, uint64_t *due_ns, uint64_t delay_ns);
/* What an atomic's target holds before it and after it, and its `compare`. */
uint64_t calls_counter_before(const struct ferry_operation *operation);
uint64_t calls_counter_after(const struct ferry_operation *operation);
uint64_t calls_compare(const struct ferry_operation *operation);
/* Of the receive for a send or message. */
uint32_t calls_capacity(const struct calls_operation *operation);
bool calls_receive_is_due(struct ferry_calls *calls, struct calls_operation *operation);

/* control.c */

/* Fills in what names the sender and the connection, which is NULL for messages. */
void calls_tell(struct ferry_calls *calls, const struct calls_pair *pair,
                const struct calls_connection *connection, struct calls_control *control);
bool calls_control_decode(const uint8_t *bytes, uint32_t length, struct calls_control *control);

/* memory.c */

struct calls_layout {
    enum calls_purpose end; /* FOR_SOURCE or FOR_TARGET. */
    uint32_t length;
    uint32_t access; /* It may get more. */
    uint32_t denied;
    bool scattered;
    bool renews;
    uint32_t skew; /* From a 64-byte boundary. */
};

/* Guard bytes throughout. It is registered as it settles. NULL if the rank has halted. */
struct calls_memory *calls_memory_open(struct ferry_calls *calls, struct calls_pair *pair,
                                       const struct ferry_operation *operation,
                                       const struct calls_layout *layout);
/* NULL is held too. */
bool calls_memory_held(const struct calls_memory *memory);
/* Where the bytes of its first buffer are to be judged. */
uint8_t *calls_memory_start(const struct calls_memory *memory);
void calls_memory_fill(struct calls_memory *memory, uint64_t key);
/* The buffers must hold that much of the payload, and guard bytes after it. */
bool calls_memory_holds(const struct calls_memory *memory, uint64_t key, size_t length);
void calls_memory_check(struct ferry_calls *calls, const struct calls_memory *memory, uint64_t key,
                        size_t length, const char *checker);
/* Deregisters one of its regions, or all, while its operation goes on. */
void calls_memory_withdraw(struct ferry_calls *calls, struct calls_memory *memory, bool all);
/* From now on, or if it is not `quiet` from when it is deregistered, nobody may touch it. It does
 * not call the client. */
void calls_memory_release(struct ferry_calls *calls, struct calls_memory **held, bool quiet);
/* Makes the calls that registering and deregistering still need. */
void calls_memory_settle(struct ferry_calls *calls);
/* With the proxy gone, what was registered stays so, and nothing is waited for. */
void calls_memory_judge_loss(struct ferry_calls *calls);
/* Frees what is in quarantine, after a last check. */
void calls_memory_sweep(struct ferry_calls *calls);
void calls_memory_close(struct ferry_calls *calls);

/* illegal.c */

/* `connection` may be NULL. */
void calls_make_illegal(struct ferry_calls *calls, const struct calls_pair *pair,
                        const struct calls_connection *connection,
                        const struct ferry_operation *operation);

/* A connection stays valid until the poll after its last event, and takes nothing. */
void calls_use_ended(struct ferry_calls *calls, struct ferry_connection *connection);
/* The calls that need a proxy must give `state`. */
void calls_refused_when_lost(struct ferry_calls *calls, int state);

/* source.c */

/* Returns NULL if the rank has halted. */
struct calls_operation *calls_announce(struct ferry_calls *calls, struct calls_pair *pair,
                                       struct calls_connection *connection,
                                       const struct ferry_operation *plan);
void calls_observe(struct ferry_calls *calls, enum ferry_workload_event event,
                   const struct calls_operation *operation, uint32_t sequence,
                   enum ferry_status status);
/* Counts the outcome, and frees it. */
void calls_source_finish(struct ferry_calls *calls, struct calls_operation *operation,
                         enum ferry_status status);
void calls_disconnect(struct ferry_calls *calls, struct calls_connection *connection);
/* Judges the result of ferry_post, when from `least` to `most` are pending in that queue. Returns
 * whether the work was taken. */
bool calls_judge_post(struct ferry_calls *calls, struct calls_connection *connection,
                      const struct ferry_operation *operation, int result, uint32_t least,
                      uint32_t most);
uint32_t calls_surely_pending(const struct calls_connection *connection);
void calls_source_advance(struct ferry_calls *calls, struct calls_connection *connection);
void calls_source_complete(struct ferry_calls *calls, struct calls_connection *connection,
                           const struct ferry_event *event);
/* No failure is left to be told of what is pending, so all of it must have succeeded. */
void calls_source_flushed(struct ferry_calls *calls, struct calls_connection *connection,
                          const char *when);

/* target.c */

void calls_target_advance(struct ferry_calls *calls, struct calls_connection *connection);
void calls_target_notify(struct ferry_calls *calls, struct calls_connection *connection,
                         const struct ferry_event *event);
/* Those below `count` have succeeded. */
void calls_target_landed(struct ferry_calls *calls, struct calls_connection *connection,
                         uint32_t count);
/* Once both ends are over. */
void calls_target_close(struct ferry_calls *calls, struct calls_connection *connection);

/* connection.c */

/* Returns NULL if the rank has halted. */
struct calls_connection *calls_connection_open(struct ferry_calls *calls, struct calls_pair *pair,
                                               uint32_t number, const struct ferry_operation *first,
                                               bool active);
/* The one that the operation is to go on. It may be new. */
struct calls_connection *calls_connection_for(struct ferry_calls *calls, struct calls_pair *pair,
                                              const struct ferry_operation *operation);
/* May free it. */
void calls_connection_advance(struct ferry_calls *calls, struct calls_connection *connection);
/* Any event but a message's completion or the proxy's loss. */
void calls_connection_event(struct ferry_calls *calls, const struct ferry_event *event);

/* messages.c */

void calls_messages_advance(struct ferry_calls *calls, struct calls_pair *pair);
void calls_messages_complete(struct ferry_calls *calls, const struct ferry_event *event);
/* The peer says how its end of a message went. `message` may be NULL. */
void calls_messages_hear(struct ferry_calls *calls, struct calls_pair *pair,
                         struct calls_operation *message, const struct calls_control *control);
/* Ends the receives that a rank which is stopped for good could hold up. */
void calls_messages_shun(struct ferry_calls *calls);
/* Whether the pair's messages still hold the rank up. */
bool calls_messages_awaited(const struct calls_pair *pair);
/* Gets rid of the receives and messages that are left. Returns whether it has. */
bool calls_messages_clear(struct ferry_calls *calls);

#endif
