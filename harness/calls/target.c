/* The target of operations: provides their memory and receives, and judges what arrives. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "harness/calls/state.h"

enum outcome {
    HAPPENED,
    NOT_HAPPENED,
    UNDEFINED,
};

static bool is_send(const struct calls_operation *operation)
{
    return operation->plan.op == FERRY_OP_SEND;
}

static bool notifies(const struct calls_operation *operation)
{
    return is_send(operation) || operation->plan.op == FERRY_OP_WRITE_IMM;
}

static void provide_memory(struct ferry_calls *calls, struct calls_pair *pair,
                           struct calls_operation *operation)
{
    static const uint32_t rights[] = {
        [FERRY_OP_WRITE] = FERRY_ACCESS_REMOTE_WRITE,
        [FERRY_OP_WRITE_IMM] = FERRY_ACCESS_REMOTE_WRITE,
        [FERRY_OP_SEND] = FERRY_ACCESS_LOCAL_WRITE,
        [FERRY_OP_READ] = FERRY_ACCESS_REMOTE_READ,
        [FERRY_OP_FETCH_ADD] = FERRY_ACCESS_REMOTE_ATOMIC,
        [FERRY_OP_COMPARE_SWAP] = FERRY_ACCESS_REMOTE_ATOMIC,
    };
    const struct ferry_operation *plan = &operation->plan;
    const uint64_t counter = calls_counter_before(plan);
    struct calls_layout layout = {
        .end = FOR_TARGET,
        .length = is_send(operation) ? calls_capacity(operation) : plan->size,
        .access = rights[plan->op],
        .scattered = is_send(operation),
        .renews = operation->twist == TWIST_STALE_KEY,
        .skew = plan->target_offset,
    };

    if (operation->twist == TWIST_NO_RIGHT) {
        layout.denied = layout.access;
        layout.access = FERRY_ACCESS_ALL & ~layout.denied;
    }
    if (calls_is_atomic(plan))
        layout.skew = layout.skew / 8 * 8 +
                      (operation->twist == TWIST_MISALIGNED ? 1 + (uint32_t)(plan->bits % 7) : 0);
    operation->memory = calls_memory_open(calls, pair, plan, &layout);
    if (operation->memory && plan->op == FERRY_OP_READ)
        calls_memory_fill(operation->memory, plan->bits);
    else if (operation->memory && calls_is_atomic(plan))
        memcpy(calls_memory_start(operation->memory), &counter, sizeof(counter));
}

static void judge_bytes(struct ferry_calls *calls, const struct calls_connection *connection,
                        const struct calls_operation *operation, enum outcome outcome)
{
    const struct ferry_operation *plan = &operation->plan;
    uint64_t counter;

    if (!operation->memory)
        return;
    if (plan->op == FERRY_OP_READ) {
        calls_memory_check(calls, operation->memory, plan->bits, plan->size, "source buffer");
    } else if (calls_is_atomic(plan)) {
        memcpy(&counter, calls_memory_start(operation->memory), sizeof(counter));
        if ((outcome == HAPPENED || counter != calls_counter_before(plan)) &&
            (outcome == NOT_HAPPENED || counter != calls_counter_after(plan)))
            calls_report(calls, CALLS_CORRUPTION, "atomicity", connection->pair, plan,
                         "its target went from 0x%" PRIx64 " to 0x%" PRIx64,
                         calls_counter_before(plan), counter);
    } else if (outcome != UNDEFINED) {
        calls_memory_check(calls, operation->memory, plan->bits,
                           outcome == HAPPENED ? plan->size : 0,
                           outcome == HAPPENED ? "payload" : "forbidden write");
    }
}

static void forget(struct ferry_calls *calls, struct calls_operation *operation, bool quiet)
{
    calls_memory_release(calls, &operation->memory, quiet);
    ferry_list_remove(&operation->node);
    FERRY_DELETE(calls->allocator, operation);
}

/* A receive's buffer is ferry's until the receive completes. All else goes at once. */
static void land(struct ferry_calls *calls, struct calls_connection *connection,
                 struct calls_operation *operation)
{
    connection->heard = true;
    if (!operation->ready || calls_must_fail(operation) ||
        (is_send(operation) && !operation->posted))
        calls_report(calls, CALLS_COMPLETION, "bad access allowed", connection->pair,
                     &operation->plan, "it took effect, which it cannot have");
    connection->lost_notification |= operation->failed;
    judge_bytes(calls, connection, operation, HAPPENED);
    operation->landed = true;
    if (!notifies(operation) || operation->notified)
        forget(calls, operation, true);
    else if (!is_send(operation))
        calls_memory_release(calls, &operation->memory, true);
}

