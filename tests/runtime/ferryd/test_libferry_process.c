/* libferry and the process that it is in: its arguments, memory, children and descriptors. With the
 * argument "verbs", under ci/rxe, only the rights of memory are tested. */
#include "host.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include "../../pin.h"

enum {
    PAGE = 4096,
    DESCRIPTORS_MAX = 1024,
};

static struct host host;
static bool on_verbs;
static const char *kernel_release;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names. */
int __real_uname(struct utsname *system);
int __wrap_uname(struct utsname *system);
int __wrap_uname(struct utsname *system)
{
    const int result = __real_uname(system);

    if (kernel_release)
        snprintf(system->release, sizeof(system->release), "%s", kernel_release);
    return result;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static int start_host(void **state)
{
    (void)state;
    host_start(&host, on_verbs ? "fabric=verbs" : "log_level=info");
    return 0;
}

static int stop_host(void **state)
{
    (void)state;
    return host_stop(&host, SIGTERM);
}

static int try_open(enum ferry_role role, struct ferry_context **context)
{
    const char *const tcp[] = {"pool_size=512K", "provider=tcp", "bind_address=127.0.0.1", NULL};
    const char *const verbs[] = {"pool_size=512K", "fabric=verbs", NULL};
    const struct ferry_options options = {1, role, 0, on_verbs ? verbs : tcp};

    host_enter(&host);
    return ferry_open(&options, context);
}

static struct ferry_context *open_as(enum ferry_role role)
{
    struct ferry_context *context = NULL;

    if (try_open(role, &context) < 0)
        fail_msg("%s", ferry_last_error());
    return context;
}

#define assert_invalid(call) assert_int_equal(call, -EINVAL)

static void test_a_null_argument_or_a_stale_region_is_invalid(void **state)
{
    struct test_rank rank = rank_open(&host, 1);
    struct ferry_context *context = rank.context;
    const struct ferry_buffer stale = {rank.memory, 8, rank.region};
    const struct ferry_work receive = {
        .op = FERRY_OP_RECEIVE, .buffers = &stale, .buffer_count = 1};
    struct ferry_connection *connection;
    struct ferry_event event;

    (void)state;
    assert_int_equal(ferry_connect(context, &rank.address, 1, NULL, 0, 0, &connection), 0);
    assert_int_equal(ferry_deregister(context, rank.region), 0);
    assert_invalid(ferry_deregister(context, rank.region));
    assert_invalid(ferry_post(context, connection, &receive));
    assert_invalid(ferry_message_send(context, &rank.address, 1, &stale, 1, 0));
    assert_invalid(ferry_message_receive(context, NULL, 1, &stale, 1, 0));

    assert_invalid(ferry_open(&(struct ferry_options){.job_key = 1}, NULL));
    assert_invalid(ferry_register(context, rank.memory, 1, 0, NULL));
    assert_invalid(ferry_register(NULL, rank.memory, 1, 0, &rank.region));
    assert_invalid(ferry_deregister(context, NULL));
    assert_invalid(ferry_listen(NULL, 1));
    assert_invalid(ferry_unlisten(NULL, 1));
    assert_invalid(ferry_connect(context, NULL, 1, NULL, 0, 0, &connection));
    assert_invalid(ferry_connect(context, &rank.address, 1, NULL, 1, 0, &connection));
    assert_invalid(ferry_connect(context, &rank.address, 1, NULL, 0, 0, NULL));
    assert_invalid(ferry_accept(context, NULL, NULL, 0, 0));
    assert_invalid(ferry_reject(context, NULL, NULL, 0));
    assert_invalid(ferry_post(context, NULL, &(struct ferry_work){.op = FERRY_OP_FLUSH}));
    assert_invalid(ferry_post(context, connection, NULL));
    assert_invalid(ferry_post(context, connection, &(struct ferry_work){.op = FERRY_OP_WRITE}));
    assert_invalid(ferry_message_send(context, NULL, 1, NULL, 0, 0));
    assert_invalid(ferry_message_receive(context, NULL, 1, NULL, 1, 0));
    assert_invalid(ferry_poll(context, NULL, 1));
    assert_invalid(ferry_poll(NULL, &event, 1));
    assert_invalid(ferry_wait(context, NULL, 1, 0));
    assert_invalid(ferry_flush_all(NULL, 0));
    assert_invalid(ferry_arm(NULL));
    assert_invalid(ferry_descriptor(NULL));
    ferry_disconnect(context, NULL);
    ferry_message_cancel(NULL);
    ferry_region_key(NULL, &rank.key);
    assert_null(ferry_private_data(NULL, NULL));
    ferry_query(context, NULL);
    ferry_address(NULL, &rank.address);
    rank_close(&rank);
}

static void test_every_role_registers_memory_only_with_the_rights_that_it_has(void **state)
{
    (void)state;
    for (enum ferry_role role = FERRY_ROLE_FAR; role <= FERRY_ROLE_HOST; role++) {
        struct ferry_context *context = open_as(role);
        uint8_t *page = mmap(NULL, (size_t)2 * PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        const int zeros = open("/dev/zero", O_RDONLY | O_CLOEXEC);
        struct ferry_region *region;

        mprotect(page + PAGE, PAGE, PROT_NONE);
        for (uint32_t right = 1; right < FERRY_ACCESS_ALL; right *= 2) {
            const int expected = right == FERRY_ACCESS_REMOTE_READ ? 0 : -EFAULT;

            assert_int_equal(ferry_register(context, page, PAGE, right, &region), expected);
            assert_int_equal(ferry_register(context, page, PAGE + 1, right, &region), -EFAULT);
        }
        assert_int_equal(read(zeros, page, 1), -1); /* It is still read-only. */
        close(zeros);
        assert_int_equal(ferry_close(context), 1);
        munmap(page, (size_t)2 * PAGE);
    }
}

static void test_a_fork_leaves_registered_heap_with_the_device_on_an_old_kernel(void **state)
{
    struct ferry_context *context = open_as(FERRY_ROLE_HOST);
    uint8_t *block = calloc(1, 100);
    struct ferry_region *region;

    (void)state;
    kernel_release = "3.10.0-693.el7.x86_64";
    assert_int_equal(ferry_register(context, block, 100, FERRY_ACCESS_ALL, &region), 0);
    kernel_release = NULL;
    assert_true(device_follows_across_fork(block));
    assert_int_equal(ferry_deregister(context, region), 0);
    assert_false(device_follows_across_fork(block));
    assert_int_equal(ferry_close(context), 0);
    free(block);
}

static void test_a_child_gets_a_window_that_libibverbs_would_withhold(void **state)
{
    struct ferry_context *context = open_as(FERRY_ROLE_NEAR);
    uint8_t *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct ferry_region *region;

    (void)state;
    kernel_release = "4.18.0";
    assert_int_equal(ferry_register(context, page, PAGE, FERRY_ACCESS_ALL, &region), 0);
    kernel_release = NULL;
    assert_int_equal(madvise(page, PAGE, MADV_DONTFORK), 0); /* As ibv_reg_mr would have. */
    assert_true(device_follows_across_fork(page));
    assert_int_equal(ferry_close(context), 1);
    munmap(page, PAGE);
}

static int count_descriptors(void)
{
    int count = 0;

    for (int descriptor = 0; descriptor < DESCRIPTORS_MAX; descriptor++)
        count += fcntl(descriptor, F_GETFD) >= 0;
    return count;
}

static void test_a_forked_child_has_none_of_a_far_ranks_descriptors(void **state)
{
    const int before = count_descriptors();
    struct test_rank a = rank_open(&host, 1);
    struct test_rank b = rank_open(&host, 1);
    int status = -1;

    (void)state;
    ranks_connect(&a, &b);
    const pid_t child = fork();
    if (child == 0) {
        const bool clean = count_descriptors() <= before;
        const bool refused = ferry_listen(a.context, 2) == -EINVAL && ferry_close(a.context) == 0;
        struct ferry_context *own = NULL;

        _exit(!clean + 2 * !refused + 4 * (try_open(FERRY_ROLE_FAR, &own) || ferry_listen(own, 1)));
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_write_works(&a, &b, 5);
    rank_close(&a);
    rank_close(&b);
}

static void test_a_proxy_that_is_short_of_descriptors_tells_the_rank_and_its_log(void **state)
{
    struct ferry_context *contexts[64] = {NULL};
    struct rlimit limit;
    size_t count = 0;
    int result;

    (void)state;
    assert_int_equal(prlimit(host.daemon, RLIMIT_NOFILE, NULL, &limit), 0);
    assert_int_equal(
        prlimit(host.daemon, RLIMIT_NOFILE, &(struct rlimit){64, limit.rlim_max}, NULL), 0);
    while ((result = try_open(FERRY_ROLE_FAR, &contexts[count])) == 0)
        assert_true(++count < 64);
    assert_int_equal(result, -EMFILE);
    assert_contains(ferry_last_error(), "ulimit -n");
    assert_true(
        host_logged(&host, "warning: a rank was refused, for too few of this process's 64"));
    assert_int_equal(prlimit(host.daemon, RLIMIT_NOFILE, &limit, NULL), 0);
    while (count > 0)
        assert_int_equal(ferry_close(contexts[--count]), 0);
}

static void test_a_rank_that_is_short_of_descriptors_is_told(void **state)
{
    struct ferry_context *context = NULL;
    struct rlimit limit;

    (void)state;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    const struct rlimit low = {(rlim_t)count_descriptors() + 2, limit.rlim_max};
    for (enum ferry_role role = FERRY_ROLE_FAR; role <= FERRY_ROLE_HOST; role++) {
        assert_int_equal(setrlimit(RLIMIT_NOFILE, &low), 0);
        const int result = try_open(role, &context);
        assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
        assert_int_equal(result, -EMFILE);
        assert_contains(ferry_last_error(), "ulimit -n");
    }
}

static void test_a_link_that_fails_for_want_of_a_descriptor_says_so(void **state)
{
    struct test_rank far = rank_open(&host, 1);
    setenv("FERRY_CONNECT_TIMEOUT", "4s", 1);
    struct test_rank own = {.context = open_as(FERRY_ROLE_HOST)};
    unsetenv("FERRY_CONNECT_TIMEOUT");
    const int errors = memfd_create("errors", MFD_CLOEXEC);
    const int saved = dup(STDERR_FILENO);
    struct ferry_event event = {0};
    struct rlimit limit;
    char said[512] = "";

    (void)state;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    dup2(errors, STDERR_FILENO);
    const int lowest_free = dup(errors);
    close(lowest_free);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)lowest_free, limit.rlim_max});
    const int result = ferry_connect(own.context, &far.address, 1, NULL, 0, 0, &own.connection);
    (void)ferry_wait(own.context, &event, 1, DEADLINE_MS);
    setrlimit(RLIMIT_NOFILE, &limit);
    dup2(saved, STDERR_FILENO);
    assert_int_equal(result, 0);
    assert_int_equal(event.status, FERRY_NO_RESOURCES);
    assert_true(pread(errors, said, sizeof(said) - 1, 0) > 0);
    assert_contains(said, "ulimit -n");
    close(errors);
    close(saved);
    ferry_close(own.context);
    rank_close(&far);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_null_argument_or_a_stale_region_is_invalid),
        cmocka_unit_test(test_a_forked_child_has_none_of_a_far_ranks_descriptors),
        cmocka_unit_test(test_every_role_registers_memory_only_with_the_rights_that_it_has),
        cmocka_unit_test(test_a_fork_leaves_registered_heap_with_the_device_on_an_old_kernel),
        cmocka_unit_test(test_a_proxy_that_is_short_of_descriptors_tells_the_rank_and_its_log),
        cmocka_unit_test(test_a_child_gets_a_window_that_libibverbs_would_withhold),
        cmocka_unit_test(test_a_rank_that_is_short_of_descriptors_is_told),
        cmocka_unit_test(test_a_link_that_fails_for_want_of_a_descriptor_says_so),
    };

    on_verbs = argc == 2 && strcmp(argv[1], "verbs") == 0;
    if (on_verbs)
        cmocka_set_test_filter("*rights*");
    return cmocka_run_group_tests(tests, start_host, stop_host);
}
