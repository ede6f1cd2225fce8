/* A connection's life, and the model of why it may end.
 *
 * The rank that will connect offers it out of band, and the peer listens to a service for it alone,
 * so that private data is free to be anything. When its side is over, each end says what it did
 * that could have ended it, and only then is the status judged. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "harness/calls/state.h"

#define STATUS(name) (1U << FERRY_##name)

/* The statuses that a cause allows at the end that gave it, and at the other. The close of one
 * direction can overtake the news of an error in the other, which then reads as a disconnect. */
static const struct {
    uint32_t own;
    uint32_t peers;
} allowed_by[CAUSE_COUNT] = {
    [CAUSE_DISCONNECT] = {STATUS(DISCONNECTED), STATUS(DISCONNECTED)},
    [CAUSE_REJECT] = {STATUS(REJECTED), STATUS(REJECTED)},
    [CAUSE_UNHEARD] = {STATUS(UNREACHABLE), 0},
    [CAUSE_IGNORED] = {STATUS(TIMED_OUT), STATUS(DISCONNECTED)},
    [CAUSE_NOBODY] = {STATUS(UNREACHABLE) | STATUS(TIMED_OUT), 0},
    [CAUSE_CROWDED] = {STATUS(NO_RESOURCES) | STATUS(DISCONNECTED),
                       STATUS(NO_RESOURCES) | STATUS(DISCONNECTED)},
    [CAUSE_BACKLOG] = {STATUS(TIMED_OUT) | STATUS(DISCONNECTED),
                       STATUS(TIMED_OUT) | STATUS(DISCONNECTED)},
    [CAUSE_BAD_ACCESS] = {STATUS(REMOTE_ACCESS), STATUS(LINK_LOST) | STATUS(DISCONNECTED)},
    [CAUSE_SHORT_RECEIVE] = {STATUS(TOO_LONG), STATUS(TOO_LONG) | STATUS(DISCONNECTED)},
    [CAUSE_SOURCE_GONE] = {STATUS(LOCAL_ACCESS), STATUS(REMOTE_ACCESS) | STATUS(DISCONNECTED)},
    [CAUSE_TARGET_GONE] = {STATUS(LOCAL_ACCESS) | STATUS(LINK_LOST) | STATUS(DISCONNECTED),
                           STATUS(REMOTE_ACCESS) | STATUS(DISCONNECTED)},
};

static uint64_t manner_of(const struct calls_connection *connection)
{
    return calls_bits(&connection->first, FOR_MANNER);
}

struct calls_connection *calls_connection_open(struct ferry_calls *calls, struct calls_pair *pair,
                                               uint32_t number, const struct ferry_operation *first,
                                               bool active)
{
    struct calls_connection *connection = CALLS_NEW(calls, struct calls_connection);

    if (!connection)
        return NULL;
    connection->pair = pair;
    connection->number = number;
    connection->first = *first;
    connection->active = active;
    connection->opened_ns = calls->now_ns;
    connection->opened_at = calls->status->progress;
    ferry_list_init(&connection->unposted);
    ferry_list_init(&connection->pending);
    ferry_list_init(&connection->expected);
    ferry_list_append(&pair->connections, &connection->node);
    calls->connections_ever++;
    return connection;
}

static bool takes_work(const struct calls_connection *connection)
{
    return connection && !connection->ending && !connection->ended && !connection->said_last &&
           !connection->peer_last && !connection->peer_ended;
}

struct calls_connection *calls_connection_for(struct ferry_calls *calls, struct calls_pair *pair,
                                              const struct ferry_operation *operation)
{
    const bool adopts = calls_bits(operation, FOR_RECONNECT) % 4;

    if (takes_work(pair->current) &&
        !calls_chance(operation, FOR_RECONNECT, calls->knobs->reconnects))
        return pair->current;
    FERRY_LIST_EACH(node, &pair->connections) {
        struct calls_connection *other = calls_connection_of(node);

        if (adopts && !other->active && other != pair->current && takes_work(other))
            return pair->current = other;
    }

    struct calls_connection *connection =
        calls_connection_open(calls, pair, ++pair->connects, operation, true);

    if (!connection)
        return NULL;
    connection->fate = pair->other_job ? FATE_ACCEPTED : calls_draw_fate(calls, operation);
    calls_tell(calls, pair, connection,
               &(struct calls_control){.kind = CALLS_OFFER,
                                       .twist = (uint8_t)connection->fate,
                                       .operation = *operation});
    return pair->current = connection;
}

