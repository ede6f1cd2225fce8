/* Tagged messages, and the model of their matching.
 *
 * Each announced message gets a receive, but with few tags and many wildcards another message often
 * takes it. The model says which may, and the message that went without gets another receive. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "harness/calls/state.h"

static struct calls_receive *receive_of(struct ferry_list *node)
{
    return FERRY_CONTAINER(node, struct calls_receive, node);
}

/* Between a third of the pairs, the receiver asks only for the newest message that has been sent,
 * and for no other until it has that one. */
static bool takes_last_first(const struct ferry_calls *calls, uint32_t from, uint32_t to)
{
    return ferry_random_stream(calls->plan->scenario->run.seed, FOR_TAG, from << 16 | to).state %
               3 ==
           0;
}

/* Those have tags of their own. So has a message that may vanish, so that no other is taken for it.
 */
static uint64_t tag_of(const struct ferry_calls *calls, const struct calls_operation *message)
{
    static const uint64_t tags[] = {0, 0, 1, UINT64_C(1) << 32, FERRY_ANY_TAG - 1};
    const uint64_t bits = calls_bits(&message->plan, FOR_TAG);

    return bits % 6 == 5 || message->twist == TWIST_SOURCE_DEREGISTERS ||
                   takes_last_first(calls, message->plan.from, message->plan.to)
               ? bits >> 1
               : tags[bits % 6];
}

/* Returns whether it was taken. */
static bool judge_post(struct ferry_calls *calls, const struct calls_pair *pair,
                       const struct ferry_operation *plan, int result, uint32_t pending)
{
    if (result == -ENOMEM) {
        calls_report(calls, CALLS_SETUP_FAILURE, "post refused", pair, plan, "it gave -ENOMEM");
        calls_moved(calls);
        calls->wake_ns = calls->now_ns;
    } else {
        calls_returned(calls, "posting a message or its receive", result,
                       pending < calls->capabilities.message_depth ? 0 : -EAGAIN);
    }
    return !result;
}

static void finish_send(struct ferry_calls *calls, struct calls_pair *pair,
                        struct calls_operation *message, enum ferry_status status, bool deliberate)
{
    calls_tell(calls, pair, NULL,
               &(struct calls_control){.kind = CALLS_SEND_OVER,
                                       .status = (uint8_t)status,
                                       .number = message->number,
                                       .causes = deliberate});
    calls_source_finish(calls, message, status);
}

static bool post_send(struct ferry_calls *calls, struct calls_pair *pair,
                      struct calls_operation *message)
{
    const struct calls_memory *memory = message->memory;

    message->id = calls_take_id(&calls->send_ids_taken, &message->plan, FOR_ID);
    if (!judge_post(calls, pair, &message->plan,
                    ferry_client_message_send(calls->client, &pair->address, tag_of(calls, message),
                                              memory->buffers, memory->count, message->id),
                    calls->pending_sends)) {
        calls_give_id(&calls->send_ids_taken, message->id);
        return false;
    }
    calls->pending_sends++;
    message->posted = true;
    message->due_ns = 0;
    message->posted_ns = calls->now_ns;
    message->posted_at = calls->status->progress;
    if (pair->other_job)
        calls_expect_timeout(calls, 0);
    calls_observe(calls, FERRY_WORKLOAD_POSTED, message, 0, FERRY_OK);
    calls_tell(calls, pair, NULL,
               &(struct calls_control){.kind = CALLS_POSTED, .number = message->number});
    calls_make_illegal(calls, pair, NULL, &message->plan);
    return true;
}

/* Deregistering ends a message to a rank that is stopped for good. An empty one stays. */
static void give_up_send(struct ferry_calls *calls, struct calls_operation *message)
{
    message->twisted = true;
    if (message->plan.size) {
        calls_memory_withdraw(calls, message->memory, true);
        return;
    }
    message->stranded = true;
    calls->stranded++;
    calls_memory_release(calls, &message->memory, true);
    message->window->in_flight--;
    message->window = NULL;
    calls->wake_ns = calls->now_ns;
}

