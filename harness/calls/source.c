/* The source of operations: announces them, posts them and judges their completions. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "harness/calls/state.h"

struct calls_operation *calls_announce(struct ferry_calls *calls, struct calls_pair *pair,
                                       struct calls_connection *connection,
                                       const struct ferry_operation *plan)
{
    struct calls_operation *operation = CALLS_NEW(calls, struct calls_operation);
    const struct calls_layout layout = {
        .end = FOR_SOURCE,
        .length = plan->size,
        .access = plan->op == FERRY_OP_READ ? FERRY_ACCESS_LOCAL_WRITE : 0,
        .scattered = true,
        .skew = plan->source_offset,
    };

    if (!operation)
        return NULL;
    operation->plan = *plan;
    operation->twist = calls_draw_twist(calls, pair, plan);
    if (connection)
        connection->twisted |= operation->twist != TWIST_NONE;
    operation->number = connection ? connection->announced++ : pair->messages++;
    if (!calls_is_atomic(plan) && plan->op != FERRY_OP_FLUSH)
        operation->memory = calls_memory_open(calls, pair, plan, &layout);
    if (operation->memory && plan->op != FERRY_OP_READ)
        calls_memory_fill(operation->memory, plan->bits);
    ferry_list_append(connection ? &connection->unposted : &pair->sends, &operation->node);
    calls_tell(calls, pair, connection,
               &(struct calls_control){.kind = CALLS_ANNOUNCE,
                                       .twist = (uint8_t)operation->twist,
                                       .number = operation->number,
                                       .operation = *plan});
    return operation;
}

void calls_observe(struct ferry_calls *calls, enum ferry_workload_event event,
                   const struct calls_operation *operation, uint32_t sequence,
                   enum ferry_status status)
{
    calls_moved(calls);
    if (operation->extra)
        return;
    calls->status->tally.posted += event == FERRY_WORKLOAD_POSTED;
    if (calls->host->observe)
        calls->host->observe(calls->host, event, &operation->plan, sequence, status);
}

void calls_source_finish(struct ferry_calls *calls, struct calls_operation *operation,
                         enum ferry_status status)
{
    const struct ferry_operation *plan = &operation->plan;
    struct ferry_tally *tally = &calls->status->tally;

    if (plan->op != FERRY_OP_READ)
        calls_memory_check(calls, operation->memory, plan->bits, plan->size, "source buffer");
    else if (!status)
        calls_memory_check(calls, operation->memory, plan->bits, plan->size, "payload");
    else if (!operation->posted || calls_must_fail(operation))
        calls_memory_check(calls, operation->memory, 0, 0, "forbidden write");
    calls_memory_release(calls, &operation->memory, true);
    if (operation->posted && !operation->extra) {
        tally->completed += !status;
        tally->failed += status != FERRY_OK;
        tally->bytes += status ? 0 : plan->size;
        calls_observe(calls, FERRY_WORKLOAD_COMPLETED, operation, 0, status);
    }
    if (operation->window) {
        operation->window->in_flight--;
        calls->wake_ns = calls->now_ns;
    }
    ferry_list_remove(&operation->node);
    FERRY_DELETE(calls->allocator, operation);
}

void calls_disconnect(struct ferry_calls *calls, struct calls_connection *connection)
{
    const bool undecided = !connection->active && !connection->decided;

    /* To repeat it is allowed, and changes nothing. */
    ferry_client_disconnect(calls->client, connection->handle);
    if (connection->ending)
        return;
    connection->own.causes |= 1U << (undecided ? CAUSE_REJECT : CAUSE_DISCONNECT);
    connection->decided = true;
    connection->ending = true;
    calls_moved(calls);
    calls_tell(calls, connection->pair, connection,
               &(struct calls_control){.kind = CALLS_DISCONNECTING});
}

bool calls_judge_post(struct ferry_calls *calls, struct calls_connection *connection,
                      const struct ferry_operation *operation, int result, uint32_t least,
                      uint32_t most)
{
    const uint32_t depth = calls->capabilities.queue_depth;
    const struct calls_pair *pair = connection->pair;

    if (result == -ENOTCONN)
        connection->ending = true;
    else if (result && result != -EAGAIN)
        calls_report(calls, CALLS_COMPLETION, "post refused", pair, operation,
                     "sound work was refused: %s", strerror(-result));
    else if (connection->ending)
        calls_report(calls, CALLS_COMPLETION, "call result", pair, operation,
                     "a post on a connection that is ending did not give -ENOTCONN");
    else if (!result && least >= depth)
        calls_report(calls, CALLS_COMPLETION, "queue depth", pair, operation,
                     "it was taken with %u pending, and queue_depth is %u", least, depth);
    else if (result && most < depth)
        calls_report(calls, CALLS_SETUP_FAILURE, "queue depth", pair, operation,
                     "it was turned away with %u pending, and queue_depth is %u", most, depth);
    return !result;
}

