#include "system.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

enum {
    DESCRIPTORS_MAX = 2
};
#define SECOND (1000 * SHIM_MILLISECOND)

union descriptor_message {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(DESCRIPTORS_MAX * sizeof(int))];
};

uint64_t shim_now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

void shim_sleep_ns(uint64_t duration_ns)
{
    const struct timespec time = {(time_t)(duration_ns / SECOND), (long)(duration_ns % SECOND)};

    nanosleep(&time, NULL);
}

uint64_t shim_entropy(void)
{
    uint64_t value;

    if (getrandom(&value, sizeof(value), GRND_NONBLOCK) != (ssize_t)sizeof(value))
        value = (shim_now_ns() ^ (uint64_t)getpid() << 40) * UINT64_C(0x9e3779b97f4a7c15);
    return value;
}

bool shim_accessible(const void *address, size_t length, bool write)
{
    const size_t lead = (uintptr_t)address % SHIM_PAGE;
    char *start = (char *)address - lead;

    if (address == NULL || length > UINTPTR_MAX - (uintptr_t)address)
        return false;
    if (madvise(start, lead + length, write ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) == 0)
        return true;
    /* Before Linux 5.14, only whether it is mapped can be told. */
    if (madvise(start, 0, MADV_POPULATE_READ) != 0)
        return msync(start, lead + length, MS_ASYNC) == 0;
    return false;
}

int shim_memory_file(const char *name, uint64_t size)
{
    struct rlimit limit;

    /* Going past this limit would be a signal, not an error. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < size)
        return -ENOMEM;
    const int file = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (file < 0)
        return -ENOMEM;
    if (ftruncate(file, (off_t)size) != 0 ||
        fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
        close(file);
        return -ENOMEM;
    }
    return file;
}

int shim_reopen(int descriptor, bool writable)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", descriptor);
    const int file = open(path, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC);
    return file < 0 ? -errno : file;
}

static bool is_fault(int number)
{
    return number == SIGSEGV || number == SIGBUS || number == SIGILL || number == SIGFPE ||
           number == SIGABRT || number == SIGSYS;
}

/* poll(2) does not say which signal came, so all the handlers have to agree. */
static bool handlers_restart(void)
{
    bool any = false;

    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;

        if (is_fault(number) || sigaction(number, NULL, &action) != 0 ||
            action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN)
            continue;
        if (!(action.sa_flags & SA_RESTART))
            return false;
        any = true;
    }
    return any;
}

int shim_wait(int descriptor, short events, uint64_t deadline_ns, bool restartable)
{
    struct pollfd entry = {descriptor, events, 0};

    for (;;) {
        int timeout_ms = -1;

        if (deadline_ns != SHIM_NEVER) {
            const uint64_t left_ns = deadline_ns - shim_min(deadline_ns, shim_now_ns());
            timeout_ms =
                (int)shim_min((left_ns + SHIM_MILLISECOND - 1) / SHIM_MILLISECOND, INT_MAX);
        }
        if (poll(&entry, 1, timeout_ms) >= 0)
            return entry.revents;
        if (errno != EINTR)
            return -errno;
        if (!restartable || !handlers_restart())
            return -EINTR;
    }
}

bool shim_hung_up(int socket)
{
    struct pollfd entry = {socket, 0, 0};

    return poll(&entry, 1, 0) > 0 && (entry.revents & POLLHUP);
}

int shim_send_descriptors(int socket, const int *descriptors, size_t count)
{
    union descriptor_message control;
    char byte = 0;
    struct iovec part = {&byte, 1};
    const struct msghdr message = {.msg_iov = &part,
                                   .msg_iovlen = 1,
                                   .msg_control = &control,
                                   .msg_controllen = CMSG_SPACE(count * sizeof(int))};

    memset(&control, 0, sizeof(control));
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    control.header.cmsg_len = CMSG_LEN(count * sizeof(int));
    memcpy(CMSG_DATA(&control.header), descriptors, count * sizeof(int));
    if (sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) == 1)
        return 0;
    return errno == EPIPE || errno == ECONNRESET ? -ECONNRESET : -ENOMEM;
}

int shim_receive_descriptors(int socket, int *descriptors, size_t count)
{
    union descriptor_message control;
    int received[DESCRIPTORS_MAX];
    char byte;
    struct iovec part = {&byte, 1};
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};

    const ssize_t length = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (length <= 0)
        return length < 0 && errno == EAGAIN ? -EAGAIN : -ECONNRESET;
    if (CMSG_FIRSTHDR(&message) == NULL || control.header.cmsg_type != SCM_RIGHTS)
        return -ENOMEM;
    const size_t arrived = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
    memcpy(received, CMSG_DATA(&control.header), arrived * sizeof(int));
    for (size_t i = 0; i < arrived; i++) {
        if (arrived == count)
            descriptors[i] = received[i];
        else
            close(received[i]);
    }
    return arrived == count ? 0 : -ENOMEM;
}

void shim_shared_mutex_init(pthread_mutex_t *mutex)
{
    pthread_mutexattr_t attributes;

    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

static bool acquired(pthread_mutex_t *mutex, int result)
{
    return result == 0 || (result == EOWNERDEAD && pthread_mutex_consistent(mutex) == 0);
}

void shim_shared_mutex_lock(pthread_mutex_t *mutex)
{
    (void)acquired(mutex, pthread_mutex_lock(mutex));
}

bool shim_shared_mutex_try(pthread_mutex_t *mutex)
{
    return acquired(mutex, pthread_mutex_trylock(mutex));
}
