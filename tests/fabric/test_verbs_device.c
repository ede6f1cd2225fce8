/* The verbs backend and its device: choice, limits and loss. Runs under ci/rxe. */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../check.h"
#include "backends/verbs/port.h"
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

/* No InfiniBand port is to be had, so this checks the path that would be given to one. */
static void test_infiniband_routes_by_lid_within_a_subnet(void **state)
{
    struct ferry_verbs_port self = {.number = 2, .service_level = 5, .gid.global = {1, 1}};
    struct ferry_verbs_port other = {.attributes.lid = 42, .gid.global = {1, 2}};
    uint8_t bytes[FERRY_QP_ADDRESS_SIZE];
    struct ferry_verbs_peer peer;

    (void)state;
    ferry_verbs_address_write(&other, 77, 1234, bytes, sizeof(bytes));
    assert_int_equal(ferry_verbs_address_read(&self, bytes, sizeof(bytes), &peer), 0);
    assert_true(peer.qp_number == 77 && peer.first_packet == 1234 && peer.path.dlid == 42);
    assert_true(peer.path.sl == 5 && peer.path.port_num == 2 && !peer.path.is_global);

    self.gid.global.subnet_prefix = 2;
    assert_int_equal(ferry_verbs_address_read(&self, bytes, sizeof(bytes), &peer), 0);
    assert_true(peer.path.is_global && peer.path.grh.dgid.global.interface_id == 2);

    self.ethernet = true;
    assert_int_equal(ferry_verbs_address_read(&self, bytes, sizeof(bytes), &peer), -ENETUNREACH);
    self.ethernet = false;
    other.attributes.lid = 0xc001;
    ferry_verbs_address_write(&other, 77, 1234, bytes, sizeof(bytes));
    assert_int_equal(ferry_verbs_address_read(&self, bytes, sizeof(bytes), &peer), -EINVAL);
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_bad_options_are_named_with_their_remedy),
        cmocka_unit_test(test_infiniband_routes_by_lid_within_a_subnet),
        cmocka_unit_test(test_a_low_locked_memory_limit_says_how_to_raise_it),
        cmocka_unit_test(test_a_port_that_loses_its_address_is_a_lost_device),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
