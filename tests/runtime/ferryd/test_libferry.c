#include "host.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/file.h"

static struct host hosts[2];
static struct test_rank a;
static struct test_rank b;

static int start_hosts(void **state)
{
    (void)state;
    setenv("FERRY_SCIF_SEED", "1", 1);
    host_start(&hosts[0], "log_counters=yes");
    host_start(&hosts[1], "log_counters=no");
    return 0;
}

static int stop_hosts(void **state)
{
    (void)state;
    assert_int_equal(host_stop(&hosts[0], SIGTERM) | host_stop(&hosts[1], SIGTERM), 0);
    return 0;
}

static void open_ranks(const struct host *first, const struct host *second)
{
    a = rank_open(first, 1);
    b = rank_open(second, 1);
    ranks_connect(&a, &b);
}

static int connect_ranks(void **state)
{
    (void)state;
    open_ranks(&hosts[0], &hosts[1]);
    return 0;
}

static int close_ranks(void **state)
{
    (void)state;
    rank_close(&a);
    rank_close(&b);
    return 0;
}

static void assert_open_fails(struct ferry_options options, const char *setting, int code,
                              const char *words)
{
    struct ferry_context *context = NULL;

    options.settings = (const char *[]){"attach_timeout=50ms", setting, NULL};
    assert_int_equal(ferry_open(&options, &context), code);
    assert_null(context);
    assert_contains(ferry_last_error(), words);
}

static void test_open_says_what_is_wrong(void **state)
{
    const struct ferry_options far = {.job_key = 1};

    (void)state;
    host_enter(&hosts[0]);
    unsetenv("FERRY_JOB_KEY");
    assert_open_fails((struct ferry_options){0}, NULL, -EINVAL, "FERRY_JOB_KEY");
    setenv("FERRY_JOB_KEY", "secret", 1);
    assert_open_fails((struct ferry_options){0}, NULL, -EINVAL, "FERRY_JOB_KEY");
    assert_null(strstr(ferry_last_error(), "secret"));
    assert_open_fails((struct ferry_options){.job_key = 1, .role = 3}, NULL, -EINVAL, "role");
    assert_open_fails(far, "queue_dept=1", -EINVAL, "queue_depth");
    assert_open_fails(far, "scif_port=2069", -ECONNREFUSED, "start ferryd");
    assert_open_fails(far, "bus=scif", -ENODEV, "no SCIF hardware");
    assert_open_fails((struct ferry_options){.job_key = 1, .role = FERRY_ROLE_HOST}, "fabric=sim",
                      -ENOSYS, "verbs or ofi");
    kill(hosts[0].daemon, SIGSTOP);
    waitpid(hosts[0].daemon, NULL, WUNTRACED);
    assert_open_fails(far, NULL, -ETIMEDOUT, "did not answer");
    kill(hosts[0].daemon, SIGCONT);
}

static void test_a_near_card_with_no_adapter_runs_as_far(void **state)
{
    const struct ferry_options options = {.job_key = 1,
                                          .role = FERRY_ROLE_NEAR,
                                          .settings = (const char *[]){"device=absent0", NULL}};
    struct ferry_context *context = NULL;
    struct ferry_capabilities capabilities;

    (void)state;
    host_enter(&hosts[0]);
    assert_int_equal(ferry_open(&options, &context), 0);
    ferry_query(context, &capabilities);
    assert_int_equal(capabilities.role, FERRY_ROLE_FAR);
    assert_int_equal(ferry_close(context), 0);
}

static void test_writes_and_reads_cross_hosts_and_show_in_stat(void **state)
{
    (void)state;
    assert_write_works(&a, &b, 1);
    memset(b.memory, 2, MEMORY_SIZE);
    rank_post(&a, FERRY_OP_READ, &b.key, 0, MEMORY_SIZE);
    assert_int_equal(rank_expect(&a, FERRY_EVENT_COMPLETION).status, FERRY_OK);
    assert_true(memcmp(a.memory, b.memory, MEMORY_SIZE) == 0);
    assert_string_equal(host_stat(&hosts[0], "ranks.0.label"), "7\n");
    assert_string_equal(host_stat(&hosts[0], "pools.0.size"), "524288\n");
    assert_contains(host_stat(&hosts[0], "connections"), "route=staged");
    assert_contains(host_stat(&hosts[0], "history"), "event=completed");
}

