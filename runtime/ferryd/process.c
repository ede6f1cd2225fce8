#include "runtime/ferryd/process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/file.h"
#include "os/memory.h"
#include "os/process.h"

#define STOP_NS (10 * FERRY_SECOND)
enum {
    STOP_STEP_MS = 5,
    DRAIN_STEP_MS = 50,
    /* A ferryd that SIGUSR2 would kill locks the whole file, which reads as a length of 0. */
    LOCK_LENGTH = 1,
};

/* Its process is -1 if the file is not locked, and 0 if the holder is in another namespace. */
static struct flock lock_on(int file)
{
    struct flock lock = {.l_type = F_WRLCK};

    if (fcntl(file, F_GETLK, &lock) != 0 || lock.l_type == F_UNLCK)
        lock.l_pid = -1;
    return lock;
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
        const struct flock lock = {.l_type = F_WRLCK, .l_len = LOCK_LENGTH};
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
                                 (int)lock_on(file).l_pid, place->path)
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

void ferry_lock_release(const struct ferry_place *place, int lock, const char *last_words)
{
    if (is_still_at(lock, place->path))
        unlink(place->path);
    /* After the line with the process id, where only those who have the file open can see them. */
    (void)ferry_write_all(lock, last_words, strlen(last_words));
    close(lock);
}

static int read_last_words(int file, pid_t holder, struct ferry_error *outcome)
{
    char text[FERRY_ERROR_SIZE] = "";
    const char *words = pread(file, text, sizeof(text) - 1, 0) > 0 ? strchr(text, '\n') : NULL;

    if (words && words[1] != '\0')
        return ferry_fail(outcome, 0, "%s", words + 1);
    return ferry_fail(outcome, -EIO, "process %d ended without a word; see its log", (int)holder);
}

static int stop_process(int file, const struct flock *lock, enum ferry_stop_kind kind,
                        struct ferry_error *outcome)
{
    const bool drains = kind == FERRY_STOP_DRAINED;
    const uint64_t deadline_ns = drains ? UINT64_MAX : ferry_clock_ns() + STOP_NS;
    const pid_t holder = lock->l_pid;

    if (drains && lock->l_len != LOCK_LENGTH)
        return ferry_fail(outcome, -EOPNOTSUPP,
                          "process %d is a ferryd too old to drain; let its jobs end, and use -k",
                          (int)holder);
    if (kill(holder, drains ? SIGUSR2 : SIGTERM) != 0)
        return ferry_fail_errno(outcome, "cannot stop process %d", (int)holder);
    while (lock_on(file).l_pid == holder) {
        if (ferry_clock_ns() > deadline_ns)
            return ferry_fail(outcome, -ETIMEDOUT, "process %d has not ended; it may be stopped",
                              (int)holder);
        poll(NULL, 0, drains ? DRAIN_STEP_MS : STOP_STEP_MS);
    }
    const int result = read_last_words(file, holder, outcome);
    return drains ? result : 0;
}

int ferry_lock_stop_holder(const struct ferry_place *place, enum ferry_stop_kind kind,
                           struct ferry_error *outcome)
{
    const int file = open(place->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

    if (file < 0 && errno != ENOENT)
        return ferry_fail_errno(outcome, "%s", place->path);
    const struct flock lock = lock_on(file);
    const int result =
        lock.l_pid > 0
            ? stop_process(file, &lock, kind, outcome)
            : ferry_fail(outcome, -ESRCH,
                         "no ferryd holds %s; give the settings that it was started with",
                         place->path);
    if (file >= 0)
        close(file);
    return result;
}

int ferry_detach_begin(struct ferry_error *error)
{
    int ready;
    int status = 0;
    char byte;
    const pid_t child = ferry_process_start(FERRY_PROCESS_PIPE | FERRY_PROCESS_OUTLIVES, &ready);

    if (child < 0)
        return ferry_fail_errno(error, "cannot go to the background");
    if (child == 0)
        return ready;
    if (read(ready, &byte, 1) == 1)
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
