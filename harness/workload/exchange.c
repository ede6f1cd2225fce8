/* The life of an exchange: greet, connect, work, disconnect, and after a failure start again with
 * the operations that are left. */
#include <errno.h>
#include <string.h>

#include "harness/workload/state.h"

enum {
    FRUITLESS_MAX = 4, /* Connections in a row that carried nothing, before the ranks give up. */
    DEAF_SERVICE = WORKLOAD_SERVICE + 1,
    GREETING_SIZE = 8,
};

/* Private data: rank, way, purpose and generation, then random bytes, to a random length. */
enum purpose {
    PURPOSE_CONNECT,
    PURPOSE_BE_REJECTED,
    PURPOSE_ACCEPT,
    PURPOSE_REJECT,
};

static size_t write_private_data(const struct exchange *exchange, uint32_t author,
                                 enum purpose purpose, uint8_t bytes[FERRY_PRIVATE_DATA_MAX])
{
    const uint64_t key =
        ferry_random_mix(exchange->bits + (uint64_t)exchange->generation * 4 + purpose);
    const size_t filler = key % (FERRY_PRIVATE_DATA_MAX - GREETING_SIZE + 1);

    ferry_store16(bytes, (uint16_t)author);
    bytes[2] = exchange->way;
    bytes[3] = (uint8_t)purpose;
    ferry_store32(bytes + 4, exchange->generation);
    ferry_payload_fill(bytes + GREETING_SIZE, filler, key, 0);
    return GREETING_SIZE + filler;
}

static bool is_private_data(const struct exchange *exchange,
                            const struct ferry_connection *connection, enum purpose purpose)
{
    uint8_t expected[FERRY_PRIVATE_DATA_MAX];
    const size_t expected_length = write_private_data(exchange, exchange->peer, purpose, expected);
    size_t length = 0;
    const void *bytes = ferry_private_data(connection, &length);

    return length == expected_length && memcmp(bytes, expected, length) == 0;
}

static bool judge_private_data(struct ferry_workload *workload, struct exchange *exchange,
                               const struct ferry_connection *connection, enum purpose purpose)
{
    const bool right = is_private_data(exchange, connection, purpose);

    if (!right)
        workload_report(workload, VERDICT_CORRUPTION, "private data", exchange, NULL,
                        "the private data that arrived is not what the peer gave");
    return right;
}

static void connect_to_peer(struct ferry_workload *workload, struct exchange *exchange)
{
    uint8_t bytes[FERRY_PRIVATE_DATA_MAX];
    const size_t length = write_private_data(
        exchange, workload->rank, exchange->probe ? PURPOSE_BE_REJECTED : PURPOSE_CONNECT, bytes);
    const int error = ferry_client_connect(
        workload->client, &exchange->greeting->address,
        exchange->probe == FERRY_UNREACHABLE ? DEAF_SERVICE : WORKLOAD_SERVICE, bytes, length,
        work_id(exchange, WORK_OPERATION, 0), &exchange->connection);

    if (error) {
        workload_report(workload, VERDICT_SETUP_FAILURE, "failed connection", exchange, NULL,
                        "connecting failed: %s", strerror(-error));
        exchange->state = EXCHANGE_ENDING;
        return;
    }
    /* Half the exchanges post at once, and the others when they are connected. */
    exchange->may_post = !exchange->probe && exchange->bits & 4;
}

static struct exchange *find_requester(const struct ferry_workload *workload, const uint8_t *bytes,
                                       size_t length)
{
    if (length < GREETING_SIZE || ferry_load16(bytes) >= workload->plan->ranks ||
        bytes[2] >= WAY_MESSAGES || bytes[3] > PURPOSE_BE_REJECTED)
        return NULL;
    struct exchange *exchange = workload_exchange(workload, ferry_load16(bytes), bytes[2]);

    return exchange && !exchange->active ? exchange : NULL;
}

static void accept_request(struct ferry_workload *workload, struct exchange *exchange,
                           struct ferry_connection *connection)
{
    uint8_t bytes[FERRY_PRIVATE_DATA_MAX];
    const size_t length = write_private_data(exchange, workload->rank, PURPOSE_ACCEPT, bytes);
    const int error = ferry_client_accept(workload->client, connection, bytes, length,
                                          work_id(exchange, WORK_OPERATION, 0));

    if (error) {
        workload_report(workload, VERDICT_SETUP_FAILURE, "failed connection", exchange, NULL,
                        "accepting failed: %s", strerror(-error));
        ferry_client_disconnect(workload->client, connection);
        return;
    }
    exchange->connection = connection;
    exchange->may_post = exchange->bits & 8;
    workload_schedule(workload, exchange);
}