/* What the connect carries with FOR_GREETING, and the accept or reject with FOR_ANSWER. */
static size_t private_data(const struct calls_connection *connection, enum calls_purpose purpose,
                           uint8_t bytes[FERRY_PRIVATE_DATA_MAX])
{
    const uint64_t number = calls_number(&connection->first, purpose);
    const size_t length =
        number == UINT64_MAX ? FERRY_PRIVATE_DATA_MAX : number % (FERRY_PRIVATE_DATA_MAX + 1);

    ferry_payload_fill(bytes, length, number, 0);
    return length;
}

static void check_private_data(struct ferry_calls *calls, const struct calls_connection *connection,
                               bool empty)
{
    uint8_t wanted[FERRY_PRIVATE_DATA_MAX];
    const size_t wanted_length =
        empty ? 0
              : private_data(connection, connection->active ? FOR_ANSWER : FOR_GREETING, wanted);
    size_t length;
    const void *bytes = ferry_private_data(connection->handle, &length);

    if (length != wanted_length || (length && memcmp(bytes, wanted, length) != 0))
        calls_report(calls, CALLS_CORRUPTION, "private data", connection->pair, &connection->first,
                     "its connection has %zu bytes of private data, which are not the %zu that "
                     "the peer gave",
                     length, wanted_length);
}

static void unlisten(struct ferry_calls *calls, struct calls_connection *connection)
{
    uint32_t i = 0;

    if (!connection->listening)
        return;
    while (calls->listeners[i] != connection)
        i++;
    calls->listeners[i] = calls->listeners[--calls->listener_count];
    connection->listening = false;
    calls->wake_ns = calls->now_ns; /* Another may be waiting for the room. */
    calls_returned(calls, "ferry_unlisten",
                   ferry_client_unlisten(calls->client, connection->service), 0);
}

/* A service is kept for as long as there is room, to hear a request that comes twice. */
static void offer_service(struct ferry_calls *calls, struct calls_connection *connection)
{
    for (uint32_t i = 0; calls->listener_count == CALLS_SERVICES_MAX; i++) {
        if (i == CALLS_SERVICES_MAX)
            return;
        if (calls->listeners[i]->begun || calls->listeners[i]->pair->gone)
            unlisten(calls, calls->listeners[i]);
    }

    /* 0, all ones, 1, and so on; and pairs that differ only in a high bit. */
    const uint32_t drawn = calls->services_drawn++;
    const uint32_t low = drawn / 4 ^ (drawn & 2) << 30;

    connection->service = drawn % 2 ? ~low : low;
    connection->has_service = true;
    connection->listening = true;
    calls->listeners[calls->listener_count++] = connection;
    calls_returned(calls, "ferry_listen", ferry_client_listen(calls->client, connection->service),
                   0);
    if (connection->fate == FATE_UNHEARD)
        unlisten(calls, connection);
    calls_tell(calls, connection->pair, connection,
               &(struct calls_control){.kind = CALLS_SERVICE, .number = connection->service});
}

static bool is_full(const struct ferry_calls *calls)
{
    return calls->live_connections + calls->strays >= calls->config->connection_limit;
}

static void check_room(struct ferry_calls *calls, const struct calls_connection *connection)
{
    if (calls->live_connections >= calls->config->connection_limit)
        calls_report(calls, CALLS_COMPLETION, "connection limit", connection->pair,
                     &connection->first, "the rank got more than its %u connections",
                     calls->config->connection_limit);
}

