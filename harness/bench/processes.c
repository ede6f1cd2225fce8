/* Starts a benchmark's proxies and ranks one after another, and collects what they report. */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/list.h"
#include "harness/bench/side.h"
#include "os/clock.h"
#include "os/memory.h"
#include "os/random.h"
#include "runtime/devices.h"
#include "runtime/libferry/context.h"
#include "runtime/proxy.h"
#if FERRY_HAS_OFI
#include "backends/ofi/ofi_fabric.h"
#endif

#define LOOK_INTERVAL_NS FERRY_MILLISECOND /* As often as ferryd looks at its own socket. */

enum member {
    SOURCE_PROXY,
    TARGET_PROXY,
    TARGET,
    SOURCE,
    MEMBER_COUNT,
};

static const char *const member_names[] = {"the source's proxy", "the target's proxy", "the target",
                                           "the source"};

/* All that is known so far. A child inherits it, adds to it and sends it back: when it is ready,
 * when it has failed, or from the source at the end. */
struct report {
    enum ferry_exit status;
    struct ferry_error error;
    uint16_t ports[2]; /* Of the proxies. */
    struct ferry_address target;
    struct ferry_bench_table table;
};

struct bench {
    struct ferry_settings settings;
    uint64_t machine; /* The first emulated one. */
    uint64_t job_key;
    bool needed[MEMBER_COUNT];
    pid_t processes[MEMBER_COUNT];
    struct pollfd sockets[MEMBER_COUNT]; /* The parent's ends, or -1. */
    struct report report;

    /* In a child. */
    enum member self;
    int socket;
    struct ferry_proxy_owner owner;
    uint64_t look_ns;
};

static enum member proxy_of(const struct bench *bench, enum member member)
{
    const bool at_target = member == TARGET || member == TARGET_PROXY;

    return at_target && !bench->report.table.plan.route.same_host ? TARGET_PROXY : SOURCE_PROXY;
}

static void tell_parent(const struct bench *bench)
{
    if (send(bench->socket, &bench->report, sizeof(bench->report), MSG_NOSIGNAL) < 0)
        _exit(FERRY_EXIT_UNAVAILABLE);
}

static void name_fabric(struct ferry_bench_table *table, const struct ferry_fabric *fabric)
{
    ferry_string_copy(table->fabric, sizeof(table->fabric), fabric->name);
    ferry_string_copy(table->device, sizeof(table->device), fabric->device);
}

static enum ferry_proxy_order turn(struct ferry_proxy_owner *owner, const struct ferry_core *core,
                                   uint64_t now_ns, uint64_t *wake_ns)
{
    struct bench *bench = FERRY_CONTAINER(owner, struct bench, owner);
    char byte;

    (void)core;
    (void)wake_ns;
    if (bench->look_ns == 0)
        tell_parent(bench);
    if (now_ns < bench->look_ns)
        return FERRY_PROXY_CARRY_ON;
    bench->look_ns = now_ns + LOOK_INTERVAL_NS;
    return recv(bench->socket, &byte, 1, MSG_DONTWAIT) == 0 ? FERRY_PROXY_ABANDON
                                                            : FERRY_PROXY_CARRY_ON;
}

static enum ferry_exit run_proxy(struct bench *bench)
{
    struct report *report = &bench->report;
    struct ferry_proxy_setup setup = {.config = &bench->settings.core,
                                      .allocator = &ferry_system_allocator,
                                      .owner = &bench->owner,
                                      .spin_ns = ferry_spin_ns(&bench->settings)};

    bench->owner = (struct ferry_proxy_owner){turn, NULL, bench->socket};
    bench->settings.scif_port = 0;
    int status = ferry_open_fabric(&bench->settings, &setup.fabric, &report->error);
    if (status)
        return FERRY_EXIT_UNAVAILABLE;
    status = ferry_open_proxy_bus(&bench->settings, &setup.bus, &report->error);
    if (!status) {
        report->ports[bench->self] = ferry_scif_port(setup.bus);
        name_fabric(&report->table, setup.fabric);
        ferry_string_copy(report->table.bus, sizeof(report->table.bus), setup.bus->name);
        status = ferry_proxy_run(&setup, NULL, &report->error);
        setup.bus->ops->close(setup.bus);
    }
    setup.fabric->ops->close(setup.fabric);
    return status ? FERRY_EXIT_UNAVAILABLE : FERRY_EXIT_PASS;
}

