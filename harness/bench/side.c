#include "harness/bench/side.h"

#include <errno.h>
#include <sched.h>
#include <string.h>

enum {
    SERVICE = 1,
    ATTEND_INTERVAL_MS = 5,
    EVENTS_MAX = 32,
    BOX_ALIGNMENT = 4096,
    SELFISH_POLLS = 256, /* After so many, the peer may be waiting for this core. */
};

static int checked(struct bench_side *side, int status, const char *call)
{
    return status < 0 ? ferry_fail(side->error, status, "%s: %s", call, strerror(-status)) : 0;
}

static int open_context(struct bench_side *side, const struct ferry_settings *settings,
                        struct ferry_options options)
{
    const char *lines[FERRY_SETTINGS_MAX + 1] = {NULL};
    struct ferry_text text = {0};
    char *rest = NULL;

    ferry_settings_write(settings, &text);
    for (size_t i = 0; !text.failed && i < FERRY_SETTINGS_MAX; i++)
        lines[i] = strtok_r(i ? NULL : text.bytes, "\n", &rest);
    options.settings = lines;
    const int status = text.failed ? -ENOMEM : ferry_open(&options, &side->context);
    if (status)
        ferry_fail(side->error, status, "%s", text.failed ? "out of memory" : ferry_last_error());
    ferry_text_free(&text);
    return status;
}

int bench_side_open(struct bench_side *side, const struct ferry_settings *settings,
                    struct ferry_options options)
{
    const struct ferry_bench_plan *plan = side->plan;
    const size_t largest = plan->sizes[plan->size_count - 1];
    struct ferry_capabilities capabilities;

    side->box_size = (largest + BOX_ALIGNMENT - 1) / BOX_ALIGNMENT * BOX_ALIGNMENT;
    side->region_size = (bench_box_count(plan) + 1) * side->box_size;
    side->inbox = ferry_alloc(side->region_size);
    if (!side->inbox)
        return ferry_fail(side->error, -ENOMEM, "no memory for buffers of %zu bytes", largest);
    side->outbox = side->inbox + side->region_size - side->box_size;

    int status = open_context(side, settings, options);
    /* Before registering, so that the proxy knows of it by the time the peer does. */
    if (!status)
        status = checked(side, ferry_listen(side->context, SERVICE), "ferry_listen");
    if (status)
        return status;
    status = ferry_register(side->context, side->inbox, side->region_size, FERRY_ACCESS_ALL,
                            &side->region);
    if (status)
        return ferry_fail(side->error, status, "%s", ferry_last_error());
    ferry_query(side->context, &capabilities);
    if (capabilities.role != options.role)
        return ferry_fail(side->error, -ENODEV, "a near rank needs an adapter of its own");
    return 0;
}

void bench_side_close(struct bench_side *side)
{
    (void)ferry_close(side->context);
    ferry_free(side->inbox, side->region_size);
}

static int post_receive(struct bench_side *side)
{
    const struct ferry_buffer buffer = {side->inbox, side->box_size, side->region};
    const struct ferry_work work = {.op = FERRY_OP_RECEIVE, .buffers = &buffer, .buffer_count = 1};
    const int status = ferry_post(side->context, side->connection, &work);

    /* The source may leave as soon as its last send has completed. */
    return status == -ENOTCONN ? 0 : checked(side, status, "ferry_post");
}

static int post(struct bench_side *side, struct ferry_work *work)
{
    work->id = ++side->posted;
    work->key = &side->peer_key;
    return checked(side, ferry_post(side->context, side->connection, work), "ferry_post");
}

int bench_side_post(struct bench_side *side, enum ferry_op op, uint32_t size, uint32_t flags)
{
    const struct ferry_buffer buffer = {op == FERRY_OP_READ ? side->inbox : side->outbox, size,
                                        side->region};
    struct ferry_work work = {.op = op,
                              .flags = flags,
                              .buffers = &buffer,
                              .buffer_count = op <= FERRY_OP_READ,
                              .operand = 1};

    if (side->plan->spread && work.buffer_count)
        work.offset = side->posted % side->plan->window * side->box_size;
    return post(side, &work);
}

int bench_side_announce(struct bench_side *side, uint32_t size)
{
    struct ferry_work work = {.op = FERRY_OP_WRITE_IMM, .immediate = BENCH_ANNOUNCE | size};

    return post(side, &work);
}