static void watch_send(struct ferry_calls *calls, const struct calls_pair *pair,
                       struct calls_operation *message)
{
    const enum calls_twist twist = message->twist;

    if (message->twisted)
        return;
    if (pair->stopped) {
        give_up_send(calls, message);
    } else if ((twist == TWIST_SOURCE_DEREGISTERS || twist == TWIST_SOURCE_CLOSES) &&
               calls_waited(calls, &message->due_ns, calls_delay(calls, &message->plan))) {
        message->twisted = true;
        if (twist == TWIST_SOURCE_CLOSES)
            calls->wants_to_close = true;
        else
            calls_memory_withdraw(calls, message->memory, false);
    }
}

static void advance_sends(struct ferry_calls *calls, struct calls_pair *pair)
{
    bool posting = true;

    FERRY_LIST_EACH(node, &pair->sends) {
        struct calls_operation *message = calls_operation_of(node);

        if (!message->posted &&
            (pair->gone || calls->stranded == calls->capabilities.message_depth)) {
            finish_send(calls, pair, message, FERRY_FLUSHED, true);
            continue;
        }
        if (!message->posted)
            posting = posting && message->ready && calls_memory_held(message->memory) &&
                      (message->twist != TWIST_SOURCE_WAITS ||
                       calls_waited(calls, &message->due_ns, calls->long_wait_ns)) &&
                      post_send(calls, pair, message);
        if (message->posted)
            watch_send(calls, pair, message);
    }
}

static void cancel(struct ferry_calls *calls)
{
    ferry_client_message_cancel(calls->client);
    FERRY_LIST_EACH(node, &calls->receives)
        receive_of(node)->cancelled = true;
    calls_moved(calls);
}

static bool is_awaited(const struct calls_pair *pair, const struct calls_operation *message)
{
    return !pair->gone && !pair->other_job && !message->failed &&
           !(pair->unsure && message->landed);
}

/* Whether a receive for it is sure to be matched. */
static bool is_next(const struct ferry_calls *calls, const struct calls_pair *pair,
                    const struct calls_operation *message)
{
    if (takes_last_first(calls, pair->peer, calls->rank))
        return is_awaited(pair, message) && message->sent;
    FERRY_LIST_EACH(node, &pair->expected) {
        if (is_awaited(pair, calls_operation_of(node)))
            return calls_operation_of(node) == message && message->sent;
    }
    return false;
}

/* Receives that may never be matched must not keep out one that will be. */
static void make_room(struct ferry_calls *calls)
{
    FERRY_LIST_EACH(node, &calls->receives) {
        const struct calls_receive *receive = receive_of(node);

        if (!receive->cancelled &&
            !(receive->meant && is_next(calls, receive->pair, receive->meant))) {
            cancel(calls);
            return;
        }
    }
}

/* `message` is NULL for a receive of anything, with no buffer. */
static bool post_receive(struct ferry_calls *calls, struct calls_pair *pair,
                         struct calls_operation *message)
{
    const struct ferry_operation none = {.bits = ferry_random_next(&calls->random)};
    const struct ferry_operation *plan = message ? &message->plan : &none;
    const uint64_t manner = calls_bits(plan, FOR_MANNER);
    const bool loose =
        !message || !(message->retried || takes_last_first(calls, pair->peer, calls->rank));
    struct calls_memory *memory = message ? message->memory : NULL;
    struct calls_receive wanted = {
        .meant = message,
        .pair = pair,
        .memory = memory,
        .id = calls_take_id(&calls->receive_ids_taken, plan, FOR_RECEIVE_ID),
        .tag = !message || (loose && manner % 3 == 0) ? FERRY_ANY_TAG : tag_of(calls, message),
        .capacity = message ? calls_capacity(message) : 0,
        .any_origin = !message || (loose && calls->has_wildcards && !calls->some_stopped &&
                                   (manner >> 8) % 3 == 0),
    };
    const int result = ferry_client_message_receive(
        calls->client, wanted.any_origin ? NULL : &pair->address, wanted.tag,
        memory ? memory->buffers : NULL, memory ? memory->count : 0, wanted.id);
    struct calls_receive *receive = judge_post(calls, pair, plan, result, calls->pending_receives)
                                        ? CALLS_NEW(calls, struct calls_receive)
                                        : NULL;