/* Unsignalled operations at the head of the queue may have left it unseen. */
uint32_t calls_surely_pending(const struct calls_connection *connection)
{
    uint32_t count = connection->pending_count;

    FERRY_LIST_EACH(node, &connection->pending) {
        if (!calls_operation_of(node)->plan.unsignalled)
            break;
        count--;
    }
    return count;
}

static uint64_t bad_offset(const struct calls_operation *operation, struct ferry_random *random)
{
    const uint64_t unit = calls_is_atomic(&operation->plan) ? sizeof(uint64_t) : 1;
    const uint64_t size = operation->plan.size;
    const uint64_t slack = operation->region_length - operation->offset - size;
    const uint64_t offsets[] = {
        operation->offset + ferry_round_up(slack + 1, unit),
        operation->offset + (UINT64_C(1) << 32),
        operation->offset + (UINT64_C(1) << 63),
        0 - ferry_max64(size, 1),
        0 - unit,
    };

    return offsets[ferry_random_below(random, 2) ? 0 : ferry_random_below(random, 5)];
}

static void aim(const struct ferry_calls *calls, const struct calls_operation *operation,
                struct ferry_work *work, struct ferry_key *key)
{
    struct ferry_random random = calls_random(&operation->plan, FOR_DETAIL);
    const bool is_short = calls_has_short_key(&operation->plan);
    const uint32_t bit = ferry_random_below(&random, is_short ? 64 : 8 * sizeof(key->bytes));

    work->key = key;
    if (operation->twist == TWIST_OWN_KEY) {
        *key = calls->spare->key;
        work->offset = 0;
        return;
    }
    *key = operation->key;
    if (operation->twist == TWIST_FORGED_KEY)
        key->bytes[bit / 8] ^= (uint8_t)(1U << bit % 8);
    if (is_short)
        ferry_key_expand(ferry_load64(key->bytes), key);
    work->offset =
        operation->base +
        (operation->twist == TWIST_BAD_RANGE ? bad_offset(operation, &random) : operation->offset);
}

static bool may_complete_eagerly(const struct ferry_calls *calls,
                                 const struct calls_operation *operation)
{
    return calls->capabilities.eager_completion && operation->plan.op <= FERRY_OP_SEND;
}

static void take_post(struct ferry_calls *calls, struct calls_connection *connection,
                      struct calls_operation *operation)
{
    ferry_list_remove(&operation->node);
    ferry_list_append(&connection->pending, &operation->node);
    connection->pending_count++;
    connection->own.posted += !operation->extra;
    connection->needs_flush =
        operation->plan.unsignalled ||
        (calls->capabilities.eager_completion && operation->plan.op != FERRY_OP_FLUSH);
    if (calls_must_fail(operation))
        connection->own.causes |= 1U
                                  << (operation->twist == TWIST_SHORT_RECEIVE ? CAUSE_SHORT_RECEIVE
                                                                              : CAUSE_BAD_ACCESS);
    operation->posted = true;
    operation->due_ns = 0;
    calls_observe(calls, FERRY_WORKLOAD_POSTED, operation, connection->sequence++, FERRY_OK);
    if (operation->twist >= TWIST_TARGET_DEREGISTERS)
        calls_tell(calls, connection->pair, connection,
                   &(struct calls_control){.kind = CALLS_POSTED, .number = operation->number});
}

/* Fields that the operation does not use hold noise. */
static bool post(struct ferry_calls *calls, struct calls_connection *connection,
                 struct calls_operation *operation)
{
    const struct ferry_operation *plan = &operation->plan;
    const bool keyed = plan->op != FERRY_OP_SEND && plan->op != FERRY_OP_FLUSH;
    struct ferry_buffer buffers[FERRY_BUFFERS_MAX];
    struct ferry_key key;
    struct ferry_work work = {
        .id = calls_take_id(&connection->ids_taken, plan, FOR_ID),
        .op = (enum ferry_op)plan->op,
        .fence = (enum ferry_fence)plan->fence,
        .flags = (plan->unsignalled ? FERRY_UNSIGNALLED : 0U) |
                 (calls_bits(plan, FOR_MANNER) % 4 ? 0U : FERRY_MORE),
        .offset = plan->bits,
        .immediate = (uint32_t)calls_number(plan, FOR_IMMEDIATE),
        .operand = calls_number(plan, FOR_OPERAND),
        .compare = calls_compare(plan),
    };

