/* The life of a link: greet, connect, work, disconnect, and after a failure start again with the
 * operations that are left. */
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

static size_t write_private_data(const struct link *link, uint32_t author, enum purpose purpose,
                                 uint8_t bytes[FERRY_PRIVATE_DATA_MAX])
{
    const uint64_t key = ferry_random_mix(link->bits + (uint64_t)link->generation * 4 + purpose);
    const size_t filler = key % (FERRY_PRIVATE_DATA_MAX - GREETING_SIZE + 1);

    ferry_store16(bytes, (uint16_t)author);
    bytes[2] = link->way;
    bytes[3] = (uint8_t)purpose;
    ferry_store32(bytes + 4, link->generation);
    ferry_payload_fill(bytes + GREETING_SIZE, filler, key, 0);
    return GREETING_SIZE + filler;
}

static bool is_private_data(const struct link *link, const struct ferry_connection *connection,
                            enum purpose purpose)
{
    uint8_t expected[FERRY_PRIVATE_DATA_MAX];
    const size_t expected_length = write_private_data(link, link->peer, purpose, expected);
    size_t length = 0;
    const void *bytes = ferry_private_data(connection, &length);

    return length == expected_length && memcmp(bytes, expected, length) == 0;
}

static bool judge_private_data(struct ferry_workload *workload, struct link *link,
                               const struct ferry_connection *connection, enum purpose purpose)
{
    const bool right = is_private_data(link, connection, purpose);

    if (!right)
        workload_report(workload, VERDICT_CORRUPTION, "private data", link, NULL,
                        "the private data that arrived is not what the peer gave");
    return right;
}

static void connect_to_peer(struct ferry_workload *workload, struct link *link)
{
    uint8_t bytes[FERRY_PRIVATE_DATA_MAX];
    const size_t length = write_private_data(
        link, workload->rank, link->probe ? PURPOSE_BE_REJECTED : PURPOSE_CONNECT, bytes);
    const int error =
        ferry_client_connect(workload->client, &link->address,
                             link->probe == FERRY_UNREACHABLE ? DEAF_SERVICE : WORKLOAD_SERVICE,
                             bytes, length, work_id(link, WORK_OPERATION, 0), &link->connection);

    if (error) {
        workload_report(workload, VERDICT_SETUP_FAILURE, "failed connection", link, NULL,
                        "connecting failed: %s", strerror(-error));
        link->state = LINK_ENDING;
        return;
    }
    /* Half the links post at once, and the others when they are connected. */
    link->may_post = !link->probe && link->bits & 4;
}

static struct link *find_requester(const struct ferry_workload *workload, const uint8_t *bytes,
                                   size_t length)
{
    if (length < GREETING_SIZE || ferry_load16(bytes) >= workload->plan->ranks ||
        bytes[2] >= WAY_MESSAGES || bytes[3] > PURPOSE_BE_REJECTED)
        return NULL;
    struct link *link = workload_link(workload, ferry_load16(bytes), bytes[2]);

    return link && !link->active ? link : NULL;
}

static void accept_request(struct ferry_workload *workload, struct link *link,
                           struct ferry_connection *connection)
{
    uint8_t bytes[FERRY_PRIVATE_DATA_MAX];
    const size_t length = write_private_data(link, workload->rank, PURPOSE_ACCEPT, bytes);
    const int error = ferry_client_accept(workload->client, connection, bytes, length,
                                          work_id(link, WORK_OPERATION, 0));

    if (error) {
        workload_report(workload, VERDICT_SETUP_FAILURE, "failed connection", link, NULL,
                        "accepting failed: %s", strerror(-error));
        ferry_client_disconnect(workload->client, connection);
        return;
    }
    link->connection = connection;
    link->may_post = link->bits & 8;
    workload_schedule(workload, link);
}

