/* Calls that ferry.h forbids. Each must give its error, write no output and leave no trace, which
 * the rest of the model would see as an event or a byte that it does not expect. */
#include <errno.h>
#include <string.h>

#include "harness/calls/state.h"

enum bad_list {
    TOO_MANY_BUFFERS,
    NO_LIST,
    NO_REGION,
    BEFORE_REGION,
    PAST_REGION,
    LONGEST,
    TOO_LONG,
    TOO_LONG_TOGETHER,
    UNWRITABLE,
    BAD_LISTS,
};

struct scatter_list {
    struct ferry_buffer buffers[FERRY_BUFFERS_MAX + 1];
    const struct ferry_buffer *first;
    uint32_t count;
    int error;
    const char *words;
};

/* Sound buffers come first, so that the bad one is found only by looking at all. */
static void spoil_list(const struct ferry_calls *calls, struct ferry_random *random, bool written,
                       struct scatter_list *list)
{
    static const struct {
        int error;
        const char *words;
    } outcomes[BAD_LISTS] = {
        [TOO_MANY_BUFFERS] = {-EINVAL, "a post with too many buffers"},
        [NO_LIST] = {-EINVAL, "a post with a count of buffers and no list"},
        [NO_REGION] = {-EINVAL, "a post with a buffer that has no region"},
        [BEFORE_REGION] = {-EFAULT, "a post with a buffer that starts before its region"},
        [PAST_REGION] = {-EFAULT, "a post with a buffer that ends after its region"},
        [LONGEST] = {-EFAULT, "a post of FERRY_LENGTH_MAX bytes from a small region"},
        [TOO_LONG] = {-EMSGSIZE, "a post of more than FERRY_LENGTH_MAX bytes"},
        [TOO_LONG_TOGETHER] = {-EMSGSIZE, "a post of more than FERRY_LENGTH_MAX bytes in all"},
        [UNWRITABLE] = {-EACCES, "a post that would write to a region without that right"},
    };
    const struct calls_region *region = calls->spare->regions;
    const struct ferry_buffer whole = {region->start, region->length, region->handle};
    enum bad_list way = (enum bad_list)ferry_random_below(random, written ? BAD_LISTS : UNWRITABLE);

    *list = (struct scatter_list){.count = 1 + ferry_random_below(random, FERRY_BUFFERS_MAX)};
    if (way == TOO_LONG_TOGETHER && (written || list->count == 1))
        way = TOO_LONG;

    struct ferry_buffer *last = &list->buffers[list->count - 1];

    *last = whole;
    list->first = way == NO_LIST ? NULL : list->buffers;
    list->error = outcomes[way].error;
    list->words = outcomes[way].words;
    if (way == TOO_MANY_BUFFERS) {
        last->length = 0;
        list->count = FERRY_BUFFERS_MAX + 1;
    } else if (way == NO_REGION) {
        last->region = NULL;
    } else if (way == BEFORE_REGION) {
        *last = (struct ferry_buffer){region->start - 1, 1, region->handle};
    } else if (way == PAST_REGION) {
        last->address = region->start + 1;
    } else if (way == LONGEST || way == TOO_LONG) {
        last->length = (size_t)FERRY_LENGTH_MAX + (way == TOO_LONG);
    } else if (way == TOO_LONG_TOGETHER) {
        list->buffers[0] = whole;
        last->length = FERRY_LENGTH_MAX - whole.length + 1;
    }
}

static void post_bad_list(struct ferry_calls *calls, struct ferry_connection *connection,
                          struct ferry_random *random)
{
    static const enum ferry_op ops[] = {FERRY_OP_WRITE, FERRY_OP_WRITE_IMM, FERRY_OP_SEND,
                                        FERRY_OP_READ, FERRY_OP_RECEIVE};
    struct ferry_work work = {.op = ops[ferry_random_below(random, 5)], .key = &calls->spare->key};
    struct scatter_list list;

    spoil_list(calls, random, work.op >= FERRY_OP_READ, &list);
    work.buffers = list.first;
    work.buffer_count = list.count;
    calls_returned(calls, list.words, ferry_client_post(calls->client, connection, &work),
                   list.error);
}

