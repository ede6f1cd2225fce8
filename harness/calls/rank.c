/* A rank's life: attach, draw operations, hand out events and control messages, and finish. */
#include <errno.h>
#include <string.h>

#include "harness/calls/state.h"

enum {
    EVENT_BATCH = 32,
    STREAM_CALLS = 0x6100,
};

static void keep_busy(struct ferry_calls *calls, struct calls_pair *pair)
{
    ferry_list_append(&calls->busy, &pair->node);
}

int ferry_calls_open(const struct ferry_plan *plan, const struct ferry_workload_setup *setup,
                     struct ferry_calls_status *status, struct ferry_calls **opened)
{
    const struct ferry_scenario *scenario = plan->scenario;
    struct ferry_calls *calls = FERRY_NEW(setup->allocator, struct ferry_calls);

    if (!calls)
        return -ENOMEM;
    *calls = (struct ferry_calls){
        .plan = plan,
        .knobs = &scenario->workload,
        .config = setup->config,
        .host = setup->host,
        .allocator = setup->allocator,
        .status = status,
        .random = ferry_random_stream(scenario->run.seed, STREAM_CALLS, setup->rank),
        .rank = setup->rank,
        .distant = setup->distant,
        .pairs = ferry_allocate_array(setup->allocator, plan->ranks, sizeof(struct calls_pair)),
        .unfinished = plan->ranks,
    };
    if (!calls->pairs) {
        FERRY_DELETE(setup->allocator, calls);
        return -ENOMEM;
    }
    calls->batch = ferry_random_below(&calls->random, 2)
                       ? EVENT_BATCH
                       : 1 + ferry_random_below(&calls->random, 3);
    ferry_list_init(&calls->busy);
    ferry_list_init(&calls->receives);
    ferry_list_init(&calls->memories);
    ferry_list_init(&calls->settling);
    ferry_list_init(&calls->quarantine);
    calls_survey(calls);
    for (uint32_t peer = 0; peer < plan->ranks; peer++) {
        struct calls_pair *pair = &calls->pairs[peer];

        pair->peer = peer;
        pair->other_job = peer % plan->jobs != calls->rank % plan->jobs;
        ferry_list_init(&pair->connections);
        ferry_list_init(&pair->sends);
        ferry_list_init(&pair->expected);
        ferry_plan_start(plan, calls->rank, peer, &pair->cursor);
        keep_busy(calls, pair);
    }
    *opened = calls;
    return 0;
}

static void free_operations(struct ferry_calls *calls, struct ferry_list *list)
{
    FERRY_LIST_EACH(node, list)
        FERRY_DELETE(calls->allocator, calls_operation_of(node));
}

void ferry_calls_close(struct ferry_calls *calls)
{
    struct ferry_allocator *allocator = calls->allocator;

    for (struct calls_pair *pair = calls->pairs; pair < calls->pairs + calls->plan->ranks; pair++) {
        FERRY_LIST_EACH(node, &pair->connections) {
            struct calls_connection *connection = calls_connection_of(node);

            free_operations(calls, &connection->unposted);
            free_operations(calls, &connection->pending);
            free_operations(calls, &connection->expected);
            FERRY_DELETE(allocator, connection);
        }
        free_operations(calls, &pair->sends);
        free_operations(calls, &pair->expected);
    }
    FERRY_LIST_EACH(node, &calls->receives)
        FERRY_DELETE(allocator, FERRY_CONTAINER(node, struct calls_receive, node));
    calls_memory_close(calls);
    ferry_release_array(allocator, calls->pairs, calls->plan->ranks, sizeof(*calls->pairs));
    FERRY_DELETE(allocator, calls);
}

void ferry_calls_attach(struct ferry_calls *calls, struct ferry_client *client)
{
    calls->client = client;
    calls_moved(calls);
    /* A rank works with one client only. With the next it just waits for the others. */
    calls->status->phase =
        calls->stage == CALLS_CLOSED ? FERRY_WORKLOAD_DONE : FERRY_WORKLOAD_RUNNING;
}

static void tell_all(struct ferry_calls *calls, enum calls_control_kind kind)
{
    for (uint32_t peer = 0; peer < calls->plan->ranks; peer++)
        calls_tell(calls, &calls->pairs[peer], NULL,
                   &(struct calls_control){.kind = (uint8_t)kind});
}

