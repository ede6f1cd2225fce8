#include "core/client/connection.h"

#include <errno.h>

#include "core/protocol/names.h"
#include "util/assert.h"

enum {
    LOOKS_PER_TIMEOUT = 8 /* A longer gap between two polls counts as one such part. */
};

/* What the two clients say to each other as a channel is made. */
struct connect_greeting {
    uint8_t returns; /* This is the second channel of a connection. */
    uint32_t service;
    uint32_t cookie;
    struct ferry_address address; /* The sender's own. */
    struct ferry_blob private_data;
};

FERRY_CODER void code_greeting(struct ferry_codec *codec, struct connect_greeting *greeting)
{
    ferry_code8(codec, &greeting->returns);
    ferry_code32(codec, &greeting->service);
    ferry_code32(codec, &greeting->cookie);
    ferry_code_bytes(codec, greeting->address.bytes, sizeof(greeting->address.bytes));
    ferry_code_blob(codec, &greeting->private_data, FERRY_PRIVATE_DATA_MAX);
}

static struct ferry_blob write_greeting(const struct ferry_connection *connection, uint8_t *bytes)
{
    struct ferry_codec codec = ferry_codec_writer(bytes);
    struct connect_greeting greeting = {
        .returns = connection->passive,
        .service = connection->service,
        .cookie = connection->cookie,
        .address = connection->client->in->welcome.address,
        .private_data = {connection->private_data, connection->private_length},
    };

    code_greeting(&codec, &greeting);
    return (struct ferry_blob){bytes, (uint16_t)codec.at};
}

static bool read_greeting(const struct ferry_report *report, struct connect_greeting *greeting)
{
    struct ferry_codec codec = ferry_codec_reader(report->greeting.bytes, report->greeting.length);

    *greeting = (struct connect_greeting){0};
    code_greeting(&codec, greeting);
    return ferry_codec_whole(&codec);
}

static void keep_peer_private_data(struct ferry_connection *connection,
                                   const struct ferry_report *report)
{
    struct connect_greeting greeting;

    if (!read_greeting(report, &greeting) || !greeting.private_data.bytes)
        return;
    connection->peer_private_length = (uint8_t)greeting.private_data.length;
    memcpy(connection->peer_private_data, greeting.private_data.bytes,
           greeting.private_data.length);
}

const void *ferry_private_data(const struct ferry_connection *connection, size_t *length)
{
    if (length)
        *length = connection ? connection->peer_private_length : 0;
    return connection ? connection->peer_private_data : NULL;
}

static void close_direction(struct ferry_direction *direction, enum ferry_status status,
                            uint32_t ahead)
{
    direction->state = FERRY_DIRECTION_CLOSED;
    direction->status = (uint8_t)status;
    ferry_direction_leave_store(direction);
    direction->blamed = direction->completed + ahead;
    ferry_list_remove(&direction->task.node);
    ferry_connection_schedule(direction->connection);
}

/* The initiator goes first, so that the peer keeps its target open for what is still to drain. */
static bool may_close(const struct ferry_direction *direction)
{
    const struct ferry_connection *connection = direction->connection;

    if (direction == &connection->out)
        return connection->ending && !connection->awaits_cause;
    return connection->ending && connection->out.state == FERRY_DIRECTION_CLOSED;
}

static bool send_opening(struct ferry_direction *direction)
{
    const struct ferry_connection *connection = direction->connection;
    const bool rejects = direction->state == FERRY_DIRECTION_TO_REJECT;
    uint8_t greeting[FERRY_GREETING_MAX];
    struct ferry_command command = {
        .type = direction == &connection->out ? FERRY_COMMAND_CONNECT
                : rejects                     ? FERRY_COMMAND_REJECT
                                              : FERRY_COMMAND_ACCEPT,
        .handle = ferry_direction_slot(direction),
        .request = connection->request,
        .status = connection->status,
        .resource = connection->resource,
        .peer = connection->peer,
        .payload = write_greeting(connection, greeting),
    };

    if (!ferry_command_queue_send(direction->queue, &command))
        return false;
    direction->state = FERRY_DIRECTION_OPENING;
    if (rejects)
        close_direction(direction, (enum ferry_status)connection->status, 0);
    return true;
}

