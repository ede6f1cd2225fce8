#include "cli/ferryd/process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/file.h"
#include "os/memory.h"

#define STOP_NS (10 * FERRY_SECOND)
enum {
    STOP_STEP_MS = 5
};

/* -1 if the file is not locked; 0 if the holder is in another namespace. */
static pid_t holder_of(int file)
{
    struct flock lock = {.l_type = F_WRLCK};

    return fcntl(file, F_GETLK, &lock) != 0 || lock.l_type == F_UNLCK ? -1 : lock.l_pid;
}

static bool is_still_at(int file, const char *path)
{
    struct stat opened;
    struct stat named;

    return fstat(file, &opened) == 0 && lstat(path, &named) == 0 && opened.st_ino == named.st_ino &&
           opened.st_dev == named.st_dev;
}

int ferry_lock_take(const struct ferry_place *place, struct ferry_error *error)
{
    for (;;) {
        const struct flock lock = {.l_type = F_WRLCK};
        const int file = open(place->path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0644);
        struct stat status;
        int result = 0;

        if (file < 0)
            return ferry_fail_errno(error, "cannot open lock_file %s", place->path);
        if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode))
            result = ferry_fail(error, -EINVAL, "lock_file %s is not a plain file", place->path);
        else if (fcntl(file, F_SETLK, &lock) != 0)
            result =
                errno == EAGAIN || errno == EACCES
                    ? ferry_fail(error, -EBUSY,
                                 "another ferryd, process %d, holds %s; stop it with ferryd -k",
                                 (int)holder_of(file), place->path)
                    : ferry_fail_errno(error, "cannot lock %s", place->path);
        /* Its last holder may have removed it meanwhile. */
        if (result == 0 && is_still_at(file, place->path)) {
            if (ftruncate(file, 0) == 0)
                dprintf(file, "%d\n", (int)getpid());
            return file;
        }
        close(file);
        if (result < 0)
            return result;
    }
}

void ferry_lock_release(const struct ferry_place *place, int lock)
{
    if (is_still_at(lock, place->path))
        unlink(place->path);
    close(lock);
}

static int stop_process(int file, pid_t holder, struct ferry_error *error)
{
    const uint64_t deadline_ns = ferry_clock_ns() + STOP_NS;

    if (kill(holder, SIGTERM) != 0)
        return ferry_fail_errno(error, "cannot stop process %d", (int)holder);
    while (holder_of(file) == holder) {
        if (ferry_clock_ns() > deadline_ns)
            return ferry_fail(error, -ETIMEDOUT, "process %d has not ended; it may be stopped",
                              (int)holder);
        poll(NULL, 0, STOP_STEP_MS);
    }
    return 0;
}

int ferry_lock_stop_holder(const struct ferry_place *place, struct ferry_error *error)
{
    const int file = open(place->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

    if (file < 0 && errno != ENOENT)
        return ferry_fail_errno(error, "%s", place->path);
    const pid_t holder = file < 0 ? -1 : holder_of(file);
    const int result =
        holder > 0 ? stop_process(file, holder, error)
                   : ferry_fail(error, -ESRCH,
                                "no ferryd holds %s; give -k the settings that it was started with",
                                place->path);
    if (file >= 0)
        close(file);
    return result;
}

int ferry_detach_begin(struct ferry_error *error)
{
    int ready[2];
    int status = 0;
    char byte;

    fflush(NULL);
    const pid_t child = pipe2(ready, O_CLOEXEC) == 0 ? fork() : -1;
    if (child < 0)
        return ferry_fail_errno(error, "cannot go to the background");
    if (child == 0) {
        close(ready[0]);
        return ready[1];
    }
    close(ready[1]);
    if (read(ready[0], &byte, 1) == 1)
        _exit(FERRY_EXIT_PASS);
    _exit(waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status)
                                                                   : FERRY_EXIT_UNAVAILABLE);
}

void ferry_detach_finish(int parent, int keep)
{
    const int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);

    setsid();
    if (chdir("/") != 0)
        errno = 0; /* It only keeps a file system busy. */
    for (int stream = STDIN_FILENO; nothing >= 0 && stream <= STDERR_FILENO; stream++) {
        if (stream != keep)
            dup2(nothing, stream);
    }
    if (nothing >= 0)
        close(nothing);
    (void)ferry_write_all(parent, "", 1);
    close(parent);
}

/* The last allowed CPU of the adapter's socket, or else of the machine: the first ones take most
 * interrupts. The list is like "0-7,16-23". */
static size_t cpu_near(const char *adapter, const cpu_set_t *allowed)
{
    struct ferry_text list = {0};
    char path[PATH_MAX];
    size_t chosen = 0;

    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        chosen = CPU_ISSET(cpu, allowed) ? cpu : chosen;
    snprintf(path, sizeof(path), "/sys/class/infiniband/%s/device/local_cpulist", adapter);
    char *at = ferry_file_read(path, PATH_MAX, &list, NULL) == 0 ? list.bytes : NULL;
    while (at && *at >= '0' && *at <= '9') {
        const size_t first = strtoul(at, &at, 10);
        const size_t last = *at == '-' ? strtoul(at + 1, &at, 10) : first;

        for (size_t cpu = first; cpu <= last && cpu < CPU_SETSIZE; cpu++)
            chosen = CPU_ISSET(cpu, allowed) ? cpu : chosen;
        at += *at == ',';
    }
    ferry_text_free(&list);
    return chosen;
}

int ferry_pin(uint32_t cpu, const char *adapter, struct ferry_error *error)
{
    cpu_set_t set;

    if (sched_getaffinity(0, sizeof(set), &set) != 0)
        return ferry_fail_errno(error, "cannot list the CPUs");
    const size_t chosen = cpu == FERRY_AUTO ? cpu_near(adapter, &set) : cpu;
    CPU_ZERO(&set);
    CPU_SET(chosen, &set);
    if (sched_setaffinity(0, sizeof(set), &set) != 0)
        return ferry_fail(error, -EINVAL, "CPU %zu is not one that ferryd may run on; change cpu",
                          chosen);
    return (int)chosen;
}

void ferry_raise_limits(void)
{
    static const unsigned resources[] = {RLIMIT_NOFILE, RLIMIT_MEMLOCK};

    for (size_t i = 0; i < FERRY_COUNT_OF(resources); i++) {
        struct rlimit limit;

        if (getrlimit(resources[i], &limit) == 0) {
            limit.rlim_cur = limit.rlim_max;
            setrlimit(resources[i], &limit);
        }
    }
}