static void leave(struct ferry_calls *calls)
{
    if (calls->stage >= CALLS_CLOSING)
        return;
    calls->stage = CALLS_CLOSING;
    tell_all(calls, CALLS_LEAVING);
    for (uint32_t peer = 0; peer < calls->plan->ranks; peer++)
        calls->pairs[peer].gone = true;
}

static void judge_leftovers(struct ferry_calls *calls, const struct ferry_leftovers *left)
{
    const uint32_t connections = calls->live_connections + calls->strays;
    uint32_t least = calls->pending_sends + calls->pending_receives;
    uint32_t most = least;
    bool muted = false;

    FERRY_LIST_EACH(busy, &calls->busy) {
        FERRY_LIST_EACH(node, &calls_pair_of(busy)->connections) {
            const struct calls_connection *connection = calls_connection_of(node);

            muted |= connection->pair->muted;
            least += connection->receives + calls_surely_pending(connection);
            most += connection->receives + connection->pending_count;
        }
    }
    /* With no connection left, an embedded core's own remains are counted too. */
    if (!muted && (left->regions != calls->regions || left->work_requests < least ||
                   (connections && (left->channels != connections || left->work_requests > most))))
        calls_report(
            calls, CALLS_COMPLETION, "count at close", NULL, NULL,
            "closing counted %u regions, %u connections and %u operations, but it had left "
            "%u, %u and %u",
            left->regions, left->channels, left->work_requests, calls->regions, connections, most);
}

void ferry_calls_detach(struct ferry_calls *calls, const struct ferry_leftovers *leftovers)
{
    const bool done = calls->status->phase == FERRY_WORKLOAD_DONE;

    calls->client = NULL;
    if (!done)
        calls->status->phase = FERRY_WORKLOAD_DETACHED;
    if (calls->stage == CALLS_ATTACHING || calls->stage == CALLS_CLOSED)
        return;
    judge_leftovers(calls, leftovers);
    calls->stepping = true;
    if (!done)
        leave(calls);
    calls->stepping = false;
    calls->stage = CALLS_CLOSED;
    calls->stranded = 0;
    calls_memory_sweep(calls);
}

static void check_capabilities(struct ferry_calls *calls)
{
    const struct ferry_capabilities *given = &calls->capabilities;
    const struct ferry_config *config = calls->config;
    const struct {
        const char *name;
        uint32_t given;
        uint32_t wanted;
    } fields[] = {
        {"operations", given->operations, (2U << FERRY_OP_MESSAGE_RECEIVE) - 1},
        {"length_max", given->length_max, FERRY_LENGTH_MAX},
        {"buffers_max", given->buffers_max, FERRY_BUFFERS_MAX},
        {"eager_completion", given->eager_completion, config->eager_completion},
        /* The rest are known only in the simulator: a real node's proxy may have its own. */
        {"role", given->role, ferry_scenario_role_of(calls->plan->scenario, calls->rank)},
        {"queue_depth", given->queue_depth, config->queue_depth},
        {"message_depth", given->message_depth, config->message_depth},
        {"inline_size", given->inline_size, config->inline_size},
        {"segment_size", given->segment_size,
         ferry_min32(config->segment_size, calls->transfer_size)},
    };

    for (size_t i = 0; i < (calls->distant ? 4 : sizeof(fields) / sizeof(fields[0])); i++) {
        if (fields[i].given != fields[i].wanted)
            calls_report(calls, CALLS_COMPLETION, "capabilities", NULL, NULL,
                         "ferry_query gave %s as %u instead of %u", fields[i].name, fields[i].given,
                         fields[i].wanted);
    }
}

static void start_work(struct ferry_calls *calls)
{
    const struct ferry_operation none = {.from = (uint16_t)calls->rank,
                                         .to = (uint16_t)calls->rank};
    const struct calls_layout layout = {
        .end = FOR_TARGET,
        .length = FERRY_GUARD_SIZE,
        .access = FERRY_ACCESS_ALL & ~(uint32_t)FERRY_ACCESS_LOCAL_WRITE,
        .denied = FERRY_ACCESS_LOCAL_WRITE,
    };

    ferry_client_query(calls->client, &calls->capabilities);
    ferry_client_address(calls->client, &calls->address);
    check_capabilities(calls);
    calls->spare = calls_memory_open(calls, NULL, &none, &layout);
    calls->stage = CALLS_WORKING;
    calls_moved(calls);
}

