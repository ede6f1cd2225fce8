/* Opening libfabric: what it chooses, and what it says when it cannot. */
#include <errno.h>
#include <signal.h>

#include "../../check.h"
#include "backends/ofi/address.h"
#include "backends/ofi/ofi_fabric.h"

static void expect_refusal(struct ferry_ofi_options options, int code, const char *cause)
{
    struct ferry_fabric *fabric = NULL;
    struct ferry_error error;

    assert_int_equal(ferry_ofi_open(&options, &fabric, &error), code);
    assert_null(fabric);
    assert_contains(error.message, cause);
}

/* The first test, since the library is loaded once. */
static void test_loading_leaves_signal_handlers_alone(void **state)
{
    struct sigaction after;

    (void)state;
    assert_true(signal(SIGTERM, SIG_DFL) != SIG_ERR);
    assert_int_equal(ferry_ofi_preload("tcp", NULL), 0);
    assert_int_equal(sigaction(SIGTERM, NULL, &after), 0);
    assert_true(after.sa_handler == SIG_DFL);
}

static void test_the_default_is_tcp_on_loopback_and_it_stays_there(void **state)
{
    const struct ferry_fabric_queues queues = {64, 8, 8};
    union ofi_socket socket = {.v4 = {AF_INET, 1, {htonl(INADDR_LOOPBACK)}, {0}}};
    const union ofi_socket loopback = socket;
    struct ferry_fabric_address address;
    struct ferry_fabric *fabric;
    struct ferry_route *route;

    (void)state;
    assert_int_equal(ferry_ofi_open(&(struct ferry_ofi_options){0}, &fabric, NULL), 0);
    assert_string_equal(fabric->device, "tcp");
    assert_int_equal(fabric->ops->start(fabric, &queues, &address), 0);
    assert_int_equal(ferry_ofi_address_read(&loopback, &address, &socket), 0);
    assert_true(ferry_ofi_socket_is_loopback(&socket));
    socket.v4.sin_addr.s_addr = htonl(0xc0000201); /* Kept for documentation; nothing is sent. */
    ferry_ofi_address_write(&socket, &address);
    assert_int_equal(fabric->ops->route_create(fabric, &address, &route), -ENETUNREACH);
    fabric->ops->stop(fabric);
    fabric->ops->close(fabric);
}

static void test_an_unknown_provider_is_answered_with_the_known_ones(void **state)
{
    (void)state;
    expect_refusal((struct ferry_ofi_options){.provider = "nonesuch"}, -ENODEV, "'nonesuch'");
    expect_refusal((struct ferry_ofi_options){.provider = "nonesuch"}, -ENODEV, "tcp");
}

static void test_an_unfit_provider_is_refused_by_naming_its_lack(void **state)
{
    (void)state;
    expect_refusal((struct ferry_ofi_options){.provider = "udp"}, -EOPNOTSUPP, "FI_EP_MSG");
}

static void test_a_bad_device_or_address_is_named(void **state)
{
    (void)state;
    expect_refusal((struct ferry_ofi_options){.device = "nonesuch0"}, -ENODEV, "'nonesuch0'");
    expect_refusal((struct ferry_ofi_options){.address = "localhost"}, -EINVAL, "in numbers");
    expect_refusal((struct ferry_ofi_options){.address = "0.0.0.0"}, -ENODEV, "0.0.0.0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_loading_leaves_signal_handlers_alone),
        cmocka_unit_test(test_the_default_is_tcp_on_loopback_and_it_stays_there),
        cmocka_unit_test(test_an_unknown_provider_is_answered_with_the_known_ones),
        cmocka_unit_test(test_an_unfit_provider_is_refused_by_naming_its_lack),
        cmocka_unit_test(test_a_bad_device_or_address_is_named),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
