/* The verbs backend and its device: choice, limits and loss. Runs under ci/rxe. */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../check.h"
#include "backends/verbs/verbs_fabric.h"
#include "os/clock.h"

enum {
    NOBODY = 65534
};

static const struct ferry_verbs_options defaults = {.gid_index = FERRY_VERBS_ANY_GID};

#define EXPECT_REFUSAL(field, value, code, cause)                            \
    do {                                                                     \
        struct ferry_verbs_options options = defaults;                       \
        struct ferry_fabric *fabric = NULL;                                  \
        struct ferry_error error;                                            \
                                                                             \
        options.field = (value);                                             \
        assert_int_equal(ferry_verbs_open(&options, &fabric, &error), code); \
        assert_null(fabric);                                                 \
        assert_contains(error.message, cause);                               \
    } while (0)

static void test_bad_options_are_named_with_their_remedy(void **state)
{
    (void)state;
    EXPECT_REFUSAL(device, "nonesuch0", -ENODEV, "set device to one of");
    EXPECT_REFUSAL(port, 9, -ENODEV, "has no port 9");
    EXPECT_REFUSAL(gid_index, 200, -ENODEV, "no GID at index 200");
    EXPECT_REFUSAL(gid_index, 256, -EINVAL, "from 0 to 255");
    EXPECT_REFUSAL(pkey, 0x8123, -ENODEV, "not in partition 0x8123");
    EXPECT_REFUSAL(pkey, 0x8000, -EINVAL, "pkey");
    EXPECT_REFUSAL(service_level, 16, -EINVAL, "from 0 to 15");
}

static int register_past_the_limit(void)
{
    static uint8_t bytes[1 << 20];
    const struct rlimit limit = {64 << 10, 64 << 10};
    const struct ferry_fabric_queues queues = {16, 4, 4};
    struct ferry_fabric_address self;
    struct ferry_fabric *fabric;
    struct ferry_memory *memory;

    if (setrlimit(RLIMIT_MEMLOCK, &limit) != 0 || (geteuid() == 0 && setuid(NOBODY) != 0) ||
        ferry_verbs_open(&defaults, &fabric, NULL) != 0 ||
        fabric->ops->start(fabric, &queues, &self) != 0)
        return 0;
    return fabric->ops->memory_register(fabric, NULL, bytes, sizeof(bytes), 0, &memory);
}

static void test_a_low_locked_memory_limit_says_how_to_raise_it(void **state)
{
    FILE *errors = tmpfile();
    char message[512] = "";
    int status;

    (void)state;
    assert_non_null(errors);
    const pid_t child = fork();
    if (child == 0) {
        dup2(fileno(errors), STDERR_FILENO);
        _exit(-register_past_the_limit());
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status) && WEXITSTATUS(status) == ENOMEM);
    rewind(errors);
    assert_non_null(fgets(message, sizeof(message), errors));
    assert_contains(message, "limit is 64 KiB");
    assert_contains(message, "ulimit -l");
    assert_int_equal(fclose(errors), 0);
}

static bool holds_the_device(void)
{
    char command[160];

    snprintf(command, sizeof(command),
             "{ ls -l /proc/%d/fd; cat /proc/%d/maps; } | grep -q 'uverbs\\|infinibandevent'",
             getpid(), getpid());
    return system(command) == 0; /* NOLINT(cert-env33-c): a fixed command. */
}

/* Its queue pairs would go on answering after this process had died. */
static void test_a_forked_child_holds_nothing_of_the_device(void **state)
{
    const struct ferry_fabric_queues queues = {16, 4, 4};
    struct ferry_fabric_address self;
    struct ferry_fabric *fabric;
    int status = -1;

    (void)state;
    assert_int_equal(ferry_verbs_open(&defaults, &fabric, NULL), 0);
    assert_int_equal(fabric->ops->start(fabric, &queues, &self), 0);
    assert_true(holds_the_device());
    const pid_t child = fork();
    if (child == 0)
        _exit(holds_the_device());
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    fabric->ops->stop(fabric);
    fabric->ops->close(fabric);
}

static void run(const char *command)
{
    assert_int_equal(system(command), 0); /* NOLINT(cert-env33-c): a fixed command. */
}

