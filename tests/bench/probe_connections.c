/* Two far ranks in one process, each at a ferryd of its own. Every connection carries enough, both
 * ways, to touch all its rings and queues. */
#include <ferry.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "probe.h"

enum {
    SERVICE = 1,
    BUFFER_SIZE = 1 << 20,
    EVENTS_MAX = 64,
};

struct rank {
    struct ferry_context *context;
    struct ferry_buffer buffer;
    struct ferry_key key;
    struct ferry_connection *connection; /* The newest. */
    uint64_t pending;                    /* Events that it waits for. */
};

static void open_rank(struct rank *rank, uint64_t port)
{
    char setting[32];
    const char *const settings[] = {setting, NULL};
    const struct ferry_options options = {.job_key = (uint64_t)getpid(), .settings = settings};

    (void)snprintf(setting, sizeof(setting), "scif_port=%" PRIu64, port);
    *rank = (struct rank){.buffer = {ferry_alloc(BUFFER_SIZE), BUFFER_SIZE, NULL}};
    const bool opened = ferry_open(&options, &rank->context) == 0 &&
                        ferry_register(rank->context, rank->buffer.address, BUFFER_SIZE,
                                       FERRY_ACCESS_ALL, &rank->buffer.region) == 0;
    probe_require(opened, ferry_last_error());
    ferry_region_key(rank->buffer.region, &rank->key);
    probe_require(ferry_listen(rank->context, SERVICE) == 0, "ferry_listen");
}

static void poll_rank(struct rank *rank)
{
    struct ferry_event events[EVENTS_MAX];
    const int count = ferry_poll(rank->context, events, EVENTS_MAX);

    for (int i = 0; i < count; i++) {
        probe_require(events[i].status == FERRY_OK, ferry_status_text(events[i].status));
        rank->connection = events[i].connection;
        if (events[i].kind == FERRY_EVENT_CONNECT_REQUEST)
            probe_require(ferry_accept(rank->context, rank->connection, NULL, 0, 0) == 0,
                          "ferry_accept");
        else
            rank->pending--;
    }
}

static void settle(struct rank *ranks)
{
    while (ranks[0].pending || ranks[1].pending) {
        poll_rank(&ranks[0]);
        poll_rank(&ranks[1]);
        sched_yield();
    }
}

static void post(struct rank *rank, const struct rank *peer, enum ferry_op op, size_t length,
                 uint32_t count)
{
    const struct ferry_buffer buffer = {rank->buffer.address, length, rank->buffer.region};
    const struct ferry_work work = {
        .op = op, .flags = FERRY_MORE, .buffers = &buffer, .buffer_count = 1, .key = &peer->key};

    for (uint32_t i = 0; i < count; i++)
        probe_require(ferry_post(rank->context, rank->connection, &work) == 0, "ferry_post");
    rank->pending += count;
}

static void exercise(struct rank *ranks, struct rank *from, struct rank *to)
{
    struct ferry_capabilities capabilities;

    ferry_query(from->context, &capabilities);
    post(to, from, FERRY_OP_RECEIVE, BUFFER_SIZE, capabilities.queue_depth);
    post(from, to, FERRY_OP_SEND, capabilities.inline_size, capabilities.queue_depth);
    settle(ranks);
    post(from, to, FERRY_OP_READ, capabilities.inline_size, capabilities.queue_depth);
    settle(ranks);
    post(from, to, FERRY_OP_WRITE, capabilities.inline_size + 1, 1);
    settle(ranks);
}

void probe_connections(const uint64_t *numbers)
{
    struct ferry_address address;
    struct rank ranks[2];

    open_rank(&ranks[0], numbers[0]);
    open_rank(&ranks[1], numbers[1]);
    ferry_address(ranks[1].context, &address);
    for (uint64_t i = 0; i < numbers[2]; i++) {
        probe_require(ferry_connect(ranks[0].context, &address, SERVICE, NULL, 0, 0,
                                    &ranks[0].connection) == 0,
                      "ferry_connect");
        ranks[0].pending = ranks[1].pending = 1;
        settle(ranks);
        exercise(ranks, &ranks[0], &ranks[1]);
        exercise(ranks, &ranks[1], &ranks[0]);
    }
    puts("ready");
    (void)fflush(stdout);
    while (getchar() != EOF)
        continue;
}
