/* Two hosts, as network namespaces of the test's own: on tcp, a stopped process is told from a host
 * that has vanished. Both cases wait out real timers of the kernel's. */
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/ofi/ofi_fabric.h"
#include "backends/ofi/stream.h"
#include "cases.h"
#include "os/clock.h"
#include "os/memory.h"

enum {
    NEAR,
    FAR,
    SKIPPED = 77,
    WRITES = 8, /* Long ones: far more than the sockets' buffers hold. */
};

static const char *const addresses[] = {"10.0.0.1", "10.0.0.2"};
static int hosts[2];

/* Runs commands of ip(8) on a host, and leaves the process there. */
static bool ip(unsigned host, const char *commands)
{
    FILE *input;

    if (setns(hosts[host], CLONE_NEWNET) != 0)
        return false;
    input = popen("PATH=$PATH:/usr/sbin:/sbin ip -batch -", "w"); /* NOLINT(cert-env33-c) */
    return input && fputs(commands, input) >= 0 && pclose(input) == 0;
}

static bool become_root(void)
{
    const unsigned user = getuid();
    FILE *map = unshare(CLONE_NEWUSER) == 0 ? fopen("/proc/self/uid_map", "we") : NULL;

    return map && fprintf(map, "0 %u 1", user) > 0 && fclose(map) == 0;
}

static bool make_hosts(void)
{
    char commands[256];

    if (!become_root())
        return false;
    for (unsigned host = 0; host < 2; host++)
        if (unshare(CLONE_NEWNET) != 0 || (hosts[host] = open("/proc/self/ns/net", O_RDONLY)) < 0)
            return false;
    (void)snprintf(commands, sizeof(commands),
                   "link add name near type veth peer name far netns /proc/self/fd/%d\n"
                   "address add 10.0.0.1/24 dev near\nlink set near up\n",
                   hosts[FAR]);
    return ip(NEAR, commands) && ip(FAR, "address add 10.0.0.2/24 dev far\nlink set far up\n");
}

/* An interface is offered only once it has its carrier. */
static int open_on_host(struct ferry_fabric_rig *rig, unsigned side, struct ferry_fabric **fabric,
                        struct ferry_error *error)
{
    const uint64_t deadline = ferry_clock_ns() + 10 * FERRY_SECOND;
    int result = setns(hosts[side], CLONE_NEWNET);

    while (result == 0 &&
           ferry_ofi_open(&(struct ferry_ofi_options){.address = addresses[side]}, fabric, error)) {
        result = ferry_clock_ns() < deadline ? 0 : -1;
        rig->pause(rig);
    }
    return result;
}

struct scene {
    struct fabric_link idle;
    struct fabric_link reading;
    struct fabric_link writing;
    struct fabric_link calling;
    struct fabric_region *local;
    struct fabric_region *remote;
};

static void call(struct fabric_link link)
{
    struct ferry_trial *trial = link.near->side->trial;

    FERRY_REQUIRE(trial, fabric_connect(link.far, &link.near->qp->address, false) == 0);
    FERRY_REQUIRE(trial, fabric_connect(link.near, &link.far->qp->address, true) == 0);
}

/* The far side stops in mid-read, with writes waiting for it, and a request unanswered. */
static struct scene stop_far_side(struct fabric_fixture *fixture)
{
    const uint32_t size = fabric_long_transfer(fixture);
    struct scene scene;

    FERRY_REQUIRE(&fixture->trial, setns(hosts[NEAR], CLONE_NEWNET) == 0);
    scene.idle = fabric_link(fixture);
    scene.reading = fabric_link(fixture);
    scene.writing = fabric_link(fixture);
    scene.calling = (struct fabric_link){fabric_end(&fixture->near), fabric_end(&fixture->far)};
    scene.local = fabric_region(&fixture->near, size);
    scene.remote = fabric_fill(fabric_region(&fixture->far, size), 1);
    fabric_post(scene.reading.near,
                fabric_wr(FERRY_WR_READ, 0, scene.local, scene.remote, 0, size));
    fabric_await_first_bytes(scene.local);
    fixture->far.frozen = true;