static int open_rank(struct bench *bench, struct bench_side *side)
{
    const struct ferry_bench_route *route = &side->plan->route;
    const char *lines[FERRY_SETTINGS_MAX + 1] = {NULL};
    const struct ferry_options options = {.job_key = bench->job_key,
                                          .role = bench->self == SOURCE ? route->from : route->to,
                                          .label = bench->self == TARGET,
                                          .settings = lines};
    struct ferry_text text = {0};
    char *rest = NULL;

    if (options.role != FERRY_ROLE_HOST)
        bench->settings.scif_port = bench->report.ports[proxy_of(bench, bench->self)];
    ferry_settings_write(&bench->settings, &text);
    for (size_t i = 0; !text.failed && i < FERRY_SETTINGS_MAX; i++)
        lines[i] = strtok_r(i ? NULL : text.bytes, "\n", &rest);
    const int status = text.failed ? ferry_fail(side->error, -ENOMEM, "out of memory")
                                   : bench_side_open(side, &options);
    ferry_text_free(&text);
    if (!status && side->context && side->context->devices.fabric)
        name_fabric(&bench->report.table, side->context->devices.fabric);
    return status;
}

static int play_target(struct bench *bench, struct bench_side *side)
{
    int status = ferry_listen(side->context, BENCH_SERVICE);

    if (status)
        return ferry_fail(side->error, status, "ferry_listen: %s", strerror(-status));
    ferry_address(side->context, &bench->report.target);
    tell_parent(bench);
    status = bench_side_connect(side, NULL);
    return status ? status : bench_run_target(side);
}

static int play_source(struct bench *bench, struct bench_side *side)
{
    int status = bench_side_connect(side, &bench->report.target);

    if (!status)
        status = bench_run_source(side, bench->report.table.rows);
    if (!status)
        tell_parent(bench);
    return status;
}

static enum ferry_exit run_rank(struct bench *bench)
{
    const long processes = 2 + bench->needed[SOURCE_PROXY] + bench->needed[TARGET_PROXY];
    struct bench_side side = {.plan = &bench->report.table.plan,
                              .error = &bench->report.error,
                              .crowded = processes > sysconf(_SC_NPROCESSORS_ONLN)};
    enum ferry_exit status = FERRY_EXIT_UNAVAILABLE;

    if (open_rank(bench, &side) == 0)
        status = (bench->self == SOURCE ? play_source(bench, &side) : play_target(bench, &side))
                     ? FERRY_EXIT_FINDING
                     : FERRY_EXIT_PASS;
    bench_side_close(&side);
    return status;
}

__attribute__((noreturn)) static void become(struct bench *bench, pid_t parent)
{
    const bool proxy = bench->self <= TARGET_PROXY;
    char machine[24];

    (void)snprintf(machine, sizeof(machine), "%" PRIu64,
                   bench->machine + proxy_of(bench, bench->self));
    /* The parent may have died before this was asked for. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent ||
        setenv("FERRY_SCIF_MACHINE", machine, 1) != 0 || setenv("FERRY_SCIF_NODES", "2", 1) != 0 ||
        setenv("FERRY_SCIF_NODE", proxy ? "0" : "1", 1) != 0)
        _exit(FERRY_EXIT_UNAVAILABLE);
    for (size_t i = 0; i < MEMBER_COUNT; i++) {
        if (bench->sockets[i].fd >= 0)
            close(bench->sockets[i].fd);
    }
    bench->report.status = proxy ? run_proxy(bench) : run_rank(bench);
    if (bench->report.status != FERRY_EXIT_PASS)
        tell_parent(bench);
    exit((int)bench->report.status);
}

static int start(struct bench *bench, enum member member)
{
    const pid_t parent = getpid();
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return ferry_fail_errno(&bench->report.error, "cannot make a socket");
    bench->sockets[member].fd = ends[0];
    bench->socket = ends[1];
    bench->self = member;
    (void)fflush(NULL); /* Or the child would write it out again. */
    bench->processes[member] = fork();
    if (bench->processes[member] == 0)
        become(bench, parent);
    const int status = bench->processes[member] < 0
                           ? ferry_fail_errno(&bench->report.error, "cannot start a process")
                           : 0;
    close(ends[1]);
    return status;
}

