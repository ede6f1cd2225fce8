#include "maps.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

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

void shim_maps_free(struct shim_maps *maps)
{
    free(maps->regions);
    free(maps->text);
    *maps = (struct shim_maps){0};
}