static bool run_direction(struct ferry_task *task, struct ferry_command_queue *queue)
{
    struct ferry_direction *direction = FERRY_CONTAINER(task, struct ferry_direction, task);

    if (direction->state == FERRY_DIRECTION_TO_OPEN ||
        direction->state == FERRY_DIRECTION_TO_REJECT)
        return send_opening(direction);
    if (!may_close(direction))
        return !direction->connection->connected || direction->state != FERRY_DIRECTION_OPEN ||
               ferry_direction_send_posted_ops(direction);
    if (direction->state >= FERRY_DIRECTION_CLOSING)
        return true;

    struct ferry_command command = {.type = FERRY_COMMAND_CLOSE,
                                    .handle = ferry_direction_slot(direction)};

    if (!ferry_command_queue_send(queue, &command))
        return false;
    direction->state = FERRY_DIRECTION_CLOSING;
    return true;
}

static void start_direction(struct ferry_direction *direction, enum ferry_direction_state state)
{
    direction->state = (uint8_t)state;
    ferry_command_queue_add(direction->queue, &direction->task);
}

static void wind_down(struct ferry_connection *connection, enum ferry_status status)
{
    struct ferry_direction *out = &connection->out;
    struct ferry_direction *in = &connection->in;

    /* The other channel's orderly close can overtake the cause. */
    if (!connection->ending || connection->status == FERRY_DISCONNECTED)
        connection->status = (uint8_t)status;
    connection->ending = true;
    ferry_list_remove(&connection->half_made_node);
    if (out->state <= FERRY_DIRECTION_TO_OPEN)
        close_direction(out, connection->undecided ? FERRY_DISCONNECTED : status, 0);
    if (in->state == FERRY_DIRECTION_TO_OPEN ||
        (connection->undecided && in->state == FERRY_DIRECTION_ABSENT))
        start_direction(in, FERRY_DIRECTION_TO_REJECT);
    else if (in->state == FERRY_DIRECTION_ABSENT)
        close_direction(in, status, 0);
    connection->undecided = false;
    if (out->state < FERRY_DIRECTION_CLOSING)
        ferry_command_queue_add(out->queue, &out->task);
    if (in->state < FERRY_DIRECTION_CLOSING)
        ferry_command_queue_add(in->queue, &in->task);
}

void ferry_connection_free(struct ferry_connection *connection)
{
    struct ferry_client *client = connection->client;

    ferry_direction_free(&connection->out);
    ferry_direction_free(&connection->in);
    ferry_list_remove(&connection->node);
    ferry_list_remove(&connection->half_made_node);
    if (connection->handle)
        ferry_table_remove(&client->connections, connection->handle);
    FERRY_DELETE(client->allocator, connection);
}

static void init_direction(struct ferry_connection *connection, struct ferry_direction *direction,
                           struct ferry_command_queue *queue)
{
    const uint32_t first = connection->client->config.first_sequence;

    direction->posted = direction->sent = direction->completed = first;
    direction->told = direction->finished = first;
    direction->connection = connection;
    direction->task.run = run_direction;
    direction->queue = queue;
}

static bool is_full(const struct ferry_client *client)
{
    return client->live_connections >=
           ferry_min32(client->config.connection_limit, FERRY_HANDLES_MAX / 4);
}

static uint64_t look_ns(const struct ferry_client *client)
{
    return client->out->welcome.value / LOOKS_PER_TIMEOUT;
}

/* One more look than a timeout, since the first may count time from before the call. */
static void start_deadline(struct ferry_connection *connection)
{
    struct ferry_client *client = connection->client;

    connection->deadline_ns = client->attended_ns + (LOOKS_PER_TIMEOUT + 1) * look_ns(client);
    ferry_list_remove(&connection->half_made_node);
    ferry_list_append(&client->half_made, &connection->half_made_node);
}

static struct ferry_connection *create(struct ferry_client *client,
                                       const struct ferry_address *peer, uint32_t service)
{
    struct ferry_connection *connection =
        !is_full(client) && ferry_posted_ops_provide(client)
            ? FERRY_NEW(client->allocator, struct ferry_connection)
            : NULL;

    if (!connection)
        return NULL;
    connection->client = client;
    init_direction(connection, &connection->out, client->out);
    init_direction(connection, &connection->in, client->in);
    connection->peer = *peer;
    connection->service = service;
    connection->handle = ferry_table_add(&client->connections, client->allocator, connection);
    if (!connection->handle) {
        ferry_connection_free(connection);
        return NULL;
    }
    client->live_connections++;
    return connection;
}

