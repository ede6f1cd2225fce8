#include "harness/launch/launch.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/list.h"
#if FERRY_HAS_OFI
#include "backends/ofi/ofi_fabric.h"
#endif

enum {
    CARDS = 2, /* In each emulated machine. */
    EXIT_NOT_STARTED = 127,
};

struct process {
    pid_t id;
    int socket; /* The conductor's end, or -1. */
};

struct local_crew {
    struct ferry_crew crew;
    const struct ferry_scenario *scenario;
    const struct ferry_launch_options *options;
    struct ferry_read_log *log;
    uint64_t machine; /* The name of the first emulated one. */
    uint32_t count;
    struct process *processes; /* The proxies, then the ranks. */
};

static struct process *process_of(struct ferry_crew *crew, struct ferry_party party)
{
    const struct local_crew *local = FERRY_CONTAINER(crew, struct local_crew, crew);

    return &local->processes[party.number + (party.proxy ? 0 : local->scenario->cluster.hosts)];
}

static void set_number(const char *name, uint64_t value)
{
    char text[24];

    (void)snprintf(text, sizeof(text), "%" PRIu64, value);
    if (setenv(name, text, 1) != 0)
        _exit(EXIT_NOT_STARTED);
}

static void enter_machine(const struct local_crew *local, struct ferry_party party)
{
    const struct ferry_scenario *scenario = local->scenario;

    set_number("FERRY_SCIF_MACHINE",
               local->machine +
                   (party.proxy ? party.number : ferry_scenario_host_of(scenario, party.number)));
    set_number("FERRY_SCIF_NODES", 1 + CARDS);
    set_number("FERRY_SCIF_NODE", party.proxy ? 0 : 1 + party.number % CARDS);
    /* With a seed, the shim moves bytes late and out of order. */
    if (scenario->faults.delay)
        set_number("FERRY_SCIF_SEED", scenario->run.seed);
}

__attribute__((noreturn)) static void become(const struct local_crew *local,
                                             struct ferry_party party, pid_t parent, int socket)
{
    const struct ferry_party_setup setup = {socket, socket, local->log, local->options->hooks};
    char *const *command = local->options->rank_command;

    /* The parent may have died before this was asked for. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
        _exit(EXIT_NOT_STARTED);
    for (uint32_t i = 0; i < local->count; i++) {
        if (local->processes[i].socket >= 0)
            close(local->processes[i].socket);
    }
    /* The caller's handlers are not meant for this process. */
    (void)signal(SIGINT, SIG_IGN);
    (void)signal(SIGTERM, SIG_DFL);
    enter_machine(local, party);
    if (party.proxy)
        exit(ferry_proxy_main(&setup));
    if (!command)
        exit(ferry_rank_main(&setup));
    if (dup2(socket, STDIN_FILENO) >= 0 && dup2(socket, STDOUT_FILENO) >= 0)
        execvp(command[0], command);
    (void)fprintf(stderr, "ferry: cannot run %s: %s\n", command[0], strerror(errno));
    _exit(EXIT_NOT_STARTED);
}

static int start(struct ferry_crew *crew, struct ferry_party party, struct ferry_settings *settings,
                 int *socket, struct ferry_error *error)
{
    struct process *process = process_of(crew, party);
    const pid_t parent = getpid();
    int ends[2];

    (void)settings;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return ferry_fail_errno(error, "cannot make a socket (see ulimit -n)");
    process->socket = ends[0];
    (void)fflush(NULL); /* Or the child would write it out again. */
    process->id = fork();
    if (process->id == 0)
        become(FERRY_CONTAINER(crew, struct local_crew, crew), party, parent, ends[1]);
    const int status =
        process->id < 0 ? ferry_fail_errno(error, "cannot start a process (see ulimit -u)") : 0;

    close(ends[1]);
    if (status) {
        close(ends[0]);
        process->socket = -1;
        return status;
    }
    *socket = ends[0];
    return 0;
}

static void send_signal(struct ferry_crew *crew, struct ferry_party party, int signal_number)
{
    kill(process_of(crew, party)->id, signal_number);
}

static int reap(struct ferry_crew *crew, struct ferry_party party)
{
    struct process *process = process_of(crew, party);
    int status = 0;

    while (waitpid(process->id, &status, 0) < 0 && errno == EINTR)
        continue;
    process->socket = -1;
    return status;
}

/* On libfabric's tcp every queue pair is a socket. */
static void allow_many_descriptors(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < limit.rlim_max) {
        limit.rlim_cur = limit.rlim_max;
        (void)setrlimit(RLIMIT_NOFILE, &limit);
    }
}

int ferry_launch(const struct ferry_settings *settings, const struct ferry_scenario *scenario,
                 const struct ferry_launch_options *options, struct ferry_result *result,
                 struct ferry_error *error)
{
    static const struct ferry_launch_options defaults;
    struct ferry_settings own = *settings;
    struct local_crew local = {
        .crew = {.start = start, .signal = send_signal, .reap = reap},
        .scenario = scenario,
        .options = options ? options : &defaults,
        .machine = ferry_random_fresh(),
        .count = scenario->cluster.hosts + ferry_scenario_ranks(scenario),
    };
    int status = ferry_conduct_check(scenario, false, error);

#if FERRY_HAS_OFI
    /* Loading is slow, so it is done once for all the processes. */
    if (!status && settings->fabric == FERRY_USE_OFI)
        status = ferry_ofi_preload(settings->provider, error);
#endif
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
        local.log = ferry_read_log_open(local.count);
    allow_many_descriptors();
    status = ferry_conduct(&own, scenario, &local.crew, &local.options->conduct, result, error);
    ferry_read_log_close(local.log);
    free(local.processes);
    return status;
}
