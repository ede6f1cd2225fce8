#include "pair.h"

#include <stdio.h>

static struct scif_portID destination;

static int connect_to_destination(scif_epd_t endpoint)
{
    return scif_connect(endpoint, &destination);
}

static int accept_one(scif_epd_t listener)
{
    struct scif_portID peer;
    scif_epd_t accepted;

    return scif_accept(listener, &peer, &accepted, SCIF_ACCEPT_SYNC) < 0 ? -1 : accepted;
}

static void ignore_signal(int number)
{
    (void)number;
}

static void test_nodes_come_from_the_environment(void **state)
{
    uint16_t nodes[4] = {9, 9, 9, 9};
    uint16_t self = 9;

    (void)state;
    assert_int_equal(scif_get_nodeIDs(NULL, 0, &self), 2);
    assert_int_equal(self, 0);
    setenv("FERRY_SCIF_NODES", "3", 1);
    setenv("FERRY_SCIF_NODE", "2", 1);
    assert_int_equal(scif_get_nodeIDs(nodes, 2, &self), 3);
    assert_memory_equal(nodes, ((uint16_t[]){0, 1, 9, 9}), sizeof(nodes));
    assert_int_equal(self, 2);
    assert_fails(scif_get_nodeIDs(nodes, 4, NULL), EFAULT);
    setenv("FERRY_SCIF_NODE", "3", 1);
    assert_fails(scif_open(), EINVAL);
    setenv("FERRY_SCIF_NODE", "one", 1);
    assert_fails(scif_get_nodeIDs(nodes, 4, &self), EINVAL);
    unsetenv("FERRY_SCIF_NODE");
}

static void test_other_descriptors_are_refused_even_under_a_reused_number(void **state)
{
    const scif_epd_t endpoint = open_on(0);

    (void)state;
    close(endpoint);
    assert_fails(scif_bind(endpoint, 0), EBADF);
    assert_fails(scif_close(endpoint), EBADF);
    assert_int_equal(scif_events(endpoint, POLLIN, 0), POLLNVAL);
    assert_int_equal(open("/dev/null", O_RDONLY), endpoint);
    assert_fails(scif_bind(endpoint, 0), ENOTTY);
    assert_fails(scif_writeto(endpoint, 0, 1, 0, 0), ENOTTY);
    assert_int_equal(scif_close(endpoint), 0);
}

static void test_bind_returns_the_port_and_each_node_has_its_own(void **state)
{
    const scif_epd_t endpoints[] = {open_on(0), open_on(0), open_on(1), open_on(0)};

    (void)state;
    assert_int_equal(scif_bind(endpoints[0], 2000), 2000);
    assert_fails(scif_bind(endpoints[0], 2001), EINVAL);
    assert_fails(scif_bind(endpoints[1], 2000), EINVAL);
    assert_int_equal(scif_bind(endpoints[2], 2000), 2000);
    assert_int_equal(scif_bind(endpoints[1], 0), SCIF_PORT_RSVD);
    assert_int_equal(scif_listen(endpoints[0], 1), 0);
    assert_fails(scif_bind(endpoints[0], 2001), EISCONN);
    assert_int_equal(close(endpoints[0]), 0);
    assert_int_equal(scif_bind(endpoints[3], 2000), 2000);
    for (size_t i = 1; i < 4; i++)
        scif_close(endpoints[i]);
}

static void test_low_ports_need_privilege(void **state)
{
    const scif_epd_t endpoint = open_on(0);

    (void)state;
    setenv("FERRY_SCIF_PRIVILEGED", "0", 1);
    assert_fails(scif_bind(endpoint, SCIF_OFED_PORT_8), EACCES);
    setenv("FERRY_SCIF_PRIVILEGED", "1", 1);
    assert_int_equal(scif_bind(endpoint, SCIF_OFED_PORT_8), 68);
    scif_close(endpoint);
}

