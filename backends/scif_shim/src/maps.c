#include "maps.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* Linux's PROCMAP_QUERY, which most C libraries do not declare yet. */
struct mapping_query {
    uint64_t size;
    uint64_t flags;
    uint64_t address;
    uint64_t start;
    uint64_t end;
    uint64_t rights; /* As PROT_READ, PROT_WRITE and PROT_EXEC, and QUERY_SHARED. */
    uint64_t page_size;
    uint64_t offset;
    uint64_t inode;
    uint32_t major_number;
    uint32_t minor_number;
    uint64_t unused[3];
};
#define QUERY_MAPPING _IOWR('f', 17, struct mapping_query)

enum {
    QUERY_SHARED = 8,
    LINE_SIZE = 128, /* Holds all but the path. */
};

struct range {
    struct shim_maps *maps;
    uintptr_t start;
    uintptr_t end;
    int result;
};

/* A line is "start-end rwxp offset major:minor inode path". */
static void parse(char *line, struct shim_region *region)
{
    char *at;
    const uint64_t start = strtoull(line, &at, 16);
    const uint64_t end = strtoull(at + 1, &at, 16);

    region->start = (uint8_t *)(uintptr_t)start; // NOLINT(performance-no-int-to-ptr)
    region->extent.length = end - start;
    region->protection = (at[1] == 'r' ? PROT_READ : 0) | (at[2] == 'w' ? PROT_WRITE : 0) |
                         (at[3] == 'x' ? PROT_EXEC : 0);
    region->shared = at[4] == 's';
    region->extent.offset = strtoull(at + 5, &at, 16);
    const unsigned major_number = (unsigned)strtoul(at, &at, 16);
    const unsigned minor_number = (unsigned)strtoul(at + 1, &at, 16);
    region->extent.device = makedev(major_number, minor_number);
    region->extent.inode = strtoull(at, &at, 10);
    region->path = at + strspn(at, " ");
}

int shim_maps_read(struct shim_maps *maps)
{
    FILE *file = fopen("/proc/self/maps", "re");
    size_t capacity = 0;
    size_t lines = 1;
    char *rest;

    *maps = (struct shim_maps){0};
    if (file == NULL)
        return -ENOMEM;
    const ssize_t length = getdelim(&maps->text, &capacity, '\0', file);
    fclose(file);
    for (ssize_t i = 0; i < length; i++)
        lines += maps->text[i] == '\n';
    maps->regions = length > 0 ? calloc(lines, sizeof(*maps->regions)) : NULL;
    if (maps->regions == NULL) {
        shim_maps_free(maps);
        return -ENOMEM;
    }
    for (char *line = strtok_r(maps->text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        parse(line, &maps->regions[maps->count++]);
    return 0;
}

int shim_maps_visit(bool (*visit)(const struct shim_region *region, void *context), void *context)
{
    static char text[4096];
    const int file = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    char line[LINE_SIZE] = "";
    size_t used = 0;
    ssize_t count = 0;
    bool going = true;

    if (file < 0)
        return -ENOMEM;
    while (going && (count = read(file, text, sizeof(text))) > 0) {
        for (ssize_t i = 0; going && i < count; i++) {
            if (text[i] == '\n') {
                struct shim_region region;

                line[used] = '\0';
                used = 0;
                parse(line, &region);
                region.path = "";
                going = visit(&region, context);
            } else if (used < sizeof(line) - 1) {
                line[used++] = text[i];
            }
        }
    }
    close(file);
    return count < 0 ? -ENOMEM : 0;
}

static bool add_if_in_range(const struct shim_region *region, void *context)
{
    struct range *range = context;
    struct shim_maps *maps = range->maps;
    const uintptr_t end = (uintptr_t)region->start + region->extent.length;

    if (end > range->start && (uintptr_t)region->start < range->end) {
        struct shim_region *grown = reallocarray(maps->regions, maps->count + 1, sizeof(*grown));

        if (grown == NULL) {
            range->result = -ENOMEM;
            return false;
        }
        maps->regions = grown;
        grown[maps->count++] = *region;
        range->start = end;
    }
    return end < range->end;
}

/* False if the kernel has no such query. It stops at a hole. */
static bool query_range(struct range *range)
{
    const int file = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    bool answered = file >= 0;

    for (bool going = answered; going;) {
        struct mapping_query query = {.size = sizeof(query), .address = range->start};

        if (ioctl(file, QUERY_MAPPING, &query) != 0) {
            answered = errno == ENOENT;
            break;
        }
        const struct shim_region region = {
            .start = (uint8_t *)(uintptr_t)query.start, // NOLINT(performance-no-int-to-ptr)
            .extent = {makedev(query.major_number, query.minor_number), query.inode, query.offset,
                       query.end - query.start},
            .protection = (int)query.rights & (PROT_READ | PROT_WRITE | PROT_EXEC),
            .shared = query.rights & QUERY_SHARED,
            .path = "",
        };
        going = add_if_in_range(&region, range);
    }
    if (file >= 0)
        close(file);
    return answered;
}

int shim_maps_read_range(struct shim_maps *maps, uintptr_t start, uintptr_t end)
{
    struct range range = {maps, start, end, 0};

    *maps = (struct shim_maps){0};
    if (!query_range(&range) && shim_maps_visit(add_if_in_range, &range) < 0)
        range.result = -ENOMEM;
    if (range.result < 0)
        shim_maps_free(maps);
    return range.result;
}

void shim_maps_free(struct shim_maps *maps)
{
    free(maps->regions);
    free(maps->text);
    *maps = (struct shim_maps){0};
}
