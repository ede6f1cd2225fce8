#include "core/client/client.h"

#include <errno.h>

#include "core/client/connection.h"
#include "core/protocol/wire.h"

enum {
    CORE_RUNS_PER_PUSH = 4,
};

static bool run_hello(struct ferry_task *task, struct ferry_command_queue *queue)
{
    const struct ferry_client *client = queue->client;
    struct ferry_command command = {
        .type = FERRY_COMMAND_HELLO,
        .version = FERRY_BUS_VERSION,
        .job_key = client->job_key,
        .label = client->label,
        .process = client->process,
        .payload = ferry_blob_of_text(client->job_name.text),
        .queue_depth = client->config.queue_depth,
        .message_depth = client->config.message_depth,
        .flags = client->config.eager_completion ? FERRY_COMMAND_EAGER : 0,
    };

    (void)task;
    /* A rank that has left it alone takes its proxy's. */
    if (client->config.connect_timeout_ns != ferry_config_default.connect_timeout_ns)
        command.connect_timeout_ns = client->config.connect_timeout_ns;
    return ferry_command_queue_send(queue, &command);
}

static void open_queue(struct ferry_client *client, uint32_t index, struct ferry_bus *bus,
                       struct ferry_bus_endpoint *endpoint)
{
    struct ferry_command_queue *queue = &client->queues[index];

    queue->client = client;
    queue->bus = bus;
    queue->endpoint = endpoint;
    queue->readable = endpoint != NULL;
    queue->welcomed = endpoint == NULL;
    queue->hello.run = run_hello;
    ferry_list_init(&queue->tasks);
    ferry_command_queue_add(queue, &queue->hello);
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
        .host = setup->host,
    };
    const int error = ferry_core_open(&core_setup, &client->core);

    if (!error)
        open_queue(client, FERRY_OWN_QUEUE, &client->local_bus->rank.bus,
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
    client->secret = setup->secret;
    client->process = setup->process;
    client->job_name = ferry_name_of_text(setup->job_name);
    client->config = *setup->config;
    client->regions.first_generation = setup->config->first_sequence;
    client->connections.first_generation = setup->config->first_sequence;
    client->allocator = setup->allocator;
    client->state = -EINPROGRESS;
    client->core_deadline_ns = FERRY_NEVER;
    client->out =
        &client->queues[setup->role == FERRY_ROLE_HOST ? FERRY_OWN_QUEUE : FERRY_PROXY_QUEUE];
    client->in =
        &client->queues[setup->role == FERRY_ROLE_FAR ? FERRY_PROXY_QUEUE : FERRY_OWN_QUEUE];
    ferry_list_init(&client->eventful);
    ferry_list_init(&client->half_made);
    ferry_list_init(&client->ended);
    ferry_list_init(&client->refusals);
    open_queue(client, FERRY_PROXY_QUEUE, setup->bus, proxy);
    open_queue(client, FERRY_OWN_QUEUE, NULL, NULL);

    const int error = setup->role == FERRY_ROLE_FAR ? 0 : embed_core(client, setup);

    if (error) {
        ferry_client_close(client, NULL);
        return error;
    }
    *opened = client;
    return 0;
}

static void hang_up(struct ferry_command_queue *queue)
{
    if (queue->endpoint)
        queue->bus->ops->disconnect(queue->bus, queue->endpoint);
    queue->endpoint = NULL;
    queue->readable = false;
    queue->full = true;
    while (ferry_list_pop(&queue->tasks))
        continue;
}

