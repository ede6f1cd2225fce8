/* What x86-64 Linux has had since 3.17, for a C library that does not know of it. Included before
 * every source of the shim in such a build. On an older kernel the calls fail. */
#ifndef SHIM_NEWER_LINUX_H
#define SHIM_NEWER_LINUX_H

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#ifndef O_PATH
#define O_PATH 010000000
#endif
#ifndef SEEK_DATA
#define SEEK_DATA 3
#define SEEK_HOLE 4
#endif
#ifndef F_OFD_GETLK
#define F_OFD_GETLK 36
#define F_OFD_SETLK 37
#endif
#ifndef FALLOC_FL_PUNCH_HOLE
#define FALLOC_FL_KEEP_SIZE 1
#define FALLOC_FL_PUNCH_HOLE 2
#endif
#ifndef F_ADD_SEALS
#define F_ADD_SEALS 1033
#define F_GET_SEALS 1034
#define F_SEAL_SEAL 1
#define F_SEAL_SHRINK 2
#define F_SEAL_GROW 4
#endif
#define MFD_CLOEXEC 1
#define MFD_ALLOW_SEALING 2

enum {
    SHIM_SYS_GETRANDOM = 318,
    SHIM_SYS_MEMFD_CREATE = 319
};

#define memfd_create(name, flags) ((int)syscall(SHIM_SYS_MEMFD_CREATE, name, flags))
#define reallocarray shim_reallocarray

static inline void *shim_reallocarray(void *items, size_t count, size_t size)
{
    if (size != 0 && count > SIZE_MAX / size) {
        errno = ENOMEM;
        return NULL;
    }
    return realloc(items, count * size);
}

#endif