    if (!receive) {
        calls_give_id(&calls->receive_ids_taken, wanted.id);
        return false;
    }
    *receive = wanted;
    ferry_list_append(&calls->receives, &receive->node);
    calls->pending_receives++;
    calls_moved(calls);
    if (message) {
        message->receive = receive;
        message->memory = NULL;
        message->due_ns = 0;
    }
    return true;
}

static bool is_newest(const struct calls_pair *pair, const struct calls_operation *message)
{
    const struct calls_operation *newest = NULL;

    FERRY_LIST_EACH(node, &pair->expected) {
        const struct calls_operation *other = calls_operation_of(node);

        if (!is_awaited(pair, other))
            continue;
        if (other->receive)
            return false;
        newest = other->sent ? other : newest;
    }
    return newest == message;
}

static void seek(struct ferry_calls *calls, struct calls_pair *pair,
                 struct calls_operation *message)
{
    const struct calls_layout layout = {
        .end = FOR_TARGET,
        .length = calls_capacity(message),
        .access = FERRY_ACCESS_LOCAL_WRITE,
        .scattered = true,
        .skew = message->plan.target_offset,
    };

    if (!message->memory)
        message->memory = calls_memory_open(calls, pair, &message->plan, &layout);
    if (calls->halted || !calls_memory_held(message->memory))
        return;
    if (!message->ready) {
        message->ready = true;
        calls_tell(calls, pair, NULL,
                   &(struct calls_control){.kind = CALLS_READY, .number = message->number});
    }
    if (takes_last_first(calls, pair->peer, calls->rank) && !pair->other_job &&
        (!message->sent || !is_newest(pair, message)))
        return;
    if (message->retried ? !is_next(calls, pair, message) : !calls_receive_is_due(calls, message))
        return;
    if (!post_receive(calls, pair, message) && is_next(calls, pair, message))
        make_room(calls);
}

static void withdraw(struct ferry_calls *calls, struct calls_receive *receive, bool all)
{
    if (receive->memory && (all ? !receive->abandoned : !receive->deregistered))
        calls_memory_withdraw(calls, receive->memory, all);
    receive->deregistered = true;
    receive->abandoned |= all;
}

static void watch_receive(struct ferry_calls *calls, struct calls_operation *message)
{
    const enum calls_twist twist = message->twist;

    if ((twist != TWIST_TARGET_DEREGISTERS && twist != TWIST_TARGET_DISCONNECTS) ||
        message->twisted || !message->sent ||
        !calls_waited(calls, &message->due_ns, calls_delay(calls, &message->plan)))
        return;
    message->twisted = true;
    if (twist == TWIST_TARGET_DISCONNECTS)
        cancel(calls);
    else
        withdraw(calls, message->receive, false);
}

void calls_messages_advance(struct ferry_calls *calls, struct calls_pair *pair)
{
    advance_sends(calls, pair);
    FERRY_LIST_EACH(node, &pair->expected) {
        struct calls_operation *message = calls_operation_of(node);

        if (message->receive)
            watch_receive(calls, message);
        else if (is_awaited(pair, message) ||
                 (pair->other_job && !pair->gone && !message->retried && !message->failed))
            seek(calls, pair, message);
        else if (pair->gone || message->failed || message->landed)
            calls_memory_release(calls, &message->memory, true);
    }
}