static bool private_data_fits(const void *private_data, size_t length)
{
    return length <= FERRY_PRIVATE_DATA_MAX && (private_data || !length);
}

static void keep_private_data(struct ferry_connection *connection, const void *private_data,
                              size_t length)
{
    connection->private_length = (uint8_t)length;
    if (length)
        memcpy(connection->private_data, private_data, length);
}

int ferry_client_connect(struct ferry_client *client, const struct ferry_address *peer,
                         uint32_t service, const void *private_data, size_t private_length,
                         uint64_t id, struct ferry_connection **made)
{
    if (client->state)
        return client->state;
    if (!peer || !private_data_fits(private_data, private_length))
        return -EINVAL;

    struct ferry_connection *connection = create(client, peer, service);

    if (!connection)
        return -ENOMEM;
    connection->id = id;
    connection->cookie = connection->handle;
    keep_private_data(connection, private_data, private_length);
    start_direction(&connection->out, FERRY_DIRECTION_TO_OPEN);
    start_deadline(connection);
    *made = connection;
    return 0;
}

static int decide(struct ferry_connection *connection, const void *private_data, size_t length)
{
    if (connection->ending)
        return -ENOTCONN;
    if (!connection->undecided || !private_data_fits(private_data, length))
        return -EINVAL;
    keep_private_data(connection, private_data, length);
    return 0;
}

int ferry_client_accept(struct ferry_client *client, struct ferry_connection *connection,
                        const void *private_data, size_t private_length, uint64_t id)
{
    const int error = decide(connection, private_data, private_length);

    (void)client;
    if (error)
        return error;
    connection->id = id;
    connection->undecided = false;
    start_direction(&connection->in, FERRY_DIRECTION_TO_OPEN);
    start_direction(&connection->out, FERRY_DIRECTION_TO_OPEN);
    return 0;
}

int ferry_client_reject(struct ferry_client *client, struct ferry_connection *connection,
                        const void *private_data, size_t private_length)
{
    const int error = decide(connection, private_data, private_length);

    (void)client;
    if (!error)
        wind_down(connection, FERRY_REJECTED);
    return error;
}

static void stop_awaiting_cause(struct ferry_connection *connection)
{
    if (connection->awaits_cause && connection->out.state < FERRY_DIRECTION_CLOSING)
        ferry_command_queue_add(connection->out.queue, &connection->out.task);
    connection->awaits_cause = false;
}

void ferry_client_disconnect(struct ferry_client *client, struct ferry_connection *connection)
{
    (void)client;
    stop_awaiting_cause(connection);
    if (!connection->ending)
        wind_down(connection, connection->undecided ? FERRY_REJECTED : FERRY_DISCONNECTED);
}

void ferry_client_disconnect_all(struct ferry_client *client)
{
    for (uint32_t i = 0; i < client->connections.capacity; i++) {
        if (client->connections.entries[i].object)
            ferry_client_disconnect(client, client->connections.entries[i].object);
    }
}

uint32_t ferry_client_connections(const struct ferry_client *client)
{
    return client->live_connections;
}

static void take_return(struct ferry_client *client, const struct ferry_report *report,
                        const struct connect_greeting *greeting)
{
    struct ferry_connection *connection = ferry_table_find(&client->connections, greeting->cookie);

    if (!connection || connection->passive || connection->in.state != FERRY_DIRECTION_ABSENT ||
        !ferry_address_equal(&connection->peer, &greeting->address)) {
        ferry_refuse(client, report->handle, FERRY_DISCONNECTED, FERRY_RESOURCE_MEMORY);
        return;
    }
    connection->request = report->handle;
    keep_peer_private_data(connection, report);
    ferry_list_remove(&connection->half_made_node);
    start_direction(&connection->in, FERRY_DIRECTION_TO_OPEN);
}

static bool take_request(struct ferry_client *client, const struct ferry_report *report,
                         struct ferry_event *event)
{
    struct connect_greeting greeting;
    const bool sound = read_greeting(report, &greeting);