void calls_target_landed(struct ferry_calls *calls, struct calls_connection *connection,
                         uint32_t count)
{
    FERRY_LIST_EACH(node, &connection->expected) {
        struct calls_operation *operation = calls_operation_of(node);

        if (operation->extra || operation->number >= count)
            break;
        if (!operation->landed)
            land(calls, connection, operation);
    }
}

static bool post_receive(struct ferry_calls *calls, struct calls_connection *connection,
                         struct calls_operation *operation)
{
    const uint64_t manner = calls_bits(&operation->plan, FOR_MANNER);
    const struct ferry_work work = {
        .id = calls_number(&operation->plan, FOR_RECEIVE_ID),
        .op = FERRY_OP_RECEIVE,
        /* Neither means anything to a receive. */
        .fence = (enum ferry_fence)(manner >> 16 & 3),
        .flags = (uint32_t)(manner >> 18) & (FERRY_UNSIGNALLED | FERRY_MORE),
        .buffer_count = operation->memory ? operation->memory->count : 0,
        .buffers = operation->memory ? operation->memory->buffers : NULL,
    };
    const int result = ferry_client_post(calls->client, connection->handle, &work);

    if (!calls_judge_post(calls, connection, &operation->plan, result, connection->receives,
                          connection->receives))
        return false;
    operation->id = work.id;
    operation->posted = true;
    operation->due_ns = 0;
    connection->receives++;
    calls_moved(calls);
    return true;
}

/* With receives that nothing will be sent for, until one is turned away. */
static void fill_queue(struct ferry_calls *calls, struct calls_connection *connection)
{
    struct calls_operation *spare;

    connection->filled = true;
    while (!calls->halted && (spare = CALLS_NEW(calls, struct calls_operation))) {
        spare->extra = true;
        spare->ready = true;
        spare->plan = connection->first;
        spare->plan.op = FERRY_OP_SEND;
        spare->plan.bits += connection->receives;
        ferry_list_append(&connection->expected, &spare->node);
        if (!post_receive(calls, connection, spare)) {
            forget(calls, spare, true);
            return;
        }
    }
}

static void say_ready(struct ferry_calls *calls, struct calls_connection *connection,
                      struct calls_operation *operation)
{
    const struct calls_memory *memory = operation->memory;
    struct calls_control control = {.kind = CALLS_READY, .number = operation->number};

    if (memory && !is_send(operation)) {
        control.key = memory->key;
        control.offset =
            (uint64_t)(calls_memory_start(memory) - memory->regions->start) + memory->regions->lead;
        control.length = memory->regions->lead + memory->regions->length;
        if (calls_has_short_key(&operation->plan)) {
            ferry_store64(control.key.bytes, memory->short_key);
            control.base = (uintptr_t)calls_region_first(memory->regions);
        }
    }
    operation->ready = true;
    calls_tell(calls, connection->pair, connection, &control);
}

static void twist_in_flight(struct ferry_calls *calls, struct calls_connection *connection,
                            struct calls_operation *operation)
{
    const enum calls_twist twist = operation->twist;

    if ((twist != TWIST_TARGET_DEREGISTERS && twist != TWIST_TARGET_DISCONNECTS) ||
        operation->twisted || !operation->sent || (is_send(operation) && !operation->posted) ||
        !calls_waited(calls, &operation->due_ns, calls_delay(calls, &operation->plan)))
        return;
    if (twist == TWIST_TARGET_DEREGISTERS && operation->memory) {
        connection->own.causes |= 1U << CAUSE_TARGET_GONE;
        calls_memory_withdraw(calls, operation->memory, false);
        operation->twisted = true;
    } else if (twist == TWIST_TARGET_DISCONNECTS && connection->handle &&
               (connection->active || connection->decided)) {
        calls_disconnect(calls, connection);
        operation->twisted = true;
    }
}

void calls_target_advance(struct ferry_calls *calls, struct calls_connection *connection)
{
    const uint64_t manner = calls_bits(&connection->first, FOR_MANNER);
    bool receiving = connection->handle != NULL;

    FERRY_LIST_EACH(node, &connection->expected) {
        struct calls_operation *operation = calls_operation_of(node);

        if (!operation->ready && !operation->memory && operation->plan.op != FERRY_OP_FLUSH)
            provide_memory(calls, connection->pair, operation);
        if (!operation->ready && !calls->halted && calls_memory_held(operation->memory))
            say_ready(calls, connection, operation);
        if (is_send(operation) && !operation->posted)
            receiving = receiving && operation->ready && calls_receive_is_due(calls, operation) &&
                        post_receive(calls, connection, operation);
        twist_in_flight(calls, connection, operation);
    }
    if (receiving && connection->peer_last && !connection->filled && manner >> 10 & 1 &&
        calls->capabilities.queue_depth <= 16U << (manner >> 11) % 9)
        fill_queue(calls, connection);
}

