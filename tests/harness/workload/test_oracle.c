/* Each check of the oracle can fail. A lie changes what the workload posts or polls, over the sound
 * core, and the named checker must catch it. */
#include <errno.h>
#include <stdio.h>

#include "core/client/client.h"
#include "os/memory.h"
#include "scenario_text.h"
#include "sim/sim.h"

/* The linker chooses these names. NOLINTBEGIN(*-reserved-identifier,cert-dcl*,*-naming) */
__typeof__(ferry_client_post) __real_ferry_client_post, __wrap_ferry_client_post;
__typeof__(ferry_client_poll) __real_ferry_client_poll, __wrap_ferry_client_poll;
__typeof__(ferry_client_connect) __real_ferry_client_connect, __wrap_ferry_client_connect;
__typeof__(ferry_client_message_receive) __real_ferry_client_message_receive,
    __wrap_ferry_client_message_receive;
__typeof__(ferry_client_message_send) __real_ferry_client_message_send,
    __wrap_ferry_client_message_send;
__typeof__(ferry_region_state) __real_ferry_region_state, __wrap_ferry_region_state;
/* NOLINTEND(*-reserved-identifier,cert-dcl*,*-naming) */

enum lie {
    NO_LIE,
    /* At a post. */
    AIM_BESIDE,
    AIM_ELSEWHERE_TOO,
    AIM_AT_GUARD_TOO,
    SKIP_LAST_BYTE,
    SKIP_FETCH_ADD,
    ADD_MORE,
    SIGNAL_ALWAYS,
    REFUSE,
    GARBLE_PRIVATE_DATA,
    REFUSE_TO_CONNECT,
    SKIP_MESSAGE,
    /* About a region. */
    REFUSE_TO_REGISTER,
    LOSE_PROXY,
    /* At an event. */
    CHANGE_SERVICE,
    TOUCH_SOURCE,
    TOUCH_SHORT_RECEIVE,
    DROP_COMPLETION,
    DOUBLE_COMPLETION,
    COMPLETION_LENGTH,
    FAIL,
    SUCCEED,
    SUCCEED_WHEN_FLUSHED,
    DROP_NOTIFICATION,
    DOUBLE_NOTIFICATION,
    NOTIFICATION_LENGTH,
    DROP_RECEIVE,
    RECEIVE_SUCCEEDS,
    CHANGE_VALUE,
    CHANGE_ORIGIN,
    DOUBLE_CONNECTED,
};

struct trial {
    const char *name;
    const char *keys; /* Of [workload], and any later sections. */
    const char *checker;
    enum lie lie;
    enum ferry_finding_kind kind;
};

#define CORRUPTION(checker, lie) checker, lie, FERRY_FINDING_CORRUPTION
#define COMPLETION(checker, lie) checker, lie, FERRY_FINDING_COMPLETION
#define PLAIN "overlapping = 0\nrounds = 20\n"
#define ONE "rounds = 1\n[operations]\n"