/* Now and then an operation goes to the rank itself, or to one of another job. */
static struct calls_pair *divert(struct ferry_calls *calls, struct calls_pair *pair,
                                 struct ferry_operation *operation)
{
    const struct ferry_plan *plan = calls->plan;
    const uint32_t bits = (uint32_t)calls_bits(operation, FOR_STRANGER);
    struct calls_pair *stranger = &calls->pairs[bits % 2 ? calls->rank : bits / 2 % plan->ranks];

    if (!stranger->other_job)
        stranger = &calls->pairs[calls->rank];
    if (!calls->has_strangers || !calls_chance(operation, FOR_STRANGER, calls->knobs->strangers) ||
        stranger->gone || !(stranger->other_job ? calls->long_wait_ns != 0 : calls->has_self))
        return pair;
    operation->to = (uint16_t)stranger->peer;
    keep_busy(calls, stranger);
    return stranger;
}

static void draw_operations(struct ferry_calls *calls, struct calls_pair *pair)
{
    struct ferry_operation plan;

    while (!calls->halted && !pair->exhausted &&
           (pair->gone ||
            pair->in_flight < ferry_min32(calls->knobs->window, FERRY_CALLS_WINDOW_MAX))) {
        if (pair->gone || !ferry_plan_next(calls->plan, &pair->cursor, &plan)) {
            pair->exhausted = true;
            calls->exhausted++;
            return;
        }
        if (plan.op == FERRY_OP_MESSAGE_SEND && !calls->has_messages)
            plan.op = FERRY_OP_SEND;

        struct calls_pair *target = divert(calls, pair, &plan);
        struct calls_connection *connection =
            plan.op == FERRY_OP_MESSAGE_SEND ? NULL : calls_connection_for(calls, target, &plan);
        struct calls_operation *operation =
            calls->halted ? NULL : calls_announce(calls, target, connection, &plan);

        if (operation) {
            operation->window = pair;
            pair->in_flight++;
        }
        if (target != pair)
            calls->wake_ns = calls->now_ns;
    }
}

/* Returns whether work is left with a peer that is still running. */
static bool advance_pairs(struct ferry_calls *calls)
{
    bool working = false;

    FERRY_LIST_EACH(busy, &calls->busy) {
        struct calls_pair *pair = calls_pair_of(busy);

        draw_operations(calls, pair);
        FERRY_LIST_EACH(node, &pair->connections) {
            if (!calls->halted)
                calls_connection_advance(calls, calls_connection_of(node));
        }
        if (!calls->halted)
            calls_messages_advance(calls, pair);
        working |= !pair->exhausted || calls_messages_awaited(pair) ||
                   (!pair->stopped && !ferry_list_empty(&pair->connections));
        if (pair->exhausted && ferry_list_empty(&pair->connections) &&
            ferry_list_empty(&pair->sends) && ferry_list_empty(&pair->expected))
            ferry_list_remove(&pair->node);
    }
    return working;
}

/* Only now, since a rank that is stopped must hold up nothing but its own connections. Returns
 * whether any is left. */
static bool drop_stopped_peers(struct ferry_calls *calls)
{
    bool left = false;

    FERRY_LIST_EACH(busy, &calls->busy) {
        FERRY_LIST_EACH(node, &calls_pair_of(busy)->connections) {
            struct calls_connection *connection = calls_connection_of(node);

            if (connection->handle && connection->pair->stopped)
                calls_disconnect(calls, connection);
            left = true;
        }
    }
    return left;
}

static void work(struct ferry_calls *calls)
{
    if (!calls_memory_held(calls->spare))
        return;
    if (calls->some_stopped)
        calls_messages_shun(calls);

    const bool working = advance_pairs(calls);

    if (!calls->said_finished && calls->exhausted == calls->plan->ranks) {
        calls->said_finished = true;
        tell_all(calls, CALLS_FINISHED);
    }
    /* A control message to itself may have come after its pair's turn. */
    if (!working && calls->wake_ns > calls->now_ns && !drop_stopped_peers(calls) &&
        !calls->unfinished) {
        calls->stage = CALLS_CLEARING;
        calls_memory_check(calls, calls->spare, 0, 0, "forbidden write");
        calls_memory_release(calls, &calls->spare, true);
    }
}