static void connect_now(struct ferry_calls *calls, struct calls_connection *connection)
{
    static const struct ferry_address nowhere;
    struct calls_pair *pair = connection->pair;
    uint8_t bytes[FERRY_PRIVATE_DATA_MAX];
    const size_t length = private_data(connection, FOR_GREETING, bytes);

    connection->id = calls_number(&connection->first, FOR_MANNER);

    const int error = ferry_client_connect(
        calls->client, connection->fate == FATE_NOWHERE ? &nowhere : &pair->address,
        connection->service, length ? bytes : NULL, length, connection->id, &connection->handle);

    calls_moved(calls);
    connection->begun = true;
    connection->began_ns = calls->now_ns;
    if (error) {
        connection->ended = true;
        if (calls_returned(calls, "ferry_connect", error, -ENOMEM) && !is_full(calls))
            calls_report(calls, CALLS_SETUP_FAILURE, "failed connection", pair, &connection->first,
                         "ferry_connect gave -ENOMEM");
        return;
    }
    check_room(calls, connection);
    calls->live_connections++;
    if (connection->fate == FATE_UNHEARD)
        connection->own.causes |= 1U << CAUSE_UNHEARD;
    if (connection->fate >= FATE_NOWHERE || pair->other_job) {
        connection->own.causes |=
            1U << (connection->fate == FATE_IGNORED ? CAUSE_IGNORED : CAUSE_NOBODY);
        calls_expect_timeout(calls, 0);
    }
}

static void decide(struct ferry_calls *calls, struct calls_connection *connection)
{
    const bool rejects = connection->fate == FATE_REJECTED;
    uint8_t bytes[FERRY_PRIVATE_DATA_MAX];
    const size_t length = private_data(connection, FOR_ANSWER, bytes);
    const uint64_t id = calls_number(&connection->first, FOR_ANSWER);

    calls_make_illegal(calls, connection->pair, connection, &connection->first);
    if (connection->fate == FATE_DISMISSED) {
        calls_disconnect(calls, connection);
        return;
    }

    const int error =
        rejects ? ferry_client_reject(calls->client, connection->handle, bytes, length)
                : ferry_client_accept(calls->client, connection->handle, bytes, length, id);

    calls_returned(calls, rejects ? "ferry_reject" : "ferry_accept", error, 0);
    calls_moved(calls);
    connection->decided = true;
    connection->accepted = !rejects;
    connection->ending |= rejects;
    connection->due_ns = 0;
    if (rejects)
        connection->own.causes |= 1U << CAUSE_REJECT;
    else
        connection->id = id;
}

static void set_up(struct ferry_calls *calls, struct calls_connection *connection)
{
    const struct calls_operation *first =
        CALLS_FIRST(&connection->unposted, struct calls_operation);
    const bool deserted = connection->peer_ended || connection->pair->gone;
    const uint64_t delay_ns = calls_delay(calls, &connection->first);

    if (!connection->begun && deserted) {
        connection->ended = true;
    } else if (!connection->active && !connection->has_service) {
        offer_service(calls, connection);
    } else if (connection->active && connection->has_service && !connection->begun) {
        /* So that work follows in the same breath. */
        if (!first || (first->ready && calls_memory_held(first->memory)))
            connect_now(calls, connection);
    } else if (!connection->active && connection->handle && !connection->decided) {
        if (connection->fate == FATE_IGNORED ? deserted
                                             : calls_waited(calls, &connection->due_ns, delay_ns))
            decide(calls, connection);
    }
}

static bool awaits_notification(const struct calls_connection *connection)
{
    const struct calls_operation *first =
        CALLS_FIRST(&connection->expected, struct calls_operation);

    return first && !first->extra;
}

static bool is_drained(const struct calls_connection *connection)
{
    return ferry_list_empty(&connection->unposted) && !connection->pending_count &&
           !connection->unconfirmed;
}

/* One end disconnects when both have said that they are through, or a hasty one when it is. */
static void wind_up(struct ferry_calls *calls, struct calls_connection *connection)
{
    const struct calls_pair *pair = connection->pair;
    const uint64_t manner = manner_of(connection);
    const bool unwanted =
        connection->active ? pair->current != connection || pair->exhausted : connection->peer_last;
    const bool hasty = calls_chance(&connection->first, FOR_MANNER, 2 * calls->knobs->mistakes) ||
                       (calls->capabilities.eager_completion && manner >> 32 & 1);
    const bool closes = (manner >> 24) % 3 != connection->active; /* Now and then both do. */

    if (connection->fate == (connection->active ? FATE_WITHDRAWN : FATE_DROPPED) &&
        (connection->active || connection->decided) && !connection->ending &&
        calls_waited(calls, &connection->due_ns, calls_delay(calls, &connection->first)))
        calls_disconnect(calls, connection);
    if (!unwanted || !connection->connected || !ferry_list_empty(&connection->unposted))
        return;
    /* It does not wait for the flush that would confirm what was reported eagerly. */
    if (hasty && connection->active &&
        (!connection->pending_count || connection->own.reported == connection->own.posted))
        calls_disconnect(calls, connection);
    if (connection->pending_count)
        return;
    if (!connection->said_last && is_drained(connection)) {
        connection->said_last = true;
        calls_tell(calls, pair, connection, &(struct calls_control){.kind = CALLS_LAST});
    }
    if (closes && connection->said_last && connection->peer_last &&
        !awaits_notification(connection))
        calls_disconnect(calls, connection);
}

