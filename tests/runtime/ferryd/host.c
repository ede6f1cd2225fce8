#include "host.h"

#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/file.h"

void pause_since(uint64_t began_ns)
{
    assert_true(ferry_clock_ns() - began_ns < DEADLINE_MS * FERRY_MILLISECOND);
    usleep(1000);
}

void host_enter(const struct host *host)
{
    setenv("FERRY_SCIF_DIR", host->directory, 1);
    setenv("FERRY_SCIF_NODES", "3", 1);
    setenv("FERRY_SCIF_NODE", host->card ? "2" : "1", 1);
    setenv("FERRY_BUS", "shim", 1);
}

pid_t host_spawn(const struct host *host, const char *name, const char *const *arguments)
{
    host_enter(host);
    const pid_t child = fork();

    assert_true(child >= 0);
    if (child > 0)
        return child;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    unsetenv("FERRY_SCIF_NODE");
    const int directory = open(host->directory, O_RDONLY | O_CLOEXEC);
    const int output = openat(directory, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    closefrom(STDERR_FILENO + 1);
    execv(arguments[0], (char *const *)arguments);
    _exit(127);
}

const char *host_output(const struct host *host, const char *name)
{
    static struct ferry_text text;
    char path[64];

    snprintf(path, sizeof(path), "%s/%s", host->directory, name);
    ferry_text_clear(&text);
    (void)ferry_file_read(path, SIZE_MAX / 2, &text, NULL);
    return ferry_text_string(&text);
}

bool host_logged(const struct host *host, const char *words)
{
    return strstr(host_output(host, "log"), words) != NULL;
}

unsigned host_count_logged(const struct host *host, const char *words)
{
    unsigned count = 0;

    for (const char *at = host_output(host, "log"); (at = strstr(at, words)) != NULL; at++)
        count++;
    return count;
}

int host_run(const struct host *host, const char *const *arguments)
{
    int status = -1;

    waitpid(host_spawn(host, "out", arguments), &status, 0);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

const char *host_stat(const struct host *host, const char *key)
{
    assert_int_equal(host_run(host, (const char *[]){FERRY, "stat", key, NULL}), 0);
    return host_output(host, "out");
}

void host_print_log(const struct host *host)
{
    (void)fputs(host_output(host, "log"), stderr);
}

void host_start(struct host *host, const char *setting)
{
    host_start_on(host, "ofi", setting);
}

void host_start_on(struct host *host, const char *fabric, const char *setting)
{
    *host = (struct host){.directory = "/tmp/ferry-test-XXXXXX", .label = 7};
    assert_non_null(mkdtemp(host->directory));
    host->daemon = host_spawn(host, "log",
                              (const char *[]){FERRYD, "-P", "--check", "--fabric", fabric,
                                               "--provider=tcp", "--set=bind_address=127.0.0.1",
                                               "--set=pool_size=512K", "--set", setting, NULL});
    AWAIT(host_logged(host, "is ready"));
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status;
    (void)kind;
    (void)walk;
    return remove(path);
}

int host_stop(struct host *host, int signal_number)
{
    int status = -1;

    kill(host->daemon, signal_number);
    waitpid(host->daemon, &status, 0);
    if (signal_number == SIGTERM && (status != 0 || host_logged(host, "still held"))) {
        host_print_log(host);
        status = -1;
    }
    nftw(host->directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    return status;
}

struct test_rank rank_open(const struct host *host, uint64_t job_key)
{
    const struct ferry_options options = {.job_key = job_key, .label = host->label};
    struct test_rank rank = {.memory = ferry_alloc(MEMORY_SIZE)};

    host_enter(host);
    if (ferry_open(&options, &rank.context) < 0 ||
        ferry_register(rank.context, rank.memory, MEMORY_SIZE, FERRY_ACCESS_ALL, &rank.region) < 0)
        fail_msg("%s", ferry_last_error());
    ferry_region_key(rank.region, &rank.key);
    ferry_address(rank.context, &rank.address);
    assert_int_equal(ferry_listen(rank.context, 1), 0);
    return rank;
}

void rank_close(struct test_rank *rank)
{
    ferry_close(rank->context);
    ferry_free(rank->memory, MEMORY_SIZE);
}

struct ferry_event rank_expect(const struct test_rank *rank, enum ferry_event_kind kind)
{
    struct ferry_event event;

    assert_int_equal(ferry_wait(rank->context, &event, 1, DEADLINE_MS), 1);
    assert_int_equal(event.kind, kind);
    return event;
}

void ranks_connect(struct test_rank *from, struct test_rank *to)
{
    assert_int_equal(ferry_connect(from->context, &to->address, 1, NULL, 0, 0, &from->connection),
                     0);
    to->connection = rank_expect(to, FERRY_EVENT_CONNECT_REQUEST).connection;
    assert_int_equal(ferry_accept(to->context, to->connection, NULL, 0, 0), 0);
    /* Either may have to answer the other before it is told. */
    struct ferry_event event;
    const struct test_rank *const ranks[] = {from, to};
    for (size_t turn = 0, told = 0; told < 2; turn++) {
        assert_true(turn < DEADLINE_MS);
        if (ferry_wait(ranks[turn % 2]->context, &event, 1, 1) == 1) {
            assert_int_equal(event.kind, FERRY_EVENT_CONNECTED);
            told++;
        }
    }
}

void rank_post(const struct test_rank *rank, enum ferry_op op, const struct ferry_key *key,
               uint64_t offset, size_t length)
{
    const struct ferry_buffer buffer = {rank->memory, length, rank->region};
    const struct ferry_work work = {
        .op = op, .buffers = &buffer, .buffer_count = 1, .key = key, .offset = offset};

    assert_int_equal(ferry_post(rank->context, rank->connection, &work), 0);
}

void assert_write_works(const struct test_rank *from, const struct test_rank *to, int byte)
{
    memset(from->memory, byte, MEMORY_SIZE);
    rank_post(from, FERRY_OP_WRITE, &to->key, 0, MEMORY_SIZE);
    assert_int_equal(rank_expect(from, FERRY_EVENT_COMPLETION).status, FERRY_OK);
    assert_true(memcmp(from->memory, to->memory, MEMORY_SIZE) == 0);
}