static struct trial trials[] = {
    {"misplaced write", PLAIN "op = write", CORRUPTION("payload", AIM_BESIDE)},
    {"misplaced read", PLAIN "op = read", CORRUPTION("payload", AIM_BESIDE)},
    {"short write", PLAIN "op = write", CORRUPTION("payload", SKIP_LAST_BYTE)},
    {"short scattered read", PLAIN "op = read\nscatter = 4", CORRUPTION("payload", SKIP_LAST_BYTE)},
    {"short unsignalled write", PLAIN "op = write\nunsignalled = 1",
     CORRUPTION("payload", SKIP_LAST_BYTE)},
    {"short eager write", PLAIN "op = write\n[proxy]\neager_completion = yes",
     CORRUPTION("payload", SKIP_LAST_BYTE)},
    {"write onto guard bytes", PLAIN "op = write", CORRUPTION("guard bytes", AIM_AT_GUARD_TOO)},
    {"write far from its target", PLAIN "op = write", CORRUPTION("stray write", AIM_ELSEWHERE_TOO)},
    {"changed source", PLAIN "op = write\nwindow = 1", CORRUPTION("source buffer", TOUCH_SOURCE)},
    {"short receive that is written to", ONE "1 = send from=0 to=1 size=900 fault=short_receive",
     CORRUPTION("stray write", TOUCH_SHORT_RECEIVE)},
    {"short message receive that is written to",
     ONE "1 = message from=0 to=1 size=900 fault=short_receive",
     CORRUPTION("forbidden write", TOUCH_SHORT_RECEIVE)},
    {"atomic that misses earlier bytes", "rounds = 40\noverlapping = 1\nop = write, atomic",
     CORRUPTION("order of effects", CHANGE_VALUE)},
    {"overlapping atomic with another result", "rounds = 40\noverlapping = 1\nop = write, atomic",
     CORRUPTION("order of effects", ADD_MORE)},
    {"counter that goes back", PLAIN "op = atomic", CORRUPTION("atomicity", SKIP_FETCH_ADD)},
    {"counter that does not add up", PLAIN "op = atomic", CORRUPTION("atomicity", ADD_MORE)},
    {"garbled private data", PLAIN, CORRUPTION("private data", GARBLE_PRIVATE_DATA)},
    {"refused post", PLAIN, COMPLETION("post refused", REFUSE)},
    {"lost completion", PLAIN, COMPLETION("completion order", DROP_COMPLETION)},
    {"doubled completion", PLAIN, COMPLETION("unknown completion", DOUBLE_COMPLETION)},
    {"doubled message completion", PLAIN "op = message",
     COMPLETION("unknown completion", DOUBLE_COMPLETION)},
    {"wrong completion length", PLAIN, COMPLETION("completion length", COMPLETION_LENGTH)},
    {"event for unsignalled work", PLAIN "unsignalled = 1",
     COMPLETION("unsignalled success", SIGNAL_ALWAYS)},
    {"failure with no fault", PLAIN, COMPLETION("failed operation", FAIL)},
    {"bad key that works", ONE "1 = write from=0 to=1 size=900 fault=bad_key",
     COMPLETION("bad access allowed", SUCCEED)},
    {"bad key with another status", ONE "1 = write from=0 to=1 size=900 fault=bad_key",
     COMPLETION("bad access status", FAIL)},
    {"success after an error",
     ONE "1 = write from=0 to=1 size=900 fault=bad_key\n2 = write from=0 to=1 size=900",
     COMPLETION("flush after error", SUCCEED_WHEN_FLUSHED)},
    {"lost notification", PLAIN "op = write_imm",
     COMPLETION("notification order", DROP_NOTIFICATION)},
    {"doubled notification", PLAIN "op = write_imm",
     COMPLETION("notification order", DOUBLE_NOTIFICATION)},
    {"wrong notification length", PLAIN "op = write_imm",
     COMPLETION("notification length", NOTIFICATION_LENGTH)},
    {"lost receive", PLAIN "op = send", COMPLETION("receive order", DROP_RECEIVE)},
    {"short receive that works", ONE "1 = send from=0 to=1 size=900 fault=short_receive",
     COMPLETION("short receive", RECEIVE_SUCCEEDS)},
    {"message with another tag", PLAIN "op = message",
     COMPLETION("message matching", CHANGE_VALUE)},
    {"message from another origin", PLAIN "op = message",
     COMPLETION("message matching", CHANGE_ORIGIN)},
    {"skipped message", PLAIN "op = message", COMPLETION("message order", SKIP_MESSAGE)},
    {"connected twice", PLAIN, COMPLETION("connected", DOUBLE_CONNECTED)},
    {"request for another service", PLAIN, COMPLETION("connect request", CHANGE_SERVICE)},
    {"refused connection", PLAIN, COMPLETION("failed connection", REFUSE_TO_CONNECT)},
    {"refused registration", PLAIN, COMPLETION("registration", REFUSE_TO_REGISTER)},
    {"proxy lost with no fault", PLAIN, COMPLETION("attachment", LOSE_PROXY)},
};

