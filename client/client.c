#include "client/client.h"

#include <errno.h>

#include "client/connection.h"
#include "core/wire.h"

enum {
    BUS_EVENTS_PER_POLL = 4,
    CORE_RUNS_PER_PUSH = 4,
};

void ferry_lane_queue(struct ferry_lane *lane, struct ferry_errand *errand)
{
    if (lane->endpoint)
        ferry_list_append(&lane->errands, &errand->node);
}

bool ferry_lane_send_bytes(struct ferry_lane *lane, const uint8_t *bytes, uint32_t length)
{
    if (lane->full)
        return false;

    const int error = lane->bus->ops->send(lane->bus, lane->endpoint, bytes, length);

    /* If the core is gone, reading finds that out, after the reports that it left. */
    lane->full = error != 0;
    lane->readable |= error && error != -EAGAIN;
    return !error;
}

bool ferry_lane_send(struct ferry_lane *lane, struct ferry_command *command)
{
    uint8_t bytes[FERRY_BUS_MESSAGE_MAX];

    return ferry_lane_send_bytes(lane, bytes, ferry_command_encode(command, bytes));
}

static bool run_hello(struct ferry_errand *errand, struct ferry_lane *lane)
{
    const struct ferry_client *client = lane->client;
    struct ferry_command command = {
        .type = FERRY_COMMAND_HELLO,
        .version = FERRY_BUS_VERSION,
        .job_key = client->job_key,
        .label = client->label,
        .queue_depth = client->config.queue_depth,
        .message_depth = client->config.message_depth,
    };

    (void)errand;
    return ferry_lane_send(lane, &command);
}

static void open_lane(struct ferry_client *client, uint32_t index, struct ferry_bus *bus,
                      struct ferry_bus_endpoint *endpoint)
{
    struct ferry_lane *lane = &client->lanes[index];

    lane->client = client;
    lane->bus = bus;
    lane->endpoint = endpoint;
    lane->readable = endpoint != NULL;
    lane->welcomed = endpoint == NULL;
    lane->hello.run = run_hello;
    ferry_list_init(&lane->errands);
    ferry_lane_queue(lane, &lane->hello);
}

static int embed_core(struct ferry_client *client, const struct ferry_client_setup *setup)
{
    client->local_bus = FERRY_NEW(client->allocator, struct ferry_local_bus);
    if (!client->local_bus)
        return -ENOMEM;
    ferry_local_bus_init(client->local_bus);

    const struct ferry_core_setup core_setup = {
        .config = setup->config,
        .allocator = setup->allocator,
        .fabric = setup->fabric,
        .bus = &client->local_bus->core.bus,
        .epoch = setup->epoch,
    };
    const int error = ferry_core_open(&core_setup, &client->core);

    if (!error)
        open_lane(client, FERRY_OWN_LANE, &client->local_bus->rank.bus,
                  &client->local_bus->rank.endpoint);
    return error;
}

int ferry_client_open(const struct ferry_client_setup *setup, struct ferry_client **opened)
{
    struct ferry_bus_endpoint *proxy = setup->role == FERRY_ROLE_HOST ? NULL : setup->proxy;
    const bool sound = !ferry_config_problem(setup->config) && setup->role <= FERRY_ROLE_HOST &&
                       (setup->role == FERRY_ROLE_HOST || proxy) &&
                       (setup->role == FERRY_ROLE_FAR || setup->fabric);
    struct ferry_client *client = sound ? FERRY_NEW(setup->allocator, struct ferry_client) : NULL;

    if (!client) {
        if (proxy)
            setup->bus->ops->disconnect(setup->bus, proxy);
        return sound ? -ENOMEM : -EINVAL;
    }
    client->role = setup->role;
    client->job_key = setup->job_key;
    client->label = setup->label;
    client->config = *setup->config;
    client->allocator = setup->allocator;
    client->state = -EINPROGRESS;
    client->core_deadline_ns = FERRY_NEVER;
    client->out =
        &client->lanes[setup->role == FERRY_ROLE_HOST ? FERRY_OWN_LANE : FERRY_PROXY_LANE];
    client->in = &client->lanes[setup->role == FERRY_ROLE_FAR ? FERRY_PROXY_LANE : FERRY_OWN_LANE];
    ferry_list_init(&client->eventful);
    ferry_list_init(&client->half_made);
    ferry_list_init(&client->ended);
    ferry_list_init(&client->refusals);
    open_lane(client, FERRY_PROXY_LANE, setup->bus, proxy);
    open_lane(client, FERRY_OWN_LANE, NULL, NULL);

    const int error = setup->role == FERRY_ROLE_FAR ? 0 : embed_core(client, setup);

    if (error) {
        ferry_client_close(client, NULL);
        return error;
    }
    *opened = client;
    return 0;
}