    if (sound && greeting.returns) {
        take_return(client, report, &greeting);
        return false;
    }

    const bool listens = sound && !client->state && ferry_client_listens(client, greeting.service);
    struct ferry_connection *connection =
        listens ? create(client, &greeting.address, greeting.service) : NULL;

    if (!connection) {
        ferry_refuse(client, report->handle, listens ? FERRY_NO_RESOURCES : FERRY_UNREACHABLE,
                     is_full(client) ? FERRY_RESOURCE_CONNECTIONS : FERRY_RESOURCE_MEMORY);
        return false;
    }
    connection->passive = true;
    connection->undecided = true;
    connection->cookie = greeting.cookie;
    connection->request = report->handle;
    keep_peer_private_data(connection, report);
    *event = (struct ferry_event){.kind = FERRY_EVENT_CONNECT_REQUEST,
                                  .value = greeting.service,
                                  .connection = connection,
                                  .origin = greeting.address};
    return true;
}

static void announce(struct ferry_connection *connection)
{
    connection->tells_connected |= !connection->connected;
    connection->connected = true;
    ferry_connection_schedule(connection);
}

static void take_opened(struct ferry_direction *direction, const struct ferry_report *report)
{
    struct ferry_connection *connection = direction->connection;

    if (direction->state == FERRY_DIRECTION_OPENING)
        direction->state = FERRY_DIRECTION_OPEN;
    if (!ferry_list_linked(&connection->half_made_node))
        stop_awaiting_cause(connection);
    if (connection->out.state == FERRY_DIRECTION_OPEN &&
        connection->in.state == FERRY_DIRECTION_OPEN) {
        announce(connection);
        ferry_command_queue_add(connection->in.queue, &connection->in.task);
        ferry_command_queue_add(connection->out.queue, &connection->out.task);
    }
    if (direction == &connection->out && !connection->passive)
        keep_peer_private_data(connection, report);
    if (connection->in.state == FERRY_DIRECTION_ABSENT)
        start_deadline(connection);
}

static void take_closed(struct ferry_direction *direction, const struct ferry_report *report)
{
    struct ferry_connection *connection = direction->connection;
    /* To the core, a connect that ran out of time was simply closed. */
    const enum ferry_status status = report->status == FERRY_DISCONNECTED &&
                                             !connection->connected &&
                                             connection->status == FERRY_TIMED_OUT
                                         ? FERRY_TIMED_OUT
                                         : (enum ferry_status)report->status;

    if (status == FERRY_REJECTED)
        keep_peer_private_data(connection, report);
    if (status == FERRY_NO_RESOURCES)
        connection->resource = (uint8_t)report->value;

    /* Whoever accepts a request that was lost knows only that it has gone. Its sender will learn
     * why, unless an orderly close comes first. */
    const bool unexplained = status == FERRY_DISCONNECTED && !connection->ending &&
                             !connection->passive && direction == &connection->in;
    const bool return_has_gone = unexplained && direction->state == FERRY_DIRECTION_OPENING;

    connection->awaits_cause |=
        return_has_gone || (unexplained && connection->out.state == FERRY_DIRECTION_OPENING);
    close_direction(direction, status, report->completed);
    wind_down(connection, status);
    /* That takes the peer's rank, which may be computing. */
    if (return_has_gone)
        start_deadline(connection);
}

bool ferry_connections_take_report(struct ferry_command_queue *queue,
                                   const struct ferry_report *report, struct ferry_event *event,
                                   bool *told)
{
    struct ferry_client *client = queue->client;
    const uint32_t index = report->handle / 2;

    if (report->type == FERRY_REPORT_REQUEST) {
        /* Nobody is given the address of a near rank's proxy; a request there just times out. */
        *told = queue == client->in && take_request(client, report, event);
        return true;
    }

    struct ferry_connection *connection =
        index < client->connections.capacity ? client->connections.entries[index].object : NULL;
    struct ferry_direction *direction = !connection          ? NULL
                                        : report->handle % 2 ? &connection->in
                                                             : &connection->out;

    if (!direction || direction->queue != queue || direction->state < FERRY_DIRECTION_OPENING ||
        direction->state == FERRY_DIRECTION_CLOSED)
        return false;
    if (report->type == FERRY_REPORT_OPENED) {
        take_opened(direction, report);
    } else if (report->type == FERRY_REPORT_CLOSED) {
        take_closed(direction, report);
        return report->status != FERRY_OK;
    } else if (!connection->connected) {
        /* The peer has both channels open, though the word of one is still on its way here. */
        announce(connection);
        connection->tells_early = true;
        connection->early_length = report->length;
        connection->early_immediate = report->immediate;
        return report->type == FERRY_REPORT_IMMEDIATE && direction == &connection->in;
    } else {
        return ferry_direction_take_report(direction, report, event, told);
    }
    return true;
}