/* A receive that has matched a message of a stopped rank's would wait for its bytes for ever. */
void calls_messages_shun(struct ferry_calls *calls)
{
    FERRY_LIST_EACH(node, &calls->receives) {
        struct calls_receive *receive = receive_of(node);

        if (receive->any_origin || receive->pair->stopped)
            withdraw(calls, receive, true);
    }
}

bool calls_messages_awaited(const struct calls_pair *pair)
{
    FERRY_LIST_EACH(node, &pair->sends) {
        if (!calls_operation_of(node)->stranded)
            return true;
    }
    FERRY_LIST_EACH(node, &pair->expected) {
        const struct calls_operation *message = calls_operation_of(node);

        if (is_awaited(pair, message) || (pair->other_job && !pair->gone && !message->failed))
            return true;
    }
    return false;
}

/* Then it asks for anything, until nothing comes: a message that arrived twice would. */
bool calls_messages_clear(struct ferry_calls *calls)
{
    FERRY_LIST_EACH(node, &calls->receives) {
        if (!receive_of(node)->cancelled)
            cancel(calls);
    }
    if (calls->pending_receives)
        return false;
    if (!calls->may_hold_messages || !calls->has_wildcards)
        return true;
    if (post_receive(calls, &calls->pairs[calls->rank], NULL)) {
        calls->may_hold_messages = false;
        cancel(calls);
    }
    return false;
}

static void complete_send(struct ferry_calls *calls, struct calls_pair *pair,
                          struct calls_operation *message, const struct ferry_event *event)
{
    const enum ferry_status status = event->status;
    const bool deliberate =
        (status == FERRY_LOCAL_ACCESS && message->twisted) ||
        (pair->other_job && (status == FERRY_UNREACHABLE || status == FERRY_TIMED_OUT));

    if (!status && pair->other_job)
        calls_report(calls, CALLS_COMPLETION, "job isolation", pair, &message->plan,
                     "it reached a rank of another job");
    if (!status)
        calls_check_field(calls, pair, &message->plan, "the length of its completion",
                          event->length, message->plan.size);
    if (calls->proxy_lost && calls->capabilities.role == FERRY_ROLE_FAR)
        calls_check_field(calls, pair, &message->plan, "its status with no proxy", status,
                          FERRY_PROXY_LOST);
    /* Later ones share the first one's wait. */
    if (status == FERRY_TIMED_OUT && pair->other_job)
        calls_judge_timeout(calls, pair, &message->plan, message->posted_ns, message->posted_at,
                            message->number == 0);
    calls->pending_sends--;
    calls->stranded -= message->stranded;
    calls_give_id(&calls->send_ids_taken, message->id);
    finish_send(calls, pair, message, status, deliberate);
}

static bool matches(const struct calls_receive *receive, const struct calls_pair *pair,
                    uint64_t tag)
{
    return (receive->any_origin || receive->pair == pair) &&
           (receive->tag == FERRY_ANY_TAG || receive->tag == tag);
}

static struct calls_pair *pair_at(const struct ferry_calls *calls,
                                  const struct ferry_address *address)
{
    FERRY_LIST_EACH(node, &calls->busy) {
        if (memcmp(&calls_pair_of(node)->address, address, sizeof(*address)) == 0)
            return calls_pair_of(node);
    }
    return NULL;
}

/* The oldest that is all that the event says, or else the oldest with its tag. */
static struct calls_operation *identify(const struct ferry_calls *calls,
                                        const struct calls_pair *pair,
                                        const struct calls_receive *receive,
                                        const struct ferry_event *event)
{
    struct calls_operation *likely = NULL;

    FERRY_LIST_EACH(node, &pair->expected) {
        struct calls_operation *message = calls_operation_of(node);
        const struct ferry_operation *plan = &message->plan;

        if (!message->ready || tag_of(calls, message) != event->value)
            continue;
        if (plan->size == event->length &&
            (event->status || calls_memory_holds(receive->memory, plan->bits, plan->size)))
            return message;
        likely = likely ? likely : message;
    }
    return likely;
}