static void test_heap_and_stack_can_be_registered_and_bad_memory_cannot(void **state)
{
    char stack[300] = "";
    void *heap = malloc(sizeof(stack));
    struct ferry_region *regions[2];
    struct ferry_key key;

    (void)state;
    assert_int_equal(ferry_register(a.context, heap, sizeof(stack), 0, &regions[0]), 0);
    assert_int_equal(ferry_register(b.context, stack, sizeof(stack), FERRY_ACCESS_ALL, &regions[1]),
                     0);
    ferry_region_key(regions[1], &key);
    const struct ferry_buffer source = {memset(heap, 5, sizeof(stack)), sizeof(stack), regions[0]};
    const struct ferry_work work = {
        .buffers = &source, .buffer_count = 1, .key = &key, .flags = FERRY_MORE};
    assert_int_equal(ferry_post(a.context, a.connection, &work), 0);
    assert_int_equal(ferry_flush_all(a.context, DEADLINE_MS), 0);
    assert_memory_equal(stack, heap, sizeof(stack));
    assert_int_equal(ferry_deregister(a.context, regions[0]), 0);
    assert_int_equal(ferry_deregister(b.context, regions[1]), 0);
    free(heap);
    assert_int_equal(rank_expect(&a, FERRY_EVENT_COMPLETION).status, FERRY_OK);

    assert_int_equal(ferry_register(a.context, "constant", 8, FERRY_ACCESS_ALL, &regions[0]),
                     -EFAULT);
    assert_contains(ferry_last_error(), "read-only");
}

static void test_a_connection_outlives_its_kept_last_event(void **state)
{
    struct ferry_connection *connection = NULL;
    struct ferry_region *region = NULL;
    size_t length = 0;

    (void)state;
    assert_int_equal(ferry_connect(a.context, &b.address, 1, NULL, 0, 9, &connection), 0);
    assert_int_equal(
        ferry_reject(b.context, rank_expect(&b, FERRY_EVENT_CONNECT_REQUEST).connection, "no", 2),
        0);
    AWAIT(ferry_arm(a.context) == -EAGAIN);
    for (int i = 0; i < 3; i++) {
        assert_int_equal(ferry_register(a.context, a.memory, 1, 0, &region), 0);
        assert_int_equal(ferry_deregister(a.context, region), 0);
    }
    const struct ferry_event event = rank_expect(&a, FERRY_EVENT_DISCONNECTED);
    assert_int_equal(event.status, FERRY_REJECTED);
    assert_memory_equal(ferry_private_data(event.connection, &length), "no", 2);
}

static void test_arm_then_sleep_loses_no_wake_up(void **state)
{
    struct pollfd descriptor = {ferry_descriptor(b.context), POLLIN, 0};
    struct ferry_event event;

    (void)state;
    assert_int_equal(ferry_wait(b.context, &event, 1, 2), 0);
    for (int round = 0; round < 200; round++) {
        if (round % 2)
            AWAIT(ferry_arm(b.context) == 0 && poll(&descriptor, 1, 0) == 0);
        rank_post(&a, FERRY_OP_WRITE_IMM, &b.key, 0, 8);
        if (round % 2)
            assert_int_equal(poll(&descriptor, 1, DEADLINE_MS), 1);
        while (ferry_poll(b.context, &event, 1) == 0) {
            if (ferry_arm(b.context) == 0)
                assert_int_equal(poll(&descriptor, 1, DEADLINE_MS), 1);
        }
        assert_int_equal(event.kind, FERRY_EVENT_IMMEDIATE);
        rank_expect(&a, FERRY_EVENT_COMPLETION);
    }
}

static void test_room_made_by_unsignalled_work_ends_a_sleep(void **state)
{
    const struct ferry_work work = {.key = &b.key, .flags = FERRY_UNSIGNALLED};
    struct ferry_event event;

    (void)state;
    while (ferry_post(a.context, a.connection, &work) == 0)
        continue;
    const uint64_t began_ns = ferry_clock_ns();
    assert_int_equal(ferry_wait(a.context, &event, 1, DEADLINE_MS), 0);
    assert_true(ferry_clock_ns() - began_ns < DEADLINE_MS * FERRY_MILLISECOND);
    assert_int_equal(ferry_post(a.context, a.connection, &work), 0);

    while (ferry_post(a.context, a.connection, &work) == 0)
        continue;
    assert_int_equal(ferry_flush_all(a.context, DEADLINE_MS), 0);
    assert_int_equal(ferry_arm(a.context), -EAGAIN);
}

static void test_a_forked_child_does_not_share_allocated_pages(void **state)
{
    void *memory = ferry_alloc(1);
    int status = -1;

    (void)state;
    const pid_t child = fork();
    if (child == 0)
        _exit(msync(memory, 1, MS_ASYNC) == 0);
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
    assert_int_equal(msync(memory, 1, MS_ASYNC), 0);
    ferry_free(memory, 1);
}