void ferry_connections_lose_queue(struct ferry_client *client,
                                  const struct ferry_command_queue *queue)
{
    for (uint32_t i = 0; i < client->connections.capacity; i++) {
        struct ferry_connection *connection = client->connections.entries[i].object;

        if (!connection || connection->ended)
            continue;
        if (connection->out.queue == queue && connection->out.state != FERRY_DIRECTION_CLOSED)
            close_direction(&connection->out, FERRY_PROXY_LOST, 0);
        if (connection->in.queue == queue && connection->in.state != FERRY_DIRECTION_CLOSED)
            close_direction(&connection->in, FERRY_PROXY_LOST, 0);
        wind_down(connection, FERRY_PROXY_LOST);
    }
}

static struct ferry_connection *oldest_unmade(const struct ferry_client *client)
{
    return ferry_list_empty(&client->half_made)
               ? NULL
               : FERRY_CONTAINER(client->half_made.next, struct ferry_connection, half_made_node);
}

uint64_t ferry_connections_deadline(const struct ferry_client *client)
{
    const struct ferry_connection *oldest = oldest_unmade(client);

    return oldest ? client->attended_at_ns +
                        ferry_min64(look_ns(client), oldest->deadline_ns - client->attended_ns)
                  : FERRY_NEVER;
}

void ferry_client_keep_ended(struct ferry_client *client, bool keep)
{
    client->keeps_ended = keep;
}

void ferry_connections_free_ended(struct ferry_client *client)
{
    struct ferry_list *node;

    while (!client->keeps_ended && (node = ferry_list_pop(&client->ended)))
        ferry_connection_free(FERRY_CONTAINER(node, struct ferry_connection, node));
}

void ferry_connections_expire(struct ferry_client *client)
{
    struct ferry_connection *oldest;

    client->attended_ns += ferry_min64(client->now_ns - client->attended_at_ns, look_ns(client));
    client->attended_at_ns = client->now_ns;
    while ((oldest = oldest_unmade(client)) && oldest->deadline_ns <= client->attended_ns) {
        stop_awaiting_cause(oldest);
        wind_down(oldest, oldest->ending ? FERRY_DISCONNECTED : FERRY_TIMED_OUT);
    }
}

bool ferry_connection_next_event(struct ferry_connection *connection, struct ferry_event *event)
{
    struct ferry_client *client = connection->client;
    const bool connects = connection->tells_connected;

    if (!connects && connection->tells_early) {
        connection->tells_early = false;
        ferry_immediate_event(connection, connection->early_length, connection->early_immediate,
                              event);
        return true;
    }

    if (!connects && (ferry_direction_next_completion(&connection->out, event) ||
                      ferry_direction_next_completion(&connection->in, event)))
        return true;
    if (!connects) {
        ferry_list_remove(&connection->node);
        if (connection->out.state != FERRY_DIRECTION_CLOSED ||
            connection->in.state != FERRY_DIRECTION_CLOSED)
            return false;
        FERRY_ASSERT(!connection->out.first && !connection->in.first && client->live_connections);
        connection->ended = true;
        client->live_connections--;
        ferry_list_append(&client->ended, &connection->node);
    }
    connection->tells_connected = false;
    *event = (struct ferry_event){
        .kind = connects ? FERRY_EVENT_CONNECTED : FERRY_EVENT_DISCONNECTED,
        .status = connects ? FERRY_OK : (enum ferry_status)connection->status,
        .value = !connects && connection->status == FERRY_NO_RESOURCES ? connection->resource : 0,
        .id = connection->id,
        .connection = connection,
    };
    return true;
}
