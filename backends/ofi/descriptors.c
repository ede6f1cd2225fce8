#include "backends/ofi/descriptors.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "os/descriptors.h"

enum {
    SIGNAL_SEARCH_ABOVE = 64
};

typedef bool (*matcher)(int descriptor, const void *wanted);

int ferry_ofi_next_descriptor(int open)
{
    const int next = fcntl(open, F_DUPFD_CLOEXEC, 0);

    if (next < 0)
        return -errno;
    close(next);
    return next;
}

/* The kernel gives the lowest free number, so a new descriptor is above `near` only if another
 * thread has closed one since. */
static int search(int near, int end, matcher matches, const void *wanted)
{
    for (int descriptor = near - 1; descriptor >= 0; descriptor--)
        if (matches(descriptor, wanted))
            return descriptor;
    for (int descriptor = near; descriptor < end; descriptor++)
        if (matches(descriptor, wanted))
            return descriptor;
    return -ENOENT;
}

static bool is_inheritable(int descriptor)
{
    return fcntl(descriptor, F_GETFD) == 0;
}

static int option_of(int descriptor, int name)
{
    int value = -1;
    socklen_t size = sizeof(value);

    return getsockopt(descriptor, SOL_SOCKET, name, &value, &size) == 0 ? value : -1;
}

static bool has_address(int descriptor, bool peer, const union ofi_socket *wanted)
{
    union ofi_socket found;
    socklen_t size = sizeof(found);

    memset(&found, 0, sizeof(found));
    if (peer ? getpeername(descriptor, &found.any, &size)
             : getsockname(descriptor, &found.any, &size))
        return false;
    return ferry_ofi_socket_equals(&found, wanted);
}

bool ferry_ofi_socket_matches(int descriptor, const struct ofi_socket_query *query)
{
    if ((query->peer && !has_address(descriptor, true, query->peer)) ||
        (query->kind == OFI_SOCKET_DIALLED && !is_inheritable(descriptor)))
        return false;
    return has_address(descriptor, false, query->local) &&
           option_of(descriptor, SO_TYPE) ==
               (query->kind == OFI_SOCKET_DATAGRAM ? SOCK_DGRAM : SOCK_STREAM) &&
           option_of(descriptor, SO_ACCEPTCONN) == (query->kind == OFI_SOCKET_LISTENER);
}

static bool is_queried(int descriptor, const void *query)
{
    return ferry_ofi_socket_matches(descriptor, query);
}

int ferry_ofi_find_socket(int near, const struct ofi_socket_query *query)
{
    const int end = getdtablesize();
    const int found = search(near < 0 ? end : near, end, is_queried, query);
    const int result = found < 0 ? found : ferry_descriptor_make_private(found);

    return result < 0 ? result : found;
}

static bool may_be_signal(int descriptor)
{
    return is_inheritable(descriptor) && option_of(descriptor, SO_DOMAIN) == AF_UNIX;
}

/* Only a member of an epoll set cannot be added to it. */
static bool is_signal_in(int descriptor, const void *set)
{
    struct epoll_event nothing = {0};

    if (!may_be_signal(descriptor))
        return false;
    if (epoll_ctl(*(const int *)set, EPOLL_CTL_ADD, descriptor, &nothing) != 0)
        return errno == EEXIST;
    epoll_ctl(*(const int *)set, EPOLL_CTL_DEL, descriptor, NULL);
    return false;
}

/* A byte is sent against the direction of the signal, where nobody reads. */
static bool is_other_end_of(int descriptor, const void *end)
{
    int before;
    int after;

    return may_be_signal(descriptor) && ioctl(descriptor, FIONREAD, &before) == 0 &&
           send(*(const int *)end, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) == 1 &&
           ioctl(descriptor, FIONREAD, &after) == 0 && after == before + 1;
}

int ferry_ofi_adopt_queue(int descriptor, int *signal)
{
    const int end = descriptor + SIGNAL_SEARCH_ABOVE;
    const int reader = search(descriptor, end, is_signal_in, &descriptor);
    int result = ferry_descriptor_make_private(descriptor);
    int writer;

    *signal = reader;
    if (result < 0 || reader < 0)
        return result;
    result = ferry_descriptor_make_private(reader);
    writer = search(descriptor, end, is_other_end_of, &reader);
    return result < 0 || writer < 0 ? result : ferry_descriptor_make_private(writer);
}

void ferry_ofi_adopt_adapters(void)
{
    static const char prefix[] = "/dev/infiniband/";
    DIR *directory = opendir("/proc/self/fd");
    char target[sizeof(prefix) - 1];

    if (!directory)
        return;
    for (const struct dirent *entry; (entry = readdir(directory));)
        if (readlinkat(dirfd(directory), entry->d_name, target, sizeof(target)) == sizeof(target) &&
            memcmp(target, prefix, sizeof(target)) == 0)
            ferry_device_make_private((int)strtol(entry->d_name, NULL, 10));
    closedir(directory);
}