static void test_messages_are_matched_or_cancelled(void **state)
{
    const struct ferry_buffer out = {memset(a.memory, 3, 9000), 9000, a.region};
    const struct ferry_buffer in = {b.memory, 9000, b.region};

    (void)state;
    assert_int_equal(ferry_message_receive(b.context, NULL, 6, &in, 1, 60), 0);
    assert_int_equal(ferry_message_receive(b.context, &a.address, 5, &in, 1, 50), 0);
    assert_int_equal(ferry_message_send(a.context, &b.address, 5, &out, 1, 0), 0);
    assert_int_equal(rank_expect(&b, FERRY_EVENT_COMPLETION).id, 50);
    assert_memory_equal(a.memory, b.memory, 9000);
    ferry_message_cancel(b.context);
    assert_int_equal(rank_expect(&b, FERRY_EVENT_COMPLETION).status, FERRY_FLUSHED);
}

static void test_close_counts_what_was_left_and_tells_the_peer(void **state)
{
    (void)state;
    rank_post(&a, FERRY_OP_SEND, NULL, 0, 8);
    assert_int_equal(ferry_flush_all(a.context, 5), -ETIMEDOUT);
    assert_int_equal(ferry_close(a.context), 3);
    a.context = NULL;
    assert_int_equal(rank_expect(&b, FERRY_EVENT_DISCONNECTED).status, FERRY_DISCONNECTED);
    AWAIT(host_logged(&hosts[0], "counters: "));
}

static uint64_t sleeps_of(pid_t process)
{
    static const char label[] = "\nvoluntary_ctxt_switches:";
    struct ferry_text text = {0};
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/status", process);
    assert_int_equal(ferry_file_read(path, 1 << 16, &text, NULL), 0);
    const bool asleep = strstr(text.bytes, "S (sleeping)") != NULL;
    const uint64_t count = strtoull(strstr(text.bytes, label) + strlen(label), NULL, 10);
    ferry_text_free(&text);
    return asleep ? count : 0;
}

static bool stays_asleep(pid_t process)
{
    const uint64_t before = sleeps_of(process);
    struct ferry_event event;

    assert_int_equal(ferry_wait(a.context, &event, 1, 50), 0);
    return before != 0 && sleeps_of(process) == before;
}

static void test_an_idle_proxy_sleeps(void **state)
{
    (void)state;
    assert_write_works(&a, &b, 1);
    AWAIT(stays_asleep(hosts[0].daemon));
}

static void test_stuck_traffic_shows_in_stat_and_a_stall_logs_the_state(void **state)
{
    struct host host;

    (void)state;
    host_start(&host, "stall_timeout=2s");
    open_ranks(&host, &hosts[1]);
    kill(hosts[1].daemon, SIGSTOP);
    rank_post(&a, FERRY_OP_WRITE, &b.key, 0, MEMORY_SIZE);
    AWAIT(strstr(host_stat(&host, "pools"), "age_s="));
    assert_contains(host_stat(&host, "connections"), "oldest_kind=write");
    const enum ferry_status status = rank_expect(&a, FERRY_EVENT_COMPLETION).status;
    kill(hosts[1].daemon, SIGCONT);
    assert_int_equal(status, FERRY_TIMED_OUT);
    AWAIT(host_logged(&host, "stall_timeout") && host_logged(&host, "out slice taken"));
    close_ranks(NULL);
    assert_int_equal(host_stop(&host, SIGTERM), 0);
}

static void test_ranks_learn_that_their_proxy_has_gone(void **state)
{
    static const int signals[] = {SIGTERM, SIGKILL};
    struct ferry_event event = {0};
    struct host host;

    (void)state;
    for (size_t i = 0; i < 2; i++) {
        host_start(&host, "log_level=info");
        open_ranks(&host, &hosts[1]);
        assert_int_equal(host_stop(&host, signals[i]), signals[i] == SIGKILL ? SIGKILL : 0);
        do {
            assert_int_equal(ferry_wait(a.context, &event, 1, DEADLINE_MS), 1);
        } while (event.kind != FERRY_EVENT_PROXY_LOST);
        rank_expect(&b, FERRY_EVENT_DISCONNECTED);
        assert_int_equal(ferry_deregister(a.context, a.region), 0);
        assert_int_equal(ferry_register(a.context, a.memory, 1, 0, &a.region), -ECONNRESET);
        close_ranks(NULL);
    }
}

