/* The sockets under libfabric's tcp provider: streams that pause, and who holds the descriptors. */
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/ofi/address.h"
#include "backends/ofi/ofi_fabric.h"
#include "cases.h"
#include "os/clock.h"

enum {
    DESCRIPTORS_MAX = 256,
    STREAM_MAX = 1024,
    SIZE = 16,
};

static bool open_before[DESCRIPTORS_MAX];

static bool is_open(int descriptor)
{
    return fcntl(descriptor, F_GETFD) >= 0;
}

static int open_tcp(struct ferry_fabric_rig *rig, unsigned side, struct ferry_fabric **fabric,
                    struct ferry_error *error)
{
    (void)rig;
    for (int descriptor = 0; side == 0 && descriptor < DESCRIPTORS_MAX; descriptor++)
        open_before[descriptor] = is_open(descriptor);
    return ferry_ofi_open(&(struct ferry_ofi_options){0}, fabric, error);
}

/* Two queue pairs whose bytes pass through the test's hands. */
struct relay {
    struct fabric_link link;
    int near;
    int far;
    uint8_t held[STREAM_MAX]; /* What the near end sent last. */
    size_t length;
};

static void poll_now(struct fabric_side *side)
{
    side->fabric->ops->arm(side->fabric);
    fabric_poll(side, 16);
}

static void hold(struct relay *relay, int from)
{
    struct fabric_fixture *fixture = relay->link.near->side->fixture;
    const uint64_t deadline = fabric_deadline(fixture);
    ssize_t length;

    while ((length = recv(from, relay->held, STREAM_MAX, MSG_DONTWAIT)) <= 0)
        fabric_step(fixture, deadline, "bytes to relay");
    relay->length = (size_t)length;
}

/* The far end may have hung up. */
static void pass(const struct relay *relay, size_t first, size_t end)
{
    (void)send(relay->far, relay->held + first, end - first, MSG_NOSIGNAL);
    poll_now(relay->link.far->side);
}

/* Up to the near end's connection request, which is held. */
static void relay_open(struct fabric_fixture *fixture, struct relay *relay)
{
    struct ferry_trial *trial = &fixture->trial;
    union ofi_socket own = {.v4 = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}}};
    const int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    socklen_t size = sizeof(own.v4);
    struct ferry_qp_address address;
    struct ofi_qp_name name;

    relay->link.near = fabric_end(&fixture->near);
    relay->link.far = fabric_end(&fixture->far);
    relay->far = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    FERRY_REQUIRE(trial,
                  ferry_ofi_qp_address_read(&own, &relay->link.far->qp->address, &name) == 0);
    FERRY_REQUIRE(trial, connect(relay->far, &name.listener.any, size) == 0);
    FERRY_REQUIRE(trial, setsockopt(relay->far, IPPROTO_TCP, TCP_NODELAY, &(int){1}, 4) == 0);
    FERRY_REQUIRE(trial, bind(listener, &own.any, size) == 0 && listen(listener, 1) == 0 &&
                             getsockname(listener, &own.any, &size) == 0);
    name.listener = own;
    ferry_ofi_qp_address_write(&name, &address);
    FERRY_REQUIRE(trial,
                  fabric_connect(relay->link.far, &relay->link.near->qp->address, false) == 0);
    FERRY_REQUIRE(trial, fabric_connect(relay->link.near, &address, true) == 0);
    relay->near = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    close(listener);
    hold(relay, relay->near);
    poll_now(&fixture->far);
}

static void relay_connect(struct relay *relay)
{
    struct fabric_end *near = relay->link.near;

    pass(relay, 0, relay->length);
    hold(relay, relay->far);
    FERRY_REQUIRE(near->side->trial, send(relay->near, relay->held, relay->length, 0) > 0);
    fabric_await(near->side, FERRY_FABRIC_QP_CONNECTED, near);
}

static void relay_close(struct relay *relay)
{
    struct fabric_end *ends[] = {relay->link.near, relay->link.far};

    for (unsigned i = 0; i < 2; i++) {
        fabric_drain(ends[i]);
        fabric_destroy(ends[i]);
        *ends[i] = (struct fabric_end){0};
    }
    close(relay->near);
    close(relay->far);
}

static void register_again(struct fabric_region *region)
{
    struct fabric_side *side = region->side;

    FERRY_REQUIRE(side->trial, side->fabric->ops->memory_register(
                                   side->fabric, side->domains[0], region->bytes, SIZE,
                                   FABRIC_ALL_RIGHTS, &region->memory) == 0);
    region->name = *region->memory;
}

