/* Starts a benchmark's proxies and ranks one after another, and collects what they report. */
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "harness/bench/side.h"
#include "os/clock.h"
#include "os/memory.h"
#include "os/process.h"
#include "os/random.h"
#include "runtime/devices.h"
#include "runtime/libferry/context.h"
#include "runtime/proxy.h"
#include "util/list.h"

#define LOOK_INTERVAL_NS FERRY_MILLISECOND /* As often as ferryd looks at its own socket. */

enum bench_member {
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

struct bench_run {
    struct ferry_settings settings;
    uint64_t machine; /* The first emulated one. */
    uint64_t job_key;
    bool needed[MEMBER_COUNT];
    pid_t processes[MEMBER_COUNT];
    struct pollfd sockets[MEMBER_COUNT]; /* The parent's ends, or -1. */
    struct report report;
    struct ferry_bench_half *half; /* NULL if all are on this machine. */
    struct ferry_bench_listener *listener;

    /* In a child. */
    enum bench_member self;
    int socket;
    struct ferry_proxy_owner owner;
    uint64_t look_ns;
};

static enum bench_member proxy_of(const struct bench_run *bench, enum bench_member member)
{
    const bool at_target = member == TARGET || member == TARGET_PROXY;

    return at_target && !bench->report.table.plan.route.same_host ? TARGET_PROXY : SOURCE_PROXY;
}

static void tell_parent(const struct bench_run *bench)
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
    struct bench_run *bench = FERRY_CONTAINER(owner, struct bench_run, owner);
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

static enum ferry_exit run_proxy(struct bench_run *bench)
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

static int open_rank(struct bench_run *bench, struct bench_side *side)
{
    const struct ferry_bench_route *route = &side->plan->route;
    const struct ferry_options options = {.job_key = bench->job_key,
                                          .role = bench->self == SOURCE ? route->from : route->to,
                                          .label = bench->self == TARGET};

    if (options.role != FERRY_ROLE_HOST)
        bench->settings.scif_port = bench->report.ports[proxy_of(bench, bench->self)];
    const int status = bench_side_open(side, &bench->settings, options);
    if (!status && side->context && side->context->devices.fabric)
        name_fabric(&bench->report.table, side->context->devices.fabric);
    return status;
}

static int play_target(struct bench_run *bench, struct bench_side *side)
{
    ferry_address(side->context, &bench->report.target);
    tell_parent(bench);
    const int status = bench_side_connect(side, NULL);
    return status ? status : bench_run_target(side);
}

static int play_source(struct bench_run *bench, struct bench_side *side)
{
    int status = bench_side_connect(side, &bench->report.target);

    if (!status)
        status = bench_run_source(side, bench->report.table.rows);
    if (!status)
        tell_parent(bench);
    return status;
}

static enum ferry_exit run_rank(struct bench_run *bench)
{
    const long processes = bench->needed[SOURCE] + bench->needed[TARGET] +
                           bench->needed[SOURCE_PROXY] + bench->needed[TARGET_PROXY];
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

__attribute__((noreturn)) static void become(struct bench_run *bench)
{
    const bool proxy = bench->self <= TARGET_PROXY;
    char machine[24];

    (void)snprintf(machine, sizeof(machine), "%" PRIu64,
                   bench->machine + proxy_of(bench, bench->self));
    if (setenv("FERRY_SCIF_MACHINE", machine, 1) != 0 || setenv("FERRY_SCIF_NODES", "2", 1) != 0 ||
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

static int start(struct bench_run *bench, enum bench_member member)
{
    const pid_t process = ferry_process_start(FERRY_PROCESS_PACKETS, &bench->socket);

    if (process < 0)
        return ferry_fail_errno(&bench->report.error, "cannot start a process");
    bench->self = member;
    if (process == 0)
        become(bench);
    bench->processes[member] = process;
    bench->sockets[member].fd = bench->socket;
    return 0;
}

/* Closing a proxy's socket tells it to stop. Returns whether the process ended well. */
static bool reap(struct bench_run *bench, enum bench_member member)
{
    int status = 0;

    if (bench->sockets[member].fd >= 0)
        close(bench->sockets[member].fd);
    if (bench->processes[member] > 0)
        status = ferry_process_wait(bench->processes[member]);
    bench->sockets[member].fd = -1;
    bench->processes[member] = 0;
    return status == 0;
}

static enum ferry_exit died(struct bench_run *bench, enum bench_member member)
{
    ferry_fail(&bench->report.error, 0, "%s died", member_names[member]);
    return FERRY_EXIT_FINDING;
}

/* Waits for the report of `member`, or for anybody's failure. */
static enum ferry_exit hear(struct bench_run *bench, enum bench_member member)
{
    struct report *report = &bench->report;

    for (;;) {
        if (poll(bench->sockets, MEMBER_COUNT, -1) < 0)
            continue;
        for (enum bench_member from = SOURCE_PROXY; from < MEMBER_COUNT; from++) {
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

static enum ferry_exit run_members(struct bench_run *bench)
{
    enum ferry_exit status = FERRY_EXIT_PASS;

    for (enum bench_member member = SOURCE_PROXY; member < MEMBER_COUNT; member++) {
        if (status == FERRY_EXIT_PASS && bench->needed[member])
            status = start(bench, member) ? FERRY_EXIT_UNAVAILABLE : hear(bench, member);
    }
    if (status == FERRY_EXIT_PASS && !bench->needed[SOURCE]) {
        bench->half->target = bench->report.target;
        bench->listener->listening(bench->listener);
        status = hear(bench, SOURCE);
    }
    for (enum bench_member member = MEMBER_COUNT; member-- > SOURCE_PROXY;) {
        if (status != FERRY_EXIT_PASS && bench->processes[member] > 0)
            kill(bench->processes[member], SIGKILL);
        if (!reap(bench, member) && status == FERRY_EXIT_PASS)
            status = died(bench, member);
    }
    return status;
}

/* `bench` has its settings, its key and which ranks are needed. */
static enum ferry_exit run_bench(struct bench_run *bench, struct ferry_bench_table *table,
                                 struct ferry_error *error)
{
    const struct ferry_bench_route *route = &table->plan.route;

    if (ferry_preload_fabric(bench->settings.fabric, bench->settings.provider, error))
        return FERRY_EXIT_UNAVAILABLE;
    bench->machine = ferry_random_fresh();
    bench->report.table = *table;
    bench->needed[SOURCE_PROXY] = bench->needed[SOURCE] && route->from != FERRY_ROLE_HOST;
    bench->needed[proxy_of(bench, TARGET)] |= bench->needed[TARGET] && route->to != FERRY_ROLE_HOST;
    for (size_t i = 0; i < MEMBER_COUNT; i++)
        bench->sockets[i] = (struct pollfd){-1, POLLIN, 0};

    const enum ferry_exit status = run_members(bench);
    if (status != FERRY_EXIT_PASS) {
        *error = bench->report.error;
        return status;
    }
    *table = bench->report.table;
    table->halved = bench_is_ping_pong(&table->plan);
    return status;
}

enum ferry_exit ferry_bench_processes(const struct ferry_settings *settings,
                                      struct ferry_bench_table *table, struct ferry_error *error)
{
    struct bench_run bench = {.settings = *settings,
                              .job_key = ferry_random_fresh() | 1,
                              .needed = {[TARGET] = true, [SOURCE] = true}};

    /* With no address named, a provider that uses IP takes loopback. */
    bench.settings.bind_address[0] = '\0';
    return run_bench(&bench, table, error);
}

enum ferry_exit ferry_bench_half_run(const struct ferry_settings *settings,
                                     struct ferry_bench_half *half,
                                     struct ferry_bench_listener *listener,
                                     struct ferry_bench_table *table, struct ferry_error *error)
{
    struct bench_run bench = {.settings = *settings,
                              .job_key = half->job_key,
                              .needed = {[TARGET] = half->is_target, [SOURCE] = !half->is_target},
                              .report = {.target = half->target},
                              .half = half,
                              .listener = listener};

    return run_bench(&bench, table, error);
}