    if (operation->memory && operation->memory->count) {
        memcpy(buffers, operation->memory->buffers, sizeof(buffers));
        work.buffers = buffers;
        work.buffer_count = operation->memory->count;
    }
    if (keyed)
        aim(calls, operation, &work, &key);
    operation->id = work.id;

    const int result = ferry_client_post(calls->client, connection->handle, &work);

    if (calls_judge_post(calls, connection, plan, result, calls_surely_pending(connection),
                         connection->pending_count)) {
        take_post(calls, connection, operation);
        if (!operation->extra)
            calls_make_illegal(calls, connection->pair, connection, plan);
        return true;
    }
    calls_give_id(&connection->ids_taken, work.id);
    connection->turned_away = true;
    return false;
}

static void post_flush(struct ferry_calls *calls, struct calls_connection *connection)
{
    struct calls_operation *flush = CALLS_NEW(calls, struct calls_operation);

    if (!flush)
        return;
    flush->extra = true;
    flush->plan = (struct ferry_operation){
        .id = connection->first.id,
        .bits = connection->first.bits + connection->sequence + 1,
        .from = (uint16_t)calls->rank,
        .to = (uint16_t)connection->pair->peer,
        .op = FERRY_OP_FLUSH,
    };
    if (!post(calls, connection, flush))
        FERRY_DELETE(calls->allocator, flush);
}

static bool is_postable(const struct calls_operation *operation)
{
    return operation->ready && calls_memory_held(operation->memory);
}

static void twist_in_flight(struct ferry_calls *calls, struct calls_connection *connection,
                            struct calls_operation *operation)
{
    const enum calls_twist twist = operation->twist;

    if (operation->twisted ||
        (twist != TWIST_SOURCE_DEREGISTERS && twist != TWIST_SOURCE_DISCONNECTS &&
         twist != TWIST_SOURCE_CLOSES) ||
        !calls_waited(calls, &operation->due_ns, calls_delay(calls, &operation->plan)))
        return;
    /* That would reject the request with no private data, which the peer is not told to expect. */
    if (twist == TWIST_SOURCE_DISCONNECTS && !connection->active && !connection->decided)
        return;
    operation->twisted = true;
    if (twist == TWIST_SOURCE_DISCONNECTS) {
        calls_disconnect(calls, connection);
    } else if (twist == TWIST_SOURCE_CLOSES) {
        calls->wants_to_close = true;
    } else {
        connection->own.causes |= 1U << CAUSE_SOURCE_GONE;
        calls_memory_withdraw(calls, operation->memory, false);
    }
}

/* After -EAGAIN it tries again only once it has been told of room. */
void calls_source_advance(struct ferry_calls *calls, struct calls_connection *connection)
{
    const uint64_t manner = calls_bits(&connection->first, FOR_MANNER);
    struct calls_operation *next;

    while ((next = CALLS_FIRST(&connection->unposted, struct calls_operation)) &&
           !connection->turned_away && is_postable(next)) {
        /* Half of the connections post in bursts, which fill queues. */
        if (manner >> 8 & 1 && !is_postable(calls_operation_of(connection->unposted.previous)))
            break;
        if (next->twist == TWIST_SOURCE_WAITS && !connection->ending &&
            !calls_waited(calls, &next->due_ns, calls->long_wait_ns))
            break;
        if (!post(calls, connection, next))
            break;
    }
    /* The window may be full of operations whose success nothing has reported. */
    if (connection->needs_flush && !connection->turned_away && (!next || manner >> 9 & 1))
        post_flush(calls, connection);
    FERRY_LIST_EACH(node, &connection->pending)
        twist_in_flight(calls, connection, calls_operation_of(node));
}

static void retire(struct ferry_calls *calls, struct calls_connection *connection,
                   struct calls_operation *operation, enum ferry_status status)
{
    connection->pending_count--;
    calls_give_id(&connection->ids_taken, operation->id);
    calls_source_finish(calls, operation, status);
}

static void succeed(struct ferry_calls *calls, struct calls_connection *connection,
                    struct calls_operation *operation)
{
    const struct calls_pair *pair = connection->pair;
    const bool eager = may_complete_eagerly(calls, operation);