static void hang_up(struct ferry_lane *lane)
{
    if (lane->endpoint)
        lane->bus->ops->disconnect(lane->bus, lane->endpoint);
    lane->endpoint = NULL;
    lane->readable = false;
    lane->full = true;
    while (ferry_list_pop(&lane->errands))
        continue;
}

void ferry_client_close(struct ferry_client *client, struct ferry_leftovers *leftovers)
{
    struct ferry_leftovers left = {0};

    hang_up(&client->lanes[FERRY_PROXY_LANE]);
    hang_up(&client->lanes[FERRY_OWN_LANE]);
    if (client->core)
        ferry_core_close(client->core, &left);
    if (client->live_connections)
        left = (struct ferry_leftovers){.channels = client->live_connections};
    left.ranks = 0;
    left.regions = client->regions.count;
    left.work_requests += ferry_letters_pending(client);
    for (uint32_t i = 0; i < client->connections.capacity; i++) {
        struct ferry_connection *connection = client->connections.entries[i].object;

        if (!connection)
            continue;
        left.work_requests += connection->out.posted - connection->out.told;
        left.work_requests += connection->in.posted - connection->in.told;
        ferry_connection_free(connection);
    }
    if (leftovers)
        *leftovers = left;
    ferry_table_free(&client->connections, client->allocator);
    ferry_refusals_free(client);
    ferry_regions_free(client);
    ferry_letters_free(client);
    FERRY_DELETE(client->allocator, client->local_bus);
    FERRY_DELETE(client->allocator, client);
}

int ferry_client_state(const struct ferry_client *client)
{
    return client->state;
}

void ferry_client_query(const struct ferry_client *client, struct ferry_capabilities *capabilities)
{
    const struct ferry_report *out = &client->out->welcome;
    const struct ferry_report *in = &client->in->welcome;

    *capabilities = (struct ferry_capabilities){
        .role = client->role,
        .operations = (1U << (FERRY_OP_MESSAGE_RECEIVE + 1)) - 1,
        .length_max = FERRY_LENGTH_MAX,
        .buffers_max = FERRY_BUFFERS_MAX,
        .inline_size = out->inline_size,
        .segment_size = out->segment_size,
        .queue_depth = ferry_min32(out->queue_depth, in->queue_depth),
        .message_depth = in->message_depth,
        .eager_message_size = FERRY_EAGER_SIZE,
        .eager_completion = out->eager_completion,
    };
}

void ferry_client_address(const struct ferry_client *client, struct ferry_address *address)
{
    *address = client->in->welcome.address;
}

const struct ferry_core *ferry_client_core(const struct ferry_client *client)
{
    return client->core;
}

/* Disconnecting comes first: it drains the bus, and only then may operations be flushed. */
static void lose(struct ferry_lane *lane, int error)
{
    struct ferry_client *client = lane->client;

    hang_up(lane);
    client->tells_of_loss |= client->state == 0;
    if (client->state == 0 || client->state == -EINPROGRESS)
        client->state = error;
    ferry_regions_lose_lane(client, (uint32_t)(lane - client->lanes));
    ferry_connections_lose_lane(client, lane);
    ferry_client_message_cancel(client);
}

static bool take_welcome(struct ferry_lane *lane, const struct ferry_report *report)
{
    struct ferry_client *client = lane->client;

    if (report->status) {
        lose(lane, report->status == FERRY_PROTOCOL ? -EPROTO : -ENOMEM);
        return true;
    }
    if (report->queue_depth - 1 >= client->config.queue_depth ||
        report->message_depth - 1 >= client->config.message_depth ||
        report->inline_size > FERRY_INLINE_SIZE_MAX)
        return false;
    lane->welcome = *report;
    lane->welcomed = true;
    if (client->state == -EINPROGRESS && client->in->welcomed && client->out->welcomed)
        client->state = 0;
    return true;
}

static bool take_report(struct ferry_lane *lane, const struct ferry_report *report,
                        struct ferry_event *event, bool *told)
{
    if (lane->welcomed == (report->type == FERRY_REPORT_WELCOME))
        return false;
    switch (report->type) {
    case FERRY_REPORT_WELCOME:
        return take_welcome(lane, report);
    case FERRY_REPORT_REGISTERED:
    case FERRY_REPORT_DEREGISTERED:
        return ferry_regions_take_report(lane, report);
    case FERRY_REPORT_MESSAGE_SENT:
    case FERRY_REPORT_MESSAGE_RECEIVED:
        return ferry_letters_take_report(lane->client, report, event, told);
    default:
        return ferry_connections_take_report(lane, report, event, told);
    }
}

/* Returns whether it filled in `event`. */
static bool read_report(struct ferry_lane *lane, struct ferry_event *event)
{
    uint8_t bytes[FERRY_BUS_MESSAGE_MAX];
    struct ferry_report report;
    const int length = lane->bus->ops->receive(lane->bus, lane->endpoint, bytes);
    bool told = false;

    if (length == -EAGAIN)
        lane->readable = false;
    else if (length < 0)
        lose(lane, length);
    else if (!ferry_report_decode(bytes, (uint32_t)length, &report) ||
             !take_report(lane, &report, event, &told))
        lose(lane, -EPROTO);
    return told;
}

