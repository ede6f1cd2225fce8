#include "traffic.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/random.h"

enum {
    SERVICE = 1,
    PATIENCE_MS = 60000,
};

/* The memory has three areas, each with a slot for every round in flight. */
enum area {
    SOURCE,
    TARGET,
    READ_BACK,
    AREAS,
};

struct traffic_rank {
    struct traffic *traffic;
    unsigned side;
    struct ferry_context *context;
    struct ferry_connection *connection;
    struct ferry_region *region;
    uint8_t *memory;
    struct ferry_random random;
    uint32_t lengths[TRAFFIC_WINDOW_MAX];
    uint32_t started;
    uint32_t immediates;
    uint64_t posted;
    uint64_t completed;
    bool failing;
};

static void require(const struct traffic_rank *rank, bool condition, const char *what,
                    const char *detail)
{
    if (condition)
        return;
    (void)fprintf(stderr, "%s, end %u (role %d), round %u: %s: %s\n", rank->traffic->name,
                  rank->side, rank->traffic->ends[rank->side].role, rank->started, what, detail);
    _exit(1);
}

static size_t offset_of(const struct traffic_rank *rank, enum area area, uint32_t round)
{
    const struct traffic *traffic = rank->traffic;

    return (size_t)(area * traffic->window + round % traffic->window) * traffic->size_max;
}

static void post(struct traffic_rank *rank, enum ferry_op op, enum area local, uint32_t round)
{
    const struct ferry_buffer buffer = {rank->memory + offset_of(rank, local, round),
                                        rank->lengths[round % rank->traffic->window], rank->region};
    const struct ferry_work work = {.id = rank->posted,
                                    .op = op,
                                    .buffers = &buffer,
                                    .buffer_count = 1,
                                    .key = &rank->traffic->ends[!rank->side].key,
                                    .offset = offset_of(rank, TARGET, round),
                                    .immediate = round};
    const int result = ferry_post(rank->context, rank->connection, &work);

    require(rank, result == 0 || rank->traffic->may_end, "a post failed", strerror(-result));
    rank->posted += result == 0;
}

static void start_round(struct traffic_rank *rank)
{
    const struct traffic *traffic = rank->traffic;
    const uint32_t round = rank->started++;
    uint8_t *source = rank->memory + offset_of(rank, SOURCE, round);
    const uint32_t length =
        traffic->size_min +
        (uint32_t)ferry_random_below(&rank->random, traffic->size_max - traffic->size_min + 1);
    uint64_t word = ferry_random_next(&rank->random);

    for (uint32_t at = 0; at < length; at += sizeof(word), word += 0x0101010101010103)
        memcpy(source + at, &word, sizeof(word));
    rank->lengths[round % traffic->window] = length;
    post(rank, FERRY_OP_WRITE_IMM, SOURCE, round);
    post(rank, FERRY_OP_READ, READ_BACK, round);
}

static void complete(struct traffic_rank *rank, const struct ferry_event *event)
{
    const char *status = ferry_status_text(event->status);
    const uint32_t round = (uint32_t)(event->id / 2);

    require(rank, event->id == rank->completed++, "a completion is out of order", status);
    require(rank, event->status == FERRY_OK || rank->traffic->may_end, "work failed", status);
    require(rank, event->status != FERRY_OK || !rank->failing, "success after a failure", status);
    rank->failing = event->status != FERRY_OK;
    if (rank->failing || event->op != FERRY_OP_READ)
        return;
    require(rank,
            memcmp(rank->memory + offset_of(rank, SOURCE, round),
                   rank->memory + offset_of(rank, READ_BACK, round),
                   rank->lengths[round % rank->traffic->window]) == 0,
            "wrong bytes", "the read differs from the write");
    rank->traffic->ends[rank->side].rounds++;
    start_round(rank);
}

static void end(struct traffic_rank *rank, const struct ferry_event *event)
{
    const char *status = ferry_status_text(event->status);

    require(rank, rank->traffic->may_end, "the connection ended", status);
    require(rank, rank->completed == rank->posted, "work never completed", status);
    rank->traffic->ends[rank->side].ended_ns = ferry_clock_ns();
    ferry_close(rank->context);
    _exit(0);
}

static void handle(struct traffic_rank *rank, const struct ferry_event *event)
{
    switch (event->kind) {
    case FERRY_EVENT_CONNECT_REQUEST:
        rank->connection = event->connection;
        require(rank, ferry_accept(rank->context, rank->connection, NULL, 0, 0) == 0, "accept", "");
        break;
    case FERRY_EVENT_CONNECTED:
        while (rank->started < rank->traffic->window)
            start_round(rank);
        break;
    case FERRY_EVENT_IMMEDIATE:
        require(rank, event->immediate == rank->immediates++, "an immediate is out of order", "");
        break;
    case FERRY_EVENT_COMPLETION:
        complete(rank, event);
        break;
    case FERRY_EVENT_DISCONNECTED:
        end(rank, event);
        break;
    case FERRY_EVENT_PROXY_LOST:
        require(rank, rank->traffic->may_end, "the proxy is lost", "");
        break;
    }
}

static void open_rank(struct traffic_rank *rank)
{
    struct traffic_end *own = &rank->traffic->ends[rank->side];
    const struct ferry_options options = {.job_key = rank->traffic->job_key, .role = own->role};
    const size_t size = offset_of(rank, AREAS, 0);
    const uint64_t deadline = ferry_clock_ns() + PATIENCE_MS * FERRY_MILLISECOND;

    rank->memory = ferry_alloc(size);
    const bool opened =
        rank->memory && ferry_open(&options, &rank->context) == 0 &&
        ferry_register(rank->context, rank->memory, size, FERRY_ACCESS_ALL, &rank->region) == 0 &&
        ferry_listen(rank->context, SERVICE) == 0;
    require(rank, opened, "cannot start", ferry_last_error());
    ferry_region_key(rank->region, &own->key);
    ferry_address(rank->context, &own->address);
    own->ready = true;
    while (!rank->traffic->ends[!rank->side].ready) {
        require(rank, ferry_clock_ns() < deadline, "cannot start", "the other end has not");
        usleep(1000);
    }
}

void traffic_run(struct traffic *traffic, unsigned side)
{
    struct traffic_rank rank = {.traffic = traffic, .side = side, .random = {traffic->seed + side}};
    struct ferry_event event;

    open_rank(&rank);
    if (side == 0)
        require(&rank,
                ferry_connect(rank.context, &traffic->ends[1].address, SERVICE, NULL, 0, 0,
                              &rank.connection) == 0,
                "connect", "");
    for (;;)
        if (ferry_wait(rank.context, &event, 1, -1) == 1)
            handle(&rank, &event);
}
