#include "client/connection.h"

#include <errno.h>

#include "core/names.h"

/* What the two clients say to each other as a channel is made. */
struct greeting {
    uint8_t returns; /* This is the second channel of a connection. */
    uint32_t service;
    uint32_t cookie;
    struct ferry_address address; /* The sender's own. */
    struct ferry_blob private_data;
};

FERRY_CODER void code_greeting(struct ferry_codec *codec, struct greeting *greeting)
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
    struct greeting greeting = {
        .returns = connection->passive,
        .service = connection->service,
        .cookie = connection->cookie,
        .address = connection->client->in->welcome.address,
        .private_data = {connection->private_data, connection->private_length},
    };

    code_greeting(&codec, &greeting);
    return (struct ferry_blob){bytes, (uint16_t)codec.at};
}

static bool read_greeting(const struct ferry_report *report, struct greeting *greeting)
{
    struct ferry_codec codec = ferry_codec_reader(report->greeting.bytes, report->greeting.length);

    *greeting = (struct greeting){0};
    code_greeting(&codec, greeting);
    return ferry_codec_whole(&codec);
}

static void keep_peer_private_data(struct ferry_connection *connection,
                                   const struct ferry_report *report)
{
    struct greeting greeting;

    if (!read_greeting(report, &greeting) || !greeting.private_data.bytes)
        return;
    connection->peer_private_length = (uint8_t)greeting.private_data.length;
    memcpy(connection->peer_private_data, greeting.private_data.bytes,
           greeting.private_data.length);
}

const void *ferry_private_data(const struct ferry_connection *connection, size_t *length)
{
    *length = connection->peer_private_length;
    return connection->peer_private_data;
}

static void close_half(struct ferry_half *half, enum ferry_status status, uint32_t ahead)
{
    half->state = FERRY_HALF_CLOSED;
    half->status = status;
    half->blamed = half->completed + ahead;
    ferry_list_remove(&half->errand.node);
    ferry_connection_stir(half->connection);
}

/* The initiator goes first, so that the peer keeps its target open for what is still to drain. */
static bool may_close(const struct ferry_half *half)
{
    const struct ferry_connection *connection = half->connection;

    return connection->ending &&
           (half == &connection->out || connection->out.state == FERRY_HALF_CLOSED);
}

static bool send_opening(struct ferry_half *half)
{
    const struct ferry_connection *connection = half->connection;
    const bool rejects = half->state == FERRY_HALF_TO_REJECT;
    uint8_t greeting[FERRY_GREETING_MAX];
    struct ferry_command command = {
        .type = half == &connection->out ? FERRY_COMMAND_CONNECT
                : rejects                ? FERRY_COMMAND_REJECT
                                         : FERRY_COMMAND_ACCEPT,
        .handle = half->slot,
        .request = connection->request,
        .status = (uint8_t)connection->status,
        .peer = connection->peer,
        .payload = write_greeting(connection, greeting),
    };

    if (!ferry_lane_send(half->lane, &command))
        return false;
    half->state = FERRY_HALF_OPENING;
    if (rejects)
        close_half(half, connection->status, 0);
    return true;
}

static bool run_half(struct ferry_errand *errand, struct ferry_lane *lane)
{
    struct ferry_half *half = FERRY_CONTAINER(errand, struct ferry_half, errand);

    if (half->state == FERRY_HALF_TO_OPEN || half->state == FERRY_HALF_TO_REJECT)
        return send_opening(half);
    if (!may_close(half))
        return !half->connection->connected || half->state != FERRY_HALF_OPEN ||
               ferry_half_send_postings(half);
    if (half->state >= FERRY_HALF_CLOSING)
        return true;

    struct ferry_command command = {.type = FERRY_COMMAND_CLOSE, .handle = half->slot};

    if (!ferry_lane_send(lane, &command))
        return false;
    half->state = FERRY_HALF_CLOSING;
    return true;
}

static void start_half(struct ferry_half *half, enum ferry_half_state state)
{
    half->state = state;
    ferry_lane_queue(half->lane, &half->errand);
}