/* A lie is told once, but for those about atomics. */
static enum lie lie;
static bool shortened; /* The first operation, whose completion must not show it. */
static uint8_t *last_buffer;
static uint8_t *last_receive;
static bool chained; /* The lie is about atomics that overlap, whose operands are large. */

static bool tells(enum lie candidate)
{
    if (lie != candidate)
        return false;
    lie = NO_LIE;
    return true;
}

int __wrap_ferry_client_connect(struct ferry_client *client, const struct ferry_address *peer,
                                uint32_t service, const void *private_data, size_t private_length,
                                uint64_t id, struct ferry_connection **connection)
{
    uint8_t bytes[FERRY_PRIVATE_DATA_MAX];

    if (tells(REFUSE_TO_CONNECT))
        return -ENOMEM;
    memcpy(bytes, private_data, private_length);
    if (tells(GARBLE_PRIVATE_DATA))
        bytes[private_length - 1] ^= 1;
    return __real_ferry_client_connect(client, peer, service, bytes, private_length, id,
                                       connection);
}

int __wrap_ferry_client_message_receive(struct ferry_client *client,
                                        const struct ferry_address *origin, uint64_t tag,
                                        const struct ferry_buffer *buffers, uint32_t buffer_count,
                                        uint64_t id)
{
    last_receive = buffers[0].address;
    return __real_ferry_client_message_receive(client, origin, tag, buffers, buffer_count, id);
}

int __wrap_ferry_client_message_send(struct ferry_client *client, const struct ferry_address *peer,
                                     uint64_t tag, const struct ferry_buffer *buffers,
                                     uint32_t buffer_count, uint64_t id)
{
    return tells(SKIP_MESSAGE)
               ? 0
               : __real_ferry_client_message_send(client, peer, tag, buffers, buffer_count, id);
}

int __wrap_ferry_region_state(const struct ferry_region *region)
{
    if (tells(REFUSE_TO_REGISTER))
        return -ENOMEM;
    return tells(LOSE_PROXY) ? -ECONNRESET : __real_ferry_region_state(region);
}

static void post_one_more_byte(struct ferry_client *client, struct ferry_connection *connection,
                               struct ferry_work work, uint64_t offset)
{
    struct ferry_buffer buffer = work.buffers[0];

    buffer.length = 1;
    work.buffers = &buffer;
    work.offset = offset;
    work.flags |= FERRY_UNSIGNALLED;
    assert_int_equal(__real_ferry_client_post(client, connection, &work), 0);
}

int __wrap_ferry_client_post(struct ferry_client *client, struct ferry_connection *connection,
                             const struct ferry_work *work)
{
    struct ferry_buffer buffers[FERRY_BUFFERS_MAX];
    struct ferry_work changed = *work;

    if (work->op == FERRY_OP_RECEIVE) {
        last_receive = work->buffers[0].address;
        return __real_ferry_client_post(client, connection, work);
    }
    if (work->buffer_count) {
        memcpy(buffers, work->buffers, work->buffer_count * sizeof(buffers[0]));
        changed.buffers = buffers;
        last_buffer = buffers[0].address;
        if (buffers[work->buffer_count - 1].length && tells(SKIP_LAST_BYTE)) {
            buffers[work->buffer_count - 1].length--;
            shortened = !(work->flags & FERRY_UNSIGNALLED);
        }
    }
    if (tells(REFUSE))
        return -EINVAL;
    if (tells(AIM_AT_GUARD_TOO))
        post_one_more_byte(client, connection, *work, work->offset - 1);
    if (tells(AIM_ELSEWHERE_TOO))
        post_one_more_byte(client, connection, *work, 0);
    changed.offset += tells(AIM_BESIDE);
    if (tells(SIGNAL_ALWAYS))
        changed.flags &= ~(uint32_t)FERRY_UNSIGNALLED;
    if (work->op == FERRY_OP_FETCH_ADD && lie == SKIP_FETCH_ADD)
        changed.operand = 0;
    if (work->op == FERRY_OP_FETCH_ADD && lie == ADD_MORE && (work->operand > 256) == chained)
        changed.operand++;
    return __real_ferry_client_post(client, connection, &changed);
}

