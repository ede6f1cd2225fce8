#include "os/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/mappings.h"

unsigned ferry_fork_generation;

struct identity {
    int (*closer)(int descriptor); /* NULL unless it is private. */
    dev_t device;
    ino_t inode;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread unsigned holds;
static struct identity *table; /* By descriptor. */
static size_t capacity;
static int handlers_error;

static void hold(void)
{
    if (holds++ == 0)
        pthread_mutex_lock(&lock);
}

void ferry_forks_release(void)
{
    if (--holds == 0)
        pthread_mutex_unlock(&lock);
}

static void close_all(void)
{
    for (size_t number = 0; number < capacity; number++) {
        const struct identity identity = table[number];
        struct stat status;

        table[number].closer = NULL;
        if (identity.closer && fstat((int)number, &status) == 0 &&
            status.st_dev == identity.device && status.st_ino == identity.inode)
            identity.closer((int)number);
    }
}

/* It may be installed several times. Only the last acts. */
static void close_in_child(void)
{
    const int saved_errno = errno;

    if (holds == 1) {
        ferry_fork_generation++;
        close_all();
    }
    ferry_forks_release();
    errno = saved_errno;
}

static void install_handlers(void)
{
    handlers_error = pthread_atfork(hold, ferry_forks_release, close_in_child);
}

void ferry_forks_hold(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, install_handlers);
    hold();
}

void ferry_forks_wrap_handlers(void)
{
    (void)pthread_atfork(hold, ferry_forks_release, close_in_child);
}

static int make_room(size_t number)
{
    const size_t wanted = 2 * number + 64;
    struct identity *grown;

    if (number < capacity)
        return 0;
    grown = realloc(table, wanted * sizeof(table[0]));
    if (!grown)
        return -ENOMEM;
    memset(grown + capacity, 0, (wanted - capacity) * sizeof(table[0]));
    table = grown;
    capacity = wanted;
    return 0;
}

int ferry_descriptor_make_private_with(int descriptor, int (*closer)(int descriptor))
{
    struct stat status;
    int result;

    if (fcntl(descriptor, F_SETFD, FD_CLOEXEC) != 0 || fstat(descriptor, &status) != 0)
        return -errno;
    ferry_forks_hold();
    result = handlers_error ? -handlers_error : make_room((size_t)descriptor);
    if (result == 0)
        table[descriptor] = (struct identity){closer, status.st_dev, status.st_ino};
    ferry_forks_release();
    return result;
}

int ferry_descriptor_make_private(int descriptor)
{
    return ferry_descriptor_make_private_with(descriptor, close);
}

static void unmap_if_of(const struct ferry_mapping *mapping, void *argument)
{
    const struct identity *file = argument;

    if (mapping->device == file->device && mapping->inode == file->inode)
        munmap(mapping->start, mapping->length);
}

static int close_device(int descriptor)
{
    (void)ferry_mappings_visit(NULL, SIZE_MAX, unmap_if_of, &table[descriptor]);
    return close(descriptor);
}

int ferry_device_make_private(int descriptor)
{
    return ferry_descriptor_make_private_with(descriptor, close_device);
}

void ferry_descriptor_forget(int descriptor)
{
    ferry_forks_hold();
    if (descriptor >= 0 && (size_t)descriptor < capacity)
        table[descriptor].closer = NULL;
    ferry_forks_release();
}
