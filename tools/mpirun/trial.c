#include "tools/mpirun/trial.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/output/json.h"
#include "os/clock.h"
#include "os/memory.h"
#include "os/process.h"
#include "settings/table.h"
#include "tools/stat/client.h"
#include "tools/stat/tree.h"

#define START_NS (60 * FERRY_SECOND)
#define STOP_NS (10 * FERRY_SECOND)

enum {
    PROXIES = 2,
    LOOK_MS = 20,
    STILL_RUNNING = -1,
    NOT_FOUND = 127,
};

struct proxy {
    pid_t process;
    struct ferry_place socket;
    json_int_t port;
};

struct workspace {
    char directory[PATH_MAX];
    char program[PATH_MAX + 16];
};

/* Frees the command. */
static pid_t start(struct ferry_words *command)
{
    const pid_t child = command->failed || !command->words ? -1 : ferry_process_start(0, NULL);

    if (child == 0) {
        dup2(STDERR_FILENO, STDOUT_FILENO);
        execvp(command->words[0], command->words);
        _exit(NOT_FOUND);
    }
    ferry_words_free(command);
    return child;
}

/* As a shell's $?, or STILL_RUNNING. */
static int await_end(pid_t child, uint64_t timeout_ns)
{
    const uint64_t began_ns = ferry_clock_ns();
    int status = 0;
    pid_t ended;

    if (child < 0)
        return NOT_FOUND;
    while ((ended = waitpid(child, &status, WNOHANG)) == 0 &&
           ferry_clock_ns() - began_ns < timeout_ns)
        poll(NULL, 0, LOOK_MS);
    if (ended == 0)
        return STILL_RUNNING;
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

static int stop(pid_t child)
{
    kill(child, SIGTERM);
    const int status = await_end(child, STOP_NS);

    if (status != STILL_RUNNING)
        return status;
    kill(child, SIGKILL);
    return await_end(child, FERRY_NEVER);
}

static void add_all(struct ferry_words *command, const char *const *words)
{
    for (; *words; words++)
        ferry_words_add(command, *words);
}

static void export_settings(const struct ferry_settings *settings)
{
    const struct ferry_field_table table = ferry_settings_table();

    for (size_t i = 0; i < table.count; i++) {
        struct ferry_text value = {0};
        char name[FERRY_NAME_SIZE];

        if (settings->origins[i].source == FERRY_FROM_DEFAULT)
            continue;
        ferry_setting_variable(&table.fields[i], name);
        ferry_field_format(&table.fields[i], settings, &value);
        setenv(name, ferry_text_string(&value), 1);
        ferry_text_free(&value);
    }
}

static void remove_workspace(const struct workspace *workspace)
{
    unlink(workspace->program);
    rmdir(workspace->directory);
}

static int build_program(const char *parent, struct workspace *workspace, struct ferry_error *error)
{
    const char *named = getenv("MPICC");
    const char *compiler = named && named[0] ? named : "mpicc";
    struct ferry_words command = {0};
    char source[PATH_MAX];
    char pattern[PATH_MAX];

    if (ferry_mpi_find_check_source(source, error) < 0)
        return -ENOENT;
    snprintf(pattern, sizeof(pattern), "%s/ferry-mpi-XXXXXX", parent);
    if (!mkdtemp(pattern) || !realpath(pattern, workspace->directory))
        return ferry_fail_errno(error, "cannot make a directory in %s", parent);
    snprintf(workspace->program, sizeof(workspace->program), "%s/mpi-check", workspace->directory);
    add_all(&command, (const char *[]){compiler, "-std=gnu99", "-O1", source, "-o",
                                       workspace->program, "-ldl", NULL});
    if (await_end(start(&command), FERRY_NEVER) == 0)
        return 0;
    remove_workspace(workspace);
    return ferry_fail(
        error, -ENOENT,
        "%s cannot build %s; install the MPI's development files, or name its compiler "
        "in MPICC",
        compiler, source);
}

static void add_program(struct ferry_words *command, const struct workspace *workspace,
                        const struct ferry_mpi_trial *trial)
{
    add_all(command, (const char *[]){workspace->program, "--through-ferry", trial->part, NULL});
}

static void add_setting(struct ferry_words *command, const char *name, const char *directory,
                        const char *file, int number)
{
    struct ferry_text text = {0};

    ferry_text_printf(&text, "--set=%s=%s/%s%d", name, directory, file, number);
    ferry_words_add(command, ferry_text_string(&text));
    ferry_text_free(&text);
}

static int start_proxy(const char *directory, int number, struct proxy *proxy,
                       struct ferry_error *error)
{
    const uint64_t began_ns = ferry_clock_ns();
    struct ferry_words command = {0};
    char program[PATH_MAX];
    json_t *state = NULL;

    if (ferry_mpi_find_ferryd(program, error) < 0)
        return -ENOENT;
    add_all(&command, (const char *[]){program, "--foreground", "--check", "--log-file=stderr",
                                       "--log-level=warning", "--set=scif_port=0", NULL});
    add_setting(&command, "lock_file", directory, "lock", number);
    add_setting(&command, "stat_socket", directory, "socket", number);
    snprintf(proxy->socket.path, sizeof(proxy->socket.path), "%.400s/socket%d", directory, number);
    proxy->process = start(&command);
    while (!(state = ferry_stat_fetch(&proxy->socket, ferry_stat_extent("proxy"), error))) {
        if (await_end(proxy->process, LOOK_MS * FERRY_MILLISECOND) != STILL_RUNNING) {
            proxy->process = 0;
            return ferry_fail(
                error, -ENODEV,
                "ferryd did not start; to rehearse with no adapter, add --provider tcp");
        }
        if (ferry_clock_ns() - began_ns > START_NS)
            return ferry_fail_within(error, -ETIMEDOUT, "ferryd did not start");
    }
    proxy->port = json_integer_value(ferry_stat_find(state, "proxy.scif_port", NULL));
    json_decref(state);
    return 0;
}

/* Returns false unless it ran to the end, and its checker found nothing. */
static bool finish_proxy(const struct proxy *proxy, struct ferry_mpi_outcome *outcome)
{
    json_t *state = ferry_stat_fetch(&proxy->socket, ferry_stat_extent("counters"), NULL);
    const json_t *about = json_object_get(state, "proxy");

    if (state) {
        outcome->bytes +=
            (uint64_t)json_integer_value(ferry_stat_find(state, "counters.bytes_delivered", NULL));
        snprintf(outcome->fabric, sizeof(outcome->fabric), "%s on %s",
                 ferry_member_text(about, "fabric"), ferry_member_text(about, "device"));
        ferry_string_copy(outcome->bus, sizeof(outcome->bus), ferry_member_text(about, "bus"));
    }
    json_decref(state);
    return stop(proxy->process) == 0;
}

/* Frees the arguments. */
static enum ferry_exit run_job(const struct ferry_mpi_trial *trial, const struct ferry_mpi *mpi,
                               struct ferry_words *arguments, struct ferry_error *error)
{
    struct ferry_words command = {.failed = arguments->failed};

    if (!command.failed)
        ferry_mpi_command(mpi, arguments->words, &command);
    ferry_words_free(arguments);
    const pid_t job = start(&command);
    const uint64_t began_ns = ferry_clock_ns();
    int status = STILL_RUNNING;

    while (status == STILL_RUNNING && !*trial->interruption &&
           ferry_clock_ns() - began_ns < trial->patience_ns)
        status = await_end(job, LOOK_MS * FERRY_MILLISECOND);
    if (status == STILL_RUNNING)
        stop(job);
    if (*trial->interruption) {
        ferry_fail(error, 0, "interrupted");
        return FERRY_EXIT_UNAVAILABLE;
    }
    if (status == STILL_RUNNING) {
        ferry_fail(error, 0, "the job did not end within --patience");
        return FERRY_EXIT_FINDING;
    }
    ferry_fail(error, 0, "the job failed with status %d; its output is above", status);
    if (status == FERRY_EXIT_PASS || status == FERRY_EXIT_BAD_INPUT ||
        status == FERRY_EXIT_UNAVAILABLE)
        return (enum ferry_exit)status;
    return FERRY_EXIT_FINDING;
}

static void lay_out(const struct ferry_mpi_trial *trial, const struct workspace *workspace,
                    const struct proxy *proxies, struct ferry_words *arguments)
{
    static const char *const one_machine[][2] = {
        {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
        {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
        {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
        {"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"},
        {"OMPI_MCA_hwloc_base_binding_policy", "none"},
        {"OMPI_MCA_oob_tcp_if_include", "lo"},
        {"PMIX_MCA_ptl_tcp_if_include", "lo"},
    };

    for (size_t i = 0; i < FERRY_COUNT_OF(one_machine); i++)
        setenv(one_machine[i][0], one_machine[i][1], 0);
    for (uint32_t i = 0; i < PROXIES; i++) {
        char count[16];
        char port[48];

        snprintf(count, sizeof(count), "%u", (trial->ranks + i) / PROXIES);
        snprintf(port, sizeof(port), "FERRY_SCIF_PORT=%d", (int)proxies[i].port);
        add_all(arguments, (const char *[]){":", "-n", count, "env", port, NULL} + (i == 0));
        add_program(arguments, workspace, trial);
    }
}

static enum ferry_exit run_on_own_cluster(const struct ferry_mpi_trial *trial,
                                          const struct workspace *workspace,
                                          struct ferry_mpi_outcome *outcome,
                                          struct ferry_error *error)
{
    struct proxy proxies[PROXIES] = {{0}};
    struct ferry_words arguments = {0};
    enum ferry_exit status = FERRY_EXIT_UNAVAILABLE;
    int started = 0;

    while (started < PROXIES &&
           start_proxy(workspace->directory, started, &proxies[started], error) == 0)
        started++;
    if (started == PROXIES && ferry_mpi_prepare(outcome->mpi.kind, NULL, error) == 0) {
        lay_out(trial, workspace, proxies, &arguments);
        status = run_job(trial, &outcome->mpi, &arguments, error);
    }
    for (int i = 0; i < PROXIES; i++) {
        if (proxies[i].process > 0 && !finish_proxy(&proxies[i], outcome) && started == PROXIES) {
            ferry_fail(error, 0,
                       "a ferryd failed, or its checker found an overlap; its log is above");
            status = FERRY_EXIT_FINDING;
        }
    }
    return status;
}

enum ferry_exit ferry_mpi_trial_run(const struct ferry_mpi_trial *trial,
                                    struct ferry_mpi_outcome *outcome, struct ferry_error *error)
{
    struct workspace workspace;
    struct ferry_words arguments = {0};
    enum ferry_exit status = FERRY_EXIT_UNAVAILABLE;

    *outcome = (struct ferry_mpi_outcome){.bytes = 0};
    if (trial->arguments && ferry_mpi_check_arguments(trial->arguments, error) < 0)
        return FERRY_EXIT_BAD_INPUT;
    export_settings(trial->settings);
    if (ferry_mpi_identify(trial->launcher, &outcome->mpi, error) < 0 ||
        ferry_mpi_draw_key(error) < 0 || build_program(trial->directory, &workspace, error) < 0)
        return status;
    if (!trial->arguments) {
        status = run_on_own_cluster(trial, &workspace, outcome, error);
    } else if (ferry_mpi_prepare(outcome->mpi.kind, NULL, error) == 0) {
        add_all(&arguments, (const char *const *)trial->arguments);
        add_program(&arguments, &workspace, trial);
        status = run_job(trial, &outcome->mpi, &arguments, error);
    }
    remove_workspace(&workspace);
    return status;
}

void ferry_mpi_trial_join(const struct ferry_mpi_trial *trial, struct ferry_error *error)
{
    const char *provider = getenv("FI_PROVIDER");
    struct workspace workspace;
    struct ferry_words command = {0};

    export_settings(trial->settings);
    /* Under ferry mpirun all is set already, and for the right MPI. */
    if (((!provider || strcmp(provider, "ferry") != 0) &&
         ferry_mpi_prepare(FERRY_MPI_ANY, NULL, error) < 0) ||
        build_program(trial->directory, &workspace, error) < 0)
        return;
    const int program = open(workspace.program, O_RDONLY | O_CLOEXEC);

    remove_workspace(&workspace);
    add_program(&command, &workspace, trial);
    if (!command.failed)
        fexecve(program, command.words, environ);
    ferry_fail_errno(error, "cannot run %s", workspace.program);
    ferry_words_free(&command);
}
