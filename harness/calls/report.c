/* Violations and waits, in words. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "harness/calls/state.h"
#include "util/timer.h"

FERRY_PRINTF(3, 4) static void append(char *text, size_t capacity, const char *format, ...)
{
    const size_t used = strlen(text);
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(text + used, capacity - used, format, arguments);
    va_end(arguments);
}

void calls_report(struct ferry_calls *calls, enum calls_verdict verdict, const char *checker,
                  const struct calls_pair *pair, const struct ferry_operation *operation,
                  const char *format, ...)
{
    struct ferry_violation violation = {
        .corruption = verdict == CALLS_CORRUPTION,
        .fault_may_explain = verdict >= CALLS_FAILURE,
        .in_setup = verdict >= CALLS_SETUP_FAILURE,
        .late = verdict == CALLS_LATE,
        .rank = calls->rank,
        .peer = pair ? pair->peer : calls->rank,
        .checker = checker,
    };
    char *text = violation.message;
    const size_t capacity = sizeof(violation.message);
    va_list arguments;

    if (calls->halted || (pair && pair->muted))
        return;
    append(text, capacity, "rank %u", calls->rank);
    if (operation)
        append(text, capacity, ", operation %" PRIu64 " (%s of %u bytes, rank %u to rank %u)",
               operation->id, ferry_op_name(operation->op), operation->size, operation->from,
               operation->to);
    append(text, capacity, ": ");
    va_start(arguments, format);
    (void)vsnprintf(text + strlen(text), capacity - strlen(text), format, arguments);
    va_end(arguments);
    if (violation.fault_may_explain)
        append(text, capacity, ", and no fault accounts for that");
    calls->halted = !violation.fault_may_explain;
    calls->host->violate(calls->host, &violation);
}

static const char *result_words(int result)
{
    return result ? strerror(-result) : "success";
}

bool calls_returned(struct ferry_calls *calls, const char *call, int result, int wanted)
{
    if (result != wanted)
        calls_report(calls, CALLS_COMPLETION, "call result", NULL, NULL,
                     "%s gave %d (%s) instead of %d (%s)", call, result, result_words(result),
                     wanted, result_words(wanted));
    return result == wanted;
}

void calls_check_field(struct ferry_calls *calls, const struct calls_pair *pair,
                       const struct ferry_operation *operation, const char *field, uint64_t value,
                       uint64_t wanted)
{
    if (value != wanted)
        calls_report(calls, CALLS_COMPLETION, "event field", pair, operation,
                     "%s is %" PRIu64 " instead of %" PRIu64, field, value, wanted);
}

void calls_judge_timeout(struct ferry_calls *calls, const struct calls_pair *pair,
                         const struct ferry_operation *operation, uint64_t began_ns,
                         uint64_t began_at, bool alone)
{
    const uint64_t timeout_ns = calls->config->connect_timeout_ns;
    const uint64_t taken_ns = calls->now_ns - began_ns;
    /* The first tick of a core's timer may come at once. */
    const uint64_t tick_ns = ferry_max64(timeout_ns / 512, FERRY_TICK_MIN_NS);
    const bool early = alone && taken_ns + tick_ns < timeout_ns;
    const bool late = !calls->distant && calls->status->progress - began_at <= CALLS_BACKLOG_MIN &&
                      taken_ns > timeout_ns + timeout_ns / 4 + calls->slack_ns;

    if (early || late)
        calls_report(calls, early ? CALLS_SETUP_FAILURE : CALLS_LATE, "timeout", pair, operation,
                     "it timed out after %" PRIu64 " ns, and connect_timeout is %" PRIu64, taken_ns,
                     timeout_ns);
}

void *calls_allocate(struct ferry_calls *calls, size_t size, enum ferry_allocation kind)
{
    void *memory = calls->allocator->allocate(calls->allocator, size, kind);

    if (!memory)
        calls_report(calls, CALLS_COMPLETION, "out of memory", NULL, NULL,
                     "the workload itself could not get %zu bytes", size);
    return memory;
}

static const char *connection_words(const struct calls_connection *connection)
{
    if (connection->ended)
        return "ended here, and not at the peer";
    if (connection->ending)
        return "ending";
    if (connection->peer_ended || connection->pair->gone)
        return "ended at the peer, and not here";
    if (connection->connected)
        return "connected";
    return connection->begun ? "connecting" : "not yet asked for";
}

static void describe_oldest(const struct ferry_list *list, const char *what, char *text,
                            size_t capacity)
{
    const struct calls_operation *oldest = CALLS_FIRST(list, struct calls_operation);

    if (oldest)
        append(text, capacity, "; %s %s %" PRIu64 " %s", ferry_op_name(oldest->plan.op),
               oldest->extra ? "after operation" : "operation", oldest->plan.id, what);
}

static void describe_pair(const struct ferry_calls *calls, const struct calls_pair *pair,
                          char *text, size_t capacity)
{
    FERRY_LIST_EACH(node, &pair->connections) {
        const struct calls_connection *connection = calls_connection_of(node);

        append(text, capacity, "rank %u's connection %s rank %u: %s", calls->rank,
               connection->active ? "to" : "from", pair->peer, connection_words(connection));
        describe_oldest(&connection->pending, "has not completed", text, capacity);
        describe_oldest(&connection->unposted,
                        connection->turned_away ? "waits for room" : "is not yet posted", text,
                        capacity);
        describe_oldest(&connection->expected, "is expected", text, capacity);
        append(text, capacity, "\n");
    }
    if (ferry_list_empty(&pair->sends) && ferry_list_empty(&pair->expected))
        return;
    append(text, capacity, "rank %u's messages with rank %u", calls->rank, pair->peer);
    describe_oldest(&pair->sends, "has not completed", text, capacity);
    describe_oldest(&pair->expected, "is expected", text, capacity);
    append(text, capacity, "\n");
}

void ferry_calls_describe(const struct ferry_calls *calls, char *text, size_t capacity)
{
    text[0] = '\0';
    if (calls->status->phase == FERRY_WORKLOAD_DONE)
        return;
    if (!calls->client || calls->stage == CALLS_ATTACHING)
        append(text, capacity, "rank %u waits for its proxy\n", calls->rank);
    if (!ferry_list_empty(&calls->settling))
        append(text, capacity, "rank %u waits for memory to be registered or deregistered\n",
               calls->rank);
    if (calls->pending_receives)
        append(text, capacity, "rank %u has %u message receives pending\n", calls->rank,
               calls->pending_receives);
    FERRY_LIST_EACH(node, &calls->busy)
        describe_pair(calls, calls_pair_of(node), text, capacity);
}