static void post_bad_work(struct ferry_calls *calls, struct ferry_connection *connection,
                          struct ferry_random *random)
{
    static const struct ferry_buffer empty;
    static const struct ferry_key key;
    static const struct {
        struct ferry_work work;
        const char *words;
    } cases[] = {
        {{.op = FERRY_OP_MESSAGE_SEND, .key = &key}, "a post of a message"},
        {{.op = (enum ferry_op)0x100, .key = &key}, "a post of no known operation"},
        {{.op = FERRY_OP_FLUSH, .fence = FERRY_FENCE_AUTO + 1}, "a post with no known fence"},
        {{.op = FERRY_OP_FLUSH, .flags = FERRY_MORE << 1}, "a post with an unknown flag"},
        {{.op = FERRY_OP_RECEIVE, .flags = 1U << 31}, "a receive with an unknown flag"},
        {{.op = FERRY_OP_WRITE}, "a write with no key"},
        {{.op = FERRY_OP_WRITE_IMM}, "a write with immediate and no key"},
        {{.op = FERRY_OP_READ}, "a read with no key"},
        {{.op = FERRY_OP_FETCH_ADD}, "a fetch-add with no key"},
        {{.op = FERRY_OP_COMPARE_SWAP}, "a compare-swap with no key"},
        {{.op = FERRY_OP_FETCH_ADD, .key = &key, .buffers = &empty, .buffer_count = 1},
         "a fetch-add with a buffer"},
        {{.op = FERRY_OP_COMPARE_SWAP, .key = &key, .buffers = &empty, .buffer_count = 1},
         "a compare-swap with a buffer"},
        {{.op = FERRY_OP_FLUSH, .buffers = &empty, .buffer_count = 1}, "a flush with a buffer"},
    };
    const uint32_t i = ferry_random_below(random, sizeof(cases) / sizeof(cases[0]));

    calls_returned(calls, cases[i].words,
                   ferry_client_post(calls->client, connection, &cases[i].work), -EINVAL);
}

static void post_bad_message(struct ferry_calls *calls, const struct calls_pair *pair,
                             struct ferry_random *random)
{
    struct ferry_client *client = calls->client;
    const uint32_t way = ferry_random_below(random, 6);
    struct scatter_list list;

    spoil_list(calls, random, way % 2, &list);
    if (way == 0)
        calls_returned(calls, "a message to nobody",
                       ferry_client_message_send(client, NULL, 0, NULL, 0, 0), -EINVAL);
    else if (way == 1)
        calls_returned(calls, "a message with FERRY_ANY_TAG",
                       ferry_client_message_send(client, &pair->address, FERRY_ANY_TAG, NULL, 0, 0),
                       -EINVAL);
    else
        calls_returned(calls, list.words,
                       way % 2 ? ferry_client_message_receive(client, NULL, FERRY_ANY_TAG,
                                                              list.first, list.count, 0)
                               : ferry_client_message_send(client, &pair->address, 0, list.first,
                                                           list.count, 0),
                       list.error);
}

static void register_badly(struct ferry_calls *calls, struct ferry_random *random)
{
    uint8_t *start = calls->spare->block;
    const struct {
        uint8_t *start;
        size_t length;
        uint32_t access;
        const char *words;
    } cases[] = {
        {NULL, 1, 0, "registering NULL"},
        {start, 0, 0, "registering no bytes"},
        {start, UINTPTR_MAX - (uintptr_t)start + 1, 0, "registering past the end of memory"},
        {start, 1, FERRY_ACCESS_ALL + 1, "registering with an unknown right"},
    };
    const uint32_t i = ferry_random_below(random, sizeof(cases) / sizeof(cases[0]));
    struct ferry_region *region = NULL;

    calls_returned(calls, cases[i].words,
                   ferry_client_register(calls->client, cases[i].start, cases[i].length,
                                         cases[i].access, &region),
                   -EINVAL);
    calls_check_field(calls, NULL, NULL, "the output of a call that failed", region != NULL, 0);
}

static void connect_badly(struct ferry_calls *calls, const struct calls_pair *pair,
                          struct ferry_random *random)
{
    static const uint8_t data[FERRY_PRIVATE_DATA_MAX + 1];
    const uint32_t way = ferry_random_below(random, 3);
    struct ferry_connection *connection = NULL;

    calls_returned(calls, way ? "a connect with bad private data" : "a connect to nobody",
                   ferry_client_connect(calls->client, way ? &pair->address : NULL, 0,
                                        way == 1 ? NULL : data, way == 2 ? sizeof(data) : 1, 0,
                                        &connection),
                   -EINVAL);
    calls_check_field(calls, NULL, NULL, "the output of a call that failed", connection != NULL, 0);
}

/* Twice, on a connection that it made itself, or with too much private data. */
static void decide_badly(struct ferry_calls *calls, const struct calls_connection *connection,
                         struct ferry_random *random)
{
    static const uint8_t data[FERRY_PRIVATE_DATA_MAX + 1];
    const size_t length = connection->active || connection->decided ? 0 : sizeof(data);
    const int result = ferry_random_below(random, 2)
                           ? ferry_client_accept(calls->client, connection->handle, data, length, 1)
                           : ferry_client_reject(calls->client, connection->handle, data, length);