void ferry_client_close(struct ferry_client *client, struct ferry_leftovers *leftovers)
{
    struct ferry_leftovers left = {0};

    hang_up(&client->queues[FERRY_PROXY_QUEUE]);
    hang_up(&client->queues[FERRY_OWN_QUEUE]);
    if (client->core)
        ferry_core_close(client->core, &left);
    if (client->live_connections)
        left = (struct ferry_leftovers){.channels = client->live_connections};
    left.ranks = 0;
    left.regions = client->regions.count;
    left.work_requests += ferry_messages_pending(client);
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
    ferry_posted_ops_free(client);
    ferry_refusals_free(client);
    ferry_regions_free(client);
    ferry_messages_free(client);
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
        .eager_completion = client->config.eager_completion,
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
static void lose(struct ferry_command_queue *queue, int error)
{
    struct ferry_client *client = queue->client;

    hang_up(queue);
    client->tells_of_loss |= client->state == 0;
    if (client->state == 0 || client->state == -EINPROGRESS)
        client->state = error;
    ferry_regions_lose_queue(client, (uint32_t)(queue - client->queues));
    ferry_connections_lose_queue(client, queue);
    ferry_client_message_cancel(client);
}

static bool take_welcome(struct ferry_command_queue *queue, const struct ferry_report *report)
{
    struct ferry_client *client = queue->client;

    if (report->status) {
        lose(queue, report->status == FERRY_PROTOCOL   ? -EPROTO
                    : report->status == FERRY_REJECTED ? -ECONNREFUSED
                                                       : -ENOMEM);
        return true;
    }
    if (report->queue_depth - 1 >= client->config.queue_depth ||
        report->message_depth - 1 >= client->config.message_depth ||
        report->inline_size > FERRY_INLINE_SIZE_MAX || report->value < FERRY_TIMEOUT_MIN_NS ||
        report->value > FERRY_TIMEOUT_MAX_NS)
        return false;
    queue->welcome = *report;
    queue->welcomed = true;
    if (client->state == -EINPROGRESS && client->in->welcomed && client->out->welcomed)
        client->state = 0;
    return true;
}

static bool take_report(struct ferry_command_queue *queue, const struct ferry_report *report,
                        struct ferry_event *event, bool *told)
{
    if (queue->welcomed == (report->type == FERRY_REPORT_WELCOME))
        return false;
    switch (report->type) {
    case FERRY_REPORT_WELCOME:
        return take_welcome(queue, report);
    case FERRY_REPORT_REGISTERED:
    case FERRY_REPORT_DEREGISTERED:
        return ferry_regions_take_report(queue, report);
    case FERRY_REPORT_MESSAGE_SENT:
    case FERRY_REPORT_MESSAGE_RECEIVED:
        return ferry_messages_take_report(queue->client, report, event, told);
    default:
        return ferry_connections_take_report(queue, report, event, told);
    }
}

/* Returns whether it filled in `event`. */
static bool read_report(struct ferry_command_queue *queue, struct ferry_event *event)
{
    uint8_t bytes[FERRY_BUS_MESSAGE_MAX];
    struct ferry_report report;
    const int length = queue->bus->ops->receive(queue->bus, queue->endpoint, bytes);
    bool told = false;

    if (length == -EAGAIN)
        queue->readable = false;
    else if (length < 0)
        lose(queue, length);
    else if (!ferry_report_decode(bytes, (uint32_t)length, &report) ||
             !take_report(queue, &report, event, &told))
        lose(queue, -EPROTO);
    return told;
}

static inline void run_tasks(struct ferry_command_queue *queue)
{
    struct ferry_list *node;

    while (!queue->full && (node = ferry_list_pop(&queue->tasks))) {
        struct ferry_task *task = FERRY_CONTAINER(node, struct ferry_task, node);

        if (!task->run(task, queue))
            ferry_list_prepend(&queue->tasks, node);
    }
}

static bool core_has_news(const struct ferry_client *client)
{
    return client->core && client->local_bus->core.events;
}

void ferry_client_push(struct ferry_client *client, uint64_t now_ns)
{
    client->now_ns = now_ns;
    run_tasks(&client->queues[FERRY_PROXY_QUEUE]);
    for (uint32_t i = 0; client->core && i < CORE_RUNS_PER_PUSH; i++) {
        run_tasks(&client->queues[FERRY_OWN_QUEUE]);
        if (!core_has_news(client))
            return;
        ferry_client_hear_core(client, ferry_core_take_commands(client->core, now_ns));
    }
}

static struct ferry_command_queue *readable_queue(struct ferry_client *client)
{
    for (uint32_t i = 0; i < FERRY_QUEUES; i++) {
        if (client->queues[i].readable)
            return &client->queues[i];
    }
    return NULL;
}

static bool flushes_messages(const struct ferry_client *client)
{
    return !client->in->endpoint && ferry_messages_pending(client);
}

/* What one report set off is told before the next is read, which keeps events in order. */
static bool next_event(struct ferry_client *client, struct ferry_event *event)
{
    for (;;) {
        struct ferry_command_queue *queue;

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
        } else if (!(queue = readable_queue(client))) {
            return flushes_messages(client) && ferry_messages_flush_one(client, event);
        } else if (read_report(queue, event)) {
            return true;
        }
    }
}

uint32_t ferry_client_poll(struct ferry_client *client, uint64_t now_ns, struct ferry_event *events,
                           uint32_t capacity)
{
    uint32_t count = 0;

    client->now_ns = now_ns;
    ferry_command_queue_poll(&client->queues[FERRY_PROXY_QUEUE]);
    if (client->core) {
        run_tasks(&client->queues[FERRY_OWN_QUEUE]);
        ferry_client_hear_core(client, ferry_core_run(client->core, now_ns));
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
    struct ferry_command_queue *proxy = &client->queues[FERRY_PROXY_QUEUE];

    if (proxy->bus)
        proxy->bus->ops->arm(proxy->bus);
    if (client->core)
        ferry_core_arm(client->core);
}

uint64_t ferry_client_deadline(const struct ferry_client *client)
{
    for (uint32_t i = 0; i < FERRY_QUEUES; i++) {
        const struct ferry_command_queue *queue = &client->queues[i];

        if (queue->readable || (!queue->full && !ferry_list_empty(&queue->tasks)))
            return 0;
    }
    if (client->tells_of_loss || !ferry_list_empty(&client->eventful) || core_has_news(client) ||
        flushes_messages(client) || client->core_deadline_ns <= client->now_ns)
        return 0;
    return ferry_min64(client->core_deadline_ns, ferry_connections_deadline(client));
}
