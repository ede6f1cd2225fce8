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
void shim_maps_free(struct shim_maps *maps);

#endif