static void clear(struct ferry_calls *calls)
{
    advance_pairs(calls);
    if (!calls_messages_clear(calls) || calls->regions || calls->strays)
        return;
    calls_memory_sweep(calls);
    calls->status->phase = FERRY_WORKLOAD_DONE;
    calls_moved(calls);
}

/* Half of the ranks that close do so as ferry_close does, and the rest with no warning. */
static void start_closing(struct ferry_calls *calls, int state)
{
    if (state)
        calls_report(calls, CALLS_FAILURE, "attachment", NULL, NULL, "its proxy is gone: %s",
                     strerror(-state));
    calls_expect_timeout(calls, 0);
    leave(calls);
    if (!state && ferry_random_below(&calls->random, 2)) {
        calls->status->phase = FERRY_WORKLOAD_LOST;
        return;
    }
    while (calls->listener_count)
        ferry_client_unlisten(calls->client, calls->listeners[--calls->listener_count]->service);
    if (!state) {
        ferry_client_disconnect_all(calls->client);
        return;
    }
    calls_refused_when_lost(calls, state);
    calls_memory_judge_loss(calls);
}

static void go_on_closing(struct ferry_calls *calls, int state)
{
    /* A near rank's messages use its own core, so losing the proxy does not end them. */
    const bool flushes = state && calls->capabilities.role == FERRY_ROLE_FAR;

    if (!calls->live_connections && !calls->strays && (!state || calls->proxy_lost) &&
        !(flushes && calls->pending_sends + calls->pending_receives))
        calls->status->phase = FERRY_WORKLOAD_LOST;
}

static void take_event(struct ferry_calls *calls, const struct ferry_event *event)
{
    if (event->kind == FERRY_EVENT_PROXY_LOST) {
        if (calls->proxy_lost || !ferry_client_state(calls->client))
            calls_report(calls, CALLS_COMPLETION, "unknown completion", NULL, NULL,
                         "it was told twice that its proxy is gone, or while it is not");
        calls_check_field(calls, NULL, NULL, "the status of PROXY_LOST", event->status,
                          FERRY_PROXY_LOST);
        calls->proxy_lost = true;
    } else if (event->kind == FERRY_EVENT_COMPLETION && event->op > FERRY_OP_RECEIVE) {
        calls_messages_complete(calls, event);
    } else {
        calls_connection_event(calls, event);
    }
}

/* What ferry_flush_all and ferry_wait rest on, once every event has been read. */
static void judge_flushed(struct ferry_calls *calls, bool drained)
{
    const bool flushed = ferry_client_flushed(calls->client);
    const bool room = ferry_client_take_room(calls->client);
    bool outstanding = false;

    FERRY_LIST_EACH(busy, &calls->busy) {
        FERRY_LIST_EACH(node, &calls_pair_of(busy)->connections) {
            struct calls_connection *connection = calls_connection_of(node);

            connection->turned_away &= !room;
            if (flushed && !connection->pair->muted)
                calls_source_flushed(calls, connection, "when ferry_flush_all would have returned");
            outstanding |=
                connection->handle && (connection->pending_count || connection->unconfirmed);
        }
    }
    if (drained && !flushed && !outstanding && ferry_client_deadline(calls->client))
        calls_report(calls, CALLS_COMPLETION, "flush of all", NULL, NULL,
                     "ferry_flush_all would wait, although nothing is pending");
    if (ferry_client_connections(calls->client) != calls->live_connections + calls->strays)
        calls_report(calls, CALLS_COMPLETION, "count at close", NULL, NULL,
                     "ferry_close would wait for %u connections, but it has %u",
                     ferry_client_connections(calls->client), calls->live_connections);
}