    const struct fabric_region *source = fabric_region(&fixture->near, size);
    const struct fabric_region *target = fabric_region(&fixture->far, size);
    for (uint32_t id = 0; id < WRITES; id++)
        fabric_post(scene.writing.near, fabric_wr(FERRY_WR_WRITE, id, source, target, 0, size));
    call(scene.calling);
    return scene;
}

static void sleep_for(struct fabric_fixture *fixture, uint64_t duration_ns)
{
    const uint64_t end = ferry_clock_ns() + duration_ns;

    while (ferry_clock_ns() < end) {
        (void)poll(&(struct pollfd){fixture->near.fabric->descriptor, POLLIN, 0}, 1, 100);
        fabric_step(fixture, UINT64_MAX, "");
    }
}

static void nothing_breaks_while_the_peer_is_stopped(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct scene scene = stop_far_side(fixture);

    sleep_for(fixture, (OFI_SILENCE_MAX_S + 3) * FERRY_SECOND);
    fabric_require_silence(&fixture->near);
    fixture->far.frozen = false;
    fabric_await_success(scene.reading.near, 0);
    fabric_require_only(scene.local, 0, scene.remote->bytes, scene.local->size);
    for (uint32_t id = 0; id < WRITES; id++)
        fabric_await_success(scene.writing.near, id);
    fabric_await(&fixture->near, FERRY_FABRIC_QP_CONNECTED, scene.calling.near);
    fabric_require_working(scene.idle);
}

/* Without its address the far host drops every packet, and sends none. */
static void everything_breaks_when_the_host_vanishes(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    FERRY_REQUIRE(trial, setns(hosts[NEAR], CLONE_NEWNET) == 0);
    const struct fabric_link late = fabric_link(fixture);
    const struct fabric_link late_call = {fabric_end(&fixture->near), fabric_end(&fixture->far)};
    const struct scene scene = stop_far_side(fixture);
    const struct fabric_end *const ends[] = {scene.idle.near,    scene.reading.near,
                                             scene.writing.near, scene.calling.near,
                                             late.near,          late_call.near};

    sleep_for(fixture, 300 * FERRY_MILLISECOND);
    fabric_require_silence(&fixture->near);
    FERRY_REQUIRE(trial, ip(FAR, "address flush dev far\n"));
    FERRY_REQUIRE(trial, setns(hosts[NEAR], CLONE_NEWNET) == 0);
    fabric_post(late.near, fabric_empty_wr(FERRY_WR_WRITE_IMMEDIATE, 1));
    call(late_call);
    sleep_for(fixture, (OFI_SILENCE_MAX_S - 1) * FERRY_SECOND);
    for (size_t i = 0; i < FERRY_COUNT_OF(ends); i++)
        fabric_await(&fixture->near, FERRY_FABRIC_QP_BROKEN, ends[i]);
    FERRY_REQUIRE_EQUAL(trial, fabric_await_work(scene.reading.near, 0), FERRY_FABRIC_UNREACHABLE);
    FERRY_REQUIRE_EQUAL(trial, fabric_await_work(scene.writing.near, 0), FERRY_FABRIC_UNREACHABLE);
    FERRY_REQUIRE_EQUAL(trial, fabric_await_work(late.near, 1), FERRY_FABRIC_UNREACHABLE);
}

/* The cases run side by side, each with hosts of its own. */
int main(int argc, char **argv)
{
    static const struct ferry_case cases[2][2] = {
        {FERRY_CASE(nothing_breaks_while_the_peer_is_stopped), {NULL, NULL}},
        {FERRY_CASE(everything_breaks_when_the_host_vanishes), {NULL, NULL}},
    };
    static struct ferry_fabric_rig rig = {.open = open_on_host};
    const pid_t child = fork();
    int result = SKIPPED;
    int status = -1;

    if (make_hosts())
        result = cases_run(cases[child == 0], &rig, argc, argv);
    else
        (void)puts("skipped: this needs ip(8), veth, and the right to make network namespaces");
    if (child != 0 &&
        (waitpid(child, &status, 0) != child || !WIFEXITED(status) || WEXITSTATUS(status) == 1))
        return 1;
    return result ? result : child == 0 ? 0 : WEXITSTATUS(status);
}
