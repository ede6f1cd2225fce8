/* A rank that speaks to the proxy without the client, beside two that behave. */
#include <errno.h>

#include "bench.h"
#include "core/protocol/command.h"

static struct ferry_bus *bus;
static struct ferry_bus_endpoint *endpoint;

static void say(struct ferry_command command)
{
    uint8_t bytes[FERRY_BUS_MESSAGE_MAX];

    assert_int_equal(bus->ops->send(bus, endpoint, bytes, ferry_command_encode(&command, bytes)),
                     0);
    bench_settle();
}

static void expect_report(enum ferry_report_type type, enum ferry_status status)
{
    uint8_t bytes[FERRY_BUS_MESSAGE_MAX];
    struct ferry_report report = {0};
    const int length = bus->ops->receive(bus, endpoint, bytes);

    assert_true(length > 0 && ferry_report_decode(bytes, (uint32_t)length, &report));
    assert_int_equal(report.type, type);
    assert_int_equal(report.status, status);
}

static void attach(void)
{
    bench.sim.bus_rig.attach(&bench.sim.bus_rig, bench.proxies[0].bus, &bus, &endpoint, NULL);
}

static struct ferry_command hello(uint64_t job_key)
{
    return (struct ferry_command){.type = FERRY_COMMAND_HELLO,
                                  .version = FERRY_BUS_VERSION,
                                  .job_key = job_key,
                                  .queue_depth = 1,
                                  .message_depth = 1};
}

static void join(uint64_t job_key)
{
    attach();
    say(hello(job_key));
    expect_report(FERRY_REPORT_WELCOME, FERRY_OK);
}

static void expect_dropped(void)
{
    uint8_t bytes[FERRY_BUS_MESSAGE_MAX];

    assert_int_equal(bus->ops->receive(bus, endpoint, bytes), -ECONNRESET);
    bus->ops->disconnect(bus, endpoint);
}

static void test_rank_that_breaks_a_rule_is_dropped_and_others_carry_on(void **state)
{
    const struct ferry_command offences[] = {
        hello(BENCH_JOB),
        {.type = 99},
        {.type = FERRY_COMMAND_REGISTER},
        {.type = FERRY_COMMAND_REGISTER, .offset = UINT64_MAX, .length = 2},
        {.type = FERRY_COMMAND_DEREGISTER, .handle = 1},
        {.type = FERRY_COMMAND_REJECT, .status = FERRY_OK},
        {.type = FERRY_COMMAND_MESSAGE_RECEIVE, .handle = 1},
    };
    const size_t count = sizeof(offences) / sizeof(offences[0]);

    (void)state;
    bench_connect();
    for (size_t i = 0; i < count; i++) {
        join(BENCH_JOB);
        say(offences[i]);
        expect_dropped();
    }
    assert_int_equal(bench_counter(FERRY_COUNTER_bad_commands), count);
    assert_int_equal(bench_post(&bench.far, FERRY_OP_READ, 5000), 0);
    bench_expect(&bench.far, FERRY_EVENT_COMPLETION, FERRY_OK);
}

static void test_command_before_hello_drops_the_rank(void **state)
{
    (void)state;
    attach();
    say((struct ferry_command){.type = FERRY_COMMAND_MESSAGE_CANCEL});
    expect_dropped();
}

static void test_rank_of_another_version_is_told_so(void **state)
{
    struct ferry_command command = hello(BENCH_JOB);

    (void)state;
    command.version++;
    attach();
    say(command);
    expect_report(FERRY_REPORT_WELCOME, FERRY_PROTOCOL);
    expect_dropped();
}

static void test_rank_of_another_job_is_not_heard(void **state)
{
    (void)state;
    join(BENCH_JOB + 1);
    say((struct ferry_command){.type = FERRY_COMMAND_CONNECT, .peer = bench.far.address});
    say((struct ferry_command){.type = FERRY_COMMAND_MESSAGE_SEND, .peer = bench.far.address});
    assert_int_equal(
        ferry_client_message_receive(bench.far.client, NULL, FERRY_ANY_TAG, NULL, 0, 0), 0);
    bench_settle();
    assert_true(bench_counter(FERRY_COUNTER_datagrams_wrong_key) >= 2);
    assert_int_equal(bench.far.polled, 0);
    bus->ops->disconnect(bus, endpoint);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        BENCH_TEST(test_rank_that_breaks_a_rule_is_dropped_and_others_carry_on),
        BENCH_TEST(test_command_before_hello_drops_the_rank),
        BENCH_TEST(test_rank_of_another_version_is_told_so),
        BENCH_TEST(test_rank_of_another_job_is_not_heard),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
