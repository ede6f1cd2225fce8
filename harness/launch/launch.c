#include "harness/launch/launch.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "os/descriptor_limit.h"
#include "os/process.h"
#include "runtime/devices.h"
#include "util/list.h"

enum {
    EXIT_NOT_STARTED = 127
};

struct process {
    pid_t id;
    int socket; /* The coordinator's end, or -1. */
};

struct local_spawner {
    struct ferry_spawner spawner;
    const struct ferry_scenario *scenario;
    const struct ferry_launch_options *options;
    struct ferry_read_log *log;
    uint64_t machine; /* The name of the first emulated one. */
    uint32_t count;
    struct process *processes; /* The proxies, then the ranks. */
};

static struct process *process_of(struct ferry_spawner *spawner, struct ferry_actor actor)
{
    const struct local_spawner *local = FERRY_CONTAINER(spawner, struct local_spawner, spawner);

    return &local->processes[actor.number + (actor.proxy ? 0 : local->scenario->cluster.hosts)];
}

static void set_number(const char *name, uint64_t value)
{
    char text[24];

    (void)snprintf(text, sizeof(text), "%" PRIu64, value);
    if (setenv(name, text, 1) != 0)
        _exit(EXIT_NOT_STARTED);
}

static void enter_machine(const struct local_spawner *local, struct ferry_actor actor)
{
    const struct ferry_scenario *scenario = local->scenario;

    set_number("FERRY_SCIF_MACHINE",
               local->machine +
                   (actor.proxy ? actor.number : ferry_scenario_host_of(scenario, actor.number)));
    set_number("FERRY_SCIF_NODES", 1 + scenario->cluster.cards_per_host);
    set_number("FERRY_SCIF_NODE",
               actor.proxy ? 0 : 1 + ferry_scenario_card_of(scenario, actor.number));
    /* With a seed, the shim moves bytes late and out of order. */
    if (scenario->faults.delay)
        set_number("FERRY_SCIF_SEED", scenario->run.seed);
}

/* The proxies, and the ranks below `end` that embed a core. No other process reads a pool. */
static uint32_t count_cores(const struct ferry_scenario *scenario, uint32_t end)
{
    uint32_t count = scenario->cluster.hosts;

    for (uint32_t rank = 0; rank < end; rank++)
        count += ferry_scenario_role_of(scenario, rank) != FERRY_ROLE_FAR;
    return count;
}

__attribute__((noreturn)) static void become(const struct local_spawner *local,
                                             struct ferry_actor actor, int socket)
{
    const bool has_core =
        actor.proxy || ferry_scenario_role_of(local->scenario, actor.number) != FERRY_ROLE_FAR;
    const struct ferry_actor_setup setup = {
        socket, socket, has_core ? local->log : NULL, local->options->hooks,
        actor.proxy ? actor.number : count_cores(local->scenario, actor.number)};
    char *const *command = local->options->rank_command;

    for (uint32_t i = 0; i < local->count; i++) {
        if (local->processes[i].socket >= 0)
            close(local->processes[i].socket);
    }
    /* The caller's handlers are not meant for this process. */
    (void)signal(SIGINT, SIG_IGN);
    (void)signal(SIGTERM, SIG_DFL);
    enter_machine(local, actor);
    if (actor.proxy)
        exit(ferry_proxy_main(&setup));
    if (!command)
        exit(ferry_rank_main(&setup));
    if (dup2(socket, STDIN_FILENO) >= 0 && dup2(socket, STDOUT_FILENO) >= 0)
        execvp(command[0], command);
    (void)fprintf(stderr, "ferry: cannot run %s: %s\n", command[0], strerror(errno));
    _exit(EXIT_NOT_STARTED);
}

static int start(struct ferry_spawner *spawner, struct ferry_actor actor,
                 struct ferry_settings *settings, int *socket, struct ferry_error *error)
{
    struct process *process = process_of(spawner, actor);

    (void)settings;
    process->id = ferry_process_start(FERRY_PROCESS_SOCKET, socket);
    if (process->id < 0 && (errno == EMFILE || errno == ENFILE))
        return ferry_fail_errno(error, "cannot make a socket (see ulimit -n)");
    if (process->id < 0)
        return ferry_fail_errno(error, "cannot start a process (see ulimit -u)");
    if (process->id == 0)
        become(FERRY_CONTAINER(spawner, struct local_spawner, spawner), actor, *socket);
    process->socket = *socket;
    return 0;
}

static void send_signal(struct ferry_spawner *spawner, struct ferry_actor actor, int signal_number)
{
    kill(process_of(spawner, actor)->id, signal_number);
}

static int reap(struct ferry_spawner *spawner, struct ferry_actor actor)
{
    struct process *process = process_of(spawner, actor);

    process->socket = -1;
    return ferry_process_wait(process->id);
}

int ferry_launch(const struct ferry_settings *settings, const struct ferry_scenario *scenario,
                 const struct ferry_launch_options *options, struct ferry_result *result,
                 struct ferry_error *error)
{
    static const struct ferry_launch_options defaults;
    struct ferry_settings own = *settings;
    struct local_spawner local = {
        .spawner = {.start = start, .signal = send_signal, .reap = reap},
        .scenario = scenario,
        .options = options ? options : &defaults,
        .machine = ferry_random_fresh(),
        .count = scenario->cluster.hosts + ferry_scenario_ranks(scenario),
    };
    int status = ferry_coordinate_check(scenario, false, error);

    if (!status)
        status = ferry_preload_fabric(settings->fabric, settings->provider, error);
    if (status)
        return status;
    local.processes = calloc(local.count, sizeof(*local.processes));
    if (!local.processes)
        return ferry_fail(error, -ENOMEM, "there is no memory to launch the run");
    for (uint32_t i = 0; i < local.count; i++)
        local.processes[i].socket = -1;
    /* With no address named, a provider that uses IP takes loopback. */
    own.bind_address[0] = '\0';
    if (local.count > sysconf(_SC_NPROCESSORS_ONLN)) {
        own.spin_ns = 0;
        own.busy_poll = false;
    }
    if (!local.options->rank_command)
        local.log = ferry_read_log_open(count_cores(scenario, ferry_scenario_ranks(scenario)));
    ferry_limit_raise(RLIMIT_NOFILE); /* On libfabric's tcp every queue pair is a socket. */
    status =
        ferry_coordinate(&own, scenario, &local.spawner, &local.options->conduct, result, error);
    ferry_read_log_close(local.log);
    free(local.processes);
    return status;
}