    connection->doomed |= calls_must_fail(operation);
    if (pair->other_job)
        calls_report(calls, CALLS_COMPLETION, "job isolation", pair, &operation->plan,
                     "it succeeded on a rank of another job");
    else if (!connection->connected)
        calls_report(calls, CALLS_COMPLETION, "connected", pair, &operation->plan,
                     "it succeeded before its connection was made");
    else if (connection->failed)
        calls_report(calls, CALLS_COMPLETION, "flush after error", pair, &operation->plan,
                     "it succeeded, or had no event, after an error on its connection");
    else if (connection->doomed && !eager)
        calls_report(calls, CALLS_COMPLETION, "bad access allowed", pair, &operation->plan,
                     "it succeeded, although it or an earlier operation had to fail");
    connection->own.reported += !operation->extra;
    if (!calls->capabilities.eager_completion || operation->plan.op == FERRY_OP_FLUSH) {
        connection->confirmed = connection->own.reported;
        connection->unconfirmed = false;
    } else {
        connection->unconfirmed = true;
    }
    retire(calls, connection, operation, FERRY_OK);
}

static void tell_landed(struct ferry_calls *calls, struct calls_connection *connection)
{
    if (connection->told == connection->confirmed)
        return;
    connection->told = connection->confirmed;
    calls_tell(calls, connection->pair, connection,
               &(struct calls_control){.kind = CALLS_LANDED, .number = connection->told});
}

static void fail(struct ferry_calls *calls, struct calls_connection *connection,
                 struct calls_operation *operation, enum ferry_status status)
{
    const enum ferry_status due =
        operation->twist == TWIST_SHORT_RECEIVE ? FERRY_TOO_LONG : FERRY_REMOTE_ACCESS;

    if (!connection->failed)
        connection->misblamed =
            !connection->doomed && (!calls_must_fail(operation) || status != due);
    if (status == FERRY_DISCONNECTED || (status != FERRY_FLUSHED && connection->blame))
        calls_report(calls, CALLS_COMPLETION, "flush after error", connection->pair,
                     &operation->plan, "it completed as \"%s\" instead of flushed",
                     ferry_status_text(status));
    if (status != FERRY_FLUSHED)
        connection->blame = status;
    connection->failed = true;
    connection->ending = true;
    retire(calls, connection, operation, status);
}

void calls_source_complete(struct ferry_calls *calls, struct calls_connection *connection,
                           const struct ferry_event *event)
{
    const struct calls_pair *pair = connection->pair;
    struct calls_operation *operation;

    connection->turned_away = false;
    while ((operation = CALLS_FIRST(&connection->pending, struct calls_operation)) &&
           operation->id != event->id && operation->plan.unsignalled)
        succeed(calls, connection, operation);
    if (!operation || operation->id != event->id) {
        calls_report(calls, CALLS_COMPLETION, operation ? "completion order" : "unknown completion",
                     pair, operation ? &operation->plan : NULL,
                     "a completion came with id 0x%" PRIx64 ", which is not the next that is due",
                     event->id);
        return;
    }

    const struct ferry_operation *plan = &operation->plan;

    calls_check_field(calls, pair, plan, "the op of its completion", event->op, plan->op);
    if (event->status) {
        fail(calls, connection, operation, event->status);
    } else {
        if (plan->unsignalled)
            calls_report(calls, CALLS_COMPLETION, "unsignalled success", pair, plan,
                         "it raised an event");
        calls_check_field(calls, pair, plan, "the length of its completion", event->length,
                          plan->size);
        if (calls_is_atomic(plan) && !calls_must_fail(operation))
            calls_check_field(calls, pair, plan, "the old value", event->value,
                              calls_counter_before(plan));
        succeed(calls, connection, operation);
    }
    tell_landed(calls, connection);
}

void calls_source_flushed(struct ferry_calls *calls, struct calls_connection *connection,
                          const char *when)
{
    FERRY_LIST_EACH(node, &connection->pending) {
        struct calls_operation *operation = calls_operation_of(node);

        if (connection->pair->muted) {
            retire(calls, connection, operation, FERRY_FLUSHED);
            continue;
        }
        if (!operation->plan.unsignalled)
            calls_report(calls, CALLS_COMPLETION, "completion order", connection->pair,
                         &operation->plan, "it had not completed %s", when);
        succeed(calls, connection, operation);
    }
    tell_landed(calls, connection);
}