/* Closing a proxy's socket tells it to stop. Returns whether the process ended well. */
static bool reap(struct bench *bench, enum member member)
{
    int status = 0;

    if (bench->sockets[member].fd >= 0)
        close(bench->sockets[member].fd);
    while (bench->processes[member] > 0 && waitpid(bench->processes[member], &status, 0) < 0 &&
           errno == EINTR)
        continue;
    bench->sockets[member].fd = -1;
    bench->processes[member] = 0;
    return status == 0;
}

static enum ferry_exit died(struct bench *bench, enum member member)
{
    ferry_fail(&bench->report.error, 0, "%s died", member_names[member]);
    return FERRY_EXIT_FINDING;
}

/* Waits for the report of `member`, or for anybody's failure. */
static enum ferry_exit hear(struct bench *bench, enum member member)
{
    struct report *report = &bench->report;

    for (;;) {
        if (poll(bench->sockets, MEMBER_COUNT, -1) < 0)
            continue;
        for (enum member from = SOURCE_PROXY; from < MEMBER_COUNT; from++) {
            if (bench->sockets[from].revents == 0)
                continue;
            if (recv(bench->sockets[from].fd, report, sizeof(*report), 0) != sizeof(*report)) {
                if (!reap(bench, from) || from != TARGET)
                    return died(bench, from);
            } else if (report->status == FERRY_EXIT_FINDING) {
                ferry_fail_within(&report->error, 0, "%s", member_names[from]);
                return report->status;
            } else if (from == member || report->status != FERRY_EXIT_PASS) {
                return report->status;
            }
        }
    }
}

static enum ferry_exit run_members(struct bench *bench)
{
    enum ferry_exit status = FERRY_EXIT_PASS;

    for (enum member member = SOURCE_PROXY; member < MEMBER_COUNT; member++) {
        if (status == FERRY_EXIT_PASS && bench->needed[member])
            status = start(bench, member) ? FERRY_EXIT_UNAVAILABLE : hear(bench, member);
    }
    for (enum member member = MEMBER_COUNT; member-- > SOURCE_PROXY;) {
        if (status != FERRY_EXIT_PASS && bench->processes[member] > 0)
            kill(bench->processes[member], SIGKILL);
        if (!reap(bench, member) && status == FERRY_EXIT_PASS)
            status = died(bench, member);
    }
    return status;
}

enum ferry_exit ferry_bench_processes(const struct ferry_settings *settings,
                                      struct ferry_bench_table *table, struct ferry_error *error)
{
    const struct ferry_bench_route *route = &table->plan.route;
    struct bench bench = {.settings = *settings,
                          .machine = ferry_random_fresh(),
                          .job_key = ferry_random_fresh() | 1,
                          .needed = {[TARGET] = true, [SOURCE] = true},
                          .report = {.table = *table}};

#if FERRY_HAS_OFI
    if (settings->fabric == FERRY_USE_OFI && ferry_ofi_preload(settings->provider, error))
        return FERRY_EXIT_UNAVAILABLE;
#endif
    /* With no address named, a provider that uses IP takes loopback. */
    bench.settings.bind_address[0] = '\0';
    bench.needed[SOURCE_PROXY] = route->from != FERRY_ROLE_HOST;
    bench.needed[proxy_of(&bench, TARGET)] |= route->to != FERRY_ROLE_HOST;
    for (size_t i = 0; i < MEMBER_COUNT; i++)
        bench.sockets[i] = (struct pollfd){-1, POLLIN, 0};

    const enum ferry_exit status = run_members(&bench);
    if (status != FERRY_EXIT_PASS) {
        *error = bench.report.error;
        return status;
    }
    *table = bench.report.table;
    table->halved = bench_is_ping_pong(&table->plan);
    return status;
}