static void report_failure(struct ferry_calls *calls, struct calls_connection *connection,
                           const char *checker, const char *what, enum ferry_status status)
{
    /* No fault gives these. */
    const bool absurd =
        (STATUS(OK) | STATUS(FLUSHED) | STATUS(TOO_LONG) | STATUS(REJECTED) | STATUS(PROTOCOL)) >>
            status &
        1;
    /* Only success both ways proves that all of it has been set up. */
    const bool established = connection->confirmed && connection->heard;

    if (connection->suspected && !absurd)
        return;
    connection->suspected = true;
    calls_report(calls,
                 absurd        ? CALLS_COMPLETION
                 : established ? CALLS_FAILURE
                               : CALLS_SETUP_FAILURE,
                 checker, connection->pair, &connection->first, "%s \"%s\"", what,
                 ferry_status_text(status));
}

static uint32_t allowed_statuses(uint32_t own, uint32_t peers)
{
    uint32_t allowed = 0;

    for (enum calls_cause cause = 0; cause < CAUSE_COUNT; cause++)
        allowed |= (own >> cause & 1 ? allowed_by[cause].own : 0) |
                   (peers >> cause & 1 ? allowed_by[cause].peers : 0);
    return allowed;
}

/* A fault explains that a connection ends, and not every reason for it. */
static void judge_reason(struct ferry_calls *calls, const struct calls_connection *connection,
                         uint32_t allowed)
{
    const enum ferry_status status = connection->own.status;
    const uint32_t refusals = STATUS(LOCAL_ACCESS) | STATUS(REMOTE_ACCESS) | STATUS(PROXY_LOST) |
                              (connection->connected ? STATUS(UNREACHABLE) : 0);
    const bool nobody_knows =
        status == FERRY_DISCONNECTED && connection->peers.status == FERRY_DISCONNECTED;

    if (!(allowed >> status & 1) && (refusals >> status & 1 || nobody_knows) &&
        !ferry_client_state(calls->client))
        calls_report(calls, CALLS_COMPLETION, "failed connection", connection->pair,
                     &connection->first,
                     "its connection ended as \"%s\", which neither end gave a cause for",
                     ferry_status_text(status));
}

/* Where one crash is all that happens to a connection. */
static void judge_crash(struct ferry_calls *calls, const struct calls_connection *connection,
                        enum ferry_status status)
{
    const struct calls_pair *pair = connection->pair;
    const bool own = calls->proxy_lost && calls->capabilities.role == FERRY_ROLE_FAR;
    const bool peers =
        !calls->lone_crash_is_proxys && pair->gone && !pair->left && calls->stage < CALLS_CLOSING;
    const enum ferry_status wanted = own ? FERRY_PROXY_LOST : FERRY_LINK_LOST;

    if (!calls->lone_crash || !(own || peers) || !connection->connected || connection->own.causes ||
        connection->twisted || connection->peer_disconnects || connection->peer_ended ||
        pair->left || calls->connections_ever > calls->config->connection_limit)
        return;
    if (status != wanted)
        calls_report(calls, CALLS_COMPLETION, "failed connection", pair, &connection->first,
                     "after a crash its connection ended as \"%s\" instead of \"%s\"",
                     ferry_status_text(status), ferry_status_text(wanted));
}

static void judge_end(struct ferry_calls *calls, struct calls_connection *connection)
{
    const uint32_t errors = 1U << CAUSE_BAD_ACCESS | 1U << CAUSE_SHORT_RECEIVE;
    const uint32_t own = connection->own.causes;
    const uint32_t allowed = allowed_statuses(own, connection->peers.causes);
    const enum ferry_status status = connection->own.status;

    /* A peer that has gone may have ended it in any way. */
    if (connection->pair->gone || !status)
        return;
    judge_reason(calls, connection, allowed);
    if (!(allowed >> status & 1))
        report_failure(calls, connection, "failed connection", "its connection ended as", status);
    else if (connection->blame && !(allowed >> connection->blame & 1))
        report_failure(calls, connection, "failed operation", "work on its connection ended as",
                       connection->blame);
    else if (connection->misblamed && own && !(own & ~errors) && !connection->peers.causes)
        report_failure(calls, connection, "bad access status",
                       "the first failure on its connection is not that of the deliberate error; "
                       "the connection ended as",
                       FERRY_REMOTE_ACCESS);
    else if (connection->lost_notification)
        report_failure(calls, connection, "notification order",
                       "work on its connection succeeded with no notification; it ended as",
                       FERRY_DISCONNECTED);
}

