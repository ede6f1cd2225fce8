/* The files that stand behind windows. Every call needs shim_memory_lock.
 *
 * Private memory is moved into an arena: a huge sparse file, one for each endpoint so that a peer
 * is never handed another's pages. Each move gets a lot of its own, far from the next, because
 * mremap(2) may grow the mapping. A lot is emptied once this process no longer maps it and no
 * scif_mmap holds a lock on it. */
#ifndef SHIM_FILES_H
#define SHIM_FILES_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "maps.h"

#define SHIM_LOT_SIZE (UINT64_C(1) << 40)

struct shim_lot {
    bool taken;
    bool mapped;     /* Scratch, for shim_files_collect. */
    bool was_shared; /* It replaced shared memory, so a forked child goes on sharing it. */
};

struct shim_file {
    struct shim_file *next;
    uint64_t device;
    uint64_t inode;
    int descriptor;
    bool writable;
    uint32_t references;
    struct shim_lot *lots; /* Only in this process's own arenas. */
    size_t lot_count;
    size_t first_free_lot; /* None before it is free. */
};

/* The files that an endpoint holds. */
struct shim_file_set {
    struct shim_file **files;
    size_t count;
};

extern pthread_mutex_t shim_memory_lock;

struct shim_file *shim_file_find(const struct shim_extent *extent);
/* Takes `descriptor` over. A file that is in no set goes at the next collection. NULL on failure.
 */
struct shim_file *shim_file_adopt(int descriptor);
/* Finds or opens the file behind a shared mapping; NULL if Linux offers no way to it. */
struct shim_file *shim_file_of_region(const struct shim_region *region);
/* Whether a scif_mmap, in any process, has a lock within the range. */
bool shim_file_locked(const struct shim_file *file, uint64_t start, uint64_t length);

struct shim_file *shim_arena_create(void);
int shim_arena_take_lot(struct shim_file *arena, bool was_shared, uint64_t *offset);
/* The lot of an own arena that `region` maps, or NULL. */
struct shim_lot *shim_lot_of_region(const struct shim_region *region);

bool shim_file_set_has(const struct shim_file_set *set, const struct shim_file *file);
int shim_file_set_add(struct shim_file_set *set, struct shim_file *file);
void shim_file_set_clear(struct shim_file_set *set);

/* Empties dead lots, and closes files that nothing needs. It allocates nothing. */
void shim_files_collect(void);
/* Before registering `length` bytes. A collection reads all mappings, so the more there are, the
 * less often it is made. */
void shim_files_collect_if_due(uint64_t length);
/* In a forked child: the arenas are the parent's to fill and empty. */
void shim_files_disown(void);

#endif