static void test_each_directory_is_a_machine_of_its_own(void **state)
{
    char directories[2][32] = {"/tmp/scif-test-XXXXXX", "/tmp/scif-test-XXXXXX"};
    scif_epd_t endpoints[3];

    (void)state;
    unsetenv("FERRY_SCIF_MACHINE");
    for (size_t i = 0; i < 3; i++) {
        setenv("FERRY_SCIF_DIR", i < 2 ? mkdtemp(directories[i]) : directories[0], 1);
        endpoints[i] = open_on(0);
        assert_int_equal(scif_bind(endpoints[i], 2000), i < 2 ? 2000 : -1);
    }
    for (size_t i = 0; i < 3; i++)
        scif_close(endpoints[i]);
    for (size_t i = 0; i < 2; i++) {
        char path[96];

        snprintf(path, sizeof(path), "%s/machine", directories[i]);
        assert_int_equal(unlink(path), 0);
        assert_int_equal(rmdir(directories[i]), 0);
    }
}

static void test_calls_in_the_wrong_state(void **state)
{
    struct pair *pair = *state;
    struct scif_portID address;
    const scif_epd_t listener = open_listener(1, &address);
    const scif_epd_t fresh = open_on(1);
    scif_epd_t accepted;

    assert_fails(scif_listen(fresh, 1), EINVAL);
    assert_fails(scif_listen(listener, 1), EISCONN);
    assert_fails(scif_listen(pair->card, 1), EISCONN);
    assert_fails(scif_connect(fresh, NULL), EINVAL);
    assert_fails(scif_connect(fresh, &(struct scif_portID){2, 2000}), ENODEV);
    assert_fails(scif_connect(listener, &address), EOPNOTSUPP);
    assert_fails(scif_connect(pair->card, &address), EISCONN);
    assert_fails(scif_accept(fresh, &address, &accepted, 0), EINVAL);
    assert_fails(scif_accept(listener, &address, &accepted, 2), EINVAL);
    assert_fails(scif_accept(listener, NULL, &accepted, 0), EINVAL);
    assert_fails(scif_accept(listener, &address, &accepted, 0), EAGAIN);
    assert_int_equal(scif_events(fresh, POLLIN, 0), POLLERR);
    assert_int_equal(scif_events(listener, POLLOUT, 0), POLLERR);
    scif_close(pair->host);
    pair->host = -1;
    assert_fails(scif_connect(pair->card, &address), EINVAL);
    assert_fails(scif_listen(pair->card, 1), EINVAL);
    scif_close(listener);
    scif_close(fresh);
}

static void test_only_opened_endpoints_close_on_exec(void **state)
{
    const struct pair *pair = *state;

    assert_int_equal(fcntl(pair->card, F_GETFD), FD_CLOEXEC);
    assert_int_equal(fcntl(pair->host, F_GETFD), 0);
}

static void test_connect_waits_for_accept_and_leaves_errno_alone(void **state)
{
    const scif_epd_t listener = open_listener(1, &destination);
    struct pair pair = {-1, open_on(1)};
    struct background connector;
    struct scif_portID peer;

    (void)state;
    assert_int_equal(plain_events(listener, POLLIN, 0), 0);
    start_blocked(&connector, connect_to_destination, pair.card);
    assert_int_equal(plain_events(listener, POLLIN, DEADLINE_MS), POLLIN);
    assert_int_equal(scif_events(listener, POLLIN, 0), POLLIN);
    errno = EDOM;
    assert_int_equal(scif_accept(listener, &peer, &pair.host, 0), 0);
    assert_int_equal(errno, EDOM);
    assert_int_equal(finish(&connector), peer.port);
    assert_int_equal(errno, 0);
    assert_int_equal(plain_events(pair.host, POLLIN | POLLOUT, 0), POLLOUT);
    assert_int_equal(plain_events(pair.card, POLLIN | POLLOUT, 0), POLLOUT);
    close_pair(&pair);
    scif_close(listener);
}

static void test_a_pending_connect_shows_pollout_only_once_settled(void **state)
{
    const scif_epd_t listener = open_listener(1, &destination);
    struct pair pair = {-1, request_from(1, destination)};

    (void)state;
    assert_fails(connect_to_destination(pair.card), EINPROGRESS);
    assert_int_equal(plain_events(pair.card, POLLOUT, 0), 0);
    assert_int_equal(scif_events(pair.card, POLLOUT, 0), 0);
    assert_int_equal(scif_events(pair.card, POLLIN, 0), POLLERR);
    pair.host = accept_one(listener);
    assert_int_equal(plain_events(pair.card, POLLOUT, 0), POLLOUT);
    assert_int_equal(scif_events(pair.card, POLLOUT, 0), POLLOUT);
    assert_true(connect_to_destination(pair.card) >= SCIF_PORT_RSVD);
    close_pair(&pair);
    scif_close(listener);
}