void workload_exchange_request(struct ferry_workload *workload, const struct ferry_event *event)
{
    size_t length = 0;
    const uint8_t *request = ferry_private_data(event->connection, &length);
    struct exchange *exchange = find_requester(workload, request, length);
    uint8_t answer[FERRY_PRIVATE_DATA_MAX];
    size_t answer_length = 0;

    /* It may be garbage from a distrusted peer, and cannot be told whose. */
    const bool suspect = workload->distrusts &&
                         !(exchange && is_private_data(exchange, event->connection, request[3]));

    if (!exchange && !suspect) {
        workload_report(workload, VERDICT_FAILURE, "private data", NULL, NULL,
                        "a request to connect came with %zu bytes that no peer gave", length);
    } else if (suspect || ferry_load32(request + 4) != exchange->generation ||
               exchange->state != EXCHANGE_OPEN || exchange->gone || exchange->peer_down) {
        /* Garbage, or one that the peer has given up: it is only rejected. */
    } else if (!judge_private_data(workload, exchange, event->connection, request[3])) {
        return;
    } else if (event->value != WORKLOAD_SERVICE ||
               (exchange->peer_greeted && memcmp(&event->origin, &exchange->greeting->address,
                                                 sizeof(exchange->greeting->address)) != 0)) {
        workload_report(workload, VERDICT_COMPLETION, "connect request", exchange, NULL,
                        "its request came with another origin or service");
    } else if (request[3] == PURPOSE_BE_REJECTED) {
        answer_length = write_private_data(exchange, workload->rank, PURPOSE_REJECT, answer);
    } else if (exchange->connection) {
        workload_report(workload, VERDICT_COMPLETION, "connect request", exchange, NULL,
                        "its request came twice");
    } else {
        accept_request(workload, exchange, event->connection);
        return;
    }
    /* If this fails, the connection is ending anyway. */
    (void)ferry_client_reject(workload->client, event->connection, answer, answer_length);
}

void workload_exchange_connected(struct ferry_workload *workload, struct exchange *exchange)
{
    if (exchange->connected || exchange->probe)
        workload_report(workload, VERDICT_COMPLETION, "connected", exchange, NULL, "it was made %s",
                        exchange->probe ? "though nobody accepted it" : "twice");
    else if (exchange->active)
        judge_private_data(workload, exchange, exchange->connection, PURPOSE_ACCEPT);
    exchange->connected = true;
    exchange->may_post = !exchange->disconnected;
}

static void drop_connection(struct ferry_workload *workload, struct exchange *exchange,
                            bool severed)
{
    workload_source_end(workload, exchange, severed);
    workload_control_landed(workload, exchange);
    exchange->connection = NULL;
    exchange->may_post = false;
    exchange->state = EXCHANGE_ENDING;
}

void workload_exchange_disconnected(struct ferry_workload *workload, struct exchange *exchange,
                                    enum ferry_status status)
{
    if (exchange->probe && exchange->probe == status && !exchange->disconnected) {
        if (status == FERRY_REJECTED && !exchange->peer_down && !exchange->gone)
            judge_private_data(workload, exchange, exchange->connection, PURPOSE_REJECT);
        exchange->probe = FERRY_OK;
        exchange->connection = NULL;
        return;
    }
    if (exchange->in.receives)
        workload_report(workload, VERDICT_COMPLETION, "receive order", exchange, NULL,
                        "it ended with %u receives that never completed", exchange->in.receives);
    /* A connection has all that it needs before it is announced. */
    if (exchange->connected && status == FERRY_NO_RESOURCES)
        workload_report(workload, VERDICT_LATE_SHORTAGE, "late shortage", exchange, NULL,
                        "it was announced as made, and then ended for want of resources");
    else if (!exchange->finished)
        workload_report(workload,
                        exchange->connected         ? VERDICT_FAILURE
                        : status == FERRY_TIMED_OUT ? VERDICT_SETUP_TIMEOUT
                                                    : VERDICT_SETUP_FAILURE,
                        "failed connection", exchange, NULL, "it ended as %s %s",
                        workload_status_name(status),
                        exchange->connected ? "with work left to do" : "before it was made");
    drop_connection(workload, exchange, exchange->muted);
}

static void rewind_streams(const struct ferry_directory *directory, struct exchange *exchange)
{
    struct source *out = &exchange->out;
    struct target *in = &exchange->in;

    workload_stream_rewind(directory, &out->stream, out->posted);
    out->reported = out->settling = out->posted;
    out->sequence = 0;
    out->failed = out->disconnecting = false;
    out->stream.extras->counter_balance = 0;
    workload_stream_rewind(directory, &in->stream, in->posted);
    in->retired = in->verified = in->notified = in->receiving = in->received = in->posted;
    in->receives = 0;
    in->failed = in->counted = false;
    in->stream.extras->due_ns = 0;
}