static void poll_lane(struct ferry_lane *lane)
{
    struct ferry_bus_event events[BUS_EVENTS_PER_POLL];
    const uint32_t count =
        lane->endpoint ? lane->bus->ops->poll(lane->bus, events, BUS_EVENTS_PER_POLL) : 0;

    for (uint32_t i = 0; i < count; i++) {
        lane->readable |= events[i].kind == FERRY_BUS_READABLE;
        lane->full &= events[i].kind != FERRY_BUS_WRITABLE;
    }
}

static inline void run_errands(struct ferry_lane *lane)
{
    struct ferry_list *node;

    while (!lane->full && (node = ferry_list_pop(&lane->errands))) {
        struct ferry_errand *errand = FERRY_CONTAINER(node, struct ferry_errand, node);

        if (!errand->run(errand, lane))
            ferry_list_prepend(&lane->errands, node);
    }
}

static void hear_core(struct ferry_client *client, uint64_t deadline_ns)
{
    client->core_deadline_ns = deadline_ns;
    poll_lane(&client->lanes[FERRY_OWN_LANE]);
}

void ferry_client_hand_over(struct ferry_client *client, const struct ferry_command *post)
{
    hear_core(client, ferry_core_take_post(client->core, &client->local_bus->core.endpoint, post));
}

static bool core_has_news(const struct ferry_client *client)
{
    return client->core && client->local_bus->core.events;
}

void ferry_client_push(struct ferry_client *client, uint64_t now_ns)
{
    client->now_ns = now_ns;
    run_errands(&client->lanes[FERRY_PROXY_LANE]);
    for (uint32_t i = 0; client->core && i < CORE_RUNS_PER_PUSH; i++) {
        run_errands(&client->lanes[FERRY_OWN_LANE]);
        if (!core_has_news(client))
            return;
        hear_core(client, ferry_core_take_commands(client->core, now_ns));
    }
}

static struct ferry_lane *readable_lane(struct ferry_client *client)
{
    for (uint32_t i = 0; i < FERRY_LANES; i++) {
        if (client->lanes[i].readable)
            return &client->lanes[i];
    }
    return NULL;
}

static bool flushes_letters(const struct ferry_client *client)
{
    return !client->in->endpoint && ferry_letters_pending(client);
}

/* What one report set off is told before the next is read, which keeps events in order. */
static bool next_event(struct ferry_client *client, struct ferry_event *event)
{
    for (;;) {
        struct ferry_lane *lane;

        if (client->tells_of_loss) {
            client->tells_of_loss = false;
            *event =
                (struct ferry_event){.kind = FERRY_EVENT_PROXY_LOST, .status = FERRY_PROXY_LOST};
            return true;
        }
        if (!ferry_list_empty(&client->eventful)) {
            if (ferry_connection_next_event(
                    FERRY_CONTAINER(client->eventful.next, struct ferry_connection, node), event))
                return true;
        } else if (!(lane = readable_lane(client))) {
            return flushes_letters(client) && ferry_letters_flush_one(client, event);
        } else if (read_report(lane, event)) {
            return true;
        }
    }
}

uint32_t ferry_client_poll(struct ferry_client *client, uint64_t now_ns, struct ferry_event *events,
                           uint32_t capacity)
{
    uint32_t count = 0;

    client->now_ns = now_ns;
    poll_lane(&client->lanes[FERRY_PROXY_LANE]);
    if (client->core) {
        run_errands(&client->lanes[FERRY_OWN_LANE]);
        hear_core(client, ferry_core_run(client->core, now_ns));
    }
    ferry_connections_free_ended(client);
    while (count < capacity && next_event(client, &events[count]))
        count++;
    /* A request that waits unread must not be taken for one that never came. */
    if (count < capacity)
        ferry_connections_expire(client);
    ferry_client_push(client, now_ns);
    return count;
}

void ferry_client_arm(struct ferry_client *client)
{
    struct ferry_lane *proxy = &client->lanes[FERRY_PROXY_LANE];

    if (proxy->bus)
        proxy->bus->ops->arm(proxy->bus);
    if (client->core)
        ferry_core_arm(client->core);
}

uint64_t ferry_client_deadline(const struct ferry_client *client)
{
    for (uint32_t i = 0; i < FERRY_LANES; i++) {
        const struct ferry_lane *lane = &client->lanes[i];

        if (lane->readable || (!lane->full && !ferry_list_empty(&lane->errands)))
            return 0;
    }
    if (client->tells_of_loss || !ferry_list_empty(&client->eventful) || core_has_news(client) ||
        flushes_letters(client) || client->core_deadline_ns <= client->now_ns)
        return 0;
    return ferry_min64(client->core_deadline_ns, ferry_connections_deadline(client));
}
