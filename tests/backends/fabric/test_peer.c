/* A peer in another process, which stops, goes on and dies. */
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../check.h"
#include "backend.h"
#include "os/clock.h"

enum {
    PATIENCE_MS = 20000
};

struct peer_end {
    struct ferry_fabric *fabric;
    struct ferry_domain *domain;
    struct ferry_qp *qp;
};

static struct ferry_fabric_rig *rig;
static struct peer_end near;
static pid_t peer;
static int lifeline; /* The peer's child lives until this is closed. */

static bool receive(int line, void *bytes, size_t size)
{
    struct pollfd watched = {line, POLLIN, 0};

    return poll(&watched, 1, PATIENCE_MS) == 1 && read(line, bytes, size) == (ssize_t)size;
}

/* The passive end gives its address once it has connected, so that it is first. */
static bool connect_over(int line, bool active, struct peer_end *end)
{
    const struct ferry_fabric_queues queues = {64, 8, 8};
    struct ferry_qp_path path = {.active = active, .mtu = 512, .reads = 1, .retries = 3};
    struct ferry_fabric_address self;
    struct ferry_error error;

    path.timeout_ns = 30 * FERRY_MILLISECOND;
    if (rig->open(rig, active, &end->fabric, &error) != 0)
        return false;

    const struct ferry_fabric_ops *ops = end->fabric->ops;
    return ops->start(end->fabric, &queues, &self) == 0 &&
           ops->domain_create(end->fabric, &end->domain) == 0 &&
           ops->qp_create(end->fabric, end->domain, 4, &end->qp) == 0 &&
           (!active || write(line, &end->qp->address, sizeof(path.peer)) > 0) &&
           receive(line, &path.peer, sizeof(path.peer)) &&
           ops->qp_connect(end->fabric, end->qp, &path) == 0 &&
           (active || write(line, &end->qp->address, sizeof(path.peer)) > 0);
}

/* As the proxy waits: arm, poll, and only then sleep. */
static bool next_event(struct ferry_fabric *fabric, struct ferry_fabric_event *event)
{
    const uint64_t deadline = ferry_clock_ns() + PATIENCE_MS * FERRY_MILLISECOND;
    struct pollfd watched = {fabric->descriptor, POLLIN, 0};

    do {
        fabric->ops->arm(fabric);
        if (fabric->ops->poll(fabric, event, 1) == 1)
            return true;
    } while (poll(&watched, 1, PATIENCE_MS) == 1 && ferry_clock_ns() < deadline);
    return false;
}

static struct ferry_fabric_event await(enum ferry_fabric_event_kind kind)
{
    struct ferry_fabric_event event;

    do
        assert_true(next_event(near.fabric, &event));
    while (event.kind != kind);
    return event;
}

static enum ferry_fabric_status keepalive(void)
{
    const struct ferry_wr wr = {.opcode = FERRY_WR_WRITE, .flags = FERRY_WR_SIGNALLED};

    assert_int_equal(near.fabric->ops->post(near.fabric, near.qp, &wr, 1), 1);
    return await(FERRY_FABRIC_WORK_DONE).status;
}

static int start_peer(void **state)
{
    int line[2];

    (void)state;
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, line), 0);
    peer = fork();
    assert_true(peer >= 0);
    if (peer == 0) {
        struct ferry_fabric_event event;
        struct peer_end far;

        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(line[0]);
        if (!connect_over(line[1], false, &far) || !next_event(far.fabric, &event))
            _exit(1);
        /* A child that outlives the peer must not hide its death. */
        if (fork() == 0)
            _exit(write(line[1], "", 1) != 1 || read(line[1], &event, 1) != 0);
        while (next_event(far.fabric, &event))
            continue;
        _exit(1);
    }
    assert_true(connect_over(line[0], true, &near));
    lifeline = line[0];
    close(line[1]);
    await(FERRY_FABRIC_QP_CONNECTED);
    assert_true(receive(lifeline, &(char){0}, 1));
    return 0;
}

static void signal_peer(int number)
{
    assert_int_equal(kill(peer, number), 0);
    assert_int_equal(waitpid(peer, NULL, number == SIGSTOP ? WUNTRACED : 0), peer);
}

static int finish(void **state)
{
    (void)state;
    close(lifeline);
    near.fabric->ops->qp_destroy(near.fabric, near.qp);
    near.fabric->ops->stop(near.fabric);
    near.fabric->ops->domain_destroy(near.fabric, near.domain);
    near.fabric->ops->close(near.fabric);
    return 0;
}

static void test_a_keepalive_tells_a_stopped_peer_from_a_dead_one(void **state)
{
    (void)state;
    assert_int_equal(keepalive(), FERRY_FABRIC_OK);
    signal_peer(SIGSTOP);
    for (int i = 0; i < 100; i++)
        assert_int_equal(keepalive(), FERRY_FABRIC_OK);
    signal_peer(SIGKILL);
    assert_int_equal(keepalive(), FERRY_FABRIC_UNREACHABLE);
    near.fabric->ops->qp_fail(near.fabric, near.qp);
    await(FERRY_FABRIC_QP_DRAINED);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_a_keepalive_tells_a_stopped_peer_from_a_dead_one,
                                        start_peer, finish),
    };

    rig = backend_rig(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