static void take_events(struct ferry_calls *calls)
{
    struct ferry_event events[EVENT_BATCH + 1];
    const uint32_t count = ferry_client_poll(calls->client, calls->now_ns, events, calls->batch);
    const int state = ferry_client_state(calls->client);

    calls->status->progress += count;
    if (count > calls->batch)
        calls_report(calls, CALLS_COMPLETION, "call result", NULL, NULL,
                     "ferry_poll gave %u events with room for %u", count, calls->batch);
    /* A client that was refused has raised none. */
    if (state && calls->stage == CALLS_ATTACHING)
        return;
    if (calls->kept)
        calls_use_ended(calls, calls->kept);
    for (uint32_t i = 0; i < count && !calls->halted; i++)
        take_event(calls, &events[i]);
    judge_flushed(calls, count < calls->batch);
    if (count && ferry_random_below(&calls->random, calls->keeps_ended ? 4 : 16) == 0) {
        calls->keeps_ended = !calls->keeps_ended;
        calls->kept = NULL;
        ferry_client_keep_ended(calls->client, calls->keeps_ended);
    }
}

static void run(struct ferry_calls *calls)
{
    const int state = ferry_client_state(calls->client);

    if (calls->stage == CALLS_ATTACHING && state && state != -EINPROGRESS) {
        calls_report(calls, CALLS_SETUP_FAILURE, "attachment", NULL, NULL, "it cannot attach: %s",
                     strerror(-state));
        calls->status->phase = FERRY_WORKLOAD_LOST;
        calls_moved(calls);
    }
    if (calls->stage == CALLS_ATTACHING && state)
        return;
    if (calls->stage == CALLS_ATTACHING)
        start_work(calls);
    if (calls->stage < CALLS_CLOSING && (state || calls->wants_to_close))
        start_closing(calls, state);
    if (calls->stage == CALLS_CLOSING) {
        go_on_closing(calls, state);
        return;
    }
    calls_memory_settle(calls);
    if (calls->stage == CALLS_WORKING)
        work(calls);
    if (calls->stage == CALLS_CLEARING)
        clear(calls);
}

uint64_t ferry_calls_step(struct ferry_calls *calls, uint64_t now_ns)
{
    struct ferry_event events[EVENT_BATCH];

    if (calls->halted || !calls->client)
        return FERRY_NEVER;
    calls->now_ns = now_ns;
    calls->wake_ns = FERRY_NEVER;
    calls->stepping = true;
    if (calls->stage == CALLS_CLOSED)
        ferry_client_poll(calls->client, now_ns, events, EVENT_BATCH);
    else
        take_events(calls);

    const uint64_t progress = calls->status->progress;

    if (calls->status->phase == FERRY_WORKLOAD_RUNNING && !calls->halted)
        run(calls);
    /* One call often makes way for another. */
    if (calls->status->phase == FERRY_WORKLOAD_RUNNING && calls->stage < CALLS_CLOSING &&
        !calls->halted) {
        calls_memory_settle(calls);
        if (calls->status->progress != progress || calls->wants_to_close)
            calls->wake_ns = now_ns;
    }
    calls->stepping = false;
    if (calls->halted)
        return FERRY_NEVER;
    ferry_client_push(calls->client, now_ns);
    return ferry_min64(calls->wake_ns, ferry_client_deadline(calls->client));
}

static void wake(struct ferry_calls *calls)
{
    if (calls->stepping)
        calls->wake_ns = calls->now_ns;
    else
        calls->host->wake(calls->host, calls->rank);
}

void ferry_calls_abandon(struct ferry_calls *calls, uint32_t peer, bool dead)
{
    struct calls_pair *pair = &calls->pairs[peer];

    calls->unfinished -= !pair->finished;
    pair->finished = true;
    pair->gone = true;
    pair->stopped = !dead || pair->muted;
    calls->some_stopped |= pair->stopped;
    wake(calls);
}

void ferry_calls_distrust(struct ferry_calls *calls, uint32_t peer)
{
    calls->pairs[peer].muted = true;
    ferry_calls_abandon(calls, peer, false);
}

uint32_t ferry_calls_stranded(const struct ferry_calls *calls)
{
    return calls->stranded;
}

static struct calls_operation *find_operation(const struct ferry_list *list, uint32_t number)
{
    FERRY_LIST_EACH(node, list) {
        if (calls_operation_of(node)->number == number && !calls_operation_of(node)->extra)
            return calls_operation_of(node);
    }
    return NULL;
}

