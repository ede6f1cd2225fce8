#include "fork.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "endpoint.h"
#include "pages.h"
#include "views.h"

/* From before a fork until after it, under shim_memory_lock: the moved regions. Those that are not
 * marked shared were made copy-on-write, because both processes run on them before any handler. */
static struct shim_maps moved;
static int child_done[2];

static int file_of(const struct shim_region *region)
{
    return shim_file_find(&region->extent)->descriptor;
}

static void before_fork(void)
{
    const int saved_errno = errno;
    size_t kept = 0;

    shim_endpoints_before_fork();
    pthread_mutex_lock(&shim_memory_lock);
    (void)shim_maps_read(&moved);
    for (size_t i = 0; i < moved.count; i++) {
        struct shim_region region = moved.regions[i];
        const struct shim_lot *lot = shim_lot_of_region(&region);

        if (lot == NULL || lot->was_shared)
            continue;
        if (shim_pages_underfoot(&region))
            region.shared =
                mmap(region.start, region.extent.length, region.protection, MAP_PRIVATE | MAP_FIXED,
                     file_of(&region), (off_t)region.extent.offset) == MAP_FAILED;
        moved.regions[kept++] = region;
    }
    moved.count = kept;
    if (kept == 0 || pipe2(child_done, O_CLOEXEC) != 0)
        child_done[0] = child_done[1] = -1;
    errno = saved_errno;
}

static void in_parent(void)
{
    const int saved_errno = errno;
    char byte;

    /* The child's copy must be of the moment of the fork. */
    if (child_done[0] >= 0) {
        close(child_done[1]);
        while (read(child_done[0], &byte, 1) < 0 && errno == EINTR)
            continue;
        close(child_done[0]);
    }
    for (size_t i = 0; i < moved.count; i++) {
        const struct shim_region *region = &moved.regions[i];

        if (!region->shared)
            (void)shim_pages_move(region, file_of(region), region->extent.offset);
    }
    shim_maps_free(&moved);
    pthread_mutex_unlock(&shim_memory_lock);
    shim_endpoints_after_fork(false);
    errno = saved_errno;
}

static void in_child(void)
{
    const int saved_errno = errno;

    for (size_t i = 0; i < moved.count; i++) {
        const struct shim_region *region = &moved.regions[i];
        const bool inherited = msync(region->start, region->extent.length, MS_ASYNC) == 0;

        /* To go on would be to write the parent's heap. */
        if (inherited && shim_pages_make_private(region, file_of(region)) < 0)
            abort();
    }
    if (child_done[0] >= 0) {
        close(child_done[0]);
        close(child_done[1]);
    }
    shim_maps_free(&moved);
    shim_files_disown();
    shim_views_forget();
    pthread_mutex_unlock(&shim_memory_lock);
    shim_endpoints_after_fork(true);
    errno = saved_errno;
}

static void install(void)
{
    pthread_atfork(before_fork, in_parent, in_child);
}

void shim_fork_install(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, install);
}