static uint32_t eager_completion_with(const char *setting)
{
    const struct ferry_options options = {.job_key = 1,
                                          .settings = (const char *[]){setting, NULL}};
    struct ferry_capabilities capabilities;
    struct ferry_context *context;

    assert_int_equal(ferry_open(&options, &context), 0);
    ferry_query(context, &capabilities);
    ferry_close(context);
    return capabilities.eager_completion;
}

static void test_only_a_rank_can_ask_for_eager_completion(void **state)
{
    struct host host;

    (void)state;
    host_start(&host, "eager_completion=yes");
    assert_true(host_logged(&host, "it is a rank's setting"));
    assert_int_equal(eager_completion_with(NULL), 0);
    assert_int_equal(eager_completion_with("eager_completion=yes"), 1);
    assert_int_equal(host_stop(&host, SIGTERM), 0);
}

static off_t size_of(const char *path)
{
    struct stat status;

    assert_int_equal(stat(path, &status), 0);
    return status.st_size;
}

static void move_unaligned(enum ferry_op op, size_t own_offset, uint64_t peer_offset)
{
    const struct ferry_buffer buffer = {a.memory + own_offset, MEMORY_SIZE / 2 + 5, a.region};
    const struct ferry_work work = {
        .op = op, .buffers = &buffer, .buffer_count = 1, .key = &b.key, .offset = peer_offset};

    for (size_t i = 0; i < MEMORY_SIZE; i++)
        (op == FERRY_OP_READ ? b : a).memory[i] = (uint8_t)(i % 251 + op);
    assert_int_equal(ferry_post(a.context, a.connection, &work), 0);
    assert_int_equal(rank_expect(&a, FERRY_EVENT_COMPLETION).status, FERRY_OK);
    assert_true(memcmp(buffer.address, b.memory + peer_offset, buffer.length) == 0);
}

static void test_unaligned_buffers_cross_two_proxies_with_no_misaligned_dma(void **state)
{
    char log[] = "/tmp/ferry-misaligned-XXXXXX";
    struct host own[2];

    (void)state;
    close(mkstemp(log));
    setenv("FERRY_SCIF_MISALIGNED_LOG", log, 1);
    host_start(&own[0], "log_level=info");
    host_start(&own[1], "log_level=info");
    unsetenv("FERRY_SCIF_MISALIGNED_LOG");
    open_ranks(&own[0], &own[1]);
    move_unaligned(FERRY_OP_WRITE, 16, 41);
    move_unaligned(FERRY_OP_READ, 3, 48);
    close_ranks(NULL);
    const off_t across = size_of(log);

    /* Through one slice, one of the two transfers has to be misaligned: so the log works. */
    open_ranks(&own[0], &own[0]);
    move_unaligned(FERRY_OP_WRITE, 16, 41);
    close_ranks(NULL);
    const off_t within = size_of(log);
    unlink(log);
    assert_int_equal(host_stop(&own[0], SIGTERM) | host_stop(&own[1], SIGTERM), 0);
    assert_int_equal(across, 0);
    assert_true(within > 0);
}

#define CONNECTED_TEST(function) \
    cmocka_unit_test_setup_teardown(function, connect_ranks, close_ranks)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONNECTED_TEST(test_writes_and_reads_cross_hosts_and_show_in_stat),
        cmocka_unit_test(test_only_a_rank_can_ask_for_eager_completion),
        cmocka_unit_test(test_open_says_what_is_wrong),
        cmocka_unit_test(test_a_near_card_with_no_adapter_runs_as_far),
        CONNECTED_TEST(test_heap_and_stack_can_be_registered_and_bad_memory_cannot),
        CONNECTED_TEST(test_a_connection_outlives_its_kept_last_event),
        CONNECTED_TEST(test_arm_then_sleep_loses_no_wake_up),
        CONNECTED_TEST(test_room_made_by_unsignalled_work_ends_a_sleep),
        cmocka_unit_test(test_a_forked_child_does_not_share_allocated_pages),
        CONNECTED_TEST(test_messages_are_matched_or_cancelled),
        CONNECTED_TEST(test_close_counts_what_was_left_and_tells_the_peer),
        CONNECTED_TEST(test_an_idle_proxy_sleeps),
        cmocka_unit_test(test_stuck_traffic_shows_in_stat_and_a_stall_logs_the_state),
        cmocka_unit_test(test_ranks_learn_that_their_proxy_has_gone),
        cmocka_unit_test(test_unaligned_buffers_cross_two_proxies_with_no_misaligned_dma),
    };

    return cmocka_run_group_tests(tests, start_hosts, stop_hosts);
}
