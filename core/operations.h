/* A channel end's queue of operations: the rank's own at an initiator, and answers to the peer's
 * reads and atomics at a target. They are staged, and complete, in order. */
#ifndef FERRY_CORE_OPERATIONS_H
#define FERRY_CORE_OPERATIONS_H

#include "core/command.h"
#include "core/wire.h"

struct ferry_channel;
struct ferry_rank;

enum {
    FERRY_OPERATION_FLUSH = 0
}; /* As a kind: it has no entry. */

struct ferry_operation {
    uint8_t kind; /* An enum ferry_entry_kind. */
    uint8_t fence;
    uint8_t span_count;
    bool notifies;
    bool inlined; /* Its bytes came in the command, and are in the channel's payload area. */
    bool direct;  /* It takes the direct route. */
    bool bad_key;
    bool answer_seen; /* The last entry of its answer has arrived, */
    bool answered;    /* and has taken effect. */
    uint32_t number;  /* The initiator's; an answer has that of its request. */
    uint32_t length;
    uint32_t immediate;
    uint32_t region;
    uint32_t check;
    uint32_t segments_end;
    uint64_t offset;
    uint64_t operand; /* Of an atomic, and later its result; of a direct write, the address. */
    uint64_t compare; /* Of a direct write, the fabric's key. */
    uint64_t posted_ns;
    struct ferry_span spans[FERRY_BUFFERS_MAX];
};

struct ferry_receive {
    uint32_t capacity;
    uint32_t span_count;
    struct ferry_span spans[FERRY_BUFFERS_MAX];
};

/* posted >= started >= completed >= finished. `completed` is ahead only with eager completion. */
struct ferry_operations {
    struct ferry_operation *queue;
    uint32_t depth;
    uint32_t mask;
    uint32_t posted;
    uint32_t started; /* Wholly staged. */
    uint32_t completed;
    uint32_t finished;
    uint32_t reported_completed;
    uint32_t reported_finished;
    uint32_t answers_awaited;
};

static inline struct ferry_operation *ferry_operation_at(const struct ferry_operations *operations,
                                                         uint32_t number)
{
    return &operations->queue[number & operations->mask];
}

static inline bool ferry_operation_awaits_answer(const struct ferry_operation *operation)
{
    return operation->kind >= FERRY_ENTRY_READ && operation->kind <= FERRY_ENTRY_COMPARE_SWAP;
}

/* A POST command. Returns false if the rank broke the protocol. */
bool ferry_operations_post(struct ferry_rank *rank, const struct ferry_command *command);

/* A cleared place at the end of a target's queue, or NULL while it is full. */
struct ferry_operation *ferry_operations_add_answer(struct ferry_channel *channel);

/* Passes the operations that are over. Fails the channel on reaching one that was blamed. */
void ferry_operations_finish(struct ferry_channel *channel);

/* Tells the rank what has completed. Returns false if it is not listening. */
bool ferry_operations_report(struct ferry_channel *channel);

#endif