static int take_announce(struct ferry_calls *calls, struct ferry_list *expected,
                         const struct calls_control *control)
{
    struct calls_operation *operation = FERRY_NEW(calls->allocator, struct calls_operation);

    if (!operation)
        return -ENOMEM;
    operation->plan = control->operation;
    operation->number = control->number;
    operation->twist = (enum calls_twist)control->twist;
    ferry_list_append(expected, &operation->node);
    return 0;
}

/* An operation that is not found has been given up, or has arrived already. */
static int take_about_operation(struct ferry_calls *calls, struct ferry_list *unposted,
                                struct ferry_list *expected, const struct calls_control *control)
{
    if (control->kind == CALLS_ANNOUNCE)
        return take_announce(calls, expected, control);

    struct calls_operation *operation =
        find_operation(control->kind == CALLS_READY ? unposted : expected, control->number);

    if (operation && control->kind == CALLS_POSTED) {
        operation->sent = true;
    } else if (operation) {
        operation->ready = true;
        operation->key = control->key;
        operation->offset = control->offset;
        operation->base = control->base;
        operation->region_length = control->length;
    }
    return 0;
}

static int take_about_connection(struct ferry_calls *calls, struct calls_pair *pair,
                                 const struct calls_control *control)
{
    struct calls_connection *connection = NULL;

    if (control->kind == CALLS_OFFER) {
        connection =
            calls_connection_open(calls, pair, control->connection, &control->operation, false);
        if (connection)
            connection->fate = (enum calls_fate)control->twist;
        return connection ? 0 : -ENOMEM;
    }
    FERRY_LIST_EACH(node, &pair->connections) {
        if (calls_connection_of(node)->number == control->connection &&
            calls_connection_of(node)->active != control->active)
            connection = calls_connection_of(node);
    }
    if (!connection || (control->kind == CALLS_ANNOUNCE && control->operation.op > FERRY_OP_FLUSH))
        return -EPROTO;
    connection->twisted |= control->twist != TWIST_NONE;
    switch (control->kind) {
    case CALLS_SERVICE:
        connection->service = control->number;
        connection->has_service = true;
        return 0;
    case CALLS_LANDED:
        calls_target_landed(calls, connection, control->number);
        return 0;
    case CALLS_LAST:
        connection->peer_last = true;
        return 0;
    case CALLS_DISCONNECTING:
        connection->peer_disconnects = true;
        return 0;
    case CALLS_END:
        connection->peers =
            (struct calls_ending){control->causes, (uint32_t)control->offset,
                                  (uint32_t)control->length, (enum ferry_status)control->status};
        connection->peer_ended = true;
        return 0;
    default:
        return take_about_operation(calls, &connection->unposted, &connection->expected, control);
    }
}

int ferry_calls_deliver(struct ferry_calls *calls, uint32_t from, const uint8_t *bytes,
                        uint32_t length)
{
    struct calls_control control;

    if (from >= calls->plan->ranks || !calls_control_decode(bytes, length, &control))
        return -EPROTO;

    struct calls_pair *pair = &calls->pairs[from];

    if (calls->halted || pair->gone || calls->stage >= CALLS_CLOSING)
        return 0;
    wake(calls);
    if (control.kind == CALLS_LEAVING) {
        pair->left = true;
        ferry_calls_abandon(calls, from, true);
        return 0;
    }
    if (control.kind == CALLS_FINISHED) {
        calls->unfinished -= !pair->finished;
        pair->finished = true;
        return 0;
    }
    pair->address = control.address;
    keep_busy(calls, pair);
    if (control.connection)
        return take_about_connection(calls, pair, &control);
    if (control.kind == CALLS_SEND_OVER || control.kind == CALLS_RECEIVE_FAILED) {
        calls_messages_hear(calls, pair,
                            control.kind == CALLS_SEND_OVER
                                ? find_operation(&pair->expected, control.number)
                                : NULL,
                            &control);
        return 0;
    }
    calls->may_hold_messages |= control.kind == CALLS_ANNOUNCE;
    return take_about_operation(calls, &pair->sends, &pair->expected, &control);
}
