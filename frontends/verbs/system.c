/* The few answers of libc that tell a program whether it may use an adapter. */
#include <dlfcn.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "frontends/verbs/call.h"

#define NEXT(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

/* UCX passes over an adapter whose device file it could not open. */
static const char *stand_in_for(const char *path)
{
    static const char prefix[] = "/dev/infiniband/uverbs";
    /* libc promises the compiler that it is not NULL, but answers EFAULT if it is. */
    const char *volatile given = path;

    if (!given || strncmp(path, prefix, sizeof(prefix) - 1) != 0)
        return path;
    return getenv(FERRY_VERBS_DIRECTORY_VARIABLE) ? "/dev/null" : path;
}

FERRY_EXPORT int stat(const char *restrict path, struct stat *restrict status)
{
    return fstatat(AT_FDCWD, stand_in_for(path), status, 0);
}

FERRY_EXPORT int access(const char *path, int mode)
{
    return faccessat(AT_FDCWD, stand_in_for(path), mode, 0);
}

static bool is_in_libfabric(const void *code)
{
    Dl_info module;

    return dladdr(code, &module) && strstr(module.dli_fname, "libfabric");
}

/* libfabric offers connected endpoints only on an interface that is not the loopback. Where there
 * is no other, as in a container with no network, it is told that the loopback is one. */
FERRY_EXPORT int getifaddrs(struct ifaddrs **list)
{
    const int status = NEXT(getifaddrs)(list);

    if (status || !is_in_libfabric(__builtin_return_address(0)))
        return status;
    for (const struct ifaddrs *entry = *list; entry; entry = entry->ifa_next) {
        if ((entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP && entry->ifa_addr &&
            entry->ifa_addr->sa_family == AF_INET)
            return 0;
    }
    for (struct ifaddrs *entry = *list; entry; entry = entry->ifa_next)
        entry->ifa_flags &= ~(unsigned)IFF_LOOPBACK;
    return 0;
}
