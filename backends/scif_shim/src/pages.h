/* Makes pages of this process reachable by another. A window holds pages, not addresses, so private
 * memory is copied into a file that is then mapped in its place. It stays there after the window
 * has gone, because an RDMA adapter may have pinned the new pages since. */
#ifndef SHIM_PAGES_H
#define SHIM_PAGES_H

#include <stdbool.h>
#include <stdint.h>

#include "files.h"

struct shim_extents {
    struct shim_extent *items; /* The caller frees them, even after a failure. */
    size_t count;
};

/* Lists the files' pages that make up the range, in order, moving it into `arena` as needed.
 * -EFAULT unless all is mapped with the rights asked for. Needs shim_memory_lock. */
int shim_pages_share(uint8_t *start, uint64_t length, bool writable, struct shim_file *arena,
                     struct shim_extents *extents);

/* As shim_accessible, but not misled by a move that another thread is making. */
bool shim_pages_accessible(const void *address, size_t length, bool write);

/* Whether the calling thread, or the kernel on its behalf, may write the region merely by running.
 */
bool shim_pages_underfoot(const struct shim_region *region);

/* These need shim_memory_lock. The first puts `region` on the file at `offset`, contents kept; the
 * second turns a shared mapping of `file` into private memory, likewise. */
int shim_pages_move(const struct shim_region *region, int file, uint64_t offset);
int shim_pages_make_private(const struct shim_region *region, int file);

#endif