/* Promise 3: all that came before it has arrived. Only a fence says so of a read. */
static void land_earlier(struct ferry_calls *calls, struct calls_connection *connection,
                         const struct calls_operation *notified)
{
    FERRY_LIST_EACH(node, &connection->expected) {
        struct calls_operation *operation = calls_operation_of(node);

        if (operation == notified)
            return;
        if (!operation->landed && (operation->plan.op != FERRY_OP_READ || notified->plan.fence ||
                                   calls_must_fail(operation)))
            land(calls, connection, operation);
    }
}

static struct calls_operation *next_notification(const struct calls_connection *connection,
                                                 bool receives_only)
{
    FERRY_LIST_EACH(node, &connection->expected) {
        struct calls_operation *operation = calls_operation_of(node);

        if (!operation->notified && (receives_only ? is_send(operation) : notifies(operation)))
            return operation;
    }
    return NULL;
}

static void fail_receive(struct ferry_calls *calls, struct calls_connection *connection,
                         struct calls_operation *operation, const struct ferry_event *event)
{
    const struct calls_pair *pair = connection->pair;
    const bool too_long = event->status == FERRY_TOO_LONG;
    const bool allowed = event->status == FERRY_FLUSHED ||
                         (too_long && operation->twist == TWIST_SHORT_RECEIVE) ||
                         (event->status == FERRY_LOCAL_ACCESS && operation->twisted);

    if (!allowed || (connection->receive_failed && event->status != FERRY_FLUSHED))
        calls_report(calls, CALLS_COMPLETION, "receive status", pair, &operation->plan,
                     "its receive completed as \"%s\"", ferry_status_text(event->status));
    if (too_long)
        calls_check_field(calls, pair, &operation->plan, "the length that was too long",
                          event->length, operation->plan.size);
    if (operation->twist == TWIST_SHORT_RECEIVE)
        judge_bytes(calls, connection, operation, NOT_HAPPENED);
    operation->failed = true;
    connection->receive_failed = true;
    connection->ending |= event->status == FERRY_FLUSHED;
    calls_memory_release(calls, &operation->memory, true);
}

void calls_target_notify(struct ferry_calls *calls, struct calls_connection *connection,
                         const struct ferry_event *event)
{
    const struct calls_pair *pair = connection->pair;
    const bool received = event->kind == FERRY_EVENT_COMPLETION;
    struct calls_operation *operation = next_notification(connection, event->status != FERRY_OK);

    if (!operation || is_send(operation) != received || (received && !operation->posted) ||
        (!event->status &&
         (operation->extra || connection->receive_failed || !connection->connected))) {
        calls_report(calls, CALLS_COMPLETION, "notification order", pair,
                     operation ? &operation->plan : NULL, "%s came that is not due",
                     received ? "the completion of a receive" : "an immediate");
        return;
    }

    const struct ferry_operation *plan = &operation->plan;

    calls_check_field(calls, pair, plan, "the id of its notification", event->id,
                      received ? operation->id : connection->id);
    calls_observe(calls, FERRY_WORKLOAD_NOTIFIED, operation, 0, event->status);
    connection->receives -= received;
    if (event->status) {
        operation->notified = true;
        fail_receive(calls, connection, operation, event);
        return;
    }
    calls_check_field(calls, pair, plan, "the length of its notification", event->length,
                      plan->size);
    calls_check_field(calls, pair, plan, "its immediate", event->immediate,
                      (uint32_t)calls_number(plan, FOR_IMMEDIATE));
    land_earlier(calls, connection, operation);
    operation->notified = true;
    land(calls, connection, operation);
}

/* What was reported eagerly arrives before an orderly disconnect of its own source's. */
static uint32_t surely_arrived(const struct calls_connection *connection)
{
    const bool orderly = connection->peers.causes == 1U << CAUSE_DISCONNECT &&
                         !connection->own.causes && connection->own.status == FERRY_DISCONNECTED &&
                         connection->peers.status == FERRY_DISCONNECTED;

    return connection->peer_ended && orderly ? connection->peers.reported : 0;
}

void calls_target_close(struct ferry_calls *calls, struct calls_connection *connection)
{
    calls_target_landed(calls, connection, surely_arrived(connection));
    FERRY_LIST_EACH(node, &connection->expected) {
        struct calls_operation *operation = calls_operation_of(node);
        const bool unposted =
            connection->peer_ended && operation->number >= connection->peers.posted;

        if (operation->landed)
            connection->lost_notification = true;
        if (!operation->landed)
            judge_bytes(calls, connection, operation,
                        calls_must_fail(operation) || unposted || connection->pair->other_job
                            ? NOT_HAPPENED
                            : UNDEFINED);
        forget(calls, operation, false);
    }
}