static void deregistration_stops_writes_wherever_their_stream_has_paused(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct fabric_region *source = fabric_fill(fabric_region(&fixture->near, SIZE), 1);
    const struct fabric_region *other = fabric_region(&fixture->far, SIZE);
    struct fabric_region *target = fabric_region(&fixture->far, SIZE);
    struct relay relay = {.length = 1};
    bool arrived = false;

    for (size_t pause = 0; pause <= relay.length; pause++) {
        const struct ferry_wr wrs[] = {fabric_wr(FERRY_WR_WRITE, 1, source, target, 0, SIZE / 2),
                                       fabric_wr(FERRY_WR_WRITE, 2, source, other, 0, 1),
                                       fabric_wr(FERRY_WR_WRITE, 3, source, target, 0, SIZE)};

        relay_open(fixture, &relay);
        relay_connect(&relay);
        fabric_post_all(relay.link.near, wrs, 3);
        hold(&relay, relay.near);
        pass(&relay, 0, pause);
        arrived = memcmp(target->bytes, source->bytes, SIZE) == 0;
        fabric_deregister(target);
        fabric_blank(target);
        pass(&relay, pause, relay.length);
        fabric_require_blank(target);
        relay_close(&relay);
        fixture->near.end_count = fixture->far.end_count = 0;
        register_again(target);
    }
    FERRY_REQUIRE(trial, arrived);
}

static void a_request_that_comes_in_part_holds_nobody_up(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    struct relay relay = {.length = 2};

    for (size_t pause = 1; pause < relay.length; pause++) {
        relay_open(fixture, &relay);
        pass(&relay, 0, pause);
        relay_close(&relay);
        fixture->near.end_count = fixture->far.end_count = 0;
    }
    fabric_require_working(fabric_link(fixture));
}

/* The provider goes by errno when a socket ends during the handshake. */
static void a_peer_that_hangs_up_on_a_request_breaks_the_queue_pair(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const uint64_t deadline = fabric_deadline(fixture);
    struct ferry_fabric_event event;
    struct relay relay;

    relay_open(fixture, &relay);
    shutdown(relay.near, SHUT_WR);
    fixture->far.frozen = true;
    do {
        errno = EAGAIN;
        fabric_poll(&fixture->near, 1);
        FERRY_REQUIRE(trial, ferry_clock_ns() < deadline);
    } while (!fabric_take(&fixture->near, FERRY_FABRIC_QP_BROKEN, relay.link.near, &event));
    fixture->far.frozen = false;
    relay_close(&relay);
}

static void stopping_hangs_up_on_a_caller_that_has_not_spoken_yet(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    struct relay relay;

    relay_open(fixture, &relay);
    fabric_stop(&fixture->far);
    FERRY_REQUIRE(trial, poll(&(struct pollfd){relay.far, POLLIN, 0}, 1, 5000) == 1);
    close(relay.near);
    close(relay.far);
}

static void a_caller_is_turned_away_when_no_descriptor_is_left(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct fabric_link link = fabric_link(fixture);
    struct fabric_end *near = fabric_end(&fixture->near);
    struct fabric_end *far = fabric_end(&fixture->far);
    struct ferry_fabric *fabric = fixture->far.fabric;
    struct rlimit limit;
    struct ferry_qp *qp;

    FERRY_REQUIRE(trial, fabric_connect(far, &near->qp->address, false) == 0);
    FERRY_REQUIRE(trial, fabric_connect(near, &far->qp->address, true) == 0);
    const int next = dup(STDERR_FILENO);
    close(next);
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)next, limit.rlim_max});
    FERRY_REQUIRE_EQUAL(trial, fabric->ops->qp_create(fabric, fixture->far.domains[0], 2, &qp),
                        -EMFILE);
    fabric_await(&fixture->near, FERRY_FABRIC_QP_BROKEN, near);
    setrlimit(RLIMIT_NOFILE, &limit);
    fabric_require_working(link);
}