static void test_the_backlog_is_exact_and_served_in_order(void **state)
{
    (void)state;
    for (int backlog = -1; backlog <= 3; backlog++) {
        const scif_epd_t listener = open_listener(backlog, &destination);
        const scif_epd_t refused = open_on(1);
        struct pair pairs[3];

        for (int i = 0; i < backlog; i++)
            pairs[i].card = request_from(1, destination);
        assert_fails(connect_to_destination(refused), ECONNREFUSED);
        for (int i = 0; i < backlog; i++) {
            pairs[i].host = accept_one(listener);
            assert_true(connect_to_destination(pairs[i].card) > 0);
            close_pair(&pairs[i]);
        }
        assert_int_equal(scif_events(listener, POLLIN, 0), 0);
        scif_close(refused);
        scif_close(listener);
    }
}

static void test_a_failed_connect_keeps_its_port_and_can_be_retried(void **state)
{
    const struct sigaction interrupt = {.sa_handler = ignore_signal};
    struct background connector;
    scif_epd_t accepted;

    (void)state;
    setenv("FERRY_SCIF_TIMEOUT_MS", "400", 1);
    struct pair pair = {-1, open_on(1)};
    assert_int_equal(scif_bind(pair.card, 3000), 3000);
    destination = (struct scif_portID){0, 4000};
    assert_fails(connect_to_destination(pair.card), ECONNREFUSED);

    scif_epd_t listener = open_listener(4, &destination);
    start_blocked(&connector, connect_to_destination, pair.card);
    scif_close(listener);
    assert_fails(finish(&connector), ECONNREFUSED);

    listener = open_listener(4, &destination);
    assert_fails(connect_to_destination(pair.card), ENODEV);
    sigaction(SIGUSR1, &interrupt, NULL);
    start_blocked(&connector, connect_to_destination, pair.card);
    pthread_kill(connector.thread, SIGUSR1);
    assert_fails(finish(&connector), EINTR);
    assert_fails(scif_accept(listener, &(struct scif_portID){0}, &accepted, 0), EAGAIN);

    start_blocked(&connector, connect_to_destination, pair.card);
    pair.host = accept_one(listener);
    assert_int_equal(finish(&connector), 3000);
    assert_int_equal(scif_send(pair.card, "x", 1, 0), 1);
    assert_int_equal(scif_events(pair.host, POLLIN, 0), POLLIN);
    close_pair(&pair);
    scif_close(listener);
}

static void test_closing_a_listener_interrupts_accept_and_frees_the_port(void **state)
{
    (void)state;
    for (int backlog = 0; backlog < 2; backlog++) {
        const scif_epd_t listener = open_listener(backlog, &destination);
        const scif_epd_t successor = open_on(0);
        struct background acceptor;

        start_blocked(&acceptor, accept_one, listener);
        assert_int_equal(scif_close(listener), 0);
        assert_int_equal(scif_bind(successor, destination.port), destination.port);
        assert_fails(finish(&acceptor), EINTR);
        scif_close(successor);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PAIR_TEST(test_nodes_come_from_the_environment),
        PAIR_TEST(test_other_descriptors_are_refused_even_under_a_reused_number),
        PAIR_TEST(test_bind_returns_the_port_and_each_node_has_its_own),
        PAIR_TEST(test_low_ports_need_privilege),
        PAIR_TEST(test_each_directory_is_a_machine_of_its_own),
        PAIR_TEST(test_calls_in_the_wrong_state),
        PAIR_TEST(test_only_opened_endpoints_close_on_exec),
        PAIR_TEST(test_connect_waits_for_accept_and_leaves_errno_alone),
        PAIR_TEST(test_a_pending_connect_shows_pollout_only_once_settled),
        PAIR_TEST(test_the_backlog_is_exact_and_served_in_order),
        PAIR_TEST(test_a_failed_connect_keeps_its_port_and_can_be_retried),
        PAIR_TEST(test_closing_a_listener_interrupts_accept_and_frees_the_port),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