/* A connect takes its turn behind the rank's other commands and events. The simulator may hold each
 * of those back for 1/200 of a timeout. */
static void note_backlog(const struct ferry_calls *calls, struct calls_connection *connection)
{
    if (!connection->connected &&
        calls->status->progress - connection->opened_at > CALLS_BACKLOG_MIN &&
        calls->now_ns - connection->opened_ns > calls->config->connect_timeout_ns / 4)
        connection->own.causes |= 1U << CAUSE_BACKLOG;
}

static void say_end(struct ferry_calls *calls, struct calls_connection *connection)
{
    /* A core counts a connection until both ends have let go of it, which a rank cannot see. */
    if (calls->connections_ever > calls->config->connection_limit)
        connection->own.causes |= 1U << CAUSE_CROWDED;
    note_backlog(calls, connection);
    unlisten(calls, connection);
    FERRY_LIST_EACH(node, &connection->unposted)
        calls_source_finish(calls, calls_operation_of(node), FERRY_FLUSHED);
    connection->said_end = true;
    calls_tell(calls, connection->pair, connection,
               &(struct calls_control){.kind = CALLS_END,
                                       .status = (uint8_t)connection->own.status,
                                       .causes = connection->own.causes,
                                       .offset = connection->own.posted,
                                       .length = connection->own.reported});
}

void calls_connection_advance(struct ferry_calls *calls, struct calls_connection *connection)
{
    struct calls_pair *pair = connection->pair;

    if (!connection->ended)
        set_up(calls, connection);
    if (!connection->ended && !pair->gone)
        calls_target_advance(calls, connection);
    if (connection->handle && !pair->gone) {
        calls_source_advance(calls, connection);
        wind_up(calls, connection);
    }
    if (connection->ended && !connection->said_end)
        say_end(calls, connection);
    if (!connection->ended || !(connection->peer_ended || pair->gone))
        return;
    calls_target_close(calls, connection);
    judge_end(calls, connection);
    if (pair->current == connection)
        pair->current = NULL;
    ferry_list_remove(&connection->node);
    FERRY_DELETE(calls->allocator, connection);
    calls_moved(calls);
}

static void take_request(struct ferry_calls *calls, const struct ferry_event *event)
{
    struct calls_connection *connection = NULL;

    for (uint32_t i = 0; i < calls->listener_count; i++) {
        if (calls->listeners[i]->service == event->value)
            connection = calls->listeners[i];
    }
    if (!connection || connection->begun || connection->ended ||
        memcmp(&event->origin, &connection->pair->address, sizeof(event->origin)) != 0) {
        /* Garbage can send a request anywhere. */
        if (calls->has_wildcards && calls->stage == CALLS_WORKING)
            calls_report(calls, CALLS_COMPLETION, "connect request", NULL, NULL,
                         "a request came for service %" PRIu64
                         " that was not made, or has come before",
                         event->value);
        ferry_client_disconnect(calls->client, event->connection);
        calls->strays++;
        return;
    }
    if (connection->pair->other_job)
        calls_report(calls, CALLS_COMPLETION, "job isolation", connection->pair, &connection->first,
                     "a request came from a rank of another job");
    check_room(calls, connection);
    calls->live_connections++;
    connection->begun = true;
    connection->handle = event->connection;
    check_private_data(calls, connection, false);
}

