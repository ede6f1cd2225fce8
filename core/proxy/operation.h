/* The records of what a channel has pending. Each is its channel's own, or `shared`: from the
 * rank's store, or for an answer from the link's. */
#ifndef FERRY_CORE_PROXY_OPERATION_H
#define FERRY_CORE_PROXY_OPERATION_H

#include "core/protocol/command.h"
#include "core/protocol/wire.h"

enum {
    FERRY_OPERATION_FLUSH = 0 /* As a kind: it has no entry. */
};

/* A rank's operation at an initiator, or the answer to a read or an atomic at a target. */
struct ferry_queued_op {
    struct ferry_queued_op *next;
    uint8_t kind; /* An enum ferry_entry_kind. */
    uint8_t fence;
    uint8_t span_count;
    bool shared;
    bool notifies;
    bool inlined; /* Its bytes came in the command, and stand in place of `spans`. */
    bool direct;  /* It takes the direct route. */
    bool bad_key;
    bool source_free; /* It may complete eagerly. */
    bool taken;       /* The peer has taken all its segments. */
    bool shared_answer;
    bool answer_seen; /* The last entry of its answer has arrived, */
    bool answered;    /* and has taken effect. */
    uint32_t number;  /* The initiator's; an answer has that of its request. */
    uint32_t length;
    uint32_t immediate;
    uint32_t region;
    uint32_t check;
    uint64_t offset;
    uint64_t operand; /* Of an atomic, and later its result; of a direct write, the address. */
    uint64_t compare; /* Of a direct write, the fabric's key. */
    uint64_t posted_ns;
    struct ferry_span spans[];
};

struct ferry_receive {
    struct ferry_receive *next;
    uint32_t length; /* Its capacity, and once it is filled what was sent. */
    uint32_t immediate;
    uint32_t immediates_before; /* How many of the channel's are reported ahead of it. */
    uint8_t span_count;
    uint8_t status;
    bool shared;
    struct ferry_span spans[FERRY_BUFFERS_MAX];
};

enum {
    FERRY_ANSWER_SIZE = sizeof(struct ferry_queued_op) + sizeof(struct ferry_span)
};

static inline uint32_t ferry_operation_size(uint32_t inline_size)
{
    return (uint32_t)(sizeof(struct ferry_queued_op) +
                      ferry_max64(FERRY_BUFFERS_MAX * sizeof(struct ferry_span),
                                  ferry_round_up(inline_size, sizeof(uint64_t))));
}

static inline bool ferry_operation_is_over(const struct ferry_queued_op *operation)
{
    return operation->taken && (operation->answered || !ferry_entry_awaits_answer(operation->kind));
}

#endif