/* Both ends are down, so nothing touches the slots. They decide alike whether to go on. */
static void restart(struct ferry_workload *workload, struct exchange *exchange)
{
    if (!exchange->peer_down) {
        exchange->in.posted = exchange->in.stream.ready;
        workload->counter_unsure |= exchange->in.counted;
    }
    const bool carried = exchange->out.posted != exchange->out.stream.first ||
                         exchange->in.posted != exchange->in.stream.first;

    workload_target_clear(workload, exchange);
    rewind_streams(workload->directory, exchange);
    exchange->fruitless = carried ? 0 : (uint8_t)(exchange->fruitless + 1);
    if (exchange->gone || exchange->fruitless == FRUITLESS_MAX ||
        (!exchange->out.stream.has_next && !exchange->in.stream.has_next)) {
        workload_exchange_close(workload, exchange);
        return;
    }
    exchange->state = EXCHANGE_IDLE;
    exchange->generation++;
    exchange->probe = FERRY_OK;
    exchange->connected = exchange->disconnected = exchange->finished = false;
    exchange->peer_greeted = exchange->peer_finished = exchange->peer_down = false;
    exchange->suspected = false;
    exchange->must_fail = 0;
    workload_schedule_peer(workload, exchange->peer);
}

void workload_exchange_restart_if_down(struct ferry_workload *workload, struct exchange *exchange)
{
    if (exchange->way != WAY_MESSAGES && exchange->state == EXCHANGE_ENDED &&
        (exchange->peer_down || exchange->gone))
        restart(workload, exchange);
}

static void announce_end(struct ferry_workload *workload, struct exchange *exchange)
{
    exchange->state = EXCHANGE_ENDED;
    workload_control(workload, exchange, CONTROL_DOWN, exchange->out.posted);
    workload_exchange_restart_if_down(workload, exchange);
}

void workload_exchange_sever(struct ferry_workload *workload, struct exchange *exchange)
{
    if (exchange->state == EXCHANGE_IDLE || exchange->state == EXCHANGE_CLOSED)
        return;
    if (exchange->way == WAY_MESSAGES) {
        workload_messages_sever(workload, exchange);
        return;
    }
    exchange->out.stream.extras->borrowed.region = NULL;
    exchange->in.stream.extras->borrowed.region = NULL;
    if (exchange->state == EXCHANGE_OPEN)
        drop_connection(workload, exchange, true);
    if (exchange->state == EXCHANGE_ENDING)
        announce_end(workload, exchange);
}

static bool is_through(const struct exchange *exchange)
{
    const struct source *out = &exchange->out;
    const struct target *in = &exchange->in;

    return !out->stream.has_next && !in->stream.has_next &&
           out->stream.landed == out->stream.drawn && in->retired == in->stream.drawn &&
           !out->flush_pending && exchange->connected &&
           out->stream.extras->borrowed.state == BORROWED_NONE;
}

static void work(struct ferry_workload *workload, struct exchange *exchange)
{
    if (exchange->muted || (exchange->stopped && workload_only_stopped_left(workload))) {
        workload_exchange_disconnect(workload, exchange);
        return;
    }
    if (exchange->in.stream.extras->borrowed.state != BORROWED_NONE)
        workload_borrowed_advance(workload, exchange, END_TARGET);
    workload_target_advance(workload, exchange);
    workload_source_advance(workload, exchange);
    if (!is_through(exchange))
        return;
    if (!exchange->finished) {
        exchange->finished = true;
        workload_control(workload, exchange, CONTROL_FINISHED, 0);
    }
    if (exchange->gone || (exchange->peer_finished && exchange->active == !(exchange->bits & 16)))
        workload_exchange_disconnect(workload, exchange);
}

/* Before there is a connection, the peer's control messages are all that can end the exchange. */
static void approach(struct ferry_workload *workload, struct exchange *exchange)
{
    if (exchange->peer_down || exchange->gone)
        exchange->state = EXCHANGE_ENDING;
    else if (exchange->active && exchange->peer_greeted)
        connect_to_peer(workload, exchange);
    else if (exchange->in.stream.extras->borrowed.state != BORROWED_NONE)
        workload_borrowed_advance(workload, exchange, END_TARGET);
}

void workload_exchange_advance(struct ferry_workload *workload, struct exchange *exchange)
{
    if (exchange->state == EXCHANGE_OPEN && exchange->connection) {
        work(workload, exchange);
        return;
    }
    if (exchange->state == EXCHANGE_IDLE) {
        exchange->state = EXCHANGE_OPEN;
        workload_control(workload, exchange, CONTROL_HELLO, 0);
        workload_target_progress(workload, exchange);
    }
    if (exchange->way == WAY_MESSAGES) {
        if (exchange->state != EXCHANGE_CLOSED)
            workload_messages_advance(workload, exchange);
        return;
    }
    if (exchange->state == EXCHANGE_OPEN)
        approach(workload, exchange);
    if (exchange->connection)
        work(workload, exchange);
    if (exchange->state != EXCHANGE_ENDING)
        return;
    workload_borrowed_advance(workload, exchange, END_SOURCE);
    workload_borrowed_advance(workload, exchange, END_TARGET);
    if (!exchange->out.stream.extras->borrowed.region &&
        !exchange->in.stream.extras->borrowed.region)
        announce_end(workload, exchange);
}