static int count_completion(struct bench_side *side, const struct ferry_event *event)
{
    /* The connection's last event says why. */
    if (event->status == FERRY_FLUSHED)
        return 0;
    if (event->status != FERRY_OK)
        return ferry_fail(side->error, -EIO, "an operation failed: %s",
                          ferry_status_text(event->status));
    if (event->op == FERRY_OP_RECEIVE) {
        side->arrivals++;
        return post_receive(side);
    }
    side->completed = event->id;
    side->bytes += event->length;
    side->old_value = event->value;
    return 0;
}

static int accept_peer(struct bench_side *side, struct ferry_connection *connection)
{
    struct ferry_key key;

    side->connection = connection;
    ferry_region_key(side->region, &key);
    return checked(side, ferry_accept(side->context, connection, &key, sizeof(key), 0),
                   "ferry_accept");
}

static int count_event(struct bench_side *side, const struct ferry_event *event)
{
    size_t length = 0;

    switch (event->kind) {
    case FERRY_EVENT_COMPLETION:
        return count_completion(side, event);
    case FERRY_EVENT_IMMEDIATE:
        if (event->immediate & BENCH_ANNOUNCE) {
            side->announcements++;
            side->size = event->immediate & ~BENCH_ANNOUNCE;
        } else {
            side->arrivals++;
        }
        return 0;
    case FERRY_EVENT_CONNECT_REQUEST:
        return accept_peer(side, event->connection);
    case FERRY_EVENT_CONNECTED:
        memcpy(&side->peer_key, ferry_private_data(side->connection, &length),
               sizeof(side->peer_key));
        side->connected = true;
        return 0;
    case FERRY_EVENT_DISCONNECTED:
        side->ended = true;
        if (event->status == FERRY_DISCONNECTED)
            return 0;
        return ferry_fail(side->error, -EIO, "the connection failed: %s",
                          ferry_status_text(event->status));
    default:
        return ferry_fail(side->error, -EIO, "the proxy is gone");
    }
}

static int count_events(struct bench_side *side, const struct ferry_event *events, int count)
{
    int status = checked(side, count, "ferry_poll");

    for (int i = 0; !status && i < count; i++)
        status = count_event(side, &events[i]);
    return status;
}

int bench_side_wait(struct bench_side *side)
{
    struct ferry_event events[EVENTS_MAX];

    if (side->ended)
        return ferry_fail(side->error, -EIO, "the peer left early");
    const int count =
        ferry_wait(side->context, events, EVENTS_MAX, side->attend ? ATTEND_INTERVAL_MS : -1);
    const int status = count_events(side, events, count);

    return status || !side->attend ? status : side->attend(side, count > 0);
}

int bench_side_await(struct bench_side *side, const uint64_t *counter, uint64_t value)
{
    int status = 0;

    while (!status && *counter < value)
        status = bench_side_wait(side);
    return status;
}

int bench_side_watch(struct bench_side *side, uint32_t size, uint8_t old)
{
    const volatile uint8_t *last = &side->inbox[size - 1];
    const uint64_t announcements = side->announcements;
    struct ferry_event events[EVENTS_MAX];

    for (uint64_t polls = 0; *last == old && side->announcements == announcements && !side->ended;
         polls++) {
        const int status =
            count_events(side, events, ferry_poll(side->context, events, EVENTS_MAX));

        if (status)
            return status;
        if ((side->crowded || polls >= SELFISH_POLLS) && *last == old)
            sched_yield();
    }
    return 0;
}

int bench_side_connect(struct bench_side *side, const struct ferry_address *peer)
{
    struct ferry_key key;
    int status = 0;

    ferry_region_key(side->region, &key);
    if (peer)
        status = checked(
            side,
            ferry_connect(side->context, peer, SERVICE, &key, sizeof(key), 0, &side->connection),
            "ferry_connect");
    while (!status && !side->connected)
        status = bench_side_wait(side);
    for (uint32_t i = 0; !status && side->plan->op == FERRY_OP_SEND && i < side->plan->window; i++)
        status = post_receive(side);
    return status;
}

int bench_side_leave(struct bench_side *side)
{
    int status = 0;

    ferry_disconnect(side->context, side->connection);
    while (!status && !side->ended)
        status = bench_side_wait(side);
    return status;
}
