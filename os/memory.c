#include "os/memory.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    ALIGNMENT = 64,
    FIRST_CAPACITY = 8
};

/* After a fork, copy-on-write would part the process from the pages that a device has pinned. */
static void *allocate_pages(size_t size)
{
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (pages == MAP_FAILED)
        return NULL;
    madvise(pages, size, MADV_DONTFORK);
    return pages;
}

static void *allocate(struct ferry_allocator *allocator, size_t size, enum ferry_allocation kind)
{
    void *memory = NULL;

    (void)allocator;
    /* The SCIF shim moves the pages that it registers, which an adapter that had pinned them would
     * not notice: so buffers share no page with a rank's own memory. */
    if (kind != FERRY_ALLOCATE_STATE)
        return allocate_pages(size);
    if (posix_memalign(&memory, ALIGNMENT, size) != 0)
        return NULL;
    memset(memory, 0, size);
    return memory;
}

static void release(struct ferry_allocator *allocator, void *memory, size_t size,
                    enum ferry_allocation kind)
{
    (void)allocator;
    if (kind != FERRY_ALLOCATE_STATE)
        munmap(memory, size);
    else
        free(memory);
}

struct ferry_allocator ferry_system_allocator = {.allocate = allocate, .release = release};

/* Copies what follows `prefix` on the first line of `path` that holds it. "" if there is none. */
static void read_line_after(const char *path, const char *prefix, char *rest, size_t size)
{
    char line[PATH_MAX];
    FILE *file = fopen(path, "re");

    rest[0] = '\0';
    if (!file)
        return;
    while (fgets(line, sizeof(line), file)) {
        const char *found = strstr(line, prefix);
        if (found) {
            found += strlen(prefix);
            snprintf(rest, size, "%.*s", (int)strcspn(found, "\n"), found);
            break;
        }
    }
    fclose(file);
}

static void lower_to_number_in(const char *path, const char *prefix, uint64_t unit, uint64_t *least)
{
    char text[64];
    char *end = NULL;

    read_line_after(path, prefix, text, sizeof(text));
    const uint64_t number = strtoull(text, &end, 10);
    if (end != text && number < *least / unit)
        *least = number * unit;
}

/* A limit on any ancestor binds too, as a batch system's limit on the whole job does. */
static void lower_to_cgroup(const char *controller, const char *root, const char *name,
                            uint64_t *least)
{
    char group[PATH_MAX / 2];
    char path[PATH_MAX];
    char *last_slash = NULL;

    read_line_after("/proc/self/cgroup", controller, group, sizeof(group));
    do {
        snprintf(path, sizeof(path), "%s%s/%s", root, group, name);
        lower_to_number_in(path, "", 1, least);
        last_slash = strrchr(group, '/');
        if (last_slash)
            *last_slash = '\0';
    } while (last_slash);
}

uint64_t ferry_address_space_limit(void)
{
    uint64_t least = UINT64_MAX;
    struct rlimit limit;

    if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur < least)
        least = limit.rlim_cur;
    if (getrlimit(RLIMIT_DATA, &limit) == 0 && limit.rlim_cur < least)
        least = limit.rlim_cur;
    return least;
}

uint64_t ferry_memory_available(void)
{
    uint64_t least = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    const uint64_t address_space = ferry_address_space_limit();

    lower_to_number_in("/proc/meminfo", "MemAvailable:", 1024, &least);
    lower_to_cgroup("0::", "/sys/fs/cgroup", "memory.max", &least);
    lower_to_cgroup(":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", &least);
    return least < address_space ? least : address_space;
}

void *ferry_array_grow(void *items, size_t item_size, uint32_t count, uint32_t *capacity)
{
    if (count < *capacity)
        return items;
    if (count > UINT32_MAX / 2)
        return NULL;
    const uint32_t larger = count < FIRST_CAPACITY ? FIRST_CAPACITY : 2 * count;
    void *moved = realloc(items, larger * item_size);
    if (moved)
        *capacity = larger;
    return moved;
}