void workload_link_request(struct ferry_workload *workload, const struct ferry_event *event)
{
    size_t length = 0;
    const uint8_t *request = ferry_private_data(event->connection, &length);
    struct link *link = find_requester(workload, request, length);
    uint8_t answer[FERRY_PRIVATE_DATA_MAX];
    size_t answer_length = 0;

    /* It may be garbage from a distrusted peer, and cannot be told whose. */
    const bool suspect =
        workload->distrusts && !(link && is_private_data(link, event->connection, request[3]));

    if (!link && !suspect) {
        workload_report(workload, VERDICT_FAILURE, "private data", NULL, NULL,
                        "a request to connect came with %zu bytes that no peer gave", length);
    } else if (suspect || ferry_load32(request + 4) != link->generation ||
               link->state != LINK_OPEN || link->gone || link->peer_down) {
        /* Garbage, or one that the peer has given up: it is only rejected. */
    } else if (!judge_private_data(workload, link, event->connection, request[3])) {
        return;
    } else if (event->value != WORKLOAD_SERVICE ||
               (link->peer_greeted &&
                memcmp(&event->origin, &link->address, sizeof(link->address)) != 0)) {
        workload_report(workload, VERDICT_COMPLETION, "connect request", link, NULL,
                        "its request came with another origin or service");
    } else if (request[3] == PURPOSE_BE_REJECTED) {
        answer_length = write_private_data(link, workload->rank, PURPOSE_REJECT, answer);
    } else if (link->connection) {
        workload_report(workload, VERDICT_COMPLETION, "connect request", link, NULL,
                        "its request came twice");
    } else {
        accept_request(workload, link, event->connection);
        return;
    }
    /* If this fails, the connection is ending anyway. */
    (void)ferry_client_reject(workload->client, event->connection, answer, answer_length);
}

void workload_link_connected(struct ferry_workload *workload, struct link *link)
{
    if (link->connected || link->probe)
        workload_report(workload, VERDICT_COMPLETION, "connected", link, NULL, "it was made %s",
                        link->probe ? "though nobody accepted it" : "twice");
    else if (link->active)
        judge_private_data(workload, link, link->connection, PURPOSE_ACCEPT);
    link->connected = true;
    link->may_post = !link->disconnected;
}

static void drop_connection(struct ferry_workload *workload, struct link *link, bool severed)
{
    workload_source_end(workload, link, severed);
    workload_note_landed(workload, link);
    link->connection = NULL;
    link->may_post = false;
    link->state = LINK_ENDING;
}

void workload_link_disconnected(struct ferry_workload *workload, struct link *link,
                                enum ferry_status status)
{
    if (link->probe && link->probe == status && !link->disconnected) {
        if (status == FERRY_REJECTED && !link->peer_down && !link->gone)
            judge_private_data(workload, link, link->connection, PURPOSE_REJECT);
        link->probe = FERRY_OK;
        link->connection = NULL;
        return;
    }
    if (link->in.receives)
        workload_report(workload, VERDICT_COMPLETION, "receive order", link, NULL,
                        "it ended with %u receives that never completed", link->in.receives);
    if (!link->finished)
        workload_report(workload, link->connected ? VERDICT_FAILURE : VERDICT_SETUP_FAILURE,
                        "failed connection", link, NULL, "it ended as %s %s",
                        workload_status_name(status),
                        link->connected ? "with work left to do" : "before it was made");
    drop_connection(workload, link, link->muted);
}

void workload_link_disconnect(struct ferry_workload *workload, struct link *link)
{
    link->may_post = false;
    if (!link->disconnected)
        ferry_client_disconnect(workload->client, link->connection);
    link->disconnected = true;
}

void workload_link_close(struct ferry_workload *workload, struct link *link)
{
    link->state = LINK_CLOSED;
    workload->open_links--;
    workload->stopped_links -= link->stopped;
    workload->progress++;
    if (link->out.lane.has_next || link->in.lane.has_next)
        workload_stop_taking_turns(workload, link);
    /* Others may have waited for their turn, or for this one to be the last. */
    workload_schedule_peer(workload, link->peer);
    workload_schedule_stopped(workload);
}

static void rewind_lanes(const struct ferry_plan *plan, struct link *link)
{
    struct source *out = &link->out;
    struct target *in = &link->in;

    workload_lane_rewind(plan, &out->lane, out->posted);
    out->reported = out->settling = out->posted;
    out->sequence = 0;
    out->failed = out->disconnecting = false;
    out->counter_balance = 0;
    workload_lane_rewind(plan, &in->lane, in->posted);
    in->retired = in->verified = in->notified = in->receiving = in->received = in->posted;
    in->receives = 0;
    in->failed = in->counted = false;
    in->due_ns = 0;
}

