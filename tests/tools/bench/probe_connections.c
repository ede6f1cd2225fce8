/* Pairs of far ranks in one process, the two of a pair at different ferryds. */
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
    BULK_SIZE = 64 << 20,
    BULK_DEPTH = 2,
    PAIRS_MAX = 64,
    EVENTS_MAX = 64,
};

struct probed_rank {
    struct ferry_context *context;
    struct ferry_buffer buffer;
    struct ferry_key key;
    struct ferry_connection *connection; /* The newest. */
    uint64_t pending;                    /* Events that it waits for. */
};

static void open_rank(struct probed_rank *rank, uint64_t port, size_t size)
{
    char setting[32];
    const char *const settings[] = {setting, NULL};
    const struct ferry_options options = {.job_key = (uint64_t)getpid(), .settings = settings};

    (void)snprintf(setting, sizeof(setting), "scif_port=%" PRIu64, port);
    *rank = (struct probed_rank){.buffer = {ferry_alloc(size), size, NULL}};
    const bool opened = ferry_open(&options, &rank->context) == 0 &&
                        ferry_register(rank->context, rank->buffer.address, size, FERRY_ACCESS_ALL,
                                       &rank->buffer.region) == 0;
    probe_require(opened, ferry_last_error());
    ferry_region_key(rank->buffer.region, &rank->key);
    probe_require(ferry_listen(rank->context, SERVICE) == 0, "ferry_listen");
}

static void poll_rank(struct probed_rank *rank)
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

static void settle(struct probed_rank *ranks)
{
    while (ranks[0].pending || ranks[1].pending) {
        poll_rank(&ranks[0]);
        poll_rank(&ranks[1]);
        sched_yield();
    }
}

static void post(struct probed_rank *rank, const struct probed_rank *peer, enum ferry_op op,
                 size_t length, uint32_t count)
{
    const struct ferry_buffer buffer = {rank->buffer.address, length, rank->buffer.region};
    const struct ferry_work work = {
        .op = op, .flags = FERRY_MORE, .buffers = &buffer, .buffer_count = 1, .key = &peer->key};

    for (uint32_t i = 0; i < count; i++)
        probe_require(ferry_post(rank->context, rank->connection, &work) == 0, "ferry_post");
    rank->pending += count;
}

/* Enough to touch all that a connection uses. */
static void exercise(struct probed_rank *ranks, struct probed_rank *from, struct probed_rank *to)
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

static void open_pair(struct probed_rank *ranks, const uint64_t *ports, size_t size)
{
    open_rank(&ranks[0], ports[0], size);
    open_rank(&ranks[1], ports[1], size);
}

static void connect_pair(struct probed_rank *ranks)
{
    struct ferry_address address;

    ferry_address(ranks[1].context, &address);
    probe_require(
        ferry_connect(ranks[0].context, &address, SERVICE, NULL, 0, 0, &ranks[0].connection) == 0,
        "ferry_connect");
    ranks[0].pending = ranks[1].pending = 1;
    settle(ranks);
}

void probe_connections(const uint64_t *numbers)
{
    static struct probed_rank pairs[PAIRS_MAX][2];
    const uint64_t pair_count = numbers[3];

    probe_require(pair_count - 1 < PAIRS_MAX, "from 1 to 64 pairs");
    for (uint64_t i = 0; i < pair_count; i++)
        open_pair(pairs[i], numbers, BUFFER_SIZE);
    for (uint64_t i = 0, pair = 0; i < numbers[2];
         i++, pair = pair + 1 < pair_count ? pair + 1 : 0) {
        struct probed_rank *ranks = pairs[pair];

        connect_pair(ranks);
        exercise(ranks, &ranks[0], &ranks[1]);
        exercise(ranks, &ranks[1], &ranks[0]);
    }
    puts("ready");
    (void)fflush(stdout);
    while (getchar() != EOF)
        continue;
}

/* One small write is always pending, so the bulk moved for each is what it waited behind. */
void probe_turns(const uint64_t *numbers)
{
    struct ferry_capabilities capabilities;
    struct probed_rank bulk[2], small[2];
    uint64_t small_writes = 0;

    open_pair(bulk, numbers, BULK_SIZE);
    open_pair(small, numbers, BUFFER_SIZE);
    connect_pair(bulk);
    connect_pair(small);
    for (uint64_t posted = 0; posted < numbers[2] || bulk[0].pending; sched_yield()) {
        for (; posted < numbers[2] && bulk[0].pending < BULK_DEPTH; posted++)
            post(&bulk[0], &bulk[1], FERRY_OP_WRITE, BULK_SIZE, 1);
        if (!small[0].pending) {
            post(&small[0], &small[1], FERRY_OP_WRITE, sizeof(uint64_t), 1);
            small_writes++;
        }
        poll_rank(&bulk[0]);
        poll_rank(&small[0]);
    }
    ferry_query(bulk[0].context, &capabilities);
    printf("%.3f\n",
           (double)(numbers[2] * BULK_SIZE) / capabilities.segment_size / (double)small_writes);
}