static void take_connected(struct ferry_calls *calls, struct calls_connection *connection,
                           const struct ferry_event *event)
{
    const bool acceptable = connection->fate == FATE_ACCEPTED ||
                            connection->fate == FATE_WITHDRAWN || connection->fate == FATE_DROPPED;

    if (connection->pair->other_job)
        calls_report(calls, CALLS_COMPLETION, "job isolation", connection->pair, &connection->first,
                     "it connected to a rank of another job");
    if (connection->connected || !(connection->active ? acceptable : connection->accepted))
        calls_report(calls, CALLS_COMPLETION, "connected", connection->pair, &connection->first,
                     "its connection was announced twice, or without being accepted");
    calls_check_field(calls, connection->pair, &connection->first,
                      "the id of its connection's CONNECTED", event->id, connection->id);
    calls_check_field(calls, connection->pair, &connection->first,
                      "the status of its connection's CONNECTED", event->status, FERRY_OK);
    check_private_data(calls, connection, false);
    note_backlog(calls, connection);
    connection->connected = true;
}

static void take_disconnected(struct ferry_calls *calls, struct calls_connection *connection,
                              const struct ferry_event *event)
{
    const struct calls_pair *pair = connection->pair;
    const uint32_t possible = allowed_statuses(connection->own.causes, UINT32_MAX);
    size_t length;

    ferry_private_data(connection->handle, &length);
    calls_source_flushed(calls, connection, "at its connection's last event");
    if (connection->receives)
        calls_report(calls, CALLS_COMPLETION, "receive order", pair, &connection->first,
                     "%u receives had not completed at its connection's last event",
                     connection->receives);
    if (connection->active || connection->accepted)
        calls_check_field(calls, pair, &connection->first,
                          "the id of its connection's DISCONNECTED", event->id, connection->id);
    /* A peer that closes rejects with no private data, and the news of that may be behind. */
    if (!connection->active || connection->connected)
        check_private_data(calls, connection, false);
    else if (event->status == FERRY_REJECTED && !pair->gone && (!calls->distant || length))
        check_private_data(calls, connection, connection->fate != FATE_REJECTED);
    if (event->status == FERRY_TIMED_OUT && connection->active && connection->fate == FATE_IGNORED)
        calls_judge_timeout(calls, pair, &connection->first, connection->began_ns,
                            connection->opened_at, true);
    if (event->status == FERRY_NO_RESOURCES && event->value != FERRY_RESOURCE_CONNECTIONS)
        report_failure(calls, connection, "failed connection", "its connection ended as",
                       event->status);
    /* The excuse of a fault runs out, so what the peer cannot explain does not wait for it. */
    if (event->status > FERRY_DISCONNECTED ||
        (!(possible >> event->status & 1) && !pair->gone && event->status != FERRY_TIMED_OUT &&
         event->status != FERRY_UNREACHABLE))
        report_failure(calls, connection, "failed connection", "its connection ended as",
                       event->status);
    judge_crash(calls, connection, event->status);
    calls_use_ended(calls, connection->handle);
    if (calls->keeps_ended)
        calls->kept = connection->handle;
    connection->own.status = event->status;
    connection->handle = NULL;
    connection->ended = true;
    calls->live_connections--;
}

static struct calls_connection *find(const struct ferry_calls *calls,
                                     const struct ferry_connection *handle)
{
    FERRY_LIST_EACH(busy, &calls->busy) {
        FERRY_LIST_EACH(node, &calls_pair_of(busy)->connections) {
            if (handle && calls_connection_of(node)->handle == handle)
                return calls_connection_of(node);
        }
    }
    return NULL;
}

void calls_connection_event(struct ferry_calls *calls, const struct ferry_event *event)
{
    struct calls_connection *connection = find(calls, event->connection);

    if (event->kind == FERRY_EVENT_CONNECT_REQUEST && !connection)
        take_request(calls, event);
    else if (event->kind == FERRY_EVENT_DISCONNECTED && !connection && calls->strays)
        calls->strays--;
    else if (!connection || event->kind == FERRY_EVENT_CONNECT_REQUEST)
        calls_report(calls, CALLS_COMPLETION, "unknown completion", NULL, NULL,
                     "an event of kind %d came for a connection that it cannot be for",
                     event->kind);
    else if (event->kind == FERRY_EVENT_DISCONNECTED)
        take_disconnected(calls, connection, event);
    else if (connection->pair->muted)
        return;
    else if (event->kind == FERRY_EVENT_CONNECTED)
        take_connected(calls, connection, event);
    else if (event->kind == FERRY_EVENT_IMMEDIATE || event->op == FERRY_OP_RECEIVE)
        calls_target_notify(calls, connection, event);
    else
        calls_source_complete(calls, connection, event);
}