/* Both ends are down, so nothing touches the slots. They decide alike whether to go on. */
static void restart(struct ferry_workload *workload, struct link *link)
{
    if (!link->peer_down) {
        link->in.posted = link->in.lane.ready;
        workload->counter_unsure |= link->in.counted;
    }
    const bool carried =
        link->out.posted != link->out.lane.first || link->in.posted != link->in.lane.first;

    workload_target_clear(workload, link);
    rewind_lanes(workload->plan, link);
    link->fruitless = carried ? 0 : (uint8_t)(link->fruitless + 1);
    if (link->gone || link->fruitless == FRUITLESS_MAX ||
        (!link->out.lane.has_next && !link->in.lane.has_next)) {
        workload_link_close(workload, link);
        return;
    }
    link->state = LINK_IDLE;
    link->generation++;
    link->probe = FERRY_OK;
    link->connected = link->disconnected = link->finished = false;
    link->peer_greeted = link->peer_finished = link->peer_down = false;
    link->suspected = false;
    link->dooms = 0;
    workload_schedule_peer(workload, link->peer);
}

void workload_link_restart_if_down(struct ferry_workload *workload, struct link *link)
{
    if (link->way != WAY_MESSAGES && link->state == LINK_ENDED && (link->peer_down || link->gone))
        restart(workload, link);
}

static void announce_end(struct ferry_workload *workload, struct link *link)
{
    link->state = LINK_ENDED;
    workload_note(workload, link, NOTE_DOWN, link->out.posted);
    workload_link_restart_if_down(workload, link);
}

void workload_link_sever(struct ferry_workload *workload, struct link *link)
{
    if (link->state == LINK_IDLE || link->state == LINK_CLOSED)
        return;
    if (link->way == WAY_MESSAGES) {
        workload_messages_sever(workload, link);
        return;
    }
    link->out.lane.loan.region = NULL;
    link->in.lane.loan.region = NULL;
    if (link->state == LINK_OPEN)
        drop_connection(workload, link, true);
    if (link->state == LINK_ENDING)
        announce_end(workload, link);
}

static bool is_through(const struct link *link)
{
    const struct source *out = &link->out;
    const struct target *in = &link->in;

    return !out->lane.has_next && !in->lane.has_next && out->lane.landed == out->lane.drawn &&
           in->retired == in->lane.drawn && !out->flush_pending && link->connected &&
           out->lane.loan.state == LOAN_NONE;
}

static void work(struct ferry_workload *workload, struct link *link)
{
    if (link->muted || (link->stopped && workload_only_stopped_left(workload))) {
        workload_link_disconnect(workload, link);
        return;
    }
    workload_target_advance(workload, link);
    workload_source_advance(workload, link);
    if (!is_through(link))
        return;
    if (!link->finished) {
        link->finished = true;
        workload_note(workload, link, NOTE_FINISHED, 0);
    }
    if (link->gone || (link->peer_finished && link->active == !(link->bits & 16)))
        workload_link_disconnect(workload, link);
}

/* Before there is a connection, the peer's notes are all that can end the link. */
static void approach(struct ferry_workload *workload, struct link *link)
{
    if (link->peer_down || link->gone)
        link->state = LINK_ENDING;
    else if (link->active && link->peer_greeted)
        connect_to_peer(workload, link);
    else if (link->in.lane.loan.state != LOAN_NONE)
        workload_loan_advance(workload, link, END_TARGET);
}

void workload_link_advance(struct ferry_workload *workload, struct link *link)
{
    if (link->state == LINK_OPEN && link->connection) {
        work(workload, link);
        return;
    }
    if (link->state == LINK_IDLE) {
        link->state = LINK_OPEN;
        workload_note(workload, link, NOTE_HELLO, 0);
        workload_target_progress(workload, link);
    }
    if (link->way == WAY_MESSAGES) {
        if (link->state != LINK_CLOSED)
            workload_messages_advance(workload, link);
        return;
    }
    if (link->state == LINK_OPEN)
        approach(workload, link);
    if (link->connection)
        work(workload, link);
    if (link->state != LINK_ENDING)
        return;
    workload_loan_advance(workload, link, END_SOURCE);
    workload_loan_advance(workload, link, END_TARGET);
    if (!link->out.lane.loan.region && !link->in.lane.loan.region)
        announce_end(workload, link);
}