static void wind_down(struct ferry_connection *connection, enum ferry_status status)
{
    struct ferry_half *out = &connection->out;
    struct ferry_half *in = &connection->in;

    /* The other channel's orderly close can overtake the cause. */
    if (!connection->ending || connection->status == FERRY_DISCONNECTED)
        connection->status = status;
    connection->ending = true;
    ferry_list_remove(&connection->half_made_node);
    if (out->state <= FERRY_HALF_TO_OPEN)
        close_half(out, connection->undecided ? FERRY_DISCONNECTED : status, 0);
    if (in->state == FERRY_HALF_TO_OPEN ||
        (connection->undecided && in->state == FERRY_HALF_ABSENT))
        start_half(in, FERRY_HALF_TO_REJECT);
    else if (in->state == FERRY_HALF_ABSENT)
        close_half(in, status, 0);
    connection->undecided = false;
    if (out->state < FERRY_HALF_CLOSING)
        ferry_lane_queue(out->lane, &out->errand);
    if (in->state < FERRY_HALF_CLOSING)
        ferry_lane_queue(in->lane, &in->errand);
}

void ferry_connection_free(struct ferry_connection *connection)
{
    struct ferry_client *client = connection->client;

    ferry_half_free(&connection->out);
    ferry_half_free(&connection->in);
    ferry_list_remove(&connection->node);
    ferry_list_remove(&connection->half_made_node);
    if (connection->handle)
        ferry_table_remove(&client->connections, connection->handle);
    FERRY_DELETE(client->allocator, connection);
}

static bool init_half(struct ferry_connection *connection, struct ferry_half *half,
                      struct ferry_lane *lane)
{
    half->errand.run = run_half;
    half->lane = lane;
    half->slot = 2 * ferry_handle_index(connection->handle) + (half == &connection->in);
    return ferry_half_equip(half);
}

