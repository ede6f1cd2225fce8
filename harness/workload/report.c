/* Violations and waits, in words. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "harness/workload/state.h"

/* Text in a fixed buffer, cut to fit. */
struct line {
    char *bytes;
    size_t capacity;
};

FERRY_PRINTF(2, 0) static void add_list(struct line *line, const char *format, va_list arguments)
{
    const size_t used = strlen(line->bytes);

    (void)vsnprintf(line->bytes + used, line->capacity - used, format, arguments);
}

FERRY_PRINTF(2, 3) static void add(struct line *line, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    add_list(line, format, arguments);
    va_end(arguments);
}

const char *workload_status_name(enum ferry_status status)
{
    static const char *const names[] = {
        "FERRY_OK",           "FERRY_FLUSHED",     "FERRY_LOCAL_ACCESS", "FERRY_REMOTE_ACCESS",
        "FERRY_TOO_LONG",     "FERRY_TIMED_OUT",   "FERRY_LINK_LOST",    "FERRY_PROXY_LOST",
        "FERRY_REJECTED",     "FERRY_UNREACHABLE", "FERRY_NO_RESOURCES", "FERRY_PROTOCOL",
        "FERRY_DISCONNECTED",
    };

    return (size_t)status < sizeof(names) / sizeof(names[0]) ? names[status] : "an unknown status";
}

static void name_step(struct line *line, const struct step *step)
{
    const struct ferry_operation *operation = &step->operation;

    add(line, "operation %" PRIu64 " (%s of %u bytes, rank %u to rank %u)", operation->id,
        ferry_op_name(operation->op), operation->size, operation->from, operation->to);
}

static void name_exchange(struct line *line, const struct ferry_workload *workload,
                          const struct exchange *exchange)
{
    add(line, "rank %u's %s with rank %u", workload->rank,
        exchange->way == WAY_MESSAGES ? "messages" : "connection", exchange->peer);
}

/* A connection counts as made before all of it is set up, and only success both ways proves the
 * rest. Messages set things up as they go. */
static bool is_established(const struct exchange *exchange)
{
    return exchange && exchange->way != WAY_MESSAGES &&
           exchange->out.stream.landed > exchange->out.stream.first &&
           exchange->in.stream.landed > exchange->in.stream.first;
}

void workload_report(struct ferry_workload *workload, enum verdict verdict, const char *checker,
                     struct exchange *exchange, const struct step *step, const char *format, ...)
{
    const bool fault_may_explain = verdict >= VERDICT_FAILURE;
    struct ferry_violation violation;
    struct line line = {violation.message, sizeof(violation.message)};
    va_list arguments;

    if (workload->halted ||
        (exchange &&
         (exchange->muted || (fault_may_explain && (exchange->must_fail || exchange->suspected)))))
        return;
    violation.corruption = verdict == VERDICT_CORRUPTION;
    violation.fault_may_explain = fault_may_explain;
    violation.timed_out = verdict == VERDICT_SETUP_TIMEOUT;
    violation.in_setup = verdict >= VERDICT_SETUP_FAILURE ||
                         (verdict != VERDICT_LATE_SHORTAGE && !is_established(exchange));
    violation.late = false;
    violation.rank = workload->rank;
    violation.peer = exchange ? exchange->peer : workload->rank;
    violation.checker = checker;
    violation.message[0] = '\0';
    if (step)
        name_step(&line, step);
    else if (exchange)
        name_exchange(&line, workload, exchange);
    else
        add(&line, "rank %u", workload->rank);
    add(&line, ": ");
    va_start(arguments, format);
    add_list(&line, format, arguments);
    va_end(arguments);
    if (fault_may_explain)
        add(&line, ", and no fault accounts for that");
    if (exchange && fault_may_explain)
        exchange->suspected = true;
    workload->halted = !fault_may_explain;
    workload->host->violate(workload->host, &violation);
}

static void describe_source(struct line *line, const struct source *out)
{
    if (out->completed != out->posted) {
        add(line, "; ");
        name_step(line, stream_step(&out->stream, out->completed));
        add(line, " is the oldest of %u that have not completed", out->posted - out->completed);
    } else if (out->flush_pending) {
        add(line, "; a flush has not completed");
    } else if (out->failed && out->stream.has_next) {
        add(line, "; an operation has failed");
    } else if (out->stream.has_next) {
        add(line, "; operation %" PRIu64 " waits for the peer to be ready",
            stream_next(&out->stream)->id);
    }
    if (out->stream.extras->borrowed.region)
        add(line, "; a source region is still registered");
}

static void describe_target(struct line *line, const struct target *in)
{
    if (in->retired != in->stream.drawn) {
        add(line, "; it expects ");
        name_step(line, stream_step(&in->stream, in->retired));
        if (in->retired < in->stream.landed)
            add(line, ", which has completed at its source");
    }
    if (in->receives)
        add(line, "; %u receives are posted", in->receives);
    if (in->stream.extras->borrowed.region)
        add(line, "; a target region is still registered");
}

static const char *exchange_state_words(const struct exchange *exchange)
{
    if (exchange->state == EXCHANGE_IDLE ||
        (exchange->state == EXCHANGE_OPEN && !exchange->peer_greeted))
        return "waiting for the peer's address";
    if (exchange->way == WAY_MESSAGES)
        return "open";
    if (exchange->state != EXCHANGE_OPEN)
        return "ended here, and not at the peer";
    if (!exchange->connected)
        return exchange->connection ? "connecting" : "waiting for the peer to connect";
    if (exchange->disconnected)
        return "disconnecting";
    if (exchange->peer_down || exchange->gone)
        return "ended at the peer, and not here";
    return exchange->finished ? "finished here" : "connected";
}

void ferry_workload_describe(const struct ferry_workload *workload, char *text, size_t capacity)
{
    static const char *const stages[] = {
        [STAGE_ATTACHING] = "waits for its proxy's welcome",
        [STAGE_REGISTERING] = "waits for its memory to be registered",
        [STAGE_DEREGISTERING] = "waits for its memory to be deregistered",
        [STAGE_LOSING] = "has lost its proxy, and waits for its work to be flushed",
    };
    struct line line = {text, capacity};

    if (workload->calls) {
        ferry_calls_describe(workload->calls, text, capacity);
        return;
    }
    text[0] = '\0';
    if (workload->status.phase == FERRY_WORKLOAD_DONE)
        return;
    if (workload->status.phase != FERRY_WORKLOAD_RUNNING)
        add(&line, "rank %u has no proxy\n", workload->rank);
    else if (workload->stage != STAGE_WORKING)
        add(&line, "rank %u %s\n", workload->rank, stages[workload->stage]);
    /* Exchanges with work in flight say the most, so they come first. */
    for (int busy = 1; busy >= 0; busy--) {
        for (uint32_t number = 0; number < workload->exchange_count; number++) {
            const struct exchange *exchange = &workload->exchanges[number];

            if (exchange->state == EXCHANGE_CLOSED ||
                (exchange->out.completed != exchange->out.posted) != busy)
                continue;
            name_exchange(&line, workload, exchange);
            add(&line, ": %s", exchange_state_words(exchange));
            describe_source(&line, &exchange->out);
            describe_target(&line, &exchange->in);
            add(&line, "\n");
        }
    }
}