static void await(struct ferry_fabric *fabric, enum ferry_fabric_event_kind kind)
{
    const uint64_t deadline = ferry_clock_ns() + 20 * FERRY_SECOND;
    struct pollfd watched = {fabric->descriptor, POLLIN, 0};
    struct ferry_fabric_event event;

    for (;;) {
        fabric->ops->arm(fabric);
        while (fabric->ops->poll(fabric, &event, 1) == 1)
            if (event.kind == kind)
                return;
        assert_true(poll(&watched, 1, 20000) == 1 && ferry_clock_ns() < deadline);
    }
}

/* On a device of its own, and only in the guest: a real machine's network is left alone. */
static void test_a_port_that_loses_its_address_is_a_lost_device(void **state)
{
    const struct ferry_fabric_queues queues = {16, 4, 4};
    struct ferry_verbs_options options = defaults;
    struct ferry_fabric_address self;
    struct ferry_fabric *fabric;
    struct ferry_domain *domain;
    struct ferry_qp *qp;

    (void)state;
    if (!getenv("FERRY_RXE_GUEST")) {
        print_message("not in the guest, so there is no device to spoil\n");
        skip();
    }
    options.device = "rxe1";
    run("PATH=$PATH:/usr/sbin; ip link add spare type dummy && "
        "ip address add 198.51.100.1/24 dev spare && rdma link add rxe1 type rxe netdev spare");
    assert_int_equal(ferry_verbs_open(&options, &fabric, NULL), -ENETDOWN);
    run("PATH=$PATH:/usr/sbin; ip link set spare up && "
        "timeout 20 sh -c 'until grep -q c633 /sys/class/infiniband/rxe1/ports/1/gids/1; do :; "
        "done'");
    assert_int_equal(ferry_verbs_open(&options, &fabric, NULL), 0);
    assert_int_equal(fabric->limits.mtu, 1024);
    assert_int_equal(fabric->ops->start(fabric, &queues, &self), 0);
    assert_int_equal(fabric->ops->domain_create(fabric, &domain), 0);
    assert_int_equal(fabric->ops->qp_create(fabric, domain, 4, &qp), 0);

    run("PATH=$PATH:/usr/sbin; ip address del 198.51.100.1/24 dev spare");
    await(fabric, FERRY_FABRIC_DEVICE_LOST);
    fabric->ops->qp_fail(fabric, qp);
    await(fabric, FERRY_FABRIC_QP_DRAINED);
    fabric->ops->qp_destroy(fabric, qp);
    fabric->ops->stop(fabric);
    fabric->ops->domain_destroy(fabric, domain);
    fabric->ops->close(fabric);
    run("PATH=$PATH:/usr/sbin; rdma link delete rxe1 && ip link delete spare");
}

static void test_a_link_local_gid_is_not_enough_when_an_address_is_needed(void **state)
{
    struct ferry_verbs_options options = defaults;
    struct ferry_fabric *fabric;
    struct ferry_error error;

    (void)state;
    if (!getenv("FERRY_RXE_GUEST")) {
        print_message("not in the guest, so there is no device without an address\n");
        skip();
    }
    options.device = "rxe2";
    options.needs_address = true;
    run("PATH=$PATH:/usr/sbin; ip link add late up type dummy && "
        "rdma link add rxe2 type rxe netdev late");
    assert_int_equal(ferry_verbs_open(&options, &fabric, &error), -ENETDOWN);
    assert_contains(error.message, "only a link-local GID");
    run("PATH=$PATH:/usr/sbin; ip address add 203.0.113.1/24 dev late && "
        "timeout 20 sh -c 'until grep -qs cb00 /sys/class/infiniband/rxe2/ports/1/gids/[12]; do :; "
        "done'");
    assert_int_equal(ferry_verbs_open(&options, &fabric, &error), 0);
    fabric->ops->close(fabric);
    run("PATH=$PATH:/usr/sbin; rdma link delete rxe2 && ip link delete late");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_bad_options_are_named_with_their_remedy),
        cmocka_unit_test(test_a_forked_child_holds_nothing_of_the_device),
        cmocka_unit_test(test_a_low_locked_memory_limit_says_how_to_raise_it),
        cmocka_unit_test(test_a_port_that_loses_its_address_is_a_lost_device),
        cmocka_unit_test(test_a_link_local_gid_is_not_enough_when_an_address_is_needed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