static void judge_order(struct ferry_calls *calls, struct calls_pair *pair,
                        const struct calls_receive *receive, const struct calls_operation *message)
{
    const struct ferry_operation *plan = &message->plan;

    for (struct ferry_list *node = pair->expected.next; node != &message->node; node = node->next) {
        const struct calls_operation *earlier = calls_operation_of(node);

        if (!pair->unsure && !pair->gone && !earlier->failed &&
            earlier->twist != TWIST_SOURCE_DEREGISTERS &&
            matches(receive, pair, tag_of(calls, earlier))) {
            calls_report(calls, CALLS_SETUP_FAILURE, "message order", pair, plan,
                         "its receive passed over operation %" PRIu64, earlier->plan.id);
            pair->unsure = true;
        }
    }
    if (receive->passed_by == pair)
        calls_report(calls, CALLS_COMPLETION, "message matching", pair, plan,
                     "its receive was passed over for an earlier message that it matches");
    /* An older receive of any origin may have been matched already, by another. */
    for (struct ferry_list *node = calls->receives.next; node != &receive->node;
         node = node->next) {
        struct calls_receive *older = receive_of(node);

        if (!matches(older, pair, tag_of(calls, message)) || older->cancelled ||
            older->deregistered)
            continue;
        older->passed_by = pair;
        if (!older->any_origin)
            calls_report(calls, CALLS_COMPLETION, "message matching", pair, plan,
                         "it did not go to the oldest receive that matches");
    }
}

static void complain(struct ferry_calls *calls, struct calls_pair *pair, enum ferry_status status)
{
    pair->unsure = true;
    calls_tell(calls, pair, NULL,
               &(struct calls_control){.kind = CALLS_RECEIVE_FAILED, .status = (uint8_t)status});
}

static void judge_match(struct ferry_calls *calls, struct calls_pair *pair,
                        const struct calls_receive *receive, const struct calls_operation *message,
                        const struct ferry_event *event)
{
    const struct ferry_operation *plan = &message->plan;
    const enum ferry_status status = event->status;

    if (pair->other_job)
        calls_report(calls, CALLS_COMPLETION, "job isolation", pair, plan,
                     "it came from a rank of another job");
    if (!matches(receive, pair, event->value))
        calls_report(calls, CALLS_COMPLETION, "message matching", pair, plan,
                     "it went to a receive for another origin or tag");
    calls_check_field(calls, pair, plan, "the length of its receive", event->length, plan->size);
    if ((status == FERRY_TOO_LONG) != (plan->size > receive->capacity))
        calls_report(calls, CALLS_COMPLETION, "short receive", pair, plan,
                     "its receive of %u bytes completed as \"%s\"", receive->capacity,
                     ferry_status_text(status));
    if (!status || status == FERRY_TOO_LONG)
        calls_memory_check(calls, receive->memory, plan->bits, status ? 0 : plan->size,
                           status ? "forbidden write" : "payload");
    else if (!(status == FERRY_LOCAL_ACCESS && receive->deregistered) &&
             !(status == FERRY_FLUSHED && message->twist == TWIST_SOURCE_DEREGISTERS))
        complain(calls, pair, status);
    judge_order(calls, pair, receive, message);
    calls_observe(calls, FERRY_WORKLOAD_NOTIFIED, message, 0, status);
}

static void take_message(struct ferry_calls *calls, const struct calls_receive *receive,
                         const struct ferry_event *event)
{
    struct calls_pair *pair = pair_at(calls, &event->origin);
    struct calls_operation *message = pair ? identify(calls, pair, receive, event) : NULL;

    calls->may_hold_messages = true;
    if (!message) {
        calls_report(calls, CALLS_COMPLETION, "message matching", pair, NULL,
                     "a message of %" PRIu64 " bytes came with tag 0x%" PRIx64
                     " that its origin has not sent, or that has come before",
                     event->length, event->value);
        return;
    }
    judge_match(calls, pair, receive, message, event);
    if (message->receive)
        message->receive->meant = NULL;
    calls_memory_release(calls, &message->memory, true);
    ferry_list_remove(&message->node);
    FERRY_DELETE(calls->allocator, message);
}

