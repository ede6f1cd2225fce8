/* Two ranks: one offers a buffer, and the other writes a greeting into it.
 *
 *     cc hello.c $(pkg-config --cflags --libs ferry) -o hello
 *     ferryd && FERRY_JOB_KEY=$RANDOM$RANDOM ./hello [far|near|host]
 *
 * A launcher would start the ranks and pass addresses round. Here a fork and a pipe do that. */
#include <ferry.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    SERVICE = 1,
    BUFFER_SIZE = 4096,
    TIMEOUT_MS = 10000
};

struct rank {
    struct ferry_context *context;
    struct ferry_region *region;
    char *buffer;
};

static void fail(const char *what, const char *why)
{
    fprintf(stderr, "hello: %s: %s\n", what, why);
    exit(1);
}

static void check(int result, const char *what)
{
    if (result < 0)
        fail(what, strerror(-result));
}

/* Skips events of other kinds, unless they report a failure. */
static struct ferry_event await(const struct rank *rank, enum ferry_event_kind kind)
{
    struct ferry_event event;

    do {
        if (ferry_wait(rank->context, &event, 1, TIMEOUT_MS) != 1)
            fail("ferry_wait", "nothing came");
        if (event.status != FERRY_OK && kind != FERRY_EVENT_DISCONNECTED)
            fail("ferry_wait", ferry_status_text(event.status));
    } while (event.kind != kind);
    return event;
}

static struct rank open_rank(enum ferry_role role, uint64_t label)
{
    const struct ferry_options options = {.role = role, .label = label};
    struct rank rank = {.buffer = ferry_alloc(BUFFER_SIZE)};

    if (ferry_open(&options, &rank.context) < 0 ||
        ferry_register(rank.context, rank.buffer, BUFFER_SIZE, FERRY_ACCESS_ALL, &rank.region) < 0)
        fail("cannot start", ferry_last_error());
    return rank;
}

static int close_rank(const struct rank *rank)
{
    await(rank, FERRY_EVENT_DISCONNECTED);
    check(ferry_deregister(rank->context, rank->region), "ferry_deregister");
    ferry_free(rank->buffer, BUFFER_SIZE);
    return ferry_close(rank->context) != 0;
}

static int run_target(enum ferry_role role, int to_writer)
{
    const struct rank rank = open_rank(role, 0);
    struct ferry_address address;
    struct ferry_key key;

    check(ferry_listen(rank.context, SERVICE), "ferry_listen");
    ferry_address(rank.context, &address);
    if (write(to_writer, &address, sizeof(address)) != sizeof(address))
        return 1;

    /* The key travels as the connection's private data. */
    struct ferry_connection *connection = await(&rank, FERRY_EVENT_CONNECT_REQUEST).connection;
    ferry_region_key(rank.region, &key);
    check(ferry_accept(rank.context, connection, &key, sizeof(key), 0), "ferry_accept");

    const struct ferry_event event = await(&rank, FERRY_EVENT_IMMEDIATE);
    printf("rank %u wrote: %.*s\n", (unsigned)event.immediate, (int)event.length, rank.buffer);
    return close_rank(&rank);
}

static int run_writer(enum ferry_role role, int from_target)
{
    struct ferry_connection *connection;
    struct ferry_address address;
    size_t key_size;

    if (read(from_target, &address, sizeof(address)) != sizeof(address))
        return 1;
    const struct rank rank = open_rank(role, 1);
    check(ferry_connect(rank.context, &address, SERVICE, NULL, 0, 0, &connection), "ferry_connect");
    await(&rank, FERRY_EVENT_CONNECTED);

    const int length = snprintf(rank.buffer, BUFFER_SIZE, "hello from ferry %s", ferry_version());
    const struct ferry_buffer source = {rank.buffer, (size_t)length, rank.region};
    const struct ferry_work work = {.op = FERRY_OP_WRITE_IMM,
                                    .buffers = &source,
                                    .buffer_count = 1,
                                    .key = ferry_private_data(connection, &key_size),
                                    .immediate = 1};
    check(ferry_post(rank.context, connection, &work), "ferry_post");
    await(&rank, FERRY_EVENT_COMPLETION);
    ferry_disconnect(rank.context, connection);
    return close_rank(&rank);
}

int main(int argc, char **argv)
{
    static const char *const roles[] = {"far", "near", "host"};
    enum ferry_role role = FERRY_ROLE_FAR;
    int pipe_ends[2];
    int status = 1;

    while (argc > 1 && strcmp(argv[1], roles[role]) != 0) {
        if (role++ == FERRY_ROLE_HOST)
            fail(argv[1], "the role is far, near or host");
    }
    const pid_t writer = pipe(pipe_ends) == 0 ? fork() : -1;
    if (writer < 0)
        fail("fork", "cannot start the writer");
    close(pipe_ends[writer == 0]);
    if (writer == 0)
        return run_writer(role, pipe_ends[0]);
    const int failed = run_target(role, pipe_ends[1]);
    return waitpid(writer, &status, 0) != writer || status != 0 || failed;
}