    /* It may have begun to end unseen. */
    if (result != -ENOTCONN)
        calls_returned(calls, "an accept or reject that is not due", result,
                       connection->ending ? -ENOTCONN : -EINVAL);
}

/* These take anything, NULL included. */
static void ask_about_nothing(struct ferry_calls *calls)
{
    struct ferry_key key = calls->spare->key;
    size_t length = 1;

    ferry_region_key(NULL, &key);
    ferry_region_key(calls->spare->regions->handle, NULL);
    ferry_key_expand(0, NULL);
    calls_check_field(calls, NULL, NULL, "what is said of no region or connection",
                      ferry_private_data(NULL, &length) || length || ferry_region_short_key(NULL) ||
                          memcmp(&key, &calls->spare->key, sizeof(key)) != 0,
                      false);
    calls_check_field(calls, NULL, NULL, "the text of an unknown status or resource",
                      strstr(ferry_status_text(FERRY_DISCONNECTED + 1), "unknown") &&
                          strstr(ferry_resource_text(FERRY_RESOURCE_CONNECTIONS + 1), "unknown") &&
                          !strstr(ferry_status_text(FERRY_DISCONNECTED), "unknown") &&
                          !strstr(ferry_resource_text(FERRY_RESOURCE_CONNECTIONS), "unknown"),
                      true);
}

static bool is_listened_to(const struct ferry_calls *calls, uint32_t service)
{
    for (uint32_t i = 0; i < calls->listener_count; i++) {
        if (calls->listeners[i]->service == service)
            return true;
    }
    return false;
}

/* Fills the table of services, and empties it again. */
static void listen_badly(struct ferry_calls *calls, struct ferry_random *random)
{
    struct ferry_client *client = calls->client;
    uint32_t added[CALLS_SERVICES_MAX + 1];
    uint32_t service = (uint32_t)ferry_random_next(random);
    const uint32_t room = CALLS_SERVICES_MAX - calls->listener_count;

    if (calls->listener_count)
        calls_returned(
            calls, "listening to a service twice",
            ferry_client_listen(
                client,
                calls->listeners[ferry_random_below(random, calls->listener_count)]->service),
            -EADDRINUSE);
    for (uint32_t i = 0; i <= room; i++) {
        while (is_listened_to(calls, ++service))
            continue;
        added[i] = service;
        calls_returned(calls, i < room ? "ferry_listen" : "listening to a 17th service",
                       ferry_client_listen(client, service), i < room ? 0 : -ENOSPC);
    }
    for (uint32_t i = 0; i <= room; i++)
        calls_returned(calls, i < room ? "ferry_unlisten" : "unlistening to an unknown service",
                       ferry_client_unlisten(client, added[i]), i < room ? 0 : -ENOENT);
}

void calls_make_illegal(struct ferry_calls *calls, const struct calls_pair *pair,
                        const struct calls_connection *connection,
                        const struct ferry_operation *operation)
{
    struct ferry_random random = calls_random(operation, FOR_ILLEGAL);

    if (!calls_chance(operation, FOR_ILLEGAL, calls->knobs->illegal_calls))
        return;

    const uint32_t way = ferry_random_below(&random, connection ? 10 : 5);

    ask_about_nothing(calls);
    if (way == 0)
        register_badly(calls, &random);
    else if (way == 1)
        connect_badly(calls, pair, &random);
    else if (way == 2)
        listen_badly(calls, &random);
    else if (way < 5 || !connection)
        post_bad_message(calls, pair, &random);
    else if (way == 5)
        decide_badly(calls, connection, &random);
    else if (way < 8)
        post_bad_work(calls, connection->handle, &random);
    else
        post_bad_list(calls, connection->handle, &random);
}

void calls_use_ended(struct ferry_calls *calls, struct ferry_connection *connection)
{
    static const struct ferry_work flush = {.op = FERRY_OP_FLUSH};

    ferry_client_disconnect(calls->client, connection);
    calls_returned(calls, "a post on a connection that has ended",
                   ferry_client_post(calls->client, connection, &flush), -ENOTCONN);
    calls_returned(calls, "accepting a connection that has ended",
                   ferry_client_accept(calls->client, connection, NULL, 0, 0), -ENOTCONN);
}

void calls_refused_when_lost(struct ferry_calls *calls, int state)
{
    struct ferry_client *client = calls->client;
    struct ferry_connection *connection;
    struct ferry_region *region;

    calls_returned(calls, "registering with no proxy",
                   ferry_client_register(client, calls, 1, 0, &region), state);
    calls_returned(calls, "connecting with no proxy",
                   ferry_client_connect(client, &calls->address, 0, NULL, 0, 0, &connection),
                   state);
    calls_returned(calls, "a message with no proxy",
                   ferry_client_message_send(client, &calls->address, 0, NULL, 0, 0), state);
}