/* These return how many times to pass the event on. */
static uint32_t lie_about_completion(struct ferry_event *event)
{
    if (tells(TOUCH_SOURCE))
        *last_buffer ^= 1;
    if (tells(FAIL))
        event->status = FERRY_LINK_LOST;
    if (tells(SUCCEED) || (event->status == FERRY_FLUSHED && tells(SUCCEED_WHEN_FLUSHED)))
        event->status = FERRY_OK;
    if (event->op == FERRY_OP_FETCH_ADD && event->value >> 40 && tells(CHANGE_VALUE))
        event->value++;
    event->length += (uint64_t)tells(COMPLETION_LENGTH) + shortened;
    shortened = false;
    return 1U + tells(DOUBLE_COMPLETION) - tells(DROP_COMPLETION);
}

static uint32_t lie_about(struct ferry_event *event)
{
    if (event->kind == FERRY_EVENT_CONNECT_REQUEST)
        event->value += tells(CHANGE_SERVICE);
    if (event->kind == FERRY_EVENT_CONNECTED)
        return 1U + tells(DOUBLE_CONNECTED);
    if (event->kind == FERRY_EVENT_IMMEDIATE) {
        event->length += tells(NOTIFICATION_LENGTH);
        return 1U + tells(DOUBLE_NOTIFICATION) - tells(DROP_NOTIFICATION);
    }
    if (event->kind != FERRY_EVENT_COMPLETION)
        return 1;
    if (event->status == FERRY_TOO_LONG && event->op >= FERRY_OP_RECEIVE &&
        tells(TOUCH_SHORT_RECEIVE))
        *last_receive = 0;
    if (event->op == FERRY_OP_MESSAGE_RECEIVE) {
        event->value += tells(CHANGE_VALUE) ? 1000 : 0;
        event->origin.bytes[0] ^= tells(CHANGE_ORIGIN);
        return 1;
    }
    if (event->op != FERRY_OP_RECEIVE)
        return lie_about_completion(event);
    if (tells(RECEIVE_SUCCEEDS))
        event->status = FERRY_OK;
    return !tells(DROP_RECEIVE);
}

uint32_t __wrap_ferry_client_poll(struct ferry_client *client, uint64_t now_ns,
                                  struct ferry_event *events, uint32_t capacity)
{
    struct ferry_event event;
    uint32_t count = 0;

    while (count + 1 < capacity && __real_ferry_client_poll(client, now_ns, &event, 1)) {
        for (uint32_t copies = lie_about(&event); copies; copies--)
            events[count++] = event;
        if (event.kind == FERRY_EVENT_DISCONNECTED)
            break;
    }
    return count;
}

static void test_lie_is_caught(void **state)
{
    const struct trial *trial = *state;
    struct ferry_scenario scenario;
    struct ferry_result result = {0};
    char ini[512];

    (void)snprintf(ini, sizeof(ini),
                   "[cluster]\nhosts = 2\nranks_per_host = 1\n[workload]\npattern = pair\n"
                   "size = 300..900\n%s\n",
                   trial->keys);
    parse_scenario(ini, &scenario);
    lie = NO_LIE;
    assert_int_equal(ferry_sim_run(&scenario, NULL, &result), 0);
    assert_string_equal(result.finding.message, "");
    ferry_result_free(&result);

    lie = trial->lie;
    chained = scenario.workload.overlapping;
    assert_int_equal(ferry_sim_run(&scenario, NULL, &result), 0);
    if (result.finding.kind != trial->kind || strcmp(result.finding.checker, trial->checker) != 0)
        fail_msg("found '%s': %s", result.finding.checker, result.finding.message);
    ferry_result_free(&result);
    ferry_scenario_free(&scenario);
    ferry_sim_release();
}

int main(void)
{
    struct CMUnitTest tests[FERRY_COUNT_OF(trials)];

    for (size_t i = 0; i < FERRY_COUNT_OF(trials); i++)
        tests[i] = (struct CMUnitTest){trials[i].name, test_lie_is_caught, NULL, NULL, &trials[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