static void no_child_holds_a_descriptor_and_the_program_keeps_its_own(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    struct fabric_link link = fabric_link(fixture);
    struct relay unspoken;
    int status = -1;
    int own[2];

    /* The program's own take the numbers that libfabric has just given up. */
    fabric_drain(link.near);
    fabric_drain(link.far);
    FERRY_REQUIRE(trial, socketpair(AF_UNIX, SOCK_STREAM, 0, own) == 0);
    link = fabric_link(fixture);
    relay_open(fixture, &unspoken);
    open_before[own[0]] = open_before[own[1]] = true;
    open_before[unspoken.near] = open_before[unspoken.far] = true;
    /* system, popen and posix_spawn run no fork handler. */
    for (int descriptor = 0; descriptor < DESCRIPTORS_MAX; descriptor++)
        if (!open_before[descriptor] && fcntl(descriptor, F_GETFD) == 0)
            FERRY_FAIL(trial, "descriptor %d survives exec", descriptor);
    FERRY_REQUIRE(trial, fcntl(own[0], F_GETFD) == 0 && fcntl(own[1], F_GETFD) == 0);
    const pid_t child = fork();
    if (child == 0) {
        for (int descriptor = 0; descriptor < DESCRIPTORS_MAX; descriptor++)
            if (is_open(descriptor) != open_before[descriptor])
                _exit(descriptor);
        _exit(0);
    }
    FERRY_REQUIRE(trial, waitpid(child, &status, 0) == child && WIFEXITED(status));
    FERRY_REQUIRE_EQUAL(trial, WEXITSTATUS(status), 0);
    fabric_require_working(link);
    relay_close(&unspoken);
    close(own[0]);
    close(own[1]);
}

/* The provider hands an overflow out one entry at a time. A completion that was left there would
 * point into a queue pair that is gone, which AddressSanitizer shows. */
static void draining_finds_completions_that_have_overflowed(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct fabric_region *source = fabric_region(&fixture->near, SIZE);
    const struct fabric_region *target = fabric_region(&fixture->far, SIZE);
    struct ferry_wr wr = fabric_wr(FERRY_WR_WRITE, 1, source, target, 0, SIZE);
    struct fabric_link links[FABRIC_OBJECTS_MAX];

    for (size_t i = 0; i < FABRIC_OBJECTS_MAX; i++)
        links[i] = fabric_link(fixture);
    wr.flags = 0;
    for (size_t i = 0; i < (size_t)FABRIC_OBJECTS_MAX * FABRIC_DEPTH; i++)
        fabric_post(links[i / FABRIC_DEPTH].near, wr);
    fabric_drain(links[FABRIC_OBJECTS_MAX - 1].near);
    fabric_destroy(links[FABRIC_OBJECTS_MAX - 1].near);
    fabric_require_working(links[0]);
}

static void an_idle_queue_pair_breaks_when_its_peer_goes(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct fabric_link link = fabric_link(fixture);

    fabric_stop(&fixture->far);
    fabric_await(&fixture->near, FERRY_FABRIC_QP_BROKEN, link.near);
}

static void
an_unconfirmed_write_waits_for_the_peer_only_to_vouch_for_another(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct fabric_link link = fabric_link(fixture);
    const struct fabric_region *from = fabric_fill(fabric_region(&fixture->near, SIZE), 1);
    const struct fabric_region *to = fabric_region(&fixture->far, SIZE);
    struct ferry_wr wrs[] = {fabric_wr(FERRY_WR_WRITE, 1, from, to, 0, SIZE),
                             fabric_wr(FERRY_WR_WRITE, 2, from, to, 0, SIZE)};

    wrs[0].flags = 0;
    wrs[1].flags |= FERRY_WR_UNCONFIRMED;
    fixture->far.frozen = true;
    fabric_post(link.near, wrs[1]);
    fabric_await_success(link.near, 2);
    fabric_post_all(link.near, wrs, 2);
    fabric_require_silence(&fixture->near);
    fixture->far.frozen = false;
    fabric_await_success(link.near, 2);
}

int main(int argc, char **argv)
{
    static const struct ferry_case cases[] = {
        FERRY_CASE(no_child_holds_a_descriptor_and_the_program_keeps_its_own),
        FERRY_CASE(deregistration_stops_writes_wherever_their_stream_has_paused),
        FERRY_CASE(a_request_that_comes_in_part_holds_nobody_up),
        FERRY_CASE(a_peer_that_hangs_up_on_a_request_breaks_the_queue_pair),
        FERRY_CASE(stopping_hangs_up_on_a_caller_that_has_not_spoken_yet),
        FERRY_CASE(a_caller_is_turned_away_when_no_descriptor_is_left),
        FERRY_CASE(draining_finds_completions_that_have_overflowed),
        FERRY_CASE(an_idle_queue_pair_breaks_when_its_peer_goes),
        FERRY_CASE(an_unconfirmed_write_waits_for_the_peer_only_to_vouch_for_another),
        {NULL, NULL},
    };
    static struct ferry_fabric_rig rig = {.open = open_tcp};

    return cases_run(cases, &rig, argc, argv);
}
