/* This process's mappings, from /proc/self/maps. */
#ifndef SHIM_MAPS_H
#define SHIM_MAPS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "link.h"

struct shim_region {
    uint8_t *start;
    struct shim_extent extent; /* Its inode is 0 for anonymous memory. */
    int protection;
    bool shared;
    const char *path; /* May be empty. */
};

/* In order of address. */
struct shim_maps {
    struct shim_region *regions;
    size_t count;
    char *text;
};

int shim_maps_read(struct shim_maps *maps);
/* Only those that overlap the range, without their paths. Since Linux 6.11 the others cost nothing;
 * before, those below it do. Needs shim_memory_lock. */
int shim_maps_read_range(struct shim_maps *maps, uintptr_t start, uintptr_t end);
void shim_maps_free(struct shim_maps *maps);

/* Shows each to `visit`, without its path, until that returns false. It uses no heap. Needs
 * shim_memory_lock. */
int shim_maps_visit(bool (*visit)(const struct shim_region *region, void *context), void *context);

#endif
