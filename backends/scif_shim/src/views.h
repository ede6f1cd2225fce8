/* The shim's own mappings of the files behind windows. A buffer has one, however many endpoints
 * have it in a window. Every call needs shim_memory_lock. */
#ifndef SHIM_VIEWS_H
#define SHIM_VIEWS_H

#include <stdint.h>

#include "files.h"

/* Takes a reference to a mapping of `extent`, which is in `file`. NULL on failure. */
uint8_t *shim_view_get(const struct shim_file *file, const struct shim_extent *extent);
void shim_view_put(const struct shim_extent *extent);
/* In a forked child, which does not inherit them. */
void shim_views_forget(void);

#endif