static void take_unmatched(struct ferry_calls *calls, const struct calls_receive *receive,
                           enum ferry_status status)
{
    const bool deliberate = (status == FERRY_FLUSHED && receive->cancelled) ||
                            (status == FERRY_LOCAL_ACCESS && receive->deregistered);

    if (!deliberate && !(calls->proxy_lost &&
                         status == (calls->capabilities.role == FERRY_ROLE_FAR ? FERRY_PROXY_LOST
                                                                               : FERRY_FLUSHED)))
        calls_report(calls, status == FERRY_NO_RESOURCES ? CALLS_SETUP_FAILURE : CALLS_COMPLETION,
                     "receive status", receive->pair, NULL,
                     "a message receive that nothing had matched completed as \"%s\"",
                     ferry_status_text(status));
    if (deliberate && receive->passed_by)
        calls_report(calls, CALLS_COMPLETION, "message matching", receive->pair, NULL,
                     "a receive was passed over for a message that it matches");
    if (status != FERRY_PROXY_LOST)
        calls_memory_check(calls, receive->memory, 0, 0, "forbidden write");
}

static void complete_receive(struct ferry_calls *calls, struct calls_receive *receive,
                             const struct ferry_event *event)
{
    if (receive->meant) {
        receive->meant->receive = NULL;
        receive->meant->retried = true;
    }
    if (receive->pair->muted)
        calls->may_hold_messages = true;
    else if (!event->status || event->length)
        take_message(calls, receive, event);
    else
        take_unmatched(calls, receive, event->status);
    calls->pending_receives--;
    calls_give_id(&calls->receive_ids_taken, receive->id);
    calls_memory_release(calls, &receive->memory, true);
    ferry_list_remove(&receive->node);
    FERRY_DELETE(calls->allocator, receive);
}

void calls_messages_complete(struct ferry_calls *calls, const struct ferry_event *event)
{
    calls_check_field(calls, NULL, NULL, "the connection of a message", event->connection != NULL,
                      0);
    FERRY_LIST_EACH(node, &calls->receives) {
        if (event->op == FERRY_OP_MESSAGE_RECEIVE && receive_of(node)->id == event->id) {
            complete_receive(calls, receive_of(node), event);
            return;
        }
    }
    FERRY_LIST_EACH(busy, &calls->busy) {
        FERRY_LIST_EACH(node, &calls_pair_of(busy)->sends) {
            struct calls_operation *message = calls_operation_of(node);

            if (event->op == FERRY_OP_MESSAGE_SEND && message->posted && message->id == event->id) {
                complete_send(calls, calls_pair_of(busy), message, event);
                return;
            }
        }
    }
    calls_report(calls, CALLS_COMPLETION, "unknown completion", NULL, NULL,
                 "a message's completion came with id 0x%" PRIx64 ", which is not pending",
                 event->id);
}

/* The end that sees a failure cannot know whether the other has just left, so the other judges. */
void calls_messages_hear(struct ferry_calls *calls, struct calls_pair *pair,
                         struct calls_operation *message, const struct calls_control *control)
{
    const bool sent = control->kind == CALLS_SEND_OVER;

    if (message) {
        message->landed = true;
        message->failed = control->status != FERRY_OK;
    }
    if (!control->status || control->causes)
        return;
    pair->unsure = true;
    calls_report(calls, CALLS_SETUP_FAILURE, "failed operation", pair,
                 message ? &message->plan : NULL, "%s completed as \"%s\" at rank %u",
                 sent ? "a message to it" : "the receive of a message of its",
                 ferry_status_text((enum ferry_status)control->status), pair->peer);
}