static struct ferry_connection *create(struct ferry_client *client,
                                       const struct ferry_address *peer, uint32_t service)
{
    const uint32_t limit = ferry_min32(client->config.connection_limit, FERRY_HANDLES_MAX / 4);
    struct ferry_connection *connection =
        client->live_connections < limit ? FERRY_NEW(client->allocator, struct ferry_connection)
                                         : NULL;

    if (!connection)
        return NULL;
    connection->client = client;
    connection->out.connection = connection;
    connection->in.connection = connection;
    connection->peer = *peer;
    connection->service = service;
    connection->handle = ferry_table_add(&client->connections, client->allocator, connection);
    if (!connection->handle || !init_half(connection, &connection->out, client->out) ||
        !init_half(connection, &connection->in, client->in)) {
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
    start_half(&connection->out, FERRY_HALF_TO_OPEN);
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
    start_half(&connection->in, FERRY_HALF_TO_OPEN);
    start_half(&connection->out, FERRY_HALF_TO_OPEN);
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

void ferry_client_disconnect(struct ferry_client *client, struct ferry_connection *connection)
{
    (void)client;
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
                        const struct greeting *greeting)
{
    struct ferry_connection *connection = ferry_table_find(&client->connections, greeting->cookie);

    if (!connection || connection->passive || connection->in.state != FERRY_HALF_ABSENT ||
        !ferry_address_equal(&connection->peer, &greeting->address)) {
        ferry_refuse(client, report->handle, FERRY_DISCONNECTED);
        return;
    }
    connection->request = report->handle;
    keep_peer_private_data(connection, report);
    ferry_list_remove(&connection->half_made_node);
    start_half(&connection->in, FERRY_HALF_TO_OPEN);
}

static bool take_request(struct ferry_client *client, const struct ferry_report *report,
                         struct ferry_event *event)
{
    struct greeting greeting;
    const bool sound = read_greeting(report, &greeting);

    if (sound && greeting.returns) {
        take_return(client, report, &greeting);
        return false;
    }

    const bool listens = sound && !client->state && ferry_client_listens(client, greeting.service);
    struct ferry_connection *connection =
        listens ? create(client, &greeting.address, greeting.service) : NULL;

    if (!connection) {
        ferry_refuse(client, report->handle, listens ? FERRY_NO_RESOURCES : FERRY_UNREACHABLE);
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
    ferry_connection_stir(connection);
}

static void take_opened(struct ferry_half *half, const struct ferry_report *report)
{
    struct ferry_connection *connection = half->connection;
    struct ferry_client *client = connection->client;

    if (half->state == FERRY_HALF_OPENING)
        half->state = FERRY_HALF_OPEN;
    if (connection->out.state == FERRY_HALF_OPEN && connection->in.state == FERRY_HALF_OPEN) {
        announce(connection);
        ferry_lane_queue(connection->in.lane, &connection->in.errand);
        ferry_lane_queue(connection->out.lane, &connection->out.errand);
    }
    if (half == &connection->out && !connection->passive)
        keep_peer_private_data(connection, report);
    if (connection->in.state != FERRY_HALF_ABSENT)
        return;
    connection->deadline_ns = client->now_ns + 2 * client->config.connect_timeout_ns;
    ferry_list_append(&client->half_made, &connection->half_made_node);
}

bool ferry_connections_take_report(struct ferry_lane *lane, const struct ferry_report *report,
                                   struct ferry_event *event, bool *told)
{
    struct ferry_client *client = lane->client;
    const uint32_t index = report->handle / 2;

    if (report->type == FERRY_REPORT_REQUEST) {
        /* Nobody is given the address of a near rank's proxy; a request there just times out. */
        *told = lane == client->in && take_request(client, report, event);
        return true;
    }

    struct ferry_connection *connection =
        index < client->connections.capacity ? client->connections.entries[index].object : NULL;
    struct ferry_half *half = !connection          ? NULL
                              : report->handle % 2 ? &connection->in
                                                   : &connection->out;

    if (!half || half->lane != lane || half->state < FERRY_HALF_OPENING ||
        half->state == FERRY_HALF_CLOSED)
        return false;
    if (report->type == FERRY_REPORT_OPENED) {
        take_opened(half, report);
    } else if (report->type == FERRY_REPORT_CLOSED) {
        if (report->status == FERRY_REJECTED)
            keep_peer_private_data(connection, report);
        close_half(half, (enum ferry_status)report->status, report->completed);
        wind_down(connection, (enum ferry_status)report->status);
        return report->status != FERRY_OK;
    } else if (!connection->connected) {
        /* The peer has both channels open, though the word of one is still on its way here. */
        announce(connection);
        return ferry_half_take_report(half, report, &connection->early, &connection->tells_early);
    } else {
        return ferry_half_take_report(half, report, event, told);
    }
    return true;
}

void ferry_connections_lose_lane(struct ferry_client *client, const struct ferry_lane *lane)
{
    for (uint32_t i = 0; i < client->connections.capacity; i++) {
        struct ferry_connection *connection = client->connections.entries[i].object;

        if (!connection || connection->ended)
            continue;
        if (connection->out.lane == lane && connection->out.state != FERRY_HALF_CLOSED)
            close_half(&connection->out, FERRY_PROXY_LOST, 0);
        if (connection->in.lane == lane && connection->in.state != FERRY_HALF_CLOSED)
            close_half(&connection->in, FERRY_PROXY_LOST, 0);
        wind_down(connection, FERRY_PROXY_LOST);
    }
}

uint64_t ferry_connections_deadline(const struct ferry_client *client)
{
    if (ferry_list_empty(&client->half_made))
        return FERRY_NEVER;
    return FERRY_CONTAINER(client->half_made.next, struct ferry_connection, half_made_node)
        ->deadline_ns;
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
    while (ferry_connections_deadline(client) <= client->now_ns)
        wind_down(FERRY_CONTAINER(client->half_made.next, struct ferry_connection, half_made_node),
                  FERRY_TIMED_OUT);
}

bool ferry_connection_next_event(struct ferry_connection *connection, struct ferry_event *event)
{
    struct ferry_client *client = connection->client;
    const bool connects = connection->tells_connected;

    if (!connects && connection->tells_early) {
        connection->tells_early = false;
        *event = connection->early;
        return true;
    }

    if (!connects && (ferry_half_next_completion(&connection->out, event) ||
                      ferry_half_next_completion(&connection->in, event)))
        return true;
    if (!connects) {
        ferry_list_remove(&connection->node);
        if (connection->out.state != FERRY_HALF_CLOSED || connection->in.state != FERRY_HALF_CLOSED)
            return false;
        connection->ended = true;
        client->live_connections--;
        ferry_list_append(&client->ended, &connection->node);
    }
    connection->tells_connected = false;
    *event = (struct ferry_event){
        .kind = connects ? FERRY_EVENT_CONNECTED : FERRY_EVENT_DISCONNECTED,
        .status = connects ? FERRY_OK : connection->status,
        .id = connection->id,
        .connection = connection,
    };
    return true;
}
